"""Published models: as loaded, optimized and from plain Java, compared with `torch.jit` and ONNX Runtime."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from bridge.conformance.java_program import compile_java
from scripts.bench import runtimes
from scripts.bench.peers import ROOT, Memory, Peer, PythonPeer, get_torch_python, print_table, time_peers

FAMILIES = {
    "minilm": "transformers",
    "distilbert": "transformers",
    "distilgpt2": "transformers",
    "vit": "transformers",
    "whisper": "transformers",
    "resnet18": "convolutional",
    "resnet50": "convolutional",
    "lstm": "recurrent",
    "silero": "recurrent",
    **dict.fromkeys(["t5", "vgg", "mobilenet", "gru"], "additional"),
}
MODEL_DIRECTORY = Path(os.environ.get("TORCHBRIDGE_BENCH_MODELS", ROOT / "build" / "models")).absolute()
# Silero's model is not built here, and is timed only if ../shared has a copy.
SILERO = ROOT.parent / "shared" / "models" / "silero-vad" / "silero_vad.jit"
SIDES = TORCH, ONNX, LOADED, OPTIMIZED, JAVA, BFLOAT16 = (
    "torch.jit",
    "ONNX Runtime",
    "as loaded",
    "optimized",
    "plain Java",
    "bfloat16",
)
# The largest allowed error, relative to the largest magnitude in torch's result.
TOLERANCE = {**dict.fromkeys(SIDES, 1e-4), BFLOAT16: 0.1}
FIRST_CALL_COUNT = 3


@dataclass
class Case:
    model: str
    sizes: str
    seconds: dict[str, float]
    first_calls: dict[str, float]
    errors: dict[str, float]

    @property
    def name(self) -> str:
        return f"{self.model} {self.sizes}"

    def get_speedup(self, side: str, over: str = TORCH) -> float | None:
        both = side in self.seconds and over in self.seconds
        return self.seconds[over] / self.seconds[side] if both else None


class JavaPeer(Peer):
    def __init__(self, model: Path) -> None:
        super().__init__(compile_java([Path(__file__).with_name("Timer.java")]).build_command("Timer", model))
        self._data_file = model.with_suffix(".raw")

    def prepare(self, case: Path) -> None:
        self.send_request("clear")
        for value in runtimes.read_inputs(str(case)):
            if isinstance(value, int):
                self.send_request("int", value)
            else:
                value.tofile(self._data_file)
                self.send_request(value.dtype, self._data_file, *value.shape)

    def fetch_result(self) -> Any:
        self.send_request("result", self._data_file)
        return np.fromfile(self._data_file, np.float32)


def build_missing_models(names: Sequence[str]) -> None:
    if missing := [name for name in names if not (MODEL_DIRECTORY / f"{name}.onnx").exists()]:
        subprocess.run(
            [get_torch_python(), ROOT / "scripts" / "make_models.py", MODEL_DIRECTORY, *missing], check=True
        )


def run_section(names: Sequence[str]) -> None:
    if unknown := set(names) - set(FAMILIES):
        raise SystemExit(f"unknown model: {', '.join(sorted(unknown))}; choose from {', '.join(FAMILIES)}")
    names = names or [name for name in FAMILIES if name != "silero" or SILERO.exists()]
    build_missing_models([name for name in names if name != "silero"])
    cases: list[Case] = []
    memory: dict[str, dict[str, Memory | None]] = {}
    for name in names:
        print(f"Timing {name}", file=sys.stderr)
        measured, memory[name] = _measure_model(name)
        cases += measured
    _print_report(cases, memory)


def _measure_model(name: str) -> tuple[list[Case], dict[str, Memory | None]]:
    with ExitStack() as stack:
        temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        path, files = _list_model_files(name, temporary_directory)
        workloads: dict[str, tuple[Any, ...]] = {
            TORCH: (runtimes.prepare_torch, path),
            ONNX: (runtimes.prepare_onnx_runtime, path.with_suffix(".onnx")),
            LOADED: (runtimes.prepare_bridge, path, None),
            OPTIMIZED: (runtimes.prepare_bridge, path, "float32"),
            BFLOAT16: (runtimes.prepare_bridge, path, "bfloat16"),
        }
        if not workloads[ONNX][1].exists():
            del workloads[ONNX]
        if not _has_bfloat16():
            del workloads[BFLOAT16]
        pythons = {
            side: stack.enter_context(
                PythonPeer(get_torch_python() if side in (TORCH, ONNX) else sys.executable)
            )
            for side in workloads
        }
        optimized = temporary_directory / "optimized.pt"
        save = "import bridge, sys; bridge.load(sys.argv[1]).optimize().save(sys.argv[2])"

        def prepare(side: str, file: Path) -> None:
            workload, model, *options = workloads[side]
            pythons[side].prepare(workload, str(model), str(file), *options)

        # Loading is not timed, so the sides do it together.
        with ThreadPoolExecutor(len(workloads)) as pool:
            loading = pool.map(prepare, workloads, repeat(files[0]))
            subprocess.run([sys.executable, "-c", save, path, optimized], check=True, cwd=ROOT)
            list(loading)
        java = stack.enter_context(JavaPeer(optimized))
        peers: dict[str, PythonPeer | JavaPeer] = {**pythons, JAVA: java}
        cases = []
        for file in files:
            java.prepare(file)
            for side in workloads:
                prepare(side, file)
            first_calls = {side: sum(peer.time_calls(0, FIRST_CALL_COUNT)) for side, peer in peers.items()}
            # Every side has made as many calls, so a stateful model has the same state in each.
            errors = dict(_measure_errors(file.stem, peers))
            cases.append(Case(name, file.suffixes[-2][1:], time_peers(peers, rounds=5), first_calls, errors))
        return cases, {side: peer.read_memory() for side, peer in peers.items()}


def _list_model_files(name: str, temporary_directory: Path) -> tuple[Path, list[Path]]:
    """Return the model's path and its case files, smallest first."""
    if name != "silero":
        return MODEL_DIRECTORY / f"{name}.pt", sorted(MODEL_DIRECTORY.glob(f"{name}.*.npz"))
    chunk = np.random.default_rng(0).normal(0, 0.1, (1, 512)).astype(np.float32)
    np.savez(case := temporary_directory / "silero.1x512.npz", in0=chunk, in1=16000)
    return SILERO, [case]


