"""Programs on which libtorch's own graph passes change the result. Expected values are NumPy's."""

import numpy as np
import pytest

import bridge
from bridge.core.ir.peephole_guards import guard_unit
from tests.optimizer.building import (
    assert_close,
    assert_same_outcome,
    build_forward_module,
    generate_normal,
    generate_weight,
    get_graph_text,
    lint_graphs,
    reload_model,
)
from tests.optimizer.profiling import CONVOLUTION_KERNEL, assert_executes

FLAGS = np.array([True, False, True])
DOUBLED_FLAGS = 2 * FLAGS.astype(np.int64)
NUMBERS = np.float32([1, -2, 3])
# The body of a function of `x`, its input, and its output.
PROGRAMS = {
    "times one": ("y = x * 1\nreturn y + y", FLAGS, DOUBLED_FLAGS),
    "one times": ("y = 1 * x\nreturn y + y", FLAGS, DOUBLED_FLAGS),
    "plus zero": ("y = x + 0\nreturn y + y", FLAGS, DOUBLED_FLAGS),
    "folded operand": ("y = x * len([x])\nreturn y + y", FLAGS, DOUBLED_FLAGS),
    "unrolled loop": (
        "y = torch.zeros([3], dtype=4)\nfor i in range(2):\n  z = x * i\n  y = y + (z + z)\nreturn y",
        FLAGS,
        DOUBLED_FLAGS,
    ),
    "number operand": ("y = x * torch.tensor(1).item()\nreturn y + y", FLAGS, DOUBLED_FLAGS),
    "negative zero plus zero": ("return 1 / (x + 0)", np.float32([-0.0]), np.float32([np.inf])),
    "copy before a write": (
        "y = x * 2\nreturn torch.dropout(y * 1, 0.5, False).add_(1) - y",
        NUMBERS,
        np.ones(3, np.float32),
    ),
    "minus zero before a write": (
        "y = x * 2\nreturn torch.atleast_1d(y - 0).add_(1) - y",
        NUMBERS,
        np.ones(3, np.float32),
    ),
    "dropout in either mode": ("return torch.dropout(x, 0.5, x.numel() > 9)", NUMBERS, NUMBERS),
    "int divided by one": ("return x * (x.size(0) / 1)", FLAGS, np.float32([3, 0, 3])),
    "NaN differs from itself": (
        "n = float(x[0])\nreturn torch.tensor([n != n])",
        np.float32([np.nan]),
        [True],
    ),
    "NaN, computed twice": (
        "return torch.tensor([float(x.sum()) == float(x.sum())])",
        np.float32([np.nan]),
        [False],
    ),
    "rank of an unbatched convolution": (
        "y = torch.conv1d(x, torch.ones([1, 1, 1]))\nreturn y * y.dim()",
        NUMBERS[None],
        2 * NUMBERS[None],
    ),
}
# Freezing runs more passes than a loaded model's executor does.
FROZEN_PROGRAMS = {
    **{
        f"write through {view}": (
            f"a = x + 1\nb = x + 1\nreturn {view}.add_(1) - b",
            NUMBERS,
            np.ones(3, np.float32),
        )
        for view in (
            "torch.dropout(a, 0.5, False)",
            "torch.dropout(a, 0.0, True)",
            "a.type_as(x)",
            "a.sum_to_size([3])",
            'torch.einsum("i->i", [a])',
        )
    },
    "shape of a detached tensor": (
        "a = x + 1\nb = a.detach().unsqueeze_(0)\nreturn a + b[0]",
        NUMBERS,
        2 * NUMBERS + 2,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_function_matches_eager_result(name):
    body, x, expected = PROGRAMS[name]
    unit = bridge.compile("def f(x):\n  " + body.replace("\n", "\n  "))
    np.testing.assert_array_equal(unit.f(x), expected, strict=True)


@pytest.mark.parametrize("name", PROGRAMS | FROZEN_PROGRAMS)
def test_optimized_model_matches_eager_result(name):
    body, x, expected = (PROGRAMS | FROZEN_PROGRAMS)[name]
    lint_graphs(optimized := build_forward_module(body).optimize())
    for model in (optimized, reload_model(optimized)):
        np.testing.assert_array_equal(model(x), expected, strict=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_guards_do_not_accumulate_through_saving(name):
    model, node_counts = build_forward_module(PROGRAMS[name][0]), []
    for _ in range(3):
        guard_unit(model._get_unit())
        node_counts.append(sum("prim::Constant" not in line for line in get_graph_text(model).splitlines()))
        model = reload_model(model)
    assert node_counts[1] == node_counts[2] <= node_counts[0]


@pytest.mark.parametrize(
    "view", ["x.type_as(x)", "torch.dropout(x, 0.5, False)", "torch.dropout(x, 0.5, x.numel() > 9)"]
)
def test_write_is_visible_through_view_returned_by_callee(view):
    unit = bridge.compile(
        f"def get_view(x):\n  return {view}\n"
        "def f(x):\n  a = x + 1\n  b = get_view(a)\n  a.add_(1)\n  return b"
    )
    np.testing.assert_array_equal(unit.f(NUMBERS), NUMBERS + 2)


def test_detach_blocks_gradient():
    optimized = build_forward_module(
        "y = x.clone().requires_grad_()\n(y * y.detach()).sum().backward()\nreturn y.grad"
    ).optimize()
    with bridge.enable_grad():
        np.testing.assert_array_equal(np.asarray(optimized(NUMBERS)), NUMBERS)


def test_nested_tensor_rank_is_preserved():
    unit = bridge.compile(
        "def convolve(x):\n  return torch.conv1d(x, x)\n"
        "def get_rank(x):\n  return torch._nested_tensor_from_tensor_list([x, x[1:]]).dim()"
    )
    assert unit.get_rank(NUMBERS) == 2


def test_rank_check_does_not_prevent_fusion(all_convolutions_lowered):
    body = """
        y = torch.conv2d(x, self.kernel, None, 1, 1)
        if y.dim() != 4:
          ops.prim.RaiseException("expected a batch")
        return torch.batch_norm(y, None, None, self.mean, self.variance, False, 0.1, 1e-5, False)
    """
    model = build_forward_module(
        body,
        kernel=generate_weight(16, 16, 3, 3),
        mean=generate_normal(16),
        variance=generate_normal(16) ** 2 + 1,
    )
    optimized, x = model.optimize(), generate_normal(2, 16, 32, 32)
    text = get_graph_text(optimized)
    assert text.index("mkldnn::_convolution_pointwise") < text.index("aten::batch_norm") < text.index("Raise")
    assert assert_same_outcome(model, optimized, x, executes={CONVOLUTION_KERNEL: 1, "aten::batch_norm": 0})
    with pytest.raises(bridge.BridgeError, match="expected a batch"):
        optimized(generate_normal(16, 16, 16))


def test_fast_path_handles_output_of_unbatched_convolution():
    # The first layer is not rewritten, because its weight is an argument.
    body = "return torch.conv2d(torch.conv2d(x, kernel), self.kernel, None, 1, 1)"
    kernel, arguments = (
        generate_weight(512, 512, 3, 3),
        (generate_normal(4, 8, 8), generate_weight(512, 4, 1, 1)),
    )
    optimized = build_forward_module(body, "x, kernel", kernel=kernel).optimize()
    expected = bridge.ops.aten.conv2d(bridge.ops.aten.conv2d(*arguments), kernel, None, [1, 1], [1, 1])
    with assert_executes({CONVOLUTION_KERNEL: 1, "aten::conv2d": 1}):
        assert_close(optimized(*arguments), expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_loaded_model_matches_eager_result(name, tmp_path):
    body, x, expected = PROGRAMS[name]
    build_forward_module(body).save(tmp_path / "model.pt")
    np.testing.assert_array_equal(bridge.load(tmp_path / "model.pt")(x), expected, strict=True)
