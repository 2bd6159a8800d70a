"""The code of a saved deep model, which determines the memory for loading it.

libtorch copies a source under 512 KiB for each variable of a branch, so a deep model's must be longer.
"""

import pickle
import zipfile

import numpy as np
import pytest

import bridge
from bridge.formats.export.expressions import Expression, MethodWriter, NameGenerator
from bridge.formats.export.modules import ModuleClass
from bridge.formats.export.writer import write_torchscript
from tests.optimizer.building import (
    assert_close,
    assert_same_outcome,
    build_forward_module,
    generate_normal,
    generate_weight,
    get_graph_text,
)
from tests.optimizer.profiling import LINEAR_KERNEL


def build_network(depth):
    return build_forward_module(
        "x = torch.tanh(torch.linear(x, self.w))\n" * depth + "return x", w=generate_weight(8, 8)
    )


def get_largest_source_size(model, path):
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        return max(entry.file_size for entry in archive.infolist() if entry.filename.endswith(".py"))


def test_deep_model_is_padded_exactly_once(tmp_path):
    model, x = build_network(60), generate_normal(2, 8)
    optimized = model.optimize()
    for copy in (optimized, pickle.loads(pickle.dumps(optimized)), optimized.optimize()):
        assert 2**19 <= get_largest_source_size(copy, tmp_path / "fast.pt") < 2**20
        assert_close(copy(x), model(x))


def test_shallow_model_is_not_padded(tmp_path):
    assert get_largest_source_size(build_network(2).optimize(), tmp_path / "fast.pt") < 2**14


def test_deep_model_shares_one_guard_method():
    widths = [8, 12] * 9
    weights = {f"w{index}": generate_weight(widths[index + 1], widths[index]) for index in range(17)}
    layers = "".join(f"x = torch.tanh(torch.linear(x, self.{name}))\n" for name in weights)
    model = build_forward_module(f"{layers}return x", **weights)
    optimized = model.optimize()
    for copy in (optimized, pickle.loads(pickle.dumps(optimized))):
        text = get_graph_text(copy)
        assert (text.count("prim::CallMethod"), text.count("prim::dtype")) == (17, 0)
        assert assert_same_outcome(model, copy, generate_normal(2, 4096, 8), executes={LINEAR_KERNEL: 17})
        for x in (generate_normal(8), generate_normal(0, 8)):
            assert assert_same_outcome(model, copy, x, executes={LINEAR_KERNEL: 0})
        for x in (generate_normal(8192, 9), generate_normal(8192, 8).astype(np.float64)):
            assert not assert_same_outcome(model, copy, x, executes={LINEAR_KERNEL: 0})


def test_guard_of_convolution_output_is_not_shared():
    layers = "x = torch.tanh(torch.linear(x, self.w))\n" * 17
    source = f"x = torch.conv1d(x, kernel)\n{layers}return x"
    text = get_graph_text(build_forward_module(source, "x, kernel", w=generate_weight(8, 8)).optimize())
    assert text.count("prim::CallMethod") == 16


@pytest.mark.parametrize(("branch_count", "is_padded"), [(2, False), (400, True)])
def test_translated_export_with_many_branches_is_padded(branch_count, is_padded, tmp_path):
    root, function = ModuleClass("ExportedProgram", NameGenerator()), MethodWriter()
    x = function.add_parameter("x", "int")
    for index in range(branch_count):
        function.write_check(Expression(f"torch.ne(x, {index})", "bool"), "x is ", x)
    source = root.render_source(function.render_source("forward", root.type, x))
    write_torchscript(tmp_path / "model.pt", source, root.to_instance(), {}, {})
    model = bridge.load(tmp_path / "model.pt")
    assert model(-1) == -1
    assert (get_largest_source_size(model, tmp_path / "again.pt") >= 2**19) is is_padded
