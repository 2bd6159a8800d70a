"""The gradient mode follows the `contextvars` context."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bridge
from bridge.core.calls.replay.cache import CALLS_BEFORE_REPLAY

VALUES = np.float32([1, 2])


@pytest.fixture(scope="module")
def is_recording():
    """A function that returns the mode, and asserts that operators, `bridge.java` and models agree."""
    weight = bridge.Tensor(VALUES, requires_grad=True)
    double = bridge.compile("def double(x: Tensor):\n    return x * 2").double
    for _ in range(CALLS_BEFORE_REPLAY + 2):
        double(VALUES)

    def get_mode():
        modes = {
            bridge.java.torch.neg(weight).requires_grad,
            isinstance(double(VALUES), bridge.Tensor),
            (weight * 2).requires_grad,
        }
        assert len(modes) == 1
        return modes.pop()

    yield get_mode
    assert not get_mode()


def suspend_in_block():
    with bridge.enable_grad():
        yield


def test_interleaved_tasks_have_independent_modes(is_recording):
    async def sample_modes(step_count):
        modes = []
        for _ in range(step_count):
            await asyncio.sleep(0)
            modes.append(is_recording())
        return modes

    async def run_training_steps(step_count):
        with bridge.enable_grad():
            modes = await sample_modes(step_count)
        return modes + await sample_modes(1)

    async def run_tasks():
        return await asyncio.gather(run_training_steps(1), sample_modes(5), run_training_steps(3))

    assert asyncio.run(run_tasks()) == [[True, False], [False] * 5, [True, True, True, False]]
    assert not is_recording()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_generators_exit_blocks_in_any_order(is_recording, order):
    generators = [suspend_in_block(), suspend_in_block()]
    for generator in generators:
        next(generator)
    modes = []
    for index in order:
        generators[index].close()
        modes.append(is_recording())
    assert modes == [True, False]


def test_closing_generator_in_another_thread_exits_block(is_recording):
    generator = suspend_in_block()
    next(generator)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(generator.close).result()
        assert not pool.submit(is_recording).result()
    assert not is_recording()


def test_task_inherits_mode_at_creation(is_recording):
    async def get_mode():
        return is_recording()

    async def run_tasks():
        earlier = asyncio.create_task(get_mode())
        with bridge.enable_grad():
            later = asyncio.create_task(get_mode())
        return await earlier, await later

    assert asyncio.run(run_tasks()) == (False, True)


def test_to_thread_inherits_mode_for_one_call(is_recording):
    async def run_calls():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        with bridge.enable_grad():
            mode_in_block = await asyncio.to_thread(is_recording)
        return mode_in_block, await asyncio.to_thread(is_recording)

    assert asyncio.run(run_calls()) == (True, False)


@pytest.mark.parametrize(
    ("create_context", "expected"), [(contextvars.copy_context, True), (contextvars.Context, False)]
)
def test_thread_uses_mode_of_its_context(is_recording, create_context, expected):
    modes = []
    with bridge.enable_grad():
        thread = threading.Thread(target=lambda: modes.append(is_recording()), context=create_context())
        thread.start()
        thread.join()
    assert modes == [expected]


def test_raw_calls_use_mode_immediately():
    weight = bridge.Tensor(VALUES, requires_grad=True).raw
    with bridge.enable_grad():
        mode_in_block = weight.neg().requires_grad()
    assert (mode_in_block, weight.neg().requires_grad()) == (True, False)
