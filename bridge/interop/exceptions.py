"""Translation of Java exceptions to `BridgeError` subclasses."""

from bridge import errors
from bridge.runtime import method_handles
from bridge.runtime.classes import Native, get_jdk_class
from bridge.runtime.exceptions import translate_exception

_ERROR_CLASSES: list[tuple[str, type[errors.BridgeError]]] = [
    ("lang.IllegalArgumentException", errors.BridgeValueError),
    ("lang.IndexOutOfBoundsException", errors.BridgeIndexError),
    ("lang.ClassCastException", errors.BridgeTypeError),
    ("io.FileNotFoundException", errors.MissingFileError),
    ("nio.file.NoSuchFileException", errors.MissingFileError),
    ("io.IOException", errors.BridgeOSError),
]


def translate_java_exception(exception: Native) -> errors.BridgeError:
    if isinstance(exception, get_jdk_class("lang.OutOfMemoryError")) or _is_from_libtorch(exception):
        return translate_exception(exception)
    if isinstance(exception, get_jdk_class("lang.NoClassDefFoundError")):
        return errors.SetupError(f"{exception}; if a jar is missing, add it with bridge.start(classpath=...)")
    error_class = next(
        (candidate for name, candidate in _ERROR_CLASSES if isinstance(exception, get_jdk_class(name))),
        errors.JavaError,
    )
    cause = exception.getCause()
    return error_class(
        f"{exception.toString()}" + ("" if cause is None else f" (caused by {_describe_cause(cause)})")
    )


def _describe_cause(cause: Native) -> str:
    """Describe `cause`. A wrapped Python exception can be recovered only by rethrowing it."""
    if cause.getClass().getName() == "org.jpype.PyExceptionProxy":
        throw = method_handles.get_method_handles().throwException(
            get_jdk_class("lang.Void").TYPE, get_jdk_class("lang.Throwable").class_
        )
        try:
            throw.invokeWithArguments(cause)
        except BaseException as error:
            return f"Python's {error!r}"
    return str(cause.toString())


def _is_from_libtorch(exception: Native) -> bool:
    frames = exception.getStackTrace()
    if not len(frames) or not frames[0].isNativeMethod():
        return False
    return str(frames[0].getClassName()).startswith("org.bytedeco.")
