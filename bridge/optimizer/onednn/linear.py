"""Lowering of products with a constant matrix. Those of one input, like query, key and value, are merged."""

from collections import defaultdict
from contextlib import suppress

from bridge.optimizer.analysis.alias_analysis import AliasAnalysis
from bridge.optimizer.analysis.matching import (
    NotRewritableError,
    require_channel_vector,
    require_float_tensor,
    require_unmodified,
)
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph, Node, Value
from bridge.optimizer.onednn.cpu_target import get_blas_input_limit, has_avx512
from bridge.optimizer.onednn.layer_guards import ShapeCheck
from bridge.optimizer.onednn.lowering import Kernel, Layer, Lowering
from bridge.optimizer.onednn.post_ops import NO_POST_OP
from bridge.optimizer.onednn.weight_packing import LINEAR_PACKING, TRANSPOSED
from bridge.optimizer.passes.format_relaxation import relax_memory_format
from bridge.optimizer.passes.guarded_replacement import replace_guarded
from bridge.optimizer.templates import format_dense_check
from bridge.schema.optimization_report import Target

_ANY_RANK = ("aten::linear", "aten::matmul")
_MATRICES_ONLY = ("aten::addmm", "aten::mm")
# The weight sizes for a matrix-vector product. Below them the guard costs as much as the product saves, and
# above them oneDNN's multithreaded kernel is faster.
_MIN_GEMV_SIZE, _MAX_GEMV_SIZE = 2**13, 2**18


def find_linear_layers(graph: Graph, context: PassContext) -> list[list[Layer]]:
    """Return the linear layers of `graph`, in groups that one product computes."""
    groups: dict[object, list[Layer]] = defaultdict(list)
    nodes = graph.list_nodes(*_ANY_RANK, *_MATRICES_ONLY)
    for layer in context.match_nodes(nodes, lambda node: _match_layer(node, context.get_aliases(graph))):
        node, x = layer.nodes[0], layer.input
        can_merge = layer.post_op == NO_POST_OP and context.get_aliases(graph).is_unmodified(x, layer.output)
        groups[(x, node.block, node.kind, layer.shape[1]) if can_merge else node].append(layer)
    merged = [layer.nodes for group in groups.values() if len(group) > 1 for layer in group]
    if merged and not relax_memory_format(graph, context, merged, skip_prefix="merging of "):
        return [[layer] for group in groups.values() for layer in group]
    return list(groups.values())


def lower_linear_layers(graph: Graph, context: PassContext) -> int:
    """Replace each group of linear layers by a oneDNN kernel, and return the number of layers."""
    groups = context.get_cached(find_linear_layers, graph)
    for layers in groups:
        _lower_group(graph, context, layers)
    return sum(map(len, groups))


def _lower_group(graph: Graph, context: PassContext, layers: list[Layer]) -> None:
    lowering = context.get_cached(Lowering, graph)
    first, widths = layers[0], [layer.shape[0] for layer in layers]
    input_size, output_size = first.shape[1], sum(widths)
    rank_check = "x.dim() > 0" if first.nodes[0].kind in _ANY_RANK else "x.dim() == 2"
    body = f"y = ops.mkldnn._linear_pointwise(x, weight, bias, {first.post_op.arguments})\nreturn "
    slices = (f"y.narrow(-1, {sum(widths[:index])}, {width})" for index, width in enumerate(widths))
    is_float32 = not context.precision.requires_casts
    embeddings = _take_tied_embeddings(graph, context, first) if len(layers) == 1 and is_float32 else []
    uses_gemv = (
        is_float32 and _is_gemv_profitable(layers, context.target) and lowering.keeps_unpacked_weights(layers)
    )
    kernel = Kernel(
        shape_check=ShapeCheck(rank_check, -1, input_size),
        body=body + (", ".join(slices) if len(layers) > 1 else "y"),
        weight_shape=(output_size, input_size),
        packing=TRANSPOSED if embeddings else LINEAR_PACKING,
        blas_input_limit=max(
            get_blas_input_limit(context.target, input_size, output_size), input_size * uses_gemv
        ),
    )
    name, _ = lowering.lower_layers(layers, kernel)
    if uses_gemv:
        for layer in layers:
            _add_gemv_path(graph, layer, kernel.shape_check.format_expression())
    for embedding in embeddings:
        table = embedding.inputs[0]
        with graph.insert_before(embedding):
            embedding.replace_input(table, lowering.weights.insert_read(graph, name))
        table.node.remove_if_unused()


