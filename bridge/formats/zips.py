"""Zip structure checks, for the cases in which `zipfile` and libtorch's reader differ."""

import io
import struct
import zipfile
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

from bridge.errors import LimitError
from bridge.formats.files import FilePath
from bridge.formats.limits import MAX_DIRECTORY_BYTES, MAX_ENTRIES

LOCAL_SIGNATURE = b"PK\3\4"
END_SIGNATURE = b"PK\5\6"
_END_BYTES, _ZIP64_END_BYTES, _CENTRAL_HEADER_BYTES = 22, 76, 46
_UTF8_FLAG = 0x800
# The offsets of the byte with that flag, in the two headers of an entry.
_LOCAL_FLAG_OFFSET, _CENTRAL_FLAG_OFFSET = 7, 9


class Directory(NamedTuple):
    """A central directory. Its offsets count from the start of the file."""

    entry_count: int
    offset: int
    size: int
    archive_start: int
    archive_end: int


def find_directory(file: IO[bytes], path: FilePath, end: int | None = None) -> Directory:
    """Locate the last central directory before the offset `end`, and check it against the limits."""
    end = file.seek(0, io.SEEK_END) if end is None else end
    tail_start = file.seek(max(0, end - 2**16 - 128))
    tail = file.read(end - tail_start)
    index = tail.rfind(END_SIGNATURE)
    if index < 0 or len(tail) - index < _END_BYTES:
        raise zipfile.BadZipFile("the central directory is missing")
    *disks, disk_count, count, size, declared_offset, comment_bytes = struct.unpack_from(
        "<4x4HIIH", tail, index
    )
    archive_end = tail_start + index + _END_BYTES + comment_bytes
    if index >= _ZIP64_END_BYTES and tail.startswith(b"PK\6\6", index - _ZIP64_END_BYTES):
        index -= _ZIP64_END_BYTES
        *disks, disk_count, count, size, declared_offset = struct.unpack_from("<16xII4Q", tail, index)
    # zipfile would build an object for each entry.
    if count > MAX_ENTRIES or size > MAX_DIRECTORY_BYTES:
        raise LimitError(
            f"{path} lists {count:,} entries in {size:,} bytes; "
            f"the limits are {MAX_ENTRIES:,} entries and {MAX_DIRECTORY_BYTES >> 20} MiB"
        )
    if disks not in ([0, 0], [1, 1]) or disk_count != count:
        raise zipfile.BadZipFile("the archive spans several disks")
    offset = tail_start + index - size
    if offset < declared_offset:
        raise zipfile.BadZipFile("bytes are missing before the central directory")
    return Directory(count, offset, size, offset - declared_offset, archive_end)


def split_archives(file: IO[bytes], path: FilePath) -> list[Directory]:
    """Find the archives that are concatenated in `file`. Raise BadZipFile unless all are complete."""
    directories = [find_directory(file, path)]
    file.seek(directories[0].archive_end)
    if (trailer := file.read(len(LOCAL_SIGNATURE))) and LOCAL_SIGNATURE.startswith(trailer):
        raise zipfile.BadZipFile("the last archive is truncated")
    while start := directories[-1].archive_start:
        directories.append(find_directory(file, path, start))
        # In a truncated export, the last directory is that of a checkpoint stored in a record.
        if directories[-1].archive_end != start:
            raise zipfile.BadZipFile("the first archive is truncated")
        if len(directories) > MAX_ENTRIES:
            raise LimitError(f"{path} exceeds the limit of {MAX_ENTRIES:,} concatenated archives")
    return directories[::-1]


def open_zip(file: IO[bytes], path: FilePath) -> zipfile.ZipFile:
    """Open `file` if it is one archive. zipfile alone would skip whatever precedes the last one."""
    directory = find_directory(file, path)
    if directory.archive_start:
        raise zipfile.BadZipFile(f"the archive starts at offset {directory.archive_start:,}, not 0")
    try:
        archive = zipfile.ZipFile(file)
    except UnicodeDecodeError:
        archive = _open_without_utf8_flags(file, directory)
    # Without zip64 the count has 16 bits.
    if (len(archive.infolist()) - directory.entry_count) % 2**16:
        raise zipfile.BadZipFile(f"the central directory does not have {directory.entry_count:,} entries")
    return archive


def get_entry_name(entry: zipfile.ZipInfo) -> str:
    """Decode the name's bytes as UTF-8 with surrogate escapes. libtorch ignores the encoding flag."""
    if entry.flag_bits & _UTF8_FLAG:
        return entry.orig_filename
    return entry.orig_filename.encode("cp437").decode(errors="surrogateescape")


def _open_without_utf8_flags(file: IO[bytes], directory: Directory) -> zipfile.ZipFile:
    """Open `file` with the UTF-8 flags masked. libtorch sets the flag even on names that are not UTF-8."""
    view = _FlagMaskingWindow(file, 0, file.seek(0, io.SEEK_END))
    offset = directory.offset
    while offset < directory.offset + directory.size:
        view.flag_offsets.add(offset + _CENTRAL_FLAG_OFFSET)
        file.seek(offset)
        offset += _CENTRAL_HEADER_BYTES + sum(struct.unpack("<28x3H", file.read(34)))
    archive = zipfile.ZipFile(view)
    view.flag_offsets = {entry.header_offset + _LOCAL_FLAG_OFFSET for entry in archive.infolist()}
    return archive


class Window(io.RawIOBase):
    """A byte range of a file."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._start, self._size = file, start, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._position)
        data = self._file.read(max(0, min(len(buffer), self._size - self._position)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class _FlagMaskingWindow(Window):
    """A window that clears the UTF-8 flag in the bytes at `flag_offsets`."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        super().__init__(file, start, size)
        self.flag_offsets: set[int] = set()

    def readinto(self, buffer: Any) -> int:
        start = self._position
        count = super().readinto(buffer)
        offsets = range(start, start + count)
        candidates: Iterable[int] = offsets if count < len(self.flag_offsets) else self.flag_offsets
        for offset in candidates:
            if offset in offsets and offset in self.flag_offsets:
                buffer[offset - start] &= ~(_UTF8_FLAG >> 8)
        return count
