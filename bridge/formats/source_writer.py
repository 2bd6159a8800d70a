"""Generation of TorchScript source: string literals and indented blocks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_INDENT = "  "


def quote(text: str) -> str:
    """Return `text` as a TorchScript string literal. Surrogate escapes become their original bytes."""
    # TorchScript's only escape for an arbitrary byte is the octal one.
    characters = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
        for byte in text.encode(errors="surrogateescape")
    )
    return f'"{"".join(characters)}"'


class SourceWriter:
    """A buffer of source lines, whose indentation starts at `depth` levels."""

    def __init__(self, depth: int = 0) -> None:
        self._lines: list[str] = []
        self._depth = depth

    @property
    def line_count(self) -> int:
        return len(self._lines)

    def write_line(self, statement: str) -> None:
        self._lines.append(_INDENT * self._depth + statement)

    def write_lines(self, statements: Iterable[str]) -> None:
        for statement in statements:
            self.write_line(statement)

    def insert_line(self, index: int, statement: str) -> None:
        """Insert `statement` before the line at `index`, at the current indentation."""
        self._lines.insert(index, _INDENT * self._depth + statement)

    def append_to_line(self, index: int, statement: str) -> None:
        """Add `statement` after the line at `index`, in the same block. No line index changes."""
        line = self._lines[index]
        self._lines[index] += f"\n{line.removesuffix(line.lstrip())}{statement}"

    @contextmanager
    def open_block(self, header: str) -> Iterator[None]:
        """Write `header` and a colon, and indent the lines written in the context, or `pass` if none are."""
        self.write_line(f"{header}:")
        self._depth += 1
        start = len(self._lines)
        yield
        if len(self._lines) == start:
            self.write_line("pass")
        self._depth -= 1

    def to_source(self) -> str:
        """Return the lines, each terminated by a newline."""
        return "".join(f"{line}\n" for line in self._lines)


def format_block(header: str, statements: Iterable[str]) -> str:
    """Return the source of one block, such as `format_block("def f(x: int) -> int", ["return x"])`."""
    writer = SourceWriter()
    with writer.open_block(header):
        writer.write_lines(statements)
    return writer.to_source()
