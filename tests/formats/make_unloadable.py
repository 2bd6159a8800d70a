"""Run with torch: write TorchScript files, some of which libtorch cannot load, into a directory."""

import collections
import os
import sys

import torch
from torch import nn

NAMES = [
    "θ",
    "a b",
    "0",
    'a"b',
    'a"b"c',
    "a\\b",
    "a\nb",
    "a\rb",
    "a\tb",
    "a#b",
    "in",
    "def",
    "None",
    "lambda",
]
FUNCTIONS = [
    "def f(torch: Tensor):\n  return torch.neg()",
    "def f(torch: Tensor):\n  return torch",
    "def f(ops: Tensor):\n  return ops.neg()",
    "def f(x):\n  return x.sum(1, dtype=torch.int8), torch.zeros([2, 3], device=x.device), 'a.in(b=1, #'",
    "def f(x: int):\n  return '{}{}{}'.format(x, x, x), {x: [x, x]}",
]


class Holder(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.register_buffer(name, torch.ones(1))

    def forward(self, x):
        return x


class Angle(nn.Module):
    def forward(self, φ):
        return φ


class Text(nn.Module):
    def forward(self, unit: str = "°"):
        return unit + "é"


class CarriageReturn(nn.Module):
    def forward(self, line: str):
        return line + "\r\n"


os.chdir(sys.argv[1])
convolution = torch.jit.trace(nn.Conv2d(1, 2, 1).eval(), torch.ones(1, 1, 2, 2))
quantized = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(2, 2)))
modules = [
    *(torch.jit.script(Holder(name)) for name in NAMES),
    *(torch.jit.script(nn.Sequential(collections.OrderedDict({name: nn.ReLU()}))) for name in NAMES),
    *(torch.jit.CompilationUnit(f"{source}\n").f for source in FUNCTIONS),
    *map(torch.jit.script, (Angle(), Text(), CarriageReturn(), quantized)),
    convolution,
    torch.jit.optimize_for_inference(convolution),
]
for index, module in enumerate(modules):
    torch.jit.save(module, f"{index}.pt")
