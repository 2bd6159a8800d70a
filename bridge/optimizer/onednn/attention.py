"""Scaled dot-product attention: masks are converted once for all layers, and long inputs run on oneDNN.

libtorch's kernel calls OpenBLAS from each of its threads. Above `PARALLEL_THRESHOLD` OpenBLAS uses its own
threads for each call, which serializes the callers.
"""

import math

from bridge.optimizer.analysis.alias_analysis import AliasAnalysis
from bridge.optimizer.analysis.matching import NotRewritableError
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Block, Graph, Node, Value
from bridge.optimizer.onednn.cpu_target import PARALLEL_THRESHOLD
from bridge.optimizer.passes.attention_fusion import find_decomposed_attention, fuse_attention
from bridge.optimizer.passes.format_relaxation import relax_memory_format
from bridge.optimizer.passes.guarded_replacement import replace_guarded
from bridge.optimizer.templates import BOOL, FLOAT32, format_dense_check, inline_template
from bridge.schema.optimization_report import Target
from bridge.schema.precisions import Precision

_SCORES_PER_CHUNK = 3 * 2**20
# With smaller chunks, causal attention skips more of the masked keys.
_CAUSAL_QUERIES_PER_CHUNK = 256
# Fewer than the 192 queries at which libtorch doubles its block size.
_NATIVE_QUERIES_PER_CHUNK = 160
# Added to a larger offset, a score is lost in float32 too.
_MAX_MASK_SHIFT = 2**23

_CONVERT_MASK = f"""
converted: Optional[Tensor] = mask
if mask is not None:
    if mask.dtype == {BOOL}:
        converted = torch.zeros(mask.size(), dtype={FLOAT32}).masked_fill_(~mask, float("-inf"))
return converted
"""
# The block sizes are those of libtorch's kernel.
_CHECK_LONG_INPUT = f"""
is_long = False
if q.dim() == 4 and q.size(2) >= 128 and k.dim() == 4 and v.dim() == 4:
    rows = 32 if q.size(2) < 192 else 64 if q.size(2) < 768 else 256
    if rows * min(k.size(2), 512) * q.size(3) >= {PARALLEL_THRESHOLD}:
        is_long = {" & ".join(map(format_dense_check, "qkv"))} & (v.numel() > 0)
        is_long &= (q.size()[:2] == k.size()[:2]) & (k.size()[:3] == v.size()[:3]) & (q.size(3) == k.size(3))
"""
_CHECK_MASK = f"""
if mask is not None:
    is_long = is_long and {format_dense_check("mask")} and mask.dim() >= 2
"""
# A product for each head is a convolution with one group for each head.
_PRODUCT_PER_HEAD = """ops.mkldnn._convolution_pointwise(
    {rows}.reshape([1, count, 1, -1]).permute([0, 3, 1, 2]), {matrices}, None,
    [0, 0], [1, 1], [1, 1], heads, "none", [], ""
).permute([0, 2, 3, 1]).reshape([count, heads, -1])""".replace("\n", "")
_PACK_MATRICES = """ops.mkldnn._reorder_convolution_weight(
    {matrices}, [0, 0], [1, 1], [1, 1], heads, [1, heads * {inner}, count, 1]
)""".replace("\n", "")


def rewrite_attention(graph: Graph, context: PassContext) -> int:
    """Fuse decomposed attention, share mask conversions, and add the fast path for long inputs.

    Returns the number of attention operators that were changed or created.
    """
    nodes = context.match_nodes(graph.list_nodes("aten::scaled_dot_product_attention"), _match_operator)
    decomposed = find_decomposed_attention(graph, context)
    patterns = [[node] for node in nodes] + [attention.nodes for attention in decomposed]
    if not patterns or not relax_memory_format(graph, context, patterns):
        return 0
    rewritten = _remove_input_copies(nodes, context.get_aliases(graph))
    if rewritten:
        context.invalidate_aliases(graph)
    rewritten |= _convert_masks(graph, nodes, context.get_aliases(graph))
    fused = [fuse_attention(graph, attention) for attention in decomposed]
    for node in nodes + fused:
        if _is_multithreaded(context.target):
            _add_long_input_path(graph, node, context.precision)
            rewritten.add(node)
        else:
            context.record_skip(node, "libtorch's kernel is faster on one thread", prefix="long inputs of ")
    return len(rewritten.union(fused))


