"""Resolution of a model source (path, bytes or binary file) to a path."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO, TextIOBase
from pathlib import Path
from typing import BinaryIO

from bridge.errors import BridgeError, BridgeOSError, BridgeTypeError
from bridge.formats.temporary import create_temporary_directory

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO


@contextmanager
def resolve_source(source: Source) -> Iterator[tuple[Path, str]]:
    """Yield a path for `source` and its display name. The presets load only from a path."""
    if isinstance(source, str | os.PathLike):
        yield Path(source), os.fspath(source)
        return
    stream = BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
    if isinstance(stream, TextIOBase) or not hasattr(stream, "read"):
        raise BridgeTypeError(
            f"invalid source {type(source).__name__}: expected a path, bytes or a file opened with 'rb'"
        )
    display_name = str(getattr(source, "name", "the data"))
    with create_temporary_directory() as directory:
        path = Path(directory, "model")
        try:
            with path.open("wb") as file:
                shutil.copyfileobj(stream, file)
        except OSError as error:
            raise BridgeOSError(
                f"cannot copy {display_name} to {tempfile.gettempdir()}: {error.strerror or error}. "
                "Pass a path instead, or set TMPDIR to a directory with free space."
            ) from error
        try:
            yield path, display_name
        except BridgeError as error:
            if str(path) in str(error):
                error.args = (str(error).replace(str(path), display_name),)
            raise
