"""The presets' own functions and classes through `bridge.java`."""

import gc
import pydoc

import jpype
import numpy as np
import pytest

import bridge
from bridge import errors, java
from bridge.interop import java_ownership
from tests.support import ROOT, run_python

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def torch():
    return java.torch


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda t: t.add(X, X, 2), 3 * X),
        (lambda t: t.mul(X > 2, True), X > 2),
        (lambda t: t.add(np.int64([0]), 2**53 + 1), np.int64([2**53 + 1])),
        (lambda t: t.mul(X, 1j), (X * 1j).astype(np.complex64)),
        (lambda t: t.add(X, bridge.Scalar(2)), X + 2),
        (lambda t: t.sum(X, 1), X.sum(1)),
        (lambda t: t.sum(X, [0], True), X.sum(0, keepdims=True)),
        (lambda t: t.sum(X, None, True, "float64"), np.float64([[15]])),
        (lambda t: t.clamp(X, None, 2), X.clip(None, 2)),
        (lambda t: t.div(X, 2, "floor"), X // 2),
        (lambda t: t.cat([X, bridge.Tensor(X)], 1), np.hstack([X, X])),
        (lambda t: t.einsum("ij->j", [X]), X.sum(0)),
        (lambda t: t.index(X, [None, np.array([2])]), X[:, [2]]),
        (lambda t: t.reshape(X, np.array([3, 2])), X.reshape(3, 2)),
        (lambda t: t.zeros(2, 1), np.zeros((2, 1), np.float32)),
        (lambda t: t.zeros([], np.int16), np.zeros((), np.int16)),
        (lambda t: t.ones([2], {"dtype": "bool", "device": "cpu", "requires_grad": False}), np.ones(2, bool)),
        (lambda t: t.ones([2], t.ScalarType.Double), np.ones(2)),
        (lambda t: java.Tensor.index(bridge.Tensor(X), [0, slice(1, None)]), X[0, 1:]),
    ],
)
def test_arguments_are_adapted(torch, call, expected):
    np.testing.assert_array_equal(call(torch).numpy(), expected, strict=True)


def test_results_are_python_values_or_core_facades(torch):
    tensor, layer = bridge.Tensor(X), java.LinearImpl(3, 4)
    values, indices = torch.max(X, 1)
    assert (values.tolist(), indices.tolist()) == ([2, 5], [2, 2])
    assert [part.shape for part in torch.split(X, 2, 1)] == [(2, 2), (2, 1)]
    assert {name: item.shape for name, item in layer.named_parameters().items()} == {
        "weight": (4, 3),
        "bias": (4,),
    }
    assert layer.name() == "torch::nn::LinearImpl"
    assert torch.result_type(X, 1j) == np.complex64
    assert java.Tensor.sizes(tensor) == [2, 3]
    assert java.Tensor.device(tensor) == "cpu"
    assert java.Tensor.grad(tensor) is None
    assert java.Tensor.item(tensor[1, 1]) == bridge.Scalar(4.0)
    assert java.Symbol.from_qual_string("aten::add") == bridge.Symbol("aten::add")
    assert java.ScriptTypeParser().parse_type("List[int]") == bridge.Type("List[int]")
    assert torch.pickle_load(torch.pickle_save({"é\0": [1]})).to_python() == {"é\0": [1]}
    assert torch.parse_schema("f(int a) -> ()").returns() == []
    assert torch.parse_schema("f(int a) -> ()").overload_name() == ""
    assert java.OptionalType.create("bool").annotation_str() == "Optional[bool]"
    assert java.Device("cpu").type() == torch.DeviceType.CPU


def test_load_returns_core_facade(torch):
    model = torch.load(ROOT / "examples" / "digits.pt")
    images = np.load(ROOT / "examples" / "digits.npy")[:2]
    assert isinstance(model, bridge.Module)
    np.testing.assert_array_equal(java.JitModule.forward(model, [images]).to_python(), model(images))


def test_unsigned_result_preserves_value():
    assert java.Generator.current_seed(bridge.Generator(2**64 - 1)) == 2**64 - 1


