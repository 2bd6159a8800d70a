"""Freed memory is poisoned for the whole suite: otherwise a use after free often gives the right answer."""

import ctypes
import os
import platform

import pytest

from tests.support import TORCH_PYTHON, run_child

_POISON = 165
_M_PERTURB = -6

# Child processes, including pytest-xdist workers, read these at start-up.
os.environ["MALLOC_PERTURB_"] = str(_POISON)
os.environ["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0"
os.environ["MallocScribble"] = "1"  # noqa: SIM112 (the name that macOS reads)
# This process has already started, so use mallopt, which covers all but glibc's per-thread cache.
if platform.libc_ver()[0] == "glibc":
    ctypes.CDLL(None).mallopt(_M_PERTURB, _POISON)
# The Hugging Face client raises OverflowError for a very large inherited timeout.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"


def pytest_addoption(parser):
    parser.addoption(
        "--require-torch",
        action="store_true",
        help="Fail, rather than skip, without an interpreter with torch.",
    )


def pytest_configure(config):
    if not config.getoption("--require-torch") or hasattr(config, "workerinput"):
        return
    if (
        not os.access(TORCH_PYTHON, os.X_OK)
        or run_child("-c", "import torch", python=TORCH_PYTHON).returncode
    ):
        raise pytest.UsageError(f"TORCHBRIDGE_TORCH_PYTHON={TORCH_PYTHON!r} is not an interpreter with torch")
