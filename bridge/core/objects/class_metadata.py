"""Class metadata that libtorch lacks: whether a class may still change, and what it depends on."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own_cached
from bridge.runtime.strings import read_text, read_vector

if TYPE_CHECKING:
    from bridge.core.calls.method import Method


@dataclass
class ClassMetadata:
    """The metadata of one class."""

    # This reference prevents reuse of the class's address, which is the registry key.
    pointer: Native
    # Why its attributes can no longer change. Empty while they can.
    fixed_reason: str = "it was loaded from a model"
    # Created by `refine` or `with_parts`. libtorch treats it as the original, whose methods it shares.
    is_variant: bool = False
    # Another class's methods may call its methods.
    is_embedded: bool = False
    # Other units whose functions it refers to, by address.
    units: dict[int, Native] = field(default_factory=dict)
    # The units of methods that were redefined.
    auxiliary_units: list[Native] = field(default_factory=list)
    # Java cannot list these.
    static_methods: list[str] = field(default_factory=list)
    # Read once by `list_properties`.
    property_names: list[str] | None = None
    # Removed methods stay in the unit, since a Method may still refer to one. Their addresses and signatures:
    removed: set[int] = field(default_factory=set)
    former_signatures: dict[str, str] = field(default_factory=dict)
    live_methods: weakref.WeakSet[Method] = field(default_factory=weakref.WeakSet)

    def fix_layout(self, reason: str) -> None:
        """Mark the attributes as fixed because of `reason`, unless they already are."""
        self.fixed_reason = self.fixed_reason or reason

    def list_properties(self) -> list[str]:
        """Return the cached property names, which `add_property` updates. Each native listing leaks."""
        if self.property_names is None:
            properties = read_vector(J.ClassType(self.pointer.get()).properties())
            self.property_names = [read_text(entry.name()) for entry in properties]
        return self.property_names


class _MetadataRegistry:
    def __init__(self) -> None:
        self._by_address: dict[int, ClassMetadata] = {}
        self._sweep_threshold = 16

    def get_metadata(self, pointer: Native) -> ClassMetadata:
        """Return the metadata for `pointer`, the TypePtr of a class whose unit is alive."""
        address = int(pointer.get().address())
        if address not in self._by_address:
            self._remove_stale_entries()
            self._by_address.setdefault(address, ClassMetadata(own_cached(J.TypePtr(pointer))))
        return self._by_address[address]

    def _remove_stale_entries(self) -> None:
        """Remove the entries of destroyed units each time the registry doubles. libtorch has no callback."""
        if len(self._by_address) < self._sweep_threshold:
            return
        for address, metadata in list(self._by_address.items()):
            unit = J.ClassType(metadata.pointer.get()).compilation_unit()
            if unit is None:
                self._by_address.pop(address, None)
            else:
                unit.close()
        self._sweep_threshold = max(16, 2 * len(self._by_address))


registry = _MetadataRegistry()

# The objects that cache methods, by `id`.
method_caches: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def clear_method_caches() -> None:
    """Discard the cached methods of every object."""
    for instance in list(method_caches.values()):
        instance._clear_method_cache()
