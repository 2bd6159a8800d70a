"""Mixed calls from eight threads. Every result is checked, and idle memory use must not grow."""

import gc
import itertools
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jpype
import numpy as np

import bridge
from bridge.core.codecs.factory import get_composite_codec
from bridge.runtime import allocator
from bridge.runtime.classes import J
from scripts.soak import models
from scripts.soak.checks import print_result, read_megabytes, require_condition, run_in_child

THREAD_COUNT = 8
_LARGE_FLOATS = 10_000_000
_SOURCE = """
def add_offset(x: Tensor, n: int): return x + n, n + 1
def echo_rows(rows: Dict[str, List[Tuple[int, str]]]): return rows
def create_large(size: int, fill: float): return {"a": [torch.full([size], fill)]}
def assert_empty(x: Tensor, text: str):
    assert x.numel() == 0, text
"""


class Plan(NamedTuple):
    rounds: int
    seconds: int
    small_calls: int
    large_calls: int
    allowed_megabytes: int


LONG = Plan(rounds=40, seconds=600, small_calls=1_000_000, large_calls=1000, allowed_megabytes=25)
# The JVM is still warming up throughout this one.
SHORT = Plan(rounds=8, seconds=12, small_calls=16_000, large_calls=64, allowed_megabytes=60)


class MixedWorkload:
    """Each public method is one operation. It derives its inputs and expected results from the number `n`."""

    def __init__(self, output_directory: Path) -> None:
        self._model_path = output_directory / "chain.pt"
        models.build_chain(3, 512).save(self._model_path)
        self._unit = bridge.compile(_SOURCE)
        self._sampler = bridge.load(models.SAMPLER)
        self._optimized = bridge.load(self._model_path).optimize()
        self._worker = bridge.Worker()
        self._remote = bridge.load(models.SAMPLER, isolated=self._worker)
        self._ticks: list[int] = []

    def call_small(self, n: int) -> None:
        """Repeat one input signature, so that the call is replayed."""
        total, next_value = self._unit.add_offset(np.zeros(4), n)
        assert (total[3], next_value) == (n, n + 1)

    def call_large(self, n: int) -> None:
        filled = self._unit.create_large(_LARGE_FLOATS, float(n))["a"][0]
        assert (len(filled), filled[0], filled[-1]) == (_LARGE_FLOATS, n, n)

    def convert_containers(self, n: int) -> None:
        rows = {f"é{key}": [(n, "漢\0" * key)] * (n % 7) for key in range(n % 5)}
        assert self._unit.echo_rows(rows) == rows
        assert self._sampler.best([("cat", np.full(n % 999, n), None)]).corners.sum() == n * (n % 999)

    def call_optimized(self, n: int) -> None:
        assert np.allclose(self._optimized(np.full((1 + n % 9, 512), n, np.float32)), n / 8 + 1.75)

    def call_stateful(self, n: int) -> None:
        self._ticks.append(self._sampler.tick())
        self._sampler.attributes["kept"] = np.full(1000, n)

    def call_failing(self, n: int) -> None:
        for text, error in [(f"number {n}", AssertionError), (n, TypeError)]:
            try:
                self._unit.assert_empty(np.ones(10_000), text)
            except error as raised:
                message = str(raised)
            else:
                message = ""
            assert str(n) in message

    def use_facades(self, n: int) -> None:
        value = bridge.IValue({"ids": [n]})
        value.to_dict()["ids"].append(1)
        assert value.to_python() == {"ids": [n, 1]}
        assert int(-bridge.Scalar(n)) == -n
        assert bridge.Symbol("aten::add").name == "add"
        assert bridge.SymbolicShapeMeta(sizes=(n, 3)).numel == 3 * n
        shared = np.full(20_000, n)
        bridge.Tensor(shared, copy=False).add_(1)
        assert shared[-1] == n + 1

    def define_class(self, n: int) -> None:
        point = bridge.ClassType("soak.Point")
        point.add_attribute("x", "int")
        point.define("def twice(self) -> int:\n    return 2 * self.x")
        assert point(x=n).twice() == bridge.compile(f"def f(): return 2 * {n}").f() == 2 * n

    def call_operators(self, n: int) -> None:
        ones = np.ones(20_000)
        assert bridge.ops.aten.add(ones, ones, alpha=n)[1:].sum().item() == 19_999 * (n + 1)

    def record_gradients(self, n: int) -> None:
        with bridge.enable_grad():
            x = bridge.Tensor(np.full(5000, float(n))).requires_grad_(True)
            (x * x).sum().backward()
        assert x.grad.numpy()[0] == 2 * n

    def call_java(self, n: int) -> None:
        square = np.full((40, 40), float(n))
        assert bridge.java.torch.matmul(square, square).numpy()[0, 0] == 40 * n * n
        assert bridge.java.import_class("java.lang.Long").toHexString(n) == f"{n:x}"

    def call_worker(self, n: int) -> None:
        rows = np.ones((1 + n % 30_000, 3), np.float32)
        assert self._remote(rows, shift=n)[-1].tolist() == [n + 4, n + 11]

    def load_and_close(self, n: int) -> None:
        with bridge.load(self._model_path) as model, model.optimize() as fast:
            assert np.allclose(fast(np.full((2, 512), n, np.float32)), n / 8 + 1.75)
        with bridge.load(models.EXPORT) as export:
            assert "forward_flat" in export.methods
        with bridge.load(models.SAMPLER, isolated=self._worker) as remote:
            assert remote.tick() == 1


