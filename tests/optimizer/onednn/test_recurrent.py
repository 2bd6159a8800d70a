import numpy as np
import pytest

import bridge
from tests.optimizer.building import (
    assert_same_outcome,
    assert_same_results,
    build_forward_module,
    generate_non_finite_copies,
    generate_normal,
    generate_weight,
    optimize_and_compare,
    reload_model,
)
from tests.optimizer.profiling import AT_LEAST_ONCE, LINEAR_KERNEL, LSTM_KERNEL

CELL = {
    "w": generate_weight(160, 24),
    "u": generate_weight(160, 40),
    "a": generate_normal(160),
    "b": generate_normal(160),
}
LSTM = "return torch.lstm(x, [h, c], [self.w, self.u, self.a, self.b], True, 1, 0.0, {}, False, False)"
LSTM_FAST_PATH, LSTM_FALLBACK = {LSTM_KERNEL: 1, "aten::lstm": 0}, {LSTM_KERNEL: 0, "aten::lstm": 1}
GRU_FAST_PATH, GRU_FALLBACK = (
    {LINEAR_KERNEL: AT_LEAST_ONCE, "aten::gru": 0},
    {LINEAR_KERNEL: 0, "aten::gru": 1},
)


def test_lstm_uses_initial_state():
    model, x, (h, c) = (
        build_forward_module(LSTM.format(False), "x, h, c", **CELL),
        generate_normal(7, 3, 24),
        generate_normal(2, 1, 3, 40),
    )
    optimized = optimize_and_compare(model, (x, h, c), (x[:1], h, c), executes=LSTM_FAST_PATH)
    assert_same_results(model, optimized, (x[:, :0], h[:, :0], c[:, :0]), executes=LSTM_FALLBACK)
    for other in [(x[:0], h, c), (x.astype(np.float64), h, c)]:
        assert_same_outcome(model, optimized, *other, executes=LSTM_FALLBACK)


def test_lstm_in_training_is_not_lowered():
    model = build_forward_module(LSTM.format(True), "x, h, c", **CELL)
    optimize_and_compare(
        model,
        (generate_normal(7, 3, 24), *generate_normal(2, 1, 3, 40)),
        executes=LSTM_FALLBACK,
        absent=[LSTM_KERNEL],
    )


def test_bfloat16_lstm_is_within_tolerance_over_many_steps(bfloat16):
    model, x, (h, c) = (
        build_forward_module(LSTM.format(False), "x, h, c", **CELL),
        generate_normal(500, 3, 24),
        generate_normal(2, 1, 3, 40),
    )
    optimized = reload_model(model.optimize(bfloat16))
    assert assert_same_outcome(model, optimized, x, h, c, tolerance=0.02, executes=LSTM_FAST_PATH)
    assert not np.allclose(optimized(x, h, c)[0], model(x, h, c)[0], atol=1e-4)
    # An input that requires gradients takes the fallback.
    tracked = bridge.Tensor(x)
    tracked.raw.set_requires_grad(True)
    assert assert_same_outcome(model, optimized, tracked, h, c, tolerance=0.02, executes=LSTM_FALLBACK)


def test_gru_uses_initial_state_and_is_not_decomposed_in_training():
    gru = "return torch.gru(x, h, [self.w, self.u, self.a, self.b], True, 1, 0.0, {}, False, False)"
    cell = {
        "w": generate_weight(600, 24),
        "u": generate_weight(600, 200),
        "a": generate_normal(600),
        "b": generate_normal(600),
    }
    model, x, h = (
        build_forward_module(gru.format(False), "x, h", **cell),
        generate_normal(4, 9, 24),
        generate_normal(1, 9, 200),
    )
    optimized = optimize_and_compare(model, (x, h), (x[:1], h), executes=GRU_FAST_PATH)
    # The path of a single sequence depends on the CPU.
    assert_same_results(model, optimized, (x[:, :1], h[:, :1]), executes=None)
    assert_same_results(model, optimized, (x[:, :0], h[:, :0]), executes=GRU_FALLBACK)
    for other in [(x[:0], h), (x.astype(np.float64), h), (x, h[:, :1])]:
        assert_same_outcome(model, optimized, *other, executes=GRU_FALLBACK)
    assert not assert_same_outcome(model, optimized, x[..., 1:], h)
    for non_finite in generate_non_finite_copies(h):
        assert assert_same_outcome(model, optimized, x, non_finite, executes=GRU_FAST_PATH)
    optimize_and_compare(
        build_forward_module(gru.format(True), "x, h", **cell),
        (x, h),
        executes=GRU_FALLBACK,
        absent=["mkldnn::"],
    )


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize(("kind", "gate_count"), [("rnn_tanh", 1), ("rnn_relu", 1), ("gru", 3)])
def test_native_recurrent_operator_gets_contiguous_steps(kind, gate_count, batch_first):
    source = f"return torch.{kind}(x, h, [self.w, self.u], False, 1, 0.0, False, False, {batch_first})"
    model = build_forward_module(
        source, "x, h", w=generate_weight(8 * gate_count, 6), u=generate_weight(8 * gate_count, 8)
    )
    x, h = generate_normal(3, 3, 6), generate_normal(1, 3, 8)
    optimized = optimize_and_compare(
        model, (x, h), (x.swapaxes(0, 1), h), executes={f"aten::{kind}": 1, "aten::contiguous": 1}
    )
    assert not assert_same_outcome(model, optimized, x[..., 1:], h)
