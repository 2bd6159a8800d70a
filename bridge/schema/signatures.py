"""A function's signature as plain data, and the binding of a call's arguments to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bridge.errors import BridgeTypeError


class _Default:
    def __repr__(self) -> str:
        return "DEFAULT"


# The sentinel for an omitted argument that has a default.
DEFAULT = _Default()


@dataclass(frozen=True, slots=True)
class TypeDescriptor:
    """The structure of a TorchScript type, for code that has no JVM."""

    kind: str
    """List, Dict, Tuple, Optional, Union, Enum or Object; for any other type, its annotation."""
    annotation: str
    parts: tuple[TypeDescriptor, ...] = ()
    fields: tuple[str, ...] = ()
    """The names of a named tuple's items, or of an enum's members."""

    @property
    def kinds(self) -> set[str]:
        """The kinds of this type and of its parts at any depth."""
        return {self.kind}.union(*(part.kinds for part in self.parts))


@dataclass(frozen=True, slots=True)
class Argument:
    """One parameter of a `Schema`."""

    name: str
    descriptor: TypeDescriptor
    has_default: bool = False
    default: object = None
    keyword_only: bool = False
    written: bool = False
    """Whether the callee is declared to write to it."""

    @property
    def type(self) -> str:
        """The annotation, such as "Dict[str, Tensor]"."""
        return self.descriptor.annotation


@dataclass(frozen=True, slots=True, repr=False)
class Schema:
    """The parameters and result types of a method, without `self`. `str()` returns libtorch's notation."""

    name: str
    arguments: tuple[Argument, ...]
    returns: tuple[str, ...]
    text: str

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Schema {self.text}>"

    def bind(self, positional: Sequence[object], keywords: Mapping[str, object]) -> list[object]:
        """Return one value per parameter, in order, with DEFAULT for each omitted argument.

        Args:
            positional: The positional arguments of a call.
            keywords: Its keyword arguments.

        Raises:
            BridgeTypeError: An argument is missing, unknown or duplicated, or there are too many.
        """
        positional_count = sum(not argument.keyword_only for argument in self.arguments)
        if len(positional) > positional_count:
            raise self._create_binding_error(
                f"takes {positional_count} positional arguments but got {len(positional)}"
            )
        remaining = self.arguments[len(positional) :]
        for name in keywords:
            if not any(argument.name == name for argument in remaining):
                is_duplicate = any(argument.name == name for argument in self.arguments)
                raise self._create_binding_error(
                    f"got two values for {name!r}" if is_duplicate else f"has no argument {name!r}"
                )
        for argument in remaining:
            if not argument.has_default and argument.name not in keywords:
                raise self._create_binding_error(f"is missing argument {argument.name!r}")
        return [*positional, *(keywords.get(argument.name, DEFAULT) for argument in remaining)]

    def _create_binding_error(self, reason: str) -> BridgeTypeError:
        return BridgeTypeError(f"{self.name}() {reason}; its signature is {self.text}")
