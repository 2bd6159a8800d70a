"""Repeated operations leak no C heap memory, as measured by glibc's allocation counters."""

import ctypes
import json
import sys

import numpy as np
import pytest

import bridge
from bridge.runtime.classes import J
from bridge.runtime.handles import own
from bridge.runtime.strings import read_vector
from tests.core.samples import SAMPLER
from tests.support import run_python

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc's mallinfo2"
)

# Names of 2,000 characters make one leaked string stand out from the JVM's own allocations.
MEASURE_LEAKS = """
import copy, ctypes, gc, json, sys
import numpy as np, pytest, bridge

class MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in
        "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()]
mallinfo2 = ctypes.CDLL(None).mallinfo2
mallinfo2.restype = MallocInfo
def get_allocated_bytes():
    gc.collect()
    info = mallinfo2()
    return info.uordblks + info.hblkhd
def measure_leak(operation, call_count=10):
    increments = []
    # The JVM allocates while it compiles the first calls; a leak shows in every round.
    for _ in range(10):
        before = get_allocated_bytes()
        for _ in range(call_count):
            operation()
        increments.append((get_allocated_bytes() - before) / call_count)
    return sorted(increments)[3]

name, path = "n" * 2000, sys.argv[1]
model, tensor = bridge.load(path), bridge.Tensor(np.ones(3))
gc.freeze()
interface_source = f"def {name}(self, {name}: List[int]) -> int:\\n  pass"
interface = bridge.InterfaceType("Interface", interface_source)
def build_class():
    built = bridge.ClassType("Built")
    built.add_attribute(name + "a", "List[int]")
    built.add_property(name, "def get_value(self):\\n  return 1")
    built.define("def get_other(self):\\n  return 2")
    return built
built = build_class()
failing = bridge.compile(f"def f({name}: int):\\n  assert {name} > 0").f
operations = {
    "load": lambda: bridge.load(path).close(),
    "method lookup": lambda: copy.copy(model).methods["other"].schema,
    "compile": lambda: bridge.compile(f"def f({name}: List[int] = [1]): return {name}").f.schema,
    "interface methods": lambda: interface.methods[name],
    "interface declaration": lambda: bridge.InterfaceType("Interface", interface_source),
    "property names": lambda: list(built.properties),
    "class changes": build_class,
    "type queries": lambda: bridge.Type.parse("Dict[str, List[Built]]", built).parts,
    "operator call": lambda: bridge.ops.aten.add(tensor, tensor),
    "failed call": lambda: pytest.raises(bridge.BridgeError, failing, 0),
}
print(json.dumps({label: measure_leak(operation) for label, operation in operations.items()}))
"""


def test_repeated_operations_leak_no_native_memory():
    output = run_python(MEASURE_LEAKS, SAMPLER, env={"TORCHBRIDGE_JVM_OPTIONS": "-XX:TieredStopAtLevel=1"})
    assert {label: size for label, size in json.loads(output).items() if size > 1000} == {}


def test_listing_a_vector_of_optional_tensors_releases_them():
    tensor, optionals = bridge.Tensor(np.ones(3)), own(J.TensorOptionalList())
    optionals.push_back(own(J.TensorOptional(tensor.raw)))
    before = tensor.raw.use_count()
    assert [item.get().numel() for item in read_vector(optionals.vec())] == [3]
    assert tensor.raw.use_count() == before
