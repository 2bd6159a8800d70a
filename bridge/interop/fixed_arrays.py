"""C++'s fixed-size arrays and homogeneous tuples, which the presets declare as a pointer to one element."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from jpype import JDouble, JLong

from bridge.core.base.conversion_error import ConversionError
from bridge.core.dispatch.argument_types import NONE, ArgumentType, get_element_type
from bridge.errors import BridgeValueError
from bridge.interop import facade_mapping
from bridge.interop.adapter import EXACT, NEAR, Adapter, adapt_items
from bridge.interop.invokers import create_invoker
from bridge.interop.reflection import FUNCTIONS, JAVACPP, JavaType, find_class, get_class_info
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import borrow, own

Adapt = Callable[[JavaType, ArgumentType], Adapter | None]
# The elements in C++'s order, or None for an empty optional array.
Elements = Sequence[Any] | None

# Each pattern matches a complete cast, without `const` and spaces.
_EXPANDING_ARRAY = re.compile(r"torch::ExpandingArray(?:WithOptionalElem)?<(\d+)(?:\*(\d+))?(?:,double)?>\*")
_STD_ARRAY = re.compile(r"std::array<[\w:]+,(?:\w+::)*(\w+)>\*")
_OPTIONAL_ARRAY = re.compile(r"std::optional<torch::(?:ExpandingArray|nn::FractionalMaxPoolOptions)<(\d+)>.*")
_HOMOGENEOUS_PAIR = re.compile(r"std::tuple<(.+),\1>\*")
_COMPLEX = re.compile(r"torch::jit::ComplexAttr::\w+\*")
# The presets' class for an optional array, and the class of a pointer to its elements.
_ELEMENT_POINTERS = {
    "LongExpandingArrayOptional": "LongPointer",
    "DoubleExpandingArrayOptional": "DoublePointer",
}


@dataclass(frozen=True)
class FixedArray:
    """`length` consecutive elements, each a number or an object of `pointer_type`."""

    pointer_type: JavaType
    length: int

    @property
    def element_type(self) -> JavaType:
        if not self.pointer_type.name.startswith(JAVACPP):
            return JavaType.from_reflection(self.pointer_type.cls)
        (getter,) = filter(None, [get_class_info(self.pointer_type.cls).find_method("get", "long")])
        # The C++ name decides whether a number is unsigned.
        unsigned = re.search(r"\b(uint\d+_t|size_t)\b", self.pointer_type.cast)
        return JavaType(getter.result.name, getter.result.cls, cast=unsigned[0] if unsigned else "")

    def read(self, pointer: Native) -> Elements:
        """Read the elements as JPype values."""
        if self.pointer_type.name.startswith(JAVACPP):
            return [pointer.get(JLong(index)) for index in range(self.length)]
        return [borrow(pointer.getPointer(JLong(index)), pointer) for index in range(self.length)]

    def write(self, pointer: Native, elements: Elements) -> Native:
        is_numeric = self.pointer_type.name.startswith(JAVACPP)
        for index, element in enumerate(elements or ()):
            if is_numeric:
                pointer.put(JLong(index), element)
            else:
                pointer.getPointer(JLong(index)).put(element)
        return pointer

    def to_python(self, values: list[Any]) -> Any:
        return values

    def adapt_argument(self, argument_type: ArgumentType, adapt: Adapt) -> Adapter | None:
        """Convert a value of `argument_type` to a new array."""
        elements = self.adapt_elements(argument_type, adapt)
        return elements and elements.compose(lambda values: self.write(self._allocate_array(), values), 2)

    def adapt_elements(self, argument_type: ArgumentType, adapt: Adapt) -> Adapter | None:
        """Convert a value of `argument_type` to `length` elements. A scalar is repeated, as in `stride=2`."""
        element_type = self.element_type
        if _is_instance(argument_type, self.pointer_type):
            return Adapter(EXACT, lambda value: self._copy_elements(_unwrap_pointer(value)))
        if argument_type.name == "list" or (argument_type.name == "array" and argument_type.detail[1] == 1):
            argument_types = (
                argument_type.detail
                if argument_type.name == "list"
                else [get_element_type(argument_type) or ArgumentType("object", object)]
            )
            items = adapt_items(argument_types, lambda item_type: adapt(element_type, item_type))
            return items and items.compose(self._require_length)
        scalar = adapt(element_type, argument_type)
        return scalar and scalar.compose(lambda element: [element] * self.length)

    def _allocate_array(self) -> Native:
        if self.pointer_type.simple_name != "LongOptional":
            return own(self.pointer_type.jpype_class(JLong(self.length)))
        # LongOptional(long) takes a value, not a count.
        vector = own(J.LongOptionalVector(JLong(self.length)))
        return borrow(vector.front(), vector)

    def _require_length(self, elements: Sequence[Any]) -> Sequence[Any]:
        if len(elements) != self.length:
            raise ConversionError(f"expected {self.length} numbers, got {len(elements)}", BridgeValueError)
        return elements

    def _copy_elements(self, pointer: Native) -> Elements:
        if pointer.isNull():
            raise ConversionError(f"expected {self.length} numbers, got a null pointer", BridgeValueError)
        # A pointer that C++ returned has no known limit.
        count = int(pointer.limit() - pointer.position()) if pointer.capacity() else self.length
        if count == 1 and not self.pointer_type.name.startswith(JAVACPP):
            return [pointer] * self.length
        self._require_length(range(count))
        return FixedArray.read(self, pointer)


class _Tuple(FixedArray):
    def read(self, pointer: Native) -> Elements:
        return _reorder_tuple(super().read(pointer))

    def write(self, pointer: Native, elements: Elements) -> Native:
        return super().write(pointer, _reorder_tuple(elements))

    def to_python(self, values: list[Any]) -> Any:
        return tuple(values)


class _Complex(FixedArray):
    def to_python(self, values: list[Any]) -> Any:
        return complex(*values)

    def adapt_elements(self, argument_type: ArgumentType, adapt: Adapt) -> Adapter | None:
        if argument_type.name in ("complex", "float", "int"):
            return Adapter(NEAR, lambda number: [JDouble(float(number.real)), JDouble(float(number.imag))])
        return (
            super().adapt_elements(argument_type, adapt)
            if _is_instance(argument_type, self.pointer_type)
            else None
        )


@dataclass(frozen=True)
class _OptionalArray(FixedArray):
    """The presets have one class, an optional array of length 1, for optional arrays of every length.

    In libstdc++, libc++ and MSVC's library an optional's flag follows its value. So that class describes the
    last element and the flag, and must never be applied to the first element of a longer array.
    """

    optional_type: JavaType

    def read(self, pointer: Native) -> Elements:
        first = self.pointer_type.jpype_class(pointer)
        return super().read(first) if self._view_last_element(first).has_value() else None

    def write(self, pointer: Native, elements: Elements) -> Native:
        first = self.pointer_type.jpype_class(pointer)
        last = self._view_last_element(first)
        if elements is None:
            last.reset()
        else:
            super().write(first, elements)
            # Assigning the last element sets the flag.
            value = own(self.pointer_type.jpype_class(JLong(1)))
            value.put(JLong(0), elements[-1])
            last.put(value)
        return pointer

    def adapt_elements(self, argument_type: ArgumentType, adapt: Adapt) -> Adapter | None:
        if argument_type == NONE:
            return Adapter(EXACT, lambda _: None)
        if _is_instance(argument_type, self.optional_type):
            return Adapter(EXACT, lambda value: self._expand_optional(_unwrap_pointer(value)))
        return super().adapt_elements(argument_type, adapt)

    def _expand_optional(self, optional: Native) -> Elements:
        return [optional.get().get()] * self.length if optional.has_value() else None

    def _view_last_element(self, first: Native) -> Native:
        # As a LongPointer or DoublePointer, the argument would select the constructor that copies a value.
        return self.optional_type.jpype_class(J.Pointer @ first.getPointer(JLong(self.length - 1)))


@lru_cache(maxsize=4096)
def find_fixed_array(java_type: JavaType) -> FixedArray | None:
    """Return the array that a parameter or result of `java_type` points to, if its cast names one."""
    if not java_type.cast or not java_type.is_native or "StdVector" in java_type.annotations:
        return None
    cast = java_type.cast.removeprefix("const ").replace(" ", "")
    if match := _EXPANDING_ARRAY.fullmatch(cast):
        return FixedArray(java_type, int(match[1]) * int(match[2] or 1))
    if match := _STD_ARRAY.fullmatch(cast):
        return FixedArray(java_type, int(match[1]) if match[1].isdigit() else _read_constant(match[1]))
    if (match := _OPTIONAL_ARRAY.fullmatch(cast)) and java_type.simple_name in _ELEMENT_POINTERS:
        pointer_type = JavaType.from_reflection(
            find_class(JAVACPP + _ELEMENT_POINTERS[java_type.simple_name])
        )
        return _OptionalArray(pointer_type, int(match[1]), java_type)
    if _HOMOGENEOUS_PAIR.fullmatch(cast) and not java_type.simple_name.startswith("T_"):
        return _Tuple(java_type, 2)
    return _Complex(java_type, 2) if _COMPLEX.fullmatch(cast) else None


def _read_constant(name: str) -> int:
    (getter,) = get_class_info(find_class(FUNCTIONS)).get_methods(name)
    return int(create_invoker(getter)())


def _is_instance(argument_type: ArgumentType, java_type: JavaType) -> bool:
    java_classes = (
        facade_mapping.list_java_classes(argument_type.detail) if argument_type.name == "object" else ()
    )
    return any(java_type.cls.isAssignableFrom(cls) for cls, _ in java_classes)


def _unwrap_pointer(value: Any) -> Native:
    return facade_mapping.list_java_classes(type(value))[0][1](value)


def _reorder_tuple(elements: Elements) -> Elements:
    """Convert between a `std::tuple`'s order and its order in memory."""
    return elements[::-1] if elements and _are_tuples_reversed() else elements


@cache
def _are_tuples_reversed() -> bool:
    """Return whether a `std::tuple` stores its last element first, using Adam's betas (0.9, 0.999).

    libstdc++ and MSVC's library do; libc++ does not.
    """
    options = own(J.AdamOptions())
    betas = options.betas()
    return bool(betas.get(JLong(0)) > betas.get(JLong(1)))
