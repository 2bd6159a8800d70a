"""Interned names: of operators, attributes and dimensions."""

from functools import total_ordering
from typing import Self

from jpype import JInt

from bridge.core.base.equality import Comparable, create_bool_property, require_instance
from bridge.core.values.numbers import require_int
from bridge.errors import BridgeIndexError, BridgeValueError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.strings import read_text, to_native_string
from bridge.runtime.threads import exclusive, guarded

_DOMAIN = "org.pytorch."


@total_ordering
class Symbol(Comparable):
    """An interned name. It compares, sorts and pickles by name, because ids differ between processes.

    libtorch retains every symbol until the process exits.

    Args:
        qualified_name: A "namespace::name" string, such as "aten::add", or a `Symbol`.

    Raises:
        ValueError: `qualified_name` has no "::" or contains NUL.
    """

    __slots__ = ("_text",)
    __match_args__ = ("namespace", "name")
    _text: str

    @guarded
    def __init__(self, qualified_name: str | Symbol = "namespaces::prim") -> None:
        text = qualified_name.qualified_name if isinstance(qualified_name, Symbol) else qualified_name
        require_instance(text, str, "a name such as 'aten::add'")
        if "::" not in text or "\0" in text:
            raise BridgeValueError(
                f"invalid qualified_name {text!r}: expected 'namespace::name' without NUL, "
                "such as 'aten::add'"
            )
        self._pointer = own(J.Symbol.fromQualString(to_native_string(text)))
        self._text = text

    @classmethod
    @exclusive
    def _adopt(cls, pointer: Native) -> Self:
        # The string may be reallocated when another thread interns a symbol.
        symbol = super()._adopt(pointer)
        symbol._text = read_text(pointer.toQualString())
        return symbol

    @classmethod
    @guarded
    def from_id(cls, id: int) -> Self:
        """Return the symbol with `id` in this process, or raise IndexError."""
        number = require_int(id, "id", 0, 2**31 - 1)
        try:
            return cls._adopt(own(J.Symbol(JInt(number))))
        except BridgeIndexError:
            raise BridgeIndexError(
                f"unknown symbol id {number}; construct the Symbol from its name"
            ) from None

    @classmethod
    def from_domain(cls, domain: str, name: str) -> Self:
        """Return the symbol `name` in `domain`: `from_domain("org.pytorch.aten", "add")` is aten::add.

        Raises:
            ValueError: `domain` does not start with "org.pytorch.".
        """
        require_instance(domain, str, "a domain such as 'org.pytorch.aten'")
        if not domain.startswith(_DOMAIN):
            raise BridgeValueError(f"invalid domain {domain!r}: expected the prefix {_DOMAIN!r}")
        return cls._from_namespace(domain.removeprefix(_DOMAIN), name)

    @classmethod
    def _from_namespace(cls, namespace: str, name: str) -> Self:
        require_instance(name, str, "a name such as 'add'")
        return cls(f"{namespace}::{name}")

    @classmethod
    def attr(cls, name: str) -> Self:
        """Return the symbol `name` in the namespace attr."""
        return cls._from_namespace("attr", name)

    @classmethod
    def aten(cls, name: str) -> Self:
        """Return the symbol `name` in the namespace aten."""
        return cls._from_namespace("aten", name)

    @classmethod
    def cuda(cls, name: str) -> Self:
        """Return the symbol `name` in the namespace cuda."""
        return cls._from_namespace("cuda", name)

    @classmethod
    def onnx(cls, name: str) -> Self:
        """Return the symbol `name` in the namespace onnx."""
        return cls._from_namespace("onnx", name)

    @classmethod
    def prim(cls, name: str) -> Self:
        """Return the symbol `name` in the namespace prim."""
        return cls._from_namespace("prim", name)

    @classmethod
    def user(cls, name: str) -> Self:
        """Return the symbol `name` in the namespace user."""
        return cls._from_namespace("user", name)

    @classmethod
    def caffe2(cls, name: str) -> Self:
        """Return the symbol `name` in the namespace _caffe2."""
        return cls._from_namespace("_caffe2", name)

    @classmethod
    def dimname(cls, name: str) -> Self:
        """Return the symbol `name` in the namespace dimname."""
        return cls._from_namespace("dimname", name)

    @classmethod
    def scope(cls, name: str) -> Self:
        """Return the symbol `name` in the namespace scope."""
        return cls._from_namespace("scope", name)

    is_attr: bool = create_bool_property("is_attr", "Whether its namespace is attr.")
    is_aten: bool = create_bool_property("is_aten", "Whether its namespace is aten.")
    is_cuda: bool = create_bool_property("is_cuda", "Whether its namespace is cuda.")
    is_prim: bool = create_bool_property("is_prim", "Whether its namespace is prim.")
    is_prims: bool = create_bool_property("is_prims", "Whether its namespace is prims.")
    is_nvprims: bool = create_bool_property("is_nvprims", "Whether its namespace is nvprims.")
    is_onnx: bool = create_bool_property("is_onnx", "Whether its namespace is onnx.")
    is_user: bool = create_bool_property("is_user", "Whether its namespace is user.")
    is_caffe2: bool = create_bool_property("is_caffe2", "Whether its namespace is _caffe2.")
    is_dimname: bool = create_bool_property("is_dimname", "Whether its namespace is dimname.")

    @property
    def qualified_name(self) -> str:
        _ = self.raw
        return self._text

    @property
    def namespace(self) -> str:
        """The part before the first `::`."""
        return self.qualified_name.partition("::")[0]

    @property
    def name(self) -> str:
        """The part after the first `::`."""
        return self.qualified_name.partition("::")[2]

    @property
    def namespace_symbol(self) -> Symbol:
        """The namespace as a symbol, such as namespaces::aten."""
        return Symbol._from_namespace("namespaces", self.namespace)

    @property
    def domain(self) -> str:
        """The ONNX domain of the namespace, such as "org.pytorch.aten"."""
        return _DOMAIN + self.namespace

    @property
    @guarded
    def id(self) -> int:
        """The index in the symbol table. It is valid only in this process."""
        return int(self.raw.asInt())

    def _get_equality_key(self) -> str:
        return self._text

    def __lt__(self, other: Symbol) -> bool:
        return self.qualified_name < other.qualified_name if isinstance(other, Symbol) else NotImplemented

    def __str__(self) -> str:
        return repr(self) if self.closed else self._text

    def _describe(self) -> str:
        return f"Symbol({self.qualified_name!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return Symbol, (self.qualified_name,)


