"""Observation of the operators that libtorch executes, by its own profiler and not by the optimizer's report.

An optimized graph contains both a fast path and its fallback, so its text does not show which of them runs.
"""

import ctypes
import json
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import bridge

AT_LEAST_ONCE = "at least once"
LINEAR_KERNEL = "mkldnn::_linear_pointwise"
CONVOLUTION_KERNEL = "mkldnn::_convolution_pointwise"
LSTM_KERNEL = "aten::mkldnn_rnn_layer"
WINOGRAD_TRANSFORM = "aten::embedding_bag"
ATTENTION = "aten::scaled_dot_product_attention"

# The presets do not bind torch::autograd::profiler::RecordProfile, so these are its Itanium ABI symbols. It
# profiles the calling thread from construction with a file name until destruction, which writes the trace.
_STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE"
_PROFILER = "N5torch8autograd8profiler13RecordProfile"
# More bytes than any of the C++ objects needs.
_OBJECT_SIZE = 256


@contextmanager
def record_operators():
    """Yield a list that, on exit, receives the names of the operators that this thread executed, in order.

    An operator that another operator calls is omitted: `aten::lstm` itself calls `aten::mkldnn_rnn_layer`.
    """
    bridge.start()
    library = ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD)
    allocator, file_name, profiler = (ctypes.create_string_buffer(_OBJECT_SIZE) for _ in range(3))
    operators = []
    with tempfile.TemporaryDirectory() as directory:
        trace_path = Path(directory, "trace.json")
        library[f"_Z{_STRING}C1EPKcRKS3_"](file_name, bytes(trace_path), allocator)
        library[f"_Z{_PROFILER}C1ERK{_STRING}E"](profiler, file_name)
        try:
            yield operators
        finally:
            library[f"_Z{_PROFILER}D1Ev"](profiler)
            library[f"_Z{_STRING}D1Ev"](file_name)
            operators += _find_outermost_operators(json.loads(trace_path.read_bytes()))


def _find_outermost_operators(events):
    """Return the names of the operators in the Chrome trace `events` that no other operator encloses."""
    names, end_time = [], -1
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        # The events without a namespace are TorchScript functions.
        if "::" in event["name"] and event["ts"] > end_time:
            names.append(event["name"])
            end_time = event["ts"] + event["dur"]
    return names


@contextmanager
def assert_executes(expected_counts):
    """Assert that the block executes each operator in `expected_counts` that often, or `AT_LEAST_ONCE`."""
    with record_operators() as operators:
        yield
    actual_counts = {
        name: AT_LEAST_ONCE if count == AT_LEAST_ONCE and name in operators else operators.count(name)
        for name, count in expected_counts.items()
    }
    assert actual_counts == expected_counts, (
        f"expected operator counts {expected_counts}, got {actual_counts}; executed: {' '.join(operators)}"
    )
