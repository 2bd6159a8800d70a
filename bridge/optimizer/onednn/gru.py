"""Decomposition of GRUs, which have no oneDNN kernel in libtorch, into a loop of linear layers."""

from bridge.formats.source_writer import SourceWriter
from bridge.optimizer.analysis.rnn_weights import RecurrentLayer, add_default_biases, match_recurrent_layer
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph
from bridge.optimizer.onednn.cpu_target import get_blas_input_limit
from bridge.optimizer.passes.guarded_replacement import replace_guarded
from bridge.optimizer.templates import format_dense_check


def decompose_grus(graph: Graph, context: PassContext) -> int:
    """Add a fast path for large batches to each GRU with constant weights, and return the count."""
    layers = context.match_nodes(
        graph.list_nodes("aten::gru"), lambda node: match_recurrent_layer(node, context.get_aliases(graph))
    )
    for layer in layers:
        _decompose_gru(graph, context, layer)
    return len(layers)


def _decompose_gru(graph: Graph, context: PassContext, layer: RecurrentLayer) -> None:
    arguments, hidden_size = layer.node.arguments, layer.hidden_size
    batch_size = f"x.size({int(not layer.batch_first)})"
    batch_limit = get_blas_input_limit(context.target, hidden_size, 3 * hidden_size) // hidden_size
    if batch_limit:
        reason = f"the weights are too small for oneDNN to be faster up to a batch size of {batch_limit}"
        context.record_skip(layer.node, reason, prefix="small inputs of ")
    guard = f"""
    is_dense = {format_dense_check("x")} & {format_dense_check("state")}
    return (is_dense and x.dim() == 3 and x.numel() > 0 and {batch_size} > {batch_limit}
            and state.size() == [{len(layer.cells)}, {batch_size}, {hidden_size}])
    """
    replace_guarded(
        graph,
        [layer.node],
        guard=guard,
        body=_format_loops(layer),
        inputs={"x": arguments["input"], "state": arguments["hx"]},
        create_operands=lambda: {
            f"{name}{index}": graph.add_constant(tensor)
            for index, cell in enumerate(layer.cells)
            for name, tensor in zip(("w_ih", "w_hh", "b_ih", "b_hh"), add_default_biases(cell), strict=True)
        },
    )


def _format_loops(layer: RecurrentLayer) -> str:
    """Return a template that computes the outputs of `layer` with one loop for each cell."""
    size, transpose = layer.hidden_size, ".transpose(0, 1)" * layer.batch_first
    split = f"split_with_sizes([{2 * size}, {size}]"
    writer = SourceWriter()
    writer.write_lines([f"x = x{transpose}", "length = x.size(0)"])
    for i in range(len(layer.cells)):
        is_reverse = i % layer.direction_count == 1
        writer.write_line(f"gates{i}, candidates{i} = torch.linear(x, w_ih{i}, b_ih{i}).{split}, 2)")
        writer.write_lines([f"h{i} = state[{i}]", f"outputs{i}: List[Tensor] = []"])
        with writer.open_block(f"for step in range({'length - 1, -1, -1' if is_reverse else 'length'})"):
            writer.write_lines(
                [
                    f"gate, candidate = torch.linear(h{i}, w_hh{i}, b_hh{i}).{split}, 1)",
                    f"reset, update = (gate + gates{i}[step]).sigmoid_().split_with_sizes({[size] * 2}, 1)",
                    f"candidate = torch.addcmul(candidates{i}[step], reset, candidate).tanh_()",
                    f"h{i} = torch.addcmul(candidate, update, h{i} - candidate)",
                    f"outputs{i}.append(h{i})",
                ]
            )
        writer.write_line(f"y{i} = torch.stack(outputs{i}{'[::-1]' * is_reverse})")
        if layer.direction_count == 1 or is_reverse:
            writer.write_line(f"x = torch.cat([y{i - 1}, y{i}], 2)" if is_reverse else f"x = y{i}")
    final_states = ", ".join(f"h{i}" for i in range(len(layer.cells)))
    writer.write_line(f"return x{transpose}, torch.stack([{final_states}])")
    return writer.to_source()
