import errno
import os
import sys
import zipfile

import numpy as np
import pytest

import bridge
from bridge.core.objects import save_buffer
from bridge.core.objects.size_estimate import estimate_saved_bytes
from bridge.errors import BridgeOSError, BridgeValueError
from tests.core.samples import SAMPLER
from tests.support import run_python


@pytest.fixture(params=["platform default", "no memory file"])
def save_strategy(request, monkeypatch):
    if request.param == "no memory file":
        monkeypatch.setattr(save_buffer, "open_memory_file", lambda: None)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on the size of files")
def test_failed_write_raises_and_preserves_existing_file(tmp_path):
    """Under RLIMIT_FSIZE no in-memory file is used, as on macOS and Windows."""
    source = """
        import os, resource, sys, bridge
        model, path = bridge.load(sys.argv[1]), sys.argv[2]
        model.save(path, {"padding": os.urandom(3_000_000)})
        saved = open(path, "rb").read()
        descriptors = len(os.listdir("/dev/fd"))
        for limit in (2 * len(saved), len(saved) - 100, len(saved) // 2, 100, 0):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            try:
                model.save(path, {"padding": os.urandom(3_000_000)})
                saved = open(path, "rb").read()
            except OSError as error:
                print(isinstance(error, bridge.BridgeError), error)
        assert open(path, "rb").read() == saved and len(os.listdir("/dev/fd")) == descriptors
    """
    path = tmp_path / "model.pt"
    assert run_python(source, SAMPLER, path).splitlines() == [f"True cannot write {path}: File too large"] * 4
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has in-memory files")
def test_full_disk_raises_and_leaves_no_file(tmp_path, monkeypatch):
    def copy_until_full(source, target, size):
        target.write(source.read(100))
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    model = bridge.load(SAMPLER)
    monkeypatch.setattr("shutil.copyfileobj", copy_until_full)
    with pytest.raises(BridgeOSError, match="No space left"):
        model.save(tmp_path / "model.pt")
    assert not list(tmp_path.iterdir())


def test_size_estimate_is_tight_upper_bound(tmp_path):
    holder = bridge.ClassType("Holder", module=True)
    kinds = {"w": "Tensor", "tied": "Tensor", "view": "Tensor", "listed": "List[Tensor]", "text": "str"}
    for name, kind in (kinds | {"nested": "Dict[str, Tuple[Tensor, str]]"}).items():
        holder.add_attribute(name, kind)
    holder.define(
        "def forward(self, x: Tensor, key: str):\n"
        "    y = torch.linear(x, self.w) + self.tied[0] + self.listed[0][0]\n"
        "    return y + self.view[0] if key == '' else self.nested[key][0]"
    )
    w, other, third, fourth = (bridge.Tensor(np.full((1000, 1000), n, np.float32)) for n in range(4))
    model = holder(w=w, tied=w, view=other[:1], listed=[third], nested={"a": (fourth, "b")}, text="é" * 2**21)
    # The second keeps some weights as constants, and saves others by `__getstate__`.
    for module, max_ratio in ((model, 1.1), (model.optimize(), 1.5)):
        module.save(tmp_path / "model.pt")
        assert 1 < estimate_saved_bytes(module) / (tmp_path / "model.pt").stat().st_size < max_ratio


@pytest.mark.parametrize(
    "name", ["", "directory/", "a\0b", "caf\udce9", "x" * 70_000], ids=lambda n: ascii(n[:9])
)
def test_save_rejects_invalid_extra_file_name(tmp_path, name):
    with pytest.raises(BridgeValueError, match="invalid extra_files name"):
        bridge.load(SAMPLER).save(tmp_path / "model.pt", {name: ""})


@pytest.mark.parametrize("name", ["a.pt", ".pt", "model.pt", "model.part", "x" * 255], ids=lambda n: n[:12])
def test_archive_root_is_independent_of_file_name(tmp_path, name, save_strategy):
    bridge.load(SAMPLER).save(tmp_path / name)
    with zipfile.ZipFile(tmp_path / name) as saved:
        assert (saved.testzip(), "model/data.pkl" in saved.namelist()) == (None, True)


def test_save_succeeds_without_memfd_create(tmp_path, monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    bridge.load(SAMPLER).save(tmp_path / "model.pt")
    assert list(bridge.load(tmp_path / "model.pt").methods) == list(bridge.load(SAMPLER).methods)


def test_save_preserves_empty_tensor(tmp_path, save_strategy):
    model = bridge.load(SAMPLER)
    model.kept = np.zeros((0, 2))
    model.save(tmp_path / "empty.pt")
    assert bridge.load(tmp_path / "empty.pt").kept.shape == (0, 2)
