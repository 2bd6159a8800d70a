import gc
import threading

import numpy as np
import pytest

import bridge
from bridge import errors, ops
from tests.support import run_python

X = np.arange(6, dtype=np.float32).reshape(2, 3)
aten = ops.aten


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: aten.add(X, X, alpha=2), 3 * X),
        (lambda: aten.add(other=X, self=X), 2 * X),
        (lambda: aten.add.Tensor(X, 0.5), X + 0.5),
        (lambda: aten.sub(1, X.astype(np.int8)), 1 - X.astype(np.int8)),
        (lambda: aten.add(X, bridge.Scalar(2)), X + 2),
        (lambda: aten.add(bridge.IValue(X), bridge.IValue(2)), X + 2),
        (lambda: aten.full([2], True), np.ones(2, bool)),
        (lambda: aten.zeros(np.array([2]), dtype=np.int16, device="cpu"), np.zeros(2, np.int16)),
        (lambda: aten.view(X, "int32"), X.view(np.int32)),
        (lambda: aten.view(X, [3, 2]), X.reshape(3, 2)),
        (lambda: aten.sum(X, 1, keepdim=True), X.sum(1, keepdims=True)),
        (lambda: aten.std(X, 1), X.std(1, ddof=1)),
        (lambda: aten.max_pool2d(X[None], 2), np.float32([[[4]]])),
        (lambda: aten.index(X, [None, np.array([2])]), X[:, [2]]),
        (lambda: aten.div(X, 2, rounding_mode="floor"), X // 2),
        (lambda: aten.max(X, 1).indices, X.argmax(1)),
    ],
)
def test_arguments_are_converted_to_schema_types(call, expected):
    np.testing.assert_array_equal(call().numpy(), expected, strict=True)


def test_non_tensor_results_convert_to_python_values():
    assert (aten.add(1, 2), aten.add(1, 0.5), aten.add("a", "b"), aten.add([1], [2])) == (
        3,
        1.5,
        "ab",
        [1, 2],
    )
    assert aten.result_type(X, 1j) == np.complex64
    assert ops.prim.dtype(X) == np.float32
    assert aten.keys({"a": 1}) == ["a"]
    assert aten.clone(np.ones((1, 2, 3, 4)), memory_format="channels_last").strides == (24, 1, 8, 2)


def test_seeded_generator_is_deterministic():
    first, second = (aten.rand([3], generator=bridge.Generator(7)).tolist() for _ in range(2))
    assert first == second
    assert len(set(first)) == 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: aten.add(X, "a"),
            TypeError,
            r"(?s)\(2-d float32 array, str\).*aten::add.Tensor\(Tensor self",
        ),
        (lambda: aten.add(X), TypeError, "candidates"),
        (lambda: aten.add.Tensor(X), TypeError, "missing argument 'other'"),
        (lambda: aten.add.Tensor(X, X, 2), TypeError, "takes 2 positional"),
        (lambda: aten.relu(None), TypeError, "argument 'self': expected Tensor"),
        (lambda: aten.cat([X, "a"]), TypeError, r"argument 'tensors'\[1\]"),
        (lambda: aten.add(X, 2**64), OverflowError, "argument 'other'"),
        (lambda: aten.softmax(X, 2**63), OverflowError, "argument 'dim'"),
        (lambda: aten.reshape(X, [1, 2**63]), OverflowError, r"argument 'shape'\[1\]"),
        (lambda: aten.zeros([1], dtype=999), TypeError, "argument 'dtype'"),
        (lambda: aten.zeros([1], layout="dense"), TypeError, "'strided'"),
        (lambda: aten.to(X, 999), TypeError, "candidates"),
        (lambda: aten.relu_(X), TypeError, "is written to in place, and arrays are passed by copy"),
        (lambda: aten.add(X, X, out=X), TypeError, "is written to in place, and arrays are passed by copy"),
        (lambda: aten.mm(X, X), errors.LibtorchError, r"\(2x3 and 2x3\)$"),
        (lambda: aten.format("{}"), TypeError, "only inside a graph"),
        (lambda: aten.sofmax, AttributeError, "did you mean softmax"),
        (lambda: aten.add.tensor, AttributeError, "Tensor"),
        (lambda: ops.torchvision.nms, AttributeError, "load_library"),
    ],
)
def test_invalid_calls_raise_descriptive_errors(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, bridge.BridgeError)


def test_interpreter_operator_preconditions_raise_errors():
    # Without the checks, each of these calls would crash the process or exhaust its memory.
    run_python("""
        import numpy as np, pytest, bridge
        aten, minimum, maximum = bridge.ops.aten, -(2**63), 2**63 - 1
        image = np.ones((1, 1, 2, 2), np.float32)
        dividers = [aten.remainder, aten.remainder.default, aten.floordiv, aten.floordiv.default, aten.divmod]
        dividers.append(aten.__round_to_zero_floordiv)
        padders = aten.ljust, aten.rjust, aten.zfill
        cases = [
            *((ZeroDivisionError, op, 1, zero) for op in dividers for zero in (0, bridge.IValue(0))),
            *((OverflowError, op, minimum, -1) for op in (*dividers, aten.gcd)),
            *((ValueError, op, "a", n) for op in padders for n in (minimum, maximum)),
            (OverflowError, aten.gcd, -1, minimum),
            (ValueError, aten.center, "a", -1),
            (ValueError, aten.expandtabs, "\\t", maximum),
            (ValueError, aten.count, "a", ""),
            (ValueError, aten.rsplit, "a", ""),
            (ValueError, aten.replace, "a", "", ""),
            (ValueError, aten.mul_.t, [], maximum),
            (ValueError, aten.__interpolate.scale_list, image, None, []),
            (ValueError, aten.__upsample_bilinear.scale_list, image, None, []),
            *((ValueError, bridge.ops.prim.ReductionSizes, [2], axes) for axes in ([1], [-1], [0, 0])),
            (ValueError, aten.set_grad_enabled, True),
        ]
        for error, operator, *arguments in cases:
            with pytest.raises(error, match="::") as caught:
                operator(*arguments)
            assert isinstance(caught.value, bridge.BridgeError)
    """)
    assert (aten.remainder(-7, 2), aten.divmod(7, -2), aten.center("a", 3)) == (1, (-4, -1), " a ")


