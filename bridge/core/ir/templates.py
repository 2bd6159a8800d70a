"""Insertion of TorchScript expressions into a graph."""

from functools import cache
from typing import Any

from bridge.core.base.native_calls import compile_source
from bridge.core.ir.graph import Graph, Node, Value
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own, own_cached


def insert_expression(
    graph: Graph[Any, Any], before: Node[Any], expression: str, **arguments: Value[Any]
) -> Native:
    """Insert the TorchScript `expression` of `arguments` before a node, and return its Java Value."""
    parameters = ", ".join(f"{name}: {value.type}" for name, value in arguments.items())
    template = _compile_template(f"def template({parameters}):\n  return {expression}")
    with graph.insert_before(before):
        return graph.inline_graph(template, list(arguments.values())).raw


def wrap_output(graph: Graph[Any, Any], node: Node[Any], expression: str, **arguments: Value[Any]) -> None:
    """Replace the uses of the output of `node` with `expression`, in which `result` is that output."""
    result = node.output
    users = set(result.users)
    wrapped = insert_expression(graph, node.next, expression, result=result, **arguments)
    for user in users:
        user.raw.replaceInputWith(result.raw, wrapped)


def replace_node(graph: Graph[Any, Any], node: Node[Any], expression: str, **arguments: Value[Any]) -> None:
    """Replace `node`, which has one output, with `expression` of `arguments`, and destroy it."""
    node.output.raw.replaceAllUsesWith(insert_expression(graph, node, expression, **arguments))
    node.raw.destroy()


@cache
def _compile_template(source: str) -> Native:
    unit = own(compile_source(source))
    functions = own(unit.get_functions())
    return own_cached(J.GraphFunction(functions.front()).graph())
