import copy
import enum
import io
import pickle
import threading

import numpy as np
import pytest

import bridge
from bridge.errors import CompileError, LimitError, ScriptError
from tests.core.samples import SAMPLER, compile_function
from tests.support import ROOT, needs_torch, run_python, run_torch

X = np.ones(3, np.float32)
EXTRA_FILES = {"notes/raw.bin": b"a\0\xff", "empty": b""}


@pytest.fixture
def model():
    return bridge.load(SAMPLER)


def test_load_accepts_paths_bytes_and_files(tmp_path):
    data = SAMPLER.read_bytes()
    unicode_path = tmp_path / "modèle 漢字.pt"
    unicode_path.write_bytes(data)
    with SAMPLER.open("rb") as file:
        for source in (unicode_path, str(unicode_path), data, io.BytesIO(data), file):
            assert bridge.load(source)(X).tolist() == [4, 11]
    with pytest.raises(FileNotFoundError, match="absent"):
        bridge.load(tmp_path / "absent.pt")
    with pytest.raises(ValueError, match=r"^the data is a web page"):
        bridge.load(b"<html>")
    with pytest.raises(TypeError, match="opened with 'rb'"):
        bridge.load(io.StringIO())


def test_call_binds_keywords_and_defaults(model):
    assert model(X, 2).tolist() == [8, 22]
    assert model(shift=1, x=X).tolist() == [5, 12]
    schema = model.methods["forward"].schema
    assert str(schema) == "forward(Tensor x, float scale=1., int shift=0) -> Tensor"
    assert [(a.name, a.type, a.default) for a in schema.arguments][1] == ("scale", "float", 1.0)
    assert compile_function("def f(a: int, *, self: int): return a - self")(3, self=1) == 2


@pytest.mark.parametrize(
    ("args", "kwargs", "reason"),
    [
        ((), {}, "is missing argument 'x'"),
        ((X, 1, 1, 1), {}, "takes 3 positional arguments but got 4"),
        ((X,), {"x": X}, "got two values for 'x'"),
        ((X,), {"scael": 1}, "has no argument 'scael'"),
    ],
)
def test_binding_error_includes_signature(model, args, kwargs, reason):
    with pytest.raises(TypeError, match=rf"{reason}; its signature is forward\(Tensor x"):
        model(*args, **kwargs)


def test_methods_mapping_exposes_shadowed_names(model):
    assert model.methods["save"]() == "the model's own save"
    assert {"tick", "threshold", "save"} <= set(dir(model))
    with pytest.raises(AttributeError, match=r"no method or attribute 'tock'; the methods are .*tick"):
        model.tock()
    with pytest.raises(KeyError, match=r"no method 'tock'; the methods are .*tick"):
        model.methods["tock"]


def test_hooks_run_as_in_torch(model):
    assert model.hooked(X).tolist() == model.through_hooks(X).tolist() == [-3, -3, -3]
    assert model.hooked.forward(X).tolist() == [2, 2, 2]


def test_attributes_are_type_checked(model):
    model.attributes["threshold"] = 1
    model.limit, model.color = 3, "GREEN"
    assert (repr(model.threshold), model.attributes["limit"], model.color.name) == ("1.0", 3, "GREEN")
    with pytest.raises(TypeError, match="attribute 'threshold': expected float, got str"):
        model.threshold = "high"
    with pytest.raises(AttributeError, match="no attribute 'treshold'"):
        model.treshold = 0.1
    assert model.threshold == 1.0


def test_named_members_list_parameters_buffers_and_modules(model):
    parameters = dict(model.named_parameters())
    assert list(parameters) == ["linear.weight", "linear.bias", "tied.weight", "tied.bias"]
    parameters["linear.bias"][:] = 0
    assert model.linear.bias.tolist() == [1, -1]
    assert list(dict(model.named_buffers())) == ["total"]
    assert list(dict(model.named_modules())) == ["", "linear", "tied", "hooked"]
    assert model.train().linear.training
    assert not model.eval().linear.training


