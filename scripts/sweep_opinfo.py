"""Run the programs that export_opinfo.py wrote, and compare the results with torch's:

    python -m scripts.sweep_opinfo DIRECTORY [--optimize]

It fails unless 99.5% agree and every other one is rejected by name.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import bridge
from bridge.errors import UnsupportedModelError

MIN_AGREEMENT_RATE = 0.995
# libtorch optimizes a graph during its first calls, so the last one runs different code.
CALL_COUNT = 3
# Each build of LAPACK picks the sign of each eigenvector for itself.
EIGENVECTORS = ("linalg.eig", "linalg.eigh")


def align_signs(expected, vectors):
    """Return `vectors`, negating each column that points away from its counterpart in `expected`."""
    overlaps = (expected.conj() * vectors).sum(axis=-2, keepdims=True)
    return np.where(overlaps.real < 0, -vectors, vectors)


def describe_difference(actual, expected, has_fixed_values):
    actual = np.asarray("None" if actual is None else actual)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)}, expected {expected.dtype}{list(expected.shape)}"
    if not has_fixed_values or np.array_equal(actual, expected):
        return None
    if expected.dtype.kind in "fc":
        # A small entry may be the difference of large ones, and carry their rounding.
        largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        if np.allclose(actual, expected, rtol=1e-4, atol=1e-4 + 1e-6 * largest, equal_nan=True):
            return None
    return "the values differ"


def find_first_difference(program, optimize):
    with np.load(program.with_suffix(".npz")) as file:
        saved = dict(file)
    inputs, expected = ([saved[name] for name in saved if name.startswith(kind)] for kind in ("in", "out"))
    model = bridge.load(program)
    model = model.optimize() if optimize else model
    for _ in range(CALL_COUNT):
        results = model(*map(bridge.Tensor, inputs))
        if program.stem.rpartition(".")[0] in EIGENVECTORS:
            results = results[0], align_signs(expected[1], results[1])
        for index, pair in enumerate(zip(results, expected, strict=True)):
            if match := describe_difference(*pair, saved["has_fixed_values"]):
                return f"result {index}: {match}"
    return None


def classify_program(program, optimize=False):
    """Return the outcome (agrees, rejected or wrong) and its reason."""
    try:
        match = find_first_difference(program, optimize)
    except bridge.BridgeError as error:
        is_rejection = isinstance(error, UnsupportedModelError) and "cannot load" not in str(error)
        return "rejected" if is_rejection else "wrong", str(error).replace(str(program), "it")
    return ("wrong", match) if match else ("agrees", "")


def main():
    parser = argparse.ArgumentParser(description="Compare exported OpInfo programs with torch's results.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--optimize", action="store_true", help="run each through optimize()")
    options = parser.parse_args()
    outcomes = Counter()
    for program in sorted(options.directory.glob("*.pt2")):
        outcome, reason = classify_program(program, options.optimize)
        outcomes[outcome] += 1
        if reason:
            print(f"{outcome}: {program.stem}: {reason}", flush=True)
    if not outcomes:
        parser.error(f"{options.directory} contains no programs")
    share = outcomes["agrees"] / outcomes.total()
    print(f"{outcomes['agrees']} of {outcomes.total()} agree ({share:.2%}); {dict(outcomes)}")
    sys.exit(share < MIN_AGREEMENT_RATE or outcomes["wrong"] > 0)


if __name__ == "__main__":
    main()
