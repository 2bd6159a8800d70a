"""Integrity checks that libtorch omits: the CRC-32 and length of each record."""

from contextlib import suppress

from bridge.errors import LimitError
from bridge.formats.archive import Archive
from bridge.formats.files import FilePath
from bridge.formats.identify import FileKind


def verify_file(path: FilePath, kind: FileKind) -> None:
    """Raise ModelFileError if the TorchScript file or checkpoint at `path` is damaged.

    Other kinds have no checksums, except exports, which `translate_export` verifies as it reads them.
    """
    if kind not in (FileKind.TORCHSCRIPT, FileKind.CHECKPOINT):
        return
    with Archive(path) as archive:
        archive.verify_records()
        # Parsing the pickles is slow, and only another zip writer gives a short record a valid checksum.
        if kind is FileKind.TORCHSCRIPT and not archive.is_written_by_libtorch():
            with suppress(LimitError):
                for name in ("data.pkl", "constants.pkl"):
                    archive.unpickle(name)
