import json

from click.testing import CliRunner

from bridge.cli import main
from tests.support import ROOT, run_command

EXPORT = ROOT / "tests" / "models" / "mixed-2.16.pt2"


def run_inspect(*arguments):
    return CliRunner().invoke(main, ["inspect", *map(str, arguments)])


def test_summary_requires_no_java_or_cache(tmp_path):
    process = run_command(
        "inspect", EXPORT, env={"TORCHBRIDGE_CACHE": tmp_path, "JAVA_HOME": None, "PATH": ""}
    )
    assert (process.returncode, process.stderr) == (0, "")
    lines = process.stdout.splitlines()
    assert lines[0].startswith(f"{EXPORT}: a torch.export program")
    assert "  Format version: 8." in lines[1]
    assert "    float32: 12 in 2 tensors, 48 bytes" in lines
    assert lines[-1] == "  Obstacles: none found"
    assert list(tmp_path.iterdir()) == []


def test_report_prints_with_non_unicode_encoding():
    process = run_command("inspect", EXPORT, env={"PYTHONIOENCODING": "cp1252"})
    assert (process.returncode, process.stderr) == (0, "")
    assert "Obstacles: none found" in process.stdout


def test_options_add_sections():
    expected_lines = {
        "--modules": "layer: Submodule, 12 parameters, 48 bytes",
        "--classes": "weight: Tensor",
        "--tensors": "layer.weight: parameter, float32[3, 3], 36 bytes",
        "--operators": "aten::linear: 1",
        "--code": "torch.linear(",
        "--extra-files": "labels/en.txt: 7 bytes",
    }
    for option, line in expected_lines.items():
        assert [text for text in expected_lines.values() if text in run_inspect(EXPORT, option).stdout] == [
            line
        ]
    assert all(line in run_inspect(EXPORT, "--all").stdout for line in expected_lines.values())


def test_json_output_includes_requested_sections():
    document = json.loads(run_inspect(EXPORT, "--json", "--operators").stdout)
    assert (document["version"], document["kind"], document["parameters"]) == (1, "export", 12)
    assert document["methods"][0]["arguments"][0] == {"name": "first", "type": "Tensor", "default": None}
    assert document["operators"]["aten::linear"] == 1
    assert "code" not in document


def test_unreadable_file_exits_with_status_2(tmp_path):
    (tmp_path / "model.pt").write_text("<html>")
    unsupported, missing = run_inspect(tmp_path / "model.pt", "--json"), run_inspect(tmp_path / "absent.pt")
    assert (unsupported.exit_code, json.loads(unsupported.stdout)["kind"]) == (2, "html")
    assert (missing.exit_code, missing.stdout) == (2, "")
    assert "there is no file" in missing.stderr
