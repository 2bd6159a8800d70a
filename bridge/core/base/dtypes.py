"""The mapping between libtorch's ScalarType codes and NumPy dtypes."""

from functools import cache
from typing import Any

import numpy as np

from bridge.errors import BridgeTypeError
from bridge.formats.tensor_metadata import BY_CODE, DTYPES

NAMES = tuple(DTYPES)
CODES = {name: dtype.code for name, dtype in DTYPES.items()}


@cache
def to_numpy_dtype(code: int) -> np.dtype[Any] | None:
    """Return the NumPy dtype for the ScalarType `code`, or None if there is none."""
    return BY_CODE[code].to_numpy() if code in BY_CODE and BY_CODE[code].is_numpy_compatible else None


@cache
def get_array_dtype_code(dtype: np.dtype[Any]) -> int:
    """Return the ScalarType code for the NumPy `dtype`, in either byte order."""
    if dtype.name not in DTYPES or not DTYPES[dtype.name].is_numpy_compatible:
        raise BridgeTypeError(f"unsupported tensor dtype {dtype}; convert the array with astype()")
    return CODES[dtype.name]


def get_dtype_code(dtype: object) -> int:
    """Return the ScalarType code for `dtype`: torch's name, a NumPy dtype, or a scalar type."""
    if isinstance(dtype, str) and dtype in CODES:
        return CODES[dtype]
    if isinstance(dtype, np.dtype | type):
        return get_array_dtype_code(np.dtype(dtype))
    raise BridgeTypeError(f"invalid dtype {dtype!r}: expected a dtype such as 'float32' or numpy.int64")
