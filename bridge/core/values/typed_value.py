"""The base class of IValue and the container views."""

from typing import Any, Self

from bridge.core.base.equality import require_instance
from bridge.core.base.facade import Facade
from bridge.core.codecs import factory, ivalue_traversal, scalars
from bridge.core.codecs.codec import Codec, TensorMode
from bridge.core.types.type import Type, wrap_type
from bridge.core.values import ivalue_operations
from bridge.facade_registry import facades
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.threads import exclusive, get_thread_state, guarded, lock_exclusively


class TypedValue(Facade):
    """A TorchScript value with its declared type."""

    __slots__ = ()
    # The schema's type, which has information that the value may lack: the fields of a named tuple.
    _declared: Codec

    def _to_ivalue(self) -> Native:
        raise NotImplementedError

    @classmethod
    def _from_native(cls, native: Native, declared: Codec) -> Self:
        """Wrap the payload of the IValue `native`, which may be borrowed."""
        raise NotImplementedError

    @property
    @guarded
    def type(self) -> Type:
        """The value's TorchScript type; `Any` for a payload whose type Java cannot name."""
        return get_value_type(self._to_ivalue(), self._declared)

    @guarded
    def to_python(self) -> Any:
        """Return a copy as NumPy arrays and built-in values. Values with no such equivalent stay facades."""
        native = self._to_ivalue()
        tensors = TensorMode.KEEP if get_thread_state().grad_enabled else TensorMode.COPY
        if ivalue_traversal.get_tag(native) in ivalue_traversal.CONTAINERS:
            # A model in another thread may be mutating this container or a nested one.
            with lock_exclusively():
                return self._declared.decode(native, tensors)
        return self._declared.decode(native, tensors)

    def deepcopy(self, device: str | None = None, memo: dict[Any, Any] | None = None) -> Self:
        """Return a copy that shares no mutable state with this value.

        Args:
            device: The device of the copied tensors. By default each keeps its device.
            memo: A dict that preserves aliasing among all copies that are created with it.

        Raises:
            TypeError: A payload, such as a Future, cannot be deep-copied.
            LimitError: The value is cyclic or exceeds the nesting limit.
        """
        require_instance(memo, dict | None, "a dict for memo")
        return self._deep_copy({} if memo is None else memo, device)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        return self._deep_copy(memo, None)

    @exclusive
    def _deep_copy(self, memo: dict[Any, Any], device: str | None) -> Self:
        native = self._get_acyclic_ivalue()
        if TypedValue not in memo:
            memo[TypedValue] = own(J.HashIdentityIValueMap())
        target = [] if device is None else [own(scalars.DEVICE.convert(device, "device").toDevice())]
        copy = ivalue_operations.deep_copy(
            native, self._declared, memo[TypedValue], own(J.DeviceOptional(*target))
        )
        return self._from_native(copy, self._declared)

    @exclusive
    def _get_acyclic_ivalue(self) -> Native:
        """Return the native IValue, or raise LimitError if it is cyclic or exceeds the nesting limit."""
        native = self._to_ivalue()
        ivalue_traversal.require_acyclic(native)
        return native

    @exclusive
    def _format_preview(self) -> str:
        return ivalue_operations.format_preview(self._to_ivalue(), self._declared)


def get_value_type(native: Native, declared: Codec) -> Type:
    tag = ivalue_traversal.get_tag(native)
    if tag in ("Future", "Await"):
        pending = own(native.toFuture() if tag == "Future" else native.toAwait())
        return Type(f"{tag}[int]").with_parts([wrap_type(own(pending.elementType()))])
    if tag in ("Generator", "Stream", "Capsule", "UInt"):
        return Type("int" if tag == "UInt" else tag)
    return wrap_type(own(J.TypePtr(ivalue_traversal.resolve_codec(native, declared).pointer)))


def wrap_by_reference(native: Native, declared: Codec = factory.ANY) -> Any:
    """Return the payload of `native` as a container view, another facade or a built-in value."""
    if ivalue_traversal.get_tag(native) in ivalue_traversal.CONTAINERS:
        return facades.view_classes[ivalue_traversal.get_tag(native)]._from_native(native, declared)
    if native.isObject():
        return facades.wrap_object(native)
    return factory.ANY.decode(native, TensorMode.KEEP)


def wrap_async_result(pending: Native, value: Native) -> Any:
    """Wrap `value`, the result of the Future or Await `pending`, by reference."""
    return wrap_by_reference(value, factory.get_codec(own(pending.elementType())))
