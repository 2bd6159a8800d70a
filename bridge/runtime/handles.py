"""Ownership of native memory.

A handle is an attribute of the JPype object whose memory it frees. Any reference that can still call that
object therefore keeps the memory alive, so closing a facade in one thread cannot free memory that a call in
another thread is using.

Freeing executes no Python code. Otherwise a signal handler could run inside the finalizer, and Python would
discard its exception, such as `KeyboardInterrupt`.
"""

import os
from collections.abc import Callable
from functools import partial
from operator import attrgetter

from bridge.runtime.classes import J, Native


class _Closer:
    """An object whose finalizer closes the Java object `pointer`."""

    __slots__ = ("pointer",)
    pointer: Native
    # After JVM shutdown this lookup fails, which Python treats as the absence of a finalizer.
    __del__ = property(attrgetter("pointer.close"))


class Handle:
    """The owner of one native object. Its finalizer frees the object by releasing its `_Closer`."""

    __slots__ = ("__del__",)
    __del__: Callable[[], object]


# The closers are stored here and not in their handles: in a reference cycle, JPype may release a Java object
# before its handle can close it.
_counted_closers: dict[int, _Closer] = {}
_cached_closers: dict[int, _Closer] = {}

if hasattr(os, "register_at_fork"):
    # A forked child has the parent's objects, but none of the JVM's threads.
    os.register_at_fork(after_in_child=lambda: setattr(_Closer, "__del__", lambda closer: None))


def own(pointer: Native, closers: dict[int, _Closer] = _counted_closers) -> Native:
    """Free the native memory of `pointer` when Python releases that object, and return it.

    `pointer` must own its memory. `closers` is the registry that tracks it.
    """
    handle, closer = Handle(), _Closer()
    # The cast creates a second wrapper of the Java object, so the closer does not keep `pointer` alive.
    closer.pointer = J.Pointer @ pointer
    handle.__del__ = partial(closers.pop, id(handle), None)
    closers[id(handle)] = closer
    pointer._handle = handle
    return pointer


def own_cached(pointer: Native) -> Native:
    """Take ownership of `pointer` as `own` does, for an internal cache. `live_handles` excludes it."""
    return own(pointer, _cached_closers)


def borrow(pointer: Native, *owners: object) -> Native:
    """Keep `owners` alive as long as `pointer`, which points into their memory, and return `pointer`."""
    pointer._owners = owners
    return pointer


def live_handles() -> int:
    """Return the number of native objects that facades, and arrays returned by them, keep alive."""
    return len(_counted_closers)
