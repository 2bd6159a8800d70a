"""Detection of the CPU's features, and the cost model that chooses between OpenBLAS and oneDNN."""

from functools import cache

import jpype

from bridge.errors import UnsupportedModelError
from bridge.optimizer.templates import evaluate_template
from bridge.runtime import jvm
from bridge.runtime.classes import J, get_torch_function
from bridge.runtime.strings import read_text
from bridge.schema.optimization_report import Target
from bridge.schema.precisions import DEFAULT_PRECISION, Precision

# Below this multiplication count OpenBLAS uses one thread, and finishes before oneDNN has selected a kernel.
PARALLEL_THRESHOLD = 2**19
# Without AVX-512 OpenBLAS repacks even small weights in each call, which costs as much as this many input
# rows. oneDNN is faster once the repacking and the product together cost twice `PARALLEL_THRESHOLD`.
_REPACKING_COST_IN_ROWS = 22


def detect_target() -> Target:
    """Return the CPU and thread count of this process."""
    return Target("cpu", _detect_capability(), jvm.get_active_settings().threads)


@cache
def _detect_capability() -> str:
    return read_text(get_torch_function("get_cpu_capability", J.BytePointer)())


def has_onednn() -> bool:
    return bool(get_torch_function("hasMKLDNN", jpype.JBoolean)())


def has_avx512(target: Target) -> bool:
    return target.capability == "AVX512"


def check_precision(precision: Precision) -> None:
    """Raise `UnsupportedModelError` unless oneDNN can compute in `precision` on this CPU."""
    requirement = precision.requirement
    if requirement and not (
        has_onednn() and evaluate_template(f"return ops.mkldnn.{requirement.operator}()")
    ):
        raise UnsupportedModelError(
            f"precision {precision.name!r} is unavailable: it requires oneDNN and a CPU with "
            f"{requirement.description}; use precision={DEFAULT_PRECISION.name!r}"
        )


def get_blas_input_limit(target: Target, input_size: int, output_size: int) -> int:
    """Return the most input elements for which a linear layer of these sizes is faster in OpenBLAS."""
    limit = PARALLEL_THRESHOLD // output_size
    if has_avx512(target):
        return limit
    # At exactly the threshold OpenBLAS would wake its threads, which then compete with those of oneDNN.
    return max(0, min(limit - 1, 2 * limit - _REPACKING_COST_IN_ROWS * input_size))
