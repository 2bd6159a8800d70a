"""Populating the jar cache from local copies or a Maven repository. Safe across concurrent processes."""

import contextlib
import functools
import logging
import os
import shutil
from collections.abc import Callable, Mapping
from http import HTTPStatus
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn
from urllib3.util import Retry

from bridge.errors import SetupError
from bridge.runtime.cache import (
    commit_file,
    lock_directory,
    print_notice,
    redact_password,
    reserve_temporary_file,
)
from bridge.runtime.jar_manifest import Artifact
from bridge.runtime.settings import Settings

_logger = logging.getLogger(__name__)

# urllib3 retries a request that gets no response or an error status. This module retries a corrupt body.
_RETRY = Retry(
    total=4,
    # A DNS or certificate failure rarely recovers within seconds.
    connect=2,
    other=0,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=0.5,
    backoff_jitter=0.25,
    retry_after_max=60,
    raise_on_status=False,
)
_BODY_ATTEMPTS = 3
_TIMEOUT_SECONDS = (15, 120)  # Connect and read timeouts. A mirror may first fetch the entire jar.
_OFFLINE_HINT = (
    "To work offline, run `torchbridge fetch --to DIRECTORY` on a connected machine, copy the directory "
    "here and set TORCHBRIDGE_JARS to it. TORCHBRIDGE_MIRROR selects another Maven repository."
)

Verifier = Callable[[Path, Artifact], bool]


def install_artifacts(files: Mapping[Artifact, Path], settings: Settings, verify: Verifier) -> None:
    """Atomically install each artifact of `files` at its path, after `verify` accepts its content."""
    with lock_directory(next(iter(files.values())).parent):
        missing = {
            artifact: file
            for artifact, file in files.items()
            if not verify(file, artifact) and not _copy_local_artifact(artifact, file, settings, verify)
        }
        if missing:
            _download_artifacts(missing, settings, verify)


def format_megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"


def _install_artifact(
    artifact: Artifact, file: Path, write: Callable[[Path], object], verify: Verifier
) -> bool:
    with reserve_temporary_file(file) as temporary_file:
        write(temporary_file)
        if is_valid := verify(temporary_file, artifact):
            commit_file(temporary_file, file)
        return is_valid


def _copy_local_artifact(artifact: Artifact, file: Path, settings: Settings, verify: Verifier) -> bool:
    sources = [Path(os.path.expanduser("~/.m2/repository"), artifact.path)]  # noqa: PTH111 (no home is fine)
    if settings.jars:
        sources[:0] = [settings.jars / artifact.name, settings.jars / artifact.path]
    for source in sources:
        if not os.access(source, os.R_OK):
            continue
        if _install_artifact(artifact, file, functools.partial(shutil.copyfile, source), verify):
            _logger.info("copied %s to %s", source, file)
            return True
        print_notice(f"ignoring {source}: its SHA-256 does not match the pinned checksum")
    return False


def _download_artifacts(files: Mapping[Artifact, Path], settings: Settings, verify: Verifier) -> None:
    names = ", ".join(artifact.name for artifact in files)
    if settings.offline:
        searched_directories = " or ".join(
            str(location) for location in (settings.cache, settings.jars) if location
        )
        raise SetupError(
            f"offline mode is enabled, and no valid copy of {names} is in {searched_directories}. "
            f"{_OFFLINE_HINT}"
        )
    total = sum(artifact.size for artifact in files)
    print_notice(
        f"downloading {names} ({format_megabytes(total)}) from {settings.mirror} to {settings.cache}"
    )
    for artifact, file in files.items():
        _download_artifact(artifact, file, f"{settings.mirror}/{artifact.path}", verify)


def _download_artifact(artifact: Artifact, file: Path, url: str, verify: Verifier) -> None:
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        for attempt in range(1, _BODY_ATTEMPTS + 1):
            if _install_artifact(
                artifact, file, functools.partial(_stream_to_file, session, url, artifact), verify
            ):
                _logger.info("downloaded %s (%d bytes) to %s", redact_password(url), artifact.size, file)
                return
            _logger.info("%s failed verification in attempt %d of %d", artifact.name, attempt, _BODY_ATTEMPTS)
    raise _build_error(url, "the response body does not match the pinned size and SHA-256")


def _stream_to_file(session: requests.Session, url: str, artifact: Artifact, target: Path) -> None:
    """Write the body of `url` to `target`, resuming after an interruption while each response adds data."""
    with target.open("wb") as output, _create_progress_bar() as progress:
        task = progress.add_task(artifact.name, total=artifact.size)
        while (offset := output.tell()) < artifact.size:
            with (
                _send_request(session, url, offset) as response,
                contextlib.suppress(requests.RequestException),
            ):
                if offset and response.status_code != HTTPStatus.PARTIAL_CONTENT:
                    output.seek(0)
                    output.truncate()
                for chunk in response.iter_content(1 << 16):
                    output.write(chunk)
                    progress.update(task, completed=output.tell())
                    if output.tell() > artifact.size:
                        break
                return
            if output.tell() <= offset:
                return


def _send_request(session: requests.Session, url: str, offset: int) -> requests.Response:
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
    _logger.debug("requesting %s from offset %d", redact_password(url), offset)
    try:
        response = session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS)
        response.raise_for_status()
    except OSError as error:
        # Besides its own exceptions, requests raises a bare OSError for a missing CA bundle. The cause is
        # suppressed because its message contains the URL's password.
        raise _build_error(url, _describe_root_cause(error)) from None
    return response


def _build_error(url: str, reason: str) -> SetupError:
    return SetupError(redact_password(f"cannot download {url}: {reason}. {_OFFLINE_HINT}"))


def _create_progress_bar() -> Progress:
    console = Console(stderr=True)
    return Progress(
        "{task.description}",
        BarColumn(),
        DownloadColumn(),
        TransferSpeedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    )


def _describe_root_cause(error: BaseException) -> str:
    """Return the message of the socket error that requests and urllib3 wrapped in `error`."""
    while isinstance(error, requests.ConnectionError) or type(error).__module__.startswith("urllib3"):
        if error.__context__ is None:
            break
        error = error.__context__
    return str(error)
