"""User Java code: overloads, collections, exceptions and retained objects."""

import gc
import threading
from pathlib import Path

import jpype
import numpy as np
import pytest

import bridge
from bridge import errors, java
from bridge.conformance.java_program import compile_java
from bridge.interop import java_ownership
from tests.interop.test_side_effects import build_module
from tests.support import run_python

ONES = np.ones((2, 3), np.float32)


@pytest.fixture(scope="module")
def classes():
    return compile_java([Path(__file__).with_name("Probe.java")]).classes


@pytest.fixture(scope="module")
def probe(classes):
    bridge.start()
    jpype.addClassPath(classes)
    return java.import_class("probe.Probe")


def collect_garbage():
    gc.collect()
    java_ownership.collect_garbage()


@pytest.mark.parametrize(
    ("create_value", "overload"),
    [
        (lambda: True, "boolean"),
        (lambda: 1, "long"),
        (lambda: np.int32(1), "long"),
        (lambda: 1.0, "double"),
        (lambda: "float32", "String"),
        (lambda: b"1", "byte[]"),
        (lambda: [1, 2], "List"),
        (lambda: (), "List"),
        (lambda: {1, 2}, "Set"),
        (lambda: {"a": 1}, "Map"),
        (lambda: np.arange(3), "Tensor"),
        (lambda: bridge.Tensor(ONES), "Tensor"),
        (lambda: bridge.Tensor(ONES).raw, "Tensor"),
        (lambda: bridge.IValue(1), "IValue"),
        (lambda: ["a"], "IValue"),
        (lambda: java.LinearImpl(1, 1), "LinearImpl"),
        (lambda: java.ReLUImpl(), "Module"),
        (lambda: java.SGDOptions(0.1), "Pointer"),
        (lambda: java.import_class("java.util.Random")(), "Object"),
        (lambda: jpype.JInt(1), "int"),
        (lambda: jpype.JFloat(1), "float"),
        (lambda: jpype.JArray(jpype.JLong)(2), "long[]"),
        (lambda: jpype.JObject(None, jpype.JString), "String"),
    ],
)
def test_overload_resolution_follows_documented_costs(probe, create_value, overload):
    assert probe.select_overload(create_value()) == overload


def test_ambiguous_call_raises_type_error(probe):
    with pytest.raises(TypeError, match=r"is ambiguous between .*selectOverload\(String\)"):
        probe.select_overload(None)


def test_values_round_trip(probe):
    value = {"a": [1, 2.5, None, True, "é\0😀", b"\xff"], "b": {2**62}, 3: []}
    assert probe.echo_object(value) == value
    assert probe.echo_string(None) is None
    assert probe.echo_string("a\ud800") == "a\ud800"
    assert probe.echo_float(3.4028235e38) == np.finfo(np.float32).max
    assert probe.echo_char("é") == "é"
    assert probe.echo_strings("a", "b") == probe.echo_strings(["a", "b"]) == ["a", "b"]
    assert probe.echo_strings() == []
    assert (probe.increment_optional(1), probe.increment_optional(None)) == (2, None)
    assert probe.sum_values({"a": [1, 0.5], "b": np.array([2.0])}) == 3.5
    assert probe.get_file_name(Path("a", "é.pt")) == "é.pt"
    assert probe.create_index() == {(1, 2): {"a"}}
    assert probe.count_elements([ONES, bridge.Tensor(ONES)]) == 12
    assert probe.count_unmasked(ONES, None) == 6
    assert [row.tolist() for row in probe.unbind_rows(ONES)] == ONES.tolist()
    np.testing.assert_array_equal(probe.echo_ints(np.arange(6)[::-2]), np.int32([5, 3, 1]), strict=True)
    np.testing.assert_array_equal(probe.echo_matrix(np.eye(2)), np.eye(2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda p: p.echo_int(2**31),
            OverflowError,
            "argument 1: int 2147483648 is out of range for a Java int",
        ),
        (lambda p: p.echo_float(1e300), OverflowError, "is out of range for a Java float"),
        (lambda p: p.echo_float(3.4028236e38), OverflowError, "is out of range for a Java float"),
        (lambda p: p.echo_float(10**400), OverflowError, "is out of range for a Java float"),
        (lambda p: p.echo_ints(np.array([0, 2**40])), OverflowError, r"argument 1\[1\]"),
        (lambda p: p.echo_ints([0, 2**40]), OverflowError, r"argument 1\[1\]"),
        (lambda p: p.sum_values({"a": [1.0, 1e300]}), OverflowError, r"argument 1\['a'\]\[1\]"),
        (lambda p: p.echo_int(1.5), TypeError, r"takes \(float\).*\n  static int echoInt\(int\)"),
        (lambda p: p.echo_int(True), TypeError, "candidates"),
        (lambda p: p.echo_int(None), TypeError, "candidates"),
        (lambda p: p.get_tuple_size(None), TypeError, "candidates"),
        (
            lambda p: p.sum_values({"a": ["b"]}),
            TypeError,
            r"dict\[str, list\[str\]\].*\n.*Map<String, List<Float>>",
        ),
        (lambda p: p.echo_int(x=1), TypeError, "keyword 'x'"),
        (lambda p: p.store_object(1), TypeError, "instance method"),
        (lambda p: p.store_object(p()), TypeError, r"takes \(Probe\)\. The"),
        (lambda p: p.Counts()[0], IndexError, "index 0 is out of range for size 0"),
        (
            lambda p: p.apply_twice(jpype.JProxy("java.lang.Runnable", {"run": print})),
            TypeError,
            r"\(Runnable\)",
        ),
        (lambda p: p.apply_twice(lambda: 1), TypeError, "does not implement Function"),
        (lambda p: p.get_next_speed("QUICK"), ValueError, "SLOW, FAST"),
        (lambda p: p.get_next_speed("FAST"), IndexError, "ArrayIndexOutOfBoundsException"),
        (lambda p: p.throw_io_exception(), OSError, "disk full"),
        (lambda p: p().get_stored_tensor(), OSError, "no tensor is stored"),
        (lambda p: p.throw_runtime_exception(), errors.JavaError, "RuntimeException: index 3"),
        (
            lambda p: p.multiply_matrices(ONES, ONES),
            errors.LibtorchError,
            r"cannot be multiplied \(2x3 and 2x3\)$",
        ),
        (lambda p: p.create_cyclic_list(), errors.LimitError, "contains a reference cycle"),
        (lambda p: p.echo_itn, AttributeError, "did you mean echo_int"),
        (lambda p: setattr(p, "LIMIT", 1), AttributeError, "final"),
    ],
)
def test_invalid_call_raises_descriptive_error(probe, call, error, message):
    with pytest.raises(error, match=message) as raised:
        call(probe)
    assert isinstance(raised.value, bridge.BridgeError)


