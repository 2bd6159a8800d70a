"""The parent's handle to a worker process: starting it, relaying its output and describing its exit."""

import collections
import contextlib
import logging
import os
import subprocess
import sys
import threading
import weakref
from io import BufferedReader, BufferedWriter
from typing import cast

from bridge.errors import WorkerError
from bridge.formats.temporary import remove_abandoned_directories
from bridge.runtime.processes import JVM_CRASH_OPTIONS, REPORTED_LINE_COUNT, describe_exit
from bridge.runtime.settings import Settings
from bridge.worker import channel

_logger = logging.getLogger(__name__)

# Not `multiprocessing`, which would import the user's main script again.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from bridge.worker.server import serve_requests; serve_requests({})"
)
_EXIT_TIMEOUT_SECONDS = 3

_running_processes: weakref.WeakSet[Process] = weakref.WeakSet()


class Process:
    def __init__(self, settings: Settings) -> None:
        settings = settings._replace(
            jvm_options=tuple(dict.fromkeys(JVM_CRASH_OPTIONS + settings.jvm_options))
        )
        shared_file = channel.open_shared_file()
        search_path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
        try:
            self._popen = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOTSTRAP.format(shared_file), *search_path],
                env=os.environ | settings.to_environment() | {"PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[] if shared_file is None else [shared_file],
            )
        except OSError as error:
            if shared_file is not None:
                os.close(shared_file)
            raise WorkerError(f"cannot start a worker with {sys.executable!r}: {error}") from error
        self.pid = self._popen.pid
        replies, requests = cast(BufferedReader, self._popen.stdout), cast(BufferedWriter, self._popen.stdin)
        self.channel = channel.Channel(replies, requests, shared_file)
        self._output = cast(BufferedReader, self._popen.stderr)
        self.is_inherited = False
        """Whether this object was inherited through a fork, so that the worker belongs to another process."""
        self._last_lines: collections.deque[str] = collections.deque(maxlen=REPORTED_LINE_COUNT)
        self._relay_thread = threading.Thread(
            target=self._relay_output, name="torchbridge-worker", daemon=True
        )
        self._relay_thread.start()
        _running_processes.add(self)
        _logger.info("started worker %d", self.pid)

    def await_handshake(self) -> None:
        if not any(line.endswith(channel.HANDSHAKE) for line in self.channel.incoming):
            raise EOFError

    def _relay_output(self) -> None:
        # Written to `sys.stderr`, so that a notebook displays it.
        with self._output:
            while line := self._output.readline(4096).decode(errors="replace"):
                self._last_lines.append(line)
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    sys.stderr.write(line)

    @property
    def is_running(self) -> bool:
        return not self.is_inherited and self._popen.poll() is None

    def kill(self) -> None:
        self._popen.kill()

    def stop(self) -> None:
        """Close the pipes, and kill the process if it does not exit in time. Requires an idle worker."""
        if self.is_inherited:
            return
        _running_processes.discard(self)
        with contextlib.suppress(OSError):
            self.channel.outgoing.close()
        try:
            self._popen.wait(_EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._popen.kill()
            self._popen.wait()
        if self._popen.returncode:
            remove_abandoned_directories()
        self.channel.incoming.close()
        self.channel.unmap_shared_memory()
        if self._relay_thread is not threading.current_thread():
            self._relay_thread.join(1)
        _logger.info("worker %d exited with status %d", self.pid, self._popen.returncode)

    def describe_termination(self) -> str:
        """Return a verb phrase that describes how the process terminated. Call `stop` first."""
        return describe_exit(self._popen.returncode, list(self._last_lines))

    def _detach_after_fork(self) -> None:
        self.is_inherited = True
        channel.redirect_to_devnull(self.channel.outgoing.fileno(), self.channel.incoming.fileno())


def _detach_all_after_fork() -> None:
    """Close the workers' pipes in a forked child, which would keep them alive after the parent exits."""
    for process in _running_processes:
        process._detach_after_fork()
    _running_processes.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach_all_after_fork)
