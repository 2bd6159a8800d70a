"""The profiler on which the tests of fast paths depend."""

import pytest

import bridge
from tests.optimizer.building import build_forward_module, generate_normal
from tests.optimizer.profiling import AT_LEAST_ONCE, assert_executes, record_operators

BRANCHES = """
for _ in range(x.size(0)):
  x = torch.linear(x, x) if x.dim() == 2 else x.sin()
return x.cos()
"""


@pytest.mark.parametrize(
    ("shape", "expected"), [((2, 2), ["aten::linear"] * 2), ((3,), ["aten::sin"] * 3), ((0,), [])]
)
def test_record_operators_lists_executed_outermost_operators(shape, expected):
    model, x = build_forward_module(BRANCHES), bridge.Tensor(generate_normal(*shape))
    with record_operators() as operators:
        model.methods["forward"].invoke(x)
    assert operators == [*expected, "aten::cos"]


def test_record_operators_includes_operator_that_raises():
    model = build_forward_module("return torch.linear(x, x.t())")
    with record_operators() as operators, pytest.raises(bridge.BridgeError):
        model(generate_normal(2, 3))
    assert "aten::linear" in operators


@pytest.mark.parametrize("counts", [{"aten::linear": AT_LEAST_ONCE}, {"aten::sin": 0}, {"aten::sin": 2}])
def test_assert_executes_rejects_wrong_counts(counts):
    model = build_forward_module(BRANCHES)
    with pytest.raises(AssertionError, match="expected operator counts"), assert_executes(counts):
        model(generate_normal(3))