# The relative frequency of each operation other than the small and large calls, which have quotas.
_WEIGHTS = {"load_and_close": 1, "define_class": 5} | dict.fromkeys(
    (
        *("convert_containers", "call_optimized", "call_stateful", "call_failing", "use_facades"),
        *("call_operators", "record_gradients", "call_java", "call_worker"),
    ),
    20,
)


def run_part(output_directory: Path, short: bool) -> None:
    plan = SHORT if short else LONG
    run_in_child(run_soak, output_directory, plan, seconds=300 + 6 * plan.seconds)


def run_soak(output_directory: Path, plan: Plan) -> None:
    workload = MixedWorkload(output_directory)
    for name in ("call_small", "call_large", *_WEIGHTS):
        getattr(workload, name)(1)
    counts: Counter[str] = Counter()
    samples = []
    seeds = itertools.count()
    start_time = time.monotonic()
    for _ in range(plan.rounds):
        deadline = time.monotonic() + plan.seconds / plan.rounds
        # New threads each round, since what a thread leaves behind is a leak too.
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            thread_results = [
                pool.submit(_run_thread_quota, workload, plan, deadline, next(seeds))
                for _ in range(THREAD_COUNT)
            ]
        counts = sum((share.result() for share in thread_results), counts)
        samples.append(_sample_idle_usage(workload))
    print_result(
        f"calls in {time.monotonic() - start_time:.0f} s",
        ", ".join(f"{n:,} {name}" for name, n in counts.items()),
    )
    print_result("peak resident memory", f"{read_megabytes('VmHWM'):.0f} MB")
    require_condition(
        sorted(workload._ticks) == list(range(1, len(workload._ticks) + 1)), "a stateful call was lost"
    )
    allowed = {"MB resident": plan.allowed_megabytes, "MB in the worker": plan.allowed_megabytes}
    _require_stable_usage(samples, allowed | {"native objects": 100, "threads": 2})


def _run_thread_quota(workload: MixedWorkload, plan: Plan, deadline: float, seed: int) -> Counter[str]:
    """Make one thread's quota of calls for a round, mixed with other operations until `deadline`."""
    generator = random.Random(seed)
    quota_count = plan.rounds * THREAD_COUNT
    remaining_calls = ["call_small"] * -(-plan.small_calls // quota_count) + ["call_large"] * -(
        -plan.large_calls // quota_count
    )
    generator.shuffle(remaining_calls)
    counts: Counter[str] = Counter()
    while remaining_calls or time.monotonic() < deadline:
        batch, remaining_calls = remaining_calls[:50], remaining_calls[50:]
        for name in [*batch, *generator.choices(list(_WEIGHTS), list(_WEIGHTS.values()))]:
            call: Callable[[int], None] = getattr(workload, name)
            call(generator.randrange(1, 100_000))
            counts[name] += 1
    return counts


def _sample_idle_usage(workload: MixedWorkload) -> dict[str, float]:
    # This bounded cache fills slowly with the types of freed models.
    get_composite_codec.cache_clear()
    gc.collect()
    jpype.JClass("java.lang.System").gc()
    time.sleep(0.1)  # JavaCPP frees in a thread of its own.
    # The allocator keeps freed pages on purpose, and how many depends on the last few calls.
    allocator.return_freed_pages()
    workload._worker.call(allocator.return_freed_pages)
    return {
        "MB resident": read_megabytes(),
        "MB in the worker": read_megabytes(pid=workload._worker.pid),
        "handles": bridge.live_handles(),
        # JavaCPP's count, which has those that we keep for reuse too.
        "native objects": int(J.Pointer.totalCount()),
        "open files": len(list(Path("/proc/self/fd").iterdir())),
        "threads": len(list(Path("/proc/self/task").iterdir())),
    }


def _require_stable_usage(samples: list[dict[str, float]], allowed: dict[str, int]) -> None:
    """Require that the last quarter of `samples` does not exceed the second. The first is warm-up."""
    size = len(samples) // 4
    rising = []
    for name in samples[0]:
        values = [sample[name] for sample in samples]
        quarters = [statistics.median(values[start : start + size]) for start in range(0, 4 * size, size)]
        print_result(f"{name}, by quarter", " ".join(f"{value:6.0f}" for value in quarters))
        if quarters[3] > quarters[1] + allowed.get(name, 0):
            rising.append(name)
    require_condition(not rising, f"still growing: {', '.join(rising)}")
