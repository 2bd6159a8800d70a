"""Canonicalization of activations, so that a backend can fuse them into the preceding layer."""

import math

from bridge.optimizer.analysis.alias_analysis import LAYERS
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph, Node, Value, qualify_aten
from bridge.optimizer.templates import get_constant_number, inline_template

_PARAMETERLESS = qualify_aten("silu sigmoid tanh hardswish")
_RESHAPES = qualify_aten("view reshape _unsafe_view")
_ARITHMETIC = qualify_aten("add mul pow tanh sigmoid")
_TANH_GELU = 'return torch.gelu(x, approximate="tanh")'
# The keys are results of `_normalize_expression`. GELU by `erf` is omitted: it maps infinity to infinity,
# whereas `gelu` returns NaN.
_TEMPLATES_BY_EXPRESSION = {
    "(0.5*(1+tanh((0.797885*((0.044715*x*x*x)+x))))*x)": _TANH_GELU,
    "(0.5*(1+tanh((0.797885*((0.044715*x*x)+1)*x)))*x)": _TANH_GELU,
    "(sigmoid(x)*x)": "return torch.silu(x)",
}
_MAX_EXPRESSION_DEPTH = 9


def fuse_activations(graph: Graph, context: PassContext) -> int:
    """Replace a decomposed SiLU or tanh GELU of a layer's output with its operator, and return the count."""
    aliases = context.get_aliases(graph)
    rewrite_count = 0
    for node in graph.list_nodes("aten::mul"):
        visited: list[Value] = []
        source = _TEMPLATES_BY_EXPRESSION.get(_normalize_expression(node.output, visited))
        variables = {value for value in visited if value.node.kind not in _ARITHMETIC}
        if not source or len(variables) != 1:
            continue
        x = variables.pop()
        if not aliases.is_unmodified(*visited):
            context.record_skip(node, "an operand of the activation may be modified in place")
        elif not _is_float_layer_output(x):
            context.record_skip(node, "the activation does not follow a layer with constant float32 weights")
        else:
            with graph.insert_before(node):
                node.output.replace_with(inline_template(graph, source, x=x))
            rewrite_count += 1
    return rewrite_count


def remove_dead_arithmetic(graph: Graph, context: PassContext) -> int:
    """Remove unused arithmetic nodes, such as those replaced by fusion, and return the count."""
    rewrite_count = 0
    for node in reversed(graph.list_nodes(*_ARITHMETIC)):
        if not node.written and not node.raw.hasUses():
            node.raw.destroy()
            rewrite_count += 1
    return rewrite_count


def hoist_activations(graph: Graph, context: PassContext) -> int:
    """Move each activation before the reshapes between it and a layer, and return the number moved."""
    nodes = graph.list_nodes(*_PARAMETERLESS, "aten::gelu")
    return sum(_move_before_reshapes(node) for node in nodes if _has_constant_options(node))


def _has_constant_options(node: Node) -> bool:
    options = [value.constant for value in node.inputs[1:]]
    return options in (["none"], ["tanh"]) if node.kind == "aten::gelu" else not options


def _move_before_reshapes(node: Node) -> bool:
    """Move `node` before the reshapes of its input, and return whether it moved."""
    x = original_input = node.inputs[0]
    while x.node.kind in _RESHAPES and x.only_reader == node and x.node.inputs[0].only_reader == x.node:
        reshape, reshape_input = x.node, x.node.inputs[0]
        if not _is_float_layer_output(reshape_input):
            break
        node.output.replace_with(x)
        node.raw.moveBefore(reshape.raw)
        node.replace_input(x, reshape_input)
        reshape.replace_input(reshape_input, node.output)
        x = reshape_input
    return x != original_input


def _is_float_layer_output(x: Value) -> bool:
    while x.node.kind in _RESHAPES:
        x = x.node.inputs[0]
    return x.node.kind in LAYERS and any(value.float_tensor is not None for value in x.node.inputs[1:])


def _normalize_expression(value: Value, visited: list[Value], depth: int = 0) -> str:
    """Return the normal form of `value`, with "x" for any variable. Append its non-constants to `visited`."""
    factors = _collect_factors(value, visited, depth)
    names = sorted(factor for factor in factors if isinstance(factor, str))
    product = math.prod(factor for factor in factors if not isinstance(factor, str))
    terms = names if product == 1 and names else [f"{product:.6g}", *names]
    return terms[0] if len(terms) == 1 else f"({'*'.join(terms)})"


def _collect_factors(value: Value, visited: list[Value], depth: int) -> list[str | float]:
    if value.is_constant:
        return [get_constant_number(value)]
    visited.append(value)
    node, depth = value.node, depth + 1
    if node.kind not in _ARITHMETIC:
        return ["x"]
    match node.kind, node.inputs:
        case _ if depth > _MAX_EXPRESSION_DEPTH or len(visited) > 4 * _MAX_EXPRESSION_DEPTH:
            pass
        case "aten::mul", [left, right]:
            return _collect_factors(left, visited, depth) + _collect_factors(right, visited, depth)
        case "aten::pow", [base, exponent] if get_constant_number(exponent) == 3:
            return _collect_factors(base, visited, depth) * 3
        case "aten::add", [left, right, alpha] if get_constant_number(alpha) == 1:
            terms = sorted(_normalize_expression(term, visited, depth) for term in (left, right))
            return [f"({'+'.join(terms)})"]
        case "aten::tanh" | "aten::sigmoid", [argument]:
            return [f"{node.kind.removeprefix('aten::')}({_normalize_expression(argument, visited, depth)})"]
    return ["?"]
