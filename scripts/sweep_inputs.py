"""The initial objects and argument values of the random sweep."""

import enum
from math import inf, nan
from random import Random
from typing import Any

import numpy as np

import bridge
from bridge.core.base.facade import Facade
from bridge.core.values.shape_meta import FLAGS as FLAGS

Color = enum.Enum("Color", ["RED", "GREEN"])
NAMES = ["x", "y", "z", "K", "p", "f", "g", "forward", "get_x", "hook", ""]
TYPES = [
    *("int", "float", "str", "Tensor", "Any", "None", "Optional[int]", "Union[int, str]", "List[int]"),
    *("List[Any]", "Dict[str, Any]", "Tuple[int, str]", "Future[int]", "Point", "List[", Color),
]
NUMBERS = [0, 1, -1, 2, 300, 2**63 - 1, -(2**63), 2**63, 2**64, 0.5, -0.0, nan, inf, 2.0**63, 1j, True]
VALUES = [
    *NUMBERS,
    *(None, "", "é\0", "dimname::N", b"\xff", bridge.Device("cpu"), Color.RED),
    *(
        [],
        [1, 2],
        [0.5],
        [True],
        [1j],
        ["a", 1],
        [[1], []],
        (),
        (1, "a"),
        ([1], (2,)),
        {},
        {"x": [1]},
        {1: None},
    ),
    *(np.ones((2, 3), np.float32), np.zeros(0), np.array(1), [np.ones(1), None]),
]
SOURCES = [
    "def f(self): return self.x",
    "def f(self, n: int) -> int: return n + 1",
    "def f(self, n: int):\n  self.y = n",
    "def g(self): return self.f()",
    "def g(self): return [self.z, self.z]",
    "def g(self): return self.p",
    "def g(self): return self",
    "def get_x(self): return self.x",
    "def set_x(self, x: int):\n  self.x = x",
    "def forward(self, n: int) -> int: return -n",
    "def forward(self, n: int) -> int: return self.f(n)",
    "def hook(self, input: Tuple[int]) -> int: return input[0] + 1",
    "def hook(self, input: Tuple[int], output: int) -> int: return output + 1",
    "def hook(self, input: Tuple[int], output: int): return [output]",
    "def __init__(self, n: int):\n  self.x = n\n  self.z = [n]",
    "def f(self): return 1\ndef g(self): return self.missing",
    "def free(n: int): return n",
    "def (",
]
SHAPES = [(), (3,), (2, 3), (3, 1), (0, -1), (2, 3, 4, 5), (60, 1, 15, 3), (2, 1, 2, 1, 2), (2**62, 4)]
VALID_ARGUMENTS: dict[str, list[Any]] = {
    name: values
    for names, values in [
        ("name key", NAMES),
        ("type annotation", TYPES),
        ("parts", [[], ["int"], ["Any"], ["str", "int"], ["int", "int", "List[int]"], ["Any"] * 3]),
        ("value other member tensor default x y z p", VALUES),
        ("values", [[], [1, 2], ["a"], [[1]]]),
        ("number seed id storage_offset", NUMBERS),
        ("index slot start stop", [0, 1, 2, -1, 99, -99, slice(1, None), slice(None, None, 2)]),
        ("source method function hook getter setter", SOURCES),
        ("sizes strides", SHAPES),
        ("dtype", ["uint8", "int64", "uint64", "float16", "float8_e4m3fn", "complex32", "bool", "qint8"]),
        ("layout memory_format qscheme", ["strided", "channels_last", "per_tensor_affine"]),
        ("device", ["cpu", "meta", "cuda:0"]),
        ("qualified_name domain", ["aten::add", "::", "dimname::N", "add", "org.pytorch.aten"]),
        ("doc", ["", "text"]),
        ("unresolved", [[], ["x"]]),
        ("fields members", [{"a": "int"}, {"a": 1, "b": 2}, {}]),
        ("memo", [None]),
        (f"truth mode module parameter buffer exist_ok strides_valid {' '.join(FLAGS)}", [True, False]),
    ]
    for name in names.split()
}
# The class of pool objects that is valid for each parameter name.
ARGUMENT_CLASSES: dict[str, Any] = {
    **dict.fromkeys(["value", "values", "other", "x", "y", "z"], Facade),
    **dict.fromkeys(["type", "annotation", "parts", "scope"], bridge.Type),
    **dict.fromkeys(["method", "function", "hook", "getter", "setter"], bridge.Method),
    "instance": bridge.Object,
}
INVALID_VALUES = [
    None,
    object(),
    -1,
    10**400,
    "\ud800",
    "\0",
    b"",
    [None],
    {None: 1},
    np.ones((2, 2)),
    len,
    int,
]
CONSTRUCTORS: list[Any] = [
    *[bridge.IValue, bridge.ClassType, bridge.Scalar, bridge.Symbol, bridge.SymbolicShapeMeta] * 3,
    *(bridge.Type, bridge.EnumType, bridge.NamedTupleType, bridge.Dimname, bridge.SymInt, bridge.SymFloat),
    *(bridge.SymBool, bridge.Enum, bridge.Future, bridge.Await, bridge.Generator, bridge.Storage),
    *(bridge.Stream, bridge.Quantizer),
]
INHERITED = {"index", "count", "remove", "update", "setdefault", "pop", "get"}
PROTOCOL_ERRORS = (TypeError, ValueError, LookupError, OverflowError)


def create_initial_objects(random: Random) -> list[Any]:
    point, layer, used = (bridge.ClassType("Point", module=module) for module in (False, True, True))
    for cls in (point, layer, used):
        for name, annotation in [("x", "int"), ("y", "Optional[int]"), ("z", "Any")]:
            cls.add_attribute(name, annotation)
        cls.define("def forward(self, n: int) -> int: return n")
    used.define("def f(self, n: int) -> int: return n + self.x")
    instance = used(1)
    return [
        *[point, layer, used] * 3,
        *(instance, bridge.IValue(instance), instance.methods["f"], used.methods["f"], used.attributes),
        *(bridge.IValue(value) for value in random.sample(VALUES[9:], 8)),
        *(bridge.IValue([1, "a"]).value, bridge.IValue({"x": [1], "y": 2}).value, bridge.IValue([[1]]).value),
        *(bridge.Scalar(number) for number in random.sample(NUMBERS[:8] + NUMBERS[9:], 3)),
        *(bridge.Symbol("aten::add"), bridge.Symbol(), bridge.SymbolicShapeMeta((2, 3, 4, 5))),
        bridge.SymbolicShapeMeta((2, 3)),
        bridge.compile("def free(n: int): return n").free,
        bridge.InterfaceType("Shape", "def f(self, n: int) -> int:\n  pass"),
    ]
