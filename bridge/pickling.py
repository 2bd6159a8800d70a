"""Unpickling of modules. A module is pickled as a model file that contains its current state."""

import multiprocessing
import os

from bridge.core.objects.module import Module
from bridge.loader.load import load
from bridge.runtime import jvm
from bridge.runtime.process_safety import is_torch_imported
from bridge.worker.client import Worker


def restore_module(content: bytes, isolated: bool, timeout: float | None) -> Module:
    """Load a pickled module from the model file `content`.

    Pickles refer to this function, so its name, module and parameter order are a storage format.

    Args:
        isolated: Whether to load it in a new worker. A worker is also used if torch is imported.
        timeout: The call timeout of that worker, in seconds.
    """
    if isolated or is_torch_imported():
        worker = Worker._create_for_module(is_explicit=isolated, threads=_get_task_thread_count())
        module = load(content, isolated=worker)
        worker.timeout = timeout
        return module
    if not jvm.is_started():
        jvm.start(threads=_get_task_thread_count())
    return load(content)


def _get_task_thread_count() -> int | None:
    """Return the intra-op thread count for a parallel task, or None for the default.

    Spark, Dask, Ray and joblib set a task's core count in OMP_NUM_THREADS, which the default reads.
    `multiprocessing` does not, and its pools default to one process per core.
    """
    configured_count = os.environ.get("TORCHBRIDGE_THREADS") or os.environ.get("OMP_NUM_THREADS")
    return 1 if multiprocessing.parent_process() and not configured_count and not jvm.is_started() else None
