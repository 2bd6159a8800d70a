"""Detection of the classes that JavaCPP generates for C++ optionals, sequences, tuples and maps."""

import re
from functools import cache
from itertools import count, takewhile

from bridge.interop.reflection import PRESETS, JavaClassInfo, JavaType, Member, get_class_info


def _match_class(java_type: JavaType, pattern: str) -> JavaClassInfo | None:
    is_named = java_type.name.startswith(PRESETS) and re.search(pattern, java_type.name)
    return get_class_info(java_type.cls) if is_named else None


@cache
def find_optional_getter(java_type: JavaType) -> Member | None:
    # The presets cast the one `*ExpandingArrayOptional` to types of other sizes, which `fixed_arrays` reads.
    info = _match_class(java_type, r"(?<!ExpandingArray)Optional$")
    return info.find_method("get") if info and info.find_method("has_value") else None


@cache
def find_item_getter(java_type: JavaType) -> Member | None:
    """Return the method that reads one item, or None if `java_type` is not a sequence."""
    info = _match_class(java_type, r"(Vector|ArrayRef|List|Elements|Deque)$")
    if info is None or not info.find_method("size"):
        return None
    return info.find_method("at", "long") or info.find_method("get", "long")


@cache
def find_field_getters(java_type: JavaType) -> list[Member]:
    """Return the methods that read the fields, if `java_type` is a tuple or pair."""
    if info := _match_class(java_type, r"\.T_\w+_T$"):
        getters = takewhile(bool, (info.find_method(f"get{index}") for index in count()))
    elif info := _match_class(java_type, r"Pair$"):
        getters = takewhile(bool, map(info.find_method, ("first", "second")))
    else:
        return []
    return list(filter(None, getters))


@cache
def find_entry_getters(java_type: JavaType) -> list[Member]:
    """Return the iterator's key and value getters, if `java_type` is a `std::map`."""
    info = _match_class(java_type, r"Map$")
    begin = info.find_method("begin") if info else None
    if begin is None:
        return []
    getters = [get_class_info(begin.result.cls).find_method(name) for name in ("first", "second")]
    return list(filter(None, getters)) if all(getters) else []


@cache
def find_column_getters(java_type: JavaType) -> list[Member]:
    """Return the methods that read the keys and the values, if `java_type` is an `OrderedDict`."""
    info = _match_class(java_type, r"Dict$")
    getters = [info.find_method("keys"), info.find_method("values")] if info else []
    return list(filter(None, getters)) if all(getters) else []


def is_array_allocator(constructor: Member) -> bool:
    """Return whether `constructor` is an `X(long)` whose argument is an element count."""
    if not constructor.is_binding or [parameter.name for parameter in constructor.parameters] != ["long"]:
        return False
    cls = constructor.result.cls
    declares_array = any(str(method.getName()) == "allocateArray" for method in cls.getDeclaredMethods())
    return declares_array or find_item_getter(constructor.result) is not None
