"""Opt-in memory sharing between an array and a tensor."""

import sys
from collections import deque
from typing import Any, ClassVar

import jpype
import numpy as np

from bridge.core.base import arrays, dtypes
from bridge.core.base.arrays import Array
from bridge.errors import BridgeValueError
from bridge.runtime import jvm
from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.handles import own, own_cached

# libtorch cannot notify Python when it releases an array's memory. Once the original tensor is freed, the
# array is queued here with an alias of that tensor, until the alias is the storage's last reference.
pins: deque[tuple[Native, object]] = deque()
# The number of pins checked per call, so that a model that retains many arrays does not slow down every call.
_PINS_PER_CALL = 4


class _Pin:
    """An attribute of the original tensor, whose finalizer moves the shared array to `pins`."""

    __slots__ = ()
    # Stored outside the instance, for the same reason as a Handle's pointer.
    entries: ClassVar[dict[int, tuple[Native, object]]] = {}

    def __del__(self) -> None:
        if not sys.is_finalizing() and jvm.is_started() and jpype.isJVMStarted():
            pins.appendleft(self.entries.pop(id(self)))
            release_pins()


def share_array(array: Array) -> Native:
    """Return an owned tensor that shares the memory of `array`."""
    code = dtypes.get_array_dtype_code(array.dtype)
    _require_shareable(array)
    if array.size == 0:
        return arrays.to_tensor(array)
    from_blob = get_torch_function(
        "from_blob", J.Tensor, J.Pointer, J.longArray, J.longArray, J.TensorOptions
    )
    tensor = own(
        from_blob(
            _get_data_pointer(array),
            J.longArray(array.shape),
            J.longArray([abs(stride) // array.itemsize for stride in array.strides]),
            own(J.TensorOptions(arrays.get_scalar_type(code))),
        )
    )
    return pin_memory(tensor, array)


def pin_memory(tensor: Native, memory: object) -> Native:
    """Keep `memory`, which backs `tensor`, alive until libtorch releases the storage. Return `tensor`."""
    entry = own_cached(tensor.variable_data()), memory
    pin = tensor._pin = _Pin()
    _Pin.entries[id(pin)] = entry
    return tensor


def _require_shareable(array: Array) -> None:
    byte_strides = [stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1]
    violations = {
        "is read-only": not array.flags.writeable,
        "has a non-native byte order": not array.dtype.isnative,
        "is not aligned": not array.flags.aligned or any(stride % array.itemsize for stride in byte_strides),
        "has a negative stride": any(stride < 0 for stride in byte_strides),
    }
    for description, is_violated in violations.items():
        if is_violated:
            raise BridgeValueError(f"an array that {description} cannot be shared; omit copy=False")


def _get_data_pointer(array: Array) -> Native:
    # Java cannot construct a Pointer from an address, but it can offset a null Pointer.
    return J.BytePointer().position(array.ctypes.data)


def release_pins() -> None:
    """Check up to `_PINS_PER_CALL` pins, and release the arrays that no tensor references."""
    for _ in range(min(len(pins), _PINS_PER_CALL)):
        try:
            entry = pins.popleft()
        except IndexError:  # Another thread emptied the queue.
            return
        if entry[0].storage().use_count() > 1:
            pins.append(entry)


def share_tensor(tensor: Native, dtype: np.dtype[Any]) -> Array:
    """Return an array that shares the memory of `tensor`.

    The storage becomes non-resizable, because a resize would reallocate it.
    """
    if arrays.is_lazy(tensor):
        raise BridgeValueError("a lazily conjugated or negated tensor cannot be shared; request a copy")
    alias = own(tensor.variable_data())
    alias.storage().unsafeGetStorageImpl().set_resizable(False)
    return arrays.view_tensor(alias, dtype, alias)
