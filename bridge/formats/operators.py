"""The runtime's operator schemas, available without a JVM. scripts/list_operators.py writes the table."""

import re
from bisect import bisect_left
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

LIBTORCH_VERSION = "2.10"
LIBTORCH = f"libtorch {LIBTORCH_VERSION}"
NEWEST_FORMAT = 10  # Of TorchScript archives. It increases when an operator's semantics change.
TABLE = Path(__file__).with_name("operators.txt")

_SCHEMA = re.compile(
    r"(?P<name>[\w:]+)(?:\.(?P<overload>\w+))?\((?P<parameters>.*?)\) -> (?P<returns>[^*].*)"
)
# One comma-separated item. Commas inside brackets or quotes do not separate.
_ITEM = re.compile(r'(?:"(?:[^"\\]|\\.)*"|\((?:[^()]|\([^()]*\))*\)|\[[^\]]*\]|[^,])+')
_ALIAS = re.compile(r"(?<=Tensor)\([^)]*\)|(?<=\])\([^)]*\)")


class OperatorParameter(NamedTuple):
    name: str
    type: str
    default: str | None
    keyword_only: bool
    is_aliased: bool
    is_written: bool


class OperatorSchema(NamedTuple):
    name: str
    overload: str
    parameters: tuple[OperatorParameter, ...]
    returns: str

    @property
    def returns_alias(self) -> bool:
        return bool(_ALIAS.search(self.returns))


@cache
def _read_table() -> list[str]:
    return TABLE.read_text(encoding="utf-8").splitlines()


def _find_lines(prefix: str) -> list[str]:
    lines = _read_table()
    return lines[bisect_left(lines, prefix) : bisect_left(lines, prefix + "\x7f")]


def is_builtin_namespace(name: str) -> bool:
    """Return whether libtorch itself registers operators in the namespace of the operator `name`."""
    return bool(_find_lines(name.partition("::")[0] + "::"))


def has_operator(name: str) -> bool:
    return bool(_find_lines(f"{name}(") or _find_lines(f"{name}."))


def has_class(name: str) -> bool:
    """Return whether an operator takes or returns the C++ class `name`, such as `rnn.CellParamsBase`."""
    return name in _get_class_names()


@cache
def _get_class_names() -> frozenset[str]:
    return frozenset(re.findall(r"torch\.classes\.(\w+\.\w+)", "\n".join(_read_table())))


def accepts_keyword(name: str, keyword: str) -> bool:
    """Return False if the operator `name` exists and no overload has the parameter `keyword`."""
    return not has_operator(name) or any(
        parameter.name == keyword
        for schema in get_overloads(name).values()
        for parameter in schema.parameters
    )


@lru_cache(maxsize=4096)
def accepts_count(name: str, positional_count: int) -> bool:
    """Return False if the operator `name` exists and all of its overloads take fewer positional arguments."""
    lines = _find_lines(f"{name}(") + _find_lines(f"{name}.")
    if not lines or any("...)" in line for line in lines):
        return True
    for schema in get_overloads(name).values():
        types = [parameter.type for parameter in schema.parameters if not parameter.keyword_only]
        # A final list can be passed as separate arguments.
        if positional_count <= len(types) or (types and types[-1].endswith("[]")):
            return True
    return False


@cache
def get_overloads(name: str) -> dict[str, OperatorSchema]:
    schemas = map(parse_schema, _find_lines(f"{name}(") + _find_lines(f"{name}."))
    return {schema.overload: schema for schema in schemas}


def parse_schema(text: str) -> OperatorSchema:
    match = _SCHEMA.fullmatch(text)
    if not match:
        raise ValueError(f"invalid operator schema {text!r}")
    parameters = []
    keyword_only = False
    for item in map(str.strip, _ITEM.findall(match["parameters"])):
        if item in ("*", "..."):
            keyword_only = True
            continue
        declaration, equals, default = item.partition("=")
        annotated, _, name = declaration.rpartition(" ")
        base_type = _ALIAS.sub("", annotated)
        parameters.append(
            OperatorParameter(
                name,
                base_type,
                default if equals else None,
                keyword_only,
                base_type != annotated,
                "!" in annotated,
            )
        )
    return OperatorSchema(match["name"], match["overload"] or "", tuple(parameters), match["returns"])
