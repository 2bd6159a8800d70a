"""`Module.optimization_report`: the rewrites and skips of each pass, and the causes of a failed freeze."""

import json
import logging
import pickle

import numpy as np
import pytest

import bridge
from bridge.optimizer import context
from bridge.optimizer.graph import to_native
from bridge.optimizer.onednn import cpu_target
from bridge.runtime import jvm
from bridge.schema.optimization_report import OptimizationReport, PassReport, SkippedItem, Target
from tests.optimizer.building import (
    assert_close,
    build_forward_module,
    build_module,
    generate_normal,
    generate_weight,
    get_graph_text,
)
from tests.support import needs_torch, run_torch

W, X = generate_weight(800, 800), generate_normal(4, 800)
LINEAR = "return torch.linear(x, self.w)"
SAVE_UNFREEZABLE_MODELS = """
import sys, torch
from torch import nn
from tests.optimizer import torch_models

hooked = nn.Linear(800, 8)
hooked.register_forward_hook(torch_models.double_output)
for name, model in {
    "hooks": hooked,
    "fork": torch_models.Forking(),
    "with": torch_models.Entering(),
    "index": torch_models.Chooser(),
    "onednn": nn.Sequential(torch_models.to_mkldnn(nn.Linear(800, 8))),
}.items():
    torch.jit.script(model).save(f"{sys.argv[1]}/{name}.pt")
"""


def get_pass(module, name):
    [result] = [result for result in module.optimization_report.passes if result.name == name]
    return result


def get_nonzero_counts(module):
    return {name: count for name, count in module.optimization_report.rewrite_counts.items() if count}


def get_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_report_counts_rewrites_of_all_methods():
    source = """
    def forward(self, x):
      y = torch.linear(x, self.w)
      return torch.relu(torch.linear(y * torch.sigmoid(y), self.w))
    def project(self, x):
      return torch.linear(x, self.w)
    """
    optimized = build_module(source, w=W).optimize()
    assert get_nonzero_counts(optimized) == {
        "freeze": 1,
        "fuse_activations": 1,
        "remove_dead_arithmetic": 2,
        "clamp_in_place": 1,
        "lower_linear_layers": 3,
    }
    assert (get_graph_text(optimized) + get_graph_text(optimized, "project")).count(
        "mkldnn::_linear_pointwise"
    ) == 3
    report = optimized.optimization_report
    assert not any(result.skipped for result in report.passes)
    assert (report.precision, report.target.device) == ("float32", "cpu")
    assert report.target.threads == jvm.get_active_settings().threads


def test_report_is_none_unless_module_was_optimized_in_this_process():
    model = build_forward_module(LINEAR, w=W)
    optimized = model.optimize()
    assert isinstance(optimized.optimization_report, OptimizationReport)
    assert model.optimization_report is None
    assert pickle.loads(pickle.dumps(optimized)).optimization_report is None


@pytest.mark.parametrize(
    ("statement", "dtype", "reason"),
    [
        ("return torch.linear(x, x)", np.float32, "the weight is not a constant"),
        (
            "return torch.linear(x, self.w)\ndef reset(self):\n  self.w = torch.zeros([800, 800])",
            np.float32,
            "the weight is an attribute that may be modified",
        ),
        (LINEAR, np.float64, "the weight is not a dense, non-empty float32 tensor"),
        ("return torch.linear(x, self.w[0])", np.float32, "the weight has rank 1, expected 2"),
        ("return torch.linear(x, self.w, x[0])", np.float32, "the bias is not a constant"),
        (
            "return torch.linear(x, self.w, self.w[0, :1])",
            np.float32,
            "the bias has shape [1], expected [800]",
        ),
    ],
)
def test_skipped_linear_layer_has_reason(statement, dtype, reason):
    optimized = build_module(f"def forward(self, x):\n  {statement}", w=W.astype(dtype)).optimize()
    expected = PassReport("lower_linear_layers", 0, (SkippedItem("aten::linear in forward", reason),))
    assert get_pass(optimized, "lower_linear_layers") == expected
    assert "mkldnn::" not in get_graph_text(optimized)


def test_equal_skips_are_counted_per_method():
    source = """
    def forward(self, x):
      return torch.linear(torch.linear(x, x), x)
    def project(self, x):
      return torch.linear(x, x)
    """
    skipped = get_pass(build_module(source).optimize(), "lower_linear_layers").skipped
    assert {item.item: item.count for item in skipped} == {
        "aten::linear in forward": 2,
        "aten::linear in project": 1,
    }


def test_small_weight_reports_input_limit_of_its_guard(monkeypatch):
    monkeypatch.setattr(cpu_target, "_detect_capability", lambda: "AVX512")
    optimized = build_forward_module(LINEAR, w=generate_weight(16, 16)).optimize()
    result = get_pass(optimized, "lower_linear_layers")
    reason = "the weight is too small for oneDNN to be faster on up to 32768 input elements"
    assert result.rewrite_count == 1
    assert result.skipped == (SkippedItem("small inputs of aten::linear in forward", reason),)
    assert "value=32768" in get_graph_text(optimized)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("return torch.conv2d(x, self.w)", "too small to amortize"),
        ("return torch.conv2d(x, x)", "the weight is not a constant"),
        ("return torch.conv2d(x, self.wide).stride()", "aten::stride could observe"),
    ],
)
def test_skipped_convolution_has_reason(source, reason):
    optimized = build_forward_module(
        source, w=generate_weight(8, 8, 3, 3), wide=generate_weight(512, 512, 1, 1)
    ).optimize()
    result = get_pass(optimized, "lower_convolutions")
    [item] = result.skipped
    assert (result.rewrite_count, item.item) == (0, "aten::conv2d in forward")
    assert reason in item.reason
    assert "mkldnn::" not in get_graph_text(optimized)


