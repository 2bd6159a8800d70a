"""Read access to the attributes, constants, methods, properties and hooks of a class."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

from bridge.core.base.equality import require_instance
from bridge.core.base.member_access import NamedMapping
from bridge.core.base.native_calls import list_function_names, to_qualified_name
from bridge.core.calls.compilation import CompilationUnit
from bridge.core.calls.method import Method
from bridge.core.codecs import factory
from bridge.core.codecs.codec import TensorMode, get_annotation
from bridge.core.objects.class_metadata import ClassMetadata, registry
from bridge.core.types.named import NamedType
from bridge.core.types.type import Type, get_compilation_unit, get_empty_unit, wrap_type
from bridge.core.values.numbers import require_int
from bridge.errors import BridgeIndexError, BridgeTypeError, BridgeValueError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import borrow, own
from bridge.runtime.strings import read_text, to_native_string
from bridge.runtime.threads import guarded


class Slots[V](NamedMapping[V]):
    """A mapping whose entries also have slot indices, consecutive from 0."""

    __slots__ = ()

    @guarded
    def __getitem__(self, name: str) -> V:
        # No other thread may remove it between the check and the read.
        return super().__getitem__(name)

    def __reduce__(self) -> NoReturn:
        raise BridgeTypeError(f"a class's {self._noun}s cannot be pickled or copied; use dict() or list()")

    def slot(self, name: str) -> int:
        """Return the slot index of `name`. Raise KeyError if there is no such entry."""
        self._require_name(name)
        return list(self).index(name)

    def find_slot(self, name: str) -> int | None:
        """Return the slot index of `name`, or None if there is no such entry."""
        return self.slot(name) if name in self else None

    def name_at(self, slot: int) -> str:
        """Return the name at index `slot`. Raise IndexError if it is out of range."""
        names = list(self)
        if not 0 <= require_int(slot, "slot") < len(names):
            raise BridgeIndexError(f"{self._noun} slot {slot} is out of range for {len(names)} entries")
        return names[slot]

    def at(self, slot: int) -> V:
        """Return the value at index `slot`. Raise IndexError if it is out of range."""
        return self[self.name_at(slot)]


class Property(NamedTuple):
    """A property of a class. `setter` is None if it is read-only."""

    name: str
    getter: Method
    setter: Method | None


class ClassMembers(NamedType):
    """The members of a class, as live mappings. The methods are unbound: they take the instance first."""

    __slots__ = ()
    KIND: ClassVar[str] = "Class"

    @classmethod
    def _from_class_type(cls, class_type: Native) -> Self:
        """Wrap `class_type`, an owning Java ClassType."""
        return cls._wrap_with_unit(class_type, own(J.TypePtr(class_type)))

    @classmethod
    @guarded
    def _adopt(cls, pointer: Native) -> Self:
        if isinstance(pointer, J.TypePtr):
            return cls._from_type(pointer)
        if pointer.referenceCount() >= 0:
            return cls._from_class_type(pointer)
        # A cast owns nothing, and C++ would free the class if it took ownership of one.
        unit = pointer.compilation_unit()
        registered = (
            None if unit is None else own(unit).get_class(to_qualified_name(read_text(pointer.str())))
        )
        if registered is None or own(registered).address() != pointer.address():
            raise BridgeValueError("this ClassType is only borrowed; wrap the TypePtr that it came from")
        return cls._from_class_type(registered)

    @classmethod
    def _from_type(cls, pointer: Native) -> Self:
        """Wrap the TypePtr `pointer`. Only its unit, if that registers it, has an owning ClassType."""
        unit, cast = get_compilation_unit(pointer), J.ClassType(pointer.get())
        registered = None if unit is None else unit.get_class(to_qualified_name(get_annotation(pointer)))
        is_same = registered is not None and own(registered).address() == cast.address()
        return cls._wrap_with_unit(registered if is_same else cast, own(J.TypePtr(pointer)))

    @classmethod
    def _wrap_with_unit(cls, class_type: Native, pointer: Native) -> Self:
        # The unit owns the methods, so a reference to the class or its TypePtr must keep it alive.
        unit = get_compilation_unit(pointer)
        unit = get_empty_unit() if unit is None else unit
        facade = object.__new__(cls)
        facade._pointer = borrow(J.ClassType @ class_type, borrow(pointer, unit), unit, class_type)
        return facade

    def _get_type_pointer(self) -> Native:
        return self.raw._owners[0]

    def _get_unit(self) -> Native:
        return self.raw._owners[1]

    def _get_metadata(self) -> ClassMetadata:
        return registry.get_metadata(self._get_type_pointer())

    @property
    @guarded
    def doc(self) -> str:
        """The docstring of the class."""
        return read_text(self.raw.doc_string())

    @property
    def unit(self) -> CompilationUnit:
        """The compilation unit, which contains the class's code and the other types of the same model."""
        return CompilationUnit._adopt(self._get_unit())

    @guarded
    def is_unresolved(self, name: str) -> bool:
        """Return whether `name` is a Python class attribute that scripting omitted."""
        require_instance(name, str, "a name")
        return bool(self.raw.isUnresolvedClassAttribute(to_native_string(name)))

    @property
    def attributes(self) -> Slots[Type]:
        """The type of each attribute, parameters and buffers included."""
        return self._create_mapping(
            "attribute",
            lambda raw: [read_text(raw.getAttributeName(slot)) for slot in range(raw.numAttributes())],
            lambda raw, name: wrap_type(own(J.TypePtr(raw.getAttribute(name)))),
            lambda raw, name: raw.hasAttribute(name),
        )

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the attributes that are parameters."""
        return self._filter_attributes("is_parameter")

    @property
    def buffers(self) -> tuple[str, ...]:
        """The names of the attributes that are buffers."""
        return self._filter_attributes("is_buffer")

    @guarded
    def _filter_attributes(self, predicate_name: str) -> tuple[str, ...]:
        # libtorch asserts if the class is not a module.
        names = list(self.attributes) if self.is_module else []
        return tuple(name for slot, name in enumerate(names) if getattr(self.raw, predicate_name)(slot))

    @property
    def constants(self) -> Slots[Any]:
        """A copy of each constant's value."""
        return self._create_mapping(
            "constant",
            lambda raw: [read_text(raw.getConstantName(slot)) for slot in range(raw.numConstants())],
            lambda raw, name: factory.ANY.decode(own(raw.getConstant(name)), TensorMode.COPY),
            lambda raw, name: raw.hasConstant(name),
        )

    @property
    def methods(self) -> NamedMapping[Method]:
        """The unbound methods by name."""
        return self._map_functions("method", lambda raw: list_function_names(raw.methods()), "findMethod")

    @property
    def static_methods(self) -> NamedMapping[Method]:
        """The static methods by name."""
        return self._map_functions(
            "static method", lambda _: self._get_metadata().static_methods, "findStaticMethod"
        )

    @property
    def forward_hooks(self) -> NamedMapping[Method]:
        """The hooks that run after `forward` when the module is called, in order."""
        return self._map_functions(
            "hook", lambda raw: list_function_names(raw.getForwardHooks()), "findForwardHook"
        )

    @property
    def forward_pre_hooks(self) -> NamedMapping[Method]:
        """The hooks that run before `forward` when the module is called, in order."""
        return self._map_functions(
            "pre-hook", lambda raw: list_function_names(raw.getForwardPreHooks()), "findForwardPreHook"
        )

    @property
    def hooks(self) -> NamedMapping[Method]:
        """The forward pre-hooks, followed by the forward hooks."""
        return self._map_functions(
            "hook", lambda _: [*self.forward_pre_hooks, *self.forward_hooks], "findHook"
        )

    @property
    def properties(self) -> NamedMapping[Property]:
        """The properties by name."""
        return self._create_mapping(
            "property name",
            lambda _: self._get_metadata().list_properties(),
            self._read_property,
            lambda raw, name: own(raw.getProperty(name)).has_value(),
        )

    def _read_property(self, raw: Native, name: Native) -> Property:
        optional = own(raw.getProperty(name))
        entry = optional.get()
        setter = None if entry.setter() is None else self._get_method(entry.setter())
        return Property(read_text(entry.name()), self._get_method(entry.getter()), setter)

    def _map_functions(
        self, noun: str, names: Callable[[Native], Iterable[str]], finder: str
    ) -> NamedMapping[Method]:
        return self._create_mapping(
            noun,
            names,
            lambda raw, name: self._get_method(getattr(raw, finder)(name)),
            lambda raw, name: getattr(raw, finder)(name) is not None,
        )

    def _create_mapping[V](
        self,
        noun: str,
        names: Callable[[Native], Iterable[str]],
        read: Callable[[Native, Native], V],
        has: Callable[[Native, Native], bool],
    ) -> Slots[V]:
        return Slots(
            noun,
            guarded(lambda: list(names(self.raw))),
            lambda name: read(self.raw, to_native_string(name)),
            guarded(lambda name: bool(has(self.raw, to_native_string(name)))),
        )

    def _get_method(self, function: Native) -> Method:
        metadata, unit = self._get_metadata(), self._get_unit()
        method = Method(borrow(function, unit, *metadata.units.values()), unit)
        metadata.live_methods.add(method)
        return method
