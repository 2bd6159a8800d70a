"""Write tests/models/sampler.pt, which has what `bridge.compile` cannot define. Needs torch."""

import enum
from pathlib import Path
from typing import NamedTuple, Optional, Union

import torch
from torch import Tensor, nn

from scripts.saving import save_without_paths

# ruff: noqa: UP007, UP045 (TorchScript reads these annotations)


class Color(enum.Enum):
    RED = 1
    GREEN = 2


class Box(NamedTuple):
    label: str
    corners: Tensor
    score: Optional[float]


class Point(NamedTuple):
    x: int
    y: int


@torch.jit.script
class Counter:
    def __init__(self, count: int):
        self.count = count

    def step(self, by: int = 1) -> int:
        self.count += by
        return self.count


class Hooked(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x + 1


def double_input(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0] * 2,)


def negate_output(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return -output


class Sampler(nn.Module):
    history: list[Tensor]
    table: dict[str, Tensor]
    limit: Optional[int]

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(3, 2)
        self.tied = nn.Linear(3, 2)
        self.tied.weight = self.linear.weight
        self.hooked = Hooked()
        self.hooked.register_forward_pre_hook(double_input)
        self.hooked.register_forward_hook(negate_output)
        self.register_buffer("total", torch.zeros(1))
        self.threshold, self.calls, self.limit, self.color = 0.5, 0, None, Color.RED
        self.kept, self.history, self.table = torch.zeros(1), [], {}
        with torch.no_grad():
            self.linear.weight.copy_(torch.arange(6.0).view(2, 3))
            self.linear.bias.copy_(torch.tensor([1.0, -1.0]))

    def forward(self, x: Tensor, scale: float = 1.0, shift: int = 0) -> Tensor:
        return self.linear(x) * scale + shift

    @torch.jit.export
    def through_hooks(self, x: Tensor) -> Tensor:
        return self.hooked(x)

    @torch.jit.export
    def best(self, boxes: list[Box]) -> Box:
        return boxes[-1]

    @torch.jit.export
    def mirror(self, points: list[Point]) -> list[Point]:
        return [Point(point.y, point.x) for point in points]

    @torch.jit.export
    def other(self, color: Color) -> Color:
        return Color.GREEN if color == Color.RED else Color.RED

    @torch.jit.export
    def paint(self, choice: Union[Color, Point, str, None]) -> Union[Color, Point, str, None]:
        return choice

    @torch.jit.export
    def counter(self, start: int) -> Counter:
        return Counter(start)

    @torch.jit.export
    def advance(self, counter: Counter) -> int:
        return counter.step(10)

    @torch.jit.export
    def keep(self, x: Tensor) -> Tensor:
        self.kept = x
        return x

    @torch.jit.export
    def remember(self, x: Tensor) -> tuple[list[Tensor], dict[str, Tensor]]:
        self.history.append(x + 0)
        self.table["last"] = x + 0
        return self.history, self.table

    @torch.jit.export
    def disturb(self) -> None:
        self.kept.add_(1)
        for item in self.history:
            item.add_(1)
        for item in self.table.values():
            item.add_(1)

    @torch.jit.export
    def tick(self) -> int:
        calls = self.calls
        self.kept = torch.ones(64, 64).mm(torch.ones(64, 64))
        self.calls = calls + 1
        return self.calls

    @torch.jit.export
    def later(self, x: int) -> torch.jit.Future[int]:
        return torch.jit.fork(twice, x)

    @torch.jit.export
    def collect(self, future: torch.jit.Future[int]) -> int:
        return future.wait()

    @torch.jit.export
    def save(self) -> str:
        return "the model's own save"


def twice(x: int) -> int:
    return 2 * x


if __name__ == "__main__":
    torch.manual_seed(0)
    target = Path(__file__).parent.parent / "tests" / "models" / "sampler.pt"
    save_without_paths(
        torch.jit.script(Sampler().eval()), target, {"notes/raw.bin": b"a\0\xff", "empty": b""}
    )
