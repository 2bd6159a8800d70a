"""Replacement of nodes by a fast path that a run-time guard selects.

A fast path therefore needs to be correct only for the inputs that its guard accepts. Any other input gets the
result or the error of the original nodes.
"""

from collections.abc import Callable, Mapping, Sequence

from bridge.optimizer.graph import Graph, Node, Value
from bridge.optimizer.templates import inline_template, inline_unpacked


def replace_guarded(
    graph: Graph,
    nodes: Sequence[Node],
    *,
    guard: str | Value,
    body: str,
    inputs: Mapping[str, Value],
    create_operands: Callable[[], Mapping[str, Value]] = dict,
    outputs: Sequence[Value] | None = None,
) -> list[Value]:
    """Move `nodes` into the else block of a prim::If, whose then block computes the same values by `body`.

    Args:
        nodes: The original nodes. The branch replaces the first, so all their inputs must be defined there.
        guard: A template of `inputs` that returns whether `body` applies, or a value that holds that bool.
        body: The template of the fast path, which returns `outputs`.
        inputs: The arguments of both templates.
        create_operands: Returns further arguments of `body`. The nodes that it inserts are in the fast path.
        outputs: The values to replace. The default is the outputs of the last node.

    Returns:
        The outputs of the prim::If, which replace `outputs`.
    """
    outputs = nodes[-1].outputs if outputs is None else outputs
    with graph.insert_before(nodes[0]):
        condition = inline_template(graph, guard, **inputs) if isinstance(guard, str) else guard
        branch = graph.add("prim::If", [condition], outputs=len(outputs))
    branch.raw.addBlock()
    branch.raw.addBlock()
    fast_path, fallback = branch.blocks
    with graph.insert_before(fast_path.end):
        for value in inline_unpacked(graph, body, **inputs, **create_operands()):
            fast_path.raw.registerOutput(value.raw)
    for node in nodes:
        node.raw.moveBefore(fallback.end.raw)
    for output, replacement in zip(outputs, branch.outputs, strict=True):
        output.replace_with(replacement)
        fallback.raw.registerOutput(output.raw)
    return branch.outputs
