"""TorchScript in the mobile flatbuffer format, read into the same values as a pickle.

Fields are numbered as in PyTorch's mobile_bytecode.fbs.
"""

import mmap
import struct
from typing import Any

from bridge.errors import LimitError
from bridge.formats.files import FilePath, map_file, report_parse_errors
from bridge.formats.limits import MAX_UNPACKED_BYTES, MAX_VALUES
from bridge.formats.pickles import Instance
from bridge.formats.tensor_metadata import BY_CODE, StoredTensor, get_dtype, validate_sizes

_EXTRA_FILES, _ROOT_OBJECT, _VALUES, _CLASSES, _SOURCES, _CONSTANTS, _OPERATOR_VERSION = 1, 3, 4, 7, 8, 9, 10
_BOOL, _TENSOR, _LIST, _TUPLE, _DICT, _OBJECT = 2, 5, 7, 8, 9, 10


class _FlatbufferData:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        # Tables can share a vector, so the file's size is no bound on the work of reading them.
        self._items = self._bytes = 0

    def unpack(self, layout: str, position: int) -> Any:
        return struct.unpack_from(f"<{layout}", self.data, position)[0]

    def follow_offset(self, position: int) -> int:
        return int(position + self.unpack("I", position))

    def count_usage(self, items: int = 0, size: int = 0) -> None:
        self._items += items
        self._bytes += size
        if self._items > MAX_VALUES or self._bytes > MAX_UNPACKED_BYTES:
            raise LimitError(
                f"the flatbuffer exceeds the limit of {MAX_VALUES:,} values "
                f"or {MAX_UNPACKED_BYTES >> 20} MiB of text"
            )


class _Table:
    def __init__(self, buffer: _FlatbufferData, position: int) -> None:
        self.buffer = buffer
        self.position = position

    def read_number(self, field: int, layout: str) -> int:
        position = self._locate_field(field)
        return int(self.buffer.unpack(layout, position)) if position else 0

    def read_table(self, field: int) -> _Table:
        return _Table(self.buffer, self.buffer.follow_offset(self._locate_field(field)))

    def read_numbers(self, field: int, layout: str = "I") -> list[int]:
        return [self.buffer.unpack(layout, position) for position in self._locate_elements(field)]

    def read_tables(self, field: int) -> list[_Table]:
        return [
            _Table(self.buffer, self.buffer.follow_offset(position))
            for position in self._locate_elements(field)
        ]

    def to_bytes(self) -> bytes:
        size = self.buffer.unpack("I", self.position)
        self.buffer.count_usage(size=size)
        if self.position + 4 + size >= len(self.buffer.data):  # A NUL terminates each string.
            raise EOFError("truncated string")
        return self.buffer.data[self.position + 4 : self.position + 4 + size]

    def to_text(self) -> str:
        return self.to_bytes().decode(errors="surrogateescape")

    def _locate_field(self, field: int) -> int:
        index = self.position - self.buffer.unpack("i", self.position)
        slot = 4 + 2 * field
        offset = self.buffer.unpack("H", index + slot) if slot < self.buffer.unpack("H", index) else 0
        return self.position + offset if offset else 0

    def _locate_elements(self, field: int) -> range:
        if not self._locate_field(field):
            return range(0)
        start = self.read_table(field).position
        count = self.buffer.unpack("I", start)
        self.buffer.count_usage(items=count)
        return range(start + 4, start + 4 + 4 * count, 4)


class Flatbuffer:
    def __init__(self, path: FilePath) -> None:
        self._path = path
        buffer = _FlatbufferData(map_file(path))
        self._module = _Table(buffer, buffer.follow_offset(0))

    def read_version(self) -> str:
        return str(self._module.read_number(_OPERATOR_VERSION, "I"))

    def read_extra_files(self) -> dict[str, bytes]:
        return self._read_files(_EXTRA_FILES)

    def read_sources(self) -> dict[str, str]:
        """Return the source files, keyed by the record names that a zip archive would use."""
        return {
            f"code/{name.replace('.', '/')}.py": text.decode(errors="surrogateescape")
            for name, text in self._read_files(_SOURCES).items()
        }

    def read_values(self) -> tuple[Any, list[Any]]:
        """Return the root module and the constant table. Values that reports omit are None."""
        classes = [
            (table.read_table(0).to_text(), [name.to_text() for name in table.read_tables(2)])
            for table in self._module.read_tables(_CLASSES)
        ]
        # A container is serialized after its elements.
        values: list[Any] = []
        for table in self._module.read_tables(_VALUES):
            values.append(_read_value(table, values, classes))
        root = values[self._module.read_number(_ROOT_OBJECT, "I")]
        return root, [values[index] for index in self._module.read_numbers(_CONSTANTS)]

    def _read_files(self, field: int) -> dict[str, bytes]:
        with report_parse_errors(self._path):
            return {
                file.read_table(0).to_text(): file.read_table(1).to_bytes()
                for file in self._module.read_tables(field)
            }


def _read_value(table: _Table, previous_values: list[Any], classes: list[tuple[str, list[str]]]) -> Any:
    kind, value = table.read_number(0, "B"), table.read_table(1)
    if kind == _BOOL:
        return bool(value.buffer.unpack("B", value.position))
    if kind == _TENSOR:
        code = value.read_number(1, "b")
        return StoredTensor(
            storage=str(value.read_number(0, "I")),
            dtype=BY_CODE.get(code) or get_dtype(f"ScalarType {code}"),
            shape=validate_sizes(value.read_numbers(3, "i")),
            strides=validate_sizes(value.read_numbers(4, "i")),
            offset=value.read_number(2, "i"),
        )
    if kind in (_LIST, _TUPLE, _DICT):
        return [previous_values[index] for index in value.read_numbers(1 if kind == _DICT else 0)]
    if kind == _OBJECT:
        name, attributes = classes[value.read_number(0, "I")]
        instance = Instance(name)
        fields = [previous_values[index] for index in value.read_numbers(2)]
        instance.state = (
            dict(zip(attributes, fields, strict=True))
            if fields
            else previous_values[value.read_number(1, "I")]
        )
        return instance
    return None
