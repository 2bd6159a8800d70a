"""The `torchbridge` command. Each subcommand is `run_command` in the module with its name."""

from importlib import import_module
from typing import Any

import click

from bridge import __version__
from bridge.cli import output
from bridge.errors import BridgeError, LibtorchError, SetupError, UnsupportedModelError

# Defined here so that `--help` imports no subcommand.
_COMMAND_SUMMARIES = {
    "inspect": "Show what a model file is, without running it.",
    "run": "Call a model's method and show the results.",
    "compare": "Run the same inputs in several runtimes and report the first divergence.",
    "check": "Check whether a version of the presets can load a model.",
    "convert": "Write a TorchScript file that plain Java can load.",
    "bench": "Time a model, as loaded and optimized.",
    "api": "Show a Java class, function or operator and its Python equivalent.",
    "doctor": "Check Java, the jars and the native libraries.",
    "fetch": "Populate the jar cache for offline use.",
}
# These errors exit with status 1. Any other indicates invalid usage or input, and exits with status 2.
_FAILURE_ERRORS = (LibtorchError, SetupError, UnsupportedModelError)


def _handle_verbose_option(context: click.Context, parameter: click.Parameter, is_verbose: bool) -> None:
    """If `is_verbose`, print log records to stderr until the root command ends."""
    # The option may be given both before and after the subcommand's name.
    if is_verbose and "bridge.verbose" not in context.meta:
        context.meta["bridge.verbose"] = True
        # Deferred, because importing `logging` would slow down `--help` and `inspect`.
        from bridge.cli.verbose import print_log_records

        context.find_root().with_resource(print_log_records())


_VERBOSE_OPTION = click.Option(
    ["--verbose"],
    is_flag=True,
    expose_value=False,
    is_eager=True,
    callback=_handle_verbose_option,
    help="Print log records to stderr.",
)


class _LazyGroup(click.Group):
    """A group that imports each subcommand on first use, and maps errors to exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_SUMMARIES:
            return None
        command: click.Command = import_module(f"bridge.cli.{cmd_name}").run_command
        if _VERBOSE_OPTION not in command.params:
            command.params.append(_VERBOSE_OPTION)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMAND_SUMMARIES.items()))

    def invoke(self, ctx: click.Context) -> Any:
        # Read from the raw arguments, because option parsing itself may fail.
        as_json = "--json" in ctx.args
        try:
            output.reserve_stdout()
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits without a message.
        except click.UsageError as error:
            if as_json:
                output.show_json_error("UsageError", error.format_message())
            raise
        except (BridgeError, OSError) as error:
            if as_json:
                output.show_json_error(type(error).__name__, str(error))
            output.show_note(f"torchbridge: {error}")
            ctx.exit(1 if isinstance(error, _FAILURE_ERRORS) else 2)


@click.group(
    cls=_LazyGroup, params=[_VERBOSE_OPTION], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="torchbridge")
def main() -> None:
    """Run, inspect and compare PyTorch models on the JVM's libtorch."""
