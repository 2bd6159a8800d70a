"""Seeded random programs of mixed dtypes and identity constants, against eager torch."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import bridge
from tests.optimizer.building import lint_graphs, reload_model
from tests.support import TORCH_PYTHON, needs_torch, run_child

pytestmark = needs_torch
# Each seed generates a model of twelve programs.
SEED_COUNT = max(1, int(os.environ.get("TORCHBRIDGE_RANDOM_GRAPHS", "100")) // 100)


@pytest.fixture(scope="module", params=range(SEED_COUNT))
def mixed_programs(request, tmp_path_factory):
    """A directory of models with mixed dtypes and identity constants, their inputs, and eager outputs."""
    directory = tmp_path_factory.mktemp("mixed")
    script = Path(__file__).with_name("make_mixed_programs.py")
    process = run_child(script, directory, request.param, python=TORCH_PYTHON)
    assert process.returncode == 0, process.stderr
    return directory, *pickle.loads((directory / "expected.pkl").read_bytes())


def assert_equal_outputs(actual, expected):
    for index, pair in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_array_equal(*pair, strict=True, err_msg=f"output {index}")


@pytest.mark.parametrize("name", ["scripted.pt", "traced.pt", "exported.pt2", "decomposed.pt2"])
def test_mixed_dtypes_match_eager_results(mixed_programs, name):
    directory, inputs, expected = mixed_programs
    model = bridge.load(directory / name)
    lint_graphs(optimized := model.optimize())
    for module in (model, optimized, reload_model(optimized)):
        for _ in range(2):
            assert_equal_outputs(module(*inputs), expected)


@pytest.mark.parametrize("name", ["scripted.pt", "exported.pt2"])
def test_mixed_dtypes_are_preserved_by_profiling_executor(mixed_programs, name, tmp_path):
    directory, inputs, expected = mixed_programs
    path = tmp_path / "model.pt"
    if name == "exported.pt2":
        bridge.convert(directory / name, path)
    else:
        bridge.load(directory / name).optimize().save(path)
    assert_equal_outputs(bridge.load(path)(*inputs), expected)
    # That executor runs further passes in the second call.
    report = bridge.compare(path, [tuple(inputs)] * 3, runtimes=["bridge", "java"], rtol=0, atol=0)
    assert report.ok, report
