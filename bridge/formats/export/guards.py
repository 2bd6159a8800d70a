"""Runtime checks of the inputs against the export's constraints, which the graph itself omits."""

import ast
import math
import re
from typing import Any, NamedTuple

from bridge.formats.export import symbolic
from bridge.formats.export.expressions import Expression, MethodWriter, build_call, build_literal
from bridge.formats.export.program import (
    STRIDED,
    Json,
    Program,
    UntranslatableError,
    get_export_dtype,
    unpack_union,
)
from bridge.formats.export.pytrees import Pytree, describe_path
from bridge.formats.tensor_metadata import DTYPES

_DTYPE_NAMES = " ".join(DTYPES)
_EXPECTED_PREFIX = ", but the model was exported for "


class InputLeaf(NamedTuple):
    """A leaf of an argument."""

    path: tuple[Any, ...]
    argument: Json
    value: Expression


class _Size(NamedTuple):
    expression: ast.expr
    value: Expression
    display_name: str  # As in `x.shape[0]`.
    message_prefix: tuple[str | Expression, ...]  # The prefix of its error messages.


def describe_inputs(program: Program, leaves: list[tuple[tuple[Any, ...], Json]]) -> dict[str, str]:
    """Return the display text of each input's constraint and symbol's range, such as `float32[s0, 3]`."""
    descriptions = {}
    used: set[str] = set()
    for path, argument in leaves:
        tag, content = unpack_union(argument)
        if tag == "as_tensor":
            meta = program.graph["tensor_values"][content["name"]]
            shape = [symbolic.parse_size(size) for size in meta["sizes"]]
            text = f"{get_export_dtype(meta['dtype']).name}[{', '.join(map(ast.unparse, shape))}]"
        elif tag == "as_sym_int":
            shape = [symbolic.parse_size(program.graph["sym_int_values"][content["as_name"]])]
            text = f"int {ast.unparse(shape[0])}"
        else:
            shape, text = [], f"fixed at {None if tag == 'as_none' else content!r}"
        descriptions[_format_path(path)] = text
        used.update(*map(symbolic.find_symbols, shape))
    for name in sorted(used):
        low, high = _get_bounds(program.ranges.get(name, {}))
        limits = [f"at least {low}"] * (low is not None) + [f"at most {high}"] * (high is not None)
        descriptions[name] = " and ".join(limits) or "any size"
    return descriptions


def _format_path(path: tuple[Any, ...]) -> str:
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])


def _get_bounds(constraint: Json) -> tuple[int | None, int | None]:
    # Export assumes that sizes are at least 2, and torch still accepts 0 and 1.
    low = constraint.get("min_val")
    return low if low is not None and low > 2 else None, constraint.get("max_val")


