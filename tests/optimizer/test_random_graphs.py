"""Seeded random programs, with sharing, in-place operators and views, against their optimized copies."""

import os
from random import Random

import numpy as np
import pytest

from tests.optimizer import building
from tests.optimizer.building import (
    assert_same_outcome,
    build_forward_module,
    generate_non_finite_copies,
    generate_normal,
    generate_weight,
    lint_graphs,
    reload_model,
)
from tests.optimizer.profiling import ATTENTION, WINOGRAD_TRANSFORM, record_operators

pytestmark = pytest.mark.usefixtures(
    "all_convolutions_lowered", "avx512", "small_winograd_chunks", "multithreaded_attention"
)
SEED_COUNT = int(os.environ.get("TORCHBRIDGE_RANDOM_GRAPHS", "100"))
ELEMENTWISE = [
    "torch.relu({a})",
    "torch.relu_({a})",
    "torch.silu({a})",
    "torch.silu_({a})",
    'torch.gelu({a}, approximate="tanh")',
    "torch.tanh({a})",
    "torch.hardtanh({a}, 0.0, 6.0)",
    "torch.leaky_relu({a}, 0.1)",
    "{a} * torch.sigmoid({a})",
    "{a} + {b}",
    "{a} + {b}",
    "{a}.add_({b})",
    "{a}.mul_(0.5)",
    "{a}.clone()",
    "{a}.contiguous()",
    "torch.dropout({a}, 0.5, False)",
    "{a}.view([-1]).view({a}.size())",
    "{a}.reshape([-1]).reshape({a}.size())",
    "{a}.transpose(0, -1).transpose(0, -1)",
    "{a} if {b}.numel() % 2 == 0 else {b}",
    "[{a}, {b}][{a}.size(-1) % 2]",
    "torch.cat([{a}, {b}]).narrow(0, 0, {a}.size(0))",
    "torch.softmax({a}, -1)",
    "{a}.chunk(1)[0]",
    "{{'a': {a}}}.pop('a' if {b}.dim() > 0 else 'b')",
]
SCALES = [".mul(0.05)", ".div_(20.0)"]
MASKS = [
    "",
    ".add({b}.narrow(-1, 0, 1).sin().transpose(-1, -2))",
    ".add_({c}.narrow(-1, 0, 1).sin().view({c}.size()[:-2] + [1, -1]))",
    ".masked_fill(torch.ones([{a}.size(-2), {a}.size(-2)]).triu(1) > 0, float('-inf'))",
    ".masked_fill_((torch.arange({a}.size(-2)) % 3 == 1).view([-1, 1]), -1e38)",
]


