"""The field names of tuples, which the Java API does not expose directly."""

import threading

import jpype

from bridge.core.base.native_calls import create_await
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.strings import read_text

# An unnamed tuple caches its type on the first query, and libtorch does not synchronize that write.
_type_query_lock = threading.Lock()


def get_field_names(pointer: Native) -> tuple[str, ...] | None:
    """Return the field names of the tuple type `pointer`, or None if it is unnamed."""
    names = own(J.TupleType(pointer.get()).names())
    if not names.has_value():
        return None
    vector = names.get()
    return tuple(read_text(vector.get(index)) for index in range(vector.size()))


def get_named_type(native: Native) -> Native | None:
    """Return an owned TypePtr for the tuple `native`, or None if it has no field names.

    A tuple loaded from a file has none.
    """
    try:
        with _type_query_lock:
            # Java cannot query an IValue's type, but an Await of the value exposes it as its element type.
            awaitable = create_await(native)
    except jpype.JException:  # An item has no type, so the tuple cannot be named.
        return None
    pointer = own(J.TypePtr(awaitable.elementType()))
    return None if get_field_names(pointer) is None else pointer
