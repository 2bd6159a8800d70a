"""The ordered list of passes, and the driver that runs it on a frozen copy of a model.

To add a rewrite, write a function of `(graph, context)` that returns its rewrite count, and list it in
`STAGES`. It must return a positive count or call `context.invalidate_aliases` if it modifies the graph.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

from bridge.core.ir.peephole_guards import guard_convolution_ranks
from bridge.core.objects.module import Module
from bridge.errors import BridgeValueError
from bridge.optimizer.context import PassContext
from bridge.optimizer.graph import Graph, get_method_graphs
from bridge.optimizer.onednn import attention, convolution, cpu_target, gru, linear, lowering, lstm
from bridge.optimizer.onednn.layer_guards import insert_layer_guards
from bridge.optimizer.onednn.weight_packing import get_packed_precision
from bridge.optimizer.passes import activations, decomposition, freezing, peephole, type_promotion
from bridge.optimizer.passes.constant_copies import copy_mutated_constants
from bridge.optimizer.passes.source_padding import add_source_padding
from bridge.optimizer.passes.training_mode import TrainingFlags
from bridge.runtime import allocator
from bridge.runtime.threads import guarded
from bridge.schema.optimization_report import OptimizationReport, PassReport, SkippedItem, Target
from bridge.schema.precisions import Precision, get_precision

_logger = logging.getLogger(__name__)
_FREEZE = "freeze"


class Pass(NamedTuple):
    """A rewrite of one method's graph. `run` returns the rewrite count."""

    name: str
    run: Callable[[Graph, PassContext], int]
    match: Callable[[Graph, PassContext], object] | None = None
    """A search that precedes all rewrites of the stage, because their branches would hide the data flow.
    `run` gets its result from `context.get_cached`."""


class Stage(NamedTuple):
    """Passes that run in order on each method, before the next stage starts on any method."""

    passes: tuple[Pass, ...]
    get_skip_reason: Callable[[PassContext], str | None] = lambda context: None
    initialize: Callable[[PassContext], None] = lambda context: None
    finalize: Callable[[PassContext], None] = lambda context: None


STAGES = (
    Stage(
        (
            Pass("decompose_transformers", decomposition.decompose_transformers),
            Pass("decompose_grus", gru.decompose_grus),
            Pass("remove_no_ops", peephole.remove_no_ops),
            Pass("fuse_activations", activations.fuse_activations),
            Pass("remove_dead_arithmetic", activations.remove_dead_arithmetic),
            Pass("hoist_activations", activations.hoist_activations),
            Pass("clamp_in_place", peephole.clamp_in_place),
            Pass("pool_before_relu", peephole.pool_before_relu),
        )
    ),
    Stage(
        (
            Pass("rewrite_attention", attention.rewrite_attention),
            Pass("lower_lstms", lstm.lower_lstms, lstm.find_lstms),
            Pass("lower_convolutions", convolution.lower_convolutions, convolution.find_convolutions),
            Pass("lower_linear_layers", linear.lower_linear_layers, linear.find_linear_layers),
            Pass("eliminate_casts", lowering.eliminate_casts),
        ),
        get_skip_reason=lambda context: None if cpu_target.has_onednn() else "libtorch has no oneDNN",
        initialize=lowering.measure_model,
        finalize=lowering.define_serialization,
    ),
    Stage((Pass("make_batches_contiguous", peephole.make_batches_contiguous),)),
)


@guarded
def optimize_module(module: Module, precision_name: str = "float32") -> Module:
    """Return a copy of `module` that is optimized for inference in `precision_name`, with its report."""
    precision = get_precision(precision_name)
    cpu_target.check_precision(precision)
    packed_precision = get_packed_precision(module.raw)
    if packed_precision not in (None, precision.name):
        raise BridgeValueError(
            f"cannot optimize for precision {precision.name!r}: the model is already optimized, in "
            f"{packed_precision}; optimize the original model instead"
        )
    target = cpu_target.detect_target()
    _logger.info("optimizing for %s on %s", precision.name, target)
    result = freezing.copy_module(module)
    if packed_precision:
        reports = [_build_unfrozen_report(f"already optimized in {packed_precision}")]
    else:
        try:
            result, reports = _run_pipeline(result, target, precision)
        except freezing.FreezeError as error:
            _logger.warning("optimize() returns an unoptimized copy: cannot freeze the model: %s", error)
            reports = [_build_unfrozen_report(str(error))]
    for report in reports:
        _logger.info("%s", report)
    result._optimization_report = OptimizationReport(precision.name, target, tuple(reports))
    allocator.return_freed_pages()
    allocator.return_pages_after(module.raw)
    return result


def _build_unfrozen_report(reason: str) -> PassReport:
    return PassReport(_FREEZE, skipped=(SkippedItem("model", reason),))


def _run_pipeline(module: Module, target: Target, precision: Precision) -> tuple[Module, list[PassReport]]:
    """Freeze and rewrite `module`, and close it. If `FreezeError` is raised, `module` remains usable."""
    training_flags = TrainingFlags(module)
    type_promotion.convert_scalar_operands(module)
    context = PassContext(freezing.freeze_module(module), target, precision)
    context.statistics[_FREEZE].rewrite_count = 1
    graphs = list(context.graphs.values())
    copy_mutated_constants(get_method_graphs(module), graphs)
    # Without this second reference, each weight is freed as soon as it is packed.
    module.close()
    for graph in graphs:
        for constant in graph.list_nodes("prim::Constant"):
            graph.hoist_constant(constant)
        type_promotion.preserve_tensor_operands(graph)
    try:
        for stage in STAGES:
            _run_stage(stage, context)
        insert_layer_guards(context)
    finally:
        context.clear_caches()
    for graph in graphs:
        guard_convolution_ranks(graph)
    training_flags.restore(context.module)
    add_source_padding(context.module, graphs)
    return context.module, [statistics.to_report(name) for name, statistics in context.statistics.items()]


def _run_stage(stage: Stage, context: PassContext) -> None:
    # The first access to a pass's statistics determines its position in the report.
    all_statistics = [context.statistics[graph_pass.name] for graph_pass in stage.passes]
    if reason := stage.get_skip_reason(context):
        for statistics in all_statistics:
            statistics.skipped["model", reason] = 1
        return
    stage.initialize(context)
    for method_name, graph in context.graphs.items():
        for graph_pass in stage.passes:
            if graph_pass.match:
                with context.enter_pass(graph_pass.name, method_name):
                    context.get_cached(graph_pass.match, graph)
        for graph_pass in stage.passes:
            _logger.debug("running %s on %s", graph_pass.name, method_name)
            with context.enter_pass(graph_pass.name, method_name) as statistics:
                if rewrite_count := graph_pass.run(graph, context):
                    statistics.rewrite_count += rewrite_count
                    context.invalidate_aliases(graph)
    stage.finalize(context)
