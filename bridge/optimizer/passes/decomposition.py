"""Decomposition of torch's fused transformer operators, which exposes their layers to the other passes."""

from bridge.optimizer.analysis.matching import NotRewritableError
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph, Node, Value
from bridge.optimizer.templates import BOOL, inline_template

_ENCODER_LAYER, _ATTENTION = "aten::_transformer_encoder_layer_fwd", "aten::_native_multi_head_attention"
# `mask_type` is 0 for a mask between positions, 1 for a padding mask, and 2 for a mask per head.
_APPLY_MASK = f"""
is_masked = torch.zeros([1], dtype={BOOL})
if mask is not None:
    kind = 2 if mask_type is None else mask_type
    size = [[length, length], [batch, length], [batch, heads, length, length]][kind]
    assert mask.size() == size, "the attention mask has the size {{}}, not {{}}".format(mask.size(), size)
    is_masked = (mask[:, None, None] if kind == 1 else mask) != 0
scores = scores.masked_fill(is_masked, float("-inf"))"""


def decompose_transformers(graph: Graph, context: PassContext) -> int:
    """Replace fused encoder layers and self-attention with basic operators, and return the count."""
    nodes = graph.list_nodes(_ENCODER_LAYER, _ATTENTION)
    # Only the fused operators accept the nested tensors into which an encoder converts a padded batch.
    if nodes and any("_nested_tensor" in node.kind for node in graph.list_nodes()):
        for node in nodes:
            context.record_skip(node, "the method uses nested tensors")
        return 0

    def decompose_node(node: Node) -> None:
        arguments = node.arguments
        is_encoder = node.kind == _ENCODER_LAYER
        source = _format_encoder_layer(arguments) if is_encoder else _format_self_attention(node)
        with graph.insert_before(node):
            node.output.replace_with(inline_template(graph, source, **arguments))
        node.raw.destroy()

    return len(context.match_nodes(nodes, decompose_node))


def _format_self_attention(node: Node) -> str:
    arguments = node.arguments
    if len({arguments[name] for name in ("query", "key", "value")}) > 1:
        raise NotRewritableError("query, key and value are not the same tensor")
    if node.outputs[1].users:
        raise NotRewritableError("the attention weights are used")
    return f"x = query\n{_format_attention(arguments, arguments['num_head'])}\nreturn attended"


def _format_encoder_layer(arguments: dict[str, Value]) -> str:
    width, use_gelu, norm_first, epsilon = (
        arguments[name].constant for name in ("embed_dim", "use_gelu", "norm_first", "eps")
    )
    attention = _format_attention(arguments, arguments["num_heads"])
    if ... in (use_gelu, norm_first, epsilon):
        raise NotRewritableError("use_gelu, norm_first or eps is not a constant")

    def format_norm(x: str, index: int) -> str:
        return f"torch.layer_norm({x}, [{width}], norm_weight_{index}, norm_bias_{index}, float('{epsilon}'))"

    def format_feed_forward(x: str) -> str:
        hidden = f"torch.{'gelu' if use_gelu else 'relu'}(torch.linear({x}, ffn_weight_1, ffn_bias_1))"
        return f"torch.linear({hidden}, ffn_weight_2, ffn_bias_2)"

    if norm_first:
        rest = f"x = attended + src\nreturn {format_feed_forward(format_norm('x', 2))} + x"
        return f"x = {format_norm('src', 1)}\n{attention}\n{rest}"
    rest = (
        f"x = {format_norm('attended + src', 1)}\nreturn {format_norm(format_feed_forward('x') + ' + x', 2)}"
    )
    return f"x = src\n{attention}\n{rest}"


def _format_attention(arguments: dict[str, Value], head_count: Value) -> str:
    """Return statements that assign the self-attention of `x` to `attended`."""
    width, heads, mask = arguments["embed_dim"].constant, head_count.constant, arguments["mask"]
    if ... in (width, heads) or heads < 1 or width < 1 or width % heads:
        raise NotRewritableError("embed_dim is not a constant, positive multiple of the head count")
    lines = [
        "batch, length, _ = x.size()",
        f"heads, head_size = {heads}, {width // heads}",
        "qkv = torch.linear(x, qkv_weight, qkv_bias).reshape([batch, length, 3, heads, head_size])",
        "q, k, v = qkv.permute([2, 0, 3, 1, 4]).unbind()",
        f"scores = torch.matmul(q, k.transpose(2, 3)) * {(width // heads) ** -0.5!r}",
    ]
    if mask.type != "NoneType":
        lines.append(_APPLY_MASK)
    lines.append("weighted = torch.matmul(torch.softmax(scores, -1), v).transpose(1, 2).flatten(2)")
    return "\n".join([*lines, "attended = torch.linear(weighted, proj_weight, proj_bias)"])
