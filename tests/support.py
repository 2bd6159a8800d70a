"""Helpers that tests share: child processes, live torch and other projects' model files."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED_MODELS = ROOT.parent / "shared" / "models"
TORCH_PYTHON = os.environ.get("TORCHBRIDGE_TORCH_PYTHON", "")

needs_torch = pytest.mark.skipif(not TORCH_PYTHON, reason="TORCHBRIDGE_TORCH_PYTHON is not set")


def get_shared_model(name):
    path = SHARED_MODELS / name
    if not path.exists():
        pytest.skip(f"{name} is not in ../shared/models")
    return path


def run_child(*arguments, python=sys.executable, env=None, timeout=300, **options):
    """Run an interpreter that can import this checkout. A None in `env` unsets that variable."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
    return subprocess.run(
        [python, *map(str, arguments)],
        env={name: str(value) for name, value in environment.items() if value is not None},
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        **options,
    )


def run_python(source, *arguments, **options):
    """Run `source` in a child, require a clean exit, and return what it printed."""
    result = run_child("-c", textwrap.dedent(source), *arguments, **options)
    assert result.returncode == 0, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def run_torch(source, *arguments, **options):
    """`run_python` in the interpreter that has torch. Skips the test if there is none."""
    if not TORCH_PYTHON:
        pytest.skip("TORCHBRIDGE_TORCH_PYTHON is not set")
    return run_python(source, *arguments, python=TORCH_PYTHON, **options)


def run_command(*arguments, **options):
    return run_child("-m", "bridge", *arguments, **options)
