"""Creating the JVM, or joining one that another package has created."""

import locale
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import jpype

from bridge.errors import MissingFileError, SetupError
from bridge.runtime import jars, javacpp_cache, library_extraction, library_loader, process_safety
from bridge.runtime.class_archive import ClassArchive
from bridge.runtime.java_discovery import Java, find_java, run_java
from bridge.runtime.processes import format_arguments
from bridge.runtime.settings import Settings

_logger = logging.getLogger(__name__)

_DEFAULT_OPTIONS = (
    "-Xrs",  # Python keeps its SIGINT and SIGTERM handlers.
    "-Xss16m",  # The JVM would otherwise limit the stack of Python's main thread to 1 MB.
    "-Xlog:disable",  # The JVM logs to stdout.
    "-XX:+DisableAttachMechanism",  # These two features create files in the temporary directory.
    "-XX:-UsePerfData",
    "-Dfile.encoding=UTF-8",
)
# The Java heap holds only small wrappers. Each option is omitted if a user option matches its key.
_HEAP_OPTIONS = {r"-XX:\+Use\w+GC\b": "-XX:+UseSerialGC", r"-Xm[nsx]|HeapSize|RAM": "-Xms48m"}
_JPYPE_JAR = Path(jpype.__file__).resolve().parent.with_name("org.jpype.jar")


def prepare_launch(settings: Settings) -> Callable[[], int]:
    """Validate `settings`, fetch the jars and extract the libraries, without modifying the process.

    Returns:
        A function that completes the launch and returns the intra-op thread count.
    """
    user_jars = list(expand_classpath(settings.classpath))
    javacpp_cache.remove_damaged_files(
        settings.cache / javacpp_cache.IN_PROCESS_DIRECTORY,
        [*jars.get_classpath(settings=settings), *user_jars],
    )
    if jpype.isJVMStarted():
        _reject_inapplicable_settings(settings)
        return partial(_join_jvm, settings, user_jars, library_extraction.extract_libraries(settings))
    java = find_java(settings)
    _validate_jvm_options(java, settings.jvm_options)
    return partial(_create_jvm, settings, user_jars, library_extraction.extract_libraries(settings), java)


def _create_jvm(settings: Settings, user_jars: list[Path], files: Mapping[str, Path], java: Java) -> int:
    # The archive is valid for any classpath that has these jars as its prefix.
    runtime_jars = [*jars.get_classpath(settings=settings), _JPYPE_JAR]
    archive = ClassArchive(java, runtime_jars, settings)
    # The presets' Java code only forwards calls. The C2 compiler does not speed it up, and takes a quarter of
    # the start-up time. It stays enabled if the user has Java code.
    compilers = [] if user_jars else ["-XX:TieredStopAtLevel=1"]
    options = [
        *_DEFAULT_OPTIONS,
        *_get_heap_options(settings),
        *compilers,
        *archive.get_jvm_options(),
        *settings.jvm_options,
    ]
    _start_jvm(java, options, runtime_jars + user_jars)
    if user_jars:
        library_loader.check_classpath_presets()
    threads = library_loader.load_libtorch(settings, files, is_standalone=not user_jars)
    archive.build()
    return threads


def _join_jvm(settings: Settings, user_jars: list[Path], files: Mapping[str, Path]) -> int:
    _logger.info("joining a running JVM")
    for path in user_jars:
        jpype.addClassPath(path)
    if not library_loader.check_classpath_presets():
        for path in jars.get_classpath(settings=settings):
            jpype.addClassPath(path)
    return library_loader.load_libtorch(settings, files, is_standalone=False)


def _start_jvm(java: Java, options: Sequence[str], classpath: Sequence[Path]) -> None:
    if invalid_path := next((path for path in classpath if os.pathsep in str(path)), None):
        raise SetupError(
            f"invalid classpath entry {invalid_path}: the path contains the separator {os.pathsep!r}; "
            "use another directory"
        )
    _logger.info("starting Java %s in %s", java.version, java.home)
    _logger.debug("JVM options: %s", format_arguments(options))
    _logger.debug("classpath: %s", os.pathsep.join(map(str, classpath)))
    process_safety.disable_faulthandler()
    try:
        with library_loader.override_environment(_get_jvm_environment()):
            jpype.startJVM(
                *options,
                jvmpath=java.library,
                classpath=classpath,
                convertStrings=False,
                interrupt=True,  # Makes JPype install no signal handlers.
            )
    except (OSError, RuntimeError) as error:
        raise SetupError(f"cannot start Java {java.version} in {java.home}: {error}") from error
    if threading.current_thread() is not threading.main_thread():
        # At exit the JVM waits for the thread that created it. JPype attaches it again as a daemon.
        jpype.JClass("java.lang.Thread").detach()


def _validate_jvm_options(java: Java, options: Sequence[str]) -> None:
    """Test `options` in a child JVM, because an invalid option terminates the process that it starts in."""
    if any(option.startswith("-Djava.class.path") for option in options):
        raise SetupError("jvm_options cannot set java.class.path; list those jars in the classpath setting")
    # A debugging agent would wait for its debugger.
    tested_options = [option for option in options if not option.startswith(("-agentlib:jdwp", "-Xrunjdwp"))]
    if tested_options and (completed := run_java(java, *tested_options, "-version")).returncode != 0:
        raise SetupError(
            f"Java {java.version} rejects jvm_options {' '.join(options)}: {completed.stdout.strip()}"
        )


def _get_heap_options(settings: Settings) -> list[str]:
    variables = (os.environ.get(name, "") for name in ("JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS"))
    user_options = " ".join([*settings.jvm_options, *variables])
    return [
        option
        for override_pattern, option in _HEAP_OPTIONS.items()
        if not re.search(override_pattern, user_options)
    ]


def _reject_inapplicable_settings(settings: Settings) -> None:
    """Raise `SetupError` if `settings` require a new JVM."""
    home = Path(str(jpype.JClass("java.lang.System").getProperty("java.home")))
    other_java = settings.java_home and settings.java_home.resolve() != home.resolve()
    if other_java or settings.jvm_options:
        raise SetupError(
            f"cannot apply {'java_home' if other_java else 'jvm_options'}: the JVM in {home} is already "
            "running. Call bridge.start(...) before the code that starts it, or omit that setting."
        )


def expand_classpath(entries: Iterable[Path]) -> Iterator[Path]:
    """Yield the jars and directories of `entries`, expanding `lib/*` to every jar in `lib`."""
    for entry in entries:
        is_wildcard = entry.name == "*"
        if not (entry.parent if is_wildcard else entry).exists():
            raise MissingFileError(f"classpath entry {entry} does not exist")
        yield from sorted(entry.parent.glob("*.jar")) if is_wildcard else [entry]


def _get_jvm_environment() -> dict[str, str]:
    variables = {}
    if sys.platform == "linux":
        # The JVM suspends threads with SIGUSR2 by default. Select a signal that is otherwise unused.
        variables["_JAVA_SR_SIGNUM"] = str(signal.SIGRTMAX - 3)
        # In the C locale Java cannot open a file with a non-ASCII path.
        if locale.getencoding() == "ANSI_X3.4-1968":
            variables["LC_ALL"] = "C.UTF-8"
    return variables
