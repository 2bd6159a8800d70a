"""Codecs for None, numbers, strings and devices."""

import numbers
import operator
import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from jpype import JBoolean, JDouble, JException, JLong

from bridge.core.base.conversion_error import ConversionError, describe_value
from bridge.core.codecs import bulk_transfer
from bridge.core.codecs.codec import Codec, TensorMode, has_only_types
from bridge.core.plain import Device
from bridge.errors import BridgeOverflowError, BridgeValueError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.strings import MAX_TEXT_BYTES, read_text, to_bytes, to_native_string

# The delimiter for bulk transfer of strings. If a string contains it, the list is converted item by item.
_SEPARATOR = "\x1f"


@cache
def get_number_codec(cls: type) -> Codec | None:
    """Return the codec for the Python or NumPy number type `cls`, or None for another type."""
    if issubclass(cls, bool | np.bool_):
        return BOOL
    if issubclass(cls, np.timedelta64):
        return None
    if issubclass(cls, numbers.Integral):
        return INT
    # The scalars of ml_dtypes are not registered as numbers.
    if issubclass(cls, numbers.Real) or (issubclass(cls, np.generic) and "float" in cls.__name__):
        return FLOAT
    return COMPLEX if issubclass(cls, numbers.Complex) else None


def _infer_number_codec(value: object) -> Codec | None:
    # A 0-d array is treated as its element, so that a tensor result can be passed as a number.
    cls: Any = value.dtype.type if type(value) is np.ndarray and value.ndim == 0 else type(value)
    return get_number_codec(cls)


def _pack_numbers(values: Sequence[Any], code: str) -> Native | None:
    try:
        return bulk_transfer.build_number_list(
            np.frombuffer(struct.pack(f"{len(values)}{code}", *values), code)
        )
    except struct.error, TypeError, OverflowError:
        return None


def _has_float_sum(values: Sequence[Any]) -> bool:
    """Return whether `values` are built-in real numbers that start with a float.

    Summing them is four times as fast as testing the type of each.
    """
    try:
        return type(values[0]) is float and type(sum(values)) is float
    except TypeError, OverflowError, ValueError:
        return False


class NoneCodec(Codec):
    direct_types = frozenset({type(None)})

    def build(self, value: Any) -> Native:
        if value is not None:
            raise self.create_mismatch_error(value)
        return own(J.IValue())

    def matches_type(self, native: Native) -> bool:
        return bool(native.isNone())

    def decode(self, native: Native, tensor_mode: TensorMode) -> None:
        return None


class BoolCodec(Codec):
    direct_types = frozenset({bool, np.bool_})

    def build(self, value: Any) -> Native:
        if _infer_number_codec(value) is not self:
            raise self.create_mismatch_error(value)
        return own(J.IValue(JBoolean(bool(value))))

    def matches_type(self, native: Native) -> bool:
        return bool(native.isBool())

    def decode(self, native: Native, tensor_mode: TensorMode) -> bool:
        return bool(native.toBool())

    def pack(self, values: Sequence[Any]) -> Native | None:
        return (
            bulk_transfer.build_number_list(np.array(values, np.bool_))
            if has_only_types(values, self.direct_types)
            else None
        )

    def unpack(self, native: Native, size: int, tensor_mode: TensorMode) -> list[Any] | None:
        return bulk_transfer.read_bools(native) if native.isBoolList() else None


class IntCodec(Codec):
    direct_types = frozenset({int})

    def build(self, value: Any) -> Native:
        try:
            number = operator.index(value)
        except TypeError:
            is_dtype = isinstance(value, np.dtype | type)
            raise self.create_mismatch_error(
                value, "for a dtype, pass IValue.from_dtype(dtype)" * is_dtype
            ) from None
        if not -(2**63) <= number < 2**63:
            raise ConversionError(
                f"{describe_value(value)} is out of range for a signed 64-bit int", BridgeOverflowError
            )
        return own(J.IValue(JLong(number)))

    def matches_type(self, native: Native) -> bool:
        return bool(native.isInt())

    def decode(self, native: Native, tensor_mode: TensorMode) -> int:
        return int(native.toInt())

    def pack(self, values: Sequence[Any]) -> Native | None:
        return _pack_numbers(values, "q")

    def unpack(self, native: Native, size: int, tensor_mode: TensorMode) -> list[Any] | None:
        return bulk_transfer.read_ints(native) if native.isIntList() else None


