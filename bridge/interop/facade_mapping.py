"""The Java class of each core facade, and conversion in both directions."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import jpype
from jpype import JInt

from bridge.core.base.facade import Facade
from bridge.core.objects.class_type import ClassType
from bridge.core.objects.module import Module
from bridge.core.objects.script_object import Object
from bridge.core.types.type import Type, to_type_pointer, wrap_type
from bridge.core.values import numbers, payloads, views
from bridge.core.values.ivalue import IValue
from bridge.core.values.scalar import Scalar
from bridge.core.values.shape_meta import SymbolicShapeMeta
from bridge.core.values.symbol import Dimname, Symbol
from bridge.core.values.tensor import Tensor
from bridge.core.values.typed_value import wrap_by_reference
from bridge.interop.reflection import PRESETS, find_class
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own

get_raw = attrgetter("raw")


class _FacadeMapping(NamedTuple):
    facade: type[Facade]
    wrap: Callable[[Native], Any]
    """Creates a facade with its own reference, so the Java object may be borrowed or closed later."""
    unwrap: Callable[[Any], Native] = get_raw


def copy_reference(native: Native) -> Native:
    """Copy `native`. Its class's `X(x)` must be the C++ copy constructor, not a cast."""
    return own(type(native)(native))


def _create_copy_mapping(facade: type[Facade]) -> _FacadeMapping:
    return _FacadeMapping(facade, lambda native: facade._adopt(copy_reference(native)))


def _wrap_tensor(native: Native) -> Tensor | None:
    return Tensor._adopt(own(J.Tensor(native))) if native.defined() else None


def _wrap_type_pointer(native: Native) -> Type | None:
    return wrap_type(copy_reference(native)) if native.asBoolean() else None


def _copy_symbol(native: Native) -> Native:
    return own(J.Symbol(JInt(native.asInt())))


def _wrap_dimname(native: Native) -> Dimname:
    return Dimname._adopt(own(J.Dimname.fromSymbol(own(native.symbol()))))


def _wrap_payload(native: Native) -> Any:
    return wrap_by_reference(own(J.IValue(native)))


def _wrap_refcounted_payload(native: Native) -> Any:
    """Wrap an intrusively counted object. C++ would abort on retaining a borrowed one."""
    return _wrap_payload(native) if native.referenceCount() >= 0 else wrap_general(native)


def _wrap_script_object(native: Native) -> Any:
    return _wrap_payload(own(native._ivalue()))


_MAPPINGS = {
    PRESETS + name: counterpart
    for name, counterpart in {
        "Tensor": _FacadeMapping(Tensor, _wrap_tensor),
        "TensorBase": _FacadeMapping(Tensor, _wrap_tensor),
        "IValue": _create_copy_mapping(IValue),
        "Scalar": _create_copy_mapping(Scalar),
        "SymInt": _create_copy_mapping(numbers.SymInt),
        "SymFloat": _FacadeMapping(numbers.SymFloat, lambda native: numbers.SymFloat(native.expect_float())),
        "SymBool": _FacadeMapping(
            numbers.SymBool, lambda native: numbers.SymBool(bool(native.expect_bool()))
        ),
        "SymbolicShapeMeta": _create_copy_mapping(SymbolicShapeMeta),
        "Symbol": _FacadeMapping(Symbol, lambda native: Symbol._adopt(_copy_symbol(native))),
        "Dimname": _FacadeMapping(Dimname, _wrap_dimname),
        "Type$TypePtr": _FacadeMapping(Type, _wrap_type_pointer, to_type_pointer),
        "ClassType": _FacadeMapping(ClassType, ClassType._adopt),
        "JitModule": _FacadeMapping(Module, _wrap_script_object),
        "JitObject": _FacadeMapping(Object, _wrap_script_object),
        "Obj": _FacadeMapping(Object, _wrap_refcounted_payload, lambda facade: own(facade.raw._ivalue())),
        "GenericList": _FacadeMapping(views.ListView, _wrap_payload),
        "GenericDict": _FacadeMapping(views.DictView, _wrap_payload),
        "Tuple": _FacadeMapping(views.TupleView, _wrap_refcounted_payload),
        "EnumHolder": _FacadeMapping(payloads.Enum, _wrap_refcounted_payload),
        "Future": _FacadeMapping(payloads.Future, _wrap_refcounted_payload),
        "Await": _FacadeMapping(payloads.Await, _wrap_refcounted_payload),
        "Quantizer": _FacadeMapping(payloads.Quantizer, _wrap_refcounted_payload),
        "Stream": _FacadeMapping(payloads.Stream, _wrap_payload),
        "Generator": _FacadeMapping(
            payloads.Generator, lambda native: _wrap_payload(native) if native.defined() else None
        ),
        "Storage": _FacadeMapping(
            payloads.Storage, lambda native: _wrap_payload(native) if native.asBoolean() else None
        ),
    }.items()
}


def find_core_facade(java_name: str) -> type[Facade] | None:
    return _MAPPINGS[java_name].facade if java_name in _MAPPINGS else None


def get_wrapper(java_name: str) -> Callable[[Native], Any]:
    """Return the function that wraps a `java_name` object in its core facade, or else a general one."""
    return _MAPPINGS[java_name].wrap if java_name in _MAPPINGS else wrap_general


_get_facade_class: Callable[[Native], Any]


def set_facade_class_factory(factory: Callable[[Native], Any]) -> None:
    """Register the function that builds the general facade class for a Java class."""
    global _get_facade_class
    _get_facade_class = factory


def wrap_general(native: Native) -> Any:
    return _get_facade_class(type(native).class_)._adopt(native)


def list_java_classes(cls: Any) -> list[tuple[Native, Callable[[Any], Native]]]:
    """List the Java classes that instances of `cls` can be passed as, with their unwrap functions."""
    if hasattr(cls, "_class_info"):
        return [(cls._class_info.cls, get_raw)]
    if issubclass(cls, Facade):
        mappings = [(name, mapping) for name, mapping in _MAPPINGS.items() if issubclass(cls, mapping.facade)]
        return [(find_class(name), mapping.unwrap) for name, mapping in mappings]
    return [(cls.class_, lambda native: native)] if isinstance(cls, jpype.JClass) else []
