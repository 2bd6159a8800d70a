"""Run with torch: write one file of each format into the directory `sys.argv[1]`."""

import argparse
import enum
import json
import os
import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributed import checkpoint
from torch.package import PackageExporter
from torch.testing._internal.two_tensor import TwoTensor


class Point(NamedTuple):
    x: Tensor
    count: int


class Colour(enum.Enum):
    RED = 1


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 4))
        self.body[3].weight = self.body[2].weight

    def forward(self, x):
        return self.body(x)


class Signatures(nn.Module):
    def forward(
        self,
        point: Point,
        colour: Colour,
        either: str | list[int] | None,
        rate: float = 0.1,
        limit: float = float("inf"),
        text: str = "a'\"\n =, x) -> y:",
        axes: list[int] = (1, 1),
        words: list[str] = ("a", "b"),
        none: list[float] = (),
        pair: tuple[int, float] = (1, 2.0),
        device: torch.device = torch.device("cpu"),  # noqa: B008
        root: complex = 1 + 2j,
    ) -> tuple[tuple[int, int]]:
        return ((len("torch.decoy(1)"), 2),)

    @torch.jit.export
    def list_pairs(
        self, anything: Any, later: torch.jit.Future[int], nothing: tuple[()]
    ) -> list[tuple[int, str]]:
        return [(1, "torch.decoy(1)")]


class CudaModel(nn.Module):
    def forward(self, x):
        return x + torch.ones(1, device="cuda:0")


class Detector(nn.Module):
    def forward(self, boxes, scores):
        return torch.ops.torchvision.nms(boxes, scores)


class XlaTensor:
    """Pickles as a tensor does on a device whose memory torch cannot read."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __reduce__(self):
        arguments = self.tensor, self.tensor.dtype, "xla:0", False
        return torch._utils._rebuild_device_tensor_from_cpu_tensor, arguments


class PickledAsArray:
    """Pickles as a tensor on an XLA device did in older versions of torch."""

    def __reduce__(self):
        return torch._utils._rebuild_device_tensor_from_numpy, (grid.numpy(), grid.dtype, "xla:0", False)


class ExecutionProbe:
    def __reduce__(self):
        return os.mkdir, ("executed",)


class Tagged(Tensor):
    pass


def pass_output(module, inputs: tuple[Tensor], output: Tensor):
    return output


os.chdir(sys.argv[1])
torch.manual_seed(0)
net = Net()
torch.jit.script(net).save("training.pt")
torch.jit.script(net.eval()).save("net.pt", _extra_files={"notes/a.txt": "hello"})
torch.jit.script(net)._save_for_lite_interpreter("net.ptl")
torch.jit.freeze(torch.jit.script(net)).save("frozen.pt")
torch.jit.save_jit_module_to_flatbuffer(torch.jit.script(net), "net.ff", _extra_files={"a.txt": "hello"})
torch.export.save(torch.export.export(net, (torch.ones(2, 3),)), "net.pt2")
torch.jit.script(Signatures()).save("signatures.pt")
torch.jit.script(CudaModel()).save("gpu.pt")
hooked = nn.ReLU()
hooked.register_forward_hook(pass_output)
torch.jit.script(hooked).save("hooked.pt")
library = torch.library.Library("torchvision", "DEF")
library.define("nms(Tensor boxes, Tensor scores) -> Tensor")
torch.jit.script(Detector()).save("detector.pt")

torch.save(net, "pickled.pt")
torch.save(net, "pickled_legacy.pt", _use_new_zipfile_serialization=False)
with PackageExporter("package.pt") as package:
    package.save_text("notes", "a.txt", "hello")

grid = torch.arange(12.0).reshape(3, 4)
weights = net.state_dict()
weights |= {"transposed": grid.t(), "corner": grid[1:, 2:], "spread": grid[0].expand(2, 4), "empty": grid[:0]}
weights |= {"negated": (grid * 1j).conj().imag, "parameter": nn.Parameter(grid + 1)}
weights |= {"subclass": (grid + 2).as_subclass(Tagged)}
for name in ("bool", "int8", "int64", "uint16", "float16", "bfloat16", "float64", "float8_e4m3fn"):
    weights[name] = grid.to(getattr(torch, name))
descriptions = {
    name: [str(t.dtype).removeprefix("torch."), list(t.shape), t.double().flatten().tolist()]
    for name, t in weights.items()
}
with open("weights.json", "w") as file:  # noqa: PTH123
    json.dump(descriptions, file)
torch.save(weights, "weights.pth")
torch.save(weights, "protocol5.pth", pickle_protocol=5)
torch.save(weights, "legacy.pth", _use_new_zipfile_serialization=False)
optimizer = torch.optim.Adam(net.parameters())
extras = {
    "epoch": 3,
    "loss": torch.tensor(0.5),
    "options": argparse.Namespace(rate=0.1),
    "probe": ExecutionProbe(),
}
torch.save({"model": weights, "optimizer": optimizer.state_dict(), **extras}, "training_run.pth")
torch.save({"model": weights, "average": weights}, "two.pth")
torch.save({"dense": grid, "sparse": grid.to_sparse()}, "sparse.pth")
torch.save(grid, "tensor.pth")
torch.save(nn.Linear(2, 3, device="meta").state_dict(), "meta.pth")
torch.save({"w": XlaTensor(grid)}, "xla.pth")
packed = {"four": torch.quantize_per_tensor(grid, 0.1, 0, torch.quint4x2)}
torch.save(packed | {"two": grid.byte().view(torch.float4_e2m1fn_x2)}, "packed.pth")
torch.save({"pair": TwoTensor(grid, grid + 1), "array": PickledAsArray()}, "wrapped.pth")
checkpoint.save({"a": grid, "b": torch.ones(2), "c": torch.zeros(2)}, checkpoint_id="shards", no_dist=True)
os.rename("shards/__0_0.distcp", "shard.distcp")  # noqa: PTH104
torch.serialization.set_crc32_options(False)
torch.save(weights, "unchecked.pth")
