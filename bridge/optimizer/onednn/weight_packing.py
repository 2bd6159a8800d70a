"""Packing of weights into oneDNN's blocked layouts.

A packed tensor can be neither a constant nor serialized. So a submodule holds all of them, saves them
unpacked, and packs them again on loading, for the CPU that loads them.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from bridge.core.base.native_calls import run_function
from bridge.core.values.tensor import Tensor
from bridge.formats.source_writer import SourceWriter, format_block, quote
from bridge.formats.torchscript import PACKED_WEIGHTS
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph, Value, get_submodule, to_native, to_python
from bridge.optimizer.templates import CHANNELS_LAST, CHANNELS_LAST_3D, FLOAT64, instantiate_module
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.strings import to_native_string

# Padding, stride and dilation of a grouped 1 x 1 convolution on one row. The stride does not affect the
# result. It prevents oneDNN from selecting another weight layout for 64 pixels or more.
GROUPED_PRODUCT_OPTIONS = f"[0, 0], [{2**20}, 1], [1, 1]"
# An unpacked LSTM weight as a matrix. oneDNN's five axes are layer, direction, input, gate and output. Where
# oneDNN selects an unblocked layout, as without AVX2, the packing operator returns the matrix itself.
LSTM_MATRIX = "({weight} if {weight}.dim() == 2 else {weight}.flatten(3).flatten(0, 2).t())"
# Unused elements at the end of a saved weight's storage. An aligned allocation needs a larger free block, so
# without them glibc could not reuse the memory of an unpacked weight for a packed one of equal size.
_STORAGE_PADDING = 128
# This source is saved with the model, so its names are a storage format.
_SOURCE = f"""
class PackedWeights(Module):
  __parameters__ = []
  __buffers__ = []
  training : bool
  precision : str

  def as_it_is(self, weight: Tensor) -> Tensor:
    return weight

  def unpack(self, weight: Tensor) -> Tensor:
    if not weight.is_mkldnn:
      return weight
    dense = weight.to_dense()
    storage = dense.new_zeros([dense.numel() + {_STORAGE_PADDING}])
    return storage.as_strided(dense.size(), dense.stride()).copy_(dense)

  def for_linear(self, weight: Tensor) -> Tensor:
    # The layout for 128 input rows is valid for any row count.
    return ops.mkldnn._reorder_linear_weight(weight, 128)

  def transposed(self, weight: Tensor) -> Tensor:
    # oneDNN multiplies by this nearly as fast as by a packed weight, and other operators can read it too.
    return weight.t().contiguous().t()

  def for_convolution(self, weight: Tensor, padding: List[int], stride: List[int], dilation: List[int],
                      groups: int) -> Tensor:
    # This is TorchScript's closest test for AVX-512, without which a packed weight is slower.
    if ops.mkldnn._is_mkldnn_bf16_supported():
      return ops.mkldnn._reorder_convolution_weight(weight, padding, stride, dilation, groups)
    return weight.contiguous(memory_format={CHANNELS_LAST} if weight.dim() == 4 else {CHANNELS_LAST_3D})

  def for_tiles(self, weight: Tensor, transform: List[List[float]], pack: bool) -> Tensor:
    one_axis = torch.tensor(transform, dtype={FLOAT64})
    tiled = torch.einsum("ai,bj,ocij->aboc", [one_axis, one_axis, weight.double()]).float()
    groups = len(transform) * len(transform)
    tiled = tiled.reshape([-1, weight.size(1), 1, 1])
    if pack:
      return self.for_convolution(tiled, {GROUPED_PRODUCT_OPTIONS}, groups)
    return tiled.contiguous(memory_format={CHANNELS_LAST})

  def for_lstm(self, weight: Tensor, hidden: int, index: int) -> Tensor:
    # The operator packs the input weight (index 0) and the hidden weight (index 1) together.
    matrix = {LSTM_MATRIX.format(weight="weight")}.contiguous()
    other = matrix if index == 1 else matrix.new_zeros([4 * hidden, hidden])
    return ops.mkldnn._reorder_mkldnn_rnn_layer_weight(matrix, other, hidden, False, True, False)[index]
"""


class PackingSpec(NamedTuple):
    """A packing method of the submodule, and its arguments after the weight."""

    method: str
    arguments: tuple[object, ...] = ()


UNPACKED = PackingSpec("as_it_is")
LINEAR_PACKING = PackingSpec("for_linear")
TRANSPOSED = PackingSpec("transposed")


def get_packed_precision(module: Native) -> str | None:
    """Return the precision of the packed weights of the JitModule `module`, or None if it has none."""
    name = _get_submodule_name(module)
    if not module.hasattr(name):
        return None
    return str(to_python(own(get_submodule(module, name).attr("precision"))))


def _get_submodule_name(module: Native) -> str:
    """Return the name that the submodule has or will get, which differs from the model's own attributes."""
    name = PACKED_WEIGHTS
    while module.hasattr(name) and not (
        own(module.attr(name)).isModule() and get_submodule(module, name).hasattr("precision")
    ):
        name += "_"
    return name


