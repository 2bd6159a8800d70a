"""References from the parent process to objects in a worker."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from bridge.errors import BridgeTypeError, ClosedError

if TYPE_CHECKING:
    from bridge.worker.client import Worker

# In a worker: the objects that the parent references, by key.
exported_objects: dict[int, object] = {}
# In the parent: the worker whose reply is being unpickled.
current_worker: ContextVar[Worker] = ContextVar("current_worker")


class Reference:
    """A reference that keeps one object and its worker alive."""

    __slots__ = ("key", "worker")

    def __init__(self, worker: Worker, key: int) -> None:
        self.worker, self.key = worker, key

    def __del__(self) -> None:
        # The garbage collector may run this during a call, so the key is sent with the next request.
        self.worker._released_keys.append(self.key)

    def __reduce__(self) -> tuple[Any, ...]:
        raise BridgeTypeError(
            "cannot pickle a proxy: it can only be passed to the worker that owns its object"
        )


def resolve_reference(key: int) -> object:
    if key not in exported_objects:
        raise ClosedError("this object was closed by another thread at the start of the call")
    return exported_objects[key]


def create_proxy(
    key: int, constructor: Callable[..., object], constructor_arguments: tuple[object, ...]
) -> object:
    return constructor(Reference(current_worker.get(), key), *constructor_arguments)
