"""Traversal of nested Python containers."""

from collections import namedtuple

import bridge
from bridge.core.base.traversal import has_leaf, iter_children, iter_leaves, map_leaves

Point = namedtuple("Point", "x y")


def test_iter_leaves_handles_cycles_and_deep_nesting():
    value = [1, {"key": (2, "text")}]
    value.append(value)
    for _ in range(10_000):
        value = [value]
    assert sorted(iter_leaves(value), key=str) == [1, 2, "text"]


def test_mapping_facade_is_a_leaf():
    view = bridge.IValue({"key": 1}).to_dict()
    assert [leaf is view for leaf in iter_leaves([view])] == [True]
    assert map_leaves(type, [view]) == [type(view)]
    assert not has_leaf([view], int)


def test_has_leaf_searches_values_and_not_keys():
    assert has_leaf([1, {"key": (2, [0.5])}], float)
    assert not has_leaf([1, {0.5: (2, [3])}], float)


def test_map_leaves_preserves_structure_and_respects_leaf_types():
    value = {"b": [1, (2,)], "a": Point(3, 4)}
    assert repr(map_leaves(float, value)) == "{'b': [1.0, (2.0,)], 'a': (3.0, 4.0)}"
    assert map_leaves(repr, value, (Point,)) == {"b": ["1", ("2",)], "a": "Point(x=3, y=4)"}


def test_iter_children_yields_keys_or_indices():
    assert list(iter_children({"key": [1]})) == [("key", [1])]
    assert list(iter_children(("a", "b"))) == [(0, "a"), (1, "b")]
