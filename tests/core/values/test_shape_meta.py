import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge import SymbolicShapeMeta

NHWC = (2, 3, 4, 5), (60, 1, 15, 3)


@st.composite
def draw_array(draw):
    base = np.zeros(draw(st.lists(st.integers(1, 3), min_size=1, max_size=5)), np.uint8)
    transposed = base.transpose(draw(st.permutations(range(base.ndim))))
    return transposed[..., :: draw(st.sampled_from([1, 1, 2, -1]))]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(draw_array(), max_size=4))
def test_derived_properties_match_numpy_after_resize(views):
    meta = SymbolicShapeMeta()
    for view in views:
        meta.resize(view.shape, view.strides)
        assert (meta.ndim, meta.numel, meta.is_contiguous) == (view.ndim, view.size, view.flags.c_contiguous)
        is_nhwc = view.ndim == 4 and view.transpose(0, 2, 3, 1).flags.c_contiguous
        assert meta.is_channels_last_contiguous == is_nhwc
        by_stride = view.transpose(np.argsort(view.strides)[::-1])
        assert meta.is_non_overlapping_and_dense == by_stride.flags.c_contiguous


def test_strides_default_to_contiguous():
    assert SymbolicShapeMeta(np.array([2, 0, 3])).strides == (3, 3, 1)
    assert SymbolicShapeMeta(()).numel == 1


@pytest.mark.parametrize("flag", [True, False])
def test_assuming_channels_last_contiguity_sets_only_that_flag(flag):
    for strides, is_contiguous in [(NHWC[1], False), ((60, 20, 5, 1), True)]:
        meta = SymbolicShapeMeta(NHWC[0], strides)
        assert meta.is_contiguous is is_contiguous
        meta.is_channels_last_contiguous = flag
        assert (meta.is_contiguous, meta.is_contiguous_in("channels_last")) == (is_contiguous, flag)


def test_assumption_updates_dependent_flags_until_geometry_changes():
    meta = SymbolicShapeMeta((2, 3), (6, 2))
    assert not meta.is_non_overlapping_and_dense
    meta.assume(is_contiguous=True)
    assert meta.is_non_overlapping_and_dense
    meta.strides = (8, 2)
    assert not meta.is_contiguous


def test_rejected_update_preserves_state():
    meta = SymbolicShapeMeta(*NHWC)
    for name, value in [
        ("sizes", (1,)),
        ("sizes", (1, 1, -1, 1)),
        ("strides", "abcd"),
        ("storage_offset", -1),
    ]:
        with pytest.raises((ValueError, TypeError), match=name):
            setattr(meta, name, value)
    with pytest.raises(ValueError, match="invalid layout flag"):
        meta.assume(is_contiguous=True, numel=True)
    assert meta == SymbolicShapeMeta(*NHWC)


def test_copies_are_equal_and_independent():
    meta = SymbolicShapeMeta(*NHWC, 7)
    meta.is_channels_last = False
    for duplicate in (copy.copy(meta), copy.deepcopy(meta), pickle.loads(pickle.dumps(meta))):
        assert (duplicate, duplicate.is_channels_last) == (meta, False)
        duplicate.storage_offset = 0
        assert duplicate != meta
    with pytest.raises(TypeError):
        hash(meta)
    assert (
        repr(SymbolicShapeMeta((2,), (3,), 1))
        == "SymbolicShapeMeta(sizes=(2,), strides=(3,), storage_offset=1)"
    )
