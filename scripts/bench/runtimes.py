"""A model's call in each runtime. These run in the peers, each of which has only its own runtime."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from scripts.bench.peers import Workload


def read_inputs(case: str) -> list[Any]:
    """Return a case's arguments, with each 0-d array as a number."""
    with np.load(case) as arrays:
        inputs = [arrays[name] for name in arrays if name != "out"]
    return [array if array.ndim else array.item() for array in inputs]


def prepare_bridge(path: str, case: str, precision: str | None) -> Workload:
    model, inputs = _load_bridge_model(path, precision), read_inputs(case)
    return lambda: model(*inputs)


def prepare_torch(path: str, case: str) -> Workload:
    import torch

    model = _load_torch_model(path)
    inputs = [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in read_inputs(case)]
    return lambda: model(*inputs).numpy()


def prepare_onnx_runtime(path: str, case: str) -> Workload:
    session = _create_onnx_session(path)
    inputs = {f"in{index}": array for index, array in enumerate(read_inputs(case))}
    return lambda: session.run(None, inputs)[0]


@cache
def _load_bridge_model(path: str, precision: str | None) -> Any:
    import bridge

    model = bridge.load(path)
    return model.optimize(precision) if precision else model


@cache
def _load_torch_model(path: str) -> Callable[..., Any]:
    import torch

    torch.set_grad_enabled(False)
    model: Callable[..., Any] = torch.jit.load(path)
    return model


@cache
def _create_onnx_session(path: str) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
