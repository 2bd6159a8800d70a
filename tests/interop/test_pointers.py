"""Pointers that the presets return or retain: bounds, relocation, lifetime and declared type."""

import gc
import weakref

import jpype
import numpy as np
import pytest

import bridge
from bridge import errors, java

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_parameter_groups_stay_valid_when_groups_are_added():
    optimizer = java.SGD([bridge.Tensor(X, requires_grad=True)], java.SGDOptions(0.5))
    [group] = optimizer.param_groups()
    options = group.options()
    for _ in range(20):
        optimizer.add_param_group(java.OptimizerParamGroup([bridge.Tensor(X, requires_grad=True)]))
    assert group == optimizer.param_groups()[0]
    options.set_lr(0.25)
    assert [item.options().get_lr() for item in optimizer.param_groups()[:2]] == [0.25, 0.5]
    assert group.params()[0].tolist() == X.tolist()


@pytest.mark.parametrize(
    "get_item",
    [lambda v: v[0], lambda v: v.get(0), lambda v: v.front(), lambda v: v.back(), lambda v: v.get()[0]],
)
def test_item_is_relocated_on_reallocation_and_closed_on_removal(get_item):
    vector = java.TensorIndexVector([7])
    item = get_item(vector)
    vector.push_back(8).push_back(9)
    assert item == vector[0]
    assert item.integer() == 7
    vector.clear()
    with pytest.raises(errors.ClosedError):
        item.integer()


def test_pointer_target_outlives_vector_entry():
    graph = java.Graph()
    value = graph.insertConstant(1)
    vector = java.ValueVector([value])
    item = vector[0]
    vector.clear()
    assert item == value


def test_item_tracking_does_not_delay_deallocation():
    gc.collect()
    gc.disable()
    try:
        handle_count = bridge.live_handles()
        vector = java.TensorIndexVector([7])
        item = vector[0]
        vector.push_back(8)
        reference = weakref.ref(item)
        del item, vector
        assert reference() is None
        assert bridge.live_handles() == handle_count
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "access",
    [
        lambda p: p.get(2),
        lambda p: p.get(-1),
        lambda p: p.put(2, 1.0),
        lambda p: p.put([1.0, 2.0, 3.0]),
        lambda p: p.put([1.0, 2.0, 3.0], 0, 3),
        lambda p: p.get(jpype.JArray(jpype.JFloat)(3)),
    ],
)
def test_pointer_rejects_access_beyond_capacity(access):
    pointer = java.FloatPointer([4.0, 5.0])
    with pytest.raises(IndexError, match="capacity 2"):
        access(pointer)
    assert [pointer.get(0), pointer.put(1, 6.0).get(1)] == [4, 6]


def test_cast_pointer_accesses_entire_allocation():
    assert java.BytePointer(java.IntPointer([0, 0x01010101])).get(7) == 1


def test_iterator_configuration_retains_operands():
    configuration = java.TensorIteratorConfig()
    handle_count = bridge.live_handles()
    configuration.add_output(bridge.Tensor(np.zeros_like(X))).add_input(X)
    assert bridge.live_handles() == handle_count + 2
    assert configuration.build().input(0).tolist() == X.tolist()


def test_item_converts_to_single_element_vector():
    schema = java.torch.parse_schema("f(int a, str b) -> ()")
    # A pointer that C++ returned has no limit, from which JavaCPP would build an empty vector.
    argument = java.ArgumentArrayRef(schema.arguments()[1], 1).get(0)
    assert [item.name() for item in schema.cloneWithArguments(argument).arguments()] == ["b"]


def test_misdeclared_member_raises_type_error():
    dataset = java.TensorDataset([X])
    with pytest.raises(TypeError, match=r"different memory layout; use get_batch"):
        dataset.get(0)
    assert dataset.get_batch([0])[0].data().tolist() == X.tolist()
    with pytest.raises(TypeError, match="different memory layout"):
        java.torch.unpack_TensorOptions([1, 2])
    assert java.Graph().insertConstant(1, None, None).type() == bridge.Type("int")


@pytest.mark.parametrize(
    ("class_name", "items"),
    [("LongArrayRefVector", [[1, 2, 3], [4, 5, 6]]), ("StringViewVector", ["a" * 40, "b" * 40])],
)
@pytest.mark.parametrize(
    "build",
    [
        lambda cls, items: cls(items),
        lambda cls, items: cls().put(items),
        lambda cls, items: cls().put(items[0]).push_back(items[1]),
        lambda cls, items: cls(items[::-1]).put(0, items[0]).put(1, items[1]),
    ],
)
def test_vector_of_views_retains_memory(class_name, items, build):
    vector = build(getattr(java, class_name), items)
    # These would reuse the memory if it had been freed.
    others = [(java.LongVector([9, 9, 9]), java.BytePointer("z" * 40)) for _ in range(8)]
    assert list(vector) == items, others
