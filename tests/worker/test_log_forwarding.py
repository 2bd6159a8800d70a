"""Log records of a worker reach the parent's loggers."""

import logging
import os

import numpy as np
import pytest

import bridge
from bridge.errors import WorkerError
from bridge.worker.channel import LARGE_BYTES
from tests.support import ROOT

LOGGER = logging.getLogger("bridge.test")


@pytest.fixture(scope="module")
def worker():
    with bridge.Worker() as worker:
        yield worker


def test_startup_and_optimizer_records_are_forwarded(caplog):
    caplog.set_level(logging.DEBUG, "bridge")
    with bridge.Worker() as worker:
        bridge.load(ROOT / "examples/digits.pt", isolated=worker).optimize()
    packages = {record.name.split(".")[1] for record in caplog.records if record.process == worker.pid}
    assert {"runtime", "optimizer"} <= packages
    assert caplog.messages[0] == f"started worker {worker.pid}"
    assert caplog.messages[-1] == f"worker {worker.pid} exited with status 0"


@pytest.mark.parametrize(
    ("level", "expected"), [(logging.WARNING, []), (logging.INFO, ["50%"]), (logging.DEBUG, ["debug", "50%"])]
)
def test_parent_logger_level_filters_records(worker, caplog, level, expected):
    LOGGER.setLevel(level)
    try:
        worker.call(lambda: (LOGGER.debug("debug"), LOGGER.info("%d%%", 50)))
    finally:
        LOGGER.setLevel(logging.NOTSET)
    assert caplog.messages == expected


def test_record_includes_traceback_and_unpicklable_arguments(worker, caplog):
    def log_exception():
        try:
            raise KeyError("absent")
        except KeyError:
            LOGGER.exception("generator %s", (index for index in ()), extra={"detail": object()})

    worker.call(log_exception)
    [record] = caplog.records
    assert (record.name, record.levelname, record.funcName) == ("bridge.test", "ERROR", "log_exception")
    assert record.getMessage().startswith("generator <generator object")
    assert record.getMessage().endswith("KeyError: 'absent'")


def test_large_record_does_not_overwrite_model_arguments(worker, caplog):
    text = "é" * LARGE_BYTES
    ones = np.ones(100_000)
    # Unlike `call`, a proxy's request leaves its arrays in the shared memory.
    total = worker._call_with_model_arguments(lambda array: LOGGER.warning(text) or array.sum(), (ones,), {})
    assert (total, caplog.messages) == (len(ones), [text])
    caplog.clear()


def test_record_is_delivered_before_crash(caplog):
    with pytest.raises(WorkerError, match="exited with status 3"):
        bridge.Worker().call(lambda: (LOGGER.warning("exiting"), os._exit(3)))
    assert caplog.messages == ["exiting"]
