"""Signals, threads, forks and exit keep their Python behavior in a process that contains a JVM."""

import os
import sys
import textwrap

import pytest

from tests.support import TORCH_PYTHON, needs_torch, run_child, run_python

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and fork")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity and /proc")


def test_process_exits_after_first_call_in_pool_thread(scenario):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            models = list(pool.map(lambda _: load_checked_model(), range(4)))
        print(len(models))
    """
    assert scenario(source) == ["4"]


@linux_only
@pytest.mark.parametrize("steps", [1, 10**9], ids=["short calls", "nonterminating call"])
def test_process_exits_during_daemon_thread_calls(steps):
    script = "def run_steps(x: Tensor, n: int):\n  for _ in range(n):\n    x = (x @ x).tanh()\n  return x"
    source = f"""
        import contextlib, sys, threading, time, numpy as np, bridge
        unit = bridge.compile({script!r})
        x = unit.run_steps(np.ones((200, 200), "float32"), 1)
        def call_repeatedly():
            with contextlib.suppress(Exception):
                while True:
                    unit.run_steps(x, {steps})
        for _ in range(2):
            threading.Thread(target=call_repeatedly, daemon=True).start()
        time.sleep(0.5)
        sys.stdout.write("unflushed")
        sys.exit(7)
    """
    completed = run_child("-c", textwrap.dedent(source), env={"PYTHONUNBUFFERED": None})
    assert (completed.returncode, completed.stdout, completed.stderr) == (7, "unflushed", "")


def test_sigint_is_deferred_until_start_completes(scenario):
    source = """
        import signal, jpype
        signal.signal(signal.SIGINT, signal.default_int_handler)
        jpype.onJVMStart(lambda: signal.raise_signal(signal.SIGINT))
        try:
            bridge.start(jvm_options="-Xmx1g")
        except KeyboardInterrupt:
            print("interrupted")
        bridge.start(jvm_options="-Xmx1g")
        load_checked_model()
    """
    assert scenario(source) == ["interrupted"]


@posix_only
def test_signals_reach_python_during_inference(scenario):
    source = """
        import signal, threading, numpy as np

        def raise_interrupted_error(number, frame):
            raise InterruptedError(signal.Signals(number).name)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2):
            signal.signal(number, raise_interrupted_error)
        model, x = load_checked_model(), np.ones((100, 100), "float32")
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2):
            if number == signal.SIGUSR2 and sys.platform != "linux":
                number = signal.SIGTERM
            try:
                threading.Timer(0.05, os.kill, [os.getpid(), number]).start()
                while True:
                    model(x)
            except (KeyboardInterrupt, InterruptedError) as error:
                print(repr(error))
            finally:
                print(model(x)[0, 0])
    """
    lines = scenario(source)
    assert lines[:6:2] == ["KeyboardInterrupt()", "InterruptedError('SIGTERM')", "InterruptedError('SIGHUP')"]
    assert lines[1::2] == ["100.0"] * 4


def test_handle_finalizer_executes_no_python_code():
    source = """
        import sys, bridge, jpype
        sys.unraisablehook = print
        retained, value = bridge.IValue(1), bridge.IValue(2)
        before, calls = bridge.live_handles(), []
        alias = jpype.JObject(value.raw, "org.bytedeco.javacpp.Pointer")
        sys.setprofile(lambda frame, event, argument: event == "call" and calls.append(frame.f_code.co_name))
        del value
        sys.setprofile(None)
        print(calls, before - bridge.live_handles(), alias.isNull())
        jpype.shutdownJVM()
        del retained
    """
    assert run_python(source) == "[] 1 True\n"


@posix_only
def test_unhandled_sigterm_terminates_process():
    source = "import bridge, os, time; bridge.start(); os.kill(os.getpid(), 15); time.sleep(60)"
    assert run_child("-c", source).returncode == -15


@posix_only
def test_forked_child_rejects_calls_and_exits(scenario):
    source = """
        import gc, warnings, numpy as np
        warnings.simplefilter("ignore", DeprecationWarning)
        model, x = load_checked_model(), np.ones((300, 300), "float32")
        tensor = bridge.Tensor(model(x))
        if os.fork() == 0:
            entry_points = (tensor.numpy, load_checked_model, bridge.start)
            for operation in (lambda: model(x), *entry_points, lambda: bridge.IValue(1)):
                try:
                    operation()
                except bridge.BridgeError as error:
                    print("spawn" in str(error))
            del model, tensor
            allocations = [bytes(range(256)) * 100_000 for _ in range(10) if gc.collect() >= 0]
            sys.exit(5)
        print(os.waitstatus_to_exitcode(os.wait()[1]), model(x)[0, 0])
    """
    assert scenario(source) == ["True"] * 5 + ["5 300.0"]


@posix_only
def test_child_forked_before_start_can_start_jvm(scenario):
    source = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        bridge.load
        if os.fork() == 0:
            load_checked_model()
        else:
            print(os.wait()[1])
    """
    assert scenario(source) == ["0"]


