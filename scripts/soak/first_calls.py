"""Fresh processes in which many threads make their first calls at the same time.

Run `python -m scripts.soak.first_calls PROCESS_COUNT` for a chosen number of processes.
"""

import argparse
import random
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import bridge
from scripts.soak import models
from scripts.soak.checks import CheckError, print_result, require_condition, run_in_child

THREAD_COUNT = 16
ONES = np.ones((1, 4), np.float32)


def run_part(output_directory: Path, short: bool) -> None:
    run_processes(output_directory, 2 if short else 40)


def run_processes(output_directory: Path, process_count: int) -> None:
    model_path = output_directory / "chain.pt"
    run_in_child(save_model, model_path)
    failures = []
    for seed in range(process_count):
        try:
            run_in_child(make_first_calls, model_path, seed, seconds=120)
        except CheckError as failure:
            failures.append(f"seed {seed}: {failure}")
    print_result("concurrent first calls", f"{len(failures)} of {process_count} processes failed")
    require_condition(not failures, "; ".join(failures))


def save_model(path: Path) -> None:
    models.build_chain(1, 4).save(path)


def make_first_calls(model_path: Path, seed: int) -> None:
    """Even seeds load the model beforehand. With odd seeds, the threads also race to start the JVM."""
    shared_model = None if seed % 2 else bridge.load(model_path)

    def call_model() -> bool:
        model = bridge.load(model_path) if shared_model is None else shared_model
        return model(ONES).tolist() == [[1.5] * 4]

    calls = [call_model, *CALLS]
    random.Random(seed).shuffle(calls)
    barrier = threading.Barrier(THREAD_COUNT)

    def run_thread(thread_index: int) -> None:
        barrier.wait()
        # Groups of four share an order, so that a first use meets both the same use and unrelated calls.
        offset = thread_index // 4 * len(calls) // 4
        for call in calls[offset:] + calls[:offset]:
            require_condition(call(), f"{call.__name__} returned a wrong result")

    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        list(pool.map(run_thread, range(THREAD_COUNT)))


def call_operators() -> bool:
    return bridge.ops.aten.cat([ONES, ONES]).sum().item() == 8


def convert_containers() -> bool:
    value = {"rows": [[1, 2], [3]], "none": [[4]]}
    return bridge.IValue(value).to_python() == value


def compile_script() -> bool:
    return bridge.compile("def pair(x: int, y: str):\n    return x + 1, y").pair(1, "a") == (2, "a")


def call_presets() -> bool:
    return tuple(bridge.java.LinearImpl(4, 2).forward(ONES).shape) == (1, 2)


def call_jdk() -> bool:
    entries = bridge.java.import_class("java.util.TreeMap")({"b": 2, "a": 1})
    return entries.firstKey() == "a" and type(entries) is bridge.java.import_class("java.util.TreeMap")


def catch_java_exception() -> bool:
    try:
        bridge.java.import_class("java.util.regex.Pattern").compile("(")
    except ValueError:
        return True
    return False


def record_gradients() -> bool:
    weight = bridge.Tensor(ONES, requires_grad=True)
    with bridge.enable_grad():
        (weight * 3).sum().backward()
    return weight.grad.tolist() == [[3] * 4]


CALLS: list[Callable[[], bool]] = [
    call_operators,
    convert_containers,
    compile_script,
    call_presets,
    call_jdk,
    catch_java_exception,
    record_gradients,
]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m scripts.soak.first_calls", description=__doc__)
    parser.add_argument("process_count", type=int)
    with TemporaryDirectory(prefix="torchbridge-soak-") as directory:
        try:
            run_processes(Path(directory), parser.parse_args().process_count)
        except CheckError as failure:
            sys.exit(f"FAILED: {failure}")
