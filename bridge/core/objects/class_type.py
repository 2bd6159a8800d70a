"""The type of a script class or module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bridge.core.base.equality import require_instance
from bridge.core.base.native_calls import build_vector, to_qualified_name
from bridge.core.codecs import factory
from bridge.core.codecs.codec import get_annotation
from bridge.core.objects.class_attributes import AttributeChanges
from bridge.core.objects.class_methods import MethodChanges
from bridge.core.types.named import qualify_type_name
from bridge.core.types.type import Type, TypeLike, get_compilation_unit, iter_named_types, to_type_pointers
from bridge.errors import BridgeTypeError, BridgeValueError
from bridge.facade_registry import facades
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.strings import to_native_string
from bridge.runtime.threads import exclusive, guarded
from bridge.schema.signatures import DEFAULT, Argument, Schema

if TYPE_CHECKING:
    from bridge.core.objects.script_object import Object


class ClassType(AttributeChanges, MethodChanges):
    """The type of a script class or module. Calling it creates an instance.

    Its attributes can change until it is instantiated or used in another class. Those of a loaded class never
    can. Equality is identity: two classes with the same name are not equal.

    Args:
        name: The qualified name. A name without a dot goes into the package `__torch__`.
        module: Whether the instances are modules.
        doc: The docstring.
        unresolved: The names of Python class attributes that scripting omitted.
    """

    __slots__ = ()

    @guarded
    def __init__(
        self, name: str, *, module: bool = False, doc: str = "", unresolved: Sequence[str] = ()
    ) -> None:
        require_instance(module, bool, "True or False for module")
        require_instance(doc, str, "a str for doc")
        require_instance(unresolved, list | tuple, "a list of names for unresolved")
        for attribute_name in unresolved:
            require_instance(attribute_name, str, "a name in unresolved")
        unit = own(J.CompilationUnit())
        created = J.ClassType.create(
            own(J.QualifiedNameOptional(to_qualified_name(qualify_type_name(name)))),
            unit,
            module,
            to_native_string(doc),
            build_vector(J.StringVector(), map(to_native_string, unresolved)),
        )
        unit.register_type(own(created))
        self._pointer = self._from_class_type(created).raw
        self._get_metadata().fixed_reason = ""

    @guarded
    def __call__(self, /, *args: object, **kwargs: object) -> Object:
        """Return a new instance. The arguments go to `__init__`, or else are the attribute values.

        Raises:
            BridgeTypeError: The arguments do not match.
            BridgeValueError: `__init__` did not assign an attribute.
            FixedTypeError: The class is a variant or a C++ class.
        """
        self._require_original("create an instance")
        if "__init__" not in self.methods:
            return self._create_instance(self._bind_attribute_values(args, kwargs))
        instance = self._create_instance([])
        instance.methods["__init__"](*args, **kwargs)
        slots = own(instance.raw._ivalue())
        for slot, (name, declared) in enumerate(self.attributes.items()):
            if not factory.get_codec(declared._get_type_pointer()).matches_type(slots.getSlot(slot)):
                raise BridgeValueError(f"__init__ of {self} did not assign attribute {name!r}")
        return instance

    def _bind_attribute_values(self, args: Sequence[object], kwargs: dict[str, object]) -> list[Native]:
        none = Type("None")
        attributes = {
            name: (factory.get_codec(declared._get_type_pointer()), none <= declared)
            for name, declared in self.attributes.items()
        }
        arguments = tuple(
            Argument(name, codec.descriptor, optional) for name, (codec, optional) in attributes.items()
        )
        text = f"{self}({', '.join(f'{argument.type} {argument.name}' for argument in arguments)})"
        values = Schema(self.name, arguments, (self.name,), text).bind(args, kwargs)
        return [
            codec.convert(None if value is DEFAULT else value, f"attribute {name!r}")
            for (name, (codec, _)), value in zip(attributes.items(), values, strict=True)
        ]

    def _create_instance(self, values: Sequence[Native]) -> Object:
        self._get_metadata().fix_layout("it has been instantiated")
        slots = own(own(J.JitObject(self._get_unit(), self.raw))._ivalue())
        for slot, value in enumerate(values):
            slots.setSlot(slot, value)
        instance: Object = facades.wrap_object(own(J.IValue(slots)))
        return instance

    @exclusive
    def refine(self, parts: Sequence[TypeLike]) -> ClassType:
        """Return a variant whose attribute types are `parts`, which are subtypes of the current ones.

        A variant equals its original and shares its methods. It cannot be changed or instantiated.

        Raises:
            BridgeValueError: `parts` does not have one type per attribute.
            BridgeTypeError: A type in `parts` is not a subtype.
        """
        return self._register_variant(
            ClassType._from_class_type(
                own(self.raw.refine(self._convert_related_types(parts, is_subtype=True)))
            )
        )

    @exclusive
    def with_parts(self, parts: Sequence[TypeLike]) -> ClassType:
        """Return a variant like `refine`, but `parts` are supertypes. It has no parameters or buffers."""
        created = own(self.raw.createWithContained(self._convert_related_types(parts, is_subtype=False)))
        return self._register_variant(ClassType._from_type(created))

    def _convert_related_types(self, parts: Sequence[TypeLike], *, is_subtype: bool) -> Native:
        pointers, attributes = to_type_pointers(parts), dict(self.attributes)
        if len(pointers) != len(attributes):
            raise BridgeValueError(
                f"invalid parts: expected {len(attributes)} types for {self}, got {len(pointers)}"
            )
        for (name, current), pointer in zip(attributes.items(), pointers, strict=True):
            converted = Type._adopt(pointer)
            if not (converted <= current if is_subtype else current <= converted):
                relation = "subtype" if is_subtype else "supertype"
                raise BridgeTypeError(
                    f"attribute {name!r}: {get_annotation(pointer)} is not a {relation} of {current}"
                )
        return build_vector(J.TypeVector(), pointers)

    def _register_variant(self, variant: ClassType) -> ClassType:
        # libtorch treats a variant as its original, so their slots must stay identical.
        self._get_metadata().fix_layout("it has a variant")
        variant._get_metadata().is_variant = True
        for part in variant.parts:
            for named in iter_named_types(part._get_type_pointer()):
                variant._add_dependency(get_compilation_unit(named))
        return variant
