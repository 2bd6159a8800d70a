"""Construction of small models from source, and the comparison of a model with its optimized copy."""

import pickle
import textwrap
from contextlib import nullcontext

import numpy as np
import pytest

import bridge
from bridge.optimizer.graph import to_native
from bridge.optimizer.templates import instantiate_module
from bridge.runtime.handles import own
from tests.optimizer.profiling import assert_executes

generator = np.random.default_rng(0)


def generate_normal(*shape):
    return generator.standard_normal(shape).astype(np.float32)


def generate_weight(*shape):
    """Return a random weight of `shape`, scaled so that a layer preserves the magnitude of its input."""
    return generate_normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def build_module(source, name="Model", **attributes):
    """Return a module with the methods in `source`, in saved-model syntax, and the arrays `attributes`."""
    fields = "".join(f"  {key} : Tensor\n" for key in attributes)
    methods = textwrap.indent(textwrap.dedent(source).strip(), "  ")
    bridge.Tensor(np.zeros(1))  # Initializes libtorch on this thread.
    raw = own(instantiate_module(name, f"class {name}(Module):\n  __parameters__ = []\n{fields}{methods}\n"))
    for key, array in attributes.items():
        raw.setattr(key, to_native(bridge.Tensor(array)))
    return bridge.Module(raw)


def build_forward_module(body, arguments="x", **attributes):
    lines = textwrap.indent(textwrap.dedent(body).strip(), "  ")
    return build_module(f"def forward(self, {arguments}):\n{lines}", **attributes)


def get_graph_text(model, method="forward"):
    return str(model.raw.get_method(method).graph().toString())


def lint_graphs(model):
    """Run libtorch's structural check on each graph. It takes quadratic time, so `optimize` omits it."""
    for name in model.methods:
        model.raw.get_method(name).graph().lint()


def assert_close(actual, expected, tolerance=2e-5):
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, tolerance)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def reload_model(model):
    return pickle.loads(pickle.dumps(model))


def assert_same_outcome(model, optimized, *arguments, tolerance=2e-5, executes=None):
    """Assert that both models return the same result or both raise, and return whether they returned.

    `executes` holds the operator counts for `assert_executes`, which apply to the call of `optimized`.
    """
    execution_check = nullcontext() if executes is None else assert_executes(executes)
    try:
        expected = model(*arguments)
    except bridge.BridgeError:
        with execution_check, pytest.raises(bridge.BridgeError):
            optimized(*arguments)
        return False
    with execution_check:
        actual = optimized(*arguments)
    assert_close(actual, expected, tolerance)
    return True


def assert_same_call_sequence(model, x):
    """Assert that the stateful `model` and its optimized copies agree through calls on `x` and resets."""
    optimized = model.optimize()
    lint_graphs(optimized)
    copies = [optimized, reload_model(optimized)]
    for _ in range(3):
        for _ in range(2):
            expected = model(x)
            for copy in copies:
                assert_close(copy(x), expected)
        for module in (model, *copies):
            module.reset()


def generate_non_finite_copies(array):
    """Yield copies of `array` in which one element is NaN, infinity and negative infinity."""
    for value in (np.nan, np.inf, -np.inf):
        copy = array.copy()
        copy.flat[copy.size // 3] = value
        yield copy


def assert_same_results(model, optimized, *inputs, executes):
    """Assert that both models agree on `inputs`, and that `optimized` runs the operator counts `executes`.

    An input is an array or a tuple of arguments. The models must also agree on non-finite copies of its first
    argument, for which any operators may run.
    """
    for arguments in inputs:
        first, *rest = arguments if isinstance(arguments, tuple) else (arguments,)
        assert assert_same_outcome(model, optimized, first, *rest, executes=executes)
        if first.size and first.dtype.kind == "f":
            for non_finite in generate_non_finite_copies(first):
                assert_same_outcome(model, optimized, non_finite, *rest)


def optimize_and_compare(model, *inputs, executes, absent=()):
    """Return `model` optimized, after `assert_same_results`. No string of `absent` may be in its graph."""
    optimized = model.optimize()
    lint_graphs(optimized)
    for operator in absent:
        assert operator not in get_graph_text(optimized)
    assert_same_results(model, optimized, *inputs, executes=executes)
    return optimized
