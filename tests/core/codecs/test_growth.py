"""Work is linear in the size of a value, over generated type shapes. The measures are counts, not times."""

import sys
from collections import namedtuple
from itertools import product

import jpype
import pytest

import bridge
from bridge.core.base.native_calls import compile_function
from scripts.soak.shapes import COLUMNAR_KINDS, ITEM_PERIOD, build_round_trips, generate_cases
from tests.support import run_python


def count_jni_calls(function, *arguments):
    """Return the number of Java method and constructor calls in `function(*arguments)`."""
    monitoring, call_count = sys.monitoring, 0
    java_callables = (jpype.JClass, type(jpype.JClass("java.lang.Object").toString))

    def count_call(code, offset, callee, first_argument):
        nonlocal call_count
        call_count += isinstance(callee, java_callables)

    monitoring.use_tool_id(monitoring.PROFILER_ID, "JNI call counter")
    monitoring.register_callback(monitoring.PROFILER_ID, monitoring.events.CALL, count_call)
    monitoring.set_events(monitoring.PROFILER_ID, monitoring.events.CALL)
    try:
        function(*arguments)
    finally:
        monitoring.free_tool_id(monitoring.PROFILER_ID)
    assert call_count > 0
    return call_count


@pytest.mark.parametrize("case", generate_cases(40), ids=str)
def test_round_trips_preserve_generated_values(case):
    round_trips = build_round_trips(case.shape)
    for (name, round_trip), length in product(round_trips.items(), [0, ITEM_PERIOD]):
        value = case.generate_value(length)
        assert repr(round_trip(value)) == repr(value), name


@pytest.mark.parametrize("case", generate_cases(8, seed=2), ids=str)
def test_jni_calls_grow_at_most_linearly(case):
    values = [case.generate_value(periods * ITEM_PERIOD) for periods in (1, 2, 3)]
    for name, round_trip in build_round_trips(case.shape).items():
        round_trip(values[0]), round_trip(values[-1])
        small, medium, large = (count_jni_calls(round_trip, value) for value in values)
        # A column that reaches 8 items needs fewer calls, so a difference may be negative.
        assert large - medium <= max(medium - small, small), name


@pytest.mark.parametrize("case", generate_cases(16, COLUMNAR_KINDS), ids=str)
def test_jni_calls_of_columnar_shapes_are_constant(case):
    small, large = (case.generate_value(periods * ITEM_PERIOD) for periods in (8, 80))
    round_trips = build_round_trips(case.shape)
    for name in ("argument", "attribute", "typed IValue", "inferred IValue", "Any argument", "pickle"):
        round_trip = round_trips[name]
        round_trip(small)
        # A large array takes a few more calls than a small one.
        assert count_jni_calls(round_trip, large) <= count_jni_calls(round_trip, small) + 10, name


@pytest.mark.skipif(
    sys.platform != "linux", reason="needs glibc's mmap threshold and per-thread fault counts"
)
def test_native_allocation_grows_linearly():
    # Each block of 16 KB or more is then a new mapping, so page faults count the bytes written to those.
    run_python(
        """
        import resource
        from scripts.soak.shapes import COLUMNAR_KINDS, build_round_trips, generate_cases
        def count_page_faults(round_trip, value):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            round_trip(value)
            return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
        for case in generate_cases(10, COLUMNAR_KINDS):
            round_trip = build_round_trips(case.shape)["argument"]
            round_trip(case.generate_value(80))
            # An item of these shapes takes far less than a page.
            assert count_page_faults(round_trip, case.generate_value(4000)) < 6000, str(case)
        """,
        env={"MALLOC_MMAP_THRESHOLD_": 16384, "MALLOC_PERTURB_": None, "GLIBC_TUNABLES": None},
    )


def test_locating_an_error_is_not_exponential_in_depth():
    def convert_invalid_value(depth):
        value = "invalid"
        for _ in range(depth):
            value = [value, *[[]] * 8]
        with pytest.raises(TypeError, match=rf"value(\[0\]){{{depth}}}: expected int"):
            bridge.IValue(value, "List[" * depth + "int" + "]" * depth)

    convert_invalid_value(12)
    assert count_jni_calls(convert_invalid_value, 12) < 4 * count_jni_calls(convert_invalid_value, 6)


@pytest.mark.parametrize(
    "edit",
    [
        lambda items: items.remove([0]),
        lambda items: items.index([1]),
        lambda items: items.__setitem__(slice(len(items), None), [[7]]),
        lambda items: items.__setitem__(slice(1, 3), [[7]]),
        lambda items: items.__setitem__(slice(3, 1), [[7]]),
        lambda items: items.__setitem__(slice(4, 0, -2), [[7], [8]]),
        lambda items: items.__delitem__(slice(-2, None)),
        lambda items: items.__delitem__(slice(5, 0, -2)),
    ],
)
def test_local_list_view_edit_uses_constant_jni_calls(edit):
    call_counts = []
    for row_count in (10, 10, 100):
        expected = [[index] for index in range(row_count)]
        view = bridge.IValue(expected).to_list()
        call_counts.append(count_jni_calls(edit, view))
        edit(expected)
        assert view.to_python() == expected
    assert call_counts[1] == call_counts[2]


def test_tuple_script_cache_is_bounded():
    for length in range(1, 70):
        rows = [(0,) * length] * 8
        assert bridge.IValue(rows).to_python() == rows
    assert compile_function.cache_info().currsize <= 128


@pytest.mark.parametrize(
    ("key_type", "keys"),
    [("str", ["é", "\udcc3\udca9"]), ("str", ["a", b"a"]), ("float", [2**53, 2**53 + 1])],
)
def test_bulk_dict_encoding_rejects_colliding_keys(key_type, keys):
    with pytest.raises(ValueError, match=r"value\[8\]: duplicate keys after conversion"):
        bridge.IValue([*[{}] * 8, dict.fromkeys(keys, 1)], f"List[Dict[{key_type}, int]]")


def test_inference_distinguishes_named_tuples_with_equal_names():
    rows = [namedtuple("Row", "x")(0.5), namedtuple("Row", "x")(2**60 + 1), namedtuple("Row", "y z")(1, "a")]
    assert repr(bridge.IValue(rows).to_python()) == repr(rows)


def test_named_tuple_with_mixed_items_requires_declared_union():
    row = namedtuple("Row", "items")([1, "a"])
    declared = bridge.NamedTupleType("Row", {"items": "List[Union[int, str]]"})
    assert bridge.IValue(row, bridge.Type.parse("Union[Row, int]", declared)).to_python() == row
    with pytest.raises(TypeError, match=r"field 'items' of Row is inferred as List\[Any\]"):
        bridge.IValue(row)
