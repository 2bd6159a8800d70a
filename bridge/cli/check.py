"""`torchbridge check`."""

import sys
import textwrap
from collections.abc import Iterator
from dataclasses import asdict

import click

from bridge.cli import output
from bridge.conformance.load_check import LoadCheck, check_model
from bridge.runtime import jar_manifest


@click.command("check")
@click.argument("file")
@click.option(
    "--presets",
    default=jar_manifest.PRESETS,
    show_default=True,
    metavar="VERSION",
    help=f"One of {', '.join(jar_manifest.list_versions())}, or a classpath.",
)
@output.library_option
@output.json_option
def run_command(file: str, presets: str, libraries: tuple[str, ...], as_json: bool) -> None:
    """Load the model in FILE in a plain Java process, and report the cause of a failure."""
    result = check_model(file, presets, libraries)
    if as_json:
        output.show_json(asdict(result) | {"ok": result.ok})
    else:
        output.show_text("\n".join(_format_result(result)))
    sys.exit(0 if result.ok else 1)


def _format_result(result: LoadCheck) -> Iterator[str]:
    outcome = f"{'loads' if result.loads else 'does not load'} on {result.presets}"
    if result.needs_conversion:
        yield f"{result.model} is an export, which no version of the presets can load."
        yield f"The output of `torchbridge convert` {outcome}."
    else:
        yield f"{result.model} {outcome}."
    if result.format_too_new:
        yield f"  Unsupported format: {result.format_too_new}."
    yield from (f"  Missing operator: {name}" for name in result.missing_operators)
    if result.error and not (result.missing_operators or result.format_too_new):
        yield textwrap.indent(result.error, "  ")
    yield from (f"  Warning: {warning}" for warning in result.warnings)
