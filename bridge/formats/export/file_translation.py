"""Translation of an export file to a TorchScript file, the only format that the presets load."""

import json

from bridge.errors import UnsupportedModelError
from bridge.formats.archive import Archive
from bridge.formats.atomic_write import write_atomically
from bridge.formats.export.program import Program, UntranslatableError
from bridge.formats.export.translation import Translator
from bridge.formats.export.writer import write_torchscript
from bridge.formats.files import FilePath, report_parse_errors
from bridge.formats.torchscript import CUSTOM_USES_FILE, WRITES_FILE, read_archive_extra_files


def translate_export(source_path: FilePath, target_path: FilePath) -> None:
    """Write the export at `source_path` to `target_path` as TorchScript. On an error, write nothing."""
    with Archive(source_path) as archive, report_parse_errors(source_path):
        try:
            program = Program(archive)
            # The weights are verified as they are copied.
            archive.verify_records({name for owner, name in program.records.values() if owner is archive})
            translation = Translator(program).translate()
        except UntranslatableError as reason:
            raise UnsupportedModelError(
                f"{source_path} cannot be translated to TorchScript: {reason}."
            ) from None
        extra_files = read_archive_extra_files(archive)
        for name, content in ((WRITES_FILE, translation.writes), (CUSTOM_USES_FILE, translation.custom_uses)):
            extra_files.pop(name, None)
            if content:
                extra_files[name] = json.dumps(content).encode()
        with write_atomically(target_path) as temporary_path:
            write_torchscript(
                temporary_path, translation.source, translation.root, program.records, extra_files
            )
