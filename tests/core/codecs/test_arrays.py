import ml_dtypes
import numpy as np
import pytest

import bridge
from tests.core.samples import SAMPLER, compile_function, compile_identity
from tests.support import run_python

FLOAT8 = [f"float8_{suffix}" for suffix in ("e5m2", "e4m3fn", "e5m2fnuz", "e4m3fnuz", "e8m0fnu")]
DTYPES = [*map(np.dtype, "?bBhHiIqQefdFD"), *(np.dtype(getattr(ml_dtypes, n)) for n in ["bfloat16", *FLOAT8])]


def make_read_only(array):
    array.flags.writeable = False
    return array


def make_misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "contiguous": lambda a: a,
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, :, ::-1],
    "strided": lambda a: a[:, ::2],
    "broadcast": lambda a: np.broadcast_to(a[0, 0], a.shape),
    "channels last": lambda a: a.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2),
    "0-d": lambda a: a[1, 1, 1, 1, ...],
    "empty": lambda a: a[:, :0],
    "read-only": make_read_only,
    "misaligned": make_misaligned,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")) if a.dtype.isbuiltin == 1 else a,
}
# One size whose results are copied, and one whose results take ownership of the storage.
sizes = pytest.mark.parametrize("size", [4, 100_000])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_round_trip_is_exact_for_every_dtype_and_layout(dtype):
    upcast = compile_function("def f(x: Tensor): return x.to(10)")
    for name, apply_layout in LAYOUTS.items():
        array = apply_layout((2 ** (np.arange(120) % 7)).astype(dtype).reshape(2, 3, 4, 5))
        result = compile_identity("Tensor")(array)
        assert (result.dtype.name, result.shape) == (dtype.name, array.shape), name
        assert result.tobytes() == array.astype(result.dtype).tobytes(), name
        # libtorch itself must read the same numbers.
        np.testing.assert_array_equal(upcast(array), array.astype(np.complex128), name)


@sizes
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("x.t()", lambda x: x.T),
        ("x[1:, ::2]", lambda x: x[1:, ::2]),
        ("x[0].expand([3, -1])", lambda x: np.broadcast_to(x[0], (3, x.shape[1]))),
        ("x.conj()", np.conj),
        ("torch.imag(x.conj())", lambda x: -x.imag),
        ("x[:0]", lambda x: x[:0]),
        ("x[1, 1]", lambda x: x[1, 1]),
    ],
)
def test_results_of_any_layout_decode_to_writable_arrays(script, expected, size):
    x = np.arange(2 * size).reshape(2, size) * (1 + 2j)
    result = compile_function(f"def f(x: Tensor): return {script}")(x)
    np.testing.assert_array_equal(result, expected(x), strict=True)
    assert result.flags.writeable


@pytest.mark.parametrize(
    "script", ["x.to_sparse()", "x.to_sparse_csr()", "torch.quantize_per_tensor(x, 1., 0, 12)"]
)
def test_sparse_and_quantized_results_remain_tensors(script):
    x = np.eye(3, dtype=np.float32)
    tensor = compile_function(f"def f(x: Tensor): return {script}")(x)
    assert isinstance(tensor, bridge.Tensor)
    densify = compile_function("def f(x: Tensor): return x.dequantize() if x.is_quantized else x.to_dense()")
    np.testing.assert_array_equal(densify(tensor), x)
    with pytest.raises(TypeError, match=r"cannot convert .* to a NumPy array"):
        tensor.numpy()


@pytest.mark.parametrize(
    "array", [np.array(["a"]), np.array([None]), np.zeros(1, "M8[s]"), np.zeros(1, "i,i"), np.ma.ones(1)]
)
def test_unsupported_arrays_are_rejected(array):
    with pytest.raises(
        TypeError, match=r"argument 'value': (unsupported tensor dtype|.*masked array to a tensor)"
    ):
        compile_identity("Tensor")(array)


