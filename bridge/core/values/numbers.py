"""Python's number protocols for facades, and libtorch's symbolic numbers."""

import math
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from jpype import JBoolean, JDouble, JLong

from bridge.core.base.conversion_error import describe_value
from bridge.core.base.facade import Facade
from bridge.core.codecs import scalars
from bridge.errors import BridgeOverflowError, BridgeTypeError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.threads import guarded

PythonNumber = bool | int | float | complex
_NUMBER_TYPES = {"bool": bool, "int": int, "float": float, "complex": complex}


def to_python_number(value: object) -> PythonNumber | None:
    """Return a Python, NumPy or libtorch number as a built-in number, or None for any other `value`."""
    if isinstance(value, Number):
        return value.value  # type: ignore[no-any-return]
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    value_type: Any = type(value)
    codec = scalars.get_number_codec(value_type)
    try:
        return None if codec is None else _NUMBER_TYPES[codec.annotation](value)
    except OverflowError:
        raise BridgeOverflowError(f"{describe_value(value)} is out of range for float64") from None


def require_int(value: object, parameter_name: str, minimum: int = -(2**63), maximum: int = 2**63 - 1) -> int:
    """Return `value` as an int from `minimum` to `maximum`. Errors name `parameter_name`."""
    number = to_python_number(value)
    if not isinstance(number, int):
        raise BridgeTypeError(f"{parameter_name}: expected an int, got {describe_value(value)}")
    if not minimum <= number <= maximum:
        raise BridgeOverflowError(
            f"{parameter_name}: {describe_value(number)} is out of range [{minimum}, {maximum}]"
        )
    return int(number)


def _create_operator(
    operation: Callable[[Any, Any], Any], *, reflected: bool = False
) -> Callable[[Any, Any], Any]:
    def apply_operator(self: Number, other: object) -> Any:
        number = to_python_number(other)
        if number is None:
            return NotImplemented
        return operation(number, self.value) if reflected else operation(self.value, number)

    return apply_operator


def _create_operator_pair(operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _create_operator(operation), _create_operator(operation, reflected=True)


class Number(Facade):
    """A facade that compares, hashes and computes as its `value`. Arithmetic returns built-in numbers."""

    __slots__ = ("_value",)
    __match_args__ = ("value",)
    _value: Any

    @classmethod
    @guarded
    def _adopt(cls, pointer: Native) -> Self:
        number = super()._adopt(pointer)
        number._value = number._read_value()
        return number

    def _read_value(self) -> PythonNumber:
        raise NotImplementedError

    def _to_ivalue(self) -> Native:
        return own(J.IValue(self.raw))

    @property
    def value(self) -> Any:
        """The Python number."""
        _ = self.raw
        return self._value

    def __eq__(self, other: object) -> bool:
        if self.closed or (isinstance(other, Number) and other.closed):
            return self is other
        number = other._value if isinstance(other, Number) else other
        return self._value == number  # type: ignore[no-any-return]

    def __hash__(self) -> int:
        return hash(self._value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __index__(self) -> int:
        return require_int(self.value, "index", maximum=2**64 - 1)

    def __float__(self) -> float:
        return float(self.value)

    def __complex__(self) -> complex:
        return complex(self.value)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.value, digits)

    def __trunc__(self) -> int:
        return int(self.value)

    def __floor__(self) -> int:
        return int(math.floor(self.value))  # noqa: RUF046 (`value` is untyped)

    def __ceil__(self) -> int:
        return int(math.ceil(self.value))  # noqa: RUF046

    def __neg__(self) -> Any:
        return -self.value

    def __pos__(self) -> Any:
        return +self.value

    def __invert__(self) -> Any:
        return ~self.value

    def __abs__(self) -> Any:
        return abs(self.value)

    __lt__, __gt__ = _create_operator_pair(operator.lt)
    __le__, __ge__ = _create_operator_pair(operator.le)
    __add__, __radd__ = _create_operator_pair(operator.add)
    __sub__, __rsub__ = _create_operator_pair(operator.sub)
    __mul__, __rmul__ = _create_operator_pair(operator.mul)
    __truediv__, __rtruediv__ = _create_operator_pair(operator.truediv)
    __floordiv__, __rfloordiv__ = _create_operator_pair(operator.floordiv)
    __mod__, __rmod__ = _create_operator_pair(operator.mod)
    __divmod__, __rdivmod__ = _create_operator_pair(divmod)
    __pow__, __rpow__ = _create_operator_pair(operator.pow)
    __and__, __rand__ = _create_operator_pair(operator.and_)
    __or__, __ror__ = _create_operator_pair(operator.or_)
    __xor__, __rxor__ = _create_operator_pair(operator.xor)
    __lshift__, __rlshift__ = _create_operator_pair(operator.lshift)
    __rshift__, __rrshift__ = _create_operator_pair(operator.rshift)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: Any) -> Any:
        """Apply `ufunc` to the unwrapped values, so that `array * scalar` is not an object array."""
        if any(isinstance(target, Number) for target in options.get("out", ())):
            return NotImplemented
        return getattr(ufunc, method)(*(x.value if isinstance(x, Number) else x for x in inputs), **options)

    def __format__(self, specification: str) -> str:
        return format(self.value, specification)

    def __str__(self) -> str:
        return repr(self) if self.closed else str(self._value)

    def _describe(self) -> str:
        return f"{type(self).__name__}({self.value!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.value,)


class SymInt(Number):
    """libtorch's possibly symbolic int. It is always concrete: Java cannot construct a symbolic one.

    Args:
        value: A signed 64-bit int.

    Raises:
        TypeError: `value` is not an int.
        OverflowError: `value` is out of range.
    """

    __slots__ = ()

    @guarded
    def __init__(self, value: object = 0) -> None:
        self._value = require_int(value, "SymInt")
        self._pointer = own(J.SymInt(JLong(self._value)))

    def _read_value(self) -> int:
        return int(self.raw.expect_int())


class SymFloat(Number):
    """The float counterpart of `SymInt`. Raises TypeError if `value` is not a real number."""

    __slots__ = ()

    @guarded
    def __init__(self, value: object = 0.0) -> None:
        self._value = float(scalars.FLOAT.convert(value, "SymFloat").toDouble())
        self._pointer = own(J.SymFloat(JDouble(self._value)))

    def _read_value(self) -> float:
        return float(self.raw.expect_float())


class SymBool(Number):
    """The bool counterpart of `SymInt`. Raises TypeError if `value` is not a bool."""

    __slots__ = ()

    @guarded
    def __init__(self, value: object = False) -> None:
        self._value = bool(scalars.BOOL.convert(value, "SymBool").toBool())
        self._pointer = own(J.SymBool(JBoolean(self._value)))

    def _read_value(self) -> bool:
        return bool(self.raw.expect_bool())
