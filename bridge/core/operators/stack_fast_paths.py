"""Fast paths that push common arguments onto a stack, and read tensors from it, in one JNI call each."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any

from jpype import JDouble, JLong

from bridge.core.codecs import tensors
from bridge.core.dispatch.argument_types import ArgumentType, classify_value
from bridge.errors import ClosedError
from bridge.facade_registry import is_tensor_class
from bridge.runtime import method_handles
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own, own_cached
from bridge.schema.signatures import DEFAULT

# Takes a stack and a value.
Push = Callable[[Native, Any], None]

_JAVA_NUMBERS = {int: JLong, float: JDouble}
_MAX_CACHED_LIST_LENGTH = 16


def create_pusher(sample: Any, expected: str, encode: Callable[[Any], Native]) -> Push:
    """Return a function that is equivalent to pushing `encode(value)`, for values typed like `sample`.

    `expected` is the schema type, "enum" for a dtype, layout or memory format, or "sizes" for a read-only
    list of ints.
    """
    push, cls = _get_native_pusher(J.IValue), type(sample)
    is_cacheable = (
        sample is None
        or sample is DEFAULT
        or (cls, expected) in ((bool, "bool"), (int, "sizes"))
        or (expected == "enum" and classify_value(sample).name in ("str", "dtype"))
    )
    if is_cacheable:
        encode_cached = _cache_encoder(encode)
        return lambda stack, value: push(stack, encode_cached(value))
    if (
        expected == "sizes"
        and cls in (list, tuple)
        and classify_value(sample).detail <= {ArgumentType("int")}
    ):
        sizes = _cache_encoder(lambda *items: encode(items))
        return lambda stack, value: push(
            stack, sizes(*value) if len(value) <= _MAX_CACHED_LIST_LENGTH else encode(value)
        )
    convert: Callable[[Any], Any]
    if expected == "Tensor" and is_tensor_class(cls):
        push_directly, convert = _get_native_pusher(J.TensorBase), attrgetter("raw")
    elif expected == "List[Tensor]" and cls in (list, tuple) and all(map(is_tensor_class, map(type, sample))):
        push_directly, convert = _get_native_pusher(J.GenericList), _build_tensor_list
    elif cls in _JAVA_NUMBERS and expected in (cls.__name__, "number"):
        # JPype rejects an int that overflows the parameter, whereas `JLong` would wrap around.
        push_directly, convert = _get_native_pusher(_JAVA_NUMBERS[cls]), cls
    else:
        return lambda stack, value: push(stack, encode(value))

    def push_with_fallback(stack: Native, value: Any) -> None:
        try:
            push_directly(stack, convert(value))
        except ClosedError, OverflowError:
            # `encode` raises an error that names the argument.
            push(stack, encode(value))

    return push_with_fallback


def _build_tensor_list(facades: Iterable[Any]) -> Native:
    items, push = own(J.GenericList(tensors.TENSOR.pointer)), _get_native_pusher(J.TensorBase, "GenericList")
    for tensor in facades:
        push(items, tensor.raw)
    return items


def _cache_encoder(encode: Callable[..., Native]) -> Callable[..., Native]:
    return lru_cache(maxsize=16, typed=True)(lambda *values: own_cached(J.IValue(encode(*values))))


@cache
def _get_native_pusher(cls: Native, container_name: str = "IValueVector") -> Push:
    """Return a function that appends an IValue, or a `cls` instance as an IValue, to a `container_name`."""
    handles, container = method_handles.get_method_handles(), getattr(J, container_name)
    push = handles.dropReturn(method_handles.find_method_handle(container, "push_back", J.IValue))
    if cls is not J.IValue:
        close = handles.dropArguments(
            method_handles.find_method_handle(J.IValue, "close"), 0, container.class_
        )
        push = handles.foldArguments(close.asType(push.type()), push)
        push = handles.filterArguments(push, 1, method_handles.find_method_handle(J.IValue, "", cls))
    return method_handles.to_function(push)


@cache
def get_tensor_reader(position: int) -> Callable[[Native], Native]:
    """Return a function that reads the Tensor at `position` of a stack.

    Its result is a new reference, or None if the tensor is undefined.
    """
    item = method_handles.get_method_handles().insertArguments(
        method_handles.find_method_handle(J.IValueVector, "get", JLong), 1, JLong(position)
    )
    steps = (
        method_handles.find_method_handle(J.IValue, "toTensor"),
        method_handles.get_undefined_tensor_filter(copied=True, fresh=False),
    )
    return method_handles.to_function(method_handles.chain_handles(item, *steps))
