import enum
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.conformance import input_generation
from bridge.errors import LimitError, SetupError, UnsupportedModelError
from bridge.runtime import jars
from tests.core.operators.library import build_library
from tests.core.samples import SAMPLER
from tests.support import run_command, run_torch

X = np.ones((2, 4), np.float32)
NO_TORCH = {"TORCHBRIDGE_TORCH_PYTHON": None}


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("modèles 漢字")
    script = Path(__file__).with_name("make_models.py")
    run_torch(
        "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')", script, cwd=model_directory
    )
    return model_directory


def test_nested_values_and_state_agree_in_all_runtimes(model_directory):
    custom_classpath = os.pathsep.join(map(str, jars.get_classpath("2.7.1")))
    runtimes = ["torch", "java@2.1.2-1.5.10", f"java@{custom_classpath}", "java@2.13.0", "bridge"]
    case = ([(X, 2 * X)], {"b": [1, 2**40], "a": []}, "é\0")
    report = bridge.compare(model_directory / "nested.pt", [case, case], runtimes=runtimes)
    assert report.ok, report
    runs = [report.reference, *(comparison.run for comparison in report.comparisons)]
    for run in runs:
        tensors, *rest = run.outputs[1]
        assert (tensors["total"].tolist(), tensors["downcast"].dtype.name) == ([[1.5, 1.5]] * 4, "bfloat16")
        assert rest == [case[1], "é\0!", 2, 1j, None]
    assert [run.version.split()[1][:5] for run in runs] == ["2.10.", "2.1.2", "2.7.1", "2.13.", "2.10."]
    assert len({file for run in runs for file in run.libraries if "torch_cpu" in file}) == 5


class Mode(enum.Enum):
    ADD = "add"
    SUBTRACT = "subtract"


class Step:
    def __init__(self, amount, mode):
        self.amount, self.mode = amount, mode


def test_compare_accepts_enum_and_object_arguments(model_directory):
    model = bridge.load(model_directory / "classes.pt")
    doubling_step = bridge.Type.parse("Step", model.type)(X, "ADD")
    cases = [
        (X, [Step(3 * X, Mode.ADD), {"amount": X, "mode": "SUBTRACT"}], doubling_step),
        {"x": X, "steps": [], "mode": Mode.SUBTRACT},
    ]
    runtimes = ["torch", "java", "java@2.1.2", "optimized"]
    report = bridge.assert_conforms(
        model_directory / "classes.pt", cases, runtimes=runtimes, save=model_directory / "classes.npz"
    )
    actual = [(step["amount"][0, 0], step["mode"]) for step in report.reference.outputs]
    assert actual == [(12, "subtract"), (2, "add")]
    assert bridge.compare(
        model_directory / "classes.pt", against=model_directory / "classes.npz", runtimes=["bridge"]
    ).ok


def test_compare_accepts_remote_objects_and_enums_in_unions():
    with bridge.load(SAMPLER, isolated=True) as model:
        counter = model.counter(5)
        report = bridge.assert_conforms(
            SAMPLER, [(counter,)] * 2, method="advance", runtimes=["java", "bridge"]
        )
        assert report.reference.outputs == [model.advance(counter)] * 2
        cases = [(model.other("RED"),), ("GREEN",), ((1, 2),), (None,)]
    report = bridge.assert_conforms(SAMPLER, cases, method="paint", runtimes=["java", "bridge"])
    assert report.reference.outputs == [2, "GREEN", (1, 2), None]


def test_torch_runtime_returns_enum_without_python_class(model_directory):
    report = bridge.assert_conforms(model_directory / "classes.pt", [()], method="get_default_mode")
    assert report.reference.outputs == ["add"]


def test_divergence_is_located_with_object_arguments(model_directory):
    cases, reference = [(X, [Step(X, Mode.ADD)])], model_directory / "classes.pt"
    report = bridge.compare(
        model_directory / "classes_changed.pt", cases, reference=reference, runtimes=["java"] * 2
    )
    assert report.comparisons[0].divergence.weights == ("bias",)


