"""The parts of a comparison that need no runtime."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays

from bridge.conformance.differences import find_differences
from bridge.conformance.input_generation import generate_from_shape
from bridge.conformance.recordings import Recording, read_recording, write_recording
from bridge.conformance.runtimes import Run
from bridge.conformance.tolerances import Tolerance

NAN, INF = float("nan"), float("inf")


def compute_difference(expected, actual, **tolerance):
    [difference] = find_differences(expected, actual, Tolerance(**tolerance))
    return difference


def test_difference_reports_maximum_errors_and_indices():
    difference = compute_difference(
        np.array([[100.0, 1], [4, 0]]), np.array([[102.0, 1], [5, 0]]), rtol=0.1, atol=0
    )
    assert (difference.max_abs, difference.max_abs_at, difference.max_rel, difference.max_rel_at) == (
        2,
        (0, 0),
        0.25,
        (1, 0),
    )
    assert (difference.mismatched, difference.elements, difference.type) == (1, 4, "float64[2, 2]")


@settings(derandomize=True, deadline=None, max_examples=200)
@given(arrays(np.float32, 4), arrays(np.float32, 4))
def test_mismatch_count_matches_numpy_isclose(expected, actual):
    close = np.isclose(actual.astype(float), expected.astype(float), rtol=0.5, atol=1, equal_nan=True)
    assert compute_difference(expected, actual, rtol=0.5, atol=1).mismatched == np.count_nonzero(~close)


@pytest.mark.parametrize(
    ("expected", "actual", "ok"),
    [
        ([1e-9, 2e-9], [1e-9, 3e-9], False),
        ([1e6, 0.0, 3e6], [1e6, 1.0, 3e6], False),
        ([1.0, 0.0, 3.0], [1.0, 1e-7, 3.0], True),
        ([1.0, 2.0, -1e9], [1.0, 2.1, -1e9], False),
        ([NAN, INF, 1.0], [NAN, INF, 1.0], True),
        ([NAN, INF], [NAN, INF], False),
        ([1.0], [NAN], False),
        ([INF], [-INF], False),
        (2**60, 2**60 + 1, False),
        (np.empty((0, 2)), np.empty((0, 2)), True),
        (np.ones(1, ml_dtypes.bfloat16), np.full(1, 1.01, ml_dtypes.bfloat16), True),
        (np.ones(1, np.complex64), np.full(1, 1 + 0.01j, np.complex64), False),
    ],
)
def test_default_tolerance_depends_on_scale_and_dtype(expected, actual, ok):
    assert compute_difference(expected, actual).ok is ok


@pytest.mark.parametrize(
    ("expected", "actual", "path", "fault"),
    [
        (
            {"a": [np.ones(2)]},
            {"a": [np.ones(2, "f")]},
            "result['a'][0]",
            "is float32[2], expected float64[2]",
        ),
        (np.ones(2), np.ones((1, 2)), "result", "is float64[1, 2], expected float64[2]"),
        ([1, 2], (1, 2), "result", "is tuple of 2, expected list of 2"),
        ([1], [1.0], "result[0]", "is float, expected int"),
        ({"a": 1}, {"b": 1}, "result", "is missing keys {'a'} and has the unexpected keys {'b'}"),
        (("x",), ("y",), "result[0]", "is 'y', expected 'x'"),
    ],
)
def test_structure_mismatch_is_described(expected, actual, path, fault):
    difference = compute_difference(expected, actual)
    assert (difference.path, difference.fault, difference.ok) == (path, fault, False)


def test_recording_round_trips_all_value_types(tmp_path):
    tensors = [np.array(2, ml_dtypes.bfloat16), np.empty((0, 3), np.int8), np.arange(6).reshape(2, 3).T]
    value = ({1: tensors, 2: []}, "\udcff", NAN, 1j, None, True)
    write_recording(tmp_path / "saved", Recording("f", [value], Run("torch", outputs=[value]), {"w": 1}))
    recording = read_recording(tmp_path / "saved")
    assert not any(
        difference.differs
        for difference in find_differences(
            [value] * 2, recording.cases + recording.run.outputs, Tolerance(0, 0)
        )
    )


def test_generate_from_shape_is_seeded_and_bounded():
    first, second = (generate_from_shape("int32[2, 50]:-3..3", np.random.default_rng(1)) for _ in range(2))
    assert (first.dtype, first.shape, set(first.flat)) == (np.int32, (2, 50), set(range(-3, 4)))
    assert np.array_equal(first, second)
    assert [
        generate_from_shape(text, np.random.default_rng()).dtype for text in ("bool[2]", "float16[]")
    ] == [
        "?",
        "e",
    ]
    for text in ("float[2]", "uint8[2]:0..300", "int64[2]:a..b", "float32[99999,99999]"):
        with pytest.raises(ValueError, match="cannot generate input"):
            generate_from_shape(text, np.random.default_rng())
