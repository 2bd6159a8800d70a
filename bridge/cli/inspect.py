"""`torchbridge inspect`."""

import sys

import click

from bridge.cli import output
from bridge.formats.identify import FileKind
from bridge.formats.inspection.inspector import READABLE_KINDS, inspect_file
from bridge.formats.inspection.report import SECTIONS


@click.command("inspect")
@click.argument("file")
@click.option("--modules", is_flag=True, help="Add the module tree, with sizes.")
@click.option("--classes", is_flag=True, help="Add each class, with its attributes and methods.")
@click.option("--tensors", is_flag=True, help="Add each tensor.")
@click.option("--operators", is_flag=True, help="Add the operators, with counts.")
@click.option("--code", is_flag=True, help="Add the TorchScript source.")
@click.option("--extra-files", is_flag=True, help="Add the names and sizes of the extra files.")
@click.option("--all", "-a", "all_sections", is_flag=True, help="Add all sections.")
@output.json_option
def run_command(file: str, all_sections: bool, as_json: bool, **section_flags: bool) -> None:
    """Show the format, inputs and requirements of FILE, without running it or starting Java."""
    report = inspect_file(file)
    sections = [name for name in SECTIONS if all_sections or section_flags[name]]
    if as_json:
        output.show_json(report.to_dict(sections))
    else:
        output.show_text(repr(report.outline(sections)))
    if FileKind[report.kind.upper()] not in READABLE_KINDS:
        sys.exit(2)
