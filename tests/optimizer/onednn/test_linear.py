import numpy as np
import pytest

import bridge
from tests.optimizer.building import (
    assert_close,
    assert_same_outcome,
    assert_same_results,
    build_forward_module,
    generate_normal,
    generate_weight,
    get_graph_text,
    optimize_and_compare,
)
from tests.optimizer.profiling import LINEAR_KERNEL, assert_executes, record_operators

NO_NATIVE_PRODUCT = dict.fromkeys(["aten::linear", "aten::addmm", "aten::mm", "aten::matmul"], 0)
NO_GEMV = {"aten::mv": 0, "aten::addmv": 0}
FAST_PATH = {LINEAR_KERNEL: 1} | NO_NATIVE_PRODUCT | NO_GEMV
FALLBACK = {LINEAR_KERNEL: 0, "aten::linear": 1} | NO_GEMV
W, B = generate_weight(1500, 1600), generate_normal(1500)
ROWS = [generate_normal(*shape, 1600) for shape in [(5,), (), (2, 3), (2, 1, 2)]]
EMPTY_ROWS = [generate_normal(0, 1600), generate_normal(3, 0, 1600)]


def test_linear_matches_numpy_at_any_rank():
    model = build_forward_module("return torch.linear(x, self.w, self.b)", w=W, b=B)
    optimized = optimize_and_compare(model, *ROWS, executes=FAST_PATH)
    assert_same_results(model, optimized, *EMPTY_ROWS, executes=FALLBACK)
    assert_close(optimized(ROWS[0]), ROWS[0] @ W.T + B)


@pytest.mark.parametrize(
    "source",
    [
        "torch.addmm(self.b, x, self.w)",
        "torch.mm(x, self.w)",
        "torch.matmul(x, self.w)",
        "torch.matmul(x, self.w).add_(self.b)",
    ],
)
def test_matrix_products_are_lowered_as_linear(source):
    model = build_forward_module(f"return {source}", w=W.T.copy(), b=B)
    optimized = optimize_and_compare(model, ROWS[0], executes=FAST_PATH | {"aten::add_": 0})
    for x in ROWS + EMPTY_ROWS:
        assert_same_outcome(model, optimized, x)


@pytest.mark.parametrize(
    ("source", "w", "b"),
    [
        ("torch.addmm(self.b, x, self.w.t(), alpha=2)", W, B),
        ("torch.addmm(self.b, x, self.w.t())", W, generate_normal(5, 1)),
        ("torch.linear(x, self.w, self.b)", W, generate_normal(1)),
        ("torch.linear(x.double(), self.w, self.b)", W.astype(np.float64), B.astype(np.float64)),
        ("torch.linear(x, self.w) + self.b", W[0], B[0]),
        ("torch.linear(self.w, x)", W, B),
        ("torch.linear(x, self.w.mul_(1.0), self.b)", W, B),
    ],
)
def test_unsupported_layers_are_not_lowered(source, w, b):
    model = build_forward_module(f"return {source}", w=w, b=np.asarray(b))
    operator = "aten::addmm" if "addmm" in source else "aten::linear"
    optimize_and_compare(model, ROWS[0], executes={operator: 1}, absent=[LINEAR_KERNEL])


@pytest.mark.parametrize(
    "x", [ROWS[0].astype(np.float64), ROWS[0].astype(np.int64), generate_normal(5, 7), generate_normal()]
)
def test_invalid_input_raises_original_error(x):
    model = build_forward_module("return torch.linear(x, self.w, self.b)", w=W, b=B)
    messages = []
    for module in (model, model.optimize()):
        with assert_executes(FALLBACK), pytest.raises(bridge.BridgeError) as raised:
            module(np.asarray(x))
        messages.append(str(raised.value).splitlines()[0])
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("source", "gemv_counts"),
    [
        ("torch.linear(x, self.w, self.b)", {"aten::addmv": 1}),
        ("torch.gelu(torch.linear(x, self.w))", {"aten::mv": 1}),
        ("torch.addmm(self.b, x, self.t)", {"aten::addmv": 1}),
        ("torch.matmul(x, self.t).add_(self.b).view([-1])", {"aten::mv": 1}),
        (
            "torch.linear(x, self.w, self.b) * torch.linear(x, self.w * 2).relu_()",
            {"aten::addmv": 1, "aten::mv": 1},
        ),
        ("torch.linear(x[..., :1].expand_as(x), self.w, self.b)", {"aten::addmv": 1}),
        ("torch.linear(x.repeat_interleave(2, -1)[..., ::2], self.w, self.b)", {"aten::addmv": 1}),
        ("torch.linear(x.to_sparse(), self.w)", {}),
    ],
)
def test_single_row_uses_gemv_without_avx512(source, gemv_counts, avx512):
    w = generate_weight(200, 300)
    model = build_forward_module(f"return {source}", w=w, t=w.T.copy(), b=generate_normal(200))
    optimized = optimize_and_compare(
        model,
        generate_normal(1, 300),
        executes={LINEAR_KERNEL: 0} | NO_GEMV | ({} if avx512 else gemv_counts),
    )
    # Only without AVX-512 is oneDNN faster for two rows. Two layers share one kernel, and a sparse
    # input always takes the fallback.
    kernel_count = 1 if gemv_counts else 0
    assert_same_results(
        model,
        optimized,
        generate_normal(2, 300),
        executes=NO_GEMV | {LINEAR_KERNEL: 0 if avx512 else kernel_count},
    )
    assert_same_results(
        model, optimized, generate_normal(40, 300), executes=NO_GEMV | {LINEAR_KERNEL: kernel_count}
    )
    assert ("mv(" in get_graph_text(optimized)) != avx512
    for shape in [(300,), (1, 1, 300), (0, 300), (300, 1), (2, 150), ()]:
        assert_same_outcome(model, optimized, np.asarray(generate_normal(*shape)))
    assert_same_outcome(model, optimized, generate_normal(1, 300).astype(np.float64), executes=NO_GEMV)


