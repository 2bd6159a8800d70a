"""Whether a pass can change the strides of tensors, as to channels last, without an observable effect."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from bridge.optimizer.analysis.alias_analysis import OPAQUE, AliasAnalysis, may_contain_tensors
from bridge.optimizer.analysis.matching import NotRewritableError
from bridge.optimizer.graph import Graph, Node, Value, qualify_aten

# The views that fail for some strides, and their equivalents that copy instead.
RESHAPE_BY_VIEW = {
    "aten::view": "aten::reshape",
    "aten::_unsafe_view": "aten::reshape",
    "aten::view_as": "aten::reshape_as",
}
# Their results depend on the strides of their inputs.
_STRIDE_DEPENDENT = OPAQUE | qualify_aten(
    """as_strided as_strided_copy as_strided_scatter stride sym_stride storage_offset sym_storage_offset
    is_contiguous is_set_to resize resize_as set _reshape_alias"""
)
# The strides of their outputs are independent of those of their inputs.
_FIXED_OUTPUT_FORMAT = qualify_aten(
    "linear addmm mm layer_norm native_layer_norm softmax _softmax contiguous"
)
# The strides determine whether they return a view or a copy, which is observable if either is modified.
_VIEW_OR_COPY = qualify_aten("view view_as _unsafe_view reshape reshape_as flatten ravel contiguous to")
# All other public operators accept any strides. `group_norm` does too, but with a less accurate variance.
_CONTIGUOUS_ONLY = qualify_aten("view_as_complex group_norm native_group_norm")
_INTERNAL_WITH_ANY_STRIDES = qualify_aten(
    "_convolution _softmax _unsafe_view _to_copy _native_batch_norm_legit_no_training"
)
_CONCATENATIONS = qualify_aten("cat concat stack")
_LIST_READERS = _CONCATENATIONS | {"prim::ListUnpack", "aten::__getitem__", "aten::len"}
_STORES = {"prim::Return", "prim::SetAttr", "prim::Loop"}


class FormatChanges(NamedTuple):
    """The edits after which the strides of some tensors are unobservable."""

    contiguous_uses: set[tuple[Node, Value]]
    """Readers, each with an input that must be made contiguous."""
    views: set[Node]
    """The views that must become reshapes."""


def plan_format_changes(
    graph: Graph, aliases: AliasAnalysis, sources: Iterable[Value], contiguous_readers: Container[Node]
) -> FormatChanges:
    """Return the edits that allow `sources` to have any strides, or raise `NotRewritableError`.

    A tensor must be contiguous for `contiguous_readers`, and where it is returned or stored, because a Java
    caller reads its memory sequentially.
    """
    pending = list(sources)
    affected = set(pending)
    changes = FormatChanges(set(), set())
    while pending:
        value = pending.pop()
        for reader in value.readers:
            if _observes_strides(reader, aliases):
                raise _build_error(reader)
            if value.type != "Tensor":
                if reader.kind not in _LIST_READERS:
                    raise _build_error(reader)
            elif _requires_contiguous(reader) or reader in contiguous_readers:
                if reader != graph.block.end and not aliases.is_unmodified(value):
                    raise _build_error(reader)
                changes.contiguous_uses.add((reader, value))
                continue
            if reader.kind in RESHAPE_BY_VIEW:
                changes.views.add(reader)
            if reader.kind not in _FIXED_OUTPUT_FORMAT:
                reached = {output for output in reader.outputs if may_contain_tensors(output)} - affected
                affected |= reached
                pending += reached
    if any(reader != graph.block.end for reader, _ in changes.contiguous_uses):
        # An escaped tensor may be read back by code that relies on its original strides.
        for node in graph.list_nodes():
            if _observes_strides(node, aliases):
                raise _build_error(node)
        changes.views.update(graph.list_nodes(*RESHAPE_BY_VIEW))
    return changes


def copies_channels_last(node: Node) -> bool:
    """Return whether a channels-last input of `node` is likely to be copied to the contiguous format."""
    return _requires_contiguous(node) or node.kind in _VIEW_OR_COPY - {"aten::to"}


def _build_error(observer: Node) -> NotRewritableError:
    return NotRewritableError(f"{observer.kind} could observe a change of memory format in this method")


def _requires_contiguous(node: Node) -> bool:
    """Return whether a tensor escapes through `node`, or `node` is not known to accept any strides."""
    namespace, _, name = node.kind.partition("::")
    if node.kind in _STORES or node.kind in _CONTIGUOUS_ONLY or namespace not in ("aten", "prim"):
        return True
    if name.startswith("_") and not name.endswith("__") and node.kind not in _INTERNAL_WITH_ANY_STRIDES:
        return True
    if node.kind == "prim::ListConstruct":
        return any(user.kind not in _CONCATENATIONS for user in node.output.users)
    containers = node.outputs if namespace == "prim" else node.written
    return any(value.type != "Tensor" and may_contain_tensors(value) for value in containers)


def _observes_strides(node: Node, aliases: AliasAnalysis) -> bool:
    if node.kind in _VIEW_OR_COPY:
        return not aliases.is_unmodified(node.output)
    return node.pure_kind in _STRIDE_DEPENDENT
