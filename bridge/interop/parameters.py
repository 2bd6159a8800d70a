"""The rules that convert a Python argument type to a Java parameter type."""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import PurePath

import jpype

from bridge.core.base import enums
from bridge.core.base.conversion_error import ConversionError, describe_value
from bridge.core.dispatch.argument_types import NONE, ArgumentType, get_element_type
from bridge.errors import BridgeValueError
from bridge.interop import facade_mapping, native_parameters, primitives
from bridge.interop.adapter import (
    EXACT,
    FALLBACK,
    NEAR,
    WIDENED,
    WRAPPED,
    Adapter,
    adapt_items,
    select_cheapest,
)
from bridge.interop.fixed_arrays import find_fixed_array
from bridge.interop.java_ownership import share_with_java
from bridge.interop.misdeclared import is_misdeclared
from bridge.interop.reflection import FUNCTIONS, JAVACPP, POINTER, PRESETS, JavaType
from bridge.runtime.classes import J, Native, get_jdk_class
from bridge.runtime.handles import borrow

# The Java collections for each argument type, in order of preference.
_COLLECTIONS = {
    "list": ("ArrayList", "LinkedList", "LinkedHashSet"),
    "array": ("ArrayList", "LinkedList"),
    "set": ("LinkedHashSet", "TreeSet"),
    "dict": ("LinkedHashMap", "TreeMap"),
}
_BOXES = {"bool": "Boolean", "int": "Long", "float": "Double"}


@lru_cache(maxsize=4096)
def find_adapter(java_type: JavaType, argument_type: ArgumentType, is_binding: bool) -> Adapter | None:
    """Return the adapter from `argument_type` to `java_type`, or None.

    `is_binding` is true for a parameter of a JavaCPP class and false for other Java code.
    """
    if is_misdeclared(java_type):
        return (
            Adapter(NEAR, _to_null) if argument_type == NONE and _is_nullable(java_type, is_binding) else None
        )
    if array := find_fixed_array(java_type):
        return array.adapt_argument(argument_type, adapt_for_binding)
    if argument_type.name == "object" and (adapter := adapt_object(java_type, argument_type, is_binding)):
        return adapter if is_binding else adapter.compose(share_with_java)
    if argument_type.name == "object" and issubclass(argument_type.detail, PurePath):
        return _adapt_path(java_type, is_binding)
    if argument_type.name == "proxy" or _is_function(argument_type):
        return None if is_binding else _adapt_callback(java_type, argument_type)
    if java_type.is_native:
        adapter = native_parameters.adapt_native_type(java_type, argument_type, adapt_for_binding)
        if adapter is None and argument_type == NONE and _is_nullable(java_type, is_binding):
            return Adapter(NEAR, _to_null)
        return adapter if is_binding or adapter is None else adapter.compose(share_with_java)
    if java_type.name == "java.util.Optional":
        return _adapt_optional(java_type, argument_type)
    if argument_type == NONE:
        return Adapter(NEAR, _to_null) if _is_nullable(java_type, is_binding) else None
    if java_type.name in primitives.PRIMITIVES or java_type.name in primitives.UNBOXED:
        return primitives.adapt_primitive(java_type, argument_type)
    if java_type.is_array:
        return _adapt_array(java_type.type_arguments[0], argument_type, is_binding)
    if java_type.cls.isEnum():
        return _adapt_enum(java_type, argument_type)
    if argument_type.name == "str" and java_type.cls.isAssignableFrom(get_jdk_class("lang.String").class_):
        if is_binding:
            return Adapter(NEAR, _to_c_string) if java_type.name == "java.lang.String" else None
        return Adapter(
            _get_inheritance_distance(get_jdk_class("lang.String").class_, java_type),
            primitives.to_java_string,
        )
    return None if is_binding else _adapt_jdk_type(java_type, argument_type)


def adapt_for_binding(java_type: JavaType, argument_type: ArgumentType) -> Adapter | None:
    return find_adapter(java_type, argument_type, True)


def adapt_object(java_type: JavaType, argument_type: ArgumentType, is_binding: bool) -> Adapter | None:
    """Return an adapter that passes a facade or JPype object by reference, or None."""
    if argument_type.name != "object":
        return None
    adapters = []
    for cls, unwrap in facade_mapping.list_java_classes(argument_type.detail):
        if cls.isPrimitive():
            # `JLong(1)` selects exactly that primitive type.
            is_same = str(cls.getName()) == primitives.UNBOXED.get(java_type.name, java_type.name)
            if is_same or java_type.name == "java.lang.Object":
                adapters.append(Adapter(_get_inheritance_distance(cls, java_type), unwrap))
        elif java_type.cls.isAssignableFrom(cls) and not (is_binding and _is_reinterpreted(java_type, cls)):
            adapters.append(Adapter(_get_inheritance_distance(cls, java_type), unwrap))
    adapter = select_cheapest(adapters)
    if adapter and java_type.annotations & {"SharedPtr", "IntrusivePtr", "UniquePtr"}:
        return adapter.compose(_require_ownership)
    if adapter and "StdVector" in java_type.annotations and java_type.name.startswith(PRESETS):
        return adapter.compose(_limit_to_one_element)
    if (
        adapter
        and "Moved" in java_type.annotations
        and java_type.simple_name in ("Tensor", "IValue", "Scalar")
    ):
        return adapter.compose(facade_mapping.copy_reference)
    return adapter


