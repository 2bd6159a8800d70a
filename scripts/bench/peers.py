"""The peers of a comparison, each in its own process, and their interleaved timing.

    with PythonPeer() as ours, PythonPeer(get_torch_python()) as theirs:
        ours.prepare(our_workload, path)    # a module-level function that returns the timed callable
        theirs.prepare(their_workload, path)
        assert ours.fetch_result() == theirs.fetch_result()
        seconds = time_peers({"bridge": ours, "torch": theirs})

A workload's module is imported in its peer, so it must import torch and bridge only inside functions.
"""

import json
import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Self

ROOT = Path(__file__).parents[2]
Workload = Callable[[], object]
# Shorter calls are timed in batches, so that reading the clock does not count.
_MIN_SAMPLE_SECONDS = 2e-4


class Memory(NamedTuple):
    """Resident megabytes."""

    now: float
    peak: float


class Peer:
    """A process that replies to each line of tab-separated arguments with a line of JSON."""

    def __init__(self, command: Sequence[str]) -> None:
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8", cwd=ROOT
        )

    def send_request(self, *arguments: object) -> Any:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        print(*arguments, sep="\t", file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise SystemExit(f"a benchmark peer exited with status {self._process.wait()} on {arguments}")
        return json.loads(reply)

    def time_calls(self, seconds: float, min_call_count: int = 1) -> list[float]:
        """Call the workload for `seconds`, at least `min_call_count` times, and return the durations."""
        return list(self.send_request("time", seconds, min_call_count))

    def read_memory(self) -> Memory | None:
        """Return the resident memory, or None where /proc is unavailable."""
        status = Path(f"/proc/{self._process.pid}/status")
        if not status.exists():
            return None
        sizes = dict(re.findall(r"(Vm\w+):\s*(\d+) kB", status.read_text()))
        return Memory(int(sizes["VmRSS"]) / 1024, int(sizes["VmHWM"]) / 1024)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.communicate()


class PythonPeer(Peer):
    def __init__(self, python: str = sys.executable) -> None:
        super().__init__([python, "-m", __name__])

    def prepare(self, make_workload: Callable[..., Workload], *arguments: object) -> float:
        """Build the workload from JSON-serializable `arguments`, and return the seconds that took."""
        return float(
            self.send_request(
                "prepare", make_workload.__module__, make_workload.__name__, json.dumps(arguments)
            )
        )

    def fetch_result(self) -> Any:
        """Call the workload once more and return its unpickled result."""
        with tempfile.TemporaryDirectory() as output_directory:
            self.send_request("result", path := Path(output_directory, "result"))
            return pickle.loads(path.read_bytes())


def get_torch_python() -> str:
    if not (python := os.environ.get("TORCHBRIDGE_TORCH_PYTHON")):
        raise SystemExit("no interpreter with torch: run `make torch`, or set TORCHBRIDGE_TORCH_PYTHON")
    return python


def time_peers(peers: Mapping[str, Peer], rounds: int = 3, seconds: float = 0.2) -> dict[str, float]:
    """Return each peer's median seconds per call in its fastest round, which has the least noise."""
    medians = [
        {name: statistics.median(peer.time_calls(seconds)) for name, peer in peers.items()}
        for _ in range(rounds)
    ]
    return {name: min(round_times[name] for round_times in medians) for name in peers}


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a Markdown table for the docs."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    print(f"\n{title}\n")
    for name, *cells in (header, rule, *rows):
        padded = [name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]
        print("|", " | ".join(padded), "|", flush=True)


def _time_workload(workload: Workload, seconds: float, min_call_count: int) -> list[float]:
    samples: list[float] = []
    batch, end = 1, time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(samples) < min_call_count:
        for _ in range(batch):
            workload()
        elapsed = time.perf_counter() - start
        samples.append(elapsed / batch)
        if seconds and elapsed < _MIN_SAMPLE_SECONDS:
            batch *= 2
    return samples


def _wait_until_idle() -> None:
    """Wait for thread pools to stop spinning, which would slow the next peer."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def _serve_requests() -> None:
    # Library output must not be read as a reply.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    workload: Workload
    for line in sys.stdin:
        reply: object = None
        match line.rstrip("\n").split("\t"):
            case ["prepare", module, function, arguments]:
                start = time.perf_counter()
                workload = getattr(import_module(module), function)(*json.loads(arguments))
                reply = time.perf_counter() - start
            case ["time", seconds, min_call_count]:
                reply = _time_workload(workload, float(seconds), int(min_call_count))
            case ["result", path]:
                Path(path).write_bytes(pickle.dumps(workload()))
        _wait_until_idle()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _serve_requests()
