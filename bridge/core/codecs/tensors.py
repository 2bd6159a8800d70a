"""The codec for tensors."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from bridge.core.base import arrays
from bridge.core.codecs import bulk_transfer
from bridge.core.codecs.codec import Codec, TensorMode, has_only_types
from bridge.core.codecs.containers import ListCodec
from bridge.core.codecs.scalars import INT
from bridge.facade_registry import facades
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own

_SHAPE = ListCodec(INT)


class TensorCodec(Codec):
    direct_types = frozenset({np.ndarray})

    def build(self, value: Any) -> Native:
        array = arrays.coerce_array(value)
        if array is None:
            is_numbers = isinstance(value, list | tuple | int | float | complex)
            raise self.create_mismatch_error(
                value, "pass numpy.asarray(value, dtype=...)" if is_numbers else ""
            )
        return own(J.IValue(arrays.to_tensor(array)))

    def matches_type(self, native: Native) -> bool:
        return bool(native.isTensor())

    def decode(self, native: Native, tensor_mode: TensorMode) -> Any:
        tensor = native.toTensor()
        dtype = None if tensor_mode is TensorMode.KEEP else arrays.get_array_dtype(tensor)
        if dtype is not None:
            return arrays.to_array(tensor, dtype, take_ownership=tensor_mode is TensorMode.TAKE)
        if not tensor.defined():
            return None
        # A sparse or quantized result remains a facade. It is cloned, so that it does not alias model state.
        return facades.wrap_tensor(
            own(J.Tensor(tensor) if tensor_mode is TensorMode.KEEP else tensor.clone())
        )

    def pack(self, values: Sequence[Any]) -> Native | None:
        if not has_only_types(values, self.direct_types) or len({array.dtype for array in values}) != 1:
            return None
        sizes = [array.size for array in values]
        if max(sizes) * values[0].itemsize > arrays.SMALL_BYTES:
            return None
        elements = self.encode(np.concatenate([array.ravel() for array in values]))
        shapes = _SHAPE.encode_column([array.shape for array in values])
        return bulk_transfer.call_script(
            bulk_transfer.SPLIT_TENSORS, elements, bulk_transfer.build_int_list(sizes), shapes
        )

    def unpack(self, native: Native, size: int, tensor_mode: TensorMode) -> list[Any] | None:
        if tensor_mode is TensorMode.KEEP:
            return None
        column = _SHAPE.encode_column(())
        joined = bulk_transfer.call_script(
            bulk_transfer.JOIN_TENSORS, native, column, INT.build(arrays.SMALL_BYTES)
        )
        elements = None if joined.isNone() else self.decode(joined, TensorMode.TAKE)
        if not isinstance(elements, np.ndarray):
            return None
        shapes = _SHAPE.decode_column(column, tensor_mode)
        bounds = pairwise(accumulate(map(math.prod, shapes), initial=0))
        return [
            elements[start:end].reshape(shape).copy()
            for (start, end), shape in zip(bounds, shapes, strict=True)
        ]


TENSOR = TensorCodec("Tensor")
