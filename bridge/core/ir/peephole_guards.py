"""Guards against the rewrites in libtorch's graph passes that change results.

Every executor runs the peephole and dead code passes, and so does freezing. They assume that:

- `x * 1`, `x + 0` and `x - 0` are `x`, although they promote bool to int64;
- `n / 1` is the int `n`, although it is a float;
- a float equals itself, although NaN does not;
- the output of `conv1d`, `conv2d` or `conv3d` has a batch dimension;
- `dropout` and `type_as` return new memory, although they may return their input.

An operand may become constant later, through inlining, freezing or loop unrolling. So each node that could
match is changed into an equivalent that cannot, in a form that survives saving and loading.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from bridge.core.ir.graph import Graph, Node, Value, find_nodes, get_function_graphs, get_graphs
from bridge.core.ir.templates import insert_expression, replace_node, wrap_output
from bridge.formats.passes import DROPOUTS, IDENTITY_OPERANDS
from bridge.formats.torchscript import PACKED_WEIGHTS
from bridge.runtime.classes import Native
from bridge.runtime.threads import guarded

if TYPE_CHECKING:
    from bridge.core.objects.module import Module

_CONVOLUTIONS = ("aten::conv1d", "aten::conv2d", "aten::conv3d")
_RANK_GUARD_KINDS = ("aten::dim", "aten::size", "aten::len", "prim::Constant")
type _Graph = Graph[Any, Any]


@guarded
def guard_module(module: Module) -> None:
    """Guard all code of a newly loaded `module`."""
    unit = module._get_unit()
    if module.raw.hasattr(PACKED_WEIGHTS):
        # An optimized model is inlined and folded, and its many rank tests would be slow to guard.
        for graph in _include_subgraphs(get_graphs(unit)):
            guard_convolution_ranks(graph)
    else:
        guard_unit(unit)


def guard_unit(unit: Native) -> None:
    """Guard all code in the CompilationUnit `unit`, before its first call. Idempotent."""
    graphs = list(_include_subgraphs(get_graphs(unit)))
    for graph in graphs:
        _guard_operators(graph)
    # Inlining can bring a convolution and a `dim` from different functions together.
    if _has_convolution(graphs):
        for graph in graphs:
            _guard_ranks(graph)


def guard_functions(functions: Iterable[Native], unit: Native) -> None:
    """Guard the Java Functions `functions`, which were just added to the guarded CompilationUnit `unit`."""
    graphs = list(_include_subgraphs(get_function_graphs(functions)))
    for graph in graphs:
        _guard_operators(graph)
    # A convolution may be in an earlier or a later function, and a new one may reach an earlier `dim`.
    for graph in _include_subgraphs(get_graphs(unit)) if _has_convolution(graphs) else graphs:
        _guard_ranks(graph)


def _include_subgraphs(graphs: Iterable[_Graph]) -> Iterator[_Graph]:
    """Yield each of `graphs`, and the bodies of its forks and awaitables at any depth."""
    for graph in graphs:
        yield graph
        nodes = find_nodes(graph, "prim::fork", "prim::awaitable")
        yield from _include_subgraphs(map(Graph.from_subgraph, nodes))


def _has_convolution(graphs: Iterable[_Graph]) -> bool:
    return any(node for graph in graphs for node in find_nodes(graph, *_CONVOLUTIONS))


def _guard_operators(graph: _Graph) -> None:
    _guard_identities(graph)
    _guard_scalar_operators(graph)
    _declare_views(graph)


def _guard_identities(graph: _Graph) -> None:
    for node in find_nodes(graph, *IDENTITY_OPERANDS):
        x, operand, *_ = node.inputs
        identity = IDENTITY_OPERANDS[node.kind]
        if _may_equal(operand, identity) and x.type == "Tensor" and not _is_opaque(operand):
            # The branches differ only if `operand` is the identity, so any other constant still folds.
            opaque = f"operand + int(operand == {identity}) if x.numel() < 0 else operand"
            node.raw.replaceInput(1, insert_expression(graph, node, opaque, x=x, operand=operand))


def _may_equal(value: Value[Any], number: int) -> bool:
    """Return whether `value` is the int constant `number`, or could be folded to it."""
    if value.type not in ("int", "number"):
        return False
    constant = value.ivalue
    return constant is None or bool(constant.isInt() and constant.toInt() == number)


def _is_opaque(value: Value[Any]) -> bool:
    """Return whether `value` comes from a branch on `x.numel() < 0`, which libtorch cannot fold."""
    for kind in ("prim::If", "aten::lt"):
        if value.node.kind != kind:
            return False
        value = value.node.inputs[0]
    return bool(value.node.kind == "aten::numel")


def _guard_scalar_operators(graph: _Graph) -> None:
    for node in find_nodes(graph, "aten::div"):
        dividend, divisor, *_ = node.inputs
        if dividend.type == "int" and _may_equal(divisor, 1):
            node.raw.replaceInput(0, insert_expression(graph, node, "float(n)", n=dividend))
    for node in find_nodes(graph, "aten::eq", "aten::ne"):
        left, right, *_ = node.inputs
        is_variable = left.type == right.type == "float" and not (left.is_constant or right.is_constant)
        # Distinct operands count too, because common subexpression elimination can merge them.
        if is_variable and not (left != right and _is_float_copy(right)):
            node.raw.replaceInput(1, insert_expression(graph, node, "n * 1.0", n=right))


def _is_float_copy(value: Value[Any]) -> bool:
    """Return whether `value` is `n * 1.0`."""
    factor = value.node.inputs[1].ivalue if value.node.kind == "aten::mul" else None
    return factor is not None and bool(factor.isDouble() and factor.toDouble() == 1)


def _declare_views(graph: _Graph) -> None:
    for node in find_nodes(graph, "aten::type_as"):
        x, other = node.inputs
        replace_node(graph, node, "x.to(other)", x=x, other=other)
    for node in find_nodes(graph, *DROPOUTS):
        x, _, training = node.inputs
        if (constant := training.ivalue) is not None:
            if not constant.toBool():
                node.bypass()
        elif not _is_selected_by(node.output, training):
            wrap_output(graph, node, "result if training else x", x=x, training=training)


def _is_selected_by(value: Value[Any], condition: Value[Any]) -> bool:
    """Return whether the only use of `value` is as the result of a branch on `condition`."""
    match value.users:
        case [user] if user.kind == "prim::Return" and (owner := user.block.raw.owningNode()):
            branch = type(user)(owner)
            return bool(branch.kind == "prim::If" and branch.inputs == [condition])
    return False


def _guard_ranks(graph: _Graph) -> None:
    for node in find_nodes(graph, "aten::dim"):
        owner = node.block.raw.owningNode()
        if owner is None or not _is_rank_guard(graph.node_class(owner)):
            # A nested tensor has a rank but no sizes.
            replace_node(graph, node, "x.dim() if x.is_nested else len(x.size())", x=node.inputs[0])


def _is_rank_guard(node: Node[Any]) -> bool:
    """Return whether `node` is the branch that `_guard_ranks` inserts."""
    if node.kind != "prim::If" or node.inputs[0].node.kind != "prim::is_nested" or len(node.outputs) != 1:
        return False
    x = node.inputs[0].node.inputs[0]
    if any(inner.kind not in _RANK_GUARD_KINDS for block in node.blocks for inner in block.walk()):
        return False
    rank, length = (block.end.inputs[0].node for block in node.blocks)
    if length.kind != "aten::len" or (size := length.inputs[0].node).kind != "aten::size":
        return False
    return size.inputs == [x] and (
        x.node.kind in _CONVOLUTIONS or (rank.kind, rank.inputs) == ("aten::dim", [x])
    )


def guard_convolution_ranks(graph: _Graph) -> None:
    """Guard only the ranks that libtorch would fold in `graph`, which must be inlined and folded."""
    for test in find_nodes(graph, "prim::is_nested"):
        for branch in filter(_is_rank_guard, test.output.users):
            replace_node(graph, branch, "x.dim()", x=test.inputs[0])
        test.remove_if_unused()
    for convolution in find_nodes(graph, *_CONVOLUTIONS):
        for user in convolution.output.users:
            if user.kind == "aten::dim":
                replace_node(graph, user, "len(x.size())", x=convolution.output)
