"""Construction of the codec for a type, and type inference for values without a declared type."""

import enum
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from bridge.core.base.conversion_error import ConversionError, describe_value
from bridge.core.base.facade import Facade
from bridge.core.codecs import containers, named_tuples, opaque, scalars, tensors, unions
from bridge.core.codecs.codec import Codec, TensorMode, get_annotation
from bridge.core.codecs.named_tuples import get_field_names
from bridge.core.plain import Device
from bridge.errors import LimitError
from bridge.facade_registry import facades
from bridge.runtime import threads
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own, own_cached
from bridge.runtime.strings import read_text
from bridge.schema.signatures import TypeDescriptor

MAX_DEPTH = 64
DEPTH_LIMIT_MESSAGE = f"value exceeds nesting depth {MAX_DEPTH} or contains a reference cycle"
# libtorch can hash no other keys.
_KEY_TYPES = {"int", "float", "bool", "complex", "str", "Tensor", "Device"}


class AnyCodec(Codec):
    """The codec for `Any`, which infers the type of each value."""

    def build(self, value: Any) -> Native:
        return infer_codec(value).build(value)

    def matches_type(self, native: Native) -> bool:
        return True

    def decode(self, native: Native, tensor_mode: TensorMode) -> Any:
        state = threads.get_thread_state()
        if state.depth > MAX_DEPTH:
            raise LimitError(f"cannot convert the IValue to Python: {DEPTH_LIMIT_MESSAGE}")
        state.depth += 1
        try:
            if native.isUnsigned():
                return int(native.toUInt()) % 2**64
            codec = infer_native_codec(native, levels=0)
            return facades.wrap_payload(native) if codec is self else codec.decode(native, tensor_mode)
        finally:
            state.depth -= 1


ANY = AnyCodec("Any")


def infer_native_codec(native: Native, *, levels: int = MAX_DEPTH) -> Codec:
    """Return the codec for the IValue `native`, or ANY if Java cannot query its type.

    An unnamed tuple has no declared type. Items nested in more than `levels` tuples get ANY, which defers
    their inference until they are decoded.
    """
    match read_text(native.tagKind()):
        case "Tensor":
            return tensors.TENSOR
        case "Int":
            return scalars.INT
        case "Double":
            return scalars.FLOAT
        case "Bool":
            return scalars.BOOL
        case "String":
            return scalars.STR
        case "None":
            return scalars.NONE
        case "ComplexDouble":
            return scalars.COMPLEX
        case "Device":
            return scalars.DEVICE
        case "GenericList":
            return get_composite_codec("ListType", get_codec(own(own(native.toList()).elementType())))
        case "GenericDict":
            entries = own(native.toGenericDict())
            parts = own(entries.keyType()), own(entries.valueType())
            return get_composite_codec("DictType", *map(get_codec, parts))
        case "Tuple" if (named := named_tuples.get_named_type(native)) is not None:
            return get_codec(named)
        case "Tuple":
            items = native.toTupleRef().elements()
            codecs = [
                infer_native_codec(items.at(index), levels=levels - 1) if levels else ANY
                for index in range(items.size())
            ]
            return get_composite_codec("TupleType", *codecs)
        case "Object":
            return get_codec(own(J.TypePtr(own(native.toObjectRef().type()))))
        case "Enum":
            return get_codec(own(J.TypePtr(own(own(native.toEnumHolder()).type()))))
    return ANY


def infer_codec(value: object) -> Codec:
    """Return the most specific codec that preserves `value`, or raise ConversionError."""
    return _infer_common_codec([value], 0)


