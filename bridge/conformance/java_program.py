"""Compilation of Java sources against the presets, and the command line that runs them without Python."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bridge.errors import SetupError
from bridge.formats.temporary import create_temporary_directory, remove_abandoned_directories
from bridge.runtime import jar_manifest, jars, javacpp_cache
from bridge.runtime.cache import lock_directory
from bridge.runtime.java_discovery import MIN_JAVA_VERSION, find_java, get_java_executable, run_java
from bridge.runtime.launch import expand_classpath
from bridge.runtime.settings import get_settings

_COMPILER_OPTIONS = (f"-{MIN_JAVA_VERSION}", "-encoding", "UTF-8", "-proc:none", "-nowarn")
_NO_TEMPORARY_FILES = "-XX:-UsePerfData"


class JavaProgram(NamedTuple):
    """Compiled classes, and the libraries that they were compiled against."""

    classes: Path
    libraries: tuple[Path, ...]

    def build_command(
        self, main_class: str, *arguments: str | Path, options: Sequence[str] = ()
    ) -> list[str]:
        """Return the command line that runs `main_class` with `arguments` and the JVM `options`."""
        return [
            str(get_java_executable()),
            _NO_TEMPORARY_FILES,
            "--enable-native-access=ALL-UNNAMED",
            f"-Dorg.bytedeco.javacpp.cachedir={_get_library_directory()}",
            *options,
            "-cp",
            _join_classpath([self.classes, *self.libraries]),
            main_class,
            *map(str, arguments),
        ]

    def extract_libraries(self, load_libraries: Callable[[], None]) -> None:
        """Call `load_libraries` in one process at a time, unless JavaCPP's cache is known to be complete.

        A Java process that starts while another is extracting, or after one was killed, crashes with SIGBUS.
        """
        directory = _get_library_directory()
        marker = directory / (self.classes.name + javacpp_cache.MARKER_SUFFIX)
        if marker.exists() and not javacpp_cache.find_damaged_files(directory, self.libraries):
            return
        # JavaCPP has its own lock file in `directory`.
        with lock_directory(self.classes.parent):
            javacpp_cache.remove_damaged_files(directory, self.libraries)
            if not marker.exists():
                load_libraries()
                directory.mkdir(exist_ok=True)
                marker.touch()


def _get_library_directory() -> Path:
    return get_settings().cache / javacpp_cache.PLAIN_JAVA_DIRECTORY


def compile_java(
    sources: Iterable[Path], presets: str = jar_manifest.PRESETS, *, classpath: Sequence[Path] | None = None
) -> JavaProgram:
    """Compile `.java` files, or directories of them, unless the result is cached.

    Args:
        presets: The pinned version to compile against, such as `2.1.2` or `2.1.2-1.5.10`.
        classpath: Jars and class directories to compile against instead. `lib/*` is every jar in `lib`.
    """
    files = sorted(_list_files(sources, "*.java"))
    libraries = tuple(jars.get_classpath(presets) if classpath is None else expand_classpath(classpath))
    classes = get_settings().cache / "programs" / _compute_fingerprint(files, libraries)
    if not classes.is_dir():
        with lock_directory(classes.parent):
            if not classes.is_dir():
                remove_abandoned_directories(classes.parent)
                _run_compiler(files, libraries, classes)
    return JavaProgram(classes, libraries)


def _run_compiler(files: Sequence[Path], libraries: Sequence[Path], classes: Path) -> None:
    with create_temporary_directory(classes.parent) as output:
        compiler = [_NO_TEMPORARY_FILES, "-jar", str(jars.get_compiler_jar()), *_COMPILER_OPTIONS]
        classpath_options = ["-cp", _join_classpath(libraries)] if libraries else []
        process = run_java(find_java(), *compiler, *classpath_options, "-d", str(output), *map(str, files))
        if process.returncode:
            raise SetupError(
                f"cannot compile {', '.join(file.name for file in files)} against "
                f"{', '.join(library.name for library in libraries)}:\n{process.stdout}"
            )
        output.rename(classes)


def _compute_fingerprint(files: Sequence[Path], libraries: Sequence[Path]) -> str:
    """Return a hash of the source `files`, the `libraries` and the compiler."""
    parts = [
        jar_manifest.get_compiler_artifact().sha256,
        _COMPILER_OPTIONS,
        [(file.name, file.read_bytes()) for file in files],
        [(file, file.stat().st_size, file.stat().st_mtime) for file in _list_files(libraries, "*.class")],
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _list_files(paths: Iterable[Path], pattern: str) -> Iterator[Path]:
    for path in paths:
        yield from sorted(path.absolute().rglob(pattern)) if path.is_dir() else [path.absolute()]


def _join_classpath(paths: Sequence[Path]) -> str:
    return os.pathsep.join(str(path.absolute()) for path in paths)
