"""A change to an optimized model takes effect or raises."""

import copy

import numpy as np
import pytest

import bridge
from tests.optimizer.building import (
    assert_close,
    build_module,
    generate_normal,
    generate_weight,
    reload_model,
)
from tests.support import ROOT

W, X = generate_weight(64, 64), generate_normal(4, 64)
DROPOUT = """
training : bool
def forward(self, x):
  self.calls.add_(1)
  return torch.dropout(x, 0.5, self.training)
"""


def build_network(training, child_training):
    model = build_module("training : bool\ndef forward(self, x):\n  return x")
    child = build_module(DROPOUT, name="Child", calls=np.zeros(1, np.float32))
    model.raw.register_module("child", child.raw)
    model.raw.define("def predict(self, x):\n  return self.child.forward(x)\n")
    model.training, child.training = training, child_training
    return model


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("transform", [lambda model: model, reload_model, bridge.Module.optimize])
def test_only_frozen_mode_is_accepted(training, transform):
    optimized = transform(build_network(training, training).optimize())
    for module in (optimized, optimized.child):
        assert module.train(training) is module
        module.training = training
        with pytest.raises(ValueError, match="on the original"):
            module.train(not training)
        with pytest.raises(ValueError, match="on the original"):
            module.training = not training
        with pytest.raises(ValueError, match="on the original"):
            module.attributes["training"] = not training
        assert module.training is training
    assert np.array_equal(optimized.predict(X), X) is not training


@pytest.mark.parametrize("training", [False, True])
def test_model_frozen_in_mixed_modes_rejects_both_modes(training):
    optimized = build_network(False, True).optimize()
    with pytest.raises(ValueError, match="frozen in mixed mode"):
        optimized.train(training)
    assert (optimized.training, optimized.child.training) == (False, True)


def test_model_that_ignores_training_flag_accepts_both_modes():
    model = build_module("training : bool\ndef forward(self, x):\n  return torch.linear(x, self.w)", w=W)
    model.training = True
    optimized = model.optimize()
    assert optimized.eval().training is False
    assert optimized.train().training is True
    assert_close(optimized(X), X @ W.T)


def test_worker_rejects_mode_change(tmp_path):
    build_network(True, True).optimize().save(tmp_path / "optimized.pt")
    with bridge.load(tmp_path / "optimized.pt", isolated=True) as optimized:
        with pytest.raises(ValueError, match="frozen in training mode"):
            optimized.eval()
        with pytest.raises(ValueError, match="frozen in training mode"):
            optimized.training = False


def test_file_without_recorded_mode_rejects_training():
    optimized = bridge.load(ROOT / "tests/released/0.1.0/optimized.pt").eval()
    with pytest.raises(ValueError, match="frozen in evaluation mode"):
        optimized.train()


@pytest.mark.parametrize("weights", [{}, {"w": W}])
def test_load_weights_is_rejected_where_weights_are_constants(weights):
    optimized = build_module("def forward(self, x):\n  return torch.linear(x, self.w)", w=W).optimize()
    with pytest.raises(ValueError, match="weights are constants"):
        optimized.load_weights(weights)


def test_attribute_preserved_for_another_instance_is_assignable():
    model = build_module("def forward(self, x):\n  return x")
    first = build_module("p : int\nq : int\ndef forward(self):\n  return self.p + self.q", name="Child")
    first.p = first.q = 1
    model.raw.register_module("first", first.raw)
    second = copy.copy(first)
    model.raw.register_module("second", second.raw)
    updates = "  self.first.p += 1\n  self.second.q += 1\n"
    model.raw.define(f"def step(self):\n{updates}  return self.first.forward() + self.second.forward()\n")
    optimized = model.optimize()
    optimized.first.q = 100
    assert optimized.step() == (2 + 100) + (1 + 2)
