"""The base class of the codecs."""

import enum
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar

from bridge.core.base.conversion_error import ConversionError, describe_value
from bridge.core.base.facade import Facade
from bridge.errors import BridgeError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own, own_cached
from bridge.runtime.strings import read_text, to_native_string
from bridge.schema.signatures import TypeDescriptor

# The minimum length at which a list of values (a column) is marshalled in bulk instead of item by item.
MIN_BULK_LENGTH = 8


class TensorMode(enum.Enum):
    """How `decode` returns the tensors in a value."""

    COPY = enum.auto()
    # The value is about to be released, so an array may take ownership of an unshared storage.
    TAKE = enum.auto()
    # Tensors are returned as `Tensor` facades.
    KEEP = enum.auto()

    def get_item_mode(self, container: Native) -> TensorMode:
        """Return the mode for the items of `container`. Call it before acquiring another reference to it."""
        return TensorMode.COPY if self is TensorMode.TAKE and container.use_count() != 1 else self


class Codec:
    """A converter for the values of one TorchScript type. The IValues that it returns are owned."""

    descriptor: TypeDescriptor
    # The Python types that `encode` passes directly to `build`, without testing for a facade.
    direct_types: ClassVar[frozenset[type]] = frozenset()

    def __init__(
        self, annotation: str, kind: str = "", parts: Iterable[Codec] = (), fields: Iterable[str] = ()
    ) -> None:
        self.annotation = annotation
        self.descriptor = TypeDescriptor(
            kind or annotation, annotation, tuple(p.descriptor for p in parts), tuple(fields)
        )

    @cached_property
    def pointer(self) -> Native:
        """The type, as a TypePtr."""
        return own_cached(self.create_type())

    def create_type(self) -> Native:
        return own(J.ScriptTypeParser()).parseType(to_native_string(self.annotation))

    def build(self, value: Any) -> Native:
        """Return an IValue for the non-facade `value`, or raise ConversionError."""
        raise self.create_mismatch_error(value)

    def matches_type(self, native: Native) -> bool:
        """Return whether the IValue `native` has this type."""
        raise NotImplementedError

    def decode(self, native: Native, tensor_mode: TensorMode) -> Any:
        """Return the Python value of the IValue `native`, which must have this type."""
        raise NotImplementedError

    def create_mismatch_error(self, value: object, hint: str = "") -> ConversionError:
        return ConversionError(
            f"expected {self.annotation}, got {describe_value(value)}{hint and '; '}{hint}"
        )

    def encode(self, value: Any) -> Native:
        """Return an IValue for `value`. A Python value is copied, and a facade is passed by reference."""
        try:
            if type(value) in self.direct_types or not isinstance(value, Facade):
                return self.build(value)
            native = value._to_ivalue()
        except BridgeError as error:
            raise ConversionError(str(error), type(error)) from None
        if native is not None and self.matches_type(native):
            return native
        if native is not None and native.isInt():
            # An int is accepted for a float, also when a facade holds it.
            return self.build(int(native.toInt()))
        if native is not None and native.isEnum():
            # An IValue created from a Python enum has its own EnumType, which differs from the model's.
            return self.build(value.to_python())  # type: ignore[attr-defined]
        raise self.create_mismatch_error(value)

    def convert(self, value: object, location: str) -> Native:
        """Call `encode`, and translate a ConversionError to a public error that names `location`."""
        try:
            return self.encode(value)
        except ConversionError as mismatch:
            raise mismatch.to_bridge_error(location) from None

    def encode_column(self, values: Sequence[Any], *, locate_error: bool = True) -> Native:
        """Return a list IValue of `values`.

        `pack` passes `locate_error=False`: a retry at each level would double the cost of an error per level.
        """
        if len(values) >= MIN_BULK_LENGTH:
            try:
                column = self.pack(values)
            except ConversionError:
                if not locate_error:
                    raise
                # Item-by-item encoding locates the invalid value.
                column = None
            if column is not None:
                return self.set_element_type(column)
        items = own(J.GenericList(self.pointer))
        for index, value in enumerate(values):
            try:
                items.push_back(self.encode(value))
            except ConversionError as mismatch:
                raise mismatch.prepend_path(f"[{index}]") from None
        return own(J.IValue(items))

    def decode_column(self, native: Native, tensor_mode: TensorMode) -> list[Any]:
        """Return the decoded items of the list IValue `native`."""
        tensor_mode = tensor_mode.get_item_mode(native)
        items = own(native.toListRef())
        size = items.size()
        values = self.unpack(native, size, tensor_mode) if size >= MIN_BULK_LENGTH else None
        if values is None:
            values = [self.decode(items.at(index), tensor_mode) for index in range(size)]
        return values

    def pack(self, values: Sequence[Any]) -> Native | None:
        """Encode `values` in bulk as a new list IValue. Return None if they need item-by-item encoding."""
        return None

    def unpack(self, native: Native, size: int, tensor_mode: TensorMode) -> list[Any] | None:
        """Decode the `size` items of `native` in bulk. Return None if they need item-by-item decoding."""
        return None

    def set_element_type(self, column: Native) -> Native:
        """Set the element type of the newly created list `column` to this type, and return the list."""
        own(column.toList()).unsafeSetElementType(self.pointer)
        return column


def has_only_types(values: Iterable[object], types: frozenset[type]) -> bool:
    return types.issuperset(map(type, values))


def get_annotation(pointer: Native) -> str:
    return read_text(pointer.get().annotation_str())
