"""Which values a model may modify, so that freezing must not fold them into shared constants.

Freezing analyzes one method at a time, and misses writes through a list, an object or `type_as`.
"""

from bridge.optimizer.analysis.alias_analysis import ALLOCATING, may_contain_tensors
from bridge.optimizer.graph import Graph, Node, Value, qualify_aten

_IMMUTABLE_TYPES = ("int", "float", "bool", "str", "NoneType")
# They update their running mean and variance, although their schemas declare no write.
_STATISTICS_UPDATERS = qualify_aten("batch_norm native_batch_norm instance_norm")
# A node and the index of one of its inputs.
type Use = tuple[Node, int]


def find_mutable_values(graph: Graph, training: bool) -> list[Value]:
    """Return the values whose mutation freezing would miss. `training` is whether any module is training."""
    # Freezing detects a direct write to a tensor, and removes writes that occur only in training mode.
    uses = ((user, user.inputs[index]) for user, index in find_mutating_uses(graph, training))
    return [value for user, value in uses if value.type != "Tensor" or value not in user.written]


def find_mutating_uses(graph: Graph, training: bool) -> list[Use]:
    """Return the uses through which a value reaches a write, or a location that any method can write."""
    pending: list[Use] = []
    for node in graph.list_nodes():
        written = node.written
        if node.kind == "prim::SetAttr" or any(value.type != "Tensor" for value in written):
            written = node.inputs
        elif node.kind in _STATISTICS_UPDATERS:
            updates = node.inputs[5].constant
            written = node.inputs[3:5] if (training if updates is ... else updates) else []
        pending += [(node, node.inputs.index(value)) for value in written]
    visited: dict[Use, None] = {}
    while pending:
        user, index = use = pending.pop()
        value = user.inputs[index]
        if use not in visited and value.type not in _IMMUTABLE_TYPES and not value.is_module:
            visited[use] = None
            pending += _find_alias_sources(value)
    return list(visited)


def _find_alias_sources(value: Value) -> list[Use]:
    """Return the inputs that `value` may alias or contain."""
    node, offset = value.node, int(value.raw.offset())
    match node.kind:
        case "prim::If":
            return [(block.end, offset) for block in node.blocks]
        case "prim::Loop":
            return [(node, offset + 2), (node.blocks[0].end, offset + 1)]
        case "prim::Param" if offset and (loop := node.block.raw.owningNode()):
            return [(Node(loop), offset + 1), (node.block.end, offset)]
        case "aten::copy" if value.type == "List[int]":
            return []
    inputs = node.inputs
    if not inputs or (node.kind in ALLOCATING and value.type == "Tensor"):
        return []
    if inputs[0].type == "Tensor" and not node.kind.endswith("Construct"):
        # A view aliases only its first input. The others may be weights, which would be slow to copy.
        return [(node, 0)] if may_contain_tensors(value) else []
    return [(node, index) for index in range(len(inputs))]
