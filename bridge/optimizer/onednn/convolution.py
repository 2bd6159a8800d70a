"""Lowering of convolutions, with batch normalization folded in and outputs kept channels last."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bridge.optimizer.analysis.alias_analysis import BATCH_NORMS, CONVOLUTIONS, AliasAnalysis
from bridge.optimizer.analysis.matching import (
    NotRewritableError,
    require_channel_vector,
    require_float_tensor,
    require_unmodified,
)
from bridge.optimizer.analysis.memory_format import copies_channels_last
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph, Node, Value, get_storage_key, qualify_aten
from bridge.optimizer.onednn.cpu_target import PARALLEL_THRESHOLD, get_blas_input_limit, has_avx512
from bridge.optimizer.onednn.layer_guards import ShapeCheck
from bridge.optimizer.onednn.lowering import Kernel, Layer, Lowering
from bridge.optimizer.onednn.weight_packing import LINEAR_PACKING, UNPACKED, PackingSpec
from bridge.optimizer.onednn.winograd import Winograd, get_tile_size
from bridge.optimizer.passes.format_relaxation import relax_memory_format
from bridge.optimizer.templates import evaluate_template

_SPATIAL_RANKS = {"aten::conv1d": 1, "aten::conv2d": 2, "aten::conv3d": 3}
# libtorch runs larger or grouped convolutions on oneDNN anyway, with unpacked weights.
_MAX_NATIVE_INPUT_SIZE = 20480
# With this many input and output channels, format conversions are negligible relative to the products.
_MIN_WIDE_CHANNELS = 512
# The search for the consumers of a channels-last tensor stops at these operators.
_FORMAT_BOUNDARIES = CONVOLUTIONS | qualify_aten(
    "linear layer_norm native_layer_norm mean sum adaptive_avg_pool2d"
)
_WINOGRAD_PASS = "winograd"


@dataclass(frozen=True)
class Convolution:
    layer: Layer
    padding: list[int]
    stride: list[int]
    dilation: list[int]
    groups: int


def find_convolutions(graph: Graph, context: PassContext) -> list[Convolution]:
    """Return the convolutions to lower, and prepare `graph` for their channels-last outputs."""
    candidates = context.match_nodes(
        graph.list_nodes(*CONVOLUTIONS), lambda node: _match_convolution(node, context.get_aliases(graph))
    )
    selected = _select_profitable(candidates)
    patterns = [convolution.layer.nodes for convolution in selected]
    selected_nodes = {nodes[0] for nodes in patterns}
    skipped = [node for candidate in candidates if (node := candidate.layer.nodes[0]) not in selected_nodes]
    for node in skipped:
        context.record_skip(node, "the layer is too small to amortize conversions to channels last")
    return selected if selected and relax_memory_format(graph, context, patterns, set(skipped)) else []


def _select_profitable(convolutions: list[Convolution]) -> list[Convolution]:
    """Return the `convolutions` that gain more than the format conversions around them cost.

    A conversion costs more than one layer gains, so layers must share it, at the smallest tensor.
    """
    successors = _find_successors([convolution.layer.output for convolution in convolutions])
    predecessors: dict[Node, list[Node]] = {node: [] for node in successors}
    for node, readers in successors.items():
        for reader in readers:
            predecessors[reader].append(node)
    reaches_copy: set[Node] = set()
    reaches_convolution: set[Node] = set()
    _add_reachable(reaches_copy, filter(copies_channels_last, successors), predecessors)
    _add_reachable(
        reaches_convolution, (node for node in successors if node.kind in CONVOLUTIONS), predecessors
    )
    channels_last_readers: set[Node] = set()
    selected = []
    for convolution in convolutions:
        layer = convolution.layer
        readers = layer.output.readers
        stays_channels_last = reaches_copy.isdisjoint(readers)
        precedes_convolution = not reaches_convolution.isdisjoint(readers)
        is_wide = min(layer.shape[:2]) >= _MIN_WIDE_CHANNELS
        expands = layer.shape[0] > layer.shape[1] * convolution.groups * math.prod(convolution.stride)
        ends_chain = layer.nodes[0] in channels_last_readers and not expands
        if stays_channels_last or precedes_convolution or is_wide or ends_chain:
            selected.append(convolution)
            _add_reachable(channels_last_readers, readers, successors)
    return selected


def _find_successors(outputs: list[Value]) -> dict[Node, list[Node]]:
    """Return the readers of each node that `outputs` reach before a format boundary or a copy."""
    successors: dict[Node, list[Node]] = {}
    pending = [reader for output in outputs for reader in output.readers]
    while pending:
        if (node := pending.pop()) not in successors:
            is_boundary = node.kind in _FORMAT_BOUNDARIES or copies_channels_last(node)
            values = [] if is_boundary else node.outputs
            successors[node] = [reader for value in values for reader in value.readers]
            pending += successors[node]
    return successors


def _add_reachable(visited: set[Node], starts: Iterable[Node], edges: Mapping[Node, list[Node]]) -> None:
    pending = list(starts)
    while pending:
        if (node := pending.pop()) not in visited:
            visited.add(node)
            pending += edges[node]


def lower_convolutions(graph: Graph, context: PassContext) -> int:
    """Replace each selected convolution by a oneDNN kernel, and return the count.

    The Winograd fast paths that it adds are reported as a pass of their own.
    """
    convolutions = context.get_cached(find_convolutions, graph)
    lowering = context.get_cached(Lowering, graph)
    with context.enter_pass(_WINOGRAD_PASS) as winograd_statistics:
        uses_winograd = [_select_winograd(convolution, context) for convolution in convolutions]
    pairs = list(zip(convolutions, uses_winograd, strict=True))
    tiled_layers = [convolution.layer for convolution, is_tiled in pairs if is_tiled]
    winograd = Winograd(graph, context, tiled_layers)
    for convolution, is_tiled in pairs:
        layer = convolution.layer
        # Lowering removes the unpacked weight from the graph.
        x, weight = layer.input, layer.fold_weight() if is_tiled else None
        name, [y] = lowering.lower_layers([layer], _build_kernel(convolution, context))
        if weight is not None:
            with context.enter_pass(_WINOGRAD_PASS):
                winograd_statistics.rewrite_count += winograd.add_fast_path(
                    layer, convolution.padding, weight, name, x, y
                )
    return len(convolutions)


def _select_winograd(convolution: Convolution, context: PassContext) -> bool:
    """Return whether `convolution` gets a Winograd fast path, and record why a 3 x 3 one does not."""
    layer = convolution.layer
    if layer.shape[2:] != (3, 3):
        return False
    if {convolution.groups, *convolution.stride, *convolution.dilation} != {1}:
        reason = "groups, stride or dilation is not 1"
    elif context.precision.requires_casts:
        reason = "the precision is not float32"
    elif not get_tile_size(layer):
        reason = "the layer has too few or too many channels"
    else:
        return True
    context.record_skip(layer.nodes[0], reason)
    return False


def _build_kernel(convolution: Convolution, context: PassContext) -> Kernel:
    layer, groups, post_op = convolution.layer, convolution.groups, convolution.layer.post_op.arguments
    out_channels, in_channels, *window = layer.shape
    rank = len(layer.shape)
    shape: tuple[int, ...]
    if set(window) == {1} and groups == 1 and not any(convolution.padding):
        # The packed weight of a linear layer is optimal for every image size.
        slices = "".join(
            f".slice({2 + axis}, 0, None, {step})" for axis, step in enumerate(convolution.stride)
        )
        pixels = "x" if set(convolution.stride) == {1} else f"x{slices}"
        call = f"ops.mkldnn._linear_pointwise({pixels}.movedim(1, -1), weight, bias, {post_op})"
        call += ".movedim(-1, 1)"
        shape, packing = (out_channels, in_channels), LINEAR_PACKING
        limit = get_blas_input_limit(context.target, in_channels, out_channels)
    else:
        # oneDNN's operator requires two or three spatial axes.
        is_1d = len(window) == 1
        padding = [0] * is_1d + convolution.padding
        stride, dilation = [1] * is_1d + convolution.stride, [1] * is_1d + convolution.dilation
        arguments = f"weight, bias, {padding}, {stride}, {dilation}, {groups}, {post_op}"
        call = f"ops.mkldnn._convolution_pointwise(x{'.unsqueeze(2)' * is_1d}, {arguments})"
        call += ".squeeze(2)" * is_1d
        shape = (out_channels, in_channels, *[1] * is_1d, *window)
        packing = PackingSpec("for_convolution", (padding, stride, dilation, groups))
        if not _is_packing_safe(out_channels // groups, context):
            packing = UNPACKED
        # This kernel has more overhead than a linear layer's, and may repack its weight as OpenBLAS does.
        limit = (PARALLEL_THRESHOLD - 1) // (out_channels * math.prod(window))
    rank_check, body = f"x.dim() == {rank}", f"return {call}"
    # With an unbatched input, a normalization would treat another axis as the channels.
    if layer.nodes[0].kind in _SPATIAL_RANKS and layer.scale is None:
        rank_check = f"x.dim() in [{rank - 1}, {rank}]"
        body = f"unbatched = x.dim() < {rank}\nx = x.unsqueeze(0) if unbatched else x\ny = {call}\n"
        body += "return y.squeeze(0) if unbatched else y"
    limit = min(limit * math.prod(convolution.stride), _MAX_NATIVE_INPUT_SIZE) if groups == 1 else 0
    return Kernel(ShapeCheck(rank_check, 1 - rank, in_channels * groups), body, shape, packing, limit)


def _is_packing_safe(channels_per_group: int, context: PassContext) -> bool:
    """Return whether, for every image size, oneDNN selects a block size that nests with the packed one.

    Otherwise it reorders the weight element by element in every call, which takes 50 times as long as the
    convolution. With AVX2 that can affect any layer, and with AVX-512 those with 48-channel output blocks.
    """
    padded = -(-channels_per_group // 16) * 16
    uses_blocks_of_48 = padded % 48 == 0 and padded <= (768 if context.precision.requires_casts else 384)
    return has_avx512(context.target) and not uses_blocks_of_48


def _match_convolution(node: Node, aliases: AliasAnalysis) -> Convolution:
    arguments = node.arguments
    shape = require_float_tensor(arguments["weight"], "the weight").shape
    require_unmodified(arguments["weight"], "the weight", aliases)
    if node.written:
        raise NotRewritableError("the overload is not supported")
    if "transposed" in arguments and arguments["transposed"].constant:
        raise NotRewritableError("the convolution may be transposed")
    window = shape[2:]
    if len(window) not in (1, 2, 3) or _SPATIAL_RANKS.get(node.kind, len(window)) != len(window):
        raise NotRewritableError(f"the weight has the unsupported rank {len(shape)}")
    bias = require_channel_vector(arguments["bias"], "the bias", shape[0])
    groups, padding = arguments["groups"].constant, arguments["padding"].constant
    if not isinstance(groups, int) or groups < 1 or shape[0] % groups:
        raise NotRewritableError("groups is not a constant divisor of the output channel count")
    stride, dilation = (
        _expand_option(arguments[name].constant, name, len(window), 1) for name in ("stride", "dilation")
    )
    if padding == "same":
        extents = [spacing * (size - 1) for spacing, size in zip(dilation, window, strict=True)]
        if set(stride) != {1} or any(extent % 2 for extent in extents):
            raise NotRewritableError("padding='same' is asymmetric, or the stride is not 1")
        padding = [extent // 2 for extent in extents]
    padding = _expand_option([0] if padding == "valid" else padding, "padding", len(window), 0)
    layer = Layer([node], arguments["weight"], bias)
    _fold_batch_norm(layer)
    layer.fuse_activation()
    return Convolution(layer, padding, stride, dilation, groups)


def _expand_option(values: object, parameter_name: str, axis_count: int, minimum: int) -> list[int]:
    """Return `values` with one element for each spatial axis, or raise `NotRewritableError`."""
    if not isinstance(values, list) or len(values) not in (1, axis_count) or min(values) < minimum:
        raise NotRewritableError(f"{parameter_name} is not a valid constant")
    return values * (axis_count // len(values))


def _fold_batch_norm(layer: Layer) -> None:
    """Fold the only consumer of the output into `layer`, if it is a constant batch normalization."""
    node = layer.output.only_reader
    if node is None or node.kind not in BATCH_NORMS or any(output.users for output in node.outputs[1:]):
        return
    arguments = node.arguments
    epsilon = arguments["eps"].constant
    training = "training" in arguments and arguments["training"].constant is not False
    if training or epsilon is ... or not math.isfinite(epsilon):
        return
    vectors = {} if layer.bias is None else {"offset": layer.bias}
    for name in ("weight", "bias", "running_mean", "running_var"):
        try:
            vector = require_channel_vector(arguments[name], name, layer.shape[0])
        except NotRewritableError:
            return
        if vector is not None:
            vectors[name] = vector
        elif name.startswith("running"):
            return
    scale, bias, is_finite = evaluate_template(
        f"""
        scale = {"weight" if "weight" in vectors else 1} / (running_var.double() + {epsilon!r}).sqrt()
        shift = ({"offset" if "offset" in vectors else 0} - running_mean.double()) * scale
        shift = (shift + {"bias" if "bias" in vectors else 0}).float()
        is_finite = bool(scale.float().isfinite().all()) and bool(shift.isfinite().all())
        return scale.float().reshape({[-1] + [1] * (len(layer.shape) - 1)}), shift, is_finite
        """,
        **vectors,
    )
    if is_finite:
        layer.scale, layer.bias = scale, bias
        layer.key += [epsilon, *((name, get_storage_key(vector)) for name, vector in vectors.items())]
        layer.nodes.append(node)
