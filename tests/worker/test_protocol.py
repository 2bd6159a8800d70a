"""The `Module` interface, tested both in the current process and through a worker's proxies."""

import collections
import copy
import enum
import io
import pickle
import types
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import bridge
from bridge.errors import ClosedError, ModelFileError, ScriptError
from bridge.schema.optimization_report import OptimizationReport
from tests.core.samples import SAMPLER, compile_function
from tests.support import ROOT

X = np.ones(3, np.float32)
EXTRA_FILES = {"notes/raw.bin": b"a\0\xff", "empty": b""}
ECHO = "def f(x: Tensor): return x"


@pytest.fixture(scope="module", params=["in process", "in a worker"])
def worker(request):
    if request.param == "in process":
        yield False
    else:
        with bridge.Worker() as worker:
            yield worker


@pytest.fixture
def model(worker):
    return bridge.load(SAMPLER, isolated=worker)


@pytest.fixture
def script(worker):
    return lambda source: worker.call(compile_function, source) if worker else compile_function(source)


def test_modules_and_members_have_public_types(model):
    assert isinstance(model, bridge.Module)
    assert isinstance(model.linear, bridge.Module)
    assert isinstance(model.tick, bridge.Method)
    assert isinstance(model.counter(1), bridge.Object)
    assert repr(model).startswith("<Module __torch__.Sampler")


def test_load_accepts_path_bytes_and_file(worker, tmp_path, monkeypatch):
    data = SAMPLER.read_bytes()
    (tmp_path / "modèle.pt").write_bytes(data)
    monkeypatch.chdir(tmp_path)
    for source in ("modèle.pt", data, io.BytesIO(data)):
        assert bridge.load(source, isolated=worker)(X).tolist() == [4, 11]
    with pytest.raises(FileNotFoundError, match="absent"):
        bridge.load("absent.pt", isolated=worker)
    with pytest.raises(ModelFileError, match="the data is a web page"):
        bridge.load(b"<html>", isolated=worker)


def test_calls_bind_arguments_by_schema(model):
    assert model(X, 2).tolist() == model.forward(scale=2, x=X).tolist() == [8, 22]
    method = model.methods["forward"]
    assert (method.name, method.schema.arguments[2].default) == ("forward", 0)
    assert repr(method) == "<Method forward(Tensor x, float scale=1., int shift=0) -> Tensor>"
    assert model.hooked(X).tolist() == [-3, -3, -3]
    assert model.hooked.forward(X).tolist() == [2, 2, 2]


def test_member_lookup_resolves_shadowed_and_missing_names(model):
    assert model.methods["save"]() == "the model's own save"
    assert {"tick", "threshold"} <= set(dir(model))
    assert not hasattr(model, "tock")
    with pytest.raises(AttributeError, match=r"no method or attribute 'tock'; the methods are .*tick"):
        model.tock()
    with pytest.raises(KeyError, match="no method 'tock'"):
        model.methods["tock"]


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24.0).reshape(2, 3, 4).T,
        np.arange(6)[::-1],
        np.broadcast_to(np.float32(2), (300, 300)),
        np.array(True),
        np.empty((0, 3), np.int8),
        np.arange(4, dtype=">i4"),
        np.arange(100_000, dtype=np.complex64),
        np.arange(3).astype(ml_dtypes.bfloat16),
        np.arange(100_000).astype(ml_dtypes.bfloat16),
    ],
    ids=lambda array: f"{array.dtype}{list(array.shape)}",
)
def test_arrays_round_trip_equal_and_writable(script, array):
    result = script(ECHO)(array)
    assert (result.shape, result.dtype.name, result.flags.writeable) == (array.shape, array.dtype.name, True)
    assert np.array_equal(result, array)


def test_calls_do_not_share_array_memory(model):
    ones, twos = np.ones(100_000, np.float32), np.full(100_000, 2, np.float32)
    first = model.keep(ones)
    model.remember(twos)
    model.disturb()
    assert [set(array) for array in (ones, first, model.kept)] == [{1}, {1}, {2}]


def test_caller_defined_classes_are_valid_arguments(model, script):
    class Color(enum.Enum):
        RED = 1

    point = collections.namedtuple("Point", "y x")(y=2, x=1)
    assert model.mirror([point])[0]._asdict() == {"x": 2, "y": 1}
    assert model.other(model.other(Color.RED)) == Color.RED
    total = script("def f(d: Dict[str, int], n: int): return d['a'] + n")
    assert total(types.MappingProxyType({"a": 1}), enum.IntEnum("Size", {"BIG": 5}).BIG) == 6


def test_attribute_writes_are_validated_and_persist(model):
    model.attributes["threshold"] = 1
    model.color = "GREEN"
    assert [model.tick(), model.tick(), model.calls] == [1, 2, 2]
    assert (repr(model.threshold), model.attributes["color"].name) == ("1.0", "GREEN")
    with pytest.raises(TypeError, match="attribute 'threshold': expected float, got str"):
        model.threshold = "high"
    with pytest.raises(AttributeError, match="no attribute 'treshold'"):
        model.treshold = 0.1
    assert model.train().linear.training
    assert not model.eval().linear.training


