"""The runtimes that can execute a model. Each run has its own process."""

import contextlib
import os
import shutil
import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bridge.conformance import runner_process
from bridge.conformance.model_under_test import Inputs, ModelUnderTest, start_worker
from bridge.conformance.normalization import normalize_result, read_saved_value
from bridge.conformance.object_arguments import instantiate_objects
from bridge.core.base.traversal import map_leaves
from bridge.core.objects.module import Module
from bridge.core.values.tensor import Tensor
from bridge.errors import BridgeError, BridgeValueError, SetupError
from bridge.loader.load import load
from bridge.runtime import jar_manifest, jvm
from bridge.runtime.self_test import list_numeric_libraries
from bridge.schema.precisions import DEFAULT_PRECISION, PRECISIONS

_OPTIMIZED_RUNTIMES = {"optimized": DEFAULT_PRECISION} | {
    f"optimized@{name}": precision for name, precision in PRECISIONS.items()
}
RUNTIME_SYNTAX = ", ".join(
    ["torch", "torch@PYTHON", "java", "java@VERSION", "java@CLASSPATH", "bridge", *_OPTIMIZED_RUNTIMES]
)


class Job(NamedTuple):
    tested_model: ModelUnderTest
    script: Path
    """The TorchScript file of `tested_model`, or an instrumented copy."""
    inputs: Inputs
    timeout: float | None
    export: Path | None = None
    """The export that `script` was translated from. torch runs it instead of `script`."""


@dataclass
class Run:
    """The outputs of one runtime, up to the first case that fails."""

    runtime: str
    version: str = ""
    libraries: list[str] = field(default_factory=list)
    """The paths of the libtorch, BLAS and OpenMP libraries that the process loaded."""
    outputs: list[Any] = field(default_factory=list, repr=False)
    error: str | None = None
    loaded: bool = True


class Runtime:
    def __init__(self, name: str) -> None:
        self.name = name

    def run(self, job: Job, directory: Path) -> Run:
        """Run the cases of `job` in order, with `directory` as the working directory."""
        raise NotImplementedError


class _SubprocessRuntime(Runtime):
    def __init__(self, name: str, command: list[str], *, is_python: bool) -> None:
        super().__init__(name)
        self._command, self._is_python = command, is_python

    def run(self, job: Job, directory: Path) -> Run:
        tested_model, cases = job.tested_model, job.inputs.cases
        # Python cannot receive an enum or object without its class, so TorchScript saves such results.
        if tested_model.has_class_arguments or (self._is_python and tested_model.has_class_result):
            caller, indices_path = tested_model.write_caller(
                job.script, job.inputs, with_hooks=self._is_python
            )
            lines, output_prefix = ["run", caller, "call", indices_path, len(cases), 1], "result"
        else:
            action = ("run export", job.export) if job.export and self._is_python else ("run", job.script)
            lines, output_prefix = (
                [*action, tested_model.method, job.inputs.file, len(cases), len(cases[0])],
                "output",
            )
        result = runner_process.run_job(self._command, lines, tested_model.libraries, directory, job.timeout)
        files = [directory / f"{output_prefix}{index}" for index in range(len(cases))]
        outputs = [read_saved_value(file) for file in files if file.exists()]
        loaded = (directory / "loaded").exists()
        return Run(self.name, result.version, result.libraries, outputs, result.error, loaded)


class _WorkerRuntime(Runtime):
    def __init__(self, name: str, precision: str | None) -> None:
        super().__init__(name)
        self._precision = precision

    def run(self, job: Job, directory: Path) -> Run:
        run = Run(self.name, f"presets {jar_manifest.PRESETS} in Python", loaded=False)
        with start_worker(job.tested_model.libraries) as worker:
            run.libraries = worker.call(_list_library_paths)
            worker.timeout = job.timeout
            try:
                model = load(job.script, isolated=worker)
                model = model.optimize(self._precision) if self._precision else model
                run.loaded = True
                for case in job.inputs.cases:
                    run.outputs.append(
                        worker.call(_call_method, model, job.tested_model.method, case, directory)
                    )
            except BridgeError as error:
                run.error = str(error)
        return run


def _list_library_paths() -> list[str]:
    jvm.ensure_started()
    return sorted({str(Path(file).resolve()) for file in list_numeric_libraries()})


def _call_method(model: Module, method: str, case: tuple[Any, ...], directory: Path) -> Any:
    keywords = {
        argument.name: map_leaves(_to_writable, value)
        if argument.written
        else instantiate_objects(value, argument.descriptor, model)
        for argument, value in zip(model.methods[method].schema.arguments, case, strict=True)
    }
    with contextlib.chdir(directory):
        return normalize_result((model if method == "forward" else model.methods[method])(**keywords))


def _to_writable(value: object) -> object:
    return Tensor(value) if isinstance(value, np.ndarray) else value


def find_runtime(name: str) -> Runtime:
    match name.partition("@") if isinstance(name, str) else ():
        case "torch", _, python:
            return _SubprocessRuntime(
                name, runner_process.build_torch_command(_find_torch_python(python)), is_python=True
            )
        case "java", _, presets:
            return _SubprocessRuntime(
                name, runner_process.build_java_command(presets or jar_manifest.PRESETS), is_python=False
            )
        case "bridge", "", _:
            return _WorkerRuntime(name, None)
        case "optimized", _, precision if not precision or precision in PRECISIONS:
            return _WorkerRuntime(name, precision or DEFAULT_PRECISION.name)
    raise BridgeValueError(f"unknown runtime {name!r}: expected one of {RUNTIME_SYNTAX}")


def get_runtime_precision(name: str) -> str:
    """Return the dtype in which a runtime computes a float32 model. `name` may be that of a `Run`."""
    return _OPTIMIZED_RUNTIMES.get(name.partition(" ")[0], DEFAULT_PRECISION).dtype.name


def _find_torch_python(interpreter: str) -> str:
    if not interpreter and (sys.modules.get("torch") or find_spec("torch")):
        return sys.executable
    interpreter = interpreter or os.environ.get("TORCHBRIDGE_TORCH_PYTHON", "")
    if not interpreter:
        raise SetupError(
            "torch is not installed in this interpreter. Specify one that has it with torch@PYTHON or "
            "TORCHBRIDGE_TORCH_PYTHON, pass a recording as `against`, or use the runtimes bridge and java."
        )
    executable = shutil.which(Path(interpreter).expanduser())
    if executable is None:
        raise BridgeValueError(f"Python interpreter {interpreter!r} not found")
    # Symbolic links are not resolved, because that would leave the virtual environment.
    return str(Path(executable).absolute())
