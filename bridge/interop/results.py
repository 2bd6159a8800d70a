"""Conversion of Java results to Python values and facades."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any

from jpype import JLong

from bridge.core.base import enums
from bridge.core.codecs import factory
from bridge.core.plain import Device
from bridge.errors import LimitError
from bridge.interop import container_detection, facade_mapping, primitives
from bridge.interop.fixed_arrays import FixedArray, find_fixed_array
from bridge.interop.reflection import FUNCTIONS, JAVACPP, PRESETS, PUBLIC, JavaType, Member, get_class_info
from bridge.interop.relocation import is_item_stored_inline, track_item
from bridge.runtime.classes import Native, get_jdk_class
from bridge.runtime.handles import borrow, own
from bridge.runtime.strings import read_text, read_vector

Reader = Callable[[Native], Any]

_VALUE_READERS: dict[str, Reader] = {
    "Device": lambda device: Device(read_text(device.str())),
    "DoubleComplex": lambda number: complex(number.real(), number.imag()),
    "FloatComplex": lambda number: complex(number.real(), number.imag()),
    "SymBool": lambda symbol: bool(symbol.expect_bool()),
    "SymFloat": lambda symbol: float(symbol.expect_float()),
    "SymInt": lambda symbol: int(symbol.expect_int()),
    "TypeMeta": lambda meta: enums.decode_member("ScalarType", meta.toScalarType().value),
}


def read_value(native: Native, depth: int = 0) -> Any:
    """Convert `native` according to its runtime class, without taking ownership."""
    if native is None:
        return None
    if depth > factory.MAX_DEPTH:
        raise LimitError(f"result exceeds nesting depth {factory.MAX_DEPTH} or contains a reference cycle")
    cls: Any = type(native)
    return _get_class_reader(cls)(native, depth + 1)


@cache
def _get_class_reader(cls: Any) -> Callable[[Native, int], Any]:
    java_type = JavaType.from_reflection(cls.class_)
    if java_type.is_array and java_type.type_arguments[0].name in primitives.PRIMITIVES:
        return lambda array, _: primitives.read_vector(array, java_type.type_arguments[0].name)
    if java_type.is_array:
        return _read_items
    # A user-defined collection class stays a facade, so that its other methods remain callable.
    if java_type.name.startswith("java.") or not cls.class_.getModifiers() & PUBLIC:
        if issubclass(cls, get_jdk_class("util.Map")):
            return _read_map
        if issubclass(cls, get_jdk_class("util.Set")):
            return _read_set
        # A queue stays a facade, because changes to a copy would not reach Java.
        if issubclass(cls, get_jdk_class("util.List")) or (
            issubclass(cls, get_jdk_class("util.Collection"))
            and not issubclass(cls, get_jdk_class("util.Queue"))
        ):
            return lambda items, depth: _read_items(items.toArray(), depth)
        if issubclass(cls, get_jdk_class("util.Optional")):
            return lambda optional, depth: read_value(optional.orElse(None), depth)
    reader = _get_reader(java_type)
    return lambda native, _: reader(native)


def _read_items(items: Iterable[Native], depth: int) -> list[Any]:
    return [read_value(item, depth) for item in items]


def _read_set(items: Native, depth: int) -> Any:
    members = _read_items(items.toArray(), depth)
    converted = set(map(to_hashable, members))
    return converted if len(converted) == len(members) else facade_mapping.wrap_general(items)


def _read_map(entries: Native, depth: int) -> dict[Any, Any]:
    pairs = entries.entrySet().toArray()
    converted = {
        to_hashable(read_value(pair.getKey(), depth)): read_value(pair.getValue(), depth) for pair in pairs
    }
    # Integer 1, Long 1 and true are three keys in Java.
    return converted if len(converted) == len(pairs) else facade_mapping.wrap_general(entries)


def to_hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple((key, to_hashable(item)) for key, item in value.items())
    if isinstance(value, list) or type(value).__module__ == "numpy":
        return tuple(map(to_hashable, value)) if getattr(value, "ndim", 1) else value
    return frozenset(value) if isinstance(value, set) else value


def create_binding_reader(java_type: JavaType) -> Callable[..., Any]:
    """Return a function that reads and owns a JavaCPP result, given the objects that it may point into."""
    if java_type.is_array and java_type.type_arguments[0].is_native:
        item = create_binding_reader(java_type.type_arguments[0])
        return lambda items, *owners: (
            None if items is None else [item(scalar_adapter, *owners) for scalar_adapter in items]
        )
    reader = _get_reader(java_type)
    is_text = reader is read_text
    is_list = "StdVector" in java_type.annotations and not is_text
    is_copied_vector = is_list and java_type.name.startswith(PRESETS)

    def read_result(native: Native, *owners: Native) -> Any:
        if native is None or is_text:
            return read_text(native) if is_text else [] if is_list else None
        if java_type.is_native and not is_copied_vector:
            # Closing a result that owns no memory is a no-op, and a view may appear to own memory.
            borrow(own(native), *owners)
        elif is_copied_vector or reader is facade_mapping.wrap_general:
            # `read_vector` owns the vector. A buffer or an indexer is a Java object on native memory.
            borrow(native, *owners)
        return reader(native)

    return read_result


@lru_cache(maxsize=4096)
def _get_reader(java_type: JavaType) -> Reader:
    """Return the function that reads a non-null value of `java_type`."""
    name = primitives.UNBOXED.get(java_type.name, java_type.name)
    if name in primitives.PRIMITIVES:
        return primitives.get_primitive_reader(name, java_type.cast)
    if name == "java.lang.String":
        return primitives.read_string
    if java_type.is_array:
        return read_value
    if name.removeprefix(f"{FUNCTIONS}$") in enums.TABLES_BY_TYPE_NAME:
        return lambda constant: enums.decode_member(java_type.simple_name, constant.value)
    if java_type.cls.isEnum() and name.startswith(PRESETS):
        # JavaCPP returns a new object for an enum, which equals no constant.
        return lambda constant: facade_mapping.wrap_general(constant.intern())
    if not java_type.is_native:
        return facade_mapping.wrap_general
    if array := find_fixed_array(java_type):
        return _create_array_reader(array)
    if name.startswith(JAVACPP):
        return _create_memory_reader(java_type)
    if "StdVector" in java_type.annotations:
        item = _get_reader(JavaType.from_reflection(java_type.cls))
        return lambda first: list(map(item, read_vector(first)))
    if java_type.simple_name in _VALUE_READERS:
        return _VALUE_READERS[java_type.simple_name]
    container = None if facade_mapping.find_core_facade(name) else _create_container_reader(java_type)
    return container or facade_mapping.get_wrapper(name)


def _create_array_reader(array: FixedArray) -> Reader:
    read_element = _get_reader(array.element_type)

    def read_array(pointer: Native) -> Any:
        elements = array.read(pointer)
        return None if elements is None else array.to_python(list(map(read_element, elements)))

    return read_array


def _create_memory_reader(java_type: JavaType) -> Reader:
    annotations = java_type.annotations
    is_text = annotations & {"StdString", "StringView"} or java_type.cast == "const char*"
    if java_type.simple_name == "BytePointer" and is_text:
        return read_text
    getter = get_class_info(java_type.cls).find_method("get", "long")
    if getter is None or getter.result.name not in primitives.PRIMITIVES:
        return facade_mapping.wrap_general
    number = primitives.get_primitive_reader(getter.result.name, java_type.cast)
    if "StdVector" in annotations:
        return lambda first: [number(first.get(JLong(index))) for index in range(first.limit())]
    if "ByRef" in annotations:
        return lambda reference: number(reference.get())
    return facade_mapping.wrap_general


def _create_getter_reader(getter: Member) -> Callable[..., Any]:
    """Return a function that calls `getter` on a container and reads the result."""
    name, read_result = getter.name, create_binding_reader(getter.result)
    if getter.result.simple_name == "Tensor" and "ByRef" in getter.result.annotations:
        # The most common case: a borrowed tensor, whose reference is copied immediately.
        wrap = facade_mapping.get_wrapper(getter.result.name)
        return lambda container, *index: wrap(getattr(container, name)(*map(JLong, index)))
    return lambda container, *index: read_result(getattr(container, name)(*map(JLong, index)), container)


def _create_container_reader(java_type: JavaType) -> Reader | None:
    if java_type.simple_name == "ByteVector":
        return lambda vector: bytes(vector.get())
    if getter := container_detection.find_optional_getter(java_type):
        value = _create_getter_reader(getter)
        return lambda optional: value(optional) if optional.has_value() else None
    if getter := container_detection.find_item_getter(java_type):
        item = _create_getter_reader(getter)
        if is_item_stored_inline(getter) and _get_reader(getter.result) is facade_mapping.wrap_general:
            return lambda sequence: [
                track_item(item(sequence, index), sequence, getter.name, index)
                for index in range(sequence.size())
            ]
        return lambda sequence: [item(sequence, index) for index in range(sequence.size())]
    if fields := list(map(_create_getter_reader, container_detection.find_field_getters(java_type))):
        return lambda record: tuple([field(record) for field in fields])
    if columns := list(map(_create_getter_reader, container_detection.find_column_getters(java_type))):
        return lambda entries: dict(zip(*(column(entries) for column in columns), strict=True))
    if parts := list(map(_create_getter_reader, container_detection.find_entry_getters(java_type))):
        return lambda entries: _read_native_map(entries, *parts)
    return None


def _read_native_map(entries: Native, key: Reader, value: Reader) -> dict[Any, Any]:
    converted, cursor = {}, borrow(own(entries.begin()), entries)
    for _ in range(entries.size()):
        converted[key(cursor)] = value(cursor)
        cursor.increment()
    return converted
