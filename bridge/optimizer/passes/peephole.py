"""Local rewrites that remove no-ops and reduce memory traffic. Each pass returns its rewrite count."""

from bridge.optimizer.analysis.alias_analysis import ALLOCATING, CLAMPS, LAYERS, MAX_POOLS, is_unaliased
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph, Node, qualify_aten
from bridge.optimizer.templates import CONTIGUOUS_FORMAT, STRIDED, inline_template

_DROPOUTS = qualify_aten("dropout feature_dropout alpha_dropout feature_alpha_dropout")
_RECURRENT = qualify_aten("gru lstm rnn_relu rnn_tanh")


def remove_no_ops(graph: Graph, context: PassContext) -> int:
    """Remove dropout in evaluation mode, and copies that have no observable effect."""
    no_ops = [node for node in graph.list_nodes() if _is_no_op(node, graph, context)]
    for node in no_ops:
        node.bypass()
    return len(no_ops)


def _is_no_op(node: Node, graph: Graph, context: PassContext) -> bool:
    if node.pure_kind in _DROPOUTS:
        return node.inputs[2].constant is False
    if node.kind == "aten::clone":
        # torch.export decomposes dropout into a clone.
        x, memory_format = node.inputs[:2]
        return memory_format.constant is None and x.node.kind in ALLOCATING and is_unaliased(x)
    if node.kind == "aten::contiguous":
        return (
            all(reader.kind == "aten::linear" for reader in node.output.readers)
            and node.inputs[1].constant == CONTIGUOUS_FORMAT
            and context.get_aliases(graph).is_unmodified(node.output)
        )
    return False


def make_batches_contiguous(graph: Graph, context: PassContext) -> int:
    """Make the batched input of each product with a frozen weight contiguous, so that it is one GEMM.

    libtorch folds a strided batch into one matrix only if the weight requires gradients. Otherwise it
    multiplies each matrix separately, which can take three times as long.
    """
    rewrite_count = 0
    for node in graph.list_nodes("aten::linear", "aten::matmul", *_RECURRENT):
        x, weight, *_ = node.inputs
        if node.kind in _RECURRENT:
            batch_first = node.arguments.get("batch_first")
            if batch_first is None:
                continue
            transpose = ".transpose(0, 1)" * (batch_first.constant is True)
        elif weight.is_constant and weight.constant.raw.dim() == 2:
            transpose = ""
        else:
            continue
        is_batched = f"x.dim() > 2 and x.layout == {STRIDED} and not x.is_nested"
        source = f"return x{transpose}.contiguous(){transpose} if {is_batched} else x"
        with graph.insert_before(node):
            node.raw.replaceInput(0, inline_template(graph, source, x=x).raw)
        rewrite_count += 1
    return rewrite_count


def pool_before_relu(graph: Graph, context: PassContext) -> int:
    """Swap a ReLU with the max pooling that follows it. They commute, and pooling leaves fewer elements."""
    rewrite_count = 0
    for pool in graph.list_nodes(*MAX_POOLS):
        activated = pool.inputs[0]
        relu = activated.node
        if relu.pure_kind != "aten::relu" or activated.users != [pool] or relu.block != pool.block:
            continue
        x = relu.inputs[0]
        # With dilation, a window can lie entirely in the padding.
        if is_unaliased(x) and pool.arguments["dilation"].constant in ([1], [1, 1], [1, 1, 1]):
            pool.output.replace_with(activated)
            pool.replace_input(activated, x)
            relu.raw.moveAfter(pool.raw)
            relu.replace_input(x, pool.output)
            rewrite_count += 1
    return rewrite_count


def clamp_in_place(graph: Graph, context: PassContext) -> int:
    """Make a clamp overwrite a layer's output, which is still in the cache and which no gradient needs."""
    rewrite_count = 0
    for node in graph.list_nodes(*CLAMPS):
        x = node.inputs[0]
        if x.node.pure_kind in LAYERS | {"aten::add"} and not node.written and is_unaliased(x):
            node.replace_kind(f"{node.kind}_")
            rewrite_count += 1
    return rewrite_count
