"""The tolerance of each element of an output. docs/conformance.md states the rule."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from bridge.core.base.arrays import Array
from bridge.errors import BridgeValueError
from bridge.schema.precisions import PRECISIONS

# Measured with scripts/comparator.
_HALF_PRECISION_RTOL = {"bfloat16": PRECISIONS["bfloat16"].rtol, "float16": 0.01}
_HALF_PRECISION_SCALE_FACTOR = 6
# The root mean square of error / tolerance that rounding stays below, in a long row and in a large output.
_MAX_ROW_RMS, _MAX_OUTPUT_RMS = 0.22, 0.125
_FULL_PRECISION_RTOL = PRECISIONS["float32"].rtol
_FLOAT8_RTOL = 0.25
# The fewest elements from which a quantile is estimated.
_MIN_SAMPLE_SIZE = 8
# A row or slice whose quartiles are this many times above or below the others has a scale of its own.
_OUTLIER_RATIO = 8
# The ratio between consecutive magnitudes that starts a group, if the decade below has 1, 2, or 3 or more.
_GAP_RATIOS = np.array([1000, 32, 10])
# Larger magnitudes may be masks or sentinels, so they do not raise the noise floor.
_MAX_FLOOR_MAGNITUDE = 100
_FLOAT32_NOISE = 1e-6


@dataclass(frozen=True)
class Tolerance:
    """Numbers agree if `|actual - expected| <= atol + rtol * |expected|`. Integers must be equal.

    By default `rtol` follows the dtype, and each element has its own `atol`.
    """

    rtol: float | None = None
    atol: float | None = None
    precisions: tuple[str, str] = ("float32", "float32")
    """The dtype in which each side computes. A wider output gets the defaults of the narrowest."""

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise BridgeValueError(f"{name} must be a finite non-negative number, got {value!r}")

    def get_rtol(self, dtype: np.dtype[Any]) -> float:
        if self.rtol is not None:
            return self.rtol
        if dtype.itemsize == 1:
            return _FLOAT8_RTOL
        precision = self._get_precision(dtype)
        if precision == "float32":
            return _FULL_PRECISION_RTOL
        # If the precisions differ, so do the weights, by their rounding.
        return _HALF_PRECISION_RTOL[precision] * len(set(self.precisions))

    def _get_precision(self, dtype: np.dtype[Any]) -> str:
        return get_narrowest_dtype(dtype.name, *self.precisions)

    def compute_atol(self, dtype: np.dtype[Any], expected: Array, actual: Array) -> Array:
        """Return each element's `atol`. The arrays are upcast from `dtype`, and have at least one axis."""
        if self.atol is not None:
            return np.broadcast_to(float(self.atol), expected.shape)
        rtol = self.get_rtol(dtype)
        magnitudes = np.maximum(np.abs(expected), np.abs(actual))
        # An element that is equal on both sides, as a mask or padding is, says nothing about rounding.
        differing = np.isfinite(magnitudes) & (expected != actual)
        floor = max(
            rtol / 10 * _compute_floor_magnitude(magnitudes[differing]),
            min(rtol / 10, _FLOAT32_NOISE) * _compute_floor_magnitude(magnitudes),
        )
        magnitudes = np.where(differing & (2 * magnitudes > floor), magnitudes, 0)
        errors = np.where(differing, np.abs(actual - expected), 0)
        is_half_precision = dtype.itemsize > 1 and self._get_precision(dtype) != "float32"
        scale_factor, error_factor = (_HALF_PRECISION_SCALE_FACTOR, 1) if is_half_precision else (1, 10)
        caps = error_factor * _compute_isolated_caps(magnitudes, errors)
        atols: Array = np.minimum(scale_factor * rtol * _compute_scales(magnitudes), caps).clip(min=floor)
        if not is_half_precision:
            return atols
        ratios = np.where(differing, errors / (atols + rtol * np.abs(expected)), 0)
        row_factors = _compute_rms_factors(ratios, -1, _MAX_ROW_RMS)
        atols *= np.minimum(row_factors, _compute_rms_factors(ratios, None, _MAX_OUTPUT_RMS))
        return atols


def get_narrowest_dtype(*dtype_names: str) -> str:
    """Return the 16-bit float dtype with the fewest digits among `dtype_names`, or else float32."""
    return next((name for name in _HALF_PRECISION_RTOL if name in dtype_names), "float32")


def _compute_isolated_caps(magnitudes: Array, errors: Array) -> Array:
    """Return an upper bound on `atol` for one or two elements far below the next larger, and else infinity.

    Such a gap can be chance, so `_find_gaps` ignores it. But then the elements' errors are like those of the
    elements above it, because cancellation does not change an absolute error. Zero `magnitudes` are excluded.
    """
    caps = np.full(magnitudes.size, np.inf)
    order = np.argsort(magnitudes, axis=None)[magnitudes.size - np.count_nonzero(magnitudes) :]
    values, sorted_errors = magnitudes.ravel()[order], errors.ravel()[order]
    min_ratio = _GAP_RATIOS[-1]
    for end in np.flatnonzero(values[1:] / min_ratio > values[:-1]) + 1:
        start = values.searchsorted(values[end - 1] / min_ratio)
        if end - start < len(_GAP_RATIOS):
            neighbor_rms = np.sqrt(np.square(sorted_errors[end : end + _MIN_SAMPLE_SIZE]).mean())
            # The wider the gap, the less likely it is chance, and the less error it takes to reject that.
            caps[order[start:end]] = neighbor_rms * max(2, 100 * values[end - 1] / values[end])
    return caps.reshape(magnitudes.shape)


