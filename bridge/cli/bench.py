"""`torchbridge bench`."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import click
import numpy as np

import bridge
from bridge.cli import arguments, output
from bridge.conformance import input_generation
from bridge.conformance.differences import find_differences, find_inconclusive_reason
from bridge.conformance.input_modules import split_case
from bridge.conformance.model_under_test import open_model
from bridge.conformance.normalization import normalize_result
from bridge.conformance.tolerances import Tolerance, get_narrowest_dtype
from bridge.errors import UnsupportedModelError
from bridge.loader.load import load
from bridge.runtime import jvm
from bridge.schema.precisions import DEFAULT_PRECISION, PRECISIONS
from bridge.schema.signatures import Schema

_WARM_UP_CALLS = 3
# Rounds alternate between the two models, so that changes in system load affect both.
_ROUND_COUNT = 5
_STATISTIC_LABELS = {
    "prepare_ms": "load or optimize, ms",
    "warm_up_ms": f"first {_WARM_UP_CALLS} calls, ms",
    "median_ms": "median, ms",
    "p95_ms": "95th percentile, ms",
    "p99_ms": "99th percentile, ms",
    "calls_per_second": "calls per second",
    "calls": "calls timed",
}


class _Benchmark:
    def __init__(self, call: Callable[[], Any], prepare_seconds: float) -> None:
        self._call = call
        self._prepare_seconds = prepare_seconds
        self._samples: list[float] = []
        self.first_result, self._warm_up_seconds = _time_call(call)
        self._warm_up_seconds += sum(_time_call(call)[1] for _ in range(_WARM_UP_CALLS - 1))

    def run_round(self, seconds: float) -> None:
        end = time.perf_counter() + seconds
        self._samples.append(_time_call(self._call)[1])
        while time.perf_counter() < end:
            self._samples.append(_time_call(self._call)[1])

    def compute_statistics(self) -> dict[str, float]:
        median, p95, p99 = np.percentile(self._samples, [50, 95, 99]).tolist()
        times = [
            seconds * 1e3 for seconds in (self._prepare_seconds, self._warm_up_seconds, median, p95, p99)
        ]
        calls = len(self._samples)
        return dict(zip(_STATISTIC_LABELS, [*times, calls / sum(self._samples), calls], strict=True))


@click.command("bench", context_settings=arguments.CONTEXT)
@click.argument("file")
@click.argument("tokens", metavar="[ARG]...", nargs=-1, type=click.UNPROCESSED)
@click.option("--method", "-m", default="forward", show_default=True, help="The method to call.")
@click.option(
    "--precision",
    type=click.Choice(list(PRECISIONS)),
    default=DEFAULT_PRECISION.name,
    show_default=True,
    help="The precision of the optimized model.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=2,
    show_default=True,
    help="The measurement time per model.",
)
@click.option("--threads", type=int, help="Intra-op threads.  [default: the core count]")
@output.library_option
@output.json_option
def run_command(
    file: str,
    tokens: tuple[str, ...],
    method: str,
    precision: str,
    seconds: float,
    threads: int | None,
    libraries: tuple[str, ...],
    as_json: bool,
) -> None:
    """Time a method of the model in FILE, as loaded and optimized, and compare the results.

    An ARG is as for `run`, or a shape for a seeded random array: 'float32[1,3,224,224]', or with a range,
    'int64[1,16]:0..30521'. With no ARG, the shapes are those of the example input stored in FILE.
    """
    jvm.start(threads=threads)
    for library in libraries:
        bridge.load_library(library)
    model, load_seconds = _time_call(partial(load, file))
    positional, keywords = _build_inputs(file, tokens, model.methods[method].schema)
    # Optimize before the first call, so that both copies of a stateful model start from the same state.
    optimized_model, optimize_seconds = _time_call(partial(model.optimize, precision))
    loaded, optimized = (
        _Benchmark(
            partial(module if method == "forward" else module.methods[method], *positional, **keywords),
            elapsed,
        )
        for module, elapsed in ((model, load_seconds), (optimized_model, optimize_seconds))
    )
    for benchmark in (loaded, optimized) * _ROUND_COUNT:
        benchmark.run_round(seconds / _ROUND_COUNT)
    loaded_statistics, optimized_statistics = loaded.compute_statistics(), optimized.compute_statistics()
    with open_model(file) as model_file:
        tolerance = Tolerance(
            precisions=(
                model_file.precision,
                get_narrowest_dtype(PRECISIONS[precision].dtype.name, model_file.precision),
            )
        )
    report = {
        "method": method,
        "precision": precision,
        "threads": jvm.get_active_settings().threads,
        "loaded": loaded_statistics,
        "optimized": optimized_statistics,
        "speedup": loaded_statistics["median_ms"] / optimized_statistics["median_ms"],
        **_compare_results(loaded.first_result, optimized.first_result, tolerance),
    }
    optimization_report = optimized_model.optimization_report
    if as_json:
        output.show_json(
            report | {"optimization_report": optimization_report and optimization_report.to_dict()}
        )
    else:
        output.show_text(_format_report(report))
        if optimization_report:
            output.show_text(f"\n{optimization_report}")


def _build_inputs(
    file: str, tokens: Sequence[str], schema: Schema
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    random = np.random.default_rng(0)
    if tokens:
        return arguments.read_arguments(
            tokens, schema, partial(input_generation.generate_from_shape, random=random)
        )
    with open_model(file) as model_file:
        return split_case(input_generation.generate_example_cases(model_file, schema, 1, random)[0])


def _time_call(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def _compare_results(expected: object, actual: object, tolerance: Tolerance) -> dict[str, Any]:
    try:
        differences = list(find_differences(normalize_result(expected), normalize_result(actual), tolerance))
    except UnsupportedModelError as error:
        return {"max_abs_difference": None, "faults": [str(error)]}
    faults = [f"{difference.path} {difference.fault}" for difference in differences if difference.fault]
    for difference in differences:
        if difference.actual_nans != difference.expected_nans:
            faults.append(
                f"{difference.path} has {difference.actual_nans} NaNs, expected {difference.expected_nans}"
            )
        elif difference.mismatched:
            faults.append(
                f"{difference.path} has {difference.mismatched:,} of {difference.elements:,} "
                "elements out of tolerance"
            )
    faults += filter(None, [find_inconclusive_reason(differences)])
    max_abs_difference = max(
        (difference.max_abs for difference in differences if difference.compared), default=None
    )
    return {"max_abs_difference": max_abs_difference, "faults": faults}


def _format_report(report: dict[str, Any]) -> str:
    def format_cell(number: float) -> str:
        return f"{number:>12,.0f}" if number >= 100 or isinstance(number, int) else f"{number:>#12.3g}"

    lines = [f"{'':22}{'as loaded':>12}{'optimized':>12}"]
    lines += [
        f"{label:22}{format_cell(report['loaded'][key])}{format_cell(report['optimized'][key])}"
        for key, label in _STATISTIC_LABELS.items()
    ]
    threads = f"{report['threads']} thread{'s' * (report['threads'] > 1)}"
    lines += [
        "",
        f"Speedup: {report['speedup']:.2f}x in {report['precision']} on {threads}.",
    ]
    if report["max_abs_difference"] is not None:
        lines.append(f"Maximum absolute difference: {report['max_abs_difference']:.2g}.")
    return "\n".join(lines + report["faults"])
