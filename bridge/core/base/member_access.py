"""Dotted access to the `methods` and `attributes` of a script object, in this process or in a worker."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from bridge.errors import BridgeAttributeError, BridgeKeyError


class NamedMapping[V](Mapping[str, V]):
    """A read-only mapping backed by callbacks, whose KeyError lists the valid names.

    `noun` names an entry in error messages. The optional `has_name` tests membership without calling
    `list_names`, which would make iteration over the items quadratic.
    """

    __slots__ = ("_has_name", "_list_names", "_noun", "_read_value")

    def __init__(
        self,
        noun: str,
        list_names: Callable[[], Iterable[str]],
        read_value: Callable[[str], V],
        has_name: Callable[[str], bool] | None = None,
    ) -> None:
        self._noun, self._list_names, self._read_value, self._has_name = (
            noun,
            list_names,
            read_value,
            has_name,
        )

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (
            self._has_name(name) if self._has_name else name in self._list_names()
        )

    def __getitem__(self, name: str) -> V:
        self._require_name(name)
        return self._read_value(name)

    def _require_name(self, name: str) -> None:
        if name not in self:
            raise BridgeKeyError(f"no {self._noun} {name!r}; {self.format_names()}")

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._list_names()))

    def __len__(self) -> int:
        return len(list(self._list_names()))

    def format_names(self) -> str:
        names = list(self)
        listing = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
        return f"the {self._noun}s are {listing}" if names else f"there are no {self._noun}s"

    def __repr__(self) -> str:
        return f"<{self.format_names()}>"

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)


class Attributes(NamedMapping[Any]):
    """The attributes of an object. Assignment is type-checked, and the set of names is fixed."""

    __slots__ = ("_write_value",)

    def __init__(
        self,
        list_names: Callable[[], Iterable[str]],
        read_value: Callable[[str], Any],
        write_value: Callable[[str, Any], None],
    ) -> None:
        super().__init__("attribute", list_names, read_value)
        self._write_value = write_value

    def __setitem__(self, name: str, value: Any) -> None:
        self._require_name(name)
        self._write_value(name, value)


class Members:
    """A mixin that resolves `model.name` to a method or attribute, unless the class defines `name`."""

    __slots__ = ()

    @property
    def methods(self) -> NamedMapping[Any]:
        raise NotImplementedError

    @property
    def attributes(self) -> Attributes:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self), name) or (name.startswith("__") and name.endswith("__")):
            raise AttributeError(name)
        methods = self.methods
        if name in methods:
            return methods[name]
        attributes = self.attributes
        if name in attributes:
            return attributes[name]
        raise BridgeAttributeError(
            f"no method or attribute {name!r}; {methods.format_names()}; {attributes.format_names()}"
        )

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(type(self), name):
            object.__setattr__(self, name, value)
        elif name in self.attributes:
            self.attributes[name] = value
        else:
            raise BridgeAttributeError(f"no attribute {name!r}; {self.attributes.format_names()}")

    def __dir__(self) -> list[str]:
        if getattr(self, "closed", False):
            return list(super().__dir__())
        return sorted({*super().__dir__(), *self.methods, *self.attributes})
