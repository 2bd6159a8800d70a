"""Alias analysis within one graph: which values may share memory that an in-place operator writes."""

from bridge.core.ir import schemas
from bridge.core.ir.aliasing import Contents, classify_type
from bridge.optimizer.graph import Graph, Value, qualify_aten

CONVOLUTIONS = qualify_aten("conv1d conv2d conv3d convolution _convolution")
BATCH_NORMS = qualify_aten("batch_norm _native_batch_norm_legit_no_training")
LAYERS = CONVOLUTIONS | BATCH_NORMS | qualify_aten("linear addmm")
MAX_POOLS = qualify_aten("max_pool1d max_pool2d max_pool3d")
CLAMPS = qualify_aten("relu relu6 hardtanh")
# The outputs of any other operator may alias all of its inputs. `schemas` omits factories, which have none.
# oneDNN kernels and `addcmul` occur in fast paths. Including them would enable rewrites inside those paths,
# such as merging the projections of a bidirectional GRU, that the cost model was not measured with.
ALLOCATING = frozenset(
    kind for kind in schemas.ALLOCATING if kind.startswith("aten::") and kind != "aten::addcmul"
) | qualify_aten("zeros ones full empty arange")
# Calls of code outside the graph.
OPAQUE = frozenset({"prim::CallMethod", "prim::CallFunction", "prim::fork", "prim::awaitable"})
# They modify a list or dict, but not the tensors in it.
_CONTAINER_MUTATORS = qualify_aten(
    "append extend insert pop popitem remove clear _set_item Delete update setdefault reverse"
)


def may_contain_tensors(value: Value) -> bool:
    return Contents.TENSOR in classify_type(value.type)


def is_unaliased(value: Value) -> bool:
    """Return whether `value` is newly allocated and has a single reader, which may therefore overwrite it."""
    while value.only_reader is not None:
        node = value.node
        if node.kind in ALLOCATING:
            return not node.written
        if node.pure_kind not in ALLOCATING:
            break
        value = node.inputs[0]
    return False


class AliasAnalysis:
    """A conservative union-find analysis of `graph` at the time of construction."""

    def __init__(self, graph: Graph) -> None:
        self._parents: dict[Value, Value] = {}
        # An in-place operator on an unaliased tensor is equivalent to a pure one.
        writes = {
            node: targets
            for node in graph.list_nodes()
            if (targets := node.inputs if node.kind in OPAQUE else node.written)
            and not (node.pure_kind in ALLOCATING and targets == node.inputs[:1] and is_unaliased(targets[0]))
        }
        mutations = [(node, value) for node in writes for value in writes[node] if may_contain_tensors(value)]
        if mutations:
            self._merge_sets(graph.block.parameters)
            for node in graph.list_nodes():
                if node.pure_kind not in ALLOCATING:
                    inner = [value for block in node.blocks for value in block.parameters + block.end.inputs]
                    self._merge_sets(node.inputs + node.outputs + inner)
                elif node in writes:
                    self._merge_sets(writes[node] + node.outputs)
                elif node.output.type != "Tensor" and may_contain_tensors(node.output):
                    # `add` and `mul` also concatenate and repeat lists.
                    self._merge_sets(node.inputs + node.outputs)
        self._modified_roots = {self._find_root(value) for _, value in mutations}
        self._overwritten_roots = {
            self._find_root(value) for node, value in mutations if node.kind not in _CONTAINER_MUTATORS
        }

    def is_unmodified(self, *values: Value) -> bool:
        """Return whether `values` never change, so that a pass may copy them or delay reading them."""
        return not any(
            self._find_root(value)
            in (self._overwritten_roots if value.type == "Tensor" else self._modified_roots)
            for value in values
        )

    def _merge_sets(self, values: list[Value]) -> None:
        roots = [self._find_root(value) for value in values if may_contain_tensors(value)]
        for root in roots[1:]:
            if root != roots[0]:
                self._parents[root] = roots[0]

    def _find_root(self, value: Value) -> Value:
        path = []
        while value in self._parents:
            path.append(value)
            value = self._parents[value]
        self._parents.update(dict.fromkeys(path, value))
        return value