def _infer_common_codec(values: Iterable[Any], depth: int) -> Codec:
    """Return one codec for all `values`. Joint inference gives an empty list its siblings' type."""
    if depth > MAX_DEPTH:
        raise ConversionError(DEPTH_LIMIT_MESSAGE, LimitError)
    values = list(values)
    leaf_codecs = {cls: _get_leaf_codec(cls) for cls in dict.fromkeys(map(type, values))}
    # Containers are deduplicated by identity; otherwise a cycle would multiply the work at each level.
    distinct = () if all(leaf_codecs.values()) else {id(value): value for value in values}.values()
    values_by_type = _group_by_key(distinct, type)
    # Keyed by descriptor, because different named tuples can have the same annotation.
    codecs_by_descriptor: dict[TypeDescriptor, Codec] = {}
    for cls, leaf in leaf_codecs.items():
        for codec in [leaf] if leaf else _infer_container_codecs(values_by_type[cls], depth + 1):
            codecs_by_descriptor.setdefault(codec.descriptor, codec)
    optional = (
        len(codecs_by_descriptor) > 1 and codecs_by_descriptor.pop(scalars.NONE.descriptor, None) is not None
    )
    if len(codecs_by_descriptor) > 1 or ANY.descriptor in codecs_by_descriptor:
        return ANY
    # TorchScript's default element type for an empty container is Tensor.
    codec = next(iter(codecs_by_descriptor.values()), tensors.TENSOR)
    return get_composite_codec("OptionalType", codec) if optional else codec


def _group_by_key[K](values: Iterable[Any], get_key: Callable[[Any], K]) -> dict[K, list[Any]]:
    groups = defaultdict(list)
    for value in values:
        groups[get_key(value)].append(value)
    return groups


def _get_leaf_codec(cls: Any) -> Codec | None:
    if issubclass(cls, Facade | enum.Enum):
        return None
    if cls is type(None):
        return scalars.NONE
    if issubclass(cls, Device):
        return scalars.DEVICE
    if issubclass(cls, str | bytes):
        return scalars.STR
    is_array = hasattr(cls, "__array__") or hasattr(cls, "__dlpack__")
    return scalars.get_number_codec(cls) or (tensors.TENSOR if is_array else None)


def _infer_container_codecs(containers_of_type: list[Any], depth: int) -> Iterable[Codec]:
    first = containers_of_type[0]
    if isinstance(first, Facade):
        return map(_infer_facade_codec, containers_of_type)
    if isinstance(first, enum.Enum):
        raise ConversionError(
            f"cannot infer a TorchScript type for {describe_value(first)}; pass the model's enum as `type`"
        )
    if isinstance(first, Mapping):
        keys = list(chain.from_iterable(containers_of_type))
        key = _infer_common_codec(keys, depth) if keys else scalars.STR
        if key.annotation not in _KEY_TYPES:
            raise ConversionError(
                f"unsupported dict key type {key.annotation}: "
                f"keys must all be one of {', '.join(sorted(_KEY_TYPES))}"
            )
        value = _infer_common_codec(
            chain.from_iterable(mapping.values() for mapping in containers_of_type), depth
        )
        return [get_composite_codec("DictType", key, value)]
    if isinstance(first, tuple):
        return [_infer_tuple_codec(rows, depth) for rows in _group_by_key(containers_of_type, len).values()]
    if isinstance(first, list | range):
        return [
            get_composite_codec(
                "ListType", _infer_common_codec(chain.from_iterable(containers_of_type), depth)
            )
        ]
    raise ConversionError(
        f"cannot convert {describe_value(first)} to an IValue: TorchScript has no type for it"
    )


def _infer_facade_codec(facade: Facade) -> Codec:
    if facade.closed:
        # `encode` raises the ClosedError.
        return ANY
    native = facade._to_ivalue()
    if native is None:
        raise ConversionError(f"cannot convert {describe_value(facade)} to an IValue")
    return infer_native_codec(native)


def _infer_tuple_codec(rows: Sequence[Any], depth: int) -> Codec:
    items = [_infer_common_codec(field, depth) for field in zip(*rows, strict=True)]
    fields = getattr(rows[0], "_fields", None)
    if fields is None:
        return get_composite_codec("TupleType", *items)
    return _get_named_tuple_codec(f"__torch__.{type(rows[0]).__name__}", tuple(fields), *items)


