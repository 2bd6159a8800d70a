"""`inspect` reports, compared with libtorch and with the figures that the files' authors publish."""

import json
import re

import pytest

import bridge
from tests.formats.archives import rewrite_archive
from tests.support import ROOT, SHARED_MODELS, get_shared_model, run_python

# Format version, then the numbers of parameters, buffers and modules that torch.jit.load finds.
SHARED = {
    "tch-rs/foo.pt": ("3", 0, 1, 1),
    **{f"tch-rs/foo{number}.pt": ("3", 0, 0, 1) for number in (2, 3, 6, 8)},
    "torchsharp/linrelu.script.dat": ("3", 2, 0, 3),
    "torchsharp/l1000_100_10.script.dat": ("3", 4, 0, 5),
    "torchsharp/list_out.dat": ("3", 0, 0, 1),
    "torchsharp/shakespeare.pt.zip": ("10", 18, 0, 30),
    "silero-vad/silero_vad.jit": ("3", 28, 2, 55),
    "silero-vad/model_micro.jit": ("4", 46, 10, 115),
    "redisai-py/pt-minimal.pt": ("1", 0, 0, 1),
    "ocaml-torch/raise.pt": ("3", 0, 0, 1),
    "playtorch/dummy_test_model.ptl": ("3", 0, 0, 1),
    "openmm-torch/forces.pt": ("3", 0, 0, 1),
    "ml-commons/sentence_highlighting.pt": ("3", 2, 0, 2),
    "pytorch/test_interpreter_async.pt": ("3", 0, 0, 1),
    "pytorch/script_module_v4.ptl": ("3", 0, 0, 1),
    "pytorch/test_versioned_div_tensor_v2.ptl": ("2", 0, 0, 1),
    "pytorch/test_versioned_div_tensor_v2.ptl.ff": ("2", 0, 0, 1),
}
SHARED_OTHERS = {
    "metatensor/test-module.pt": "torchscript",
    "neuropod/strings_model.pt": "legacy_torchscript",
    "mlverse-torch/state_dict.pth": "checkpoint",
    "burn/simple_legacy.pt": "legacy_save",
    "triton/simple.onnx": "onnx",
}
# Three linear layers, of which two share a weight, and a batch norm.
NET_PARAMETERS = (3 * 4 + 4) + (4 + 4) + (4 * 4 + 4) + 4


def list_module_names(module):
    return [module.name, *(name for child in module.children for name in list_module_names(child))]


def get_shapes(report, role):
    return {tensor.name: tuple(tensor.shape) for tensor in report.tensors if tensor.role == role}


def assert_matches_libtorch(path):
    report, model = bridge.inspect(path), bridge.load(path)
    assert [m.signature for m in report.methods] == [str(method.schema) for method in model.methods.values()]
    assert get_shapes(report, "parameter") == {name: array.shape for name, array in model.named_parameters()}
    assert get_shapes(report, "buffer") == {name: array.shape for name, array in model.named_buffers()}
    assert sorted(list_module_names(report.modules)) == sorted(dict(model.named_modules()))
    assert report.extra_files == {name: len(content) for name, content in model.extra_files.items()}
    return report


@pytest.mark.parametrize("name", SHARED)
def test_third_party_model_report_matches_libtorch(name):
    report = assert_matches_libtorch(get_shared_model(name))
    counts = (
        len(get_shapes(report, "parameter")),
        len(get_shapes(report, "buffer")),
        len(list_module_names(report.modules)),
    )
    assert (report.format_version, *counts) == SHARED[name]
    assert ["stft" in obstacle.message for obstacle in report.obstacles] == [True] * ("model_micro" in name)


def test_inspect_identifies_non_loadable_third_party_files():
    reports = {name: bridge.inspect(get_shared_model(name)) for name in SHARED_OTHERS}
    assert {name: report.kind for name, report in reports.items()} == SHARED_OTHERS
    assert {file.relative_to(SHARED_MODELS).as_posix() for file in SHARED_MODELS.glob("*/*")} == {
        *SHARED,
        *reports,
    }
    class_names = [
        re.search(r"class (\S+),", obstacle.message)[1]
        for obstacle in reports["metatensor/test-module.pt"].obstacles
    ]
    assert class_names == ["metatensor.Labels", "metatensor.TensorBlock", "metatensor.TensorMap"]
    assert get_shapes(reports["mlverse-torch/state_dict.pth"], "tensor") == {"ones": (3, 5), "twos": (3, 5)}
    assert list(get_shapes(reports["burn/simple_legacy.pt"], "tensor")) == ["weight", "bias", "running_mean"]
    assert "Saved on: cuda:0" in repr(bridge.inspect(get_shared_model("torchsharp/shakespeare.pt.zip")))


