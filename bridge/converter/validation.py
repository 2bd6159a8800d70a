"""Saving of a model with libtorch, and validation of an optimized file before it replaces the target."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np

from bridge.conformance.comparator import compare_with_case_factory
from bridge.conformance.input_generation import generate_example_cases
from bridge.conformance.input_modules import Case
from bridge.conformance.model_under_test import (
    Libraries,
    open_model_under_test,
    require_cases,
    resolve_library_paths,
    start_worker,
)
from bridge.conformance.report import Report
from bridge.errors import BridgeError, UnsupportedModelError
from bridge.formats.atomic_write import write_atomically
from bridge.formats.files import FilePath
from bridge.loader.load import load
from bridge.schema.optimization_report import OptimizationReport
from bridge.worker.client import Worker


def write_copy(path: Path, target: FilePath, libraries: Libraries) -> None:
    with (
        _start_worker_if_needed(resolve_library_paths(libraries)) as worker,
        load(path, isolated=worker) as model,
    ):
        model.save(target)


def write_optimized(
    path: Path, target: FilePath, precision: str, cases: Iterable[Case] | None, libraries: Libraries
) -> tuple[Report | None, OptimizationReport | None]:
    """Optimize and validate the model at `path`, write it to `target`, and return both reports."""
    explicit_cases = None if cases is None else require_cases(cases)
    paths = resolve_library_paths(libraries)
    with write_atomically(target) as temporary_path, _start_worker_if_needed(paths) as worker:
        with load(path, isolated=worker) as model, model.optimize(precision) as optimized:
            optimized.save(temporary_path)
            expected, optimization_report = sorted(optimized.methods), optimized.optimization_report
        try:
            with load(temporary_path, isolated=worker) as reloaded:
                actual = sorted(reloaded.methods)
        except BridgeError as error:
            raise _build_validation_error(path, f"reloading failed: {error}") from error
        if actual != expected:
            raise _build_validation_error(path, f"expected the methods {expected}, got {actual}")
        inputs = explicit_cases or _generate_default_cases(path, paths)
        if not inputs:
            return None, optimization_report
        report = compare_with_case_factory(
            temporary_path,
            lambda tested_model: inputs,
            reference=path,
            runtimes=["bridge", "java"],
            precision=precision,
            locate=False,
            libraries=paths,
        )
        report.model = str(target)
        if (report.reference.error or report.verdict == "inconclusive") and not explicit_cases:
            return None, optimization_report  # Generated inputs are not valid for every model.
        if report.verdict not in ("agree", "random"):
            raise _build_validation_error(path, f"the comparison with the original did not pass.\n{report!r}")
        return report, optimization_report


def _start_worker_if_needed(libraries: list[Path]) -> AbstractContextManager[Worker | None]:
    """Start a worker if there are `libraries`, which could not be unloaded from the calling process."""
    return start_worker(libraries) if libraries else nullcontext()


def _generate_default_cases(path: Path, libraries: list[Path]) -> list[Case]:
    try:
        with open_model_under_test(path, "forward", libraries) as tested_model:
            cases = generate_example_cases(
                tested_model.file, tested_model.schema, 1, np.random.default_rng(0)
            )
            tested_model.prepare_inputs(cases)
    except BridgeError:
        # The model has no `forward` or no example input, or takes values that only it can construct.
        return []
    return cases


def _build_validation_error(path: Path, reason: str) -> UnsupportedModelError:
    return UnsupportedModelError(f"the optimized model for {path} was not written: {reason}")
