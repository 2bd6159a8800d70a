"""Throttling of the Python collections that Java's garbage collector triggers.

Python garbage can reference large Java objects, so JPype runs a full Python collection after each Java
collection. That causes a pause every few thousand calls, and is not configurable. This module replaces the
trigger, and collects only when Java's heap usage has doubled or exceeds a quarter of the maximum.
"""

import contextlib
import gc
import time

import jpype
import jpype.nio

from bridge.runtime.classes import Native, get_jdk_class

_MIN_GROWTH_BYTES = 8 * 2**20
_RETRY_INTERVAL_SECONDS = 0.05


class _GcSentinel(bytearray):
    """An object referenced only by an unreachable Java buffer, and so finalized after Java's next GC."""

    monitor: _HeapMonitor | None = None

    def __del__(self) -> None:
        with contextlib.suppress(jpype.JVMNotRunning):
            if self.monitor:
                self.monitor.check_heap()


class _HeapMonitor:
    """A monitor of Java's heap. It runs in JPype's reference queue thread, which stops before the JVM."""

    def __init__(self, queue: Native, sentinel_field: Native) -> None:
        self.queue, self.sentinel_field = queue, sentinel_field
        self.heap = get_jdk_class("lang.Runtime").getRuntime()
        # The minimum heap usage since this monitor last triggered a Python collection.
        self.min_used_bytes = int(self.heap.maxMemory())
        # Wrapped in advance: JPype aborts the process if it lacks the memory to wrap an exception's class.
        self.out_of_memory = get_jdk_class("lang.OutOfMemoryError")
        self.check_heap()

    def check_heap(self) -> None:
        """Register a new sentinel, and run a Python collection if Java's heap usage has grown.

        Only a sentinel triggers the next check, so registration is retried while the heap is full.
        """
        while self.queue.isRunning():
            try:
                try:
                    # First, so that a Java collection during or after Python's triggers another check.
                    self._register_sentinel()
                finally:
                    self._collect_if_grown()
                return
            except self.out_of_memory:
                time.sleep(_RETRY_INTERVAL_SECONDS)

    def _collect_if_grown(self) -> None:
        used = int(self.heap.totalMemory() - self.heap.freeMemory())
        self.min_used_bytes = min(self.min_used_bytes, used)
        # Above a quarter of the maximum, Java's next collection could run out of memory.
        threshold = min(2 * self.min_used_bytes + _MIN_GROWTH_BYTES, self.heap.maxMemory() // 4)
        if used > threshold and gc.isenabled():
            gc.collect()
            self.min_used_bytes = used

    def _register_sentinel(self) -> None:
        # Cleared every time, because JPype replaces its own sentinel if that was already enqueued.
        self.sentinel_field.get(self.queue).clear()
        sentinel = _GcSentinel(1)
        jpype.nio.convertToDirectBuffer(sentinel)
        # Assigned last. Otherwise a sentinel whose Java allocation failed would re-enter `check_heap`.
        sentinel.monitor = self


def throttle_collections() -> None:
    """Replace JPype's collection trigger with a heap monitor, if JPype's internals are as expected."""
    with contextlib.suppress(TypeError, AttributeError, jpype.JException):
        queue = jpype.JClass("org.jpype.ref.JPypeReferenceQueue")
        sentinel_field = queue.class_.getDeclaredField("sentinel")
        sentinel_field.setAccessible(True)
        _HeapMonitor(queue.getInstance(), sentinel_field)
