import re
import sys
import tomllib
from pathlib import Path

from tests.conformance.published import get_published_models
from tests.support import ROOT, SHARED_MODELS, TORCH_PYTHON, needs_torch, run_child

[PLUGIN] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][
    "pytest11"
].values()

SUITE = """
import sys
import bridge

retained = []

def test_imports_are_lazy():
    assert {name for name in sys.modules if name.startswith(("bridge.", "numpy", "jpype"))} == {
        "bridge.errors", "bridge.conformance", "bridge.conformance.plugin"
    }

def test_without_leak(no_handle_leaks, bridge_worker):
    value = bridge.IValue(1)
    remote = bridge_worker.call(bridge.IValue, 1)

def test_leak_in_process(no_handle_leaks):
    retained.append(bridge.IValue(1))

def test_leak_in_worker(no_handle_leaks, bridge_worker):
    retained.append(bridge_worker.call(bridge.IValue, 1))
"""


def run_pytest(suite, directory, python=sys.executable, **variables):
    (directory / "test_suite.py").write_text(suite, "utf-8")
    options = ["-m", "pytest", "-p", PLUGIN, "-p", "no:cacheprovider", "-ra"]
    variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return run_child(*options, python=python, cwd=directory, env=variables, timeout=900)


def test_plugin_imports_lazily_and_detects_leaks(tmp_path):
    output = run_pytest(SUITE, tmp_path).stdout
    assert "4 passed, 2 errors" in output, output
    assert re.findall(r"^ERROR \S+::(\w+)", output, re.MULTILINE) == [
        "test_leak_in_process",
        "test_leak_in_worker",
    ]
    assert "the test leaked 1 native object." in output


@needs_torch
def test_published_models_conform_after_torch_import(tmp_path):
    suite = Path(__file__).with_name("torch_user_suite.py").read_text("utf-8")
    models, silero = (
        get_published_models("minilm", "resnet18"),
        SHARED_MODELS / "silero-vad" / "silero_vad.jit",
    )
    process = run_pytest(suite, tmp_path, TORCH_PYTHON, MODELS=models, SILERO=silero)
    assert process.returncode == 0, process.stdout + process.stderr
    assert f"{5 + silero.exists()} passed" in process.stdout
