"""The module-level guarantees of `optimize`: methods, state, serialization and precision."""

import gc

import numpy as np
import pytest

import bridge
from tests.optimizer.building import (
    assert_close,
    assert_same_call_sequence,
    build_forward_module,
    build_module,
    generate_normal,
    generate_weight,
    get_graph_text,
    reload_model,
)
from tests.optimizer.profiling import LINEAR_KERNEL, assert_executes
from tests.support import get_shared_model

W, X = generate_weight(800, 800), generate_normal(4, 800)
FAST_PATH = {LINEAR_KERNEL: 1, "aten::linear": 0}
ACCUMULATOR = """
def forward(self, x):
  self.total.add_(torch.linear(x, self.w).sum(0))
  return self.total.clone()
def reset(self):
  self.total = torch.zeros([800])
def project(self, x, gain: float = 2.0):
  return torch.linear(x, self.w) * gain
"""


def build_accumulator():
    return build_module(ACCUMULATOR, w=W, total=np.zeros(800, np.float32))


def test_methods_are_preserved_and_state_is_independent_of_original():
    model, step = build_accumulator(), (X @ W.T).sum(0)
    model(X)
    before = get_graph_text(model)
    optimized = model.optimize()
    assert list(optimized.methods) == list(model.methods)
    with assert_executes(FAST_PATH):
        assert_close(optimized.project(X), 2 * X @ W.T)
    with assert_executes(FAST_PATH):
        assert_close(optimized(X), 2 * step)
    for _ in range(3):
        optimized.reset()
        assert_close(optimized(X), step)
    assert_close(model(X), 2 * step)
    assert get_graph_text(model) == before


@pytest.mark.parametrize(
    ("annotation", "initializer", "counter"),
    [
        ("Tensor", "torch.zeros([1]) if n > 0 else torch.ones([1])", "self.state"),
        ("Optional[Tensor]", "torch.zeros([1])", "unchecked_cast(Tensor, self.state)"),
        ("Tuple[int, Tensor]", "(1, torch.zeros([1]))", "self.state[1]"),
        ("Tuple[int, Tensor]", "(n, torch.zeros([1]))", "self.state[1]"),
        ("List[Tensor]", "[torch.zeros([1])]", "self.state[0]"),
        ("List[List[Tensor]]", "[[torch.zeros([1])]]", "self.state[0][0]"),
        ("Dict[str, Tensor]", "{'a': torch.zeros([1])}", "self.state['a']"),
    ],
)
def test_reset_reinitializes_state(annotation, initializer, counter):
    source = f"""
    state : {annotation}
    def reset(self, n: int):
      self.state = {initializer}
    def forward(self):
      return float({counter}.add_(1))
    """
    model = build_module(source)
    model.reset(1)
    optimized = model.optimize()
    for _ in range(3):
        assert [optimized(), optimized()] == [1, 2]
        optimized.reset(1)


@pytest.mark.parametrize(
    ("reset", "total"),
    [
        ("self.items.append(torch.zeros([1]))", "self.items[-1].add_(1)"),
        ("self.named['a'] = torch.zeros([1])", "self.named['a'].add_(1)"),
        ("self.a = torch.zeros([1]).expand_as(self.a)", "self.a.add_(1)"),
        ("self.a = self.b", "self.a.add_(1) + self.b"),
        ("self.items[0].add_(1)", "self.items[0] + 2 * self.items[1]"),
        ("pass", "self.items[x.dim()].add_(1) + self.items[0]"),
        ("pass", "self.a.type_as(x).add_(1) + self.b"),
        ("pass", "torch.zeros([1]).type_as(x).add_(1)"),
    ],
)
def test_indirectly_mutated_state_matches_original(reset, total):
    source = f"""
    items : List[Tensor]
    named : Dict[str, Tensor]
    def reset(self):
      {reset}
    def forward(self, x):
      return x + {total}
    """
    a, b, first, second, third = np.zeros((5, 1), np.float32)
    model = build_module(source, a=a, b=b)
    model.attributes["items"], model.attributes["named"] = [first, second], {"a": third}
    assert_same_call_sequence(model, generate_normal(1))


