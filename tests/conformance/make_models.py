"""Write the small models that the tests compare. This script requires torch."""

import dataclasses
import enum
from typing import NamedTuple

import torch
import torchvision
from torch import Tensor, nn


class Pair(NamedTuple):
    left: Tensor
    right: Tensor


class NestedValues(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.calls = 0

    def forward(self, pairs: list[Pair], sizes: dict[str, list[int]], text: str, scale: float = 0.5):
        self.calls += 1
        total = (pairs[0].left + pairs[0].right) * scale
        return (
            {"total": total.t(), "downcast": total.to(torch.bfloat16)},
            sizes,
            text + "!",
            self.calls,
            1j,
            None,
        )


class Stack(nn.Module):
    """A model whose layers share one class, and run twice each."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(2):
            for layer in self.layers:
                x = torch.tanh_(layer(x))
        return x


@dataclasses.dataclass
class Scores:
    best: Tensor
    pair: Pair


class Exported(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(5, 4)

    def forward(self, batch, *, shift):
        rows = self.table(batch["ids"]) * batch["weights"] + shift
        return {"scores": Scores(rows.amax(1), Pair(rows, -rows))}


class DataclassInput(nn.Module):
    def forward(self, scores):
        return scores.best + 2 * scores.pair[0] - scores.pair[1]


class NewOperators(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.rms_norm(x.to(torch.device("cuda:0")), [4])[torchvision.ops.nms(x, x[0], 0.5)]


class Mode(enum.Enum):
    ADD = "add"
    SUBTRACT = "subtract"


class Step:
    def __init__(self, half: Tensor, mode: Mode) -> None:
        self.amount = 2 * half
        self.mode = mode


class ClassArguments(nn.Module):
    def __init__(self, bias: float) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.tensor(bias))

    def forward(self, x: Tensor, steps: list[Step], last: Step | None = None, mode: Mode = Mode.ADD):
        for step in steps:
            x = x + step.amount if step.mode == Mode.ADD else x - step.amount
        if last is not None:
            x = x * last.amount
        return Step(x + self.bias, Mode.SUBTRACT if mode == Mode.ADD else Mode.ADD)

    @torch.jit.export
    def get_default_mode(self) -> Mode:
        return Mode.ADD


class CustomOperator(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.acme.scale(x, 3.0)


library = torch.library.Library("acme", "DEF")
library.define("scale(Tensor x, float by=2.0) -> Tensor")
torch.jit.script(CustomOperator()).save("custom.pt")
torch.manual_seed(0)
torch.jit.script(ClassArguments(0.0)).save("classes.pt")
torch.jit.script(ClassArguments(0.5)).save("classes_changed.pt")
torch.jit.script(NestedValues()).save("nested.pt")
torch.jit.script(nn.Sequential(nn.Linear(4, 50), nn.Dropout())).save("training.pt")
torch.jit.script(NewOperators()).save("newer.pt")
stack = Stack()
torch.jit.script(stack).save("stack.pt")
torch.jit.trace(stack, torch.ones(2, 4)).save("traced.pt")
torch.jit.script(nn.Linear(4, 4)).save("other.pt")
stack.layers[1].weight.data[2, 3] += 0.1
torch.jit.script(stack).save("changed.pt")

torch.export.register_dataclass(Scores, serialized_type_name="models.Scores")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="models.Pair")
example = {"ids": torch.tensor([4, 2, 0]), "weights": torch.ones(3, 1)}
torch.export.save(torch.export.export(Exported(), (example,), {"shift": torch.ones(4)}), "exported.pt2")
scores = Scores(torch.ones(2), Pair(torch.ones(2), torch.ones(2)))
torch.export.save(torch.export.export(DataclassInput(), (scores,)), "records.pt2")
