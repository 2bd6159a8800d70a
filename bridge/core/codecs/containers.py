"""Codecs for lists, tuples and dicts."""

import reprlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from bridge.core.base.conversion_error import ConversionError
from bridge.core.base.native_calls import build_ivalue_vector, build_vector, to_qualified_name
from bridge.core.codecs import bulk_transfer, named_tuples
from bridge.core.codecs.codec import Codec, TensorMode, has_only_types
from bridge.core.plain import get_named_tuple_class
from bridge.errors import BridgeTypeError, BridgeValueError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own, own_cached
from bridge.runtime.strings import to_native_string

_SEQUENCE_TYPES = frozenset({list, tuple})


def create_empty_column(item: Codec) -> Native:
    return item.encode_column(())


def is_same_type(pointer: Native, codec: Codec) -> bool:
    """Return whether the TypePtr `pointer` is the type of `codec`, and free the pointer.

    Containers are invariant, so a subtype does not match.
    """
    actual, expected = own(pointer).get(), codec.pointer.get()
    return bool(
        actual.isSubtypeOf(expected) and (expected.isSubtypeOf(actual) or codec.annotation == "Tensor")
    )


def _split_by_sizes(items: list[Any], sizes: list[int]) -> list[list[Any]]:
    return [items[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]


class ListCodec(Codec):
    direct_types = _SEQUENCE_TYPES

    def __init__(self, item: Codec) -> None:
        super().__init__(f"List[{item.annotation}]", "List", [item])
        self.item = item

    def create_type(self) -> Native:
        return own(J.ListType.ofInts()).createWithContained(build_vector(J.TypeVector(), [self.item.pointer]))

    def build(self, value: Any) -> Native:
        if isinstance(value, np.ndarray) and value.ndim > 0 and "Tensor" not in self.descriptor.kinds:
            if value.dtype.kind in "mM":
                raise self.create_mismatch_error(value, "choose a unit, and convert the array with astype()")
            value = value.tolist()
        elif not isinstance(value, Sequence) or isinstance(value, str | bytes | bytearray):
            raise self.create_mismatch_error(value)
        return self.item.encode_column(value)

    def matches_type(self, native: Native) -> bool:
        return bool(native.isList()) and is_same_type(own(native.toList()).elementType(), self.item)

    def decode(self, native: Native, tensor_mode: TensorMode) -> list[Any]:
        return self.item.decode_column(native, tensor_mode)

    def pack(self, values: Sequence[Any]) -> Native | None:
        if not has_only_types(values, self.direct_types):
            return None
        items = self.item.encode_column(list(chain.from_iterable(values)), locate_error=False)
        return bulk_transfer.call_script(
            bulk_transfer.GROUP_LISTS, items, bulk_transfer.build_int_list(list(map(len, values)))
        )

    def unpack(self, native: Native, size: int, tensor_mode: TensorMode) -> list[Any] | None:
        items = create_empty_column(self.item)
        sizes = bulk_transfer.read_ints(bulk_transfer.call_script(bulk_transfer.FLATTEN_LISTS, native, items))
        return _split_by_sizes(self.item.decode_column(items, tensor_mode), sizes)


class TupleCodec(Codec):
    direct_types = _SEQUENCE_TYPES

    def __init__(self, items: Sequence[Codec], name: str = "", fields: Sequence[str] = ()) -> None:
        annotation = name or f"Tuple[{', '.join(item.annotation for item in items) or '()'}]"
        super().__init__(annotation, "Tuple", items, fields)
        self.items = items

    def create_type(self) -> Native:
        items = build_vector(J.TypeVector(), [item.pointer for item in self.items])
        return J.TypePtr(own(J.TupleType.create(items)))

    def build(self, value: Any) -> Native:
        return own(J.IValue(own(J.Tuple.create(self._encode_items(value)))))

    def _encode_items(self, value: Any) -> Native:
        if not isinstance(value, tuple | list):
            raise self.create_mismatch_error(value)
        if len(value) != len(self.items):
            raise self.create_mismatch_error(value, f"the length must be {len(self.items)}, not {len(value)}")
        encoded = []
        for index, codec in enumerate(self.items):
            try:
                encoded.append(codec.encode(value[index]))
            except ConversionError as mismatch:
                raise mismatch.prepend_path(self._format_path_segment(index)) from None
        return build_ivalue_vector(encoded)

    def _format_path_segment(self, index: int) -> str:
        return f"[{index}]"

    def matches_type(self, native: Native) -> bool:
        if not native.isTuple():
            return False
        items = native.toTupleRef().elements()
        return items.size() == len(self.items) and all(
            codec.matches_type(items.at(index)) for index, codec in enumerate(self.items)
        )

    def decode(self, native: Native, tensor_mode: TensorMode) -> Any:
        tensor_mode = tensor_mode.get_item_mode(native)
        items = native.toTupleRef().elements()
        return tuple([codec.decode(items.at(index), tensor_mode) for index, codec in enumerate(self.items)])

    def pack(self, values: Sequence[Any]) -> Native | None:
        if (
            not self.items
            or not has_only_types(values, self.direct_types)
            or set(map(len, values)) != {len(self.items)}
        ):
            return None
        fields = zip(self.items, zip(*values, strict=True), strict=True)
        return bulk_transfer.zip_tuples(
            [codec.encode_column(field, locate_error=False) for codec, field in fields]
        )

    def unpack(self, native: Native, size: int, tensor_mode: TensorMode) -> list[Any] | None:
        if not self.items:
            return None
        fields = [create_empty_column(codec) for codec in self.items]
        bulk_transfer.unzip_tuples(native, fields)
        decoded = [
            codec.decode_column(field, tensor_mode) for codec, field in zip(self.items, fields, strict=True)
        ]
        return list(zip(*decoded, strict=True))


class NamedTupleCodec(TupleCodec):
    def __init__(self, pointer: Native, name: str, fields: tuple[str, ...], items: Sequence[Codec]) -> None:
        """Wrap the TypePtr `pointer`. If it is None, the type is inferred and is created on first use."""
        super().__init__(items, name, fields)
        if pointer is not None:
            self.pointer = pointer
        self.fields = fields
        self.tuple_class = get_named_tuple_class(name.rpartition(".")[2], fields)

    def create_type(self) -> Native:
        for field, item in zip(self.fields, self.items, strict=True):
            if "Any" in item.descriptor.kinds:
                raise BridgeTypeError(
                    f"field {field!r} of {self.tuple_class.__name__} is inferred as {item.annotation}, and a "
                    "named tuple cannot contain Any; pass IValue(value, type) with a Union for that field"
                )
        named = J.TupleType.createNamed(
            own(J.QualifiedNameOptional(to_qualified_name(self.annotation))),
            build_vector(J.StringVector(), map(to_native_string, self.fields)),
            build_vector(J.TypeVector(), [item.pointer for item in self.items]),
        )
        return J.TypePtr(own(named))

    def build(self, value: Any) -> Native:
        # Named fields are matched by name, in any order.
        named = (
            value._asdict() if hasattr(value, "_asdict") and type(value) is not self.tuple_class else value
        )
        if isinstance(named, Mapping):
            if set(named) != set(self.fields):
                raise self.create_mismatch_error(value, f"its fields are {', '.join(self.fields)}")
            value = [named[field] for field in self.fields]
        return own(J.IValue(own(J.Tuple.createNamed(self._encode_items(value), self.pointer))))

    def _format_path_segment(self, index: int) -> str:
        return f".{self.fields[index]}"

    def matches_type(self, native: Native) -> bool:
        if not super().matches_type(native):
            return False
        named = named_tuples.get_named_type(native)
        return named is None or named_tuples.get_field_names(named) == self.fields

    def decode(self, native: Native, tensor_mode: TensorMode) -> Any:
        return self.tuple_class._make(super().decode(native, tensor_mode))

    def pack(self, values: Sequence[Any]) -> None:
        # `zip_tuples` would build unnamed tuples.
        return None

    def unpack(self, native: Native, size: int, tensor_mode: TensorMode) -> list[Any] | None:
        rows = super().unpack(native, size, tensor_mode)
        return rows and list(map(self.tuple_class._make, rows))


class DictCodec(Codec):
    direct_types = frozenset({dict})

    def __init__(self, key: Codec, value: Codec) -> None:
        super().__init__(f"Dict[{key.annotation}, {value.annotation}]", "Dict", [key, value])
        self.key, self.value = key, value

    def create_type(self) -> Native:
        return J.TypePtr(own(J.DictType.create(self.key.pointer, self.value.pointer)))

    @cached_property
    def _prototype(self) -> Native:
        # Java has no dict constructor. The script returns a graph constant, so it must be copied.
        constant = bulk_transfer.call_script(bulk_transfer.NEW_DICT)
        entries = own_cached(own(constant.toGenericDict()).copy())
        entries.unsafeSetKeyType(self.key.pointer)
        entries.unsafeSetValueType(self.value.pointer)
        return entries

    def create_empty(self) -> Native:
        return own(J.IValue(own(self._prototype.copy())))

    def build(self, value: Any) -> Native:
        if not isinstance(value, Mapping):
            raise self.create_mismatch_error(value)
        keys = list(value)
        try:
            key_column = self.key.encode_column(keys)
        except ConversionError as mismatch:
            raise ConversionError(f"invalid key: {mismatch.reason}", mismatch.error) from None
        try:
            value_column = self.value.encode_column(list(value.values()))
        except ConversionError as mismatch:
            index, _, rest = mismatch.path[1:].partition("]")
            mismatch.path = f"[{reprlib.repr(keys[int(index)])}]{rest}"
            raise
        entries = own(self._prototype.copy())
        entries.reserve(len(keys))
        native = bulk_transfer.call_script(
            bulk_transfer.FILL_DICT, own(J.IValue(entries)), key_column, value_column
        )
        if entries.size() != len(keys):
            raise ConversionError(
                f"duplicate keys after conversion to {self.key.annotation}", BridgeValueError
            )
        return native

    def matches_type(self, native: Native) -> bool:
        if not native.isGenericDict():
            return False
        entries = own(native.toGenericDict())
        return is_same_type(entries.keyType(), self.key) and is_same_type(entries.valueType(), self.value)

    def decode(self, native: Native, tensor_mode: TensorMode) -> dict[Any, Any]:
        tensor_mode = tensor_mode.get_item_mode(native)
        keys, values = (
            bulk_transfer.call_script(bulk_transfer.DICT_KEYS, native),
            bulk_transfer.call_script(bulk_transfer.DICT_VALUES, native),
        )
        if tensor_mode is TensorMode.TAKE:
            own(native.toGenericDict()).clear()
        return self._zip_entries(self._decode_keys(keys), self.value.decode_column(values, tensor_mode))

    def _decode_keys(self, keys: Native) -> list[Any]:
        # Arrays are unhashable, so tensor keys remain facades.
        return self.key.decode_column(keys, TensorMode.KEEP)

    def _zip_entries(self, keys: list[Any], values: list[Any]) -> dict[Any, Any]:
        entries = dict(zip(keys, values, strict=True))
        if len(entries) != len(keys):
            raise BridgeValueError(f"{self.annotation} has duplicate keys after conversion to Python")
        return entries

    def pack(self, values: Sequence[Any]) -> Native | None:
        if not has_only_types(values, self.direct_types):
            return None
        dicts = bulk_transfer.call_script(
            bulk_transfer.GROUP_DICTS,
            self.create_empty(),
            self.key.encode_column(list(chain.from_iterable(values))),
            self.value.encode_column(list(chain.from_iterable(map(dict.values, values))), locate_error=False),
            bulk_transfer.build_int_list(list(map(len, values))),
        )
        # None means that two keys became equal in libtorch, which `build` reports.
        return None if dicts.isNone() else dicts

    def unpack(self, native: Native, size: int, tensor_mode: TensorMode) -> list[Any] | None:
        keys, values = create_empty_column(self.key), create_empty_column(self.value)
        sizes = bulk_transfer.read_ints(
            bulk_transfer.call_script(bulk_transfer.FLATTEN_DICTS, native, keys, values)
        )
        key_groups = _split_by_sizes(self._decode_keys(keys), sizes)
        value_groups = _split_by_sizes(self.value.decode_column(values, tensor_mode), sizes)
        return list(map(self._zip_entries, key_groups, value_groups, strict=True))