def _compute_rms_factors(ratios: Array, axis: int | None, max_rms: float) -> Array:
    """Return the factor on `atol` for each slice along `axis`: 1, unless its errors are too large on average.

    A 16-bit `atol` must admit the rare largest rounding error, so it would also admit a systematic error of
    several times the usual one. The root mean square separates the two, the better the more elements differ.
    """
    counts = np.count_nonzero(ratios, axis=axis, keepdims=True).clip(min=1)
    # An element that is out of tolerance is reported by itself, and must not implicate its neighbors.
    squares = np.square(np.where(ratios <= 1, ratios, 0))
    thresholds = max_rms + (1 - max_rms) / np.sqrt(counts)
    return np.where(np.sqrt(squares.sum(axis, keepdims=True) / counts) > thresholds, thresholds, 1)


def _compute_floor_magnitude(magnitudes: Array) -> float:
    return min(1.0, float(magnitudes.max(initial=0, where=magnitudes <= _MAX_FLOOR_MAGNITUDE)))


def _compute_scales(magnitudes: Array) -> Array:
    """Estimate the size of the terms that each element was summed from. Zeros are excluded, and get 0.

    Rounding errors follow that size, and not the element's own, which cancellation can bring close to zero.
    """
    included = magnitudes > 0
    scales = np.zeros(magnitudes.shape)
    if not included.any():
        return scales
    factors = np.ones(magnitudes.shape)
    axes = tuple(range(magnitudes.ndim))
    # Each row of the last axis, then each index of each axis, such as a channel.
    for kept_axes in dict.fromkeys([axes[:-1], *((axis,) for axis in axes)]) if len(axes) > 1 else ():
        factors *= _compute_outlier_factors(magnitudes / factors, kept_axes)
    values, indices, counts = np.unique(
        (magnitudes / factors)[included], return_inverse=True, return_counts=True
    )
    groups = [slice(*bounds) for bounds in pairwise([0, *_find_gaps(values), values.size])]
    scales[included] = np.concatenate([_compute_group_scales(values[g], counts[g]) for g in groups])[indices]
    return scales * factors


def _compute_outlier_factors(magnitudes: Array, kept_axes: tuple[int, ...]) -> Array:
    """Return the factor by which each slice along `kept_axes` is an outlier, or 1."""
    shape = [size if axis in kept_axes else 1 for axis, size in enumerate(magnitudes.shape)]
    slices = np.moveaxis(magnitudes, kept_axes, range(len(kept_axes))).reshape(math.prod(shape), -1)
    counts = np.count_nonzero(slices, axis=1)
    is_sampled = counts >= _MIN_SAMPLE_SIZE
    factors = np.ones(len(slices))
    if is_sampled.any():
        # The excluded zeros sort first, so ranks count from the end.
        indices = -1 - counts[is_sampled, None] * [1, 3] // 4
        quartiles = np.take_along_axis(np.sort(slices[is_sampled]), indices, axis=1)
        ratios = quartiles / np.quantile(quartiles, 0.5, axis=0, method="lower")
        # Both quartiles must deviate, since either can jump between two groups of magnitudes by chance.
        ratios = np.clip(1, ratios.min(1), ratios.max(1)).clip(1e-100, 1e100)
        factors[is_sampled] = np.where(np.maximum(ratios, 1 / ratios) > _OUTLIER_RATIO, ratios, 1)
    return factors.reshape(shape)


def _find_gaps(values: Array) -> Array:
    """Return the indices in the ascending `values` that follow a gap too wide to be chance.

    Cancellation leaves k elements a factor r below all others with a probability of about r ** -k.
    """
    neighbor_counts = np.arange(values.size - 1) - values.searchsorted(values[:-1] / _GAP_RATIOS[-1])
    thresholds = _GAP_RATIOS.take(neighbor_counts, mode="clip")
    return np.flatnonzero(values[1:] / thresholds > values[:-1]) + 1


def _compute_group_scales(values: Array, counts: Array) -> Array:
    """Return the median for each of the ascending `values`, or less where small values are too frequent.

    Cancellation spreads magnitudes evenly near zero, so quantile q predicts a median of `value / (2 * q)`.
    """
    ranks = counts.cumsum()
    half_count = ranks[-1] / 2
    lower_quartile, median, upper_quartile = values[ranks.searchsorted(half_count * np.array([0.5, 1, 1.5]))]
    predictions = np.where(
        (ranks >= _MIN_SAMPLE_SIZE) & (ranks < half_count), values * half_count / ranks, median
    )
    # A common offset, as in logits that are all near -60, is covered by `rtol`.
    scales: Array = np.minimum.accumulate(predictions[::-1])[::-1]
    return scales.clip(max=upper_quartile - lower_quartile)
