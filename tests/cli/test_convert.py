import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import bridge
from bridge.cli import main
from bridge.errors import BridgeValueError, UnsupportedModelError
from bridge.schema.optimization_report import OptimizationReport
from tests.formats.archives import rewrite_archive
from tests.support import ROOT, run_command, run_torch

MODELS = ROOT / "tests" / "models"
EXPORT = MODELS / "mixed-2.9.pt2"


def test_export_converts_without_jvm_and_runs_in_torch(tmp_path):
    (cache := tmp_path / "cache").mkdir()
    process = run_command("convert", EXPORT, tmp_path / "out.pt", env={"TORCHBRIDGE_CACHE": cache})
    assert (process.returncode, process.stderr, list(cache.iterdir())) == (0, "", [])
    assert "a TorchScript model" in process.stdout
    run_torch(
        """
        import sys, torch
        first, items, left, even = torch.rand(5, 3), torch.rand(11), torch.rand(3, 2), torch.rand(6)
        model = torch.jit.load(sys.argv[1])
        result = model.forward_flat(first, items, left, 2.5, None, "n", 4, even, False)
        expected = torch.nn.functional.linear(first, model.layer.weight, model.layer.bias)
        torch.testing.assert_close(result["y"], expected + model.constant + model.offset)
        torch.testing.assert_close(result["list"][0], items * 4 + left.sum() * 2.5)
        """,
        tmp_path / "out.pt",
    )


def test_optimized_output_is_validated_and_reported(exported_network, tmp_path):
    process = run_command("convert", exported_network, tmp_path / "fast.pt", "--optimize", "--json")
    assert process.returncode == 0, process.stderr
    document = json.loads(process.stdout)
    assert document["comparison"] == "agree"
    expected = bridge.load(exported_network).optimize().optimization_report
    assert OptimizationReport.from_dict(document["optimization_report"]).passes == expected.passes
    assert any(expected.rewrite_counts.values())
    x = np.linspace(-1, 1, 40, dtype=np.float32).reshape(5, 8)
    optimized = bridge.load(tmp_path / "fast.pt")
    assert not optimized.named_parameters()
    np.testing.assert_allclose(optimized(x), bridge.load(exported_network)(x), atol=1e-6)


@pytest.fixture(scope="module")
def exported_network(tmp_path_factory):
    path = tmp_path_factory.mktemp("net") / "net.pt2"
    run_torch(
        """
        import sys, torch
        net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 2)).eval()
        dims = [{0: torch.export.Dim.DYNAMIC}]
        torch.export.save(torch.export.export(net, (torch.ones(2, 8),), dynamic_shapes=dims), sys.argv[1])
        """,
        path,
    )
    return path


def test_failed_validation_preserves_target(exported_network, tmp_path):
    (tmp_path / "fast.pt").write_text("earlier")
    with pytest.raises(UnsupportedModelError, match=r"(?s)was not written.*size 7 in dimension 1"):
        bridge.convert(
            exported_network, tmp_path / "fast.pt", optimize=True, cases=[(np.ones((2, 7), np.float32),)]
        )
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"fast.pt": "earlier"}


def test_torchscript_conversion_preserves_methods(tmp_path):
    methods = list(bridge.load(MODELS / "sampler.pt").methods)
    for optimize in (False, True):
        assert bridge.convert(MODELS / "sampler.pt", tmp_path / "copy.pt", optimize=optimize) is None
        assert sorted(bridge.load(tmp_path / "copy.pt").methods) == sorted(methods)


def test_optimization_report_is_printed_only_with_optimize(tmp_path):
    arguments = ["convert", str(MODELS / "sampler.pt"), str(tmp_path / "out.pt")]
    expected = bridge.load(MODELS / "sampler.pt").optimize().optimization_report
    assert CliRunner().invoke(main, [*arguments, "--optimize"]).stdout.endswith(f"\n\n{expected}\n")
    assert "Optimization passes" not in CliRunner().invoke(main, arguments).stdout
    assert json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)["optimization_report"] is None


def test_convert_rejects_source_as_target(tmp_path):
    path = shutil.copy(EXPORT, tmp_path)
    with pytest.raises(BridgeValueError, match=r"invalid target .* is the source file"):
        bridge.convert(path, tmp_path / "." / EXPORT.name)
    assert (tmp_path / EXPORT.name).read_bytes() == EXPORT.read_bytes()


def test_exit_status_distinguishes_unsupported_model_from_usage_error(tmp_path):
    newer = rewrite_archive(
        EXPORT, tmp_path / "new.pt2", lambda _, data: data.replace(b"aten.linear.", b"aten.novel.")
    )
    rejected = run_command("convert", newer, tmp_path / "out.pt")
    assert (rejected.returncode, rejected.stdout) == (1, "")
    assert "'aten::novel', which libtorch 2.10 lacks" in rejected.stderr
    assert run_command("convert", EXPORT, tmp_path / "out.pt", "--precision", "bfloat16").returncode == 2
    assert not (tmp_path / "out.pt").exists()
