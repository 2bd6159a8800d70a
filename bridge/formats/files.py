"""File access, and conversion of parse errors to ModelFileError."""

import mmap
import os
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from bridge.errors import BridgeError, BridgeOSError, LimitError, MissingFileError, ModelFileError
from bridge.formats.limits import MAX_DEPTH

FilePath = str | os.PathLike[str]
_CLOSE_ON_EXEC = 1
# The exceptions that parsing raises when data does not have the structure of its format.
_PARSE_ERRORS = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    NotImplementedError,
    StopIteration,
    SyntaxError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)


def open_file(path: FilePath) -> BinaryIO:
    file = Path(path)
    try:
        # Opening a pipe would block until it has a writer, and the readers need to seek.
        if file.exists() and not file.is_file():
            raise BridgeOSError(f"cannot read {path}: not a regular file")
        return file.open("rb")
    except BridgeError:
        raise
    except (FileNotFoundError, NotADirectoryError) as error:
        raise MissingFileError(f"there is no file {path}") from error
    except OSError as error:
        raise BridgeOSError(f"cannot read {path}: {error.strerror}") from error


def map_file(path: FilePath) -> mmap.mmap:
    with open_file(path) as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def open_memory_file() -> int | None:
    """Return the descriptor of a new in-memory file, or None if unsupported or RLIMIT_FSIZE is set."""
    if sys.platform != "linux":
        return None
    import ctypes
    import resource

    if resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY:
        return None
    # conda's Pythons have no `os.memfd_create`.
    descriptor: int = ctypes.CDLL(None).memfd_create(b"torchbridge", _CLOSE_ON_EXEC)
    return descriptor if descriptor >= 0 else None


@contextmanager
def report_parse_errors(path: FilePath) -> Iterator[None]:
    """Convert exceptions caused by malformed content to a ModelFileError or LimitError for `path`."""
    try:
        yield
    except BridgeError:
        raise
    except RecursionError as error:
        raise build_depth_error(path) from error
    except _PARSE_ERRORS as error:
        raise build_damage_error(path, f"{type(error).__name__}: {error}") from error


def build_damage_error(path: FilePath, reason: str) -> ModelFileError:
    return ModelFileError(f"{path} is damaged ({reason}). Copy or save it again.")


def build_depth_error(path: FilePath) -> LimitError:
    return LimitError(f"{path} exceeds the nesting limit of {MAX_DEPTH} levels")
