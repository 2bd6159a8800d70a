"""Lifetimes of native objects. Tests that could crash the interpreter run in a child process."""

import gc
import sys
import weakref

import numpy as np
import pytest

import bridge
from bridge.conformance.java_program import compile_java
from bridge.errors import ClosedError
from bridge.runtime.strings import read_text, read_vector
from tests.core.samples import SAMPLER
from tests.support import run_python

PRELUDE = f"""
import gc, threading
import jpype, numpy as np, bridge
SAMPLER = {str(SAMPLER)!r}
def collect_garbage():
    gc.collect()
    jpype.JClass("java.lang.System").gc()
    jpype.JClass("org.bytedeco.javacpp.Pointer").deallocateReferences()
def run_in_threads(*jobs):
    failures = []
    threading.excepthook = lambda hook: failures.append(hook.exc_value)
    threads = [threading.Thread(target=job) for job in jobs]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert not failures, failures
def get_resident_megabytes():
    return jpype.JClass("org.bytedeco.javacpp.Pointer").physicalBytes() / 2**20
if True:
"""
# `wait_until` allocates nothing in Java, so it cannot cause a Java collection.
CYCLE_HELPERS = """
        import time, weakref
        cycles = weakref.WeakSet()
        def allocate_cycle():
            try:
                buffer = bridge.java.import_class("java.nio.ByteBuffer").allocate(2**21)
            except MemoryError:
                return False
            cycle = lambda: None
            cycle.references = cycle, buffer
            cycles.add(cycle)
            return True
        def wait_until(condition):
            deadline = time.monotonic() + 60
            while not condition():
                assert time.monotonic() < deadline
                time.sleep(0.01)
"""


def run_in_child(source, **options):
    return run_python(PRELUDE + source, **options)


@pytest.fixture
def disabled_gc():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_reference_counting_frees_handles_without_gc(disabled_gc):
    before = bridge.live_handles()
    model = bridge.load(SAMPLER)
    references = [model.counter(1), model.type, model.linear, model.methods["keep"].invoke(np.ones(9))]
    references += [
        model.keep(np.ones(3)),
        bridge.compile("def f(x: Tensor): return x + 1").f(np.ones(100_000)),
    ]
    assert bridge.live_handles() > before
    del model, references
    assert bridge.live_handles() == before


def test_failed_call_leaks_no_handles(disabled_gc):
    model = bridge.load(SAMPLER)
    before = bridge.live_handles()
    for arguments in [(np.ones(7),), (np.ones(3), "x"), ()]:
        try:
            model(*arguments)
        except bridge.BridgeError:
            continue
        pytest.fail("the call did not raise")
    assert bridge.live_handles() == before


def test_use_after_close_raises():
    with bridge.load(SAMPLER) as model, bridge.Tensor(np.ones(3, np.float32)) as tensor:
        forward = model.methods["forward"]
        model(tensor)
    model.close()
    assert (repr(model), repr(tensor)) == ("<closed Module>", "<closed Tensor>")
    for use in (lambda: model(np.ones(3)), lambda: model.threshold, lambda: model.raw, tensor.numpy):
        with pytest.raises(ClosedError, match="was closed"):
            use()
    with pytest.raises(ClosedError, match="argument 'x': this Tensor was closed"):
        forward(tensor)


def test_shared_array_is_pinned_until_libtorch_releases_it():
    model, array = bridge.load(SAMPLER), np.ones(3)
    array_reference = weakref.ref(array)
    model.keep(bridge.Tensor(array, copy=False))
    model.disturb()
    assert array.tolist() == [2, 2, 2]
    del array
    model.disturb()
    assert model.kept.tolist() == [3, 3, 3]
    model.kept = np.zeros(1)
    assert array_reference() is None


def test_shared_array_is_released_with_its_tensor():
    array = np.ones(3)
    array_reference, tensor = weakref.ref(array), bridge.Tensor(array, copy=False)
    del array, tensor
    assert array_reference() is None


def test_derived_values_outlive_closed_owner():
    output = run_in_child("""
        import atexit
        def print_at_exit():
            print(large_result[-1], end=" ")
            try:
                print(tensors[0].numpy()[-1])
            except Exception:
                print(999.0)
        atexit.register(print_at_exit)
        tensors = [bridge.Tensor(np.arange(1000.0), copy=copy) for copy in (True, False)]
        model = bridge.load(SAMPLER)
        large_result = model.keep(np.ones(1))
        method, model_type, child = model.methods["other"], model.type, model.linear
        counter = model.counter(1)
        with model.methods["remember"].invoke(np.ones(100_000)) as value:
            history, _ = value.to_python()
        unit = bridge.compile("def f(x: Tensor): return x * 2")
        double, large_result = unit.f, unit.f(np.ones(100_000))
        model.close(); unit.close()
        del model, unit
        collect_garbage()
        assert all((tensor.numpy() == np.arange(1000.0)).all() for tensor in tensors)
        assert (history[0] == 1).all() and (large_result == 2).all() and double(np.ones(1)) == 2
        assert method("RED").name == "GREEN" and model_type.name.endswith("Sampler")
        del method, model_type
        collect_garbage()
        assert child(np.ones(3, np.float32)).tolist() == [4, 11]
        del child
        collect_garbage()
        assert counter.step() == 2
    """)
    assert output.split() == ["2.0", "999.0"]


