"""Operator calls. Source cannot name an overload, so each argument is given the type that selects it."""

import ast
import re
from typing import NamedTuple

from bridge.formats import operators
from bridge.formats.export.expressions import (
    Expression,
    build_cast,
    build_literal,
    build_typed_list,
    is_identifier,
    make_opaque,
    merge_bases,
)
from bridge.formats.export.program import UntranslatableError
from bridge.formats.operators import OperatorParameter, OperatorSchema
from bridge.formats.passes import IDENTITY_OPERANDS, UNDECLARED_VIEWS
from bridge.formats.tensor_metadata import DTYPES, DType

# It is translated to a copy, which is equivalent unless the source or the view is written to.
DTYPE_VIEW = "aten::view.dtype"
_HIDDEN_OVERLOADS = ("aten::max.unary_out", "aten::min.unary_out", "aten::set.out")
_BOOL, _FLOAT32 = DTYPES["bool"], DTYPES["float32"]
_NUMBERS = ("int", "float", "bool", "complex")
_LIST = re.compile(r"(.+)\[(\d*)\]")
_ELEMENT_TYPES = {"Tensor?": "Optional[Tensor]", "SymInt": "int", "Scalar": "number", "int[]": "List[int]"}
# These change a tensor's metadata but not its data.
_METADATA_MUTATORS = re.compile(
    r"aten::(detach|t|transpose|swapaxes|swapdims|squeeze|unsqueeze|as_strided|requires_grad)_"
)


class NodeArgument(NamedTuple):
    name: str
    value: Expression
    by_keyword: bool = False


class OperatorCall(NamedTuple):
    code: str
    aliases: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    undeclared_sources: tuple[Expression, ...] = ()  # Aliased tensors that its schema does not declare.
    custom_arguments: tuple[NodeArgument, ...] = ()  # The arguments of an operator with an unknown schema.


def build_operator_call(
    name: str, overload: str, arguments: list[NodeArgument], result_dtype: DType | None
) -> OperatorCall:
    """Build a call of `name.overload`. `result_dtype` is the recorded dtype of its first output."""
    if not operators.is_builtin_namespace(name):
        return _build_custom_call(name, arguments)
    qualified_name = f"{name}.{overload}" if overload else name
    if qualified_name in _HIDDEN_OVERLOADS:
        raise UntranslatableError(
            f"TorchScript cannot call {qualified_name}. Call run_decompositions() before saving"
        )
    # TorchScript would take this view's dtype for a shape.
    schema = operators.get_overloads("aten::view_copy" if qualified_name == DTYPE_VIEW else name).get(
        overload
    )
    if schema is None:
        raise UntranslatableError(
            f"it uses the operator {qualified_name!r}, which {operators.LIBTORCH} lacks. "
            "Call run_decompositions() before saving, or export with an older torch"
        )
    bound_values = {argument.name: argument.value for argument in arguments}
    if unknown := bound_values.keys() - {parameter.name for parameter in schema.parameters}:
        raise UntranslatableError(f"{name} has no parameter {min(unknown)!r} in {operators.LIBTORCH}")
    values = [bound_values.get(parameter.name) for parameter in schema.parameters]
    present = [
        (parameter, value) for parameter, value in zip(schema.parameters, values, strict=True) if value
    ]
    written = (
        []
        if _METADATA_MUTATORS.fullmatch(name)
        else [value for parameter, value in present if parameter.is_written]
    )
    sources = _get_alias_sources(schema, present, result_dtype)
    undeclared = tuple(sources) if name in UNDECLARED_VIEWS else ()
    return OperatorCall(
        _format_call(schema, values, result_dtype), merge_bases(sources), merge_bases(written), undeclared
    )


def _get_alias_sources(
    schema: OperatorSchema,
    bound_values: list[tuple[OperatorParameter, Expression]],
    result_dtype: DType | None,
) -> list[Expression]:
    if schema.name in UNDECLARED_VIEWS:
        first = next(value for parameter, value in bound_values if parameter.type.startswith("Tensor"))
        sources = list(first.elements or [first])
        if schema.name in ("aten::einsum", "aten::cartesian_prod") and len(sources) > 1:
            return []
    else:
        sources = [
            value for parameter, value in bound_values if parameter.is_aliased and schema.returns_alias
        ]
    if schema.name in ("aten::to", "aten::type_as"):
        copies = any(parameter.name == "copy" and value.constant for parameter, value in bound_values)
        if copies or sources[0].dtype != result_dtype:
            return []
    return sources


def _format_call(schema: OperatorSchema, values: list[Expression | None], result_dtype: DType | None) -> str:
    schema = _select_scalar_overload(schema, values, result_dtype)
    # Defaults are explicit only where they disambiguate overloads, since older runtimes omit some parameters.
    candidates = [
        other for other in operators.get_overloads(schema.name).values() if "out" not in other.overload
    ]
    texts: list[str] = []
    for position, (parameter, value) in enumerate(zip(schema.parameters, values, strict=True)):
        if schema.name == "aten::full" and parameter.name == "dtype" and result_dtype is _BOOL:
            value = build_literal(_BOOL.code)
        if value is None and parameter.default is not None and len(candidates) > 1:
            value = _parse_default(parameter.default)
        if value is None and parameter.default is None:
            raise ValueError(f"a call of {schema.name} is missing the argument {parameter.name}")
        if value is not None and value.type in _NUMBERS and parameter.type in ("Tensor", "Tensor?"):
            value = _to_tensor(value, values, result_dtype)
        if schema.name == "aten::expand" and parameter.name == "implicit":
            value = build_literal(False)  # The executor deletes an implicit one.
        if value is not None:
            value = _convert_argument(value, parameter.type)
            if position == 1 and (x := values[0]) and x.type == "Tensor":
                value = _guard_operand(schema, x, value)
            by_keyword = parameter.keyword_only or len(texts) < position
            texts.append(f"{parameter.name}=" * by_keyword + value.code)
    return f"{_format_operator_name(schema.name)}({', '.join(texts)})"


