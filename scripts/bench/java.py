"""Repeated calls through `bridge.java` and `bridge.ops`, compared with hand-written JPype and torch.

The tensors are tiny, so that the times are those of the calls and not of the arithmetic.
"""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from scripts.bench.peers import PythonPeer, Workload, get_torch_python, print_table, time_peers

JPYPE, JAVA, OPS, TORCH = SIDES = ("JPype by hand", "bridge.java", "bridge.ops", "torch")
# Each call in the syntax that `bridge.java.torch`, `bridge.ops.aten` and torch share.
CALLS = {
    "relu": "relu(x)",
    "add": "add(x, x)",
    "matmul": "matmul(x, weights)",
    "softmax": "softmax(x, 1)",
    "transpose": "transpose(x, 0, 1)",
    "mul": "mul(x, 2.0)",
    "reshape": "reshape(x, [4, 8])",
    "cat": "cat([x, x], 0)",
    "max": "max(x, 1)",
}
# The same in raw JPype. Each result is between `use` and `end`, which read it or close it.
RAW_JPYPE_CALLS = {
    "relu": "{use}(T.relu(x)){end}",
    "add": "{use}(T.add(x, x)){end}",
    "matmul": "{use}(T.matmul(x, weights)){end}",
    "softmax": "{use}(T.softmax(x, JLong(1))){end}",
    "transpose": "{use}(T.transpose(x, JLong(0), JLong(1))){end}",
    "mul": "by = Scalar(JDouble(2.0)); {use}(T.mul(x, by)){end}; by.close()",
    "reshape": "{use}(T.reshape(x, Longs([4, 8]))){end}",
    "cat": "both = TensorVector(x, x); {use}(T.cat(both, JLong(0))){end}; both.close()",
    "max": "p = T.max(x, JLong(1)); {use}(Tensor(p.get0())){end}; {use}(Tensor(p.get1())){end}; p.close()",
}
# Methods that return a number: the class, the receiver's constructor expression, and the call.
METHODS = {
    "is_training": ("org.bytedeco.pytorch.LinearImpl", "cls(1, 1)", "target.is_training()"),
    "size": ("java.util.ArrayList", "cls()", "target.size()"),
    "sqrt": ("java.lang.Math", "cls", "target.sqrt(2.0)"),
}
FIRST_CALL_RUN_COUNT = 3


def _create_inputs() -> dict[str, Any]:
    rng = np.random.default_rng(0)
    return {
        "x": rng.normal(size=(1, 32)).astype("float32"),
        "weights": rng.normal(size=(32, 32)).astype("float32"),
    }


def _compile_workload(body: str, names: dict[str, Any]) -> Workload:
    exec(f"def workload(): {body}", names)
    workload: Workload = names["workload"]
    return workload


def _to_lists(result: Any) -> list[Any]:
    return [item.tolist() for item in (result if isinstance(result, tuple) else [result])]


def prepare_named_call(side: str, name: str, check_result: bool) -> Workload:
    functions: Any
    make: Any
    if side == TORCH:
        import torch

        torch.set_num_threads(1)
        torch.set_grad_enabled(False)
        functions, make = torch, torch.tensor
    else:
        import bridge

        bridge.start(threads=1)
        functions, make = bridge.java.torch if side == JAVA else bridge.ops.aten, bridge.Tensor
    names = {
        "f": functions,
        "read": _to_lists,
        **{key: make(array) for key, array in _create_inputs().items()},
    }
    return _compile_workload(f"return read(f.{CALLS[name]})" if check_result else f"f.{CALLS[name]}", names)


def prepare_raw_call(_side: str, name: str, check_result: bool) -> Workload:
    import jpype

    import bridge

    bridge.start(threads=1)
    seen: list[Any] = []
    names = {
        "T": jpype.JClass("org.bytedeco.pytorch.global.torch"),
        "Longs": jpype.JArray(jpype.JLong),
        **{item: getattr(jpype, item) for item in ("JLong", "JDouble")},
        **{
            item: jpype.JClass(f"org.bytedeco.pytorch.{item}")
            for item in ("Scalar", "Tensor", "TensorVector")
        },
        **{key: bridge.Tensor(array).raw for key, array in _create_inputs().items()},
        "read": lambda tensor: seen.append(bridge.wrap(tensor).tolist()),
        "seen": seen,
    }
    if check_result:
        return _compile_workload(RAW_JPYPE_CALLS[name].format(use="read", end="") + "; return seen", names)
    return _compile_workload(RAW_JPYPE_CALLS[name].format(use="", end=".close()"), names)


