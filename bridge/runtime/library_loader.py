"""Loading libtorch into a running JVM."""

import contextlib
import ctypes
import logging
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jpype

from bridge.errors import SetupError
from bridge.runtime import allocator, process_safety
from bridge.runtime.cpu_count import get_default_thread_count
from bridge.runtime.jar_manifest import PRESETS
from bridge.runtime.javacpp_cache import IN_PROCESS_DIRECTORY
from bridge.runtime.settings import Settings

_logger = logging.getLogger(__name__)

_VERSION_RESOURCE = "META-INF/maven/org.bytedeco/pytorch/pom.properties"
_FUNCTIONS_CLASS = "org.bytedeco.pytorch.global.torch"
_JAVACPP = "jnijavacpp"
_LOAD_LIBRARIES_PROPERTY = "org.bytedeco.javacpp.loadLibraries"
# The classes that every model call needs and that are slowest to wrap. Their static initializers run no
# native code.
_PRELOADED_CLASSES = (
    *(f"org.bytedeco.pytorch.{name}" for name in ("Tensor", "JitModule", "IValue", "ClassType", "Device")),
    "org.bytedeco.javacpp.BytePointer",
    *(f"java.lang.invoke.{name}" for name in ("MethodHandles", "MethodHandle", "MethodType")),
)


@contextlib.contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set the environment `variables` in the block, and restore their previous values afterwards.

    Use it only during start-up. A concurrent `getenv`, which libtorch calls in each new thread, can crash.
    """
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def get_class_loader() -> Any:
    """Return the class loader for the classpath and for jars added later through JPype."""
    return jpype.JClass("org.jpype.JPypeContext").getInstance().getClassLoader()


def check_classpath_presets() -> bool:
    """Return whether the presets are on the classpath. Raise `SetupError` unless they are `PRESETS`."""
    has_presets = False
    for url in get_class_loader().getResources(_VERSION_RESOURCE):
        properties = jpype.JClass("java.util.Properties")()
        with url.openStream() as stream:
            properties.load(stream)
        if (version := str(properties.getProperty("version"))) != PRESETS:
            raise SetupError(
                f"the classpath has the PyTorch presets {version} ({str(url.getPath()).partition('!')[0]}), "
                f"and only {PRESETS} are safe inside Python. Remove that jar from the classpath; "
                "`torchbridge check` and `compare` run other versions in a plain Java process."
            )
        has_presets = True
    return has_presets


def load_libtorch(settings: Settings, libraries: Mapping[str, Path], *, is_standalone: bool) -> int:
    """Load the native `libraries` in order, and return the intra-op thread count.

    `is_standalone` means that this package created the JVM and that there are no other jars. JavaCPP's
    library search, which takes a third of the start-up time, is then skipped.
    """
    process_safety.block_torch_import()
    _configure_javacpp(settings)
    try:
        loader = jpype.JClass("org.bytedeco.javacpp.Loader")
        if is_standalone and os.name == "posix":
            # Initializing these classes would extract JavaCPP's own library, which requires a writable
            # directory at every start. Windows needs that extraction, which includes the C++ runtime.
            with _disable_javacpp_loader():
                for name in ("Pointer", "Loader$Helper"):
                    _initialize_class(f"org.bytedeco.javacpp.{name}")
            _load_library(loader, _JAVACPP, libraries[_JAVACPP])
        else:
            _initialize_class("org.bytedeco.javacpp.Loader$Helper")
        threads = settings.threads or get_default_thread_count()
        with override_environment(_get_thread_environment(threads, is_explicit=bool(settings.threads))):
            for name, file in libraries.items():
                if name == "torch_cpu" and is_standalone and os.name == "posix":
                    _preload_library_and_classes(file)
                if name != _JAVACPP:
                    _load_library(loader, name, file)
            if is_standalone:
                jpype.JClass("java.lang.System").setProperty(_LOAD_LIBRARIES_PROPERTY, "false")
            _initialize_class(_FUNCTIONS_CLASS)
    except jpype.JException as error:
        noexec = f"If {settings.cache} is mounted noexec, set TORCHBRIDGE_CACHE to another directory."
        raise SetupError(
            f"cannot load the native libraries of the presets {PRESETS}: {error.getCause() or error}. "
            + ("They are built for macOS 15 or newer." if sys.platform == "darwin" else noexec)
        ) from error
    return threads


def _load_library(loader: Any, name: str, file: Path) -> None:
    _logger.debug("loading %s", file)
    loader.loadLibrary(loader.class_, [jpype.JClass("java.io.File")(str(file)).toURI().toURL()], name)


@contextlib.contextmanager
def _disable_javacpp_loader() -> Iterator[None]:
    system = jpype.JClass("java.lang.System")
    system.setProperty(_LOAD_LIBRARIES_PROPERTY, "false")
    try:
        yield
    finally:
        system.clearProperty(_LOAD_LIBRARIES_PROPERTY)


def prepare_class(name: str) -> None:
    """Enable JavaCPP's library loader if the user-specified class `name` may need it.

    Call this before the first use of the class. A class of OpenBLAS, Gloo or other presets loads its own
    library through that loader, which a standalone start disables.
    """
    is_preloaded = (
        name.rpartition(".")[0] == "org.bytedeco.pytorch" or name.partition("$")[0] == _FUNCTIONS_CLASS
    )
    if is_preloaded or name.startswith(("java.", "org.bytedeco.javacpp.")):
        return
    if jpype.JClass("java.lang.System").clearProperty(_LOAD_LIBRARIES_PROPERTY) is not None:
        # Other threads may be running, so the environment must not change: `setenv` races with `getenv`.
        _initialize_class("org.bytedeco.openblas.global.openblas")


def _initialize_class(name: str) -> None:
    # Not through JClass, which would take most of a second to wrap thousands of methods.
    jpype.JClass("java.lang.Class").forName(name, True, get_class_loader())


def _preload_library_and_classes(file: Path) -> None:
    """Load the library `file` in a second thread while this thread wraps `_PRELOADED_CLASSES`."""
    # `ctypes.CDLL(file)` would hold the GIL. `_load_library` reports any failure later.
    loader_thread = threading.Thread(target=ctypes.CDLL(None).dlopen, args=[bytes(file), os.RTLD_LAZY])
    loader_thread.start()
    try:
        with _disable_javacpp_loader():
            for name in _PRELOADED_CLASSES:
                jpype.JClass(name)
    finally:
        loader_thread.join()


def _configure_javacpp(settings: Settings) -> None:
    # With its default limits, JavaCPP counts all process memory, including NumPy's, against the Java heap.
    defaults = {
        "maxphysicalbytes": "0",
        "maxbytes": "0",
        "cachedir": str(settings.cache / IN_PROCESS_DIRECTORY),
    }
    properties = jpype.JClass("java.lang.System").getProperties()
    for name, value in defaults.items():
        properties.putIfAbsent(f"org.bytedeco.javacpp.{name}", value)


def _get_thread_environment(threads: int, is_explicit: bool) -> dict[str, str]:
    counts = {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": str(threads)}
    # OpenBLAS and OpenMP each have a pool. With their long default spins, each starves the other.
    spin_variables = {"OPENBLAS_THREAD_TIMEOUT": allocator.OPENBLAS_TIMEOUT}
    if "OMP_WAIT_POLICY" not in os.environ:
        spin_variables["GOMP_SPINCOUNT"] = allocator.OPENMP_SPIN_COUNT
    unset = {name: value for name, value in (counts | spin_variables).items() if not os.environ.get(name)}
    return unset | counts if is_explicit else unset
