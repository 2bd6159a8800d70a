"""Per-thread initialization of libtorch, and the reader-writer lock around native calls.

JPype releases the GIL in every call, and libtorch does no locking. Any number of threads may read objects and
run models concurrently (`guarded`). Mutating a shared list, object or type requires `exclusive`.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps

import jpype

from bridge.runtime import allocator, gc_coordination, jvm, scopes
from bridge.runtime.classes import J, get_torch_function
from bridge.runtime.exceptions import translate_exception

# `cache` alone would let concurrent first callers each run `_prepare_process`.
_preparation_lock = threading.Lock()


@cache
def _prepare_process() -> None:
    allocator.configure_malloc()
    # The profiling executor spends each method's first calls on profiles, for a fuser that the jars lack.
    get_torch_function("getProfilingMode", jpype.JClass("org.bytedeco.javacpp.BoolPointer"))().put(False)
    gc_coordination.throttle_collections()
    # Called once, because it also rebuilds a thread pool that another thread may be using.
    get_torch_function("set_num_threads", None, jpype.JInt)(jpype.JInt(jvm.get_active_settings().threads))


class ThreadState:
    __slots__ = ("__weakref__", "depth", "grad_enabled", "is_in_call")

    def __init__(self) -> None:
        jvm.ensure_started()
        with _preparation_lock:
            scopes.call_isolated(_prepare_process)
        # Both settings are thread-local in libtorch.
        J.GradMode.set_enabled(False)
        get_torch_function("init_num_threads", None)()
        # libtorch's gradient mode in this thread. `get_thread_state` and `guarded` synchronize it with the
        # current context.
        self.grad_enabled = False
        self.is_in_call = False
        # The current recursion depth in the conversion of an untyped value.
        self.depth = 0
        with _lock.condition:
            _lock.states.add(self)

    def sync_grad_mode(self) -> None:
        enabled = any(_get_grad_blocks())
        if enabled != self.grad_enabled:
            try:
                J.GradMode.set_enabled(enabled)
            finally:
                # KeyboardInterrupt is raised after the call has taken effect.
                self.grad_enabled = enabled


class _GradBlock:
    """One `with enable_grad():` block. It is true unless it was exited from another context."""

    __slots__ = ("is_active",)

    def __init__(self) -> None:
        self.is_active = True

    def __bool__(self) -> bool:
        return self.is_active


# The open blocks and not a flag, because generators can exit theirs in any order.
_grad_blocks: ContextVar[tuple[_GradBlock, ...]] = ContextVar("bridge.grad_blocks", default=())
_get_grad_blocks = _grad_blocks.get


class _Local(threading.local):
    state: ThreadState | None = None


class _ReaderWriterLock:
    def __init__(self) -> None:
        self.local = _Local()
        self.states: weakref.WeakSet[ThreadState] = weakref.WeakSet()
        self.condition = threading.Condition()
        self.writer: ThreadState | None = None

    def wait_for_writer(self, state: ThreadState) -> None:
        with self.condition:
            state.is_in_call = False
            self.condition.notify_all()
            self.condition.wait_for(lambda: self.writer is None)
            state.is_in_call = True

    def notify_waiters(self) -> None:
        with self.condition:
            self.condition.notify_all()


_lock = _ReaderWriterLock()
if hasattr(os, "register_at_fork"):
    # The child's first call then reaches `ensure_started`, which rejects it.
    os.register_at_fork(after_in_child=lambda: _ReaderWriterLock.__init__(_lock))


def get_thread_state() -> ThreadState:
    """Return the current thread's state. The first call in a thread initializes it and starts the JVM."""
    state = _lock.local.state
    if state is None:
        state = _lock.local.state = ThreadState()
    if state.grad_enabled or _get_grad_blocks():
        state.sync_grad_mode()
    return state


def guarded[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate an entry point to libtorch: set up the thread, take the read lock, translate exceptions.

    The call runs in the gradient mode of the current context, and outside any open `PointerScope`.
    """

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        state = _lock.local.state or get_thread_state()
        nested = state.is_in_call
        try:
            # Set before reading `writer`. A writer assigns `writer` before it reads this flag.
            state.is_in_call = True
            if _lock.writer is not None and not nested:
                _lock.wait_for_writer(state)
            if state.grad_enabled or _get_grad_blocks():
                state.sync_grad_mode()
            if scopes.is_tracking:
                return scopes.call_isolated(function, *args, **kwargs)
            return function(*args, **kwargs)
        except jpype.JException as exception:
            raise translate_exception(exception) from exception
        finally:
            state.is_in_call = nested
            if _lock.writer is not None and not nested:
                _lock.notify_waiters()

    return wrapper


@contextmanager
def lock_exclusively() -> Iterator[None]:
    """Hold the write lock, after waiting until no other thread is in a native call. Requires `guarded`."""
    state = get_thread_state()
    if _lock.writer is state:
        yield
        return
    try:
        with _lock.condition:
            _lock.wait_for_writer(state)
            _lock.writer = state
            _lock.condition.wait_for(lambda: not any(s.is_in_call for s in _lock.states if s is not state))
        yield
    finally:
        if _lock.writer is state:
            _lock.writer = None
            _lock.notify_waiters()


def exclusive[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` like `guarded`, with the write lock, for mutations of shared objects."""

    @guarded
    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with lock_exclusively():
            return function(*args, **kwargs)

    return wrapper


def restore_grad_mode() -> None:
    """Revert a script's `set_grad_enabled`, which would otherwise persist after its call."""
    J.GradMode.set_enabled(get_thread_state().grad_enabled)


@contextmanager
def enable_grad() -> Iterator[None]:
    """Return a context manager that records gradients. Tensor results stay `Tensor`s, for differentiation.

    The mode is a context variable: a task created inside the block, or `asyncio.to_thread`, inherits it, and
    no other task or thread sees it.
    """
    get_thread_state()
    block = _GradBlock()
    token = _grad_blocks.set((*filter(None, _get_grad_blocks()), block))
    try:
        # Synchronize immediately, because calls on `.raw` are not guarded.
        get_thread_state()
        yield
    finally:
        remaining = tuple(other for other in _get_grad_blocks() if other is not block)
        try:
            _grad_blocks.reset(token)
        except ValueError:
            # A generator was finalized in another context, which cannot assign the variable of the first.
            block.is_active = False
        _grad_blocks.set(remaining)
        if state := _lock.local.state:
            state.sync_grad_mode()
