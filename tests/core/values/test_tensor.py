import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import bridge
from bridge import Tensor, errors
from tests.support import run_torch

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)

# Each expression is evaluated in bridge and in torch, with `x` floats, `n` ints and `m` a mask.
EXPRESSIONS = [
    *(
        f"{a} {sign} {b}"
        for sign in ("+", "-", "*", "/", "//", "%")
        for a, b in ("xn", "n3", "7n", ("2.5", "n"))
    ),
    *(f"{a} {sign} {b}" for sign in ("&", "|", "^", "<<", ">>") for a, b in ("nn", "n1", "1n")),
    *(f"{a} {sign} {b}" for sign in ("<", "<=", "==", "!=", ">", ">=") for a, b in ("xn", "2n")),
    *("x ** 2", "2 ** n", "m & True", "True ^ m", "-x", "+x", "abs(-n)", "~m", "x @ x[0].T", "x * 1j"),
    *(
        "x[1]",
        "x[-1, 2, 3]",
        "x[:, 1:]",
        "x[..., ::2]",
        "x[None, 0]",
        "x[5:]",
        "x[:10**30]",
        "x[True]",
        "x[()]",
    ),
    *(
        "x[m]",
        "x[[1, 0]]",
        "x[[]]",
        "x[:, [0, 2], [1, 3]]",
        "x[n[0, 0, 0]]",
        "x[[True, False]]",
        "x[0, n[0, 0, :2]]",
    ),
    *(
        "x.sum(1)",
        "x.view(4, 6)",
        "x.reshape([-1])",
        "x.permute(2, 0, 1)",
        "x.where(m, 0.0)",
        "x.argmax(dim=1)",
    ),
    *("x.to(n)", "x.clone().add_(1)", "x.softmax(2)", "x.flip(0)", "x.squeeze(0)"),
]
EXPRESSIONS += [
    *(
        "x[..., None]",
        "x[None, ..., None, 1]",
        "x[0, None, :, None]",
        "x[m[:, :, 0], None]",
        "x[True, None, 0]",
    ),
    *("x[[0, 1], None, [1, 2]]", "x[None, [0, 1], ..., None]", "x.sum()[None]"),
]
STATEMENTS = [
    "x[:, None, 1] = 7",
    *(f"n {sign}= 2" for sign in ("+", "-", "*", "//", "%", "**", "&", "|", "^", "<<", ">>")),
    *(
        "x /= n",
        "x[0] = 1",
        "x[m] = -1.5",
        "x[:, 0] = x[:, 1]",
        "x[[1], 2] += 1",
        "m[0] = True",
        "n[...] = 2**40",
    ),
]
EVALUATE = """
def evaluate_sources(create_tensor, cube, expressions, statements):
    def create_variables():
        arrays = {"x": cube, "n": cube.astype("int64") % 4 + 1, "m": cube % 3 == 0}
        return {name: create_tensor(array) for name, array in arrays.items()}
    results = {source: [eval(source, create_variables()).numpy()] for source in expressions}
    for source in statements:
        names = create_variables()
        before = list(names.values())
        exec(source, names)
        results[source] = [tensor.numpy() for tensor in before]
    return results
"""


def test_python_operators_and_subscripts_agree_with_torch(tmp_path):
    path = tmp_path / "exchange"
    path.write_bytes(pickle.dumps((CUBE, EXPRESSIONS, STATEMENTS)))
    run_torch(
        EVALUATE + "import pathlib, pickle, sys, torch\n"
        "path = pathlib.Path(sys.argv[1])\n"
        "path.write_bytes(pickle.dumps(evaluate_sources(torch.tensor, *pickle.loads(path.read_bytes()))))",
        path,
    )
    namespace = {}
    exec(EVALUATE, namespace)
    actual = namespace["evaluate_sources"](Tensor, CUBE, EXPRESSIONS, STATEMENTS)
    for source, expected in pickle.loads(path.read_bytes()).items():
        for pair in zip(actual[source], expected, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-6, strict=True, err_msg=source)


def test_geometry_and_conversion():
    x = Tensor(CUBE)
    assert (x.shape, x.ndim, x.strides, x.T.strides, len(x)) == ((2, 3, 4), 3, (12, 4, 1), (1, 4, 12), 2)
    assert (x.dtype, x.device, x.layout, x.to_sparse().layout) == (np.float32, "cpu", "strided", "sparse_coo")
    assert [x.to(dtype).dtype for dtype in ("float64", np.int8, bool)] == [np.float64, np.int8, bool]
    assert x.to("meta").device == "meta"
    assert [row.tolist() for row in x] == CUBE.tolist()
    assert 23 in x
    assert 24 not in x


def test_single_element_converts_to_python_number():
    for value in (True, 2**63 - 1, 0.5, 1j):
        item = Tensor(np.array([value])).item()
        assert (item, type(item)) == (value, type(value))
    assert Tensor(np.uint64([2**64 - 1])).item() == 2**64 - 1
    two = Tensor(np.array(2))
    assert (int(two), float(two), complex(two), bool(two), "abc"[two]) == (2, 2.0, 2, True, "c")


