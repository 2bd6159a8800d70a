"""The general facade: a Python class for each Java class, with Java and snake_case member names."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, ClassVar, Self

import jpype

from bridge.core.base.conversion_error import ConversionError, describe_value
from bridge.core.base.facade import Facade
from bridge.core.dispatch.argument_types import classify_value
from bridge.core.dispatch.dispatch_cache import format_suggestion
from bridge.core.values.numbers import require_int
from bridge.errors import BridgeAttributeError, BridgeIndexError, BridgeKeyError, BridgeTypeError
from bridge.interop import container_detection, facade_mapping, java_ownership, primitives, results
from bridge.interop.exceptions import translate_java_exception
from bridge.interop.functions import JavaFunction
from bridge.interop.parameters import find_adapter
from bridge.interop.reflection import (
    FINAL,
    STATIC,
    JavaClassInfo,
    JavaType,
    ensure_accessible,
    get_class_info,
    to_python_name,
)
from bridge.runtime import scopes
from bridge.runtime.classes import Native, get_jdk_class
from bridge.runtime.threads import guarded


class JavaClass(type):
    """Metaclass of general facades. Static members and nested classes are attributes of the class."""

    _class_info: JavaClassInfo
    _construct: Callable[..., Any]

    def __call__(cls, /, *args: object, **kwargs: object) -> Any:
        return cls._construct(*args, **kwargs)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        info = cls._class_info
        if name in info.nested:
            return get_facade_class(info.nested[name])
        raise BridgeAttributeError(f"{info.name} has no member {name!r}{format_suggestion(name, dir(cls))}")

    def __setattr__(cls, name: str, value: object) -> None:
        field = vars(cls).get(name)
        if isinstance(field, _Field):
            field.__set__(None, value)
        else:
            super().__setattr__(name, value)

    def __dir__(cls) -> list[str]:
        return [*super().__dir__(), *(cls._class_info.nested if hasattr(cls, "_class_info") else ())]

    def __instancecheck__(cls, instance: object) -> bool:
        if not hasattr(cls, "_class_info"):
            return super().__instancecheck__(instance)
        java_classes = facade_mapping.list_java_classes(type(instance))
        return any(cls._class_info.cls.isAssignableFrom(java_class) for java_class, _ in java_classes)


class JavaObject(Facade, metaclass=JavaClass):
    """Facade of a Java object that has no core facade."""

    __slots__ = ()
    _class_info: ClassVar[JavaClassInfo]

    @classmethod
    def _adopt(cls, pointer: Native) -> Self:
        return super()._adopt(java_ownership.retain_scoped_pointer(pointer))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise BridgeAttributeError(
            f"{self._class_info.name} has no member {name!r}{format_suggestion(name, dir(self))}"
        )

    def __eq__(self, other: object) -> bool:
        """Compare with Java's `equals(Object)`, which compares addresses for a native object."""
        if not isinstance(other, JavaObject) or self.closed or other.closed:
            return self is other or NotImplemented
        return bool(_call_java(get_jdk_class("util.Objects").equals, self.raw, other.raw))

    def __hash__(self) -> int:
        return int(_call_java(get_jdk_class("util.Objects").hashCode, self.raw))

    def __str__(self) -> str:
        if self.closed or self._class_info.type.is_native:
            return repr(self)
        return primitives.read_string(_call_java(self.raw.toString))

    def _describe(self) -> str:
        raw, name = self.raw, self._class_info.type.simple_name
        return f"<{name}.{raw.name()}>" if isinstance(raw, get_jdk_class("lang.Enum")) else f"<Java {name}>"


def _call_java(method: Callable[..., Native], *natives: Native) -> Native:
    try:
        return method(*natives)
    except jpype.JException as exception:
        raise translate_java_exception(exception) from exception


class _Field:
    def __init__(self, owner: JavaClassInfo, reflected: Native) -> None:
        self.reflected, self.owner = ensure_accessible(reflected), owner
        self.name = f"{owner.type.simple_name}.{reflected.getName()}"
        self.is_static = bool(reflected.getModifiers() & STATIC)
        self.__doc__ = f"A {'static ' * self.is_static}field of type {reflected.getType().getSimpleName()}."

    @guarded
    def __get__(self, instance: JavaObject | None, cls: type | None = None) -> Any:
        if instance is None and not self.is_static:
            return self
        value = _call_java(self.reflected.get, None if instance is None else instance.raw)
        # Reading the field may have run a static initializer, which may have left a scope open.
        return scopes.call_isolated(results.read_value, value)

    @guarded
    def __set__(self, instance: JavaObject | None, value: object) -> None:
        if self.reflected.getModifiers() & FINAL or (instance is None and not self.is_static):
            raise BridgeAttributeError(
                f"cannot assign {self.name}: the field is final or requires an instance"
            )
        declared = JavaType.from_reflection(self.reflected.getGenericType(), context_class=self.owner.cls)
        adapter = find_adapter(declared, classify_value(value), False)
        if adapter is None:
            raise BridgeTypeError(
                f"{self.name}: expected {declared.simple_name}, got {describe_value(value)}"
            )
        try:
            self.reflected.set(None if instance is None else instance.raw, adapter.convert(value))
        except ConversionError as error:
            raise error.to_bridge_error(self.name) from None


