"""Calls are serialized unless the analysis proves that no method writes state."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.core.calls.replay.cache import CALLS_BEFORE_REPLAY, Replay
from bridge.core.calls.unit_lock import UnitLock
from bridge.core.ir import mutation
from tests.optimizer.building import build_forward_module
from tests.support import TORCH_PYTHON, needs_torch, run_child

HELPERS = {
    "add_one": "def add_one(self, tensor):\n    return tensor.add_(1)\n",
    "get_argument": "def get_argument(self, tensor):\n    return tensor\n",
    "get_state": "def get_state(self):\n    return self.state\n",
    "append_tensor": "def append_tensor(self, tensors: List[Tensor], tensor):\n    tensors.append(tensor)\n",
    "add_one_if": "def add_one_if(self, tensor, flag: bool):\n    if flag:\n        tensor.add_(1)\n",
}
# Each writes `target`, which is either the attribute or a copy of it.
WRITES = [
    "target.add_(1)",
    "first, second = target.unbind(0); second.zero_()",
    "target.chunk(2)[1].zero_()",
    "target.split(1)[0].t().expand(2, 1).zero_()",
    "torch.unsafe_split(target, 1)[0].zero_()",
    "target.as_strided([1], [1]).zero_()",
    "target.data[0] = 1",
    "target[x > 0] = 1",
    "torch.add(x, x, out=target)",
    "x = torch.dropout(target, 0.5, False).add_(1)",
    "x = torch.einsum('ij->ji', [target]).add_(1)",
    "x = target.type_as(x).add_(1)",
    "target.to(x).contiguous().cpu().add_(1)",
    "x = target.dequantize().add_(1)",
    "torch.broadcast_tensors([x, target])[1].add_(1)",
    "tensors = [x, target]; torch._foreach_add_(tensors, 1); x = tensors[0]",
    "y = x.clone(); y.set_(target); x = y.add_(1)",
    "pair = (x, target); pair[1].add_(1)",
    "table = {'a': [target]}; table['a'][0].add_(1)",
    "table = {'a': target}; table.values()[0].add_(1)",
    "inner = [x]; outer = [inner]; outer[0].append(target); inner[1].add_(1)",
    "tensors = [x]; self.append_tensor(tensors, target); tensors[1].add_(1)",
    "([x] + [target])[1].add_(1)",
    "y = target if x.dim() > 1 else x; y.add_(1)",
    "y = x\nfor _ in range(x.size(0)):\n    y.add_(1)\n    y = target",
    "y: Optional[Tensor] = target if x.dim() > 1 else None\nif y is not None:\n    y.add_(1)",
    "y: Any = target\nif isinstance(y, Tensor):\n    y.add_(1)",
    "self.add_one(target)",
    "self.get_argument(target).add_(1)",
    "self.add_one_if(x, False); self.add_one_if(target, True)",
    "self.add_one_if(target, x.dim() > 1)",
    "torch.batch_norm(x, None, None, target[0], target[1], True, 0.1, 1e-5, False)",
    "torch.instance_norm(x, None, None, target[0], target[1], True, 0.1, 1e-5, False)",
    "x, _ = torch.batch_norm_update_stats(x, target[0], target[1], 0.1)",
    "x = torch._no_grad_embedding_renorm_(target, x.long(), 1.0, 2.0)",
    "torch.rrelu_with_noise(x, target, 0.1, 0.3, True)",
    "torch.fused_moving_avg_obs_fake_quant(x, x, x, target, x, x, x, 0.1, 0, 255, 0)",
]


def build_module(body, training=False):
    definition = bridge.ClassType("Model", module=True)
    attributes = {"state": "Tensor", "sizes": "List[int]", "training": "bool"}
    for name, annotation in attributes.items():
        definition.add_attribute(name, annotation)
    lines = "".join(f"    {line}\n" for line in body.replace("; ", "\n").splitlines())
    helpers = "".join(source for name, source in HELPERS.items() if f"self.{name}(" in body)
    definition.define(f"{helpers}def forward(self, x):\n{lines}    return x")
    return definition(state=np.zeros((2, 2), np.float32), sizes=[2], training=training)


def is_serialized(module, name="forward"):
    return module.methods[name]._lock.is_stateful()


@pytest.mark.parametrize("write", WRITES)
def test_write_locks_only_if_it_can_reach_attribute(write):
    assert is_serialized(build_module(f"target = self.state\n{write}"))
    if "set_" not in write:
        assert not is_serialized(build_module(f"target = self.state * 2\n{write}"))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("self.state = x", True),
        ("self.get_state().add_(1)", True),
        ("self.sizes.append(1)", True),
        ("sizes = [self.sizes]; sizes[0].clear()", True),
        ("(x * self.state).sum().backward()", True),
        ("x.add_(self.state).relu_()", False),
        ("x.type_as(self.state).view(self.state.size()).relu_()", False),
        ("tensors = [x]; tensors.append(self.state)", False),
        ("sizes = self.sizes + [1]; sizes.append(1)", False),
        ("self.add_one_if(self.state, False)", False),
        ("torch.batch_norm(x, None, None, self.state[0], self.state[1], False, 0.1, 1e-5, False)", False),
    ],
)
def test_attribute_access_locks_only_if_it_writes(body, expected):
    assert is_serialized(build_module(body)) is expected


def test_verdict_follows_training_mode():
    module = build_module("self.add_one_if(self.state, self.training)")
    assert not is_serialized(module)
    assert is_serialized(module.train())
    assert not is_serialized(module.eval())
    module.training = True
    assert is_serialized(module)


def test_verdict_follows_new_methods_and_hooks():
    module = build_module("x = self.state")
    assert not is_serialized(module)
    module.type.add_forward_hook("def hook(self, input: Tuple[Tensor], output):\n    return output.add_(1)")
    assert is_serialized(module)

    module = build_module("x = self.state")
    module.type.define("def reset(self):\n    self.state.zero_()")
    assert not is_serialized(module)
    assert is_serialized(module, "reset")
    assert is_serialized(module)


@pytest.mark.parametrize("is_replayed", [False, True])
@pytest.mark.parametrize(("body", "expected"), [("self.add_one(self.state)", True), ("x = x + 1", False)])
def test_call_waits_for_lock_only_if_stateful(body, expected, is_replayed, monkeypatch):
    module, x = build_module(body), np.ones(2, np.float32)
    monkeypatch.setattr("bridge.core.calls.replay.cache._QUICK_SECONDS", float("inf"))
    for _ in range(CALLS_BEFORE_REPLAY + 1 if is_replayed else 1):
        module(x)
    replays, verdicts, is_decided = [], [], threading.Event()
    run_replay, is_stateful = Replay.run, UnitLock.is_stateful

    def record_verdict(lock):
        verdicts.append(is_stateful(lock))
        is_decided.set()
        return verdicts[-1]

    monkeypatch.setattr(Replay, "run", lambda replay: replays.append(replay) or run_replay(replay))
    monkeypatch.setattr(UnitLock, "is_stateful", record_verdict)
    lock = module.methods["forward"]._lock
    with ThreadPoolExecutor(1) as executor:
        assert lock.acquire()
        try:
            call = executor.submit(module, x)
            assert is_decided.wait(60)
            if not expected:
                call.result(60)
            assert call.done() is not expected
        finally:
            lock.release()
        call.result(60)
    assert (verdicts, len(replays)) == ([expected], is_replayed)


def test_analysis_visits_each_function_once(monkeypatch):
    depth, visited_kinds = 30, []
    definition = bridge.ClassType("Model", module=True)
    source = "def level0(self, x):\n    return x + 1\n"
    for level in range(depth):
        source += f"def level{level + 1}(self, x):\n    return self.level{level}(self.level{level}(x))\n"
    definition.define(source)
    visit_node = mutation._Context._visit_node
    monkeypatch.setattr(
        mutation._Context,
        "_visit_node",
        lambda self, node: visited_kinds.append(node.kind) or visit_node(self, node),
    )
    assert not is_serialized(definition(), f"level{depth}")
    assert visited_kinds.count("prim::CallMethod") == 2 * depth


def test_custom_operator_locks():
    # libtorch registers this one as a library would. Its schema declares no write.
    assert is_serialized(build_forward_module("return ops._test.leaky_relu(x)"))
    assert not is_serialized(build_forward_module("return ops.aten.leaky_relu(x)"))


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    process = run_child(Path(__file__).with_name("lock_models.py"), directory, python=TORCH_PYTHON)
    assert process.returncode == 0, process.stderr
    return directory


@needs_torch
@pytest.mark.parametrize(
    "name",
    [
        "Helper.pt",
        "Helper.pt2",
        "Fork.pt",
        "Boxed.pt",
        "ContextManager.pt",
        "Interface.pt",
        "TracedConstant.pt",
        "MaxNorm.pt",
        "FakeQuantize.pt",
        "CustomClass.pt",
    ],
)
def test_stateful_torch_models_lock(model_directory, name):
    assert is_serialized(bridge.load(model_directory / name))


@needs_torch
@pytest.mark.parametrize("suffix", ["scripted.pt", "traced.pt", "exported.pt2"])
@pytest.mark.parametrize("name", ["Residual", "Encoder", "Recurrent"])
def test_stateless_models_and_optimized_copies_do_not_lock(model_directory, name, suffix):
    module = bridge.load(model_directory / f"{name}.{suffix}")
    assert not is_serialized(module)
    assert not is_serialized(module.optimize())


@needs_torch
def test_batch_norm_locks_only_in_training(model_directory):
    module = bridge.load(model_directory / "Residual.scripted.pt")
    assert not is_serialized(module)
    module["norm"].train()
    assert is_serialized(module)
    assert not is_serialized(module.eval())
