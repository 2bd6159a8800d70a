"""Padding of an optimized model's source, which bounds the memory for loading it. See `formats.padding`."""

from itertools import accumulate

from bridge.core.objects.module import Module
from bridge.formats.padding import PADDING_CONSTANT, get_source_padding
from bridge.optimizer.graph import Graph, to_native

# An estimate for the source that libtorch saves.
_SOURCE_BYTES_PER_NODE = 30


def add_source_padding(module: Module, graphs: list[Graph]) -> None:
    """Add the padding constant to the class of `module`, if its `graphs` have enough nested nodes."""
    is_nested = (node.block != graph.block for graph in graphs for node in graph.block.walk())
    # Both counts only increase, so the walk stops as soon as they require padding.
    for node_count, nested_count in enumerate(accumulate(map(int, is_nested)), 1):
        if padding := get_source_padding(_SOURCE_BYTES_PER_NODE * node_count, nested_count):
            if not (class_type := module._get_native_class()).hasConstant(PADDING_CONSTANT):
                class_type.addConstant(PADDING_CONSTANT, to_native(padding))
            return
