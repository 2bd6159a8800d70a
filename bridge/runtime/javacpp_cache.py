"""Repairing the directories into which JavaCPP extracts native libraries.

JavaCPP writes each library in place, so a killed process leaves a truncated file. It checks a file's size
only when it loads that file by name. The dynamic linker may map it earlier, as a dependency, and get SIGBUS.
"""

import contextlib
import sys
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from bridge.errors import SetupError
from bridge.runtime.cache import matches_entry

# Subdirectories of the torchbridge cache.
PLAIN_JAVA_DIRECTORY = "javacpp"
IN_PROCESS_DIRECTORY = "loader"
# Marks that one classpath's libraries have all been extracted.
MARKER_SUFFIX = ".complete"


def find_damaged_files(
    directory: Path, jars: Sequence[Path], *, verify_checksums: bool = False
) -> list[Path]:
    """Return the files in the JavaCPP cache `directory` that differ from their entries in `jars`."""
    damaged = []
    for jar in jars:
        if (root := directory / jar.name).is_dir() and zipfile.is_zipfile(jar):
            with zipfile.ZipFile(jar) as archive:
                entries = {root / entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
            damaged += [
                file
                for file in root.rglob("*")
                if file in entries
                and not file.is_symlink()
                and not matches_entry(file, entries[file], verify_checksums)
            ]
    return damaged


def remove_damaged_files(
    directory: Path, jars: Sequence[Path], *, verify_checksums: bool = False
) -> list[Path]:
    """Delete and return the files that `find_damaged_files` reports. JavaCPP extracts them again."""
    if not find_damaged_files(directory, jars, verify_checksums=verify_checksums):
        return []
    try:
        with _acquire_javacpp_lock(directory):
            damaged = find_damaged_files(directory, jars, verify_checksums=verify_checksums)
            for file in [*directory.glob(f"*{MARKER_SUFFIX}"), *damaged]:
                file.unlink()
    except OSError as error:
        raise SetupError(
            f"cannot replace a corrupt library in {directory}: {error}. Delete that directory."
        ) from error
    return damaged


@contextlib.contextmanager
def _acquire_javacpp_lock(directory: Path) -> Iterator[None]:
    """Hold JavaCPP's extraction lock on `directory`, so that no file is still being written."""
    with (directory / ".lock").open("ab") as lock_file:
        # Windows does not delete a file that is open for writing.
        if sys.platform != "win32":
            import fcntl

            fcntl.lockf(lock_file, fcntl.LOCK_EX)
        yield
