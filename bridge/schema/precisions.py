"""The precisions that `Module.optimize` supports. It imports neither the JVM nor NumPy."""

from typing import NamedTuple

from bridge.errors import BridgeValueError
from bridge.formats.tensor_metadata import DTYPES, DType


class Requirement(NamedTuple):
    """A CPU feature that a precision needs."""

    operator: str
    """The oneDNN operator without arguments that returns whether the CPU has the feature."""
    description: str


class Precision(NamedTuple):
    """The arithmetic of an optimized model's layers. The model's inputs and outputs stay float32."""

    name: str
    dtype: DType
    """The dtype of the inputs and outputs of kernels."""
    weight_dtype: DType
    """The dtype of packed weights."""
    rtol: float
    """The default relative tolerance between two runs in this precision, measured with scripts/comparator."""
    requirement: Requirement | None = None

    @property
    def requires_casts(self) -> bool:
        """Whether the input of a kernel is downcast from float32, and its output upcast."""
        return self.dtype.name != "float32"


PRECISIONS = {
    precision.name: precision
    for precision in [
        Precision("float32", DTYPES["float32"], DTYPES["float32"], 1e-4),
        Precision(
            "bfloat16",
            DTYPES["bfloat16"],
            DTYPES["bfloat16"],
            0.05,
            Requirement("_is_mkldnn_bf16_supported", "AVX-512 or AMX"),
        ),
    ]
}
DEFAULT_PRECISION = PRECISIONS["float32"]


def get_precision(name: object) -> Precision:
    """Return the precision `name`, or raise `BridgeValueError` if there is none."""
    if not isinstance(name, str) or name not in PRECISIONS:
        raise BridgeValueError(f"invalid precision {name!r}: expected {' or '.join(map(repr, PRECISIONS))}")
    return PRECISIONS[name]
