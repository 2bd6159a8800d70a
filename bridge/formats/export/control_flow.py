"""Translation of higher-order operators to TorchScript branches and loops."""

from collections.abc import Callable, Mapping, Sequence

from bridge.formats.export.arguments import read_argument
from bridge.formats.export.expressions import (
    Expression,
    MethodWriter,
    build_call,
    build_cast,
    build_typed_list,
    join_code,
)
from bridge.formats.export.program import Json, UntranslatableError

WriteGraph = Callable[[Json, Sequence[Expression]], list[Expression]]


def write_control_flow(
    node: Json, scope: Mapping[str, Expression], function: MethodWriter, write: WriteGraph
) -> list[Expression]:
    name = node["target"].rpartition(".")[2]
    if name not in (
        "cond",
        "while_loop",
        "scan",
        "map_impl",
        "wrap_with_set_grad_enabled",
        "wrap_with_autocast",
    ):
        raise UntranslatableError(f"unsupported higher-order operator {name!r}")
    arguments = [entry["arg"] for entry in node["inputs"]]
    graphs = [argument["as_graph"]["graph"] for argument in arguments if "as_graph" in argument]
    values = [read_argument(argument, scope) for argument in arguments if "as_graph" not in argument]
    lists = [value.elements for value in values if value.elements is not None]
    match name:
        case "cond":
            return _write_branch(values[0], graphs, lists[0], function, write)
        case "while_loop":
            return _write_loop(graphs, lists[0], lists[1], function, write)
        case "scan":
            return _write_scan(graphs[0], lists[0], lists[1], lists[2], function, write)
        case "map_impl":
            return _write_scan(graphs[0], (), lists[0], lists[1], function, write)
        case "wrap_with_set_grad_enabled":
            results = write(graphs[0], values[1:])
            return results if values[0].constant else [_detach_value(result) for result in results]
    _device, _dtype, enabled, _cache, *operands = values
    if enabled.constant:
        raise UntranslatableError(
            "unsupported region under autocast. Call run_decompositions() before saving"
        )
    return write(graphs[0], operands)


def _detach_value(value: Expression) -> Expression:
    return (
        value._replace(code=build_call("detach", "Tensor", value).code) if value.type == "Tensor" else value
    )


def _write_branch(
    condition: Expression,
    graphs: list[Json],
    operands: Sequence[Expression],
    function: MethodWriter,
    write: WriteGraph,
) -> list[Expression]:
    then, otherwise = graphs
    with function.open_block(f"if {build_cast(condition, 'bool').code}"):
        results = _declare_variables("chosen", write(then, operands), function)
    with function.open_block("else"):
        _update_variables(results, write(otherwise, operands), function)
    return results


def _write_loop(
    graphs: list[Json],
    initial: Sequence[Expression],
    extra: Sequence[Expression],
    function: MethodWriter,
    write: WriteGraph,
) -> list[Expression]:
    test, body = graphs
    carried = _declare_variables("carried", initial, function)

    def write_condition() -> Expression:
        (condition,) = write(test, [*carried, *extra])
        return build_cast(condition, "bool")

    loop_condition = _declare_variables("going", [write_condition()], function)
    with function.open_block(f"while {loop_condition[0].code}"):
        _update_variables(carried, write(body, [*carried, *extra]), function)
        _update_variables(loop_condition, [write_condition()], function)
    return carried


def _write_scan(
    body: Json,
    initial: Sequence[Expression],
    sequences: Sequence[Expression],
    extra: Sequence[Expression],
    function: MethodWriter,
    write: WriteGraph,
) -> list[Expression]:
    carried = _declare_variables("carried", initial, function)
    rows = _declare_variables(
        "rows", [build_typed_list("Tensor", [])] * (len(body["outputs"]) - len(carried)), function
    )
    step = Expression(function.names.generate("step"), "int")
    with function.open_block(f"for {step.code} in range({build_call('size', 'int', sequences[0], 0).code})"):
        slices = _declare_variables(
            "row", [build_call("select", "Tensor", sequence, 0, step) for sequence in sequences], function
        )
        results = write(body, [*carried, *slices, *extra])
        for collected, result in zip(rows, results[len(carried) :], strict=True):
            function.write_line(build_call("append", "list", collected, result).code)
        _update_variables(carried, results[: len(carried)], function)
    return [*carried, *(build_call("stack", "Tensor", collected) for collected in rows)]


def _declare_variables(
    name_hint: str, values: Sequence[Expression], function: MethodWriter
) -> list[Expression]:
    """Assign `values` to new variables. The variables may be reassigned, so they are not constants."""
    return [function.assign_variable(name_hint, value._replace(constant=None)) for value in values]


def _update_variables(
    variables: list[Expression], values: Sequence[Expression], function: MethodWriter
) -> None:
    if len(variables) != len(values):
        raise ValueError(f"a branch or loop returns {len(values)} results; expected {len(variables)}")
    if variables:
        # A single assignment, since one of the values may be another of the variables.
        function.write_line(f"{join_code(variables)} = {join_code(values)}")
