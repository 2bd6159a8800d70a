"""Atomic replacement of a module's parameters and buffers."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bridge.core.base import arrays
from bridge.core.base.arrays import Array
from bridge.core.base.conversion_error import describe_value
from bridge.errors import BridgeKeyError, BridgeOverflowError, BridgeTypeError, BridgeValueError
from bridge.formats.weights import read_weights
from bridge.runtime.classes import Native
from bridge.runtime.handles import own
from bridge.runtime.strings import to_native_string
from bridge.runtime.threads import exclusive

if TYPE_CHECKING:
    from bridge.core.objects.module import Module


@exclusive
def load_weights(module: Module, source: str | os.PathLike[str] | Mapping[str, object]) -> None:
    if isinstance(source, str | os.PathLike):
        source = read_weights(Path(source))
    if not isinstance(source, Mapping):
        raise BridgeTypeError(
            f"invalid source: expected a path or a mapping of names to arrays, got {describe_value(source)}"
        )
    locations = module._get_tensor_locations(
        lambda kind, slot: kind.is_parameter(slot) or kind.is_buffer(slot)
    )
    values = {name: own(owner.raw.attr(to_native_string(key))) for name, (owner, key) in locations.items()}
    targets = {name: value.toTensor() for name, value in values.items()}
    _require_same_names(targets, source)
    # Everything is read and checked before the first write.
    staged = {name: _validate_weight(name, source[name], targets[name]) for name in source}
    _require_equal_tied_weights(staged, targets)
    for name, array in staged.items():
        if not _is_expanded(targets[name]):
            # The alias shares the memory but is not tracked by autograd.
            own(targets[name].variable_data()).copy_(arrays.to_tensor(array))


def _is_expanded(tensor: Native) -> bool:
    """Return whether elements of `tensor` overlap in memory, in which case libtorch rejects writes."""
    dimensions = zip(arrays.get_strides(tensor), arrays.get_shape(tensor), strict=True)
    return any(stride == 0 and size > 1 for stride, size in dimensions)


def _get_storage_key(tensor: Native) -> tuple[object, ...]:
    """Return a key that is equal for tensors with the same address, shape and strides."""
    if not tensor.has_storage() or tensor.numel() == 0:
        return (id(tensor),)
    return int(tensor.const_data_ptr().address()), arrays.get_shape(tensor), arrays.get_strides(tensor)


def _require_same_names(targets: Mapping[str, Native], source: Mapping[str, object]) -> None:
    # A file stores tied weights once, under any of their names.
    provided_keys = {_get_storage_key(targets[name]) for name in source if name in targets}
    mismatches = {
        "missing weights:": [
            name for name, tensor in targets.items() if _get_storage_key(tensor) not in provided_keys
        ],
        "unexpected weights:": [str(name) for name in source if name not in targets],
    }
    messages = [
        f"{label} {', '.join(names[:10])}{', ...' * (len(names) > 10)}"
        for label, names in mismatches.items()
        if names
    ]
    if messages:
        hint = ". To keep buffers that torch does not save, pass dict(model.named_buffers()) | weights"
        raise BridgeKeyError(
            f"{'; '.join(messages)}. No weight was changed{hint * bool(mismatches['missing weights:'])}"
        )


def _validate_weight(name: str, value: object, target: Native) -> Array:
    """Return `value` as an array, after checking that it can be copied to `target`, the weight `name`."""
    array, dtype = arrays.coerce_array(value), arrays.get_array_dtype(target)
    if array is None or dtype is None:
        reason = (
            f"is {describe_value(value)}, not an array"
            if array is None
            else "is not a dense tensor in the model"
        )
        raise BridgeTypeError(f"weight {name!r} {reason}. No weight was changed")
    shape = arrays.get_shape(target)
    if array.shape != shape:
        raise BridgeValueError(
            f"weight {name!r} has shape {array.shape}, expected {shape}. No weight was changed"
        )
    if _get_dtype_category(array.dtype) != _get_dtype_category(dtype):
        raise BridgeTypeError(
            f"weight {name!r} has dtype {array.dtype}, expected {dtype}. No weight was changed"
        )
    if dtype.kind in "iu" and not np.array_equal(array.astype(dtype), array):
        raise BridgeOverflowError(f"weight {name!r} is out of range for {dtype}. No weight was changed")
    if _is_expanded(target) and not np.array_equal(arrays.to_array(target, dtype), array):
        raise BridgeValueError(
            f"weight {name!r} is expanded (stride 0) in the model; assign the attribute instead. "
            "No weight was changed"
        )
    return array


def _get_dtype_category(dtype: np.dtype[np.generic]) -> str:
    """Return the category of `dtype`. Weights may be cast within one, such as from float16 to float32."""
    return next((category for category in ("float", "int", "complex") if category in dtype.name), dtype.name)


def _require_equal_tied_weights(staged: Mapping[str, Array], targets: Mapping[str, Native]) -> None:
    first_names: dict[tuple[object, ...], str] = {}
    for name, array in staged.items():
        first = first_names.setdefault(_get_storage_key(targets[name]), name)
        if first != name and array.tobytes() != staged[first].tobytes():
            raise BridgeValueError(f"weights {first!r} and {name!r} are tied, but their values differ")
