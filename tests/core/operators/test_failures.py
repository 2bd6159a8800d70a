"""A call that cannot succeed raises, and leaves every tensor valid."""

import numpy as np
import pytest

import bridge
from bridge import Tensor
from bridge.core.calls.replay.cache import CALLS_BEFORE_REPLAY
from bridge.errors import BridgeError
from tests.support import run_python

aten = bridge.ops.aten


def test_division_of_the_minimum_integer_by_minus_one_raises():
    source = """
        import numpy as np, pytest, bridge
        aten = bridge.ops.aten
        for dtype, lcm_operand in ((np.int32, 2**31 - 1), (np.int64, 7)):
            minimum = np.iinfo(dtype).min
            a, b = np.array([6, minimum], dtype), np.array([[2], [-1]], np.int8)
            for call in (
                lambda: aten.div(a, b, rounding_mode="trunc"),
                lambda: aten.divide(a, -1, rounding_mode="trunc"),
                lambda: aten.div.Tensor_mode(minimum, b.astype(dtype), rounding_mode="trunc"),
                lambda: aten.div(a, b, rounding_mode="trunc", out=bridge.Tensor(a[:0])),
                lambda: bridge.Tensor(a).div_(-1, rounding_mode="trunc"),
                lambda: aten.to_sparse(a).div(-1, rounding_mode="trunc"),
                lambda: aten.lcm(a, np.array([lcm_operand], dtype)),
            ):
                with pytest.raises(OverflowError, match="minimum value"):
                    call()
            assert aten.div(a, np.array([-1, 2], dtype), rounding_mode="trunc").tolist() == [-6, minimum // 2]
            assert aten.lcm(a[:1], np.array([4], dtype)).tolist() == [12]
            assert (bridge.Tensor(a) // -1).tolist() == [-6, minimum]
            assert (bridge.Tensor(a) % -1).tolist() == aten.fmod(a, -1).tolist() == [0, 0]
        assert aten.div(np.int32([-2**31]), np.int64([-1]), rounding_mode="trunc").tolist() == [2**31]
        with pytest.raises(OverflowError):
            aten.div(np.int32([-2**31]), 2**32 - 1, rounding_mode="trunc")
    """
    run_python(source)


def test_failed_operator_restores_the_shape_of_out():
    out = Tensor(np.zeros(0, np.float32))
    with pytest.raises((BridgeError, IndexError)):
        aten.index_select(np.ones((2, 3), np.float32), 0, np.array([0, 9]), out=out)
    assert out.shape == (0,)


def create_fixed_tensor():
    return Tensor(np.arange(4, dtype=np.float32).reshape(2, 2), copy=False)


@pytest.mark.parametrize("resize", ["{}.resize_([99])", "torch.ones([99], out={})"])
@pytest.mark.parametrize(
    ("annotation", "wrap", "element"),
    [
        ("List[Tensor]", lambda tensor: [tensor], "x[0]"),
        ("Tuple[int, Tensor]", lambda tensor: (1, tensor), "x[1]"),
        ("Dict[str, List[Tensor]]", lambda tensor: {"a": [tensor]}, "x['a'][0]"),
        ("Dict[str, List[Tensor]]", lambda tensor: bridge.IValue({"a": [tensor]}), "x['a'][0]"),
    ],
)
def test_failed_resize_in_container_argument_is_rolled_back(annotation, wrap, element, resize):
    tensor = create_fixed_tensor()
    function = bridge.compile(f"def f(x: {annotation}):\n    {resize.format(element)}").f
    with pytest.raises(BridgeError, match="not resizable"):
        function(wrap(tensor))
    assert tensor.tolist() == [[0, 1], [2, 3]]


def build_module(statement):
    definition = bridge.ClassType("Model", module=True)
    definition.add_attribute("state", "Tensor")
    definition.define(f"def update(self, size: int):\n    {statement}")
    definition.define("def forward(self, size: int):\n    self.update(size)\n    return size")
    return definition(state=create_fixed_tensor())


@pytest.mark.parametrize("call_count", [0, CALLS_BEFORE_REPLAY + 1])
def test_failed_resize_of_attribute_is_rolled_back(call_count):
    module = build_module("self.state.resize_([size, 2])")
    for _ in range(call_count):
        module(2)
    with pytest.raises(BridgeError, match="not resizable"):
        module(99)
    assert module.state.tolist() == [[0, 1], [2, 3]]


def test_failed_out_on_attribute_preserves_elements():
    module = build_module("torch.ones([size], out=self.state)")
    with pytest.raises(BridgeError, match="one-dimensional"):
        module(99)
    assert module.state.tolist() == [0, 1, 2, 3]
