"""An exported program: the graph's JSON and the archive record of each weight."""

import json
from collections.abc import Iterator
from typing import Any

from bridge.errors import UnsupportedModelError
from bridge.formats.archive import Archive
from bridge.formats.checkpoints import read_zipped_checkpoint
from bridge.formats.files import build_damage_error
from bridge.formats.identify import ARCHIVE_VERSION
from bridge.formats.tensor_metadata import DTYPES, DType, StoredTensor, validate_sizes

Json = dict[str, Any]

SCHEMA_MAJOR = 8
STRIDED = 7
_BY_EXPORT_CODE = {dtype.export_code: dtype for dtype in DTYPES.values()}


class UntranslatableError(UnsupportedModelError):
    """Part of a program has no exact equivalent. The message names that part; the caller adds the file."""


def unpack_union(union: Json) -> tuple[str, Any]:
    """Return the tag and content of `union`, a tagged union of the export schema."""
    ((tag, content),) = union.items()
    return tag, content


def get_export_dtype(code: int) -> DType:
    if code not in _BY_EXPORT_CODE:
        raise UntranslatableError(f"unsupported torch.export dtype code {code}")
    return _BY_EXPORT_CODE[code]


def parse_operator_name(target: str) -> tuple[str, str]:
    """Split `target`, such as `torch.ops.aten.add.Tensor`, into `aten::add` and `Tensor`."""
    namespace, name, *overload = target.removeprefix("torch.ops.").split(".")
    return f"{namespace}::{name}", "".join(part for part in overload if part != "default")


def iterate_nodes(graph: Json) -> Iterator[Json]:
    for node in graph["nodes"]:
        yield node
        for argument in node["inputs"]:
            if "as_graph" in argument["arg"]:
                yield from iterate_nodes(argument["arg"]["as_graph"]["graph"])


def _strip_metadata(entry: Json) -> Json:
    """Remove the metadata from the node `entry`. Its stack traces are unused and dominate the size."""
    if isinstance(entry.get("target"), str):
        entry.pop("metadata", None)
    return entry


class Program:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        for marker, expected in (("archive_format", "pt2"), ("archive_version", ARCHIVE_VERSION)):
            if (actual := archive.read_marker(marker)) not in (None, expected):
                raise UntranslatableError(f"its {marker} is {actual!r}; expected {expected!r}")
        names = [name[len("models/") : -len(".json")] for name in archive.list_records("models/", ".json")]
        if len(names) > 1:
            raise UntranslatableError(
                f"it contains several programs, {names}. Save one with torch.export.save"
            )
        self._name = names[0]
        document = json.loads(archive.read_text(f"models/{self._name}.json"), object_hook=_strip_metadata)
        version = document["schema_version"]
        self.version = f"{version['major']}.{version['minor']}"
        if version["major"] != SCHEMA_MAJOR:
            raise UntranslatableError(
                f"unsupported version {self.version} of the export schema; expected {SCHEMA_MAJOR}.x"
            )
        if archive.is_big_endian():
            raise UntranslatableError("unsupported byte order: big-endian")
        module = document["graph_module"]
        self.torch_version = str(document.get("torch_version"))
        self.graph: Json = module["graph"]
        self.input_specs = [unpack_union(spec) for spec in module["signature"]["input_specs"]]
        self.output_specs = [unpack_union(spec) for spec in module["signature"]["output_specs"]]
        self.call_signature: Json = module["module_call_graph"][0]["signature"]
        self.tuple_fields: Json = module.get("treespec_namedtuple_fields", {})
        self.ranges: Json = document["range_constraints"]
        self.guards: list[str] = document.get("guards_code", [])
        # For each storage key, the archive and the record that hold its bytes.
        self.records: dict[str, tuple[Archive, str]] = {}
        self._tensors = self._read_tensors("weights") | self._read_tensors("constants")

    def get_tensor(self, name: str) -> StoredTensor:
        tensor = self._tensors[name]
        if not isinstance(tensor, StoredTensor) or tensor.lazy_flags:
            raise UntranslatableError(
                f"{name!r} is not a dense torch.Tensor. Export the model with dense weights"
            )
        archive, record = self.records[tensor.storage]
        if tensor.extent and not archive.get_size(record):
            raise UntranslatableError(f"{name!r} was saved without data. Export the model with real weights")
        if tensor.extent > archive.get_size(record):
            raise build_damage_error(archive.path, f"{name!r} exceeds the size of its storage")
        return tensor

    def _read_tensors(self, group: str) -> dict[str, object]:
        config = f"data/{group}/{self._name}_{group}_config.json"
        if config not in self._archive:
            # torch 2.8 saves each group as one checkpoint.
            tensors: dict[str, object] = self._read_checkpoint(f"data/{group}/{self._name}.pt")
            return tensors
        entries = json.loads(self._archive.read(config))["config"]
        return {
            name: self._read_entry(f"data/{group}/{entry['path_name']}", entry)
            for name, entry in entries.items()
        }

    def _read_entry(self, record: str, entry: Json) -> object:
        meta = entry["tensor_meta"]
        if entry["use_pickle"] or meta["layout"] != STRIDED:
            return None
        self.records[record] = self._archive, record
        shape, strides, (offset,) = (
            validate_sizes([size["as_int"] for size in numbers])
            for numbers in (meta["sizes"], meta["strides"], [meta["storage_offset"]])
        )
        device, requires_grad = str(meta["device"]["type"]), meta["requires_grad"] is True
        return StoredTensor(
            record, get_export_dtype(meta["dtype"]), shape, strides, offset, device, requires_grad
        )

    def _read_checkpoint(self, record: str) -> dict[str, object]:
        if not self._archive.get_size(record):
            return {}
        nested = self._archive.open_nested(record)
        tensors = dict(read_zipped_checkpoint(nested).root)
        for name, tensor in tensors.items():
            if isinstance(tensor, StoredTensor):
                tensors[name] = tensor._replace(storage=f"{record}/{tensor.storage}")
                self.records[tensors[name].storage] = nested, f"data/{tensor.storage}"
        return tensors
