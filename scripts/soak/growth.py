"""Each job at a usual size and at ten times that. Time and memory may grow no faster than the job."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import bridge
from bridge.cli import arguments, result_formatting
from bridge.runtime import allocator
from scripts.soak import models, shapes
from scripts.soak.checks import Cost, print_result, require_condition, run_in_child

# Larger jobs fall out of the processor's caches and pay for fresh pages. A quadratic one would show 100.
_MAX_TIME_RATIO, _NOISE_SECONDS = 30, 0.25
_MAX_MEMORY_RATIO, _NOISE_MEGABYTES = 12, 60
_MIN_SECONDS, _MAX_LENGTH = 0.015, 5000
Action = Callable[[], object]


def _prepare_echo(annotation: str, make: Callable[[int], object]) -> Callable[[Path, int], Action]:
    return lambda _, size: partial(bridge.compile(f"def f(x: {annotation}): return x").f, make(size))


def _save_chain(path: Path, layers: int, width: int) -> Path:
    models.build_chain(layers, width).save(path)
    return path


def _prepare_json_round_trip(path: Path, size: int) -> Action:
    path = path.with_suffix(".json")
    path.write_text(json.dumps([[0.5] * 100] * (size // 100)))
    schema = bridge.compile("def f(x: Tensor): return x").f.schema
    return lambda: json.dumps(
        result_formatting.to_document(arguments.read_arguments([str(path)], schema)[0][0])
    )


def _prepare_weight_loading(path: Path, layers: int) -> Action:
    model = models.build_chain(layers, 8)
    return lambda: model.load_weights(dict(model.named_parameters()))


def _prepare_appends(path: Path, size: int) -> Action:
    def append_rows() -> None:
        items = bridge.IValue([], type="List[List[int]]").to_list()
        for number in range(size):
            items.append([number])

    return append_rows


# The usual size, and the function that prepares a job of any size.
JOBS: dict[str, tuple[int, Callable[[Path, int], Action]]] = {
    "floats in an array": (5_000_000, _prepare_echo("Tensor", lambda n: np.ones(n, np.float32))),
    "bytes of text": (2_000_000, _prepare_echo("str", lambda n: "x" * n)),
    "ints in a list": (100_000, _prepare_echo("List[int]", lambda n: list(range(n)))),
    "strings in a list": (10_000, _prepare_echo("List[str]", lambda n: list(map(str, range(n))))),
    "arrays in a list": (
        500,
        _prepare_echo("List[Tensor]", lambda n: [np.ones(1 + i % 9) for i in range(n)]),
    ),
    "rows in a dict": (
        2000,
        _prepare_echo("Dict[str, Tuple[int, List[float]]]", lambda n: {str(i): (i, [0.5]) for i in range(n)}),
    ),
    "rows of token ids": (10_000, _prepare_echo("List[List[int]]", lambda n: [[i] * 20 for i in range(n)])),
    "mixed items in an IValue": (500, lambda _, n: lambda: bridge.IValue([1, "a"] * n).to_python()),
    "appends to a live list": (300, _prepare_appends),
    "live tensors": (1000, lambda _, n: lambda: [bridge.Tensor(np.ones(4), copy=False) for _ in range(n)]),
    "numbers in JSON, in and out": (100_000, _prepare_json_round_trip),
    "layers built": (50, lambda _, n: partial(models.build_chain, n, 8)),
    "layers inspected": (50, lambda path, n: partial(bridge.inspect, _save_chain(path, n, 8))),
    "layers loaded and called": (
        50,
        lambda path, n: partial(
            lambda file: bridge.load(file)(np.ones(8, np.float32)), _save_chain(path, n, 8)
        ),
    ),
    "layers optimized": (50, lambda _, n: models.build_chain(n, 64).optimize),
    "layers given new weights": (50, _prepare_weight_loading),
    "4 MB layers loaded": (5, lambda path, n: partial(bridge.load, _save_chain(path, n, 1024))),
    "4 MB layers saved": (5, lambda path, n: partial(models.build_chain(n, 1024).save, path)),
    "4 MB layers optimized": (5, lambda _, n: models.build_chain(n, 1024).optimize),
    "bytes of an export converted": (
        20_000_000,
        lambda path, n: partial(
            bridge.convert, models.write_large_export(path, n), path.with_name("converted")
        ),
    ),
}


def run_part(output_directory: Path, short: bool) -> None:
    run_in_child(check_job_growth, output_directory, 5 if short else 1, seconds=900)
    run_in_child(check_shape_growth, 1 if short else 24, seconds=900)


def check_job_growth(output_directory: Path, divisor: int) -> None:
    bridge.start(threads=1)  # So that all the work is in the thread that is timed.
    superlinear_jobs = []
    for name, (usual_size, prepare) in JOBS.items():
        size = usual_size // divisor
        _, small, large = (
            _measure_cost(prepare(output_directory / "job", n)) for n in (size, size, 10 * size)
        )
        print_result(f"{size:,} {name}", f"{small}; ten times: {large}")
        if (
            large.seconds > _MAX_TIME_RATIO * small.seconds + _NOISE_SECONDS
            or large.megabytes > _MAX_MEMORY_RATIO * small.megabytes + _NOISE_MEGABYTES
        ):
            superlinear_jobs.append(name)
    require_condition(not superlinear_jobs, f"superlinear growth: {', '.join(superlinear_jobs)}")


def check_shape_growth(case_count: int) -> None:
    """Time every round trip of generated type shapes, with the long collection outermost and innermost."""
    bridge.start(threads=1)
    cases = shapes.generate_cases(case_count, shapes.COLUMNAR_KINDS) + shapes.generate_cases(
        case_count, seed=1
    )
    worst_ratios: dict[str, float] = {}
    superlinear = []
    for case in cases:
        for name, round_trip in shapes.build_round_trips(case.shape).items():
            # A columnar round trip needs long input before native time exceeds its constant overhead.
            length = shapes.ITEM_PERIOD
            _measure_seconds(round_trip, case, length)
            while (
                small := _measure_seconds(round_trip, case, length)
            ) < _MIN_SECONDS and length < _MAX_LENGTH:
                length *= 2
            large = _measure_seconds(round_trip, case, 10 * length)
            worst_ratios[name] = max(worst_ratios.get(name, 0), large / small)
            if large > _MAX_TIME_RATIO * small + _NOISE_SECONDS:
                superlinear.append(f"{name} of {case}: {small:.3f} s for {length:,}, then {large:.3f} s")
    for name, ratio in worst_ratios.items():
        print_result(
            f"{len(cases)} type shapes: {name}", f"at most {ratio:.0f} times as long at ten times the size"
        )
    require_condition(not superlinear, f"superlinear growth: {'; '.join(superlinear)}")


def _measure_seconds(round_trip: Callable[[object], object], case: shapes.Case, length: int) -> float:
    value = case.generate_value(length)
    with Cost() as cost:
        round_trip(value)
    return cost.seconds


def _measure_cost(action: Action) -> Cost:
    allocator.return_freed_pages()
    with Cost() as cost:
        action()
    return cost
