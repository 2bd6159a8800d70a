"""The overhead of a call in a worker over the same call in process."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from scripts.bench.peers import PythonPeer, Workload, print_table, time_peers

_SOURCE = "def echo(x: Tensor): return x\ndef count(x: Tensor): return x.numel()"
_LARGE_ELEMENT_COUNT = 64 * 2**20 // 4
# For each case: its title, the function and the number of float32 elements.
CASES = {
    "small": ("32 floats, in and out", "echo", 32),
    "in": ("64 MB in", "count", _LARGE_ELEMENT_COUNT),
    "both": ("64 MB in and out", "echo", _LARGE_ELEMENT_COUNT),
}


def prepare_call(name: str, elements: int, isolated: bool) -> Workload:
    import bridge

    def compile_method() -> bridge.Method:
        return bridge.compile(_SOURCE).methods[name]

    function = bridge.Worker().call(compile_method) if isolated else compile_method()
    array = np.arange(elements, dtype=np.float32)
    return lambda: function(array)


def prepare_copy(elements: int) -> Workload:
    return np.arange(elements, dtype=np.float32).copy


def run_section(names: Sequence[str]) -> None:
    if unknown := set(names) - set(CASES):
        raise SystemExit(f"unknown case: {', '.join(sorted(unknown))}; choose from {', '.join(CASES)}")
    rows = []
    with ExitStack() as stack:
        peers = {side: stack.enter_context(PythonPeer()) for side in ("local", "worker", "copy")}
        for title, function, elements in (CASES[name] for name in names or CASES):
            peers["local"].prepare(prepare_call, function, elements, False)
            peers["worker"].prepare(prepare_call, function, elements, True)
            peers["copy"].prepare(prepare_copy, elements)
            assert np.array_equal(peers["worker"].fetch_result(), peers["local"].fetch_result())
            local, worker, copy = time_peers(peers, rounds=5).values()
            copies = f"{(worker - local) / copy:.1f}" if elements == _LARGE_ELEMENT_COUNT else ""
            rows.append(
                [title, *(f"{seconds * 1e6:,.0f}" for seconds in (local, worker, worker - local)), copies]
            )
    header = ["Call", "In process, µs", "In a worker, µs", "Added, µs", "Added, in array copies"]
    print_table(
        "A worker should add at most 100 µs to a small call, and 3 copies to a large one", header, rows
    )