def test_cached_plan_handles_other_values_of_same_types():
    x, closed = bridge.Tensor(X), bridge.Tensor(X)
    closed.close()
    for sizes in ([3, 2], [6], [np.int8(-1), 2], [1] * 20 + [6], [3, 2]):
        assert aten.reshape(x, sizes).shape == X.reshape(sizes).shape
    for alpha in (2, -1, 0.5, -0.0, 2):
        assert aten.add(x, alpha=alpha, other=x).tolist() == (X + alpha * X).tolist()
    for tensors in ([x, x], [x], [x, X]):
        assert aten.cat(tensors).tolist() == np.concatenate(tensors).tolist()
    assert [aten.to(x, dtype).dtype for dtype in ("int8", "bool", "int8")] == [np.int8, bool, np.int8]
    assert [aten.add(bridge.IValue(value), bridge.IValue(value)) for value in (1, "a")] == [2, "aa"]
    with pytest.raises(errors.ClosedError, match="argument 'self'"):
        aten.reshape(closed, [6])
    with pytest.raises(errors.ClosedError, match=r"argument 'tensors'\[1\]"):
        aten.cat([x, closed])


def test_cyclic_argument_is_rejected():
    cycle = []
    cycle.append(cycle)
    for add in (aten.add, aten.add.Tensor):
        with pytest.raises(errors.LimitError):
            add(cycle, 1)


@pytest.mark.parametrize(
    "create_tensor",
    [lambda: aten.quantize_per_tensor(X, 0.1, 0, "quint8"), lambda: aten.empty([3], device="meta")],
)
def test_resize_rollback_preserves_original_error(create_tensor):
    with pytest.raises(RuntimeError, match="must match the size"):
        create_tensor().add_(np.ones(7))


def test_tensor_exposes_only_operators_with_tensor_parameter():
    x = bridge.Tensor(X)
    assert (hasattr(x, "keys"), hasattr(x, "upper"), hasattr(x, "values")) == (False, False, True)
    assert f"{x.mean():.2f}" == "2.50"


def test_type_variable_binds_to_one_type():
    numbers, table = bridge.IValue([1, 2]), bridge.IValue({"a": [0.5]})
    aten.append(numbers, 3)
    aten._set_item(table, "b", [])
    for insert_invalid in (
        lambda: aten.append(numbers, "a"),
        lambda: aten.extend(numbers, bridge.IValue(["a"])),
        lambda: aten._set_item(table, "c", ["a"]),
        lambda: aten._set_item(table, 1, [0.5]),
    ):
        with pytest.raises(TypeError):
            insert_invalid()
    assert (numbers.to_python(), table.to_python()) == ([1, 2, 3], {"a": [0.5], "b": []})


def test_append_rejects_list_cycle():
    items = bridge.IValue([], type="List[Any]")
    with pytest.raises(errors.BridgeError):
        aten.append(items, items)
    assert items.to_python() == []


def test_view_does_not_alias_array_argument():
    array = X.copy()
    aten.t(array).zero_()
    assert array.tolist() == X.tolist()


def test_writers_do_not_race_with_readers():
    tensor, numbers, failures = bridge.Tensor(np.ones(1)), bridge.IValue([1]), []

    def repeat_step(step):
        try:
            for iteration in range(60):
                step(iteration)
        except Exception as error:
            failures.append(error)

    def read_values(_):
        assert tensor.min().item() == 1
        assert set(aten.list(numbers)) == {1}

    steps = [
        lambda iteration: tensor.set_(aten.ones([1 + iteration % 2 * 200_000], dtype="float64")),
        lambda _: aten.extend(numbers, [1] * 50),
        read_values,
        read_values,
    ]
    threads = [threading.Thread(target=repeat_step, args=[step]) for step in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert failures == []
    assert aten.len(numbers) == 3001


def test_operator_calls_leak_no_handles():
    def call_operators():
        aten.max(aten.sub(1, X), 0)
        aten.append([1], 2)
        with pytest.raises(RuntimeError):
            aten.mm(X, X)

    call_operators()
    gc.collect()
    before = bridge.live_handles()
    for _ in range(20):
        call_operators()
    gc.collect()
    assert bridge.live_handles() == before


def test_operators_support_introspection():
    assert {"aten", "prim", "quantized"} <= set(dir(ops))
    assert "matmul" in dir(aten)
    assert "aten::add.Scalar(" in aten.add.__doc__
    assert [argument.name for argument in aten.add.Tensor.schema.arguments] == ["self", "other", "alpha"]
