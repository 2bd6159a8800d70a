"""The type predicates and typed accessors of IValue."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Any

import numpy as np

from bridge.core.base import enums
from bridge.core.base.equality import create_bool_property
from bridge.core.codecs import factory, ivalue_traversal
from bridge.core.plain import Device
from bridge.core.values import payloads
from bridge.core.values.numbers import SymBool, SymFloat, SymInt
from bridge.core.values.scalar import Scalar
from bridge.core.values.symbol import Dimname, Symbol
from bridge.core.values.typed_value import TypedValue, wrap_by_reference
from bridge.core.values.views import DictView, ListView, TupleView
from bridge.errors import BridgeTypeError, BridgeValueError
from bridge.runtime.classes import Native
from bridge.runtime.handles import own
from bridge.runtime.strings import read_bytes
from bridge.runtime.threads import guarded

if TYPE_CHECKING:
    from bridge.core.objects.script_object import Object
    from bridge.core.values.tensor import Tensor


class IValueAccessors(TypedValue):
    """Predicates and accessors. A `to_*` method never converts: any other payload type raises TypeError."""

    __slots__ = ()

    is_none: bool = create_bool_property("isNone", "Whether the payload is None.")
    is_bool: bool = create_bool_property("isBool", "Whether the payload is a bool.")
    is_int: bool = create_bool_property("isInt", "Whether the payload is a signed 64-bit int.")
    is_unsigned: bool = create_bool_property(
        "isUnsigned", "Whether the payload is an int from 0 to 2**64 - 1."
    )
    is_float: bool = create_bool_property("isDouble", "Whether the payload is a float.")
    is_complex: bool = create_bool_property("isComplexDouble", "Whether the payload is a complex.")
    is_scalar: bool = create_bool_property(
        "isScalar", "Whether the payload is a bool, signed int, float or complex."
    )
    is_sym_int: bool = create_bool_property(
        "isSymInt", "Whether the payload is a symbolic int. A concrete one becomes an int."
    )
    is_sym_float: bool = create_bool_property("isSymFloat", "Whether the payload is a symbolic float.")
    is_sym_bool: bool = create_bool_property("isSymBool", "Whether the payload is a symbolic bool.")
    is_str: bool = create_bool_property("isString", "Whether the payload is a string.")
    is_device: bool = create_bool_property("isDevice", "Whether the payload is a device.")
    is_tensor: bool = create_bool_property("isTensor", "Whether the payload is a tensor.")
    is_tuple: bool = create_bool_property("isTuple", "Whether the payload is a tuple, named or not.")
    is_dict: bool = create_bool_property("isGenericDict", "Whether the payload is a dict.")
    is_list: bool = create_bool_property("isList", "Whether the payload is a list of any type.")
    is_bool_list: bool = create_bool_property("isBoolList", "Whether the payload is a List[bool].")
    is_int_list: bool = create_bool_property("isIntList", "Whether the payload is a List[int].")
    is_sym_int_list: bool = create_bool_property("isSymIntList", "Whether the payload is a List[SymInt].")
    is_float_list: bool = create_bool_property("isDoubleList", "Whether the payload is a List[float].")
    is_complex_list: bool = create_bool_property(
        "isComplexDoubleList", "Whether the payload is a List[complex]."
    )
    is_tensor_list: bool = create_bool_property("isTensorList", "Whether the payload is a List[Tensor].")
    is_object: bool = create_bool_property(
        "isObject", "Whether the payload is an instance of a class, or a module."
    )
    is_module: bool = create_bool_property("isModule", "Whether the payload is a module.")
    is_custom_class: bool = create_bool_property(
        "isCustomClass", "Whether the payload is an instance of a C++ class."
    )
    is_enum: bool = create_bool_property("isEnum", "Whether the payload is a member of an enum.")
    is_future: bool = create_bool_property("isFuture", "Whether the payload is a Future.")
    is_await: bool = create_bool_property("isAwait", "Whether the payload is an Await.")
    is_generator: bool = create_bool_property("isGenerator", "Whether the payload is a Generator.")
    is_storage: bool = create_bool_property("isStorage", "Whether the payload is a Storage.")
    is_stream: bool = create_bool_property("isStream", "Whether the payload is a Stream.")
    is_quantizer: bool = create_bool_property("isQuantizer", "Whether the payload is a Quantizer.")
    is_blob: bool = create_bool_property("isBlob", "Whether the payload is a Caffe2 blob.")
    is_capsule: bool = create_bool_property("isCapsule", "Whether the payload is a C++ object.")
    is_rref: bool = create_bool_property("isRRef", "Whether the payload is a remote reference.")
    is_py_object: bool = create_bool_property(
        "isPyObject", "Whether the payload is an object of torch's own Python bindings."
    )
    is_pointer: bool = create_bool_property(
        "isPtrType", "Whether the payload is heap-allocated, so that copies share it."
    )
    is_counted: bool = create_bool_property(
        "isIntrusivePtr", "Whether the payload is reference-counted and is not a tensor."
    )

    @property
    @guarded
    def is_optional_tensor_list(self) -> bool:
        """Whether the payload is a List[Optional[Tensor]]."""
        # libtorch's predicate recognizes only lists that were constructed in C++.
        return self.is_list and factory.infer_native_codec(self.raw).annotation == "List[Optional[Tensor]]"

    def _require_payload(self, expected: str, *predicates: str) -> Native:
        native = self.raw
        if not any(getattr(self, predicate) for predicate in predicates):
            codec = ivalue_traversal.resolve_codec(native, self._declared)
            actual = ivalue_traversal.get_tag(native) if codec is factory.ANY else codec.annotation
            raise BridgeTypeError(
                f"IValue type mismatch: expected {expected}, got {actual}; `value` reads any type"
            )
        return native

    @guarded
    def _get_payload[T](self, result_type: builtins.type[T], expected: str, *predicates: str) -> T:
        payload: T = wrap_by_reference(self._require_payload(expected, *predicates), self._declared)
        return payload

    def to_bool(self) -> bool:
        """Return the bool payload, or raise TypeError."""
        return self._get_payload(bool, "bool", "is_bool")

    def to_int(self) -> int:
        """Return the int payload, or raise TypeError."""
        return self._get_payload(int, "int", "is_int")

    def to_uint(self) -> int:
        """Return the int payload, from 0 to 2**64 - 1, or raise TypeError."""
        return self._get_payload(int, "an unsigned int", "is_unsigned")

    def to_float(self) -> float:
        """Return the float payload, or raise TypeError."""
        return self._get_payload(float, "float", "is_float")

    def to_complex(self) -> complex:
        """Return the complex payload, or raise TypeError."""
        return self._get_payload(complex, "complex", "is_complex")

    def to_str(self) -> str:
        """Return the string payload, with invalid UTF-8 as surrogate escapes, or raise TypeError."""
        return self._get_payload(str, "str", "is_str")

    def to_device(self) -> Device:
        """Return the Device payload, or raise TypeError."""
        return self._get_payload(Device, "Device", "is_device")

    def to_tuple(self) -> TupleView:
        """Return the tuple payload as a view, or raise TypeError."""
        return self._get_payload(TupleView, "a tuple", "is_tuple")

    def to_dict(self) -> DictView:
        """Return the dict payload as a view, or raise TypeError."""
        return self._get_payload(DictView, "a dict", "is_dict")

    def to_list(self) -> ListView:
        """Return the list payload as a view, or raise TypeError."""
        return self._get_payload(ListView, "a list", "is_list")

    def to_bool_list(self) -> ListView:
        """Return the List[bool] payload as a view, or raise TypeError."""
        return self._get_payload(ListView, "List[bool]", "is_bool_list")

    def to_int_list(self) -> ListView:
        """Return the List[int] payload as a view, or raise TypeError."""
        return self._get_payload(ListView, "List[int]", "is_int_list")

    def to_float_list(self) -> ListView:
        """Return the List[float] payload as a view, or raise TypeError."""
        return self._get_payload(ListView, "List[float]", "is_float_list")

    def to_complex_list(self) -> ListView:
        """Return the List[complex] payload as a view, or raise TypeError."""
        return self._get_payload(ListView, "List[complex]", "is_complex_list")

    def to_tensor_list(self) -> ListView:
        """Return the List[Tensor] payload as a view, or raise TypeError."""
        return self._get_payload(ListView, "List[Tensor]", "is_tensor_list")

    def to_optional_tensor_list(self) -> ListView:
        """Return the List[Optional[Tensor]] payload as a view, or raise TypeError."""
        return self._get_payload(ListView, "List[Optional[Tensor]]", "is_optional_tensor_list")

    def to_future(self) -> payloads.Future:
        """Return the Future payload, or raise TypeError."""
        return self._get_payload(payloads.Future, "a Future", "is_future")

    def to_await(self) -> payloads.Await:
        """Return the Await payload, or raise TypeError."""
        return self._get_payload(payloads.Await, "an Await", "is_await")

    def to_generator(self) -> payloads.Generator:
        """Return the Generator payload, or raise TypeError."""
        return self._get_payload(payloads.Generator, "a Generator", "is_generator")

    def to_storage(self) -> payloads.Storage:
        """Return the Storage payload, or raise TypeError."""
        return self._get_payload(payloads.Storage, "a Storage", "is_storage")

    def to_stream(self) -> payloads.Stream:
        """Return the Stream payload, or raise TypeError."""
        return self._get_payload(payloads.Stream, "a Stream", "is_stream")

    def to_quantizer(self) -> payloads.Quantizer:
        """Return the Quantizer payload, or raise TypeError."""
        return self._get_payload(payloads.Quantizer, "a Quantizer", "is_quantizer")

    def to_blob(self) -> payloads.Opaque:
        """Return the Blob payload, or raise TypeError."""
        return self._get_payload(payloads.Opaque, "a Blob", "is_blob")

    def to_capsule(self) -> payloads.Opaque:
        """Return the Capsule payload, or raise TypeError."""
        return self._get_payload(payloads.Opaque, "a Capsule", "is_capsule")

    def to_rref(self) -> payloads.Opaque:
        """Return the RRef payload, or raise TypeError."""
        return self._get_payload(payloads.Opaque, "an RRef", "is_rref")

    def to_py_object(self) -> payloads.Opaque:
        """Return the PyObject payload, or raise TypeError."""
        return self._get_payload(payloads.Opaque, "a PyObject", "is_py_object")

    @guarded
    def to_none(self) -> None:
        """Raise TypeError unless the payload is None."""
        self._require_payload("None", "is_none")

    def to_optional_str(self) -> str | None:
        """Return the payload if it is a string or None, or raise TypeError."""
        return self._get_payload(str, "str or None", "is_str", "is_none")

    @guarded
    def to_bytes(self) -> bytes:
        """Return the bytes of the string payload, or raise TypeError."""
        return read_bytes(self._require_payload("str", "is_str").toStringRef())

    @guarded
    def to_scalar(self) -> Scalar:
        """Return the numeric payload as a `Scalar`, or raise TypeError."""
        return Scalar._adopt(own(self._require_payload("a number", "is_scalar", "is_unsigned").toScalar()))

    @guarded
    def to_sym_int(self) -> SymInt:
        """Return the int payload as a `SymInt`, or raise TypeError."""
        return SymInt._adopt(own(self._require_payload("int", "is_int", "is_sym_int").toSymInt()))

    @guarded
    def to_sym_float(self) -> SymFloat:
        """Return the float payload as a `SymFloat`, or raise TypeError."""
        return SymFloat._adopt(own(self._require_payload("float", "is_float", "is_sym_float").toSymFloat()))

    @guarded
    def to_sym_bool(self) -> SymBool:
        """Return the bool payload as a `SymBool`, or raise TypeError."""
        return SymBool._adopt(own(self._require_payload("bool", "is_bool", "is_sym_bool").toSymBool()))

    def to_sym_int_list(self) -> list[SymInt]:
        """Return a copy of the int list payload as `SymInt`s, or raise TypeError."""
        return list(map(SymInt, self._get_payload(ListView, "List[int]", "is_int_list", "is_sym_int_list")))

    @guarded
    def to_tensor(self) -> Tensor:
        """Return the tensor payload by reference.

        Raises:
            TypeError: The payload is not a tensor.
            ValueError: The tensor is undefined.
        """
        tensor: Tensor | None = wrap_by_reference(self._require_payload("Tensor", "is_tensor"))
        if tensor is None:
            raise BridgeValueError("the IValue contains an undefined tensor; `value` returns None for it")
        return tensor

    @guarded
    def to_object(self) -> Object:
        """Return the `Object` or `Module` payload by reference, or raise TypeError."""
        instance: Object = wrap_by_reference(self._require_payload("an object", "is_object"))
        return instance

    @guarded
    def to_enum(self) -> payloads.Enum:
        """Return the enum member payload, or raise TypeError."""
        return payloads.Enum._adopt(own(self._require_payload("an enum", "is_enum").toEnumHolder()))

    def to_dimname(self) -> Dimname:
        """Return the `Dimname` for a string such as "dimname::N", or raise TypeError or ValueError."""
        return Dimname(Symbol(self.to_str()))

    def to_dtype(self) -> np.dtype[Any] | str:
        """Return the NumPy dtype for the int code, or torch's name if NumPy has no such dtype.

        Raises:
            TypeError: The payload is not an int.
            ValueError: The code is out of range.
        """
        return enums.to_dtype(self.to_int())

    def to_layout(self) -> str:
        """Return the layout for the int code, such as "strided". Raises as `to_dtype` does."""
        return enums.LAYOUTS.get_name(self.to_int())

    def to_memory_format(self) -> str:
        """Return the memory format for the int code, such as "channels_last". Raises as `to_dtype` does."""
        return enums.MEMORY_FORMATS.get_name(self.to_int())

    def to_qscheme(self) -> str:
        """Return the scheme for the int code, such as "per_tensor_affine". Raises as `to_dtype` does."""
        return enums.QSCHEMES.get_name(self.to_int())
