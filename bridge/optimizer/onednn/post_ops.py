"""Post-ops: the activations that a oneDNN kernel applies as it writes its output."""

from typing import NamedTuple

from bridge.optimizer.graph import Node


class PostOp(NamedTuple):
    arguments: str
    """The source of the kernel arguments that select it."""
    expression: str
    """An equivalent expression of `y`, which it may overwrite."""


NO_POST_OP = PostOp('"none", [], ""', "y")
# ReLU, hardtanh and hardsigmoid are omitted, because oneDNN's versions do not propagate NaN.
_ONEDNN_NAMES = {
    "aten::silu": "swish",
    "aten::sigmoid": "sigmoid",
    "aten::tanh": "tanh",
    "aten::hardswish": "hardswish",
}


def to_post_op(node: Node) -> PostOp | None:
    """Return the post-op that is equivalent to `node` for all input values, or None."""
    options = [value.constant for value in node.inputs[1:]]
    match node.pure_kind, options:
        case kind, [] if kind in _ONEDNN_NAMES:
            return PostOp(f'"{_ONEDNN_NAMES[kind]}", [], ""', f"torch.{kind.removeprefix('aten::')}_(y)")
        case "aten::gelu", ["none" | "tanh" as approximation]:
            return PostOp(f'"gelu", [], "{approximation}"', f'torch.gelu(y, approximate="{approximation}")')
        case "aten::leaky_relu", [float(slope)] if 1e-30 < slope < 1:
            arguments = f'"leaky_relu", annotate(List[Optional[number]], [{slope!r}]), ""'
            return PostOp(arguments, f"torch.leaky_relu_(y, {slope!r})")
    return None