class Program:
    """A random program. Every value has the shape of the input, so that it is a valid operand of any step."""

    def __init__(self, seed):
        self.random = Random(seed)
        building.generator = np.random.default_rng(seed)
        self.spatial_rank = self.random.choice([0, 0, 1, 2, 2, 3])
        self.width = self.random.choice([48, 96, 300] if self.spatial_rank == 0 else [1, 16, 48, 96])
        self.attributes, self.lines, self.values = {}, ["v0 = x.clone()"], ["v0"]
        for _ in range(self.random.randint(3, 12)):
            self.append_step()
        self.lines.append(f"return [{self.values[-1]}, {self.choose_value()}]")

    def choose_value(self):
        return self.values[-1] if self.random.random() < 0.6 else self.random.choice(self.values)

    def add_attribute(self, array):
        name = f"a{len(self.attributes)}"
        self.attributes[name] = array
        return f"self.{name}"

    def append_step(self):
        choice = self.random.random()
        if choice < 0.45:
            template = self.generate_convolution() if self.spatial_rank else self.generate_linear()
        elif choice < 0.6 and self.spatial_rank < 3:
            template = self.generate_attention()
        else:
            template = self.random.choice(
                ELEMENTWISE
                + [f"torch.max_pool{self.spatial_rank}d({{a}}, 3, 1, 1)"] * (self.spatial_rank == 2)
            )
        name = f"v{len(self.values)}"
        b, c = self.random.choices(self.values, k=2)
        self.lines.append(f"{name} = {template.format(a=self.choose_value(), b=b, c=c)}")
        self.values.append(name)

    def generate_linear(self):
        matrix, bias = (
            self.add_attribute(generate_weight(self.width, self.width)),
            self.add_attribute(generate_normal(self.width)),
        )
        return self.random.choice(
            [
                f"torch.linear({{a}}, {matrix}, {bias})",
                f"torch.linear({{a}}, {matrix})",
                f"torch.matmul({{a}}, {matrix}) + {bias}",
                f"torch.addmm({bias}, {{a}}.reshape([-1, {self.width}]), {matrix}).view({{a}}.size())",
            ]
        )

    def generate_attention(self):
        """Return an attention step. Its bounded queries and keys limit the rounding error of the softmax."""
        scores = "torch.matmul({a}.sin(), {b}.cos().transpose(-1, -2))" + self.random.choice(SCALES)
        scores += self.random.choice(MASKS)
        return f"torch.matmul(torch.softmax({scores}, -1), {{c}})"

    def generate_convolution(self):
        size, dilation = self.random.choice([(1, 1), (3, 1), (3, 1), (3, 2)])
        groups = self.random.choice([1, 1, 1, self.width, max(self.width // 8, 1)])
        kernel = self.add_attribute(
            generate_weight(self.width, self.width // groups, *[size] * self.spatial_rank)
        )
        bias = self.random.choice([None, self.add_attribute(generate_normal(self.width))])
        padding = dilation * (size // 2)
        options = f"1, {padding}, {dilation}, {groups}"
        source = f"torch.conv{self.spatial_rank}d({{a}}, {kernel}, {bias}, {options})"
        if self.random.random() < 0.4:
            scale, shift, mean = (self.add_attribute(generate_normal(self.width)) for _ in range(3))
            variance = self.add_attribute(generate_normal(self.width) ** 2 + 1)
            return (
                f"torch.batch_norm({source}, {scale}, {shift}, {mean}, {variance}, False, 0.1, 1e-5, False)"
            )
        return source

    def generate_inputs(self):
        if self.spatial_rank == 0:
            return [
                generate_normal(*shape, self.width)
                for shape in [(3, 140), (260,), (), (0,), (2, 0), (2, 1, 3)]
            ]
        spatial_size = {1: (301,), 2: (17, 12), 3: (5, 6, 7)}[self.spatial_rank]
        batch = generate_normal(2, self.width, *spatial_size)
        channels_last = np.moveaxis(np.ascontiguousarray(np.moveaxis(batch, 1, -1)), -1, 1)
        tiny = generate_normal(70, self.width, *[1] * self.spatial_rank)
        square = generate_normal(self.width, self.width, *[2] * (self.spatial_rank - 1))
        return [batch, channels_last, batch[0], batch[:0], tiny, square]


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_graph_matches_original(seed):
    program = Program(seed)
    print("\n".join(program.lines))
    model = build_forward_module("\n".join(program.lines), **program.attributes)
    optimized = model.optimize()
    lint_graphs(optimized)
    if seed % 2:
        optimized = reload_model(optimized)
    typical, *others = program.generate_inputs()
    assert assert_same_outcome(model, optimized, typical, tolerance=1e-4)
    for x in [*generate_non_finite_copies(typical), typical.astype(np.float64), typical[..., 1:], *others]:
        assert_same_outcome(model, optimized, x, tolerance=1e-4)


@pytest.mark.parametrize("seed", range(SEED_COUNT // 4))
def test_random_graph_is_within_tolerance_in_bfloat16(seed, bfloat16):
    program = Program(seed)
    print("\n".join(program.lines))
    model = build_forward_module("\n".join(program.lines), **program.attributes)
    lint_graphs(optimized := model.optimize(bfloat16))
    optimized = reload_model(optimized)
    typical, *others = program.generate_inputs()
    for x in [typical, typical.astype(np.float64), *others]:
        assert_same_outcome(model, optimized, x, tolerance=0.1)


def count_executing_programs(precision, prefixes):
    """Return, for each of `prefixes`, how many of 24 programs execute an operator with that prefix."""
    counts = dict.fromkeys(prefixes, 0)
    for program in map(Program, range(24)):
        optimized = build_forward_module("\n".join(program.lines), **program.attributes).optimize(precision)
        with record_operators() as operators:
            optimized(program.generate_inputs()[0])
        for prefix in prefixes:
            counts[prefix] += any(operator.startswith(prefix) for operator in operators)
    return counts


def test_most_random_graphs_execute_fast_paths():
    minimum_counts = {"mkldnn::": 15, ATTENTION: 5, WINOGRAD_TRANSFORM: 1}
    counts = count_executing_programs("float32", minimum_counts)
    assert all(counts[prefix] >= minimum for prefix, minimum in minimum_counts.items()), counts


def test_most_random_graphs_execute_fast_paths_in_bfloat16(bfloat16):
    assert count_executing_programs(bfloat16, ["mkldnn::"])["mkldnn::"] > 12
