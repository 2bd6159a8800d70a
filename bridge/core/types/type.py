"""TorchScript types."""

import builtins
import enum
import types
import typing
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Self, Union

from bridge.core.base.conversion_error import describe_value
from bridge.core.base.equality import Comparable, require_instance
from bridge.core.base.native_calls import to_qualified_name
from bridge.core.codecs import codec, factory
from bridge.core.codecs.named_tuples import get_field_names
from bridge.core.types import annotations
from bridge.errors import BridgeTypeError, BridgeValueError
from bridge.facade_registry import facades
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import borrow, own, own_cached
from bridge.runtime.threads import guarded

# An annotation string, a Python annotation, a Type or a Python enum class.
TypeLike = Union[str, "Type", builtins.type, types.GenericAlias, types.UnionType]

_GENERICS = {list: "List", dict: "Dict", tuple: "Tuple", Union: "Union", types.UnionType: "Union"}
_PYTHON_TYPES = {
    **{f"builtins.{name}": name for name in ("bool", "int", "float", "complex", "str", "NoneType")},
    **dict.fromkeys(("numpy.ndarray", "bridge.core.values.tensor.Tensor"), "Tensor"),
    "bridge.core.plain.Device": "Device",
    "typing.Any": "Any",
}

_COMPOSITES = ("List", "Dict", "Tuple", "Optional", "Union", "Future", "Await", "RRef")
_CPP_CLASSES = "__torch__.torch.classes."


# Pickles store the module and name of this class: they are a storage format.
class Type(Comparable):
    """A TorchScript type, such as `Type("Dict[str, List[int]]")`. `<=` tests subtyping.

    Args:
        annotation: A TorchScript annotation string, a Python annotation, a `Type` or a Python enum class.

    Raises:
        CompileError: `annotation` does not denote a TorchScript type.
        LimitError: `annotation` exceeds the length or nesting limit.
        TypeError: `annotation` has an unsupported Python type.
    """

    __slots__ = ()
    __match_args__ = ("kind", "parts")

    @guarded
    def __init__(self, annotation: TypeLike) -> None:
        self._pointer = to_type_pointer(annotation)

    @staticmethod
    @guarded
    def parse(annotation: str, *scope: Type) -> Type:
        """Return the type for `annotation`, which may refer to named types.

        Args:
            annotation: A TorchScript annotation string.
            scope: Types whose names are resolved, along with all other types of their compilation units.

        Raises:
            CompileError: `annotation` is malformed or contains an unknown name.
            LimitError: `annotation` exceeds the length or nesting limit.
        """
        require_instance(annotation, str, "a type such as 'List[int]'")
        for scope_type in scope:
            require_instance(scope_type, Type, "a Type, such as model.type")
        return wrap_type(annotations.parse_annotation(annotation, lambda name: _find_in_scope(name, scope)))

    def _get_type_pointer(self) -> Native:
        """Return the TypePtr, which retains the compilation units of the classes that it names."""
        return self.raw

    @property
    @guarded
    def kind(self) -> str:
        """The type kind, such as "Int", "Tensor", "List", "Optional", "Class", "Enum" or "Interface"."""
        return factory.get_type_kind(self._get_type_pointer()).removesuffix("Type")

    @property
    @guarded
    def parts(self) -> tuple[Type, ...]:
        """The contained types, such as a dict's key and value types or a class's attribute types."""
        return tuple(map(wrap_type, factory.get_contained_types(self._get_type_pointer())))

    @guarded
    def with_parts(self, parts: Sequence[TypeLike]) -> Type:
        """Return a type of the same kind whose contained types are `parts`.

        Raises:
            TypeError: This type is not composite.
            CompileError: The number of `parts` is invalid for this kind.
        """
        pointers = to_type_pointers(parts)
        if self.kind not in _COMPOSITES:
            raise BridgeTypeError(f"cannot replace the parts of {self}: it is not a composite type")
        return wrap_type(annotations.compose_type(self.kind, pointers))

    @property
    @guarded
    def is_union(self) -> bool:
        """Whether the type is a Union or an Optional."""
        pointer = self._get_type_pointer()
        return bool(pointer.get().isUnionType())

    @property
    @guarded
    def is_module(self) -> bool:
        """Whether the type is a module class or a module interface."""
        pointer = self._get_type_pointer()
        return bool(pointer.get().is_module())

    @property
    @guarded
    def requires_grad(self) -> bool:
        """Whether a value of this type may contain a tensor that requires gradients."""
        pointer = self._get_type_pointer()
        return bool(pointer.get().requires_grad())

    @property
    @guarded
    def has_free_variables(self) -> bool:
        """Whether the type contains a type variable, such as `t` in some operator schemas."""
        pointer = self._get_type_pointer()
        return bool(pointer.get().hasFreeVariables())

    @guarded
    def is_subtype_of(self, other: TypeLike) -> bool:
        """Return whether this type is a subtype of `other`.

        Lists and dicts are invariant, and int is not a subtype of float.
        """
        left, right = self._get_type_pointer(), to_type_pointer(other)
        return bool(left.get().isSubtypeOf(right.get()))

    def __le__(self, other: Type) -> bool:
        return self.is_subtype_of(other) if isinstance(other, Type) else NotImplemented

    def __lt__(self, other: Type) -> bool:
        return self <= other and not other <= self if isinstance(other, Type) else NotImplemented

    @guarded
    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Type):
            return NotImplemented
        if self.closed or other.closed:
            return self is other
        left, right = self._get_type_pointer(), other._get_type_pointer()
        return bool(left.get().equals(right.get()) and right.get().equals(left.get()))

    __hash__ = Comparable.__hash__

    def _get_equality_key(self) -> object:
        # Coarser than equality: `number` equals a Union, and the members of a Union are unordered.
        if self.kind in ("Union", "Optional", "Number"):
            return "Union"
        if self.kind in ("Class", "Enum"):
            return str(self)
        return self.kind, tuple(part._get_equality_key() for part in self.parts)

    @guarded
    def __str__(self) -> str:
        return repr(self) if self.closed else codec.get_annotation(self._get_type_pointer())

    @guarded
    def _describe(self) -> str:
        return f"{type(self).__name__}({codec.get_annotation(self._get_type_pointer())!r})"

    @guarded
    def __copy__(self) -> Type:
        """Return a new facade of the same type."""
        return wrap_type(own(J.TypePtr(self._get_type_pointer())))

    def __deepcopy__(self, memo: object) -> Type:
        return self.__copy__()

    @guarded
    def __reduce__(self) -> str | tuple[object, ...]:
        specific = self.__copy__()
        if type(specific) is not type(self):
            return specific.__reduce__()
        if self.kind in _COMPOSITES:
            return _compose, (self.kind, self.parts)
        if self.kind in ("Class", "Interface"):
            self._reject_pickling()
        return Type, (str(self),)

    @classmethod
    def _adopt_with_units(cls, pointer: Native) -> Self:
        """Wrap `pointer` in a facade that retains the compilation units of the types that it names."""
        return cls._adopt(_retain_units(pointer))


