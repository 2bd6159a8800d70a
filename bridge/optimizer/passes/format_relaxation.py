"""Preparation of a graph for kernels whose outputs have other strides than those of the original nodes."""

from collections.abc import Container, Sequence

from bridge.optimizer.analysis.matching import NotRewritableError
from bridge.optimizer.analysis.memory_format import RESHAPE_BY_VIEW, plan_format_changes
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph, Node
from bridge.optimizer.templates import STRIDED, inline_template

_MAKE_CONTIGUOUS = f"return x.contiguous() if x.layout == {STRIDED} else x"


def relax_memory_format(
    graph: Graph,
    context: PassContext,
    patterns: Sequence[Sequence[Node]],
    contiguous_readers: Container[Node] = (),
    *,
    skip_prefix: str = "",
) -> bool:
    """Allow the output of the last node of each of `patterns` to have any strides, and return True.

    `contiguous_readers` still get contiguous inputs. If the change would be observable, leave `graph`
    unchanged, record the first node of each pattern as skipped with `skip_prefix`, and return False.
    """
    sources = [nodes[-1].output for nodes in patterns]
    try:
        changes = plan_format_changes(graph, context.get_aliases(graph), sources, contiguous_readers)
    except NotRewritableError as error:
        for nodes in patterns:
            context.record_skip(nodes[0], str(error), prefix=skip_prefix)
        return False
    for reader, value in changes.contiguous_uses:
        with graph.insert_before(reader):
            reader.replace_input(value, inline_template(graph, _MAKE_CONTIGUOUS, x=value))
    for view in changes.views:
        view.replace_kind(RESHAPE_BY_VIEW[view.kind])
    if changes.contiguous_uses or changes.views:
        context.invalidate_aliases(graph)
    return True
