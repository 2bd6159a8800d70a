"""A user's suite, which imports torch first. test_plugin.py runs it in the interpreter that has torch."""

import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import bridge

MODELS = Path(os.environ["MODELS"])
RUNTIMES = ["torch", "java", "optimized"]


def load_case(name):
    arrays = np.load(MODELS / name)
    return tuple(torch.from_numpy(arrays[key]) for key in sorted(arrays) if key != "out")


@pytest.mark.skipif(not Path(os.environ["SILERO"]).exists(), reason="silero_vad.jit not found")
def test_stateful_silero_model_conforms(assert_conforms):
    chunks = torch.sin(torch.arange(4 * 512.0) ** 1.3).reshape(4, 1, 512)
    report = assert_conforms(os.environ["SILERO"], [(chunk, 16000) for chunk in chunks], runtimes=RUNTIMES)
    assert len({output.item() for output in report.reference.outputs}) == 4


@pytest.mark.parametrize(("model", "inputs"), [("minilm", "minilm.1x16.npz"), ("resnet18", "resnet18.1.npz")])
def test_published_model_conforms(model, inputs):
    report = bridge.assert_conforms(MODELS / f"{model}.pt", [load_case(inputs)], runtimes=RUNTIMES)
    assert [comparison.run.runtime for comparison in report.comparisons] == RUNTIMES[1:]
    np.testing.assert_allclose(
        report.comparisons[0].run.outputs[0], np.load(MODELS / inputs)["out"], atol=1e-4
    )


def test_divergence_names_layer_of_modified_weight(tmp_path):
    model = torch.jit.load(MODELS / "minilm.pt")
    model.state_dict()["model.encoder.layer.3.intermediate.dense.weight"][0, 5] += 0.5
    model.save(tmp_path / "changed.pt")
    layer = r"model\.encoder\.layer\.3\.intermediate\.dense"
    expected = rf"first divergence: aten::linear in {layer}:.*\n.*\n.*modeling_bert\.py:\d+"
    with pytest.raises(AssertionError, match=expected):
        bridge.assert_conforms(
            tmp_path / "changed.pt", [load_case("minilm.1x16.npz")], reference=MODELS / "minilm.pt"
        )


def test_killing_worker_during_call_raises(bridge_worker):
    loop_forever = bridge_worker.call(
        lambda: bridge.compile("def f(n: int):\n    while n > 0:\n        n += 0").f
    )
    threading.Timer(0.3, os.kill, [bridge_worker.pid, signal.SIGTERM]).start()
    with pytest.raises(bridge.BridgeError, match="state are lost"):
        loop_forever(1)


def test_terminated_worker_is_replaced(bridge_worker, no_handle_leaks):
    assert bridge_worker.call(lambda value: bridge.IValue(value).tag, torch.ones(2)) == "Tensor"
