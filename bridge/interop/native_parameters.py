"""Adapters from Python values to the presets' value classes and C++ container wrappers."""

import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jpype import JArray, JBoolean, JDouble, JLong

from bridge.core.base import arrays, enums
from bridge.core.base.conversion_error import ConversionError, describe_value
from bridge.core.base.facade import Facade
from bridge.core.base.native_calls import build_vector, to_qualified_name
from bridge.core.codecs import factory, scalars
from bridge.core.dispatch.argument_types import NONE, NUMBERS, ArgumentType, classify_value, get_element_type
from bridge.core.operators.indexing import to_native_index
from bridge.core.operators.overload import to_native_scalar
from bridge.core.types.type import to_type_pointer
from bridge.errors import BridgeValueError
from bridge.interop import container_detection
from bridge.interop.adapter import EXACT, FALLBACK, NEAR, WRAPPED, Adapter, adapt_items, select_cheapest
from bridge.interop.reflection import JAVACPP, PRESETS, JavaType, get_class_info
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import borrow, own
from bridge.runtime.strings import to_native_string

Adapt = Callable[[JavaType, ArgumentType], Adapter | None]
# The C++ types of a BytePointer that denote text without an annotation.
_TEXT_CASTS = ("", "const char*", "at::CheckedFrom")


def _to_tensor(value: object) -> Native:
    return arrays.to_tensor(np.asarray(arrays.coerce_array(value)))


def _to_int_scalar(value: int) -> Native:
    return (
        own(J.Scalar(JLong(value))) if type(value) is int and abs(value) < 2**63 else to_native_scalar(value)
    )


def _to_device(name: str) -> Native:
    ivalue = scalars.DEVICE.encode(name)
    return own(ivalue.toDevice())


def _to_symbol(name: str) -> Native:
    return own(J.Symbol.fromQualString(to_native_string(name)))


def _to_dimname(name: str) -> Native:
    return own(J.Dimname.fromSymbol(_to_symbol(f"dimname::{name}")))


def _to_type_meta(dtype: object) -> Native:
    return own(J.TypeMeta.fromScalarType(arrays.get_scalar_type(enums.encode_member("ScalarType", dtype))))


def _to_sym_int(value: int) -> Native:
    ivalue = scalars.INT.encode(value)
    return own(ivalue.toSymInt())


def _to_complex(value: complex) -> Native:
    return own(J.DoubleComplex(JDouble(float(value.real)), JDouble(float(value.imag))))


_TENSOR = {"array": Adapter(NEAR, _to_tensor)}
# The adapters of each value class, by argument type.
_VALUE_ADAPTERS: dict[str, dict[str, Adapter]] = {
    "Tensor": _TENSOR,
    "TensorBase": {"array": Adapter(2, _to_tensor)},
    "Scalar": {
        **dict.fromkeys(NUMBERS, Adapter(5, to_native_scalar)),
        "int": Adapter(5, _to_int_scalar),
        "float": Adapter(5, lambda value: own(J.Scalar(JDouble(float(value))))),
    },
    "SymInt": {"int": Adapter(5, _to_sym_int)},
    "SymFloat": {"float": Adapter(5, lambda value: own(J.SymFloat(JDouble(float(value)))))},
    "SymBool": {"bool": Adapter(5, lambda value: own(J.SymBool(JBoolean(bool(value)))))},
    "DoubleComplex": {"complex": Adapter(WRAPPED, _to_complex)},
    "Device": {"str": Adapter(4, _to_device)},
    "Dimname": {"str": Adapter(WRAPPED, _to_dimname)},
    "Symbol": {"str": Adapter(WRAPPED, _to_symbol)},
    "QualifiedName": {"str": Adapter(WRAPPED, to_qualified_name)},
    "Type$TypePtr": {"str": Adapter(WRAPPED, to_type_pointer)},
    "TypeMeta": dict.fromkeys(("dtype", "ScalarType"), Adapter(3, _to_type_meta)),
}
_INDEX_TYPES = ("bool", "int", "array", "list", "slice", "ellipsis", "Tensor")


