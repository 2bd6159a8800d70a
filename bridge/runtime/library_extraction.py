"""Extracting libtorch and its dependencies from the jars.

JavaCPP's own extraction writes in place, and loads `libtorch` before it has checked `libtorch_cpu`. After a
concurrent or interrupted extraction, the next start then crashes with SIGBUS.
"""

import logging
import re
import shutil
import zipfile
from pathlib import Path

from bridge.runtime import jar_manifest, jars
from bridge.runtime.cache import commit_file, lock_directory, matches_entry, reserve_temporary_file
from bridge.runtime.settings import Settings

_logger = logging.getLogger(__name__)

# libtorch's libraries on all platforms, in dependency order.
_LOAD_ORDER = (
    *("jnijavacpp", "gcc_s", "quadmath", "gfortran", "openblas", "gomp", "iomp5", "uv"),
    *("c10", "torch_cpu", "torch", "jnitorch"),
)
# The version precedes the extension on macOS, and follows it on Linux.
_LIBRARY_PATTERN = re.compile(r"org/bytedeco/\w+/[\w-]+/(?:lib)?(\w+)([.\d]*)\.(?:so|dylib|dll)([.\d]*)")


def extract_libraries(settings: Settings, *, verify_checksums: bool = False) -> dict[str, Path]:
    """Extract the libraries, and return their paths in load order by JavaCPP name, such as `gomp@.1`.

    A file of the wrong size is extracted again, and with `verify_checksums` so is one with the wrong CRC-32.
    """
    platform = jar_manifest.get_current_platform()
    directory = settings.cache / "libraries" / f"{jar_manifest.PRESETS}-{platform}"
    files = {}
    for jar in jars.get_classpath(settings=settings):
        if jar.stem.endswith(platform):
            with zipfile.ZipFile(jar) as archive:
                for name, entry in _find_required_entries(archive).items():
                    files[name] = _extract_entry(archive, entry, directory, verify_checksums)
    return dict(sorted(files.items(), key=lambda item: _LOAD_ORDER.index(item[0].partition("@")[0])))


def _find_required_entries(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    entries = {}
    for entry in archive.infolist():
        if (match := _LIBRARY_PATTERN.fullmatch(entry.filename)) and match[1] in _LOAD_ORDER:
            entries[f"{match[1]}@{match[2]}{match[3]}".removesuffix("@")] = entry
    # The macOS jars have one library twice, with and without its version.
    return {
        name: entry
        for name, entry in entries.items()
        if not any(other.startswith(f"{name}@") for other in entries)
    }


def _extract_entry(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, directory: Path, verify_checksum: bool
) -> Path:
    file = directory / entry.filename.rpartition("/")[2]
    if not matches_entry(file, entry, verify_checksum):
        with lock_directory(directory), reserve_temporary_file(file) as temporary_file:
            if not matches_entry(file, entry, verify_checksum):
                with archive.open(entry) as source, temporary_file.open("wb") as target:
                    shutil.copyfileobj(source, target, 1 << 20)
                commit_file(temporary_file, file)
                _logger.info("extracted %s", file)
    return file
