"""Enum, interface and named tuple types. Their module and class names are a storage format (pickle)."""

import math
import pickle
import re
import zipfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from bridge.core.base.conversion_error import describe_value
from bridge.core.base.equality import require_instance
from bridge.core.base.module_reader import read_module
from bridge.core.base.native_calls import build_vector, to_qualified_name
from bridge.core.base.source_validation import validate_source
from bridge.core.codecs import factory, unions
from bridge.core.codecs.named_tuples import get_field_names
from bridge.core.codecs.signature import Signature
from bridge.core.types.type import Type, TypeLike, find_in_unit, to_type_pointers
from bridge.errors import BridgeTypeError, BridgeValueError, CompileError, UnsupportedModelError
from bridge.formats.source_writer import format_block, quote
from bridge.formats.temporary import create_temporary_directory
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import borrow, own, own_cached
from bridge.runtime.strings import read_vector, to_bytes, to_native_string
from bridge.runtime.threads import guarded
from bridge.schema.signatures import Schema

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# A stateless module whose method signature makes libtorch import the declared type.
_HOLDER = """class Holder(Module):
  __parameters__ = []
  __buffers__ = []
  def hold(self: holder.Holder, value: {name}) -> int:
    return 0
"""
_HOLDER_PICKLE = b"\x80\x02cholder\nHolder\n)\x81}b."


class NamedType(Type):
    __slots__ = ()
    __match_args__ = ("name",)

    @property
    def name(self) -> str:
        """The qualified name, such as "__torch__.Color"."""
        self._get_type_pointer()
        return str(self)


class EnumType(NamedType):
    """A TorchScript enum type, such as `EnumType("Color", {"RED": 1})`.

    Args:
        name: The type name. A name without a dot is placed in the package `__torch__`.
        members: The values by member name: all ints, all floats or all strings.

    Raises:
        ValueError: A name is not an ASCII identifier, or `members` is empty or has mixed value types.
        TypeError: A value is not a 64-bit int, a finite float or a str.
    """

    __slots__ = ()

    @guarded
    def __init__(self, name: str, members: Mapping[str, int | float | str]) -> None:
        require_instance(members, Mapping, "a mapping of names to values")
        if len(set(map(type, members.values()))) != 1:
            raise BridgeValueError(
                f"invalid members of enum {name!r}: expected at least one, with values all of one type"
            )
        body = "".join(
            f"{_require_identifier(key)} = {_format_literal(value)}\n" for key, value in members.items()
        )
        self._pointer = _declare_type_once(qualify_type_name(name), "Enum", body)

    @property
    @guarded
    def members(self) -> dict[str, int | float | str]:
        """The values by member name."""
        codec = factory.get_codec(self.raw)
        assert isinstance(codec, unions.EnumCodec)
        return dict(codec.members)

    def __reduce__(self) -> tuple[object, ...]:
        return EnumType, (self.name, self.members)


class InterfaceType(NamedType):
    """A TorchScript interface: the methods that a class must implement.

    Args:
        name: The type name. A name without a dot is placed in the package `__torch__`.
        source: The method declarations, such as `"def area(self) -> float:\\n  pass"`.
        module: Whether only modules can implement the interface.

    Raises:
        ValueError: `name` is not a dotted ASCII identifier.
        CompileError: `source` does not compile.
    """

    __slots__ = ()

    @guarded
    def __init__(self, name: str, source: str, *, module: bool = False) -> None:
        require_instance(module, bool, "True or False for module")
        base = "ModuleInterface" if module else "Interface"
        self._pointer = _declare_type_once(
            qualify_type_name(name), base, validate_source(source).strip() + "\n"
        )

    @property
    @guarded
    def methods(self) -> dict[str, Schema]:
        """The schemas by method name."""
        pointer = self.raw
        schemas = read_vector(J.InterfaceType(pointer.get()).methods())
        return {schema.name: schema for schema in (Signature(s, bound=True).schema for s in schemas)}