def test_entry_points_do_not_crash_on_any_facade():
    run_in_child("""
        model = bridge.load(SAMPLER)
        def create_facades():
            return [
                bridge.load(SAMPLER), model.counter(1), model.later(1), model.type, bridge.Type("int"),
                bridge.IValue(None), bridge.IValue([1]), bridge.IValue({"a": 1}), bridge.IValue((1, 2)),
                bridge.Tensor(np.ones(3, np.float32)), bridge.compile("def f(): return 1"),
            ]
        closed = create_facades()
        [facade.close() for facade in closed]
        others = [model.methods["keep"], model.raw, model.type.raw, object()]
        entries = [
            *model.methods.values(), bridge.IValue, bridge.Tensor, bridge.Type, bridge.load, bridge.compile,
            model.load_weights, lambda x: bridge.IValue(1, type=x),
            lambda x: bridge.IValue([x, x]).to_python(),
            *(lambda x, name=name: model.attributes.__setitem__(name, x) for name in model.attributes),
        ]
        for value in create_facades() + closed + others:
            for entry in entries:
                for argument in (value, [value] * 9, {"a": value}):
                    try:
                        entry(argument)
                    except bridge.BridgeError:
                        pass
        assert model.advance(model.counter(1)) == 11
    """)


def test_close_during_concurrent_call_is_safe():
    run_in_child("""
        from bridge.errors import ClosedError
        for _ in range(25):
            model, tensor = bridge.load(SAMPLER), bridge.Tensor(np.ones((20_000, 3), np.float32))
            running = threading.Event()
            def call_model():
                try:
                    while True:
                        assert model(tensor)[-1].tolist() == [4, 11]
                        running.set()
                except ClosedError:
                    pass
            def close_facades():
                running.wait(30)
                tensor.close(); model.close()
            run_in_threads(call_model, call_model, close_facades)
        assert bridge.live_handles() == 0
    """)


