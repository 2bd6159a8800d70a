import collections
import enum
import math
import pickle
import re
from decimal import Decimal

import numpy as np
import pytest

import bridge
from bridge.errors import LimitError
from tests.core.samples import SAMPLER, compile_function, compile_identity
from tests.support import run_python

# One size for each marshalling path: item by item, and in bulk.
sizes = pytest.mark.parametrize("size", [2, 40])


@pytest.fixture(scope="module")
def sampler():
    return bridge.load(SAMPLER)


@pytest.mark.parametrize(
    ("value", "tag", "expected"),
    [
        (True, "Bool", True),
        (1, "Int", 1),
        (2**40, "Int", 2**40),
        (-(2**63), "Int", -(2**63)),
        (1.0, "Double", 1.0),
        ("1", "String", "1"),
        (1j, "ComplexDouble", 1j),
        (None, "None", None),
        (np.bool_(True), "Bool", True),
        (np.uint8(200), "Int", 200),
        (np.float32(0.5), "Double", 0.5),
        (np.complex64(2j), "ComplexDouble", 2j),
        (bridge.Device("cuda:1"), "Device", bridge.Device("cuda:1")),
    ],
)
def test_any_preserves_tag_and_python_type(value, tag, expected):
    result = compile_identity("Any").invoke(value)
    assert (result.tag, result.to_python(), type(result.to_python())) == (tag, expected, type(expected))


@sizes
def test_int_is_accepted_for_float(size):
    assert repr(compile_identity("float")(3)) == "3.0"
    assert repr(compile_identity("List[float]")([3] * size)) == repr([3.0] * size)


@sizes
@pytest.mark.parametrize(("annotation", "value"), [("int", 2**63), ("int", -(2**63) - 1), ("float", 10**400)])
def test_out_of_range_number_raises_overflow_error(annotation, value, size):
    with pytest.raises(OverflowError, match=rf"argument 'value'\[{size}\]"):
        compile_identity(f"List[{annotation}]")([0] * size + [value])


@sizes
@pytest.mark.parametrize(
    ("annotation", "valid", "invalid"),
    [
        ("int", 1, 1.0),
        ("int", 1, "1"),
        ("int", 1, None),
        ("float", 1.0, "1.0"),
        ("float", 1.0, np.complex64(1j)),
        ("float", 1.0, Decimal(1)),
        ("float", 1.0, np.ones(1)),
        ("bool", True, 1),
        ("str", "a", 1),
        ("Tensor", np.ones(1), [1.0]),
        ("Tensor", np.ones(1), None),
        ("List[str]", ["a"], "a"),
        ("List[int]", [1], {1}),
        ("Tuple[int, int]", (1, 2), (1, 2, 3)),
        ("Dict[str, int]", {"a": 1}, [("a", 1)]),
        ("Dict[str, int]", {"a": 1}, {1: 1}),
        ("Optional[int]", None, "1"),
    ],
)
def test_mismatched_types_are_not_coerced(annotation, valid, invalid, size):
    with pytest.raises(TypeError, match=rf"argument 'value'\[{size}\]: .*expected") as caught:
        compile_identity(f"List[{annotation}]")([valid] * size + [invalid])
    assert isinstance(caught.value, bridge.BridgeError)


@sizes
def test_conversion_error_includes_path(size):
    batch = {f"other{index}": [1] for index in range(size)} | {"ids": [0, 1, 2, "3"] + [4] * size}
    with pytest.raises(TypeError, match=re.escape("argument 'batch'['ids'][3]: expected int, got str '3'")):
        compile_function("def f(batch: Dict[str, List[int]]): return 0")(batch)


def test_empty_containers_use_schema_type():
    assert compile_function("def f(a: List[Tensor], b: Dict[str, int]): return len(a) + len(b)")([], {}) == 0


@sizes
def test_nested_containers_have_declared_runtime_types(size):
    check_types = compile_function("""
        def f(rows: List[Dict[str, List[Optional[int]]]]):
            row: Any = rows[0]
            cell: Any = rows[0]["a"]
            return isinstance(row, Dict[str, List[Optional[int]]]), isinstance(cell, List[Optional[int]])
    """)
    assert check_types([{"a": [1, None] * size}] * size) == (True, True)


@sizes
def test_repeated_list_is_encoded_as_distinct_copies(size):
    append_item = compile_function("def f(rows: List[List[int]]):\n    rows[0].append(1)\n    return rows")
    row = [0]
    assert append_item([row] * size) == [[0, 1]] + [[0]] * (size - 1)
    assert row == [0]


