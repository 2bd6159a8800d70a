"""libtorch's dynamically typed number."""

import math
from typing import Any

import numpy as np
from jpype import JBoolean, JException

from bridge.core.base import arrays, dtypes
from bridge.core.base.conversion_error import describe_value
from bridge.core.base.equality import create_bool_property, require_instance
from bridge.core.codecs import scalars
from bridge.core.values.numbers import Number, PythonNumber, SymBool, SymFloat, SymInt, to_python_number
from bridge.errors import BridgeOverflowError, BridgeTypeError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.threads import guarded

_INTEGER_ACCESSORS = {
    "int8": "toChar",
    "int16": "toShort",
    "int32": "toInt",
    "int64": "toLong",
    "uint8": "toByte",
    "uint16": "toUInt16",
    "uint32": "toUInt32",
    "uint64": "toUInt64",
}
_FLOAT_ACCESSORS = {
    "float16": "toHalf",
    "bfloat16": "toBFloat16",
    "float32": "toFloat",
    "float64": "toDouble",
    **{
        f"float8_{kind}": f"toFloat8_{kind}" for kind in ("e5m2", "e4m3fn", "e5m2fnuz", "e4m3fnuz", "e8m0fnu")
    },
}
_COMPLEX_ACCESSORS = {
    "complex32": "toComplexHalf",
    "complex64": "toComplexFloat",
    "complex128": "toComplexDouble",
}


class Scalar(Number):
    """A bool, a signed or unsigned 64-bit int, a float or a complex.

    Args:
        value: A Python, NumPy or libtorch number.
        dtype: If given, `value` is first converted as by `to(dtype)`.

    Raises:
        TypeError: `value` is not a number.
        OverflowError: `value` is out of range.
    """

    __slots__ = ()

    @guarded
    def __init__(self, value: object = 0, dtype: object = None) -> None:
        number = to_python_number(value)
        if number is None:
            raise BridgeTypeError(f"value: expected a number, got {describe_value(value)}")
        self._value = number if dtype is None else Scalar(number).to(dtype)
        self._pointer = _create_native_scalar(self._value)

    def _read_value(self) -> PythonNumber:
        return self.to(self.dtype)  # type: ignore[no-any-return]

    @property
    @guarded
    def dtype(self) -> np.dtype[Any]:
        """bool, int64, float64, complex128, or uint64 above 2**63 - 1. Smaller dtypes are upcast."""
        return np.dtype(dtypes.NAMES[int(self.raw.type().value)])

    is_bool: bool = create_bool_property("isBoolean", "Whether the value is True or False.")
    is_floating_point: bool = create_bool_property("isFloatingPoint", "Whether the value is a float.")
    is_complex: bool = create_bool_property("isComplex", "Whether the value is a complex.")
    is_unsigned: bool = create_bool_property(
        "isUnsigned", "Whether the value is an int that is not negative."
    )
    is_symbolic: bool = create_bool_property(
        "isSymbolic", "Whether the value is symbolic; always False if constructed from Java."
    )
    is_sym_int: bool = create_bool_property("isSymInt", "Whether the value is a symbolic int.")
    is_sym_float: bool = create_bool_property("isSymFloat", "Whether the value is a symbolic float.")
    is_sym_bool: bool = create_bool_property("isSymBool", "Whether the value is a symbolic bool.")

    @property
    @guarded
    def is_integral(self) -> bool:
        """Whether the value is an int; False for a bool."""
        return bool(self.raw.isIntegral(JBoolean(False)))

    @property
    def real(self) -> Any:
        return self.value.real

    @property
    def imag(self) -> Any:
        return self.value.imag

    @guarded
    def to(self, dtype: object) -> Any:
        """Return the value converted to `dtype`, as a Python number.

        Conversion to a float dtype rounds, and conversion to an int dtype truncates.

        Raises:
            OverflowError: The value is out of range for `dtype`.
            TypeError: `dtype` is not a bool, int, float or complex dtype.
        """
        name, scalar = dtypes.NAMES[dtypes.get_dtype_code(dtype)], self.raw
        try:
            if name in _INTEGER_ACCESSORS:
                return self._to_integer(name)
            if name in _FLOAT_ACCESSORS:
                return _to_float(getattr(scalar, _FLOAT_ACCESSORS[name])())
            if name in _COMPLEX_ACCESSORS:
                parts = own(getattr(scalar, _COMPLEX_ACCESSORS[name])())
                return complex(_to_float(parts.real()), _to_float(parts.imag()))
        except JException as exception:
            raise self._create_overflow_error(name) from exception
        if name != "bool":
            raise BridgeTypeError(
                f"cannot convert a Scalar to {name}: expected a bool, int, float or complex dtype"
            )
        return bool(scalar.toBool())

    def _to_integer(self, name: str) -> int:
        limits = np.iinfo(name)
        number = int(getattr(self.raw, _INTEGER_ACCESSORS[name])())
        if limits.min == 0:
            # Java has no unsigned types.
            number %= limits.max + 1
        # libtorch lets negative ints wrap into unsigned types, and floats that round to a limit wrap too.
        if hasattr(self, "_value") and number != math.trunc(self._value.real):
            raise self._create_overflow_error(name)
        return number

    def _create_overflow_error(self, name: str) -> BridgeOverflowError:
        return BridgeOverflowError(f"{self!r} is out of range for {name}")

    def to_sym_int(self) -> SymInt:
        """Return `to("int64")` as a `SymInt`."""
        return SymInt(self.to("int64"))

    def to_sym_float(self) -> SymFloat:
        """Return `to("float64")` as a `SymFloat`."""
        return SymFloat(self.to("float64"))

    def to_sym_bool(self) -> SymBool:
        """Return `to("bool")` as a `SymBool`."""
        return SymBool(self.to("bool"))

    @guarded
    def equal(self, truth: bool) -> bool:
        """Return whether the value is the bool `truth`. As in libtorch, `Scalar(1).equal(True)` is False.

        Raises:
            TypeError: `truth` is not a bool.
        """
        require_instance(truth, bool | np.bool_, "True or False (numbers compare with ==)")
        return bool(self.raw.equal(JBoolean(bool(truth))))

    @guarded
    def __neg__(self) -> Scalar:
        self._reject_bool("negation")
        # libtorch wraps at both ends of the 64-bit range.
        return Scalar(-self.value) if self.is_integral else Scalar._adopt(own(self.raw.subtract()))

    @guarded
    def conjugate(self) -> Scalar:
        """Return the complex conjugate."""
        return Scalar._adopt(own(self.raw.conj()))

    @guarded
    def log(self) -> Scalar:
        """Return the natural logarithm: -inf for 0, NaN for a negative real. A bool raises TypeError."""
        self._reject_bool("log()")
        # libtorch would read a large unsigned int as a negative one.
        argument = Scalar(self, "float64") if self.is_integral else self
        return Scalar._adopt(own(argument.raw.log()))

    def _reject_bool(self, operation: str) -> None:
        if self.is_bool:
            raise BridgeTypeError(f"{operation} is not supported for the bool {self!r}; convert it to an int")


def _create_native_scalar(number: PythonNumber) -> Native:
    if isinstance(number, int) and 2**63 <= number < 2**64:
        # Java has no constructor for an unsigned one.
        return own(arrays.to_tensor(np.array(number, np.uint64)).item())
    return own(scalars.NUMBER.convert(number, "Scalar").toScalar())


def _to_float(number: Native) -> float:
    return float(own(number).asFloat() if isinstance(number, J.Pointer) else number)
