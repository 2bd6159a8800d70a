"""The lock file: the jars of each version of the presets, with their sizes and SHA-256 checksums."""

import functools
import json
import platform
from pathlib import Path
from typing import Any, NamedTuple

from bridge.errors import BridgeValueError, SetupError

LOCK_FILE = Path(__file__).with_name("jars.lock.json")
# The only version that may run inside a Python process.
PRESETS = "2.10.0-1.5.13"

_SYSTEMS = {"darwin": "macosx"}
_ARCHITECTURES = {"amd64": "x86_64", "aarch64": "arm64"}


class Artifact(NamedTuple):
    path: str
    """The path relative to the root of a Maven repository."""
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


def normalize_architecture(name: str) -> str:
    """Return JavaCPP's name for the CPU architecture that Python or Java reports as `name`."""
    return _ARCHITECTURES.get(name.lower(), name.lower())


def get_current_platform() -> str:
    system = platform.system().lower()
    return f"{_SYSTEMS.get(system, system)}-{normalize_architecture(platform.machine())}"


def list_versions() -> list[str]:
    """Return the pinned versions of the presets, starting with `PRESETS`."""
    return list(_read_manifest()["presets"])


def list_platforms() -> list[str]:
    return list(_read_manifest()["presets"][PRESETS])


def resolve_version(version: str) -> str:
    """Return the pinned version for `version`, whose JavaCPP suffix is optional: 2.1.2 is 2.1.2-1.5.10."""
    for known in list_versions():
        if version in (known, known.partition("-")[0]):
            return known
    raise BridgeValueError(
        f"invalid presets version {version!r}: expected one of {', '.join(list_versions())}"
    )


def get_presets_artifacts(version: str = PRESETS, platform_name: str | None = None) -> list[Artifact]:
    by_platform = _read_manifest()["presets"][resolve_version(version)]
    platform_name = platform_name or get_current_platform()
    if platform_name not in by_platform:
        raise SetupError(
            f"the PyTorch presets {version} are not pinned for {platform_name}, "
            f"only for {', '.join(by_platform)}"
        )
    return [_get_artifact(path) for path in by_platform[platform_name]]


def get_compiler_artifact() -> Artifact:
    return _get_artifact(_read_manifest()["compiler"])


def _get_artifact(path: str) -> Artifact:
    return Artifact(path, **_read_manifest()["jars"][path])


@functools.cache
def _read_manifest() -> Any:
    return json.loads(LOCK_FILE.read_bytes())
