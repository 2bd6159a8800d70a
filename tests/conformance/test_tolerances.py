"""The default tolerance on seeded outputs. scripts/comparator measures it on published models."""

import ml_dtypes
import numpy as np
import pytest

from bridge.conformance.differences import find_differences
from bridge.conformance.tolerances import Tolerance
from scripts.comparator.trials import make_transforms, replace_row

# For each dtype, the relative size of a deep model's rounding error, and of an error that must be found.
ERROR_SIZES = {
    np.float64: (1e-14, 1e-2),
    np.float32: (1e-6, 1e-2),
    np.float16: (1e-3, 0.3),
    ml_dtypes.bfloat16: (1e-2, 1),
}


def is_close(expected, actual, dtype=np.float32, **options):
    [result] = find_differences(np.array(expected, dtype), np.array(actual, dtype), Tolerance(**options))
    return result.ok


@pytest.mark.parametrize("dtype", ERROR_SIZES)
@pytest.mark.parametrize("shape", [(16, 128), (2, 12, 96)])
def test_huge_and_tiny_elements_neither_hide_errors_nor_cause_false_alarms(dtype, shape):
    random = np.random.default_rng(0)
    rounding_size, error_size = ERROR_SIZES[dtype]
    expected = random.standard_normal(shape)
    rounded = expected + rounding_size * random.standard_normal(shape)
    perturbed = expected + error_size * random.standard_normal(shape)
    for transform in make_transforms(shape, dtype, random):
        assert transform.compare(expected, rounded, dtype).ok, transform.name
        for actual in (perturbed, replace_row(rounded, transform.selection)):
            result = transform.compare(expected, np.where(transform.selection, rounded, actual), dtype)
            assert result.differs, transform.name


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf, 0, -1])
@pytest.mark.parametrize("mask_count", [1, 3, 1000])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
def test_one_wrong_element_is_found_beside_any_number_of_masks(mask, mask_count, scale):
    masks = [mask] * mask_count
    assert not is_close([scale, *masks], [1.01 * scale, *masks])
    assert is_close([scale, *masks], [1.000001 * scale, *masks])


@pytest.mark.parametrize("share", [0.01, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("factor", [1e4, 1e9, 1e30])
def test_scattered_huge_elements_with_rounding_errors_hide_nothing(share, factor):
    random = np.random.default_rng(1)
    is_huge = random.random(2000) < share
    expected = random.standard_normal(2000) * np.where(is_huge, factor, 1)
    rounded = expected * (1 + 1e-6 * random.standard_normal(2000))
    assert is_close(expected, rounded)
    assert not is_close(expected, np.where(is_huge, rounded, 1.05 * rounded))


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1, 1e6, 1e30])
def test_an_output_is_checked_at_its_own_scale(scale):
    random = np.random.default_rng(2)
    expected, noise = scale * random.standard_normal((2, 5000))
    assert is_close(expected, expected + 1e-6 * noise)
    assert not is_close(expected, expected + 1e-3 * noise)


@pytest.mark.parametrize("residual_count", [1, 100, 10_000])
def test_cancellation_residuals_cause_no_false_alarm(residual_count):
    residuals = 1e-7 * np.random.default_rng(3).standard_normal((2, residual_count))
    assert is_close([1, 2, *residuals[0]], [1, 2, *residuals[1]])


def test_a_chance_value_near_zero_is_not_grouped_with_tiny_elements():
    expected = np.array([1e-4, 2e-4, 3e-4, 50, *np.linspace(1e3, 1e5, 100)])
    actual = expected * (1 + 1e-6)
    actual[3] += 0.05
    assert is_close(expected, actual)


def test_a_float32_output_gets_the_tolerance_of_the_models_precision():
    assert not is_close([1, 2], [1.02, 2])
    assert is_close([1, 2], [1.02, 2], precisions=("bfloat16", "bfloat16"))
    assert not is_close([1, 2], [1.02, 2], precisions=("bfloat16", "bfloat16"), rtol=1e-4)
    assert not is_close([1, 2], [1.2, 2], precisions=("float32", "bfloat16"))


@pytest.mark.parametrize(("dtype", "rounding_size"), [(ml_dtypes.bfloat16, 1e-2), (np.float16, 2e-3)])
@pytest.mark.parametrize("rows", [slice(None), slice(3, 4)], ids=["all rows", "one row"])
def test_systematic_error_within_the_elementwise_tolerance_is_detected(dtype, rounding_size, rows):
    random = np.random.default_rng(4)
    expected, noise = random.standard_normal((2, 64, 384))
    actual = expected + rounding_size * noise
    assert is_close(expected, actual, dtype)
    actual[rows] = expected[rows] + 12 * rounding_size * np.sign(noise[rows])
    assert not is_close(expected, actual, dtype)
    single_error = expected + rounding_size * noise
    single_error[3, 0] = actual[3, 0]
    assert is_close(expected, single_error, dtype)


@pytest.mark.parametrize(
    ("dtype", "large", "expected", "actual"),
    [
        (np.float16, [-1e4] * 3, [12], [-10]),
        (np.float16, [320, 240, 600, 470], [0.9], [0.1]),
        (np.float32, [-1e4] * 3, [12], [11.1]),
        (np.float32, [320, 240, 600, 470], [0.51], [0.49]),
        (np.float16, np.linspace(-1e4, -150, 200), [1, 2], [-5, -10]),
        (ml_dtypes.bfloat16, np.linspace(-1e4, -150, 200), [1, 2], [-5, -10]),
    ],
)
def test_large_elements_with_rounding_errors_do_not_hide_an_isolated_error(dtype, large, expected, actual):
    large = np.array(large, dtype)
    rounded = np.nextafter(large, np.array(np.inf, dtype))
    assert is_close([*expected, *large], [*expected, *rounded], dtype)
    assert not is_close([*expected, *large], [*actual, *rounded], dtype)


@pytest.mark.parametrize(("dtype", "rounding_size"), [(np.float32, 1e-6), (ml_dtypes.bfloat16, 5e-3)])
@pytest.mark.parametrize("size", [10, 1000])
def test_false_alarms_from_chance_cancellation_are_rare(dtype, rounding_size, size):
    samples = 5 * np.random.default_rng(5).standard_normal((300, 2, size))
    alarms = [not is_close(values, values + rounding_size * noise, dtype) for values, noise in samples]
    assert np.mean(alarms) <= 0.02
