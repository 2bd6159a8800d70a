import numpy as np
import pytest

from tests.optimizer.building import (
    assert_same_outcome,
    assert_same_results,
    build_forward_module,
    generate_non_finite_copies,
    generate_normal,
    optimize_and_compare,
)
from tests.optimizer.profiling import AT_LEAST_ONCE, ATTENTION, CONVOLUTION_KERNEL

NO_ORIGINAL_OPERATOR = {"aten::softmax": 0, "aten::matmul": 0, "aten::bmm": 0}
FAST_PATH = NO_ORIGINAL_OPERATOR | {ATTENTION: 1}
FALLBACK = {ATTENTION: 0, "aten::softmax": 1}
SCORES = "torch.matmul(q, k.transpose(-1, -2))"
LOWEST = float(np.finfo(np.float32).min)
pytestmark = pytest.mark.usefixtures("multithreaded_attention")


def build_attention_model(scores):
    source = f"return torch.matmul(torch.softmax({scores}, -1), v).view([-1])"
    return build_forward_module(source, "q, k, v, offset, hidden")


def generate_inputs(query_count, key_count, head_size):
    hidden = generate_normal(2, 1, query_count, key_count) > 0.5
    hidden[..., 0] = False
    heads = [generate_normal(2, 3, length, head_size) for length in (query_count, key_count, key_count)]
    return [*heads, generate_normal(3, 1, key_count), hidden]


@pytest.mark.parametrize(
    ("sizes", "path"),
    [
        ((5, 3, 8), FAST_PATH),
        ((20, 33, 16), FAST_PATH),
        ((300, 140, 64), NO_ORIGINAL_OPERATOR | {ATTENTION: 2}),
        ((130, 300, 64), NO_ORIGINAL_OPERATOR | {ATTENTION: 0, CONVOLUTION_KERNEL: AT_LEAST_ONCE}),
    ],
    ids=["tiny", "short", "chunked", "onednn"],
)
@pytest.mark.parametrize(
    "scores",
    [
        f"{SCORES} * 0.2",
        f"({SCORES} / 8 + offset).add_(offset * hidden)",
        f"({SCORES} * 0.25).masked_fill(hidden, float('-inf'))",
        f"{SCORES}.div_(4.0).add(offset).masked_fill_(hidden, {LOWEST})",
    ],
)
def test_fused_attention_matches_original_on_extreme_values(scores, sizes, path):
    model, arguments = build_attention_model(scores), generate_inputs(*sizes)
    optimized = optimize_and_compare(model, tuple(arguments), executes=path)
    q, k, v, offset, hidden = arguments
    for index in (1, 2, 3):
        for non_finite in generate_non_finite_copies(arguments[index]):
            assert assert_same_outcome(
                model, optimized, *arguments[:index], non_finite, *arguments[index + 1 :]
            )
    for row_offset in (-np.inf, LOWEST):
        assert assert_same_outcome(model, optimized, q, k, v, np.full_like(offset, row_offset), hidden)
    assert assert_same_outcome(model, optimized, q, k, v, offset, np.ones_like(hidden))
    # The original operators recompute a fused result that has a NaN or a zero row.
    assert assert_same_outcome(
        model, optimized, np.full_like(q, np.nan), k, v, offset, hidden, executes={"aten::softmax": 1}
    )
    assert assert_same_outcome(model, optimized, q, k, 0 * v, offset, hidden, executes={"aten::softmax": 1})


def test_guard_selects_path_by_rank_broadcasting_and_dtype():
    model = build_attention_model(f"({SCORES} * 0.3 + offset).masked_fill(hidden, float('-inf'))")
    q, k, v, offset, hidden = generate_inputs(7, 9, 8)
    optimized = optimize_and_compare(
        model,
        (q[0], k[0], v[0], offset, hidden[0]),
        (q, k, v, offset[0, 0, :1], hidden[..., :1] | False),
        executes=FAST_PATH,
    )
    assert_same_results(
        model,
        optimized,
        (q[0, 0], k[0, 0], v[0, 0], offset[0], hidden[0, 0]),
        (q[0], k[0], v[0], offset, hidden),
        (q, k[:1], v[:, :1], offset, hidden),
        (q, k, v[..., :5], offset, hidden),
        (q, k, v, offset[None, None], hidden),
        (q, k, v, offset.astype(np.int64), hidden),
        (q[:0], k[:0], v[:0], offset, hidden[:0]),
        (q, k[:, :, :0], v[:, :, :0], offset[..., :0], hidden[..., :0]),
        (*(x.astype(np.float64) for x in (q, k, v)), offset, hidden),
        executes=FALLBACK,
    )
    for invalid in [(offset[..., 1:], hidden), (offset, hidden.astype(np.float32))]:
        assert not assert_same_outcome(model, optimized, q, k, v, *invalid)


@pytest.mark.parametrize(
    "mask_operator",
    [
        "add(offset.view([3, 1, 8]))",
        "masked_fill(hidden.view([2, 1, 8, 8]), float('-inf'))",
        f"add(torch.matmul(torch.softmax({SCORES} * 2, -1), v))",
    ],
)
def test_attention_is_fused_if_its_mask_is_also_rewritten(mask_operator):
    source = f"return torch.matmul(torch.softmax({SCORES}.{mask_operator}, -1), v), q"
    optimize_and_compare(
        build_forward_module(source, "q, k, v, offset, hidden"),
        tuple(generate_inputs(8, 8, 8)),
        executes=FAST_PATH | {ATTENTION: source.count("softmax")},
    )


def test_fused_bmm_accepts_only_rank_three():
    model = build_forward_module(
        "return torch.bmm(torch.softmax(torch.bmm(q, k.transpose(-1, -2)), -1), v)", "q, k, v"
    )
    q, k, v, *_ = generate_inputs(7, 9, 8)
    assert not assert_same_outcome(
        model, optimize_and_compare(model, (q[0], k[0], v[0]), executes=FAST_PATH), q, k, v
    )


@pytest.mark.parametrize(
    "source",
    [
        f"p = torch.softmax({SCORES}, -1)\nreturn torch.matmul(p, v), p",
        f"return torch.matmul(torch.softmax({SCORES}, -2), v)",
        f"return torch.matmul(v.transpose(-1, -2), torch.softmax({SCORES}, -1))",
        f"return torch.matmul(torch.softmax(({SCORES} + offset) * 2, -1), v)",
        f"return torch.matmul(torch.softmax({SCORES} / 1e-320, -1), v)",
        f"return torch.matmul(torch.softmax({SCORES} * q.size(0), -1), v)",
        f"return torch.matmul(torch.softmax({SCORES}.masked_fill(hidden, -5.0), -1), v)",
        f"return torch.matmul(torch.softmax({SCORES}, -1).to(5).to(6), v)",
        f"q = q.clone()\ns = {SCORES}\nq.mul_(2)\nreturn torch.matmul(torch.softmax(s, -1), v), q",
    ],
)
def test_inequivalent_patterns_are_not_fused(source):
    optimize_and_compare(
        build_forward_module(source, "q, k, v, offset, hidden"),
        tuple(generate_inputs(9, 9, 8)),
        executes=FALLBACK,
        absent=[ATTENTION],
    )
