"""python -m scripts.comparator DIRECTORY: count false alarms and missed errors under the default tolerance.

The models' outputs are recorded in DIRECTORY on the first run, which needs TORCHBRIDGE_TORCH_PYTHON.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bridge.conformance.differences import find_differences
from bridge.conformance.tolerances import Tolerance
from bridge.core.base.arrays import Array
from scripts.comparator.recording import DTYPES, GAINS, MODELS, record_model
from scripts.comparator.trials import make_transforms, replace_row

UNMODIFIED_RUNS = ("loaded", "optimized", "scalar")


class Trial(NamedTuple):
    category: str
    run_name: str
    description: str
    ratio: float
    """The largest error as a multiple of its tolerance."""

    @property
    def is_correct(self) -> bool:
        return (self.ratio <= 1) == (self.run_name in UNMODIFIED_RUNS)


def run_trials(directory: Path, model_name: str, dtype_name: str) -> Iterator[Trial]:
    def read_run(run_name: str, dtype_name: str = dtype_name) -> dict[str, Array]:
        with np.load(directory / f"{model_name}-{dtype_name}-{run_name}.npz") as arrays:
            return {key: arrays[key] for key in arrays if key != "inputs"}

    dtype, random = DTYPES[dtype_name], np.random.default_rng(0)
    runs = {name: read_run(name) for name in (*UNMODIFIED_RUNS, f"gain{GAINS[dtype_name]}", "swapped")}
    for key, expected in read_run("torch").items():
        outputs = {name: run[key] for name, run in runs.items()}
        for transform in make_transforms(expected.shape, dtype, random):
            outputs["wrong row"] = replace_row(outputs["scalar"], transform.selection)
            for name, actual in outputs.items():
                # The selected elements get rounding errors only, so that they do not reveal a planted error.
                noisy = actual if name in UNMODIFIED_RUNS else outputs["scalar"]
                result = transform.compare(expected, np.where(transform.selection, noisy, actual), dtype)
                yield Trial(transform.category, name, f"{key}, {transform.name}", result.max_ratio)
        if np.dtype(dtype).itemsize == 2:
            outputs["wrong row"] = replace_row(outputs["scalar"], np.zeros(expected.shape, bool))
            reference, tolerance = (
                read_run("torch", "float32")[key],
                Tolerance(precisions=("float32", dtype_name)),
            )
            for name, actual in outputs.items():
                [result] = find_differences(reference, actual, tolerance)
                yield Trial("to float32", name, f"{key}, against float32", result.max_ratio)


def format_row(label: str, trials: list[Trial]) -> str:
    unmodified = [trial.ratio for trial in trials if trial.run_name in UNMODIFIED_RUNS]
    planted = [trial.ratio for trial in trials if trial.run_name not in UNMODIFIED_RUNS]
    return (
        f"{label:22}false alarms {sum(ratio > 1 for ratio in unmodified)} of {len(unmodified)} "
        f"(largest ratio {max(unmodified):.2g}), missed {sum(ratio <= 1 for ratio in planted)} of "
        f"{len(planted)} (smallest ratio {min(planted):.2g})"
    )


def main(directory: Path) -> int:
    """Return 1 if a verdict on a plain or masked output is wrong."""
    directory.mkdir(parents=True, exist_ok=True)
    rows: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    status = 0
    for model_name in MODELS:
        record_model(directory, model_name)
        for dtype_name in DTYPES:
            for trial in run_trials(directory, model_name, dtype_name):
                rows[trial.category, dtype_name].append(trial)
                if not trial.is_correct:
                    status |= trial.category in ("plain", "masked")
                    print(
                        f"wrong verdict: {model_name}, {dtype_name}, {trial.run_name},",
                        f"{trial.description}: {trial.ratio:.2g}",
                    )
    for labels, trials in sorted(rows.items()):
        print(format_row(", ".join(labels), trials))
    return status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
