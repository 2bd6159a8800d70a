from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support import TORCH_PYTHON, run_child


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """A directory with the files of make_files.py, and weights.safetensors."""
    if not TORCH_PYTHON:
        pytest.skip("TORCHBRIDGE_TORCH_PYTHON names no interpreter")
    directory = tmp_path_factory.mktemp("saved")
    process = run_child(Path(__file__).with_name("make_files.py"), directory, python=TORCH_PYTHON)
    assert process.returncode == 0, process.stderr
    grid = np.arange(6).reshape(2, 3)
    arrays = {
        "int64": grid,
        "bfloat16": grid.astype(ml_dtypes.bfloat16),
        "empty": np.ones((0, 2), np.float32),
    }
    save_file(arrays, directory / "weights.safetensors", metadata={"format": "pt"})
    return directory
