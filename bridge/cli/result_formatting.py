"""Formatting of results as JSON data and as text."""

import enum
import math
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from bridge.core.base.traversal import iter_children
from bridge.core.plain import Device

_MAX_DISPLAYED_ITEMS = 20
# libtorch's tag and TorchScript's type for each kind of leaf. bool and Device come before their bases.
_LEAF_TYPES: list[tuple[type, str, str]] = [
    (type(None), "None", "NoneType"),
    (bool, "Bool", "bool"),
    (int, "Int", "int"),
    (float, "Double", "float"),
    (complex, "ComplexDouble", "complex"),
    (Device, "Device", "Device"),
    (str, "String", "str"),
]


def _get_tag_and_type(value: object) -> tuple[str, str]:
    if isinstance(value, np.ndarray):
        return "Tensor", f"{value.dtype}{list(value.shape)}"
    if isinstance(value, enum.Enum):
        return "Enum", type(value).__name__
    if isinstance(value, tuple):
        return "Tuple", type(value).__name__
    if isinstance(value, list | dict):
        return ("GenericList", "list") if isinstance(value, list) else ("GenericDict", "dict")
    class_name = type(value).__name__
    return next(
        ((tag, name) for leaf_type, tag, name in _LEAF_TYPES if isinstance(value, leaf_type)),
        (class_name, class_name),
    )


def _list_children(value: Any) -> list[tuple[str, object]] | None:
    """Return the Python accessor and value of each item of `value`, or None if it is not a container."""
    if hasattr(type(value), "_fields"):
        return [(f".{field}", item) for field, item in zip(value._fields, value, strict=True)]
    if isinstance(value, dict | list | tuple):
        return [(f"[{key!r}]", item) for key, item in iter_children(value)]
    return None


def to_document(value: Any, annotation: str = "") -> dict[str, object]:
    """Return the tag, type and value of `value` for `--json`, with a nested document for each item."""
    tag, type_name = _get_tag_and_type(value)
    document: dict[str, object] = {"tag": tag, "type": annotation or type_name}
    if isinstance(value, np.ndarray):
        return document | {
            "type": "Tensor",
            "dtype": value.dtype.name,
            "shape": value.shape,
            "value": _to_json_value(value.tolist()),
        }
    if isinstance(value, dict):
        return document | {
            "value": [{"key": _to_json_value(key), **to_document(item)} for key, item in value.items()]
        }
    if isinstance(value, list | tuple):
        fields = {"fields": value._fields} if hasattr(value, "_fields") else {}
        return document | fields | {"value": list(map(to_document, value))}
    return document | {"value": _to_json_value(value)}


def _to_json_value(value: object) -> object:
    """Return `value` as JSON data. NaN, infinities and complex numbers become strings in Python syntax."""
    if isinstance(value, list):
        return list(map(_to_json_value, value))
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return repr(value)


def format_lines(value: Any, path: str, annotation: str = "") -> Iterator[str]:
    tag, type_name = _get_tag_and_type(value)
    is_array = isinstance(value, np.ndarray)
    prefix = f"{path}: {tag} {type_name if is_array else annotation or type_name}"
    items = _list_children(value)
    if items is None:
        text = np.array2string(value, separator=", ", threshold=200) if is_array else repr(value)
        yield f"{prefix} =\n{text}" if "\n" in text else f"{prefix} = {text}"
    elif not any(isinstance(item, np.ndarray | list | tuple | dict) for _, item in items):
        abbreviator = reprlib.Repr()
        abbreviator.maxlist = abbreviator.maxtuple = _MAX_DISPLAYED_ITEMS
        yield (
            f"{prefix} = {value!r}"
            if len(items) <= _MAX_DISPLAYED_ITEMS
            else f"{prefix} = {abbreviator.repr(value)}"
        )
    else:
        yield prefix
        for accessor, item in items[:_MAX_DISPLAYED_ITEMS]:
            yield from format_lines(item, path + accessor)
        if len(items) > _MAX_DISPLAYED_ITEMS:
            yield f"{path}: {len(items) - _MAX_DISPLAYED_ITEMS} more items; use --json to print all"
