"""Run with torch: `torch_models.py OUTPUT_DIRECTORY` saves small models in each format, and eager results."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.utils.mkldnn import to_mkldnn


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 32, 5, 2, 2), nn.BatchNorm2d(32), nn.ReLU(True), nn.MaxPool2d(2)
        )
        self.block = nn.Sequential(
            nn.Conv2d(32, 96, 1, bias=False),
            nn.BatchNorm2d(96),
            nn.SiLU(),
            nn.Conv2d(96, 32, 3, padding=1),
            nn.Dropout(),
        )
        self.head = nn.Linear(32 * 16 * 16, 50)
        for norm in (self.stem[1], self.block[1]):
            for vector in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                nn.init.uniform_(vector, 0.5, 2)

    def forward(self, x):
        x = self.stem(x)
        y = self.block(x)
        y += x
        return self.head(y.relu().view(x.size(0), -1))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(128, 128) for _ in range(3))
        self.mlp = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 128))

    def forward(self, x):
        shape = [x.size(0), x.size(1), 2, 64]
        q = self.query(x).view(shape).transpose(1, 2)
        k = self.key(x).view(shape).transpose(1, 2)
        v = self.value(x).view(shape).transpose(1, 2)
        x = x + nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return x + self.mlp(x)


class Encoder(nn.Module):
    """Without gradients, torch runs each of these layers as one operator."""

    def __init__(self):
        super().__init__()
        self.unmasked = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
        self.padded = nn.TransformerEncoderLayer(128, 2, 256, 0.0, "gelu", 1e-3, True, norm_first=True)
        self.causal = nn.TransformerEncoderLayer(128, 2, 256, batch_first=True)
        self.attention = nn.MultiheadAttention(128, 8, batch_first=True)
        for name, parameter in self.named_parameters():
            if "bias" in name or "norm" in name:
                nn.init.normal_(parameter)

    def forward(self, x):
        padding, future = x[..., 0] > 1, torch.ones([x.size(1), x.size(1)]).triu(1) > 0
        x = self.causal(self.padded(self.unmasked(x), src_key_padding_mask=padding), src_mask=future)
        return self.attention(x, x, x, need_weights=False)[0]


class LstmModel(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.lstm = nn.LSTM(24, 40, **options)

    def forward(self, x):
        y, (h, c) = self.lstm(x)
        return torch.cat([y.flatten(), h.flatten(), c.flatten()])


class GruModel(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.gru = nn.GRU(24, 200, **options)

    def forward(self, x):
        return torch.cat([result.flatten() for result in self.gru(x)])


class Training(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Linear(800, 800), nn.BatchNorm1d(800)

    def forward(self, x):
        return self.norm(self.layer(x)) + self.norm.running_mean * (2 if self.training else 3)


class History(nn.Module):
    values: list[int]

    def __init__(self):
        super().__init__()
        self.values = []

    def forward(self, n: int):
        self.values.append(n)
        return sum(self.values)

    @torch.jit.export
    def reset(self):
        self.values = [0]


class FailingCounter(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = 0

    def forward(self, x):
        self.count += 1
        return x.view([3])


class NestedCounter(nn.Module):
    def __init__(self):
        super().__init__()
        self.counter = FailingCounter()

    def forward(self, x):
        return self.counter(x)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = 0

    def forward(self, x):
        self.count += 1
        return x + self.count

    @torch.jit.export
    def __enter__(self):
        self.count += 1

    @torch.jit.export
    def __exit__(self, kind: Any, error: Any, traceback: Any):
        pass


class CounterOwner(nn.Module):
    def __init__(self):
        super().__init__()
        self.counter = Counter()


class Entering(CounterOwner):
    def forward(self, x):
        with self.counter:
            return x + self.counter.count


class Forking(CounterOwner):
    def fork_counter(self, x):
        return torch.jit.wait(torch.jit.fork(self.counter, x))

    def forward(self, x):
        return torch.jit.wait(torch.jit.fork(self.fork_counter, x))


class Awaiting(CounterOwner):
    def forward(self, x):
        return torch.jit._awaitable_wait(torch.jit._awaitable(self.counter, x))


class Box:
    def __init__(self, total: torch.Tensor):
        self.total = total


class Entry(NamedTuple):
    number: int
    total: torch.Tensor


class Classes(nn.Module):
    entries: list[Entry]

    def __init__(self):
        super().__init__()
        self.box, self.entries = Box(torch.zeros(1)), [Entry(0, torch.zeros(1))]

    def forward(self, x):
        return x + self.box.total + self.entries[0].total.add_(1)

    @torch.jit.export
    def reset(self):
        self.box.total = self.box.total + 1
        self.entries = [Entry(1, torch.zeros(1))]


@torch.jit.interface
class Stage(nn.Module):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        pass


class Chooser(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([nn.ReLU(), nn.Tanh()])

    def forward(self, x):
        stage: Stage = self.stages[x.dim() - 1]
        return stage.forward(x)


def double_output(module, input: tuple[torch.Tensor], output: torch.Tensor) -> torch.Tensor:
    return 2 * output


MODELS = {
    "convolutional": (Convolutional, (3, 3, 64, 64)),
    "transformer": (Transformer, (3, 260, 128)),
    "encoder": (Encoder, (3, 40, 128)),
    "lstm": (LstmModel, (5, 3, 24)),
    "deep_lstm": (
        lambda: LstmModel(num_layers=2, bidirectional=True, batch_first=True, bias=False),
        (3, 5, 24),
    ),
    "gru": (GruModel, (3, 7, 24)),
    "deep_gru": (
        lambda: GruModel(num_layers=2, bidirectional=True, batch_first=True, bias=False),
        (7, 3, 24),
    ),
    "projected_lstm": (lambda: LstmModel(proj_size=8), (5, 3, 24)),
}

if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for name, (build_model, shape) in MODELS.items():
        model, x = build_model().eval(), torch.randn(shape)
        np.savez(output_directory / f"{name}.npz", x=x, y=model(x))
        torch.jit.trace(model, x).save(output_directory / f"{name}.traced")
        torch.jit.script(model).save(output_directory / f"{name}.scripted")
        export = torch.export.export(model, (x,))
        torch.export.save(export, output_directory / f"{name}.pt2")
        if name in ("convolutional", "transformer"):
            torch.export.save(export.run_decompositions(), output_directory / f"{name}.decomposed.pt2")
    total = torch.zeros(800)
    summing = torch.jit.trace(lambda x: total.add_(x[0]) + x, torch.ones(4, 800), check_trace=False)
    summing.save(str(output_directory / "summing.traced"))
    hooked = nn.Linear(800, 800)
    hooked.register_forward_hook(double_output)
    for name, model in {
        "training": Training(),
        "history": History(),
        "nested_counter": NestedCounter(),
        "entering": Entering(),
        "forking": Forking(),
        "awaiting": Awaiting(),
        "classes": Classes(),
        "packed": nn.Sequential(to_mkldnn(nn.Linear(800, 8))),
        "chooser": Chooser(),
        "hooked": hooked,
    }.items():
        torch.jit.script(model).save(output_directory / f"{name}.scripted")
