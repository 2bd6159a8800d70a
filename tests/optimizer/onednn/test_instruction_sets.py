"""oneDNN selects its weight layouts by instruction set, and each must unpack to the original weight."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import bridge
from bridge.optimizer.onednn import convolution, winograd
from tests.optimizer.building import (
    assert_close,
    build_forward_module,
    generate_normal,
    generate_weight,
    reload_model,
)
from tests.optimizer.profiling import (
    AT_LEAST_ONCE,
    CONVOLUTION_KERNEL,
    LINEAR_KERNEL,
    LSTM_KERNEL,
    WINOGRAD_TRANSFORM,
    assert_executes,
)
from tests.support import ROOT

RECURRENT = "[self.w, self.u, self.a, self.b], True, 1, 0.0, False, False, False)[0]"


def build_recurrent_model(operator, state, row_count, hidden_size):
    weights = {
        "w": generate_weight(row_count, 24),
        "u": generate_weight(row_count, hidden_size),
        "a": generate_normal(row_count),
        "b": generate_normal(row_count),
    }
    source = f"h = torch.ones([1, x.size(1), {hidden_size}])\nreturn torch.{operator}(x, {state}, {RECURRENT}"
    return build_forward_module(source, **weights)


def generate_cases():
    """Yield a model, an input and the fast path's operator. Each weight is too large to be kept unpacked."""
    yield build_recurrent_model("lstm", "[h, h]", 160, 40), generate_normal(7, 3, 24), LSTM_KERNEL
    yield build_recurrent_model("gru", "h", 1500, 500), generate_normal(2, 8, 24), LINEAR_KERNEL
    yield (
        build_forward_module("return torch.linear(x, self.w)", w=generate_weight(810, 700)),
        generate_normal(4, 700),
        LINEAR_KERNEL,
    )
    for rank, shape, groups, operator in [
        (1, (450, 400, 3), 1, CONVOLUTION_KERNEL),
        (2, (800, 700, 1, 1), 1, LINEAR_KERNEL),
        (2, (500, 120, 3, 3), 2, CONVOLUTION_KERNEL),
        (2, (250, 250, 3, 3), 1, WINOGRAD_TRANSFORM),
        (3, (150, 140, 3, 3, 3), 1, CONVOLUTION_KERNEL),
    ]:
        source = (
            f"return torch.conv{rank}d(x, self.w, None, {[1] * rank}, {[0] * rank}, {[1] * rank}, {groups})"
        )
        yield (
            build_forward_module(source, w=generate_weight(*shape)),
            generate_normal(1, shape[1] * groups, *[8] * rank),
            operator,
        )


def check_packed_layers(directory):
    """Check each optimized model, and pickle it to `directory` with the arguments of `check_both_paths`."""
    convolution._select_profitable, winograd._OVERHEAD = list, winograd._Overhead(0, 0, 0, 0, 0, 0)
    for index, (model, x, operator) in enumerate(generate_cases()):
        optimized, expected = model.optimize(), model(x)
        for copy in (optimized, reload_model(optimized)):
            check_both_paths(copy, x, expected, operator)
        Path(directory, f"{index}.pickle").write_bytes(pickle.dumps((optimized, x, expected, operator)))


def check_both_paths(model, x, expected, operator):
    with assert_executes({operator: AT_LEAST_ONCE}):
        assert_close(model(x), expected)
    # An input that requires gradients takes the fallback.
    tracked = bridge.Tensor(x)
    tracked.raw.set_requires_grad(True)
    with assert_executes({operator: 0}):
        assert_close(model(tracked), expected)


@pytest.mark.parametrize("instruction_set", ["SSE41", "AVX", "AVX2"])
def test_packed_layers_match_original_on_each_path_and_after_reloading(instruction_set, tmp_path):
    program = f"from {__name__} import check_packed_layers; check_packed_layers({str(tmp_path)!r})"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": instruction_set}
    subprocess.run([sys.executable, "-c", program], env=environment, cwd=ROOT, check=True)
    paths = sorted(tmp_path.glob("*.pickle"))
    assert paths
    for path in paths:
        check_both_paths(*pickle.loads(path.read_bytes()))
