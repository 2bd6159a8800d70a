"""Parsing of type annotations. libtorch's parser cannot resolve class names and ignores trailing text."""

import ast
from collections.abc import Callable, Sequence
from itertools import accumulate

from bridge.core.base.native_calls import build_vector
from bridge.core.codecs import factory
from bridge.core.codecs.codec import get_annotation
from bridge.errors import BridgeError, CompileError, LimitError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.strings import to_native_string
from bridge.runtime.threads import guarded

MAX_ANNOTATION_LENGTH = 20_000


def parse_annotation(
    annotation: str, resolve_name: Callable[[str], Native | None] = lambda name: None
) -> Native:
    """Parse `annotation` and return an owned TypePtr.

    `resolve_name` returns the TypePtr for the name of a class, enum, interface or named tuple, or None.
    """
    _check_size_limits(annotation)
    try:
        return _build_type(ast.parse(annotation.strip(), mode="eval").body, resolve_name)
    except (SyntaxError, ValueError, RecursionError, MemoryError, BridgeError) as error:
        reason = (error.msg if isinstance(error, SyntaxError) else str(error)).partition("\n")[0].rstrip(":")
        raise CompileError(
            f"invalid annotation {annotation!r} ({reason}): expected a type such as 'Dict[str, List[int]]'"
        ) from error.__cause__


@guarded
def _build_type(node: ast.expr, resolve_name: Callable[[str], Native | None]) -> Native:
    text = ast.unparse(node)
    if (named_type := resolve_name(text)) is not None:
        return named_type
    if not any(
        resolve_name(ast.unparse(child)) is not None
        for child in ast.walk(node)
        if isinstance(child, ast.expr)
    ):
        return _parse_builtin(text)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return compose_type(
            "Union", [_build_type(node.left, resolve_name), _build_type(node.right, resolve_name)]
        )
    if not isinstance(node, ast.Subscript):
        return _parse_builtin(text)
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return compose_type(ast.unparse(node.value), [_build_type(part, resolve_name) for part in parts])


def compose_type(kind: str, parts: Sequence[Native]) -> Native:
    """Return an owned TypePtr for `kind[parts]`."""
    _check_size_limits(f"{kind}[{', '.join(map(get_annotation, parts))}]")
    vector = build_vector(J.TypeVector(), parts)
    if kind == "Union":
        if len(parts) < 2:
            raise CompileError(f"invalid Union: expected at least 2 types, got {len(parts)}")
        return own(J.TypePtr(own(J.UnionType.create(vector))))
    # The parser checks the number of parts.
    template = _parse_builtin(f"{kind}[{', '.join(['int'] * len(parts)) or '()'}]")
    return own(template.get().createWithContained(vector))


def _parse_builtin(text: str) -> Native:
    return own(own(J.ScriptTypeParser()).parseType(to_native_string(text)))


def _check_size_limits(annotation: str) -> None:
    if len(annotation) > MAX_ANNOTATION_LENGTH:
        raise LimitError(
            f"annotation length {len(annotation):,} exceeds the limit of {MAX_ANNOTATION_LENGTH:,} characters"
        )
    # libtorch's parser recurses without a limit.
    if max(accumulate((c in "[(") - (c in "])") for c in annotation), default=0) > factory.MAX_DEPTH:
        raise LimitError(f"annotation exceeds the nesting limit of {factory.MAX_DEPTH} levels")
