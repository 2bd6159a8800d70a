"""Process-level benchmarks: start-up, each command, and two threads."""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.bench import models, runtimes
from scripts.bench.peers import ROOT, PythonPeer, Workload, get_torch_python, print_table, time_peers

_RUN_COUNT = 5
# Enough to amortize the time that the scheduler takes to move two threads to two cores.
_CALLS_PER_THREAD = 250
_DIGITS = "examples/digits.pt", "examples/digits.npy"
_BRIDGE_SOURCE = "import bridge, numpy; bridge.load({!r})(numpy.load({!r})[:1])".format(*_DIGITS)
_TORCH_SOURCE = "import torch, numpy; torch.jit.load({!r})(torch.from_numpy(numpy.load({!r})[:1]))".format(
    *_DIGITS
)


def run_section(names: Sequence[str]) -> None:
    # As pip does on installing. Under PYTHONDONTWRITEBYTECODE a clone would compile itself at every start.
    compileall.compile_dir(ROOT / "bridge", quiet=1)
    parts = {"start": _time_startup, "threads": _time_threads}
    if unknown := set(names) - set(parts):
        raise SystemExit(f"unknown part: {', '.join(sorted(unknown))}; choose from {', '.join(parts)}")
    models.build_missing_models(["minilm"])
    for name in names or parts:
        parts[name](models.MODEL_DIRECTORY / "minilm.pt")


def _time_startup(minilm: Path) -> None:
    python, command = [sys.executable, "-c"], [sys.executable, "-m", "bridge"]
    with tempfile.TemporaryDirectory() as output_directory:
        commands = {
            "A bare interpreter": [*python, "pass"],
            "`import bridge`": [*python, "import bridge"],
            "To the first result": [*python, _BRIDGE_SOURCE],
            "To the first result, in torch": [get_torch_python(), "-c", _TORCH_SOURCE],
            "`torchbridge --help`": [*command, "--help"],
            "`inspect` on MiniLM": [*command, "inspect", str(minilm)],
            "`run`": [*command, "run", *_DIGITS],
            "`convert --optimize`": [
                *command,
                "convert",
                _DIGITS[0],
                f"{output_directory}/out.pt",
                "--optimize",
            ],
            "`check`": [*command, "check", _DIGITS[0], "--presets", "2.10.0-1.5.13"],
            "`compare`": [*command, "compare", *_DIGITS],
            "`api IValue`": [*command, "api", "IValue"],
            "`doctor`": [*command, "doctor"],
            "`fetch`, when cached": [*command, "fetch"],
        }
        rounds = [
            {name: _time_command(arguments) for name, arguments in commands.items()}
            for _ in range(_RUN_COUNT)
        ]
    medians = {name: statistics.median(round_times[name] for round_times in rounds) for name in commands}
    rows = [[name, f"{seconds * 1e3:,.0f}"] for name, seconds in medians.items()]
    ratio = medians["To the first result"] / medians["To the first result, in torch"]
    print_table(
        f"A first result from the digit reader takes {ratio:.2f} of torch's time",
        ["A new process", "ms"],
        rows,
    )


def _time_command(arguments: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(arguments, cwd=ROOT, check=True, capture_output=True)
    return time.perf_counter() - start


def prepare_threads(model: str, case: str, count: int) -> Workload:
    """Prepare `count` threads, with one intra-op thread each, that share an optimized model."""
    import bridge

    bridge.start(threads=1)
    call = runtimes.prepare_bridge(model, case, "float32")
    pool = ThreadPoolExecutor(count)

    def run_calls(calls: Iterator[int]) -> None:
        for _ in calls:
            call()

    # The threads share one iterator, so that neither waits for the other to finish.
    return lambda: list(pool.map(run_calls, [iter(range(count * _CALLS_PER_THREAD))] * count))


def _time_threads(minilm: Path) -> None:
    case = min(minilm.parent.glob("minilm.*.npz"))
    with PythonPeer() as one, PythonPeer() as other, PythonPeer() as two, ThreadPoolExecutor(2) as pool:
        for peer, count in ((one, 1), (other, 1), (two, 2)):
            peer.prepare(prepare_threads, str(minilm), str(case), count)
        seconds = time_peers({"one": one, "two": two}, rounds=5, seconds=0.5)
        # Two processes share no lock, so they show what the machine itself allows.
        rounds = [list(pool.map(lambda peer: peer.time_calls(0.5), (one, other))) for _ in range(5)]
        seconds["processes"] = min(statistics.median(first + second) for first, second in rounds)
    single_rate, *pairs = (
        count * _CALLS_PER_THREAD / item for count, item in zip((1, 2, 2), seconds.values(), strict=True)
    )
    row = [case.stem, f"{single_rate:.0f}", *(f"{rate:.0f} ({rate / single_rate:.2f})" for rate in pairs)]
    header = ["Optimized", "One thread", "Two threads", "Two processes"]
    print_table("Calls a second (and times one thread's), one intra-op thread each", header, [row])
