"""Error metrics between two results, for each path in their structure."""

import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge.conformance.tolerances import Tolerance
from bridge.core.base.arrays import Array


@dataclass(frozen=True)
class Difference:
    """The comparison of one output of one case with the reference. Cases are numbered from 1."""

    case: int
    path: str
    type: str
    """The type of the reference output, such as `float32[1, 384]`."""
    fault: str | None = None
    """A mismatch of structure, dtype, shape or string value. If set, no error metric is computed."""
    elements: int = 0
    mismatched: int = 0
    max_abs: float = 0.0
    max_abs_at: tuple[int, ...] = ()
    max_rel: float = 0.0
    max_rel_at: tuple[int, ...] = ()
    expected_nans: int = 0
    actual_nans: int = 0
    rtol: float = 0.0
    atol: float = 0.0
    """The absolute tolerance of the element at `max_ratio_at`."""
    max_ratio: float = 0.0
    """The largest error of a float as a multiple of its tolerance."""
    max_ratio_at: tuple[int, ...] = ()
    compared: int = 0
    """The number of strings, and of elements that are finite on both sides."""

    @property
    def differs(self) -> bool:
        """Whether the structure or any element mismatches."""
        return self.fault is not None or self.mismatched > 0

    @property
    def is_all_nan(self) -> bool:
        """Whether the reference has NaNs and there is no finite element to compare."""
        return self.expected_nans > 0 and not self.compared

    @property
    def ok(self) -> bool:
        """Whether the output matches the reference and is not all NaN."""
        return not (self.differs or self.is_all_nan)


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name or dtype.kind == "c"


def describe_type(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return (
        f"{type(value).__name__} of {len(value)}" if isinstance(value, list | tuple) else type(value).__name__
    )


def find_differences(
    expected: Any, actual: Any, tolerance: Tolerance, case: int = 1, path: str = "result"
) -> Iterator[Difference]:
    """Yield one `Difference` for each leaf of `expected`, or for a container whose structure differs."""
    type_name = describe_type(expected)
    if type_name != describe_type(actual):
        yield Difference(case, path, type_name, f"is {describe_type(actual)}, expected {type_name}")
    elif isinstance(expected, dict) and expected.keys() != actual.keys():
        key_differences = {
            "is missing": expected.keys() - actual.keys(),
            "has the unexpected": actual.keys() - expected.keys(),
        }
        descriptions = [
            f"{label} keys {reprlib.repr(keys)}" for label, keys in key_differences.items() if keys
        ]
        yield Difference(case, path, type_name, " and ".join(descriptions))
    elif isinstance(expected, np.ndarray | int | float | complex) or _is_numeric_list_pair(expected, actual):
        yield Difference(
            case, path, type_name, **_compute_metrics(np.asarray(expected), np.asarray(actual), tolerance)
        )
    elif isinstance(expected, dict | list | tuple) and expected:
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            yield from find_differences(expected[key], actual[key], tolerance, case, f"{path}[{key!r}]")
    else:
        fault = (
            None if expected == actual else f"is {reprlib.repr(actual)}, expected {reprlib.repr(expected)}"
        )
        yield Difference(case, path, type_name, fault, compared=int(isinstance(expected, str | bytes)))


def find_inconclusive_reason(results: Sequence[Difference]) -> str | None:
    """Return why `results` cannot show agreement even if none of them differs."""
    for result in results:
        if result.is_all_nan and not result.differs:
            return (
                f"{result.path} has NaNs and no finite element in case {result.case}, so it was not checked."
            )
    if not any(result.compared or result.differs for result in results):
        return "No element was compared: every output is empty, infinite or None."
    return None


def _is_numeric_list_pair(expected: Any, actual: Any) -> bool:
    """Return whether both values are lists of one numeric type, which are compared as arrays."""
    return isinstance(expected, list) and set(map(type, expected + actual)) in ({int}, {float}, {bool})


def _upcast_and_flatten(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64).ravel()


@np.errstate(all="ignore")
def _compute_metrics(expected: Array, actual: Array, tolerance: Tolerance) -> dict[str, Any]:
    if not expected.size:
        return {}
    expected_values, actual_values = _upcast_and_flatten(expected), _upcast_and_flatten(actual)
    finite = np.isfinite(expected_values) & np.isfinite(actual_values)
    magnitudes, errors = np.abs(expected_values), np.where(finite, np.abs(actual_values - expected_values), 0)
    fields: dict[str, Any] = {
        "elements": expected.size,
        "compared": int(np.count_nonzero(finite)),
        "expected_nans": int(np.count_nonzero(np.isnan(expected_values))),
        "actual_nans": int(np.count_nonzero(np.isnan(actual_values))),
    }
    metrics = {"max_abs": errors, "max_rel": np.where(finite & (magnitudes > 0), errors / magnitudes, 0)}
    if is_inexact(expected.dtype):
        shape, rtol = expected.shape or (1,), tolerance.get_rtol(expected.dtype)
        atols = tolerance.compute_atol(
            expected.dtype, expected_values.reshape(shape), actual_values.reshape(shape)
        ).ravel()
        limits = atols + rtol * magnitudes
        is_identical = (expected_values == actual_values) | (
            np.isnan(expected_values) & np.isnan(actual_values)
        )
        is_close = is_identical | (finite & (errors <= limits))
        metrics["max_ratio"] = ratios = np.where(is_identical, 0, np.where(finite, errors / limits, np.inf))
        fields |= {"rtol": rtol, "atol": float(atols[ratios.argmax()])}
    else:
        is_close = expected == actual  # float64 cannot represent all int64 values.
    fields["mismatched"] = expected.size - int(np.count_nonzero(is_close))
    for name, values in metrics.items():
        max_index = int(values.argmax())
        index: Any = tuple(map(int, np.unravel_index(max_index, expected.shape)))
        fields |= {name: float(values[max_index]), f"{name}_at": index}
    return fields
