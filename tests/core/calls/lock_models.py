"""Run with torch: saves the models of test_unit_lock.py in the directory given as the argument."""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import nn


def increment_tensor(tensor: torch.Tensor):
    return tensor.add_(1)


class Helper(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.zeros(2, 2))

    def forward(self, x):
        return x + increment_tensor(self.state.unbind(0)[1])


class Fork(Helper):
    def forward(self, x):
        return x + torch.jit.wait(torch.jit.fork(increment_tensor, self.state))


class Box:
    def __init__(self, tensor: torch.Tensor):
        self.tensor = tensor

    def __enter__(self):
        return self.tensor

    def __exit__(self, kind: Any, value: Any, traceback: Any):
        self.tensor.add_(1)


class Boxed(Helper):
    def forward(self, x):
        return x + Box(self.state).tensor.add_(1)


class ContextManager(Helper):
    def forward(self, x):
        with Box(self.state):
            return x + 1


@torch.jit.interface
class Stage(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pass


class Interface(nn.Module):
    stage: Stage

    def __init__(self):
        super().__init__()
        self.stage = Helper()

    def forward(self, x):
        return self.stage.forward(x)


class TracedConstant(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.zeros(2)

    def forward(self, x):
        return self.total.add_(x) * 1


class CustomClass(nn.Module):
    def __init__(self):
        super().__init__()
        weight = torch.quantize_per_tensor(torch.ones(2, 2), 1.0, 0, torch.qint8)
        self.packed = torch.ops.quantized.linear_prepack(weight)

    def forward(self, x):
        return self.packed.bias()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm, self.relu = (
            nn.Conv2d(4, 4, 3, padding=1),
            nn.BatchNorm2d(4),
            nn.ReLU(True),
        )

    def forward(self, x):
        y = self.norm(self.convolution(x))
        y += x
        return self.relu(y)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.positions = nn.Embedding(9, 8), nn.Parameter(torch.rand(3, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, ids):
        x = self.embedding(ids)
        x += self.positions[: ids.size(1)]
        return self.layer(x)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 8, 2)

    def forward(self, x):
        with torch.no_grad():
            y, _ = self.lstm(x)
        return y.relu_()


def save_models(directory):
    x = torch.ones(2)
    for model_class in (Helper, Fork, Boxed, ContextManager, Interface, CustomClass):
        torch.jit.script(model_class().eval()).save(directory / f"{model_class.__name__}.pt")
    torch.export.save(torch.export.export(Helper(), (x,)), directory / "Helper.pt2")
    torch.jit.trace(TracedConstant(), x, check_trace=False).save(directory / "TracedConstant.pt")
    torch.jit.trace(nn.Embedding(4, 2, max_norm=1.0).eval(), x.long()).save(directory / "MaxNorm.pt")
    torch.jit.script(torch.ao.quantization.FakeQuantize().eval()).save(directory / "FakeQuantize.pt")
    for model, example in (
        (Residual(), torch.rand(1, 4, 8, 8)),
        (Encoder(), torch.ones(1, 3, dtype=torch.int64)),
        (Recurrent(), torch.rand(3, 1, 4)),
    ):
        stem = directory / type(model.eval()).__name__
        torch.jit.script(model).save(f"{stem}.scripted.pt")
        torch.jit.trace(model, example, check_trace=False).save(f"{stem}.traced.pt")
        torch.export.save(torch.export.export(model, (example,)), f"{stem}.exported.pt2")


if __name__ == "__main__":
    save_models(Path(sys.argv[1]))
