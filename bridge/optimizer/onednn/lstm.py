"""Lowering of LSTMs. libtorch already runs them on oneDNN, but repacks their weights in every call."""

from bridge.optimizer.analysis.rnn_weights import RecurrentLayer, add_default_biases, match_recurrent_layer
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph, Value, get_storage_key
from bridge.optimizer.onednn.weight_packing import LSTM_MATRIX, PackedWeights, PackingSpec
from bridge.optimizer.passes.guarded_replacement import replace_guarded
from bridge.optimizer.templates import evaluate_template, format_dense_check, inline_template
from bridge.schema.precisions import Precision

_LSTM_MODE = 2


def find_lstms(graph: Graph, context: PassContext) -> list[RecurrentLayer]:
    """Return the LSTMs of `graph` that have constant weights."""
    return context.match_nodes(
        graph.list_nodes("aten::lstm"), lambda node: match_recurrent_layer(node, context.get_aliases(graph))
    )


def lower_lstms(graph: Graph, context: PassContext) -> int:
    """Add a fast path with packed weights to each LSTM, and return the count."""
    layers = context.get_cached(find_lstms, graph)
    lstm_count = len(layers)
    while layers:
        # Popping releases the unpacked weights of each layer before the next is packed.
        _lower_lstm(graph, context, layers.pop(0))
    return lstm_count


def _lower_lstm(graph: Graph, context: PassContext, layer: RecurrentLayer) -> None:
    node, cells, hidden_size = layer.node, layer.cells, layer.hidden_size
    arguments, weights = node.arguments, context.get_cached(PackedWeights)
    packed_names: dict[str, str] = {}
    biases: dict[str, Value] = {}
    for i, (*matrices, input_bias, hidden_bias) in enumerate(map(add_default_biases, cells)):
        for index, matrix in enumerate(matrices):
            spec = PackingSpec("for_lstm", (hidden_size, index))
            downcast = evaluate_template(f"return x.to({context.precision.weight_dtype.code})", x=matrix)
            packed_names[f"w{i}_{index}"] = weights.add(get_storage_key(matrix), spec, downcast)
        biases |= {f"b{i}_0": graph.add_constant(input_bias), f"b{i}_1": graph.add_constant(hidden_bias)}

    def create_operands() -> dict[str, Value]:
        return {
            variable: weights.insert_read(graph, name) for variable, name in packed_names.items()
        } | biases

    guard = f"""
    if x.dim() != 3 or x.numel() == 0 or len(state) != 2:
        return False
    h, c = state
    size = [{len(cells)}, x.size({int(not layer.batch_first)}), {hidden_size}]
    is_dense = {format_dense_check("x")} & {format_dense_check("h")} & {format_dense_check("c")}
    return is_dense & (x.size(2) == {cells[0][0].shape[1]}) & (h.size() == size) & (c.size() == size)
    """
    replace_guarded(
        graph,
        [node],
        guard=guard,
        body=_format_kernels(layer, context.precision),
        inputs={"x": arguments["input"], "state": arguments["hx"]},
        create_operands=create_operands,
    )
    # The original operator, which rarely runs, unpacks its weights.
    unpacked = [
        f"{LSTM_MATRIX.format(weight=f'w{i}_{index}')}.float().contiguous()"
        if index < 2
        else f"b{i}_{index - 2}"
        for i, cell in enumerate(cells)
        for index in range(len(cell))
    ]
    parameters = arguments["params"]
    source = "".join(f"{variable} = {variable}.to_dense()\n" for variable in packed_names)
    source += f"return [{', '.join(unpacked)}]"
    with graph.insert_before(node):
        node.replace_input(parameters, inline_template(graph, source, **create_operands()))
    if not parameters.users:
        elements = set(parameters.node.inputs)
        for value in (parameters, *elements):
            value.node.remove_if_unused()


def _format_kernels(layer: RecurrentLayer, precision: Precision) -> str:
    """Return a template that computes the outputs of `layer` with one oneDNN call for each cell."""
    cell_count, transpose = len(layer.cells), ".transpose(0, 1)" * layer.batch_first
    # The cell state accumulates over many steps, so it stays in float32.
    downcast, upcast = (f".to({precision.dtype.code})", ".float()") if precision.requires_casts else ("", "")
    lines = ["h, c = state", f"x, h = x{transpose}{downcast}.contiguous(), h{downcast}"]
    for i in range(cell_count):
        is_reverse = i % layer.direction_count == 1
        tensors = f"x, w{i}_0, w{i}_1, b{i}_0, b{i}_1, h[{i}].contiguous(), c[{i}].contiguous()"
        options = f"{is_reverse}, [], {_LSTM_MODE}, {layer.hidden_size}, 1, True, False, False, False"
        lines.append(f"y{i}, h{i}, c{i}, _ = torch.mkldnn_rnn_layer({tensors}, {options})")
        if layer.direction_count == 1:
            lines.append(f"x = y{i}")
        elif is_reverse:
            lines.append(f"x = torch.cat([y{i - 1}, y{i}], -1)")
    h, c = (f"torch.stack([{', '.join(f'{name}{i}' for i in range(cell_count))}])" for name in "hc")
    return "\n".join([*lines, f"return x{upcast}{transpose}, {h}{upcast}, {c}"])
