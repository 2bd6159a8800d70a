"""Classification of arguments for overload resolution, which depends only on types and can be cached."""

from collections.abc import Collection, Mapping, Set
from functools import cache, lru_cache
from typing import Any, NamedTuple

import _jpype
import jpype
import numpy as np

from bridge.core.base import arrays
from bridge.core.base.enums import ENUM_BY_MEMBER_NAME
from bridge.core.base.facade import Facade
from bridge.core.codecs import factory, scalars
from bridge.errors import LimitError


class ArgumentType(NamedTuple):
    name: str
    """None, bool, int, float, complex, str, bytes, dtype, array, list, set, dict, proxy or object."""
    detail: Any = None
    """The enum of a str that names a member, an array's dtype and rank, the item types, or an object's class.

    For a proxy, which is a Python object that implements Java interfaces, it is the Java class.
    """


NONE = ArgumentType("None")
NUMBERS = ("bool", "int", "float", "complex")
_DTYPE = ArgumentType("dtype")
_ENUM_MEMBER_TYPES = {name: ArgumentType("str", enum) for name, enum in ENUM_BY_MEMBER_NAME.items()}
_STR = ArgumentType("str")


def classify_value(value: Any, depth: int = 0) -> ArgumentType:
    cls: Any = type(value)
    if cls is list or cls is tuple:
        return _classify_flat_list(frozenset(map(type, value))) or ArgumentType(
            "list", _classify_items(value, depth)
        )
    if (argument_type := classify_class(cls)) is not None:
        return argument_type
    if isinstance(value, str):
        return _ENUM_MEMBER_TYPES.get(value, _STR)
    if isinstance(value, type):
        return (
            _DTYPE if issubclass(value, np.generic | int | float | complex) else ArgumentType("object", type)
        )
    if cls is not np.ndarray:
        if isinstance(value, _jpype._JProxy):
            return ArgumentType("proxy", (jpype.JObject @ value).getClass())
        if isinstance(value, Mapping):
            return ArgumentType(
                "dict", (_classify_items(value, depth), _classify_items(value.values(), depth))
            )
        if isinstance(value, list | tuple | range | Set):
            return ArgumentType("set" if isinstance(value, Set) else "list", _classify_items(value, depth))
        value = arrays.coerce_array(value)
    return ArgumentType("array", (value.dtype, value.ndim))


@lru_cache(maxsize=256)
def _classify_flat_list(classes: frozenset[Any]) -> ArgumentType | None:
    """Return the type of a list whose items have `classes`, or None if it depends on their values."""
    argument_types = frozenset(map(classify_class, classes))
    return None if None in argument_types else ArgumentType("list", argument_types)


@cache
def classify_class(cls: Any) -> ArgumentType | None:
    """Return the argument type of all instances of `cls`, or None if it depends on the value."""
    # JPype objects have `class_`. Java numbers and collections subclass Python's, but keep their Java type.
    if hasattr(cls, "class_") or Facade in cls.__mro__:
        return ArgumentType("object", cls)
    if cls is type(None):
        return NONE
    if number := scalars.get_number_codec(cls):
        return ArgumentType(number.annotation)
    if issubclass(cls, bytes | bytearray):
        return ArgumentType("bytes")
    if issubclass(cls, np.dtype):
        return _DTYPE
    if issubclass(cls, str | type | Mapping | list | tuple | range | Set | _jpype._JProxy):
        return None
    return None if hasattr(cls, "__array__") or hasattr(cls, "__dlpack__") else ArgumentType("object", cls)


def _classify_items(items: Collection[Any], depth: int) -> frozenset[ArgumentType]:
    if depth > factory.MAX_DEPTH:
        raise LimitError(f"argument exceeds nesting depth {factory.MAX_DEPTH} or contains a reference cycle")
    flat = _classify_flat_list(frozenset(map(type, items)))
    return frozenset(flat.detail if flat else [classify_value(item, depth + 1) for item in items])


def get_element_type(argument_type: ArgumentType) -> ArgumentType | None:
    """Return the type of `array[0]`, or of the element of a 0-d array. None if it is not numeric."""
    dtype, rank = argument_type.detail
    return ArgumentType("array", (dtype, rank - 1)) if rank > 1 else classify_class(dtype.type)


def format_argument_type(argument_type: ArgumentType) -> str:
    """Return the text for `argument_type` in an error message."""
    match argument_type.name:
        case "object":
            return str(argument_type.detail.__name__)
        case "proxy":
            return " & ".join(
                str(interface.getSimpleName()) for interface in argument_type.detail.getInterfaces()
            )
        case "array":
            return f"{argument_type.detail[1]}-d {argument_type.detail[0]} array"
        case "list" | "set":
            return f"{argument_type.name}[{_format_union(argument_type.detail)}]"
        case "dict":
            return (
                f"dict[{', '.join(map(_format_union, argument_type.detail))}]"
                if argument_type.detail[0]
                else "dict[]"
            )
    return argument_type.name


def _format_union(argument_types: frozenset[ArgumentType]) -> str:
    return " | ".join(sorted(set(map(format_argument_type, argument_types))))
