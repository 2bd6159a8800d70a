import numpy as np
import pytest

from tests.optimizer.building import (
    assert_same_outcome,
    build_forward_module,
    generate_non_finite_copies,
    generate_normal,
    optimize_and_compare,
)
from tests.optimizer.profiling import AT_LEAST_ONCE, ATTENTION, CONVOLUTION_KERNEL, record_operators

ATTEND = "torch.scaled_dot_product_attention"
FALLBACK = {ATTENTION: 1, CONVOLUTION_KERNEL: 0}
CHUNKED_PATH = {ATTENTION: 2, CONVOLUTION_KERNEL: 0}
ONEDNN_PATH = {ATTENTION: 0, CONVOLUTION_KERNEL: AT_LEAST_ONCE}
# The sizes are the query count, key count and head size. oneDNN needs several chunks only for the last.
PATH_BY_SIZES = {
    (20, 20, 16): FALLBACK,
    (300, 140, 64): CHUNKED_PATH,
    (130, 300, 64): ONEDNN_PATH,
    (530, 600, 32): ONEDNN_PATH,
}
pytestmark = pytest.mark.usefixtures("multithreaded_attention")


def generate_heads(query_count, key_count, head_size):
    return (
        generate_normal(2, 2, query_count, head_size),
        generate_normal(2, 2, key_count, head_size),
        generate_normal(2, 2, key_count, 24),
    )


@pytest.mark.parametrize("sizes", PATH_BY_SIZES)
@pytest.mark.parametrize("options", ["", ", scale=0.3", ", is_causal=True"])
def test_attention_matches_original_at_every_length(sizes, options):
    model, (q, k, v) = (
        build_forward_module(f"return {ATTEND}(q, k, v{options}).view([-1])", "q, k, v"),
        generate_heads(*sizes),
    )
    path = PATH_BY_SIZES[sizes]
    if path == CHUNKED_PATH and "is_causal" in options:
        path = ONEDNN_PATH
    optimized = optimize_and_compare(model, (q, k, v), executes=path)
    for non_finite_k, non_finite_v in zip(
        generate_non_finite_copies(k), generate_non_finite_copies(v), strict=True
    ):
        assert_same_outcome(model, optimized, q, non_finite_k, v)
        assert_same_outcome(model, optimized, q, k, non_finite_v, executes={ATTENTION: AT_LEAST_ONCE})


@pytest.mark.parametrize("sizes", PATH_BY_SIZES)
def test_attention_supports_every_mask_type(sizes):
    source = f"return {ATTEND}(q, k, v, mask) + {ATTEND}(q * 2, k, v, mask)"
    model, (q, k, v) = build_forward_module(source, "q, k, v, mask: Optional[Tensor]"), generate_heads(*sizes)
    visible = generate_normal(2, 1, *sizes[:2]) > 0
    visible[0, 0, 3] = False  # A fully masked query.
    masks = [
        None,
        visible,
        visible[:, :, :1],
        visible[0, 0],
        np.where(visible, generate_normal(*sizes[:2]), -np.inf),
    ]
    path = {
        name: count if count == AT_LEAST_ONCE else 2 * count for name, count in PATH_BY_SIZES[sizes].items()
    }
    optimized = optimize_and_compare(model, *((q, k, v, mask) for mask in masks[:2]), executes=path)
    for mask in masks:
        # Both layers share one conversion of a boolean mask.
        conversions = {"aten::bitwise_not": int(mask is not None and mask.dtype == bool)}
        assert assert_same_outcome(model, optimized, q, k, v, mask, executes=path | conversions)
    float64_heads = (x.astype(np.float64) for x in (q, k, v))
    assert assert_same_outcome(model, optimized, *float64_heads, visible, executes=FALLBACK | {ATTENTION: 2})
    for invalid in (visible[..., 1:], visible.astype(np.int64), visible[0, 0, 0], visible[None]):
        assert_same_outcome(model, optimized, q, k, v, invalid)


@pytest.mark.parametrize("offset", [2000, -1e4, np.finfo(np.float32).min, -np.inf])
def test_large_mask_offset_preserves_score_precision_in_bfloat16(offset, bfloat16):
    model = build_forward_module(f"return {ATTEND}(q, k, v, mask)", "q, k, v, mask")
    mask = generate_normal(130, 300) + np.float32(offset)
    # The lowest float32 overflows in bfloat16, so libtorch's kernel may recompute that result.
    path = {CONVOLUTION_KERNEL: AT_LEAST_ONCE} if offset < -1e4 else ONEDNN_PATH
    assert assert_same_outcome(
        model, model.optimize(bfloat16), *generate_heads(130, 300, 64), mask, tolerance=0.02, executes=path
    )


def test_other_ranks_broadcasts_and_empty_input_take_fallback():
    model, (q, k, v) = (
        build_forward_module(f"return {ATTEND}(q, k, v)", "q, k, v"),
        generate_heads(130, 300, 64),
    )
    others = [(q[0], k[0], v[0]), (q[None], k[None], v[None]), (q, k[:1], v[:1]), (q, k[:, :1], v[:, :1])]
    optimize_and_compare(model, *others, (q[:0], k[:0], v[:0]), (q, k, v[..., :0]), executes=FALLBACK)


def test_mask_modified_between_layers_is_converted_again():
    source = f"""
    mask = mask.clone()
    first = {ATTEND}(q, k, v, mask)
    mask.logical_not_()
    return first + 2 * {ATTEND}(q, k, v, mask)
    """
    optimize_and_compare(
        build_forward_module(source, "q, k, v, mask"),
        (*generate_heads(20, 20, 16), generate_normal(20, 20) > 0),
        executes={"aten::bitwise_not": 2},
    )


def test_transposed_heads_are_not_copied():
    source = f"q = x.transpose(1, 2).contiguous()\nreturn {ATTEND}(q, k, v).sum()"
    q, k, v = generate_heads(20, 20, 16)
    arguments = q.swapaxes(1, 2), k, v
    optimized = optimize_and_compare(build_forward_module(source, "x, k, v"), arguments, executes=FALLBACK)
    with record_operators() as operators:
        optimized(*arguments)
    assert "aten::contiguous" not in operators[: operators.index(ATTENTION)]


def test_attention_with_dropout_is_not_rewritten():
    model = build_forward_module(f"return {ATTEND}(q, k, v, None, 1.0)", "q, k, v")
    optimize_and_compare(model, generate_heads(130, 300, 64), executes=FALLBACK, absent=["mkldnn::"])