@lru_cache(maxsize=256)
def _get_named_tuple_codec(name: str, fields: tuple[str, ...], *items: Codec) -> Codec:
    return containers.NamedTupleCodec(None, name, fields, items)


_OPAQUE_PREDICATES = {
    "AnyClassType": "isObject",
    "AnyEnumType": "isEnum",
    "AnyListType": "isList",
    "AnyTupleType": "isTuple",
    "AwaitType": "isAwait",
    "CapsuleType": "isCapsule",
    "FutureType": "isFuture",
    "GeneratorType": "isGenerator",
    "PyObjectType": "isPyObject",
    "QuantizerType": "isQuantizer",
    "RRefType": "isRRef",
    "StorageType": "isStorage",
    "StreamObjType": "isStream",
}


@lru_cache(maxsize=1)
def _get_leaf_codecs() -> dict[str, Codec]:
    as_ints = ("IntType", "SymIntType", "ScalarTypeType", "LayoutType", "MemoryFormatType", "QSchemeType")
    return {
        **dict.fromkeys(as_ints, scalars.INT),
        **dict.fromkeys(("FloatType", "SymFloatType"), scalars.FLOAT),
        **dict.fromkeys(("BoolType", "SymBoolType"), scalars.BOOL),
        **dict.fromkeys(("AnyType", "VarType"), ANY),
        "ComplexType": scalars.COMPLEX,
        "DeviceObjType": scalars.DEVICE,
        "NoneType": scalars.NONE,
        "NumberType": scalars.NUMBER,
        "StringType": scalars.STR,
        "TensorType": tensors.TENSOR,
    }


@lru_cache(maxsize=1024)
def get_composite_codec(kind: str, *parts: Codec) -> Codec:
    """Return the codec for a List, Dict, Tuple, Optional or Union `kind` with the codecs `parts`."""
    match kind:
        case "ListType":
            return containers.ListCodec(*parts)
        case "DictType":
            return containers.DictCodec(*parts)
        case "TupleType":
            return containers.TupleCodec(parts)
        case "OptionalType":
            return unions.OptionalCodec(*parts)
        case _:
            return unions.UnionCodec(parts, ANY, infer_codec)


def get_type_kind(pointer: Native) -> str:
    """Return the TypeKind name of the TypePtr `pointer`, such as "ListType"."""
    return str(pointer.get().kind().toString())


def get_codec(pointer: Native) -> Codec:
    """Return the codec for the TypePtr `pointer`, which may be borrowed."""
    kind = get_type_kind(pointer)
    if kind in _get_leaf_codecs():
        return _get_leaf_codecs()[kind]
    if kind in ("ListType", "DictType", "TupleType", "OptionalType", "UnionType"):
        parts = [get_codec(part) for part in get_contained_types(pointer)]
        fields = get_field_names(pointer) if kind == "TupleType" else None
        if fields is None:
            return get_composite_codec(kind, *parts)
        return containers.NamedTupleCodec(_retain_type(pointer), get_annotation(pointer), fields, parts)
    if kind == "EnumType":
        return unions.EnumCodec(_retain_type(pointer), get_annotation(pointer), ANY)
    if kind in ("ClassType", "InterfaceType"):
        return opaque.ObjectCodec(
            _retain_type(pointer), get_annotation(pointer), is_class=kind == "ClassType"
        )
    return opaque.OpaqueCodec(
        _retain_type(pointer), get_annotation(pointer), _OPAQUE_PREDICATES.get(kind, "")
    )


def get_contained_types(pointer: Native) -> list[Native]:
    """Return owned TypePtrs for the types that the TypePtr `pointer` contains."""
    parent = pointer.get()
    return [own(parent.containedType(index)) for index in range(parent.containedTypeSize())]


def _retain_type(pointer: Native) -> Native:
    return own_cached(J.TypePtr(pointer))
