"""A Java method or constructor with all its overloads, as a Python callable."""

import keyword
from collections.abc import Callable, Sequence
from functools import cached_property
from types import MethodType
from typing import Any

import jpype

from bridge.core.base.conversion_error import ConversionError
from bridge.core.dispatch.argument_types import ArgumentType, classify_class, classify_value
from bridge.core.dispatch.dispatch_cache import Plan, create_dispatcher
from bridge.errors import BridgeTypeError
from bridge.interop import overloads
from bridge.interop.call_builder import build_plan
from bridge.interop.exceptions import translate_java_exception
from bridge.interop.fixed_arrays import FixedArray, find_fixed_array
from bridge.interop.parameters import adapt_for_binding
from bridge.interop.reflection import JAVACPP, PRESETS, JavaClassInfo, Member, get_class_info, to_python_name
from bridge.runtime.handles import borrow
from bridge.runtime.threads import guarded


class JavaFunction:
    def __init__(self, owner: JavaClassInfo, name: str, *, bound: bool = False) -> None:
        """Select the method `name` of `owner`, or the constructor if `name` is empty.

        With `bound`, the first argument is always the receiver.
        """
        self._owner, self._name, self._is_bound = owner, name, bound
        self.__name__ = name or owner.type.simple_name
        self.__qualname__ = f"{owner.type.simple_name}.{name}" if name else self.__name__

    def __get__(self, instance: object, cls: type) -> Any:
        if self._bound is None:
            # Looking up a staticmethod is faster than calling this descriptor.
            for name in [
                name for name in (self._name, to_python_name(self._name)) if vars(cls).get(name) is self
            ]:
                setattr(cls, name, staticmethod(self.function))
            return self.function
        return self.function if instance is None else MethodType(self._bound.function, instance)

    @cached_property
    def function(self) -> Callable[..., Any]:
        call = create_dispatcher(self._select_plan, classify_value, classify_class)
        call.__name__, call.__qualname__, call.__doc__ = self.__name__, self.__qualname__, self.__doc__
        call.__module__ = self._owner.name.rpartition(".")[0]
        return call

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        return "\n".join(member.signature for member in self._members)

    @cached_property
    def _members(self) -> list[Member]:
        if not self._name:
            return self._owner.constructors
        return [
            member
            for member in self._owner.get_methods(self._name)
            if member.has_receiver or not self._is_bound
        ]

    @cached_property
    def _bound(self) -> JavaFunction | None:
        has_instance_overload = any(member.has_receiver for member in self._members)
        return JavaFunction(self._owner, self._name, bound=True) if has_instance_overload else None

    @guarded
    def _select_plan(self, args: Sequence[object], keywords: Sequence[str]) -> Plan:
        if keywords:
            raise BridgeTypeError(
                f"{self.__qualname__}() got keyword {keywords[0]!r}, but Java arguments are positional; "
                "pass it by position, or call an operator through bridge.ops"
            )
        argument_types = list(map(classify_value, args))
        name, owner, receiver_count = self.__qualname__, self._owner.type, int(self._is_bound)
        if not self._members:
            raise BridgeTypeError(f"{self._owner.name} is abstract or has no public constructor")
        try:
            match = overloads.find_best_match(name, self._members, owner, argument_types)
            if match is not None:
                return build_plan(name, match, owner, receiver_count)
            if (
                self._is_bound
                and len(argument_types) == 2
                and (setter := self._build_setter_plan(argument_types[1]))
            ):
                return setter
            raise overloads.build_no_match_error(name, self._members, owner, argument_types, receiver_count)
        except jpype.JException as exception:
            raise translate_java_exception(exception) from exception

    def _build_setter_plan(self, argument_type: ArgumentType) -> Plan | None:
        """Build a setter such as `options.momentum(0.9)` from the Java getter, which returns a reference."""
        is_options = self._owner.name.startswith(PRESETS) and "Options" in self._owner.name
        getter = self._owner.find_method(self._name) if is_options else None
        if getter is None or not getter.result.is_mutable_reference:
            return None
        # JPype appends an underscore to a Python keyword, such as `lambda`.
        field, name = getter.result, self._name + "_" * keyword.iskeyword(self._name)
        array = find_fixed_array(field)
        if array is None and field.name.startswith(JAVACPP):
            # For a string, JavaCPP returns a pointer to a copy of the characters.
            if "StdString" in field.annotations or not get_class_info(field.cls).find_method("get", "long"):
                return None
            array = FixedArray(field, 1)
        if array is not None:
            elements = array.adapt_elements(argument_type, adapt_for_binding)
            if elements is None:
                return None

            def write_field(reference: Any, value: object) -> None:
                array.write(reference, elements.convert(value))
        else:
            write_field = JavaFunction(get_class_info(field.cls), "put", bound=True).function

        @guarded
        def set_option(args: Sequence[Any]) -> Any:
            options, value = args
            try:
                write_field(borrow(getattr(options.raw, name)(), options.raw), value)
            except ConversionError as error:
                raise error.to_bridge_error(f"{self.__qualname__}() argument 1") from None
            return options

        return set_option
