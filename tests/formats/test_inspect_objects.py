"""`inspect` on runtime objects: IValues, classes and modules."""

import numpy as np
import pytest

import bridge
from bridge.errors import ClosedError
from tests.support import ROOT

EXPORT = ROOT / "tests" / "models" / "mixed-2.16.pt2"


def render_lines(value):
    return repr(bridge.inspect(value)).split("\n")


def test_ivalue_tree_includes_tags_and_types():
    value = bridge.IValue({"<a>": (np.ones((2, 3), np.float32), [1.5], None, "text")})
    assert render_lines(value) == [
        "IValue: GenericDict, Dict[str, Tuple[Tensor, List[float], NoneType, str]]",
        "  ['<a>']: Tuple, Tuple[Tensor, List[float], NoneType, str]",
        "    [0]: Tensor, float32[2, 3]",
        "    [1]: GenericList, List[float]",
        "      [0]: Double, 1.5",
        "    [2]: None",
        "    [3]: String, 'text'",
    ]
    assert "&lt;a&gt;" in bridge.inspect(value)._repr_html_()


def test_tree_truncates_long_and_cyclic_values():
    assert render_lines(bridge.IValue(list(range(10_000))))[-2:] == ["  [49]: Int, 49", "  and 9,950 more"]
    unit = bridge.compile(
        "def build_cycle():\n    ring: List[Any] = []\n    ring.append(ring)\n    return ring"
    )
    assert render_lines(unit.methods["build_cycle"].invoke())[1:] == [
        "  [0]: GenericList, List[Any], shown above"
    ]


def test_class_tree_includes_members():
    point = bridge.ClassType("geo.Point")
    point.add_attribute("x", "float")
    point.add_constant("axes", 1)
    point.define("def double_x(self) -> float:\n    return 2 * self.x")
    constant = "  axes: constant, 1"
    assert render_lines(point) == [
        "ClassType: geo.Point",
        "  x: float",
        constant,
        "  method double_x(geo.Point self) -> float",
    ]
    assert render_lines(point(x=1.5))[1:] == ["  x: Double, 1.5", constant, "  method double_x() -> float"]


def test_worker_module_tree_matches_local_tree():
    model = bridge.load(EXPORT)
    expected_lines = render_lines(model)
    assert expected_lines[0] == "Module: Object, __torch__.ExportedProgram"
    assert "    weight: parameter, Tensor, float32[3, 3]" in expected_lines
    assert f"  method {model.methods['forward'].schema}" in expected_lines
    with bridge.load(EXPORT, isolated=True) as remote:
        assert render_lines(remote) == expected_lines
    model.close()
    with pytest.raises(ClosedError):
        bridge.inspect(model)
