"""The guards of linear layers and convolutions.

Compiling an inlined guard takes 100 KB when a saved model is loaded. So a deep model's layers call shared
methods instead, which the executor inlines before the first call. Alias analysis treats a call as a write, so
each guard is a placeholder node until all passes have run.
"""

from collections import Counter
from typing import NamedTuple

from bridge.optimizer.analysis.alias_analysis import CONVOLUTIONS
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph, Value
from bridge.optimizer.onednn.weight_packing import PackedWeights
from bridge.optimizer.templates import format_dense_check, inline_template

# A guard that at least this many layers use becomes a method.
_MIN_SHARED_COUNT = 16


class ShapeCheck(NamedTuple):
    """The shapes of `x` that a kernel accepts: `rank_check` is true, and `axis` has `size` elements."""

    rank_check: str
    axis: int
    size: int

    def format_expression(self, size: str | None = None) -> str:
        """Return the test as an expression of `x`. `size` is a variable to use instead of the literal."""
        return f"{self.rank_check} and x.size({self.axis}) == {size or self.size}"


class _Placeholder(NamedTuple):
    graph: Graph
    condition: Value
    shape_check: ShapeCheck
    limit: int


class LayerGuards:
    """The pending guards of all methods of the module of `context`."""

    def __init__(self, context: PassContext) -> None:
        self._context = context
        self._placeholders: list[_Placeholder] = []

    def insert_placeholder(self, graph: Graph, x: Value, shape_check: ShapeCheck, limit: int) -> Value:
        """Return a condition that `x` is dense, passes `shape_check` and has more than `limit` elements."""
        condition = inline_template(graph, "return bool(x)", x=x)
        self._placeholders.append(_Placeholder(graph, condition, shape_check, limit))
        return condition

    def replace_placeholders(self) -> None:
        """Replace each placeholder by its guard, or by a call of the method that holds it."""
        is_dense = format_dense_check("x", self._context.precision.dtype.code)

        def format_guard(limit: object, shape_expression: str) -> str:
            return f"return x.numel() > {limit} and {is_dense} and {shape_expression}"

        bodies = [
            format_guard("limit", item.shape_check.format_expression("size")) for item in self._placeholders
        ]
        counts = Counter(bodies)
        for body, (graph, condition, shape_check, limit) in zip(bodies, self._placeholders, strict=True):
            [x] = condition.node.inputs
            with graph.insert_before(condition.node):
                # libtorch misfolds the rank of a convolution, which `guard_convolution_ranks` cannot prevent
                # across a call.
                if counts[body] < _MIN_SHARED_COUNT or x.node.kind in CONVOLUTIONS:
                    guard = inline_template(graph, format_guard(limit, shape_check.format_expression()), x=x)
                else:
                    arguments = {"limit": limit, "size": shape_check.size}
                    operands = {name: graph.add_constant(value) for name, value in arguments.items()}
                    guard = self._context.get_cached(PackedWeights).insert_call(graph, body, x=x, **operands)
                    guard.raw.copyMetadata(condition.raw)
            condition.replace_with(guard)
            condition.node.raw.destroy()


def insert_layer_guards(context: PassContext) -> None:
    """Replace the placeholders of all guards. No alias analysis may follow."""
    context.get_cached(LayerGuards).replace_placeholders()
