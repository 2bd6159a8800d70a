import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

import bridge
from bridge.cli import main
from bridge.schema.optimization_report import OptimizationReport
from tests.optimizer.building import build_module, generate_normal, generate_weight
from tests.support import ROOT

SOURCE = """
def forward(self, x):
  return torch.linear(x, self.w)
def count(self, step: int):
  return self.total.add_(step).clone()
"""


@pytest.fixture
def model_path(tmp_path):
    build_module(SOURCE, w=generate_weight(800, 800), total=np.zeros(1)).save(tmp_path / "model.pt")
    return tmp_path / "model.pt"


def run_bench(*tokens):
    return CliRunner().invoke(main, ["bench", "--seconds", "0", *map(str, tokens)])


def test_json_has_statistics_and_measured_difference(model_path, tmp_path):
    if not bridge.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("the CPU does not support bfloat16")
    np.save(tmp_path / "x.npy", x := generate_normal(4, 800))
    report = json.loads(run_bench(model_path, tmp_path / "x.npy", "--precision", "bfloat16", "--json").stdout)
    loaded = bridge.load(model_path)
    expected = np.abs(loaded(x) - loaded.optimize("bfloat16")(x)).max()
    assert report["max_abs_difference"] == pytest.approx(expected)
    assert report["speedup"] == report["loaded"]["median_ms"] / report["optimized"]["median_ms"]
    for statistics in (report["loaded"], report["optimized"]):
        assert statistics["calls"] == 5
        assert 0 < statistics["median_ms"] <= statistics["p95_ms"] <= statistics["p99_ms"]


def test_shape_argument_generates_input(model_path):
    result = run_bench(model_path, "float32[4,800]")
    assert result.exit_code == 0
    assert result.stdout.split()[:3] == ["as", "loaded", "optimized"]
    assert re.search(r"Speedup: [\d.]+x in float32", result.stdout)


def test_optimization_report_is_printed_as_text_and_json(model_path):
    expected = bridge.load(model_path).optimize().optimization_report
    assert any(expected.rewrite_counts.values())
    assert run_bench(model_path, "float32[4,800]").stdout.endswith(f"\n\n{expected}\n")
    document = json.loads(run_bench(model_path, "float32[4,800]", "--json").stdout)
    assert OptimizationReport.from_dict(document["optimization_report"]) == expected


def test_stored_example_is_default_input():
    result = run_bench(ROOT / "tests" / "models" / "mixed-2.9.pt2", "--json")
    assert result.exit_code == 0, result.stderr
    assert json.loads(result.stdout)["faults"] == []


def test_stateful_model_copies_start_from_same_state(model_path):
    assert json.loads(run_bench(model_path, "-m", "count", "3", "--json").stdout)["max_abs_difference"] == 0


@pytest.mark.parametrize(
    ("tokens", "status", "message"),
    [
        (["float32[4,7]"], 1, "cannot be multiplied"),
        ([], 2, "contains no example input"),
        (["-m", "absent"], 2, "absent"),
    ],
)
def test_errors_set_exit_status_and_message(model_path, tokens, status, message):
    result = run_bench(model_path, *tokens)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
