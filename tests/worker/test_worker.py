"""The worker process: function calls, failures and termination."""

import ctypes
import dataclasses
import gc
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.errors import ClosedError, WorkerError
from bridge.worker.proxies import RemoteModule
from tests.core.samples import SAMPLER, compile_function
from tests.support import ROOT, run_child, run_python, run_torch

X = np.ones(3, np.float32)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def worker():
    with bridge.Worker() as worker:
        yield worker


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_exited(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except FileNotFoundError, ProcessLookupError:
        return True


def block_after_touching(marker_file):
    marker_file.touch()
    time.sleep(600)


@dataclasses.dataclass
class Reading:
    value: float

    def double_value(self):
        return Reading(2 * self.value)


def test_call_runs_function_in_worker_process(worker):
    assert worker.call(os.getpid) == worker.pid != os.getpid()
    assert worker.call(lambda value, type: bridge.IValue(value, type=type).tag, 1, type="float") == "Double"


def test_caller_class_round_trips_unmodified(worker):
    method = Reading.double_value
    assert worker.call(lambda reading: reading.double_value(), Reading(2)) == Reading(4)
    assert Reading.double_value is method


def test_native_object_is_freed_with_its_proxy(worker):
    before = worker.call(bridge.live_handles)
    tensor = worker.call(bridge.Tensor, X)
    assert repr(tensor).endswith(f" in worker {worker.pid}>")
    worker.call(compile_function, "def f(x: Tensor): x.add_(1)")(tensor)
    assert worker.call(np.asarray, tensor).tolist() == [2, 2, 2]
    assert worker.call(bridge.live_handles) > before
    del tensor
    gc.collect()
    assert worker.call(lambda: (gc.collect(), bridge.live_handles())[1]) == before


def test_function_can_retain_array_arguments(worker):
    worker.call(lambda array: setattr(sys, "retained", array), np.full(100_000, 1))
    worker.call(len, np.full(100_000, 2))
    assert worker.call(lambda: set(sys.retained.tolist())) == {1}


def test_arrays_exceeding_shared_memory_round_trip(worker):
    parts = [np.full(140 << 20, fill, np.uint8) for fill in (1, 2)]
    returned = worker.call(lambda *arrays: arrays[::-1], *parts)
    assert all(map(np.array_equal, returned, parts[::-1], strict=True))


def test_large_arrays_round_trip_without_shared_memory(monkeypatch):
    monkeypatch.setattr("bridge.worker.channel.open_memory_file", lambda: None)
    large = np.arange(10**6)
    with bridge.Worker() as worker:
        np.testing.assert_array_equal(worker.call(lambda x: -x, large), -large)


def test_error_includes_worker_traceback(worker):
    def divide_by_zero():
        return 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        worker.call(divide_by_zero)
    assert "return 1 / 0" in str(caught.value.__cause__)


def test_unpicklable_values_raise_and_worker_survives(worker):
    def raise_unpicklable_error():
        raise RuntimeError("held", threading.Lock())

    with pytest.raises(TypeError, match="cannot send this call to the worker"):
        worker.call(print, threading.Lock())
    with pytest.raises(TypeError, match="cannot return a result of type lock from the worker"):
        worker.call(lambda: threading.Lock())
    with pytest.raises(WorkerError, match=r"RuntimeError: \('held'"):
        worker.call(raise_unpicklable_error)
    assert worker.alive


def test_local_only_operations_raise_with_hint(worker):
    model, local = bridge.load(SAMPLER, isolated=worker), bridge.load(SAMPLER)
    for operation in (lambda: model.raw, lambda: model.type, model.tick.invoke):
        with pytest.raises(TypeError, match=r"worker\.call"):
            operation()
    with pytest.raises(TypeError, match="belongs to a different process"):
        model(bridge.Tensor(X))
    with pytest.raises(TypeError, match="is in a worker"):
        local.advance(model.counter(1))
    assert worker.call(lambda real: real.type.name, model) == "__torch__.Sampler"


def test_proxy_overrides_all_native_module_members():
    """Each inherited member must call libtorch only through overridden members."""
    names = [name for name in dir(bridge.Module) if not name.startswith("_")]
    inherited = {name for name in names if getattr(RemoteModule, name) is getattr(bridge.Module, name)}
    assert inherited == {
        *("attributes", "closed", "eval", "methods", "named_buffers", "named_modules", "named_parameters")
    }


def test_standard_io_does_not_corrupt_channel(worker, capsys):
    assert worker.call(compile_function, "def f(n: int):\n    print('from the model')\n    return n")(7) == 7
    assert worker.call(lambda: (os.write(1, b"\xff" * 200_000 + b"\nthe end\n"), sys.stdin.read())[1]) == ""
    captured = []
    wait_until(lambda: captured.append(capsys.readouterr().err) or "the end" in "".join(captured))
    assert "from the model" in "".join(captured)


@linux_only
def test_worker_opens_no_socket(worker):
    bridge.load(SAMPLER, isolated=worker)
    targets = [os.readlink(entry) for entry in os.scandir(f"/proc/{worker.pid}/fd")]  # noqa: PTH115
    assert any("pipe" in target for target in targets)
    assert not any("socket" in target for target in targets)


def test_crash_raises_error_with_signal_for_all_later_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = bridge.load(SAMPLER, isolated=True)
    model.tick()
    with pytest.raises(WorkerError, match=r"crashed with SIGSEGV .*\n.*state are lost"):
        model.worker.call(lambda: ctypes.string_at(1))
    with pytest.raises(WorkerError, match="crashed with SIGSEGV"):
        model.tick()
    assert (model.worker.alive, list(tmp_path.iterdir())) == (False, [])


def test_caller_survives_worker_termination_during_call(worker, tmp_path):
    terminated_worker = bridge.Worker()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(terminated_worker.call, block_after_touching, tmp_path / "started")
        wait_until((tmp_path / "started").exists)
        os.kill(terminated_worker.pid, signal.SIGTERM)
        with pytest.raises(WorkerError, match=r"killed by SIGTERM|status 15"):
            call.result()
    assert bridge.load(SAMPLER, isolated=worker)(X).tolist() == [4, 11]


def test_exit_error_includes_worker_output():
    with pytest.raises(WorkerError, match="exited with status 1 after printing:\nno licence"):
        bridge.Worker().call(sys.exit, "no licence")


def test_timeout_terminates_worker():
    with pytest.raises(ValueError, match="positive number of seconds"):
        bridge.Worker(timeout=0)
    timed_worker = bridge.Worker(timeout=0.2)
    for _ in range(2):
        with pytest.raises(TimeoutError, match=r"exceeded timeout=0\.2 s"):
            timed_worker.call(time.sleep, 600)
    assert not timed_worker.alive


def test_close_aborts_call_in_another_thread(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        with bridge.Worker() as closed_worker:
            call = pool.submit(closed_worker.call, block_after_touching, tmp_path / "started")
            wait_until((tmp_path / "started").exists)
        with pytest.raises(ClosedError, match="worker was closed"):
            call.result()


@linux_only
def test_worker_exits_when_last_proxy_is_released():
    model = bridge.load(SAMPLER, isolated=True)
    pid, tick = model.worker.pid, model.tick
    model.close()
    assert tick() == 1
    del tick
    assert has_exited(pid)


@linux_only
@pytest.mark.parametrize(
    "final_statement", ["time.sleep(600)", "worker.call(time.sleep, 600)"], ids=["idle", "busy"]
)
def test_worker_exits_with_killed_parent_despite_forked_child(final_statement):
    source = f"""
        import os, sys, time, bridge
        worker = bridge.Worker()
        worker.call(int)
        if not os.fork():
            try:
                worker.call(int)
            except bridge.BridgeError as error:
                os.write(1, f"{{error}}\\n".encode())
            os._exit(len(sys.stdin.read()))
        os.write(1, f"{{worker.pid}}\\n".encode())
        {final_statement}
    """
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(source)]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as parent:
        pid, error_message = sorted(parent.stdout.readline() for _ in range(2))
        time.sleep(0.2)
        parent.kill()
        wait_until(lambda: has_exited(int(pid)))
    assert "forked" in error_message


@pytest.mark.skipif(sys.platform == "win32", reason="signals a process group")
def test_sigint_interrupts_caller_and_preserves_worker():
    source = """
        import os, signal, sys, time, bridge
        signal.signal(signal.SIGINT, signal.default_int_handler)
        worker = bridge.Worker()
        worker.call(setattr, sys, "state", 41)

        def interrupt_process_group():
            time.sleep(0.3)
            os.killpg(0, signal.SIGINT)
            time.sleep(0.3)
            sys.state += 1
            return "a stale answer"

        try:
            worker.call(interrupt_process_group)
        except KeyboardInterrupt:
            print(worker.call(getattr, sys, "state"))
    """
    assert run_python(source, start_new_session=True) == "42\n"


def test_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import bridge\nprint('once')\ndef f(): return 2\nprint(bridge.Worker().call(f))\n")
    completed = run_child("-X", "dev", script)
    assert (completed.returncode, completed.stdout, completed.stderr) == (0, "once\n2\n", "")


def test_load_uses_worker_when_torch_is_imported(tmp_path):
    (tmp_path / "user_module.py").write_text(
        "import torch, typing, bridge\n"
        "class Point(typing.NamedTuple):\n    x: int\n    y: int\n"
        "def get_tag(value): return bridge.IValue(value).tag\n"
    )
    source = """
        import pickle, sys, torch, bridge, user_module
        model, original = bridge.load(sys.argv[1]), torch.jit.load(sys.argv[1])
        x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
        assert model(x).tolist() == original(x).tolist()
        assert model.mirror([user_module.Point(1, 2)]) == [(2, 1)]
        retained = model.keep(x.to(torch.bfloat16)[1:])
        assert (retained.dtype.name, retained.tolist()) == ("bfloat16", [2, 3])
        model.load_weights({name: value * 2 for name, value in original.state_dict().items()})
        assert model(x).tolist() == (2 * original(x)).tolist()
        tags = [model.worker.call(user_module.get_tag, value) for value in (x, x.shape, x.device, x.dtype)]
        assert tags == ["Tensor", "Tuple", "Device", "Int"]
        assert not model.worker.call(lambda: "torch" in sys.modules)
        try:
            model(x.to_sparse())
        except TypeError as error:
            print(error)
        with open("model.pickle", "wb") as file:
            pickle.dump(model, file)
        bridge.convert(sys.argv[1], "converted.pt")
        assert torch.jit.load("converted.pt")(x).tolist() == original(x).tolist()
    """
    assert "make it dense" in run_torch(source, SAMPLER, cwd=tmp_path)
    # That model used a worker only because torch was imported.
    assert type(pickle.loads((tmp_path / "model.pickle").read_bytes())) is bridge.Module
