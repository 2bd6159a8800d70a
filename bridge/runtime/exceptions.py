"""Translation of Java exceptions by message, since JavaCPP throws every C++ error as RuntimeException."""

import re

import jpype

from bridge import errors

NATIVE_BACKTRACE = re.compile(r"\n(Exception raised from |frame #0).*", re.DOTALL)
_ASSERTION = re.compile(r'.* INTERNAL ASSERT FAILED at "[^"]*":\d+, please report a bug to PyTorch\. ?')
_UNIT_ADDRESS = re.compile(r" \(of Python compilation unit at: \w+\)")
_INTERPRETER_PREFIX = "The following operation failed in the TorchScript interpreter.\n"
_SCRIPT_REASON = re.compile(r"^(?:builtins\.(\w+)|RuntimeError|\w+(?:\.\w+)+): ", re.MULTILINE)
_OUT_OF_MEMORY = "can't allocate memory|std::bad_alloc"

# The first pattern that matches the message determines the exception class.
_ERROR_PATTERNS: list[tuple[str, type[errors.BridgeError]]] = [
    (_OUT_OF_MEMORY, errors.BridgeMemoryError),
    (r"<--- HERE", errors.CompileError),
    (r"without overflow", errors.BridgeOverflowError),
    (r"_M_range_check|invalid index|[Ii]ndex.* out of (range|bounds)", errors.BridgeIndexError),
    (r"Dimension out of range|too many indices", errors.BridgeIndexError),
    (r"was not in the map", errors.BridgeKeyError),
    (r"does not have an? (attribute|field|constant)|Couldn't find method", errors.BridgeAttributeError),
    (r"Expected \w+ but got|Expected a value of type|is not a Scalar|unhashable", errors.BridgeTypeError),
    (r"[Pp]ointer address.* is NULL", errors.ClosedError),
]
# Messages of the interpreter's own checks, and the built-in exception that Python raises in each case.
_INTERPRETER_BUILTINS = [
    (_OUT_OF_MEMORY, "MemoryError"),
    (r"^KeyError", "KeyError"),
    (r"^AssertionError", "AssertionError"),
    (r"^(ZeroDivisionError|division by 0)", "ZeroDivisionError"),
    (r"[Ii]ndex.* out of (range|bounds)|Dimension out of range", "IndexError"),
]


def translate_exception(exception: jpype.JException) -> errors.BridgeError:
    """Return the `BridgeError` that corresponds to `exception`, which the caller chains as its cause."""
    message = clean_message(exception)
    if message.startswith(_INTERPRETER_PREFIX):
        return _build_script_error(message.removeprefix(_INTERPRETER_PREFIX))
    if isinstance(exception, jpype.JClass("java.lang.OutOfMemoryError")):
        return errors.BridgeMemoryError(f"Java ran out of memory: {message}")
    error_class = next(
        (candidate for pattern, candidate in _ERROR_PATTERNS if re.search(pattern, message)),
        errors.LibtorchError,
    )
    return error_class(message)


def clean_message(exception: jpype.JException) -> str:
    """Return the message of `exception` without its native backtrace, addresses and bug report request."""
    message = str(exception.getMessage() or exception.getClass().getName())
    message = NATIVE_BACKTRACE.sub("", message)
    return _UNIT_ADDRESS.sub("", _ASSERTION.sub("", message)).strip() or "libtorch rejected the operation"


def _build_script_error(message: str) -> errors.ScriptError:
    """Return a `ScriptError` for the interpreter's `message`, with the reason moved before the tracebacks."""
    # A forked task's error contains another error. The innermost reason follows the last "<--- HERE".
    match = _SCRIPT_REASON.search(message, max(message.rfind("<--- HERE"), 0))
    if match is None:
        return errors.ScriptError(message)
    reason, tracebacks = message[match.end() :], message[: match.start()].rstrip()
    builtin = match.group(1) or next(
        (name for pattern, name in _INTERPRETER_BUILTINS if re.search(pattern, reason)), ""
    )
    if match.group(1) is None and "." in match.group():
        reason = match.group() + reason
    return errors.script_error(builtin, f"{reason}\n\n{tracebacks}")
