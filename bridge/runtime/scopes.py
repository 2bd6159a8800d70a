"""Isolation from JavaCPP's `PointerScope`.

A scope frees every pointer that its thread allocates while it is open, whoever owns that pointer. So while
the package's code runs, the thread's stack of scopes is replaced with an empty one.
"""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import jpype

SCOPE_CLASS = "org.bytedeco.javacpp.PointerScope"
# No other class of these packages leaves a scope open.
_TRUSTED_PACKAGES = (
    *("java.", "javax.", "jdk.", "sun.", "com.sun."),
    *("org.jpype.", "org.bytedeco.javacpp.", "org.bytedeco.pytorch."),
)

# Testing for an open scope costs a Java call, so it is skipped until some code could have opened one.
is_tracking = False


class _Local(threading.local):
    # The stack that the innermost `call_isolated` has replaced, unless `call_in_user_scopes` has restored it.
    suspended_stack: Any = None


_local = _Local()


def enable_tracking() -> None:
    global is_tracking
    is_tracking = True


def observe_class(name: str) -> None:
    """Enable tracking if the class `name`, which is about to be used, could open a scope."""
    if name == SCOPE_CLASS or not (name.startswith(_TRUSTED_PACKAGES) or name.endswith("[]")):
        enable_tracking()


@cache
def get_stack_variable() -> Any:
    """Return the `ThreadLocal` that holds each thread's open scopes."""
    # Not through JClass, since wrapping the class enables tracking.
    loader = jpype.JClass("org.bytedeco.javacpp.Pointer").class_.getClassLoader()
    field = loader.loadClass(SCOPE_CLASS).getDeclaredField("scopeStack")
    field.setAccessible(True)
    return jpype.JClass("java.lang.ThreadLocal") @ field.get(None)


@cache
def _find_scope_getter() -> Any:
    return jpype.JClass(SCOPE_CLASS).getInnerScope


def call_isolated[**P, R](function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call `function` so that none of the scopes that are currently open captures its allocations."""
    if not is_tracking or _find_scope_getter()() is None:
        return function(*args, **kwargs)
    variable, previous = get_stack_variable(), _local.suspended_stack
    stack = variable.get()
    try:
        _local.suspended_stack = stack
        variable.remove()
        return function(*args, **kwargs)
    finally:
        _local.suspended_stack = previous
        variable.set(stack)


def call_in_user_scopes[R](function: Callable[..., R], /, *args: object) -> R:
    """Within `call_isolated`, call the user's Java code with the suspended scopes open again."""
    stack = _local.suspended_stack
    if stack is None:
        return function(*args)
    variable = get_stack_variable()
    replacement = variable.get()
    try:
        _local.suspended_stack = None
        variable.set(stack)
        return function(*args)
    finally:
        _local.suspended_stack = stack
        variable.set(replacement)
