"""Per-call copies of the constants that freezing creates and a model then modifies.

For example, freezing folds the zeros in `reset` into a constant, in which `forward` would accumulate.
"""

from bridge.core.codecs import bulk_transfer
from bridge.optimizer.analysis.mutation_analysis import find_mutating_uses
from bridge.optimizer.graph import Graph, Value
from bridge.runtime.classes import Native
from bridge.runtime.handles import own


def copy_mutated_constants(original_graphs: list[Graph], frozen_graphs: list[Graph]) -> None:
    """Make `frozen_graphs` copy each constant that may be modified, on every call.

    The tensor constants of `original_graphs` are exempt, because a trace stores non-buffer state in them.
    """
    constants = (node.output for graph in original_graphs for node in graph.list_nodes("prim::Constant"))
    original_addresses = set(map(_get_tensor_address, constants)) - {None}
    for graph in frozen_graphs:
        for user, index in find_mutating_uses(graph, training=False):
            if _get_tensor_address(value := user.inputs[index]) not in original_addresses:
                with graph.insert_before(user):
                    user.raw.replaceInput(index, _insert_deep_copy(graph, value).raw)


def _get_tensor_address(value: Value) -> int | None:
    ivalue = value.ivalue if value.type == "Tensor" else None
    return None if ivalue is None else int(ivalue.internalToPointer().address())


def _insert_deep_copy(graph: Graph, value: Value) -> Value:
    """Return a deep copy of `value` if it is a constant tensor or container, and otherwise `value`."""
    ivalue = value.ivalue
    if ivalue is None:
        return value
    if ivalue.isTensor():
        return graph.add("aten::clone", [value, graph.add_constant(None)]).output
    if ivalue.isTuple():
        kind, elements = "prim::TupleConstruct", _insert_constants(graph, ivalue.toTupleRef().elements())
    elif ivalue.isList():
        kind, elements = "prim::ListConstruct", _insert_constants(graph, own(ivalue.toListRef()))
    elif ivalue.isGenericDict():
        columns = [
            bulk_transfer.call_script(script, ivalue)
            for script in (bulk_transfer.DICT_KEYS, bulk_transfer.DICT_VALUES)
        ]
        keys, values = (_insert_constants(graph, own(column.toListRef())) for column in columns)
        kind = "prim::DictConstruct"
        elements = [element for pair in zip(keys, values, strict=True) for element in pair]
    else:
        return value
    copy = graph.add(kind, [_insert_deep_copy(graph, element) for element in elements]).output
    copy.raw.setType(value.raw.type())
    return copy


def _insert_constants(graph: Graph, ivalues: Native) -> list[Value]:
    return [graph.insert_constant(ivalues.at(index)) for index in range(ivalues.size())]
