"""The constant weights of aten::lstm and aten::gru."""

from typing import NamedTuple

from bridge.core.values.tensor import Tensor
from bridge.optimizer.analysis.alias_analysis import AliasAnalysis
from bridge.optimizer.analysis.matching import NotRewritableError, require_float_tensor, require_unmodified
from bridge.optimizer.graph import Node, is_float_tensor
from bridge.optimizer.templates import evaluate_template

_GATE_COUNTS = {"aten::lstm": 4, "aten::gru": 3}
_OPTION_NAMES = ("has_biases", "num_layers", "bidirectional", "batch_first")


class RecurrentLayer(NamedTuple):
    node: Node
    cells: list[list[Tensor]]
    """For each layer and direction: the input weight, the hidden weight and, if present, their biases."""
    direction_count: int
    batch_first: bool

    @property
    def hidden_size(self) -> int:
        return int(self.cells[0][1].shape[1])


def add_default_biases(cell: list[Tensor]) -> list[Tensor]:
    """Return the four tensors of `cell`, with zeros if it has no biases."""
    if len(cell) == 4:
        return cell
    return cell + [evaluate_template("return torch.zeros([x.size(0)])", x=cell[0])] * 2


def match_recurrent_layer(node: Node, aliases: AliasAnalysis) -> RecurrentLayer:
    """Return the weights and options of `node`, or raise `NotRewritableError`."""
    options = {name: value.constant for name, value in node.arguments.items()}
    if "input" not in options:
        raise NotRewritableError("input is a packed sequence")
    if options["train"] is not False:
        raise NotRewritableError("train is not the constant False")
    for name in _OPTION_NAMES:
        if options[name] is ...:
            raise NotRewritableError(f"{name} is not a constant")
    parameters = node.arguments["params"]
    if parameters.node.kind == "prim::ListConstruct":
        tensors = [require_float_tensor(value, "a weight") for value in parameters.node.inputs]
    elif (tensors := options["params"]) is ... or not all(map(is_float_tensor, tensors)):
        raise NotRewritableError("params is not a constant list of dense float32 tensors")
    require_unmodified(parameters, "params", aliases)
    direction_count, stride = 1 + options["bidirectional"], 4 if options["has_biases"] else 2
    shapes = [tuple(tensor.shape) for tensor in tensors]
    if not _has_standard_shapes(
        shapes, _GATE_COUNTS[node.kind], options["num_layers"], direction_count, stride
    ):
        raise NotRewritableError("params has projections or inconsistent shapes")
    cells = [tensors[start : start + stride] for start in range(0, len(tensors), stride)]
    return RecurrentLayer(node, cells, direction_count, options["batch_first"])


def _has_standard_shapes(
    shapes: list[tuple[int, ...]], gate_count: int, layer_count: int, direction_count: int, stride: int
) -> bool:
    """Return whether `shapes` are those of cells without projections, with `stride` tensors each."""
    if len(shapes) < 2 or len(shapes[0]) != 2 or len(shapes[1]) != 2:
        return False
    input_size, hidden_size = shapes[0][1], shapes[1][1]
    row_count = gate_count * hidden_size
    widths = [input_size] * direction_count
    widths += [hidden_size * direction_count] * (direction_count * (layer_count - 1))
    return shapes == [
        shape
        for width in widths
        for shape in [(row_count, width), (row_count, hidden_size), (row_count,), (row_count,)][:stride]
    ]
