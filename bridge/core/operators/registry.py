"""`bridge.ops` and `bridge.load_library`: operator lookup by namespace and name."""

import ctypes
import os
from functools import cache
from pathlib import Path

from bridge.core.dispatch.dispatch_cache import format_suggestion
from bridge.core.operators.operator import Operator
from bridge.errors import BridgeAttributeError, BridgeOSError, BridgeTypeError, MissingFileError
from bridge.runtime.classes import J, get_torch_function
from bridge.runtime.handles import own
from bridge.runtime.strings import read_text
from bridge.runtime.threads import exclusive, guarded

_operators_by_name: dict[str, Operator] = {}


@guarded
def find_operator(name: str) -> Operator | None:
    """Return the operator `name`, such as "aten::add", or None if it is not registered."""
    if name not in _operators_by_name and "\0" not in name:
        operator = Operator(name)
        if operator.overloads:
            _operators_by_name[name] = operator
    return _operators_by_name.get(name)


@cache
@guarded
def list_operator_names() -> frozenset[str]:
    operators = own(get_torch_function("getAllOperators", J.OperatorVector)())
    return frozenset(read_text(own(operator).schema().name()) for operator in operators.get())


class Namespace:
    """The operators of one namespace, such as `aten`, as attributes."""

    def __init__(self, name: str) -> None:
        self.__prefix = f"{name}::"

    def __getattr__(self, name: str) -> Operator:
        operator = None if name.startswith("_Namespace") else find_operator(self.__prefix + name)
        if operator is not None:
            setattr(self, name, operator)
            return operator
        if name.startswith(("__", "_Namespace")):
            raise AttributeError(name)
        operator_names = dir(self)
        hint = (
            format_suggestion(name, operator_names)
            if operator_names
            else _format_namespace_hint(self.__prefix[:-2])
        )
        raise BridgeAttributeError(f"no operator {self.__prefix}{name}{hint}")

    def __dir__(self) -> list[str]:
        return [
            name.removeprefix(self.__prefix)
            for name in list_operator_names()
            if name.startswith(self.__prefix)
        ]

    def __repr__(self) -> str:
        return f"<operators {self.__prefix}*>"


def _format_namespace_hint(name: str) -> str:
    return (
        format_suggestion(name, dir(ops)) or "; for a custom operator, call bridge.load_library(path) first"
    )


class Namespaces:
    """Every registered operator: `ops.aten.add(a, b, alpha=2)`, or one overload, `ops.aten.add.Tensor`."""

    def __getattr__(self, name: str) -> Namespace:
        if name.startswith("__"):
            raise AttributeError(name)
        namespace = vars(self)[name] = Namespace(name)
        return namespace

    def __dir__(self) -> list[str]:
        return list({name.partition("::")[0] for name in list_operator_names()})

    def __repr__(self) -> str:
        return "<bridge.ops>"


ops = Namespaces()


@exclusive
def load_library(path: str | os.PathLike[str]) -> None:
    """Load a shared library of custom operators. Loading executes the library's code.

    Args:
        path: The library, built against the CPU libtorch 2.10 and not linked to `libtorch_python`.

    Raises:
        BridgeTypeError: `path` is not a str or a path-like object.
        MissingFileError: `path` does not exist.
        BridgeOSError: The dynamic loader rejects the file.
    """
    if not isinstance(path, str | os.PathLike):
        raise BridgeTypeError(
            f"invalid path: expected the path of a shared library, got {type(path).__name__}"
        )
    library = Path(path).expanduser().resolve()
    if not library.exists():
        raise MissingFileError(f"library file not found: {os.fspath(path)}")
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        raise BridgeOSError(
            f"cannot load {error}. It must be a shared library for this platform, "
            "built against the CPU libtorch 2.10 and not linked to Python's torch."
        ) from None
    list_operator_names.cache_clear()
    for operator in _operators_by_name.values():
        operator._load_overloads()
