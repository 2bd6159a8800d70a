"""Other projects' model files give the values that those projects state, or that torch was seen to give."""

import json
import shutil
import subprocess
import wave

import numpy as np
import pytest

import bridge
from bridge.errors import ModelFileError, ScriptError, UnsupportedModelError
from tests.support import get_shared_model, needs_torch, run_torch

SILERO = "silero-vad/silero_vad.jit"
PLAYTORCH = "playtorch/dummy_test_model.ptl"
DIV = "pytorch/test_versioned_div_tensor_v2.ptl"


def to_float32(values):
    return np.array(values, np.float32)


def load_shared_model(name):
    return bridge.load(get_shared_model(name))


SQUARE = to_float32([[2, 3], [2, 3]])
ONES = np.ones((1, 4), np.int64)
L1000 = [0.564213157, -0.04519982, -0.005117342, 0.395530462, -0.3780813]
L1000 += [-0.004734449, -0.3221216, -0.289159119, 0.268511474, 0.180702567]


def assert_matches(result, expected):
    if isinstance(expected, dict):
        assert list(result) == list(expected)
        assert_matches(tuple(result.values()), tuple(expected.values()))
    elif isinstance(result, tuple | list):
        for item, expected_item in zip(result, expected, strict=True):
            assert_matches(item, expected_item)
    elif isinstance(result, np.ndarray):
        assert result.shape == np.shape(expected)
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)
    else:
        assert repr(result) == repr(expected)


@pytest.mark.parametrize(
    ("name", "method", "arguments", "expected"),
    [
        ("tch-rs/foo.pt", "forward", [to_float32([3, 1, 4, 1, 5]), to_float32([7])], [55, 51, 57, 51, 59]),
        ("tch-rs/foo2.pt", "forward", [np.array(42), np.array(1337)], (1421, -1295)),
        ("tch-rs/foo3.pt", "forward", [np.arange(1.0, 6.0)], 120),
        (
            "tch-rs/foo8.pt",
            "generate",
            [{"bar": np.array([1, 7]), "foo": np.array([1, 2, 3])}],
            ([1, 2, 3], [1, 7]),
        ),
        (
            "torchsharp/linrelu.script.dat",
            "forward",
            [to_float32([1] * 10)],
            [0.313458264, 0, 0.9996568, 0, 0, 0],
        ),
        ("torchsharp/l1000_100_10.script.dat", "forward", [to_float32([1] * 1000)], L1000),
        ("torchsharp/list_out.dat", "forward", [to_float32([5]), to_float32([2])], [[7], [3]]),
        ("redisai-py/pt-minimal.pt", "forward", [SQUARE, SQUARE], [[4, 6], [4, 6]]),
        ("openmm-torch/forces.pt", "forward", [to_float32([[1, 2, 3]])], (14, [[-2, -4, -6]])),
        (
            "ml-commons/sentence_highlighting.pt",
            "forward",
            [ONES, ONES, ONES, np.array([[-1, 0, 1, 2]])],
            [0, 1],
        ),
        ("pytorch/script_module_v4.ptl", "forward", [1], np.full((2, 4), 3)),
        (DIV, "forward", [np.array([7]), np.array([2])], ([3], [3], [3])),
        (DIV, "forward", [to_float32([6]), to_float32([3])], ([2], [2], [2])),
        (DIV + ".ff", "forward", [np.array([7]), np.array([2])], ([3], [3], [3])),
        (PLAYTORCH, "bump", [1], 2),
        (PLAYTORCH, "get_pi", [], 3.14),
        (PLAYTORCH, "sum_one_d", [[]], 0),
        (PLAYTORCH, "sum_two_d", [[[1, 2], [3]]], 6),
        (PLAYTORCH, "concate_keys", [{"b": 1.0, "a": 2.0}], "b a"),
        (PLAYTORCH, "sum_values", [{"a": 1.5}], 1.5),
        (PLAYTORCH, "sum_tensors", [{"a": np.ones(3)}], {"a": 3}),
        (PLAYTORCH, "merge_tuple", [("a", 1.0, (1, 2)), ("b", 2.0, (3, 4))], ("ab", 3.0, (4, 6))),
        (PLAYTORCH, "forward", ["bool", ONES, True, 1, 1.0], "boolean with value: True"),
    ],
)
def test_results_match_published_values(name, method, arguments, expected):
    model = load_shared_model(name)
    for module in (model, model.optimize()):
        assert_matches(module.methods[method](*arguments), expected)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("tch-rs/foo.pt", (0, 1, 1)),
        ("torchsharp/l1000_100_10.script.dat", (4, 0, 5)),
        ("torchsharp/shakespeare.pt.zip", (18, 0, 30)),
        ("silero-vad/model_micro.jit", (46, 10, 115)),
        (SILERO, (28, 2, 55)),
    ],
)
def test_parameter_buffer_and_module_counts(name, counts):
    model = load_shared_model(name)
    assert tuple(map(len, (model.named_parameters(), model.named_buffers(), model.named_modules()))) == counts


