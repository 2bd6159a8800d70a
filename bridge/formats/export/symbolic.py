"""Symbolic size arithmetic in graph nodes, shapes and guards, with Python semantics."""

import ast
from collections.abc import Callable
from functools import reduce

from bridge.errors import LimitError
from bridge.formats.export.expressions import Expression, build_call, build_cast, build_literal
from bridge.formats.export.program import Json, UntranslatableError, unpack_union
from bridge.formats.limits import MAX_EXPRESSION_LENGTH
from bridge.formats.tensor_metadata import DTYPES

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Not: "not",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_SYMPY_OPERATORS: dict[str, ast.operator] = {
    "Add": ast.Add(),
    "Mul": ast.Mult(),
    "FloorDiv": ast.FloorDiv(),
    "CleanDiv": ast.FloorDiv(),
    "Mod": ast.Mod(),
    "PythonMod": ast.Mod(),
    "Pow": ast.Pow(),
    "PowByNatural": ast.Pow(),
}


def build_operation(function: str, operands: list[Expression]) -> Expression:
    """Build the call of `function`, such as `_operator.add` or `torch.sym_max`, on the numbers `operands`."""
    name = function.rpartition(".")[2].removeprefix("_").removeprefix("sym_")
    match name, operands:
        case "not", [operand]:
            return build_call("__not__", "bool", build_cast(operand, "bool"))
        case "ite", [condition, then, otherwise]:
            return Expression(
                f"({then.code} if {condition.code} else {build_cast(otherwise, then.type).code})", then.type
            )
        case "and_" | "or_" | "xor", [left, right]:
            kind = "bool" if left.type == right.type == "bool" else "int"
            return build_call(
                f"__{name.rstrip('_')}__", kind, build_cast(left, kind), build_cast(right, kind)
            )
        case "eq" | "ne", [left, right] if left.type == right.type:
            return build_call(name, "bool", left, right)
        case "sum", [Expression(elements=tuple(terms))]:
            return reduce(lambda total, term: build_operation("add", [total, term]), terms, build_literal(0))
    kind = "float" if any(operand.type == "float" for operand in operands) else "int"
    match name, [build_cast(operand, kind) for operand in operands]:
        case "eq" | "ne" | "lt" | "le" | "gt" | "ge", [left, right]:
            return build_call(name, "bool", left, right)
        case "add" | "sub" | "mul" | "floordiv", [left, right]:
            return build_call(name, kind, left, right)
        case "lshift" | "rshift", [left, right]:
            return build_call(f"__{name}__", kind, left, right)
        case "truediv", [left, right]:
            # libtorch's peephole pass would replace `n / 1` with the int `n`.
            return build_call("div", "float", build_cast(left, "float"), right)
        case "mod", [left, right] if kind == "int" and (right.constant or 0) <= 0:
            # The interpreter's remainder kills the process if it divides by zero. A tensor's raises.
            return build_cast(build_call("remainder", "Tensor", _to_long_tensor(left), right), "int")
        case "mod", [left, right]:
            return build_call("remainder", kind, left, right)
        case "pow", [left, right] if kind == "int":
            # The interpreter's power is a float, which would lose digits.
            return build_cast(build_call("pow", "Tensor", _to_long_tensor(left), right), "int")
        case "pow", [left, right]:
            return build_call("pow", kind, left, right)
        case "max" | "min", [_, _, *_] as numbers:
            return reduce(
                lambda left, right: Expression(f"ops.prim.{name}({left.code}, {right.code})", kind), numbers
            )
        case "neg", [operand]:
            return build_call("neg", kind, operand)
        case "abs", [operand]:
            return Expression(f"ops.prim.abs({operand.code})", kind)
        case "pos", [operand]:
            return operand
        case "int" | "trunc", [operand]:
            return build_cast(operand, "int")
        case "float", [operand]:
            return build_cast(operand, "float")
        case "floor" | "ceil" | "round", [operand]:
            return operand if kind == "int" else build_call("Int", "int", build_call(name, "float", operand))
        case "sqrt", [operand]:
            return build_call("sqrt", "float", operand)
    raise UntranslatableError(f"unsupported function {function!r} in a size expression")


