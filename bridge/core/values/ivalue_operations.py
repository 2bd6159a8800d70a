"""Recursive comparison, copying and formatting of IValues, where libtorch's versions fail or lose data."""

import reprlib
from itertools import islice

import jpype

from bridge.core.base.native_calls import build_ivalue_vector
from bridge.core.codecs import bulk_transfer, containers, factory, ivalue_traversal
from bridge.core.codecs.codec import Codec, TensorMode
from bridge.errors import BridgeTypeError
from bridge.facade_registry import facades
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own

_PRIMITIVE_TAGS = ("None", "Bool", "Int", "UInt", "Double", "ComplexDouble", "String", "Device")
_IMMUTABLE_TAGS = (*_PRIMITIVE_TAGS, "Enum", "Stream", "Quantizer", "Uninitialized")
_PRIMITIVE_LISTS = {f"List[{item}]" for item in ("int", "float", "bool", "str", "complex")}
_PREVIEW_ITEM_COUNT, _PREVIEW_DEPTH = 6, 3


class _TensorKey:
    """The equality key of a tensor, which compares dtype, shape and elements."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, native: Native) -> None:
        self.tensor = own(J.Tensor(native.toTensor()))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _TensorKey):
            return NotImplemented
        left, right = self.tensor, other.tensor
        try:
            same_dtype = left.scalar_type().value == right.scalar_type().value
            return bool(left.is_same(right) or (same_dtype and left.equal(right)))
        except jpype.JException:
            # libtorch cannot compare the elements of sparse, nested and meta tensors.
            return False


def build_equality_key(native: Native) -> object:
    """Return a key that is equal for equal values, and hashable if `native` is immutable."""
    tag = ivalue_traversal.get_tag(native)
    if tag in _PRIMITIVE_TAGS:
        return tag, factory.ANY.decode(native, TensorMode.KEEP)
    if tag == "Tensor":
        return tag, _TensorKey(native)
    if tag == "Tuple":
        return tag, tuple(map(build_equality_key, ivalue_traversal.iter_items(native)))
    if tag == "Stream":
        return tag, int(own(native.toStream()).hash())
    codec = factory.infer_native_codec(native)
    if tag == "Enum":
        return tag, codec.annotation, codec.decode(native, TensorMode.KEEP)
    if codec.annotation in _PRIMITIVE_LISTS:
        return codec.annotation, codec.decode(native, TensorMode.KEEP)
    if tag == "GenericList":
        return codec.annotation, list(map(build_equality_key, ivalue_traversal.iter_items(native)))
    if tag == "GenericDict":
        return codec.annotation, {
            ivalue_traversal.get_address(key)
            if key.isTensor()
            else build_equality_key(key): build_equality_key(value)
            for key, value in ivalue_traversal.iter_entries(native)
        }
    return tag, ivalue_traversal.get_address(native)


def deep_copy(native: Native, declared: Codec, memo: Native, device: Native) -> Native:
    """Return an owned copy of `native` that shares no mutable state. `memo` is libtorch's identity map.

    libtorch's `deepcopy` fails on complex and unsigned numbers, and drops the field names of tuples.
    """
    tag = ivalue_traversal.get_tag(native)
    if tag in _IMMUTABLE_TAGS or (tag == "Tensor" and not native.toTensor().defined()):
        return own(J.IValue(native))
    if tag in ("Tensor", "Object"):
        return own(native.deepcopy(memo, device))
    if tag not in (*ivalue_traversal.CONTAINERS, "Generator"):
        raise BridgeTypeError(f"cannot deep-copy a {tag} payload; copy.copy() returns a shared reference")
    if memo.get(native).isNone():
        memo.put(
            native, _copy_payload(native, ivalue_traversal.resolve_codec(native, declared), memo, device)
        )
    return own(J.IValue(memo.get(native)))


def _copy_payload(native: Native, codec: Codec, memo: Native, device: Native) -> Native:
    if native.isGenerator():
        return own(J.IValue(own(own(native.toGenerator()).clone())))
    if codec.annotation in _PRIMITIVE_LISTS:
        return own(J.IValue(own(own(native.toList()).copy())))
    items = [
        deep_copy(item, declared, memo, device)
        for item, declared in ivalue_traversal.iter_typed_items(native, codec)
    ]
    if isinstance(codec, containers.NamedTupleCodec):
        return own(J.IValue(own(J.Tuple.createNamed(build_ivalue_vector(items), codec.pointer))))
    if isinstance(codec, containers.TupleCodec):
        return own(J.IValue(own(J.Tuple.create(build_ivalue_vector(items)))))
    if isinstance(codec, containers.ListCodec):
        return build_list(items, own(own(native.toList()).elementType()))
    assert isinstance(codec, containers.DictCodec)
    keys = [deep_copy(key, codec.key, memo, device) for key, _ in ivalue_traversal.iter_entries(native)]
    keys_and_values = build_list(keys, codec.key.pointer), build_list(items, codec.value.pointer)
    return bulk_transfer.call_script(bulk_transfer.FILL_DICT, codec.create_empty(), *keys_and_values)


def build_list(items: list[Native], item_type: Native) -> Native:
    native_list = own(J.GenericList(item_type))
    for item in items:
        native_list.push_back(item)
    return own(J.IValue(native_list))


def format_preview(native: Native, declared: Codec, max_depth: int = _PREVIEW_DEPTH) -> str:
    """Return an abbreviated Python repr of `native`, with at most `max_depth` container levels."""
    tag = ivalue_traversal.get_tag(native)
    if tag not in ivalue_traversal.CONTAINERS:
        if tag == "Tensor" and native.toTensor().defined():
            return repr(facades.wrap_tensor(own(J.Tensor(native.toTensor()))))
        value = factory.ANY.decode(native, TensorMode.KEEP)
        return reprlib.repr(value) if tag == "String" else repr(value)
    if max_depth == 0:
        return "..."
    codec = ivalue_traversal.resolve_codec(native, declared)
    leading_items = islice(ivalue_traversal.iter_typed_items(native, codec), _PREVIEW_ITEM_COUNT + 1)
    previews = [format_preview(item, item_codec, max_depth - 1) for item, item_codec in leading_items]
    if tag == "GenericDict":
        keys = (format_preview(key, factory.ANY) for key, _ in ivalue_traversal.iter_entries(native))
        previews = [f"{key}: {text}" for text, key in zip(previews, keys, strict=False)]
    elif codec.descriptor.fields:
        previews = [f"{field}={text}" for field, text in zip(codec.descriptor.fields, previews, strict=False)]
    inner = ", ".join(previews[:_PREVIEW_ITEM_COUNT] + ["..."] * (len(previews) > _PREVIEW_ITEM_COUNT))
    if tag != "Tuple":
        return f"[{inner}]" if tag == "GenericList" else f"{{{inner}}}"
    if codec.descriptor.fields:
        return f"{codec.annotation.rpartition('.')[2]}({inner})"
    return f"({inner},)" if len(previews) == 1 else f"({inner})"