def test_mutable_default_is_copied_per_call():
    append_item = compile_function("def f(items: List[int] = [1]):\n    items.append(2)\n    return items")
    assert [append_item(), append_item()] == [[1, 2], [1, 2]]


@sizes
def test_dict_order_is_preserved(size):
    entries = {str(key): (np.full(2, key), np.full(1, -key)) for key in range(size, 0, -1)}
    result = compile_identity("Dict[str, Tuple[Tensor, Tensor]]")(entries)
    assert list(result) == list(entries)
    np.testing.assert_equal(result, entries)


def test_colliding_dict_keys_are_rejected():
    with pytest.raises(ValueError, match="duplicate keys after conversion"):
        compile_identity("Dict[float, int]")({2**53: 1, 2**53 + 1: 2})


def test_tensor_keys_decode_as_facades():
    ((key, value),) = compile_identity("Dict[Tensor, int]")({bridge.Tensor(np.ones(2)): 3}).items()
    assert (key.numpy().tolist(), value) == ([1, 1], 3)


def test_union_preserves_value_type():
    convert_union = compile_identity("Union[float, List[float], List[int], int, str, None]")
    values = [1, 1.0, [1], [1.0], "1", None]
    assert repr([convert_union(value) for value in values]) == repr(values)
    assert repr(compile_identity("Union[float, str]")(1)) == "1.0"
    with pytest.raises(TypeError, match="expected Union"):
        convert_union({})


def test_array_is_accepted_for_numeric_list_or_scalar():
    assert compile_identity("List[List[int]]")(np.arange(4).reshape(2, 2)) == [[0, 1], [2, 3]]
    assert compile_identity("float")(np.array(1.5, np.float32)) == 1.5
    with pytest.raises(TypeError, match=r"expected List\[Tensor\]"):
        compile_identity("List[Tensor]")(np.ones((2, 2)))


@sizes
def test_special_floats_round_trip(size):
    values = [math.nan, math.inf, -0.0, 5e-324] * size
    assert repr(compile_identity("List[float]")(values)) == repr(values)


def test_strings_are_utf8_in_c_locale():
    run_python(
        r"""
        import bridge
        unit = bridge.compile('''
            def measure_lengths(texts: List[str]): return texts, [len(text) for text in texts]
            def slice_first_byte(text: str): return text[:1]
            def assert_empty(text: str): assert len(text) == 0, text
        ''')
        for texts in (["", "\U0001f600", "\u6f22\u5b57", "a\0b", "\0"] * count for count in (1, 9)):
            for value in (texts, texts + ["\x1f"]):
                assert unit.measure_lengths(value) == (value, [len(text.encode()) for text in value])
        assert unit.slice_first_byte("\xe9").encode(errors="surrogateescape") == b"\xc3"
        assert unit.measure_lengths([b"\xff"] * 9)[0] == ["\udcff"] * 9
        try:
            unit.assert_empty("\xe9\U0001f600")
        except bridge.BridgeError as error:
            assert "\xe9\U0001f600" in str(error), ascii(error)
        else:
            raise AssertionError
        """,
        env={"LC_ALL": "C"},
    )


@sizes
def test_lone_surrogate_is_rejected(size):
    with pytest.raises(ValueError, match=r"\[0\]: the text has a lone surrogate"):
        compile_identity("List[str]")(["\ud800"] * size)


@pytest.mark.parametrize("name", ["gpu", "cuda:-1", "cuda:300", "", "cpu\0"])
def test_invalid_device_is_rejected(name):
    with pytest.raises(ValueError, match="device"):
        compile_identity("Device")(name)


def test_cyclic_and_deeply_nested_arguments_are_rejected():
    cycle = []
    cycle += [cycle, cycle]
    deep = []
    for _ in range(100_000):
        deep = [deep]
    for value in (cycle, deep, {"a": (cycle,)}):
        with pytest.raises(LimitError, match="exceeds nesting depth 64 or contains a reference cycle"):
            compile_identity("Any")(value)
    with pytest.raises(LimitError):
        bridge.IValue([], type="List[" * 100_000 + "int" + "]" * 100_000)


@pytest.mark.parametrize("copies", [1, 9])
def test_cyclic_result_is_rejected(copies):
    build_cycle = compile_function("""
        def f(copies: int):
            items: List[Any] = []
            for _ in range(copies):
                items.append(items)
            return items
    """)
    with pytest.raises(LimitError):
        build_cycle(copies)


