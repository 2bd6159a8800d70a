"""Each limit of docs/limits.md, within memory and time bounds: input at it works, above it is rejected."""

import pickle
import zipfile
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np

import bridge
from bridge.conformance import input_generation
from bridge.errors import LimitError
from bridge.runtime.settings import Settings
from scripts.soak import models
from scripts.soak.checks import Cost, print_result, require_condition, run_in_child

_MAX_SECONDS = 60
Action = Callable[[], object]


class Limit(NamedTuple):
    name: str
    maximum: int
    """The documented value, independent of the constant in the code."""
    prepare: Callable[[Path, int], Action]
    is_quick: bool = True
    margin: int = 0
    """The distance to keep from the limit when overhead counts toward it."""


def _prepare_inspect(write: Callable[[Path, int], Path]) -> Callable[[Path, int], Action]:
    return lambda path, size: partial(bridge.inspect, write(path, size))


def _prepare_pickle(body: Callable[[int], bytes]) -> Callable[[Path, int], Action]:
    return _prepare_inspect(
        lambda path, size: models.write_checkpoint(path, b"\x80\2" + body(size) + pickle.STOP)
    )


def _build_nested_list(depth: int) -> object:
    return reduce(lambda inner, _: [inner], range(depth), 1)


def _write_large_directory(path: Path, size: int) -> Path:
    with zipfile.ZipFile(models.write_checkpoint(path, pickle.dumps({}, 2)), "a") as archive:
        for number in range(size // 1024):
            archive.writestr(f"archive/data/{number}".ljust(1024 - 46, "x"), b"")
    return path


def _write_safetensors(path: Path, size: int) -> Path:
    path.write_bytes(size.to_bytes(8, "little") + b"{}".ljust(size))
    return path


def _prepare_expression(path: Path, size: int) -> Action:
    symbol = b"Symbol('s79', positive=True, integer=True)"
    short, long = (b'"%s"' % text for text in (symbol, symbol.ljust(size)))
    export = models.write_edited_export(path, "model.json", lambda text: text.replace(short, long))
    return partial(bridge.convert, export, path.with_name("converted.pt"))


def _prepare_source(path: Path, depth: int) -> Action:
    return lambda: bridge.compile(f"def f(x: int): return {'x + ' * depth}x").f(1)


def _prepare_annotation(path: Path, size: int) -> Action:
    return partial(bridge.Type.parse, ("Tuple[" + "int, " * (size // 5 - 3) + "int").ljust(size - 1) + "]")


def _prepare_java_array(path: Path, size: int) -> Action:
    return partial(bridge.java.import_class("java.util.Arrays").hashCode, np.zeros(size, np.int8))


LIMITS = [
    Limit(
        "nesting of a value",
        64,
        lambda _, depth: lambda: bridge.IValue(_build_nested_list(depth)).to_python(),
    ),
    Limit("nesting of a type", 64, lambda _, n: partial(bridge.Type.parse, "List[" * n + "int" + "]" * n)),
    Limit("length of a type", 20_000, _prepare_annotation),
    Limit("nesting of source", 500, _prepare_source, margin=10),
    Limit("threads", 1024, lambda _, n: partial(Settings.resolve, threads=n)),
    Limit("name of a pickled class", 1000, _prepare_pickle(lambda n: b"ca\n" + b"b" * (n - 2) + b"\n)R")),
    Limit("size expression", 100_000, _prepare_expression),
    Limit("nesting in a file", 100, _prepare_pickle(lambda depth: b")" + pickle.TUPLE1 * depth)),
    Limit(
        "table of contents", 32 * 2**20, _prepare_inspect(_write_large_directory), is_quick=False, margin=2048
    ),
    Limit("safetensors header", 10**8, _prepare_inspect(_write_safetensors), is_quick=False),
    Limit(
        "entries in a zip",
        200_000,
        _prepare_inspect(lambda p, n: models.write_checkpoint(p, b"\x80\2}.", n - 1)),
        False,
    ),
    Limit(
        "steps in a pickle",
        5 * 10**6,
        _prepare_pickle(lambda n: b"(" + b"N" * (n - 4) + b"t"),
        is_quick=False,
    ),
    Limit(
        "values in a file", 10**6, _prepare_pickle(lambda n: b"(" + b"]" * n + b"t"), is_quick=False, margin=2
    ),
    Limit(
        "unpacked bytes",
        512 * 2**20,
        _prepare_pickle(lambda n: pickle.BINUNICODE + n.to_bytes(4, "little") + bytes(n)),
        is_quick=False,
        margin=100,
    ),
    Limit(
        "seeded input",
        2**30,
        lambda _, n: partial(input_generation.generate_from_shape, f"uint8[{n}]", np.random.default_rng(0)),
        is_quick=False,
    ),
]
# These need several copies of 2 GiB.
LARGE_LIMITS = [
    Limit("bytes of text", 2**31 - 16, lambda _, size: partial(bridge.IValue, "x" * size)),
    Limit("items in a Java array", 2**31 - 16, _prepare_java_array),
]


def run_part(output_directory: Path, short: bool) -> None:
    run_in_child(
        check_limits,
        output_directory,
        [limit.name for limit in LIMITS if limit.is_quick or not short],
        gigabytes=3,
    )
    for limit in [] if short else LARGE_LIMITS:
        run_in_child(check_limits, output_directory, [limit.name], gigabytes=14)


def check_limits(output_directory: Path, names: list[str]) -> None:
    bridge.start(jvm_options=["-Xmx4g"])
    for limit in (limit for limit in LIMITS + LARGE_LIMITS if limit.name in names):
        action = limit.prepare(output_directory / "input", limit.maximum + limit.margin + 1)
        with Cost() as above_limit:
            try:
                action()
            except LimitError:
                pass
            else:
                require_condition(False, f"{limit.name}: input above the limit was accepted")
        del action
        action = limit.prepare(output_directory / "input", limit.maximum - limit.margin)
        with Cost() as at_limit:
            action()
        del action
        print_result(
            f"{limit.name}, {limit.maximum:,}", f"at the limit {at_limit}; rejected in {above_limit}"
        )
        require_condition(
            max(above_limit.seconds, at_limit.seconds) < _MAX_SECONDS,
            f"{limit.name} took over {_MAX_SECONDS} s",
        )
