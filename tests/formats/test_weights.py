import json
import zipfile

import numpy as np
import pytest

import bridge
from bridge.errors import ModelFileError
from bridge.formats.weights import read_weights
from tests.formats.archives import rewrite_archive


def describe_weights(path):
    return {
        name: [array.dtype.name, list(array.shape), array.astype(np.float64).ravel().tolist()]
        for name, array in read_weights(path).items()
    }


@pytest.mark.parametrize("name", ["weights", "protocol5", "legacy", "unchecked", "training_run"])
def test_read_weights_matches_saved_tensors(model_directory, name):
    expected = json.loads((model_directory / "weights.json").read_text())
    assert list(describe_weights(model_directory / f"{name}.pth").items()) == list(expected.items())


def test_read_weights_reads_xla_checkpoint(model_directory):
    assert describe_weights(model_directory / "xla.pth") == {"w": ["float32", [3, 4], list(range(12))]}


@pytest.mark.parametrize(
    ("name", "tensors"),
    [
        ("xla.pth", [("w", "float32", 48, "xla:0")]),
        ("meta.pth", [("weight", "float32", 24, "meta"), ("bias", "float32", 12, "meta")]),
        ("packed.pth", [("four", "quint4x2", 6, "cpu"), ("two", "float4_e2m1fn_x2", 12, "cpu")]),
    ],
)
def test_inspect_lists_xla_meta_and_packed_tensors(model_directory, name, tensors):
    assert [
        (t.name, t.dtype, t.bytes, t.device) for t in bridge.inspect(model_directory / name).tensors
    ] == tensors


def test_read_weights_reads_deflated_checkpoint(model_directory, tmp_path):
    deflated = rewrite_archive(
        model_directory / "weights.pth", tmp_path / "w.pth", compression=zipfile.ZIP_DEFLATED
    )
    assert describe_weights(deflated) == describe_weights(model_directory / "weights.pth")


def test_read_weights_reads_safetensors(model_directory):
    assert describe_weights(model_directory / "weights.safetensors") == {
        "int64": ["int64", [2, 3], [0, 1, 2, 3, 4, 5]],
        "bfloat16": ["bfloat16", [2, 3], [0, 1, 2, 3, 4, 5]],
        "empty": ["float32", [0, 2], []],
    }
    assert not read_weights(model_directory / "weights.safetensors")["int64"].flags.writeable


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("two.pth", r"several state dicts: \['model', 'average'\]"),
        ("sparse.pth", "entry 'sparse' .*sparse_tensor"),
        ("meta.pth", "'weight' in .* was saved without data"),
        ("packed.pth", "'four' in .* has dtype quint4x2, which NumPy does not support"),
        ("tensor.pth", "contains a tensor, not a state dict"),
        ("pickled.pt", r"pickled by torch.save, not a weights file. Save the model's state_dict\(\)"),
        ("net.pt", "a TorchScript model, not a weights file"),
    ],
)
def test_read_weights_rejects_unsupported_content(model_directory, name, message):
    with pytest.raises(ModelFileError, match=message):
        read_weights(model_directory / name)


@pytest.mark.parametrize("name", ["legacy.pth", "weights.safetensors", "weights.pth"])
def test_read_weights_rejects_truncated_file(model_directory, tmp_path, name):
    (tmp_path / name).write_bytes((model_directory / name).read_bytes()[:-3])
    with pytest.raises(ModelFileError, match="truncated"):
        read_weights(tmp_path / name)


def test_read_weights_rejects_tensor_larger_than_storage(model_directory, tmp_path):
    def add_row(name, content):
        return content.replace(b"K\4K\3\x86", b"K\5K\3\x86", 1) if name.endswith("data.pkl") else content

    with pytest.raises(ModelFileError, match=r"'body.0.weight' exceeds the size of its storage"):
        read_weights(rewrite_archive(model_directory / "weights.pth", tmp_path / "w.pth", add_row))
