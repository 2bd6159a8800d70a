import pickle
import textwrap

import numpy as np

import bridge
from tests.optimizer.building import reload_model
from tests.support import needs_torch, run_torch


@needs_torch
def test_zero_dimensional_tensors_promote_as_in_torch(tmp_path):
    source = """
        import pickle, sys, torch

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("positions", torch.arange(3))
                self.register_buffer("float32_scale", torch.tensor(2.0))
                self.register_buffer("float64_scale", torch.tensor(0.1, dtype=torch.float64))

            def forward(self, integers):
                folded = integers + self.positions * 0.5, integers * (self.float32_scale * 0.5)
                products = integers * 0.5, integers * self.float64_scale
                return *folded, *products, integers.sum().float() - self.float64_scale

        torch.jit.trace(Model().eval(), torch.arange(3)).save(sys.argv[1])
        with open(sys.argv[2], "wb") as file:
            pickle.dump([result.numpy() for result in Model()(torch.arange(3))], file)
    """
    run_torch(source, tmp_path / "model.pt", tmp_path / "results")
    expected = pickle.loads((tmp_path / "results").read_bytes())
    model = bridge.load(tmp_path / "model.pt")
    model.optimize().save(tmp_path / "optimized.pt")
    for module in (model, model.optimize(), bridge.load(tmp_path / "optimized.pt")):
        for actual, array in zip(module(np.arange(3)), expected, strict=True):
            np.testing.assert_array_equal(actual, array, strict=True)


@needs_torch
def test_frozen_attributes_preserve_dtype_and_sign(tmp_path):
    source = """
        import torch

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.one, self.zero, self.negative_zero = 1, 0, -0.0

            def forward(self, flags):
                signs = torch.ones(1).copysign(0.0), torch.ones(1).copysign(self.negative_zero)
                total = flags * self.one + (flags + self.zero)
                return total, flags * (flags.size(0) / self.one), torch.cat(signs)
    """
    (tmp_path / "model.py").write_text(textwrap.dedent(source))
    script = "import sys, torch; sys.path.insert(0, sys.argv[1]); from model import Model"
    run_torch(
        f"{script}; torch.jit.script(Model().eval()).save(sys.argv[2])", tmp_path, tmp_path / "model.pt"
    )
    optimized = bridge.load(tmp_path / "model.pt").optimize()
    expected = np.int64([2, 0]), np.float32([2, 0]), np.float32([1, -1])
    for module in (optimized, reload_model(optimized)):
        for actual, array in zip(module(np.array([True, False])), expected, strict=True):
            np.testing.assert_array_equal(actual, array, strict=True)
