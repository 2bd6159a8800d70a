"""Ownership of native objects that are shared with user Java code.

That code may retain an argument or a result, so only Java's garbage collector can free such objects. It does
not account for native memory, so a collection is triggered when resident memory has grown.
"""

import math
import threading
import time

from bridge.runtime import allocator, scopes
from bridge.runtime.classes import J, Native, get_jdk_class

_MIN_GROWTH_BYTES = 192 * 2**20
_CHECK_INTERVAL_SECONDS = 0.005

# A weak reference to each shared object that points into other objects, and those dependencies.
_shared_references: list[tuple[Native, object]] = []


def share_with_java(native: Native) -> Native:
    """Return the object to pass to user code for `native`, which closing a facade does not free."""
    cls = type(native)
    if cls is J.Tensor or cls is J.IValue:
        # A second reference to the same payload, which Java may also close.
        return cls(native)
    # Reading `__dict__` avoids JPype's search of the Java class for each attribute.
    attributes = getattr(native, "__dict__", {})
    if "_handle" in attributes:
        # JavaCPP frees when the count falls to zero or below, so one is not enough.
        native.retainReference().retainReference()
    dependencies = attributes.get("_owners"), attributes.get("_retained")
    if any(dependencies) and "_is_shared" not in attributes:
        native._is_shared = True
        _shared_references.append((get_jdk_class("lang.ref.WeakReference")(native), dependencies))
    return native


def retain_scoped_pointer(native: Native) -> Native:
    """Keep a `PointerScope` from freeing an object of the user's that a facade is about to hold.

    The object is then left to Java's collector.
    """
    if scopes.is_tracking and isinstance(native, J.Pointer):
        is_owned = "_handle" in native.__dict__
        if not is_owned and native.referenceCount() > 0:
            native.retainReference()
    return native


class _Collector:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.next_check_time = 0.0
        self.has_just_collected = False
        # The minimum resident memory since the last collection, and the growth that triggers the next.
        self.min_resident_bytes = math.inf
        self.growth_limit_bytes = _MIN_GROWTH_BYTES

    def collect_if_needed(self) -> None:
        """Collect garbage if resident memory has grown. Call after reading the result of user code."""
        if time.monotonic() < self.next_check_time or not self.lock.acquire(blocking=False):
            return
        try:
            if self.has_just_collected:
                # JavaCPP's deallocator thread has had time to run. Freed pages that stayed resident would
                # raise the threshold of every later collection.
                allocator.return_freed_pages()
            resident = int(J.Pointer.physicalBytes())
            self.min_resident_bytes = min(self.min_resident_bytes, resident)
            self.has_just_collected = resident > self.min_resident_bytes + self.growth_limit_bytes
            if self.has_just_collected:
                collect_garbage()
                self.min_resident_bytes = math.inf
                # A larger heap takes longer to collect.
                self.growth_limit_bytes = max(
                    _MIN_GROWTH_BYTES, int(get_jdk_class("lang.Runtime").getRuntime().totalMemory())
                )
            self.next_check_time = time.monotonic() + _CHECK_INTERVAL_SECONDS
        finally:
            self.lock.release()


def collect_garbage() -> None:
    get_jdk_class("lang.System").gc()
    J.Pointer.deallocateReferences()
    for index in reversed(range(len(_shared_references))):
        if _shared_references[index][0].get() is None:
            del _shared_references[index]


collect_if_needed = _Collector().collect_if_needed