def _is_reinterpreted(java_type: JavaType, cls: Native) -> bool:
    """Return whether C++ would reinterpret a `cls` object that is passed as an untyped Pointer."""
    name = str(cls.getName())
    if java_type.name != POINTER or name == POINTER:
        return False
    is_memory = name.startswith(JAVACPP) and not java_type.annotations - {"Const"}
    return not is_memory


def _require_ownership(native: Native) -> Native:
    if native.referenceCount() < 0:
        raise ConversionError(
            "cannot pass a borrowed object to a parameter that takes ownership", BridgeValueError
        )
    return native


def _limit_to_one_element(native: Native) -> Native:
    """Return a one-element view, because JavaCPP builds a vector up to the pointer's limit."""
    view = type(native)(J.Pointer @ native)
    view.limit(jpype.JLong(view.position() + 1))
    return borrow(view, native)


def _get_inheritance_distance(cls: Native, java_type: JavaType) -> int:
    """Return the cost of upcasting `cls` to `java_type`, so the most specific overload is selected."""
    if java_type.name in ("java.lang.Object", POINTER) and cls != java_type.cls:
        return FALLBACK + (java_type.name != POINTER)
    parents = [parent for parent in (cls.getSuperclass(), *cls.getInterfaces()) if parent is not None]
    steps = [
        _get_inheritance_distance(parent, java_type)
        for parent in parents
        if java_type.cls.isAssignableFrom(parent)
    ]
    return EXACT if cls == java_type.cls else NEAR + max(steps, default=EXACT)


def _is_nullable(java_type: JavaType, is_binding: bool) -> bool:
    if is_binding:
        return java_type.is_native and "Default" in java_type.annotations
    # JavaCPP checks a Tensor for null, but passes many other types to C++ unchecked.
    return java_type.cls == J.Tensor.class_ if java_type.is_native else not java_type.cls.isPrimitive()


def _to_null(_value: None) -> None:
    return None


def _to_c_string(text: str) -> Native:
    return primitives.to_java_string(native_parameters.reject_nul(text))


def _is_function(argument_type: ArgumentType) -> bool:
    is_callable = argument_type.name == "object" and issubclass(argument_type.detail, Callable)  # type: ignore[arg-type]
    return is_callable and not facade_mapping.list_java_classes(argument_type.detail)


def _adapt_callback(java_type: JavaType, argument_type: ArgumentType) -> Adapter | None:
    convert = partial(_to_callback, java_type)
    if argument_type.name != "proxy":
        return Adapter(WRAPPED, convert) if java_type.is_functional else None
    is_compatible = java_type.cls.isAssignableFrom(argument_type.detail)
    return (
        Adapter(_get_inheritance_distance(argument_type.detail, java_type), convert)
        if is_compatible
        else None
    )


def _to_callback(interface: JavaType, value: object) -> Native:
    try:
        return interface.jpype_class @ value
    except TypeError:
        raise ConversionError(f"{describe_value(value)} does not implement {interface.simple_name}") from None


def _adapt_array(component: JavaType, argument_type: ArgumentType, is_binding: bool) -> Adapter | None:
    if component.name in primitives.PRIMITIVES and argument_type.name in ("array", "bytes"):
        return primitives.adapt_vector(component, argument_type)
    if is_binding and component.name == "long" and argument_type.name == "int":
        scalar_adapter = find_adapter(component, argument_type, is_binding)
        return scalar_adapter and scalar_adapter.compose(lambda number: J.longArray([number]), WRAPPED)
    items = _adapt_elements(component, argument_type, is_binding) if argument_type.name != "set" else None
    if items is None:
        return None
    primitive = primitives.PRIMITIVES.get(component.name)
    array_class = jpype.JArray(primitive.wrap if primitive else component.jpype_class)
    if component.is_native:
        return items.compose(lambda natives: borrow(array_class(natives), *natives), NEAR)
    # An array is the preferred type in the presets, and a List in other code.
    adapter = items.compose(array_class, NEAR if is_binding else WIDENED)
    if component.name != "long" or component.cast or argument_type.detail != {ArgumentType("int")}:
        return adapter

    def convert_sizes(values: Sequence[int]) -> Native:
        try:
            return array_class(values)
        except OverflowError, TypeError:
            return adapter.convert(values)

    return Adapter(adapter.cost, convert_sizes)


