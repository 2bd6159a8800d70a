"""Detection of calls that may write to an argument that is passed by reference.

Arrays and built-in values are copied, but a facade is not, so other threads may be using it. They may do so
through any compilation unit or from Python, so such a call needs the global lock and not the unit's.
"""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bridge.core.base.facade import Facade
from bridge.core.calls.unit_lock import UnitLock
from bridge.runtime.classes import Native
from bridge.schema.signatures import Schema, TypeDescriptor

SCALAR_KINDS = frozenset({"int", "float", "bool", "complex", "number", "str", "Device", "NoneType", "Enum"})
# A call whose arguments all have one of these types needs no further check.
COPIED_TYPES = frozenset({np.ndarray, int, float, bool, complex, str, bytes, type(None)})
_IMMUTABLE_KINDS = SCALAR_KINDS | {"Tuple", "Optional", "Union"}


class ArgumentGuard:
    """The decision, for one Java Method or Function, whether a call must exclude all other threads."""

    __slots__ = ("_callee", "_lock", "_mutable_arguments", "_verdict")

    def __init__(self, callee: Native, schema: Schema, lock: UnitLock) -> None:
        self._callee, self._lock = callee, lock
        # The index of each argument that can hold mutable memory, and that argument's `_get_search_depth`.
        self._mutable_arguments = [
            (index, depth)
            for index, argument in enumerate(schema.arguments)
            if (depth := _get_search_depth(argument.descriptor))
        ]
        # The lock's version, and the result of its `find_written_arguments` for that version.
        self._verdict: tuple[object, frozenset[int], frozenset[int]] = (None, frozenset(), frozenset())

    def needs_exclusive_lock(self, values: Sequence[object]) -> bool:
        """Return whether the callee may write to a facade in `values`, which must be acyclic."""
        indices = [index for index, depth in self._mutable_arguments if _has_facade(values[index], depth)]
        if not indices:
            return False
        if threading.active_count() == 1:
            # An uncontended lock is much cheaper than the analysis of a large model.
            return True
        if self._verdict[0] != (version := self._lock.get_version()):
            self._verdict = version, *self._lock.find_written_arguments(self._callee)
        _, written, with_written_items = self._verdict
        return any(
            index in (written if isinstance(values[index], Facade) else with_written_items)
            for index in indices
        )


def _get_search_depth(descriptor: TypeDescriptor) -> float:
    """Return how many nesting levels of a value can be mutable: 0 for an int, 2 for a list of tensors."""
    if descriptor.kinds <= _IMMUTABLE_KINDS:
        return 0
    depth: float = max(map(_get_search_depth, descriptor.parts), default=0)
    if descriptor.kind in ("Optional", "Union"):
        return depth
    return depth + 1 if descriptor.kind in ("Tensor", "List", "Dict", "Tuple") else float("inf")


def _has_facade(value: Any, depth: float) -> bool:
    """Return whether a facade is within the first `depth` nesting levels of `value`."""
    if isinstance(value, Facade):
        return True
    # Not `traversal.is_container`, because the list codec accepts any Sequence.
    if depth == 1 or not isinstance(value, Mapping | Sequence) or type(value) in COPIED_TYPES:
        return False
    items = value.values() if isinstance(value, Mapping) else value
    item_types = set(map(type, items)) - COPIED_TYPES
    if depth == 2 or not item_types:
        return any(issubclass(item_type, Facade) for item_type in item_types)
    return any(_has_facade(item, depth - 1) for item in items)
