"""pytest fixtures, registered by entry point. Their dependencies are imported on first use."""

from __future__ import annotations  # pytest reads signatures, which would import the worker.

import gc
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pytest

import bridge


@pytest.fixture(scope="session")
def assert_conforms() -> Callable[..., Any]:
    """Return `bridge.assert_conforms`, which fails with a report unless the runtimes agree."""
    return bridge.assert_conforms


@pytest.fixture(scope="session")
def _bridge_workers() -> Iterator[list[bridge.Worker]]:
    workers: list[bridge.Worker] = []
    yield workers
    for worker in workers:
        worker.close()


@pytest.fixture
def bridge_worker(_bridge_workers: list[bridge.Worker]) -> Iterator[bridge.Worker]:
    """Yield a `bridge.Worker` shared between tests. A terminated worker is replaced for the next test."""
    if not (_bridge_workers and _bridge_workers[-1].alive):
        _bridge_workers.append(bridge.Worker())
    yield _bridge_workers[-1]
    _bridge_workers[-1].timeout = None


@pytest.fixture
def no_handle_leaks(request: pytest.FixtureRequest, _bridge_workers: list[bridge.Worker]) -> Iterator[None]:
    """Fail the test if it leaks native objects, in this process or in `bridge_worker`."""
    worker = request.getfixturevalue("bridge_worker") if "bridge_worker" in request.fixturenames else None

    def count_handles() -> int:
        return _count_live_handles() + (worker.call(_count_live_handles) if worker and worker.alive else 0)

    initial_count = count_handles()
    yield
    # pytest still holds the values of the test's other fixtures.
    request.node.funcargs.clear()
    if (leak_count := count_handles() - initial_count) > 0:
        pytest.fail(
            f"the test leaked {leak_count} native object{'s' * (leak_count != 1)}. A model, tensor or value "
            "that it created is still referenced: drop the reference, or close the object.",
            pytrace=False,
        )


def _count_live_handles() -> int:
    gc.collect()
    return bridge.live_handles() if "bridge.runtime.handles" in sys.modules else 0
