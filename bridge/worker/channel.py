"""Messages between a worker and its parent. A message is a list of parts; a heartbeat has none.

Messages are sent through a pair of pipes. Large parts use a shared memory mapping, if one is available.
"""

import mmap
import os
import struct
from collections.abc import Iterator, Sequence
from io import BufferedReader, BufferedWriter
from pathlib import Path
from typing import Any

import numpy as np

from bridge.formats.files import open_memory_file

# The first line of the protocol. Earlier output comes from Python's start-up and is discarded.
HANDSHAKE = b"torchbridge worker ready\n"
LARGE_BYTES = 32 * 1024
# Only the pages that a message has written are resident. Parts that exceed the capacity use the pipe.
_SHARED_BYTES = 256 * 1024 * 1024
_ALIGNMENT = 64

Part = Any  # Bytes, or a one-dimensional byte buffer.


class Channel:
    def __init__(self, incoming: BufferedReader, outgoing: BufferedWriter, shared_file: int | None) -> None:
        """Take ownership of `shared_file`, a descriptor from `open_shared_file`."""
        self.incoming, self.outgoing = incoming, outgoing
        self._shared = np.empty(0, np.uint8)
        if shared_file is not None:
            self._shared = np.frombuffer(mmap.mmap(shared_file, 0), np.uint8)
            os.close(shared_file)

    def send(self, parts: Sequence[Part]) -> None:
        """Send `parts` as one message. Raise `EOFError` if the peer has closed its pipe."""
        sizes = list(map(len, parts))
        piped = [struct.pack(f"<{1 + len(sizes)}Q", len(sizes), *sizes)]
        for part, shared_slice in zip(parts, self._allocate_shared_slices(sizes), strict=True):
            if shared_slice is None:
                piped.append(part)
            else:
                shared_slice[:] = np.frombuffer(part, np.uint8)
        try:
            self.outgoing.writelines(piped)
            self.outgoing.flush()
        except OSError as error:  # EPIPE, or on Windows EINVAL.
            raise EOFError from error

    def receive(self) -> list[Part]:
        """Return the next message. Raise `EOFError` if the peer has closed its pipe.

        The following message overwrites parts in shared memory, unless `copy_shared_parts` has copied them.
        """
        (count,) = struct.unpack("<Q", self._read_bytes(8))
        sizes = struct.unpack(f"<{count}Q", self._read_bytes(8 * count))
        return [
            self._read_bytes(size) if shared_slice is None else shared_slice
            for size, shared_slice in zip(sizes, self._allocate_shared_slices(sizes), strict=True)
        ]

    def copy_shared_parts(self, parts: list[Part]) -> list[Part]:
        return [part.copy() if getattr(part, "base", None) is self._shared else part for part in parts]

    def unmap_shared_memory(self) -> None:
        self._shared = np.empty(0, np.uint8)

    def _allocate_shared_slices(self, sizes: Sequence[int]) -> Iterator[Part | None]:
        """Yield the slice of shared memory for each of `sizes`, or None for a part that uses the pipe."""
        start = 0
        for size in sizes:
            if LARGE_BYTES <= size <= len(self._shared) - start:
                yield self._shared[start : start + size]
                start += size + -size % _ALIGNMENT
            else:
                yield None

    def _read_bytes(self, size: int) -> Part:
        # `np.empty` does not zero the memory, and uses huge pages.
        part: Part = bytearray(size) if size < LARGE_BYTES else np.empty(size, np.uint8)
        if self.incoming.readinto(part) != size:
            raise EOFError
        return part


def open_shared_file() -> int | None:
    """Return the descriptor of an in-memory file for a child to inherit, or None if unsupported.

    A mapping of a file on disk would crash both processes if the disk became full.
    """
    descriptor = open_memory_file()
    if descriptor is not None:
        os.ftruncate(descriptor, _SHARED_BYTES)
    return descriptor


def redirect_to_devnull(*descriptors: int) -> None:
    """Close the pipes behind `descriptors`, keeping the descriptors valid for objects that hold them."""
    with Path(os.devnull).open("r+b") as devnull:
        for descriptor in descriptors:
            os.dup2(devnull.fileno(), descriptor)