def test_script_objects_and_futures_are_passed_by_reference(model):
    counter = model.counter(5)
    assert (model.advance(counter), counter.step(by=2), counter.count) == (15, 17, 17)
    assert model.collect(model.later(21)) == 42
    assert model.linear == model.linear != model.tied
    assert len({model.linear, model.linear}) == 1


def test_named_members_use_dotted_names(model):
    parameters = dict(model.named_parameters())
    assert list(parameters) == ["linear.weight", "linear.bias", "tied.weight", "tied.bias"]
    assert parameters["linear.bias"].tolist() == [1, -1]
    assert {name: value.tolist() for name, value in model.named_buffers()} == {"total": [0]}
    assert dict(model.named_modules())["hooked"].forward(X).tolist() == [2, 2, 2]


def test_load_weights_replaces_all_or_no_weights(model, tmp_path):
    weights = {name: value + 1 for name, value in [*model.named_parameters(), *model.named_buffers()]}
    with pytest.raises(KeyError, match="unexpected weights: extra_weight"):
        model.load_weights(weights | {"extra_weight": X})
    assert model(X).tolist() == [4, 11]
    save_file(weights, tmp_path / "weights.safetensors")
    model.load_weights(tmp_path / "weights.safetensors")
    assert model(X).tolist() == [8, 15]


def test_save_preserves_state_and_extra_files(model, tmp_path, monkeypatch):
    assert model.extra_files == EXTRA_FILES
    model.tick()
    monkeypatch.chdir(tmp_path)
    model.save("copy.pt", {"more": "é"})
    saved = bridge.load(tmp_path / "copy.pt")
    assert (saved.calls, saved.extra_files) == (1, EXTRA_FILES | {"more": "é".encode()})
    with pytest.raises(FileNotFoundError, match=r"the directory .*absent does not exist"):
        model.save("absent/copy.pt")


def test_optimize_returns_independent_module(worker):
    model, images = (
        bridge.load(ROOT / "examples/digits.pt", isolated=worker),
        np.load(ROOT / "examples/digits.npy"),
    )
    optimized, expected = model.optimize(), model(images)
    assert type(optimized) is type(model)
    with pytest.raises(ValueError, match="invalid precision 'int4'"):
        model.optimize("int4")
    model.close()
    np.testing.assert_allclose(optimized(images), expected, atol=1e-4)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(optimized))(images), expected, atol=1e-4)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copy_has_independent_state(model, duplicate):
    model.tick()
    unpickled = duplicate(model)
    assert (type(unpickled), unpickled.tick(), model.calls, unpickled.extra_files) == (
        type(model),
        2,
        1,
        EXTRA_FILES,
    )


def test_close_invalidates_module_but_not_members(model):
    with model:
        tick, linear = model.tick, model.linear
    model.close()
    assert (model.closed, tick(), linear(X).tolist()) == (True, 1, [4, 11])
    assert repr(model) == "<closed Module>"
    for operation in (
        lambda: model(X),
        lambda: model.tick(),
        lambda: model.calls,
        lambda: model.save("never.pt"),
    ):
        with pytest.raises(ClosedError, match="this Module was closed"):
            operation()


@pytest.mark.parametrize(
    ("body", "value", "error_classes", "message"),
    [
        ("assert n < 0, 'no'", 1, [AssertionError, ScriptError], "^AssertionError: no\n"),
        ("return {1: 2}[n]", 5, [KeyError, ScriptError], "^KeyError: 5"),
        ("return n", "1", [TypeError], r"^f\(\) argument 'n': expected int, got str '1'$"),
        ("return n", 2**64, [OverflowError], "is out of range for a signed 64-bit int"),
    ],
)
def test_errors_keep_type_and_message(script, body, value, error_classes, message):
    with pytest.raises(bridge.BridgeError, match=message) as caught:
        script(f"def f(n: int):\n    {body}")(value)
    assert all(isinstance(caught.value, error_class) for error_class in error_classes)


def test_threads_share_module(model):
    with ThreadPoolExecutor(8) as pool:
        scaled = list(pool.map(lambda scale: model(X, scale)[0], range(200)))
        ticks = sorted(pool.map(lambda _: model.tick(), range(200)))
    assert (scaled, ticks) == (list(range(0, 800, 4)), list(range(1, 201)))


def test_repr_html_renders_tree_until_closed(model):
    assert "linear" in model._repr_html_()
    model.close()
    assert model._repr_html_() is None


def test_optimization_report_is_set_only_on_optimized_module(worker):
    model = bridge.load(ROOT / "examples/digits.pt", isolated=worker)
    report = model.optimize().optimization_report
    assert model.optimization_report is None
    assert type(report) is OptimizationReport
    assert any(result.rewrite_count for result in report.passes)
