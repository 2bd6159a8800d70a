"""Typed TorchScript expressions. Archive text enters source only via `quote` and `NameGenerator`."""

import keyword
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from bridge.formats.export.program import UntranslatableError
from bridge.formats.source_writer import SourceWriter, quote
from bridge.formats.tensor_metadata import DType

# Names that the generated code relies on, and words that TorchScript reserves beyond Python's.
_RESERVED = frozenset(keyword.kwlist) | {
    *("self", "torch", "ops", "annotate", "unchecked_cast", "uninitialized", "isinstance", "getattr"),
    *("range", "inf", "nan", "infj", "nanj", "fork", "awaitable", "CONSTANTS", "Ellipsis", "NoneType"),
}


class Expression(NamedTuple):
    """A TorchScript expression and its static properties."""

    code: str
    type: str
    constant: Any = None
    dtype: DType | None = None
    bases: frozenset[str] = frozenset()  # The variables whose memory it may share.
    elements: tuple[Expression, ...] | None = None  # A list's type and code depend on its use.
    is_zero_dimensional: bool = False  # Set for the tensors that operators return.


def is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier() and name not in _RESERVED and not name.startswith("__")


def build_literal(constant: Any) -> Expression:
    match constant:
        case None:
            return Expression("None", "NoneType")
        case bool():
            return Expression(str(constant), "bool", constant)
        case int() if -(2**63) <= constant < 2**63:
            return Expression(str(constant), "int", constant)
        case float() if constant == 0 and math.copysign(1, constant) < 0:
            # libtorch merges the constants 0.0 and -0.0. It never folds `rand`, which here has no elements.
            return Expression("torch.neg(torch.Float(torch.sum(torch.rand([0]))))", "float", constant)
        case float():
            return Expression(repr(constant), "float", constant)
        case complex():
            parts = build_literal(constant.real), build_literal(constant.imag)
            return build_call("Complex", "complex", *parts)._replace(constant=constant)
        case str():
            return Expression(quote(constant), "str", constant)
        case list() | tuple():
            return build_list([build_literal(element) for element in constant])
    raise UntranslatableError(f"unsupported constant {constant!r}")


def make_opaque(value: Expression, unreachable_code: str, tensor: Expression) -> Expression:
    """Wrap `value` in a conditional that libtorch cannot fold unless `tensor` is constant."""
    code = f"({unreachable_code} if torch.lt(torch.numel({tensor.code}), 0) else {value.code})"
    return value._replace(code=code)


def build_list(elements: Sequence[Expression]) -> Expression:
    return Expression("", "list", bases=merge_bases(elements), elements=tuple(elements))


def build_typed_list(element_type: str, elements: Sequence[Expression]) -> Expression:
    annotation = f"List[{element_type}]"
    code = f"[{join_code(elements)}]"
    if not elements or any(element.type != element_type for element in elements):
        code = f"annotate({annotation}, {code})"
    return Expression(code, annotation, bases=merge_bases(elements))


def merge_bases(values: Sequence[Expression]) -> frozenset[str]:
    return frozenset().union(*(value.bases for value in values))


def join_code(values: Sequence[Expression]) -> str:
    return ", ".join(value.code for value in values)


def build_call(name: str, result_type: str, *arguments: Expression | int) -> Expression:
    """Build a call of `aten::name` on `arguments`."""
    values = [
        argument if isinstance(argument, Expression) else build_literal(argument) for argument in arguments
    ]
    return Expression(f"torch.{name}({join_code(values)})", result_type)


def build_cast(value: Expression, number_type: str) -> Expression:
    if value.type == number_type:
        return value
    if isinstance(value.constant, int):
        return build_literal({"int": int, "float": float, "bool": bool}[number_type](value.constant))
    return build_call(number_type.capitalize(), number_type, value)


class NameGenerator:
    """A generator of unique, valid identifiers."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def generate(self, name_hint: str) -> str:
        stem = (
            name_hint
            if is_identifier(name_hint)
            else re.sub(r"\W", "_", name_hint, flags=re.ASCII).strip("_") + "_"
        )
        stem = stem if stem[0].isalpha() or stem == name_hint != "_" else f"v{stem}"
        name = stem
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 0
        return name


class MethodWriter(SourceWriter):
    """A writer of the source of one method."""

    def __init__(self) -> None:
        super().__init__(depth=2)
        self.names = NameGenerator()
        self._parameters: list[str] = []

    def add_parameter(self, name_hint: str, annotation: str) -> Expression:
        # libtorch saves a conversion as a call of one of these names, which a parameter would shadow.
        name = self.names.generate(
            f"{name_hint}_" if name_hint in ("bool", "int", "float", "str") else name_hint
        )
        self._parameters.append(f"{name}: {annotation}")
        return Expression(name, annotation, bases=frozenset([name]))

    def assign_variable(self, name_hint: str, value: Expression) -> Expression:
        name = self.names.generate(name_hint)
        self.write_line(f"{name} = {value.code}")
        return value._replace(code=name, bases=value.bases or frozenset([name]))

    def write_check(
        self, condition: Expression, *message: str | Expression, error: str = "ValueError"
    ) -> None:
        parts = [part if isinstance(part, Expression) else build_literal(part) for part in message]
        text = (
            build_call("format", "str", build_literal("{}" * len(parts)), *parts)
            if len(parts) > 1
            else parts[0]
        )
        with self.open_block(f"if torch.__not__({condition.code})"):
            self.write_line(f'ops.prim.RaiseException({text.code}, "builtins.{error}")')

    def render_source(self, name: str, owner: str, result: Expression) -> str:
        parameters = ",\n    ".join([f"self: {owner}", *self._parameters])
        header = f"  def {name}({parameters}) -> {result.type}:"
        return f"{header}\n{self.to_source()}    return {result.code}\n"