def adapt_native_type(java_type: JavaType, argument_type: ArgumentType, adapt: Adapt) -> Adapter | None:
    """Return an adapter to the native `java_type`, or None. `adapt` handles container elements."""
    if java_type.name.startswith(JAVACPP):
        return _adapt_text(java_type, argument_type)
    name = java_type.name.removeprefix(PRESETS)
    if name in _VALUE_ADAPTERS:
        # `to("float32")` must not parse the dtype name as a device.
        is_enum_name = argument_type.name == "str" and argument_type.detail and name in ("Device", "TypeMeta")
        return _VALUE_ADAPTERS[name].get(argument_type.detail if is_enum_name else argument_type.name)
    if name == "IValue":
        is_value = argument_type.name != "dtype" and (
            argument_type.name != "object" or _is_core_facade(argument_type.detail)
        )
        return (
            Adapter(FALLBACK - 1 + WRAPPED * _get_nesting_depth(argument_type), factory.ANY.encode)
            if is_value
            else None
        )
    if name == "TensorIndex":
        is_compatible = (
            argument_type.detail.__name__ if argument_type.name == "object" else argument_type.name
        ) in _INDEX_TYPES
        return (
            Adapter(WRAPPED * (1 + _get_nesting_depth(argument_type)), to_native_index)
            if is_compatible
            else None
        )
    if name == "TensorOptions":
        return _adapt_options(argument_type, adapt)
    if getter := container_detection.find_optional_getter(java_type):
        return _adapt_optional(java_type, getter.result, argument_type, adapt)
    if getter := container_detection.find_item_getter(java_type):
        return _adapt_sequence(java_type, getter.result, argument_type, adapt)
    if argument_type.name == "dict" and (getters := container_detection.find_entry_getters(java_type)):
        key, value = (_to_parameter_type(getter.result) for getter in getters)
        return adapt_entries(
            lambda: own(java_type.jpype_class()),
            adapt_items(argument_type.detail[0], lambda candidate: adapt(key, candidate)),
            adapt_items(argument_type.detail[1], lambda candidate: adapt(value, candidate)),
        )
    return None


def _get_nesting_depth(argument_type: ArgumentType) -> int:
    """Return the container depth, which makes a list of IValues cost less than one list IValue."""
    parts = (
        argument_type.detail
        if argument_type.name == "list"
        else argument_type.detail[1]
        if argument_type.name == "dict"
        else None
    )
    return 0 if parts is None else 1 + max(map(_get_nesting_depth, parts), default=0)


def _is_core_facade(cls: type) -> bool:
    return issubclass(cls, Facade) and cls._to_ivalue is not Facade._to_ivalue


def reject_nul(text: Any) -> Any:
    if ("\0" if isinstance(text, str) else b"\0") in text:
        raise ConversionError(
            f"{describe_value(text)} contains NUL, which would truncate this C string", BridgeValueError
        )
    return text


def _adapt_text(java_type: JavaType, argument_type: ArgumentType) -> Adapter | None:
    """Adapt str or bytes to a BytePointer, only where the C++ type determines the length read."""
    if java_type.simple_name == "BytePointer" and argument_type.name in ("str", "bytes"):
        if java_type.annotations & {"StdString", "StringView"} or not java_type.annotations:
            return Adapter(
                EXACT, lambda text: to_native_string(text if isinstance(text, str) else bytes(text))
            )
        if java_type.cast in _TEXT_CASTS and not java_type.annotations & {"ByPtrPtr", "ByRef", "StdVector"}:
            return Adapter(EXACT, lambda text: to_native_string(reject_nul(text)))
    return None


def _to_parameter_type(result: JavaType) -> JavaType:
    """Return the parameter type for a getter's `result`. Items are always copied into a container."""
    annotations = result.annotations & {"StdString", "StringView", "SharedPtr", "IntrusivePtr"}
    return JavaType(result.name, result.cls, result.type_arguments, annotations, result.cast)


def _adapt_optional(
    java_type: JavaType, item: JavaType, argument_type: ArgumentType, adapt: Adapt
) -> Adapter | None:
    if argument_type == NONE:
        return Adapter(EXACT, lambda _: own(java_type.jpype_class()))

    def wrap_optional(native: Native) -> Native:
        optional = own(java_type.jpype_class())
        optional.put(native)
        return borrow(optional, native)

    adapter = adapt(_to_parameter_type(item), argument_type)
    return adapter and adapter.compose(wrap_optional, NEAR)


