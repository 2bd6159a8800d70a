"""One table for each libtorch enum that an IValue stores as an int, with torch's member names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bridge.core.base import dtypes
from bridge.core.base.conversion_error import ConversionError, describe_value
from bridge.errors import BridgeError, BridgeValueError


class EnumTable(NamedTuple):
    """The member `names` of an enum, indexed by code. `label` names the enum in error messages."""

    label: str
    names: Sequence[str]

    def get_code(self, name: object) -> int:
        """Return the code of the member `name`, or raise BridgeValueError."""
        if not isinstance(name, str) or name not in self.names:
            raise BridgeValueError(
                f"invalid {self.label}: expected one of {', '.join(map(repr, self.names))}, "
                f"got {describe_value(name)}"
            )
        return self.names.index(name)

    def get_name(self, code: int) -> str:
        """Return the name of the member with `code`, or raise BridgeValueError."""
        if not 0 <= code < len(self.names):
            raise BridgeValueError(f"invalid {self.label} code {code}: expected 0 to {len(self.names) - 1}")
        return self.names[code]


SCALAR_TYPES = EnumTable("dtype", dtypes.NAMES)
LAYOUTS = EnumTable(
    "layout",
    ("strided", "sparse_coo", "sparse_csr", "_mkldnn", "sparse_csc", "sparse_bsr", "sparse_bsc", "jagged"),
)
MEMORY_FORMATS = EnumTable(
    "memory format", ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
)
QSCHEMES = EnumTable(
    "quantization scheme",
    (
        *("per_tensor_affine", "per_channel_affine", "per_tensor_symmetric", "per_channel_symmetric"),
        "per_channel_affine_float_qparams",
    ),
)

# The enums that operators and Java methods accept and return by member name, keyed by C++ type name.
TABLES_BY_TYPE_NAME = {"ScalarType": SCALAR_TYPES, "Layout": LAYOUTS, "MemoryFormat": MEMORY_FORMATS}
ENUM_BY_MEMBER_NAME = {name: enum for enum, table in TABLES_BY_TYPE_NAME.items() for name in table.names}


def to_dtype(code: int) -> np.dtype[Any] | str:
    """Return the NumPy dtype for the ScalarType `code`, or torch's name if NumPy has no such dtype."""
    name, dtype = SCALAR_TYPES.get_name(code), dtypes.to_numpy_dtype(code)
    return name if dtype is None else dtype


def encode_member(enum: str, value: object) -> int:
    """Return the code of the argument `value`, a member of the enum with the C++ type name `enum`.

    Raises ConversionError, also for an int: libtorch would use it as an unchecked table index.
    """
    try:
        return (
            dtypes.get_dtype_code(value)
            if enum == "ScalarType"
            else TABLES_BY_TYPE_NAME[enum].get_code(value)
        )
    except BridgeError as error:
        raise ConversionError(str(error)) from None


def decode_member(enum: str, code: int) -> np.dtype[Any] | str | None:
    """Return the NumPy dtype or the member name for the result `code`, or None if it is undefined."""
    names = TABLES_BY_TYPE_NAME[enum].names
    if not 0 <= code < len(names):
        return None
    return to_dtype(code) if enum == "ScalarType" else names[code]
