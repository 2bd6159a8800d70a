"""Parsing of JSON arguments, and their conversion to the types in a schema."""

import json
import math
import reprlib
from collections import Counter
from typing import Any

import numpy as np

from bridge.errors import BridgeValueError
from bridge.schema.signatures import TypeDescriptor

# Keyed by the prefixes of the text at the error offset.
_SYNTAX_HINTS = {
    ("//", "/*", "#"): "JSON has no comments",
    ("```",): "a Markdown fence is not JSON",
    ("'", "\u201c", "\u2018"): "JSON strings require straight double quotes",
    ("True", "False", "None", "nan", "inf"): "the JSON literals are true, false, null, NaN and Infinity",
}
_NUMBER_TYPES = {bool, int, float}


def parse_json(text: str | bytes) -> Any:
    try:
        return json.loads(text, object_pairs_hook=build_unique_dict, parse_float=_parse_finite_float)
    except json.JSONDecodeError as error:
        raise ValueError(_describe_syntax_error(error)) from None
    except UnicodeDecodeError as error:
        raise ValueError(
            f"byte {error.start} is not valid {error.encoding}; save the file as UTF-8"
        ) from None
    except RecursionError:
        raise ValueError("the JSON nesting depth exceeds the recursion limit") from None


def _describe_syntax_error(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return "the input is empty"
    excerpt = error.doc[error.pos : error.pos + 30]
    reason = next((cause for start, cause in _SYNTAX_HINTS.items() if excerpt.startswith(start)), error.msg)
    context = repr(excerpt) if excerpt else "end of input"
    return f"{reason}, at line {error.lineno}, column {error.colno}: {context}"


def _parse_finite_float(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text[:30]} is too large for a float; write Infinity for an infinite value")
    return number


def build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        raise BridgeValueError(f"duplicate name {Counter(name for name, _ in pairs).most_common(1)[0][0]!r}")
    return entries


def convert_json(value: Any, descriptor: TypeDescriptor, location: str) -> Any:
    """Convert the JSON `value` to the type `descriptor`. `location` names it in error messages.

    A value that has no conversion is returned unchanged, and the call rejects it.
    """
    parts = descriptor.parts
    match descriptor.kind, value:
        case "Tensor", list() | int() | float():
            return _convert_to_array(value, location)
        case "complex", str():
            return _parse_scalar(value, "complex", location)
        case "Optional", _ if value is not None:
            return convert_json(value, parts[0], location)
        case "Union", list() | dict():
            kinds = ("Dict",) if isinstance(value, dict) else ("List", "Tuple", "Tensor")
            candidates = [part for kind in kinds for part in parts if part.kind == kind]
            return convert_json(value, candidates[0], location) if candidates else value
        case "List", list():
            return [convert_json(item, parts[0], f"{location}[{index}]") for index, item in enumerate(value)]
        case "Tuple", list() if len(value) == len(parts):
            return tuple(
                convert_json(item, parts[index], f"{location}[{index}]") for index, item in enumerate(value)
            )
        case "Tuple", dict() if descriptor.fields:
            _require_fields(value, descriptor, location)
            fields = zip(descriptor.fields, parts, strict=True)
            return tuple(convert_json(value[field], part, f"{location}.{field}") for field, part in fields)
        case "Dict", dict():
            # JSON keys are always strings.
            keys = [_parse_scalar(key, parts[0].kind, location) for key in value]
            items = [convert_json(item, parts[1], f"{location}[{key!r}]") for key, item in value.items()]
            return build_unique_dict(list(zip(keys, items, strict=True)))
    return value


def _parse_scalar(text: str, kind: str, location: str) -> Any:
    try:
        if kind == "complex":
            return complex(text)
        value = parse_json(text) if kind in ("int", "float", "bool") else text
        hash(value)
    except ValueError, TypeError:
        raise BridgeValueError(f"{location}: cannot parse {reprlib.repr(text)} as {kind}") from None
    return value


def _require_fields(value: dict[str, Any], descriptor: TypeDescriptor, location: str) -> None:
    problems = [f"is missing the field {field!r}" for field in descriptor.fields if field not in value]
    problems += [f"has the unknown field {name!r}" for name in value if name not in descriptor.fields]
    if problems:
        raise BridgeValueError(f"{location} {problems[0]}; the fields are {', '.join(descriptor.fields)}")


def _convert_to_array(value: Any, location: str) -> Any:
    """Convert like `torch.tensor`: to float32 if any number is a float, or else to int64 or bool."""
    items = np.array(value, dtype=object)
    kinds = set(map(type, items.ravel()))
    if not kinds <= _NUMBER_TYPES:
        raise BridgeValueError(_describe_invalid_item(items, location))
    dtype = np.bool_ if kinds == {bool} else np.int64 if kinds and float not in kinds else np.float32
    with np.errstate(over="raise"):
        try:
            return items.astype(dtype)
        except FloatingPointError, OverflowError:
            raise BridgeValueError(
                f"{location}: a number overflows {dtype.__name__}; use a float64 .npy file"
            ) from None


def _describe_invalid_item(items: Any, location: str) -> str:
    """Describe the first non-numeric element or ragged row in the object array `items`."""

    def get_length(item: object) -> int | None:
        return len(item) if isinstance(item, list) else None

    flat = items.ravel()
    for position, item in enumerate(flat):
        is_non_numeric = type(item) not in _NUMBER_TYPES and not isinstance(item, list)
        if is_non_numeric or get_length(item) != get_length(flat[0]):
            location += "".join(f"[{index}]" for index in np.unravel_index(position, items.shape))
            if is_non_numeric:
                return f"{location}: expected a number as tensor element, got {json.dumps(item)[:30]}"
            break
    return f"{location}: expected tensor rows of equal length, and at most 64 dimensions"
