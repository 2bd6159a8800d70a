"""`torchbridge compare`."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import click
import numpy as np

from bridge.cli import arguments, output
from bridge.conformance import input_generation
from bridge.conformance.comparator import compare_with_case_factory
from bridge.conformance.input_modules import Case
from bridge.conformance.model_under_test import ModelUnderTest
from bridge.conformance.runtimes import RUNTIME_SYNTAX
from bridge.schema.signatures import DEFAULT

_CASE_SEPARATOR = "--then"


@click.command("compare", context_settings=arguments.CONTEXT)
@click.argument("file")
@click.argument("tokens", metavar=f"[ARG]... [{_CASE_SEPARATOR} ARG...]...", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--runtime",
    "-r",
    "runtimes",
    multiple=True,
    help=f"One of {RUNTIME_SYNTAX}. Repeatable; the first is the reference.  [default: torch, java]",
)
@click.option("--method", "-m", default="", help="The method to call.  [default: forward]")
@click.option(
    "--cases",
    "count",
    type=click.IntRange(1, 10_000),
    default=1,
    help="The number of repetitions of the ARGs.",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed for inputs generated from shapes.")
@click.option("--rtol", type=float, help="Relative tolerance.  [default: 1e-4 for float32]")
@click.option("--atol", type=float, help="Absolute tolerance.  [default: per element, from its local scale]")
@click.option("--reference", metavar="FILE", help="A model file that the first runtime runs instead.")
@click.option("--save", metavar="FILE", help="Record the inputs and the first runtime's outputs.")
@click.option("--against", metavar="FILE", help="Read the inputs and the reference from a recording.")
@click.option("--locate/--no-locate", default=True, help="Search for the first diverging operator.")
@click.option("--timeout", type=float, metavar="SECONDS", help="The timeout for each runtime.")
@output.library_option
@output.json_option
def run_command(
    file: str,
    tokens: tuple[str, ...],
    runtimes: tuple[str, ...],
    count: int,
    seed: int,
    as_json: bool,
    **options: Any,
) -> None:
    """Run the model in FILE on the same inputs in several runtimes, and report the differences.

    An ARG is as for `run`, or a shape for a seeded random array: 'float32[1,3,224,224]', or with a range,
    'int64[1,16]:0..30521'. `--then` starts another case. With no ARG, the shapes are those of the example
    input stored in FILE.
    """
    random = np.random.default_rng(seed)

    def build_cases(tested_model: ModelUnderTest) -> list[Case] | None:
        if tokens:
            return [
                _parse_case(group, tested_model, random)
                for _ in range(count)
                for group in _split_cases(tokens)
            ]
        return (
            None
            if options["against"]
            else input_generation.generate_example_cases(
                tested_model.file, tested_model.schema, count, random
            )
        )

    report = compare_with_case_factory(file, build_cases, runtimes=runtimes or None, **options)
    if as_json:
        output.show_json(report.to_dict())
    else:
        output.show_text(str(report))
    sys.exit(0 if report.verdict in ("agree", "recorded") else 1)


def _split_cases(tokens: Sequence[str]) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    for token in tokens:
        if token == _CASE_SEPARATOR:
            groups.append([])
        else:
            groups[-1].append(token)
    return groups


def _parse_case(tokens: Sequence[str], tested_model: ModelUnderTest, random: np.random.Generator) -> Case:
    schema, from_shape = tested_model.schema, partial(input_generation.generate_from_shape, random=random)
    values = schema.bind(*arguments.read_arguments(tokens, schema, from_shape))
    return {
        argument.name: value
        for argument, value in zip(schema.arguments, values, strict=True)
        if value is not DEFAULT
    }