@pytest.mark.parametrize(
    ("flags", "conftest"),
    [([], ""), (["-X", "faulthandler"], "import bridge; bridge.start()")],
    ids=["started in a test", "started in conftest"],
)
def test_pytest_faulthandler_does_not_intercept_sigsegv(tmp_path, flags, conftest):
    (tmp_path / "conftest.py").write_text(conftest)
    (tmp_path / "test_model.py").write_text(
        "import bridge, jpype, pytest\n"
        "def test_model_call():\n"
        "    assert bridge.compile('def f(x: int): return x + 1').f(1) == 2\n"
        "    # The JVM detects this null reference through SIGSEGV.\n"
        "    with pytest.raises(jpype.JException):\n"
        "        jpype.JClass('java.lang.StringBuilder')(jpype.JObject(None, jpype.JString))\n"
    )
    completed = run_child(*flags, "-m", "pytest", "-q", cwd=tmp_path, env={"PYTEST_ADDOPTS": None})
    assert (completed.returncode, completed.stderr) == (0, ""), completed.stdout
    assert "1 passed" in completed.stdout


@linux_only
def test_jvm_preserves_main_thread_stack_size(scenario):
    source = """
        import pickle
        load_checked_model()
        sys.setrecursionlimit(100_000)
        nested = []
        for _ in range(12_000):
            nested = [nested]
        try:
            pickle.dumps(nested)
        except RecursionError:  # Newer Pythons have a lower C recursion limit.
            pass
    """
    assert scenario(source) == []


@linux_only
@pytest.mark.parametrize(
    "limit",
    [
        "bridge.start(threads=1)",
        "os.environ['OMP_NUM_THREADS'] = '1'",
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])",
        # The count that the JVM also derives from a container's quota.
        "bridge.start(jvm_options='-XX:ActiveProcessorCount=1')",
    ],
)
def test_thread_limit_of_one_creates_no_pool_threads(scenario, limit):
    source = f"""
        import pathlib, numpy as np
        def count_native_threads():
            process_name = pathlib.Path("/proc/self/comm").read_text()
            files = pathlib.Path("/proc/self/task").glob("*/comm")
            return sum(file.read_text() == process_name for file in files)
        before = count_native_threads()
        {limit}
        load_checked_model()(np.ones((500, 500), "float32"))
        bridge.compile("def f(x: Tensor): return x.exp().sum()").f(np.ones(2_000_000, "float32"))
        from bridge.runtime import jvm
        print(jvm.get_active_settings().threads, count_native_threads() - before)
    """
    assert scenario(source, env={"OPENBLAS_NUM_THREADS": None, "OMP_NUM_THREADS": None}) == ["1 0"]


def test_concurrent_calls_record_no_gradients(scenario):
    source = """
        import numpy as np
        from concurrent.futures import ThreadPoolExecutor
        model = load_checked_model()
        unit = bridge.compile("def is_grad_enabled(): return torch.is_grad_enabled()")
        def call_model(n):
            x = np.full((8, 8), n, "float32")
            return all((model(x) == 8 * n * n).all() for _ in range(200)), unit.is_grad_enabled()
        with ThreadPoolExecutor(8) as pool:
            print(set(pool.map(call_model, range(8))))
    """
    assert scenario(source) == ["{(True, False)}"]


@needs_torch
def test_start_after_torch_import_raises_with_hint(scenario):
    source = """
        import torch
        for operation in (bridge.start, lambda: bridge.IValue(1)):
            try:
                operation()
            except ImportError as error:
                print(type(error).__name__, "isolated=True" in str(error))
        print(torch.ones(2).sum().item())
    """
    assert scenario(source, python=TORCH_PYTHON) == ["TorchConflictError True"] * 2 + ["2.0"]


@needs_torch
def test_torch_import_after_start_raises_but_find_spec_succeeds(scenario):
    source = """
        from importlib import import_module, util
        load_checked_model()
        print(util.find_spec("torch").origin.endswith("__init__.py"))
        for name in ("torch", "torch.nn", "torchvision"):
            try:
                import_module(name)
            except ImportError as error:
                print(type(error).__name__, "torch" in sys.modules)
        load_checked_model()
    """
    assert scenario(source, python=TORCH_PYTHON) == ["True"] + ["TorchConflictError False"] * 3


def test_java_collection_does_not_trigger_python_collection(scenario):
    source = """
        import gc, threading, time, jpype
        load_checked_model()
        collectors = set()
        gc.callbacks.append(lambda *_: collectors.add(threading.get_ident()))
        for _ in range(5):
            gc.collect(0)
            jpype.JClass("java.lang.System").gc()
            time.sleep(0.05)
        print(collectors == {threading.get_ident()})
    """
    assert scenario(source) == ["True"]
