"""Conversion to and from `std::string` as UTF-8 bytes with a length, independent of NUL and JVM charset."""

from collections.abc import Callable
from functools import cache

from bridge.errors import BridgeValueError, LimitError
from bridge.runtime.classes import MAX_JAVA_ARRAY_LENGTH, J, Native, get_jdk_class, get_torch_function
from bridge.runtime.handles import borrow, own

# The bytes are marshaled in one Java array.
MAX_TEXT_BYTES = MAX_JAVA_ARRAY_LENGTH


def to_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise BridgeValueError(
            f"the text has a lone surrogate {text[error.start]!a} at index {error.start}, "
            "which UTF-8 cannot encode"
        ) from None


def to_native_string(text: str | bytes) -> Native:
    """Return an owned BytePointer that contains `text`, for a `std::string` parameter."""
    data = to_bytes(text) if isinstance(text, str) else text
    if len(data) > MAX_TEXT_BYTES:
        raise LimitError(f"text of {len(data):,} bytes exceeds the limit of {MAX_TEXT_BYTES:,}")
    # JavaCPP calls strlen if the length is 0, so a terminator is always appended.
    pointer = own(J.BytePointer(J.byteArray(data + b"\0")))
    pointer.limit(len(data))
    return pointer


def read_bytes(pointer: Native) -> bytes:
    """Return the content of the returned string `pointer`, and free it. An empty string is passed as None."""
    if pointer is None:
        return b""
    try:
        return bytes(pointer.getStringBytes())
    finally:
        pointer.close()


def read_text(pointer: Native) -> str:
    """Decode `read_bytes(pointer)` as UTF-8, preserving invalid bytes as surrogate escapes."""
    return read_bytes(pointer).decode(errors="surrogateescape")


def read_vector(vector: Native) -> list[Native]:
    """Return the elements of `vector`, a `std::vector` that JavaCPP has copied and returned as a pointer."""
    if vector is None:
        return []
    own(vector)
    indices = range(vector.limit())
    # JavaCPP frees the copies without running their destructors, so what they own must be moved out.
    if move := _MOVE_FUNCTIONS.get(type(vector).__name__.rpartition(".")[2]):
        return [own(move(vector.position(index))) for index in indices]
    return [borrow(vector.getPointer(J.long(index)), vector) for index in indices]


def _move_optional_tensor(source: Native) -> Native:
    target = J.TensorOptional().put(source)
    source.reset()
    return target


def _move_schema(source: Native) -> Native:
    """Return an owned schema moved from `source`.

    `torch::schema` moves it into a `new FunctionSchema`, to which JavaCPP attaches no deallocator.
    """
    target = get_torch_function("schema", J.FunctionSchema, J.FunctionSchema)(source)
    if target.referenceCount() < 0:
        address = J.long(target.address())
        initialize, deallocator_address = _get_schema_deallocator()
        initialize.invoke(target, address, J.long(1), address, J.long(deallocator_address))
    return target


@cache
def _get_schema_deallocator() -> tuple[Native, int]:
    """Return `Pointer.init`, which attaches a deallocator, and FunctionSchema's deallocator address."""
    long_type = get_jdk_class("lang.Long").TYPE
    initialize = J.Pointer.class_.getDeclaredMethod("init", *[long_type] * 4)
    initialize.setAccessible(True)
    schema = own(
        get_torch_function("parseSchema", J.FunctionSchema, J.BytePointer)(to_native_string("f() -> ()"))
    )
    deallocator = _read_field(J.Pointer.class_, "deallocator", schema)
    return initialize, int(_read_field(deallocator.getClass(), "deallocatorAddress", deallocator))


def _read_field(declaring_class: Native, name: str, instance: Native) -> Native:
    field = declaring_class.getDeclaredField(name)
    field.setAccessible(True)
    return field.get(instance)


# By class name: the classes that own memory and can be moved out of. Each function leaves `source` empty.
_MOVE_FUNCTIONS: dict[str, Callable[[Native], Native]] = {
    "Argument": lambda source: J.Argument(source),
    "FunctionSchema": _move_schema,
    "TensorOptional": _move_optional_tensor,
}
