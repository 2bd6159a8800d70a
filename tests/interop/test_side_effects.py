"""Effects of calls through `bridge.java` on state that the package caches or owns."""

import numpy as np
import pytest

import bridge
from bridge import java


def build_module(training):
    definition = bridge.ClassType("Counter", module=True)
    definition.add_attribute("training", "bool")
    definition.add_attribute("count", "int")
    definition.define("def forward(self):\n    if self.training:\n        self.count += 1\n    return 0")
    return definition(training=training, count=0)


@pytest.mark.parametrize(
    "set_training",
    [
        lambda module, mode: java.JitModule.train(module, mode),
        lambda module, mode: java.JitModule.train(module) if mode else java.JitModule.eval(module),
        lambda module, mode: java.JitModule.setattr(module, "training", mode),
        lambda module, mode: java.Obj.setAttr(module, "training", mode),
        lambda module, mode: java.Obj.setSlot(module, 0, mode),
    ],
)
def test_mode_change_invalidates_cached_statefulness(set_training):
    module = build_module(training=False)
    lock = module.methods["forward"]._lock
    assert not lock.is_stateful()
    set_training(module, True)
    assert lock.is_stateful()
    set_training(module, False)
    assert not lock.is_stateful()


def test_scope_attach_and_detach_do_not_free_facade():
    pointer = java.FloatPointer([1.0, 2.0])
    with java.PointerScope() as scope:
        scope.attach(pointer)
        scope.detach(pointer)
        scope.attach(pointer)
        with pytest.raises(TypeError, match="no overload"):
            scope.attach(bridge.Tensor(np.ones(2)))
    assert not pointer.isNull()
    assert pointer.get(1) == 2