def _is_multithreaded(target: Target) -> bool:
    """Return whether `target` has several threads, which TorchScript cannot query at run time."""
    return target.threads != 1


def _match_operator(node: Node) -> Node:
    options = {name: value.constant for name, value in node.arguments.items()}
    if ... in (options["scale"], options["is_causal"]) or not math.isfinite(options["scale"] or 0):
        raise NotRewritableError("scale or is_causal is not a finite constant")
    if options["is_causal"] and options["attn_mask"] is not None:
        raise NotRewritableError("both is_causal and attn_mask are set")
    if options["dropout_p"] != 0:
        raise NotRewritableError("dropout_p is not the constant 0")
    if options["enable_gqa"] is not False:
        raise NotRewritableError("enable_gqa is not the constant False")
    return node


def _remove_input_copies(nodes: list[Node], aliases: AliasAnalysis) -> set[Node]:
    """Remove `contiguous` after the transposed inputs of `nodes`, and return the nodes that changed.

    Both kernels accept strided heads if the last axis is contiguous.
    """
    readers_by_copy = {
        value.node: node
        for node in nodes
        for value in node.inputs[:3]
        if value.node.kind == "aten::contiguous" and value.readers == [node] and aliases.is_unmodified(value)
        if _is_head_transpose(value.node.inputs[0].node)
    }
    for copy in readers_by_copy:
        copy.bypass()
    return set(readers_by_copy.values())


def _is_head_transpose(node: Node) -> bool:
    return node.kind == "aten::transpose" and [axis.constant for axis in node.inputs[1:]] in ([1, 2], [2, 1])


def _convert_masks(graph: Graph, nodes: list[Node], aliases: AliasAnalysis) -> set[Node]:
    """Convert each boolean mask of `nodes` to float32 once per block, and return the nodes with a mask."""
    masked_nodes = [node for node in nodes if node.arguments["attn_mask"].type != "NoneType"]
    is_shareable = {node: aliases.is_unmodified(node.arguments["attn_mask"]) for node in masked_nodes}
    converted: dict[tuple[Value, Block], Value] = {}
    for node in masked_nodes:
        q, mask = node.inputs[0], node.arguments["attn_mask"]
        with graph.insert_before(node):
            if not is_shareable[node] or (mask, node.block) not in converted:
                converted[mask, node.block] = inline_template(graph, _CONVERT_MASK, mask=mask)
            source = f"return converted if q.dtype == {FLOAT32} else mask"
            selected = inline_template(graph, source, q=q, mask=mask, converted=converted[mask, node.block])
        node.raw.replaceInput(3, selected.raw)
    return set(masked_nodes)


def _add_long_input_path(graph: Graph, node: Node, precision: Precision) -> None:
    arguments = node.arguments
    inputs = {"q": arguments["query"], "k": arguments["key"], "v": arguments["value"]}
    has_mask = arguments["attn_mask"].type != "NoneType"
    if has_mask:
        inputs["mask"] = arguments["attn_mask"]
    is_causal, scale = arguments["is_causal"].constant, arguments["scale"].constant
    body = _format_onednn_attention(has_mask, is_causal, scale, precision)
    if not is_causal:
        body = _format_chunked_attention(has_mask, scale) + body
    guard = f"{_CHECK_LONG_INPUT}{_CHECK_MASK * has_mask}return is_long"
    replace_guarded(graph, [node], guard=guard, body=body, inputs=inputs)


