import numpy as np
import pytest

import bridge
from bridge.runtime import jvm
from tests.optimizer.building import (
    assert_close,
    assert_same_outcome,
    assert_same_results,
    build_forward_module,
    generate_non_finite_copies,
    generate_normal,
    generate_weight,
    get_graph_text,
    optimize_and_compare,
)
from tests.optimizer.profiling import AT_LEAST_ONCE, CONVOLUTION_KERNEL, WINOGRAD_TRANSFORM, assert_executes

pytestmark = pytest.mark.usefixtures("all_convolutions_lowered", "avx512")
FAST_PATH = {WINOGRAD_TRANSFORM: AT_LEAST_ONCE, "aten::conv2d": 0}
DIRECT_KERNEL = {WINOGRAD_TRANSFORM: 0, CONVOLUTION_KERNEL: 1}
FALLBACK = {WINOGRAD_TRANSFORM: 0, CONVOLUTION_KERNEL: 0, "aten::conv2d": 1}


def compute_correlation(x, w, b, padding):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *((size, size) for size in padding)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    return (np.einsum("ncyxij,ocij->noyx", windows, w, optimize=True) + b[:, None, None]).astype(np.float32)


@pytest.mark.usefixtures("small_winograd_chunks")
@pytest.mark.parametrize("padding", [(1, 1), (0, 0), (2, 0), (1, 3)])
@pytest.mark.parametrize("channels", [(50, 64), (150, 130)])
def test_result_matches_numpy_for_any_batch_and_image_size(channels, padding):
    w, b = generate_weight(*channels, 3, 3), generate_normal(channels[0])
    optimized = build_forward_module(
        f"return torch.conv2d(x, self.w, self.b, 1, {list(padding)})", w=w, b=b
    ).optimize()
    sizes = np.random.default_rng(1).integers([1, 3, 3], [8, 18, 18], (12, 3))
    for batch, height, width in [*sizes, (5, 6, 6), (2, 12, 12), (1, 3, 70), (1, 70, 3)]:
        x = generate_normal(batch, channels[1], height, width)
        expected = compute_correlation(x, w, b, padding)
        # A smaller output may fill too little of its tiles to save multiplications.
        with assert_executes(FAST_PATH if min(expected.shape[2:]) >= 3 else {}):
            assert_close(optimized(x), expected, 1e-5)


def test_only_large_inputs_use_winograd():
    model = build_forward_module(
        "return torch.conv2d(x, self.w, None, 1, 1)", w=generate_weight(128, 128, 3, 3)
    )
    optimized, large = model.optimize(), generate_normal(jvm.get_active_settings().threads, 128, 32, 32)
    assert assert_same_outcome(model, optimized, large, executes=FAST_PATH)
    assert assert_same_outcome(model, optimized, generate_normal(1, 128, 6, 6), executes=DIRECT_KERNEL)


@pytest.mark.usefixtures("small_winograd_chunks")
@pytest.mark.parametrize(
    "activation",
    ["torch.relu(y)", "torch.silu(y)", "torch.hardswish(y)", "torch.gelu(y)", "torch.leaky_relu(y, 0.1)"],
)
def test_fused_consumers_and_unsupported_inputs(activation):
    norm = "torch.batch_norm(y, self.b, self.b, self.b, self.var, False, 0.1, 1e-5, False)"
    source = f"y = torch.conv2d(x, self.w, None, 1, 1)\ny = {norm}\nreturn {activation}"
    model = build_forward_module(
        source, w=generate_weight(64, 64, 3, 3), b=generate_normal(64), var=generate_normal(64) ** 2 + 0.1
    )
    x = generate_normal(3, 64, 12, 11)
    optimized = optimize_and_compare(model, x, x[..., ::-1], executes=FAST_PATH | {"aten::batch_norm": 0})
    assert_same_results(model, optimized, x * np.float32(1e36), executes=DIRECT_KERNEL)
    for non_finite in generate_non_finite_copies(x):
        assert assert_same_outcome(model, optimized, non_finite, executes=DIRECT_KERNEL)
    assert_same_results(model, optimized, x[:0], executes=FALLBACK)
    for invalid in (x.astype(np.float64), x[:, 1:], x[0], x[None], x[..., :0]):
        assert_same_outcome(model, optimized, invalid, executes=FALLBACK)


