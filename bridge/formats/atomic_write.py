"""Atomic file replacement."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bridge.errors import BridgeError, BridgeOSError, MissingFileError
from bridge.formats.temporary import create_temporary_directory, remove_abandoned_directories


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write, and move that file to `path` if the block succeeds.

    The temporary file has the target's name and is in a hidden sibling directory.
    """
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            raise BridgeOSError(f"cannot write {path}: not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise BridgeOSError(f"cannot write {path}: the file is read-only")
        if not target.parent.is_dir():
            raise MissingFileError(f"cannot write {path}: the directory {target.parent} does not exist")
        remove_abandoned_directories(target.parent)
        with create_temporary_directory(target.parent) as directory:
            temporary_path = directory / target.name
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
    except BridgeError:
        raise
    except OSError as error:
        raise BridgeOSError(f"cannot write {path}: {error.strerror or error}") from error
