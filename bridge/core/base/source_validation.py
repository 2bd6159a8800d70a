"""Validation of user TorchScript source, because libtorch's compiler has no recursion limit."""

import ast
import textwrap

from bridge.core.base.conversion_error import describe_value
from bridge.errors import BridgeTypeError, CompileError, LimitError

MAX_SOURCE_DEPTH = 500


def validate_source(source: object) -> str:
    """Return `source` dedented. Raise an error if it is invalid Python or nested too deeply."""
    if not isinstance(source, str):
        raise BridgeTypeError(f"expected TorchScript source as a str, got {describe_value(source)}")
    text = textwrap.dedent(source.replace("\r\n", "\n"))
    depth_error = LimitError(f"source nests expressions and blocks more than {MAX_SOURCE_DEPTH} deep")
    try:
        level: list[ast.AST] = [ast.parse(text)]
    except SyntaxError as error:
        raise CompileError(
            f"{error.msg}, in line {error.lineno}: {(error.text or '').strip()[:200]}"
        ) from None
    except ValueError as error:
        raise CompileError(str(error)) from None
    except RecursionError, MemoryError:
        raise depth_error from None
    for _ in range(MAX_SOURCE_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise depth_error
    return text
