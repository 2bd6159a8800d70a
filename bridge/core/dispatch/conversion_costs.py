"""The cost of converting an argument to a schema type. Lower is better, and None means incompatible."""

from collections.abc import Iterable
from typing import Any

from bridge.core.base.conversion_error import ConversionError
from bridge.core.base.facade import Facade
from bridge.core.codecs import factory
from bridge.core.dispatch.argument_types import (
    NONE,
    NUMBERS,
    ArgumentType,
    classify_class,
    classify_value,
    get_element_type,
)
from bridge.facade_registry import is_tensor_class
from bridge.schema.signatures import TypeDescriptor

NUMBER_AS_TENSOR = 8
BROADCAST = 2
_FROM_ARRAY = 6
_AS_ANY = 5
# The cost by parameter type, and then by argument type.
_COSTS: dict[str, dict[str, int]] = {
    "bool": {"bool": 0},
    "int": {"int": 0, "bool": 4},
    "float": {"float": 0, "int": 3, "bool": 5},
    "complex": {"complex": 0, "float": 4, "int": 5, "bool": 6},
    "number": dict.fromkeys(NUMBERS, 1),
    "str": {"str": 0, "bytes": 1},
    "Device": {"str": 1},
    "NoneType": {"None": 0},
}
_TENSOR = ArgumentType("Tensor")


def classify_operand(value: object) -> ArgumentType:
    """Call `classify_value`, but classify a facade by the type of its IValue."""
    if not isinstance(value, Facade):
        return classify_value(value)
    if is_tensor_class(type(value)):
        return _TENSOR
    try:
        return (
            _classify_descriptor(factory.infer_codec(value).descriptor)
            if not value.closed
            else ArgumentType("opaque")
        )
    except ConversionError:
        return classify_value(value)


def classify_operand_class(cls: Any) -> ArgumentType | None:
    """Return `classify_operand` of all instances of `cls`, or None if it depends on the value."""
    if issubclass(cls, Facade):
        return _TENSOR if is_tensor_class(cls) else None
    return classify_class(cls)


def _classify_descriptor(descriptor: TypeDescriptor) -> ArgumentType:
    parts = [frozenset([_classify_descriptor(part)]) for part in descriptor.parts]
    match descriptor.kind:
        case "List" | "Tuple":
            return ArgumentType("list", frozenset().union(*parts))
        case "Dict":
            return ArgumentType("dict", tuple(parts))
        case "NoneType":
            return NONE
    return ArgumentType(descriptor.kind if descriptor.kind in (*NUMBERS, "str", "Tensor") else "opaque")


def compute_cost(descriptor: TypeDescriptor, argument_type: ArgumentType) -> int | None:
    """Return the cost of passing `argument_type` as the type `descriptor`, or None if incompatible."""
    expected = descriptor.kind
    if argument_type.name == "object" and issubclass(argument_type.detail, Facade):
        argument_type = _TENSOR if is_tensor_class(argument_type.detail) else ArgumentType("opaque")
    if expected == "Optional":
        return 0 if argument_type == NONE else compute_cost(descriptor.parts[0], argument_type)
    if expected == "Any" or argument_type.name == "opaque":
        # The codec validates the value.
        return _AS_ANY
    if expected == "Tensor":
        return 0 if argument_type.name in ("Tensor", "array") else None
    if argument_type.name == "array":
        element = get_element_type(argument_type)
        if (
            element is None
            or (expected == "List") != (argument_type.detail[1] > 0)
            or "Tensor" in descriptor.annotation
        ):
            return None
        base_cost = compute_cost(descriptor.parts[0] if expected == "List" else descriptor, element)
        return None if base_cost is None else base_cost + _FROM_ARRAY
    if expected == "List" and argument_type.name == "list":
        return get_max_cost(compute_cost(descriptor.parts[0], item) for item in argument_type.detail)
    if expected == "Dict" and argument_type.name == "dict":
        pairs = zip(descriptor.parts, argument_type.detail, strict=True)
        return get_max_cost(compute_cost(part, item) for part, items in pairs for item in items)
    if expected == "Union" or (expected == "Tuple" and argument_type.name == "list"):
        return _AS_ANY
    if expected == "Device" and argument_type.detail is not None:
        return None
    return _COSTS.get(expected, {}).get(argument_type.name)


def get_max_cost(costs: Iterable[int | None]) -> int | None:
    highest = 0
    for item_cost in costs:
        if item_cost is None:
            return None
        highest = max(highest, item_cost)
    return highest
