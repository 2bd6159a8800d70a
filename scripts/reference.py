"""Write docs/reference.md from the mapping in bridge/schema/api_mapping: `python -m scripts.reference`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from bridge.schema import api_mapping

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"

_INTRODUCTION = """\
# Java members in Python

Every public member of the five core classes in `org.bytedeco.pytorch`, with its Python equivalent.
[The core classes](facades.md) explains the classes, and `torchbridge api IValue` prints the same data.

- `String` also denotes the `BytePointer` overload.
- Members that all JavaCPP objects inherit from `Pointer` are omitted.
  `close()` frees a facade, and `.raw` is its Java object.
- `make conformance` runs this Python code and compares the results with those of a Java process.

`python -m scripts.reference` generates this page from `bridge/schema/api_mapping`.
"""


def render_page() -> str:
    return "\n".join(
        [
            _INTRODUCTION,
            *(line for class_name in api_mapping.RECEIVERS for line in _render_section(class_name)),
        ]
    )


def _render_section(class_name: str) -> Iterator[str]:
    members = api_mapping.load_members(class_name)
    yield f"## {class_name}\n\n`{api_mapping.RECEIVERS[class_name]}` is a `bridge.{class_name}`.\n"
    yield from _render_table(
        ("Java", "Python"), ((f"`{m.java}`", f"`{m.python}`") for m in members if m.python)
    )
    yield from _render_table(("Excluded", "Reason"), ((f"`{m.java}`", m.reason) for m in members if m.reason))
    if renamed := api_mapping.load_renamed_signatures(class_name):
        yield from _render_table(
            ("In the presets 2.1.2", "Successor"), ((f"`{a}`", f"`{b}`") for a, b in renamed.items())
        )


def _render_table(heading: tuple[str, str], rows: Iterable[tuple[str, str]]) -> Iterator[str]:
    for left, right in (heading, ("---", "---"), *rows):
        yield f"| {left} | {right} |"
    yield ""


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