class GuardWriter:
    def __init__(self, program: Program, arguments: dict[str, Pytree], function: MethodWriter) -> None:
        self._program = program
        self._arguments = arguments
        self._function = function
        self._inputs: dict[tuple[Any, ...], Expression] = {}
        self._symbols: dict[str, Expression] = {}
        self._display_names: dict[str, str] = {}

    def write_checks(self, inputs: list[InputLeaf]) -> None:
        self._inputs = {leaf.path: leaf.value for leaf in inputs}
        sizes = [size for leaf in inputs for size in self._check_input(leaf)]
        # Bare symbols come first, so that sizes derived from them are checked and not solved.
        for size in sorted(sizes, key=lambda size: not isinstance(size.expression, ast.Name)):
            self._check_size(size)
        for guard in map(symbolic.parse_expression, self._program.guards):
            text = re.sub(r"\bL\['(\w+)'\]", r"\1", ast.unparse(guard))
            self._function.write_check(
                symbolic.translate_expression(guard, self._resolve_node),
                f"the model was exported for inputs where {text}",
            )

    def _check_input(self, leaf: InputLeaf) -> list[_Size]:
        description, value = describe_path(leaf.path), leaf.value
        tag, content = unpack_union(leaf.argument)
        if tag == "as_tensor":
            return self._check_tensor(leaf, self._program.graph["tensor_values"][content["name"]])
        if tag == "as_sym_int":
            expression = symbolic.parse_size(self._program.graph["sym_int_values"][content["as_name"]])
            return [_Size(expression, value, _format_path(leaf.path), (f"{description} is ", value))]
        if tag not in ("as_int", "as_float", "as_bool", "as_string", "as_none"):
            raise UntranslatableError(f"{description} has the unsupported kind {tag!r}")
        if tag != "as_none":
            fixed = float(content) if tag == "as_float" else content
            is_nan = tag == "as_float" and math.isnan(fixed)
            is_equal = (
                build_call("isnan", "bool", value)
                if is_nan
                else build_call("eq", "bool", value, build_literal(fixed))
            )
            self._function.write_check(
                is_equal, f"{description} is ", value, f"{_EXPECTED_PREFIX}{fixed!r} only"
            )
        return []

    def _check_tensor(self, leaf: InputLeaf, meta: Json) -> list[_Size]:
        description, tensor = describe_path(leaf.path), leaf.value
        if meta["layout"] != STRIDED:
            raise UntranslatableError(f"{description} is a sparse tensor. Export the model with dense inputs")
        dtype = get_export_dtype(meta["dtype"])
        code = Expression(f"ops.prim.dtype({tensor.code})", "int")
        name = Expression(f'torch.split("{_DTYPE_NAMES}", " ")[{code.code}]', "str")
        self._function.write_check(
            build_call("eq", "bool", code, dtype.code),
            *(f"{description} is ", name, f"{_EXPECTED_PREFIX}{dtype.name}. Convert it to {dtype.name}."),
            error="TypeError",
        )
        shape = [symbolic.parse_size(size) for size in meta["sizes"]]
        self._function.write_check(
            build_call("eq", "bool", build_call("dim", "int", tensor), len(shape)),
            *(f"{description} has shape ", build_call("size", "list", tensor)),
            f"{_EXPECTED_PREFIX}{len(shape)} dimensions: [{', '.join(map(ast.unparse, shape))}]",
        )
        sizes = []
        for axis, expression in enumerate(shape):
            size = build_call("size", "int", tensor, axis)
            message_prefix = (f"{description} has size ", size, f" in dimension {axis}")
            sizes.append(_Size(expression, size, f"{_format_path(leaf.path)}.shape[{axis}]", message_prefix))
        return sizes

    def _check_size(self, size: _Size) -> None:
        expression = size.expression
        unknown = symbolic.find_symbols(expression) - self._symbols.keys()
        coefficients = (
            symbolic.get_linear_coefficients(expression)
            if len(symbolic.find_symbols(expression)) == 1
            else None
        )
        if unknown and not (coefficients and coefficients[0]):
            return  # As in torch, this is left to the program's guards.
        if unknown and coefficients:
            self._define_symbol(unknown.pop(), size, *coefficients)
        elif isinstance(expression, ast.Constant):
            self._write_comparison(size, "eq", build_literal(expression.value), f"{expression.value!r}")
        else:
            expected = symbolic.translate_expression(expression, self._resolve_node)
            text = re.sub(
                r"\w+", lambda word: self._display_names.get(word[0], word[0]), ast.unparse(expression)
            )
            self._write_comparison(size, "eq", expected, f"{text}, which is ", expected)

    def _define_symbol(self, symbol: str, size: _Size, factor: int, offset: int) -> None:
        """Solve `size` = `factor * symbol + offset` for `symbol`, and write the checks of its range."""
        value, self._display_names[symbol] = size.value, size.display_name
        if (factor, offset) != (1, 0):
            value = build_call("floordiv", "int", build_call("sub", "int", value, offset), factor)
            self._display_names[symbol] = f"({size.display_name} - {offset}) // {factor}"
            reconstructed = build_call("add", "int", build_call("mul", "int", value, factor), offset)
            self._write_comparison(size, "eq", reconstructed, f"sizes of the form {factor} * n + {offset}")
        self._symbols[symbol] = value
        bounds = _get_bounds(self._program.ranges.get(symbol, {}))
        for bound, is_lower in zip(bounds, (factor > 0, factor < 0), strict=True):
            if bound is not None and abs(limit := factor * bound + offset) < 2**63:
                comparison, phrase = ("ge", "at least") if is_lower else ("le", "at most")
                self._write_comparison(size, comparison, build_literal(limit), f"{phrase} {limit}")

    def _write_comparison(
        self, size: _Size, comparison: str, other: Expression, *expected: str | Expression
    ) -> None:
        self._function.write_check(
            build_call(comparison, "bool", size.value, other),
            *size.message_prefix,
            _EXPECTED_PREFIX,
            *expected,
        )

    def _resolve_node(self, node: ast.expr) -> Expression | None:
        match node:
            case ast.Name(name):
                return self._symbols.get(name)
            case ast.Subscript(
                ast.Call(ast.Attribute(owner, "size" | "stride" as name)), ast.Constant(int(axis))
            ):
                tensor = self._resolve_node(owner)
                return tensor and build_call(name, "int", tensor, axis)
            case ast.Call(ast.Attribute(owner, "storage_offset" | "dim" | "numel" as name), []):
                tensor = self._resolve_node(owner)
                return tensor and build_call(name, "int", tensor)
        path = _parse_source_path(node)
        return self._find_input(path) if path else None

    def _find_input(self, path: tuple[Any, ...]) -> Expression | None:
        """Return the input that a guard refers to as `L[path[0]][path[1]]...`, or None."""
        if path[0] not in self._arguments and len(path) > 1:
            # It is part of *args or **kwargs, or the guard indexes the flattened leaves.
            if path[0] == "flat_args":
                return list(self._inputs.values())[int(path[1])]
            path = (f"{path[0]}_{path[1]}" if isinstance(path[1], int) else path[1], *path[2:])
        keys, tree = [], Pytree("dict", "", self._arguments)
        for key in path:
            keys.append(list(tree.children)[key] if tree.kind == "record" and isinstance(key, int) else key)
            if keys[-1] not in tree.children:
                return None
            tree = tree.children[keys[-1]]
        return self._inputs.get(tuple(keys))


def _parse_source_path(node: ast.expr) -> tuple[Any, ...] | None:
    match node:
        case ast.Name("L"):
            return ()
        case ast.Subscript(owner, ast.Constant(key)) | ast.Attribute(owner, key):
            path = _parse_source_path(owner)
            return None if path is None else (*path, key)
    return None
