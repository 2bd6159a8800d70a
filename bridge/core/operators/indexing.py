"""Conversion of Python subscripts to libtorch indices, which have torch's semantics."""

import operator

import numpy as np
from jpype import JLong

from bridge.core.base import arrays, dtypes
from bridge.core.base.conversion_error import describe_value
from bridge.core.base.facade import Facade
from bridge.core.base.native_calls import build_vector
from bridge.errors import BridgeIndexError, BridgeTypeError, BridgeValueError
from bridge.facade_registry import is_tensor_class
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own

# libtorch stores smaller integers on the heap, as symbolic nodes.
_MIN_INDEX = -(2**62) + 1
_MAX_INDEX = 2**63 - 1


def resolve_subscript(tensor: Native, key: object) -> tuple[Native, Native]:
    """Return a view of `tensor` and the indices into that view that select `tensor[key]`."""
    keys = (key or (...,)) if isinstance(key, tuple) else (key,)
    if sum(item is Ellipsis for item in keys) > 1:
        raise BridgeIndexError("a subscript can have only one ellipsis (...)")
    indices = [to_native_index(slice(None) if item is None else item) for item in keys]
    # The presets leave the index for None uninitialized, so new axes are inserted here and fully sliced.
    if any(item is None for item in keys):
        spans = [
            0 if item is None else _count_dimensions(index) for item, index in zip(keys, indices, strict=True)
        ]
        axis, skipped = 0, int(tensor.dim()) - sum(spans)
        if skipped < 0:
            raise BridgeIndexError(f"too many indices for tensor of dimension {tensor.dim()}")
        for item, span in zip(keys, spans, strict=True):
            if item is None:
                tensor = own(tensor.unsqueeze(axis))
            axis += 1 if item is None else skipped if item is Ellipsis else span
    return tensor, build_vector(J.TensorIndexVector(), indices)


def _count_dimensions(index: Native) -> int:
    """Return the number of dimensions that `index` consumes, which is 0 for an ellipsis."""
    if index.is_tensor() and dtypes.NAMES[index.tensor().scalar_type().value] in ("bool", "uint8"):
        return int(index.tensor().dim())
    return 0 if index.is_ellipsis() else 1


def to_native_index(index: object) -> Native:
    """Return an owned TensorIndex for `index`, which must not be None."""
    if index is Ellipsis:
        return own(J.TensorIndex(own(J.EllipsisIndexType())))
    if isinstance(index, slice):
        return own(J.TensorIndex(_to_native_slice(index)))
    if isinstance(index, Facade) and is_tensor_class(type(index)):
        return own(J.TensorIndex(index.raw))
    if isinstance(index, int | np.integer) and not isinstance(index, bool):
        if not _MIN_INDEX <= int(index) <= _MAX_INDEX:
            raise BridgeIndexError(f"index {describe_value(index)} is out of range")
        return own(J.TensorIndex(JLong(int(index))))
    return own(J.TensorIndex(arrays.to_tensor(_to_index_array(index))))


def _to_index_array(index: object) -> arrays.Array:
    try:
        array = np.asarray(index)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind == "b":
        return array
    if array.dtype.kind not in "iu" and array.size:
        raise BridgeIndexError(
            f"index must be an int, a slice, None, ... or an int or bool array, not {describe_value(index)}"
        )
    if array.dtype == np.uint64 and array.size and array.max() > _MAX_INDEX:
        raise BridgeIndexError(f"index {array.max()} is out of range")
    # libtorch would interpret uint8 as a mask.
    return array.astype(np.int64, copy=False)


def _to_native_slice(index: slice) -> Native:
    try:
        parts = [
            None if part is None else operator.index(part) for part in (index.start, index.stop, index.step)
        ]
    except TypeError:
        raise BridgeTypeError(f"slice indices must be ints or None, got {index}") from None
    if parts[2] is not None and parts[2] <= 0:
        raise BridgeValueError(f"a tensor slice requires a positive step, got {parts[2]}; use flip()")
    return own(J.Slice(*map(_to_optional_sym_int, parts)))


def _to_optional_sym_int(part: int | None) -> Native:
    if part is None:
        return own(J.SymIntOptional())
    return own(J.SymIntOptional(own(J.SymInt(JLong(min(max(part, _MIN_INDEX), -_MIN_INDEX))))))