def test_option_setters_assign_fields():
    options = java.Conv2dOptions(1, 2, 3).stride([1, 2]).padding(1).bias(False)
    assert (options.kernel_size(), options.stride(), options.bias()) == ([3, 3], [1, 2], False)
    assert java.Conv2dImpl(options).forward(np.ones((1, 1, 4, 4), np.float32)).shape == (1, 2, 4, 2)
    loss = java.MSELossImpl(java.MSELossOptions().reduction(java.kSum()))
    assert loss.forward(X, X + 1).item() == 6
    assert java.HardshrinkOptions().lambda_(0.25).lambda_() == 0.25
    assert java.NLLLossOptions().weight(X[0]).weight().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.add(X, "a"), TypeError, r"(?s)\(2-d float32 array, str\).*add\(Tensor, Scalar\)"),
        (lambda t: t.relu(None), TypeError, "candidates"),
        (lambda t: t.cat([X, None]), TypeError, "candidates"),
        (lambda t: java.Symbol.fromQualString(None), TypeError, "candidates"),
        (lambda t: java.IValue(java.LongVector([1])), TypeError, "candidates"),
        (lambda t: java.IValue(bridge.Type("int")), TypeError, "candidates"),
        (lambda t: java.IValue(bridge.Symbol("a::b")), TypeError, "candidates"),
        (lambda t: java.LinearImpl(java.ReLUImpl()), TypeError, "candidates"),
        (lambda t: t.from_blob(bridge.Tensor(X), [6]), TypeError, "candidates"),
        (lambda t: java.TensorOptions(100), TypeError, "candidates"),
        (lambda t: java.TensorVector(3), TypeError, r"jpype.JLong\(n\)"),
        (lambda t: java.LongVector(3), TypeError, r"jpype.JLong\(n\)"),
        (lambda t: java.Tensor(3), TypeError, r"jpype.JLong\(n\)"),
        (lambda t: java.Optimizer(), TypeError, "no public constructor"),
        (lambda t: t.relu_(X), TypeError, "is written to in place, and arrays are passed by copy"),
        (lambda t: t.add_outf(X, X, 1, X), TypeError, "argument 4 is written to"),
        (lambda t: t.softmax(X, 2**63), OverflowError, r"torch.softmax\(\) argument 2"),
        (lambda t: t.reshape(X, [1, 2**63]), OverflowError, r"argument 2\[1\]"),
        (lambda t: t.softmax(X, 5), IndexError, "Dimension out of range"),
        (lambda t: t.ones([1], {"type": "bool"}), ValueError, "key 'type': expected dtype, device"),
        (lambda t: java.Conv2dOptions(1, 1, [3]), ValueError, "expected 2 numbers, got 1"),
        (lambda t: java.LongArrayRef([1, 2]).get(10**9), IndexError, "out of range for size"),
        (lambda t: java.LongVector([1])[-2], IndexError, "index -2 is out of range for size 1"),
        (lambda t: java.TensorVector().back(), IndexError, "out of range for size"),
        (lambda t: java.TensorVector([X]).pop_back, AttributeError, "no member"),
        (lambda t: t.matmull, AttributeError, "did you mean matmul"),
        (lambda t: java.LinearImp, AttributeError, "did you mean LinearImpl"),
        (lambda t: java.LinearImpl(1, 1).deallocate, AttributeError, "no member"),
        (lambda t: java.import_class("com.acme.Absent"), ImportError, "classpath"),
        (lambda t: bridge.wrap(X), TypeError, "JPype object"),
    ],
)
def test_invalid_call_raises_descriptive_error(torch, call, error, message):
    with pytest.raises(error, match=message) as raised:
        call(torch)
    assert isinstance(raised.value, bridge.BridgeError)


def test_jlong_selects_allocating_constructor():
    assert list(java.LongVector(jpype.JLong(3))) == [0, 0, 0]
    assert list(java.LongVector([3])) == [3]


def test_list_converts_to_vector_elements():
    assert [item.to_python() for item in java.IValueVector([[1], 2])] == [[1], 2]


def test_call_rejects_closed_facade(torch):
    tensor, layer = bridge.Tensor(X), java.LinearImpl(3, 1)
    torch.relu(tensor)
    tensor.close()
    layer.close()
    for call in (lambda: torch.relu(tensor), lambda: torch.cat([tensor]), lambda: layer.forward(X)):
        with pytest.raises(errors.ClosedError, match="was closed"):
            call()


def test_in_place_call_writes_tensor_and_rolls_back_failed_resize(torch):
    array = np.zeros(4, np.float32)
    shared = bridge.Tensor(array, copy=False)
    assert torch.add_out(shared, shared, 1) is shared
    assert array.tolist() == [1] * 4
    for grow in (lambda: java.Tensor.resize_(shared, [10**6]), lambda: torch.arange_out(shared, 10**6)):
        with pytest.raises(RuntimeError, match="not resizable"):
            grow()
        assert shared.tolist() == [1] * 4


def test_move_parameter_preserves_argument():
    tensor = bridge.Tensor(X)
    java.StringTensorDict().insert("x", tensor)
    assert tensor.tolist() == X.tolist()


def test_owning_parameter_rejects_borrowed_object():
    value = bridge.IValue((1, 2))
    with pytest.raises(ValueError, match="cannot pass a borrowed object"):
        java.IValue(java.IValue.toTupleRef(value))


