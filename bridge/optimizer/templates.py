"""Templates: TorchScript function bodies that a pass evaluates, or inlines into a graph.

`define` cannot resolve operators outside `aten`, so templates are compiled by the importer for the code of
saved models, which resolves `ops.mkldnn`.
"""

import math
import textwrap
from functools import lru_cache
from typing import Any

import jpype

from bridge.core.base.enums import LAYOUTS, MEMORY_FORMATS
from bridge.core.base.native_calls import run_function, to_qualified_name
from bridge.core.values.tensor import Tensor
from bridge.formats.source_writer import SourceWriter
from bridge.formats.tensor_metadata import DTYPES
from bridge.optimizer.graph import Graph, Node, Value, to_native, to_python
from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.handles import own, own_cached
from bridge.runtime.strings import to_native_string

# TorchScript source denotes enum members by their codes.
INT32, FLOAT32, FLOAT64, BOOL = (DTYPES[name].code for name in ("int32", "float32", "float64", "bool"))
STRIDED = LAYOUTS.get_code("strided")
CONTIGUOUS_FORMAT, CHANNELS_LAST, CHANNELS_LAST_3D = map(
    MEMORY_FORMATS.get_code, ("contiguous_format", "channels_last", "channels_last_3d")
)
_NAMESPACE = "__torch__.torchbridge"
_ARCHIVE_VERSION = 10


def instantiate_module(class_name: str, source: str) -> Native:
    """Return a new JitModule of the class `class_name`, which `source` defines. The caller must own it."""
    empty_module = own(J.JitModule(to_qualified_name(f"{_NAMESPACE}.{class_name}")))
    sources = own(J.ExtraFilesMap())
    sources.put(to_native_string(_NAMESPACE), to_native_string(source))
    build_module = get_torch_function(
        "jitModuleFromSourceAndConstants", J.JitModule, J.IValue, J.ExtraFilesMap, J.IValueVector, jpype.JInt
    )
    instance = own(J.IValue(own(empty_module._ivalue())))
    return build_module(instance, sources, own(J.IValueVector()), jpype.JInt(_ARCHIVE_VERSION))


@lru_cache(maxsize=256)
def _compile_template(parameters: str, body: str) -> Native:
    writer = SourceWriter()
    with writer.open_block("class Template(Module)"):
        writer.write_line("__parameters__ = []")
        with writer.open_block(f"def forward(self, {parameters})"):
            writer.write_lines(textwrap.dedent(body).strip("\n").split("\n"))
    return own_cached(instantiate_module("Template", writer.to_source()))


def evaluate_template(body: str, **arguments: object) -> Any:
    """Run the template `body` on the tensor `arguments`, and return its result."""
    method = own(_compile_template(", ".join(arguments), body).get_method("forward"))
    return to_python(run_function(method.run, *map(to_native, arguments.values())))


def get_constant_number(value: Value) -> float:
    """Return the real constant `value`, which a trace stores as a zero-dimensional tensor, or else NaN."""
    constant = value.constant
    if isinstance(constant, Tensor) and constant.raw.dim() == 0 and not constant.raw.is_complex():
        constant = evaluate_template("return float(x)", x=constant)
    return constant if isinstance(constant, int | float) else math.nan


def inline_template(graph: Graph, body: str, **arguments: Value) -> Value:
    """Inline the template `body` of `arguments` at the insertion point of `graph`, and return its result."""
    parameters = ", ".join(f"{name}: {value.type}" for name, value in arguments.items())
    template = Graph(own(_compile_template(parameters, body).get_method("forward")))
    end = Node(graph.raw.insertPoint())
    previous = Node(end.raw.prev())
    result = graph.inline_graph(template.raw, [graph.module, *arguments.values()])
    node = previous.next
    while node != end:
        current, node = node, node.next
        if current.kind == "prim::Constant":
            graph.hoist_constant(current)
    return result


def inline_unpacked(graph: Graph, body: str, **arguments: Value) -> list[Value]:
    """Inline `body` as `inline_template` does, and return the elements of its tuple, or its single result."""
    result = inline_template(graph, body, **arguments)
    if result.node.kind != "prim::TupleConstruct":
        return [result]
    results = result.node.inputs
    result.node.raw.destroy()
    return results


def format_dense_check(variable: str, dtype: int = FLOAT32) -> str:
    """Return an expression that tests that `variable` is a dense tensor of `dtype` without gradients."""
    unsupported = f"{variable}.requires_grad | {variable}.is_nested"
    return f"(({variable}.dtype == {dtype}) & ({variable}.layout == {STRIDED}) & (not ({unsupported})))"
