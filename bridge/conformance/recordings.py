"""Recordings: files of cases and reference outputs, for machines where the reference runtime is unavailable.

A recording is a NumPy `.npz` archive of byte arrays, and one JSON document that references them by index.
"""

import enum
import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bridge.conformance.normalization import ObjectValue
from bridge.conformance.runtimes import Run
from bridge.core.base import dtypes
from bridge.core.plain import get_enum_class
from bridge.errors import BridgeValueError
from bridge.formats.atomic_write import write_atomically
from bridge.formats.files import FilePath, open_file

_FORMAT = "torchbridge outputs 1"


class Recording(NamedTuple):
    method: str
    cases: list[tuple[Any, ...]]
    run: Run
    weight_checksums: dict[str, int]


def write_recording(path: FilePath, recording: Recording) -> None:
    arrays: list[Any] = []
    run = recording.run
    document = {
        "format": _FORMAT,
        "method": recording.method,
        "runtime": [run.runtime, run.version, run.libraries],
        "weights": recording.weight_checksums,
        "values": _encode_value([recording.cases, run.outputs], arrays),
    }
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, *arrays, document=np.frombuffer(json.dumps(document).encode(), np.uint8))


def read_recording(path: FilePath) -> Recording:
    with open_file(path) as file:
        try:
            arrays = np.load(file, allow_pickle=False)
            document = json.loads(arrays["document"].tobytes())
            if document["format"] != _FORMAT:
                raise ValueError(f"unsupported format {document['format']!r}")
            cases, outputs = _decode_value(document["values"], arrays)
            runtime, version, libraries = document["runtime"]
            if not len(cases) == len(outputs) > 0:
                raise ValueError(f"{len(outputs)} outputs for {len(cases)} cases")
            run = Run(f"{runtime} as saved in {Path(path).name}", version, libraries, outputs)
            return Recording(document["method"], cases, run, dict(document["weights"]))
        except (ValueError, LookupError, TypeError, EOFError, RecursionError, zipfile.BadZipFile) as error:
            raise BridgeValueError(
                f"invalid or truncated recording {path}; create one with `torchbridge compare --save`"
            ) from error


def _encode_value(value: Any, arrays: list[Any]) -> Any:
    match value:
        case np.ndarray():
            # Stored as bytes, because `.npy` has no dtype descriptor for bfloat16.
            arrays.append(np.frombuffer(value.tobytes(), np.uint8))
            return {"array": [len(arrays) - 1, value.dtype.name, value.shape]}
        case list():
            return [_encode_value(item, arrays) for item in value]
        case tuple():
            return {"tuple": _encode_value(list(value), arrays)}
        case dict():
            return {"dict": _encode_value(list(value.items()), arrays)}
        case enum.Enum():
            return {"enum": [type(value).__name__, value.name, value.value]}
        case ObjectValue():
            return {"object": [value.class_name, _encode_value(value.attributes, arrays)]}
        case complex():
            return {"complex": [value.real, value.imag]}
    return value


def _decode_value(value: Any, arrays: Any) -> Any:
    match value:
        case {"array": [index, dtype, shape]}:
            return arrays[f"arr_{index}"].view(dtypes.to_numpy_dtype(dtypes.CODES[dtype])).reshape(shape)
        case list():
            return [_decode_value(item, arrays) for item in value]
        case {"tuple": items}:
            return tuple(_decode_value(items, arrays))
        case {"dict": items}:
            return dict(_decode_value(items, arrays))
        case {"enum": [class_name, name, member_value]}:
            return get_enum_class(class_name, ((name, member_value),))[name]
        case {"object": [class_name, attributes]}:
            return ObjectValue(class_name, _decode_value(attributes, arrays))
        case {"complex": parts}:
            return complex(*parts)
    return value
