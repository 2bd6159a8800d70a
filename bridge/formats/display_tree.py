"""A tree of labelled lines that renders files and runtime objects as text or HTML."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple


class DisplayTree(NamedTuple):
    label: str
    detail: str = ""
    children: Sequence[DisplayTree] = ()

    def __repr__(self) -> str:
        return "\n".join(self._render_lines(""))

    def to_dict(self) -> dict[str, object]:
        return {"label": self.label, "detail": self.detail, "children": [c.to_dict() for c in self.children]}

    def _repr_html_(self) -> str:
        return (
            f'<div style="font-family: monospace; white-space: pre-wrap">{self._render_html(depth=0)}</div>'
        )

    def _render_lines(self, indent: str) -> Iterator[str]:
        yield indent + escape_unprintable(f"{self.label}: {self.detail}" if self.detail else self.label)
        for child in self.children:
            yield from child._render_lines(indent + "  ")

    def _render_html(self, depth: int) -> str:
        from html import escape

        line = (
            f"<b>{escape(escape_unprintable(self.label))}</b>"
            + f": {escape(escape_unprintable(self.detail))}" * bool(self.detail)
        )
        if not self.children:
            return f"<div>{line}</div>"
        descendants = "".join(child._render_html(depth + 1) for child in self.children)
        return (
            f"<details{' open' * (depth < 2)}><summary>{line}</summary>"
            f'<div style="margin-left: 2em">{descendants}</div></details>'
        )


def escape_unprintable(text: str) -> str:
    """Return `text` as one line, with non-printable characters escaped."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_byte_size(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count} bytes"
