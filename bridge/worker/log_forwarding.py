"""Forwarding of log records from a worker to the loggers of its parent.

A log message is an empty part, which no reply starts with, followed by the record's attributes as JSON.
"""

import contextlib
import json
import logging
import os
from collections.abc import Callable

from bridge.worker.channel import LARGE_BYTES, Part

# Larger parts would use the shared memory, and overwrite the arguments of the call in progress.
_CHUNK_BYTES = LARGE_BYTES - 1


class _ForwardingHandler(logging.Handler):
    def __init__(self, send_message: Callable[[list[Part]], None]) -> None:
        super().__init__()
        self._send_message = send_message
        self._worker_pid = os.getpid()

    def emit(self, record: logging.LogRecord) -> None:
        # A forked child has no channel, and may have inherited the send lock in its locked state.
        if os.getpid() != self._worker_pid:
            return
        try:
            # The formatted message includes the arguments and the traceback, which are not serializable.
            cleared = dict.fromkeys(("args", "exc_info", "exc_text", "stack_info"))
            attributes = {**vars(record), **cleared, "msg": self.format(record)}
            data = json.dumps(attributes, default=str).encode()
        except Exception:
            self.handleError(record)
            return
        chunks = [data[offset : offset + _CHUNK_BYTES] for offset in range(0, len(data), _CHUNK_BYTES)]
        with contextlib.suppress(EOFError):
            self._send_message([b"", *chunks])


def forward_records(send_message: Callable[[list[Part]], None]) -> None:
    """Pass every record of this worker's `bridge` logger to `send_message`. The parent filters by level."""
    logger = logging.getLogger("bridge")
    logger.addHandler(_ForwardingHandler(send_message))
    logger.setLevel(logging.DEBUG)
    logger.propagate = False


def is_log_message(parts: list[Part]) -> bool:
    return len(parts[0]) == 0


def handle_log_message(parts: list[Part]) -> None:
    """Pass the record in `parts` to the logger of the same name, if that logger is enabled for its level."""
    record = logging.makeLogRecord(json.loads(b"".join(parts)))
    logger = logging.getLogger(record.name)
    if logger.isEnabledFor(record.levelno):
        logger.handle(record)
