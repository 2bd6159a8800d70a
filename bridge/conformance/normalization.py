"""Normalization of results to arrays, numbers, strings, None, lists, tuples and dicts."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bridge.core.base.facade import Facade
from bridge.core.base.traversal import map_leaves
from bridge.core.objects.script_object import Object
from bridge.errors import UnsupportedModelError
from bridge.formats.archive import Archive
from bridge.formats.checkpoints import read_zipped_checkpoint
from bridge.formats.files import report_parse_errors
from bridge.formats.pickles import Instance
from bridge.formats.tensor_metadata import StoredTensor
from bridge.formats.weights import StoredWeights


@dataclass(frozen=True)
class ObjectValue:
    """The state of a script object, independent of any loaded model."""

    class_name: str
    attributes: dict[str, Any]


def normalize_argument(argument: Any) -> Any:
    """Normalize `argument` like `normalize_result`, but keep enums and the class names of objects."""

    def convert_leaf(value: Any) -> Any:
        if isinstance(value, Object):
            return ObjectValue(str(value.type), normalize_argument(value.attributes))
        if isinstance(value, Mapping):  # A view of a native dict.
            return normalize_argument(dict(value))
        return value if isinstance(value, enum.Enum) else normalize_result(value)

    return map_leaves(convert_leaf, argument)


def normalize_result(result: Any) -> Any:
    """Return the `result` of a call with only the information that `torch.save` preserves."""

    def convert_leaf(value: Any) -> Any:
        if isinstance(value, Object | ObjectValue):
            return normalize_result(value.attributes)
        if isinstance(value, Mapping):  # A view of a native dict.
            return normalize_result(dict(value))
        if isinstance(value, Facade):
            raise _build_unsupported_result_error(repr(value))
        if isinstance(value, enum.Enum):
            return value.value
        return str(value) if isinstance(value, str) else value

    return map_leaves(convert_leaf, result)


def read_saved_value(path: Path) -> Any:
    """Return the value that `torch.save`, in Python or TorchScript, wrote to `path`."""
    with Archive(path) as archive, report_parse_errors(path):
        checkpoint = read_zipped_checkpoint(archive, full_strings=True)

    def convert_leaf(value: Any) -> Any:
        if isinstance(value, StoredTensor):
            if not value.dtype.is_numpy_compatible:
                raise _build_unsupported_result_error(f"a {value.dtype.name} tensor")
            return np.array(StoredWeights(path, checkpoint, {"": value})[""])
        if not isinstance(value, Instance):
            return value
        name = value.class_name.rpartition(".")[2]
        if name == "complex":
            return complex(*value.arguments)
        if value.class_name == "torch.device":
            return ":".join(map(str, value.arguments))
        if value.class_name.startswith("__torch__."):
            # An object is pickled as its state, and an enum member as its value.
            return convert_value(value.arguments if value.state is None else value.state)
        if not value.class_name.startswith("torch."):
            # A named tuple or dataclass in an export's example input. Fields that are None are not exported.
            if isinstance(value.state, dict):
                return convert_value({field: item for field, item in value.state.items() if item is not None})
            return convert_value(tuple(value.arguments))
        raise _build_unsupported_result_error(f"a {name.removeprefix('_rebuild_').replace('_', ' ')}")

    def convert_value(value: Any) -> Any:
        return map_leaves(convert_leaf, value, leaf_types=(StoredTensor,))

    return convert_value(checkpoint.root)


def _build_unsupported_result_error(description: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"unsupported result: cannot compare {description}. Use a method that returns dense tensors."
    )