@pytest.mark.parametrize("shape", [(300,), (1, 1, 300)])
def test_gemv_accepts_single_row_of_any_rank(shape, avx512):
    model = build_forward_module("return torch.linear(x, self.w)", w=generate_weight(200, 300))
    optimize_and_compare(
        model, generate_normal(*shape), executes=FALLBACK if avx512 else {"aten::mv": 1, "aten::linear": 0}
    )


def test_gemv_propagates_infinite_weights_like_gemm(avx512):
    w, x = generate_weight(200, 300), generate_normal(1, 300)
    w[3, 7], w[5, 8], x[0, 7] = np.inf, -np.inf, 0
    for source in ("torch.linear(x, self.w)", "torch.mm(x, self.t)"):
        optimized = build_forward_module(f"return {source}", w=w, t=w.T.copy()).optimize()
        with assert_executes({"aten::mv": int(not avx512)}):
            y = optimized(x)[0]
        assert (np.flatnonzero(np.isnan(y)).tolist(), np.flatnonzero(np.isinf(y)).tolist()) == ([3], [5])


@pytest.mark.usefixtures("avx512")
@pytest.mark.parametrize(
    ("shape", "path"), [((32, 32), FALLBACK), ((800, 800), FAST_PATH), ((600, 600), NO_GEMV)]
)
def test_small_and_large_layers_do_not_use_gemv(shape, path):
    model = build_forward_module("return torch.linear(x, self.w)", w=generate_weight(*shape))
    optimize_and_compare(model, generate_normal(1, shape[1]), executes=path, absent=["mv("])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_strided_batch_is_made_contiguous_for_one_product(dtype):
    w, b, x = (
        array.astype(dtype)
        for array in (generate_weight(24, 700), generate_normal(24), generate_normal(2, 3, 700))
    )
    model = build_forward_module("return torch.linear(x.transpose(0, 1), self.w, self.b)", w=w, b=b)
    optimized = optimize_and_compare(model, x, x[:0], x[None], executes=FALLBACK | {"aten::contiguous": 1})
    assert_same_results(model, optimized, x[0].T, executes={"aten::contiguous": 0})
    assert_close(optimized(x), x.swapaxes(0, 1) @ w.T + b)


def test_product_of_two_inputs_is_not_made_contiguous():
    model = build_forward_module("return torch.matmul(x, x.transpose(1, 2))")
    optimize_and_compare(
        model, generate_normal(2, 3, 4), executes={"aten::matmul": 1}, absent=["aten::contiguous"]
    )


def test_sparse_input_and_gradients_take_fallback():
    optimized = build_forward_module("return torch.linear(x.to_sparse(), self.w)", w=W).optimize()
    with assert_executes(FALLBACK):
        assert_close(optimized(ROWS[0]), ROWS[0] @ W.T)
    source = """
    x = x.clone().requires_grad_()
    torch.relu(torch.linear(x, self.w)).sum().backward()
    return x.grad
    """
    optimized = build_forward_module(source, w=W).optimize()
    with bridge.enable_grad(), assert_executes(FALLBACK):
        gradient = optimized(ROWS[0])
    assert LINEAR_KERNEL in get_graph_text(optimized)
    assert_close(gradient.numpy(), (ROWS[0] @ W.T > 0).astype(np.float32) @ W)


