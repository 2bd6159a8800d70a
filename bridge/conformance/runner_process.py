"""Execution of ModelRunner.java or torch_runner.py in a subprocess.

A runner has its own working directory. It loads the libraries in `libraries.txt` and reads its action and
arguments from `job.txt`, one per line. It writes `about.txt` (its version, then lines that end in paths of
native libraries), `loaded` once the model has loaded, `outputN` for case N in the format of `torch.save`, and
`error.txt` on failure.
"""

import re
import subprocess
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from bridge.conformance.java_program import compile_java
from bridge.errors import BridgeValueError, SetupError
from bridge.formats.temporary import create_temporary_directory
from bridge.runtime import jar_manifest
from bridge.runtime.exceptions import NATIVE_BACKTRACE
from bridge.runtime.launch import expand_classpath
from bridge.runtime.processes import JVM_CRASH_OPTIONS, describe_exit, run_process
from bridge.runtime.self_test import is_numeric_library
from bridge.runtime.settings import validate_settings

_PATH = re.compile(r"(?:^| )((?:/|[A-Z]:\\).*)", re.MULTILINE)
_VERSION = re.compile(r"v?\d[\d.-]*")
_PRESETS_CLASS = "org/bytedeco/pytorch/JitModule.class"
# These options do not affect libtorch. The last reduces start-up time.
_JAVA_OPTIONS = (*JVM_CRASH_OPTIONS, "-Dfile.encoding=UTF-8", "-XX:TieredStopAtLevel=1")


class JobResult(NamedTuple):
    version: str
    libraries: list[str]
    error: str | None


def build_java_command(presets: str) -> list[str]:
    """Return the command line of ModelRunner for `presets`, a pinned version or a classpath."""
    sources = [Path(__file__).with_name("ModelRunner.java")]
    if _VERSION.fullmatch(presets):
        program = compile_java(sources, jar_manifest.resolve_version(presets))
    else:
        classpath = validate_settings({"classpath": presets})["classpath"]
        try:
            program = compile_java(sources, classpath=classpath)
        except SetupError as error:
            if any(map(_has_presets, expand_classpath(classpath))):
                raise
            raise BridgeValueError(
                f"classpath {presets!r} does not contain the PyTorch presets. Specify all jars, as in "
                f"lib/*, or a version: {', '.join(jar_manifest.list_versions())}"
            ) from error
    command = program.build_command("ModelRunner", options=_JAVA_OPTIONS)

    def load_libraries() -> None:
        with create_temporary_directory() as directory:
            run_job(command, ["describe"], (), directory, None)

    program.extract_libraries(load_libraries)
    return command


def _has_presets(entry: Path) -> bool:
    if not zipfile.is_zipfile(entry):
        return (entry / _PRESETS_CLASS).exists()
    with zipfile.ZipFile(entry) as jar:
        return _PRESETS_CLASS in jar.namelist()


def build_torch_command(python: str) -> list[str]:
    # Running the script by path would put its directory first on `sys.path`.
    script = Path(__file__).with_name("torch_runner.py")
    return [python, "-c", "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')", str(script)]


def run_job(
    command: Sequence[str],
    job: Iterable[object],
    libraries: Iterable[Path],
    directory: Path,
    timeout: float | None,
) -> JobResult:
    for name, lines in (("job.txt", job), ("libraries.txt", libraries)):
        (directory / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    try:
        process = run_process(command, working_directory=directory, timeout=timeout)
        error = (
            describe_exit(process.returncode, process.stdout.splitlines(True)) if process.returncode else None
        )
    except subprocess.TimeoutExpired:
        return JobResult(*_read_description(directory), f"timed out after {timeout:g} s")
    if (directory / "error.txt").exists():
        error = NATIVE_BACKTRACE.sub("", _read_text(directory / "error.txt")).strip()
        error = error.removeprefix("java.lang.RuntimeException: ").strip()
    elif error:
        error = f"the process {error}"
    if not (directory / "about.txt").exists():
        raise SetupError(f"{command[0]} cannot load libtorch: {error}")
    return JobResult(*_read_description(directory), error)


def _read_description(directory: Path) -> tuple[str, list[str]]:
    if not (directory / "about.txt").exists():
        return "", []
    version, _, library_lines = _read_text(directory / "about.txt").partition("\n")
    files = {Path(file).resolve() for file in set(_PATH.findall(library_lines)) if is_numeric_library(file)}
    return version, sorted(map(str, files))


def _read_text(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")
