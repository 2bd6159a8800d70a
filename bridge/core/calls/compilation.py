"""Free functions compiled from TorchScript source."""

import re
from typing import Any, Self

from bridge.core.base.facade import Facade
from bridge.core.base.member_access import NamedMapping
from bridge.core.base.native_calls import compile_source, list_functions, to_qualified_name
from bridge.core.base.source_validation import validate_source
from bridge.core.calls.method import Method
from bridge.core.ir.peephole_guards import guard_unit
from bridge.errors import BridgeAttributeError, CompileError, LibtorchError
from bridge.runtime.classes import Native
from bridge.runtime.handles import borrow, own
from bridge.runtime.strings import read_text
from bridge.runtime.threads import guarded


class CompilationUnit(Facade):
    """A set of compiled functions, accessible through `methods` or as attributes.

    Args:
        source: TorchScript source that defines functions.
    """

    __slots__ = ("_methods",)

    @guarded
    def __init__(self, source: str) -> None:
        self._methods: dict[str, Method] = {}
        self._pointer = own(compile_source(source))
        guard_unit(self._pointer)

    @classmethod
    def _adopt(cls, pointer: Native) -> Self:
        unit = super()._adopt(pointer)
        unit._methods = {}
        return unit

    def close(self) -> None:
        """Release the unit. A `Method` that was obtained from it stays valid."""
        super().close()
        self._methods = {}

    @property
    def methods(self) -> NamedMapping[Method]:
        """The functions by name."""
        return NamedMapping("function", self._list_function_names, self._get_function, self._has_function)

    def __getattr__(self, name: str) -> Any:
        if name in ("_methods", "_pointer"):
            raise AttributeError(name)
        if name in self._methods or name in self.methods:
            return self._methods.get(name) or self._get_function(name)
        raise BridgeAttributeError(f"CompilationUnit has no function {name!r}; {self.methods.format_names()}")

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(() if self.closed else self.methods)})

    def _describe(self) -> str:
        return f"<CompilationUnit {', '.join(self.methods)}>"

    @guarded
    def _list_function_names(self) -> list[str]:
        unit = self.raw
        functions = own(unit.get_functions())
        names = [read_text(function.qualname().qualifiedName()) for function in list_functions(functions)]
        # A name with a dot is a method of a class.
        return [name for name in names if "." not in name]

    @guarded
    def _has_function(self, name: str) -> bool:
        return name.isidentifier() and self.raw.find_function(to_qualified_name(name)) is not None

    @guarded
    def _get_function(self, name: str) -> Method:
        if name not in self._methods:
            unit = self.raw
            self._methods[name] = Method(borrow(unit.get_function(to_qualified_name(name)), unit), unit)
        return self._methods[name]


def compile(source: str) -> CompilationUnit:
    """Compile TorchScript functions, as in `compile("def twice(x: int): return 2 * x").twice(4)`.

    Args:
        source: One or more function definitions.

    Returns:
        The unit that contains the functions.

    Raises:
        CompileError: `source` is not valid TorchScript.
        LimitError: `source` is nested too deeply for libtorch's compiler.
    """
    text = validate_source(source)
    try:
        return CompilationUnit(text)
    except (CompileError, LibtorchError) as error:
        uses_exception = re.match(r"undefined value \w*(Error|Exception)\b", str(error))
        hint = (
            "\nPython exception classes are not supported; use `assert condition, message`"
            if uses_exception
            else ""
        )
        raise CompileError(f"{error}{hint}") from error.__cause__
