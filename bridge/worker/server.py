"""The worker's server, which executes requests and retains the native objects that results reference."""

import array
import contextlib
import itertools
import os
import signal
import threading
import time
import traceback
from typing import Any

from bridge.core.base.facade import Facade
from bridge.core.calls.method import Method
from bridge.errors import BridgeError, BridgeTypeError
from bridge.formats.temporary import remove_open_directories
from bridge.worker import channel, log_forwarding, references, serialization
from bridge.worker.channel import Channel, Part
from bridge.worker.proxies import get_proxy_constructor

_HEARTBEAT_SECONDS = 0.5
_keys = itertools.count()


class _ReplySerializer(serialization.Serializer):
    """A serializer that retains native objects in the worker and sends their keys."""

    def __init__(self) -> None:
        super().__init__()
        self.exported_objects: dict[int, object] = {}

    def reduce_value(self, value: Any) -> Any:
        if isinstance(value, Facade | Method):
            key = next(_keys)
            self.exported_objects[key] = value
            return references.create_proxy, (key, *get_proxy_constructor(value))
        return serialization.reduce_caller_class(value) if isinstance(value, type) else None


def _serialize_reply(reply: object) -> list[Part]:
    serializer = _ReplySerializer()
    parts = serializer.serialize(reply)
    references.exported_objects.update(serializer.exported_objects)
    return parts


def _handle_request(call: list[Part]) -> list[Part]:
    try:
        directory, function, args, kwargs = serialization.deserialize_message(call)
        if directory:
            os.chdir(directory)
        result = function(*args, **kwargs)
        try:
            return _serialize_reply((True, result))
        except Exception as error:
            raise BridgeTypeError(
                f"cannot return a result of type {type(result).__name__} from the worker: {error}. "
                "Return arrays and built-in Python values."
            ) from None
    except SystemExit:
        raise
    except BaseException as error:
        return _serialize_reply((False, _serialize_error(error)))


def _serialize_error(error: BaseException) -> tuple[list[bytes], str]:
    """Return the serialized `error`, or no parts if it cannot be pickled, and its formatted traceback."""
    # The cause of a `BridgeError` is a Java exception, whose message contains a native backtrace.
    text = "".join(traceback.format_exception(error, chain=not isinstance(error, BridgeError)))
    with contextlib.suppress(Exception):
        return [bytes(part) for part in _serialize_reply(error)], text
    return [], text


class _Server:
    def __init__(self, parent_channel: Channel) -> None:
        self._channel = parent_channel
        # Reentrant, because a finalizer can log a record during a send.
        self._send_lock = threading.RLock()
        self._is_receiving = False

    def run(self) -> None:
        os.write(self._channel.outgoing.fileno(), channel.HANDSHAKE)
        log_forwarding.forward_records(self._send_message)
        threading.Thread(target=self._monitor_parent, daemon=True).start()
        with contextlib.suppress(EOFError):
            while True:
                self._send_message(_handle_request(self._receive_request()))

    def _receive_request(self) -> list[Part]:
        self._is_receiving = True
        try:
            header, *call = self._channel.receive()
        finally:
            self._is_receiving = False
        for_model, *released = array.array("q", bytes(header))
        for key in released:
            del references.exported_objects[key]
        # A model never retains its argument arrays, but a user's function may.
        return call if for_model else self._channel.copy_shared_parts(call)

    def _send_message(self, parts: list[Part]) -> None:
        with self._send_lock:
            self._channel.send(parts)

    def _monitor_parent(self) -> None:
        """Exit when the parent has exited, which a busy worker detects by sending heartbeats.

        An idle worker detects it as the end of the request pipe.
        """
        with contextlib.suppress(EOFError):
            while True:
                time.sleep(_HEARTBEAT_SECONDS)
                if not self._is_receiving:
                    self._send_message([])
        remove_open_directories()
        os._exit(1)


def serve_requests(shared_file: int | None) -> None:
    """Handle requests until the parent closes stdin. `shared_file` is the shared memory descriptor."""
    # The channel uses duplicated descriptors, so that a model's standard I/O cannot corrupt it.
    requests, replies = os.dup(0), os.dup(1)
    channel.redirect_to_devnull(0)
    os.dup2(2, 1)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: channel.redirect_to_devnull(requests, replies))
    # The terminal sends SIGINT to the entire process group, but only the parent should handle it.
    signal.signal(signal.SIGINT, lambda number, frame: None)
    _Server(Channel(os.fdopen(requests, "rb"), os.fdopen(replies, "wb"), shared_file)).run()
