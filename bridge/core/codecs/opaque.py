"""Codecs for values that have no Python equivalent and are passed only as facades."""

from typing import Any

from bridge.core.base.conversion_error import ConversionError
from bridge.core.base.member_access import Members
from bridge.core.codecs.codec import Codec, TensorMode
from bridge.facade_registry import facades
from bridge.runtime.classes import Native
from bridge.runtime.handles import own


class ObjectCodec(Codec):
    """The codec for instances of a script class, or of any class that implements an interface."""

    def __init__(self, pointer: Native, name: str, *, is_class: bool) -> None:
        super().__init__(name, "Object")
        self.pointer, self._is_class = pointer, is_class

    def create_mismatch_error(self, value: object, hint: str = "") -> ConversionError:
        if not isinstance(value, Members):
            hint = f"create one with bridge.Type.parse({self.annotation!r}, model.type)(...)" * self._is_class
        elif self._is_class:
            hint = "each load of a file has distinct classes, so the object must come from this model"
        else:
            hint = "the object must implement each method of the interface, with the same signature"
        return super().create_mismatch_error(value, hint)

    def matches_type(self, native: Native) -> bool:
        return bool(native.isObject() and own(native.toObjectRef().type()).isSubtypeOf(self.pointer.get()))

    def decode(self, native: Native, tensor_mode: TensorMode) -> Any:
        return facades.wrap_object(native)


class OpaqueCodec(Codec):
    """The codec for futures, generators, storages and similar types.

    `predicate_name` is the IValue method that tests for the type, such as "isFuture".
    """

    def __init__(self, pointer: Native, name: str, predicate_name: str) -> None:
        super().__init__(name)
        self.pointer, self.predicate_name = pointer, predicate_name

    def matches_type(self, native: Native) -> bool:
        if not self.predicate_name or not getattr(native, self.predicate_name)():
            return False
        if self.predicate_name in ("isFuture", "isAwait"):
            pending = own(native.toFuture() if self.predicate_name == "isFuture" else native.toAwait())
            result, expected = own(pending.elementType()), own(self.pointer.get().containedType(0))
            return bool(result.get().isSubtypeOf(expected.get()))
        return True

    def decode(self, native: Native, tensor_mode: TensorMode) -> Any:
        return facades.wrap_payload(native)
