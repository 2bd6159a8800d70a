"""Python representations of devices, named tuples and enums. They are picklable and need no JVM.

Pickles store the names `Device`, `_named_tuple` and `_enum_member` with this module: a storage format.
"""

import collections
import enum
import re
from functools import cache
from typing import Any, Self

from bridge.errors import BridgeValueError


class Device(str):
    """A `str` that is marshalled as a libtorch Device.

    Args:
        name: A device type with an optional index, such as "cpu" or "cuda:1".

    Raises:
        ValueError: `name` is malformed or its index exceeds 127.
    """

    __slots__ = ()

    def __new__(cls, name: str) -> Self:
        # libtorch stores the index in a signed byte, so a larger value would overflow.
        match = re.fullmatch(r"[a-z_]+(?::(0|[1-9][0-9]{0,2}))?", name) if isinstance(name, str) else None
        if match is None or int(match.group(1) or 0) > 127:
            raise BridgeValueError(f"invalid device {name!r}: expected a name such as 'cpu' or 'cuda:0'")
        return super().__new__(cls, name)

    @property
    def type(self) -> str:
        """The device type, such as "cuda"."""
        return self.partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        """The device index, or None if the name has none."""
        number = self.partition(":")[2]
        return int(number) if number else None

    def __repr__(self) -> str:
        return f"Device({str(self)!r})"


@cache
def get_named_tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    create_class: Any = collections.namedtuple
    tuple_class = create_class(name if name.isidentifier() else "Record", fields, rename=True)
    tuple_class.__reduce__ = lambda record: (_named_tuple, (name, fields, tuple(record)))
    return tuple_class


def _named_tuple(name: str, fields: tuple[str, ...], values: tuple[object, ...]) -> object:
    return get_named_tuple_class(name, fields)(*values)


class ScriptEnum(enum.Enum):
    """A TorchScript enum. Members equal those of any enum with the same class name, name and value."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, enum.Enum):
            return NotImplemented
        return _get_enum_key(self) == _get_enum_key(other)

    def __hash__(self) -> int:
        return hash(self._name_)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        members = tuple((name, member.value) for name, member in type(self).__members__.items())
        return _enum_member, (type(self).__name__, members, self._name_)


def _get_enum_key(member: enum.Enum) -> tuple[str, str, object]:
    return type(member).__name__, member._name_, member._value_


@cache
def get_enum_class(name: str, members: tuple[tuple[str, Any], ...]) -> Any:
    return ScriptEnum(name, members)  # type: ignore[call-arg]


def _enum_member(name: str, members: tuple[tuple[str, Any], ...], member: str) -> object:
    return get_enum_class(name, members)[member]
