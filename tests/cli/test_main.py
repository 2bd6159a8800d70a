"""Behavior common to all commands: `--json`, `--verbose`, `--version`, and the use of stdout and stderr."""

import importlib.metadata
import json
import logging

import numpy as np
import pytest
from click.testing import CliRunner

import bridge
from bridge.cli import main
from tests.core.samples import SAMPLER
from tests.optimizer.building import build_module
from tests.support import run_command


@pytest.mark.parametrize(
    ("arguments", "error_type", "message"),
    [
        *(([name, "--bogus"], "UsageError", "--bogus") for name in ("inspect", "doctor", "fetch", "api")),
        *(([name], "UsageError", "Missing argument") for name in ("run", "compare", "check", "convert")),
        (["bench", "model.pt", "--seconds", "soon"], "UsageError", "'soon'"),
        (["inspct"], "UsageError", "No such command"),
        (["check", "absent.pt"], "MissingFileError", "there is no file absent.pt"),
    ],
)
def test_usage_error_goes_to_stderr_and_to_json_output(arguments, error_type, message):
    text, as_json = (CliRunner().invoke(main, [*arguments, *option]) for option in ([], ["--json"]))
    error = json.loads(as_json.stdout)["error"]
    assert (as_json.exit_code, error["type"], text.exit_code, text.stdout) == (2, error_type, 2, "")
    assert all(message in output for output in (error["message"], as_json.stderr, text.stderr))


@pytest.mark.parametrize(
    "arguments",
    [["run", "[1.0]"], ["bench", "[1.0]", "--seconds", "0"], ["convert", "out.pt"]],
    ids=lambda arguments: arguments[0],
)
def test_model_output_is_redirected_to_stderr(arguments, tmp_path):
    source = """
        def __getstate__(self) -> Tensor:
          return self.w
        def __setstate__(self, state: Tensor) -> None:
          print("restoring")
          self.w = state
        def forward(self, x: Tensor):
          return x
    """
    build_module(source, w=np.ones(1)).save(tmp_path / "in.pt")
    # PYTHONUNBUFFERED also disables C's stdout buffer, which would hide a write that is flushed at exit.
    completed = run_command(
        arguments[0], "in.pt", *arguments[1:], "--json", cwd=tmp_path, env={"PYTHONUNBUFFERED": None}
    )
    assert (completed.returncode, "restoring" in completed.stderr) == (0, True), completed.stderr
    assert "error" not in json.loads(completed.stdout)


def test_version_option_prints_package_version():
    result = CliRunner().invoke(main, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"torchbridge, version {bridge.__version__}\n")
    assert bridge.__version__ == importlib.metadata.version("torchbridge")


@pytest.mark.parametrize("name", main.list_commands(None))
def test_every_command_has_one_verbose_option(name):
    for _ in range(2):
        assert CliRunner().invoke(main, [name, "--help"]).stdout.count("--verbose") == 1


@pytest.mark.parametrize(
    ("before", "after"), [([], []), (["--verbose"], []), ([], ["--verbose"]), (["--verbose"], ["--verbose"])]
)
def test_verbose_logs_once_and_restores_logger(before, after):
    result = CliRunner().invoke(main, [*before, "inspect", str(SAMPLER), "--json", *after])
    assert (result.exit_code, "error" in json.loads(result.stdout)) == (0, False)
    assert result.stderr.count(f"bridge: torchbridge {bridge.__version__}") == bool(before or after)
    logger = logging.getLogger("bridge")
    assert (logger.level, logger.handlers) == (logging.NOTSET, [])


def test_verbose_logs_startup_to_stderr_without_credentials():
    environment = {"TORCHBRIDGE_JVM_OPTIONS": "-Dhttps.proxyPassword=hunter2", "TORCHBRIDGE_THREADS": 1}
    completed = run_command("run", SAMPLER, "[1.0, 1.0, 1.0]", "--verbose", "--json", env=environment)
    assert (completed.returncode, "error" in json.loads(completed.stdout)) == (0, False), completed.stderr
    for expected in ("bridge.runtime.launch: starting Java", "-Dhttps.proxyPassword=***", "with threads=1"):
        assert expected in completed.stderr
    assert "hunter2" not in completed.stderr
