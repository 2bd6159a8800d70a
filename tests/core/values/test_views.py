import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bridge
from bridge import IValue

INDEXES, ITEMS = st.integers(-6, 6), st.integers(0, 4)
SLICES, KEYS = st.slices(5), st.sampled_from(["a", "b", "", "é"])


def build_call_strategy(**arguments):
    return st.lists(
        st.one_of(st.tuples(st.just(name), strategy) for name, strategy in arguments.items()), max_size=12
    )


def get_outcome(container, name, arguments):
    try:
        return getattr(container, name)(*arguments)
    except (IndexError, KeyError, ValueError) as error:
        return next(
            error_type for error_type in (IndexError, KeyError, ValueError) if isinstance(error, error_type)
        )


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    build_call_strategy(
        **dict.fromkeys(["append", "remove", "index", "count", "__contains__"], st.tuples(ITEMS)),
        **dict.fromkeys(["__getitem__", "__delitem__"], st.tuples(INDEXES | SLICES)),
        **dict.fromkeys(["reverse", "clear", "pop"], st.tuples()),
        __setitem__=st.tuples(INDEXES, ITEMS) | st.tuples(SLICES, st.lists(ITEMS, max_size=3)),
        insert=st.tuples(INDEXES, ITEMS),
        extend=st.tuples(st.lists(ITEMS, max_size=10)),
    )
)
def test_list_view_matches_builtin_list(steps):
    value, expected = IValue([0, 1, 2]), [0, 1, 2]
    view = value.to_list()
    for step in steps:
        assert get_outcome(view, *step) == get_outcome(expected, *step)
        assert value.to_python() == expected == view


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    build_call_strategy(
        **dict.fromkeys(
            ["get", "pop", "__getitem__", "__delitem__", "__contains__"], st.tuples(KEYS | ITEMS)
        ),
        **dict.fromkeys(["__setitem__", "setdefault"], st.tuples(KEYS, ITEMS)),
        update=st.tuples(st.dictionaries(KEYS, ITEMS)),
        clear=st.tuples(),
    )
)
def test_dict_view_matches_builtin_dict(steps):
    value, expected = IValue({"b": 1}), {"b": 1}
    view = value.to_dict()
    for step in steps:
        assert get_outcome(view, *step) == get_outcome(expected, *step)
        assert list(value.to_python().items()) == list(expected.items()) == list(view.items())


def test_mutations_are_visible_to_script_and_python():
    unit = bridge.compile("def append_length(log: Dict[str, List[int]]):\n  log['a'].append(len(log))")
    log = IValue({"a": [0]}).to_dict()
    entries = log["a"]
    log["b"] = []
    unit.append_length(log)
    assert entries == [0, 2]


def test_rejected_item_leaves_container_unchanged():
    items, entries = IValue([1, 2]).value, IValue({"a": 1}).value
    for mutate in (
        lambda: items.append("3"),
        lambda: items.extend([3, None]),
        lambda: items.__setitem__(slice(None), [1.5]),
        lambda: entries.__setitem__(1, 1),
        lambda: entries.__setitem__("a", IValue("x")),
    ):
        with pytest.raises(TypeError, match="expected"):
            mutate()
    assert (items, entries) == ([1, 2], {"a": 1})


def test_cyclic_insertion_is_rejected():
    items, entries = IValue([], "List[Any]").value, IValue({}, "Dict[str, Any]").value
    entries["items"] = items
    for mutate in (items.append, lambda v: items.extend([(v,)]), lambda v: entries.update(me=v)):
        with pytest.raises(ValueError, match="inside itself"):
            mutate(entries)


def test_a_list_can_be_extended_with_itself():
    items = IValue([[1], [2]]).value
    items += items
    assert items == [[1], [2], [1], [2]]


def test_nested_named_tuples_preserve_fields():
    span = bridge.NamedTupleType("Span", {"start": int, "end": int})
    spans = IValue({"a": [(1, 2), None]}, bridge.Type.parse("Dict[str, List[Optional[Span]]]", span)).value
    first = spans["a"][0]
    assert (first.fields, first.end, first, hash(first)) == (("start", "end"), 2, (1, 2), hash((1, 2)))


def test_view_copies_are_distinct_containers():
    items = IValue([[1]]).value
    shallow, deep, unpickled = copy.copy(items), copy.deepcopy(items), pickle.loads(pickle.dumps(items))
    items[0].append(2)
    items.append([])
    assert (shallow, deep, unpickled) == ([[1, 2]], [[1]], [[1]])


def test_concurrent_appends_preserve_all_items():
    total = bridge.compile("def total(items: List[int]): return sum(items)").total
    items = IValue([], "List[int]").value
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: (items.append(n), total(items)), range(400)))
    assert sorted(items) == list(range(400))


def test_list_errors_are_bridge_errors():
    items = IValue([1, 2, 3]).value
    assert items.index(3, -2) == 2
    with pytest.raises(bridge.errors.BridgeValueError, match="expected 2 items, got 1"):
        items[::2] = [0]
    with pytest.raises(bridge.errors.BridgeValueError, match=r"7 is not in this List\[int\]"):
        items.remove(7)
    with pytest.raises(bridge.errors.BridgeValueError, match="step"):
        del items[::0]
    with pytest.raises(bridge.errors.BridgeTypeError, match="expected an int"):
        items["a":]
    assert items == [1, 2, 3]


def test_comparison_rejects_cyclic_list():
    items = IValue([1], "List[Any]").value
    bridge.compile("def append_self(items: List[Any]): items.append(items)").append_self(items)
    with pytest.raises(bridge.errors.LimitError, match="contains a reference cycle"):
        items.index(items[1])
