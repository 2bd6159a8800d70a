"""Writing to the cache, which processes share concurrently and may be killed while modifying."""

import contextlib
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from bridge.errors import SetupError


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create the cache subdirectory `directory` and hold its exclusive inter-process lock."""
    import filelock

    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(directory / ".lock")
        try:
            acquired_lock = lock.acquire(timeout=10)
        except filelock.Timeout:
            print_notice(f"waiting for another process to release the lock on {directory}")
            acquired_lock = lock.acquire()
        with acquired_lock:
            yield
    except OSError as error:
        raise SetupError(
            f"cannot write to {directory}: {error}. "
            "Set TORCHBRIDGE_CACHE to a writable directory with 1 GB free."
        ) from error


@contextlib.contextmanager
def reserve_temporary_file(file: Path) -> Iterator[Path]:
    """Yield a temporary path for writing `file`, and delete it on exit. Requires `lock_directory`."""
    # The name is fixed, so that the next attempt removes the file that a killed process left.
    temporary_file = file.with_name(f"{file.name}.part")
    try:
        yield temporary_file
    finally:
        temporary_file.unlink(missing_ok=True)


def commit_file(temporary_file: Path, file: Path) -> None:
    """Sync `temporary_file` to disk and rename it to `file`, so that a power loss leaves no partial file."""
    with temporary_file.open("rb+") as stream:
        os.fsync(stream.fileno())
    temporary_file.replace(file)


def matches_entry(file: Path, entry: zipfile.ZipInfo, verify_checksum: bool = False) -> bool:
    """Return whether `file` has the size of the jar's `entry` and, if `verify_checksum`, its CRC-32."""
    if not file.is_file() or file.stat().st_size != entry.file_size:
        return False
    if not verify_checksum:
        return True
    checksum = 0
    with file.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum == entry.CRC


def print_notice(text: str) -> None:
    print(f"torchbridge: {redact_password(text)}", file=sys.stderr, flush=True)


def redact_password(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
