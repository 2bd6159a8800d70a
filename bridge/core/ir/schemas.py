"""The inputs that an operator writes or aliases: its schema's annotations, plus what schemas omit."""

from typing import NamedTuple

from bridge.core.base.native_calls import find_overloads
from bridge.core.ir.graph import Node
from bridge.runtime.classes import Native
from bridge.runtime.strings import read_text, read_vector


def _qualify_names(namespace: str, names: str) -> frozenset[str]:
    return frozenset(f"{namespace}::{name}" for name in names.split())


_BUILTIN_NAMESPACES = frozenset({"aten", "prim", "mkldnn", "mkl", "onednn", "quantized", "_quantized"})
# These run code, or write tensors, that their inputs do not identify.
_OPAQUE = _qualify_names("prim", "PythonOp rpc_async rpc_remote rpc_sync awaitable_wait") | {"aten::backward"}
# A schema without alias annotations proves nothing: dropout, einsum, type_as and dequantize have none and may
# return their input. Only the operators listed here are known to allocate their output tensors.
ALLOCATING = (
    _qualify_names(
        "aten",
        """conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution _convolution
        _convolution_mode linear bilinear addmm addmv addbmm baddbmm mm bmm mv matmul outer embedding
        embedding_bag batch_norm native_batch_norm _native_batch_norm_legit_no_training instance_norm
        layer_norm native_layer_norm group_norm native_group_norm rms_norm _weight_norm lstm gru rnn_tanh
        rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell mkldnn_rnn_layer scaled_dot_product_attention
        _scaled_dot_product_flash_attention_for_cpu _native_multi_head_attention
        _transformer_encoder_layer_fwd softmax _softmax log_softmax _log_softmax add sub rsub mul div
        true_divide floor_divide remainder fmod addcmul addcdiv lerp pow square neg abs reciprocal exp log
        log1p sqrt rsqrt sin cos erf clamp clamp_min clamp_max maximum minimum masked_fill where relu relu6
        prelu hardtanh leaky_relu gelu silu sigmoid tanh hardswish hardsigmoid elu mish softplus glu cat
        stack clone _to_copy repeat gather index_select tril triu cumsum mean sum var std norm
        linalg_vector_norm argmax argmin topk max_pool1d max_pool2d max_pool3d max_pool2d_with_indices
        avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
        upsample_nearest2d upsample_bilinear2d constant_pad_nd zeros_like ones_like full_like empty_like
        rand_like randn_like new_zeros new_ones new_full new_empty eq ne lt le gt ge __and__ __or__
        bitwise_and bitwise_or bitwise_not logical_and logical_or logical_not""",
    )
    | _qualify_names("mkldnn", "_convolution_pointwise _convolution_transpose_pointwise _linear_pointwise")
    | _qualify_names(
        "quantized",
        """conv1d conv2d conv3d conv1d_relu conv2d_relu conv3d_relu linear linear_relu linear_dynamic
        linear_relu_dynamic add add_relu mul cat""",
    )
)
# Their other tensor inputs give only a dtype, a shape or indices.
_ALIASING_FIRST_INPUT = _qualify_names("aten", "type_as index")
# They return a new list or dict with the elements of their inputs.
_SHALLOW_COPYING = _qualify_names("aten", "add mul slice list copy keys values items sorted dict")
# They make one input an alias of another, so a later write to either changes both.
_REBINDING = _qualify_names("aten", "set_ set_data")
_RUNNING_STATISTICS = ("running_mean", "running_var")
_STATISTICS_FLAGS = ("training", "use_input_stats")
_READ_ONLY_STATISTICS_SUFFIXES = ("_no_training", "_no_update", "_functional", "_backward")


class OperatorEffects(NamedTuple):
    """The writes and aliasing of one operator overload. Inputs are identified by index."""

    written: tuple[int, ...]
    write_condition: int | None
    """A bool input. If it is false, the operator writes nothing."""
    aliased: tuple[int, ...] | None
    """The inputs that output tensors may alias, or None for all of them."""
    is_kernel: bool
    """A dispatcher kernel writes the tensors in a list, whereas an interpreter operator writes the list."""
    copies_containers: bool


# By the address of the schema. Built-in operators are never deregistered.
_effects_by_schema: dict[int, OperatorEffects] = {}


def get_operator_effects(node: Node) -> OperatorEffects | None:
    """Return the effects of `node`, or None if they are unknown, as for a custom operator."""
    kind = node.kind
    if kind.partition("::")[0] not in _BUILTIN_NAMESPACES or kind in _OPAQUE:
        return None
    schema = node.raw.maybeSchema()
    if schema is None or node.raw.hasAttributeS("Subgraph") or node.blocks:
        return None
    address = int(schema.address())
    if address not in _effects_by_schema:
        _effects_by_schema[address] = _read_effects(node, schema)
    return _effects_by_schema[address]


def is_written_parameter(operator: str, overload: str, parameter: str) -> bool:
    """Return whether the registered schema of `operator.overload` declares a write to `parameter`."""
    return any(
        (info := argument.alias_info()) is not None and info.isWrite()
        for schema in (candidate.schema() for candidate in find_overloads(operator))
        if read_text(schema.overload_name()) == overload
        for argument in read_vector(schema.arguments())
        if read_text(argument.name()) == parameter
    )


def _read_effects(node: Node, schema: Native) -> OperatorEffects:
    kind, arguments = node.kind, read_vector(schema.arguments())
    names = [read_text(argument.name()) for argument in arguments]
    annotations = {
        index: info for index, argument in enumerate(arguments) if (info := argument.alias_info()) is not None
    }
    written = {index for index, info in annotations.items() if info.isWrite()}
    write_condition = None
    if kind in _REBINDING:
        written = set(range(len(names)))
    elif kind != node.pure_kind:
        # `_no_grad_embedding_renorm_`, which implements `max_norm`, declares no write.
        written = written or {0}
    elif not kind.endswith(_READ_ONLY_STATISTICS_SUFFIXES):
        statistics = {index for index, name in enumerate(names) if name in _RUNNING_STATISTICS}
        if statistics and written <= statistics:
            write_condition = next((names.index(flag) for flag in _STATISTICS_FLAGS if flag in names), None)
        written |= statistics

    is_kernel = bool(node.raw.getOperator().isC10Op())
    results = read_vector(schema.returns())
    aliased: tuple[int, ...] | None = None
    if kind in _ALIASING_FIRST_INPUT:
        aliased = tuple({0, *annotations})
    elif is_kernel and (kind in ALLOCATING or all(result.alias_info() is not None for result in results)):
        aliased = tuple(annotations)
    return OperatorEffects(
        tuple(written), write_condition, aliased, is_kernel, is_kernel or kind in _SHALLOW_COPYING
    )
