"""IValue behavior beyond libtorch's. tests/conformance/facades compares it with Java."""

import copy
import enum
import gc
import pickle
from collections import namedtuple
from itertools import product

import numpy as np
import pytest

import bridge
from bridge import IValue, Scalar, Tensor
from bridge.errors import ClosedError, LimitError

Span = namedtuple("Span", "start end")
Color = enum.Enum("Color", {"RED": "r", "GREEN": 'g"\n'})


def create_sample_values():
    return [
        *map(IValue, [None, True, 1, 1.0, 1 + 0j, "1", b"\xff", bridge.Device("cpu"), Scalar(2**64 - 1)]),
        *map(IValue, [(), (1,), (1, (2j, "x")), Span(2, 3), Color.GREEN, [1], [1.0], [1j], [[1], []]]),
        *map(IValue, [{"a": [1]}, {1: None}, np.arange(3), np.arange(3.0), [np.ones(2)], [Span(1, 2)]]),
        *(IValue([], "List[int]"), IValue([], "List[str]"), IValue([1], "List[Any]")),
        IValue({"a": IValue([1], "List[Any]"), "b": 2}),
    ]


def test_equality_distinguishes_all_samples():
    for (i, left), (j, right) in product(
        enumerate(create_sample_values()), enumerate(create_sample_values())
    ):
        assert (left == right) is (i == j), (left, right)
    assert IValue(1) != 1
    assert IValue({"a": 1, "b": 2}) == IValue({"b": 2, "a": 1})


def test_equal_values_have_equal_hashes_and_mutable_values_are_unhashable():
    assert len({IValue(0.0), IValue(-0.0), IValue((1, 2)), IValue(Span(1, 2)), IValue(1j), IValue(1j)}) == 3
    for mutable in ([1], {"a": 1}, np.ones(1), (1, [2])):
        with pytest.raises(TypeError, match="unhashable"):
            hash(IValue(mutable))


def test_hashed_value_is_immutable_and_removable_after_close():
    key = IValue("key")
    keys = {key}
    with pytest.raises(ValueError, match="has been hashed"):
        key.assign(2)
    key.close()
    keys.remove(key)
    assert key != IValue("key")


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_copies_preserve_value_and_type(duplicate):
    for value in create_sample_values():
        copied = duplicate(value)
        assert (copied, copied.type, repr(copied)) == (value, value.type, repr(value))


def test_copy_shares_payload_and_deepcopy_preserves_aliasing():
    inner = IValue([1j])
    value = IValue([inner, inner])
    shallow, (deep, deep_inner) = copy.copy(value), copy.deepcopy([value, inner])
    inner.value.append(2j)
    assert shallow.to_python() == [[1j, 2j]] * 2
    deep_inner.value.append(3j)
    assert deep.to_python() == [[1j, 3j]] * 2


def test_deepcopy_preserves_named_tuple_type(samples):
    span = copy.deepcopy(samples.methods["named_tuple"].invoke())
    holder = bridge.ClassType("Holder", module=True)
    holder.add_attribute("span", span.type)
    instance = holder(span)
    # libtorch's own setter checks the type, and rejects an unnamed tuple.
    instance.raw.setattr("span", span.raw)
    assert instance.span.end == 5


def test_process_local_values_cannot_be_pickled(samples):
    for value in (IValue(samples), IValue([bridge.Generator(1)]), IValue.uninitialized()):
        with pytest.raises(TypeError, match="pickled"):
            pickle.dumps(value)


def test_pattern_matching():
    def match_value(value):
        match IValue(value):
            case IValue("Int", n):
                return n + 1
            case IValue("GenericList", [first, *_]):
                return first
            case IValue(value={"id": (_, name)}):
                return name
            case IValue(is_none=True):
                return "nothing"

    assert [match_value(v) for v in (1, [7, 8], {"id": (1, "n")}, None, 1.0)] == [2, 7, "n", "nothing", None]


def test_repr_is_abbreviated_and_works_after_close():
    assert repr(IValue((1, "é", None))) == "IValue((1, 'é', None))"
    assert repr(IValue(Span(1, 2))) == "IValue(Span(start=1, end=2))"
    assert repr(IValue(list(range(10**5)))) == "IValue([0, 1, 2, 3, 4, 5, ...], type='List[int]')"
    with IValue({"t": np.ones(2)}) as value:
        assert repr(value) == "IValue({'t': <Tensor float64 (2,)>}, type='Dict[str, Tensor]')"
    assert repr(value) == str(value) == "<closed IValue>"
    with pytest.raises(ClosedError):
        value.to_dict()


def test_accessor_mismatch_reports_expected_and_actual_types():
    with pytest.raises(TypeError, match=r"expected List\[int\], got List\[float\]"):
        IValue([1.0]).to_int_list()


def test_tensors_are_referenced_and_views_are_aliases():
    tensor = Tensor(np.zeros((2, 2)))
    rows = [IValue(row) for row in bridge.ops.aten.unbind(tensor)]
    assert rows[0].is_alias_of(rows[1])
    assert not rows[0].is_(rows[1])
    assert IValue({"t": tensor}).overlaps((1, rows[0]))
    bridge.ops.aten.fill_(rows[0].to_tensor(), 5)
    assert tensor.numpy().tolist() == [[5, 5], [0, 0]]


def test_extracted_items_outlive_the_value():
    before = bridge.live_handles()
    with IValue((np.arange(3), [1, 2], {"k": "v"})) as value:
        tensor, items, entries = value.to_tuple()
    gc.collect()
    assert (tensor.numpy().tolist(), items, entries) == ([0, 1, 2], [1, 2], {"k": "v"})
    del tensor, items, entries
    assert bridge.live_handles() == before


def test_cyclic_list_is_rejected():
    append_self = bridge.compile("def append_self(items: List[Any]):\n  items.append(items)").append_self
    first, second = IValue([], "List[Any]"), IValue([], "List[Any]")
    append_self(first), append_self(second)
    for operation in (
        first.__eq__,
        first.equals,
        first.overlaps,
        copy.deepcopy,
        pickle.dumps,
        IValue.sub_values,
    ):
        with pytest.raises(LimitError, match="contains a reference cycle"):
            operation(second)
    assert repr(first) == "IValue([[[...]]], type='List[Any]')"
    first.value.clear(), second.value.clear()


@pytest.mark.parametrize(
    "wrap", [lambda v: IValue([v], "List[Any]"), lambda v: IValue([v]), lambda v: IValue((v,))]
)
def test_incremental_nesting_respects_depth_limit(wrap):
    value = IValue(1)
    for _ in range(64):
        value = wrap(value)
    with pytest.raises(LimitError):
        wrap(value)
