"""Model features that only torch.jit.script produces. Expected values come from torch, for the same file."""

import copy
import json
from collections import namedtuple

import numpy as np
import pytest

import bridge
from bridge.core.calls.replay.cache import CALLS_BEFORE_REPLAY
from tests.support import TORCH_PYTHON, needs_torch, run_child

pytestmark = needs_torch

X = np.ones(2, np.float32)
SOURCE = """
import json
from typing import Any, NamedTuple
import torch
from torch import Tensor, nn

class Span(NamedTuple):
    start: int
    end: int

@torch.jit.script
class Box:
    def __init__(self, side: int):
        self.side = side
    @property
    def perimeter(self) -> int:
        return 4 * self.side
    @perimeter.setter
    def perimeter(self, perimeter: int):
        self.side = perimeter // 4

@torch.jit.interface
class Layer(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass

def append_length(module, inputs: tuple[Tensor], output: Tensor) -> tuple[Tensor, int]:
    return output, len(output)

class Model(nn.Module):
    activation: Layer

    def __init__(self):
        super().__init__()
        self.activation, self.box = nn.Tanh(), Box(3)
        self.layers = nn.ModuleList([nn.Tanh(), nn.ReLU()])
        self.heads = nn.ModuleDict({"sign": nn.Softsign()})
        self.quantized = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(2, 2)))
        self.hooked = nn.ReLU()
        self.hooked.register_forward_hook(append_length)
        self.register_buffer("positions", torch.arange(3).expand(2, 3), persistent=False)
        self.register_buffer("steps", torch.zeros(1, dtype=torch.int8))
        self.scale = nn.Parameter(torch.ones(1))
    @property
    def depth(self) -> int:
        return len(self.layers)
    def forward(self, x: Tensor, total: Tensor = torch.zeros(2)):
        return total.add_(self.activation.forward(x))
    @torch.jit.export
    def get_any(self) -> Any:
        return [Span(1, 2)], Span(3, 4)
    @torch.jit.export
    def get_length(self, span: Span) -> int:
        return span.end - span.start
    @torch.jit.export
    def repeat_box(self, box: Box, n: int):
        return [box for _ in range(n)]

model = Model().eval()
torch.jit.script(model).save("model.pt")
loaded = torch.jit.load("model.pt")
print(json.dumps({
    "any": repr(loaded.get_any()),
    "count": loaded.hooked(torch.ones(2))[1],
    "bias": model.quantized[0].bias().tolist(),
    "perimeter": model.box.perimeter,
}))
"""


@pytest.fixture(scope="module")
def scripted_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scripted")
    (directory / "make.py").write_text(SOURCE)
    process = run_child("make.py", python=TORCH_PYTHON, cwd=directory)
    assert process.returncode == 0, process.stderr
    return directory / "model.pt", json.loads(process.stdout)


@pytest.fixture
def model(scripted_model):
    return bridge.load(scripted_model[0])


@pytest.fixture
def expected(scripted_model):
    return scripted_model[1]


def test_named_tuples_keep_field_names_through_any(model, expected):
    assert repr(model.get_any()) == expected["any"]


def test_ivalue_tuple_with_other_field_names_is_rejected(model):
    backwards = namedtuple("Span", "end start")(5, 1)
    assert model.get_length(backwards) == model.get_length(bridge.IValue((1, 5))) == 4
    with pytest.raises(TypeError, match=r"'span': expected __torch__.Span, got IValue\(Span\(end=5"):
        model.get_length(bridge.IValue(backwards))


def test_hook_may_change_result_type(model, expected):
    output, count = model.hooked(X)
    assert (output.tolist(), count) == ([1, 1], expected["count"])


def test_properties_call_getter_and_setter(model, expected):
    assert (model.box.perimeter, model.depth) == (expected["perimeter"], 2)
    model.box.perimeter = 20
    assert model.box.side == 5
    with pytest.raises(AttributeError, match="'depth' has no setter"):
        model.depth = 3


def test_getitem_selects_submodule_by_index_or_name(model):
    assert model.layers[-1] == model.layers[1] == model.layers.attributes["1"]
    assert model.heads["sign"](X).tolist() == [0.5, 0.5]
    with pytest.raises(IndexError, match="2 submodules"):
        model.layers[2]
    with pytest.raises(KeyError, match="the submodules are sign"):
        model.heads["training"]


def test_cpp_class_instance_is_callable(model, expected, monkeypatch):
    monkeypatch.setattr("bridge.core.calls.replay.cache._QUICK_SECONDS", 60)
    packed = model.quantized[0]._packed_params._packed_params
    for _ in range(CALLS_BEFORE_REPLAY + 1):
        assert packed.bias().tolist() == expected["bias"]
    assert not packed.attributes


def test_default_tensor_is_copied_per_call(model):
    assert model(X).tolist() == model(X).tolist() == pytest.approx(np.tanh(X))


def test_incompatible_object_error_has_hint(model):
    with pytest.raises(TypeError, match=r"create one with bridge.Type.parse\('__torch__.Box', model.type\)"):
        model.repeat_box({"side": 1}, 1)
    assert model.repeat_box(bridge.Type.parse("__torch__.Box", model.type)(2), 1)[0].side == 2
    with pytest.raises(TypeError, match="each method of the interface"):
        model.activation = model.heads


def test_empty_list_result_keeps_element_class_alive(scripted_model):
    with bridge.load(scripted_model[0]) as model:
        boxes = model.methods["repeat_box"].invoke(model.box, 0)
    assert list(boxes.type.parts[0].attributes) == ["side"]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"steps": np.array([300])}, OverflowError, "out of range for int8"),
        ({"positions": np.zeros((2, 3), int)}, ValueError, "is expanded"),
    ],
)
def test_load_weights_is_atomic_for_unstorable_values(model, change, error, message):
    weights = {"scale": np.zeros(1)}
    with pytest.raises(
        KeyError, match=r"missing weights: positions.*dict\(model.named_buffers\(\)\) \| weights"
    ):
        model.load_weights(weights)
    with pytest.raises(error, match=message):
        model.load_weights(weights | dict(model.named_buffers()) | change)
    assert model.scale.tolist() == [1]
    model.load_weights(dict(model.named_buffers()) | weights)
    assert model.scale.tolist() == [0]


def test_closed_module_can_be_removed_from_set(model):
    other = copy.copy(model)
    models = {model, other}
    model.close()
    models.remove(model)
    assert models == {other}
