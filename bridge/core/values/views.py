"""Views of libtorch's lists, dicts and tuples. A mutation is visible through every reference."""

import operator
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any, ClassVar, Self

from bridge.core.base.conversion_error import ConversionError, describe_value
from bridge.core.base.equality import require_instance
from bridge.core.codecs import bulk_transfer, containers, factory, ivalue_traversal
from bridge.core.codecs.codec import Codec, TensorMode
from bridge.core.values import ivalue_operations
from bridge.core.values.typed_value import TypedValue, wrap_by_reference
from bridge.errors import (
    BridgeAttributeError,
    BridgeIndexError,
    BridgeKeyError,
    BridgeTypeError,
    BridgeValueError,
)
from bridge.facade_registry import facades
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.threads import exclusive, guarded

# As in `bulk_transfer`, `str` is a placeholder for any item type.
_INSERT = """
def insert(items: List[str], index: int, item: str):
    items.insert(index, item)
"""
_DELETE = """
def delete(items: List[str], index: int):
    del items[index]
"""
_REPLACE_RANGE = """
def replace_range(items: List[str], start: int, count: int, replacements: List[str]):
    tail = items[start + count:]
    while len(items) > start:
        items.pop()
    torch.add_(items, replacements)
    torch.add_(items, tail)
"""


class View(TypedValue):
    """A container view, whose items are returned by reference: containers as views, tensors as `Tensor`s.

    `IValue.value` returns views, and `to_python()` copies one. The constructor raises TypeError.
    """

    __slots__ = ("_declared",)
    _ACCESSOR: ClassVar[str]

    def __init__(self) -> None:
        raise BridgeTypeError(f"cannot construct a {type(self).__name__} directly; use IValue(...).value")

    @classmethod
    @guarded
    def _adopt(cls, pointer: Native, declared: Codec = factory.ANY) -> Self:
        view = super()._adopt(pointer)
        view._declared = ivalue_traversal.resolve_codec(view._to_ivalue(), declared)
        return view

    @classmethod
    def _from_native(cls, native: Native, declared: Codec) -> Self:
        return cls._adopt(own(getattr(native, cls._ACCESSOR)()), declared)

    def _to_ivalue(self) -> Native:
        return own(J.IValue(self.raw))

    @guarded
    def __len__(self) -> int:
        return int(self.raw.size())

    @exclusive
    def __copy__(self) -> Self:
        """Return a shallow copy of the container."""
        return self._adopt(own(self.raw.copy()))

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (facades.create_ivalue(self), "value")

    def _describe(self) -> str:
        return f"<{type(self).__name__} of {self._declared.annotation}: {self._format_preview()}>"

    def _encode(self, codec: Codec, value: object, parameter_name: str) -> Native:
        native = codec.convert(value, parameter_name)
        if not ivalue_traversal.is_builtin(codec):
            ivalue_traversal.require_acyclic(native, self._to_ivalue())
        return native


class _SequenceView(View, Sequence[Any]):
    __slots__ = ()
    _BUILTIN: ClassVar[Any]

    def _get_item(self, item_index: int) -> Any:
        raise NotImplementedError

    @exclusive
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._BUILTIN(map(self._get_item, self._resolve_slice(index)))
        return self._get_item(self._normalize_index(index))

    def _normalize_index(self, index: Any) -> int:
        item_index, size = _to_index(index), len(self)
        if not -size <= item_index < size:
            raise BridgeIndexError(f"index {item_index} is out of range for {size} items")
        return item_index % size

    def _resolve_slice(self, index_slice: slice) -> range:
        start, stop, step = (
            n if n is None else _to_index(n) for n in (index_slice.start, index_slice.stop, index_slice.step)
        )
        if step == 0:
            raise BridgeValueError("slice step cannot be 0")
        return range(len(self))[start:stop:step]

    @exclusive
    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        """Return the first index of `value` from `start` to before `stop`, or raise ValueError."""
        for item_index in self._resolve_slice(slice(start, stop)):
            if (item := self._get_item(item_index)) is value or item == value:
                return item_index
        raise BridgeValueError(f"{describe_value(value)} is not in this {self._declared.annotation}")

    def __iter__(self) -> Iterator[Any]:
        items: Sequence[Any] = self[:]
        return iter(items)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self) | self._BUILTIN):
            return NotImplemented
        if self is other or self.closed or getattr(other, "closed", False):
            return self is other
        self._get_acyclic_ivalue()
        return bool(self._BUILTIN(self) == self._BUILTIN(other))


