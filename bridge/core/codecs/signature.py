"""The codecs for the arguments and results of one schema, built once per schema."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from bridge.core.base.conversion_error import ConversionError
from bridge.core.base.facade import Facade
from bridge.core.base.traversal import iter_leaves
from bridge.core.codecs import factory
from bridge.core.codecs.codec import Codec, TensorMode
from bridge.errors import BridgeTypeError
from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.handles import own_cached
from bridge.runtime.strings import read_text, read_vector
from bridge.schema.signatures import DEFAULT, Argument, Schema

_SELF = re.compile(r"\([^ ]+ \w+(, )?")


class Signature:
    """The codecs and defaults of the FunctionSchema `native`, which may be borrowed.

    `bound` omits `self`. `written` names the mutated arguments that the schema does not annotate.
    """

    __slots__ = ("_mutable_defaults", "codecs", "defaults", "positional_count", "results", "schema")

    def __init__(self, native: Native, *, bound: bool = False, written: Collection[str] = ()) -> None:
        name = read_text(native.name())
        self.codecs: list[Codec] = []
        self.defaults: list[Native] = []
        arguments = [
            self._read_argument(argument, written)
            for position, argument in enumerate(read_vector(native.arguments()))
            if position or not bound
        ]
        # An operator's schema annotates mutated arguments. A script's does not, so any default may be
        # mutated.
        self._mutable_defaults = {
            position
            for position, argument in enumerate(arguments)
            if isinstance(argument.default, list | dict | tuple | np.ndarray) and "::" not in name
        }
        self.results = [factory.get_codec(result.type()) for result in read_vector(native.returns())]
        text = read_text(get_torch_function("toString", J.BytePointer, J.FunctionSchema)(native))
        self.schema = Schema(
            name,
            tuple(arguments),
            tuple(result.annotation for result in self.results),
            _SELF.sub("(", text, count=1) if bound else text,
        )
        # A call with this many positional arguments and no keywords needs no binding or further checks.
        simple = not any(argument.keyword_only or argument.written for argument in arguments)
        self.positional_count = len(arguments) if simple else -1

    def _read_argument(self, argument: Native, written: Collection[str]) -> Argument:
        name, optional, aliasing = read_text(argument.name()), argument.default_value(), argument.alias_info()
        codec = factory.get_codec(argument.type())
        default = own_cached(J.IValue(optional.get())) if optional.has_value() else None
        self.codecs.append(codec)
        self.defaults.append(default)
        return Argument(
            name,
            codec.descriptor,
            has_default=default is not None,
            default=self.copy_default(-1),
            keyword_only=bool(argument.kwarg_only()),
            written=name in written or (aliasing is not None and bool(aliasing.isWrite())),
        )

    def bind(self, positional: Sequence[object], keywords: Mapping[str, object]) -> Sequence[object]:
        if not keywords and len(positional) == self.positional_count:
            return positional
        values = self.schema.bind(positional, keywords)
        for argument, value in zip(self.schema.arguments, values, strict=True):
            if argument.written:
                reject_arrays(value, f"{self.schema.name}() argument {argument.name!r}")
        return values

    def copy_default(self, position: int) -> object:
        """Return a new copy of the default of the argument at `position`, or None if it has none."""
        default = self.defaults[position]
        return None if default is None else factory.ANY.decode(default, TensorMode.COPY)

    def encode(self, position: int, value: object) -> Native:
        """Return the IValue for `value`, the bound argument at `position`."""
        if value is DEFAULT:
            if position not in self._mutable_defaults:
                return self.defaults[position]
            # A mutation of the default must not be visible to the next call.
            value = self.copy_default(position)
        try:
            return self.codecs[position].encode(value)
        except ConversionError as mismatch:
            location = f"{self.schema.name}() argument {self.schema.arguments[position].name!r}"
            raise mismatch.to_bridge_error(location) from None


def reject_arrays(argument: object, location: str) -> None:
    """Raise BridgeTypeError, naming `location`, if the mutated `argument` contains an array."""
    for leaf in iter_leaves(argument):
        if not isinstance(leaf, Facade) and (hasattr(leaf, "__array__") or hasattr(leaf, "__dlpack__")):
            raise BridgeTypeError(
                f"{location} is written to in place, and arrays are passed by copy; pass a bridge.Tensor"
            )
