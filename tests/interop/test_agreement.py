"""Operator results through `bridge.ops` and `bridge.java.torch` match those of torch."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import bridge
from tests.support import run_torch

MIN_OPERATOR_COUNT = 500


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    path = tmp_path_factory.mktemp("operators") / "cases.pickle"
    run_torch(Path(__file__).with_name("operator_cases.py").read_text(), path)
    return pickle.loads(path.read_bytes())


def assert_matches_torch(actual, expected, name):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_matches_torch(*pair, name)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-3, atol=1e-4, strict=True, err_msg=name)
    else:
        assert actual == expected, name


def test_ops_match_torch(cases):
    for name, overload, positional, keywords, _, expected in cases:
        operator = getattr(bridge.ops.aten, name)
        assert_matches_torch(operator(*positional, **keywords), expected, name)
        assert_matches_torch(
            getattr(operator, overload)(*positional, **keywords), expected, f"{name}.{overload}"
        )
    assert len({case[0] for case in cases}) >= MIN_OPERATOR_COUNT


def test_java_functions_match_torch(cases):
    matching_names = set()
    # An operator that `java.torch` lacks exists only as a Tensor method.
    for name, _, positional, keywords, all_arguments, expected in cases:
        for arguments in (
            ([*positional, *keywords.values()], all_arguments) if name in vars(bridge.java.torch) else ()
        ):
            try:
                result = getattr(bridge.java.torch, name)(*arguments)
            except TypeError as error:
                # Java lacks a few overloads, and torch reports a default dtype as a number.
                assert "no overload" in str(error)  # noqa: PT017
            else:
                assert_matches_torch(result, expected, name)
                matching_names.add(name)
    assert len(matching_names) >= MIN_OPERATOR_COUNT
