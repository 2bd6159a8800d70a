"""libtorch's graphs as Python objects. Nodes and values point into their graph and must not outlive it.

A subclass of `Value` or `Node` sets `node_class` or `value_class`, so that traversal yields instances of it.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, Self

import jpype

from bridge.core.base.native_calls import build_vector, list_functions
from bridge.formats.escapes import decode_literal
from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.handles import borrow, own, own_cached
from bridge.runtime.strings import read_text, read_vector, to_native_string

_SHAPE_QUERIES = {"aten::size", "aten::dim", "aten::numel", "aten::sym_size", "aten::sym_numel"}
_kind_names: dict[int, str] = {}


class _Pointer:
    def __init__(self, raw: Native) -> None:
        self.raw = raw
        self._address = int(raw.address())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Pointer) and self._address == other._address

    def __hash__(self) -> int:
        return self._address


class Value[N: Node[Any] = Node[Any]](_Pointer):
    """An SSA value: an output of a node, or a parameter of a block."""

    node_class: type[N]

    @property
    def node(self) -> N:
        return self.node_class(self.raw.node())

    @property
    def type(self) -> str:
        """The annotation of the value's type, such as "List[int]"."""
        return read_text(self.raw.type().get().annotation_str())

    @property
    def users(self) -> list[N]:
        """The consuming node of each use, so a node may appear more than once."""
        return [self.node_class(use.user()) for use in read_vector(self.raw.uses())]

    @property
    def readers(self) -> list[N]:
        """The users that are not shape queries."""
        return [user for user in self.users if not user.is_shape_query]

    @property
    def only_reader(self) -> N | None:
        """The single reader if it is in the block that defines this value, otherwise None."""
        readers = self.readers
        return readers[0] if len(readers) == 1 and readers[0].block == self.node.block else None

    @property
    def is_module(self) -> bool:
        return bool(self.raw.type().get().is_module())

    @property
    def is_constant(self) -> bool:
        return self.node.kind == "prim::Constant"

    @property
    def ivalue(self) -> Native | None:
        """The IValue of a constant, or None if this value is not a constant."""
        if not self.is_constant:
            return None
        optional = own(get_torch_function("toIValue", J.IValueOptional, J.Value)(self.raw))
        return borrow(optional.get(), optional) if optional.has_value() else None

    def replace_with(self, other: Self) -> None:
        self.raw.replaceAllUsesWith(other.raw)


