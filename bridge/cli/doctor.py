"""`torchbridge doctor`: check Java, the jars and the native libraries."""

import json
import os
import platform
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import click

from bridge.cli.output import json_option, show_json, show_text
from bridge.errors import BridgeError, SetupError
from bridge.runtime import jar_manifest, jars, javacpp_cache, library_extraction
from bridge.runtime.cache import redact_password
from bridge.runtime.download import format_megabytes
from bridge.runtime.java_discovery import find_java
from bridge.runtime.processes import run_process
from bridge.runtime.self_test import REPORT_PREFIX
from bridge.runtime.settings import Settings

_Section = dict[str, Any]


@click.command("doctor")
@json_option
def run_command(as_json: bool) -> None:
    """Check Java, the jars and the native libraries.

    Verifies every jar and extracted library, replacing any that is missing or corrupt, then loads libtorch
    in a child process and multiplies two matrices. Exits with status 1 if a check fails.
    """
    report = run_checks()
    if as_json:
        show_json(report)
    else:
        show_text(_format_report(report))
    sys.exit(0 if report["ok"] else 1)


def run_checks() -> _Section:
    """Return the report, omitting the checks whose prerequisites failed."""
    report = {"python": _describe_python(), "settings": _run_check(_check_settings)}
    if _is_successful(report):
        report |= {"java": _run_check(_check_java), "jars": _run_check(_check_jars)}
    if _is_successful(report):
        report["libtorch"] = _run_check(_check_libtorch)
    return {"ok": _is_successful(report), **report}


def _run_check(check: Callable[[], _Section]) -> _Section:
    try:
        return check()
    except BridgeError as error:
        return {"error": str(error)}


def _is_successful(report: _Section) -> bool:
    return not any("error" in section for section in report.values())


def _describe_python() -> _Section:
    return {
        "version": platform.python_version(),
        "executable": sys.executable,
        "platform": jar_manifest.get_current_platform(),
        "jpype": version("jpype1"),
        "numpy": version("numpy"),
    }


def _check_settings() -> _Section:
    variables = Settings.resolve().to_environment()
    if variables["TORCHBRIDGE_THREADS"] == "0":
        variables["TORCHBRIDGE_THREADS"] = "0 (one per core)"
    return {name: redact_password(text) for name, text in variables.items()}


def _check_java() -> _Section:
    java = find_java()
    return {
        "version": java.version,
        "home": str(java.home),
        "found_by": java.source,
        "passed_over": list(java.skipped_candidates),
    }


def _check_jars() -> _Section:
    artifacts = jar_manifest.get_presets_artifacts()
    settings = Settings.resolve()
    files = jars.fetch_artifacts(artifacts, settings, rehash=True)
    library_extraction.extract_libraries(settings, verify_checksums=True)
    cached_jars = sorted(files[0].parent.glob("*.jar"))
    removed = [
        str(file)
        for name in (javacpp_cache.PLAIN_JAVA_DIRECTORY, javacpp_cache.IN_PROCESS_DIRECTORY)
        for file in javacpp_cache.remove_damaged_files(
            settings.cache / name, cached_jars, verify_checksums=True
        )
    ]
    return {
        "presets": jar_manifest.PRESETS,
        "folder": str(files[0].parent),
        "size": format_megabytes(sum(artifact.size for artifact in artifacts)),
        "verified": [file.name for file in files],
        "damaged_files_removed": removed,
    }


def _check_libtorch() -> _Section:
    command = [sys.executable, "-P", "-m", "bridge.runtime.self_test"]
    completed = run_process(command, environment={"PYTHONPATH": os.pathsep.join(sys.path)})
    if completed.returncode != 0:
        raise SetupError(
            f"the libtorch self-test process exited with status {completed.returncode}. If a library is "
            f"corrupt, delete the cache directory.\n{completed.stdout.strip()}".strip()
        )
    section: _Section = json.loads(completed.stdout.rpartition(REPORT_PREFIX)[2].partition("\n")[0])
    return section


def _format_report(report: _Section) -> str:
    lines = []
    for title, section in report.items():
        if title == "ok":
            continue
        lines.append(f"{title}: {'FAILED' if 'error' in section else 'ok'}")
        for name, value in section.items():
            for index, item in enumerate(value if isinstance(value, list) else [value]):
                if item != "":
                    lines.append(f"  {'' if index else name:<24}{'none' if item is None else item}")
    lines.append("All checks passed." if report["ok"] else "A check failed: torchbridge cannot run models.")
    return "\n".join(lines)
