"""Reduced precision: insertion of casts around each kernel, and their elimination between kernels."""

from collections.abc import Sequence

from bridge.optimizer.analysis.alias_analysis import CLAMPS, MAX_POOLS
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph, Node, Value
from bridge.optimizer.templates import FLOAT32, inline_template

# They are exact in reduced precision, except for `add`, which rounds once more.
_REDUCED_PRECISION_OPERATORS = CLAMPS | MAX_POOLS | {"aten::add"}


class Casts:
    """The casts in `graph` between float32 and the precision of `context`. float32 needs none."""

    def __init__(self, graph: Graph, context: PassContext) -> None:
        self._graph = graph
        self._context = context
        self._precision = context.precision
        self._downcasts: list[Value] = []
        self._upcast_sources: dict[Value, Value] = {}

    def insert_downcast(self, x: Value) -> Value:
        """Return `x` downcast if it is float32. Other dtypes are unchanged, for the fallback to reject."""
        if not self._precision.requires_casts:
            return x
        dtype = self._precision.dtype.code
        return inline_template(self._graph, f"return x.to({dtype}) if x.dtype == {FLOAT32} else x", x=x)

    def convert_branch(self, outputs: Sequence[Value], x: Value, downcast: Value) -> None:
        """Make the prim::If of `outputs` read `downcast` for `x` and return its dtype, then upcast them."""
        if not self._precision.requires_casts:
            return
        graph, dtype = self._graph, self._precision.dtype.code
        fallback = outputs[0].node.blocks[1]
        for node in list(fallback.walk()):
            if x in node.inputs:
                with graph.insert_before(node):
                    upcast = inline_template(
                        graph, f"return x.float() if x.dtype == {dtype} else x", x=downcast
                    )
                node.replace_input(x, upcast)
        with graph.insert_before(fallback.end):
            for value in fallback.end.inputs:
                fallback.end.replace_input(value, inline_template(graph, f"return x.to({dtype})", x=value))
        self._downcasts.append(downcast)
        for output in outputs:
            self._insert_upcast(output)

    def eliminate(self) -> int:
        """Keep tensors in reduced precision between kernels, and return the number of edits."""
        if not self._upcast_sources:
            return 0
        aliases = self._context.get_aliases(self._graph)
        # An upcast tensor that is modified later is not equivalent to its source.
        self._upcast_sources = sources = {
            upcast: source for upcast, source in self._upcast_sources.items() if aliases.is_unmodified(upcast)
        }
        rewrite_count = 0
        for node in self._graph.list_nodes():
            if node.pure_kind in _REDUCED_PRECISION_OPERATORS and aliases.is_unmodified(node.output):
                rewrite_count += self._sink_upcasts(node)
        for downcast in self._downcasts:
            x = downcast.node.blocks[1].end.inputs[0]
            if x in sources:
                comparison = downcast.node.inputs[0].node
                dtype_query = comparison.inputs[0].node
                downcast.replace_with(sources[x])
                for node in (downcast.node, comparison, dtype_query):
                    node.remove_if_unused()
                rewrite_count += 1
        for upcast, source in sources.items():
            if not upcast.readers:
                upcast.replace_with(source)
                upcast.node.remove_if_unused()
                rewrite_count += 1
        return rewrite_count

    def _sink_upcasts(self, node: Node) -> bool:
        """Move the upcasts of the operands of `node` to its output, and return whether that was possible."""
        operands = [value for value in node.inputs if value.type == "Tensor"]
        # Adding a large scalar in reduced precision would lose the digits of the tensor.
        adds_scalar = node.pure_kind == "aten::add" and len(operands) < 2
        if not operands or adds_scalar or not all(value in self._upcast_sources for value in operands):
            return False
        for value in operands:
            node.replace_input(value, self._upcast_sources[value])
        self._insert_upcast(node.output)
        return True

    def _insert_upcast(self, source: Value) -> None:
        users = source.users
        with self._graph.insert_before(source.node.next):
            upcast = inline_template(self._graph, f"return torch._to_copy(x, dtype={FLOAT32})", x=source)
        for user in users:
            user.replace_input(source, upcast)
        self._upcast_sources[upcast] = source
