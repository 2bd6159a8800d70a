"""Local rewrites, each observed in the sequence of executed operators."""

import pytest

from tests.optimizer.building import (
    build_forward_module,
    generate_normal,
    generate_weight,
    optimize_and_compare,
)
from tests.optimizer.profiling import record_operators

X, W = generate_normal(2, 4, 6), generate_weight(6, 6)


@pytest.mark.parametrize(
    ("source", "operator", "expected_count"),
    [
        ("torch.dropout(x.sin(), 0.5, False).cos()", "aten::dropout", 0),
        ("torch.feature_alpha_dropout(x.sin(), 0.5, False).cos()", "aten::feature_alpha_dropout", 0),
        # libtorch's freezing removes the two above, but not this one.
        ("torch.alpha_dropout_(x.sin(), 0.5, False).cos()", "aten::alpha_dropout_", 0),
        ("torch.dropout(x.sin(), 1.0, True).cos()", "aten::dropout", 1),
        ("(x + x).clone().cos()", "aten::clone", 0),
        ("x.clone().cos_()", "aten::clone", 1),
        ("torch.linear(x[0].t().contiguous(), x[1].t())", "aten::contiguous", 0),
        ("x[0].t().contiguous().view([-1])", "aten::contiguous", 1),
    ],
)
def test_only_no_ops_are_removed(source, operator, expected_count):
    optimize_and_compare(build_forward_module(f"return {source}"), X, executes={operator: expected_count})


@pytest.mark.parametrize(
    ("result", "expected_counts"),
    [
        ("torch.relu(y)", {"aten::relu_": 1, "aten::relu": 0}),
        ("torch.hardtanh(y + x)", {"aten::hardtanh_": 1, "aten::hardtanh": 0}),
        ("torch.relu(y), y", {"aten::relu_": 0, "aten::relu": 1}),
    ],
)
def test_clamp_runs_in_place_only_on_unaliased_output(result, expected_counts):
    optimize_and_compare(
        build_forward_module(f"y = torch.linear(x, self.w)\nreturn {result}", w=W),
        X,
        executes=expected_counts,
    )


@pytest.mark.parametrize(
    ("result", "is_swapped"),
    [
        ("torch.max_pool2d(y, 2)", True),
        ("torch.max_pool2d(y, 2), y", False),
        ("torch.max_pool2d(y, 2, 1, 1, 2)", False),
    ],
)
def test_max_pool_precedes_relu_only_if_equivalent(result, is_swapped):
    model = build_forward_module(f"y = torch.relu(x + x)\nreturn {result}")
    optimized = optimize_and_compare(model, X, executes={"aten::max_pool2d": 1, "aten::relu_": 1})
    with record_operators() as operators:
        optimized(X)
    assert (operators.index("aten::max_pool2d") < operators.index("aten::relu_")) == is_swapped
