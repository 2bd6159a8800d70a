"""Changes to the attributes and constants of a class that keep its instances and methods valid."""

import re
from collections.abc import Iterable

from bridge.core.base.equality import require_instance
from bridge.core.base.native_calls import list_functions
from bridge.core.codecs import factory, ivalue_traversal
from bridge.core.codecs.codec import get_annotation
from bridge.core.objects import class_metadata, method_compiler
from bridge.core.objects.class_members import ClassMembers
from bridge.core.types.type import (
    Type,
    TypeLike,
    get_compilation_unit,
    is_cpp_class,
    iter_named_types,
    to_type_pointer,
)
from bridge.core.values.ivalue import IValue
from bridge.errors import BridgeTypeError, BridgeValueError, FixedTypeError
from bridge.runtime.classes import Native
from bridge.runtime.handles import own
from bridge.runtime.strings import to_native_string
from bridge.runtime.threads import exclusive


class ClassChanges(ClassMembers):
    """The preconditions that all changes to a class share."""

    __slots__ = ()

    def check_name_is_free(self, name: str) -> None:
        """Raise ValueError if `name` is not a valid member name, or a member already has it."""
        require_instance(name, str, "a name")
        if not re.fullmatch(r"\w+", name, re.ASCII):
            raise BridgeValueError(f"invalid member name {name!r}: expected ASCII letters, digits and '_'")
        members: dict[str, Iterable[str]] = {
            "an attribute": self.attributes,
            "a constant": self.constants,
            "a method": self.methods,
            "a static method": self.static_methods,
            "a property": self.properties,
            "a hook": self.hooks,
        }
        for noun, names in members.items():
            if name in names:
                raise BridgeValueError(f"{self} already has {noun} named {name!r}; choose another name")

    def _require_original(self, action: str) -> None:
        if self._get_metadata().is_variant:
            raise FixedTypeError(
                f"cannot {action}: this variant of {self} is read-only; use the original class"
            )
        if is_cpp_class(self._get_type_pointer()):
            raise FixedTypeError(f"cannot {action}: {self} is a C++ class")
        if self.raw.referenceCount() < 0:
            raise FixedTypeError(
                f"cannot {action}: {self} is not registered in its compilation unit; use an instance's `type`"
            )

    def _require_mutable_layout(self, action: str) -> None:
        self._require_original(action)
        if reason := self._get_metadata().fixed_reason:
            raise FixedTypeError(
                f"cannot {action}: the attributes of {self} are fixed, because {reason}; "
                "create a new ClassType"
            )

    def _require_unused(self, action: str, name: str, *operators: str) -> None:
        metadata, unit = self._get_metadata(), self._get_unit()
        live_addresses = {int(method.raw.address()) for method in metadata.live_methods}
        unreachable = metadata.removed - live_addresses
        functions = [
            f
            for owner in (unit, *metadata.auxiliary_units)
            for f in list_functions(own(owner.get_functions()))
        ]
        reachable = [f for f in functions if f is not None and int(f.address()) not in unreachable]
        if user := method_compiler.find_member_user(reachable, operators, name):
            raise FixedTypeError(
                f"cannot {action}: {user}() uses it; remove that method and release its references first"
            )

    def _check_embedding(self, pointer: Native) -> None:
        for other in _find_class_types(pointer):
            # Longer cycles are impossible, since a class is fixed once another class contains it.
            if other.get().equals(self.raw):
                raise BridgeValueError(f"{self} cannot contain itself, which libtorch does not support")
            if class_metadata.registry.get_metadata(other).is_variant:
                raise FixedTypeError(
                    f"this variant of {get_annotation(other)} is read-only; use the original class"
                )

    def _add_dependency(self, unit: Native | None) -> None:
        if unit is not None and unit.address() != self._get_unit().address():
            self._get_metadata().units[int(unit.address())] = unit


