"""libtorch's tagged value."""

import enum
from typing import Any, Self

from bridge.core.base import dtypes, enums
from bridge.core.base.conversion_error import ConversionError
from bridge.core.base.equality import Comparable
from bridge.core.base.facade import Facade
from bridge.core.base.traversal import has_leaf
from bridge.core.codecs import factory, ivalue_traversal
from bridge.core.codecs.codec import Codec
from bridge.core.types.type import TypeLike, get_annotation_codec, to_type_pointer
from bridge.core.values import ivalue_operations
from bridge.core.values.ivalue_accessors import IValueAccessors
from bridge.core.values.scalar import Scalar
from bridge.core.values.typed_value import TypedValue, wrap_by_reference
from bridge.errors import BridgeTypeError, BridgeValueError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import borrow, own
from bridge.runtime.threads import exclusive, guarded, lock_exclusively


class IValue(IValueAccessors, Comparable):
    """A TorchScript value of any type, stored in libtorch.

    Two IValues are `==` if their tags, item types and contents are equal, so 1, 1.0 and True all differ.
    Immutable values are hashable.

    Args:
        value: A Python value or an array, which is copied, or a facade, which is referenced.
        type: The TorchScript type. By default it is inferred from `value`.

    Raises:
        TypeError: `value` cannot be converted to `type`, or to any TorchScript type.
        OverflowError: A number is out of range.
        LimitError: `value` is cyclic or exceeds the nesting limit.
    """

    __slots__ = ("_declared",)
    __match_args__ = ("tag", "value")

    @guarded
    def __init__(self, value: object = None, type: TypeLike | None = None) -> None:
        if type is None and isinstance(value, enum.Enum):
            type = value.__class__
        self._declared = _infer_codec(value) if type is None else get_annotation_codec(type)
        native = own(J.IValue(self._declared.convert(value, "value")))
        if not isinstance(value, Facade) and has_leaf(value, Facade):
            with lock_exclusively():
                ivalue_traversal.require_acyclic(native)
        # An empty list of instances does not retain the compilation unit of their class.
        self._pointer = (
            native if type is None or isinstance(type, str) else borrow(native, to_type_pointer(type))
        )

    @classmethod
    def _adopt(cls, pointer: Native, declared: Codec | None = None) -> Self:
        value = super()._adopt(pointer)
        value._declared = declared or factory.ANY
        if declared is not None and not ivalue_traversal.is_builtin(declared):
            ivalue_traversal.await_futures(pointer)
        return value

    @classmethod
    def _from_native(cls, native: Native, declared: Codec) -> Self:
        value = cls._adopt(own(J.IValue(native)))
        value._declared = declared
        return value

    def _to_ivalue(self) -> Native:
        return self.raw

    @classmethod
    def from_dtype(cls, dtype: object) -> Self:
        """Return an IValue with the int code of `dtype`, a NumPy dtype or a torch dtype name."""
        return cls(dtypes.get_dtype_code(dtype))

    @classmethod
    def from_layout(cls, layout: str) -> Self:
        """Return an IValue with the int code of `layout`, such as "strided", or raise ValueError."""
        return cls(enums.LAYOUTS.get_code(layout))

    @classmethod
    def from_memory_format(cls, memory_format: str) -> Self:
        """Return an IValue with the int code of `memory_format`, such as "channels_last".

        Raises:
            ValueError: `memory_format` is unknown.
        """
        return cls(enums.MEMORY_FORMATS.get_code(memory_format))

    @classmethod
    def from_qscheme(cls, qscheme: str) -> Self:
        """Return an IValue with the int code of `qscheme`, such as "per_tensor_affine".

        Raises:
            ValueError: `qscheme` is unknown.
        """
        return cls(enums.QSCHEMES.get_code(qscheme))

    @classmethod
    @guarded
    def uninitialized(cls) -> Self:
        """Return the placeholder that the compiler emits for a value that is never used."""
        return cls._adopt(own(J.IValue.uninitialized()))

    @property
    @guarded
    def tag(self) -> str:
        """libtorch's name for the kind of payload, such as "Int" or "GenericList"."""
        return ivalue_traversal.get_tag(self.raw)

    @property
    @guarded
    def value(self) -> Any:
        """The payload, by reference: a container view, a `Tensor`, another facade or a built-in value."""
        return wrap_by_reference(self.raw, self._declared)

    @property
    @guarded
    def use_count(self) -> int:
        """The payload's reference count in libtorch; 1 for a number."""
        return int(self.raw.use_count())

    @property
    @guarded
    def address(self) -> int | None:
        """The memory address that identifies the payload; None unless `is_pointer`."""
        return ivalue_traversal.get_address(self.raw)

    @exclusive
    def assign(self, value: object) -> None:
        """Replace the payload with `value`. Other references to the old payload are unaffected.

        Raises:
            ValueError: This IValue has been hashed.
        """
        self.swap(IValue(value))

    @exclusive
    def swap(self, other: IValue) -> None:
        """Exchange payloads with `other`.

        Raises:
            TypeError: `other` is not an IValue.
            ValueError: Either IValue has been hashed.
        """
        if not isinstance(other, IValue):
            raise BridgeTypeError(
                f"invalid other: expected an IValue, got {type(other).__name__}; use assign()"
            )
        if hasattr(self, "_hash") or hasattr(other, "_hash"):
            raise BridgeValueError(
                "cannot modify an IValue that has been hashed, because it may be a dict key; create a new one"
            )
        self._pointer, other._pointer = other.raw, self.raw
        self._declared, other._declared = other._declared, self._declared

    @exclusive
    def equals(self, other: object) -> bool:
        """Return the result of libtorch's `==` with `other`.

        Unlike Python's `==` on IValues, it broadcasts tensors and raises unless the result has one element.
        """
        left, right = self._get_acyclic_ivalue(), _to_ivalue(other)._get_acyclic_ivalue()
        # libtorch asserts on some pairs of different tags, depending on the operand order.
        return ivalue_traversal.get_tag(left) == ivalue_traversal.get_tag(right) and bool(left.equals(right))

    def equals_as_item(self, other: object) -> bool:
        """Compare with `other` as libtorch compares container items: `is_`, then `equals`."""
        return self.is_(other) or self.equals(other)

    @guarded
    def is_(self, other: object) -> bool:
        """Return TorchScript's `is`: whether `other` has the same payload or is an equal number or device."""
        return bool(self.raw.is_(_to_ivalue(other).raw))

    @guarded
    def is_same_identity(self, other: object) -> bool:
        """Return whether `other` has the same payload or is an equal number or string."""
        return bool(self.raw.isSameIdentity(_to_ivalue(other).raw))

    @guarded
    def is_alias_of(self, other: object) -> bool:
        """Return whether `other` has the same payload or is a tensor with the same storage."""
        return bool(self.raw.isAliasOf(_to_ivalue(other).raw))

    @exclusive
    def overlaps(self, other: object) -> bool:
        """Return whether any of `sub_values()` aliases a sub-value of `other`."""
        return bool(self._get_acyclic_ivalue().overlaps(_to_ivalue(other)._get_acyclic_ivalue()))

    @exclusive
    def sub_values(self) -> list[IValue]:
        """Return the reachable containers, objects and tensors, including this value.

        The order is unspecified, and aliases appear once.
        """
        aliased_values = own(J.HashAliasedIValues())
        self._get_acyclic_ivalue().getSubValues(aliased_values)
        iterator, values = own(aliased_values.begin()), []
        for _ in range(aliased_values.size()):
            values.append(IValue._from_native(iterator.get(), factory.ANY))
            iterator.increment()
        return values

    @guarded
    def native_hash(self) -> int:
        """Return TorchScript's `hash`, which uses tensor identity and raises for complex and enum values."""
        return int(own(self.raw.hash()).toInt())

    @guarded
    def _get_equality_key(self) -> object:
        if self.tag not in ivalue_traversal.CONTAINERS:
            return ivalue_operations.build_equality_key(self.raw)
        with lock_exclusively():
            return ivalue_operations.build_equality_key(self._get_acyclic_ivalue())

    @guarded
    def __eq__(self, other: object) -> bool:
        return super().__eq__(other)

    def __hash__(self) -> int:
        try:
            return super().__hash__()
        except TypeError:
            raise BridgeTypeError("unhashable IValue: it contains a list, dict or tensor") from None

    @guarded
    def __bool__(self) -> bool:
        """Return the truth value of `value`."""
        return bool(self.value)

    @guarded
    def __copy__(self) -> Self:
        """Return a new IValue that shares the payload."""
        return self._from_native(self.raw, self._declared)

    @exclusive
    def __reduce__(self) -> tuple[object, ...]:
        native = self._get_acyclic_ivalue()
        codec = ivalue_traversal.resolve_codec(native, self._declared)
        if self.tag == "UInt":
            return IValue, (Scalar(self.to_uint()),)
        if self.tag in ivalue_traversal.CONTAINERS and not ivalue_traversal.is_builtin(codec):
            # Pickle each item as an IValue to preserve its type.
            items = [IValue._from_native(*item) for item in ivalue_traversal.iter_typed_items(native, codec)]
            return IValue, (dict(zip(self.value, items, strict=True)) if self.is_dict else items, self.type)
        if not ivalue_traversal.is_builtin(codec) or (self.is_tensor and self.value is None):
            raise BridgeTypeError(f"{self!r} references process-local state and cannot be pickled")
        return IValue, (self.to_python(), self.type)

    def __str__(self) -> str:
        return repr(self) if self.closed else str(self.to_python())

    @guarded
    def _describe(self) -> str:
        if self.tag not in ("GenericList", "GenericDict"):
            return f"IValue({self._format_preview()})"
        return f"IValue({self._format_preview()}, type={factory.infer_native_codec(self.raw).annotation!r})"


def _infer_codec(value: object) -> Codec:
    if isinstance(value, Facade):
        return value._declared if isinstance(value, TypedValue) else factory.ANY
    try:
        return factory.infer_codec(value)
    except ConversionError as error:
        raise error.to_bridge_error("value") from None


def _to_ivalue(value: object) -> IValue:
    return value if isinstance(value, IValue) else IValue(value)
