"""Conversions from a Python argument type to a Java type, with their overload resolution costs."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from bridge.core.base.conversion_error import ConversionError
from bridge.core.dispatch.argument_types import ArgumentType, classify_value
from bridge.runtime.classes import Native

# Overload resolution selects the lowest sum of argument costs.
EXACT = 0
NEAR = 1
WIDENED = 6
WRAPPED = 10
FALLBACK = 30


class Adapter(NamedTuple):
    cost: int
    convert: Callable[[Any], Native]
    """Raises ConversionError for a value that has the right type but is invalid, such as out of range."""

    def compose(self, step: Callable[[Native], Native], extra_cost: int = 0) -> Adapter:
        convert = self.convert
        return Adapter(self.cost + extra_cost, lambda value: step(convert(value)))


def select_cheapest(adapters: Iterable[Adapter | None]) -> Adapter | None:
    return min(filter(None, adapters), key=lambda adapter: adapter.cost, default=None)


def adapt_items(
    argument_types: Collection[ArgumentType], adapt: Callable[[ArgumentType], Adapter | None]
) -> Adapter | None:
    """Return an adapter from an iterable to a list, with the highest cost among `argument_types`."""
    adapters = {
        argument_type: adapter for argument_type in argument_types if (adapter := adapt(argument_type))
    }
    if len(adapters) < len(argument_types):
        return None
    single_converter = next(iter(adapters.values())).convert if len(adapters) == 1 else None

    def convert_items(values: Iterable[Any]) -> list[Native]:
        if single_converter:
            try:
                return [*map(single_converter, values)]
            except ConversionError:
                # The loop below finds the index of the invalid item.
                pass
        items = []
        for value in values:
            try:
                items.append((single_converter or adapters[classify_value(value)].convert)(value))
            except ConversionError as error:
                raise error.prepend_path(f"[{len(items)}]") from None
        return items

    return Adapter(max((adapter.cost for adapter in adapters.values()), default=EXACT), convert_items)