def _adapt_sequence(
    java_type: JavaType, item: JavaType, argument_type: ArgumentType, adapt: Adapt
) -> Adapter | None:
    info = get_class_info(java_type.cls)
    if java_type.name.endswith("ArrayRef"):
        sources = [
            candidate.parameters[0] for candidate in info.constructors if candidate.parameter_count == 1
        ]
        vector = select_cheapest(
            adapt(candidate, argument_type) for candidate in sources if candidate.name.endswith("Vector")
        )
        return vector and vector.compose(
            lambda native: borrow(own(java_type.jpype_class(native)), native), NEAR
        )
    if not info.get_methods("push_back") or all(candidate.parameter_count for candidate in info.constructors):
        return None
    item = _to_parameter_type(item)
    if argument_type.name == "bytes" and item.name == "byte":
        return Adapter(2, lambda data: own(java_type.jpype_class(J.byteArray(bytes(data)))))
    if argument_type.name == "int" and item.simple_name in ("long", "SymInt"):
        scalar_adapter = adapt(item, argument_type)
        items = scalar_adapter and scalar_adapter.compose(lambda number: [number], WRAPPED)
    elif argument_type.name == "array" and argument_type.detail[1] == 1 and not item.is_native:
        items = adapt_items(
            [get_element_type(argument_type) or NONE], lambda candidate: adapt(item, candidate)
        )
        items = items and items._replace(cost=items.cost + WRAPPED)
    else:
        items = (
            adapt_items(argument_type.detail, lambda candidate: adapt(item, candidate))
            if argument_type.name == "list"
            else None
        )
    return items and items.compose(_create_sequence_builder(java_type, item), 2)


def _create_sequence_builder(java_type: JavaType, item: JavaType) -> Callable[[list[Native]], Native]:
    cls = java_type.jpype_class
    takes_array = any(
        candidate.signature.endswith(f"({item.simple_name}...)")
        for candidate in get_class_info(java_type.cls).constructors
    )
    if item.simple_name in ("Tensor", "IValue") and takes_array:
        array_class = JArray(item.jpype_class)
        # With several items no other constructor matches, and JPype builds the array faster.
        return lambda natives: own(cls(*natives) if 1 < len(natives) < 64 else cls(array_class(natives)))
    return lambda natives: borrow(build_vector(cls(), natives), *natives)


def adapt_entries(
    create_map: Callable[[], Native], keys: Adapter | None, values: Adapter | None
) -> Adapter | None:
    """Return an adapter from a dict to a new Java or C++ map, which is filled with `put`."""
    if keys is None or values is None:
        return None

    def convert_entries(entries: Mapping[Any, Any]) -> Native:
        try:
            pairs = zip(keys.convert(entries), values.convert(entries.values()), strict=True)
        except ConversionError as error:
            index, _, rest = error.path[1:].partition("]")
            error.path = f"[{reprlib.repr(list(entries)[int(index)])}]{rest}"
            raise
        java_map = create_map()
        for key, value in pairs:
            java_map.put(key, value)
        if java_map.size() != len(entries):
            raise ConversionError("duplicate keys after conversion to Java", BridgeValueError)
        return java_map

    return Adapter(keys.cost + values.cost + NEAR, convert_entries)


_OPTIONS = {
    "dtype": "ScalarTypeOptional",
    "device": "DeviceOptional",
    "layout": "LayoutOptional",
    "memory_format": "MemoryFormatOptional",
    "requires_grad": "BoolOptional",
    "pinned_memory": "BoolOptional",
}
_OPTION_OF_ENUM = {"ScalarType": "dtype", "Layout": "layout", "MemoryFormat": "memory_format", None: "device"}


def _adapt_options(argument_type: ArgumentType, adapt: Adapt) -> Adapter | None:
    """Return an adapter to TensorOptions from one option, such as a dtype, or a dict of options."""

    def convert_options(settings: Mapping[str, object]) -> Native:
        options = own(J.TensorOptions())
        for name, value in settings.items():
            if name not in _OPTIONS:
                raise ConversionError(
                    f"unknown TensorOptions key {name!r}: expected {', '.join(_OPTIONS)}", BridgeValueError
                )
            adapter = adapt(
                JavaType.from_reflection(getattr(J, _OPTIONS[name]).class_), classify_value(value)
            )
            if adapter is None:
                raise ConversionError(f"invalid TensorOptions {name}: {describe_value(value)}")
            options = own(getattr(options, name)(adapter.convert(value)))
        return options

    if argument_type.name in ("dtype", "str"):
        option = "dtype" if argument_type.name == "dtype" else _OPTION_OF_ENUM[argument_type.detail]
        return Adapter(2 if option != "device" else 6, lambda value: convert_options({option: value}))
    return Adapter(2, convert_options) if argument_type.name == "dict" else None
