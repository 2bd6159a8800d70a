"""The jar cache. A jar is returned only after its SHA-256 has matched the lock file."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from bridge.runtime import jar_manifest
from bridge.runtime.jar_manifest import PRESETS, Artifact
from bridge.runtime.settings import Settings, get_settings


def get_classpath(version: str = PRESETS, settings: Settings | None = None) -> list[Path]:
    """Return the jars of the presets `version` for this platform, fetching any that are missing."""
    return fetch_artifacts(jar_manifest.get_presets_artifacts(version), settings or get_settings())


def get_compiler_jar(settings: Settings | None = None) -> Path:
    """Return the jar of the Eclipse Java compiler, which also runs on a Java runtime without `javac`."""
    return fetch_artifacts([jar_manifest.get_compiler_artifact()], settings or get_settings())[0]


def fetch_artifacts(artifacts: Sequence[Artifact], settings: Settings, *, rehash: bool = False) -> list[Path]:
    """Return the cache paths of `artifacts`, fetching any that are missing or corrupt.

    `rehash` verifies the checksums even of files whose modification time marks them as verified.
    """
    files = {artifact: get_cache_path(artifact, settings) for artifact in artifacts}
    missing = {artifact: file for artifact, file in files.items() if not is_valid_jar(file, artifact, rehash)}
    if missing:
        from bridge.runtime.download import install_artifacts

        install_artifacts(missing, settings, lambda file, artifact: is_valid_jar(file, artifact, rehash=True))
    return list(files.values())


def get_cache_path(artifact: Artifact, settings: Settings) -> Path:
    return settings.cache / "jars" / artifact.name


def is_valid_jar(file: Path, artifact: Artifact, rehash: bool = False) -> bool:
    """Return whether `file` has the size and checksum of `artifact`.

    A verified file gets a modification time derived from its checksum. Any later write changes that time, so
    a warm start does not read 110 MB unless `rehash` is true.
    """
    # Even, for file systems with a resolution of two seconds.
    verified_mtime = 1_600_000_000 + 2 * int(artifact.sha256[:6], 16)
    try:
        status = file.stat()
        if status.st_size != artifact.size:
            return False
        if status.st_mtime == verified_mtime and not rehash:
            return True
        import hashlib

        with file.open("rb") as stream:
            is_valid = hashlib.file_digest(stream, "sha256").hexdigest() == artifact.sha256
    except OSError:
        return False
    with contextlib.suppress(OSError):  # A read-only cache still works.
        os.utime(file, (verified_mtime, verified_mtime) if is_valid else None)
    return is_valid