class Node[V: Value[Any] = Value[Any]](_Pointer):
    """An operation in a graph."""

    value_class: type[V]

    @cached_property
    def kind(self) -> str:
        """The operator, such as "aten::add"."""
        kind = own(self.raw.kind())
        symbol_id = int(kind.asInt())
        if symbol_id not in _kind_names:
            _kind_names[symbol_id] = str(kind.toQualString().getString())
        return _kind_names[symbol_id]

    @property
    def pure_kind(self) -> str:
        """The kind, without the underscore of an in-place operator."""
        return self.kind if self.kind.endswith("__") else self.kind.removesuffix("_")

    @property
    def is_shape_query(self) -> bool:
        return self.kind in _SHAPE_QUERIES

    @cached_property
    def member_name(self) -> str:
        """The attribute or method that a prim::GetAttr, prim::SetAttr or prim::CallMethod refers to."""
        # `JitNode.s` returns a pointer into a `std::string` that its JNI function has already destroyed, and
        # no other accessor reads a string attribute. So print a graph that holds only this node's attributes.
        graph = own(J.Graph())
        graph.appendNode(graph.create(_get_symbol("prim::GetAttr"), J.long(0))).copyAttributes(self.raw)
        text = str(graph.toString())
        return decode_literal(text[text.index('"') + 1 : text.rindex('"')].encode())

    @property
    def inputs(self) -> list[V]:
        return _wrap_values(self.raw.inputs(), self.value_class)

    @property
    def outputs(self) -> list[V]:
        return _wrap_values(self.raw.outputs(), self.value_class)

    @property
    def output(self) -> V:
        return self.value_class(self.raw.output(0))

    @property
    def block(self) -> Block[Self, V]:
        return Block(self.raw.owningBlock(), type(self))

    @property
    def blocks(self) -> list[Block[Self, V]]:
        blocks = own(self.raw.blocks())
        return [Block(blocks.get(index), type(self)) for index in range(blocks.size())]

    @property
    def subgraph(self) -> Native:
        """The Java Graph that a prim::fork runs."""
        return own(self.raw.g(_get_symbol("attr::Subgraph")))

    @property
    def next(self) -> Self:
        return type(self)(self.raw.next())

    @property
    def arguments(self) -> dict[str, V]:
        """The inputs by parameter name. Empty if the operator has no schema."""
        schema = self.raw.maybeSchema()
        names = [read_text(argument.name()) for argument in read_vector(schema.arguments())] if schema else []
        return dict(zip(names, self.inputs, strict=False))

    @property
    def written(self) -> list[V]:
        """The inputs that the schema declares as written."""
        schema = self.raw.maybeSchema()
        if schema is None or not schema.is_mutable():
            return []
        aliases = (argument.alias_info() for argument in read_vector(schema.arguments()))
        return [
            value for alias, value in zip(aliases, self.inputs, strict=False) if alias and alias.isWrite()
        ]

    def replace_input(self, old: V, new: V) -> None:
        self.raw.replaceInputWith(old.raw, new.raw)

    def replace_kind(self, kind: str) -> Self:
        """Replace this node with a `kind` node that has the same inputs, and return the replacement."""
        replacement = type(self)(self.raw.replaceWithNewSymbol(_get_symbol(kind)))
        self.raw.destroy()
        return replacement

    def bypass(self) -> None:
        """Replace the uses of the output with the first input, and destroy this node."""
        self.output.replace_with(self.inputs[0])
        self.raw.destroy()

    def remove_if_unused(self) -> None:
        if not self.raw.hasUses():
            self.raw.destroy()


class Block[N: Node[Any] = Node, V: Value[Any] = Value](_Pointer):
    """A sequence of nodes: the body of a graph, a branch or a loop."""

    def __init__(self, raw: Native, node_class: type[N]) -> None:
        super().__init__(raw)
        self.node_class = node_class
        self.value_class: type[V] = node_class.value_class

    @property
    def parameters(self) -> list[V]:
        return _wrap_values(self.raw.inputs(), self.value_class)

    @property
    def end(self) -> N:
        """The return node, whose inputs are the block's results."""
        return self.node_class(self.raw.return_node())

    def iterate_nodes(self) -> Iterator[N]:
        """Yield the block's nodes in order, excluding those of nested blocks."""
        node, end = self.node_class(self.raw.param_node()).next, self.end
        while node != end:
            yield node
            node = node.next

    def walk(self) -> Iterator[N]:
        """Yield the block's nodes in pre-order, including those of nested blocks."""
        for node in self.iterate_nodes():
            yield node
            for block in node.blocks:
                yield from block.walk()


