import collections
import http.server
import textwrap
import threading
import time

import pytest

import bridge
from bridge.runtime.classes import J
from tests.support import run_child


class Mirror(http.server.ThreadingHTTPServer):
    """A Maven repository on loopback. Each entry of `faults` is injected into one response, in order."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MirrorHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.faults = []
        self.requests = collections.Counter()
        self.request_times = []


class MirrorHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.lstrip("/")
        self.server.requests[path] += 1
        self.server.request_times.append(time.monotonic())
        if path not in self.server.files:
            self.send_error(404)
            return
        body = self.server.files[path]
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault in (429, 500):
            self.send_response(fault)
            if fault == 429:
                self.send_header("Retry-After", "1")
            self.end_headers()
            return
        if fault == "truncated range":
            offset = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.send_response(206 if offset else 200)
            self.send_header("Content-Length", str(len(body) - offset))
            self.end_headers()
            self.wfile.write(body[offset : offset + len(body) // 5])
            return
        body = {"corrupt byte": body[:-1] + b"?", "login page": b"<html>", "oversized": body * 3}.get(
            fault, body
        )
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "truncated" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror():
    with Mirror() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def square_file(tmp_path_factory):
    """A model that multiplies a matrix by itself, built with only the presets' Java API."""
    path = tmp_path_factory.mktemp("square") / "square.pt"
    bridge.start()
    module = J.JitModule(J.QualifiedName("Square"))
    module.define("def forward(self, x: Tensor):\n    return x @ x\n")
    module.save(str(path))
    return path


@pytest.fixture
def scenario(square_file):
    """A function that runs source in a child, asserts exit status 0 and no stderr, and returns its lines.

    The source may call `load_checked_model()`, which loads the model and checks one result.
    """
    prelude = f"""
        import os, sys, bridge

        def load_checked_model(path={str(square_file)!r}):
            import numpy as np
            model = bridge.load(path)
            assert model(np.array([[1.0, 2.0], [3.0, 4.0]])).tolist() == [[7, 10], [15, 22]]
            return model
    """

    def run_scenario(source, *arguments, timeout=120, **options):
        program = textwrap.dedent(prelude) + textwrap.dedent(source)
        completed = run_child("-c", program, *arguments, timeout=timeout, **options)
        assert (completed.returncode, completed.stderr) == (0, ""), completed.stdout + completed.stderr
        return completed.stdout.splitlines()

    return run_scenario
