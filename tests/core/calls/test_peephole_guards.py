"""Code that is defined in a class, or inline in a fork, gives eager torch's results."""

import numpy as np
import pytest

import bridge
from tests.formats.archives import rewrite_archive

VALUES = np.float32([-1, 2])
PROMOTION = "\n    return (x > 0) * 1"


def assert_promoted(result):
    np.testing.assert_array_equal(result, np.int64([0, 1]), strict=True)


def test_defined_and_redefined_methods_promote_bool():
    cls = bridge.ClassType("Promotion")
    for _ in range(2):
        cls.define(f"def promote(self, x):{PROMOTION}")
        assert_promoted(cls().promote(VALUES))
        cls.remove_method("promote")


def test_static_method_promotes_bool():
    cls = bridge.ClassType("Promotion")
    cls.add_static_method(f"def promote(x):{PROMOTION}")
    assert_promoted(cls.static_methods["promote"](VALUES))


def test_hook_promotes_bool():
    cls = bridge.ClassType("Promotion", module=True)
    cls.define("def forward(self, x):\n    return x")
    cls.add_forward_hook(f"def promote(self, input: Tuple[Tensor], x):{PROMOTION}")
    assert_promoted(cls()(VALUES))


@pytest.mark.parametrize("step", [1, -1], ids=["convolution first", "rank first"])
def test_rank_of_unbatched_convolution_across_definitions(step):
    cls = bridge.ClassType("Rank")
    sources = [
        "def convolve(self, x, weight):\n    return torch.conv1d(x, weight)",
        "def get_rank(self, x):\n    return x.dim()",
    ]
    for source in sources[::step]:
        cls.define(source)
    cls.define("def run(self, x, weight):\n    return self.get_rank(self.convolve(x, weight))")
    assert cls().run(np.ones((1, 4), "float32"), np.ones((1, 1, 1), "float32")) == 2


# Only the source in a model file can use `fork`.
NESTED_FORK = b"""def run_outer():
      def run_inner():
        return (torch.mul(torch.gt(x, 0), 1), torch.eq(number, number))
      return torch.wait(fork(run_inner))
    return torch.wait(fork(run_outer))"""


def test_inline_fork_body_promotes_bool_and_compares_nan(tmp_path):
    cls = bridge.ClassType("Forking", module=True)
    cls.add_attribute("training", "bool")
    cls.define("def forward(self, x, number: float):\n    return x, False")
    cls(training=False).save(tmp_path / "plain.pt")
    rewrite_archive(
        tmp_path / "plain.pt",
        tmp_path / "forking.pt",
        lambda _, content: content.replace(b"return (x, False)", NESTED_FORK),
    )
    model = bridge.load(tmp_path / "forking.pt")
    model.save(tmp_path / "saved.pt")
    for module in (model, bridge.load(tmp_path / "saved.pt"), model.optimize()):
        promoted, is_equal = module(VALUES, np.nan)
        assert_promoted(promoted)
        assert is_equal is False