def test_concurrent_calls_on_stateful_model_are_serialized():
    run_in_child("""
        model = bridge.load(SAMPLER)
        def call_tick():
            for _ in range(200):
                model.tick()
        def replace_attribute():
            for index in range(200):
                model.kept = np.zeros(1000)
                assert len(set(model.kept.flat)) == 1
        run_in_threads(*[call_tick] * 6, replace_attribute, replace_attribute)
        assert model.calls == 1200
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="resident memory is counted differently")
def test_resident_memory_is_bounded_over_repeated_calls():
    run_in_child(
        """
        unit = bridge.compile('''
            def allocate_large(size: int): return {"a": [torch.empty([size])]}
            def process_small(x: Tensor, name: str, items: List[int]): return x + 1, name, items
        ''')
        # If leaked, these would occupy 40 GB of address space. Writing to each makes a leak visible in
        # resident memory.
        def run_large_calls(call_count):
            for _ in range(call_count):
                unit.allocate_large(10_000_000)["a"][0][:250_000] = 1
        def run_small_calls(call_count):
            x, name, items = np.ones(500), "x" * 2000, list(range(300))
            for _ in range(call_count):
                unit.process_small(x, name, items)
        for job, call_count in [(run_large_calls, 1000), (run_small_calls, 30_000)]:
            job(call_count // 3)
            before = get_resident_megabytes()
            job(call_count)
            assert get_resident_megabytes() - before < 40, (job, get_resident_megabytes() - before)
    """,
        env={"MALLOC_PERTURB_": None, "TORCHBRIDGE_JVM_OPTIONS": "-Xmx32m"},
    )


def test_numpy_memory_does_not_count_against_java_heap_limit():
    run_in_child("""
        bridge.start(jvm_options=["-Xmx128m"])
        array = np.ones(2**27)
        add = bridge.compile("def f(x: Tensor): return x + 1").f
        assert all(add(array[:1_000_000])[-1] == 2 for _ in range(100))
    """)


def test_reading_schema_retains_no_reference_to_defaults():
    unit = bridge.compile("def f(x: List[int] = [1]): return x")
    default = unit.f._signature.defaults[0]
    unit.close()
    assert default.use_count() == 1


def test_listing_schema_arguments_retains_no_reference_to_defaults():
    function = bridge.compile("def f(x: List[int] = [1], y: int = 2): return x").f
    default = function._signature.defaults[0]
    before = default.use_count()
    assert (
        next(read_text(argument.name()) for argument in read_vector(function.raw.getSchema().arguments()))
        == "x"
    )
    assert len(bridge.wrap(function.raw.getSchema()).arguments()) == 2
    assert default.use_count() == before


def test_failed_resize_in_script_is_rolled_back():
    resize = bridge.compile("def f(x: Tensor): return x.resize_([10000000])").f
    shared = bridge.Tensor(np.ones(4), copy=False)
    with pytest.raises(RuntimeError, match="not resizable"):
        resize(shared)
    assert shared.tolist() == [1] * 4


def test_reading_tensor_that_exceeds_storage_raises():
    run_in_child("""
        import pytest
        identity = bridge.compile("def f(all: List[Tensor]): return all").f
        for size, transform in [(5, lambda x: x), (10**8, lambda x: x), (10**8, lambda x: x.conj())]:
            shared = transform(bridge.Tensor(np.ones(5, complex), copy=False)[1:])
            # A call on `.raw` is unchecked, so this failed resize is not rolled back.
            with pytest.raises(jpype.JException, match="not resizable"):
                shared.raw.resize_(jpype.JLong[:]([size]))
            for read in (shared.numpy, lambda: identity([shared]), lambda: identity([shared] * 9)):
                with pytest.raises(bridge.BridgeError, match="larger than its memory|out of bounds"):
                    read()
            assert shared.resize_([4]).tolist() == [1] * 4
    """)


@pytest.mark.parametrize("collector", ["Serial", "G1"])
def test_python_gc_with_classpath_runs_only_on_java_heap_growth(collector, tmp_path):
    run_in_child(f"""{CYCLE_HELPERS}
        bridge.start(classpath=[{str(tmp_path)!r}], jvm_options=["-Xmx256m", "-XX:+Use{collector}GC"])
        java, full_collections = bridge.java.import_class, []
        gc.set_threshold(10**9)
        gc.callbacks.append(lambda phase, info: info["generation"] == 2 and full_collections.append(phase))
        for _ in range(10):
            gc.collect(0)
            java("java.lang.System").gc()
            time.sleep(0.02)
        assert not full_collections
        # Without Python's collector these cycles would hold three times the heap.
        allocated_count = 0
        while allocated_count < 400:
            if allocate_cycle():
                allocated_count += 1
            else:
                # The collector runs in its own thread, which this loop can outrun.
                wait_until(lambda: not cycles)
        assert full_collections
    """)


@pytest.mark.parametrize("collector", ["Serial", "G1"])
def test_java_gc_during_python_gc_triggers_another_python_gc(collector, tmp_path):
    run_in_child(f"""{CYCLE_HELPERS}
        bridge.start(classpath=[{str(tmp_path)!r}], jvm_options=["-Xmx64m", "-XX:+Use{collector}GC"])
        bridge.Tensor(np.ones(1))
        gc.set_threshold(10**9)
        collected, heap_full = threading.Event(), threading.Event()
        def suspend_collector(phase, info):
            if phase == "stop":
                collected.set()
                heap_full.wait(60)
        gc.callbacks.append(suspend_collector)
        while allocate_cycle():
            pass
        assert collected.wait(60)
        # These cycles are newer than Python's collection, and Java's collections all precede its return.
        while allocate_cycle():
            pass
        assert cycles
        heap_full.set()
        wait_until(lambda: not cycles)
    """)


def test_concurrent_first_calls_initialize_process_once():
    run_in_child("""
        from bridge.runtime import gc_coordination
        run_in_threads(*[lambda: bridge.Tensor(np.ones(1))] * 8)
        assert sum(isinstance(instance, gc_coordination._HeapMonitor) for instance in gc.get_objects()) == 1
    """)


def test_python_gc_resumes_after_java_heap_exhaustion(tmp_path):
    source = tmp_path / "HeapFiller.java"
    source.write_text("""
        public class HeapFiller {
            static Object[] kept;
            public static void fillAndRecover() throws InterruptedException {
                try { while (true) kept = new Object[] {kept}; }
                catch (OutOfMemoryError full) { Thread.sleep(300); kept = null; }
            }
        }
    """)
    run_in_child(f"""
        import time, weakref
        bridge.start(classpath=[{str(compile_java([source]).classes)!r}], jvm_options=["-Xmx32m"])
        java = bridge.java.import_class
        for _ in range(3):
            java("HeapFiller").fill_and_recover()
        gc.set_threshold(10**9)
        cycle = lambda: None
        cycle.references = cycle, java("java.nio.ByteBuffer").allocate(10 * 2**20)
        cycle, deadline = weakref.ref(cycle), time.monotonic() + 10
        while cycle() is not None:
            assert time.monotonic() < deadline
            java("java.lang.System").gc()
            time.sleep(0.02)
    """)


def test_copy_and_read_are_safe_during_concurrent_mutation():
    run_in_child("""
    import copy
    model, x = bridge.load(SAMPLER), np.ones(1, np.float32)
    unit = bridge.compile("def wrap_list(pair: Tuple[List[Tensor], Dict[str, Tensor]]): return [pair[0]]")
    history = unit.methods["wrap_list"].invoke(model.methods["remember"].invoke(x))
    run_in_threads(
        lambda: [(model.keep(x), model.methods["remember"].invoke(x)) for _ in range(1500)],
        lambda: [copy.copy(model).kept for _ in range(500)],
        lambda: [history.to_python() for _ in range(100)],
    )
    assert len(history.to_python()[0]) == 1501
    """)