class AttributeChanges(ClassChanges):
    __slots__ = ()

    @exclusive
    def add_attribute(
        self,
        name: str,
        type: TypeLike,
        *,
        parameter: bool = False,
        buffer: bool = False,
        exist_ok: bool = False,
    ) -> int:
        """Add an attribute, and return its slot index.

        Args:
            name: The attribute's name.
            type: Its type, as a `Type`, an annotation or a Python type.
            parameter: Whether it is a parameter. Only for a module class.
            buffer: Whether it is a buffer. Only for a module class.
            exist_ok: Accept an existing attribute `name` that has the same `parameter` and `buffer` flags and
                whose type is `type` or a supertype.

        Raises:
            FixedTypeError: The attributes of the class are fixed.
            BridgeValueError: `name` is invalid or in use, the flags are invalid, or `type` contains this
                class.
            BridgeTypeError: `type` is incompatible with the flags or with the existing attribute.
        """
        for option in (parameter, buffer, exist_ok):
            require_instance(option, bool, "True or False for parameter, buffer and exist_ok")
        pointer = to_type_pointer(type)
        if exist_ok and name in self.attributes:
            flags = name in self.parameters, name in self.buffers
            if flags != (parameter, buffer) or not Type(type) <= self.attributes[name]:
                raise BridgeTypeError(
                    f"{self} has {name!r} as {self.attributes[name]}, with (parameter, buffer) = {flags}, "
                    f"which is incompatible with {get_annotation(pointer)} with {(parameter, buffer)}"
                )
            return self.attributes.slot(name)
        self.check_name_is_free(name)
        self._require_mutable_layout(f"add {name!r}")
        if parameter or buffer:
            self._check_tensor_attribute(name, pointer, is_both=parameter and buffer)
        self._check_embedding(pointer)
        slot = self.raw.addAttribute(to_native_string(name), pointer, parameter, buffer)
        self._record_embedding(pointer)
        return int(slot)

    def add_parameter(self, name: str, type: TypeLike = "Tensor") -> int:
        """Call `add_attribute(name, type, parameter=True)`, and return the slot index."""
        return self.add_attribute(name, type, parameter=True)

    def add_buffer(self, name: str, type: TypeLike = "Tensor") -> int:
        """Call `add_attribute(name, type, buffer=True)`, and return the slot index."""
        return self.add_attribute(name, type, buffer=True)

    def _check_tensor_attribute(self, name: str, pointer: Native, *, is_both: bool) -> None:
        if is_both or not self.is_module:
            raise BridgeValueError(
                f"invalid flags for {name!r}: parameter and buffer are mutually exclusive, "
                "and require a class with module=True"
            )
        kind = factory.get_type_kind(pointer)
        may_be_tensor = kind != "AnyType" and Type("Tensor") <= Type._adopt(pointer)
        if kind != "NoneType" and not may_be_tensor:
            raise BridgeTypeError(
                f"{name!r} is a parameter or buffer, so it must be a Tensor or Optional[Tensor], "
                f"not {get_annotation(pointer)}"
            )

    def _record_embedding(self, pointer: Native) -> None:
        for other in _find_class_types(pointer):
            metadata = class_metadata.registry.get_metadata(other)
            metadata.fix_layout(f"{self} has an attribute of this type")
            metadata.is_embedded = True
        for named in iter_named_types(pointer):
            self._add_dependency(get_compilation_unit(named))

    @exclusive
    def remove_attribute(self, name: str) -> None:
        """Remove the attribute `name`. The slot index of each later attribute decreases by one.

        Raises:
            BridgeKeyError: There is no such attribute.
            FixedTypeError: The attributes are fixed, or a method uses this one.
        """
        self._require_changeable(name, f"remove {name!r}")
        self.raw.unsafeRemoveAttribute(to_native_string(name))

    @exclusive
    def change_attribute_type(self, name: str, type: TypeLike) -> None:
        """Change the type of the attribute `name` to `type`.

        Raises:
            BridgeKeyError: There is no such attribute.
            FixedTypeError: The attributes are fixed, or a method uses this one.
            BridgeValueError: The attribute is a parameter or buffer, or `type` contains this class.
        """
        pointer = to_type_pointer(type)
        self._require_changeable(name, f"change {name!r}")
        if name in self.parameters + self.buffers:
            raise BridgeValueError(f"{name!r} is a parameter or buffer; remove it and add it again")
        self._check_embedding(pointer)
        self.raw.unsafeChangeAttributeType(to_native_string(name), pointer)
        self._record_embedding(pointer)

    def _require_changeable(self, name: str, action: str) -> None:
        self.attributes._require_name(name)
        self._require_mutable_layout(action)
        self._require_unused(action, name, "GetAttr", "SetAttr")

    @exclusive
    def add_constant(self, name: str, value: object) -> int:
        """Add a copy of `value` as the constant `name`, and return its slot index.

        Raises:
            BridgeValueError: `name` is invalid or in use.
            BridgeTypeError: `value` contains an object or enum.
        """
        self.check_name_is_free(name)
        self._require_original(f"add {name!r}")
        converted = IValue(value)
        ivalue_traversal.require_acyclic(converted.raw)
        # An object could reference this class, and libtorch cannot load a module with an enum constant.
        kinds = factory.infer_native_codec(converted.raw).descriptor.kinds
        if "Enum" in kinds or any(
            item.isObject() for item in ivalue_traversal.iter_descendants(converted.raw)
        ):
            raise BridgeTypeError(
                f"constant {name!r} cannot contain an object or enum; use an attribute instead"
            )
        return int(self.raw.addConstant(to_native_string(name), converted.deepcopy().raw))

    @exclusive
    def remove_constant(self, name: str) -> None:
        """Remove the constant `name`. The slot index of each later constant decreases by one.

        Code that is already compiled keeps the value.

        Raises:
            BridgeKeyError: There is no such constant.
        """
        self.constants._require_name(name)
        self._require_original(f"remove {name!r}")
        self.raw.unsafeRemoveConstant(to_native_string(name))


def _find_class_types(pointer: Native) -> list[Native]:
    return [named for named in iter_named_types(pointer) if factory.get_type_kind(named) == "ClassType"]
