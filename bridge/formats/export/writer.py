"""A TorchScript archive writer that streams the weights from their source archive."""

import pickle
import shutil
import struct
import zipfile
from collections.abc import Hashable, Mapping
from pathlib import Path

from bridge.formats.archive import Archive
from bridge.formats.operators import NEWEST_FORMAT
from bridge.formats.pickles import Instance
from bridge.formats.tensor_metadata import StoredTensor


def write_torchscript(
    path: Path,
    source: str,
    root: Instance,
    records: Mapping[str, tuple[Archive, str]],
    extra_files: Mapping[str, bytes],
) -> None:
    pickler = _Pickler({key: archive.get_size(name) for key, (archive, name) in records.items()})
    metadata_records = {
        ".data/version": b"%d\n" % NEWEST_FORMAT,  # So that libtorch applies no operator upgrader.
        "byteorder": b"little",
        "code/__torch__.py": source.encode(),
        "constants.pkl": pickle.dumps((), protocol=2),
        "data.pkl": pickle.PROTO + b"\2" + pickler.dump(root) + pickle.STOP,
        **{f"extra/{name}": content for name, content in extra_files.items()},
    }
    # A bare ZipInfo has a fixed date, so the same export always gives the same bytes.
    with zipfile.ZipFile(path, "w") as target:
        for name, content in metadata_records.items():
            target.writestr(zipfile.ZipInfo(f"model/{name}"), content)
        for number, key in enumerate(pickler.storages):
            archive, name = records[key]
            entry = zipfile.ZipInfo(f"model/data/{number}")
            entry.file_size = archive.get_size(name)  # This is how zipfile knows to use 64-bit sizes.
            with archive.open(name) as input_stream, target.open(entry, "w") as output_stream:
                shutil.copyfileobj(input_stream, output_stream, 2**20)


class _Pickler:
    """A pickler for libtorch. Python's would need torch's classes, and writes unsupported opcodes."""

    def __init__(self, storage_sizes: Mapping[str, int]) -> None:
        self.storages: list[str] = []
        self._storage_sizes = storage_sizes
        self._memo: dict[Hashable, bytes] = {}

    def dump(self, value: object) -> bytes:
        match value:
            case bool():
                return pickle.NEWTRUE if value else pickle.NEWFALSE
            case int():
                return pickle.LONG1 + struct.pack("<Bq", 8, value)
            case str():
                return pickle.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()
            case StoredTensor():
                # Tied weights are one tensor, and stay one.
                return self._encode_memo_get(value) or self._encode_tensor(value) + self._encode_memo_put(
                    value
                )
            case tuple():
                return _encode_tuple(*map(self.dump, value))
            case Instance():
                state = b"".join(self.dump(name) + self.dump(member) for name, member in value.state.items())
                created = _encode_global(value.class_name) + pickle.EMPTY_TUPLE + pickle.NEWOBJ
                return created + pickle.EMPTY_DICT + pickle.MARK + state + pickle.SETITEMS + pickle.BUILD
        raise TypeError(f"cannot pickle {value!r}")

    def _encode_tensor(self, tensor: StoredTensor) -> bytes:
        view = map(self.dump, (tensor.offset, tensor.shape, tensor.strides, tensor.requires_grad))
        hooks = _encode_global("collections.OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
        return (
            _encode_global("torch._utils._rebuild_tensor_v2")
            + _encode_tuple(self._encode_storage(tensor), *view, hooks)
            + pickle.REDUCE
        )

    def _encode_storage(self, tensor: StoredTensor) -> bytes:
        key = tensor.storage, tensor.dtype
        if memo_reference := self._encode_memo_get(key):
            return memo_reference
        numel = self._storage_sizes[tensor.storage] // tensor.dtype.itemsize
        fields = map(self.dump, (str(len(self.storages)), "cpu", numel))
        self.storages.append(tensor.storage)
        identity = _encode_tuple(
            self.dump("storage"), _encode_global(f"torch.{tensor.dtype.storage}"), *fields
        )
        return identity + pickle.BINPERSID + self._encode_memo_put(key)

    def _encode_memo_put(self, key: Hashable) -> bytes:
        self._memo[key] = struct.pack("<I", len(self._memo))
        return pickle.LONG_BINPUT + self._memo[key]

    def _encode_memo_get(self, key: Hashable) -> bytes:
        return pickle.LONG_BINGET + self._memo[key] if key in self._memo else b""


def _encode_tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def _encode_global(name: str) -> bytes:
    module, _, attribute = name.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{attribute}\n".encode()
