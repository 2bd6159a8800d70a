"""The base class of every wrapper of a native object."""

from typing import NoReturn, Self

from bridge.errors import BridgeTypeError, ClosedError
from bridge.runtime.classes import Native


class Facade:
    """A wrapper that owns one native object.

    `close()`, the end of a `with` block, or the loss of the last reference releases the object.
    """

    __slots__ = ("__weakref__", "_pointer")
    _pointer: Native

    @classmethod
    def _adopt(cls, pointer: Native) -> Self:
        """Wrap `pointer`, which must come from `own` or `borrow`."""
        facade = object.__new__(cls)
        facade._pointer = pointer
        return facade

    @property
    def raw(self) -> Native:
        """The JPype object. A reference to it keeps the native memory alive. Calls on it are unchecked.

        Raises:
            ClosedError: The facade was closed.
        """
        pointer = self._pointer
        if pointer is None:
            raise ClosedError(f"this {type(self).__name__} was closed; use it before close(), or copy it")
        return pointer

    @property
    def closed(self) -> bool:
        """Whether `close()` was called."""
        return self._pointer is None

    def close(self) -> None:
        """Release the native object. Values obtained from it remain valid."""
        self._pointer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _to_ivalue(self) -> Native | None:
        """Return an owned IValue that references this object, or None if no IValue can."""
        return None

    def _describe(self) -> str:
        """Return the `repr` of an open facade."""
        return f"<{type(self).__name__}>"

    def __repr__(self) -> str:
        try:
            return self._describe()
        except ClosedError:
            return f"<closed {type(self).__name__}>"

    def __reduce__(self) -> str | tuple[object, ...]:
        self._reject_pickling()

    def _reject_pickling(self) -> NoReturn:
        raise BridgeTypeError(f"{self!r} is process-local and cannot be pickled or copied")
