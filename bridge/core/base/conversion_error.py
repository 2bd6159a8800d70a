"""The internal error for a value that does not match its type."""

import reprlib

import numpy as np

from bridge.core.base.facade import Facade
from bridge.errors import BridgeError, BridgeTypeError


class ConversionError(Exception):
    """A type mismatch. As it propagates, each container prepends its subscript to `path`."""

    def __init__(self, reason: str, error: type[BridgeError] = BridgeTypeError) -> None:
        self.reason, self.error, self.path = reason, error, ""

    def prepend_path(self, segment: str) -> ConversionError:
        """Prepend `segment`, such as "[0]" or ".field", to `path`, and return this error."""
        self.path = segment + self.path
        return self

    def to_bridge_error(self, location: str) -> BridgeError:
        """Return the public error. `location` names the outermost value, such as "f() argument 'x'"."""
        path = self.path if len(self.path) <= 200 else f"{self.path[:100]}...{self.path[-100:]}"
        return self.error(f"{location}{path}: {self.reason}")


def describe_value(value: object) -> str:
    """Return the type and an abbreviated repr of `value`, for an error message."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype} array of shape {value.shape}"
    if value is None or isinstance(value, Facade):
        return repr(value)
    if isinstance(value, int) and value.bit_length() > 128:
        return f"int of {value.bit_length()} bits"
    return f"{type(value).__name__} {reprlib.repr(value)}"