def prepare_method_call(side: str, name: str) -> Workload:
    import jpype

    import bridge

    bridge.start(threads=1)
    class_name, construction, call = METHODS[name]
    cls = jpype.JClass(class_name) if side == JPYPE else bridge.java.import_class(class_name)
    return _compile_workload(f"return float({call})", {"target": eval(construction, {"cls": cls})})


def start_jvm() -> Workload:
    import bridge

    bridge.Tensor(_create_inputs()["x"])
    return lambda: None


def make_first_call(side: str) -> Workload:
    import jpype

    import bridge

    x = bridge.Tensor(_create_inputs()["x"])
    if side == JPYPE:
        jpype.JClass("org.bytedeco.pytorch.global.torch").relu(x.raw).close()
    else:
        (bridge.java.torch if side == JAVA else bridge.ops.aten).relu(x)
    return lambda: None


def run_section(names: Sequence[str]) -> None:
    if unknown := set(names) - set(CALLS):
        raise SystemExit(f"unknown call: {', '.join(sorted(unknown))}; choose from {', '.join(CALLS)}")
    rows, ratios = [], []
    with ExitStack() as stack:
        peers = {
            side: stack.enter_context(PythonPeer(*[get_torch_python()] * (side == TORCH))) for side in SIDES
        }
        for name in names or CALLS:
            results = {}
            for side, peer in peers.items():
                make = prepare_raw_call if side == JPYPE else prepare_named_call
                peer.prepare(make, side, name, True)
                results[side] = peer.fetch_result()
                peer.prepare(make, side, name, False)
            for side, result in results.items():
                for pair in zip(result, results[TORCH], strict=True):
                    np.testing.assert_allclose(*pair, atol=1e-5, err_msg=f"{name} by {side}")
            seconds = time_peers(peers, rounds=5, seconds=0.06)
            ratios.append(seconds[JAVA] / seconds[JPYPE])
            rows.append([CALLS[name], *(f"{seconds[side] * 1e6:.1f}" for side in SIDES), f"{ratios[-1]:.2f}"])
    rows.append(["geometric mean", *[""] * len(SIDES), f"{statistics.geometric_mean(ratios):.2f}"])
    print_table("Microseconds a call", ["Call", *SIDES, f"{JAVA} over JPype"], rows)
    if not names:
        _time_methods()
        rows = [
            [side, f"{min(_time_first_use(side) for _ in range(FIRST_CALL_RUN_COUNT)) * 1e3:.0f}"]
            for side in SIDES[:3]
        ]
        print_table("Milliseconds for the first call, once the JVM is up", ["Through", "relu(x)"], rows)


def _time_methods() -> None:
    rows = []
    with PythonPeer() as raw, PythonPeer() as bridge_peer:
        peers = {JPYPE: raw, JAVA: bridge_peer}
        for name, (class_name, _, _) in METHODS.items():
            for side, peer in peers.items():
                peer.prepare(prepare_method_call, side, name)
            np.testing.assert_equal(bridge_peer.fetch_result(), raw.fetch_result())
            seconds = time_peers(peers, rounds=5, seconds=0.06)
            measurements = (*(item * 1e6 for item in seconds.values()), seconds[JAVA] / seconds[JPYPE])
            rows.append(
                [f"{class_name.rpartition('.')[2]}.{name}", *(f"{item:.2f}" for item in measurements)]
            )
    print_table(
        "Microseconds for a method that returns a number", ["Call", *peers, f"{JAVA} over JPype"], rows
    )


def _time_first_use(side: str) -> float:
    with PythonPeer() as peer:
        peer.prepare(start_jvm)
        return peer.prepare(make_first_call, side)