class FloatCodec(Codec):
    direct_types = frozenset({float, int, np.float32, np.float64})

    def build(self, value: Any) -> Native:
        if type(value) is not float and _infer_number_codec(value) not in (FLOAT, INT, BOOL):
            raise self.create_mismatch_error(value)
        try:
            return own(J.IValue(JDouble(float(value))))
        except OverflowError:
            raise ConversionError(
                f"{describe_value(value)} is out of range for a 64-bit float", BridgeOverflowError
            ) from None

    def matches_type(self, native: Native) -> bool:
        return bool(native.isDouble())

    def decode(self, native: Native, tensor_mode: TensorMode) -> float:
        return float(native.toDouble())

    def pack(self, values: Sequence[Any]) -> Native | None:
        # `struct` would also accept complex NumPy scalars and one-element arrays, and discard information.
        return (
            _pack_numbers(values, "d")
            if _has_float_sum(values) or has_only_types(values, self.direct_types)
            else None
        )

    def unpack(self, native: Native, size: int, tensor_mode: TensorMode) -> list[Any] | None:
        return bulk_transfer.read_floats(native) if native.isDoubleList() else None


class ComplexCodec(Codec):
    direct_types = frozenset({complex})

    def build(self, value: Any) -> Native:
        if _infer_number_codec(value) is None:
            raise self.create_mismatch_error(value)
        try:
            number = complex(value)
        except OverflowError:
            raise ConversionError(
                f"{describe_value(value)} is out of range for a 64-bit float", BridgeOverflowError
            ) from None
        parts = own(J.DoubleComplex(JDouble(number.real), JDouble(number.imag)))
        return own(J.IValue(own(J.Scalar(parts))))

    def matches_type(self, native: Native) -> bool:
        return bool(native.isComplexDouble())

    def decode(self, native: Native, tensor_mode: TensorMode) -> complex:
        parts = own(native.toComplexDouble())
        return complex(parts.real(), parts.imag())


class NumberCodec(Codec):
    """The codec for TorchScript's `number` (Scalar in schemas). It preserves each number's tag."""

    direct_types = frozenset({bool, int, float, complex})

    def build(self, value: Any) -> Native:
        codec = _infer_number_codec(value)
        if codec is None:
            raise self.create_mismatch_error(value)
        return codec.build(value)

    def matches_type(self, native: Native) -> bool:
        return bool(native.isScalar())

    def decode(self, native: Native, tensor_mode: TensorMode) -> Any:
        codec = next(codec for codec in (INT, FLOAT, BOOL, COMPLEX) if codec.matches_type(native))
        return codec.decode(native, tensor_mode)


class StrCodec(Codec):
    direct_types = frozenset({str, bytes})

    def build(self, value: Any) -> Native:
        if not isinstance(value, str | bytes):
            raise self.create_mismatch_error(value)
        return own(J.IValue(to_native_string(value)))

    def matches_type(self, native: Native) -> bool:
        return bool(native.isString())

    def decode(self, native: Native, tensor_mode: TensorMode) -> str:
        return read_text(native.toStringRef())

    def pack(self, values: Sequence[Any]) -> Native | None:
        try:
            joined = to_bytes(_SEPARATOR.join(values))
        except TypeError, BridgeValueError:
            return None
        if len(joined) > MAX_TEXT_BYTES or joined.count(_SEPARATOR.encode()) != len(values) - 1:
            return None
        return bulk_transfer.call_script(bulk_transfer.SPLIT_TEXT, self.build(joined), self.build(_SEPARATOR))

    def unpack(self, native: Native, size: int, tensor_mode: TensorMode) -> list[Any] | None:
        joined = bulk_transfer.call_script(bulk_transfer.JOIN_TEXT, native, self.build(_SEPARATOR))
        values = self.decode(joined, tensor_mode).split(_SEPARATOR)
        return values if len(values) == size else None


class DeviceCodec(Codec):
    direct_types = frozenset({str, Device})

    def build(self, value: Any) -> Native:
        if not isinstance(value, str):
            raise self.create_mismatch_error(value)
        try:
            return own(J.IValue(own(J.Device(to_native_string(Device(value))))))
        except JException:
            raise ConversionError(
                f"invalid device {value!r}: expected a libtorch device such as 'cpu'", BridgeValueError
            ) from None

    def matches_type(self, native: Native) -> bool:
        return bool(native.isDevice())

    def decode(self, native: Native, tensor_mode: TensorMode) -> Device:
        return Device(read_text(own(native.toDevice()).str()))


NONE = NoneCodec("NoneType")
BOOL = BoolCodec("bool")
INT = IntCodec("int")
FLOAT = FloatCodec("float")
COMPLEX = ComplexCodec("complex")
NUMBER = NumberCodec("number")
STR = StrCodec("str")
DEVICE = DeviceCodec("Device")
