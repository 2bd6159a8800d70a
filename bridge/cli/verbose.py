"""The log handler of `--verbose`."""

import contextlib
import logging
import platform
from collections.abc import Iterator

from bridge import __version__
from bridge.cli import output

_FORMATTER = logging.Formatter("%(asctime)s.%(msecs)03d [%(process)d] %(name)s: %(message)s", "%H:%M:%S")


class _StderrHandler(logging.Handler):
    """A handler that escapes terminal control codes, since records can contain names from a model file."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            output.show_note(_FORMATTER.format(record))
        except Exception:
            self.handleError(record)


@contextlib.contextmanager
def print_log_records() -> Iterator[None]:
    """Print every record of the `bridge` logger to stderr in the block."""
    logger, handler = logging.getLogger("bridge"), _StderrHandler()
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        logger.info("torchbridge %s on Python %s", __version__, platform.python_version())
        yield
    finally:
        logger.setLevel(previous_level)
        logger.removeHandler(handler)
