"""An upper bound on the size of a module's file, computed without writing it."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import jpype

from bridge.core.base.native_calls import run_function
from bridge.core.ir.graph import Graph, get_graphs
from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.handles import own
from bridge.runtime.threads import exclusive

if TYPE_CHECKING:
    from bridge.core.objects.module import Module

# A record's two headers and padding, or a value's name and reference in a pickle and in the code.
ENTRY_BYTES = 1024
# The source that libtorch keeps for its messages. It is compressed, and the presets cannot list it.
_SOURCE_BYTES = 2**20
# An operator or a variable name in the saved code, with its debug record.
_TOKEN_BYTES = 128


@exclusive
def estimate_saved_bytes(module: Module) -> int:
    counter = _SizeCounter()
    counter.add_value(module._to_ivalue())
    units = (owner._get_unit() for _, owner in module.named_modules())
    for unit in {int(unit.address()): unit for unit in units}.values():
        for graph in get_graphs(unit):
            counter.add_graph(graph)
    return _SOURCE_BYTES + counter.total


class _SizeCounter:
    def __init__(self) -> None:
        self.total = 0
        # By address. The values keep the storages alive, so that no address is reused.
        self._storages: dict[int, Native] = {}

    def add_graph(self, graph: Graph) -> None:
        for node in graph.block.walk():
            outputs = node.outputs
            self.total += _TOKEN_BYTES * (1 + len(node.inputs) + len(outputs))
            for output in outputs:
                self.total += len(output.type)
                if (constant := output.ivalue) is not None and constant.isPtrType():
                    self.add_value(own(J.IValue(constant)))

    def add_value(self, value: Native) -> None:
        self.total += ENTRY_BYTES
        if value.isTensor() and value.toTensor().has_storage():
            storage = value.toTensor().storage()
            address = int(storage.unsafeGetStorageImpl().address())
            if address not in self._storages:
                self._storages[address] = value
                self.total += storage.nbytes()
        elif value.isModule() or value.isTensorList():
            for part in _list_saved_values(value):
                self.add_value(part)
        else:
            # This is exact, but copies the value. The save itself reports a value that cannot be pickled.
            with suppress(jpype.JException):
                self.total += own(get_torch_function("pickle_save", J.ByteVector, J.IValue)(value)).size()


def _list_saved_values(value: Native) -> list[Native]:
    """Return the values that are saved for `value`, a module or a list of tensors."""
    if value.isTensorList():
        tensors = own(value.toTensorVector())
        return [own(J.IValue(tensors.get(index))) for index in range(tensors.size())]
    instance = own(value.toObject())
    if own(instance.type()).hasMethod("__getstate__"):
        return [run_function(own(own(J.JitModule(instance)).get_method("__getstate__")).run)]
    return [own(J.IValue(instance.getSlot(slot))) for slot in range(instance.slots().size())]
