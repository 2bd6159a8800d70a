import numpy as np
import pytest

from tests.optimizer.building import (
    assert_same_outcome,
    assert_same_results,
    build_forward_module,
    generate_normal,
    generate_weight,
    get_graph_text,
    optimize_and_compare,
)
from tests.optimizer.profiling import CONVOLUTION_KERNEL, LINEAR_KERNEL

pytestmark = pytest.mark.usefixtures("all_convolutions_lowered")
ONEDNN = "mkldnn::"
NO_KERNEL = {CONVOLUTION_KERNEL: 0, LINEAR_KERNEL: 0}
FAST_PATH = {CONVOLUTION_KERNEL: 1, "aten::conv2d": 0}
FALLBACK = NO_KERNEL | {"aten::conv2d": 1}
CONVOLVE = "torch.conv2d(x, self.w, self.b, 1, 1)"
LAYER = {"w": generate_weight(128, 128, 3, 3), "b": generate_normal(128)}
NORM = {
    "scale": generate_normal(128),
    "shift": generate_normal(128),
    "mean": generate_normal(128),
    "var": generate_normal(128) ** 2 + 0.1,
}
NORMALIZE = "torch.batch_norm(y, self.scale, self.shift, self.mean, self.var, {}, 0.1, 1e-5, False)"
IMAGES = generate_normal(2, 128, 6, 5)


@pytest.mark.parametrize(
    ("source", "weight_shape", "input_shape"),
    [
        ("conv1d(x, self.w, None, 2, 1)", (96, 64, 3), (2, 64, 99)),
        ("conv1d(x, self.w, None, 3)", (96, 64, 1), (2, 64, 999)),
        ("conv2d(x, self.w, None, [2, 1], [0, 2], [1, 2], 4)", (64, 16, 3, 5), (2, 64, 30, 20)),
        ("conv2d(x, self.w, None, 2)", (96, 64, 1, 1), (2, 64, 21, 20)),
        ("conv2d(x, self.w, None, 1, 1)", (96, 64, 1, 1), (2, 64, 10, 9)),
        ("conv2d(x, self.w, None, 1, 1, 1, 64)", (64, 1, 3, 3), (2, 64, 40, 40)),
        ('conv2d(x, self.w, None, 1, "same", 2)', (32, 64, 3, 5), (2, 64, 9, 9)),
        ('conv2d(x, self.w, None, 1, "valid")', (32, 64, 3, 3), (2, 64, 9, 9)),
        ("conv3d(x, self.w, None, 1, 1)", (32, 16, 3, 3, 3), (2, 16, 5, 6, 7)),
    ],
)
def test_lowered_convolution_accepts_same_inputs_as_original(source, weight_shape, input_shape):
    model, x = (
        build_forward_module(f"return torch.{source}", w=generate_weight(*weight_shape)),
        generate_normal(*input_shape),
    )
    operator = f"aten::{source.partition('(')[0]}"
    # An unpadded 1 x 1 convolution is a linear layer.
    is_pointwise = set(weight_shape[2:]) == {1} and not source.endswith("1, 1)")
    kernel = LINEAR_KERNEL if is_pointwise else CONVOLUTION_KERNEL
    optimized = optimize_and_compare(model, x, x[0], x[..., ::-1], executes={kernel: 1, operator: 0})
    assert_same_results(model, optimized, x[:0], executes=NO_KERNEL | {operator: 1})
    for invalid in (x.astype(np.float64), x[:, 1:], x[None], x[..., :0]):
        assert_same_outcome(model, optimized, invalid, executes=NO_KERNEL | {operator: 1})
    assert_same_outcome(model, optimized, np.repeat(x[..., :1], 50, axis=0))


@pytest.mark.parametrize(
    "source",
    [
        "torch.conv_transpose2d(x, self.w)",
        "torch.convolution(x, self.w, None, [1, 1], [0, 0], [1, 1], True, [0, 0], 1)",
        'torch.conv2d(x, self.w.narrow(3, 0, 2), None, 1, "same")',
        "torch.conv2d(x, self.w, None, x.size(0))",
    ],
)
def test_unsupported_convolutions_are_not_lowered(source):
    operator = source.partition("(")[0].replace("torch.", "aten::")
    optimize_and_compare(
        build_forward_module(f"return {source}", **LAYER), IMAGES, executes={operator: 1}, absent=[ONEDNN]
    )


