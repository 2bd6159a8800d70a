"""Transforms that put huge or tiny elements into an output, and errors to plant in its other elements."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from bridge.conformance.differences import Difference, find_differences
from bridge.conformance.tolerances import Tolerance
from bridge.core.base.arrays import Array

SHARES = (0.0, 0.1, 0.5, 0.9, 0.99)
"""Of the elements, rows or channels that a transform changes. At least one is changed, and one is not."""


class Transform(NamedTuple):
    name: str
    category: str
    selection: Array
    function: Callable[[Array], Any]

    def apply(self, values: Array, dtype: Any) -> Array:
        with np.errstate(over="ignore"):
            return np.where(self.selection, self.function(values), values).astype(dtype)

    def compare(self, expected: Array, actual: Array, dtype: Any) -> Difference:
        [difference] = find_differences(self.apply(expected, dtype), self.apply(actual, dtype), Tolerance())
        return difference


def make_transforms(shape: tuple[int, ...], dtype: Any, random: np.random.Generator) -> Iterator[Transform]:
    yield Transform("none", "plain", np.zeros(shape, bool), lambda values: values)
    lowest = float(ml_dtypes.finfo(dtype).min)
    factor = 100 if dtype == np.float16 else 1e4
    for share in SHARES:
        elements = _select(shape, share, random)
        for fill in (-1e4, -1e9, lowest, -np.inf, -1, 0, 1e-30):
            yield Transform(
                f"fill {fill:.0e}, {share}", "masked", elements, partial(np.full_like, fill_value=fill)
            )
        for offset in (-1e4, -1e9):
            yield Transform(f"add {offset:.0e}, {share}", "masked", elements, partial(np.add, offset))
        yield Transform(f"tiny elements, {share}", "masked", elements, partial(np.multiply, 1e-12))
        for name, selection_shape in (("rows", (*shape[:-1], 1)), ("channels", shape[-1:])):
            selection = np.broadcast_to(_select(selection_shape, share, random), shape)
            yield Transform(f"large {name}, {share}", "outliers", selection, partial(np.multiply, factor))


def _select(shape: tuple[int, ...], share: float, random: np.random.Generator) -> Array:
    count = int(np.prod(shape))
    return random.permutation(count).reshape(shape) < np.clip(round(share * count), 1, count - 1)


def replace_row(values: Array, selection: Array) -> Array:
    """Replace one row with the row half the output away: the one whose unselected elements change most."""
    rows = values.reshape(-1, values.shape[-1]).copy()
    replacements = np.roll(rows, len(rows) // 2, axis=0)
    index = np.where(selection.reshape(rows.shape), 0, np.abs(replacements - rows)).max(1).argmax()
    rows[index] = replacements[index]
    return rows.reshape(values.shape)
