"""Rollback of a script's failed resize, in its arguments and in its object's attributes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jpype

from bridge.core.calls.argument_guard import SCALAR_KINDS
from bridge.core.ir.graph import contains_kind
from bridge.core.operators import resize_rollback
from bridge.core.values.tensor import Tensor
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.schema.signatures import Schema

_RESIZING_KINDS = ("aten::resize_", "aten::resize_as_", "aten::set_")
_CONTAINER_KINDS = frozenset({"List", "Dict", "Tuple", "Optional", "Union"})


class ResizeGuard:
    """Shape snapshots for one callee. They cover attributes only if it has a resizing operator."""

    __slots__ = ("_callee", "_nested_indices", "resizes_explicitly")

    def __init__(self, callee: Native, schema: Schema) -> None:
        self._callee = callee
        # Unknown until the first call.
        self.resizes_explicitly: bool | None = None
        self._nested_indices = [
            index
            for index, argument in enumerate(schema.arguments)
            if argument.type != "Tensor" and not argument.descriptor.kinds <= SCALAR_KINDS | _CONTAINER_KINDS
        ]

    def needs_snapshot(self, values: Sequence[object]) -> bool:
        if self.resizes_explicitly is None:
            function = self._callee.function() if isinstance(self._callee, J.Method) else self._callee
            self.resizes_explicitly = bool(function.isGraphFunction()) and contains_kind(
                # The executor needs this inlined graph too, and libtorch caches it.
                own(J.GraphFunction(function).optimized_graph()),
                _RESIZING_KINDS,
            )
        return self.resizes_explicitly or bool(self._nested_indices) or Tensor in map(type, values)

    def run_with_snapshot(self, run: Callable[[], Any], values: Sequence[object]) -> Any:
        tensors = [value.raw for value in values if type(value) is Tensor]
        tensors += resize_rollback.find_tensors(values[index] for index in self._nested_indices)
        if self.resizes_explicitly:
            tensors += self._find_attribute_tensors()
        with resize_rollback.restore_shapes(tensors, only_overruns=True):
            return run()

    def repair_attributes(self, exception: jpype.JException) -> int:
        """Flatten the attributes that a failed resize left with no snapshot, and return their count."""
        # Walking the attributes would slow down every other error.
        is_resize_error = any(text in str(exception) for text in ("resiz", "alloc", "overflow", "storage"))
        return resize_rollback.flatten_overruns(self._find_attribute_tensors()) if is_resize_error else 0

    def _find_attribute_tensors(self) -> Iterator[Native]:
        if isinstance(self._callee, J.Method):
            yield from resize_rollback.find_held_tensors(
                own(J.IValue(own(own(self._callee.owner())._ivalue())))
            )
