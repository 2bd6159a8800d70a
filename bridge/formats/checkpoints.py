"""Checkpoint readers: the zip and legacy formats of torch.save, and safetensors."""

import io
import json
import os
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from bridge.errors import LimitError, ModelFileError
from bridge.formats.archive import Archive
from bridge.formats.files import FilePath, build_damage_error, map_file, open_file, report_parse_errors
from bridge.formats.identify import LEGACY_TAR_MEMBERS, FileKind, read_tar_members
from bridge.formats.limits import MAX_SAFETENSORS_HEADER_BYTES, MAX_VALUES
from bridge.formats.pickles import StorageReference, get_storage_dtype, read_pickle
from bridge.formats.tensor_metadata import (
    DTYPES,
    DType,
    StoredTensor,
    compute_contiguous_strides,
    get_dtype,
    validate_sizes,
)

_BY_SAFETENSORS_NAME = {dtype.safetensors: dtype for dtype in DTYPES.values()}
# The name and bit width of each safetensors dtype whose elements are smaller than a byte.
_SUB_BYTE_DTYPES = {
    "F4": ("float4_e2m1fn", 4),
    "F6_E2M3": ("float6_e2m3fn", 6),
    "F6_E3M2": ("float6_e3m2fn", 6),
}


class Span(NamedTuple):
    start: int | None  # None for a compressed record.
    size: int


class Checkpoint(NamedTuple):
    root: Any
    storages: dict[str, Span]
    read_version: str | None = None
    big_endian: bool = False


def read_checkpoint(path: FilePath, kind: FileKind) -> Checkpoint:
    with report_parse_errors(path):
        if kind is FileKind.SAFETENSORS:
            return _read_safetensors(path)
        if kind is FileKind.LEGACY_SAVE:
            return _read_legacy(path)
        if kind is FileKind.LEGACY_TAR:
            return _read_legacy_tar(path)
        with Archive(path) as archive:
            return read_zipped_checkpoint(archive)


def read_zipped_checkpoint(archive: Archive, *, full_strings: bool = False) -> Checkpoint:
    storages: dict[str, StorageReference] = {}
    root = archive.unpickle("data.pkl", storages, full_strings=full_strings)
    spans = {
        key: Span(archive.get_offset(f"data/{key}"), archive.get_size(f"data/{key}")) for key in storages
    }
    return Checkpoint(root, spans, archive.read_version(), archive.is_big_endian())


def _read_legacy(path: FilePath) -> Checkpoint:
    """Parse five pickles (magic number, version, system info, value, storage keys), then the storages."""
    storages: dict[str, StorageReference] = {}
    spans = {}
    with open_file(path) as data:
        _, version, _, root, keys = (read_pickle(data, storages) for _ in range(5))
        for key in keys:
            spans[key] = _skip_storage(data, storages[key].dtype, path)
    return Checkpoint(root, spans, str(int(version)))


def _skip_storage(file: IO[bytes], dtype: DType, path: FilePath) -> Span:
    """Seek past a storage of the legacy formats: an element count, then the elements."""
    if not dtype.itemsize:
        raise ModelFileError(f"{path} has a storage of the unknown type {dtype.name!r}")
    (count,) = struct.unpack("<Q", file.read(8))
    span = Span(file.tell(), count * dtype.itemsize)
    if file.tell() + span.size > os.fstat(file.fileno()).st_size:
        raise build_damage_error(path, "the file is truncated")
    file.seek(span.size, io.SEEK_CUR)
    return span


