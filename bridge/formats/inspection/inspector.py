"""Building the inspection report of a file, by its format."""

import os
from pathlib import Path
from typing import Any

from bridge.errors import ModelFileError
from bridge.formats.archive import Archive, iterate_archives
from bridge.formats.checkpoints import read_checkpoint
from bridge.formats.files import FilePath, report_parse_errors
from bridge.formats.flatbuffer import Flatbuffer
from bridge.formats.identify import MODEL_KINDS, FileKind, get_hint, identify_file
from bridge.formats.inspection.modules import describe_module, describe_sequence, describe_values
from bridge.formats.inspection.obstacles import find_missing_operators, find_source_obstacles
from bridge.formats.inspection.report import InspectionReport, Obstacle
from bridge.formats.limits import MAX_INSPECTED_CHECKSUM_BYTES
from bridge.formats.operators import LIBTORCH, NEWEST_FORMAT
from bridge.formats.torchscript import count_operators, read_sources

_SAVED_VALUES = (
    FileKind.CHECKPOINT,
    FileKind.PICKLED_MODEL,
    FileKind.LEGACY_SAVE,
    FileKind.LEGACY_TAR,
    FileKind.SAFETENSORS,
)
_ZIP_KINDS = (
    FileKind.TORCHSCRIPT,
    FileKind.EXPORT,
    FileKind.CHECKPOINT,
    FileKind.PICKLED_MODEL,
    FileKind.CHECKPOINT_SHARD,
)
READABLE_KINDS = MODEL_KINDS.union(_SAVED_VALUES, _ZIP_KINDS)


def inspect_file(path: FilePath) -> InspectionReport:
    kind = identify_file(path)
    report = InspectionReport(os.fspath(path), kind.name.lower(), kind.value)
    if kind is not FileKind.DIRECTORY:
        report.file_bytes = Path(path).stat().st_size
    if kind not in MODEL_KINDS:
        report.next_step = get_hint(path, kind)
    with report_parse_errors(path):
        if kind in _SAVED_VALUES:
            checkpoint = read_checkpoint(path, kind)
            report.format_version = checkpoint.read_version
            describe_values(report, checkpoint.root)
        elif kind is FileKind.CHECKPOINT_SHARD:
            describe_sequence(report, (archive.unpickle("data.pkl") for archive in iterate_archives(path)))
        elif kind is FileKind.FLATBUFFER:
            _describe_flatbuffer(report, Flatbuffer(path))
        elif kind in MODEL_KINDS:
            with Archive(path) as archive:
                _describe_archive(report, archive, kind)
    if kind in _ZIP_KINDS:
        _verify_checksums(report, path)
    return report


def _verify_checksums(report: InspectionReport, path: FilePath) -> None:
    """Verify the smallest records first, up to a total that keeps `inspect` fast on a file of any size."""
    remaining_bytes = MAX_INSPECTED_CHECKSUM_BYTES
    try:
        for archive in iterate_archives(path):
            for entry in sorted(archive.entries, key=lambda entry: entry.file_size):
                if entry.file_size <= remaining_bytes:
                    remaining_bytes -= entry.file_size
                    archive.verify_entry(entry)
                elif archive.has_checksum(entry):
                    report.unverified_bytes += entry.file_size
    except ModelFileError as error:
        report.obstacles.append(Obstacle("damage", "It" + str(error).removeprefix(report.path)))


def _describe_archive(report: InspectionReport, archive: Archive, kind: FileKind) -> None:
    report.extra_files = {
        name.removeprefix("extra/"): archive.get_size(name) for name in archive.list_records("extra/")
    }
    if kind is FileKind.EXPORT:
        from bridge.formats.inspection.exports import describe_export  # Only exports need the translator.

        describe_export(report, archive)
        return
    report.format_version = archive.read_version()
    if int(report.format_version or 0) > NEWEST_FORMAT:
        message = (
            f"{LIBTORCH} reads formats up to version {NEWEST_FORMAT}. Save the model with an older torch."
        )
        report.obstacles.append(Obstacle("format", message))
    elif int(report.format_version or 0) < 1:
        report.obstacles.append(Obstacle("format", "It has no valid format version. Save the model again."))
    root, constants = map(archive.unpickle, ("data.pkl", "constants.pkl"))
    _describe_torchscript(report, root, list(constants), read_sources(archive))


def _describe_flatbuffer(report: InspectionReport, flatbuffer: Flatbuffer) -> None:
    report.format_version = flatbuffer.read_version()
    report.extra_files = {name: len(content) for name, content in flatbuffer.read_extra_files().items()}
    if sources := flatbuffer.read_sources():
        _describe_torchscript(report, *flatbuffer.read_values(), sources)
    else:
        describe_values(report, flatbuffer.read_values()[0])
        message = "It has mobile bytecode but no source. Save the model with torch.jit.save."
        report.obstacles.append(Obstacle("format", message))


def _describe_torchscript(
    report: InspectionReport, root: Any, constants: list[Any], sources: dict[str, str]
) -> None:
    report.code = sources
    report.operators = dict(count_operators(sources.values()).most_common())
    report.obstacles += [*find_missing_operators(report.operators, sources), *find_source_obstacles(sources)]
    describe_module(report, root, constants, sources)
