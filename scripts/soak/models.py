"""Model files of any size, made without torch."""

import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import bridge

ROOT = Path(__file__).parents[2]
SAMPLER = ROOT / "tests" / "models" / "sampler.pt"
EXPORT = ROOT / "tests" / "models" / "mixed-2.9.pt2"


def build_chain(layers: int, width: int) -> bridge.Module:
    """Return a module of linear layers that each halve their input and add one."""
    kind = bridge.ClassType("Chain", module=True)
    weights = {}
    for layer in range(layers):
        weights[f"w{layer}"] = np.eye(width, dtype=np.float32) / 2
        weights[f"b{layer}"] = np.ones(width, np.float32)
    for name in weights:
        kind.add_parameter(name)
    steps = "".join(f"    x = torch.relu(torch.linear(x, self.w{n}, self.b{n}))\n" for n in range(layers))
    kind.define(f"def forward(self, x):\n{steps}    return x")
    return kind(**weights)


def write_edited_export(path: Path, suffix: str, edit: Callable[[bytes], bytes]) -> Path:
    """Write the sample export, with the record whose name ends in `suffix` changed."""
    with zipfile.ZipFile(EXPORT) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name.endswith(suffix) else old.read(name))
    return path


def write_large_export(path: Path, size: int) -> Path:
    """Write the sample export, with one weight a view of `size` bytes."""
    return write_edited_export(path, "weight_0", lambda content: content.ljust(size, b"\0"))


def write_checkpoint(path: Path, pickled: bytes, empty_records: int = 0) -> Path:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("archive/data.pkl", pickled)
        for number in range(empty_records):
            archive.writestr(zipfile.ZipInfo(f"archive/data/{number}"), b"")
    return path