@guarded
def _compose(kind: str, parts: Sequence[Type]) -> Type:
    """Rebuild a pickled composite type. Pickles store this function's module and name."""
    return wrap_type(annotations.compose_type(kind, to_type_pointers(parts)))


def wrap_type(pointer: Native) -> Type:
    """Return the most specific facade for the owned TypePtr `pointer`."""
    kind = factory.get_type_kind(pointer)
    if kind in ("ClassType", "EnumType", "InterfaceType") or (
        kind == "TupleType" and get_field_names(pointer) is not None
    ):
        named_type: Type = facades.type_wrappers[kind](pointer)
        return named_type
    return Type._adopt_with_units(pointer)


def to_type_pointer(annotation: TypeLike) -> Native:
    """Return an owned TypePtr for `annotation`."""
    if isinstance(annotation, Type):
        return annotation._get_type_pointer()
    if isinstance(annotation, enum.EnumMeta):
        members: list[enum.Enum] = list(annotation)
        return facades.create_enum_type(
            annotation.__name__, {member.name: member.value for member in members}
        )._get_type_pointer()
    if (origin := typing.get_origin(annotation)) in _GENERICS:
        return annotations.compose_type(_GENERICS[origin], to_type_pointers(typing.get_args(annotation)))
    if isinstance(annotation, type):
        annotation = _PYTHON_TYPES.get(f"{annotation.__module__}.{annotation.__name__}", annotation)
    if not isinstance(annotation, str):
        raise BridgeTypeError(f"expected a type such as 'List[int]', got {describe_value(annotation)}")
    return annotations.parse_annotation(annotation)


def to_type_pointers(parts: Sequence[TypeLike]) -> list[Native]:
    require_instance(parts, list | tuple, "a list of types")
    return [to_type_pointer(part) for part in parts]


def get_annotation_codec(annotation: TypeLike) -> codec.Codec:
    return factory.get_codec(to_type_pointer(annotation))


def iter_named_types(pointer: Native) -> Iterator[Native]:
    """Yield the TypePtr of each class and enum that the annotation of `pointer` names."""
    if factory.get_type_kind(pointer) in ("ClassType", "EnumType"):
        yield pointer
    else:
        for part in factory.get_contained_types(pointer):
            yield from iter_named_types(part)


def get_compilation_unit(pointer: Native) -> Native | None:
    """Return the CompilationUnit of a class or enum, to which libtorch has only a weak reference."""
    is_class = factory.get_type_kind(pointer) == "ClassType"
    unit = (J.ClassType if is_class else J.EnumType)(pointer.get()).compilation_unit()
    if unit is not None:
        return own_cached(unit)
    if is_class and not is_cpp_class(pointer):
        raise BridgeValueError(
            f"the compilation unit of {codec.get_annotation(pointer)} was released; keep its model open"
        )
    return None


def is_cpp_class(pointer: Native) -> bool:
    return codec.get_annotation(pointer).startswith(_CPP_CLASSES)


@cache
def get_empty_unit() -> Native:
    """Return the placeholder unit for C++ classes, whose methods are never freed."""
    return own_cached(J.CompilationUnit())


def find_in_unit(unit: Native, name: str) -> Native | None:
    """Return an owned TypePtr for the class, enum, interface or named tuple `name` in `unit`, or None."""
    if not all(part.isidentifier() for part in name.split(".")):
        return None
    named_type = unit.get_type(to_qualified_name(name))
    return None if named_type is None else own(J.TypePtr(own(named_type)))


def _retain_units(pointer: Native) -> Native:
    return borrow(own(J.TypePtr(pointer)), *map(get_compilation_unit, iter_named_types(pointer)))


def _find_in_scope(name: str, scope: Sequence[Type]) -> Native | None:
    for scope_type in scope:
        if "[" not in name and name in (str(scope_type), str(scope_type).rpartition(".")[2]):
            return scope_type._get_type_pointer()
    units = [
        get_compilation_unit(pointer)
        for scope_type in scope
        for pointer in iter_named_types(scope_type._get_type_pointer())
    ]
    for unit in units:
        for candidate in (name, f"__torch__.{name}"):
            if unit is not None and (named_type := find_in_unit(unit, candidate)) is not None:
                return named_type
    return None