def _read_legacy_tar(path: FilePath) -> Checkpoint:
    """Parse the tables `storages` and `tensors`, then the member `pickle`, which refers to their keys."""
    objects: dict[str, Any] = {}
    spans = {}
    with open_file(path) as file:
        members = read_tar_members(file)
        file_bytes = os.fstat(file.fileno()).st_size
        if not members.keys() >= LEGACY_TAR_MEMBERS or any(m.stop > file_bytes for m in members.values()):
            raise build_damage_error(path, "the file is truncated")

        def iterate_table(name: str) -> Iterator[Any]:
            file.seek(members[name].start)
            count = read_pickle(file)
            if count > MAX_VALUES:
                raise LimitError(f"{path} lists {count:,} {name}; the limit is {MAX_VALUES:,}")
            return (read_pickle(file) for _ in range(count))

        for key, device, storage_class in iterate_table("storages"):
            (key,) = map(str, validate_sizes([key]))
            if not isinstance(device, str):
                raise build_damage_error(path, "the device of a storage is not a string")
            objects[key] = StorageReference(key, get_storage_dtype(storage_class.name), device)
            spans[key] = _skip_storage(file, objects[key].dtype, path)
        for key, base_key, offset, _ in map(validate_sizes, read_pickle(file)):
            objects[str(key)] = objects[str(base_key)]._replace(offset=offset)
        for entry in iterate_table("tensors"):
            key, storage_key = map(str, validate_sizes(entry[:2]))
            (rank,) = struct.unpack("<B7x", file.read(8))
            *layout, offset = struct.unpack(f"<{2 * rank + 1}Q", file.read(16 * rank + 8))
            storage = objects[storage_key]
            shape, strides = validate_sizes(layout[:rank]), validate_sizes(layout[rank:])
            objects[key] = StoredTensor(
                storage.key, storage.dtype, shape, strides, storage.offset + offset, storage.device
            )
        file.seek(members["pickle"].start)
        return Checkpoint(read_pickle(file, persistent_objects=objects), spans)


def _read_safetensors(path: FilePath) -> Checkpoint:
    """Parse the header of `path`. The safetensors library would import NumPy to do so."""
    with map_file(path) as data:
        header_bytes = int.from_bytes(data.read(8), "little")
        if header_bytes > MAX_SAFETENSORS_HEADER_BYTES:
            raise LimitError(
                f"{path} has a {header_bytes:,}-byte header; the limit is {MAX_SAFETENSORS_HEADER_BYTES:,}"
            )
        if 8 + header_bytes > len(data):
            raise build_damage_error(path, "the file is truncated")
        header = json.loads(data.read(header_bytes))
        start, file_bytes = data.tell(), len(data)
    header.pop("__metadata__", None)
    tensors: dict[str, Any] = {}
    spans = {}
    data_end = start
    for name, entry in header.items():
        begin, end = validate_sizes(entry["data_offsets"])
        if start + end > file_bytes:
            raise build_damage_error(path, "the file is truncated")
        tensors[name] = _describe_safetensor(
            name, entry["dtype"], validate_sizes(entry["shape"]), end - begin, path
        )
        spans[name] = Span(start + begin, end - begin)
        data_end = max(data_end, start + end)
    if data_end < file_bytes:
        raise build_damage_error(path, f"{file_bytes - data_end:,} bytes follow the last tensor")
    return Checkpoint(tensors, spans)


def _describe_safetensor(
    name: str, dtype_name: str, shape: tuple[int, ...], byte_count: int, path: FilePath
) -> StoredTensor:
    if not isinstance(dtype_name, str):
        raise build_damage_error(path, f"the dtype of {name!r} is not a string")
    if dtype := _BY_SAFETENSORS_NAME.get(dtype_name):
        bit_width = 8 * dtype.itemsize
    else:
        dtype_name, bit_width = _SUB_BYTE_DTYPES.get(dtype_name, (dtype_name, 0))
        dtype = get_dtype(dtype_name)
    tensor = StoredTensor(name, dtype, shape, compute_contiguous_strides(shape), stored_bytes=byte_count)
    if byte_count < 0 or (bit_width and tensor.numel * bit_width != 8 * byte_count):
        raise build_damage_error(
            path, f"{name!r} has {byte_count:,} bytes, which does not match its shape {list(shape)}"
        )
    return tensor