@pytest.mark.parametrize("scale", [NORM["scale"], np.where(np.arange(128) % 2, NORM["scale"], 0)])
def test_batch_norm_is_folded_only_for_batched_input(scale):
    source = (
        f"y = {CONVOLVE}\nif y.dim() > 4:\n  ops.prim.RaiseException('')\nreturn {NORMALIZE.format(False)}"
    )
    # The unused weight makes the model too large to keep unpacked weights.
    source = source.replace("\nreturn ", "\nreturn self.large, ")
    model = build_forward_module(source, large=generate_normal(2**21), **LAYER, **NORM | {"scale": scale})
    optimized = optimize_and_compare(model, IMAGES, executes=FAST_PATH | {"aten::batch_norm": 0})
    assert_same_results(
        model,
        optimized,
        IMAGES[:0],
        generate_normal(128, 128, 2),
        executes=FALLBACK | {"aten::batch_norm": 1},
    )


@pytest.mark.parametrize("result", [NORMALIZE.format(True), NORMALIZE.format(False) + " + y"])
def test_batch_norm_is_not_folded_in_training_or_with_second_consumer(result):
    model = build_forward_module(f"y = {CONVOLVE}\nreturn {result}", **LAYER, **NORM)
    optimize_and_compare(model, IMAGES, executes=FAST_PATH | {"aten::batch_norm": 1})


@pytest.fixture
def cost_model(all_convolutions_lowered, monkeypatch):
    """Restore the selection of profitable convolutions, and disable Winograd's method."""
    monkeypatch.undo()
    monkeypatch.setattr("bridge.optimizer.onednn.convolution.get_tile_size", lambda layer: 0)


@pytest.mark.usefixtures("cost_model")
@pytest.mark.parametrize(
    ("intermediate", "kernel_count"),
    [("torch.relu(x)", 2), ("torch.group_norm(x, 8)", 0), ("x.mean([2, 3], True)", 1)],
)
def test_convolution_between_two_format_conversions_is_not_lowered(intermediate, kernel_count):
    model = build_forward_module(f"x = {CONVOLVE}\nx = {intermediate}\nreturn {CONVOLVE}", **LAYER)
    optimized = optimize_and_compare(
        model, IMAGES, executes={CONVOLUTION_KERNEL: kernel_count, "aten::conv2d": 2 - kernel_count}
    )
    assert get_graph_text(optimized).count(ONEDNN) == kernel_count


@pytest.mark.usefixtures("cost_model")
def test_expanding_last_layer_is_not_lowered_and_gets_contiguous_input():
    model = build_forward_module(
        f"return torch.conv2d({CONVOLVE}, self.u)", u=generate_weight(256, 128, 1, 1), **LAYER
    )
    optimized = optimize_and_compare(
        model, IMAGES, executes={CONVOLUTION_KERNEL: 1, "aten::contiguous": 1, "aten::conv2d": 1}
    )
    assert get_graph_text(optimized).count(ONEDNN) == 1


@pytest.mark.usefixtures("cost_model")
@pytest.mark.parametrize(("channels", "kernel_count"), [(128, 0), (512, 1)])
def test_isolated_convolution_is_lowered_only_with_many_channels(channels, kernel_count):
    model = build_forward_module(
        "return torch.conv2d(x, self.w).flatten(1)", w=generate_weight(640, channels, 1, 1)
    )
    optimized = optimize_and_compare(
        model,
        generate_normal(2, channels, 3, 2),
        executes={LINEAR_KERNEL: kernel_count, "aten::conv2d": 1 - kernel_count},
    )
    assert_same_results(
        model, optimized, generate_normal(1, channels, 1, 1), executes={CONVOLUTION_KERNEL: 0}
    )
    assert get_graph_text(optimized).count(ONEDNN) == kernel_count
