"""The default number of intra-op threads."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import jpype

from bridge.runtime.settings import MAX_THREADS

_CPU_DIRECTORY = Path("/sys/devices/system/cpu")


def get_default_thread_count() -> int:
    """Return `OMP_NUM_THREADS`, or else the physical cores that this process may use. Requires the JVM."""
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and 0 < int(requested) <= MAX_THREADS:
        return int(requested)
    # The JVM's count respects container quotas.
    cpu_limit = int(jpype.JClass("java.lang.Runtime").getRuntime().availableProcessors())
    if sys.platform == "linux":
        # JavaCPP counts the host's cores whatever the affinity, and gives 1 if the topology is unreadable.
        core_count = count_physical_cores(os.sched_getaffinity(0))
    else:
        core_count = int(jpype.JClass("org.bytedeco.javacpp.Loader").totalCores()) or cpu_limit
    return min(cpu_limit, core_count, MAX_THREADS)


def count_physical_cores(cpu_indices: Iterable[int], cpu_directory: Path = _CPU_DIRECTORY) -> int:
    """Count the cores of the logical CPUs `cpu_indices`. A CPU of unknown topology counts as a core."""
    cores = set()
    for index in cpu_indices:
        try:
            siblings = (cpu_directory / f"cpu{index}/topology/thread_siblings_list").read_text().strip()
        except OSError:
            siblings = ""
        cores.add(siblings or str(index))
    return len(cores)
