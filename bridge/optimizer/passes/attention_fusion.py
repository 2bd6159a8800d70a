"""Fusion of a product, a softmax and a second product into aten::scaled_dot_product_attention."""

import math
from dataclasses import dataclass, field

from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph, Node, Value, qualify_aten
from bridge.optimizer.passes.guarded_replacement import replace_guarded
from bridge.optimizer.templates import BOOL, FLOAT32, format_dense_check, get_constant_number, inline_unpacked

_PRODUCTS = qualify_aten("matmul bmm")
# Adding a lower number to a score is equivalent to overwriting the score with it.
_MAX_FILL_VALUE = -1e30


@dataclass
class DecomposedAttention:
    nodes: list[Node]
    scale: float = 1
    additions: list[Node] = field(default_factory=list)
    """The nodes that add offsets to the scores."""
    masked_fill: Node | None = None
    """The node that then overwrites some scores with `fill_value`."""
    fill_value: float = -math.inf

    @property
    def inputs(self) -> dict[str, Value]:
        """The template arguments. They are not cached, because other rewrites replace the nodes' inputs."""
        q, keys = self.nodes[0].inputs
        offsets = {f"offset{index}": node.inputs[1] for index, node in enumerate(self.additions)}
        masks = offsets | ({"fill_mask": self.masked_fill.inputs[1]} if self.masked_fill else {})
        return {"q": q, "keys": keys, "v": self.nodes[-1].inputs[1], **masks}


def find_decomposed_attention(graph: Graph, context: PassContext) -> list[DecomposedAttention]:
    """Return the disjoint attention patterns in `graph` whose inputs are never modified."""
    matches: list[DecomposedAttention] = []
    matched_nodes: set[Node] = set()
    for node in graph.list_nodes(*_PRODUCTS):
        if node in matched_nodes or not (attention := _match_attention(node)):
            continue
        if context.get_aliases(graph).is_unmodified(*attention.inputs.values()):
            matches.append(attention)
            matched_nodes.update(attention.nodes)
        else:
            context.record_skip(node, "the query, key, value or mask may be modified in place")
    return matches


def fuse_attention(graph: Graph, attention: DecomposedAttention) -> Node:
    """Insert the fused operator for `attention`, with the original nodes as fallback, and return its node."""
    *preceding, last = attention.nodes
    for node in preceding:
        node.raw.moveBefore(last.raw)
    with graph.insert_before(preceding[0]):
        is_valid, y = inline_unpacked(graph, _format_fused_attention(attention), **attention.inputs)
    replace_guarded(graph, attention.nodes, guard=is_valid, body="return y", inputs={"y": y})
    return next(node for node in y.node.blocks[0].walk() if node.kind == "aten::scaled_dot_product_attention")


def _match_attention(first: Node) -> DecomposedAttention | None:
    attention, has_softmax = DecomposedAttention([first]), False
    while len(first.inputs) == 2 and (node := _get_only_user(scores := attention.nodes[-1].output)):
        attention.nodes.append(node)
        if node.inputs[0] != scores:
            break
        if not has_softmax:
            has_softmax = _is_softmax(node)
            if not (has_softmax or _fuse_score_operator(attention, node)):
                break
        elif node.kind in _PRODUCTS and len(node.inputs) == 2:
            # A product with a constant is a linear layer.
            return None if first.inputs[1].is_constant or node.inputs[1].is_constant else attention
        elif not _is_float32_cast(node):
            break
    return None


def _get_only_user(value: Value) -> Node | None:
    return value.only_reader if len(value.users) == 1 else None


def _is_softmax(node: Node) -> bool:
    options = [value.constant for value in node.inputs[1:]]
    return (node.kind, options) in [
        ("aten::softmax", [-1, None]),
        ("aten::softmax", [-1, FLOAT32]),
        ("aten::_softmax", [-1, False]),
    ]


def _is_float32_cast(node: Node) -> bool:
    options = {name: value.constant for name, value in node.arguments.items() if name != "self"}
    return node.kind == "aten::to" and "device" not in options and options.get("dtype") == FLOAT32


def _fuse_score_operator(attention: DecomposedAttention, node: Node) -> bool:
    """Add the scale, offset or mask of `node` to `attention`, and return whether it is supported."""
    if attention.masked_fill:
        return False
    match node.pure_kind, node.inputs[1:]:
        case "aten::mul" | "aten::div" as kind, [operand] if not attention.additions and (
            factor := get_constant_number(operand)
        ):
            attention.scale *= factor if kind == "aten::mul" else 1 / factor
            return 1e-6 < attention.scale < 1e6
        case "aten::add", [offset, alpha] if offset.type == "Tensor" and get_constant_number(alpha) == 1:
            attention.additions.append(node)
            return alpha.type != "Tensor"
        case "aten::masked_fill", [_, value] if (fill_value := get_constant_number(value)) < _MAX_FILL_VALUE:
            attention.masked_fill, attention.fill_value = node, fill_value
            return True
    return False


def _format_fused_attention(attention: DecomposedAttention) -> str:
    """Return a template that returns whether the fused result is valid, and that result."""
    masks = list(attention.inputs)[3:]
    dense = [format_dense_check(name, BOOL if name == "fill_mask" else FLOAT32) for name in attention.inputs]
    broadcastable = [f"torch._infer_size({name}.size(), score_size) == score_size" for name in masks]
    ranks = [3] if any(node.kind == "aten::bmm" for node in attention.nodes) else [3, 4]
    mask = " + ".join(masks[: len(attention.additions)])
    if attention.masked_fill:
        mask = f'torch.where(fill_mask, float("{attention.fill_value}"), {mask or "q.new_zeros([])"})'
    mask = f"({mask}).expand(mask_size)" if mask else "None"
    return f"""
    supported = {" & ".join(dense)} and q.dim() in {ranks} and q.dim() == keys.dim() and q.dim() == v.dim()
    score_size = [0]
    if supported:
        score_size = q.size()[:-1] + [keys.size(-1)]
        supported = keys.size()[:-1] == score_size[:-2] + [q.size(-1)]
        supported &= v.size() == score_size[:-2] + [keys.size(-1), q.size(-1)]
        supported &= (q.stride(-1) == 1) & (keys.stride(-2) == 1) & (v.stride(-1) == 1)
        supported = {" and ".join(["supported", "q.numel() > 0", "v.numel() > 0", *broadcastable])}
    is_valid, y = False, q
    if supported:
        k, mask_size, unbatched = keys.transpose(-1, -2), score_size, q.dim() == 3
        if unbatched:
            q, k, v, mask_size = q.unsqueeze(0), k.unsqueeze(0), v.unsqueeze(0), [1] + score_size
        y = torch.scaled_dot_product_attention(q, k, v, {mask}, scale={float(attention.scale)!r})
        # The operator returns zeros for a fully masked row, and propagates NaN and infinity differently.
        is_valid = torch.isfinite(float(torch.linalg_vector_norm(y, 2, [-1]).log_().sum()))
        y = y.squeeze(0) if unbatched else y
    return is_valid, y
    """
