"""Loading an optimized model frees each unpacked weight once it is packed."""

import pickletools
import zipfile

import bridge
from tests.optimizer.building import assert_close, build_forward_module, generate_normal, generate_weight


def test_unpickler_retains_no_unpacked_weight(tmp_path):
    model, x = (
        build_forward_module("return torch.linear(x, self.w)", w=generate_weight(800, 800)),
        generate_normal(2, 800),
    )
    model.optimize().save(tmp_path / "fast.pt")
    with zipfile.ZipFile(tmp_path / "fast.pt") as archive:
        [name] = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        opcodes = [opcode.name for opcode, _, _ in pickletools.genops(archive.read(name))]
    assert "BINPERSID" in opcodes
    assert "BINPUT" not in opcodes[opcodes.index("BINPERSID") :]
    assert_close(bridge.load(tmp_path / "fast.pt")(x), model(x))


def test_saved_weight_is_larger_than_its_packed_form(tmp_path):
    build_forward_module("return torch.linear(x, self.w)", w=generate_weight(800, 800)).optimize().save(
        tmp_path / "fast.pt"
    )
    with zipfile.ZipFile(tmp_path / "fast.pt") as archive:
        [size] = [entry.file_size for entry in archive.infolist() if "/data/" in entry.filename]
    # glibc reserves the alignment and a minimum chunk in addition to an aligned block.
    assert 64 + 32 <= size - 4 * 800 * 800 <= 4096


def test_weights_are_packed_in_descending_size(tmp_path):
    weights = {"a": generate_weight(300, 256), "b": generate_weight(600, 300), "c": generate_weight(256, 600)}
    model = build_forward_module(
        "return torch.linear(torch.linear(torch.linear(x, self.a), self.b), self.c)", **weights
    )
    model.optimize().save(tmp_path / "fast.pt")
    with zipfile.ZipFile(tmp_path / "fast.pt") as archive:
        [source] = [archive.read(name) for name in archive.namelist() if name.endswith("/torchbridge.py")]
    assert b"[1, 2, 0]" in source.partition(b"def __setstate__")[2]
    x = generate_normal(4, 256)
    assert_close(bridge.load(tmp_path / "fast.pt")(x), model(x))
