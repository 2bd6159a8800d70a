"""A call that may write to a facade argument excludes other threads, and no other call does."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bridge
from bridge.core.calls.unit_lock import UnitLock
from bridge.runtime.threads import lock_exclusively
from tests.core.samples import compile_function
from tests.support import run_python

ARRAY = np.zeros(2, np.float32)


@pytest.fixture
def is_call_exclusive(monkeypatch):
    """A function that calls a method in a second thread, and returns whether it took the global lock."""
    acquisitions = []

    def record_acquisition():
        acquisitions.append(True)
        return lock_exclusively()

    def call_in_thread(method, *args):
        acquisitions.clear()
        with ThreadPoolExecutor(1) as executor:
            executor.submit(method, *args).result(60)
        return bool(acquisitions)

    monkeypatch.setattr("bridge.core.calls.method.lock_exclusively", record_acquisition)
    return call_in_thread


def create_tensor():
    return bridge.Tensor(ARRAY)


@pytest.mark.parametrize(
    ("annotation", "body", "create_argument", "expected"),
    [
        ("Tensor", "x.add_(1)", create_tensor, True),
        ("Tensor", "x.unbind(0)[1].zero_()", create_tensor, True),
        ("Tensor", "x.resize_([9])", lambda: bridge.IValue(ARRAY), True),
        ("Tensor", "(x + 1).add_(1)", create_tensor, False),
        ("Tensor", "x.add_(1)", ARRAY.copy, False),
        ("List[int]", "x.append(1)", lambda: bridge.IValue([1]).value, True),
        ("List[int]", "(x + [1]).append(1)", lambda: bridge.IValue([1]).value, False),
        ("List[int]", "x.append(1)", lambda: [1], False),
        ("Dict[str, int]", "x['b'] = 1", lambda: bridge.IValue({"a": 1}).value, True),
        ("List[Tensor]", "x[1].add_(1)", lambda: [ARRAY, create_tensor()], True),
        ("List[Tensor]", "x[0].add_(1)", lambda: deque([create_tensor()]), True),
        ("List[Tensor]", "x.append(x[0])", lambda: [create_tensor()], False),
        ("List[List[int]]", "x[0].clear()", lambda: [bridge.IValue([1])], True),
        ("Dict[str, Tuple[int, Tensor]]", "x['a'][1].zero_()", lambda: {"a": (1, create_tensor())}, True),
        ("Optional[Tensor]", "if x is not None:\n        x.add_(1)", create_tensor, True),
        ("Any", "if isinstance(x, List[Tensor]):\n        x[0].add_(1)", lambda: [create_tensor()], True),
    ],
)
def test_call_is_exclusive_only_if_it_writes_a_facade(
    is_call_exclusive, annotation, body, create_argument, expected
):
    function = compile_function(f"def f(x: {annotation}):\n    {body}\n    return 0")
    assert is_call_exclusive(function, create_argument()) is expected
    assert is_call_exclusive(function.invoke, create_argument()) is expected


def test_read_only_facade_beside_written_array_is_not_exclusive(is_call_exclusive):
    definition = bridge.ClassType("Model", module=True)
    definition.define("def forward(self, target, source):\n    return target.add_(source)")
    assert not is_call_exclusive(definition(), ARRAY, create_tensor())
    assert is_call_exclusive(definition(), create_tensor(), ARRAY)


def test_object_argument_is_exclusive_only_if_written(is_call_exclusive):
    definition = bridge.ClassType("Counter")
    definition.add_attribute("count", int)
    definition.define("def increment(self):\n    self.count += 1\ndef get_count(self): return self.count")
    assert is_call_exclusive(definition.methods["increment"], definition(0))
    assert not is_call_exclusive(definition.methods["get_count"], definition(0))


def test_verdict_follows_mode_and_hooks(is_call_exclusive):
    definition = bridge.ClassType("Model", module=True)
    definition.add_attribute("training", bool)
    definition.define("def forward(self, x):\n    if self.training:\n        x.add_(1)\n    return x")
    module = definition(False)
    assert not is_call_exclusive(module, create_tensor())
    assert is_call_exclusive(module.train(), create_tensor())
    definition.add_forward_hook("def hook(self, input: Tuple[Tensor], output):\n    return output.add_(1)")
    assert is_call_exclusive(module.eval(), create_tensor())


def test_call_without_facades_is_not_analyzed(is_call_exclusive, monkeypatch):
    monkeypatch.setattr(UnitLock, "_analyze_function", None)
    function = compile_function("def f(x: List[Tensor], y: Tensor):\n    return x[0].add_(y)")
    assert not is_call_exclusive(function, [ARRAY], ARRAY)


def test_concurrent_writes_from_separate_units_lose_no_update():
    source = r"""
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, bridge
        SOURCE = '''
        def update(total: Tensor, items: List[int], counts: Dict[int, int]):
            for _ in range(2000):
                total.add_(1)
                items.append(1)
                counts[len(counts)] = 1
        '''
        total, items, counts = bridge.Tensor(np.zeros(64)), bridge.IValue([0]), bridge.IValue({0: 0})
        functions = [bridge.compile(SOURCE).update for _ in range(4)]
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(lambda function: function(total, items, counts), functions * 10))
        print(set(total.numpy().tolist()), len(items.value), len(counts.value))
    """
    assert run_python(source) == "{80000.0} 80001 80001\n"
