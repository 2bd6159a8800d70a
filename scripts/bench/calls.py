"""The cost of a call: NumPy and built-in values in and out, compared with torch and hand-written JPype."""

import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scripts.bench.peers import PythonPeer, Workload, get_torch_python, print_table, time_peers

ROW = np.linspace(-1, 1, 32, dtype=np.float32)[None]
WORDS = [f"word{index}" for index in range(10_000)]
# Each case's title, its argument's type, and the values that its calls cycle through.
CASES: dict[str, tuple[str, str, Callable[[], list[Any]]]] = {
    "int": ("An int", "int", lambda: [16000]),
    "str": ("A short string", "str", lambda: WORDS[:100]),
    "mlp": ("1 x 32 array through a two-layer MLP", "MLP", lambda: [ROW]),
    "varied": ("The same, batch sizes 1 to 8", "MLP", lambda: [ROW.repeat(n, 0) for n in range(1, 9)]),
    "ints": ("10,000 ints", "List[int]", lambda: [list(range(10_000))]),
    "floats": ("10,000 floats", "List[float]", lambda: [[index / 3 for index in range(10_000)]]),
    "strings": ("10,000 strings", "List[str]", lambda: [WORDS]),
    "dict": (
        "Dict of 10,000 strings to ints",
        "Dict[str, int]",
        lambda: [dict(zip(WORDS, itertools.count()))],
    ),
    "records": (
        "2,000 tuples of int, str and four floats",
        "List[Tuple[int, str, float, float, float, float]]",
        lambda: [[(index, WORDS[index], 0.5, 1.5, 2.5, 3.5) for index in range(2000)]],
    ),
    "arrays": ("Dict of 32 small arrays", "Dict[str, Tensor]", lambda: [dict.fromkeys(WORDS[:32], ROW)]),
    "large": ("64 MB array, negated", "Tensor", lambda: [np.ones(2**24, np.float32)]),
}
# Enough for every side to reach its steady state on a small call.
WARM_UP_CALLS = 1000


def get_source(case: str) -> str:
    annotation = CASES[case][1]
    return f"def call(value: {annotation}):\n    return {'-' * (annotation == 'Tensor')}value\n"


def _cycle_inputs(case: str, call: Callable[[Any], object]) -> Workload:
    values = CASES[case][2]()
    if case in ("int", "str", "mlp", "varied", "arrays"):
        for value in itertools.islice(itertools.cycle(values), WARM_UP_CALLS):
            call(value)
    next_value = itertools.cycle(values).__next__
    return lambda: call(next_value())


def save_mlp(path: str) -> Workload:
    import torch

    layers = torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8)
    torch.jit.script(torch.nn.Sequential(*layers).eval()).save(path)
    return lambda: None


def prepare_bridge(case: str, mlp: str) -> Workload:
    import bridge

    return _cycle_inputs(
        case, bridge.load(mlp) if CASES[case][1] == "MLP" else bridge.compile(get_source(case)).call
    )


def prepare_torch(case: str, mlp: str) -> Workload:
    """Prepare the same call in torch. Arrays go through `from_numpy` and `numpy`, neither of which copies."""
    import torch

    torch.set_grad_enabled(False)
    annotation = CASES[case][1]
    call = torch.jit.load(mlp) if annotation == "MLP" else torch.jit.CompilationUnit(get_source(case)).call
    if annotation in ("MLP", "Tensor"):
        return _cycle_inputs(case, lambda value: call(torch.from_numpy(value)).numpy())

    def call_with_arrays(arrays: dict[str, Any]) -> object:
        results = call({name: torch.from_numpy(array) for name, array in arrays.items()})
        return {name: tensor.numpy() for name, tensor in results.items()}

    return _cycle_inputs(case, call_with_arrays if case == "arrays" else call)


def prepare_jpype(case: str, mlp: str) -> Workload:
    from scripts.bench.raw_jpype import RawJPypeCall

    annotation = CASES[case][1]
    return _cycle_inputs(case, RawJPypeCall(mlp if annotation == "MLP" else "", get_source(case), annotation))


def run_section(names: Sequence[str]) -> None:
    if unknown := set(names) - set(CASES):
        raise SystemExit(f"unknown call: {', '.join(sorted(unknown))}; choose from {', '.join(CASES)}")
    rows = []
    with (
        tempfile.TemporaryDirectory() as output_directory,
        PythonPeer() as bridge_peer,
        PythonPeer(get_torch_python()) as torch,
        PythonPeer() as jpype_peer,
    ):
        mlp = str(Path(output_directory, "mlp.pt"))
        torch.prepare(save_mlp, mlp)
        for case in names or CASES:
            for peer, workload in (
                (bridge_peer, prepare_bridge),
                (torch, prepare_torch),
                (jpype_peer, prepare_jpype),
            ):
                peer.prepare(workload, case, mlp)
            expected = torch.fetch_result()
            for result in (bridge_peer.fetch_result(), jpype_peer.fetch_result()):
                if isinstance(expected, np.ndarray):
                    np.testing.assert_allclose(result, expected, atol=1e-6)
                else:
                    np.testing.assert_equal(result, expected)
            seconds = time_peers({"bridge": bridge_peer, "torch": torch, "jpype": jpype_peer})
            ratios = seconds["bridge"] / seconds["torch"], seconds["jpype"] / seconds["bridge"]
            times = (f"{item * 1e6:,.{int(item < 1e-4)}f}" for item in seconds.values())
            rows.append([CASES[case][0], *times, *(f"{ratio:.2f}" for ratio in ratios)])
    header = [
        "In and out",
        "bridge",
        "torch.jit",
        "JPype by hand",
        "Times torch's time",
        "Times as fast as JPype",
    ]
    print_table("Microseconds a call", header, rows)
