import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from bridge.cli import main
from tests.core.samples import SAMPLER
from tests.support import ROOT, run_child, run_command


def run_sampler(*tokens):
    return CliRunner().invoke(main, ["run", str(SAMPLER), *map(str, tokens)])


@pytest.mark.parametrize(
    ("tokens", "expected_output"),
    [
        (["[1.0, 1, 1]"], "result: Tensor float32[2] = [ 4., 11.]"),
        (["[1.0, 1, 1]", "-2", "shift=1"], "result: Tensor float32[2] = [ -7., -21.]"),
        (['{"x": [1.0, 1, 1], "scale": 2}'], "result: Tensor float32[2] = [ 8., 22.]"),
        (["-m", "keep", "[[true]]"], "result: Tensor bool[1, 1] = [[ True]]"),
        (["-m", "keep", "3"], "result: Tensor int64[] = 3"),
        (["-m", "other", "RED"], "result: Enum __torch__.Color = <Color.GREEN: 2>"),
        (["-m", "tick"], "result: Int int = 1"),
        (
            ["-m", "best", '[{"score": null, "label": "cat", "corners": [0.5]}]'],
            "result: Tuple __torch__.Box\nresult.label: String str = 'cat'\n"
            "result.corners: Tensor float32[1] = [0.5]\nresult.score: None NoneType = None",
        ),
    ],
)
def test_run_parses_arguments_and_prints_results(tokens, expected_output):
    result = run_sampler(*tokens)
    assert (result.exit_code, result.stdout.strip()) == (0, expected_output)


def test_run_reads_argument_files(tmp_path):
    x = np.ones(3, np.float32)
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "named.npz", x=x, scale=1.0)
    files = [tmp_path / "x.npy", f"x={tmp_path / 'x.npy'}", tmp_path / "named.npz"]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        files.append(tmp_path / f"{encoding}.JSON")
        files[-1].write_text("[1.0,\r\n1, 1]\r\n", encoding)
    assert {run_sampler(file).stdout for file in files} == {"result: Tensor float32[2] = [ 4., 11.]\n"}


def test_json_output_is_strict_json():
    document = json.loads(run_sampler("-m", "keep", "[NaN, -Infinity, 1.5]", "--json").stdout)
    assert document["result"] == {
        "tag": "Tensor",
        "type": "Tensor",
        "dtype": "float32",
        "shape": [3],
        "value": ["nan", "-inf", 1.5],
    }


@pytest.mark.parametrize(
    ("tokens", "status", "message"),
    [
        (["[1.0]"], 1, "cannot be multiplied"),
        (["[1, 1, 1]"], 1, "argument 'x' is int64, but the model expects float32"),
        ([], 2, "is missing argument 'x'"),
        (["[1.0,"], 2, "invalid argument '[1.0,': expected JSON"),
        (["[[1.0], [1.0, 2.0]]"], 2, "rows of equal length"),
        (['["1"]'], 2, "expected a number as tensor element"),
        (["[1e300]"], 2, "overflows float32"),
        (["x=[1.0]", "x=[2.0]"], 2, "duplicate name 'x'"),
        (["-m", "paint", "--optimise"], 2, "unknown option --optimise"),
        (["absent.npy"], 2, "file not found: absent.npy"),
        (["-m", "nothing"], 2, "the methods are"),
    ],
)
def test_errors_set_exit_status_and_message(tokens, status, message):
    result = run_sampler(*tokens)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \r\n", "the input is empty"),
        (b"```json\n[]\n```", "a Markdown fence is not JSON, at line 1, column 1"),
        (b"[\n  // none\n]", "JSON has no comments, at line 2, column 3"),
        (b"[1, 2,\n]", "comma"),
        (b"[{'label': 1}]", "straight double quotes"),
        (b'[{"score": None}]', "true, false, null"),
        (b'[{"label": "caf\xe9"}]', "save the file as UTF-8"),
        (b'[{"score": 1e999}]', "1e999 is too large for a float"),
        (b"[" * 100_000, "nesting depth exceeds"),
        (b'[{"label": "", "score": 1}]', "'boxes'[0] is missing the field 'corners'"),
        (b'[{"label": "", "score": 1, "corners": 1, "id": 1}]', "'boxes'[0] has the unknown field 'id'"),
        (b'[["", [[1, 2], [3, "n/a"]], 1]]', '[0][1][1][1]: expected a number as tensor element, got "n/a"'),
        (b'[["", [[1, 2], [3, 4], [5]], 1]]', "'boxes'[0][1][2]: expected tensor rows of equal length"),
        (b'[["", [18446744073709551616], 1]]', "overflows int64"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_invalid_json_reports_cause_and_location(tmp_path, content, message):
    (tmp_path / "boxes.json").write_bytes(content)
    result = run_sampler("-m", "best", tmp_path / "boxes.json")
    assert result.exit_code == 2
    assert message in result.stderr


def test_run_handles_long_token_and_deep_nesting():
    assert "has no argument 'typo'" in run_sampler("[1.0, 1, 1]", f"typo={[1] * 1000}").stderr
    deep = json.loads(run_sampler("-m", "keep", "[" * 40 + "7" + "]" * 40, "--json").stdout)
    assert deep["result"]["shape"] == [1] * 40


def test_run_rejects_corrupt_array_files(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(3, np.float32))
    np.savez_compressed(tmp_path / "x.npz", x=np.arange(3000.0))
    uncompressed, compressed = (tmp_path / "x.npy").read_bytes(), (tmp_path / "x.npz").read_bytes()
    for content in [
        uncompressed[:-1],
        uncompressed.replace(b"(3,), }", b"(3,,  {"),
        uncompressed.replace(b"(3,), }" + b" " * 15, b"(1000000000000000,), }"),
        compressed[:60] + bytes(range(200)) + compressed[260:],
    ]:
        (tmp_path / "bad.npy").write_bytes(content)
        result = run_sampler(tmp_path / "bad.npy")
        assert result.exit_code == 2
        assert "the file is corrupt or too large" in result.stderr


def test_run_rejects_pickled_array(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    result = run_sampler(tmp_path / "objects.npy")
    assert result.exit_code == 2
    assert "unpickling can execute code" in result.stderr


def test_subprocess_prints_only_result():
    result = run_command("run", SAMPLER, "-m", "tick", "--json")
    assert (result.returncode, result.stderr, json.loads(result.stdout)["result"]["value"]) == (0, "", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_full_stdout_device_reports_error():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "bridge", "inspect", SAMPLER, "--json"]
        result = subprocess.run(command, cwd=ROOT, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode != 0
    assert result.stderr.startswith("torchbridge: [Errno 28] No space left on device\n")


def test_quickstart_classifies_digits():
    # torch classifies 95% of them correctly, as scripts/make_digits.py prints.
    lines = run_child(ROOT / "examples" / "quickstart.py").stdout.splitlines()
    assert lines[-2:] == ["as loaded: 285 of 300 correct", "optimized: 285 of 300 correct"]


def test_unencodable_text_is_escaped():
    result = run_command("run", SAMPLER, "-m", "paint", '"\\u6f22"', env={"PYTHONIOENCODING": "cp1252"})
    assert result.stdout.endswith("= '\\u6f22'\n")