def test_custom_operator_library_loads_in_all_runtimes(model_directory):
    library, model = build_library(model_directory), model_directory / "custom.pt"
    with pytest.raises(UnsupportedModelError, match=r"lacks: acme::scale\..* or --library"):
        bridge.compare(model, [(X,)])
    assert bridge.assert_conforms(model, [(X,)], libraries=library).reference.outputs[0][0, 0] == 3
    assert bridge.convert(
        model, model_directory / "fast.pt", optimize=True, cases=[(X,)], libraries=[library]
    ).ok
    for tokens, text in ((["check"], "fast.pt loads on"), (["run", "[2.0]"], "= [6.]")):
        process = run_command(
            tokens[0], "fast.pt", *tokens[1:], "--library", library.name, cwd=model_directory
        )
        assert (process.returncode, text in process.stdout) == (0, True), process.stdout + process.stderr


def test_divergence_names_layer_and_source_line(model_directory):
    report = bridge.compare(
        model_directory / "changed.pt", [(X,)], reference=model_directory / "stack.pt", runtimes=["java"] * 2
    )
    actual = report.comparisons[0].divergence
    assert (report.verdict, bool(report)) == ("differ", False)
    assert (actual.operator, actual.module, actual.weights[0]) == (
        "aten::linear",
        "layers.1",
        "layers.1.weight",
    )
    assert actual.source.endswith(": x = torch.tanh_(layer(x))")
    assert json.loads(json.dumps(report.to_dict()))["comparisons"][0]["divergence"]["module"] == "layers.1"


def test_divergence_is_none_for_different_code(model_directory):
    report = bridge.compare(
        model_directory / "other.pt", [(X,)], reference=model_directory / "stack.pt", runtimes=["bridge"] * 2
    )
    assert (report.verdict, report.comparisons[0].divergence) == ("differ", None)
    assert "the two model files contain different code" in str(report)


def test_dropout_gives_random_verdict(model_directory):
    report = bridge.compare(model_directory / "training.pt", [(X,)], runtimes=["bridge", "java"])
    assert (report.verdict, report.comparisons[0].divergence) == ("random", None)
    assert "training mode" in str(report)
    assert "aten::dropout" in str(report)


def test_export_runs_on_generated_example_inputs(model_directory):
    report = bridge.assert_conforms(model_directory / "exported.pt2")
    paths = [(difference.path, difference.type) for difference in report.comparisons[0].differences]
    assert paths[:2] == [("result['scores'][0]", "float32[3]"), ("result['scores'][1][0]", "float32[3, 4]")]


def test_export_accepts_unimportable_input_classes(model_directory):
    assert bridge.assert_conforms(model_directory / "records.pt2").reference.outputs[0].shape == (2,)


def test_recording_replaces_torch_runtime(model_directory):
    save_process = run_command(
        "compare", "traced.pt", "--cases", 2, "-r", "torch", "--save", "out.npz", cwd=model_directory
    )
    assert save_process.returncode == 0, save_process.stderr
    unchanged = run_command(
        "compare", "stack.pt", "--against", "out.npz", "--json", cwd=model_directory, env=NO_TORCH
    )
    document = json.loads(unchanged.stdout)
    assert (unchanged.returncode, document["verdict"], document["cases"]) == (0, "agree", 2)
    changed = run_command("compare", "changed.pt", "--against", "out.npz", cwd=model_directory, env=NO_TORCH)
    assert changed.returncode == 1
    assert "Weights that differ from the reference: layers.1.weight.\n" in changed.stdout
    with pytest.raises(ValueError, match="differs from the recording"):
        bridge.compare(model_directory / "stack.pt", [(X,)], against=model_directory / "out.npz")


