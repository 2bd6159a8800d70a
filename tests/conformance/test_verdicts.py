"""Verdicts of end-to-end comparisons on outputs that have masks, NaNs, no elements or 16-bit rounding."""

import json

import ml_dtypes
import numpy as np
import pytest

import bridge
from bridge.conformance.differences import find_differences, find_inconclusive_reason
from bridge.conformance.tolerances import Tolerance
from bridge.errors import ConformanceError, UnsupportedModelError
from tests.optimizer.building import build_module
from tests.support import run_command

NANS, ONES = np.full(3, np.nan, np.float32), np.ones(3, np.float32)


def save_model(path, expression, **weights):
    build_module(f"def forward(self, x):\n  return {expression}\n", **weights).save(path)
    return path


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (NANS, "result has NaNs"),
        ((ONES, {"loss": float("nan")}), "result[1]['loss'] has NaNs"),
        (np.array([np.nan, np.inf], ml_dtypes.bfloat16), "result has NaNs"),
        (np.array([np.nan + 1j]), "result has NaNs"),
        (np.full(2, -np.inf), "No element"),
        (None, "No element"),
        (([], {}, (None,), np.empty((0, 4))), "No element"),
        (np.array([np.nan, 1]), None),
        ((np.empty(0), None, 0), None),
        ("text", None),
    ],
)
def test_find_inconclusive_reason_detects_uncompared_outputs(output, reason):
    actual = find_inconclusive_reason(list(find_differences(output, output, Tolerance())))
    assert actual is None if reason is None else actual.startswith(reason)


def test_all_nan_output_is_inconclusive_on_save_and_compare(tmp_path):
    model, recording = save_model(tmp_path / "model.pt", "x * 2"), tmp_path / "outputs.npz"
    with pytest.raises(ConformanceError, match=r"inconclusive\nresult has NaNs .* in case 2"):
        bridge.assert_conforms(model, [(ONES,), (NANS,)], runtimes=["java"], save=recording)
    process = run_command("compare", model, "--against", recording, "--json")
    document = json.loads(process.stdout)
    assert (process.returncode, document["verdict"], document["ok"]) == (1, "inconclusive", False)
    assert "in case 2" in document["inconclusive_reason"]


def test_save_only_run_has_recorded_verdict(tmp_path):
    model = save_model(tmp_path / "model.pt", "x * 2")
    process = run_command(
        "compare", model, "float32[3]", "-r", "java", "--save", tmp_path / "out.npz", "--json"
    )
    document = json.loads(process.stdout)
    assert (process.returncode, document["verdict"], document["ok"]) == (0, "recorded", False)


def test_convert_and_bench_report_empty_output_as_inconclusive(tmp_path):
    model = save_model(tmp_path / "model.pt", "x[:0]")
    with pytest.raises(UnsupportedModelError, match="No element was compared"):
        bridge.convert(model, tmp_path / "fast.pt", optimize=True, cases=[(ONES,)])
    assert not (tmp_path / "fast.pt").exists()
    document = json.loads(run_command("bench", model, "float32[3]", "--seconds", "0", "--json").stdout)
    assert document["max_abs_difference"] is None
    assert document["faults"][0].startswith("No element was compared")


def test_masked_output_mismatch_is_detected_and_located(tmp_path):
    expression = "torch.relu(torch.masked_fill(x, x > 2, -1e9) * self.gain)"
    gains = {"correct": [1, 1, 1, 1, 1], "incorrect": [1, 1.5, 1, 1, 1]}
    reference, model = (
        save_model(tmp_path / f"{name}.pt", f"{expression} + x", gain=-np.float32(gain))
        for name, gain in gains.items()
    )
    case = (np.float32([-1, -2, 3, 4, 5]),)
    report = bridge.compare(model, [case], reference=reference, runtimes=["java"] * 2)
    [comparison] = report.comparisons
    assert (report.verdict, comparison.differences[0].max_ratio_at) == ("differ", (1,))
    assert comparison.divergence.weights == ("gain",)


def test_bfloat16_weights_set_tolerance_of_float32_output(tmp_path):
    # One unit in the last place of bfloat16.
    reference, model = (
        save_model(tmp_path / f"{name}.pt", "x * self.w", w=np.array([1, 2, value], ml_dtypes.bfloat16))
        for name, value in (("reference", 1), ("rounded", 1 + 2**-7))
    )
    report = bridge.assert_conforms(model, [(ONES,)], reference=reference, runtimes=["java"] * 2)
    [difference] = report.comparisons[0].differences
    assert (difference.type, difference.max_abs) == ("float32[3]", 2**-7)
    assert "default tolerance for bfloat16" in str(report)