def _guard_operand(schema: OperatorSchema, x: Expression, operand: Expression) -> Expression:
    """Hide the second operand of arithmetic on `x` from the passes that would change the result's dtype."""
    if schema.name in IDENTITY_OPERANDS and operand.type == "int":
        identity = IDENTITY_OPERANDS[schema.name]
        # An int that is not a literal can still be folded to one. Any other than the identity stays foldable.
        if operand.constant in (identity, None):
            return make_opaque(
                operand, f"torch.add({operand.code}, torch.Int(torch.eq({operand.code}, {identity})))", x
            )
    # The profiling executor folds a 0-d tensor that depends on no input, and then makes it a number.
    is_arithmetic = schema.name in IDENTITY_OPERANDS or schema.name == "aten::div"
    if is_arithmetic and operand.is_zero_dimensional and not (x.dtype == operand.dtype == _FLOAT32):
        return make_opaque(operand, "torch.rand(annotate(List[int], []))", x)
    return operand


def _parse_default(text: str) -> Expression:
    return build_literal(ast.literal_eval(ast.parse(text.strip(), mode="eval")))


def _select_scalar_overload(
    schema: OperatorSchema, values: list[Expression | None], result_dtype: DType | None
) -> OperatorSchema:
    """Return the overload of `schema` that treats the numbers in `values` as eager torch does.

    A number may be passed for a Tensor parameter, where the Scalar overload is equivalent.
    TorchScript converts a bool Scalar to an int, so a bool result requires the Tensor overload.
    """
    types = []
    for parameter, value in zip(schema.parameters, values, strict=True):
        kind = parameter.type.rstrip("?")
        if value and value.type in _NUMBERS and kind in ("Tensor", "Scalar") and not parameter.keyword_only:
            kind = "Tensor" if value.type == "bool" and result_dtype is _BOOL else "Scalar"
        types.append(kind)
    for other in (schema, *operators.get_overloads(schema.name).values()):
        same_writes = [p.is_written for p in other.parameters] == [p.is_written for p in schema.parameters]
        if (
            same_writes
            and [p.type.rstrip("?") for p in other.parameters] == types
            and "Tensor" in other.returns
        ):
            return other
    return schema


def _to_tensor(
    number: Expression, arguments: list[Expression | None], result_dtype: DType | None
) -> Expression:
    # Neither a Python number nor a tensor of the result's dtype promotes the result.
    dtype = _BOOL if number.type == "bool" else result_dtype
    if dtype is None or (dtype is _BOOL and number.type != "bool"):
        raise UntranslatableError(f"cannot pass the {number.type} {number.code} for a Tensor parameter")
    fill = _convert_argument(number, "Scalar").code
    # A tensor derived from another argument is not a constant, which libtorch would convert to a number.
    for argument in filter(None, arguments):
        if argument.type == "Tensor":
            return Expression(f"torch.new_full({argument.code}, [], {fill}, dtype={dtype.code})", "Tensor")
    return Expression(f"torch.scalar_tensor({fill}, dtype={dtype.code})", "Tensor")


def _convert_argument(value: Expression, declared: str) -> Expression:
    if value.type == "NoneType":
        return value
    declared = declared.removesuffix("?")
    if match := _LIST.fullmatch(declared):
        element, length = match.groups()
        elements = [value] * int(length or 1) if value.elements is None else value.elements
        return build_typed_list(
            _ELEMENT_TYPES.get(element, element), [_convert_argument(item, element) for item in elements]
        )
    if value.elements is not None:
        raise UntranslatableError(f"cannot pass a list for a parameter of type {declared}")
    if declared in ("Scalar", "int", "SymInt") and value.type == "bool":
        return build_cast(value, "int")
    return build_cast(value, declared) if declared in ("float", "bool") else value


def _build_custom_call(name: str, arguments: list[NodeArgument]) -> OperatorCall:
    """Build a call of the custom operator `name`. Its schema is unknown, so `arguments` are not converted."""
    texts = []
    for argument in arguments:
        if argument.by_keyword and not is_identifier(argument.name):
            raise UntranslatableError(f"invalid argument name {argument.name!r} of {name!r}")
        texts.append(f"{argument.name}=" * argument.by_keyword + _infer_list_type(argument.value).code)
    code = f"{_format_operator_name(name)}({', '.join(texts)})"
    return OperatorCall(code, custom_arguments=tuple(arguments))


def _infer_list_type(value: Expression) -> Expression:
    if not value.elements:
        # An empty list literal takes the type of the operator's parameter.
        return value if value.elements is None else Expression("[]", "list")
    elements = [_infer_list_type(element) for element in value.elements]
    has_none = any(element.type == "NoneType" for element in elements)
    return build_typed_list("Optional[Tensor]" if has_none else elements[0].type, elements)


def _format_operator_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        raise UntranslatableError(f"invalid operator name {name!r}")
    return f"ops.{name.replace('::', '.')}".replace("ops.aten.", "torch.")
