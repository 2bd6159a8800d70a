"""A JavaCPP `PointerScope` frees what the user's Java code allocates in it, and no object of the package."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jpype
import numpy as np
import pytest

import bridge
from bridge import java
from bridge.conformance.java_program import compile_java
from bridge.core.calls.replay.cache import CALLS_BEFORE_REPLAY
from bridge.interop.invokers import create_invoker
from bridge.interop.reflection import get_class_info

VALUES = np.float32([1, 2])


@pytest.fixture(scope="module")
def classes():
    return compile_java([Path(__file__).with_name("Scopes.java")]).classes


@pytest.fixture
def user_code(classes):
    bridge.start()
    jpype.addClassPath(classes)
    yield java.import_class("scopes.Scopes")
    assert java.PointerScope.getInnerScope() is None


def count_attached_pointers(scope):
    field = scope.raw.getClass().getDeclaredField("pointerStack")
    field.setAccessible(True)
    return field.get(scope.raw).size()


def create_objects():
    """Allocate objects of each kind, and return a function that checks that they still work."""
    function = bridge.compile("def double(x: Tensor):\n    return x * 2").double
    arrays = [function(VALUES) for _ in range(CALLS_BEFORE_REPLAY + 2)]
    tensor, value = bridge.ops.aten.neg(VALUES), bridge.IValue({"key": [1, 2]})
    layer, memory = java.ReLUImpl(), java.FloatPointer(VALUES)
    absolute = java.torch.abs(tensor)

    def check_objects():
        assert function._replays.idle
        assert [array.tolist() for array in (arrays[0], arrays[-1], function(VALUES))] == [[2, 4]] * 3
        assert value.to_python() == {"key": [1, 2]}
        assert layer.forward(tensor).tolist() == [0, 0]
        assert (absolute.tolist(), memory.get(1)) == ([1, 2], 2)

    return check_objects


@pytest.mark.parametrize(
    "opener",
    ["bridge.java.PointerScope()", "jpype.JClass('org.bytedeco.javacpp.PointerScope')()"],
    ids=["facade", "JPype"],
)
def test_first_calls_in_scope_preserve_caches(scenario, opener):
    source = f"""
        import jpype, numpy as np
        from bridge.runtime import scopes
        bridge.start()
        print(scopes.is_tracking)
        with {opener}:
            model = load_checked_model()
        load_checked_model()
        print(model(np.array([[3.0]])).tolist())
    """
    assert scenario(source) == ["False", "[[9.0]]"]


def test_scope_tracking_is_disabled_without_user_code(scenario):
    source = """
        from bridge.runtime import scopes
        load_checked_model()
        bridge.java.torch.neg(bridge.ops.aten.ones([2])).tolist()
        bridge.java.import_class("java.util.ArrayList")([1]).size()
        print(scopes.is_tracking)
    """
    assert scenario(source) == ["False"]


def test_nested_python_scopes_free_only_user_allocations(user_code):
    with java.PointerScope() as outer:
        user_code.allocatePointer()
        with java.PointerScope() as inner:
            check_objects = create_objects()
            assert (count_attached_pointers(outer), count_attached_pointers(inner)) == (1, 0)
        assert not user_code.isAllocationFreed()
    assert user_code.isAllocationFreed()
    check_objects()


@pytest.mark.parametrize("is_raw", [False, True], ids=["facade", "JPype"])
def test_scope_left_open_by_java_frees_only_user_allocations(user_code, is_raw):
    def check_open_scope():
        caller = jpype.JClass("scopes.Scopes") if is_raw else user_code
        caller.openScope()
        check_objects = create_objects()
        user_code.storeTensor(VALUES)
        assert count_attached_pointers(user_code.scope) == 0
        caller.allocatePointer()
        caller.closeScope()
        assert caller.isAllocationFreed()
        assert user_code.stored.tolist() == [1, 2]
        check_objects()

    # The thread's first call comes after the scope was opened.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(check_open_scope).result()


def test_enclosing_scope_does_not_capture_callback_allocations(user_code):
    checks = []
    with java.PointerScope() as outer:
        user_code.runInScope(lambda: checks.append(create_objects()))
        assert user_code.isAllocationFreed()
        assert count_attached_pointers(outer) == 0
    checks[0]()


def test_results_outlive_allocating_scope(user_code):
    tensor = user_code.openScopeAndNegate(VALUES)
    memory, class_type = user_code.createPointers()
    user_code.closeScope()
    assert user_code.isAllocationFreed()
    assert (tensor.tolist(), memory.get(1)) == ([-1, -2], 2)
    assert "Scoped" in repr(class_type)


def test_scope_does_not_free_attached_facade(user_code):
    memory = java.FloatPointer(VALUES)
    with java.PointerScope() as scope:
        (attach,) = get_class_info(scope.raw.getClass()).get_methods("attach")
        create_invoker(attach)(scope.raw, memory.raw)
        assert count_attached_pointers(scope) == 1
    assert memory.get(1) == 2


def test_scopes_are_restored_after_error(user_code):
    with java.PointerScope():
        with pytest.raises(bridge.BridgeError):
            bridge.ops.aten.mm(VALUES, VALUES)
        user_code.allocatePointer()
    assert user_code.isAllocationFreed()