class TupleView(_SequenceView):
    """A view of a libtorch tuple. The fields of a named tuple are attributes."""

    __slots__ = ()
    _ACCESSOR, _BUILTIN = "toTuple", tuple
    _declared: containers.TupleCodec

    @property
    def fields(self) -> tuple[str, ...]:
        """The field names; empty for an unnamed tuple."""
        return self._declared.descriptor.fields

    def _get_item(self, item_index: int) -> Any:
        container = self.raw
        return wrap_by_reference(container.elements().at(item_index), self._declared.items[item_index])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self.fields:
            raise BridgeAttributeError(f"tuple has no field {name!r}")
        return self[self.fields.index(name)]

    def __hash__(self) -> int:
        self._get_acyclic_ivalue()
        return hash(tuple(self))

    def __copy__(self) -> Self:
        return self._adopt(self.raw, self._declared)


class ListView(_SequenceView, MutableSequence[Any]):
    """A mutable view of a libtorch list. Storing an item of another type raises TypeError."""

    __slots__ = ()
    _ACCESSOR, _BUILTIN = "toList", list
    _declared: containers.ListCodec

    def _get_item(self, item_index: int) -> Any:
        return wrap_by_reference(own(self.raw.get(item_index)), self._declared.item)

    @exclusive
    def __iter__(self) -> Iterator[Any]:
        if self._declared.item.descriptor.parts or not ivalue_traversal.is_builtin(self._declared):
            return super().__iter__()
        return iter(self._declared.decode(self._to_ivalue(), TensorMode.KEEP))

    def _encode_item(self, value: object) -> Native:
        return self._encode(self._declared.item, value, f"an item of {self._declared.annotation}")

    def _encode_items(self, values: Iterable[Any]) -> Native:
        require_instance(values, Iterable, "an iterable of items")
        return self._encode(self._declared, list(values), "items")

    @exclusive
    def __setitem__(self, index: int | slice, value: Any) -> None:
        if not isinstance(index, slice):
            item = self._encode_item(value)
            self.raw.set(self._normalize_index(index), item)
            return
        replacements, indices = self._encode_items(value), self._resolve_slice(index)
        if indices.step == 1:
            self._replace_range(indices, replacements)
            return
        new_items = list(ivalue_traversal.iter_items(replacements))
        if len(indices) != len(new_items):
            raise BridgeValueError(
                f"extended slice length mismatch: expected {len(indices)} items, got {len(new_items)}"
            )
        for item_index, item in zip(indices, new_items, strict=True):
            self.raw.set(item_index, item)

    @exclusive
    def __delitem__(self, index: int | slice) -> None:
        if not isinstance(index, slice):
            bulk_transfer.call_script(
                _DELETE, self._to_ivalue(), factory.ANY.build(self._normalize_index(index))
            )
            return
        deleted = self._resolve_slice(index)
        if deleted:
            container, span = self.raw, range(min(deleted), max(deleted) + 1)
            remaining = [own(container.get(item_index)) for item_index in span if item_index not in deleted]
            self._replace_range(span, ivalue_operations.build_list(remaining, self._declared.item.pointer))

    def _replace_range(self, indices: range, replacements: Native) -> None:
        start, count = map(factory.ANY.build, (indices.start, len(indices)))
        bulk_transfer.call_script(_REPLACE_RANGE, self._to_ivalue(), start, count, replacements)

    @exclusive
    def insert(self, index: int, value: Any) -> None:
        """Insert `value` before `index`. Raises TypeError if `value` does not have the item type."""
        item = self._encode_item(value)
        item_index = slice(_to_index(index), None).indices(len(self))[0]
        bulk_transfer.call_script(_INSERT, self._to_ivalue(), factory.ANY.build(item_index), item)

    @exclusive
    def append(self, value: Any) -> None:
        """Append `value`. Raises TypeError if it does not have the item type."""
        self.raw.push_back(self._encode_item(value))

    @exclusive
    def extend(self, values: Iterable[Any]) -> None:
        """Append all of `values`. If one has the wrong type, raise TypeError and append none."""
        self.raw.append(own(self._encode_items(values).toList()))

    @exclusive
    def pop(self, index: int = -1) -> Any:
        """Remove and return the item at `index`, or raise IndexError."""
        return super().pop(index)

    @exclusive
    def clear(self) -> None:
        self.raw.clear()