def test_winograd_is_reported_separately():
    source = "return torch.conv2d(torch.conv2d(x, self.w), self.w, None, [2, 2])"
    optimized = build_forward_module(source, w=generate_weight(64, 64, 3, 3)).optimize()
    skipped = SkippedItem("aten::conv2d in forward", "groups, stride or dilation is not 1")
    assert get_pass(optimized, "winograd") == PassReport("winograd", 1, (skipped,))
    assert get_pass(optimized, "lower_convolutions").rewrite_count == 2


@pytest.mark.parametrize(
    ("name", "expression", "reason"),
    [
        (
            "rewrite_attention",
            "torch.scaled_dot_product_attention(x, x, x, None, 0.5)",
            "dropout_p is not the constant 0",
        ),
        (
            "decompose_grus",
            "torch.gru(x, x, [x, x], False, 1, 0.0, False, False, False)[0]",
            "a weight is not a constant",
        ),
        (
            "lower_lstms",
            "torch.lstm(x, [x, x], [x, x], False, 1, 0.0, True, False, False)[0]",
            "train is not the constant False",
        ),
    ],
)
def test_skipped_attention_or_recurrent_layer_has_reason(name, expression, reason):
    result = get_pass(build_forward_module(f"return {expression}").optimize(), name)
    assert (result.rewrite_count, [item.reason for item in result.skipped]) == (0, [reason])


def test_missing_onednn_skips_lowering(monkeypatch):
    monkeypatch.setattr(cpu_target, "has_onednn", lambda: False)
    optimized = build_forward_module(LINEAR, w=W).optimize()
    assert get_nonzero_counts(optimized) == {"freeze": 1, "make_batches_contiguous": 1}
    assert get_pass(optimized, "lower_linear_layers").skipped == (
        SkippedItem("model", "libtorch has no oneDNN"),
    )
    assert_close(optimized(X), X @ W.T)


def test_already_optimized_model_is_skipped_without_warning(caplog):
    report = build_forward_module(LINEAR, w=W).optimize().optimize().optimization_report
    assert report.passes == (
        PassReport("freeze", 0, (SkippedItem("model", "already optimized in float32"),)),
    )
    assert not get_warnings(caplog)


def assert_freeze_fails(model, cause, caplog):
    optimized = model.optimize()
    [result] = optimized.optimization_report.passes
    [item] = result.skipped
    assert (result.name, result.rewrite_count, item.item) == ("freeze", 0, "model")
    assert cause in item.reason
    [warning] = get_warnings(caplog)
    assert item.reason in warning
    assert_close(optimized(X), model(X))


def test_freeze_failure_reports_libtorch_message(caplog):
    source = """
    items : List[Tensor]
    def forward(self, x):
      return x + self.bias + self.items[x.dim() - 2]
    """
    model, bias = build_module(source, bias=X[0]), bridge.Tensor(X[0])
    model.raw.setattr("bias", to_native(bias))
    model.raw.setattr("items", to_native([bias]))
    assert_freeze_fails(model, "attributes values that overlaps", caplog)
    assert len(get_warnings(caplog)[0]) < 400


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unfreezable")
    run_torch(SAVE_UNFREEZABLE_MODELS, directory)
    return directory


@needs_torch
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hooks", "the root module has forward hooks"),
        ("fork", "is passed to a fork"),
        ("with", "the module self.counter is used in a with statement"),
        ("index", "the module self.stages is indexed at run time"),
        ("onednn", "the attribute self.0.weight is a oneDNN tensor"),
    ],
)
def test_freeze_failure_reports_cause(model_directory, name, cause, caplog):
    assert_freeze_fails(bridge.load(model_directory / f"{name}.pt"), cause, caplog)


def test_each_pass_is_logged(caplog):
    model = build_forward_module(LINEAR, w=W)
    with caplog.at_level(logging.INFO, "bridge.optimizer"):
        report = model.optimize().optimization_report
    assert caplog.messages[1:] == [str(result) for result in report.passes]
    assert "lower_linear_layers: 1 rewrite" in caplog.messages


def test_alias_analysis_is_recomputed_only_after_a_rewrite(monkeypatch):
    graphs, analysis_class = [], context.AliasAnalysis
    monkeypatch.setattr(context, "AliasAnalysis", lambda graph: graphs.append(graph) or analysis_class(graph))
    build_forward_module(LINEAR, w=W).optimize()
    assert len(graphs) == 1
    build_forward_module("return torch.relu(torch.linear(x, self.w))", w=W).optimize()
    assert len(graphs) == 3


def test_report_converts_to_text_and_json():
    skipped = (SkippedItem("aten::mm in forward", "the second factor is not a constant", 2),)
    passes = (
        PassReport("freeze", 1),
        PassReport("lower_lstms"),
        PassReport("lower_linear_layers", 3, skipped),
    )
    report = OptimizationReport("float32", Target("cpu", "AVX2", 1), passes)
    assert str(report).splitlines() == [
        "Optimization passes for float32 on cpu (AVX2, 1 thread)",
        "  freeze: 1 rewrite",
        "  lower_linear_layers: 3 rewrites",
        "    skipped 2 x aten::mm in forward: the second factor is not a constant",
    ]
    data = json.loads(json.dumps(report.to_dict()))
    assert data == report.to_dict()
    assert data["passes"][2]["skipped"][0]["count"] == 2
    assert OptimizationReport.from_dict(data) == report