def test_operators_accept_array_operands():
    x = Tensor(CUBE)
    for result in (CUBE + x, x + CUBE, np.float64(2) * x):
        np.testing.assert_array_equal(result.numpy(), 2 * CUBE, strict=True)
    x[CUBE > 21] = np.array([0.5, 1.5])
    assert x[1, 2, np.uint8([2, 3])].tolist() == [0.5, 1.5]
    assert (x == None) is False  # noqa: E711
    assert {x: 1}[x] == 1


@pytest.mark.parametrize(
    ("operation", "error", "message"),
    [
        (lambda x: x[2], IndexError, "out of bounds"),
        (lambda x: x[[0, 9]], IndexError, "out of bounds"),
        (lambda x: x[0, 0, 0, 0], IndexError, "too many"),
        (lambda x: x[-(2**63)], IndexError, "out of range"),
        (lambda x: x[np.uint64([2**64 - 1])], IndexError, "out of range"),
        (lambda x: x[None, 0, 0, 0, 0], IndexError, "too many"),
        (lambda x: x[..., 0, ...], IndexError, "only one"),
        (lambda x: x[0.5], IndexError, "float 0.5"),
        (lambda x: x["a"], IndexError, "str 'a'"),
        (lambda x: x[::-1], ValueError, "flip"),
        (lambda x: x[0.5:], TypeError, "ints"),
        (lambda x: x.__setitem__(0, "a"), TypeError, "the value to assign"),
        (lambda x: bool(x), ValueError, "24 elements"),
        (lambda x: len(x.sum()), TypeError, "0-d"),
        (lambda x: x.to("float"), ValueError, "float"),
        (lambda x: x.sofmax, AttributeError, "did you mean softmax"),
        (lambda x: x.sum().backward(), ValueError, "enable_grad"),
        (lambda x: Tensor([1.0]), TypeError, "asarray"),
    ],
)
def test_invalid_operations_raise_descriptive_errors(operation, error, message):
    with pytest.raises(error, match=message) as caught:
        operation(Tensor(CUBE))
    assert isinstance(caught.value, bridge.BridgeError)


def test_closed_tensor_rejects_operations():
    x, other = Tensor(CUBE), Tensor(CUBE)
    x.close()
    for operation in (
        lambda: x + 1,
        lambda: other + x,
        lambda: x[0],
        lambda: other[x],
        x.relu,
        x.relu_,
        lambda: x.shape,
    ):
        with pytest.raises(errors.ClosedError):
            operation()


def test_gradients_are_recorded_only_inside_enable_grad():
    weights = Tensor(np.float32([1, 2]), requires_grad=True)
    assert not (weights * weights).requires_grad
    with bridge.enable_grad():
        loss, vector = (weights**3).sum(), weights * 2
    assert weights.grad is None
    loss.backward()
    assert weights.grad.tolist() == [3, 12]
    vector.backward(np.float32([1, 10]))
    assert weights.grad.tolist() == [5, 32]
    weights -= weights.grad
    weights.grad = None
    assert (weights.tolist(), weights.grad, weights.requires_grad) == ([-4, -30], None, True)


def test_dlpack_import_and_export_share_memory():
    array = np.zeros((2, 3))
    tensor = Tensor.from_dlpack(array.T)
    exported = np.from_dlpack(tensor)
    tensor[2, 0] = 1
    tensor.close()
    assert array[0, 2] == exported[2, 0] == 1
    assert Tensor.from_dlpack(np.broadcast_to(1.0, 2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    "resize",
    [
        lambda x: x.resize_(10**6),
        lambda x: x.resize_as_(np.ones(10**6)),
        lambda x: x.set_(bridge.Storage(x), 0, [10**6], [1]),
        lambda x: bridge.ops.aten.arange(10**6, out=x),
        lambda x: bridge.ops.aten.resize_(bridge.IValue(x), [10**6]),
        lambda x: bridge.ops.aten._foreach_add([np.ones(10**6)], 1, out=[x]),
    ],
)
@pytest.mark.parametrize("exported", [False, True])
def test_shared_storage_cannot_be_resized(resize, exported):
    tensor = Tensor(np.ones(4), copy=exported)
    array = tensor.numpy(copy=False)
    with pytest.raises(RuntimeError, match="resiz"):
        resize(tensor)
    assert tensor.tolist() == array.tolist() == [1] * 4


def test_resize_is_rolled_back_on_memory_error():
    tensor = Tensor(CUBE)
    with pytest.raises(MemoryError):
        tensor.resize_(2**55)
    assert tensor.tolist() == CUBE.tolist()


def test_set_keeps_both_shared_arrays_valid():
    array, tensor = np.full(1000, 2.0), Tensor(np.ones(1000))
    alive, exported = weakref.ref(array), tensor.numpy(copy=False)
    tensor.set_(Tensor(array, copy=False))
    del array
    gc.collect()
    assert (tensor.sum().item(), exported.sum()) == (2000, 1000)
    tensor.set_()
    assert alive() is None


def test_copy_shares_storage_and_deepcopy_does_not():
    original = Tensor(np.zeros(2), requires_grad=True)
    shallow, deep = copy.copy(original), copy.deepcopy(original)
    original += 1
    assert (shallow.tolist(), deep.tolist(), deep.requires_grad) == ([1, 1], [0, 0], True)
