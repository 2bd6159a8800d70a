"""Conversion of Java primitives, their boxes and their arrays, in both directions."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jpype
import numpy as np

from bridge.core.base.conversion_error import ConversionError, describe_value
from bridge.core.dispatch.argument_types import ArgumentType, get_element_type
from bridge.errors import BridgeOverflowError, BridgeValueError, LimitError
from bridge.interop.adapter import EXACT, NEAR, WIDENED, Adapter
from bridge.interop.reflection import FUNCTIONS, JavaType, find_class
from bridge.runtime.classes import MAX_JAVA_ARRAY_LENGTH, Native

_UNSIGNED = re.compile(r"(const )?(std::)?(uint\d+_t|size_t|unsigned( \w+)?)\*?$")


class Primitive(NamedTuple):
    wrap: Native
    box: str
    dtype: np.dtype[Any]
    costs: dict[str, int]
    """The cost by argument type. The widest type of the same numeric category costs least."""


PRIMITIVES = {
    "boolean": Primitive(jpype.JBoolean, "Boolean", np.dtype(np.bool_), {"bool": EXACT}),
    "long": Primitive(jpype.JLong, "Long", np.dtype(np.int64), {"int": EXACT}),
    "int": Primitive(jpype.JInt, "Integer", np.dtype(np.int32), {"int": 2}),
    "short": Primitive(jpype.JShort, "Short", np.dtype(np.int16), {"int": 3}),
    "byte": Primitive(jpype.JByte, "Byte", np.dtype(np.int8), {"int": 4}),
    "double": Primitive(jpype.JDouble, "Double", np.dtype(np.float64), {"float": EXACT, "int": WIDENED}),
    "float": Primitive(jpype.JFloat, "Float", np.dtype(np.float32), {"float": 2, "int": WIDENED + 2}),
    "char": Primitive(jpype.JChar, "Character", np.dtype(np.uint16), {"str": WIDENED}),
}
UNBOXED = {f"java.lang.{primitive.box}": name for name, primitive in PRIMITIVES.items()}


def adapt_primitive(java_type: JavaType, argument_type: ArgumentType) -> Adapter | None:
    name = UNBOXED.get(java_type.name, java_type.name)
    primitive = PRIMITIVES[name]
    cost = primitive.costs.get(argument_type.name)
    if cost is None or _is_enum_code(java_type):
        return None
    convert: Callable[[Any], Native]
    if name == "char":
        convert = _to_character
    elif name == "boolean":
        convert = lambda value: jpype.JBoolean(bool(value))  # noqa: E731
    elif primitive.dtype.kind == "f":
        convert = _create_float_converter(name)
    else:
        convert = _create_integer_converter(name, unsigned=bool(_UNSIGNED.match(java_type.cast)))
    return Adapter(cost + NEAR * (name != java_type.name), convert)


def _is_enum_code(java_type: JavaType) -> bool:
    """Return whether `java_type` is the unchecked integer that JavaCPP accepts in place of an enum."""
    _, qualified, name = java_type.cast.rpartition("::")
    return bool(qualified) and name.isidentifier() and find_class(f"{FUNCTIONS}${name}") is not None


def _create_integer_converter(name: str, *, unsigned: bool) -> Callable[[Any], Native]:
    wrap, half = PRIMITIVES[name].wrap, 2 ** (8 * PRIMITIVES[name].dtype.itemsize - 1)
    minimum, limit = (0, 2 * half) if unsigned else (-half, half)

    def convert_number(value: Any) -> Native:
        number = operator.index(value)
        if not minimum <= number < limit:
            type_name = f"an unsigned {name}" if unsigned else f"a Java {name}"
            raise ConversionError(
                f"{describe_value(value)} is out of range for {type_name}", BridgeOverflowError
            )
        return wrap(number if number < half else number - limit)

    return convert_number


def _create_float_converter(name: str) -> Callable[[Any], Native]:
    wrap, limits = PRIMITIVES[name].wrap, np.finfo(PRIMITIVES[name].dtype)
    # A magnitude of at least `limit` would round to infinity.
    limit = 2**limits.maxexp - 2 ** (limits.maxexp - limits.nmant - 2)

    def convert_number(value: Any) -> Native:
        number = value if isinstance(value, int) else float(value)
        if limit <= abs(number) < math.inf:
            raise ConversionError(
                f"{describe_value(value)} is out of range for a Java {name}", BridgeOverflowError
            )
        return wrap(float(number))

    return convert_number


def _to_character(value: str) -> Native:
    if len(value) != 1 or ord(value) > 0xFFFF:
        raise ConversionError(f"expected one UTF-16 character, got {describe_value(value)}", BridgeValueError)
    return jpype.JChar(value)


def to_java_string(text: str) -> Native:
    """Convert `text` to a Java String, preserving lone surrogates, which JPype's UTF-8 path rejects."""
    try:
        return jpype.JString(text)
    except UnicodeEncodeError:
        units = np.frombuffer(text.encode("utf-16-le", "surrogatepass"), "<u2")
        return jpype.JString(jpype.JArray(jpype.JChar)(units.tolist()))


