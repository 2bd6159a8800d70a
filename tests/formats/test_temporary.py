"""A killed process leaves no copy of a model in the temporary directory."""

import os
import signal
import subprocess
import sys
import tempfile
import time

import pytest

import bridge
from bridge.errors import WorkerError
from bridge.formats.temporary import create_temporary_directory, remove_abandoned_directories
from tests.support import ROOT, run_child, run_python

HOLD_DIRECTORY = """
import os, time
from bridge.formats.temporary import create_temporary_directory
with create_temporary_directory() as directory:
    (directory / "model.pt").write_bytes(b"weights")
"""


@pytest.fixture(autouse=True)
def private_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def list_models(directory):
    return [name for _, _, names in os.walk(directory) for name in names if name == "model.pt"]


def wait_until(predicate, timeout=60):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_next_process_removes_an_abandoned_directory(tmp_path):
    run_child("-c", HOLD_DIRECTORY + "    os._exit(1)")
    assert list_models(tmp_path)
    run_python(HOLD_DIRECTORY)
    assert list(tmp_path.iterdir()) == []


def test_directory_in_use_is_kept(tmp_path):
    with create_temporary_directory() as directory:
        (directory / "model.pt").touch()
        remove_abandoned_directories()
        run_python(HOLD_DIRECTORY)
        assert list_models(tmp_path) == ["model.pt"]


def test_parent_removes_the_directories_of_a_dead_worker(tmp_path):
    with bridge.Worker() as worker, pytest.raises(WorkerError, match="status 3"):
        worker.call(exec, HOLD_DIRECTORY + "    os._exit(3)", {})
    assert list(tmp_path.iterdir()) == []


def test_worker_removes_its_directories_when_the_parent_dies(tmp_path):
    source = f"import bridge; bridge.Worker().call(exec, {HOLD_DIRECTORY + '    time.sleep(100)'!r}, {{}})"
    with subprocess.Popen([sys.executable, "-c", source], cwd=ROOT) as parent:
        try:
            wait_until(lambda: list_models(tmp_path))
        finally:
            parent.send_signal(signal.SIGTERM)
    wait_until(lambda: not list(tmp_path.iterdir()))