def test_error_chains_java_exception(probe):
    with pytest.raises(OSError, match="disk full") as raised:
        probe.throw_io_exception()
    assert isinstance(raised.value.__cause__, jpype.JClass("java.io.IOException"))


def test_call_rejects_cyclic_list(probe):
    cyclic_list = []
    cyclic_list += [cyclic_list, cyclic_list]
    with pytest.raises(errors.LimitError):
        probe.echo_object(cyclic_list)


def test_facade_exposes_fields_enums_and_non_public_classes(probe):
    instance = probe()
    instance.scale = 3
    assert (instance.scale, probe.LIMIT) == (3.0, 2**40)
    assert instance.get_http_code() == instance.getHTTPCode() == 200
    assert probe.get_next_speed("SLOW") == probe.get_next_speed(probe.Speed.SLOW) == probe.Speed.FAST
    assert list(probe.iterate_letters()) == ["a", "b"]
    assert probe.create_adder(2).apply(3) == 5
    with pytest.raises(AttributeError):
        instance.scael = 1


def test_inherited_members_resolve_subclass_type_arguments(probe):
    instance, counts = probe(), probe.Counts()
    instance.content = 1.5
    counts.add(2)
    assert (probe.get_inherited_value(), probe.COUNT, instance.get_doubled_content()) == (1, 3, 3.0)
    assert (counts.sum_values(), counts[-1]) == (2, 2)


def test_python_callback_implements_interface(probe):
    @jpype.JImplements("java.util.function.Function")
    class Failing:
        @jpype.JOverride
        def apply(self, number):
            raise KeyError(int(number))

    assert probe.apply_twice(lambda number: number + 2) == 5
    with pytest.raises(KeyError, match="1"):
        probe.apply_twice(Failing())


def test_callback_matches_only_compatible_interfaces(probe):
    select_interface, sorted_set = probe.select_interface, java.import_class("java.util.TreeSet")
    proxies = [
        jpype.JProxy(name, {}) for name in ("java.lang.Runnable", "java.util.List", "java.io.Closeable")
    ]
    assert list(map(select_interface, proxies)) == ["Runnable", "Collection", "Object"]
    with pytest.raises(TypeError, match=r"between [^(]*\(Runnable\) and [^(]*\(Comparator<\?>\);"):
        select_interface(print)
    assert select_interface(jpype.JObject(lambda: None, "java.lang.Runnable")) == "Runnable"

    class Descending:
        def __call__(self, a, b):
            return b - a

    numbers = sorted_set(Descending())
    numbers.add_all([1, 3, 2])
    assert list(numbers) == [3, 2, 1]


def test_error_message_includes_wrapped_callback_exception():
    future = java.import_class("java.util.concurrent.CompletableFuture").supply_async(lambda: {}["absent"])
    with pytest.raises(errors.JavaError, match=r"ExecutionException.*KeyError\('absent'\)"):
        future.get()


