"""`torchbridge run`."""

import click

import bridge
from bridge.cli import arguments, output, result_formatting
from bridge.loader.load import load


@click.command("run", context_settings=arguments.CONTEXT)
@click.argument("file")
@click.argument("tokens", metavar="[ARG]...", nargs=-1, type=click.UNPROCESSED)
@click.option("--method", "-m", default="forward", show_default=True, help="The method to call.")
@click.option("--optimize", is_flag=True, help="Call an optimized copy.")
@output.library_option
@output.json_option
def run_command(
    file: str, tokens: tuple[str, ...], method: str, optimize: bool, libraries: tuple[str, ...], as_json: bool
) -> None:
    """Call a method of the model in FILE, and show each result's tag, type and value.

    An ARG is JSON or a .json, .npy or .npz file, optionally prefixed with NAME=. For a tensor parameter, a
    JSON list becomes float32 if it contains a float (1.0), and otherwise int64. A .npz file or JSON object
    can also contain several keyword arguments.
    """
    for library in libraries:
        bridge.load_library(library)
    model = load(file)
    schema = model.methods[method].schema
    positional, keywords = arguments.read_arguments(tokens, schema)
    model = model.optimize() if optimize else model
    result = (model if method == "forward" else model.methods[method])(*positional, **keywords)
    if as_json:
        output.show_json(
            {"method": method, "result": result_formatting.to_document(result, schema.returns[0])}
        )
    else:
        output.show_text("\n".join(result_formatting.format_lines(result, "result", schema.returns[0])))