@pytest.mark.usefixtures("small_winograd_chunks")
@pytest.mark.parametrize("outlier", [-9999, 1e20, -3e38])
def test_outlier_pixel_affects_only_windows_that_contain_it(outlier):
    w, b, x = generate_weight(64, 64, 3, 3), generate_normal(64), generate_normal(1, 64, 16, 16)
    optimized = build_forward_module("return torch.conv2d(x, self.w, self.b, 1, 1)", w=w, b=b).optimize()
    with assert_executes(FAST_PATH):
        optimized(x)
    x[0, 0, :, :8] = outlier
    with assert_executes(DIRECT_KERNEL):
        assert_close(optimized(x)[..., 9:], compute_correlation(x, w, b, (1, 1))[..., 9:])


@pytest.mark.parametrize("extreme", [np.inf, np.nan, 1e38])
def test_extreme_weights_disable_winograd(extreme):
    w, b = generate_weight(64, 64, 3, 3), generate_normal(64)
    for arrays in ({"w": np.where(w > 0.1, extreme, w), "b": b}, {"w": w, "b": np.where(b > 1, extreme, b)}):
        assert WINOGRAD_TRANSFORM not in get_graph_text(
            build_forward_module("return torch.conv2d(x, self.w, self.b)", **arrays).optimize()
        )


@pytest.mark.usefixtures("small_winograd_chunks")
def test_plan_is_shared_only_by_images_of_equal_size():
    source = """
    a = torch.conv2d(torch.conv2d(x, self.w, None, 1, 1), self.u, None, 1, 1)
    b = torch.conv2d(a.transpose(2, 3), self.w, None, 1, 1)
    for _ in range(x.size(0)):
      b = torch.conv2d(b, self.u, None, 1, 1)[:, :, 1:]
    c = torch.conv2d(b[1:], self.w, None, 1, 1)
    return a, torch.conv2d(torch.conv2d(c, self.w), self.u), torch.conv2d(x, self.u, None, 1, 1)
    """
    model = build_forward_module(source, w=generate_weight(64, 64, 3, 3), u=generate_weight(64, 64, 3, 3))
    optimize_and_compare(model, generate_normal(3, 64, 12, 15), executes=FAST_PATH)


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ("2, 1", (64, 64, 3, 3)),
        ("1, 2, 2", (64, 64, 3, 3)),
        ("1, 1, 1, 2", (128, 64, 3, 3)),
        ("1, 1", (64, 64, 3, 1)),
        ("1, 1", (16, 64, 3, 3)),
        ("1, 1", (1280, 64, 3, 3)),
    ],
)
def test_unsupported_convolutions_do_not_use_winograd(arguments, shape):
    model = build_forward_module(
        f"return torch.conv2d(x, self.w, None, {arguments})", w=generate_weight(*shape)
    )
    assert WINOGRAD_TRANSFORM not in get_graph_text(model.optimize())


def test_saved_model_stores_each_weight_once(tmp_path):
    w, x = generate_weight(256, 256, 3, 3), generate_normal(jvm.get_active_settings().threads, 256, 21, 21)
    optimized = build_forward_module("return torch.conv2d(x, self.w, None, 1, 1)", w=w).optimize()
    optimized.save(tmp_path / "optimized.pt")
    assert (tmp_path / "optimized.pt").stat().st_size < 1.1 * w.nbytes
    reloaded = bridge.load(tmp_path / "optimized.pt")
    with assert_executes(FAST_PATH):
        actual = reloaded(x)
    np.testing.assert_array_equal(actual, optimized(x))
