"""Record each model's outputs once: in torch, and in the presets as loaded, optimized and with errors."""

import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np

import bridge

MODELS = ("minilm", "resnet18", "distilgpt2")
DTYPES = {"float32": np.float32, "bfloat16": ml_dtypes.bfloat16, "float16": np.float16, "float64": np.float64}
# The factor on one layer's output. It grows with the dtype's own rounding error.
GAINS = {"float64": 1.001, "float32": 1.001, "float16": 1.1, "bfloat16": 1.5}


def record_model(directory: Path, model_name: str) -> None:
    """Write `MODEL-DTYPE-RUN.npz` for each dtype that has no recording in `directory` yet."""
    missing = [name for name in DTYPES if not (directory / f"{model_name}-{name}-optimized.npz").exists()]
    if not missing:
        return
    script = Path(__file__).with_name("trace_models.py")
    command = [os.environ["TORCHBRIDGE_TORCH_PYTHON"], str(script), str(directory), model_name]
    subprocess.run([*command, "torch", *missing], check=True)
    subprocess.run(
        [*command, "scalar", *missing], check=True, env=os.environ | {"ATEN_CPU_CAPABILITY": "default"}
    )
    for dtype_name in missing:
        _record_runs(directory / f"{model_name}-{dtype_name}", DTYPES[dtype_name], GAINS[dtype_name])


def _record_runs(stem: Path, dtype: type, planted_gain: float) -> None:
    inputs = np.load(f"{stem}-torch.npz")["inputs"]
    inputs = inputs.astype(dtype) if inputs.dtype.kind == "f" else inputs
    # Two tokens, or two color channels.
    swapped = inputs.copy()
    swapped[:, [1, 2]] = inputs[:, [2, 1]]

    def record_run(run_name: str, module: bridge.Module, argument: np.ndarray, gain: float = 1) -> None:
        outputs = module(argument, np.array(gain, dtype))
        np.savez(f"{stem}-{run_name}.npz", **{key: value.astype(float) for key, value in outputs.items()})

    with bridge.load(stem.with_suffix(".pt")) as model:
        record_run("loaded", model, inputs)
        record_run("swapped", model, swapped)
        record_run(f"gain{planted_gain}", model, inputs, planted_gain)
        with model.optimize() as optimized:
            record_run("optimized", optimized, inputs)
    stem.with_suffix(".pt").unlink()