class NamedTupleType(NamedType):
    """A named tuple type, such as `NamedTupleType("Span", {"start": "int", "end": "int"})`.

    Args:
        name: The type name. A name without a dot is placed in the package `__torch__`.
        fields: The types by field name, in order.

    Raises:
        ValueError: A name is not an ASCII identifier.
        CompileError: A field's annotation is invalid.
    """

    __slots__ = ()

    @guarded
    def __init__(self, name: str, fields: Mapping[str, TypeLike]) -> None:
        require_instance(fields, Mapping, "a mapping of names to types")
        types = to_type_pointers(list(fields.values()))
        tuple_type = J.TupleType.createNamed(
            own(J.QualifiedNameOptional(to_qualified_name(qualify_type_name(name)))),
            build_vector(
                J.StringVector(), [to_native_string(_require_identifier(field)) for field in fields]
            ),
            build_vector(J.TypeVector(), types),
        )
        self._pointer = self._adopt_with_units(own(J.TypePtr(own(tuple_type)))).raw

    @property
    @guarded
    def fields(self) -> dict[str, Type]:
        """The types by field name, in order."""
        return dict(zip(get_field_names(self.raw) or (), self.parts, strict=True))

    def with_parts(self, parts: Sequence[TypeLike]) -> NamedTupleType:
        """Return a named tuple type with the same names and the field types `parts`.

        Raises:
            ValueError: The length of `parts` differs from the field count.
        """
        require_instance(parts, list | tuple, "a list of types")
        if len(parts) != len(self.parts):
            raise BridgeValueError(
                f"invalid parts for {self}: expected {len(self.parts)} types, got {len(parts)}"
            )
        return NamedTupleType(self.name, dict(zip(self.fields, parts, strict=True)))

    def __reduce__(self) -> tuple[object, ...]:
        return NamedTupleType, (self.name, self.fields)


def qualify_type_name(name: str) -> str:
    """Return `name` with a package, without which a saved model that uses the type cannot be loaded."""
    require_instance(name, str, "a name such as 'geo.Point'")
    if not all(map(_IDENTIFIER.fullmatch, name.split("."))):
        raise BridgeValueError(f"invalid type name {name!r}: expected ASCII identifiers, such as 'geo.Point'")
    return name if "." in name else f"__torch__.{name}"


def _require_identifier(name: object) -> str:
    if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
        raise BridgeValueError(
            f"invalid member name: expected an ASCII identifier, got {describe_value(name)}"
        )
    return name


def _format_literal(value: object) -> str:
    if type(value) is str:
        return quote(value)
    if (type(value) is int and abs(value) < 2**63) or (type(value) is float and math.isfinite(value)):
        return repr(value)
    raise BridgeTypeError(
        f"invalid enum value: expected a 64-bit int, a finite float or a str, got {describe_value(value)}"
    )


@cache
def _declare_type_once(name: str, base: str, body: str) -> Native:
    """Return the cached TypePtr for a declaration.

    Enum types compare by identity, and libtorch never frees an interface, because its methods reference it.
    """
    declared = _declare_type(name, base, body)
    return borrow(own_cached(J.TypePtr(declared)), *declared._owners)


def _declare_type(name: str, base: str, body: str) -> Native:
    """Load the declaration from a generated archive: Java cannot construct an enum or interface type."""
    package, _, short_name = name.rpartition(".")
    files = {
        "version": b"3\n",
        "data.pkl": _HOLDER_PICKLE,
        "constants.pkl": pickle.dumps((), 2),
        "code/holder.py": _HOLDER.format(name=name).encode(),
    }
    source_path = f"code/{package.replace('.', '/')}.py"
    declaration = format_block(f"class {short_name}({base})", body.removesuffix("\n").split("\n"))
    files[source_path] = to_bytes(declaration) + files.get(source_path, b"")
    with create_temporary_directory() as directory:
        path = Path(directory, "type.pt")
        with zipfile.ZipFile(path, "w") as archive:
            for member, content in files.items():
                archive.writestr(f"type/{member}", content)
        try:
            holder = read_module(path, name)
        except UnsupportedModelError as error:
            raise CompileError(str(error)) from error.__cause__
    unit = own_cached(own(holder.type()).compilation_unit())
    return borrow(find_in_unit(unit, name), unit)
