"""Damaged and oversized files raise a BridgeError in bounded time and memory."""

import contextlib
import json
import os
import pickle
import random
import struct
import tracemalloc
import zipfile

import pytest

import bridge
from bridge.errors import BridgeError, LimitError, ModelFileError
from bridge.formats import limits
from bridge.formats.archive import Archive
from bridge.formats.weights import read_weights
from tests.formats.archives import rewrite_archive
from tests.support import ROOT

ROUND_COUNT = int(os.environ.get("TORCHBRIDGE_FUZZ_ROUNDS", "120"))
MIXED = ROOT / "tests" / "models" / "mixed-2.8.pt2"
INVALID_VALUES = [None, True, -1, 2**70, 1.5, "", "x", '"\n', [], {}, [[]], {"as_int": "1"}, {"as_name": "x"}]


def run_all_readers(path):
    """Pass `path` to every reader. Only exceptions other than BridgeError propagate."""
    with contextlib.suppress(BridgeError):
        report = bridge.inspect(path)
        json.dumps(report.to_dict(), allow_nan=False)
        assert report._repr_html_().startswith("<div")
        assert all(line.isprintable() for line in repr(report).split("\n"))
        if report.kind == "export":
            bridge.convert(path, path.with_name("converted.pt"))
        else:
            dict(read_weights(path))


def corrupt_bytes(content, generator):
    data = bytearray(content)
    for _ in range(generator.choice([1, 1, 2, 8])):
        start = generator.randrange(len(data) + 1)
        replacement = generator.choice(
            [generator.randbytes(1), b"\0", b"\xff\xff\xff\x7f", data[generator.randrange(start + 1) :][:4]]
        )
        data[start : start + generator.choice([len(replacement), len(replacement), 0, 9])] = replacement
    return bytes(data)


@pytest.mark.parametrize(
    "name", ["net.pt", "net.ff", "net.pt2", "weights.pth", "legacy.pth", "weights.safetensors"]
)
def test_readers_handle_corrupted_files(model_directory, tmp_path, name):
    generator = random.Random(name)
    for _ in range(ROUND_COUNT):
        (tmp_path / name).write_bytes(corrupt_bytes((model_directory / name).read_bytes(), generator))
        run_all_readers(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("net.pt", "data.pkl"),
        ("signatures.pt", ".py"),
        ("pickled.pt", ".pkl"),
        ("weights.pth", ".pkl"),
        (MIXED, ".pt"),
    ],
)
def test_readers_handle_corrupted_records_with_valid_checksums(model_directory, tmp_path, name, suffix):
    generator = random.Random(suffix)

    def edit_record(record, content):
        return corrupt_bytes(content, generator) if record.endswith(suffix) else content

    for _ in range(ROUND_COUNT):
        run_all_readers(rewrite_archive(model_directory / name, tmp_path / "scrambled", edit_record))


def iterate_json_slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        if key != "metadata":
            yield value, key
            yield from iterate_json_slots(value[key])


@pytest.mark.parametrize("name", [MIXED, "net.pt2"])
def test_readers_handle_invalid_export_json_values(model_directory, tmp_path, name):
    generator = random.Random(0)

    def edit_record(record, content):
        if not record.endswith(".json"):
            return content
        document = json.loads(content)
        owner, key = generator.choice(list(iterate_json_slots(document)))
        owner[key] = generator.choice(INVALID_VALUES)
        return json.dumps(document) if generator.random() < 0.6 else content

    for _ in range(ROUND_COUNT):
        run_all_readers(rewrite_archive(model_directory / name, tmp_path / "odd.pt2", edit_record))


def write_checkpoint(path, pickled):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", pickled)
    return path


def test_inspect_rejects_missing_weight_record(model_directory, tmp_path):
    path = rewrite_archive(
        model_directory / "net.pt",
        tmp_path / "m.pt",
        lambda name, data: None if name.endswith("/0") else data,
    )
    with pytest.raises(ModelFileError, match="missing record 'data/0'"):
        bridge.inspect(path)


