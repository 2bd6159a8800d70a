import copy
import gc

import numpy as np
import pytest

import bridge
from bridge import ClassType, Type
from bridge.core.objects.class_metadata import registry
from bridge.errors import CompileError, FixedTypeError
from tests.conformance.facades.models import write_models
from tests.support import run_torch


@pytest.fixture
def point():
    cls = ClassType("geo.Point")
    for name, annotation in [("x", float), ("y", float), ("label", "Optional[str]")]:
        cls.add_attribute(name, annotation)
    return cls


@pytest.fixture
def layer():
    cls = ClassType("Scale", module=True)
    cls.add_parameter("weight")
    cls.add_buffer("calls")
    cls.define("def forward(self, n: int) -> int:\n    return n * int(self.weight)")
    return cls


def list_members(cls):
    return [
        list(group) for group in (cls.attributes, cls.methods, cls.properties, cls.hooks, cls.static_methods)
    ]


def test_constructor_takes_attribute_values(point):
    point.define("def double_x(self) -> float:\n    return 2 * self.x")
    instance = point(1.5, y=2)
    assert (instance.double_x(), dict(instance.attributes)) == (3.0, {"x": 1.5, "y": 2.0, "label": None})
    assert point.methods["double_x"](instance) == 3.0
    assert instance.type == point != ClassType("geo.Point")
    with pytest.raises(TypeError, match="missing argument 'y'"):
        point(1)
    with pytest.raises(TypeError, match="attribute 'x': expected float"):
        point("1", 2)


def test_init_may_add_attributes_and_must_assign_all(point):
    counter = ClassType("Counter")
    counter.define("def __init__(self, start: int = 3):\n    self.seen = [start]")
    assert (counter().seen, counter.attributes["seen"]) == ([3], Type("List[int]"))
    point.define("def __init__(self):\n    self.x = 1.0")
    with pytest.raises(ValueError, match="did not assign attribute 'y'"):
        point()


def test_attribute_changes_renumber_slots(point):
    point.remove_attribute("x")
    point.change_attribute_type("y", int)
    assert point.add_attribute("x", str) == 2
    assert dict(point(1, "label", "x").attributes) == {"y": 1, "label": "label", "x": "x"}


@pytest.mark.parametrize(
    ("fix_layout", "reason"),
    [
        (lambda cls: cls(1, 2), "has been instantiated"),
        (lambda cls: ClassType("Path").add_attribute("points", Type.parse("List[Point]", cls)), "Path has"),
        (lambda cls: cls.refine([float, float, str]), "has a variant"),
    ],
)
def test_layout_is_fixed_for_all_facades_once_used(point, fix_layout, reason):
    other_facade, before = Type.parse("List[Point]", point).parts[0], list_members(point)
    fix_layout(point)
    for change in (
        lambda: other_facade.add_attribute("z", float),
        lambda: other_facade.remove_attribute("x"),
        lambda: other_facade.change_attribute_type("x", str),
        lambda: other_facade.define("def __init__(self):\n    self.z = 1"),
    ):
        with pytest.raises(FixedTypeError, match=reason):
            change()
    assert list_members(point) == before


def test_loaded_class_accepts_methods_but_not_attributes(tmp_path):
    model = bridge.load(write_models(tmp_path) / "samples.pt")
    with pytest.raises(FixedTypeError, match="loaded from a model"):
        model.type.add_attribute("late", int)
    model.type.define("def get_width(self):\n    return self.named_tuple().end")
    model.save(tmp_path / "more.pt")
    assert model.get_width() == bridge.load(tmp_path / "more.pt").get_width() == 5
    assert model.LIMIT == 3


@pytest.mark.parametrize(
    "source",
    [
        "def get_valid(self): return 1\ndef get_invalid(self): return self.missing",
        "def __init__(self):\n    self.z = 1\n    self.x = 'text'",
        "def get_valid(self): return 1\ndef get_valid(self): return 2",
        "def get_valid(self): return 1\ndef x(self): return 2",
        "def get_valid(): return 1",
        "def get_valid(",
        "",
    ],
)
def test_failed_define_is_atomic(point, source):
    before = list_members(point)
    with pytest.raises(ValueError):  # noqa: PT011
        point.define(source)
    assert (list_members(point), point.unit.raw.get_functions().size()) == (before, 0)
    point.define("def get_valid(self): return self.y")
    assert point(1, 2).get_valid() == 2