@pytest.mark.parametrize(
    ("activation", "post_op"),
    [
        ("torch.gelu(y)", "gelu"),
        ('torch.gelu(y, approximate="tanh")', "gelu"),
        ("torch.gelu(y.view([-1, 5, 300]))", "gelu"),
        ("0.5 * y * (1.0 + torch.tanh(0.7978845608028654 * (y + 0.044715 * torch.pow(y, 3.0))))", "gelu"),
        ("0.5 * y * (1.0 + torch.tanh(y * 0.7978845608 * (1.0 + 0.044715 * y * y)))", "gelu"),
        ("y * torch.sigmoid(y)", "swish"),
        ("torch.silu_(y)", "swish"),
        ("torch.sigmoid(y)", "sigmoid"),
        ("torch.tanh(y)", "tanh"),
        ("torch.hardswish(y)", "hardswish"),
        ("torch.leaky_relu(y, 0.2)", "leaky_relu"),
        # oneDNN's versions of these do not propagate NaN.
        ("torch.relu(y)", "none"),
        ("torch.leaky_relu(y, 0.0)", "none"),
        ("torch.hardtanh(y, 0.0, 6.0)", "none"),
        ("torch.hardsigmoid(y)", "none"),
        # These resemble a fusible activation, but are not equivalent to one.
        ("0.5 * y * (1.0 + torch.tanh(0.7978845608028654 * (y + 0.05 * torch.pow(y, 3.0))))", "none"),
        ("y * torch.sigmoid(y.flip([0]))", "none"),
        ("torch.gelu(y) + y", "none"),
        ("torch.sigmoid(y) * y.add_(1)", "none"),
    ],
)
def test_activation_is_fused_only_if_equivalent(activation, post_op):
    model = build_forward_module(f"y = torch.linear(x, self.w)\nreturn {activation}", w=W[:, :64].copy())
    x = 8 * generate_normal(12, 64)
    optimized = optimize_and_compare(model, x, executes=FAST_PATH)
    assert f'value="{post_op}"' in get_graph_text(optimized)
    with record_operators() as operators:
        optimized(x)
    later_operators = set(operators[operators.index(LINEAR_KERNEL) + 1 :])
    assert (later_operators <= {"aten::view"}) == (post_op != "none")


PROJECTIONS = {
    "q": generate_weight(300, 400),
    "k": generate_weight(100, 400),
    "v": generate_weight(300, 400),
    "b": generate_normal(100),
}
PROJECTION_SOURCE = (
    "q = torch.linear(x, self.q)\n{}\nk = torch.linear(x, self.k, self.b)\nv = torch.linear(x, self.v)\n"
)


def test_layers_with_same_input_are_merged():
    model = build_forward_module(
        PROJECTION_SOURCE.format("") + "return q.view([-1]), k, v + q", **PROJECTIONS
    )
    optimized = optimize_and_compare(model, generate_normal(2, 9, 400), executes=FAST_PATH)
    assert_same_results(model, optimized, generate_normal(400), executes=NO_GEMV)
    assert_same_results(
        model, optimized, generate_normal(0, 400), executes={LINEAR_KERNEL: 0, "aten::linear": 3}
    )
    assert get_graph_text(optimized).count(LINEAR_KERNEL) == 1
    outputs = optimized.methods["forward"].invoke(generate_normal(9, 400))
    assert outputs.raw.toTupleRef().elements().at(1).toTensor().is_contiguous()


@pytest.mark.parametrize(
    ("statement", "result"),
    [("x.mul_(2)", "q, k, v"), ("", "q, k, v.as_strided([4], [299])")],
)
def test_layers_are_not_merged_if_observable(statement, result):
    model = build_forward_module(
        "x = x.clone()\n" + PROJECTION_SOURCE.format(statement) + f"return {result}", **PROJECTIONS
    )
    optimize_and_compare(model, generate_normal(20, 400), executes=FAST_PATH | {LINEAR_KERNEL: 3})


def test_shared_weight_is_packed_once():
    model = build_forward_module("return torch.linear(x, self.w) + torch.linear(x * x, self.w)", w=W)
    optimized = optimize_and_compare(model, ROWS[0], executes=FAST_PATH | {LINEAR_KERNEL: 2})
    packed_weights = dict(optimized.named_modules())["_packed_weights"]
    assert [name for name in packed_weights.attributes if name.startswith("weight")] == ["weight0"]


def test_weight_tied_to_embedding_is_stored_once(tmp_path):
    table = generate_weight(9000, 256)
    model = build_forward_module("return torch.linear(torch.embedding(self.w, ids), self.w)", "ids", w=table)
    ids = np.array([[3, 8999, 0], [5, 5, 77]])
    optimize_and_compare(model, ids, executes=FAST_PATH).save(tmp_path / "tied.pt")
    assert (tmp_path / "tied.pt").stat().st_size < 1.1 * table.nbytes
    optimized = bridge.load(tmp_path / "tied.pt")
    with assert_executes(FAST_PATH):
        assert_close(optimized(ids), table[ids] @ table.T)
    for other in (ids[:0], ids[0, 0], ids.astype(np.int32), -ids, ids + 1):
        assert_same_outcome(model, optimized, np.asarray(other))
