"""Optimization of files that torch saved, compared with torch's eager results."""

from pathlib import Path

import numpy as np
import pytest

import bridge
from tests.optimizer.building import (
    assert_close,
    assert_same_call_sequence,
    assert_same_outcome,
    generate_non_finite_copies,
    generate_normal,
    get_graph_text,
    lint_graphs,
    reload_model,
)
from tests.optimizer.profiling import (
    AT_LEAST_ONCE,
    CONVOLUTION_KERNEL,
    LINEAR_KERNEL,
    LSTM_KERNEL,
    assert_executes,
)
from tests.support import ROOT, TORCH_PYTHON, needs_torch, run_child, run_python, run_torch

pytestmark = needs_torch
FORMATS = ["traced", "scripted", "pt2"]


def run_torch_script(script, *arguments):
    process = run_child(script, *arguments, python=TORCH_PYTHON)
    assert process.returncode == 0, process.stderr


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("models")
    run_torch_script(Path(__file__).with_name("torch_models.py"), model_directory)
    return model_directory


def compare_with_torch(model_directory, name, file_format, executes):
    """Compare the optimized model with torch, assert the operator counts `executes`, and return its graph."""
    model, case = (
        bridge.load(model_directory / f"{name}.{file_format}"),
        np.load(model_directory / f"{name}.npz"),
    )
    optimized, x = model.optimize(), case["x"]
    lint_graphs(optimized)
    for module in (optimized, reload_model(optimized)):
        with assert_executes(executes):
            assert_close(module(x), case["y"])
        for other in (*generate_non_finite_copies(x), x[0], x[:1], x[:0], x[:, :0], x.astype(np.float64)):
            assert_same_outcome(model, module, other)
    return get_graph_text(optimized)


@pytest.mark.parametrize("file_format", [*FORMATS, "decomposed.pt2"])
def test_convolutional_network_is_lowered(model_directory, file_format):
    fused = ["conv2d", "convolution", "_convolution", "batch_norm", "silu", "sigmoid", "dropout", "clone"]
    path = {CONVOLUTION_KERNEL: 2, LINEAR_KERNEL: 2} | {f"aten::{name}": 0 for name in fused}
    text = compare_with_torch(model_directory, "convolutional", file_format, path)
    assert text.count("mkldnn::") == 4
    assert 'value="swish"' in text


@pytest.mark.parametrize("file_format", [*FORMATS, "decomposed.pt2"])
def test_transformer_is_lowered(model_directory, file_format):
    text = compare_with_torch(
        model_directory, "transformer", file_format, {LINEAR_KERNEL: 3, "aten::gelu": 0}
    )
    assert text.count("mkldnn::_linear_pointwise") == 3
    assert 'value="gelu"' in text


@pytest.mark.parametrize("file_format", FORMATS)
def test_fused_encoder_layers_are_decomposed(model_directory, file_format):
    # In a scripted model the input projections remain attributes, and the final attention remains fused.
    kernel_count = 3 * 3 if file_format == "scripted" else 3 * 4 + 2
    path = {LINEAR_KERNEL: kernel_count, "aten::_transformer_encoder_layer_fwd": 0}
    text = compare_with_torch(model_directory, "encoder", file_format, path)
    assert text.count("mkldnn::_linear_pointwise") >= 3 * 4 + 2
    assert "_transformer_encoder_layer_fwd" not in text
    if file_format == "traced":
        assert (
            "aten::_transformer_encoder_layer_fwd"
            in bridge.inspect(model_directory / "encoder.traced").operators
        )
        assert "_native_multi_head_attention" not in text


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize(("name", "cell_count"), [("lstm", 1), ("deep_lstm", 4), ("projected_lstm", 0)])
def test_lstm_is_lowered_unless_projected(model_directory, name, cell_count, file_format):
    path = {LSTM_KERNEL: cell_count, "aten::lstm": int(cell_count == 0)}
    assert compare_with_torch(model_directory, name, file_format, path).count(LSTM_KERNEL) == cell_count


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize(("name", "layer_count"), [("gru", 2), ("deep_gru", 8)])
def test_gru_is_decomposed(model_directory, name, layer_count, file_format):
    path = {LINEAR_KERNEL: AT_LEAST_ONCE, "aten::gru": 0}
    assert compare_with_torch(model_directory, name, file_format, path).count(LINEAR_KERNEL) == layer_count


@pytest.mark.parametrize(
    "name", ["training", "chooser", "hooked", "entering", "forking", "awaiting", "packed"]
)
def test_features_unsupported_by_freezing_are_preserved(model_directory, name):
    model = bridge.load(model_directory / f"{name}.scripted")
    optimized = reload_model(model.optimize())
    for x in generate_normal(3, 4, 800):
        assert assert_same_outcome(
            model, optimized, x, tolerance=1e-4, executes={LINEAR_KERNEL: int(name == "training")}
        )
    assert ("mkldnn::" in get_graph_text(optimized)) == (name == "training")


def test_reset_reinitializes_list(model_directory):
    optimized = bridge.load(model_directory / "history.scripted").optimize()
    for _ in range(3):
        assert [optimized(1), optimized(2)] == [1, 3]
        optimized.reset()


def test_state_in_objects_and_named_tuples_is_preserved(model_directory):
    assert_same_call_sequence(bridge.load(model_directory / "classes.scripted"), generate_normal(1))


def test_traced_state_in_constant_is_preserved(model_directory):
    optimized, x = bridge.load(model_directory / "summing.traced").optimize(), np.ones((4, 800), np.float32)
    assert np.diff([optimized(x)[0, 0] for _ in range(3)]).tolist() == [1, 1]


def test_error_in_stateful_submodule_has_traceback(model_directory):
    source = """
    import sys, numpy as np, bridge
    optimized = bridge.load(sys.argv[1]).optimize()
    try:
        optimized(np.ones(2))
    except bridge.BridgeError as error:
        print("return x.view([3])" in str(error))
    """
    assert run_python(source, model_directory / "nested_counter.scripted").split() == ["True"]


def test_torch_runs_optimized_file(model_directory, tmp_path):
    names = ["convolutional", "transformer", "deep_lstm"]
    for name in names:
        bridge.load(model_directory / f"{name}.traced").optimize().save(tmp_path / name)
    source = """
    import sys, numpy as np, torch
    for name in sys.argv[3:]:
        model, case = torch.jit.load(f"{sys.argv[2]}/{name}"), np.load(f"{sys.argv[1]}/{name}.npz")
        # The later calls run the graph that the profiling executor has rewritten.
        print(max(abs(model(torch.from_numpy(case["x"])).numpy() - case["y"]).max() for _ in range(3)))
    """
    errors = [float(line) for line in run_torch(source, model_directory, tmp_path, *names).split()]
    assert len(errors) == len(names)
    assert max(errors) < 1e-4


def test_minilm_and_resnet18_match_torch(tmp_path):
    run_torch_script(ROOT / "scripts" / "make_models.py", tmp_path, "minilm", "resnet18", "--no-onnx")
    for name, kernel in (("minilm", LINEAR_KERNEL), ("resnet18", CONVOLUTION_KERNEL)):
        model = bridge.load(tmp_path / f"{name}.pt")
        cases = [dict(np.load(path)) for path in tmp_path.glob(f"{name}.*.npz")]
        assert len(cases) == 2
        for module, kernel_count in ((model, 0), (model.optimize(), AT_LEAST_ONCE)):
            for *inputs, expected in map(dict.values, cases):
                with assert_executes({kernel: kernel_count}):
                    np.testing.assert_allclose(module(*inputs), expected, rtol=0, atol=1e-4)
