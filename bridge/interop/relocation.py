"""Relocation of the facades of a C++ sequence's items when the sequence reallocates or shrinks."""

import re
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from jpype import JException, JLong

from bridge.interop.reflection import Member
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import borrow

# The methods that can reallocate or shrink a sequence in their receiver.
RESIZING_METHOD = re.compile(
    r"add_param_group|add_parameters|append|assign|clear|erase|extend|insert|load|put|reserve|resize|swap"
    r"|(emplace|pop|push)_(back|front)"
)
# Returns an object at its current address, or None if it no longer exists.
Locator = Callable[[], Native]


def find_root_owner(native: Native) -> Native:
    """Return the object that owns the memory of `native`. A borrowed object is part of its first owner."""
    while isinstance(native, J.Pointer) and native.referenceCount() < 0 and getattr(native, "_owners", None):
        if not isinstance(native._owners[0], J.Pointer):
            break
        native = native._owners[0]
    return native


def is_item_stored_inline(item_getter: Member) -> bool:
    """Return whether items are stored in the sequence's memory. The target of a pointer does not move."""
    annotations = item_getter.result.annotations
    is_stored = "ByRef" in annotations and not annotations & {"SharedPtr", "IntrusivePtr"}
    return is_stored and item_getter.declaring_class.endswith(("Vector", "Deque"))


def track_item(value: Any, sequence: Native, getter_name: str, index: int) -> Any:
    """Bind `value` to `index`, if it is a facade that points to that item of `sequence`."""

    def get_item(current: Native) -> Native:
        return getattr(current, getter_name)(JLong(index)) if index < current.size() else None

    return _track_facade(value, sequence, get_item)


def track_member(value: Any, receiver: Native, getter: Callable[[Native], Native] | None) -> Any:
    """Relocate `value` with `receiver`, if that is tracked. Without a `getter`, a resize closes `value`."""
    return _track_facade(value, receiver, getter or (lambda _: None)) if _get_locator(receiver) else value


def update_facades(receiver: Native) -> None:
    """Relocate the tracked facades after a `RESIZING_METHOD` has run on `receiver`."""
    facades = vars(find_root_owner(receiver)).get("_tracked_facades", {})
    for facade in list(facades.values()):
        if locate := _get_locator(facade._pointer):
            facade._pointer = locate()


def _get_locator(native: Native) -> Locator | None:
    return getattr(native, "__dict__", {}).get("_locator")


def _track_facade(value: Any, parent: Native, get_child: Callable[[Native], Native]) -> Any:
    if not hasattr(type(value), "_class_info") or not isinstance(value._pointer, J.Pointer):
        return value
    if value._pointer.referenceCount() >= 0:
        return value
    value._pointer._locator = _Locator(parent, get_child)
    attributes = find_root_owner(parent).__dict__
    attributes.setdefault("_tracked_facades", WeakValueDictionary())[id(value)] = value
    return value


class _Locator:
    """A `Locator`. A self-referencing closure would retain `parent` until a garbage collection."""

    def __init__(self, parent: Native, get_child: Callable[[Native], Native]) -> None:
        self._parent, self._get_child = parent, get_child

    def __call__(self) -> Native:
        locate_parent = _get_locator(self._parent)
        parent = locate_parent() if locate_parent else self._parent
        try:
            child = None if parent is None else self._get_child(parent)
        except JException:
            # The item that is now at that index has no such member.
            return None
        if child is not None:
            borrow(child, parent)._locator = self
        return child
