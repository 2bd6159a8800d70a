"""Script objects as arguments. They are serialized as attributes, and each runtime instantiates a copy."""

import enum
from collections.abc import Mapping
from typing import Any

from bridge.conformance.normalization import ObjectValue, normalize_argument
from bridge.core.base.facade import Facade
from bridge.core.base.traversal import map_leaves
from bridge.core.codecs import factory
from bridge.core.objects.class_type import ClassType
from bridge.core.objects.module import Module
from bridge.core.objects.script_object import Object
from bridge.core.types.type import Type
from bridge.errors import BridgeTypeError
from bridge.schema.signatures import TypeDescriptor
from bridge.worker.proxies import Remote

# The union member kinds that each Python container can convert to, in order of preference.
_CONTAINER_KINDS: dict[type, tuple[str, ...]] = {
    list: ("List", "Tuple"),
    tuple: ("Tuple", "List"),
    dict: ("Dict", "Object"),
}


def detach_objects(value: Any) -> Any:
    """Return `value` with script objects and instances of Python classes replaced by `ObjectValue`s."""

    def detach_leaf(item: Any) -> Any:
        if isinstance(item, Object):
            return (
                item.worker.call(normalize_argument, item)
                if isinstance(item, Remote)
                else normalize_argument(item)
            )
        if isinstance(item, Mapping):  # A view of a native dict.
            return detach_objects(dict(item))
        is_value = isinstance(item, Facade | ObjectValue | enum.Enum | str | int | float)
        if is_value or hasattr(item, "__array__") or not hasattr(item, "__dict__"):
            return item
        return ObjectValue(type(item).__name__, detach_objects(vars(item)))

    return map_leaves(detach_leaf, value)


def instantiate_objects(value: Any, descriptor: TypeDescriptor, module: Module) -> Any:
    """Return `value` with instances of the classes of `module` wherever `descriptor` declares an object.

    Values that do not match `descriptor` are unchanged, and the call rejects them.
    """
    parts = descriptor.parts
    if "Object" not in descriptor.kinds:
        return value
    match descriptor.kind, value:
        case "Object", Mapping():
            return _create_object(ObjectValue("", dict(value)), descriptor, module)
        case "Object", ObjectValue():
            return _create_object(value, descriptor, module)
        case "Optional" | "Union", _:
            member = _select_union_member(value, parts)
            return instantiate_objects(value, member, module) if member else value
        case "List", list() | tuple():
            return [instantiate_objects(item, parts[0], module) for item in value]
        case "Tuple", list() | tuple() if len(value) == len(parts):
            return tuple(
                instantiate_objects(item, part, module) for item, part in zip(value, parts, strict=True)
            )
        case "Dict", Mapping():
            return {key: instantiate_objects(item, parts[1], module) for key, item in value.items()}
    return value


def _select_union_member(value: Any, members: tuple[TypeDescriptor, ...]) -> TypeDescriptor | None:
    if isinstance(value, ObjectValue):
        classes = [member for member in members if member.kind == "Object"]
        name = value.class_name.rpartition(".")[2]
        matching_classes = [member for member in classes if member.annotation.rpartition(".")[2] == name]
        if len(classes) > 1 and not matching_classes:
            raise BridgeTypeError(
                f"invalid object class {name!r}: expected one of {[c.annotation for c in classes]}"
            )
        return next(iter(matching_classes + classes), None)
    kinds = _CONTAINER_KINDS.get(type(value), ())
    return next((member for kind in kinds for member in members if member.kind == kind), None)


def _create_object(value: ObjectValue, descriptor: TypeDescriptor, module: Module) -> Object:
    """Create an object from the attributes of `value`, without running `__init__`."""
    class_type = Type.parse(descriptor.annotation, module.type)
    if not isinstance(class_type, ClassType) and value.class_name:
        class_type = Type.parse(value.class_name, module.type)
    if not isinstance(class_type, ClassType):
        raise BridgeTypeError(
            f"{descriptor.annotation} is an interface: expected an object of a class that implements it"
        )
    attributes = dict(value.attributes)
    for name, attribute_type in class_type.attributes.items():
        if name in attributes:
            attributes[name] = instantiate_objects(
                attributes[name], factory.get_codec(attribute_type._get_type_pointer()).descriptor, module
            )
    return class_type._create_instance(class_type._bind_attribute_values((), attributes))
