"""The Python equivalent of each member of the five core Java classes. Reading it needs no JVM.

Each class has a TOML file here. `mapped` has the Python code for a Java member, with the same parameter
names. `excluded` has the reason why a member has no equivalent. `renamed` maps a member of the presets 2.1.2
to its successor. `String` also denotes the `BytePointer` overload.
"""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from bridge.errors import BridgeKeyError

# The receiver's variable name in the Python code, by class name.
RECEIVERS = {
    "IValue": "value",
    "ClassType": "cls",
    "Scalar": "scalar",
    "Symbol": "symbol",
    "SymbolicShapeMeta": "meta",
}


class MappedMember(NamedTuple):
    """A Java constructor or method, with either its `python` code or the `reason` for its exclusion."""

    java: str
    """The declaration, such as "static hash(IValue other)"."""
    python: str = ""
    reason: str = ""

    @property
    def is_static(self) -> bool:
        return self.java.startswith("static ")

    @property
    def name(self) -> str:
        return self.java.removeprefix("static ").partition("(")[0]

    @property
    def parameters(self) -> list[tuple[str, str]]:
        """The (type, name) pair of each parameter."""
        declared = self.java.partition("(")[2].removesuffix(")").split(", ")
        return [(parameter.split()[0], parameter.split()[-1]) for parameter in declared if parameter]

    @property
    def signature(self) -> str:
        """The name and parameter types, such as "hash(IValue)"."""
        return f"{self.name}({', '.join(kind for kind, _ in self.parameters)})"


class PythonName(NamedTuple):
    """The Python code for all overloads of a member name, or the reason for their exclusion."""

    python: str
    reason: str


def load_members(class_name: str) -> list[MappedMember]:
    data = _read_mapping(class_name)
    return [
        *(MappedMember(java, python) for java, python in data["mapped"].items()),
        *(MappedMember(java, reason=reason) for java, reason in data["excluded"].items()),
    ]


def load_renamed_signatures(class_name: str) -> dict[str, str]:
    """Return the successor of each signature of `class_name` that is in the presets 2.1.2 but not 2.10.0."""
    return dict(_read_mapping(class_name).get("renamed", {}))


def load_python_names(class_name: str) -> dict[str, PythonName]:
    """Return the Python equivalents by member name. Constructors are listed under `class_name`."""
    overloads: dict[str, list[MappedMember]] = {}
    for member in load_members(class_name):
        overloads.setdefault(member.name, []).append(member)
    python_names = {}
    for name, members in overloads.items():
        python = "; ".join(dict.fromkeys(member.python for member in members if member.python))
        python_names[name] = PythonName(python, "" if python else members[0].reason)
    return python_names


@cache
def _read_mapping(class_name: str) -> dict[str, Any]:
    if class_name not in RECEIVERS:
        raise BridgeKeyError(f"invalid class_name {class_name!r}: expected one of {', '.join(RECEIVERS)}")
    return tomllib.loads(files(__name__).joinpath(f"{class_name}.toml").read_text(encoding="utf-8"))
