"""3 x 3 convolutions by Winograd's method, which needs a third or a quarter of the multiplications.

An image is split into overlapping tiles. Each is transformed, multiplied by transformed weights, and
transformed back. Both transforms are weighted sums of pixels, which `embedding_bag` computes from a plan of
indices and factors. The products between them are one convolution, with a group for each position in a tile.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bridge.core.values.tensor import Tensor
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Block, Graph, Value
from bridge.optimizer.onednn.cpu_target import has_avx512
from bridge.optimizer.onednn.lowering import Layer
from bridge.optimizer.onednn.weight_packing import GROUPED_PRODUCT_OPTIONS, PackedWeights, PackingSpec
from bridge.optimizer.passes.guarded_replacement import replace_guarded
from bridge.optimizer.templates import (
    CHANNELS_LAST,
    INT32,
    evaluate_template,
    format_dense_check,
    inline_template,
    inline_unpacked,
)

# The interpolation points for each output tile size, chosen for a low rounding error.
_POINTS = {4: (0, 0.625, -0.625, 1.5, -1.5), 3: (0, 0.75, -0.75, 2)}
# The transformed weights are three or four times as large, so above these sizes the reads cancel the gain.
_MAX_CHANNEL_PAIRS = {4: 128 * 128, 3: 256 * 256}
# A pixel's rounding error spreads over its tile, as NaN would. So the direct kernel handles an image in which
# the ratio of the pixels' norms reaches this limit. In trained ResNets the ratio is at most 12.
_MAX_DYNAMIC_RANGE = 64
# With weights below this, and pixels whose squares are finite, nothing overflows.
_MAX_WEIGHT = 1e9
_TILES_PER_THREAD = 256
# A plan takes 450 bytes for each pixel of one image.
_MAX_PIXELS = 2**20
# For each chunk: its first pixel, and the indices, offsets and factors of the input and output transforms.
_PLAN_TYPE = "List[Tuple[int, Tuple[Tensor, Tensor, Tensor], Tuple[Tensor, Tensor, Tensor]]]"


class _Overhead(NamedTuple):
    """The added costs of the method on AVX2 or AVX-512, in equivalent multiplications."""

    weight: int = 36
    """Reading one weight from memory."""
    element: int = 128
    """Transforming one input or output element."""
    concatenation: int = 64
    """Copying one output element, if there are several chunks."""
    layer: int = 2**22
    """The idle time of one thread while the added operators are dispatched."""
    plan: int = 3 * 2**22
    """The idle time of one thread while a plan is built."""
    planned_pixel: int = 12_000


_OVERHEAD = _Overhead()


@dataclass(frozen=True)
class _Transforms:
    """The matrices for one axis: `output @ ((weight @ w) * (image @ x))` correlates `x` with `w`."""

    image: NDArray[np.float64]
    weight: NDArray[np.float64]
    output: NDArray[np.float64]


@cache
def _build_transforms(tile_size: int) -> _Transforms:
    points = np.array(_POINTS[tile_size], np.float64)

    def build_vandermonde(column_count: int) -> NDArray[np.float64]:
        # The last row is for the point at infinity.
        return np.vstack([np.vander(points, column_count, increasing=True), np.eye(column_count)[-1]])

    # With this scale the image's factors are short binary fractions, which float32 represents exactly.
    scale = np.append((points[:, None] - points + np.eye(len(points))).prod(axis=1), 1)[:, None]
    image = (np.linalg.inv(build_vandermonde(tile_size + 2)).T * scale).round(12)
    return _Transforms(image, build_vandermonde(3) / scale, build_vandermonde(tile_size).T)


@dataclass(frozen=True)
class _Tiling:
    size: int
    """The height and width of an output tile."""
    padding: tuple[int, ...]

    @property
    def position_count(self) -> int:
        """The number of elements in a transformed tile."""
        return (self.size + 2) ** 2

    @property
    def input_term_count(self) -> int:
        """The number of terms in all sums that transform one input tile."""
        return int(np.count_nonzero(_build_transforms(self.size).image)) ** 2

    @property
    def output_term_count(self) -> int:
        """The number of terms in the sum for one output pixel."""
        return (self.size + 1) ** 2

    def build_tile_plan(self) -> dict[str, NDArray[np.generic]]:
        """Return the indices and factors for a single tile, by their names in the template of the plan."""
        size, transforms = self.size, _build_transforms(self.size)
        transform_2d = np.kron(transforms.image, transforms.image)
        position, pixel = transform_2d.nonzero()
        row, column = divmod(pixel, size + 2)
        # The first position contributes only to the first pixel, and the last only to the last.
        used = np.arange(size + 1) + (np.arange(size) == size - 1)[:, None]
        output = np.take_along_axis(transforms.output, used, axis=1)
        indices = {
            "row_offsets": row - self.padding[0],
            "column_offsets": column - self.padding[1],
            "starts": np.searchsorted(position, range(self.position_count)),
            "positions": (used[:, None, :, None] * (size + 2) + used[:, None]).reshape(size, 1, -1),
        }
        factors = {
            "factors_in": transform_2d[position, pixel],
            "factors_out": (output[:, None, :, None] * output[:, None]).reshape(size, 1, -1),
        }
        return {name: array.astype(np.int32) for name, array in indices.items()} | {
            name: array.astype(np.float32) for name, array in factors.items()
        }


class Winograd:
    """The Winograd fast paths for `layers` in `graph`. Layers with equal image sizes share a plan."""

    def __init__(self, graph: Graph, context: PassContext, layers: list[Layer]) -> None:
        # Layers with equal output channel counts usually have equal image sizes.
        self._layer_counts = Counter(layer.shape[0] for layer in layers)
        self._graph = graph
        self._context = context
        self._tile_plans: dict[_Tiling, dict[str, Value]] = {}
        self._latest_plans: dict[tuple[_Tiling, Block], list[Value]] = {}

    def add_fast_path(
        self, layer: Layer, padding: list[int], weight: Tensor, packed_name: str, x: Value, y: Value
    ) -> bool:
        """Add a fast path before the direct kernel of `layer`, and return whether that was possible.

        The direct kernel computes `y` from `x`, with the folded `weight` packed as `packed_name`.
        """
        graph, context, (out_channels, in_channels, *_) = self._graph, self._context, layer.shape
        tiling = _Tiling(get_tile_size(layer), tuple(padding))
        constants = [weight] if layer.bias is None else [weight, layer.bias]
        is_bounded = f"return bool(x.abs().max() < {_MAX_WEIGHT})"
        if not all(evaluate_template(is_bounded, x=constant) for constant in constants):
            context.record_skip(layer.nodes[0], f"a weight or bias is not below {_MAX_WEIGHT:g} in magnitude")
            return False
        transforms, weights = _build_transforms(tiling.size), context.get_cached(PackedWeights)
        # Only with AVX-512 is one packing optimal for every image size.
        spec = PackingSpec("for_tiles", (transforms.weight.tolist(), has_avx512(context.target)))
        tiled_name = weights.add_derived(packed_name, spec, weight)
        bias = graph.add_constant(_transform_bias(layer.bias, transforms))
        guard = _format_guard(
            tiling, in_channels, out_channels, self._layer_counts[out_channels], context.target.threads
        )
        with graph.insert_before(y.node):
            is_profitable = inline_template(graph, guard, x=x)
            plan = self._insert_plan(tiling, y.node.block, x, is_profitable)
        replace_guarded(
            graph,
            [y.node],
            guard=is_profitable,
            body=_format_convolution(tiling, in_channels, out_channels, layer.post_op.expression),
            inputs={"x": x, "plan": plan},
            create_operands=lambda: {"weight": weights.insert_read(graph, tiled_name), "bias": bias},
        )
        return True

    def _insert_plan(self, tiling: _Tiling, block: Block, x: Value, is_profitable: Value) -> Value:
        """Insert code that builds the plan for `x`, or reuses the latest in `block` if its size matches."""
        graph = self._graph
        if tiling not in self._tile_plans:
            self._tile_plans[tiling] = {
                name: graph.add_constant(array) for name, array in tiling.build_tile_plan().items()
            }
        planned_size, plan = self._latest_plans.get((tiling, block)) or inline_unpacked(
            graph, f"return annotate(List[int], []), annotate({_PLAN_TYPE}, [])", x=x
        )
        self._latest_plans[tiling, block] = inline_unpacked(
            graph,
            _format_plan(tiling, self._context.target.threads),
            x=x,
            is_profitable=is_profitable,
            planned_size=planned_size,
            plan=plan,
            **self._tile_plans[tiling],
        )
        return self._latest_plans[tiling, block][1]


def get_tile_size(layer: Layer) -> int:
    """Return the output tile size for the 3 x 3 `layer`, or 0 if it has too few or too many channels."""
    out_channels, in_channels, *_ = layer.shape
    pair_count = in_channels * out_channels
    if 4 * pair_count < _OVERHEAD.element * (in_channels + out_channels):
        return 0
    return next((size for size, limit in _MAX_CHANNEL_PAIRS.items() if pair_count <= limit), 0)


def _transform_bias(bias: Tensor | None, transforms: _Transforms) -> Tensor | None:
    """Return the offsets for each tile position that the output transform maps to `bias` at every pixel."""
    if bias is None:
        return None
    factors = np.linalg.pinv(transforms.output).sum(axis=1)
    transformed: Tensor = evaluate_template(
        "return (factors * bias).float().flatten()", factors=np.kron(factors, factors)[:, None], bias=bias
    )
    return transformed


def _format_sizes(tiling: _Tiling) -> str:
    size, (row_padding, column_padding) = tiling.size, tiling.padding
    return f"""batch, _, height, width = x.size()
        out_height, out_width = height + {2 * row_padding - 2}, width + {2 * column_padding - 2}
        tile_rows, tile_columns = (out_height + {size - 1}) // {size}, (out_width + {size - 1}) // {size}"""