def test_collection_lookup_converts_to_element_type(probe):
    labels, counts = probe.Labels(), probe.Counts()
    labels.put(7, 0.5)
    assert (dict(labels), labels.contains_key(7), labels.contains_value(0.5)) == ({7: 0.5}, True, True)
    assert (labels.remove(7), len(labels)) == (0.5, 0)
    counts.add_all([1, 0])
    assert (counts.contains(1), counts.index_of(0), counts.remove(0)) == (True, 1, 1)
    with pytest.raises(TypeError, match="not reversible"):
        reversed(labels)


def test_inaccessible_constructor_raises_java_error():
    with pytest.raises(errors.JavaError, match="IllegalAccessException"):
        java.import_class("sun.security.provider.Sun")()


def test_uncopyable_collection_returns_facade(probe):
    probe.get_queue().add("a")
    assert (probe.get_queue().poll(), len(probe.create_mixed_set())) == ("a", 2)
    table = java.import_class("java.util.HashMap")({"ab": None})
    assert dict(table) == {"ab": None}
    with pytest.raises(KeyError, match="key not found"):
        table["a"]


@pytest.mark.parametrize(("class_name", "order"), [("TreeMap", sorted), ("LinkedHashMap", list)])
def test_map_iteration_preserves_order(class_name, order):
    entries = dict.fromkeys([900, 3, 64, -5, 17, 8], "value")
    java_map = java.import_class(f"java.util.{class_name}")()
    java_map.put_all(entries)
    assert list(java_map) == java_map.keys() == list(dict(java_map)) == order(entries)


def test_mode_change_in_user_code_invalidates_cached_statefulness(probe):
    module, instance = build_module(training=False), probe()
    instance.store_module(module)
    lock = module.methods["forward"]._lock
    assert not lock.is_stateful()
    instance.train_module()
    assert lock.is_stateful()


def test_caller_sensitive_method_is_callable():
    for_name = java.import_class("java.lang.Class").for_name
    assert for_name("java.util.List").get_simple_name() == "List"
    with pytest.raises(errors.JavaError, match=r"^java\.lang\.ClassNotFoundException"):
        for_name("absent.Class")


def test_context_manager_calls_java_close_once(probe):
    before = probe.closeCount
    with probe() as instance:
        assert instance.close(7) == 7
    instance.close()
    assert probe.closeCount == before + 1
    with pytest.raises(errors.ClosedError):
        instance.get_stored()


def test_objects_retained_by_java_are_not_freed(probe):
    holders = [probe() for _ in range(5)]
    holders[0].store_object({"x": [ONES * 7]})
    with bridge.Tensor(ONES * 2) as tensor:
        holders[1].stored = tensor
    holders[2].store_value({"a": [1, 2]})
    holders[3].store_view([4, 5, 6])
    with java.LinearImpl(3, 5) as layer:
        holders[4].store_object(layer)
    for _ in range(2):
        collect_garbage()
        # Dropping a result must not free the field that it came from either.
        assert holders[0].get_stored()["x"][0].tolist() == (ONES * 7).tolist()
        assert (
            holders[1].get_stored().tolist() == holders[1].get_stored_tensor().tolist() == (ONES * 2).tolist()
        )
        assert holders[2].get_stored().to_python() == {"a": [1, 2]}
        assert holders[3].get_stored() == [4, 5, 6]
        assert holders[4].get_stored().forward(ONES).shape == (2, 5)


def test_closing_argument_in_java_preserves_facade(probe):
    tensor = bridge.Tensor(ONES)
    for _ in range(3):
        probe.close_tensor(tensor)
    assert tensor.tolist() == ONES.tolist()


def test_shared_view_is_freed_after_java_releases_it(probe):
    holder = probe()
    collect_garbage()
    before = bridge.live_handles()
    holder.store_view([1, 2])
    holder.stored = None
    collect_garbage()
    assert bridge.live_handles() == before


def test_blocking_java_call_does_not_block_writer(probe):
    latch = java.import_class("java.util.concurrent.CountDownLatch")
    entered, release_latch = latch(1), latch(1)
    waiter = threading.Thread(target=probe.await_latch, args=(entered, release_latch))
    waiter.start()
    entered.await_()
    tensor = bridge.Tensor(ONES)
    writer = threading.Thread(target=tensor.resize_, args=[1])
    writer.start()
    writer.join(20)
    finished = not writer.is_alive()
    release_latch.count_down()
    waiter.join()
    assert finished


def test_memory_is_bounded_without_java_close(classes):
    # 80 calls allocate 2,400 MB of tensors that only Java's collector can free.
    growth = run_python(
        """
        import sys, jpype, numpy as np, bridge
        bridge.start(classpath=[sys.argv[1]], threads=1)
        probe = bridge.java.import_class("probe.Probe")
        resident = jpype.JClass("org.bytedeco.javacpp.Pointer").physicalBytes
        block = np.ones(4_000_000, np.float32)
        start = peak = resident()
        for _ in range(80):
            assert probe.double_tensor(block)[0].item() == 2
            peak = max(peak, resident())
        print((peak - start) // 2**20)
        """,
        classes,
    )
    assert int(growth) < 1000
