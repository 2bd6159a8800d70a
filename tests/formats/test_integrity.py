"""Corrupt, truncated, concatenated and prefixed files are rejected, and intact ones are not."""

import io
import pickle
import struct
import zipfile

import numpy as np
import pytest

import bridge
from bridge.conformance.load_check import check_model
from bridge.errors import LimitError, ModelFileError
from bridge.formats import limits
from bridge.formats.archive import Archive
from bridge.formats.inspection import inspector
from bridge.formats.weights import read_weights
from tests.formats.archives import rewrite_archive
from tests.support import ROOT

INPUT = np.ones((2, 3), np.float32)
NESTED_EXPORT = ROOT / "tests" / "models" / "mixed-2.8.pt2"


def corrupt_each_record(path):
    """Yield the name of each non-empty record, and the file with one bit of that record flipped."""
    content = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if entry.file_size:
                header_bytes = 30 + sum(struct.unpack_from("<26xHH", content, entry.header_offset))
                corrupted = bytearray(content)
                corrupted[entry.header_offset + header_bytes + entry.compress_size // 2] ^= 1
                yield entry.filename, bytes(corrupted)


def corrupt_weight(path):
    return next(content for name, content in corrupt_each_record(path) if name.endswith(("/0", "_0")))


@pytest.mark.parametrize("name", ["net.pt", "frozen.pt", "net.ptl", "net.pt2", NESTED_EXPORT])
def test_load_verifies_every_record(model_directory, name):
    bridge.load(model_directory / name).close()
    for _, content in corrupt_each_record(model_directory / name):
        with pytest.raises(ModelFileError, match="the data is damaged"):
            bridge.load(content)


def test_large_records_are_verified(model_directory, tmp_path):
    def enlarge_record(name, content):
        return content.ljust(2**21, b"\0") if name.endswith(("data/0", "data/1", "data/2")) else content

    path = rewrite_archive(model_directory / "net.pt", tmp_path / "large.pt", enlarge_record)
    np.testing.assert_array_equal(bridge.load(path)(INPUT), bridge.load(model_directory / "net.pt")(INPUT))
    with pytest.raises(ModelFileError, match="Bad CRC-32 for file 'net/data/0'"):
        bridge.load(corrupt_weight(path))


def test_read_weights_verifies_every_record(model_directory, tmp_path):
    for _, content in corrupt_each_record(model_directory / "weights.pth"):
        (tmp_path / "weights.pth").write_bytes(content)
        with pytest.raises(ModelFileError, match="is damaged"):
            read_weights(tmp_path / "weights.pth")


@pytest.mark.parametrize("name", ["net.pt", "net.pt2"])
def test_every_entry_point_rejects_corrupt_weights(model_directory, tmp_path, name):
    content = corrupt_weight(model_directory / name)
    for action in (
        lambda: check_model(content),
        lambda: bridge.convert(content, tmp_path / "converted.pt"),
        lambda: bridge.load(content, isolated=True),
    ):
        with pytest.raises(ModelFileError, match="Bad CRC-32"):
            action()
    assert list(tmp_path.iterdir()) == []


def test_unpickling_verifies_weights(model_directory):
    model = bridge.load(model_directory / "net.pt")
    weight = dict(model.named_parameters())["body.0.weight"].tobytes()
    with pytest.raises(ModelFileError, match="Bad CRC-32"):
        pickle.loads(pickle.dumps(model).replace(weight, bytes(len(weight))))


@pytest.mark.parametrize("name", ["net.pt", "net.pt2", "weights.pth", "pickled.pt"])
def test_inspect_reports_corrupt_weights(model_directory, name):
    (obstacle,) = bridge.inspect(corrupt_weight(model_directory / name)).obstacles
    assert obstacle.kind == "damage"
    assert obstacle.message.startswith("It is damaged (BadZipFile: Bad CRC-32")


def test_inspect_reports_unverified_bytes(model_directory, monkeypatch):
    assert "Checksums" not in repr(bridge.inspect(model_directory / "net.pt"))
    monkeypatch.setattr(inspector, "MAX_INSPECTED_CHECKSUM_BYTES", 0)
    report = bridge.inspect(model_directory / "net.pt")
    with zipfile.ZipFile(model_directory / "net.pt") as archive:
        assert report.unverified_bytes == sum(entry.file_size for entry in archive.infolist())
    assert "Checksums: not verified for" in repr(report)


def test_model_without_checksums_loads(model_directory):
    content = (model_directory / "net.pt").read_bytes()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for entry in archive.infolist():
            content = content.replace(struct.pack("<I", entry.CRC), bytes(4))
    np.testing.assert_array_equal(bridge.load(content)(INPUT), bridge.load(model_directory / "net.pt")(INPUT))


@pytest.mark.parametrize(("name", "suffix"), [("net.pt", "data/0"), ("frozen.pt", "constants/0")])
def test_short_record_with_a_valid_checksum_is_rejected(model_directory, tmp_path, name, suffix):
    path = rewrite_archive(
        model_directory / name,
        tmp_path / name,
        lambda record, data: data[:-4] if record.endswith(suffix) else data,
    )
    for read in (bridge.load, bridge.inspect):
        with pytest.raises(ModelFileError, match=f"the record '{suffix}' has"):
            read(path)


def test_record_marked_as_a_directory_is_rejected(model_directory):
    content = bytearray((model_directory / "net.pt").read_bytes())
    content[content.rindex(b"net/data/0") - 8] |= 0x10
    with pytest.raises(ModelFileError, match="marked as a directory"):
        bridge.load(content)


def test_translation_is_not_verified_again(model_directory, monkeypatch):
    verified_names = []
    monkeypatch.setattr(Archive, "verify_entry", lambda _, entry: verified_names.append(entry.filename))
    bridge.load(model_directory / "net.pt2")
    assert "net/data/sample_inputs/model.pt" in verified_names
    assert [name for name in verified_names if name.startswith("model/") or "/weight_" in name] == []


@pytest.mark.parametrize("name", ["net.pt", "net.pt2", NESTED_EXPORT, "weights.pth", "shard.distcp"])
def test_truncated_zip_is_identified(model_directory, tmp_path, name):
    content = (model_directory / name).read_bytes()
    ends = [offset + 22 for offset in range(len(content)) if content.startswith(b"PK\5\6", offset)]
    lengths = {
        *range(1, 6),
        *range(1, len(content), 97),
        *(end + step for end in ends for step in range(-3, 4)),
    }
    # A shard that ends between two archives is a valid, shorter shard.
    for length in lengths - set(ends if name == "shard.distcp" else ()):
        if length < len(content):
            (tmp_path / "model").write_bytes(content[:length])
            assert bridge.inspect(tmp_path / "model").kind == "truncated", length


@pytest.mark.parametrize("name", ["net.ff", "legacy.pth", "weights.safetensors"])
def test_inspect_reports_truncated_non_zip_files(model_directory, tmp_path, name):
    content = (model_directory / name).read_bytes()
    for length in [*range(9, len(content), 53), *range(len(content) - 8, len(content))]:
        (tmp_path / "model").write_bytes(content[:length])
        try:
            description = bridge.inspect(tmp_path / "model").description
        except ModelFileError as error:
            description = str(error)
        assert "damaged" in description, length


@pytest.mark.parametrize(
    ("prefix", "kind"),
    [(None, "concatenated_zips"), (b"#!/bin/sh\n", "prefixed_zip"), (b"PK\3\4", "truncated")],
)
def test_load_rejects_data_before_archive(model_directory, prefix, kind):
    content = (prefix or (model_directory / "frozen.pt").read_bytes()) + (
        model_directory / "net.pt"
    ).read_bytes()
    assert bridge.inspect(content).kind == kind
    with pytest.raises(ModelFileError, match="cannot run"):
        bridge.load(content)


def test_load_accepts_non_utf8_record_names(model_directory):
    content = (
        (model_directory / "net.pt").read_bytes().replace(b"net/", b"n\xe9t/").replace(b"a.txt", b"\xff.txt")
    )
    model = bridge.load(content)
    assert dict(model.extra_files) == {"notes/\udcff.txt": b"hello"}
    np.testing.assert_array_equal(model(INPUT), bridge.load(model_directory / "net.pt")(INPUT))
    assert bridge.inspect(content).obstacles == []


@pytest.mark.parametrize(("suffix", "error_type"), [(".py", LimitError), ("/version", ModelFileError)])
def test_oversized_text_is_rejected(model_directory, tmp_path, suffix, error_type):
    def edit_record(name, content):
        return content.ljust(limits.MAX_CODE_BYTES // 2) if name.endswith(suffix) else content

    with pytest.raises(error_type, match=r"has [\d,]+ bytes"):
        bridge.inspect(rewrite_archive(model_directory / "net.pt", tmp_path / "model.pt", edit_record))