def test_save_keeps_state_and_extra_files(model, tmp_path):
    assert model.extra_files == EXTRA_FILES
    model.tick()
    model.color = "GREEN"
    model.save(tmp_path / "copy.pt", {"more": "é"})
    saved = bridge.load(tmp_path / "copy.pt")
    assert (saved.calls, saved.other(saved.color).name) == (1, "RED")
    assert saved.extra_files == EXTRA_FILES | {"more": "é".encode()}


def test_failed_save_preserves_existing_file(model, tmp_path):
    path = tmp_path / "model.pt"
    path.write_bytes(b"old")
    with pytest.raises(TypeError):
        model.save(path, {"bad": 1})
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize("name", ['a"b', "a\\b"])
def test_save_rejects_unloadable_attribute_name(name, tmp_path, monkeypatch):
    # `add_attribute` rejects such a name, but torch does not.
    monkeypatch.setattr(bridge.ClassType, "check_name_is_free", lambda self, name: None)
    definition = bridge.ClassType("test.Odd", module=True)
    definition.add_attribute(name, "int")
    with pytest.raises(RuntimeError, match="cannot load a name that contains"):
        definition(**{name: 1}).save(tmp_path / "odd.pt")
    assert not list(tmp_path.iterdir())


@needs_torch
def test_torch_loads_saved_module(model, tmp_path):
    model.linear.bias = np.zeros(2, np.float32)
    model.save(tmp_path / "copy.pt")
    source = """
        import sys, torch
        files = {"notes/raw.bin": ""}
        model = torch.jit.load(sys.argv[1], _extra_files=files)
        print(model(torch.ones(3)).tolist(), model.hooked(torch.ones(1)).item(), files["notes/raw.bin"])
    """
    assert run_torch(source, tmp_path / "copy.pt").strip() == r"[3.0, 12.0] -3.0 b'a\x00\xff'"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copy_has_independent_state(model, duplicate):
    model.tick()
    duplicate_model = duplicate(model)
    assert (duplicate_model.tick(), model.calls, duplicate_model.extra_files) == (2, 1, EXTRA_FILES)


def test_load_weights_replaces_parameters_and_buffers(model):
    weights = {name: value + 1 for name, value in [*model.named_parameters(), *model.named_buffers()]}
    del weights["tied.weight"]
    model.load_weights(weights)
    assert (model(X).tolist(), model.total.tolist(), model.tied.weight[0, 0]) == ([8, 15], [1], 1)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"total": None}, KeyError, "missing weights: total"),
        ({"extra": X}, KeyError, "unexpected weights: extra"),
        ({"total": np.ones(())}, ValueError, r"'total' has shape \(\), expected \(1,\)"),
        ({"total": np.ones(1, int)}, TypeError, "'total' has dtype int64, expected float32"),
        ({"total": [1.0]}, TypeError, "not an array"),
        ({"tied.weight": np.zeros((2, 3), np.float32)}, ValueError, "are tied"),
    ],
)
def test_load_weights_is_atomic_for_invalid_entries(model, change, error, message):
    weights = {
        name: value + 1 for name, value in [*model.named_parameters(), *model.named_buffers()]
    } | change
    with pytest.raises(error, match=message):
        model.load_weights({name: value for name, value in weights.items() if value is not None})
    assert model(X).tolist() == [4, 11]


def test_enable_grad_is_local_to_thread(model):
    recorded = compile_function("def f(weight: Tensor): return (weight * 2).requires_grad")
    with bridge.enable_grad():
        weight = model.linear.weight
        assert isinstance(model(X), bridge.Tensor)
        assert recorded(weight)
        thread_results = []
        thread = threading.Thread(target=lambda: thread_results.append(recorded(weight)))
        thread.start()
        thread.join()
    assert thread_results == [False]
    assert not recorded(weight)
    assert isinstance(model(X), np.ndarray)


@pytest.mark.parametrize(
    ("body", "builtin", "reason"),
    [
        ("return [1][n]", IndexError, "list index out of range"),
        ("return {1: 2}[n]", KeyError, "KeyError: 5"),
        ("assert n < 0, 'too big'", AssertionError, "AssertionError: too big"),
        ("return n // (n - 5)", ZeroDivisionError, "division by 0"),
        ("return torch.empty([n * 100000000000000000])", MemoryError, ""),
    ],
)
def test_script_error_subclasses_matching_builtin(body, builtin, reason):
    with pytest.raises(builtin, match=f"^{reason}") as caught:
        compile_function(f"def f(n: int):\n    {body}")(5)
    assert isinstance(caught.value, ScriptError)
    assert "frame #" not in str(caught.value)
    assert "java" in type(caught.value.__cause__).__name__
    assert type(pickle.loads(pickle.dumps(caught.value))) is type(caught.value)


