"""Temporary directories, which may contain a model and are removed later if their process is killed."""

import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = ".torchbridge-"
_CONTENT = "content"
_open_directories: set[Path] = set()


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield an empty directory under `parent`, by default the system's temporary directory.

    It is locked while in use, so `remove_abandoned_directories` can tell when its owner has died.
    """
    if parent is None:
        _remove_abandoned_once()
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as name, ExitStack() as stack:
        root = Path(name)
        _open_directories.add(root)
        stack.callback(_open_directories.discard, root)
        _try_lock(root, stack)
        # Created after the lock is taken, because only a directory that has it can count as abandoned.
        (root / _CONTENT).mkdir()
        yield root / _CONTENT


def remove_abandoned_directories(parent: Path | None = None) -> None:
    """Delete the directories that killed processes of this user left under `parent`."""
    with suppress(OSError):
        for content in list(Path(parent or tempfile.gettempdir()).glob(f"{_PREFIX}*/{_CONTENT}")):
            if _is_abandoned(content.parent):
                shutil.rmtree(content.parent, ignore_errors=True)


def remove_open_directories() -> None:
    """Delete the directories that this process is using, before it exits without unwinding."""
    for root in list(_open_directories):
        shutil.rmtree(root, ignore_errors=True)


@functools.cache
def _remove_abandoned_once() -> None:
    remove_abandoned_directories()


def _is_abandoned(root: Path) -> bool:
    # On NFS a process does not conflict with its own lock.
    if root in _open_directories:
        return False
    with suppress(OSError), ExitStack() as stack:
        is_owned = not root.is_symlink() and (os.name != "posix" or root.stat().st_uid == os.geteuid())
        return is_owned and _try_lock(root, stack)
    return False


def _try_lock(root: Path, stack: ExitStack) -> bool:
    """Try to lock `root` until `stack` closes or the process exits, and return whether that succeeded."""
    import filelock

    lock = filelock.FileLock(root / "lock")
    with suppress(OSError, NotImplementedError):
        stack.enter_context(lock.acquire(blocking=False))
    return lock.is_locked
