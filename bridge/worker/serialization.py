"""Pickling of requests and replies, such that neither process needs torch or the other's modules."""

import contextlib
import enum
import functools
import io
import marshal
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
import numpy as np

from bridge.core.base import dtypes
from bridge.core.plain import Device, ScriptEnum, get_named_tuple_class
from bridge.errors import BridgeTypeError
from bridge.worker import references
from bridge.worker.channel import LARGE_BYTES, Part

_registration_lock = threading.RLock()


class Serializer(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that converts one value into message parts. Subclasses override `reduce_value`."""

    def __init__(self) -> None:
        self._stream = io.BytesIO()
        self._large_buffers: list[Part] = []
        super().__init__(self._stream, 5, functools.partial(_collect_large_buffer, self._large_buffers))

    def serialize(self, value: object) -> list[Part]:
        self.dump(value)
        return [self._stream.getvalue(), *self._large_buffers]

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            return _reduce_array(value)
        if value is np.ndarray or value is references.resolve_reference:
            return NotImplemented
        if isinstance(value, CodeType):
            # cloudpickle would drop the file name, so tracebacks would have no source lines.
            return marshal.loads, (marshal.dumps(value),)
        return self.reduce_value(value) or super().reducer_override(value)

    def reduce_value(self, value: Any) -> Any:
        """Return a `__reduce__` tuple for `value`, or None to delegate to cloudpickle."""
        return None


def _collect_large_buffer(large_buffers: list[Part], buffer: pickle.PickleBuffer) -> bool:
    """Append `buffer` to `large_buffers` if it is large. Return whether to serialize it in-band instead."""
    if buffer.raw().nbytes < LARGE_BYTES:
        return True
    large_buffers.append(buffer.raw())
    return False


def _reduce_array(array: Any) -> Any:
    """Return a `__reduce__` tuple for `array`. NumPy's own is slower, as it pickles the dtype object."""
    if array.dtype.isbuiltin != 1 or array.dtype.kind not in "biufc":
        return NotImplemented
    # A read-only array would be deserialized as read-only.
    elements = array if array.flags.carray else array.copy()
    return np.ndarray, (array.shape, array.dtype.str, pickle.PickleBuffer(elements))


def deserialize_message(parts: list[Part]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


def return_value(value: object) -> object:
    """Return `value`. A `__reduce__` tuple uses this function to substitute one value for another."""
    return value


def from_torch(value: Any) -> Any:
    """Convert a torch tensor, size, device or dtype to a torch-free value. Return others unchanged."""
    torch = sys.modules.get("torch")
    if torch is None:
        return value
    if isinstance(value, torch.Tensor):
        return _convert_torch_tensor(value, torch)
    if isinstance(value, torch.Size):
        return tuple(value)
    if isinstance(value, torch.device):
        return Device(str(value))
    if isinstance(value, torch.dtype):
        return dtypes.CODES[str(value).removeprefix("torch.")]
    return value


def _convert_torch_tensor(tensor: Any, torch: Any) -> Any:
    name = str(tensor.dtype).removeprefix("torch.")
    dtype = dtypes.to_numpy_dtype(dtypes.CODES.get(name, -1))
    if dtype is None or tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        raise BridgeTypeError(
            f"cannot convert a torch tensor (dtype {name}, layout {tensor.layout}, device {tensor.device}) "
            "to an array for the worker; make it dense or dequantize it first"
        )
    if dtype.isbuiltin == 1:
        return tensor.numpy(force=True)
    bits = torch.int16 if dtype.itemsize == 2 else torch.int8
    return tensor.detach().resolve_neg().view(bits).numpy(force=True).view(dtype)


def reduce_model_argument(value: Any) -> Any:
    """Return a `__reduce__` tuple for `value` that omits its class, whose module may import torch."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return get_named_tuple_class(type(value).__name__, value._fields)(*value).__reduce__()
    if isinstance(value, enum.Enum) and not isinstance(value, ScriptEnum):
        base = next(
            (value_class for value_class in (int, float, str) if isinstance(value, value_class)), None
        )
        return _create_enum_member, (type(value).__name__, base, str(value.name), value.value)
    if isinstance(value, Mapping):
        return dict, (list(value.items()),)
    return None


@functools.lru_cache(maxsize=256, typed=True)
def _create_enum_member(class_name: str, base: type | None, name: str, value: object) -> object:
    enum_factory: Any = enum.Enum
    return enum_factory(class_name, {name: value}, type=base)[name]


@contextlib.contextmanager
def pickle_module_by_value(function: Callable[..., object]) -> Iterator[None]:
    """Pickle the module of `function` by value in the block, unless it belongs to an installed library.

    Importing a script or test file in the worker would execute it again, including any `import torch`.
    """
    while isinstance(function, functools.partial):
        function = function.func
    function = getattr(function, "__func__", function)
    module = sys.modules.get(function.__module__) if isinstance(function, FunctionType) else None
    if module is None or _is_library(module.__name__, getattr(module, "__file__", None) or ""):
        yield
        return
    with _registration_lock, contextlib.ExitStack() as cleanup:
        if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            cleanup.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


@functools.cache
def _is_library(module: str, file: str) -> bool:
    package = module.partition(".")[0]
    installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return installed or package == "bridge" or package in sys.stdlib_module_names


def reduce_caller_class(value_class: type) -> Any:
    """Return a `__reduce__` tuple that resolves `value_class` by name in the parent, if possible.

    This applies to a class that the worker received by value; for other classes, return None. If it were
    returned by value, its copied methods would replace those of the parent's class.
    """
    if value_class.__module__ != "__main__" and value_class.__module__ in sys.modules:
        return None
    return _resolve_caller_class, (
        value_class.__module__,
        value_class.__qualname__,
        cloudpickle.dumps(value_class),
    )


def _resolve_caller_class(module: str, name: str, pickled: bytes) -> Any:
    try:
        return functools.reduce(getattr, name.split("."), sys.modules[module])
    except KeyError, AttributeError:
        return pickle.loads(pickled)