class PackedWeights:
    """The packed weights of the module of `context`. The first weight registers the submodule."""

    def __init__(self, context: PassContext) -> None:
        self._module = context.module.raw
        self._submodule_name = _get_submodule_name(self._module)
        self._precision_name = context.precision.name
        self._submodule = own(instantiate_module("PackedWeights", _SOURCE))
        self._submodule.setattr("training", to_native(False))
        self._submodule.setattr("precision", to_native(self._precision_name))
        self._names: dict[Hashable, str] = {}
        self._specs: dict[str, PackingSpec] = {}
        self._origins: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._method_names: dict[str, str] = {}
        self._submodule_reads: dict[Graph, Value] = {}

    def add(self, key: Hashable, spec: PackingSpec, weight: Tensor) -> str:
        """Pack `weight` by `spec`, unless a weight with `key` already is, and return its attribute name."""
        if not self._names:
            self._module.register_module(self._submodule_name, self._submodule)
        name = self._names.setdefault((key, repr(spec)), f"weight{len(self._names)}")
        if name not in self._specs:
            self._specs[name], self._sizes[name] = spec, weight.raw.numel()
            method = own(self._submodule.get_method(spec.method))
            packed = run_function(method.run, *map(to_native, (weight, *spec.arguments)))
            self._submodule.register_attribute(name, own(J.TypePtr(J.TensorType.get())), packed)
        return name

    def add_derived(self, origin: str, spec: PackingSpec, weight: Tensor) -> str:
        """Add a second packing of the weight named `origin`, which is recomputed on loading and not saved."""
        name = self.add(origin, spec, weight)
        self._origins[name] = origin
        return name

    def insert_read(self, graph: Graph, name: str) -> Value:
        """Insert the nodes that read the weight `name` into `graph`, and return their output."""
        return graph.insert_attribute(self._read_submodule(graph), name)

    def _read_submodule(self, graph: Graph) -> Value:
        """Return the submodule, which `graph` reads once, at its start."""
        if graph not in self._submodule_reads:
            with graph.insert_before(next(graph.block.iterate_nodes())):
                self._submodule_reads[graph] = graph.insert_attribute(graph.module, self._submodule_name)
        return self._submodule_reads[graph]

    def insert_call(self, graph: Graph, statement: str, **arguments: Value) -> Value:
        """Insert a call of a method whose body is `statement`, and return its output, typed as a tensor.

        The method is defined on the submodule at the first call. At least one weight must have been added.
        """
        if statement not in self._method_names:
            name = self._method_names[statement] = f"shared{len(self._method_names)}"
            parameters = ", ".join(f"{parameter}: {value.type}" for parameter, value in arguments.items())
            source = format_block(f"def {name}(self, {parameters})", [statement])
            self._submodule.define(to_native_string(source))
        call = graph.add("prim::CallMethod", [self._read_submodule(graph), *arguments.values()])
        call.raw.s_(
            own(J.Symbol.attr(to_native_string("name"))), to_native_string(self._method_names[statement])
        )
        return call.output

    def define_serialization(self) -> None:
        """Define the submodule's `__getstate__` and `__setstate__`. No weight may be added afterwards."""
        saved_names = [name for name in self._specs if name not in self._origins]
        indices = {name: index for index, name in enumerate(saved_names)}
        # Derived weights come first, because they read their origins unpacked. The others follow in
        # descending size, so that each fits into the memory that the previous one freed.
        groups: dict[tuple[bool, str], list[str]] = defaultdict(list)
        for name in [*self._origins, *sorted(saved_names, key=self._sizes.__getitem__, reverse=True)]:
            method, arguments = self._specs[name]
            call = f"self.{method}({', '.join(['state[index]', *map(str, arguments)])})"
            groups[name in self._origins, call].append(name)
        writer = SourceWriter()
        with writer.open_block("def __getstate__(self) -> List[Tensor]"):
            writer.write_line(f"return [{', '.join(f'self.unpack(self.{name})' for name in saved_names)}]")
        with writer.open_block("def __setstate__(self, state: List[Tensor]) -> None"):
            writer.write_lines(["self.training = False", f"self.precision = {quote(self._precision_name)}"])
            # A loop for each packing, because the executor would inline a call for each weight.
            for (is_derived, call), names in groups.items():
                sources = [indices[self._origins.get(name, name)] for name in names]
                with writer.open_block(f"for index in {sources}"):
                    # The assignment frees the unpacked weight before the next one is packed.
                    writer.write_line(f"state.append({call})" if is_derived else f"state[index] = {call}")
                if is_derived:
                    indices |= {name: index for index, name in enumerate(names, len(indices))}
            writer.write_lines(f"self.{name} = state[{index}]" for name, index in indices.items())
        self._submodule.define(to_native_string(writer.to_source()))