def read_string(text: Native) -> str:
    try:
        return str(text)
    except UnicodeDecodeError:
        return np.array(text.toCharArray(), "<u2").tobytes().decode("utf-16-le", "surrogatepass")


def adapt_vector(component: JavaType, argument_type: ArgumentType) -> Adapter | None:
    """Return an adapter from bytes or a 1-d NumPy array to a primitive array, in one JNI call."""
    primitive = PRIMITIVES[component.name]
    array_class = jpype.JArray(primitive.wrap)
    if argument_type.name == "bytes" or (
        argument_type == ("array", (np.dtype(np.uint8), 1)) and component.name == "byte"
    ):
        is_bytes = component.name == "byte"
        return (
            Adapter(EXACT, lambda data: array_class(_require_array_length(bytes(data)))) if is_bytes else None
        )
    element = get_element_type(argument_type)
    if argument_type.detail[1] != 1 or element is None or element.name not in primitive.costs:
        return None

    def convert_array(value: Any) -> Native:
        array = _require_array_length(np.asarray(value))
        with np.errstate(over="ignore"):
            converted = np.ascontiguousarray(array, primitive.dtype)
        if not np.can_cast(array.dtype, primitive.dtype):
            overflowed = (
                np.isinf(converted) & ~np.isinf(array) if primitive.dtype.kind == "f" else converted != array
            )
            if overflowed.any():
                error = ConversionError(
                    f"{array[overflowed.argmax()]} is out of range for a Java {component.name}",
                    BridgeOverflowError,
                )
                raise error.prepend_path(f"[{overflowed.argmax()}]")
        return array_class(converted)

    # Costs more than a Tensor, so that a Tensor overload is preferred.
    is_same = argument_type.detail[0].name == primitive.dtype.name
    return Adapter(2 if is_same else 3 + primitive.costs[element.name], convert_array)


def _require_array_length(values: Any) -> Any:
    if len(values) > MAX_JAVA_ARRAY_LENGTH:
        raise ConversionError(
            f"length {len(values):,} exceeds the Java array limit of {MAX_JAVA_ARRAY_LENGTH:,}", LimitError
        )
    return values


def get_primitive_reader(name: str, cast: str = "") -> Callable[[Native], Any]:
    dtype = PRIMITIVES[name].dtype
    if name == "char":
        return lambda character: chr(int(character))
    if dtype.kind == "i" and _UNSIGNED.match(cast):
        return lambda number: int(number) % 2 ** (8 * dtype.itemsize)
    return {"b": bool, "i": int, "f": float}[dtype.kind]


def read_vector(array: Native, component: str) -> Any:
    """Copy a primitive `array` to bytes for `byte[]`, str for `char[]`, or else a NumPy array."""
    if component == "char":
        return read_string(jpype.JString(array))
    return bytes(array) if component == "byte" else np.array(array, PRIMITIVES[component].dtype)
