"""`inspect` lists every tensor, whatever its dtype or container."""

import io
import json
import pickle
import re
import struct
import tarfile

import pytest
import safetensors

import bridge
from bridge.errors import ModelFileError
from bridge.formats.weights import read_weights
from tests.formats.archives import rewrite_archive
from tests.support import run_torch


def build_safetensors(dtype, byte_count):
    header = json.dumps({"w": {"dtype": dtype, "shape": [2, 4], "data_offsets": [0, byte_count]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(byte_count)


def list_tensors(source):
    return [(item.name, item.dtype, item.shape, item.bytes) for item in bridge.inspect(source).tensors]


def test_inspect_lists_every_safetensors_dtype():
    with pytest.raises(safetensors.SafetensorError) as error:
        safetensors.deserialize(build_safetensors("?", 1))
    dtypes = re.findall(r"`(\w+)`", str(error.value))
    assert {"F4", "F6_E2M3", "BOOL"} < set(dtypes)
    for dtype in dtypes:
        # Eight elements have as many bytes as one has bits.
        byte_count = 8 if dtype == "BOOL" else int(re.search(r"\d+", dtype)[0])
        content = build_safetensors(dtype, byte_count)
        assert len(safetensors.deserialize(content)) == 1
        ((_, name, shape, size),) = list_tensors(content)
        assert (name.islower(), shape, size) == (True, [2, 4], byte_count)
        with pytest.raises(ModelFileError, match="does not match its shape"):
            bridge.inspect(build_safetensors(dtype, byte_count + 1))


def test_inspect_lists_unknown_safetensors_dtype(tmp_path):
    (tmp_path / "weights").write_bytes(build_safetensors("F3", 3))
    assert list_tensors(tmp_path / "weights") == [("w", "F3", [2, 4], 3)]
    with pytest.raises(ModelFileError, match="has dtype F3, which NumPy does not support"):
        read_weights(tmp_path / "weights")


def test_inspect_rejects_trailing_safetensors_data():
    with pytest.raises(ModelFileError, match="bytes follow the last tensor"):
        bridge.inspect(build_safetensors("U8", 8) * 2)


@pytest.mark.parametrize(
    ("name", "old", "new", "dtype"),
    [
        ("weights.pth", b"torch\nuint16\n", b"torch\nuint24\n", "uint24"),
        ("net.pt", b"FloatStorage", b"NovelStorage", "NovelStorage"),
    ],
)
def test_inspect_lists_unknown_torch_dtype(model_directory, tmp_path, name, old, new, dtype):
    path = rewrite_archive(
        model_directory / name, tmp_path / name, lambda _, content: content.replace(old, new)
    )
    actual, expected = list_tensors(path), list_tensors(model_directory / name)
    assert [(key, *rest) for key, _, *rest in actual] == [(key, *rest) for key, _, *rest in expected]
    assert dtype in {entry[1] for entry in actual}
    assert [dtype in item.message for item in bridge.inspect(path).obstacles] == [True] * (name == "net.pt")


def test_inspect_lists_distributed_checkpoint_shard(model_directory):
    report = bridge.inspect(model_directory / "shard.distcp")
    assert report.kind == "checkpoint_shard"
    assert sorted(tensor.shape for tensor in report.tensors) == [[2], [2], [3, 4]]
    assert report.totals["tensor"] == {"float32": {"tensors": 3, "elements": 16, "bytes": 64}}


def test_inspect_lists_tensors_in_wrapper_subclasses_and_arrays(model_directory):
    assert list_tensors(model_directory / "wrapped.pth") == [
        ("pair.a", "float32", [3, 4], 48),
        ("pair.b", "float32", [3, 4], 48),
        ("array", "float32", [3, 4], 48),
    ]
    with pytest.raises(ModelFileError, match="entry 'pair'"):
        read_weights(model_directory / "wrapped.pth")


def build_tar_checkpoint():
    """Build a state dict with a transposed view of a storage view, in the format that torch.load reads."""

    def encode_entry(key, second, class_name):
        return (
            b"(" + pickle.dumps(key, 2)[2:-1] + pickle.dumps(second, 2)[2:-1] + b"ctorch\n%b\nt." % class_name
        )

    storages = encode_entry(10, "cpu", b"ShortStorage") + struct.pack("<q8h", 8, *range(8))
    tensors = encode_entry(20, 11, b"ShortTensor") + struct.pack("<q5q", 2, 3, 2, 1, 3, 1)
    members = {
        "sys_info": pickle.dumps({}, 2),
        "pickle": b"\x80\2}Vweight\nV20\nQs.",
        "tensors": pickle.dumps(1, 2) + tensors,
        "storages": pickle.dumps(1, 2) + storages + pickle.dumps([(11, 10, 1, 7)], 2),
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 0.5  # A fractional time adds a PAX header.
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def test_tar_checkpoint_matches_torch(tmp_path):
    path = tmp_path / "weights.pth"
    path.write_bytes(build_tar_checkpoint())
    expected = run_torch(
        f"import torch; print(torch.load({str(path)!r}, weights_only=False)['weight'].tolist())"
    )
    assert bridge.inspect(path).kind == "legacy_tar"
    assert list_tensors(path) == [("weight", "int16", [3, 2], 12)]
    assert read_weights(path)["weight"].tolist() == json.loads(expected)


def test_inspect_detects_truncated_tar_checkpoint():
    content = build_tar_checkpoint().rstrip(b"\0")
    assert bridge.inspect(content[:600]).kind == "truncated"
    for length in range(1536, len(content), 211):
        with pytest.raises(ModelFileError, match="the file is truncated"):
            bridge.inspect(content[:length])
