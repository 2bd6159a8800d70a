"""Run with torch: export small programs, and record eager torch's results on other inputs.

    python make_cases.py OUTPUT_DIRECTORY [NAME]...

Each case writes NAME.pt2 and NAME.pkl, a list of (args, kwargs, result) with arrays instead of tensors.
"""

import collections
import copy
import dataclasses
import logging
import pickle
import sys
from pathlib import Path

import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.utils import _pytree as pytree

Pair = collections.namedtuple("Pair", "left right")
pytree._register_namedtuple(Pair, serialized_type_name="cases.Pair")
SPECIAL_CHARACTERS = "a\"b\\c\n{}')\n  def x(): é\0"
DYNAMIC = {0: Dim.AUTO}
CASES = {}


@dataclasses.dataclass
class Scores:
    best: torch.Tensor
    mean: torch.Tensor


torch.export.register_dataclass(Scores, serialized_type_name="cases.Scores")


class Opaque:
    def __init__(self, value):
        self.value = value


pytree.register_pytree_node(
    Opaque,
    lambda box: ([box.value], None),
    lambda values, _: Opaque(*values),
    serialized_type_name="cases.Opaque",
    flatten_with_keys_fn=lambda box: ([(pytree.GetAttrKey("value"), box.value)], None),
)


@torch.library.custom_op("cases::twice", mutates_args=())
def double_tensor(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


double_tensor.register_fake(torch.empty_like)


@torch.library.custom_op("cases::increment", mutates_args=("x",))
def increment_tensor(x: torch.Tensor) -> torch.Tensor:
    return x.add_(1).clone()


increment_tensor.register_fake(torch.empty_like)


def case(*calls, shapes=None, include_decomposed=False):
    """Register a module class or a `run_NAME` function. The first of `calls` is the example input."""

    def register(definition):
        is_class = isinstance(definition, type)
        module_class = (
            definition if is_class else type("Model", (nn.Module,), {"forward": staticmethod(definition)})
        )
        name = definition.__name__.lower().removeprefix("run_")
        CASES[name] = module_class, calls, shapes, False
        if include_decomposed:
            CASES[f"{name}_decomposed"] = module_class, calls, shapes, True
        return definition

    return register


class Keywords(dict):
    """The keyword arguments of a call, as its last item."""


def build_tensor(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32).reshape(shape).mul(1.7).sin()


def build_mixed_call(rows, count):
    batch = {
        "items": [build_tensor(2 * rows + 1)],
        "pair": Pair(build_tensor(rows + 2, 2), 2.5),
        "none": None,
        "name": "n",
    }
    return build_tensor(rows, 3), batch, count, Keywords(even=build_tensor(2 * rows), flag=False)


ROWS = Dim("rows", min=3, max=40)


@case(
    build_mixed_call(4, 5),
    build_mixed_call(7, 9),
    shapes={
        "first": {0: ROWS},
        "batch": {"items": [{0: 2 * ROWS + 1}], "pair": Pair(DYNAMIC, None), "none": None, "name": None},
        "count": Dim.DYNAMIC,
        "even": {0: 2 * Dim("half")},
        "flag": None,
    },
)
class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.layer.weight.data, self.layer.bias.data = build_tensor(3, 3), build_tensor(3)
        self.register_buffer("offset", build_tensor(1), persistent=False)
        self.constant = build_tensor(3) + 1

    def forward(self, first, batch, count, *, even, flag=True):
        with torch.no_grad():
            y = self.layer(first) + self.constant + self.offset
        total = batch["items"][0] * count + batch["pair"].left.sum() * batch["pair"].right
        return {
            "y": -y if flag else y,
            "pair": Pair(even.view(2, -1), first.shape[0] // 2),
            "list": [total, None, 3],
            "empty": ((), [], {}),
            "by_number": {2: y[0], 1: (y[1],)},
        }


@case((build_tensor(4, 3),))
def run_records(values):
    return Scores(values.max(), values.mean()), collections.OrderedDict(z=values + 1, a=values - 1)


@case((build_tensor(4), build_tensor(4)), (build_tensor(6), build_tensor(6)), shapes=((DYNAMIC, DYNAMIC),))
def run_gathered(*parts):
    return parts[0].view(2, -1) + (parts[0] + parts[1]).view(2, -1)


@case((Keywords(scale=build_tensor(1), shift=build_tensor(2)),))
def run_options(**given):
    return given["shift"] * given["scale"]


@case(
    (
        build_tensor(2),
        build_tensor(2),
        build_tensor(2),
        {SPECIAL_CHARACTERS: build_tensor(2)},
        SPECIAL_CHARACTERS,
    )
)
def run_names(torch, ops, größe, table, text):
    return {SPECIAL_CHARACTERS: torch + ops + größe + table[text]}, text


@case((build_tensor(5) > 0,), include_decomposed=True)
def run_bools(mask):
    changed = mask.clone()
    changed &= True
    changed |= False
    return (
        *(mask & True, mask | False, mask ^ True, mask * True, mask + True, mask + 1, changed),
        *(torch.where(mask, True, False), torch.where(mask, mask, True), torch.where(mask, True, 2.5)),
        *(torch.full((2,), True), torch.full_like(mask, True), mask.masked_fill(mask, False), mask == True),  # noqa: E712
    )


@case((build_tensor(4), torch.arange(1, 5)), include_decomposed=True)
def run_numbers(real, integers):
    return (
        *(
            torch.sub(2, integers),
            torch.div(7, integers),
            torch.div(integers, 2, rounding_mode="floor"),
            2**integers,
        ),
        *(
            integers * 1.0,
            integers + 0.0,
            real * 1j,
            real.copysign(0.0),
            real.copysign(-0.0),
            integers[0] * 0.1,
        ),
        *(real.clamp(-torch.inf, 1e-320), real + torch.nan, integers + (-(2**63)), real.view(torch.int32)),
        *(real.to(torch.float16), torch._foreach_add([real, real], [1.5, 2.5]), real.histogram(3).hist),
    )


@case(
    (build_tensor(7, 3),),
    (build_tensor(12, 5),),
    shapes=[{0: Dim.AUTO, 1: Dim.AUTO}],
    include_decomposed=True,
)
def run_sizes(grid):
    rows, columns = grid.shape
    root = torch.sym_int(torch.sym_sqrt(torch.sym_float(rows)))
    numbers = (
        -rows // 5,
        -rows % columns,
        rows / 4,
        rows**2,
        torch.sym_max(rows, 9),
        root,
        torch.sym_ite(rows > 9, rows, columns),
    )
    return grid.reshape(columns, rows), torch.arange(rows * columns), grid * (rows / columns), numbers


@case((build_tensor(6),), (-build_tensor(6),), include_decomposed=True)
def run_data_dependent(values):
    count = (values > 0).sum().item()
    torch._check(count >= 1)
    return values[values > 0], values.nonzero(), torch.ones(count), values.sum().item()


@case(
    (build_tensor(3),), (-build_tensor(3),), (build_tensor(5) * 9,), shapes=[DYNAMIC], include_decomposed=True
)
def run_control(values):
    def select_branch(y):
        return torch.cond(y.max() > 2, torch.sin, torch.cos, (y,))

    chosen = torch.cond(values.sum() > 0, select_branch, lambda y: y - 1, (values,))
    start = torch.tensor(0), chosen, values * 2
    return while_loop(lambda i, a, b: a.abs().sum() < 50, lambda i, a, b: (i + 1, b + a, a.clone()), start)


@case((build_tensor(4, 3),))
def run_rows(grid):
    running = scan(lambda total, row: (total + row, total * row), torch.ones(3), grid)
    return running, map_rows(lambda row, scale: row * scale, grid, grid[0] + 1)


@case((build_tensor(2, 3),), (build_tensor(2, 3) + 1,), (build_tensor(2, 3) * 2,), include_decomposed=True)
class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("total", torch.zeros(3))

    def forward(self, values):
        before = self.total.clone()
        self.total += values.sum(0)
        return before, self.norm(values), self.norm.running_mean * 1


@case(
    (build_tensor(2, 3), build_tensor(3), {"cache": build_tensor(3)}, torch.arange(3)),
    include_decomposed=True,
)
def run_writes(target, other, state, converted):
    target[0].add_(other)
    state["cache"].mul_(2)
    return converted.float().add_(1) + other.unsqueeze(0).squeeze_(0)


@case((torch.tensor([[1, 4, 2]]),))
class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.blocks = nn.ModuleDict({"first": nn.Linear(4, 4), "two words": nn.Sequential(nn.Linear(4, 4))})
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("wide", build_tensor(4, 6))
        self.register_buffer("corner", self.wide.t()[2:])
        self.register_buffer("brain", build_tensor(4).bfloat16())
        self.register_buffer("nothing", torch.zeros(0, 3))
        self.register_buffer("scratch", build_tensor(4), persistent=False)

    def forward(self, tokens):
        hidden = self.blocks["two words"](self.blocks["first"](self.embed(tokens))) @ self.corner
        return self.head(hidden + self.brain + self.scratch + self.wide.sum() + self.nothing.sum())


@case((build_tensor(2),))
class Keyword(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({"in": nn.Linear(2, 2)})

    def forward(self, values):
        return self.layers["in"](values)


@case((torch.arange(3), build_tensor(3).half(), build_tensor(1)[0]))
class Promotion(nn.Module):
    """A tensor without dimensions takes part in type promotion, where a number would not."""

    def __init__(self):
        super().__init__()
        self.register_buffer("tenth", torch.tensor(0.1, dtype=torch.float64))
        self.register_buffer("flag", torch.tensor(True))

    def forward(self, integers, half, single):
        definition = torch.ones((), dtype=torch.float64)
        return (
            integers * self.tenth,
            single + self.tenth,
            half * self.tenth,
            integers * self.flag,
            single - definition,
        )


@case(
    (build_tensor(3) > 0, build_tensor(3)), (build_tensor(5) > 0, build_tensor(5)), shapes=[DYNAMIC, DYNAMIC]
)
def run_identities(mask, real):
    """libtorch's passes would delete each `* 1` and `+ 0`, and each write to `source`."""
    views = []
    for get_view in (lambda y: y.type_as(real), lambda y: torch.dropout(y, 0.5, False), torch.atleast_1d):
        source = real + 1
        views.append(get_view(source))
        source.add_(1)
    return mask * 1 + mask * 1, (mask + 0) + (mask + 0), 1 / (real * -0.0 + 0), views


@case((build_tensor(3).abs() + 1,))
def run_asserts(values):
    torch._assert_async((values > 0).all(), "values must be positive")
    return values.log()


@case((build_tensor(2, 2),))
def run_autocast(values):
    with torch.autocast("cpu"):
        return (values @ values).float()


@case((build_tensor(2),))
def run_written_view(values):
    result = values + 1
    result.view(torch.int32).add_(1)
    return result


@case((build_tensor(2),))
def run_opaque(values):
    return Opaque(values + 1)


@case((build_tensor(2),))
def run_custom(values):
    return double_tensor(values)


@case((build_tensor(2),))
def run_custom_written_view(values):
    result = values + 1
    return increment_tensor(result.view(torch.int32)), result


@case((build_tensor(2),))
def run_custom_written_alias(values):
    result = values * 2
    return increment_tensor(result.type_as(values)), result + 0.5, values * 2


@case((build_tensor(2, 3), {"read": build_tensor(2, 3)}))
def run_custom_written_input(values, others):
    return increment_tensor(values[0]) + double_tensor(others["read"]).view(-1)[:3]


def to_builtin(value):
    """Convert `value` to arrays in built-in containers. A record becomes ("record", its fields)."""
    if isinstance(value, torch.Tensor):
        return value.detach().numpy().copy()
    if isinstance(value, dict):
        return {key: to_builtin(item) for key, item in value.items()}
    if fields := getattr(value, "__match_args__", None):
        return "record", {field: to_builtin(getattr(value, field)) for field in fields}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_builtin, value))
    return None if isinstance(value, Opaque) else value


def split_call(call):
    call = copy.deepcopy(call)
    return (call[:-1], dict(call[-1])) if isinstance(call[-1], Keywords) else (call, {})


def write_case(name, directory):
    module_class, calls, shapes, decomposed = CASES[name]
    torch.manual_seed(0)
    model = module_class()
    program = torch.export.export(copy.deepcopy(model), *split_call(calls[0]), dynamic_shapes=shapes)
    program = program.run_decompositions() if decomposed else program
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)  # It contains local paths.
    torch.export.save(program, directory / f"{name}.pt2", extra_files={"labels/en.txt": "cat\ndog"})
    if name == "tied":
        torch.save(model.state_dict(), directory / "tied.pth")
    records = []
    for args, kwargs in map(split_call, calls):
        given = to_builtin(args), to_builtin(kwargs)
        records.append((*given, to_builtin(model(*args, **kwargs))))
    (directory / f"{name}.pkl").write_bytes(pickle.dumps(records))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for name in sys.argv[2:] or CASES:
        write_case(name, Path(sys.argv[1]))