def _to_long_tensor(number: Expression) -> Expression:
    return Expression(f"torch.scalar_tensor({number.code}, dtype={DTYPES['int64'].code})", "Tensor")


def parse_expression(text: str) -> ast.expr:
    """Parse `text` without executing it. Only `translate_expression` generates code from the result."""
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise LimitError(
            f"a size expression has {len(text):,} characters; the limit is {MAX_EXPRESSION_LENGTH:,}"
        )
    try:
        return ast.parse(text, mode="eval").body
    except MemoryError as error:  # The parser raises it on excessive nesting.
        raise RecursionError from error


def parse_size(size: Json) -> ast.expr:
    """Return the AST of the tensor size `size`, a number or the `srepr` of a SymPy expression."""
    tag, content = unpack_union(size)
    return (
        ast.Constant(int(content)) if tag == "as_int" else _from_sympy(parse_expression(content["expr_str"]))
    )


def _from_sympy(node: ast.expr) -> ast.expr:
    match node:
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return ast.Name(name)
        case ast.Call(ast.Name("Integer"), [number]):
            return ast.Constant(int(ast.literal_eval(number)))
        case ast.Call(ast.Name(name), operands) if name in _SYMPY_OPERATORS:
            operator = _SYMPY_OPERATORS[name]
            return reduce(lambda left, right: ast.BinOp(left, operator, right), map(_from_sympy, operands))
        case ast.Call(ast.Name(name), operands):
            return ast.Call(ast.Name(name.lower()), [_from_sympy(operand) for operand in operands], [])
    return node


def find_symbols(expression: ast.expr) -> set[str]:
    functions = {node.func for node in ast.walk(expression) if isinstance(node, ast.Call)}
    return {node.id for node in ast.walk(expression) if isinstance(node, ast.Name) and node not in functions}


def get_linear_coefficients(expression: ast.expr) -> tuple[int, int] | None:
    """Return `(a, b)` if the single-symbol `expression` is `a * symbol + b`, otherwise None."""
    match expression:
        case ast.Name():
            return 1, 0
        case ast.Constant(int(number)):
            return 0, number
        case ast.BinOp(left, operator, right):
            match get_linear_coefficients(left), operator, get_linear_coefficients(right):
                case (a, b), ast.Add(), (c, d):
                    return a + c, b + d
                case (a, b), ast.Mult(), (c, d) if not (a and c):
                    return a * d + c * b, b * d
    return None


def translate_expression(expression: ast.expr, lookup: Callable[[ast.expr], Expression | None]) -> Expression:
    """Generate code for `expression`. `lookup` resolves the subexpressions that refer to inputs."""

    def visit(node: ast.expr) -> Expression:
        if found := lookup(node):
            return found
        match node:
            case ast.Constant(int(constant)) if abs(constant) >= 2**62:
                # It denotes the open end of a slice, and sums with it would overflow.
                return build_literal(float(constant))
            case ast.Constant(int() | float() | str() as constant):
                return build_literal(constant)
            case ast.Attribute(ast.Name("math"), "inf"):
                return build_literal(float("inf"))
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return build_operation(
                    _OPERATORS.get(type(operator), ast.unparse(node)), [visit(left), visit(right)]
                )
            case ast.Compare(left, [first, *others], [middle, *rest]):
                return visit(
                    ast.BoolOp(
                        ast.And(), [ast.Compare(left, [first], [middle]), ast.Compare(middle, others, rest)]
                    )
                )
            case ast.UnaryOp(operator, operand):
                return build_operation(_OPERATORS.get(type(operator), ast.unparse(node)), [visit(operand)])
            case ast.BoolOp(operator, operands):
                word = " and " if isinstance(operator, ast.And) else " or "
                return Expression(
                    f"({word.join(build_cast(visit(operand), 'bool').code for operand in operands)})", "bool"
                )
            case ast.IfExp(condition, then, otherwise):
                return build_operation("ite", [visit(condition), visit(then), visit(otherwise)])
            case ast.Call(function, operands, []):
                return build_operation(ast.unparse(function), [visit(operand) for operand in operands])
        raise UntranslatableError(f"unsupported expression {ast.unparse(node)!r} in an input guard")

    return visit(expression)
