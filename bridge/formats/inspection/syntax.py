"""Detection of source that torch writes but libtorch cannot compile.

The source is scanned token by token, since Python's parser accepts a different language.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from bridge.formats import operators
from bridge.formats.limits import MAX_DEPTH
from bridge.formats.torchscript import KEYWORDS, STRING_LITERAL

_TOKEN = re.compile(
    r'(?<=^  __annotations__\[)(?P<quoted_name>"[^"\\\n]*+(?!"\] = ))'
    rf"|(?P<string>{STRING_LITERAL})"
    r"|#.*"
    r"|(?P<definition>^ *+def (?!:))"
    rf"|(?P<reserved>(?<=\.)(?:{KEYWORDS})\b|(?<=^  )(?:{KEYWORDS})(?= : )"
    r"|(?<=^    )(?:NoneType|Ellipsis)(?=: ))"
    r"|(?<=^    )(?P<shadowing>torch): "
    r"|(?P<call>(?<![\w.])(?:torch|ops\.(?P<namespace>\w+))\.(?P<operator>\w+)\()"
    r"|(?<=[ (])(?P<keyword>[A-Za-z_]\w*+)=(?!=)"
    r"|(?P<non_ascii>[^\0-\x7f]++)"
    r"|(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<comma>,(?! ?\)))",
    re.MULTILINE | re.ASCII,
)
# The escapes of libtorch's parseStringLiteral. Its printer also writes \r, and invalid octal for non-ASCII.
_VALID_STRING = re.compile(r""""(?:[^"\\]|\\[\\'"abfntv]|\\[0-3][0-7]{2})*+\"""")
_RENAME_HINT = "Change it in the model's source and save the model again."


@dataclass
class _OpenCall:
    name: str
    positional_count: int = 1
    has_keywords: bool = False


def find_compile_errors(source: str) -> Iterator[tuple[str, str, int]]:
    """Yield the obstacle kind, the message and the offset in `source` of each error."""
    # An entry for each open bracket: None unless it starts the arguments of an operator.
    brackets: deque[_OpenCall | None] = deque(maxlen=MAX_DEPTH)
    is_torch_shadowed = False
    for token in _TOKEN.finditer(source):
        call = brackets[-1] if brackets else None
        syntax_error = argument_error = None
        match token.lastgroup:
            case "open":
                brackets.append(None)
            case "call":
                brackets.append(_OpenCall(f"{token['namespace'] or 'aten'}::{token['operator']}"))
                if is_torch_shadowed and not token["namespace"]:
                    syntax_error = "an argument named 'torch', which shadows the operators"
            case "comma" if call and not call.has_keywords:
                call.positional_count += 1
            case "keyword" if call:
                if not call.has_keywords:
                    call.positional_count -= 1
                call.has_keywords = True
                if not operators.accepts_keyword(call.name, token["keyword"]):
                    argument_error = f"the argument {token['keyword'][:100]!r} to {call.name}"
            case "close" if brackets:
                brackets.pop()
                is_empty = source[token.start() - 1] == "("
                if call and not is_empty and not operators.accepts_count(call.name, call.positional_count):
                    argument_error = f"{call.positional_count} positional arguments to {call.name}"
            case "definition" | "shadowing":
                is_torch_shadowed = token.lastgroup == "shadowing"
            case _:
                syntax_error = _describe_invalid_token(token)
        if syntax_error:
            message = f"libtorch cannot compile the code, which has {syntax_error}. {_RENAME_HINT}"
            yield "syntax", message, token.start()
        if argument_error:
            message = f"It passes {argument_error}, which {operators.LIBTORCH} does not accept."
            yield (
                "operator",
                f"{message} Save the model with torch {operators.LIBTORCH_VERSION}.",
                token.start(),
            )


def _describe_invalid_token(token: re.Match[str]) -> str | None:
    match token.lastgroup:
        case "string" if not _VALID_STRING.fullmatch(token[0]):
            return "a name or string with an unsupported escape sequence, a quote or a line break"
        case "quoted_name":
            return "an attribute name with a quote, backslash or line break"
        case "reserved":
            return f"the keyword {token[0]!r} as a name"
        case "non_ascii":
            return "a non-ASCII identifier"
    return None