def test_failure_reports_case_number():
    tokens = ["float32[3]:1..2", "shift=1", "--then", "x=float32[5]", "-r", "java", "-r", "optimized"]
    process = run_command("compare", SAMPLER, *tokens)
    assert process.returncode == 1
    assert process.stdout.count("in case 2:") == 2, process.stdout + process.stderr
    assert "frame #" not in process.stdout


@pytest.mark.parametrize(
    ("cases", "options", "error", "message"),
    [
        ([X], {}, TypeError, r"case 1 has type ndarray; .*\[\(x,\), \(y,\)\]"),
        ([], {}, TypeError, "cases is empty"),
        ([(X,)], {"runtimes": ["java"]}, ValueError, "too few to compare"),
        ([(X,)], {"runtimes": ["jvm", "java"]}, ValueError, "unknown runtime 'jvm'"),
        ([(X,)], {"runtimes": ["optimized@int3", "java"]}, ValueError, "unknown.*optimized@bfloat16"),
        ([(X,)], {"runtimes": ["java@9.9", "java"]}, ValueError, "invalid presets version '9.9'"),
        (
            [(X,)],
            {"runtimes": [f"java@{SAMPLER}", "java"]},
            ValueError,
            "does not contain the PyTorch presets",
        ),
        ([(X,)], {"runtimes": ["torch@absent", "java"]}, ValueError, "Python interpreter 'absent' not found"),
        ([(X,)], {"runtimes": ["torch", "java"]}, SetupError, "torch is not installed in this interpreter"),
        ([(X,)], {"rtol": -1}, ValueError, "rtol must be"),
        ([(X,)], {"against": SAMPLER}, ValueError, "invalid or truncated recording"),
        ([(X,), ("x",)], {}, TypeError, r"case 2: forward\(\) argument 'x': expected Tensor"),
        ([("PINK",)], {"method": "other"}, ValueError, "argument 'color'.* valid members: RED, GREEN"),
        (
            [({"total": 1},)],
            {"method": "advance"},
            TypeError,
            r"case 1: .*Counter\(\) has no argument 'total'",
        ),
        ([(X,)], {"libraries": "absent.so"}, FileNotFoundError, "no file .*absent.so"),
        ([(X,)], {"libraries": None}, TypeError, "invalid item None in libraries: expected the path"),
    ],
)
def test_compare_rejects_invalid_arguments(cases, options, error, message, monkeypatch):
    monkeypatch.delenv("TORCHBRIDGE_TORCH_PYTHON", raising=False)
    with pytest.raises(error, match=message):
        bridge.compare(SAMPLER, cases, **{"runtimes": ["bridge", "java"]} | options)


def test_check_lists_all_missing_operators(model_directory):
    process = run_command("check", "newer.pt", "--presets", "2.1.2", "--json", cwd=model_directory)
    actual = json.loads(process.stdout)
    assert (process.returncode, actual["missing_operators"]) == (1, ["aten::rms_norm", "torchvision::nms"])
    assert "cuda:0" in actual["warnings"][0]


def test_check_reports_success_export_and_unsupported_format(model_directory):
    with (
        zipfile.ZipFile(model_directory / "stack.pt") as source,
        zipfile.ZipFile(model_directory / "future.pt", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, b"11\n" if name.endswith("/version") else source.read(name))
    expectations = {
        "stack.pt": (0, "stack.pt loads on presets 2.10.0-1.5.13"),
        "exported.pt2": (1, "The output of `torchbridge convert` loads"),
        "future.pt": (1, "format version 11 exceeds the supported maximum of 10"),
    }
    for name, (status, text) in expectations.items():
        process = run_command("check", name, cwd=model_directory)
        assert (process.returncode, text in process.stdout) == (status, True), process.stdout + process.stderr


def test_generate_from_shape_raises_limit_error():
    with pytest.raises(LimitError, match=r"cannot generate input int8\[2,1073741824\]: .* exceeds the limit"):
        input_generation.generate_from_shape("int8[2,1073741824]", np.random.default_rng(0))
