"""The dtype table, with each format's identifiers, and tensor metadata."""

from __future__ import annotations

import math
import re
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np


class DType(NamedTuple):
    name: str
    code: int  # c10::ScalarType
    itemsize: int
    storage: str  # The class in a pickle.
    export_code: int | None = None
    safetensors: str | None = None

    @property
    def is_numpy_compatible(self) -> bool:
        """Whether NumPy supports this dtype, natively or through ml_dtypes."""
        pattern = r"bool|u?int(8|\d\d)|b?float(\d\d|8_\w+)|complex(64|128)"
        return self.name in DTYPES and bool(re.fullmatch(pattern, self.name))

    def to_numpy(self) -> np.dtype[Any]:
        import numpy as np  # `inspect` must not import NumPy.

        if self.name.startswith(("bfloat", "float8")):
            import_module("ml_dtypes")  # It registers these names with NumPy, and is slow to import.
        return np.dtype(self.name)


# Every element type of libtorch 2.10, under torch's names and in the order of their codes.
DTYPES = {
    dtype.name: dtype
    for dtype in [
        DType("uint8", 0, 1, "ByteStorage", 1, "U8"),
        DType("int8", 1, 1, "CharStorage", 2, "I8"),
        DType("int16", 2, 2, "ShortStorage", 3, "I16"),
        DType("int32", 3, 4, "IntStorage", 4, "I32"),
        DType("int64", 4, 8, "LongStorage", 5, "I64"),
        DType("float16", 5, 2, "HalfStorage", 6, "F16"),
        DType("float32", 6, 4, "FloatStorage", 7, "F32"),
        DType("float64", 7, 8, "DoubleStorage", 8, "F64"),
        DType("complex32", 8, 4, "ComplexHalfStorage", 9),
        DType("complex64", 9, 8, "ComplexFloatStorage", 10, "C64"),
        DType("complex128", 10, 16, "ComplexDoubleStorage", 11),
        DType("bool", 11, 1, "BoolStorage", 12, "BOOL"),
        DType("qint8", 12, 1, "QInt8Storage"),
        DType("quint8", 13, 1, "QUInt8Storage"),
        DType("qint32", 14, 4, "QInt32Storage"),
        DType("bfloat16", 15, 2, "BFloat16Storage", 13, "BF16"),
        DType("quint4x2", 16, 1, "QUInt4x2Storage"),
        DType("quint2x4", 17, 1, "QUInt2x4Storage"),
        DType("bits1x8", 18, 1, "Bits1x8Storage"),
        DType("bits2x4", 19, 1, "Bits2x4Storage"),
        DType("bits4x2", 20, 1, "Bits4x2Storage"),
        DType("bits8", 21, 1, "Bits8Storage"),
        DType("bits16", 22, 2, "Bits16Storage"),
        DType("float8_e5m2", 23, 1, "Float8_e5m2Storage", 30, "F8_E5M2"),
        DType("float8_e4m3fn", 24, 1, "Float8_e4m3fnStorage", 29, "F8_E4M3"),
        DType("float8_e5m2fnuz", 25, 1, "Float8_e5m2fnuzStorage", 32, "F8_E5M2FNUZ"),
        DType("float8_e4m3fnuz", 26, 1, "Float8_e4m3fnuzStorage", 31, "F8_E4M3FNUZ"),
        DType("uint16", 27, 2, "UInt16Storage", 28, "U16"),
        DType("uint32", 28, 4, "UInt32Storage", 34, "U32"),
        DType("uint64", 29, 8, "UInt64Storage", 35, "U64"),
        *(DType(f"uint{bits}", 29 + bits, 1, f"UInt{bits}Storage") for bits in range(1, 8)),
        *(DType(f"int{bits}", 36 + bits, 1, f"Int{bits}Storage") for bits in range(1, 8)),
        DType("float8_e8m0fnu", 44, 1, "Float8_e8m0fnuStorage", 33, "F8_E8M0"),
        DType("float4_e2m1fn_x2", 45, 1, "Float4_e2m1fn_x2Storage"),
    ]
}
BY_CODE = {dtype.code: dtype for dtype in DTYPES.values()}
# Only these count the values in a byte as separate elements.
_PER_BYTE = {"quint4x2": 2, "quint2x4": 4}


def get_dtype(name: str) -> DType:
    """Return the dtype `name`, or a placeholder with an `itemsize` of 0 if libtorch has no such dtype."""
    return DTYPES.get(name) or DType(name, -1, 0, "")


class StoredTensor(NamedTuple):
    """A view of the file storage with the key `storage`. Offset and strides are in elements."""

    storage: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    device: str = "cpu"
    requires_grad: bool = False
    lazy_flags: tuple[str, ...] = ()  # "conj" and "neg": operations that torch has yet to apply.
    stored_bytes: int = 0  # The size of its data, for a dtype that has no `itemsize`.

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        if not self.dtype.itemsize:
            return self.stored_bytes
        return -(-self.numel * self.dtype.itemsize // _PER_BYTE.get(self.dtype.name, 1))

    @property
    def extent(self) -> int:
        """The minimum size of the storage, in bytes."""
        if not self.numel:
            return 0
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return (self.offset + last + 1) * self.dtype.itemsize


def validate_sizes(values: object) -> tuple[int, ...]:
    """Return `values` as a tuple. Raise ValueError unless they are valid tensor sizes or strides."""
    if isinstance(values, list | tuple) and len(values) <= 64:
        numbers = tuple(values)
        if all(type(number) is int and 0 <= number < 2**63 for number in numbers):
            return numbers
    raise ValueError("invalid tensor sizes: expected at most 64 non-negative 64-bit integers")


def compute_contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
