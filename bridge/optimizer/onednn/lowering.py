"""The lowering that linear layers and convolutions share: fusion, weight packing and the guarded kernel."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from bridge.core.values.tensor import Tensor
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph, Node, Value, get_storage_key
from bridge.optimizer.onednn.casts import Casts
from bridge.optimizer.onednn.cpu_target import PARALLEL_THRESHOLD
from bridge.optimizer.onednn.layer_guards import LayerGuards, ShapeCheck
from bridge.optimizer.onednn.post_ops import NO_POST_OP, PostOp, to_post_op
from bridge.optimizer.onednn.weight_packing import PackedWeights, PackingSpec
from bridge.optimizer.passes.guarded_replacement import replace_guarded
from bridge.optimizer.templates import (
    CHANNELS_LAST,
    CHANNELS_LAST_3D,
    CONTIGUOUS_FORMAT,
    evaluate_template,
    inline_template,
)

# A weight of at most this many elements is also kept unpacked, for small inputs.
_MAX_DUPLICATED_WEIGHT_SIZE = 2**16
# In a model of at most this many weight elements, that limit is `PARALLEL_THRESHOLD`.
_MAX_SMALL_MODEL_SIZE = 2**21
_MEMORY_FORMAT_BY_RANK = {2: CONTIGUOUS_FORMAT, 4: CHANNELS_LAST, 5: CHANNELS_LAST_3D}


@dataclass
class Layer:
    """An operator with a constant weight, followed by the nodes that are fused into its kernel."""

    nodes: list[Node]
    weight: Value
    bias: Tensor | None
    transposed: bool = False
    """Whether the output channels are the second axis of the weight."""
    scale: Tensor | None = None
    """The factor for each output channel, from a fused normalization."""
    post_op: PostOp = NO_POST_OP
    shape: tuple[int, ...] = field(init=False)
    """The shape of the weight, with the output channels first."""
    key: list[Hashable] = field(init=False)
    """Layers with equal keys have equal folded weights."""

    def __post_init__(self) -> None:
        shape = tuple(self.weight.constant.shape)
        self.shape = shape[::-1] if self.transposed else shape
        self.key = [self.transposed, get_storage_key(self.weight.constant)]

    @property
    def input(self) -> Value:
        return self.nodes[0].inputs[self.nodes[0].kind == "aten::addmm"]

    @property
    def output(self) -> Value:
        return self.nodes[-1].output

    @property
    def weight_size(self) -> int:
        return math.prod(self.shape)

    def fuse_activation(self) -> None:
        """Append the only consumer of the output to `nodes`, if it is a post-op."""
        consumer = self.output.only_reader
        if consumer and (post_op := to_post_op(consumer)):
            self.post_op = post_op
            self.nodes.append(consumer)

    def fold_weight(self) -> Tensor:
        """Return the weight with the output channels first, multiplied by `scale`."""
        weight: Tensor = self.weight.constant
        if self.transposed:
            weight = evaluate_template("return weight.t()", weight=weight)
        if self.scale is not None:
            weight = evaluate_template("return weight * scale", weight=weight, scale=self.scale)
        return weight


@dataclass(frozen=True)
class Kernel:
    """The oneDNN call for layers that share an input."""

    shape_check: ShapeCheck
    body: str
    """A template of `x`, `weight` and `bias`."""
    weight_shape: Sequence[int]
    packing: PackingSpec
    blas_input_limit: int
    """Up to this many elements of `x`, the original operator is faster."""


def eliminate_casts(graph: Graph, context: PassContext) -> int:
    """Remove the casts between the kernels in `graph`, and return the rewrite count."""
    return context.get_cached(Casts, graph).eliminate()


def define_serialization(context: PassContext) -> None:
    """Make the packed weights serializable, after all methods are lowered."""
    context.get_cached(PackedWeights).define_serialization()


def measure_model(context: PassContext) -> None:
    """Cache the size of the model, before lowering removes weights from the graphs."""
    context.get_cached(_count_weight_elements)


def _count_weight_elements(context: PassContext) -> int:
    """Return the number of elements in the distinct float32 constants of all methods."""
    nodes = (node for graph in context.graphs.values() for node in graph.list_nodes("prim::Constant"))
    tensors = (tensor for node in nodes if (tensor := node.output.float_tensor) is not None)
    return sum({get_storage_key(tensor): tensor.raw.numel() for tensor in tensors}.values())


class Lowering:
    """The replacement of the layers in `graph` by kernels."""

    def __init__(self, graph: Graph, context: PassContext) -> None:
        self.weights = context.get_cached(PackedWeights)
        self._graph = graph
        self._context = context
        self._casts = context.get_cached(Casts, graph)
        self._guards = context.get_cached(LayerGuards)
        is_small_model = context.get_cached(_count_weight_elements) <= _MAX_SMALL_MODEL_SIZE
        self._max_duplicated_size = PARALLEL_THRESHOLD if is_small_model else _MAX_DUPLICATED_WEIGHT_SIZE

    def keeps_unpacked_weights(self, layers: Sequence[Layer]) -> bool:
        """Return whether the original nodes of `layers` keep their weights, and so handle small inputs."""
        return sum(layer.weight_size for layer in layers) <= self._max_duplicated_size

    def lower_layers(self, layers: Sequence[Layer], kernel: Kernel) -> tuple[str, list[Value]]:
        """Replace `layers` by `kernel`, and return the packed weight's name and each layer's new output."""
        graph = self._graph
        nodes = [node for layer in layers for node in layer.nodes]
        key = tuple(part for layer in layers for part in layer.key)
        name = self.weights.add(key, kernel.packing, self._concatenate_weights(layers, kernel))
        bias = graph.add_constant(_concatenate_biases(layers))
        keeps_unpacked = self.keeps_unpacked_weights(layers)
        limit = kernel.blas_input_limit if keeps_unpacked else 0
        if limit:
            for layer in layers:
                reason = f"the weight is too small for oneDNN to be faster on up to {limit} input elements"
                self._context.record_skip(layer.nodes[0], reason, prefix="small inputs of ")
        x = layers[0].input
        with graph.insert_before(nodes[0]):
            downcast = self._casts.insert_downcast(x)
            guard = self._guards.insert_placeholder(graph, downcast, kernel.shape_check, limit)
        outputs = replace_guarded(
            graph,
            nodes,
            guard=guard,
            body=kernel.body,
            inputs={"x": downcast},
            create_operands=lambda: {"weight": self.weights.insert_read(graph, name), "bias": bias},
            outputs=[layer.output for layer in layers],
        )
        for layer, output in zip(layers, outputs, strict=True):
            for node in layer.nodes[:-1]:
                for user in node.output.users:
                    if user.is_shape_query:
                        user.replace_input(node.output, output)
        if not keeps_unpacked:
            self._remove_unpacked_weights(layers, name)
        self._casts.convert_branch(outputs, x, downcast)
        return name, outputs

    def _concatenate_weights(self, layers: Sequence[Layer], kernel: Kernel) -> Tensor:
        parts = {f"part{index}": layer.fold_weight() for index, layer in enumerate(layers)}
        source = f"torch.cat([{', '.join(parts)}])" if len(parts) > 1 else "part0"
        source += f".reshape({list(kernel.weight_shape)}).to({self._context.precision.weight_dtype.code})"
        source += f".contiguous(memory_format={_MEMORY_FORMAT_BY_RANK[len(kernel.weight_shape)]})"
        weight: Tensor = evaluate_template(f"return {source}", **parts)
        return weight

    def _remove_unpacked_weights(self, layers: Sequence[Layer], name: str) -> None:
        """Make the original nodes of `layers`, which rarely run, unpack their weights from `name`."""
        graph, start = self._graph, 0
        for layer in layers:
            rows = f"packed.to_dense().narrow(0, {start}, {layer.shape[0]})"
            source = f"{rows}.reshape({list(layer.shape)}).float().contiguous()"
            start += layer.shape[0]
            operands = {}
            if layer.scale is not None:
                if not evaluate_template("return bool((x.abs().log10().abs() < 15).all())", x=layer.scale):
                    continue
                source, operands = f"({source} / scale)", {"scale": graph.add_constant(layer.scale)}
            with graph.insert_before(layer.nodes[0]):
                packed = self.weights.insert_read(graph, name)
                unpacked = inline_template(
                    graph, f"return {source}{'.t()' * layer.transposed}", packed=packed, **operands
                )
            layer.nodes[0].replace_input(layer.weight, unpacked)
            layer.weight.node.remove_if_unused()


def _concatenate_biases(layers: Sequence[Layer]) -> Tensor | None:
    biases = {f"part{index}": layer.bias for index, layer in enumerate(layers) if layer.bias is not None}
    parts = [
        f"torch.zeros([{layer.shape[0]}])" if layer.bias is None else f"part{index}"
        for index, layer in enumerate(layers)
    ]
    return evaluate_template(f"return torch.cat([{', '.join(parts)}])", **biases) if biases else None
