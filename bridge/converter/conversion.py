"""`convert`: conversion of a model file to TorchScript that both Java and Python's torch load."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bridge.errors import BridgeValueError
from bridge.formats.export.file_translation import translate_export
from bridge.formats.files import FilePath
from bridge.formats.identify import FileKind, require_model
from bridge.formats.model_input import Source, resolve_source
from bridge.schema.precisions import DEFAULT_PRECISION

if TYPE_CHECKING:
    from bridge.conformance.input_modules import Case
    from bridge.conformance.model_under_test import Libraries
    from bridge.conformance.report import Report
    from bridge.schema.optimization_report import OptimizationReport


class ConversionResult(NamedTuple):
    """The reports of a conversion. Both are None unless the model was optimized."""

    comparison: Report | None = None
    optimization_report: OptimizationReport | None = None


def convert(
    source: Source,
    target: FilePath,
    *,
    optimize: bool = False,
    precision: str = "float32",
    cases: Iterable[Case] | None = None,
    libraries: Libraries = (),
) -> Report | None:
    """Write `source` to `target` as TorchScript, atomically. Translating an export needs no JVM.

    Args:
        source: A TorchScript file or an export.
        target: The output path.
        optimize: Whether to write a frozen, optimized model. The output is reloaded, and compared with
            `source` in a Java process, before it is renamed to `target`.
        precision: The argument of `Module.optimize`.
        cases: The inputs of that comparison, as for `compare`. Defaults to seeded inputs with the shapes of
            the example input stored in `source`.
        libraries: Shared libraries of the custom operators that the model calls.

    Returns:
        The comparison with `source`, or None if `optimize` is false or no valid inputs are available.

    Raises:
        ValueError: `target` is `source`, `precision` is invalid, or `precision` or `cases` is set without
            `optimize`.
        UnsupportedModelError: `source` cannot be translated or loaded, or the output fails validation.
    """
    return convert_model(source, target, optimize, precision, cases, libraries).comparison


def convert_model(
    source: Source,
    target: FilePath,
    optimize: bool,
    precision: str,
    cases: Iterable[Case] | None,
    libraries: Libraries,
) -> ConversionResult:
    """Run `convert` with these arguments, and return both of its reports."""
    if not optimize and (precision != DEFAULT_PRECISION.name or cases is not None):
        raise BridgeValueError(
            "`precision` and `cases` require optimize=True, or --optimize on the command line"
        )
    with resolve_source(source) as (path, _):
        kind = require_model(path)
        if Path(target).exists() and path.samefile(target):
            raise BridgeValueError(f"invalid target {os.fspath(target)!r}: it is the source file")
        # `validation` is imported lazily, because it imports NumPy and JPype.
        if optimize:
            from bridge.converter.validation import write_optimized

            return ConversionResult(*write_optimized(path, target, precision, cases, libraries))
        if kind is FileKind.EXPORT:
            translate_export(path, target)
        else:
            from bridge.converter.validation import write_copy

            write_copy(path, target, libraries)
        return ConversionResult()