def test_results_and_receivers_retain_referenced_memory(torch):
    options = java.LinearImpl(3, 4).options()
    argument = torch.parse_schema("f(int a, str b) -> ()").arguments()[1]
    function = torch.compile("def f(x: int):\n    return x + 1\n").get_function("f")
    view = java.LongArrayRef([7, 8])
    row = torch.from_blob(java.FloatPointer([1.0, 2.0]), [2])[1:]
    indexer = java.Tensor.create_indexer(bridge.Tensor(X))
    buffer = java.Tensor.create_buffer(bridge.Tensor(X)).duplicate()
    optional = java.LongArrayRefOptional()
    optional.put(java.LongArrayRef([5, 6]))
    optimizer = java.SGD([bridge.Tensor(X, requires_grad=True)], java.SGDOptions(1.0))
    scheduler, groups = java.StepLR(optimizer, 1, 0.5), optimizer.param_groups()
    [index] = java.TensorIndexVector([7]).get()
    optimizer.close()
    gc.collect()
    java_ownership.collect_garbage()
    assert (options.in_features(), argument.name(), list(view), row.tolist()) == (3, "b", [7, 8], [2])
    assert function.apply([1]).to_python() == 2
    assert optional.get() == [5, 6]
    assert indexer.get(1, 2) == buffer.get(5) == 5
    scheduler.step()
    scheduler.step()
    assert groups[0].options().get_lr() == 0.5
    assert index.integer() == 7


def test_optional_view_retains_converted_list():
    constructed, assigned = java.LongArrayRefOptional([1, 2]), java.LongArrayRefOptional()
    assigned.put([3, 4])
    assert (constructed.get(), assigned.get(), java.StringViewOptional("é" * 20).get()) == (
        [1, 2],
        [3, 4],
        "é" * 20,
    )


def test_calls_do_not_leak_handles(torch):
    def run_calls():
        layer = java.LinearImpl(3, 2)
        layer.named_parameters()
        java.SGD(layer.parameters(), java.SGDOptions(0.1)).step()
        torch.max(torch.cat([layer.forward(X)] * 2), 0)
        torch.ones([2], {"dtype": "int8"})
        with pytest.raises(OverflowError):
            torch.softmax(X, 2**63)

    run_calls()
    gc.collect()
    before = bridge.live_handles(), jpype.JClass("org.bytedeco.javacpp.Pointer").totalCount()
    for _ in range(50):
        run_calls()
    gc.collect()
    assert bridge.live_handles() == before[0]
    assert jpype.JClass("org.bytedeco.javacpp.Pointer").totalCount() < before[1] + 25


def test_facade_supports_dir_help_and_isinstance():
    layer = java.LinearImpl(1, 1)
    assert {"forward", "asLinear", "as_linear", "zero_grad"} <= set(dir(layer))
    assert {"torch", "LinearImpl", "import_class"} <= set(dir(java))
    page = pydoc.render_doc(java.SGD, renderer=pydoc.plaintext)
    assert "SGD(TensorVector, SGDOptions)" in page
    assert "void zero_grad(boolean)" in page
    assert "Tensor forward(Tensor)" in pydoc.render_doc(layer.forward)
    assert isinstance(layer, java.Module)
    assert not isinstance(layer, java.SGD)
    assert isinstance(bridge.Tensor(X), java.Tensor)


def test_wrap_creates_independent_reference():
    bridge.start()
    presets = jpype.JPackage("org").bytedeco.pytorch
    raw = presets.IValue(bridge.Tensor(X).raw)
    value, tensor = bridge.wrap(raw), bridge.wrap(raw.toTensor())
    raw.close()
    assert value.to_python().tolist() == tensor.tolist() == X.tolist()
    layer = presets.LinearImpl(3, 1)
    bridge.wrap(layer).close()
    assert bridge.wrap(jpype.JObject @ layer).forward(X).shape == (2, 1)
    assert bridge.wrap(presets.LinearImpl) is java.LinearImpl
    assert bridge.wrap(jpype.JString("a")) == "a"


@pytest.mark.parametrize(
    "create_value",
    [
        lambda: bridge.IValue([1]),
        lambda: bridge.Scalar(1.5),
        lambda: bridge.Symbol("a::b"),
        lambda: bridge.SymbolicShapeMeta((2, 3)),
        lambda: bridge.ClassType("a.B"),
        lambda: bridge.Type("List[int]"),
        lambda: bridge.Generator(1),
        lambda: bridge.IValue([1]).value,
        lambda: bridge.IValue((1,)).value,
        lambda: bridge.IValue({"a": 1}).value,
        lambda: bridge.load(ROOT / "examples" / "digits.pt"),
    ],
)
def test_wrap_inverts_raw(create_value):
    facade = create_value()
    wrapped = bridge.wrap(facade.raw)
    assert type(wrapped) is type(facade)
    assert wrapped == facade


def test_jpype_does_not_wrap_global_torch_class():
    run_python("""
        import jpype, numpy as np, bridge
        assert bridge.java.torch.matmul(np.eye(2), np.eye(2)).sum().item() == 2
        bridge.java.torch.ones([1], bridge.java.torch.ScalarType.Bool)
        wrapped = {each.__name__ for each in jpype.JClass("java.lang.Object").__subclasses__()}
        assert "org.bytedeco.javacpp.Pointer" in wrapped
        assert "org.bytedeco.pytorch.presets.torch" not in wrapped, "the parent of global.torch"
    """)
