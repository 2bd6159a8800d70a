"""The package's exception classes. Each also derives from the corresponding built-in exception."""


class BridgeError(Exception):
    """The base class of all exceptions that the package raises."""


class BridgeTypeError(BridgeError, TypeError):
    """A value of the wrong type, or arguments that match no signature."""


class BridgeValueError(BridgeError, ValueError):
    """An invalid value of the correct type."""


class BridgeOverflowError(BridgeError, OverflowError):
    """A number outside the range of its target type."""


class BridgeKeyError(BridgeError, KeyError):
    """A missing key or name."""

    def __str__(self) -> str:
        # `KeyError.__str__` would quote the message.
        return Exception.__str__(self)


class BridgeIndexError(BridgeError, IndexError):
    """An index out of range."""


class BridgeAttributeError(BridgeError, AttributeError):
    """A missing attribute or method."""


class BridgeMemoryError(BridgeError, MemoryError):
    """A failed allocation of native or Java memory."""


class BridgeOSError(BridgeError, OSError):
    """A failure to read or write a file."""


class MissingFileError(BridgeOSError, FileNotFoundError):
    """A file or directory that does not exist."""


class ClosedError(BridgeValueError):
    """Use of an object after `close()`."""


class FixedTypeError(BridgeValueError):
    """A class modification that would invalidate existing instances or compiled code."""


class LimitError(BridgeValueError):
    """Input that exceeds a documented limit."""


class ModelFileError(BridgeValueError):
    """A file that is corrupt or has an unexpected format."""


class UnsupportedModelError(BridgeError, RuntimeError):
    """A valid model that this runtime cannot load or translate."""


class CompileError(BridgeValueError):
    """Invalid TorchScript source or an invalid type annotation."""


class LibtorchError(BridgeError, RuntimeError):
    """An operation that failed in libtorch."""


class ScriptError(LibtorchError):
    """A failure in TorchScript code. It also derives from the built-in that the code raised, if any."""


class JavaError(BridgeError, RuntimeError):
    """A Java exception that has no Python equivalent."""


class MissingClassError(BridgeError, ImportError):
    """A Java class that is not on the classpath."""


class SetupError(BridgeError, RuntimeError):
    """An unusable Java installation, jar or setting."""


class TorchConflictError(BridgeError, ImportError):
    """An attempt to load both Python's torch and the jars' libtorch into one process."""


class WorkerError(BridgeError, RuntimeError):
    """A worker process that crashed or was terminated, losing its models."""


class WorkerTimeoutError(WorkerError, TimeoutError):
    """A call that exceeded its worker's `timeout`."""


class ConformanceError(BridgeError, AssertionError):
    """A model whose behavior differs between the compared runtimes. `args[0]` is the report."""


def script_error(builtin: str, message: str) -> ScriptError:
    """Return a `ScriptError` with `message` that also derives from the exception class named `builtin`.

    Pickles refer to this function, so its name and module are a storage format.
    """
    return _SCRIPT_ERRORS.get(builtin, ScriptError)(message)


_SCRIPT_ERRORS: dict[str, type[ScriptError]] = {
    builtin.__name__: type(
        f"Script{builtin.__name__}",
        (ScriptError, builtin),
        {
            "__module__": __name__,
            "__str__": Exception.__str__,
            "__reduce__": lambda error, name=builtin.__name__: (script_error, (name, str(error))),
        },
    )
    for builtin in (
        ArithmeticError,
        AssertionError,
        AttributeError,
        IndexError,
        KeyError,
        LookupError,
        MemoryError,
        NotImplementedError,
        OverflowError,
        TypeError,
        ValueError,
        ZeroDivisionError,
    )
}
