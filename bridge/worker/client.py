"""`Worker`, the client of a child process that contains the JVM and the jars' libtorch."""

import array
import collections
import contextlib
import logging
import os
import pickle
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self

from bridge.core.base.facade import Facade
from bridge.core.objects.script_object import Object
from bridge.errors import (
    BridgeError,
    BridgeTypeError,
    BridgeValueError,
    ClosedError,
    WorkerError,
    WorkerTimeoutError,
)
from bridge.runtime import settings as settings_module
from bridge.worker import log_forwarding, references, serialization
from bridge.worker.channel import Part
from bridge.worker.process import Process
from bridge.worker.proxies import Remote, RemoteMethod

_logger = logging.getLogger(__name__)

_STATE_LOST_HINT = "Its models and their state are lost; load them again in a new worker."


class WorkerTraceback(Exception):
    """The `__cause__` of an error that was raised in a worker."""


class Worker:
    """A child process for the JVM. It exits on `close()`, or when it and its models are unreferenced.

    Threads may share a worker; their calls are serialized. It never restarts, since that would reset the
    state of its models. Records of its `bridge` logger are forwarded to the logger in this process.

    Args:
        timeout: The maximum duration of a call in seconds, or None. Exceeding it terminates the worker.
        settings: Settings of `bridge.start`. Omitted settings are inherited from this process.

    Raises:
        BridgeTypeError: A setting is unknown or has the wrong type.
        BridgeValueError: `timeout` or a setting has an invalid value.
        WorkerError: The process cannot be started.
    """

    def __init__(self, *, timeout: float | None = None, **settings: Any) -> None:
        self.timeout = timeout
        self._process = Process(
            settings_module.get_settings()._replace(**settings_module.validate_settings(settings))
        )
        self._finalizer = weakref.finalize(self, self._process.stop)
        self._call_lock = threading.Lock()
        self._released_keys: collections.deque[int] = collections.deque()
        self._has_handshake = False
        # Whether the reply to a call that was interrupted by SIGINT is still outstanding.
        self._is_reply_pending = False
        self._terminal_error: BridgeError | None = None
        self._is_explicit = True

    @classmethod
    def _create_for_module(cls, *, is_explicit: bool, **options: Any) -> Self:
        """Create a worker for one module. `is_explicit` is false if only an imported torch requires it."""
        worker = cls(**options)
        worker._is_explicit = is_explicit
        return worker

    @property
    def timeout(self) -> float | None:
        """The maximum duration of a call in seconds, or None for no limit. Assignable."""
        return self._timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._timeout = validate_timeout(seconds)

    @property
    def pid(self) -> int:
        """The process ID of the worker."""
        return self._process.pid

    @property
    def alive(self) -> bool:
        """Whether the worker is running and accepts calls."""
        return self._terminal_error is None and self._process.is_running

    def call[**P, R](self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call `function(*args, **kwargs)` in the worker, and return its result or re-raise its exception.

        Values are passed as copies, and torch tensors as arrays. Modules, `Tensor`s and other native objects
        in the result remain in the worker, and are returned as proxies that later calls accept.

        Raises:
            BridgeTypeError: The function, an argument or the result cannot be pickled.
            WorkerTimeoutError: The call exceeded `timeout`.
            WorkerError: The worker has crashed or was terminated.
            ClosedError: The worker was closed.
        """
        with serialization.pickle_module_by_value(function):
            request = _RequestSerializer(self, for_model=False).serialize_call(
                _get_working_directory(), function, args, kwargs
            )
        result: R = self._execute_request(request, for_model=False)
        return result

    def close(self) -> None:
        """Terminate the process. A call in progress in another thread raises `ClosedError`."""
        self._terminal_error = self._terminal_error or ClosedError(
            "this worker was closed, which also closed its models"
        )
        if self._process.is_inherited:
            return
        if self._call_lock.locked() or self._is_reply_pending:
            self._process.kill()
        with self._call_lock:
            self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Worker {self.pid}{'' if self.alive else ', ended'}>"

    def __reduce__(self) -> NoReturn:
        raise BridgeTypeError("a Worker belongs to this process and cannot be pickled; pickle its models")

    def _call_with_model_arguments(
        self,
        function: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        sync_directory: bool = False,
    ) -> Any:
        """Call `function` for a proxy, serializing `args` and `kwargs` as model arguments.

        If `sync_directory` is true, the worker first changes to this process's working directory.
        """
        directory = _get_working_directory() if sync_directory else ""
        request = _RequestSerializer(self, for_model=True).serialize_call(directory, function, args, kwargs)
        return self._execute_request(request, for_model=True)

    def _flush_released_keys(self) -> None:
        """Free the released objects in the worker now, unless a call is in progress."""
        if not (self._call_lock.locked() or self._is_reply_pending):
            with contextlib.suppress(WorkerError, ClosedError):
                self._call_with_model_arguments(serialization.return_value, (None,), {})

    def _execute_request(self, request: list[Part], *, for_model: bool) -> Any:
        if self._process.is_inherited:
            raise WorkerError(
                f"cannot use worker {self.pid} in forked child {os.getpid()}: it belongs to the parent. "
                "Load the model in the child, or pass it as an argument, which pickles it."
            )
        with self._call_lock:
            reply = self._exchange_messages(request, for_model)
        succeeded, outcome = self._deserialize_reply(reply)
        if succeeded:
            return outcome
        pickled, traceback = outcome
        raise self._deserialize_error(pickled, traceback) from WorkerTraceback(f"\n{traceback}")

    def _deserialize_reply(self, parts: list[Part]) -> Any:
        token = references.current_worker.set(self)
        try:
            return serialization.deserialize_message(parts)
        finally:
            references.current_worker.reset(token)

    def _deserialize_error(self, pickled: list[Part], traceback: str) -> BaseException:
        try:
            error: BaseException = self._deserialize_reply(pickled)
        except Exception:
            return WorkerError(f"cannot transfer the exception raised in the worker:\n{traceback}")
        return error

    def _exchange_messages(self, request: list[Part], for_model: bool) -> list[Part]:
        if self._terminal_error is None and not self._finalizer.alive:
            self._terminal_error = ClosedError("this worker was terminated because Python is exiting")
        if self._terminal_error is not None:
            raise self._copy_terminal_error()
        timer, was_reply_pending = None, self._is_reply_pending
        try:
            if not self._has_handshake:
                self._process.await_handshake()
                self._has_handshake = True
            if self._timeout is not None:
                timer = threading.Timer(self._timeout, self._handle_timeout, [self._timeout])
                timer.start()
            if was_reply_pending:
                # Deserializing the stale reply releases the objects that it references.
                self._deserialize_reply(self._receive_reply())
                was_reply_pending = False
            released = [self._released_keys.popleft() for _ in range(len(self._released_keys))]
            self._process.channel.send([array.array("q", [for_model, *released]).tobytes(), *request])
            return self._receive_reply()
        except EOFError:
            self._finalizer()
            cause = self._process.describe_termination()
            self._terminal_error = self._terminal_error or WorkerError(
                f"the worker {cause}\n{_STATE_LOST_HINT}"
            )
        except BaseException:
            # An interrupted wait can be resumed once. A partially transferred message cannot.
            if was_reply_pending or not self._is_reply_pending:
                self._terminal_error = WorkerError(
                    f"the worker was terminated by an interrupted call. {_STATE_LOST_HINT}"
                )
                self._process.kill()
                self._finalizer()
            raise
        finally:
            if timer is not None:
                timer.cancel()
        raise self._copy_terminal_error()

    def _receive_reply(self) -> list[Part]:
        channel = self._process.channel
        self._is_reply_pending = True
        while True:
            channel.incoming.peek(1)
            self._is_reply_pending = False
            parts = channel.receive()
            if parts and not log_forwarding.is_log_message(parts):
                return channel.copy_shared_parts(parts)
            # Set first, so that the wait can be resumed if a log handler is interrupted.
            self._is_reply_pending = True
            if parts:
                log_forwarding.handle_log_message(parts)

    def _handle_timeout(self, seconds: float) -> None:
        self._terminal_error = WorkerTimeoutError(
            f"the call exceeded timeout={seconds:g} s, so the worker was terminated. {_STATE_LOST_HINT}"
        )
        self._process.kill()
        _logger.info("worker %d exceeded timeout=%g s", self.pid, seconds)

    def _copy_terminal_error(self) -> BridgeError:
        # Raising the same instance repeatedly would accumulate tracebacks and the arguments in their frames.
        assert self._terminal_error is not None
        return type(self._terminal_error)(*self._terminal_error.args)


def validate_timeout(seconds: float | None) -> float | None:
    if seconds is None or (isinstance(seconds, int | float) and 0 < seconds < threading.TIMEOUT_MAX):
        return seconds
    raise BridgeValueError(f"timeout must be a positive number of seconds or None, not {seconds!r}")


def _get_working_directory() -> str:
    """Return the directory in which the worker resolves relative paths, or "" if it was deleted."""
    try:
        return os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        return ""


class _RequestSerializer(serialization.Serializer):
    def __init__(self, worker: Worker, *, for_model: bool) -> None:
        super().__init__()
        self._worker, self._for_model = worker, for_model

    def serialize_call(self, *call: object) -> list[Part]:
        try:
            return self.serialize(call)
        except BridgeError:
            raise
        except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
            raise BridgeTypeError(
                f"cannot send this call to the worker: {error}. Pass arrays and built-in Python values."
            ) from error

    def reduce_value(self, value: Any) -> Any:
        if isinstance(value, Remote | RemoteMethod) and value._reference.worker is self._worker:
            return references.resolve_reference, (value._reference.key,)
        if (converted := serialization.from_torch(value)) is not value:
            return serialization.return_value, (converted,)
        if not self._for_model:
            return None
        if isinstance(value, Facade):
            hint = "obtain it from this model" if isinstance(value, Object) else "pass its value instead"
            raise BridgeTypeError(f"{value!r} belongs to a different process than this model; {hint}")
        return serialization.reduce_model_argument(value)
