"""Traversal of nested IValues. The caller must exclude concurrent writers."""

from collections.abc import Iterator
from itertools import repeat

from bridge.core.codecs import containers, factory, unions
from bridge.core.codecs.codec import Codec
from bridge.errors import BridgeValueError, LimitError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.strings import read_text
from bridge.schema.signatures import TypeDescriptor

CONTAINERS = ("GenericList", "GenericDict", "Tuple")
_PARENT_TAGS = (*CONTAINERS, "Object", "Future", "Await")
_LEAF_KINDS = {"int", "float", "bool", "complex", "number", "str", "Tensor", "Device", "NoneType", "Enum"}
_COMPOSITE_KINDS = {"List", "Dict", "Tuple", "Optional", "Union"}


def get_tag(native: Native) -> str:
    return read_text(native.tagKind())


def get_address(native: Native) -> int | None:
    """Return the address of the payload of `native`, or None if the payload is stored inline."""
    if not native.isPtrType():
        return None
    payload = native.unsafeToTensorImpl() if native.isTensor() else native.internalToPointer()
    return None if payload is None else int(payload.address())


def resolve_codec(native: Native, declared: Codec) -> Codec:
    """Return the codec for the runtime type of `native`, whose declared codec is `declared`.

    A tuple loaded from a file has no field names, so those come from `declared`.
    """
    if not native.isTuple():
        return factory.infer_native_codec(native)
    if isinstance(declared, unions.OptionalCodec):
        return resolve_codec(native, declared.item)
    if isinstance(declared, unions.UnionCodec):
        return resolve_codec(
            native, next((option for option in declared.options if option.matches_type(native)), factory.ANY)
        )
    return declared if isinstance(declared, containers.TupleCodec) else factory.infer_native_codec(native)


def iter_items(native: Native) -> Iterator[Native]:
    """Yield owned IValues for the children of `native`.

    Those are the items of a list or tuple, the values of a dict, the slots of an object, or the result of a
    completed future or await.
    """
    match get_tag(native):
        case "GenericList":
            values = own(native.toList())
            yield from (own(values.get(index)) for index in range(values.size()))
        case "Tuple":
            values = native.toTupleRef().elements()
            yield from (own(J.IValue(values.at(index))) for index in range(values.size()))
        case "GenericDict":
            yield from (value for _, value in iter_entries(native))
        case "Object":
            values = native.toObjectRef().slots()
            yield from (own(J.IValue(values.get(index))) for index in range(values.size()))
        case "Future" if own(native.toFuture()).hasValue():
            yield own(own(native.toFuture()).value())
        case "Await" if own(native.toAwait()).completed():
            yield own(own(native.toAwait()).value())


def iter_entries(native: Native) -> Iterator[tuple[Native, Native]]:
    """Yield owned (key, value) IValues for the dict `native`."""
    pairs = own(native.toGenericDict())
    iterator = own(pairs.begin())
    for _ in range(pairs.size()):
        entry = iterator.access()
        yield own(entry.key()), own(entry.value())
        iterator.increment()


def iter_typed_items(native: Native, codec: Codec) -> Iterator[tuple[Native, Codec]]:
    """Yield each item of the container `native`, whose codec is `codec`, with its declared codec."""
    if isinstance(codec, containers.TupleCodec):
        return zip(iter_items(native), codec.items, strict=True)
    assert isinstance(codec, containers.ListCodec | containers.DictCodec)
    return zip(
        iter_items(native), repeat(codec.item if isinstance(codec, containers.ListCodec) else codec.value)
    )


def is_builtin(codec: Codec) -> bool:
    """Return whether the type of `codec` consists only of leaf types and built-in containers.

    Such a type fully determines the structure of its values.
    """
    return codec.descriptor.kinds <= _LEAF_KINDS | _COMPOSITE_KINDS


def iter_descendants(native: Native) -> Iterator[Native]:
    """Yield `native` and its descendants that can have children, each once.

    The items of lists and dicts of built-in types are skipped.
    """
    pending, visited = [native], set()
    while pending:
        value = pending.pop()
        if get_tag(value) in _PARENT_TAGS and get_address(value) not in visited:
            visited.add(get_address(value))
            yield value
            if not _is_builtin_collection(value):
                pending += iter_items(value)


def await_futures(native: Native) -> None:
    """Wait for the futures and awaits in `native`, whose code is freed with the model."""
    for value in iter_descendants(native):
        if value.isFuture():
            own(value.toFuture())._wait()
        elif value.isAwait():
            own(own(value.toAwait())._wait())


def require_acyclic(native: Native, container: Native | None = None) -> None:
    """Raise an error if `native` is cyclic or too deep, or references `container`.

    `container` is the IValue into which `native` will be inserted. libtorch recurses without a limit.
    """
    _measure_height(native, 0, {}, None if container is None else get_address(container))


def _measure_height(native: Native, depth: int, visited: dict[int | None, int], container: int | None) -> int:
    if get_tag(native) not in _PARENT_TAGS:
        return 0
    address = get_address(native)
    if address == container:
        raise BridgeValueError("cannot insert a container inside itself; insert a copy")
    if depth <= factory.MAX_DEPTH and address not in visited:
        if _is_builtin_collection(native):
            visited[address] = _measure_type_height(factory.infer_native_codec(native).descriptor)
        else:
            visited[address] = 1 + max(
                (_measure_height(item, depth + 1, visited, container) for item in iter_items(native)),
                default=0,
            )
    if depth + visited.get(address, 1) > factory.MAX_DEPTH:
        raise LimitError(factory.DEPTH_LIMIT_MESSAGE)
    return visited[address]


def _is_builtin_collection(native: Native) -> bool:
    return bool(native.isList() or native.isGenericDict()) and is_builtin(factory.infer_native_codec(native))


def _measure_type_height(descriptor: TypeDescriptor) -> int:
    return (descriptor.kind in ("List", "Dict", "Tuple")) + max(
        map(_measure_type_height, descriptor.parts), default=0
    )