def test_returned_object_has_methods():
    assert load_shared_model("tch-rs/foo6.pt")(np.array([3.0, 4.0, 5.0])).y().tolist() == [6, 8, 10]


def test_missing_forward_error_lists_methods():
    with pytest.raises(AttributeError, match="no method 'forward'; the methods are generate"):
        load_shared_model("tch-rs/foo8.pt")({})


def test_cuda_weights_load_on_cpu():
    logits = load_shared_model("torchsharp/shakespeare.pt.zip")(np.arange(32)[None])
    assert logits.shape == (1, 32, 65)
    assert_matches(logits[0, 0, :3], [4.25261, -3.14484, -7.46702])


def test_fork_and_wait_return_result():
    model = load_shared_model("pytorch/test_interpreter_async.pt")
    assert model().shape == (100, 100)
    assert list(model.extra_files) == ["producer_info.json"]


def test_extra_file_in_subdirectory_loads():
    assert len(json.loads(load_shared_model(PLAYTORCH).extra_files["model/classes.json"])) == 7


def test_state_persists_between_calls():
    model, silence = load_shared_model(SILERO), np.zeros((1, 512), np.float32)
    probabilities = [
        model(silence, 16000),
        model(silence, 16000),
        model.reset_states() or model(silence, sr=16000),
    ]
    assert np.ravel(probabilities) == pytest.approx([0.001670, 0.006884, 0.001670], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("ocaml-torch/raise.pt", [ONES], ScriptError, "^Raising expcetion on purpose"),
        ("torchsharp/l1000_100_10.script.dat", [to_float32([1] * 100)], ScriptError, "cannot be multiplied"),
        ("silero-vad/model_micro.jit", [np.zeros((1, 4000), np.float32)], ScriptError, "return_complex"),
        (SILERO, [np.zeros((1, 600), np.float32), 16000], ValueError, "256 for 8000 sample rate, 512"),
    ],
)
def test_failing_call_raises(name, arguments, error, message):
    with pytest.raises(error, match=message):
        load_shared_model(name)(*arguments)


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("metatensor/test-module.pt", UnsupportedModelError, r"libtorch 2\.10 lacks.*metatensor\.Labels"),
        ("neuropod/strings_model.pt", ModelFileError, "before torch 1.3"),
        ("mlverse-torch/state_dict.pth", ModelFileError, "load_weights"),
        ("burn/simple_legacy.pt", ModelFileError, "before torch 1.6"),
        ("triton/simple.onnx", ModelFileError, "ONNX Runtime"),
    ],
)
def test_unloadable_file_raises(name, error, message):
    with pytest.raises(error, match=message):
        load_shared_model(name)


@needs_torch
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
def test_silero_detects_speech(tmp_path):
    path = get_shared_model(SILERO)
    sentence = "The quick brown fox jumps over the lazy dog"
    subprocess.run(["espeak-ng", "-z", "-w", tmp_path / "speech.wav", sentence], check=True)
    with wave.open(str(tmp_path / "speech.wav")) as file:
        samples, rate = np.frombuffer(file.readframes(-1), "<i2") / 32768, file.getframerate()
    speech = np.interp(np.arange(0, len(samples), rate / 16000), np.arange(len(samples)), samples)
    silent_chunk_count = 32
    audio = np.pad(speech, (silent_chunk_count * 512, silent_chunk_count * 512 - len(speech) % 512))
    chunks = audio.astype(np.float32).reshape(-1, 1, 512)
    np.save(tmp_path / "chunks.npy", chunks)
    source = """
        import sys, numpy, torch
        model = torch.jit.load(sys.argv[1])
        with torch.no_grad():
            print([model(chunk, 16000).item() for chunk in torch.from_numpy(numpy.load(sys.argv[2]))])
    """
    expected = json.loads(run_torch(source, path, tmp_path / "chunks.npy"))
    model = bridge.load(path)
    for module in (model, model.optimize()):
        probabilities = np.ravel([module(chunk, 16000) for chunk in chunks])
        np.testing.assert_allclose(probabilities, expected, atol=1e-4)
        assert (probabilities[silent_chunk_count:-silent_chunk_count] > 0.5).mean() > 0.9
        assert probabilities[:silent_chunk_count].max() < 0.5
        assert probabilities[-silent_chunk_count // 2 :].max() < 0.5