@cache
def _has_bfloat16() -> bool:
    query = "import bridge; print(bridge.ops.mkldnn._is_mkldnn_bf16_supported())"
    return (
        subprocess.run([sys.executable, "-c", query], capture_output=True, cwd=ROOT).stdout.strip() == b"True"
    )


def _measure_errors(case: str, peers: dict[str, PythonPeer | JavaPeer]) -> Iterator[tuple[str, float]]:
    expected = peers[TORCH].fetch_result().ravel()
    for side, peer in peers.items():
        if side != TORCH:
            error = float(np.abs(peer.fetch_result().ravel() - expected).max() / np.abs(expected).max())
            if not error <= TOLERANCE[side]:
                raise SystemExit(f"{case}: {side} differs from {TORCH} by {error:.2g} of the largest value")
            yield side, error


def _print_report(cases: list[Case], memory: dict[str, dict[str, Memory | None]]) -> None:
    def format_time(case: Case, side: str) -> str:
        if side not in case.seconds:
            return ""
        return f"{case.seconds[side] * 1e3:.3g}" + (
            "" if side == TORCH else f" ({case.get_speedup(side):.2f})"
        )

    rows = [[case.name, *(format_time(case, side) for side in SIDES)] for case in cases]
    print_table(f"Milliseconds a call (and how many times as fast as {TORCH})", ["Model", *SIDES], rows)

    groups: dict[str, Callable[[Case], bool]] = {
        "transformers": lambda case: FAMILIES[case.model] == "transformers",
        "convolutional, batch 1": lambda case: FAMILIES[case.model] == "convolutional" and case.sizes == "1",
        "convolutional, batch 8": lambda case: FAMILIES[case.model] == "convolutional" and case.sizes == "8",
        "those and the recurrent": lambda case: FAMILIES[case.model] != "additional",
        "additional": lambda case: FAMILIES[case.model] == "additional",
    }
    pairs = [(side, TORCH) for side in (LOADED, OPTIMIZED, BFLOAT16)] + [(OPTIMIZED, ONNX), (JAVA, OPTIMIZED)]
    rows = [
        [group, *(_format_mean([case.get_speedup(*pair) for case in members]) for pair in pairs)]
        for group, predicate in groups.items()
        if (members := list(filter(predicate, cases)))
    ]
    header = ["Models", *(f"{side} over {over}" for side, over in pairs)]
    print_table("Times as fast: geometric mean (and the worst case)", header, rows)

    sides = (TORCH, LOADED, OPTIMIZED)
    rows = [[case.name, *(f"{case.first_calls[side] * 1e3:.0f}" for side in sides)] for case in cases]
    print_table(f"Milliseconds for the first {FIRST_CALL_COUNT} calls together", ["Model", *sides], rows)

    rows = [
        [case.name, *(f"{case.errors[s]:.0e}" if s in case.errors else "" for s in SIDES[1:])]
        for case in cases
    ]
    print_table(f"Largest difference from {TORCH}, over its largest value", ["Model", *SIDES[1:]], rows)

    rows = [
        [name, *(f"{used.now:.0f} ({used.peak:.0f})" if (used := sizes.get(side)) else "" for side in SIDES)]
        for name, sizes in memory.items()
    ]
    print_table("Resident megabytes at the end (and at the peak)", ["Model", *SIDES], rows)


def _format_mean(ratios: list[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio is not None]
    return f"{statistics.geometric_mean(known):.2f} ({min(known):.2f})" if known else ""
