import copy
import gc
import pickle
import typing
from itertools import product

import numpy as np
import pytest

import bridge
from bridge import ClassType, EnumType, InterfaceType, NamedTupleType, Type
from bridge.errors import CompileError, LimitError
from tests.conformance.facades.models import write_models

# Each row has equivalent annotations of one type.
EQUIVALENT_ANNOTATIONS = [
    ["int", int],
    ["float"],
    ["List[int]", "list[int]", " List[ int ]"],
    ["Optional[int]", "Union[int, None]", "int | None"],
    ["Union[int, str]", "Union[str, int]"],
    ["Dict[str, Tensor]", "Dict[str, torch.Tensor]"],
    ["Tuple[()]"],
    ["Tuple[int, Optional[str]]", "Tuple[int, Union[None, str]]"],
    ["Future[int]"],
    ["Any"],
    ["None"],
    ["Device"],
]


def test_equality_hashing_and_pickling():
    types = [
        (row, Type(item)) for row, annotations in enumerate(EQUIVALENT_ANNOTATIONS) for item in annotations
    ]
    for (row, left), (other_row, right) in product(types, repeat=2):
        assert (left == right) is (row == other_row)
    assert len({item for _, item in types}) == len(EQUIVALENT_ANNOTATIONS)
    assert all(pickle.loads(pickle.dumps(item)) == copy.deepcopy(item) == item for _, item in types)


def test_subtyping():
    assert Type("int") < Type("Optional[int]") < Type("Any")
    assert Type("Tuple[int]") <= Type("Tuple[Optional[int]]")
    assert not Type("List[int]") <= Type("List[Optional[int]]")
    assert not Type("int").is_subtype_of(float)


def test_pattern_matching_and_with_parts():
    match Type("Dict[str, List[int]]"):
        case Type("Dict", (key, Type("List", (item,)))):
            pass
    assert (key, item) == (Type(str), Type(int))
    assert Type("Dict[str, int]").with_parts([int, "List[str]"]) == Type("Dict[int, List[str]]")
    with pytest.raises(bridge.BridgeError):
        Type("List[int]").with_parts([int, int])


@pytest.mark.parametrize(
    "text", ["", "List[", "List[int] x", "int\nfloat", "Point", "Dict[List[int], int]", "\0"]
)
def test_invalid_annotation_is_rejected(text):
    with pytest.raises(CompileError, match="invalid annotation"):
        Type(text)


def test_size_limit_applies_to_parsing_and_composition():
    with pytest.raises(LimitError):
        Type("List[" * 5000 + "int" + "]" * 5000)
    for template, copies in ((Type("List[int]"), 1), (Type("Tuple[int]"), 2)):
        nested = Type("int")
        with pytest.raises(LimitError):  # noqa: PT012
            for _ in range(70):
                nested = template.with_parts([nested] * copies)


def test_parse_resolves_model_types_and_retains_their_unit(tmp_path):
    with bridge.load(write_models(tmp_path) / "samples.pt") as model:
        parsed = Type.parse("Tuple[Color, __torch__.Span | None, List[Root]]", model.type)
    gc.collect()
    color, span, roots = parsed.parts
    assert color.members == {"RED": 1, "GREEN": 2}
    assert span.parts[0].fields == {"start": Type(int), "end": Type(int)}
    assert roots.parts[0]().named_tuple() == (2, 5)


def test_class_with_freed_unit_is_rejected(tmp_path):
    with bridge.load(write_models(tmp_path) / "samples.pt") as model:
        empty = copy.copy(bridge.IValue([], Type.parse("List[Root]", model.type)))
    gc.collect()
    with pytest.raises(ValueError, match="was released"):
        _ = empty.type


@pytest.mark.parametrize("values", [[-1, 2**62], [0.5, -1e-300], ["", 'é"\n\\', "x\nclass Evil(Enum):"]])
def test_enum_type_preserves_values(values):
    members = dict(zip("ABC", values, strict=False))
    enum_type = EnumType("paint.Color", members)
    assert (enum_type.name, enum_type.kind, enum_type.members) == ("paint.Color", "Enum", members)
    assert pickle.loads(pickle.dumps(enum_type)) == enum_type


def test_enum_type_rejects_invalid_names_and_values():
    for name, members in [("A b", {"A": 1}), ("A", {"a = 1\n  b": 1}), ("A", {}), ("A", {"A": 1, "B": "b"})]:
        with pytest.raises(ValueError, match=r"invalid (type|member) name|all of one type"):
            EnumType(name, members)


def test_interface_subtyping_is_structural():
    source = "def area(self, scale: float) -> float:\n    pass"
    shape, layer = InterfaceType("Shape", source), InterfaceType("Layer", source, module=True)
    assert str(shape.methods["area"]) == "area(float scale) -> float"
    square = ClassType("Square")
    assert not square <= shape
    square.define("def area(self, scale: float) -> float:\n    return 4.0 * scale")
    assert square <= shape
    assert not square <= layer

    scene = ClassType("Scene")
    scene.add_attribute("shape", shape)
    scene.define("def size(self):\n    return self.shape.area(2.0)")
    instance = scene(square())
    del shape, square, scene
    gc.collect()
    assert instance.size() == 8.0


def test_named_tuples():
    span = NamedTupleType("Span", {"start": int, "end": "Optional[int]"})
    assert bridge.IValue({"end": None, "start": 1}, span).to_python()._asdict() == {"start": 1, "end": None}
    assert span <= Type("Tuple[int, Optional[int]]") != span
    assert span.with_parts([str, str]).fields == {"start": Type(str), "end": Type(str)}
    assert pickle.loads(pickle.dumps(span)) == span


@pytest.mark.parametrize(
    ("python", "text"),
    [
        (dict[str, list[np.ndarray]], "Dict[str, List[Tensor]]"),
        (tuple[bridge.Tensor, int | None], "Tuple[Tensor, Optional[int]]"),
        (list[typing.Any], "List[Any]"),
        (int | str | None, "Union[int, str, None]"),
        (tuple[()], "Tuple[()]"),
    ],
)
def test_python_annotations(python, text):
    assert Type(python) == Type(text)
