"""Codecs for optionals, unions and enums."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bridge.core.base.conversion_error import ConversionError, describe_value
from bridge.core.base.native_calls import build_vector
from bridge.core.codecs import bulk_transfer
from bridge.core.codecs.codec import Codec, TensorMode
from bridge.core.codecs.containers import create_empty_column
from bridge.core.codecs.scalars import NONE
from bridge.core.plain import get_enum_class
from bridge.errors import BridgeTypeError, BridgeValueError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.strings import read_text, to_native_string
from bridge.schema.signatures import TypeDescriptor


class OptionalCodec(Codec):
    def __init__(self, item: Codec) -> None:
        super().__init__(f"Optional[{item.annotation}]", "Optional", [item])
        self.item = item

    def create_type(self) -> Native:
        return J.TypePtr(own(J.OptionalType.create(self.item.pointer)))

    def build(self, value: Any) -> Native:
        return NONE.build(None) if value is None else self.item.build(value)

    def matches_type(self, native: Native) -> bool:
        return bool(native.isNone()) or self.item.matches_type(native)

    def decode(self, native: Native, tensor_mode: TensorMode) -> Any:
        return None if native.isNone() else self.item.decode(native, tensor_mode)

    def pack(self, values: Sequence[Any]) -> Native:
        items = self.item.encode_column([value for value in values if value is not None], locate_error=False)
        present = bulk_transfer.build_number_list(np.array([value is not None for value in values]))
        return bulk_transfer.call_script(bulk_transfer.SCATTER_OPTIONALS, items, present)

    def unpack(self, native: Native, size: int, tensor_mode: TensorMode) -> list[Any]:
        column = create_empty_column(self.item)
        present = bulk_transfer.read_bools(
            bulk_transfer.call_script(bulk_transfer.GATHER_OPTIONALS, native, column)
        )
        items = iter(self.item.decode_column(column, tensor_mode))
        return [next(items) if is_present else None for is_present in present]


class UnionCodec(Codec):
    def __init__(
        self, options: Sequence[Codec], any_codec: Codec, infer_codec: Callable[[object], Codec]
    ) -> None:
        super().__init__(f"Union[{', '.join(option.annotation for option in options)}]", "Union", options)
        self.options = options
        self._any_codec, self._infer_codec = any_codec, infer_codec

    def create_type(self) -> Native:
        options = build_vector(J.TypeVector(), [option.pointer for option in self.options])
        return J.TypePtr(own(J.UnionType.create(options)))

    def build(self, value: Any) -> Native:
        try:
            inferred = self._infer_codec(value).descriptor
        except ConversionError:
            inferred = TypeDescriptor("Enum" if isinstance(value, enum.Enum) else "", "")
        failures = []
        for option in sorted(self.options, key=lambda codec: _compute_distance(inferred, codec.descriptor)):
            try:
                return option.build(value)
            except ConversionError as mismatch:
                failures.append(mismatch)
        partial_matches = [
            mismatch for mismatch in failures if mismatch.path or mismatch.error is not BridgeTypeError
        ]
        raise partial_matches[0] if len(partial_matches) == 1 else self.create_mismatch_error(value)

    def matches_type(self, native: Native) -> bool:
        return any(option.matches_type(native) for option in self.options)

    def decode(self, native: Native, tensor_mode: TensorMode) -> Any:
        option = next((option for option in self.options if option.matches_type(native)), self._any_codec)
        return option.decode(native, tensor_mode)


def _compute_distance(inferred: TypeDescriptor, option: TypeDescriptor) -> tuple[bool, bool, int]:
    """Return a sort key for how much a conversion from the type `inferred` to `option` changes a value.

    It keeps 1 an int and a list a list, if the union has those options.
    """
    renamed = inferred.annotation.rpartition(".")[2] != option.annotation.rpartition(".")[2]
    return renamed, inferred.kind != option.kind, len(inferred.kinds - option.kinds)


class EnumCodec(Codec):
    """The codec for an enum. It accepts a member name, or a Python enum member of equal name and value."""

    def __init__(self, pointer: Native, name: str, any_codec: Codec) -> None:
        self.pointer = pointer
        self._any_codec = any_codec
        entries = own(J.EnumType(pointer.get()).enumNamesValues())
        self.members = {
            read_text(entry.first()): self._any_codec.decode(entry.second(), TensorMode.COPY)
            for entry in map(entries.get, range(entries.size()))
        }
        super().__init__(name, "Enum", fields=self.members)
        self.python_class = get_enum_class(name.rpartition(".")[2], tuple(self.members.items()))

    def build(self, value: Any) -> Native:
        if not isinstance(value, enum.Enum | str):
            raise self.create_mismatch_error(value)
        name = value.name if isinstance(value, enum.Enum) else value
        if name not in self.members or (isinstance(value, enum.Enum) and value.value != self.members[name]):
            raise ConversionError(
                f"{describe_value(value)} is not a member of {self.annotation}; "
                f"valid members: {', '.join(self.members)}",
                BridgeValueError,
            )
        member = J.EnumHolder(
            self._copy_type(), to_native_string(name), self._any_codec.build(self.members[name])
        )
        return own(J.IValue(own(member)))

    def _copy_type(self) -> Native:
        """Return an owned copy of the EnumType, which an EnumHolder may retain.

        A cast pointer has no ownership, so C++ would free the original.
        """
        cast = J.EnumType(self.pointer.get())
        unit = cast.compilation_unit()
        if unit is None:
            raise ConversionError(
                f"the model that defined {self.annotation} was released; keep it open", BridgeValueError
            )
        entries = own(own(cast.enumNamesValues()).vec())
        return own(J.EnumType.create(cast.qualifiedClassName(), own(cast.getValueType()), entries, own(unit)))

    def matches_type(self, native: Native) -> bool:
        return bool(native.isEnum() and own(own(native.toEnumHolder()).type()).equals(self.pointer.get()))

    def decode(self, native: Native, tensor_mode: TensorMode) -> Any:
        return self.python_class[read_text(own(native.toEnumHolder()).name())]
