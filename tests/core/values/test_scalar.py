import copy
import math
import operator
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bridge
from bridge import Scalar

INTEGER_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
INTS = st.integers(-(2**63), 2**64 - 1)
NUMBERS = st.booleans() | INTS | st.floats(allow_nan=False) | st.complex_numbers(allow_nan=False)
property_settings = settings(max_examples=150, derandomize=True, deadline=None)


@property_settings
@given(NUMBERS)
def test_scalar_and_its_copies_equal_the_number(number):
    scalar = Scalar(number)
    for duplicate in (
        scalar,
        copy.deepcopy(scalar),
        pickle.loads(pickle.dumps(scalar)),
        bridge.IValue(scalar).to_scalar(),
    ):
        assert (type(duplicate.value), duplicate, hash(duplicate)) == (type(number), number, hash(number))
    assert (bool(scalar), complex(scalar), str(scalar)) == (bool(number), complex(number), str(number))


@property_settings
@given(
    INTS | st.integers(-300, 300) | st.sampled_from([2.0**63, -(2.0**63), 2.0**64]),
    st.sampled_from(INTEGER_DTYPES),
)
def test_integer_conversion_is_exact_or_overflows(number, dtype):
    if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        assert Scalar(number).to(dtype) == number
    else:
        with pytest.raises(OverflowError, match=f"is out of range for {dtype}"):
            Scalar(number).to(dtype)


@pytest.mark.parametrize(
    ("number", "dtype"), [(-1, "uint8"), (2.0**63, "int64"), (300, np.uint8), (1e5, "float16")]
)
def test_constructor_rejects_out_of_range_value(number, dtype):
    with pytest.raises(OverflowError):
        Scalar(number, dtype)


def test_floats_round_as_in_numpy():
    for dtype in (np.float16, np.float32, np.complex64):
        assert Scalar(0.1).to(dtype) == dtype(0.1).item() == Scalar(dtype(0.1)).value


def test_number_protocols():
    for operation in (
        operator.add,
        operator.sub,
        operator.truediv,
        operator.mod,
        operator.pow,
        divmod,
        operator.lt,
    ):
        assert operation(Scalar(7), 2.5) == operation(7, Scalar(2.5)) == operation(7, 2.5)
    assert ("abc"[Scalar(1)], round(Scalar(2.567), 1), math.ceil(Scalar(-2.5)), f"{Scalar(255):x}") == (
        "b",
        2.6,
        -2,
        "ff",
    )
    assert repr(-Scalar(1 + 2j).conjugate()) == "Scalar((-1+2j))"
    match Scalar(2.5):
        case Scalar(float(number), is_integral=False):
            pass
    assert number == 2.5


def test_invalid_values_and_conversions_are_rejected():
    for invalid, error in [
        ("1", TypeError),
        (None, TypeError),
        (np.ones(1), TypeError),
        (2**64, OverflowError),
    ]:
        with pytest.raises(error):
            Scalar(invalid)
    with pytest.raises(TypeError):
        operator.index(Scalar(1.0))
    with pytest.raises(TypeError, match="cannot convert a Scalar to qint8"):
        Scalar(1).to("qint8")


def test_scalars_and_symbolic_numbers_are_arguments():
    add = bridge.compile("def add(a: int, b: float): return a + b").add
    assert add(Scalar(1), Scalar(2)) == add(bridge.SymInt(1), bridge.SymFloat(2)) == 3.0


def test_ufuncs_and_bitwise_operators_use_the_value():
    array = np.ones(2, np.float32)
    for product in (array * Scalar(2), Scalar(2) * array, np.multiply(array, Scalar(2))):
        np.testing.assert_array_equal(product, array * 2, strict=True)
    assert (Scalar(6) & 3, 1 | Scalar(6), Scalar(6) ^ 2, 1 << Scalar(6), ~Scalar(6)) == (2, 7, 4, 64, -7)