def _format_chunked_attention(has_mask: bool, scale: float | None) -> str:
    """Return the branch for few keys, where libtorch's kernel is faster on small chunks of queries."""
    select_chunk = f"slice(2, start, start + {_NATIVE_QUERIES_PER_CHUNK})"
    mask = f"None if mask is None else mask.expand(q.size()[:3] + [k.size(2)]).{select_chunk}"
    return f"""
    if 32 * k.size(2) * q.size(3) < {PARALLEL_THRESHOLD} and k.size(2) <= 512:
        chunks = q.new_empty([q.size(0), q.size(2), q.size(1), v.size(3)]).transpose(1, 2)
        for start in range(0, q.size(2), {_NATIVE_QUERIES_PER_CHUNK}):
            q_chunk = q.{select_chunk}
            chunk = torch.scaled_dot_product_attention(
                q_chunk, k, v, {mask if has_mask else None}, scale={scale!r})
            chunks.{select_chunk}.copy_(chunk)
        return chunks"""


def _format_onednn_attention(
    has_mask: bool, is_causal: bool, scale: float | None, precision: Precision
) -> str:
    """Return a template that computes attention on chunks of queries, with oneDNN for both products."""
    dtype = precision.dtype.code
    prepare_mask, apply_mask, zero_masked_rows = "", "", ""
    if has_mask:
        # bfloat16 would lose a score added to a large offset, and softmax is invariant to shifting a row.
        shift = f" - row_max.clamp({-_MAX_MASK_SHIFT}, {_MAX_MASK_SHIFT})" * precision.requires_casts
        prepare_mask = f"""row_max, offsets = q, q
    if mask is not None:
        row_max = mask.amax([-1], True)
        offsets = (mask{shift}).expand([batch, heads, length, keys])"""
        apply_mask = """if mask is not None:
                scores.add_(offsets[item].narrow(1, start, count).transpose(0, 1))"""
        zero_masked_rows = """if mask is not None:
        out.masked_fill_(row_max == float("-inf"), 0)"""
    elif is_causal:
        prepare_mask = 'causal_mask = torch.full([count, count], float("-inf")).triu(1).unsqueeze(1)'
        apply_mask = """if start < key_end:
                scores.narrow(2, start, key_end - start).add_(causal_mask[:, :, : key_end - start])"""
    matrices = {
        "width": f"k[item, :, :key_end].to({dtype}).reshape([-1, width, 1, 1])",
        "key_end": f"v[item, :, :key_end].transpose(1, 2).to({dtype}).reshape([-1, key_end, 1, 1])",
    }
    pack_keys, pack_values = (
        _PACK_MATRICES.format(matrices=source, inner=inner) for inner, source in matrices.items()
    )
    max_count = _CAUSAL_QUERIES_PER_CHUNK if is_causal else f"max(64, {_SCORES_PER_CHUNK} // (heads * keys))"
    factor = "float(width) ** -0.5" if scale is None else repr(scale)
    return f"""
    batch, heads, length, width = q.size()
    keys = k.size(2)
    count = torch.ceil(length / torch.ceil(length / {max_count}))
    {prepare_mask}
    out = q.new_empty([batch, length, heads, v.size(3)]).transpose(1, 2)
    for item in range(batch):
        packed_end, packed_keys, packed_values = 0, k, v
        for offset in range(0, length, count):
            # The last chunk overlaps the previous one, because the packing is specific to `count`.
            start = min(offset, length - count)
            key_end = {"min(keys, start + count)" if is_causal else "keys"}
            if packed_end != key_end:
                packed_end, packed_keys, packed_values = key_end, {pack_keys}, {pack_values}
            queries = (q[item].narrow(1, start, count).transpose(0, 1) * {factor}).to({dtype})
            scores = {_PRODUCT_PER_HEAD.format(rows="queries", matrices="packed_keys")}
            {apply_mask}
            torch._softmax(scores, -1, False, out=scores)
            weighted = {_PRODUCT_PER_HEAD.format(rows="scores", matrices="packed_values")}
            out[item].narrow(1, start, count).copy_(weighted.transpose(0, 1))
    {zero_masked_rows}
    # The propagation of NaN and infinity depends on the evaluation order, so use libtorch's result for them.
    if not bool(({"out.sum() + k.sum() + v.sum()" if has_mask or is_causal else "out.sum()"}).isfinite()):
        out = torch.scaled_dot_product_attention(
            q, k, v, {"mask" if has_mask else None}, 0.0, {is_causal}, scale={scale!r})
    return out
    """
