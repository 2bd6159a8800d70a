"""`torchbridge fetch`: populate the jar cache for offline use."""

import shutil
from pathlib import Path

import click

from bridge.cli.output import json_option, show_json, show_text
from bridge.errors import BridgeOSError
from bridge.formats.atomic_write import write_atomically
from bridge.runtime import jar_manifest, jars, library_extraction
from bridge.runtime.settings import Settings


@click.command("fetch")
@click.option(
    "--presets",
    "versions",
    metavar="VERSION",
    multiple=True,
    default=[jar_manifest.PRESETS],
    help=f"One of {', '.join(jar_manifest.list_versions())}. The first is the default. May be repeated.",
)
@click.option(
    "--platform",
    "platforms",
    type=click.Choice(jar_manifest.list_platforms()),
    multiple=True,
    help="The target platform, by default the current one. May be repeated.",
)
@click.option(
    "--to",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also copy the jars to this directory, for TORCHBRIDGE_JARS on another machine.",
)
@json_option
def run_command(
    versions: tuple[str, ...], platforms: tuple[str, ...], output_directory: Path | None, as_json: bool
) -> None:
    """Populate the jar cache for offline use, and print each jar's path.

    Cached jars are verified against their SHA-256 checksums, and replaced if they are corrupt.
    """
    requested = [
        artifact
        for version in versions
        for platform in platforms or [jar_manifest.get_current_platform()]
        for artifact in jar_manifest.get_presets_artifacts(version, platform)
    ]
    artifacts = list(dict.fromkeys([*requested, jar_manifest.get_compiler_artifact()]))
    settings = Settings.resolve()
    files = jars.fetch_artifacts(artifacts, settings, rehash=True)
    if not platforms and jar_manifest.PRESETS in map(jar_manifest.resolve_version, versions):
        # Extract now, so that the cache can be read-only afterwards.
        library_extraction.extract_libraries(settings, verify_checksums=True)
    if output_directory:
        files = _copy_jars(files, output_directory.absolute())
    if as_json:
        entries = [
            {"path": str(file), "size": artifact.size, "sha256": artifact.sha256}
            for file, artifact in zip(files, artifacts, strict=True)
        ]
        show_json({"jars": entries})
    else:
        show_text("\n".join(map(str, files)))


def _copy_jars(files: list[Path], output_directory: Path) -> list[Path]:
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BridgeOSError(f"cannot copy the jars to {output_directory}: {error}") from error
    for file in files:
        # Atomic, because the existing file may be the only other copy.
        with write_atomically(output_directory / file.name) as temporary_file:
            shutil.copyfile(file, temporary_file)
    return [output_directory / file.name for file in files]
