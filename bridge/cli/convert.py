"""`torchbridge convert`."""

import click

from bridge.cli import output
from bridge.converter.conversion import convert_model
from bridge.formats.inspection.inspector import inspect_file
from bridge.schema.precisions import DEFAULT_PRECISION, PRECISIONS

_VALIDATION_MESSAGES = {
    "agree": "Validated in plain Java: the results agree with the original's.",
    "random": "The output runs in plain Java. The model is nondeterministic, so results were not compared.",
    None: "The output loads, but no valid inputs are available to validate it. "
    "Run: torchbridge compare OUT ARG... --reference IN",
}


@click.command("convert")
@click.argument("source", metavar="IN")
@click.argument("target", metavar="OUT")
@click.option("--optimize", is_flag=True, help="Write a frozen, optimized model for plain Java.")
@click.option(
    "--precision",
    default=DEFAULT_PRECISION.name,
    show_default=True,
    help=f"The precision for --optimize: {' or '.join(PRECISIONS)}.",
)
@output.library_option
@output.json_option
def run_command(
    source: str, target: str, optimize: bool, precision: str, libraries: tuple[str, ...], as_json: bool
) -> None:
    """Write the model in IN, an export (.pt2) or TorchScript, to OUT as TorchScript."""
    comparison, optimization_report = convert_model(source, target, optimize, precision, None, libraries)
    verdict = None if comparison is None else comparison.verdict
    written = inspect_file(target)
    if as_json:
        output.show_json(
            {
                "optimized": optimize,
                "comparison": verdict,
                "written": written.to_dict(()),
                "optimization_report": optimization_report and optimization_report.to_dict(),
            }
        )
    else:
        output.show_text(repr(written))
        if optimization_report:
            output.show_text(f"\n{optimization_report}")
    if optimize:
        output.show_note(_VALIDATION_MESSAGES[verdict])