def _format_guard(
    tiling: _Tiling, in_channels: int, out_channels: int, layers_per_plan: int, thread_count: int
) -> str:
    """Return a template that tests whether the method is both faster and accurate for `x`."""
    pair_count = in_channels * out_channels
    saving_per_pixel = 9 * pair_count - _OVERHEAD.element * (in_channels + out_channels)
    saving_per_pixel -= _OVERHEAD.planned_pixel // layers_per_plan
    cost_per_tile = tiling.position_count * pair_count
    fixed_cost = thread_count * (_OVERHEAD.layer + _OVERHEAD.plan // layers_per_plan)
    fixed_cost += _OVERHEAD.weight * (tiling.position_count - 9) * pair_count
    return f"""
    accepted = False
    if x.dim() == 4 and {format_dense_check("x")}:
        {_format_sizes(tiling)}
        saving = {saving_per_pixel} * out_height * out_width - {cost_per_tile} * tile_rows * tile_columns
        if batch * tile_rows * tile_columns > {_TILES_PER_THREAD * thread_count}:
            saving -= {_OVERHEAD.concatenation * out_channels} * out_height * out_width
        accepted = ((batch * saving > {fixed_cost}) & (min([out_height, height, width]) > 0)
                    & (x.size(1) == {in_channels}))
        accepted &= max(height * width, out_height * out_width) <= {_MAX_PIXELS}
    if accepted:
        min_norm, max_norm = torch.aminmax(torch.linalg_vector_norm(x, 2, [1]))
        accepted = float(max_norm) / {_MAX_DYNAMIC_RANGE} < float(min_norm)
    return accepted
    """


def _format_plan(tiling: _Tiling, thread_count: int) -> str:
    """Return a template that plans cache-sized chunks: several images, or some tile rows of one image."""
    size, position_count, dtype = tiling.size, tiling.position_count, f"dtype={INT32}"
    terms_in, terms_out = tiling.input_term_count, tiling.output_term_count
    crop = f"view([images, tile_rows * {size}, -1])[:, :out_height, : out_width * {terms_out}].flatten()"

    def format_term_offset(row: str) -> str:
        return f"({row} // tile_rows * out_height + {row} % tile_rows * {size}) * out_width * {terms_out}"

    return f"""
    if is_profitable and planned_size != [x.size(0), x.size(2), x.size(3)]:
        {_format_sizes(tiling)}
        planned_size = [batch, height, width]
        max_rows = max(1, {_TILES_PER_THREAD * thread_count} // tile_columns)
        images = torch.ceil(batch / torch.ceil(batch / max(1, max_rows // tile_rows)))
        rows = images * torch.ceil(tile_rows / torch.ceil(tile_rows / max_rows))

        tiles = torch.arange(images * tile_rows * tile_columns, {dtype}).view([-1, 1, tile_columns, 1])
        ys = torch.arange(0, tile_rows * {size}, {size}, {dtype}).view([-1, 1, 1]) + row_offsets
        xs = torch.arange(0, tile_columns * {size}, {size}, {dtype}).view([-1, 1]) + column_offsets
        first_rows = torch.arange(0, images * height, height, {dtype}).view([-1, 1, 1, 1])
        # A padding pixel is the nearest image pixel with a factor of zero.
        clamped_ys, clamped_xs = ys.clamp(0, height - 1), xs.clamp(0, width - 1)
        indices_in = ((first_rows + clamped_ys) * width + clamped_xs).flatten()
        in_bounds = (ys == clamped_ys).float().expand([images, -1, -1, -1])
        factors_in = (factors_in * (xs == clamped_xs) * in_bounds).flatten()
        starts_in = torch.add(starts, tiles, alpha={terms_in}).flatten()

        uncropped = torch.add(positions, tiles % (rows * tile_columns), alpha={position_count})
        indices_out = uncropped.{crop}
        factors_out = factors_out.expand_as(uncropped).contiguous().{crop}
        starts_out = torch.arange(0, indices_out.numel(), {terms_out}, {dtype})

        plan = annotate({_PLAN_TYPE}, [])
        for image in range(0, batch, images):
            row_count = min(images, batch - image) * tile_rows
            for row in range(0, row_count, rows):
                next_row = min(row + rows, row_count)
                a, b = row * tile_columns * {terms_in}, next_row * tile_columns * {terms_in}
                sums_in = (
                    indices_in[a:b], starts_in[: (b - a) // {terms_in} * {position_count}], factors_in[a:b])
                a, b = {format_term_offset("row")}, {format_term_offset("next_row")}
                sums_out = indices_out[a:b], starts_out[: (b - a) // {terms_out}], factors_out[a:b]
                plan.append((image * height * width, sums_in, sums_out))
    return planned_size, plan
    """


def _format_convolution(tiling: _Tiling, in_channels: int, out_channels: int, activation: str) -> str:
    """Return a template that convolves `x` by `plan`, and applies `activation`, an expression of `y`."""

    def format_sums(table: str, terms: str) -> str:
        return f"torch.embedding_bag({table}, {terms}[0], {terms}[1], False, 0, False, {terms}[2])[0]"

    def format_table(image: str, channels: int) -> str:
        size = f"[{image}.numel() // {channels}, {channels}]"
        return f"{image}.contiguous(memory_format={CHANNELS_LAST}).as_strided({size}, [{channels}, 1])"

    def format_image(table: str, batch: str, channels: int, height: str, width: str) -> str:
        strides = f"[{height} * {width} * {channels}, 1, {width} * {channels}, {channels}]"
        return f"{table}.as_strided([{batch}, {channels}, {height}, {width}], {strides})"

    position_count = tiling.position_count
    return f"""
        {_format_sizes(tiling)}
        pixels = {format_table("x", in_channels)}
        chunks: List[Tensor] = []
        for first, sums_in, sums_out in plan:
            tiles = {format_sums("pixels[first:] if first > 0 else pixels", "sums_in")}
            count = tiles.size(0) // {position_count}
            tiles = {format_image("tiles", "1", position_count * in_channels, "1", "count")}
            tiles = ops.mkldnn._convolution_pointwise(
                tiles, weight, bias, {GROUPED_PRODUCT_OPTIONS}, {position_count}, "none", [], "")
            chunks.append({format_sums(format_table("tiles", out_channels), "sums_out")})
        y = chunks[0] if len(chunks) == 1 else torch.cat(chunks)
        return {format_image(activation, "batch", out_channels, "out_height", "out_width")}
    """
