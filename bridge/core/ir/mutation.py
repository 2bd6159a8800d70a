"""Analysis of the writes to memory that outlives a call: attributes, constants and arguments.

The analysis follows calls, and propagates bool and None constants to skip dead branches. An unrecognized
node counts as a write. Each function is visited a bounded number of times, so the time is linear.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from bridge.core.ir.aliasing import AliasGraph, Contents, Variable, classify_type
from bridge.core.ir.graph import Block, Node, Value
from bridge.core.ir.schemas import get_operator_effects
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.strings import read_vector, to_native_string

# Further calls of one function share a context in which no argument is constant.
_MAX_CONTEXTS = 8
_CONSTRUCTORS = ("prim::ListConstruct", "prim::DictConstruct", "prim::TupleConstruct", "prim::CreateObject")
_LOADS = ("prim::ListUnpack", "prim::TupleUnpack", "prim::TupleIndex", "prim::TupleSlice")
_WITHOUT_EFFECTS = ("prim::isinstance", "prim::Uninitialized", "prim::tolist", "prim::Print")
_CONTEXT_MANAGER_METHODS = {"prim::Enter": "__enter__", "prim::Exit": "__exit__"}


class Mutation(NamedTuple):
    writes_state: bool
    depends_on_mode: bool
    """Whether the result relies on `assume_eval`."""
    written_parameters: frozenset[int]
    """The indices of the parameters that may be written, or whose items may be."""
    parameters_with_written_items: frozenset[int]
    """Those of `written_parameters` for which a shallow copy of the container does not prevent the write."""


class _Constant(Enum):
    TRUE = auto()
    FALSE = auto()
    NONE = auto()
    RECEIVER = auto()
    """The module whose method is analyzed, or one of its submodules."""


_NEGATIONS: dict[_Constant | None, _Constant] = {
    _Constant.TRUE: _Constant.FALSE,
    _Constant.FALSE: _Constant.TRUE,
}
type _Constants = tuple[_Constant | None, ...]


class _UnknownEffectError(Exception):
    """A node whose effects the analysis cannot bound."""


def analyze_mutation(
    function: Native, *, assume_eval: bool = False, shared_arguments: bool = False
) -> Mutation:
    """Return the state and the parameters that the Java Function `function` may write.

    Args:
        assume_eval: Assume that `training` is false in the first argument, if that is a module, and in its
            submodules.
        shared_arguments: Count a write to any argument as a write to state. Otherwise only objects and
            arguments with a default count.
    """
    analysis = _Analysis(assume_eval)
    try:
        parameters = analysis.visit_entry(function, shared_arguments)
    except _UnknownEffectError, RecursionError:
        indices = frozenset(range(function.num_inputs()))
        return Mutation(True, False, indices, indices)
    finally:
        analysis.release_contexts()
    written = analysis.aliases.find_written_vertices()
    with_written_items = frozenset(
        index for index, parameter in enumerate(parameters) if parameter.reachable in written
    )
    return Mutation(
        not written.isdisjoint(analysis.aliases.shared_vertices),
        analysis.depends_on_mode,
        with_written_items.union(
            index for index, parameter in enumerate(parameters) if parameter.identity in written
        ),
        with_written_items,
    )


def _get_graph(function: Native | None) -> Native:
    # The methods of a custom class are C++.
    if function is None or not function.isGraphFunction():
        raise _UnknownEffectError
    return own(J.GraphFunction(function).graph())


def _find_method(owner: Value, name: str) -> Native | None:
    """Return the method `name` of `owner`, or None for an interface, whose implementation can change."""
    pointer = owner.raw.type()
    if pointer.get().kind().value != J.TypeKind.ClassType.value:
        return None
    return J.ClassType(pointer.get()).findMethod(to_native_string(name))


class _Analysis:
    def __init__(self, assume_eval: bool) -> None:
        self.aliases = AliasGraph()
        self.assume_eval = assume_eval
        self.depends_on_mode = False
        self._contexts: defaultdict[int, dict[_Constants, _Context]] = defaultdict(dict)
        self._pending: list[_Context] = []

    def visit_entry(self, function: Native, shared_arguments: bool) -> list[Variable]:
        """Visit `function` and its callees, and return the variables of its parameters."""
        graph = _get_graph(function)
        parameters = Block(graph.block(), Node).parameters
        constants = tuple(
            _Constant.RECEIVER if index == 0 and parameter.is_module else None
            for index, parameter in enumerate(parameters)
        )
        context = self.get_context(graph, constants)
        # The caller may pass one container as several arguments.
        caller = self.aliases.create_variable(Contents.CONTAINER)
        for variable, argument in zip(
            context.parameters, read_vector(function.getSchema().arguments()), strict=True
        ):
            default = argument.default_value()
            has_default = default.has_value() and not default.get().isNone()
            if shared_arguments or has_default or Contents.OBJECT in variable.contents:
                self.aliases.mark_shared(variable)
            else:
                self.aliases.add_store(caller, variable)
        while self._pending:
            callee = self._pending.pop()
            callee.visit_block(callee.block)
        return context.parameters

    def release_contexts(self) -> None:
        """Break the reference cycles with the contexts, so that their graphs are freed without the GC."""
        self._contexts.clear()
        self._pending.clear()

    def get_context(self, graph: Native, constants: _Constants) -> _Context:
        contexts = self._contexts[int(graph.address())]
        if constants not in contexts and len(contexts) >= _MAX_CONTEXTS:
            constants = (None,) * len(constants)
        if constants not in contexts:
            contexts[constants] = _Context(self, graph, constants)
            self._pending.append(contexts[constants])
        return contexts[constants]


class _Context:
    """The analysis of one graph, shared by all calls that pass it the same constants."""

    def __init__(self, analysis: _Analysis, graph: Native, constants: _Constants) -> None:
        self._analysis, self._aliases, self._graph = analysis, analysis.aliases, graph
        self.block: Block = Block(graph.block(), Node)
        self._variables: dict[Value, Variable] = {}
        self._constants = dict(zip(self.block.parameters, constants, strict=False))
        self.parameters = self._get_variables(self.block.parameters)
        self.results = self._get_variables(self.block.end.inputs)

    def _get_variables(self, values: Sequence[Value]) -> list[Variable]:
        for value in values:
            if value not in self._variables:
                self._variables[value] = self._aliases.create_variable(classify_type(value.type))
        return [self._variables[value] for value in values]

    def _assign_values(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        for source, target in zip(self._get_variables(sources), self._get_variables(targets), strict=True):
            self._aliases.add_assignment(source, target)

    def visit_block(self, block: Block) -> None:
        for node in block.iterate_nodes():
            self._visit_node(node)

    def _visit_node(self, node: Node) -> None:
        match kind := node.kind:
            case "prim::Constant":
                self._visit_constant(node.output)
            case "prim::If":
                self._visit_if(node)
            case "prim::Loop":
                (body,) = node.blocks
                for sources in (node.inputs[2:], body.end.inputs[1:]):
                    self._assign_values(sources, body.parameters[1:])
                    self._assign_values(sources, node.outputs)
                self.visit_block(body)
            case "prim::GetAttr":
                self._visit_attribute(node)
            case "prim::SetAttr":
                owner, value = self._get_variables(node.inputs)
                self._aliases.mark_written(owner, deep=False)
                self._aliases.add_store(value, owner)
            case "prim::CallFunction":
                callee, *arguments = node.inputs
                function = J.FunctionType(callee.raw.type().get()).function()
                self._visit_call(node, _get_graph(function), arguments)
            case "prim::CallMethod" | "prim::Enter" | "prim::Exit":
                name = _CONTEXT_MANAGER_METHODS.get(kind) or node.member_name
                self._visit_call(node, _get_graph(_find_method(node.inputs[0], name)), node.inputs)
            case "prim::fork":
                self._visit_call(node, node.subgraph, node.inputs)
            case "prim::unchecked_cast":
                self._assign_values(node.inputs, node.outputs)
            case _ if kind in _CONSTRUCTORS or kind in _LOADS:
                add_edge = self._aliases.add_load if kind in _LOADS else self._aliases.add_store
                self._connect_variables(add_edge, self._get_variables(node.inputs), node)
            case _ if kind not in _WITHOUT_EFFECTS:
                self._visit_operator(node)

    def _connect_variables(
        self, add_edge: Callable[[Variable, Variable], None], sources: Sequence[Variable], node: Node
    ) -> None:
        for target in self._get_variables(node.outputs):
            for source in sources:
                add_edge(source, target)

    def _visit_constant(self, value: Value) -> None:
        match value.type:
            case "NoneType":
                self._constants[value] = _Constant.NONE
            case "bool" if (constant := value.ivalue) is not None:
                self._constants[value] = _Constant.TRUE if constant.toBool() else _Constant.FALSE
            case _ if value.raw.mustBeNone():
                self._constants[value] = _Constant.NONE
            case _:
                # A trace stores a tensor that is not a buffer as a constant, and may write to it.
                self._aliases.mark_shared(*self._get_variables([value]))

    def _visit_if(self, node: Node) -> None:
        branches, outputs = node.blocks, node.outputs
        condition = self._constants.get(node.inputs[0])
        if condition in _NEGATIONS:
            branches = [branches[0 if condition is _Constant.TRUE else 1]]
        results = [branch.end.inputs for branch in branches]
        for branch, values in zip(branches, results, strict=True):
            self.visit_block(branch)
            self._assign_values(values, outputs)
        for output, *values in zip(outputs, *results, strict=True):
            constants = set(map(self._constants.get, values))
            self._constants[output] = constants.pop() if len(constants) == 1 else None

    def _visit_attribute(self, node: Node) -> None:
        (owner,), output = node.inputs, node.output
        source, target = self._get_variables([owner, output])
        self._aliases.add_load(source, target)
        if self._constants.get(owner) is not _Constant.RECEIVER:
            return
        if Contents.OBJECT in target.contents and output.is_module:
            self._constants[output] = _Constant.RECEIVER
        elif not target.contents:
            annotation = output.type
            if annotation == "NoneType":
                self._constants[output] = _Constant.NONE
            elif annotation == "bool" and self._analysis.assume_eval and node.member_name == "training":
                self._constants[output] = _Constant.FALSE
                self._analysis.depends_on_mode = True

    def _visit_call(self, node: Node, graph: Native, arguments: Sequence[Value]) -> None:
        callee = self._analysis.get_context(graph, tuple(map(self._constants.get, arguments)))
        # prim::Exit has no inputs for the three exception parameters of `__exit__`.
        for argument, parameter in zip(self._get_variables(arguments), callee.parameters, strict=False):
            self._aliases.add_assignment(argument, parameter)
        is_single_result = node.kind != "prim::fork" and len(callee.results) == 1
        add_edge = self._aliases.add_assignment if is_single_result else self._aliases.add_load
        self._connect_variables(add_edge, callee.results, node)

    def _visit_operator(self, node: Node) -> None:
        effects, inputs = get_operator_effects(node), node.inputs
        if effects is None:
            raise _UnknownEffectError
        variables = self._get_variables(inputs)
        # Sorting objects calls their `__lt__`.
        if node.kind in ("aten::sort", "aten::sorted") and Contents.OBJECT in variables[0].contents:
            raise _UnknownEffectError
        condition = effects.write_condition
        if condition is None or self._constants.get(inputs[condition]) is not _Constant.FALSE:
            for target in (variables[index] for index in effects.written):
                deep = effects.is_kernel or Contents.CONTAINER not in target.contents
                self._aliases.mark_written(target, deep=deep)
                for source in () if deep else variables:
                    self._aliases.add_store(source, target)
        sources = variables if effects.aliased is None else [variables[index] for index in effects.aliased]
        add_edge = self._aliases.add_store if effects.copies_containers else self._aliases.add_load
        self._connect_variables(add_edge, sources, node)
        self._fold_constant(node, inputs)

    def _fold_constant(self, node: Node, inputs: Sequence[Value]) -> None:
        match node.kind, [self._constants.get(value) for value in inputs]:
            case "aten::__not__", [operand]:
                self._constants[node.output] = _NEGATIONS.get(operand)
            case "aten::__is__", [_Constant.NONE, _Constant.NONE]:
                self._constants[node.output] = _Constant.TRUE
            case "aten::__isnot__", [_Constant.NONE, _Constant.NONE]:
                self._constants[node.output] = _Constant.FALSE