def test_heterogeneous_values_round_trip_as_any():
    value = {"a": [1, 2.5, "x", None], "b": [[], [1]], "c": (True, [None, 1j])}
    assert repr(compile_identity("Any")(value)) == repr(value)


@sizes
def test_named_tuple_fields_are_matched_by_name_or_position(sampler, size):
    Swapped = collections.namedtuple("Swapped", "y x")
    points = sampler.mirror([(1, 2), Swapped(y=2, x=1), {"y": 2, "x": 1}] + [[1, 2]] * size)
    assert {repr(point) for point in points} == {"Point(x=2, y=1)"}
    assert sampler.mirror(pickle.loads(pickle.dumps(points)))[0] == (1, 2)
    box = sampler.methods["best"].invoke([("cat", np.ones(2), None)]).to_python()
    assert (box.label, box.corners.tolist(), box.score) == ("cat", [1, 1], None)
    with pytest.raises(TypeError, match=r"'boxes'\[0\]\.score: expected float"):
        sampler.best([("cat", np.ones(2), "high")])
    with pytest.raises(TypeError, match="its fields are x, y"):
        sampler.mirror([collections.namedtuple("Size", "width height")(1, 2)])


def test_enum_members_are_matched_by_name_and_value(sampler):
    Color = enum.Enum("Color", {"RED": 1, "GREEN": 2})
    green = sampler.other(Color.RED)
    assert (green.name, green.value) == ("GREEN", 2)
    assert green == Color.GREEN == pickle.loads(pickle.dumps(green))
    assert sampler.other(green) == sampler.other("GREEN") == Color.RED
    for non_member in ("BLUE", enum.Enum("Color", {"RED": 2}).RED):
        with pytest.raises(ValueError, match="valid members: RED, GREEN"):
            sampler.other(non_member)


def test_union_distinguishes_named_types(sampler):
    results = [sampler.paint(value) for value in (sampler.color, "RED", (1, 2), None)]
    assert repr(results) == "[<Color.RED: 1>, 'RED', Point(x=1, y=2), None]"


def test_objects_and_futures_are_passed_by_reference(sampler):
    counter = sampler.counter(5)
    assert (sampler.advance(counter), counter.step(), counter.count) == (15, 16, 16)
    assert sampler.collect(sampler.later(21)) == 42
    with pytest.raises(TypeError, match="each load of a file has distinct classes"):
        bridge.load(SAMPLER).advance(counter)


def test_ivalue_is_checked_against_the_schema():
    assert compile_identity("List[int]")(bridge.IValue([1])) == [1]
    assert repr(compile_identity("Optional[float]")(bridge.IValue(1))) == "1.0"
    for mismatched in (
        bridge.IValue(["1"]),
        bridge.IValue([1], type="List[Optional[int]]"),
        bridge.IValue(1),
    ):
        with pytest.raises(TypeError, match=r"expected List\[int\]"):
            compile_identity("List[int]")(mismatched)


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        ("Union[List[float], List[int]]", (1, 2), [1, 2]),
        ("Union[Tuple[int, int], List[float]]", [1, 2], [1.0, 2.0]),
        ("Union[List[Optional[float]], List[Optional[int]]]", [1, 2], [1, 2]),
    ],
)
def test_union_selects_option_with_lowest_distance(annotation, value, expected):
    assert repr(compile_identity(annotation)(value)) == repr(expected)


def test_heterogeneous_list_preserves_named_tuples():
    value = [collections.namedtuple("Span", "start end")(1, 2), (3, 4), "text"]
    assert repr(compile_identity("Any")(value)) == repr(value)
    assert bridge.IValue(value).value[0].end == 2


class NonCpuArray:
    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("copy it to the CPU first")


@pytest.mark.parametrize(
    ("annotation", "value", "hint"),
    [
        ("List[int]", np.array(["2020"], "datetime64[ns]"), "choose a unit"),
        ("float", np.ma.masked, "expected float"),
        ("int", np.float16, "IValue.from_dtype"),
        ("Tensor", NonCpuArray(), "copy it to the CPU first"),
    ],
)
def test_incompatible_array_like_values_are_rejected(annotation, value, hint):
    with pytest.raises(bridge.errors.BridgeTypeError, match=f"argument 'value'.*{hint}"):
        compile_identity(annotation)(value)


def test_oversized_result_raises_memory_error():
    with pytest.raises(bridge.errors.BridgeMemoryError):
        compile_function("def f(n: int): return torch.ones(1).expand([n])")(2**55)
