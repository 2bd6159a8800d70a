"""The model under test and its inputs, in the representations that the runtimes need."""

import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bridge.conformance import input_modules
from bridge.conformance.input_modules import Case
from bridge.conformance.object_arguments import detach_objects
from bridge.conformance.tolerances import get_narrowest_dtype
from bridge.core.objects.module import Module
from bridge.core.operators.registry import load_library
from bridge.errors import BridgeError, BridgeTypeError, BridgeValueError
from bridge.formats.export.file_translation import translate_export
from bridge.formats.files import FilePath, open_file
from bridge.formats.identify import FileKind, require_model
from bridge.formats.inspection.inspector import inspect_file
from bridge.formats.inspection.report import InspectionReport
from bridge.formats.model_input import Source, resolve_source
from bridge.formats.temporary import create_temporary_directory
from bridge.loader.load import load
from bridge.schema.signatures import Schema, TypeDescriptor
from bridge.worker.client import Worker

Libraries = FilePath | Iterable[FilePath]


class Inputs(NamedTuple):
    file: Path | None
    """The input module with argument P of case N as `caseN_P`, or None if cases contain enums or objects."""
    cases: list[tuple[Any, ...]]
    """The arguments of each case, with defaults bound."""


def resolve_library_paths(libraries: Libraries) -> list[Path]:
    paths = []
    if isinstance(libraries, str) or not isinstance(libraries, Iterable):
        libraries = [libraries]
    for library in libraries:
        if not isinstance(library, str | os.PathLike):
            raise BridgeTypeError(
                f"invalid item {library!r} in libraries: expected the path of a shared library"
            )
        paths.append(Path(library).expanduser().absolute())
        open_file(paths[-1]).close()
    return paths


@contextmanager
def start_worker(libraries: Sequence[Path], **settings: Any) -> Iterator[Worker]:
    """Start a worker with `settings`, and load `libraries` in it."""
    with Worker(**settings) as worker:
        for library in libraries:
            worker.call(load_library, library)
        yield worker


class ModelFile:
    """A model file, and temporary directories for the files derived from it."""

    def __init__(self, path: Path, display_name: str, temporary_directory: Path) -> None:
        self.path, self._original_path = path.absolute(), path
        self.display_name, self._temporary_directory, self._directory_indices = (
            display_name,
            temporary_directory,
            count(),
        )
        self.is_export = require_model(path) is FileKind.EXPORT

    @cached_property
    def script(self) -> Path:
        """The path of the TorchScript file that all runtimes except torch load."""
        if not self.is_export:
            return self.path
        translated = self.create_directory() / "translated.pt"
        translate_export(self._original_path, translated)
        return translated

    def create_directory(self) -> Path:
        directory = self._temporary_directory / str(next(self._directory_indices))
        directory.mkdir()
        return directory

    @cached_property
    def inspection(self) -> InspectionReport:
        return inspect_file(self.path)

    @cached_property
    def precision(self) -> str:
        """The 16-bit dtype of at least 10% of the floating-point weights, or else float32."""
        counts: Counter[str] = Counter()
        for tensor in self.inspection.tensors:
            if "float" in tensor.dtype and tensor.same_as is None:
                counts[tensor.dtype] += tensor.elements
        return get_narrowest_dtype(
            *(name for name, size in counts.items() if size * 10 >= counts.total() > 0)
        )


@contextmanager
def open_model(source: Source) -> Iterator[ModelFile]:
    with resolve_source(source) as (path, display_name), create_temporary_directory() as temporary_directory:
        yield ModelFile(path, display_name, temporary_directory)


class ModelUnderTest:
    """One method of a model. A worker loads the model for schema and weight queries, and never calls it."""

    def __init__(self, file: ModelFile, method: str, worker: Worker, libraries: Sequence[Path]) -> None:
        self.file, self.method, self.worker, self.libraries = file, method, worker, libraries
        script = file.script
        try:
            self.module = load(script, isolated=worker)
        except BridgeError as error:
            error.args = (str(error).replace(str(script), file.display_name),)
            raise
        self.schema = self.module.methods[method].schema
        self.has_class_arguments = any(
            _has_classes(argument.descriptor) for argument in self.schema.arguments
        )

    @cached_property
    def has_class_result(self) -> bool:
        return _has_classes(self.worker.call(_get_result_descriptor, self.module, self.method))

    def prepare_inputs(self, cases: Sequence[Case]) -> Inputs:
        """Validate `cases` against the method's schema, and write their input module."""
        path, case_list = self.file.create_directory() / "inputs.pt", list(cases)
        if self.has_class_arguments:
            return Inputs(None, self._write_inputs(detach_objects(case_list), None))
        return Inputs(path, self._write_inputs(case_list, path))

    def _write_inputs(self, cases: list[Case], path: Path | None) -> Any:
        return self.worker._call_with_model_arguments(
            input_modules.write_inputs, (self.module, self.method, cases, path), {}
        )

    def write_caller(self, script: Path, inputs: Inputs, *, with_hooks: bool) -> tuple[Path, Path]:
        """Run `input_modules.write_caller` on the model in `script`, and return its two output paths."""
        directory = self.file.create_directory()
        files = directory / "caller.pt", directory / "indices.pt"
        with load(script, isolated=self.worker) as module:
            self.worker.call(
                input_modules.write_caller, module, self.method, inputs.cases, *files, with_hooks
            )
        return files

    def require_signature(self, reference_schema: Schema) -> None:
        """Raise unless the argument types equal those of `reference_schema`. Java does not check them."""
        if [argument.type for argument in self.schema.arguments] != [
            argument.type for argument in reference_schema.arguments
        ]:
            raise BridgeValueError(
                f"signature mismatch: {self.file.display_name} has {self.schema}, "
                f"but the reference has {reference_schema}"
            )

    def compute_weight_checksums(self) -> dict[str, int]:
        return self.worker.call(_compute_checksums, self.module)


@contextmanager
def open_model_under_test(
    source: Source, method: str, libraries: Sequence[Path] = ()
) -> Iterator[ModelUnderTest]:
    with open_model(source) as file, start_worker(libraries, threads=1) as worker:
        yield ModelUnderTest(file, method, worker, libraries)


def _has_classes(descriptor: TypeDescriptor) -> bool:
    return not descriptor.kinds.isdisjoint(("Enum", "Object"))


def _get_result_descriptor(module: Module, method: str) -> TypeDescriptor:
    return module.methods[method]._signature.results[0].descriptor


def _compute_checksums(module: Module) -> dict[str, int]:
    tensors = (entry for group in (module.named_parameters(), module.named_buffers()) for entry in group)
    return {name: zlib.crc32(value.tobytes()) for name, value in tensors if isinstance(value, np.ndarray)}


def require_cases(cases: object) -> list[Case]:
    hint = "expected a list with one tuple or dict of arguments per call, such as [(x,), (y,)]"
    if not isinstance(cases, Iterator | list | tuple):
        raise BridgeTypeError(f"cases has type {type(cases).__name__}; {hint}")
    case_list = list(cases)
    for case_number, case in enumerate(case_list, 1):
        if not isinstance(case, tuple | Mapping):
            raise BridgeTypeError(f"case {case_number} has type {type(case).__name__}; {hint}")
    if not case_list:
        raise BridgeTypeError(f"cases is empty; {hint}")
    return case_list
