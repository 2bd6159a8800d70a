"""Constructors of high-level facades, for the lower layers that return them.

A codec returns a `Tensor`, which is itself built on the codecs. `bridge.core` populates the registry on
first use.

This module is outside that package because a package must not import its own submodules as it initializes:
another thread that is importing one of them would deadlock with it.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bridge.runtime.classes import Native


class FacadeRegistry:
    tensor_class: type
    wrap_tensor: Callable[[Native], Any]
    """Takes an owned Java Tensor."""
    wrap_object: Callable[[Native], Any]
    """Takes an IValue that holds an object or a module."""
    wrap_payload: Callable[[Native], Any]
    """Takes an IValue that holds a future, generator or other value with no Python equivalent."""
    view_classes: Mapping[str, Any]
    """Keyed by the tag of the container IValue."""
    type_wrappers: Mapping[str, Callable[[Native], Any]]
    """Keyed by the TypeKind of a named type. Each takes an owned TypePtr."""
    create_ivalue: Callable[..., Any]
    create_enum_type: Callable[..., Any]

    def __init__(self) -> None:
        self.populate: Callable[[FacadeRegistry], None] = lambda registry: None

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            self.populate(self)
            return object.__getattribute__(self, name)


facades = FacadeRegistry()


def is_tensor_class(cls: type) -> bool:
    return issubclass(cls, facades.tensor_class)
