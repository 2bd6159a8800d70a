"""A parser for the declarations in TorchScript source.

It matches lines as libtorch prints them. `ast` would reject some files, such as those with long `elif`
chains, and would also parse the method bodies, which are not needed.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

_DECLARATION = re.compile(
    r"^class (?P<class>\w+)(?:\((?P<base>\w+)\))?:$"
    r"|^def (?P<function>\w+)"
    r"|^  def (?P<method>\w+)\((?P<parameters>(?:.*,\n    )*+.*)\) -> (?P<returns>[^>\n]*):$"
    r"|^  __(?P<role>parameters|buffers|forward_hooks|forward_pre_hooks)__ = \[(?P<names>.*)\]$"
    r'|^  (?:(?P<attribute>\w+) :|__annotations__\["(?P<quoted>.*)"\] =) (?P<type>.*)$'
    r"|^  (?P<member>[^\W_]\w*) = (?P<value>.*)$",
    re.MULTILINE,
)
_TYPE_TOKEN = re.compile(r"[\w.]+|[\[\]]")
_SCHEMA_TYPE_FORMATS = {
    "List": "{inner}[]",
    "Optional": "{inner}?",
    "Tuple": "({inner})",
    "None": "NoneType",
    "number": "Scalar",
}


class ArgumentDeclaration(NamedTuple):
    name: str
    type: str
    default: str | None


class MethodDeclaration(NamedTuple):
    name: str
    arguments: list[ArgumentDeclaration]
    returns: str


class ClassSource:
    def __init__(self, name: str, base: str | None) -> None:
        self.name = name
        self.base = base
        self.attributes: dict[str, str] = {}
        self.methods: list[MethodDeclaration] = []
        self.lists: dict[str, list[str]] = {}  # "parameters", "buffers" and the names of hooks.


def read_classes(sources: Mapping[str, str]) -> dict[str, ClassSource]:
    classes = {}
    for file, source in sources.items():
        package = file.removeprefix("code/").removesuffix(".py").replace("/", ".")
        current = None
        for match in _DECLARATION.finditer(source):
            if match["class"]:
                name = f"{package}.{match['class']}"
                current = classes[name] = ClassSource(name, match["base"])
            elif match["function"] or current is None:
                current = None
            elif match["method"]:
                arguments = [_parse_argument(text) for text in match["parameters"].split(",\n    ")[1:]]
                hooks = current.lists.get("forward_hooks", []) + current.lists.get("forward_pre_hooks", [])
                if match["method"] not in hooks:
                    current.methods.append(MethodDeclaration(match["method"], arguments, match["returns"]))
            elif match["role"]:
                current.lists[match["role"]] = re.findall(r'"([^"]*)"', match["names"])
            elif match["member"]:
                current.attributes[match["member"]] = match["value"]
            else:
                current.attributes[match["attribute"] or match["quoted"]] = match["type"]
    return classes


def _parse_argument(text: str) -> ArgumentDeclaration:
    declaration, equals, default = text.partition("=")
    name, _, annotation = declaration.partition(": ")
    return ArgumentDeclaration(name, annotation, default if equals else None)


def format_schema(method: MethodDeclaration, classes: Mapping[str, ClassSource]) -> str:
    """Return the signature of `method` as libtorch prints a schema, without `self`."""
    arguments = [
        f"{_format_annotation(argument.type, classes)} {argument.name}{_format_default(argument)}"
        for argument in method.arguments
    ]
    returns = _format_annotation(method.returns, classes)
    # Without a second pair of brackets, one tuple would read as several results.
    return (
        f"{method.name}({', '.join(arguments)}) -> {f'({returns})' if returns.startswith('(') else returns}"
    )


def _format_default(argument: ArgumentDeclaration) -> str:
    if argument.default is None:
        return ""
    text = argument.default
    if text.startswith("annotate("):
        text = text[text.rfind(", [") + 2 : -1] if text.endswith("])") else "{}"
    if argument.type not in ("str", "Optional[str]"):
        text = re.sub(r'torch\.device\("([^"]*)"\)|"([^"]*)"', r"\1\2", text)
    elements = text.strip("[]").split(", ")
    is_repeated = argument.type == "List[int]" and len(elements) > 1 and len(set(elements)) == 1
    return f"={elements[0] if is_repeated else text}"


def _format_annotation(annotation: str, classes: Mapping[str, ClassSource]) -> str:
    tokens = iter(_TYPE_TOKEN.findall(annotation))

    def read_until_bracket() -> str:
        types: list[tuple[str, str]] = []
        for token in tokens:
            if token == "]":
                break
            types.append((types.pop()[0], read_until_bracket()) if token == "[" else (token, ""))
        return ", ".join(_format_type(name, inner, classes) for name, inner in types)

    return read_until_bracket()


def _format_type(name: str, inner: str, classes: Mapping[str, ClassSource]) -> str:
    if name in classes and classes[name].base == "Enum":
        return f"Enum<{name}>"
    return _SCHEMA_TYPE_FORMATS.get(name, "{name}({inner})" if inner else "{name}").format(
        name=name, inner=inner
    )
