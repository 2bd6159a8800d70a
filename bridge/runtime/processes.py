"""Running a child process to completion, and describing how a child terminated."""

import logging
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from bridge.errors import SetupError

_logger = logging.getLogger(__name__)

# A crash is reported to the caller, and leaves no log or core file in the working directory.
JVM_CRASH_OPTIONS = (f"-XX:ErrorFile={os.devnull}", "-XX:-CreateCoredumpOnCrash")
# Java decodes paths by the locale. In the C locale, or one that is not installed, only ASCII paths open.
UTF8_LOCALE = (
    {"LC_ALL": "C.UTF-8"} if sys.platform == "linux" and sys.getfilesystemencoding() == "utf-8" else {}
)
REPORTED_LINE_COUNT = 30

_JVM_CRASH = re.compile(
    r"^#\s+((?:SIG|EXCEPTION_)\w+).*?^# Problematic frame:\s+# \w\s+\[?([^+\s]+)", re.M | re.S
)
_SECRET_PROPERTY = re.compile(r"^(-D[^=]*(?:password|secret|token|key)[^=]*=).*", re.I | re.S)
_SIGNAL_HINTS = {"SIGKILL": ", perhaps for lack of memory", "SIGFPE": " (an integer was divided by zero)"}


def run_process(
    command: Sequence[str | Path],
    *,
    working_directory: Path | None = None,
    environment: Mapping[str, str] = UTF8_LOCALE,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run `command` with no input, and capture both of its output streams in `stdout`.

    Args:
        environment: Variables to set in addition to those of this process.
        timeout: Seconds after which the child is killed and `subprocess.TimeoutExpired` is raised.

    Raises:
        SetupError: The executable cannot be started.
    """
    _logger.debug("running %s", format_arguments(command))
    try:
        return subprocess.run(
            command,
            cwd=working_directory,
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    except OSError as error:
        raise SetupError(f"cannot run {command[0]}: {error.strerror}") from error


def format_arguments(arguments: Sequence[str | Path]) -> str:
    """Join command-line `arguments` for a log record, masking Java properties that name a credential."""
    return " ".join(_SECRET_PROPERTY.sub(r"\1***", str(argument)) for argument in arguments)


def describe_exit(exit_status: int, output_lines: Sequence[str]) -> str:
    """Return a verb phrase, such as "was killed by SIGKILL", for a child that printed `output_lines`."""
    output = "".join(output_lines[-REPORTED_LINE_COUNT:]).rstrip()
    if crash := _JVM_CRASH.search(output):
        return f"crashed with {crash[1]}{_SIGNAL_HINTS.get(crash[1], '')} in {crash[2]}"
    name = next((member.name for member in signal.Signals if member == -exit_status), None)
    cause = (
        f"was killed by {name}{_SIGNAL_HINTS.get(name, '')}" if name else f"exited with status {exit_status}"
    )
    return cause + (f" after printing:\n{output}" if output else "")
