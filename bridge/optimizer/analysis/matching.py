"""Preconditions that several patterns share. A matcher raises `NotRewritableError` if one does not hold."""

from bridge.core.values.tensor import Tensor
from bridge.optimizer.analysis.alias_analysis import AliasAnalysis
from bridge.optimizer.graph import Value


class NotRewritableError(Exception):
    """A node that a pass must skip. The message is the reason in the optimization report."""


def require_float_tensor(value: Value, parameter_name: str) -> Tensor:
    """Return the dense float32 constant `value`, which an error calls `parameter_name`."""
    if (tensor := value.float_tensor) is not None:
        return tensor
    if value.is_constant:
        raise NotRewritableError(f"{parameter_name} is not a dense, non-empty float32 tensor")
    if value.node.kind == "prim::GetAttr":
        raise NotRewritableError(f"{parameter_name} is an attribute that may be modified")
    raise NotRewritableError(f"{parameter_name} is not a constant")


def require_unmodified(value: Value, parameter_name: str, aliases: AliasAnalysis) -> None:
    """Check that no operator can write to `value`, which an error calls `parameter_name`."""
    if not aliases.is_unmodified(value):
        raise NotRewritableError(f"{parameter_name} may be modified in place")


def require_channel_vector(value: Value, parameter_name: str, channel_count: int) -> Tensor | None:
    """Return the constant `value`, which must be None or a float32 vector of `channel_count` elements."""
    if value.constant is None:
        return None
    vector = require_float_tensor(value, parameter_name)
    if tuple(vector.shape) != (channel_count,):
        raise NotRewritableError(
            f"{parameter_name} has shape {list(vector.shape)}, expected [{channel_count}]"
        )
    return vector
