"""The graph classes of `core.ir`, extended with constants as Python values."""

from collections.abc import Hashable
from typing import Any, TypeGuard

from bridge.core.codecs import factory
from bridge.core.codecs.codec import TensorMode
from bridge.core.ir import graph as ir
from bridge.core.objects.module import Module
from bridge.core.values.tensor import Tensor
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.strings import to_native_string


class Value(ir.Value["Node"]):
    @property
    def constant(self) -> Any:
        """The Python value of a constant, with tensors as `Tensor`, or `...` if this is not a constant."""
        ivalue = self.ivalue
        return ... if ivalue is None else to_python(ivalue)

    @property
    def float_tensor(self) -> Tensor | None:
        """The value of a constant that satisfies `is_float_tensor`, or None."""
        constant = self.constant
        return constant if is_float_tensor(constant) else None


class Node(ir.Node[Value]):
    value_class = Value


Value.node_class = Node  # type: ignore[misc]
type Block = ir.Block[Node, Value]


class Graph(ir.Graph[Node, Value]):
    node_class = Node

    def list_nodes(self, *kinds: str) -> list[Node]:
        """Return the nodes of `kinds` (all nodes by default) in pre-order."""
        # libtorch's search is much faster than a walk, but does not order nodes of different kinds.
        groups = [nodes for kind in kinds if (nodes := list(ir.find_nodes(self, kind)))]
        if kinds and len(groups) <= 1:
            return groups[0] if groups else []
        return super().list_nodes(*kinds)

    def add_constant(self, value: object) -> Value:
        """Insert the Python `value` as a constant at the start of the graph."""
        return self.insert_constant(to_native(value))


def qualify_aten(names: str) -> frozenset[str]:
    """Return the node kinds for the whitespace-separated operator `names` in the aten namespace."""
    return frozenset(f"aten::{name}" for name in names.split())


def is_float_tensor(value: object) -> TypeGuard[Tensor]:
    """Return whether `value` is a dense, non-empty float32 tensor."""
    if not isinstance(value, Tensor) or value.raw.scalar_type().value != J.ScalarType.Float.value:
        return False
    return bool(value.raw.has_storage() and value.raw.numel() and not value.raw.is_nested())


def get_storage_key(tensor: Tensor) -> Hashable:
    """Return the address, sizes and strides of `tensor`.

    All constants of a model were alive at the same time, so address reuse cannot give two the same key.
    """
    raw = tensor.raw
    return int(raw.data_ptr().address()), tuple(
        (raw.size(axis), raw.stride(axis)) for axis in range(raw.dim())
    )


def get_method_graphs(module: Module) -> list[Graph]:
    """Return the graph of each method of `module`, in the order of `module.methods`."""
    return [Graph(own(module.raw.get_method(to_native_string(name)))) for name in module.methods]


def get_submodule(module: Native, name: str) -> Native:
    """Return the attribute `name` of the JitModule `module` as a JitModule."""
    return own(J.JitModule(own(own(module.attr(to_native_string(name))).toObject())))


def to_python(ivalue: Native) -> Any:
    return factory.ANY.decode(ivalue, TensorMode.KEEP)


def to_native(value: object) -> Native:
    return own(J.IValue(factory.ANY.convert(value, "value")))
