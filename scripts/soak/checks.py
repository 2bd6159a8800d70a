"""Running checks in child processes with resource limits, so that a crash or a hang is a failed check."""

import multiprocessing
import os
import re
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from pathlib import Path


class CheckError(Exception):
    pass


def require_condition(condition: object, message: str) -> None:
    if not condition:
        raise CheckError(message)


def print_result(name: str, measurements: str) -> None:
    print(f"  {name:<46} {measurements}", flush=True)


@contextmanager
def start_child(
    check: Callable[..., object], *arguments: object, gigabytes: int = 4
) -> Iterator[BaseProcess]:
    child = multiprocessing.get_context("spawn").Process(
        target=_run_with_memory_limit, args=[gigabytes, check, *arguments]
    )
    child.start()
    try:
        yield child
    finally:
        child.kill()
        child.join()


def run_in_child(
    check: Callable[..., object], *arguments: object, seconds: int = 300, gigabytes: int = 4
) -> None:
    with start_child(check, *arguments, gigabytes=gigabytes) as child:
        child.join(seconds)
        require_condition(child.exitcode is not None, f"{check.__name__} timed out after {seconds} s")
        require_condition(child.exitcode == 0, f"{check.__name__} exited with status {child.exitcode}")


def _run_with_memory_limit(gigabytes: int, check: Callable[..., object], *arguments: object) -> None:
    # Not RLIMIT_AS, which would count the address space that a JVM only reserves.
    resource.setrlimit(resource.RLIMIT_DATA, (gigabytes << 30, gigabytes << 30))
    check(*arguments)


def read_megabytes(field: str = "VmRSS", pid: int | None = None) -> float:
    status = Path(f"/proc/{pid or os.getpid()}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


class Cost:
    """The CPU time of a block, and its peak increase in resident memory.

    CPU time is this thread's, so that neither a busy machine nor Java's compiler counts.
    """

    def __enter__(self) -> Cost:
        Path("/proc/self/clear_refs").write_text("5")  # Reset the peak.
        self._resident, self._start_time = read_megabytes(), time.thread_time()
        return self

    def __exit__(self, *exception: object) -> None:
        self.seconds = time.thread_time() - self._start_time
        self.megabytes = max(0, read_megabytes("VmHWM") - self._resident)

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s {self.megabytes:5.0f} MB"
