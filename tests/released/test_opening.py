"""Data that released versions stored still opens. make_files.py writes the numbered directories."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import bridge
from tests.support import ROOT

RELEASES = sorted(Path(__file__).parent.glob("*.*.*/"))
# Version 1 of each format: examples/digits.pt optimized, and one pickle of each kind of value.
VERSION_1 = Path(__file__).with_name("5cefcee")
PICKLED_VALUES = pickle.loads((VERSION_1 / "values.pkl").read_bytes())


@pytest.fixture(params=RELEASES, ids=lambda directory: directory.name)
def release(request):
    return request.param


def assert_matches_torch(model, release, scale):
    with np.load(release / "torch.npz") as expected:
        for copy_count in (1, 512):
            result = model(expected["x"], copy_count)
            np.testing.assert_allclose(result["tags"], scale * expected["tags"], atol=1e-5)
            np.testing.assert_allclose(result["hidden"], expected["hidden"], atol=1e-5)
    assert model.extra_files["labels.txt"] == b"noun verb"


def test_saved_model_loads(release):
    assert_matches_torch(bridge.load(release / "saved.pt"), release, scale=2)


def test_pickled_model_loads(release):
    assert_matches_torch(pickle.loads((release / "pickled.pkl").read_bytes()), release, scale=2)


def test_optimized_file_loads_and_optimizes_again(release, tmp_path):
    path = release / "optimized.pt"
    report = bridge.inspect(path)
    assert not report.obstacles
    assert {"mkldnn::_linear_pointwise", "mkldnn::_convolution_pointwise", "aten::mkldnn_rnn_layer"} <= set(
        report.operators
    )
    model = bridge.load(path)
    assert_matches_torch(model, release, scale=1)
    model.optimize().save(tmp_path / "again.pt")
    assert_matches_torch(bridge.load(tmp_path / "again.pt"), release, scale=1)


def test_compare_reads_recording(release):
    def get_verdict(name):
        return bridge.compare(release / name, against=release / "outputs.npz", runtimes=["bridge"]).verdict

    assert (get_verdict("original.pt"), get_verdict("saved.pt")) == ("agree", "differ")


@pytest.mark.parametrize(
    ("name", "load_model"), [("digits_optimized.pt", bridge.load), ("digits_optimized.pkl", pickle.loads)]
)
def test_version_1_optimized_model_matches_original(name, load_model):
    model = load_model((VERSION_1 / name).read_bytes())
    with np.load(VERSION_1 / "digits_expected.npz") as expected:
        np.testing.assert_allclose(model(expected["images"]), expected["logits"], atol=1e-4)


@pytest.mark.parametrize("label", PICKLED_VALUES)
def test_version_1_value_unpickles(label):
    content, expected_repr = PICKLED_VALUES[label]
    assert repr(pickle.loads(content)) == expected_repr


def test_version_1_inspection_report_unpickles():
    report = pickle.loads((VERSION_1 / "digits_inspection.pkl").read_bytes())
    expected = bridge.inspect(ROOT / "examples" / "digits.pt")
    assert (report.tensors, report.methods) == (expected.tensors, expected.methods)
    assert "read(" in repr(report)
    assert report.to_dict().keys() == expected.to_dict().keys()