@pytest.mark.parametrize(
    "source", ["def f(: return", "def f(x: int): return y", "class A: pass", "x = 1", "\0"]
)
def test_invalid_source_raises_compile_error(source):
    with pytest.raises(CompileError):
        bridge.compile(source)


def test_compile_rejects_deeply_nested_source():
    assert compile_function("def f(x: int): return x" + " + x" * 400)(1) == 401
    for expression in ("x" + " + x" * 600, "x" + " + x" * 100_000, "-" * 100_000 + "x", "(" * 100_000):
        with pytest.raises((LimitError, CompileError)):
            bridge.compile(f"def f(x: int): return {expression}")


@pytest.mark.parametrize("call_count", [1, 250])
def test_call_restores_grad_mode(call_count):
    switch = compile_function("def f(succeed: bool):\n    torch.set_grad_enabled(True)\n    assert succeed")
    enabled = compile_function("def f(): return torch.is_grad_enabled()")
    for _ in range(call_count):
        switch(True)
    assert not enabled()
    with pytest.raises(AssertionError):
        switch(False)
    assert not enabled()


def test_only_stateful_models_are_serialized(model):
    assert model.methods["tick"]._lock.is_stateful()
    digits = bridge.load(ROOT / "examples" / "digits.pt")
    assert not digits.methods["forward"]._lock.is_stateful()


def test_getstate_does_not_make_module_stateful():
    holder = bridge.ClassType("Holder", module=True)
    holder.add_attribute("sizes", "List[int]")
    holder.define("def __getstate__(self):\n    return [size + 1 for size in self.sizes]")
    holder.define("def forward(self):\n    return len(self.sizes)")
    module = holder([1])
    assert not module.methods["forward"]._lock.is_stateful()
    holder.define("def append_size(self):\n    self.sizes.append(1)")
    assert module.methods["append_size"]._lock.is_stateful()


def test_cyclic_module_is_listed_but_not_saved_or_optimized(tmp_path):
    source = """
        import bridge
        cyclic = bridge.ClassType("Cyclic", module=True)
        cyclic.add_attribute("inner", "Any")
        cyclic.define("def create_cycle(self): self.inner = self")
        module = cyclic(None)
        module.create_cycle()
        print(list(dict(module.eval().named_modules())), len(module.named_parameters()))
        for operation in (lambda: module.save("cyclic.pt"), module.optimize):
            try:
                operation()
            except bridge.errors.LimitError:
                print("rejected")
    """
    assert run_python(source, cwd=tmp_path) == "[''] 0\nrejected\nrejected\n"


def test_mutable_default_is_copied_per_call():
    grow = compile_function("def f(x: Tuple[List[int], complex] = ([1], 2j)):\n  x[0].append(2)\n  return x")
    assert grow() == grow() == ([1, 2], 2j)


def test_attribute_names_are_cached(model, monkeypatch):
    names = list(model.attributes)
    monkeypatch.setattr("bridge.core.objects.script_object.read_text", None)
    assert [name for name in names if name in model.attributes] == names


def test_direct_construction_and_method_pickling_are_rejected(model):
    for operation in (lambda: bridge.Module("model.pt"), bridge.Object, lambda: pickle.dumps(model.tick)):
        with pytest.raises(bridge.errors.BridgeTypeError, match=r"bridge\.load|from a model|its module"):
            operation()


def test_ivalue_of_python_enum_converts_to_script_enum(model):
    color = enum.Enum("Color", {"RED": 1, "GREEN": 2})
    assert model.other(bridge.IValue(color.RED)) == color.GREEN


def test_optimization_report_is_kept_by_copies_but_not_by_pickles(model):
    assert model.optimization_report is None
    report = model._optimization_report = object()
    assert copy.deepcopy(model).optimization_report is copy.copy(model).optimization_report is report
    assert pickle.loads(pickle.dumps(model)).optimization_report is None
