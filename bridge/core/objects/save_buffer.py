"""A write target for libtorch, which aborts the process if a write fails: its writer's destructor throws.

The presets can write a module only to a path. A pipe does not work, because libtorch seeks past each empty
tensor.
"""

import contextlib
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from bridge.formats.files import open_memory_file

_BLOCK_BYTES = 2**20


@contextlib.contextmanager
def open_save_buffer(temporary_path: Path, estimate_bytes: Callable[[], int]) -> Iterator[Path]:
    """Yield a path for libtorch to write, and then move its content to `temporary_path`.

    The path is an in-memory file if the system has them, so a full disk cannot fail the write. Otherwise it
    is a file with preallocated space.

    Args:
        temporary_path: The destination, in a directory that no one else uses.
        estimate_bytes: Returns an upper bound on the size of the content.
    """
    # libtorch records the file's stem inside it.
    output_path = temporary_path.with_name(
        "model.part" if temporary_path.name.lower() != "model.part" else "model.pt"
    )
    descriptor = open_memory_file()
    if descriptor is None:
        _preallocate_file(output_path, estimate_bytes())
        yield output_path
        # libtorch ignores a failure of its last write, the zip central directory.
        if not zipfile.is_zipfile(output_path):
            raise OSError("incomplete archive: no space left on device")
        output_path.replace(temporary_path)
        return
    with os.fdopen(descriptor, "rb") as memory:
        yield _create_symlink(output_path, Path(f"/dev/fd/{descriptor}"))
        with temporary_path.open("wb") as file:
            shutil.copyfileobj(memory, file, _BLOCK_BYTES)


def _preallocate_file(path: Path, size: int) -> None:
    """Write `size` bytes to `path`, to raise OSError now if the space is not available.

    Only a real write is subject to quotas and file size limits. Random bytes defeat compression.
    """
    block = os.urandom(min(size, _BLOCK_BYTES))
    with path.open("wb") as file:
        for start in range(0, size, _BLOCK_BYTES):
            file.write(block[: size - start])


def _create_symlink(link: Path, target: Path) -> Path:
    """Create the symbolic link `link` to `target` and return it, or return `target` if that fails."""
    with contextlib.suppress(OSError):  # Not every file system supports symbolic links.
        link.symlink_to(target)
        return link
    return target