_facade_classes: dict[Native, JavaClass] = {}


@cache
def get_facade_class(cls: Native) -> Any:
    """Return the facade class for `cls`, a `java.lang.Class`."""
    info = get_class_info(cls)
    members: dict[str, Any] = {name: _Field(info, field) for name, field in info.fields.items()}
    members |= {name: JavaFunction(info, name) for name in info.method_names}
    # On a name collision, the Java name takes precedence.
    members = {to_python_name(name): member for name, member in members.items()} | members
    for name in ("raw", "closed", "close"):
        members.pop(name, None)
    members |= _build_protocol_methods(info)
    construct = JavaFunction(info, "")
    namespace = {
        **members,
        "__slots__": (),
        "__module__": info.name.rpartition(".")[0],
        "__doc__": f"The Java class {info.name}.\n\n{construct.__doc__}",
        "_class_info": info,
        "_construct": staticmethod(construct.function),
    }
    # `cache` can run this concurrently in several threads, which must all get the same class.
    return _facade_classes.setdefault(cls, JavaClass(info.type.simple_name, (JavaObject,), namespace))


def _build_protocol_methods(info: JavaClassInfo) -> dict[str, Any]:
    """Build the Python protocol methods for the Java interfaces that `info` implements."""

    def has_interface(interface: str) -> bool:
        return bool(get_jdk_class(interface).class_.isAssignableFrom(info.cls))

    methods: dict[str, Any] = {}
    if not info.type.is_native and info.get_methods("close"):
        methods["close"] = _close_java_object
    if getter := container_detection.find_item_getter(info.type):
        methods |= {"__len__": lambda self: self.size(), "__getitem__": _create_item_getter(getter.name)}
    elif has_interface("util.Map"):
        methods |= {
            "__len__": lambda self: self.size(),
            "__iter__": _iterate_keys,
            "__getitem__": _get_map_value,
            # Otherwise `reversed` would look up indices as keys.
            "__reversed__": None,
        }
        if not info.get_methods("keys"):
            # Without `keys`, `dict` would unpack each key as a pair.
            methods["keys"] = lambda self: list(self)
    elif has_interface("lang.Iterable"):
        methods["__iter__"] = lambda self: iter(self.iterator())
        if has_interface("util.Collection"):
            methods["__len__"] = lambda self: self.size()
        if has_interface("util.List"):
            methods["__getitem__"] = _create_item_getter("get")
    elif has_interface("util.Iterator"):
        methods["__iter__"] = _iterate_remaining
    return methods


def _close_java_object(self: JavaObject, *args: object) -> Any:
    """Call Java's `close()` and close the facade. With `args`, only call that overload."""
    close = JavaFunction(self._class_info, "close", bound=True).function
    if args:
        return close(self, *args)
    try:
        return close(self) if not self.closed and self._class_info.find_method("close") else None
    finally:
        Facade.close(self)


def _create_item_getter(getter: str) -> Callable[[Any, int], Any]:
    def get_item(self: Any, index: int) -> Any:
        requested_index, size = require_int(index, "an index"), len(self)
        if not -size <= requested_index < size:
            raise BridgeIndexError(f"index {requested_index} is out of range for size {size}")
        return getattr(self, getter)(requested_index % size)

    return get_item


@guarded
def _iterate_keys(self: JavaObject) -> Iterator[Any]:
    """Iterate over a snapshot of a Map's keys, in the Map's order."""
    keys = _call_java(lambda: (get_jdk_class("util.Map") @ self.raw).keySet().toArray())
    return iter([results.to_hashable(results.read_value(key)) for key in keys])


def _get_map_value(self: Any, key: object) -> Any:
    value = self.get(key)
    if value is None and not self.containsKey(key):
        raise BridgeKeyError(f"key not found: {describe_value(key)}")
    return value


def _iterate_remaining(self: Any) -> Iterator[Any]:
    while self.hasNext():
        yield self.next()


facade_mapping.set_facade_class_factory(get_facade_class)