def _is_gemv_profitable(layers: list[Layer], target: Target) -> bool:
    size = sum(layer.weight_size for layer in layers)
    return not has_avx512(target) and _MIN_GEMV_SIZE * len(layers) <= size <= _MAX_GEMV_SIZE


def _add_gemv_path(graph: Graph, layer: Layer, shape_check: str) -> None:
    """Compute a single row as a matrix-vector product, for which OpenBLAS does not repack the weight."""
    node, (output_size, input_size) = layer.nodes[0], layer.shape
    operands = {"weight": layer.weight}
    factors = f"weight{'.t()' * layer.transposed}, x.reshape([-1])"
    product = f"torch.mv({factors})"
    bias = node.arguments.get("self" if node.kind == "aten::addmm" else "bias")
    if bias is not None and bias.constant is not None:
        operands["bias"], product = bias, f"torch.addmv(bias, {factors})"
    replace_guarded(
        graph,
        [node],
        guard=f"return x.numel() == {input_size} and {format_dense_check('x')} and {shape_check}",
        body=f"return {product}.view(x.size()[:-1] + [{output_size}])",
        inputs={"x": layer.input},
        create_operands=lambda: operands,
    )


def _take_tied_embeddings(graph: Graph, context: PassContext, layer: Layer) -> list[Node]:
    """Return the remaining embeddings whose table is the weight of `layer`, as in most language models."""
    return [] if layer.transposed else context.get_cached(_index_embeddings, graph).pop(layer.weight, [])


def _index_embeddings(graph: Graph, context: PassContext) -> dict[Value, list[Node]]:
    """Return the embeddings by table. A search of a shared weight's users would take quadratic time."""
    embeddings: dict[Value, list[Node]] = defaultdict(list)
    for node in graph.list_nodes("aten::embedding"):
        table, indices, *_ = node.inputs
        if table.is_constant and indices != table:
            embeddings[table].append(node)
    return embeddings


def _match_layer(node: Node, aliases: AliasAnalysis) -> Layer:
    bias: Value | None
    match node.kind, node.inputs:
        case "aten::linear", [_, weight, bias]:
            pass
        case "aten::addmm", [bias, _, weight, beta, alpha]:
            if not beta.constant == alpha.constant == 1:
                raise NotRewritableError("alpha or beta is not the constant 1")
        case "aten::matmul" | "aten::mm", [_, weight]:
            bias = None
        case _:
            raise NotRewritableError("the overload is not supported")
    weight_name = "the weight" if node.kind == "aten::linear" else "the second factor"
    rank = len(require_float_tensor(weight, weight_name).shape)
    if rank != 2:
        raise NotRewritableError(f"{weight_name} has rank {rank}, expected 2")
    require_unmodified(weight, weight_name, aliases)
    layer = Layer([node], weight, None, transposed=node.kind != "aten::linear")
    if bias is not None:
        layer.bias = require_channel_vector(bias, "the bias", layer.shape[0])
    if layer.bias is None:
        _fuse_bias(layer)
    layer.fuse_activation()
    return layer


def _fuse_bias(layer: Layer) -> None:
    """Append the only consumer of the output to `layer`, if it adds a constant vector."""
    consumer = layer.output.only_reader
    if consumer and consumer.pure_kind == "aten::add" and len(consumer.inputs) == 3:
        left, right, alpha = consumer.inputs
        if left == layer.output and alpha.constant == 1:
            with suppress(NotRewritableError):
                layer.bias = require_channel_vector(right, "the bias", layer.shape[0])
                layer.nodes.append(consumer)
