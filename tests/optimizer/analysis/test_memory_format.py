"""A lowered convolution returns channels-last tensors, which must not be observable."""

import pytest

from tests.optimizer.building import (
    build_forward_module,
    generate_normal,
    generate_weight,
    optimize_and_compare,
)
from tests.optimizer.profiling import CONVOLUTION_KERNEL, assert_executes

pytestmark = pytest.mark.usefixtures("all_convolutions_lowered")
CONVOLVE = "torch.conv2d(x, self.w, self.b, 1, 1)"
LAYER, IMAGES = (
    {"w": generate_weight(128, 128, 3, 3), "b": generate_normal(128)},
    generate_normal(2, 128, 6, 5),
)
FAST_PATH = {CONVOLUTION_KERNEL: 1, "aten::conv2d": 0}


@pytest.mark.parametrize(
    "consumers",
    [
        "return y.view([y.size(0), -1])",
        "return torch.relu(y).view_as(x.flatten())",
        "return torch.view_as_complex(y.narrow(3, 0, 4).contiguous().view([-1, 2])).abs()",
        "return torch.group_norm(y, 8).view([-1])",
        "return {'y': y}['y'].view([-1])",
        "for _ in range(x.size(0)):\n  y = y + 1\nreturn y.view([-1])",
        "return torch.max_pool2d(torch.relu(y), 2)",
        "z = torch.relu(y)\nreturn torch.max_pool2d(z, 2), z",
        "return y.add_(torch.max_pool2d(torch.relu_(y), 2).sum())",
    ],
)
def test_channels_last_output_is_not_observable(consumers):
    optimize_and_compare(
        build_forward_module(f"y = {CONVOLVE}\n{consumers}", **LAYER), IMAGES, executes=FAST_PATH
    )


@pytest.mark.parametrize(
    "consumers",
    [
        "return y.as_strided([7], [3])",
        "return y * y.stride(1)",
        "return y * int(y.is_contiguous())",
        "y.view([-1]).narrow(0, 0, 9).zero_()\nreturn y",
        "y.flatten().add_(1)\nreturn y",
        "z = y.contiguous()\ny.add_(1)\nreturn z",
    ],
)
def test_convolution_is_not_lowered_if_strides_are_observable(consumers):
    optimize_and_compare(
        build_forward_module(f"y = {CONVOLVE}\n{consumers}", **LAYER),
        IMAGES,
        executes={"aten::conv2d": 1},
        absent=["mkldnn::"],
    )


def test_view_that_requires_channels_last_input_succeeds():
    source = """
    y = torch.conv2d(x.permute([0, 3, 1, 2]), self.w)
    return [y][x.dim() - 4].permute([0, 2, 3, 1]).view([-1])
    """
    optimize_and_compare(
        build_forward_module(source, **LAYER), generate_normal(2, 6, 5, 128), executes=FAST_PATH
    )


def test_returned_tensor_is_contiguous():
    optimized = build_forward_module(f"return torch.relu({CONVOLVE})", **LAYER).optimize()
    with assert_executes(FAST_PATH):
        result = optimized.methods["forward"].invoke(IMAGES)
    assert result.raw.toTensor().is_contiguous()


def test_output_stored_in_dict_does_not_prevent_lowering():
    source = f"out = {{'x': x}}\nout[str(x.dim())] = {CONVOLVE}\nreturn out['4'].view([-1])"
    optimize_and_compare(build_forward_module(source, **LAYER), IMAGES, executes=FAST_PATH)
