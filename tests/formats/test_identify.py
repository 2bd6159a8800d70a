"""`inspect` and `load` report the same format and hint for each kind of file."""

import gzip
import io
import os
import pickle
import tarfile
import zipfile

import numpy as np
import pytest

import bridge
from bridge.errors import BridgeOSError, ModelFileError
from bridge.formats.identify import FileKind, identify_file
from tests.support import ROOT

MODEL = (ROOT / "tests" / "models" / "sampler.pt").read_bytes()


def build_zip(records):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in records.items():
            archive.writestr(name, content)
    return data.getvalue()


def capture_bytes(write):
    data = io.BytesIO()
    write(data)
    return data.getvalue()


def write_tar(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pt"))


def assert_diagnosed(path, kind, hint):
    assert identify_file(path) is kind
    report = bridge.inspect(path)
    assert report.description == kind.value
    assert hint in report.next_step
    with pytest.raises(ModelFileError) as error_info:
        bridge.load(path)
    assert (
        str(error_info.value) == f"{path} is {kind.value}, which torchbridge cannot run. {report.next_step}"
    )


@pytest.mark.parametrize(
    ("content", "kind", "hint"),
    [
        (b"", FileKind.EMPTY, "again"),
        (MODEL[: len(MODEL) // 2], FileKind.TRUNCATED, "again"),
        (MODEL[:-1], FileKind.TRUNCATED, "again"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", FileKind.LFS_POINTER, "git lfs pull"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><html>", FileKind.HTML, "raw link"),
        (b'{\n  "error": "gated"}', FileKind.JSON, "server's error"),
        (
            build_zip({"v1/readme": "", "v1/model.pt": MODEL}),
            FileKind.ZIPPED_MODEL,
            "It contains 'v1/model.pt'.",
        ),
        (build_zip({"a.txt": ""}), FileKind.ZIP, "torch.export.save"),
        (build_zip({}), FileKind.ZIP, "torch.export.save"),
        (
            build_zip({"m/archive_format": "pt2", "m/data/aotinductor/model/a.so": ""}),
            FileKind.AOT_INDUCTOR,
            "no graph",
        ),
        (build_zip({"serialized_exported_program.json": "{}"}), FileKind.LEGACY_EXPORT, "2.8 or newer"),
        (gzip.compress(MODEL), FileKind.COMPRESSED, "Unpack"),
        (capture_bytes(write_tar), FileKind.COMPRESSED, "Unpack"),
        (capture_bytes(lambda file: np.save(file, [1])), FileKind.NUMPY, "input"),
        (capture_bytes(lambda file: np.savez(file, a=[1])), FileKind.NUMPY, "input"),
        (pickle.dumps({"a": 1}), FileKind.PICKLE, "requires Python"),
        (b"\x08\x09\x12\x07pytorch", FileKind.ONNX, "ONNX Runtime"),
        (b"GGUF\3\0\0\0", FileKind.GGUF, "llama.cpp"),
        (b"just words", FileKind.UNKNOWN, "torch.jit.save"),
    ],
    ids=lambda value: value.name if isinstance(value, FileKind) else "",
)
def test_identifies_unsupported_formats(tmp_path, content, kind, hint):
    (tmp_path / "model.pt").write_bytes(content)
    assert_diagnosed(tmp_path / "model.pt", kind, hint)


@pytest.mark.parametrize(
    ("name", "kind", "hint"),
    [
        ("weights.pth", FileKind.CHECKPOINT, "load_weights"),
        ("legacy.pth", FileKind.LEGACY_SAVE, "load_weights"),
        ("weights.safetensors", FileKind.SAFETENSORS, "load_weights"),
        ("pickled.pt", FileKind.PICKLED_MODEL, "Python classes"),
        ("package.pt", FileKind.TORCH_PACKAGE, "torch.package"),
    ],
)
def test_identifies_non_loadable_torch_formats(model_directory, name, kind, hint):
    assert_diagnosed(model_directory / name, kind, hint)


def test_directory_hint_lists_model_files(tmp_path):
    (tmp_path / "model.pt2").touch()
    (tmp_path / "config.json").touch()
    assert_diagnosed(tmp_path, FileKind.DIRECTORY, "It contains 'model.pt2'.")


def test_inspect_rejects_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"there is no file .*absent.pt"):
        bridge.inspect(tmp_path / "absent.pt")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_inspect_rejects_pipe_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BridgeOSError, match="not a regular file"):
        bridge.inspect(tmp_path / "pipe")
