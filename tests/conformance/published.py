"""Published models, traced once by scripts/make_models.py and then cached."""

import os
import tempfile
from pathlib import Path

import pytest

from tests.support import ROOT, TORCH_PYTHON, run_child

MODEL_DIRECTORY = Path(os.environ.get("TORCHBRIDGE_TEST_MODELS", ROOT / "build" / "test-models"))


def get_published_models(*names):
    """Return the directory with NAME.pt, and NAME.CASE.npz (inputs and eager outputs), for all `names`."""
    if missing := [name for name in names if not (MODEL_DIRECTORY / f"{name}.pt").exists()]:
        if not TORCH_PYTHON:
            pytest.skip("TORCHBRIDGE_TORCH_PYTHON is not set")
        MODEL_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=MODEL_DIRECTORY) as temporary_directory:
            script = ROOT / "scripts" / "make_models.py"
            process = run_child(
                script, temporary_directory, *missing, "--no-onnx", python=TORCH_PYTHON, timeout=900
            )
            assert process.returncode == 0, process.stderr
            # Move the models last, so that the cases of an existing model always exist.
            for file in sorted(Path(temporary_directory).iterdir(), key=lambda file: file.suffix == ".pt"):
                file.replace(MODEL_DIRECTORY / file.name)
    return MODEL_DIRECTORY
