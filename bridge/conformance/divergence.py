"""Search for the operator at which two runs of a model diverge."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bridge.conformance.differences import describe_type, find_differences, is_inexact
from bridge.conformance.instrumentation import Site, write_instrumented_copy
from bridge.conformance.normalization import read_saved_value
from bridge.conformance.runtimes import Job, Runtime
from bridge.conformance.tolerances import Tolerance
from bridge.core.base.arrays import Array
from bridge.errors import BridgeError
from bridge.loader.load import load

# The largest error that is attributed to rounding, as a fraction of the default tolerance.
_ROUNDING_THRESHOLD = 0.05


@dataclass(frozen=True)
class Divergence:
    operator: str
    module: str
    """The dotted name of the module, or "" for the root module."""
    weights: tuple[str, ...]
    source: str
    detail: str


class DivergenceSearchError(Exception):
    """A failure to locate a divergence. The message is the reason."""


class Trace(NamedTuple):
    """The intermediate results of one case in one runtime."""

    sites: list[Site]
    """The instrumented operators, in source order."""
    steps: list[Site]
    directory: Path

    def read_value(self, step: int) -> Array:
        value: Array = read_saved_value(self.directory / f"value{step}")
        return value


@contextmanager
def record_trace(runtime: Runtime, job: Job, case: int) -> Iterator[Trace]:
    """Run cases 1 to `case` on an instrumented copy of the model, or of an export's translation."""
    tested_model = job.tested_model
    directory = tested_model.file.create_directory()
    script = directory / "instrumented.pt"
    try:
        with load(tested_model.file.script, isolated=tested_model.worker) as module:
            sites = tested_model.worker.call(write_instrumented_copy, module, tested_model.method, script)
        inputs = job.inputs._replace(cases=job.inputs.cases[:case])
        error = runtime.run(Job(tested_model, script, inputs, job.timeout), directory).error
    except BridgeError as exception:
        error = str(exception)
    if error:
        raise DivergenceSearchError(f"the instrumented model failed in {runtime.name}: {error}")
    yield Trace(sites, [sites[index] for index in read_saved_value(directory / "order")], directory)
    shutil.rmtree(directory)


def find_first_divergence(expected: Trace, actual: Trace, tolerance: Tolerance) -> Divergence | None:
    """Return the step with the largest error growth, up to the first step that exceeds `tolerance`.

    An error can be within tolerance where it originates, and exceed it only at a later step.
    """
    if [site.operator for site in expected.sites] != [site.operator for site in actual.sites]:
        raise DivergenceSearchError("the two model files contain different code.")
    # Growth is measured against the default tolerance, which is stable near zero and ignores masks.
    default = Tolerance(precisions=tolerance.precisions)
    max_error, max_growth, candidate = _ROUNDING_THRESHOLD, 0.0, None
    for step, (site, actual_site) in enumerate(zip(expected.steps, actual.steps, strict=False)):
        if site[:2] != actual_site[:2]:
            if candidate and max_growth > 1:
                return candidate
            return Divergence(*site, f"the compared runtime executes {actual_site.operator} instead")
        expected_value, actual_value = expected.read_value(step), actual.read_value(step)
        if describe_type(expected_value) != describe_type(actual_value):
            return Divergence(
                *site,
                f"its result is {describe_type(actual_value)}, expected {describe_type(expected_value)}",
            )
        if expected_value.tobytes() == actual_value.tobytes():
            continue
        [difference] = find_differences(expected_value, actual_value, default)
        error = difference.max_ratio if is_inexact(expected_value.dtype) else np.inf
        if error / max_error > max_growth:
            max_growth = error / max_error
            amount = (
                f"by up to {difference.max_abs:.2g}"
                if np.isfinite(error) or not is_inexact(expected_value.dtype)
                else "in NaNs or infinities"
            )
            candidate = Divergence(*site, f"its {difference.type} result differs {amount}")
        max_error = max(max_error, error)
        if tolerance != default:
            [difference] = find_differences(expected_value, actual_value, tolerance)
        if difference.differs and error > _ROUNDING_THRESHOLD:
            return candidate
    return candidate if max_growth > 1 else None