def test_array_over_2_gib_round_trips():
    run_python("""
        import numpy as np, bridge
        array = np.zeros(2**31 + 16, np.uint8)
        array[-1] = 7
        result, last = bridge.compile("def f(x: Tensor): return x, int(x[-1])").f(array)
        assert (result.shape, result[-1], result[-2], last) == (array.shape, 7, 0, 7)
    """)


def test_float64_argument_to_float32_model_adds_dtype_hint():
    with pytest.raises(RuntimeError, match=r"'x' is float64, but the model expects float32.*astype"):
        bridge.load(SAMPLER)(np.ones(3))


@sizes
def test_call_neither_mutates_nor_retains_array_argument(size):
    model, array = bridge.load(SAMPLER), np.zeros(size, np.float32)
    assert compile_function("def f(x: Tensor): return x.add_(1)")(array)[0] == 1
    model.keep(array)
    model.disturb()
    assert array[0] == 0
    array[0] = 5
    assert model.kept[0] == 1


@sizes
def test_results_do_not_alias_model_state(size):
    model = bridge.load(SAMPLER)
    kept = model.keep(np.zeros(size))
    history, table = model.remember(np.zeros(size))
    results = [kept, history[0], table["last"]]
    model.disturb()
    assert [result[0] for result in results] == [0, 0, 0]
    for result in results:
        result[:] = 9
    assert [model.kept[0], model.history[0][0], model.table["last"][0]] == [1, 1, 1]


@sizes
@pytest.mark.parametrize("script", ["y, y", "y, y.view([-1])", "y.view([-1]), y.view([-1])", "[y] * 9"])
def test_results_do_not_alias_each_other(script, size):
    first, second, *_ = compile_function(f"def f(x: Tensor):\n    y = x + 1\n    return {script}")(
        np.zeros(size)
    )
    assert not np.shares_memory(first, second)


@sizes
def test_result_does_not_alias_tensor_argument(size):
    array = np.zeros(size)
    for tensor in (bridge.Tensor(array), bridge.Tensor(array, copy=False)):
        for script in ("x", "x.view([-1])", "x.detach()"):
            compile_function(f"def f(x: Tensor): return {script}")(tensor)[:] = 1
        assert not tensor.numpy().any()


@pytest.mark.parametrize("script", ["x + 1", "(x + 1).view([2, -1]).t()", "(x + 1, 2)[0]", "{'a': [x + 1]}"])
def test_large_result_is_not_copied(script):
    result = compile_function(f"def f(x: Tensor): return {script}")(np.zeros(100_000))
    array = result["a"][0] if isinstance(result, dict) else result
    assert not array.flags.owndata
    assert (array == 1).all()


def test_tensor_is_passed_by_reference():
    tensor = bridge.Tensor(np.zeros(2))
    compile_function("def f(x: Tensor): x.add_(1)")(tensor)
    assert tensor.numpy().tolist() == [1, 1]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_bulk_transfer_preserves_small_arrays(dtype):
    numbers = (2 ** (np.arange(120) % 7)).astype(dtype).reshape(2, 3, 4, 5)
    arguments = [apply_layout(numbers.copy()).astype(dtype, copy=False) for apply_layout in LAYOUTS.values()]
    results = compile_identity("List[Tensor]")(arguments)
    assert [(a.dtype, a.shape, a.tobytes()) for a in results] == [
        (dtype, a.shape, a.tobytes()) for a in arguments
    ]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x.double()", np.ndarray),
        ("x.to_sparse()", bridge.Tensor),
        ("x.to('meta')", bridge.Tensor),
        ("torch._nested_tensor_from_tensor_list([x, x[:1]])", bridge.Tensor),
        (
            "torch.native_batch_norm_backward(x, x, x[0], x[0], x[0], x[0], x[0], True, 0., [False] * 3)[0]",
            type(None),
        ),
    ],
)
def test_heterogeneous_tensor_list_decodes_each_item_by_type(expression, expected):
    x = np.ones((2, 2), np.float32)
    for list_source in ("[x] * 9 + [outlier]", "[outlier] * 9"):
        results = compile_function(
            f"def f(x: Tensor):\n    outlier = {expression}\n    return {list_source}"
        )(x)
        assert type(results[-1]) is expected