@pytest.mark.parametrize("name", ["net.pt", "net.ff", "net.pt2", "frozen.pt", "signatures.pt", "hooked.pt"])
def test_current_format_report_matches_libtorch(model_directory, name):
    assert assert_matches_libtorch(model_directory / name).obstacles == []


@pytest.mark.parametrize("name", ["net.pt", "net.ff", "net.pt2", "pickled.pt", "pickled_legacy.pt"])
def test_tied_weights_count_once(model_directory, name):
    report = bridge.inspect(model_directory / name)
    assert report.parameters == NET_PARAMETERS
    assert report.totals["parameter"] == {"float32": {"tensors": 7, "elements": 48, "bytes": 192}}
    assert {t.name: t.same_as for t in report.tensors if t.same_as} == {"body.3.weight": "body.2.weight"}
    assert report.training is False


def test_report_includes_training_mode_and_frozen_constants(model_directory):
    assert "Mode: training" in repr(bridge.inspect(model_directory / "training.pt"))
    assert (
        bridge.inspect(model_directory / "frozen.pt").totals["constant"]["float32"]["elements"]
        >= 3 * 4 + 4 * 4
    )


def test_operator_count_ignores_string_literals(model_directory):
    assert bridge.inspect(model_directory / "signatures.pt").operators == {"aten::device": 1}


@pytest.mark.parametrize(
    ("name", "word", "call"), [("gpu.pt", "cuda:0", "cuda:0"), ("detector.pt", "torchvision::nms", "nms(")]
)
def test_obstacles_have_source_location(model_directory, name, word, call):
    report = bridge.inspect(model_directory / name)
    (obstacle,) = report.obstacles
    file, line = obstacle.place.split(":")
    assert word in obstacle.message
    assert call in report.code[file].split("\n")[int(line) - 1]


def test_inspect_reports_newer_format_version_and_operator(model_directory, tmp_path):
    def edit_record(name, content):
        return b"11\n" if name.endswith("/version") else content.replace(b"torch.linear(", b"torch.novel(")

    report = bridge.inspect(rewrite_archive(model_directory / "net.pt", tmp_path / "new.pt", edit_record))
    assert [obstacle.kind for obstacle in report.obstacles] == ["format", "operator"]
    assert "aten::novel, which libtorch 2.10 lacks" in report.obstacles[1].message


def test_export_report_includes_input_constraints():
    report = bridge.inspect(ROOT / "tests" / "models" / "mixed-2.16.pt2")
    rows = re.fullmatch(r"float32\[(\w+), 3\]", report.inputs["first"])[1]
    assert report.inputs[rows] == "at least 3 and at most 40"
    assert report.inputs["batch['items'][0]"] == f"float32[2 * {rows} + 1]"
    assert report.inputs["flag"] == "fixed at False"


def test_inspect_executes_no_code_and_imports_no_large_modules(model_directory, tmp_path):
    output = run_python(
        """
        import json, sys, bridge
        reports = [bridge.inspect(path) for path in sys.argv[1:]]
        heavy = {"jpype", "numpy", "torch", "argparse", "rich"} & set(sys.modules)
        classes = [found.name for found in reports[0].classes]
        print(json.dumps([list(heavy), classes, len(reports[0].tensors)]))
        """,
        *(
            model_directory / name
            for name in ("training_run.pth", "net.pt", "net.pt2", "weights.safetensors")
        ),
        cwd=tmp_path,
    )
    large_modules, classes, tensors = json.loads(output)
    assert large_modules == []
    assert [name.rpartition(".")[2] for name in classes] == ["Namespace", "mkdir"]
    assert tensors == len(json.loads((model_directory / "weights.json").read_text())) + 1
    assert list(tmp_path.iterdir()) == []


def test_report_escapes_names():
    name = "<script>\x1b[2J\n\u202e"
    header = json.dumps({name: {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}).encode()
    report = bridge.inspect(len(header).to_bytes(8, "little") + header + b"\0")
    assert report.to_dict()["tensors"][0]["name"] == name
    assert r"<script>\x1b[2J\n\u202e: tensor, uint8[1]" in repr(report.outline(["tensors"]))
    assert r"&lt;script&gt;\x1b[2J" in report._repr_html_()
    assert "<script>" not in report._repr_html_()
    assert repr(report).startswith("the data: a safetensors file")