def test_attribute_name_may_collide_with_packed_weights():
    source = "return torch.linear(x, self.w) + self._packed_weights.add_(1)"
    optimized = (
        build_forward_module(source, w=W, _packed_weights=np.zeros(1, np.float32)).optimize().optimize()
    )
    assert get_graph_text(optimized).count("mkldnn::") == 1
    with assert_executes(FAST_PATH):
        assert_close(optimized(X), X @ W.T + 1)


def test_mutation_of_original_does_not_affect_copy():
    model = build_module(
        "def forward(self, x):\n  return x + self.b\ndef zero_bias(self):\n  self.b.zero_()", b=X
    )
    optimized = model.optimize()
    model.zero_bias()
    model.close()
    assert_close(optimized(X), 2 * X)


def test_saved_model_preserves_state_and_extra_files(tmp_path):
    build_accumulator().save(tmp_path / "original.pt", {"labels.txt": "cat"})
    optimized = bridge.load(tmp_path / "original.pt").optimize()
    first = optimized(X)
    optimized.save(tmp_path / "optimized.pt")
    reloaded = bridge.load(tmp_path / "optimized.pt")
    assert reloaded.extra_files == {"labels.txt": b"cat"}
    with assert_executes(FAST_PATH):
        assert_close(reloaded(X), 2 * first)
    assert_close(reload_model(reloaded)(X), 3 * first)


def test_optimize_is_idempotent():
    optimized = build_forward_module("return torch.linear(x, self.w)", w=W).optimize().optimize()
    assert get_graph_text(optimized).count("mkldnn::") == 1
    with assert_executes(FAST_PATH):
        assert_close(optimized(X), X @ W.T)


def test_optimized_model_rejects_another_precision(bfloat16):
    optimized = build_forward_module("return torch.linear(x, self.w)", w=W).optimize()
    with pytest.raises(ValueError, match="already optimized, in float32"):
        optimized.optimize(bfloat16)


def test_optimized_model_does_not_serialize_calls():
    optimized = build_forward_module("return torch.linear(x, self.w)", w=W).optimize()
    for module in (optimized, reload_model(optimized)):
        assert not module.methods["forward"]._lock.is_stateful()


@pytest.mark.parametrize("precision", ["float16", "bf16", None, []])
def test_unknown_precision_is_rejected(precision):
    with pytest.raises(ValueError, match="expected 'float32' or 'bfloat16'"):
        build_accumulator().optimize(precision)


def test_bfloat16_is_within_tolerance_with_float32_input_and_output(bfloat16):
    source = "return torch.linear(torch.relu(torch.linear(x, self.w)), self.w)"
    optimized = build_forward_module(source, w=W).optimize(bfloat16)
    expected = np.maximum(X @ W.T, 0) @ W.T
    with assert_executes(FAST_PATH | {LINEAR_KERNEL: 2}):
        result = optimized(X)
    assert_close(result, expected, 0.02)
    assert np.abs(result - expected).max() > 1e-4
    assert get_graph_text(optimized).count("aten::_to_copy") == 1
    with assert_executes({LINEAR_KERNEL: 0}), pytest.raises(bridge.BridgeError, match="dtype"):
        optimized(X.astype(np.float64))


def test_scalar_is_added_in_float32(bfloat16):
    optimized = build_forward_module("return torch.linear(x, self.w) + 1000", w=W).optimize(bfloat16)
    with assert_executes(FAST_PATH):
        assert_close(optimized(X) - 1000, X @ W.T, 0.02)


def test_optimize_leaks_no_handles():
    model = build_accumulator()
    model.optimize()(X)
    gc.collect()
    before = bridge.live_handles()
    model.optimize()(X)
    assert bridge.live_handles() == before


@pytest.mark.parametrize(("rate", "shape"), [(16000, (1, 512)), (8000, (256,)), (16000, (64, 512))])
def test_silero_matches_original_on_each_chunk(rate, shape):
    model = bridge.load(get_shared_model("silero-vad/silero_vad.jit"))
    optimized = model.optimize()
    for _ in range(2):
        for chunk in 0.3 * generate_normal(5, *shape):
            assert_close(optimized(chunk, rate), model(chunk, rate))
        model.reset_states()
        optimized.reset_states()
    with pytest.raises(ValueError, match="Provided number of samples"):
        optimized(generate_normal(1, 600), 16000)
