"""The private names of JPype that the package depends on, and a patch for a race in its class wrapping.

JPype publishes the wrapper of a class, and then calls the Python function `_jclassPost`, which attaches the
conversion hints. A thread that matches an overload against that class in between dereferences a null pointer.
"""

import opcode
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from types import CodeType
from typing import Any

import _jpype
import jpype
import jpype.config

from bridge.errors import SetupError

_PYTHON_NAMES = {
    _jpype: ("_JClass._customize", "_JProxy", "_collect", "_hints", "_jclassPost.__code__"),
    jpype: ("_jcustomizer.JClassHints.applyInitializer", "config.free_resources", "config.onexit"),
}
# The methods, written with "()", and the fields of each class.
_JAVA_MEMBERS = {
    "org.jpype.JPypeContext": ("getInstance()", "getClassLoader()"),
    "org.jpype.PyExceptionProxy": (),
    "org.jpype.ref.JPypeReferenceQueue": ("getInstance()", "isRunning()", "sentinel"),
}
# With this argument, the RESUME instruction neither releases the GIL nor runs signal handlers.
_RESUME_AFTER_YIELD_FROM = 2


def check_python_names() -> None:
    """Raise `SetupError` if JPype's Python modules lack a name that the package uses."""
    for module, names in _PYTHON_NAMES.items():
        for name in names:
            try:
                attrgetter(name)(module)
            except AttributeError as error:
                raise _create_missing_name_error(f"{module.__name__}.{name}") from error


def check_java_names() -> None:
    """Raise `SetupError` if JPype's jar lacks a name that the package uses. The JVM must be running."""
    for class_name, members in _JAVA_MEMBERS.items():
        name = class_name
        try:
            java_class = jpype.JClass(class_name).class_
            for member in members:
                name = f"{class_name}.{member}"
                if member.endswith("()"):
                    java_class.getMethod(member.removesuffix("()"))
                else:
                    java_class.getDeclaredField(member)
        except (TypeError, jpype.JException) as error:
            raise _create_missing_name_error(name) from error


def _create_missing_name_error(name: str) -> SetupError:
    return SetupError(
        f"JPype {jpype.__version__} has no {name}, which torchbridge depends on. "
        "Install a supported version: `pip install --upgrade torchbridge` selects one."
    )


def patch_class_wrapping(on_wrap: Callable[[str], None]) -> None:
    """Make publishing a wrapper and attaching its hints atomic. `on_wrap` gets the name of each new class.

    JPype's native code has held the function since the JVM started, so its code object is replaced.
    """
    hook = _jpype._jclassPost
    hook.__kwdefaults__ = {"hints_by_name": _jpype._hints, "finish": partial(_finish_wrapper, on_wrap)}
    hook.__code__ = _remove_entry_check(_attach_hints.__code__)


def _attach_hints(wrapper: Any, *, hints_by_name: Mapping[str, Any], finish: Callable[..., None]) -> None:
    # No call or loop may precede the assignment, since those release the GIL. It runs with JPype's globals.
    wrapper._hints = hints = hints_by_name[wrapper.__name__]
    finish(wrapper, hints)


def _finish_wrapper(on_wrap: Callable[[str], None], wrapper: Any, hints: Any) -> None:
    """Complete the work of `_jclassPost`: apply the customizers, and expose the public nested classes."""
    on_wrap(wrapper.__name__)
    hints.applyInitializer(wrapper)
    for nested in wrapper.class_.getDeclaredClasses():
        is_public = nested.getModifiers() & 1
        if is_public:
            wrapper._customize(str(nested.getSimpleName()), jpype.JClass(nested))


def _remove_entry_check(code: CodeType) -> CodeType:
    """Return a copy of `code` that does not release the GIL on entry when another thread requests it."""
    bytecode = bytearray(code.co_code)
    offset = 2 * bytecode[::2].index(opcode.opmap["RESUME"])
    bytecode[offset + 1] = _RESUME_AFTER_YIELD_FROM
    return code.replace(co_code=bytes(bytecode))
