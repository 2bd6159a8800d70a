"""Process-wide tuning of the memory allocator and the native thread pools."""

import ctypes
import mmap
import os
import weakref
from functools import cache
from typing import Any

# How long idle threads spin before they sleep: loop iterations for OpenMP, 2**n cycles for OpenBLAS. With the
# long defaults each pool starves the other. If OpenBLAS sleeps between the matrix products of an attention
# layer, as it does at n = 16, a long input takes eight times as long.
OPENMP_SPIN_COUNT = "800"
OPENBLAS_TIMEOUT = "20"

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = 1, -1, -3
_MADV_HUGEPAGE = 14
# The maximum that glibc allows, and the value that its dynamic threshold reaches after freeing such a block.
_MMAP_THRESHOLD_BYTES = 32 * 2**20
_TRIM_THRESHOLD_BYTES = 256 * 2**20
_ALLOCATOR_SETTINGS = ("trim_threshold", "mmap_threshold", "top_pad", "mmap_max", "mxfast")


def configure_malloc() -> None:
    """Make glibc retain freed pages, unless the user has tuned it through the environment.

    By default it returns a call's activations to the system, and the next call page-faults them in again.
    """
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    is_user_configured = any(
        f"MALLOC_{name.upper()}_" in os.environ or name in tunables for name in _ALLOCATOR_SETTINGS
    )
    if not is_user_configured and (libc := _load_glibc()):
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
        # oneDNN allocates many small aligned blocks per call, whose remainders fragment the fast bins.
        libc.mallopt(_M_MXFAST, 0)


def prefer_huge_pages(address: int, size: int) -> None:
    """Request huge pages for the newly allocated `size` bytes at `address`, if the block is large.

    Faulting such a block in by small pages takes longer than filling it.
    """
    if size > _MMAP_THRESHOLD_BYTES and (libc := _load_glibc()):
        start = address - address % mmap.PAGESIZE
        libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(address + size - start), _MADV_HUGEPAGE)


def return_freed_pages() -> None:
    """Return free heap pages to the system. Call it after freeing large one-time data, such as weights."""
    if libc := _load_glibc():
        libc.malloc_trim(ctypes.c_size_t(0))


def return_pages_after(pointer: Any) -> None:
    """Return freed pages as soon as the owned Java object `pointer` is freed."""
    # Attributes are released in assignment order, so the marker is finalized after the handle.
    pointer._pages = marker = _FinalizationMarker()
    weakref.finalize(marker, return_freed_pages).atexit = False


class _FinalizationMarker:
    pass


@cache
def _load_glibc() -> ctypes.CDLL | None:
    libc = ctypes.CDLL(None) if os.name == "posix" else None
    return libc if hasattr(libc, "gnu_get_libc_version") else None