def test_removed_method_is_unbound_but_stays_callable(point):
    point.define("def get_size(self) -> float: return self.x")
    instance = point(1, 2)
    method = instance.get_size
    point.remove_method("get_size")
    assert not hasattr(instance, "get_size")
    with pytest.raises(FixedTypeError, match="must keep its signature"):
        point.define("def get_size(self, n: int) -> float: return self.y")
    point.define("def get_size(self) -> float: return self.y")
    assert (method(), instance.get_size()) == (1, 2)


def test_member_removal_requires_no_reachable_user(point):
    point.define("def get_inner(self): return self.x\ndef get_outer(self): return self.get_inner()")
    with pytest.raises(FixedTypeError, match=r"get_outer\(\) uses it"):
        point.remove_method("get_inner")
    method = point.methods["get_inner"]
    point.remove_method("get_outer")
    point.remove_method("get_inner")
    with pytest.raises(FixedTypeError, match=r"get_inner\(\) uses it"):
        point.remove_attribute("x")
    del method
    point.remove_attribute("x")
    assert list(point.attributes) == ["y", "label"]


def test_method_of_another_class_is_rejected(point, layer):
    with pytest.raises(ValueError, match="pass its source"):
        point.add_method(layer.methods["forward"])
    with pytest.raises(TypeError, match="belongs to a class"):
        point.add_static_method(layer.methods["forward"])
    with pytest.raises(TypeError, match=r"expected __torch__\.Scale"):
        layer.methods["forward"](point(1, 2), 3)


def test_instance_exposes_properties_constants_and_static_methods(point):
    point.add_property(
        "sum",
        "def get_sum(self): return self.x + self.y",
        "def set_sum(self, s: float):\n  self.x = s - self.y",
    )
    point.add_property("fixed", point.methods["get_sum"])
    point.define("def get_mean(self): return self.sum / 2")
    sizes = bridge.IValue([1, 2])
    point.add_constant("SIZES", sizes)
    point.add_static_method("def get_unit(): return 1.0")
    instance = point(1, 2)
    instance.sum = 10
    sizes.value.clear(), instance.SIZES.clear()
    assert (instance.x, instance.sum, instance.get_mean(), instance.SIZES, instance.get_unit()) == (
        8,
        10,
        5,
        [1, 2],
        1,
    )
    with pytest.raises(AttributeError, match="no setter"):
        instance.fixed = 1


def test_invalid_property_or_hook_leaves_class_unchanged(layer):
    before = list_members(layer)
    with pytest.raises(TypeError, match="only self"):
        layer.add_property("p", "def get_p(self, n: int): return n")
    with pytest.raises(CompileError):
        layer.add_property("p", "def get_p(self): return 1", "def set_p(self, n: int):\n  self.missing = n")
    with pytest.raises(TypeError, match="wrong inner types"):
        layer.add_forward_pre_hook("def hook(self, input: Tuple[str]): return None")
    with pytest.raises(TypeError, match="wrong type for the output"):
        layer.add_forward_hook("def hook(self, input: Tuple[int], output: str): return output")
    assert list_members(layer) == before


def test_hooks_apply_after_first_call_and_are_saved(layer, tmp_path):
    module = layer(weight=np.array(3), calls=np.array(0))
    assert (module(2), [name for name, _ in module.named_parameters()]) == (6, ["weight"])
    layer.add_forward_pre_hook("def increment_input(self, input: Tuple[int]) -> int: return input[0] + 1")
    layer.add_forward_hook("def negate_output(self, input: Tuple[int], output: int) -> int: return -output")
    module.save(tmp_path / "hooked.pt")
    assert (module(2), module.forward(2), bridge.load(tmp_path / "hooked.pt")(2)) == (-9, 6, -9)


