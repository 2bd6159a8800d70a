"""`torchbridge api`."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import click

import bridge
from bridge.cli import output

Entry = dict[str, Any]


@click.command("api")
@click.argument("name")
@click.option("--classpath", multiple=True, metavar="PATH", help="A jar or class directory to search.")
@output.library_option
@output.json_option
def run_command(name: str, classpath: tuple[str, ...], libraries: tuple[str, ...], as_json: bool) -> None:
    """Show a Java class, function or operator with its overloads, and its Python name.

    Examples of NAME: LinearImpl, IValue.toInt, torch.matmul, aten::add or com.acme.Ranker.
    """
    from bridge.interop.api_lookup import (
        look_up_name,  # It imports NumPy and JPype, which --help does not need.
    )

    bridge.start(classpath=classpath or None)
    for path in libraries:
        bridge.load_library(path)
    entries = look_up_name(name)
    if as_json:
        output.show_json({"matches": entries})
    else:
        output.show_text("\n\n".join("\n".join(_RENDERERS[entry["kind"]](entry)) for entry in entries))


def _render_operator(entry: Entry) -> Iterator[str]:
    yield f"operator {entry['name']}  ->  {entry['python']}"
    yield from (f"  {overload['schema']}" for overload in entry["overloads"])


def _render_function(entry: Entry) -> Iterator[str]:
    return _render_member(f"method {entry['class']}.{entry['name']}", entry)


def _render_member(title: str, entry: Entry) -> Iterator[str]:
    usage = entry["python"] or f"not in Python: {entry['reason']}"
    yield f"{title}  ->  {usage}"
    yield from (f"  {overload}" for overload in entry["overloads"])


def _render_class(entry: Entry) -> Iterator[str]:
    yield f"class {entry['name']}" + (f" extends {entry['extends']}" if entry["extends"] else "")
    yield f"In Python: {entry['python']}" + (
        f"; its objects are {entry['facade']}" if entry["facade"] else ""
    )
    if entry["constructors"]["overloads"]:
        yield from ("", *_render_member("constructors", entry["constructors"]))
    inherited: dict[str, list[str]] = {}
    for method in entry["methods"]:
        if method["inherited_from"]:
            inherited.setdefault(method["inherited_from"], []).append(method["name"])
        else:
            yield from ("", *_render_member(method["name"], method))
    for title in ("functions", "fields", "nested"):
        yield from _render_names(title.replace("nested", "nested classes").capitalize(), entry[title])
    for parent, names in inherited.items():
        yield from _render_names(f"From {parent}", names)


def _render_names(title: str, names: Iterable[str]) -> list[str]:
    lines = textwrap.wrap(", ".join(names), 100, initial_indent="  ", subsequent_indent="  ")
    return ["", f"{title}:", *lines] if lines else []


_RENDERERS = {"class": _render_class, "function": _render_function, "operator": _render_operator}
