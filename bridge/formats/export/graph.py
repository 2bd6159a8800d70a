"""Translation of graph nodes to statements."""

from collections.abc import Sequence

from bridge.formats.export import control_flow, symbolic
from bridge.formats.export.arguments import get_leaf_type, get_variable_name, read_argument
from bridge.formats.export.calls import DTYPE_VIEW, NodeArgument, OperatorCall, build_operator_call
from bridge.formats.export.expressions import (
    Expression,
    MethodWriter,
    build_call,
    build_cast,
    build_literal,
    join_code,
    make_opaque,
)
from bridge.formats.export.program import (
    Json,
    UntranslatableError,
    get_export_dtype,
    parse_operator_name,
    unpack_union,
)
from bridge.formats.tensor_metadata import DType

_BY_KEYWORD = 2
_NON_SYMBOLIC_OPERATORS = {
    f"aten::sym_{name}": name for name in ("size", "stride", "numel", "storage_offset")
}

# The names of an operator, its overload and one of its parameters.
type OperatorParameterName = tuple[str, str, str]


class GraphWriter:
    def __init__(self, function: MethodWriter) -> None:
        self.function = function
        self.written: set[str] = set()
        # By variable, the parameters of custom operators that receive its memory and so may write to it.
        self.custom_uses: dict[str, set[OperatorParameterName]] = {}
        self._reinterpreted: set[str] = set()
        # The line index of a statement, the tensor that it assigns, and a tensor that this may alias.
        self._undeclared_aliases: list[tuple[int, Expression, Expression]] = []

    def write(self, graph: Json, inputs: Sequence[Expression]) -> list[Expression]:
        """Write the statements of `graph` for `inputs`, and return its outputs."""
        scope = {
            name: value
            for name, value in zip(map(get_variable_name, graph["inputs"]), inputs, strict=True)
            if name is not None
        }
        for node in graph["nodes"]:
            self._write_node(node, graph, scope)
        return [read_argument(output, scope) for output in graph["outputs"]]

    def resolve_aliases(self) -> None:
        written = self.written.union(self.custom_uses)
        # Unless libtorch sees the alias, it folds or merges expressions across a write, or deletes the write.
        for line_index, result, source in self._undeclared_aliases:
            if source.bases & written:
                aliased = make_opaque(result, source.code, source)
                self.function.append_to_line(line_index, f"{result.code} = {aliased.code}")
        if self._reinterpreted & written:
            raise UntranslatableError(
                "it may write to memory that it also views as another dtype (aten::view.dtype), "
                "which TorchScript can only copy. Call run_decompositions() before saving"
            )

    def _write_node(self, node: Json, graph: Json, scope: dict[str, Expression]) -> None:
        target, outputs = node["target"], node["outputs"]
        if target.startswith("torch.ops.higher_order."):
            values = control_flow.write_control_flow(node, scope, self.function, self.write)
            for output, value in zip(_flatten_outputs(outputs), values, strict=True):
                self._bind_output(output, _describe_tensor(value, output, graph), scope)
            return
        arguments = [
            NodeArgument(entry["name"], read_argument(entry["arg"], scope), entry.get("kind") == _BY_KEYWORD)
            for entry in node["inputs"]
        ]
        values = [argument.value for argument in arguments]
        if not target.startswith("torch.ops."):
            self._bind_output(outputs[0], symbolic.build_operation(target, values), scope)
            return
        name, overload = parse_operator_name(target)
        if name in _NON_SYMBOLIC_OPERATORS:
            self._bind_output(outputs[0], build_call(_NON_SYMBOLIC_OPERATORS[name], "int", *values), scope)
        elif name in ("aten::item", "aten::_local_scalar_dense"):
            self._bind_output(outputs[0], values[0], scope)
        elif not self._write_assertion(name, {argument.name: argument.value for argument in arguments}):
            flat = _flatten_outputs(outputs)
            operator_call = build_operator_call(
                name, overload, arguments, _get_output_dtype(flat[0], graph) if flat else None
            )
            if not (
                operator_call.writes
                or any(map(get_variable_name, flat))
                or any("as_tensors" in out for out in outputs)
            ):
                raise UntranslatableError(
                    f"it calls {name!r} only for its side effect, and TorchScript drops such calls"
                )
            self.written |= operator_call.writes
            for argument in operator_call.custom_arguments:
                for base in argument.value.bases:
                    self.custom_uses.setdefault(base, set()).add((name, overload, argument.name))
            self._write_call(operator_call, outputs, graph, scope)
            if f"{name}.{overload}" == DTYPE_VIEW:
                self._reinterpreted |= values[0].bases | read_argument(outputs[0], scope).bases

    def _write_call(
        self, operator_call: OperatorCall, outputs: list[Json], graph: Json, scope: dict[str, Expression]
    ) -> None:
        if not outputs:
            self.function.write_line(operator_call.code)
            return
        results = [
            Expression(self.function.names.generate(get_variable_name(output) or "results"), "")
            for output in outputs
        ]
        self.function.write_line(f"{join_code(results)} = {operator_call.code}")
        for output, result in zip(outputs, results, strict=True):
            is_list = unpack_union(output)[0] == "as_tensors"
            for index, leaf in enumerate(_flatten_outputs([output])):
                if (name := get_variable_name(leaf)) is None:
                    continue
                value = result
                if is_list:
                    value = self.function.assign_variable(
                        name, Expression(f"{result.code}[{index}]", "Tensor")
                    )
                bases = operator_call.aliases or frozenset([value.code])
                scope[name] = _describe_tensor(
                    Expression(value.code, get_leaf_type(leaf), bases=bases), leaf, graph
                )
                line_index = self.function.line_count - 1
                self._undeclared_aliases += [
                    (line_index, value, source) for source in operator_call.undeclared_sources
                ]

    def _bind_output(self, output: Json, value: Expression, scope: dict[str, Expression]) -> None:
        if (name := get_variable_name(output)) is not None:
            kind = get_leaf_type(output)
            scope[name] = self.function.assign_variable(
                name, value if kind == "Tensor" else build_cast(value, kind)
            )

    def _write_assertion(self, name: str, named_values: dict[str, Expression]) -> bool:
        """If `name` is an assertion operator, which TorchScript drops, write a check and return True."""
        match name.removeprefix("aten::"):
            case "_assert_scalar" | "_assert_async":
                message = named_values.get("assert_msg", build_literal("an assertion in the model failed"))
                self.function.write_check(
                    build_cast(named_values["self"], "bool"), message, error="RuntimeError"
                )
            case "sym_constrain_range" | "sym_constrain_range_for_size":
                size = named_values["size"]
                bounds = {"min": build_literal(0)} if name.endswith("size") else {}
                bounds |= {
                    key: named_values[key]
                    for key in ("min", "max")
                    if key in named_values and named_values[key].type == "int"
                }
                for key, bound in bounds.items():
                    in_range = symbolic.build_operation("ge" if key == "min" else "le", [size, bound])
                    message_parts = (
                        "a size in the model is ",
                        size,
                        f", beyond its {key}imum of ",
                        bound,
                    )
                    self.function.write_check(in_range, *message_parts, error="RuntimeError")
            case "_linalg_check_errors":
                failed = build_cast(build_call("any", "Tensor", named_values["info"]), "bool")
                succeeded = symbolic.build_operation("not", [failed])
                self.function.write_check(
                    succeeded, named_values["api_name"], " failed on this matrix", error="RuntimeError"
                )
            case "_assert_tensor_metadata":
                pass  # The checks on the inputs imply it.
            case _:
                return False
        return True


def _flatten_outputs(outputs: list[Json]) -> list[Json]:
    return [
        leaf
        for output in outputs
        for leaf in (
            [{"as_tensor": item} for item in output["as_tensors"]] if "as_tensors" in output else [output]
        )
    ]


def _get_output_dtype(output: Json, graph: Json) -> DType | None:
    return (
        get_export_dtype(graph["tensor_values"][get_variable_name(output)]["dtype"])
        if "as_tensor" in output
        else None
    )


def _describe_tensor(value: Expression, output: Json, graph: Json) -> Expression:
    """Return `value` with the dtype and rank that `graph` records for `output`, if that is a tensor."""
    is_zero_dimensional = (
        "as_tensor" in output and not graph["tensor_values"][get_variable_name(output)]["sizes"]
    )
    return value._replace(dtype=_get_output_dtype(output, graph), is_zero_dimensional=is_zero_dimensional)
