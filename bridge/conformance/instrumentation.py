"""Instrumented copies of a model, which save the result of each operator in any runtime.

Each call writes to the working directory `order`, the indices of the executed sites, and `valueN`, the result
of the Nth executed site.
"""

import re
from collections.abc import Sequence
from os.path import commonprefix
from pathlib import Path
from typing import NamedTuple

from bridge.core.base.native_calls import compile_source
from bridge.core.codecs import factory
from bridge.core.ir.graph import Block, Graph, Node, Value, get_graphs
from bridge.core.objects.module import Module
from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.handles import own
from bridge.runtime.strings import read_text, to_native_string
from bridge.runtime.threads import guarded

_TEMPLATES = """
def begin_trace() -> List[int]:
    order: List[int] = []
    return order

def record_value(value: Tensor, order: List[int], site: int) -> int:
    if not value.is_nested:
        dense = torch.dequantize(value) if value.is_quantized else torch.to_dense(value)
        # Without the clone, a view would be saved with its entire storage.
        torch.save(torch.clone(dense), "value" + str(len(order)))
        order.append(site)
    return site

def end_trace(order: List[int]) -> List[int]:
    torch.save(order, "order")
    return order
"""
_FRAME_PATTERN = re.compile(r"^(.+)\((\d+)\): (\S+)$", re.MULTILINE)
_TORCH_SOURCE_PATTERN = re.compile(r"[/\\]torch[/\\](?!.*[/\\]site-packages[/\\])(?:nn|jit|ao|_?\w+\.py)\b")


class Site(NamedTuple):
    operator: str
    module: str
    """The dotted name of the module, or "" for the root module."""
    weights: tuple[str, ...]
    source: str
    """The file and line number, followed by the source line or the function name."""


@guarded
def write_instrumented_copy(module: Module, method: str, target: Path) -> list[Site]:
    """Write a copy of `module` with `method` instrumented to `target`, and return the instrumented sites.

    This modifies the classes of `module`, which must not be used afterwards.
    """
    graph = Graph(module.methods[method].raw)
    sites = _SiteCollector(graph).sites
    unit = own(compile_source(_TEMPLATES))
    begin_trace, record_value, end_trace = get_graphs(unit)
    with graph.insert_before(_get_first_node(graph.block)):
        order = graph.inline_graph(begin_trace.raw, [])
    for index, node in enumerate(sites):
        with graph.insert_before(node.next):
            site = graph.insert_constant(factory.ANY.build(index))
            graph.inline_graph(record_value.raw, [node.output, order, site])
    with graph.insert_before(graph.block.end):
        graph.inline_graph(end_trace.raw, [order])
    module.save(target)
    return list(sites.values())


class _SiteCollector:
    """A visitor that inlines a graph's calls, and collects each operator that returns a tensor."""

    def __init__(self, graph: Graph) -> None:
        self.sites: dict[Node, Site] = {}
        self._graph = graph
        self._visit_nodes(_get_first_node(graph.block), graph.block.end, "", [])

    def _visit_nodes(self, first: Node, end: Node, module: str, callers: Sequence[str]) -> None:
        for node in _list_nodes_between(first, end):
            if callee := self._find_callee(node):
                owner = self._get_attribute_path(node.inputs[0]) if node.kind == "prim::CallMethod" else None
                next_node, frames = node.next, [*_read_source_frames(node), *callers]
                self._visit_nodes(
                    self._inline_call(node, callee), next_node, module if owner is None else owner, frames
                )
            elif _is_tensor_operator(node):
                self.sites[node] = self._build_site(node, module, [*_read_source_frames(node), *callers])
            else:
                for block in node.blocks:
                    self._visit_nodes(_get_first_node(block), block.end, module, callers)

    def _build_site(self, node: Node, module: str, frames: Sequence[str]) -> Site:
        weights = tuple(
            filter(None, (self._get_attribute_path(value) for value in node.inputs if "Tensor" in value.type))
        )
        if weights and not module:
            # A translated export is one flat method, so only the weight names identify the module.
            owners = [name.split(".")[:-1] for name in weights]
            module = ".".join(commonprefix(owners))  # noqa: RUF071 (these are lists of names)
        source = next(
            (frame for frame in frames if not _TORCH_SOURCE_PATTERN.search(frame)), "".join(frames[:1])
        )
        return Site(node.kind, module, weights, source)

    def _find_callee(self, node: Node) -> Native | None:
        """Return the function that `node` calls, or None unless it is a TorchScript function."""
        if node.kind not in ("prim::CallMethod", "prim::CallFunction"):
            return None
        pointer = node.inputs[0].raw.type()
        callee_type = pointer.get()
        if node.kind == "prim::CallFunction":
            function = J.FunctionType(callee_type).function()
        elif callee_type.kind().value == J.TypeKind.ClassType.value:
            function = J.ClassType(callee_type).getMethod(to_native_string(node.member_name))
        else:
            return None
        if not function.isGraphFunction():
            return None
        return get_torch_function("toGraphFunction", J.GraphFunction, J.Function)(function)

    def _inline_call(self, call: Node, callee: Native) -> Node:
        """Replace `call` with the nodes of `callee`, and return the first of them."""
        previous, body = Node(call.raw.prev()), own(callee.graph())
        arguments = call.inputs[1:] if call.kind == "prim::CallFunction" else call.inputs
        with self._graph.insert_before(call):
            call.output.replace_with(self._graph.inline_graph(body, arguments))
        call.raw.destroy()
        return previous.next

    def _get_attribute_path(self, value: Value) -> str | None:
        """Return the dotted name of the model attribute that `value` is, or None."""
        if value.node.kind != "prim::GetAttr":
            return "" if value == self._graph.module else None
        owner = self._get_attribute_path(value.node.inputs[0])
        return None if owner is None else f"{owner}.{value.node.member_name}".lstrip(".")


def _get_first_node(block: Block) -> Node:
    return Node(block.raw.param_node()).next


def _list_nodes_between(node: Node, end: Node) -> list[Node]:
    nodes = []
    while node != end:
        nodes.append(node)
        node = node.next
    return nodes


def _is_tensor_operator(node: Node) -> bool:
    # Only the first output is always defined, and that of `empty` is uninitialized.
    is_operator = not node.kind.startswith("prim::") or node.kind == "prim::CallMethod"
    return is_operator and "empty" not in node.kind and [v.type for v in node.outputs[:1]] == ["Tensor"]


def _read_source_frames(node: Node) -> list[str]:
    """Return the source locations of `node`, innermost first, in the original source if the file has it."""
    saved_range = own(node.raw.sourceRange())
    original_range = own(saved_range.findSourceRangeThatGenerated())
    for source_range in [original_range.get(), saved_range] if original_range.has_value() else [saved_range]:
        position = own(source_range.file_line_col())
        if not position.has_value():
            continue
        source = own(source_range.source())
        line = read_text(own(source.get_line(source.lineno_for_offset(source_range.start()))).str()).strip()
        if _FRAME_PATTERN.match(line):
            # A traced model stores the Python stack instead of source code.
            stack = read_text(source.text_str().str())
            return [
                f"{file}:{number}, in {function}" for file, number, function in _FRAME_PATTERN.findall(stack)
            ]
        return [f"{read_text(position.get().get0())}:{position.get().get1()}: {line}"]
    return []
