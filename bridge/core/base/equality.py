"""Equality, hashing, bool properties and argument type checks for facades."""

from typing import Any

from bridge.core.base.conversion_error import describe_value
from bridge.core.base.facade import Facade
from bridge.errors import BridgeTypeError
from bridge.runtime.threads import guarded


class Comparable(Facade):
    """A facade that is compared and hashed by `_get_equality_key()`.

    A closed instance equals only itself. The hash is cached, so that it can still be removed from a set.
    """

    __slots__ = ("_hash",)
    _hash: int

    def _get_equality_key(self) -> object:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        return self is other or (
            not self.closed and not other.closed and self._get_equality_key() == other._get_equality_key()
        )

    def __hash__(self) -> int:
        if not hasattr(self, "_hash"):
            self._hash = hash(self._get_equality_key())
        return self._hash


def create_bool_property(java_method: str, doc: str) -> Any:
    """Return a property that calls `java_method` on `raw`, with the docstring `doc`."""

    @guarded
    def get_flag(self: Facade) -> bool:
        return bool(getattr(self.raw, java_method)())

    return property(get_flag, doc=doc)


def require_instance(value: object, cls: Any, expected: str) -> None:
    """Raise BridgeTypeError unless `value` is an instance of `cls`, which `expected` describes."""
    if not isinstance(value, cls):
        raise BridgeTypeError(f"expected {expected}, got {describe_value(value)}")