class Dimname(Comparable):
    """The name of a tensor dimension. An IValue stores it as a string.

    Args:
        name: An ASCII identifier, the wildcard "*", or a `Symbol` in the namespace dimname.

    Raises:
        ValueError: `name` is none of these.
    """

    __slots__ = ()
    __match_args__ = ("name",)

    @guarded
    def __init__(self, name: str | Symbol = "*") -> None:
        symbol = name if isinstance(name, Symbol) else Symbol.dimname(name)
        is_valid = symbol.name == "*" or (symbol.name.isascii() and symbol.name.isidentifier())
        if not symbol.is_dimname or not is_valid:
            raise BridgeValueError(f"invalid dimension name {name!r}: expected an ASCII identifier or '*'")
        self._pointer = own(J.Dimname.fromSymbol(symbol.raw))

    def _to_ivalue(self) -> Native:
        return own(J.IValue(self.raw))

    is_wildcard: bool = create_bool_property("isWildcard", "Whether it is '*'.")

    @property
    @guarded
    def symbol(self) -> Symbol:
        return Symbol._adopt(own(self.raw.symbol()))

    @property
    def name(self) -> str:
        return self.symbol.name

    @guarded
    def matches(self, other: Dimname) -> bool:
        """Return whether `other` is equal to this name, or either is the wildcard."""
        require_instance(other, Dimname, "a Dimname")
        return bool(self.raw.matches(other.raw))

    def _get_equality_key(self) -> str:
        return self.name

    def _describe(self) -> str:
        return f"Dimname({self.name!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return Dimname, (self.name,)
