"""The class-data archive, which avoids parsing and verifying the presets' classes at every start."""

import contextlib
import logging
import os
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

from bridge.errors import SetupError
from bridge.runtime.cache import commit_file, lock_directory, reserve_temporary_file
from bridge.runtime.java_discovery import Java, run_java
from bridge.runtime.settings import Settings

_logger = logging.getLogger(__name__)

# There is one archive of about 30 MB per virtual environment and Java installation.
_MAX_ARCHIVE_COUNT = 6
# A failure may be transient, such as SIGINT or a full disk.
_RETRY_SECONDS = 24 * 3600


class ClassArchive:
    """The archive for one Java installation and classpath. It is optional, so failures are ignored."""

    def __init__(self, java: Java, classpath: Sequence[Path], settings: Settings) -> None:
        self._java = java
        self._classpath = os.pathsep.join(map(str, classpath))
        # The JVM ignores an archive once any of these files has changed.
        identity = [(str(file), file.stat().st_mtime) for file in (java.library, *classpath)]
        self._file = settings.cache / "classes" / f"{zlib.crc32(ascii(identity).encode()):08x}.jsa"
        self._class_list = self._file.with_suffix(f".{os.getpid()}.txt")

    def get_jvm_options(self) -> list[str]:
        """Return JVM options that use the archive or, if there is none, record the class list for `build`."""
        # JPype disables class-data sharing for a non-ASCII classpath.
        if not self._classpath.isascii():
            return []
        with contextlib.suppress(OSError):
            if self._file.exists():
                status = self._file.stat()
                if status.st_size:
                    return [f"-XX:SharedArchiveFile={self._file}"]
                if time.time() - status.st_mtime < _RETRY_SECONDS:
                    return []
                self._file.unlink()
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._class_list.touch()
            return [f"-XX:DumpLoadedClassList={self._class_list}"]
        return []

    def build(self) -> None:
        """Write the archive if this JVM has recorded a class list. This takes a few seconds, once."""
        with contextlib.suppress(OSError, SetupError):
            if not self._class_list.exists():
                return
            with lock_directory(self._file.parent):
                if not self._file.exists():
                    self._dump_archive()
                    self._prune_archives()
                # Includes the class lists of killed processes.
                for class_list in self._file.parent.glob(f"{self._file.stem}.*.txt"):
                    class_list.unlink()

    def _dump_archive(self) -> None:
        _logger.info("writing class-data archive %s", self._file)
        with reserve_temporary_file(self._file) as temporary_file:
            completed = run_java(
                self._java,
                "-Xshare:dump",
                # JPype passes this option, and the archived module graph is valid only if both JVMs have it.
                "--enable-native-access=ALL-UNNAMED",
                f"-XX:SharedClassListFile={self._class_list}",
                f"-XX:SharedArchiveFile={temporary_file}",
                f"-Djava.class.path={self._classpath}",
            )
            if completed.returncode == 0:
                temporary_file.chmod(0o644)  # Windows cannot delete the JVM's read-only output.
                commit_file(temporary_file, self._file)
            else:
                # An empty archive suppresses further attempts for `_RETRY_SECONDS`.
                self._file.touch()
                _logger.debug("class-data archive was not created: %s", completed.stdout.strip())

    def _prune_archives(self) -> None:
        newest_first = sorted(self._file.parent.glob("*.jsa"), key=os.path.getmtime, reverse=True)
        for stale in newest_first[_MAX_ARCHIVE_COUNT:]:
            stale.unlink()
