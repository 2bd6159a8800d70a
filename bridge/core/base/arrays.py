"""Conversion between arrays and native tensors, without mutable aliasing between the two."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np

from bridge.core.base import dtypes
from bridge.errors import BridgeError, BridgeMemoryError, BridgeTypeError, BridgeValueError
from bridge.runtime import allocator
from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.handles import own, own_cached

Array = np.ndarray[Any, np.dtype[Any]]

# Up to this size, copying is cheaper than checking whether a copy is necessary.
SMALL_BYTES = 32 * 1024
_MAX_NUMPY_RANK = 64


class _NativeMemory:
    """Native memory behind NumPy's array interface. As the array's base, it keeps `owner` alive."""

    __slots__ = ("__array_interface__", "owner")

    def __init__(self, interface: dict[str, object], owner: object) -> None:
        self.__array_interface__ = interface
        self.owner = owner


def view_memory(
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
    owner: object = None,
) -> Array:
    """Return an array on the memory at `address` that references `owner`. `strides` are in bytes."""
    # `typestr` cannot express the dtypes of ml_dtypes, so they are exposed as raw bytes and then viewed.
    builtin = dtype.isbuiltin == 1
    interface = {
        "version": 3,
        "data": (address, False),
        "typestr": dtype.str if builtin else f"V{dtype.itemsize}",
        "shape": shape,
        "strides": strides,
    }
    array = np.asarray(_NativeMemory(interface, owner))
    return array if builtin else array.view(dtype)


def coerce_array(value: object) -> Array | None:
    """Return `value` as an array if it implements `__array__` or `__dlpack__`, and None otherwise.

    A list is not converted, because it has no dtype.
    """
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise BridgeTypeError("cannot convert a masked array to a tensor; pass array.filled()")
    try:
        if hasattr(type(value), "__array__"):
            return np.asarray(value)
        return np.from_dlpack(value) if hasattr(type(value), "__dlpack__") else None
    except BridgeError:
        raise
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise BridgeTypeError(f"cannot convert {type(value).__name__} to an array: {error}") from error


def get_scalar_type(code: int) -> Native:
    """Return the Java ScalarType constant for the dtype `code`."""
    return J.ScalarType.values()[code]


@cache
def _get_prototype(code: int) -> Native:
    empty = get_torch_function("empty", J.Tensor, J.longArray, J.TensorOptions, J.MemoryFormatOptional)
    return own_cached(empty(J.longArray(1), own(J.TensorOptions(get_scalar_type(code))), None))


@lru_cache(maxsize=64)
def _to_java_shape(shape: tuple[int, ...]) -> Native:
    return J.longArray(shape)


def allocate_tensor(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[Native, Array]:
    """Return an uninitialized tensor and an array view of it.

    The caller must `own` the tensor. The view does not keep it alive.
    """
    code = dtypes.get_array_dtype_code(dtype)
    tensor = _get_prototype(code).new_empty(_to_java_shape(shape))
    native_order = dtypes.to_numpy_dtype(code)
    assert native_order is not None
    if 0 in shape:
        return tensor, np.empty(shape, native_order)
    address = int(tensor.data_ptr().address())
    elements = view_memory(address, native_order, shape)
    allocator.prefer_huge_pages(address, elements.nbytes)
    return tensor, elements


def to_tensor(array: Array) -> Native:
    """Return an owned, contiguous copy of `array`."""
    tensor, elements = allocate_tensor(array.dtype, array.shape)
    own(tensor)
    elements[...] = array
    return tensor


def get_shape(tensor: Native) -> tuple[int, ...]:
    return tuple(memoryview(bytes(memoryview(tensor.shape()))).cast("q"))


def get_strides(tensor: Native) -> tuple[int, ...]:
    return tuple(int(tensor.stride(axis)) for axis in range(tensor.dim()))


_dtypes_by_name: dict[str, np.dtype[Any] | None] = {}


def get_array_dtype(tensor: Native) -> np.dtype[Any] | None:
    """Return the NumPy dtype of `tensor`, or None if an array cannot represent the tensor."""
    # One JNI call returns the backend, the layout and the dtype: "CPUFloatType", "SparseCPULongType".
    name = str(tensor.toString())
    if name not in _dtypes_by_name:
        _dtypes_by_name[name] = (
            dtypes.to_numpy_dtype(tensor.scalar_type().value) if name.startswith("CPU") else None
        )
    return _dtypes_by_name[name] if tensor.dim() <= _MAX_NUMPY_RANK and not tensor.is_nested() else None


def is_lazy(tensor: Native) -> bool:
    """Return whether `tensor` has the conjugate, negative or zero-tensor flag.

    The elements in memory then differ from the tensor's values.
    """
    return bool(tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())


def _get_byte_strides(tensor: Native, itemsize: int) -> tuple[int, ...] | None:
    """Return the strides of `tensor` in bytes, or None if it is contiguous."""
    return None if tensor.is_contiguous() else tuple(stride * itemsize for stride in get_strides(tensor))


def _is_within_storage(
    tensor: Native, shape: tuple[int, ...], byte_strides: tuple[int, ...] | None, itemsize: int
) -> bool:
    if byte_strides is None:
        span = math.prod(shape) * itemsize
    else:
        span = sum((size - 1) * stride for size, stride in zip(shape, byte_strides, strict=True)) + itemsize
    return 0 in shape or int(tensor.storage_offset()) * itemsize + span <= int(tensor.storage().nbytes())


def exceeds_storage(tensor: Native) -> bool:
    """Return whether `tensor` extends past its storage, as it does after a failed resize.

    libtorch updates a tensor's sizes before it resizes the storage.
    """
    if not tensor.has_storage() or tensor.is_nested() or tensor._is_zerotensor():
        return False
    itemsize = int(tensor.itemsize())
    return not _is_within_storage(tensor, get_shape(tensor), _get_byte_strides(tensor, itemsize), itemsize)


def view_tensor(tensor: Native, dtype: np.dtype[Any], owner: object = None) -> Array:
    """Return an array on the memory of `tensor`. `owner` must keep the storage alive at its address."""
    shape = get_shape(tensor)
    if 0 in shape:
        return np.empty(shape, dtype)
    byte_strides = _get_byte_strides(tensor, dtype.itemsize)
    if not _is_within_storage(tensor, shape, byte_strides, dtype.itemsize):
        raise BridgeValueError(
            f"tensor of shape {shape} is larger than its memory, as after a failed resize_; "
            "restore its previous shape or replace it"
        )
    return view_memory(tensor.const_data_ptr().address(), dtype, shape, byte_strides, owner)


def to_array(tensor: Native, dtype: np.dtype[Any], *, take_ownership: bool = False) -> Array:
    """Return the elements of `tensor` as an array that has no mutable alias.

    `take_ownership` means that the caller is about to release `tensor`, so the array may reuse its storage.
    """
    if is_lazy(tensor) and not exceeds_storage(tensor):
        tensor, take_ownership = own(tensor.clone()), True
    elements = view_tensor(tensor, dtype)
    if elements.nbytes <= SMALL_BYTES:
        # In row-major order, like the results of replay and of bulk transfer.
        return elements.copy()
    if take_ownership and _is_unshared(tensor):
        # The alias references the storage, but not the view base or autograd history of `tensor`.
        alias = own(tensor.variable_data())
        return view_tensor(alias, dtype, alias)
    try:
        return elements.copy(order="K")
    except MemoryError as error:
        raise BridgeMemoryError(str(error)) from None


def _is_unshared(tensor: Native) -> bool:
    """Return whether `tensor` is the only reference to its storage and covers all of it."""
    if tensor.use_count() != 1 or not tensor.is_non_overlapping_and_dense():
        return False
    reference_count = 1
    if tensor.is_view():
        base = tensor._base()
        if base.use_count() != 1:
            return False
        reference_count += base.is_alias_of(tensor)
    storage = tensor.storage()
    # A storage that is not resizable is backed by external memory.
    return bool(
        storage.use_count() == reference_count and storage.resizable() and storage.nbytes() == tensor.nbytes()
    )