class Graph[N: Node[Any] = Node, V: Value[Any] = Value]:
    """The body of a method or function."""

    node_class: type[N]

    def __init__(self, method: Native) -> None:
        """Wrap the graph of `method`, a Java Method or GraphFunction."""
        self.raw = own(method.graph())
        self.block: Block[N, V] = Block(self.raw.block(), self.node_class)

    @classmethod
    def from_subgraph(cls, node: Node[Any]) -> Self:
        """Wrap the graph that `node`, a prim::fork or prim::awaitable, runs."""
        graph = cls.__new__(cls)
        graph.raw = node.subgraph
        graph.block = Block(graph.raw.block(), cls.node_class)
        return graph

    @property
    def module(self) -> V:
        """The `self` parameter of a method."""
        return self.block.parameters[0]

    def list_nodes(self, *kinds: str) -> list[N]:
        """Return the nodes of `kinds` (all nodes by default) in pre-order. `find_nodes` is faster."""
        return [node for node in self.block.walk() if not kinds or node.kind in kinds]

    @contextmanager
    def insert_before(self, node: N) -> Iterator[None]:
        """Move the insertion point to just before `node` for the duration of the context."""
        outer = self.raw.insertPoint()
        self.raw.setInsertPoint(node.raw)
        try:
            yield
        finally:
            self.raw.setInsertPoint(outer)

    def add(self, kind: str, inputs: Sequence[V], outputs: int = 1) -> N:
        """Insert and return a `kind` node with `inputs` and `outputs` tensor outputs."""
        arguments = own(J.ValueVector())
        for value in inputs:
            arguments.push_back(value.raw)
        return self.node_class(
            self.raw.insertNode(self.raw.create(_get_symbol(kind), arguments, J.long(outputs)))
        )

    def insert_constant(self, ivalue: Native) -> V:
        value = self.block.value_class(self.raw.insertConstant(ivalue))
        self.hoist_constant(value.node)
        return value

    def inline_graph(self, template: Native, inputs: Sequence[V]) -> V:
        """Copy the Java Graph `template` to the insertion point, and return its result for `inputs`."""
        return self.block.value_class(
            inline_native_graph(self.raw, template, (value.raw for value in inputs))
        )

    def hoist_constant(self, constant: N) -> None:
        """Move `constant` to the start of the graph, where it dominates every node."""
        constant.raw.moveAfter(self.raw.param_node())

    def insert_attribute(self, owner: V, name: str) -> V:
        """Insert a read of the attribute `name` of `owner`, and return its value."""
        return self.block.value_class(self.raw.insertGetAttr(owner.raw, to_native_string(name)))


Value.node_class = Graph.node_class = Node  # type: ignore[misc]
Node.value_class = Value  # type: ignore[misc]


def get_graphs(unit: Native) -> list[Graph]:
    """Return the graph of each function and method in the CompilationUnit `unit`."""
    functions = own(unit.get_functions())
    return get_function_graphs(list_functions(functions))


def get_function_graphs(functions: Iterable[Native]) -> list[Graph]:
    """Return the graph of each of the Java Functions `functions` that has one."""
    return [Graph(J.GraphFunction(function)) for function in functions if function.isGraphFunction()]


def find_nodes(graph: Graph[Any, Any], *kinds: str) -> Iterator[Any]:
    """Yield the nodes of `kinds` at any depth, grouped by kind.

    The search runs in libtorch, so it makes no JNI call for a node of another kind.
    """
    for kind in kinds:
        if (nodes := _find_native_nodes(graph.raw, kind)) is not None:
            yield from [graph.node_class(J.JitNode(nodes.get(index))) for index in range(nodes.limit())]


def has_member_reference(graph: Graph[Any, Any], name: str, *kinds: str) -> bool:
    """Return whether a node of `kinds` (prim::GetAttr, SetAttr or CallMethod) refers to the member `name`."""
    return any(node.member_name == name for node in find_nodes(graph, *kinds))


def contains_kind(graph: Native, kinds: Sequence[str]) -> bool:
    """Return whether the Java Graph `graph` has a node of one of `kinds`, at any depth."""
    results = (_find_native_nodes(graph, kind) for kind in kinds)
    return any(nodes is not None and nodes.limit() > 0 for nodes in results)


def inline_native_graph(graph: Native, template: Native, inputs: Iterable[Native]) -> Native:
    """Copy the Java Graph `template` to the insertion point of `graph`, and return its first output."""
    insert = get_torch_function("insertGraph", J.ValueVector, J.Graph, J.Graph, J.ValueVector)
    return own(insert(graph, template, build_vector(J.ValueVector(), inputs))).front()


def _find_native_nodes(graph: Native, kind: str) -> Native | None:
    find = get_torch_function("findAllNodes", _get_pointer_array_class(), J.Graph, J.Symbol, jpype.JBoolean)
    # JavaCPP returns an empty vector as null.
    nodes = find(graph, _get_symbol(kind), True)
    return None if nodes is None else own(nodes)


@cache
def _get_pointer_array_class() -> Native:
    return jpype.JClass("org.bytedeco.javacpp.PointerPointer")


@cache
def _get_symbol(name: str) -> Native:
    return own_cached(J.Symbol.fromQualString(to_native_string(name)))


def _wrap_values[V: Value[Any]](array: Native, value_class: type[V]) -> list[V]:
    own(array)
    return [value_class(array.get(index)) for index in range(array.size())]
