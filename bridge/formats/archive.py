"""The zip container that TorchScript, checkpoints and exports share."""

import io
import os
import shutil
import struct
import zipfile
from collections.abc import Collection, Iterator
from typing import IO, Any, Self, cast

from bridge.errors import LimitError
from bridge.formats.files import FilePath, build_damage_error, open_file, report_parse_errors
from bridge.formats.limits import MAX_NAME_LENGTH, MAX_UNPACKED_BYTES
from bridge.formats.pickles import StorageReference, read_pickle
from bridge.formats.zips import Window, get_entry_name, open_zip, split_archives

LOCAL_HEADER_BYTES = 30
_CHUNK_BYTES = 2**20
_MAX_VERIFIER_THREADS = 4
_ENCRYPTED = 1
_DOS_DIRECTORY = 0x10


class Archive:
    """A zip archive whose records are named relative to its root directory."""

    def __init__(self, path: FilePath, file: IO[bytes] | None = None) -> None:
        self.path = path
        self._file = file or open_file(path)
        self._unpacked_bytes = 0
        try:
            with report_parse_errors(path):
                self._zip = open_zip(self._file, path)
        except BaseException:
            self._file.close()
            raise
        self.entries = self._zip.infolist()
        for entry in self.entries:
            entry.filename = get_entry_name(entry)
        # Like libtorch, use the first entry's directory as the root.
        directory, slash, _ = self.entries[0].filename.partition("/") if self.entries else ("", "", "")
        self.root = directory + slash if slash else ""
        self._records = {
            entry.filename.removeprefix(self.root): entry
            for entry in self.entries
            if entry.filename.startswith(self.root) and not entry.filename.endswith("/")
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __contains__(self, name: str) -> bool:
        return name in self._records

    def list_records(self, prefix: str = "", suffix: str = "") -> list[str]:
        return [name for name in self._records if name.startswith(prefix) and name.endswith(suffix)]

    def get_size(self, name: str) -> int:
        return self._get_entry(name).file_size

    def open(self, name: str) -> IO[bytes]:
        """Open the record `name` as a stream that raises BadZipFile at its end on a CRC-32 mismatch."""
        return self._open_entry(self._get_entry(name))

    def verify_records(self, skipped: Collection[str] = ()) -> None:
        """Raise ModelFileError if any record, except those named in `skipped`, is damaged."""
        entries = [entry for entry in self.entries if entry.filename.removeprefix(self.root) not in skipped]
        large_entries = [entry for entry in entries if entry.file_size >= _CHUNK_BYTES]
        for entry in entries:
            if entry.file_size < _CHUNK_BYTES:
                self.verify_entry(entry)
        if large_entries:
            from concurrent.futures import ThreadPoolExecutor  # It is slow to import.

            # zlib releases the GIL, and zipfile locks the file for each read.
            with ThreadPoolExecutor(min(_MAX_VERIFIER_THREADS, os.process_cpu_count() or 1)) as executor:
                list(executor.map(self.verify_entry, large_entries))

    def verify_entry(self, entry: zipfile.ZipInfo) -> None:
        """Check the headers, length and CRC-32 of `entry`, in constant memory."""
        self._check_entry(entry)
        with report_parse_errors(self.path), self._open_entry(entry) as record:
            if entry.compress_type == zipfile.ZIP_STORED and not self.has_checksum(entry):
                return
            size = _drain_stream(record)
        if size != entry.file_size:
            raise build_damage_error(
                self.path, f"{entry.filename!r} has {size:,} bytes, not {entry.file_size:,}"
            )

    @staticmethod
    def has_checksum(entry: zipfile.ZipInfo) -> bool:
        """Return whether `entry` has a CRC-32.

        torch writes 0 after `set_crc32_options(False)` or in `skip_data()`.
        """
        return bool(getattr(entry, "CRC", 0)) or not entry.file_size

    def is_written_by_libtorch(self) -> bool:
        """Return whether every "version made by" field is 0. Other zip writers set that field."""
        return not any(entry.create_version for entry in self.entries)

    def _open_entry(self, entry: zipfile.ZipInfo) -> IO[bytes]:
        if getattr(entry, "CRC", None) == 0:
            # zipfile skips verification if the attribute is absent.
            del entry.CRC
        return self._zip.open(entry)

    def open_nested(self, name: str) -> Archive:
        """Open the archive stored in the record `name`. It is valid while this archive is open."""
        start = self.get_offset(name)
        # zipfile seeks backwards in a record by reading it again from its start.
        file = (
            self.open(name)
            if start is None
            else io.BufferedReader(Window(self._file, start, self.get_size(name)))
        )
        return Archive(self.path, file)

    def _open_for_parsing(self, name: str) -> IO[bytes]:
        """Open the record `name` for parsing, and count its size towards MAX_UNPACKED_BYTES."""
        size = self.get_size(name)
        self._unpacked_bytes += size
        if self._unpacked_bytes > MAX_UNPACKED_BYTES:
            raise LimitError(
                f"{self.path} exceeds the limit of {MAX_UNPACKED_BYTES >> 20} MiB of uncompressed data, "
                f"excluding weights: {name!r} has {size:,} bytes"
            )
        return io.BufferedReader(cast(io.RawIOBase, self.open(name)), min(size + 1, _CHUNK_BYTES))

    def read(self, name: str) -> bytes:
        # A single read() would keep three copies of a compressed record in memory.
        content = io.BytesIO()
        with report_parse_errors(self.path), self._open_for_parsing(name) as record:
            shutil.copyfileobj(record, content, _CHUNK_BYTES)
        return content.getvalue()

    def read_text(self, name: str) -> str:
        return self.read(name).decode(errors="surrogateescape")

    def unpickle(
        self, name: str, storages: dict[str, StorageReference] | None = None, *, full_strings: bool = False
    ) -> Any:
        """Parse the pickle `name`, and check that the records of its storages are complete."""
        storages = {} if storages is None else storages
        directory = name.removesuffix(".pkl")

        def get_storage_size(key: str) -> int:
            return self.get_size(f"{directory}/{key}")

        with report_parse_errors(self.path), self._open_for_parsing(name) as record:
            value = read_pickle(
                record, storages, full_strings=full_strings, get_storage_size=get_storage_size
            )
            _drain_stream(record)  # The CRC-32 is checked at the end.
        for key, storage in storages.items() if directory in ("data", "constants") else ():
            if storage.device != "meta" and (size := get_storage_size(key)) < storage.byte_count:
                reason = f"the record '{directory}/{key}' has {size:,} bytes, not {storage.byte_count:,}"
                raise build_damage_error(self.path, reason)
        return value

    def read_marker(self, name: str) -> str | None:
        """Return the text of the one-word record `name`, such as a version, or None if it is absent."""
        if name not in self:
            return None
        if self.get_size(name) > MAX_NAME_LENGTH:
            raise build_damage_error(
                self.path, f"{name!r} has {self.get_size(name):,} bytes; expected one word"
            )
        return self.read_text(name).strip()

    def read_version(self) -> str | None:
        return self.read_marker(".data/version") or self.read_marker("version")

    def is_big_endian(self) -> bool:
        return self.read_marker("byteorder") == "big"

    def get_offset(self, name: str) -> int | None:
        """Return the file offset of the data of the record `name`, or None if it is compressed."""
        entry = self._get_entry(name)
        if entry.compress_type != zipfile.ZIP_STORED:
            return None
        self._file.seek(entry.header_offset)
        name_bytes, extra_bytes = struct.unpack("<26xHH", self._file.read(LOCAL_HEADER_BYTES))
        return int(entry.header_offset + LOCAL_HEADER_BYTES + name_bytes + extra_bytes)

    def _get_entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self._records:
            raise build_damage_error(self.path, f"missing record {name!r}")
        self._check_entry(self._records[name])
        return self._records[name]

    def _check_entry(self, entry: zipfile.ZipInfo) -> None:
        name = entry.filename.removeprefix(self.root)
        if entry.flag_bits & _ENCRYPTED or entry.compress_type not in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        ):
            raise build_damage_error(
                self.path, f"{name!r} is encrypted or uses an unsupported compression method"
            )
        if not 0 <= entry.header_offset < self._zip.start_dir:
            raise build_damage_error(self.path, f"{name!r} has an offset outside the file")
        if entry.volume > 1:
            raise build_damage_error(self.path, f"{name!r} is on disk {entry.volume} of a split archive")
        if entry.compress_type == zipfile.ZIP_STORED and entry.compress_size != entry.file_size:
            raise build_damage_error(
                self.path, f"{name!r} has {entry.compress_size:,} bytes, not {entry.file_size:,}"
            )
        # libtorch would return uninitialized memory for it.
        if entry.file_size and entry.external_attr & _DOS_DIRECTORY:
            raise build_damage_error(self.path, f"{name!r} has data but is marked as a directory")


def iterate_archives(path: FilePath) -> Iterator[Archive]:
    """Yield each of the archives that are concatenated in the file at `path`."""
    with open_file(path) as file:
        with report_parse_errors(path):
            directories = split_archives(file, path)
        for directory in directories:
            window = Window(file, directory.archive_start, directory.archive_end - directory.archive_start)
            yield Archive(path, io.BufferedReader(window))


def _drain_stream(stream: IO[bytes]) -> int:
    """Read `stream` to its end, and return the number of bytes."""
    return sum(map(len, iter(lambda: stream.read(_CHUNK_BYTES), b"")))
