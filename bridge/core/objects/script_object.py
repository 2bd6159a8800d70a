"""An instance of a script class."""

from collections.abc import Collection
from typing import Any, Self

from bridge.core.base import sharing
from bridge.core.base.equality import Comparable
from bridge.core.base.facade import Facade
from bridge.core.base.member_access import Attributes, Members, NamedMapping
from bridge.core.base.native_calls import list_function_names
from bridge.core.calls.method import Method
from bridge.core.calls.unit_lock import UnitLock
from bridge.core.codecs import factory, ivalue_traversal
from bridge.core.codecs.codec import TensorMode
from bridge.core.objects import class_metadata
from bridge.core.objects.class_type import ClassType
from bridge.core.types.type import is_cpp_class
from bridge.errors import BridgeAttributeError, BridgeTypeError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own, own_cached
from bridge.runtime.strings import read_text, to_native_string
from bridge.runtime.threads import exclusive, get_thread_state, guarded


class Object(Members, Comparable):
    """An instance of a script class. Its `methods` and `attributes` are also Python attributes.

    Two instances are equal if they refer to the same native object.
    """

    __slots__ = ("_known_attributes", "_methods")
    _known_attributes: Collection[str]
    _methods: dict[str, Method]

    def __init__(self, *args: object) -> None:
        raise BridgeTypeError(
            "cannot instantiate Object directly; obtain one from a model or call a ClassType"
        )

    @classmethod
    def _adopt(cls, pointer: Native) -> Self:
        instance = super()._adopt(pointer)
        instance._methods, instance._known_attributes = {}, ()
        return instance

    def close(self) -> None:
        """Release this reference to the native object. Values that were obtained from it stay valid."""
        super().close()
        self._methods = {}

    def _to_ivalue(self) -> Native:
        return own(J.IValue(own(self.raw._ivalue())))

    @property
    @guarded
    def type(self) -> ClassType:
        """The class of this object."""
        return ClassType._from_class_type(self._get_native_class())

    @property
    def methods(self) -> NamedMapping[Method]:
        """The bound methods by name."""
        return NamedMapping("method", self._get_method_names, self._get_method)

    @property
    def attributes(self) -> Attributes:
        """The attribute values by name. An assignment is checked against the declared type."""
        return Attributes(self._get_attribute_names, self._read_attribute, self._write_attribute)

    def __getattr__(self, name: str) -> Any:
        # A cached method needs no JNI call.
        cached = None if name == "_methods" else self._methods.get(name)
        if cached:
            return cached
        try:
            return super().__getattr__(name)
        except BridgeAttributeError:
            if getter := self._find_accessor(name, "getter"):
                return getter()
            definition = self.type
            for members in (definition.constants, definition.static_methods):
                if name in members:
                    return members[name]
            raise

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(type(self), name) or name in self.attributes or not self._find_accessor(name, "getter"):
            super().__setattr__(name, value)
        elif setter := self._find_accessor(name, "setter"):
            setter(value)
        else:
            raise BridgeAttributeError(f"property {name!r} has no setter")

    def _find_accessor(self, name: str, role: str) -> Method | None:
        """Return the "getter" or "setter" of property `name`. Files store them as specially named methods."""
        defined = getattr(self.type.properties.get(name), role, None)
        return self.methods.get(defined.name if defined else f"__{name}_{role}")

    def _clear_method_cache(self) -> None:
        """Discard the cached methods, after a change to the class's methods or hooks."""
        self._methods = {}
        if hasattr(type(self), "_forward"):
            object.__setattr__(self, "_forward", None)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._require_method("__call__")(*args, **kwargs)

    def _get_equality_key(self) -> int:
        return self._get_address()

    @exclusive
    def __copy__(self) -> Object:
        """Return a new object that shares this object's attribute values."""
        return self._wrap_copy(own(self.raw.copy()))

    @exclusive
    def __deepcopy__(self, memo: object) -> Object:
        self._require_acyclic()
        return self._wrap_copy(own(self.raw.deepcopy()))

    @exclusive
    def _require_acyclic(self) -> None:
        """Raise LimitError if the object has a reference cycle, which libtorch would follow forever."""
        ivalue_traversal.require_acyclic(self._to_ivalue())

    def _wrap_copy(self, pointer: Native) -> Object:
        """Wrap `pointer`, a native copy of this object."""
        return self._adopt(pointer)

    @guarded
    def _describe(self) -> str:
        return f"<{type(self).__name__} {read_text(self._get_native_class().str())}>"

    @guarded
    def _get_address(self) -> int:
        return int(own(self.raw._ivalue()).address())

    def _get_native_class(self) -> Native:
        return own(self.raw.type())

    def _get_unit(self) -> Native:
        unit = self._get_native_class().compilation_unit()
        return self.type._get_unit() if unit is None else own_cached(unit)

    @guarded
    def _get_method_names(self) -> list[str]:
        definition = self._get_native_class()
        return list_function_names(definition.methods())

    @guarded
    def _get_method(self, name: str) -> Method:
        if name not in self._methods:
            raw = own_cached(self.raw.get_method(to_native_string(name)))
            self._methods[name] = Method(raw, self._get_unit(), written=self._get_written_arguments(name))
            class_metadata.method_caches[id(self)] = self
        return self._methods[name]

    def _require_method(self, name: str) -> Method:
        if name not in self.methods:
            raise BridgeAttributeError(f"{self!r} has no method {name!r}; {self.methods.format_names()}")
        return self._get_method(name)

    def _get_written_arguments(self, method: str) -> Collection[str]:
        """Return the names of the arguments that `method` writes but its schema does not declare."""
        return ()

    @guarded
    def _get_attribute_names(self) -> Collection[str]:
        definition = self._get_native_class()
        count = definition.numAttributes()
        # The one attribute of a C++ class is its raw pointer.
        if len(self._known_attributes) != count and not is_cpp_class(own(J.TypePtr(definition))):
            self._known_attributes = {
                read_text(definition.getAttributeName(slot)): 0 for slot in range(count)
            }
        return self._known_attributes

    @guarded
    def _read_attribute(self, name: str) -> Any:
        unit, definition, instance = self._get_unit(), self._get_native_class(), own(self.raw._ivalue())
        slot = definition.getAttributeSlot(to_native_string(name))
        codec = factory.get_codec(definition.getAttribute(slot))
        lock = UnitLock.from_unit(unit)
        locked = lock.acquire()
        try:
            value = instance.slots().get(slot)
            if value.isNone():
                return None
            return codec.decode(
                value, TensorMode.KEEP if get_thread_state().grad_enabled else TensorMode.COPY
            )
        finally:
            if locked:
                lock.release()

    @exclusive
    def _write_attribute(self, name: str, value: object) -> None:
        definition = self._get_native_class()
        slot = definition.getAttributeSlot(to_native_string(name))
        native = factory.get_codec(definition.getAttribute(slot)).convert(value, f"attribute {name!r}")
        instance = own(self.raw._ivalue())
        if not isinstance(value, Facade) and native.isTensor():
            _keep_requires_grad(instance.getSlot(slot), native.toTensor())
        ivalue_traversal.require_acyclic(native, self._to_ivalue())
        instance.setSlot(slot, native)
        if native.isBool() or native.isObject():
            UnitLock.invalidate_modes()
        sharing.release_pins()


def _keep_requires_grad(old: Native, new: Native) -> None:
    """Copy `requires_grad` from `old` to `new`, so that a reassigned parameter stays trainable."""
    if old.isTensor() and old.toTensor().requires_grad() and (new.is_floating_point() or new.is_complex()):
        new.set_requires_grad(True)
