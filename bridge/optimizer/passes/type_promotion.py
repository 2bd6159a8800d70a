"""Preservation of the result dtypes of arithmetic through freezing and the executor's passes.

The executor converts a constant zero-dimensional tensor operand of these operators to a scalar, and scalars
promote differently: int64 times a float64 tensor is float64, but int64 times 0.5 is float32. Freezing both
creates such constants and folds existing ones before the executor can convert them.
"""

from collections.abc import Iterator

from bridge.core.base.native_calls import list_functions
from bridge.core.ir import peephole_guards
from bridge.core.ir.graph import find_nodes
from bridge.core.ir.templates import insert_expression
from bridge.core.objects.module import Module
from bridge.core.values.tensor import Tensor
from bridge.optimizer.graph import Graph, Node, qualify_aten
from bridge.runtime.classes import J
from bridge.runtime.handles import own

_ARITHMETIC = qualify_aten("add sub mul div")


def convert_scalar_operands(module: Module) -> None:
    """Before freezing, convert the operands in `module` as the executor would, and guard its code."""
    unit = module._get_unit()
    functions = own(unit.get_functions())
    for function in list_functions(functions):
        if function.isGraphFunction():
            graph = Graph(J.GraphFunction(function))
            for node, operand in _find_constant_operands(graph):
                if not isinstance(scalar := operand.item(), bool):
                    node.raw.replaceInput(1, graph.add_constant(scalar).raw)
    peephole_guards.guard_unit(unit)


def preserve_tensor_operands(graph: Graph) -> None:
    """After freezing, make the new constant operands in `graph` opaque to the executor."""
    for node, _ in _find_constant_operands(graph):
        x, operand, *_ = node.inputs
        # The profiling executor folds every operator whose inputs are constants, except random ones.
        count = "torch.rand([0]).numel()" if x.is_constant else "x.numel()"
        opaque = f"torch.rand([]) if {count} < 0 else operand"
        node.raw.replaceInput(1, insert_expression(graph, node, opaque, x=x, operand=operand))
    peephole_guards.guard_convolution_ranks(graph)


def _find_constant_operands(graph: Graph) -> Iterator[tuple[Node, Tensor]]:
    """Yield each arithmetic node whose second operand is a zero-dimensional constant, with that tensor."""
    for node in find_nodes(graph, *_ARITHMETIC):
        operand = node.inputs[1].constant
        is_basic = node.inputs[0].type == "Tensor" and node.arguments.keys() <= {"self", "other", "alpha"}
        if is_basic and isinstance(operand, Tensor) and operand.raw.dim() == 0:
            yield node, operand