def test_torch_loads_module_built_from_class_types(layer, tmp_path):
    options = ClassType("Options")
    options.define("def __init__(self, bias: int):\n    self.bias = bias")
    net = ClassType("Net", module=True)
    for name, annotation in {"training": bool, "options": options, "scale": layer}.items():
        net.add_attribute(name, annotation)
    net.define("def forward(self, n: int):\n    return self.scale.forward(n) + self.options.bias")
    net(False, options(100), layer(np.array(3), np.array(0))).save(tmp_path / "net.pt")
    assert bridge.load(tmp_path / "net.pt")(2) == 106
    assert (
        run_torch("import sys, torch; print(torch.jit.load(sys.argv[1])(2))", tmp_path / "net.pt") == "106\n"
    )


def test_redefined_method_is_locked_and_saved(tmp_path):
    counter = ClassType("Counter", module=True)
    counter.add_attribute("n", int)
    counter.define("def step(self): return 0")
    counter.remove_method("step")
    counter.define("def step(self):\n    self.n += 1\n    return self.n")
    counter.define("def forward(self): return self.step()")
    with pytest.raises(FixedTypeError, match=r"step\(\) uses it"):
        counter.remove_attribute("n")
    assert counter(0).methods["forward"]._lock.is_stateful()
    counter(4).save(tmp_path / "counter.pt")
    assert bridge.load(tmp_path / "counter.pt")() == 5


def test_add_constant_rejects_objects_and_enums(point):
    for value in ([point(1, 2)], bridge.Enum("A", bridge.EnumType("Letter", {"A": 1}))):
        with pytest.raises(TypeError, match="use an attribute"):
            point.add_constant("K", value)


def test_class_keeps_dependencies_alive():
    inner, outer = ClassType("Inner"), ClassType("Outer")
    inner.define("def get_seven(self): return 7")
    outer.add_attribute("inner", Type.parse("Optional[Inner]", inner))
    outer.define(
        "def call_inner(self):\n    inner = self.inner\n    return -1 if inner is None else inner.get_seven()"
    )
    outer.add_static_method(bridge.compile("def get_one(): return 1").get_one)
    instance = outer()
    del inner, outer
    for _ in range(200):
        ClassType("Temporary")
    gc.collect()
    assert (instance.call_inner(), instance.get_one()) == (-1, 1)
    instance.inner = instance.type.attributes["inner"].parts[0]()
    assert instance.call_inner() == 7


def test_unreferenced_classes_are_freed():
    before, initial_count = bridge.live_handles(), len(registry._by_address)
    for _ in range(initial_count + 200):
        cls = ClassType("Temporary")
        cls.add_static_method(bridge.compile("def get_one(): return 1").get_one)
        cls()
    del cls
    assert bridge.live_handles() == before
    assert len(registry._by_address) <= 2 * initial_count + 20


def test_cyclic_classes_and_instances_are_rejected():
    node = ClassType("Node")
    with pytest.raises(ValueError, match="cannot contain itself"):
        node.add_attribute("next", Type.parse("Optional[Node]", node))
    node.add_attribute("next", "Any")
    instance = node()
    with pytest.raises(ValueError, match="inside itself"):
        instance.next = [instance]
    node.define(
        "def set_cycle(self, on: bool):\n  if on:\n    self.next = self\n  else:\n    self.next = None"
    )
    instance.set_cycle(True)
    with pytest.raises(ValueError, match="contains a reference cycle"):
        copy.deepcopy(instance)
    instance.set_cycle(False)


def test_variants_are_read_only(point):
    for variant in (point.refine([float, float, str]), point.with_parts(["Any"] * 3)):
        assert variant == point
        assert variant.attributes["label"] != point.attributes["label"]
        for use in (variant, lambda: ClassType("Holder").add_attribute("point", variant)):  # noqa: B023
            with pytest.raises(FixedTypeError, match="is read-only"):
                use()
    with pytest.raises(TypeError, match="'x': str is not a subtype of float"):
        point.refine([str, float, str])
