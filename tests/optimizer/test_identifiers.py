"""Identifiers that are valid in an export, but that libtorch cannot serialize."""

import numpy as np
import pytest

import bridge
from tests.optimizer.building import assert_close, reload_model
from tests.support import TORCH_PYTHON, needs_torch, run_child

pytestmark = needs_torch
NAMES = [
    "φ",
    "层1",
    "😀",
    "é'",
    "a b",
    "0",
    "in",
    "class",
    "lambda",
    "None",
    "NoneType",
    "self",
    "torch",
    "range",
]
EXPORT = f"""
import sys, numpy, torch

class Layer(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.key = name
        self.register_parameter(name, torch.nn.Parameter(torch.randn(4, 4) / 2))
        self.state = torch.nn.Module()
        self.state.register_buffer(name, torch.zeros(4))

    def forward(self, x):
        count = getattr(self.state, self.key).add_(1)
        return torch.nn.functional.linear(x, getattr(self, self.key)).tanh() + count / 8

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for name in {NAMES}:
            self.add_module(name, Layer(name))

    def forward(self, ψ, int, float, annotate, NoneType):
        x = (ψ + int + float + annotate + NoneType).view(int.size(0) * 2, -1).view(-1, 4)
        for layer in self.children():
            x = layer(x)
        return x * (x.size(0) / 2)

torch.manual_seed(0)
model, inputs = Model().eval(), tuple(torch.randn(5, 3, 4).clone().unbind())
inputs = tuple(x.clone() for x in inputs)
shapes = [{{0: torch.export.Dim("batch")}}] * 5
torch.export.save(torch.export.export(model, inputs, dynamic_shapes=shapes), sys.argv[1] + "/model.pt2")
for buffer in model.buffers():
    buffer.zero_()
with torch.no_grad():
    expected = torch.stack([model(*inputs), model(*inputs)])
numpy.savez(sys.argv[1] + "/case.npz", inputs=torch.stack(inputs), expected=expected)
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("names")
    (directory / "export.py").write_text(EXPORT, encoding="utf-8")
    process = run_child(directory / "export.py", directory, python=TORCH_PYTHON)
    assert process.returncode == 0, process.stderr
    return directory


@pytest.mark.parametrize(
    "steps",
    [[], [reload_model, reload_model], [bridge.Module.optimize], [bridge.Module.optimize, reload_model]],
    ids=["loaded", "saved twice", "optimized", "optimized and saved"],
)
def test_identifiers_are_preserved(directory, steps):
    model, case = bridge.load(directory / "model.pt2"), np.load(directory / "case.npz")
    for step in steps:
        model = step(model)
    assert {name for name, _ in model.named_buffers()} == {f"{name}.state.{name}" for name in NAMES}
    for expected in case["expected"]:
        assert_close(model(*case["inputs"]), expected)
