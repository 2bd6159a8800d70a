"""The named tensors of a weights file, as NumPy arrays."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bridge.errors import BridgeKeyError, ModelFileError
from bridge.formats.archive import Archive
from bridge.formats.checkpoints import Checkpoint, read_checkpoint
from bridge.formats.files import FilePath, build_damage_error, map_file, report_parse_errors
from bridge.formats.identify import MODEL_KINDS, FileKind, get_hint, identify_file
from bridge.formats.integrity import verify_file
from bridge.formats.pickles import Instance
from bridge.formats.tensor_metadata import StoredTensor

_WEIGHT_KINDS = (FileKind.SAFETENSORS, FileKind.CHECKPOINT, FileKind.LEGACY_SAVE, FileKind.LEGACY_TAR)
_SAVE_HINT = "Save the model's state_dict() with torch.save or safetensors."


def read_weights(path: FilePath) -> Mapping[str, NDArray[Any]]:
    """Return the tensors of the safetensors file or saved `state_dict()` at `path`, as read-only views.

    A training checkpoint is accepted if exactly one of its entries is a state dict.
    """
    kind = identify_file(path)
    if kind not in _WEIGHT_KINDS:
        is_model = kind in MODEL_KINDS or kind is FileKind.PICKLED_MODEL
        hint = _SAVE_HINT if is_model else get_hint(path, kind)
        raise ModelFileError(f"{path} is {kind.value}, not a weights file. {hint}")
    verify_file(path, kind)
    checkpoint = read_checkpoint(path, kind)
    tensors = _find_state_dict(checkpoint.root, path)
    with report_parse_errors(path):
        for name, tensor in tensors.items():
            if not tensor.dtype.is_numpy_compatible:
                raise ModelFileError(
                    f"{name!r} in {path} has dtype {tensor.dtype.name}, which NumPy does not support"
                )
            if tensor.device == "meta":
                raise ModelFileError(f"{name!r} in {path} was saved without data, from the meta device")
            if tensor.storage not in checkpoint.storages:
                raise ModelFileError(f"{name!r} in {path} is a pickled array. Save it from the CPU instead")
            if tensor.extent > checkpoint.storages[tensor.storage].size:
                raise build_damage_error(path, f"{name!r} exceeds the size of its storage")
    return StoredWeights(path, checkpoint, tensors)


def _find_state_dict(root: Any, path: FilePath) -> dict[str, StoredTensor]:
    if not isinstance(root, dict):
        raise ModelFileError(f"{path} contains {_describe_value(root)}, not a state dict. {_SAVE_HINT}")
    if not root or _is_state_dict(root):
        return root
    nested = [key for key, value in root.items() if _is_state_dict(value)]
    if len(nested) == 1:
        return dict(root[nested[0]])
    if nested:
        raise ModelFileError(f"{path} contains several state dicts: {nested}. Save one of them separately.")
    key = next(key for key, value in root.items() if not _is_state_dict({key: value}))
    raise ModelFileError(
        f"entry {key!r} of {path} is {_describe_value(root[key])}; expected a named tensor. {_SAVE_HINT}"
    )


def _is_state_dict(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and bool(value)
        and all(isinstance(key, str) and isinstance(item, StoredTensor) for key, item in value.items())
    )


def _describe_value(value: Any) -> str:
    if isinstance(value, StoredTensor):
        return "a tensor"
    return f"a {value.class_name if isinstance(value, Instance) else type(value).__name__}"


class StoredWeights(Mapping[str, NDArray[Any]]):
    def __init__(self, path: FilePath, checkpoint: Checkpoint, tensors: dict[str, StoredTensor]) -> None:
        self._path = path
        self._checkpoint = checkpoint
        self._tensors = tensors
        self._data = memoryview(map_file(path))

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._tensors:
            raise BridgeKeyError(f"{self._path} has no tensor {name!r}")
        tensor = self._tensors[name]
        dtype = tensor.dtype.to_numpy()
        with report_parse_errors(self._path):
            if not tensor.numel:
                return np.empty(tensor.shape, dtype)
            strides = [stride * dtype.itemsize for stride in tensor.strides]
            array: NDArray[Any] = np.ndarray(
                tensor.shape, dtype, self._read_storage(tensor), tensor.offset * dtype.itemsize, strides
            )
        if self._checkpoint.big_endian:
            array = array.byteswap()
        if "conj" in tensor.lazy_flags:
            array = np.asarray(array.conj())
        return np.asarray(-array) if "neg" in tensor.lazy_flags else array

    def _read_storage(self, tensor: StoredTensor) -> bytes | memoryview:
        start, size = self._checkpoint.storages[tensor.storage]
        if start is not None:
            return self._data[start : start + size]
        with Archive(self._path) as archive, archive.open(f"data/{tensor.storage}") as record:
            return record.read(tensor.extent)
