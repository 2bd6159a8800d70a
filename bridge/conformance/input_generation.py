"""Generation of seeded inputs from shapes that a user specifies or a model file stores."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from bridge.conformance.differences import is_inexact
from bridge.conformance.input_modules import Case
from bridge.conformance.model_under_test import ModelFile
from bridge.conformance.normalization import read_saved_value
from bridge.core.base import dtypes
from bridge.core.base.arrays import Array
from bridge.core.base.traversal import map_leaves
from bridge.errors import BridgeValueError, LimitError
from bridge.formats.archive import Archive
from bridge.formats.files import report_parse_errors
from bridge.formats.identify import FileKind, identify_file
from bridge.formats.tensor_metadata import StoredTensor
from bridge.schema.signatures import Schema

MAX_SEEDED_ELEMENTS = 2**30
# An array type as `torchbridge run` prints it, with an optional range: int64[1,16]:0..30521.
_SHAPE = re.compile(r"(?P<dtype>[a-z]\w*)\[(?P<sizes>[\d, ]*)\](?::(?P<low>.+?)\.\.(?P<high>.+))?")


def generate_from_shape(text: str, random: np.random.Generator) -> Array | None:
    """Return a random array for the shape specification `text`, or None if `text` has another syntax."""
    match = _SHAPE.fullmatch(text)
    if match is None:
        return None
    try:
        parse_number = float if "float" in match["dtype"] or "complex" in match["dtype"] else int
        bounds = (parse_number(match["low"]), parse_number(match["high"])) if match["low"] else None
        return _generate_array(
            match["dtype"], list(map(int, re.findall(r"\d+", match["sizes"]))), bounds, random
        )
    except (ValueError, OverflowError) as error:
        error_class = LimitError if isinstance(error, LimitError) else BridgeValueError
        raise error_class(f"cannot generate input {text}: {error}") from None


def _generate_array(
    dtype_name: str, shape: Sequence[int], bounds: tuple[Any, Any] | None, random: np.random.Generator
) -> Array:
    """Return an array that is uniform within `bounds`, if given.

    Otherwise floats are standard normal, and integers are 0 or 1, which are valid as token IDs and in masks.
    """
    dtype = dtypes.to_numpy_dtype(dtypes.CODES.get(dtype_name, -1))
    if dtype is None:
        raise BridgeValueError(
            f"invalid dtype {dtype_name!r}: expected an array dtype, such as float32 or int64"
        )
    if math.prod(shape) > MAX_SEEDED_ELEMENTS:
        raise LimitError(f"the element count exceeds the limit of {MAX_SEEDED_ELEMENTS:,}")
    if not is_inexact(dtype):
        low, high = bounds or (0, 1)
        return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))

    def sample_floats() -> Array:
        return np.asarray(random.uniform(*bounds, shape) if bounds else random.standard_normal(shape))

    return np.asarray(
        sample_floats() + 1j * sample_floats() if dtype.kind == "c" else sample_floats()
    ).astype(dtype)


def generate_example_cases(
    file: ModelFile, schema: Schema, count: int, random: np.random.Generator
) -> list[Case]:
    """Return `count` random cases with the shapes of the example input stored in `file`."""
    example = _read_example(file, schema)
    if example is None:
        raise BridgeValueError(
            f"{file.display_name} contains no example input for {schema}. Pass `cases`, or "
            "command-line arguments such as 'float32[1,3,224,224]'."
        )

    def randomize_leaf(value: Any) -> Any:
        if isinstance(value, StoredTensor):
            return _generate_array(value.dtype.name, value.shape, None, random)
        # An export stores the example's values. Its integers are known to be valid, so they are kept.
        if isinstance(value, np.ndarray) and is_inexact(value.dtype):
            return _generate_array(value.dtype.name, value.shape, None, random)
        return value

    return [map_leaves(randomize_leaf, example, leaf_types=(StoredTensor,)) for _ in range(count)]


def _read_example(file: ModelFile, schema: Schema) -> Any:
    path = file.path
    if all(argument.has_default for argument in schema.arguments):
        return ()
    if identify_file(path) is FileKind.FLATBUFFER:
        return None
    with Archive(path) as archive, report_parse_errors(path):
        if "traced_inputs.pkl" in archive:
            examples = archive.unpickle("traced_inputs.pkl", full_strings=True)
            return tuple(examples[schema.name]) if schema.name in examples else None
        names = [name for name in archive.list_records("data/sample_inputs/") if archive.get_size(name)]
        if not names or schema.name != "forward":
            return None
        example_path = file.create_directory() / "example"
        with archive.open(names[0]) as record:
            example_path.write_bytes(record.read())
        args, kwargs = read_saved_value(example_path)
    return dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