def test_inspect_handles_cyclic_and_exponentially_shared_values(tmp_path):
    loop, doubled = [], ()
    loop.append(loop)
    for _ in range(60):
        doubled = (doubled, doubled)
    as_key = pickle.dumps(doubled, 2)[2:-1]
    for pickled in (
        pickle.dumps([loop, doubled], 2),
        b"\x80\2}" + as_key + b"Ns.",
        b"\x80\2Nr\xff\xff\xff\xff.",
    ):
        assert bridge.inspect(write_checkpoint(tmp_path / "odd.pt", pickled)).tensors == []


def test_inspect_enforces_depth_limit(tmp_path):
    def write_nested(depth):
        return write_checkpoint(tmp_path / "deep.pt", b"\x80\2)" + pickle.TUPLE1 * depth + b".")

    assert bridge.inspect(write_nested(limits.MAX_DEPTH)).kind == "checkpoint"
    for depth in (limits.MAX_DEPTH + 1, 100_000):
        with pytest.raises(LimitError, match="nesting limit of 100 levels"):
            bridge.inspect(write_nested(depth))


def test_inspect_enforces_name_length_limit(tmp_path):
    long_name = b"\x80\2c" + b"m" * limits.MAX_NAME_LENGTH + b"\nC\n."
    with pytest.raises(LimitError, match="limit of 1,000 characters"):
        bridge.inspect(write_checkpoint(tmp_path / "long.pt", long_name))


def test_inspect_enforces_entry_count_and_uncompressed_size_limits(tmp_path):
    path = write_checkpoint(tmp_path / "big.pt", pickle.dumps({}))
    valid_content = path.read_bytes()
    directory, end = valid_content.rindex(b"PK\1\2"), valid_content.rindex(b"PK\5\6")
    path.write_bytes(
        valid_content[: directory + 24] + struct.pack("<I", 2**30) + valid_content[directory + 28 :]
    )
    with pytest.raises(LimitError, match="limit of 512 MiB"):
        bridge.inspect(path)
    zip64_end = struct.pack("<4s28xQQ8x", b"PK\6\6", limits.MAX_ENTRIES + 1, 0) + b"PK\6\7" + bytes(16)
    path.write_bytes(valid_content[:end] + zip64_end + valid_content[end:])
    with pytest.raises(LimitError, match="200,001 entries"):
        bridge.inspect(path)


def measure_peak_bytes(action, *arguments):
    tracemalloc.start()
    try:
        action(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_inspect_and_convert_stream_weights(model_directory, tmp_path):
    def enlarge_record(name, content):
        return content.ljust(64 * 2**20, b"\0") if name.endswith(("data/0", "weight_0")) else content

    for name in ("net.pt", "weights.pth", "net.pt2"):
        large = rewrite_archive(model_directory / name, tmp_path / "large", enlarge_record)
        assert large.stat().st_size > 64 * 2**20
        assert measure_peak_bytes(bridge.inspect, large) < 8 * 2**20
    assert measure_peak_bytes(bridge.convert, large, tmp_path / "converted.pt") < 8 * 2**20
    assert (tmp_path / "converted.pt").stat().st_size > 64 * 2**20


@pytest.mark.parametrize("protocol", [2, 5])
def test_inspect_streams_long_pickle_strings(tmp_path, protocol):
    path = write_checkpoint(tmp_path / "long.pt", pickle.dumps(["é" * 2**24, bytes(2**25)], protocol))
    assert measure_peak_bytes(bridge.inspect, path) < 8 * 2**20
    with Archive(path) as archive:
        assert archive.unpickle("data.pkl", full_strings=True)[0] == "é" * 2**24


def test_inspect_does_not_allocate_declared_pickle_length(tmp_path):
    with pytest.raises(ModelFileError, match="truncated pickle"):
        bridge.inspect(write_checkpoint(tmp_path / "claim.pt", b"\x80\4" + pickle.BINBYTES8 + b"\x7f" * 8))
