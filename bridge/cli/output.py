"""Command output: results on stdout and diagnostics on stderr, with control characters escaped."""

import contextlib
import json
import os
import re
import sys

import click

# Control characters other than tab and newline, bidirectional overrides, and surrogate escapes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
library_option = click.option(
    "--library", "libraries", multiple=True, metavar="PATH", help="A library of custom operators to load."
)


def reserve_stdout() -> None:
    """Reserve stdout for `sys.stdout`, and redirect the output of models, libraries and Java to stderr.

    The redirection is permanent, because C flushes its buffer only at process exit.
    """
    original = sys.__stdout__
    if original is not None and sys.stdout is original:
        sys.stdout = os.fdopen(os.dup(1), "w", encoding=original.encoding, closefd=False)
        os.dup2(2, 1)


def escape_unprintable(text: str) -> str:
    """Return `text` with terminal control characters replaced by escape sequences."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def show_text(text: str) -> None:
    # Escape the characters that the terminal's encoding cannot represent.
    encoding = sys.stdout.encoding
    click.echo(escape_unprintable(text).encode(encoding, "backslashreplace").decode(encoding))


def show_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def show_note(text: str) -> None:
    click.echo(escape_unprintable(text), err=True)


def show_json_error(error_type: str, message: str) -> None:
    with contextlib.suppress(OSError):  # The reported error may be a failed write to stdout.
        show_json({"error": {"type": error_type, "message": message}})
