"""Run the models that make_exports.py wrote, as loaded and optimized, against eager torch's results:

python -m scripts.check_exports DIRECTORY
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import bridge

# Relative to the largest magnitude in the result.
TOLERANCE = 1e-4


def measure_relative_error(model, case):
    with np.load(case) as saved:
        expected = saved["out"]
        actual = model(*(saved[name] for name in saved if name.startswith("in")))
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    return np.abs(actual - expected).max() / np.abs(expected).max()


def main():
    parser = argparse.ArgumentParser(description="Compare exported models with eager torch's results.")
    parser.add_argument("directory", type=Path)
    output_directory = parser.parse_args().directory
    errors = []
    for program in sorted(output_directory.glob("*.pt2")):
        with bridge.load(program) as loaded, loaded.optimize() as optimized:
            for case in sorted(output_directory.glob(f"{program.stem}.*.npz")):
                errors += [measure_relative_error(model, case) for model in (loaded, optimized)]
                print(f"{case.stem:20} loaded {errors[-2]:.1e}  optimized {errors[-1]:.1e}", flush=True)
    if not errors:
        parser.error(f"{output_directory} contains no exports with cases")
    sys.exit(not all(error <= TOLERANCE for error in errors))


if __name__ == "__main__":
    main()