class DictView(View, MutableMapping[Any, Any]):
    """A mutable, insertion-ordered view of a libtorch dict.

    Storing a key or value of another type raises TypeError.
    """

    __slots__ = ()
    _ACCESSOR = "toGenericDict"
    _declared: containers.DictCodec

    def _require_key(self, key: object) -> Native:
        container = self.raw
        try:
            native = self._declared.key.encode(key)
        except ConversionError:
            native = None
        if native is None or not container.contains(native):
            raise BridgeKeyError(f"this {self._declared.annotation} has no key {describe_value(key)}")
        return native

    @exclusive
    def __getitem__(self, key: object) -> Any:
        return wrap_by_reference(own(self.raw.at(self._require_key(key))), self._declared.value)

    @exclusive
    def __setitem__(self, key: object, value: object) -> None:
        codec = self._declared
        keys = [codec.key.convert(key, f"a key of {codec.annotation}")]
        values = [self._encode(codec.value, value, f"a value of {codec.annotation}")]
        pair = (
            ivalue_operations.build_list(keys, codec.key.pointer),
            ivalue_operations.build_list(values, codec.value.pointer),
        )
        bulk_transfer.call_script(bulk_transfer.FILL_DICT, self._to_ivalue(), *pair)

    @exclusive
    def __delitem__(self, key: object) -> None:
        self.raw.erase(self._require_key(key))

    @exclusive
    def __iter__(self) -> Iterator[Any]:
        keys = bulk_transfer.call_script(bulk_transfer.DICT_KEYS, self._to_ivalue())
        return iter(self._declared.key.decode_column(keys, TensorMode.KEEP))

    @exclusive
    def popitem(self) -> tuple[Any, Any]:
        """Remove and return the first (key, value) pair, or raise KeyError if the dict is empty."""
        first = next(ivalue_traversal.iter_entries(self._to_ivalue()), None)
        if first is None:
            raise BridgeKeyError("popitem(): the dict is empty")
        self.raw.erase(first[0])
        return wrap_by_reference(first[0]), wrap_by_reference(first[1], self._declared.value)

    @exclusive
    def clear(self) -> None:
        self.raw.clear()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        if self is other or self.closed or getattr(other, "closed", False):
            return self is other
        return self._to_comparable_dict() == (
            other._to_comparable_dict() if isinstance(other, DictView) else dict(other)
        )

    @exclusive
    def _to_comparable_dict(self) -> dict[Any, Any]:
        # Tensor keys compare by identity.
        return {
            ("Tensor", ivalue_traversal.get_address(key))
            if key.isTensor()
            else wrap_by_reference(key): wrap_by_reference(item, self._declared.value)
            for key, item in ivalue_traversal.iter_entries(self._get_acyclic_ivalue())
        }


def _to_index(index: Any) -> int:
    try:
        return operator.index(index)
    except TypeError:
        raise BridgeTypeError(f"expected an int for an index, got {describe_value(index)}") from None