def _adapt_elements(item: JavaType, argument_type: ArgumentType, is_binding: bool) -> Adapter | None:
    if argument_type.name in ("list", "set"):
        return adapt_items(argument_type.detail, lambda item_type: find_adapter(item, item_type, is_binding))
    element = (
        get_element_type(argument_type) if argument_type.name == "array" and argument_type.detail[1] else None
    )
    if element is None or item.is_native:
        return None
    rows = adapt_items([element], lambda item_type: find_adapter(item, item_type, is_binding))
    return rows and rows._replace(cost=rows.cost + WRAPPED)


def _adapt_enum(java_type: JavaType, argument_type: ArgumentType) -> Adapter | None:
    enum = java_type.name.removeprefix(f"{FUNCTIONS}$")
    if enum in enums.TABLES_BY_TYPE_NAME:
        if argument_type != ("str", enum) and (argument_type.name, enum) != ("dtype", "ScalarType"):
            return None
        constants = {
            int(item_type.value): item_type for item_type in reversed(list(java_type.jpype_class.values()))
        }
        return Adapter(EXACT, lambda value: constants[enums.encode_member(enum, value)])
    if argument_type.name != "str":
        return None
    by_name = {str(item_type.name()): item_type for item_type in java_type.cls.getEnumConstants()}

    def get_constant(name: str) -> Native:
        if name not in by_name:
            raise ConversionError(
                f"invalid {java_type.simple_name} {describe_value(name)}: expected {', '.join(by_name)}",
                BridgeValueError,
            )
        return by_name[name]

    return Adapter(WRAPPED, get_constant)


def _adapt_optional(java_type: JavaType, argument_type: ArgumentType) -> Adapter | None:
    if argument_type == NONE:
        return Adapter(NEAR, get_jdk_class("util.Optional").ofNullable)
    item = find_adapter(_get_type_arguments(java_type, 1)[0], argument_type, False)
    return item and item.compose(get_jdk_class("util.Optional").of, 2)


def _adapt_jdk_type(java_type: JavaType, argument_type: ArgumentType) -> Adapter | None:
    """Return an adapter to a JDK box or collection, or to a supertype such as Number or Object."""
    default_class = None
    if argument_type.name in _BOXES:
        default_class = get_jdk_class(f"lang.{_BOXES[argument_type.name]}")
    elif argument_type.name in ("array", "bytes") and java_type.name == "java.lang.Object":
        default_class = J.Tensor if argument_type.name == "array" else J.byteArray
    if default_class is not None:
        is_compatible = java_type.cls.isAssignableFrom(default_class.class_)
        adapter = (
            find_adapter(JavaType.from_reflection(default_class.class_), argument_type, False)
            if is_compatible
            else None
        )
        return adapter and adapter._replace(
            cost=WRAPPED + _get_inheritance_distance(default_class.class_, java_type)
        )
    for rank, name in enumerate(_COLLECTIONS.get(argument_type.name, ())):
        collection = get_jdk_class(f"util.{name}")
        if java_type.cls.isAssignableFrom(collection.class_):
            adapter = _adapt_collection(java_type, argument_type, collection)
            extra_cost = WIDENED * rank + _get_inheritance_distance(collection.class_, java_type)
            return adapter and adapter._replace(cost=adapter.cost + extra_cost)
    return None


def _adapt_path(java_type: JavaType, is_binding: bool) -> Adapter | None:
    if java_type.name == "java.nio.file.Path":
        return Adapter(EXACT, lambda path: get_jdk_class("io.File")(os.fsdecode(path)).toPath())
    if java_type.name == "java.io.File":
        return Adapter(NEAR, lambda path: get_jdk_class("io.File")(os.fsdecode(path)))
    text = find_adapter(java_type, ArgumentType("str"), is_binding)
    return text and Adapter(text.cost + 2, lambda path: text.convert(os.fsdecode(path)))


def _adapt_collection(java_type: JavaType, argument_type: ArgumentType, collection: Native) -> Adapter | None:
    objects = jpype.JArray(jpype.JObject)
    if argument_type.name != "dict":
        items = _adapt_elements(_get_type_arguments(java_type, 1)[0], argument_type, False)
        return items and items.compose(
            lambda item_type: collection(get_jdk_class("util.Arrays").asList(objects(item_type)))
        )
    key_type, value_type = _get_type_arguments(java_type, 2)
    return native_parameters.adapt_entries(
        collection,
        adapt_items(argument_type.detail[0], lambda item_type: find_adapter(key_type, item_type, False)),
        adapt_items(argument_type.detail[1], lambda item_type: find_adapter(value_type, item_type, False)),
    )


def _get_type_arguments(java_type: JavaType, count: int) -> tuple[JavaType, ...]:
    is_known = len(java_type.type_arguments) == count and java_type.name != "java.lang.Comparable"
    return (
        java_type.type_arguments
        if is_known
        else (JavaType.from_reflection(get_jdk_class("lang.Object").class_),) * count
    )
