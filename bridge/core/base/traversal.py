"""Traversal of nested Python containers: mappings, lists and tuples.

Every other value is a leaf. So is a facade, even one that implements `Mapping`: its items are native.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from bridge.core.base.facade import Facade

_CONTAINER_TYPES = (list, tuple, Mapping)


def is_container(value: object) -> bool:
    """Return whether `value` is a mapping, list or tuple, and not a facade."""
    return isinstance(value, _CONTAINER_TYPES) and not isinstance(value, Facade)


def iter_children(container: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the (key, item) pairs of a mapping, or the (index, item) pairs of a list or tuple."""
    return iter(container.items()) if isinstance(container, Mapping) else enumerate(container)


def iter_leaves(value: Any) -> Iterator[object]:
    """Yield the leaves of `value`, in unspecified order. Cycles and any nesting depth are supported."""
    # `visited` references each container, so that its id is not reused.
    pending, visited = [value], {}
    while pending:
        value = pending.pop()
        if not is_container(value):
            yield value
        elif id(value) not in visited:
            visited[id(value)] = value
            pending += value.values() if isinstance(value, Mapping) else value


def has_leaf(value: Any, leaf_type: type) -> bool:
    """Return whether `value`, which must be acyclic, has a leaf that is an instance of `leaf_type`."""
    if not is_container(value):
        return isinstance(value, leaf_type)
    items = value.values() if isinstance(value, Mapping) else value
    # Testing each distinct item type avoids a Python call per item of a long flat list.
    if not any(issubclass(cls, (leaf_type, *_CONTAINER_TYPES)) for cls in set(map(type, items))):
        return False
    return any(has_leaf(item, leaf_type) for item in items)


def map_leaves(function: Callable[[Any], Any], value: Any, leaf_types: tuple[type, ...] = ()) -> Any:
    """Return a copy of `value`, which must be acyclic, with `function` applied to each leaf in order.

    The copy consists of built-in dicts, lists and tuples, so named tuples lose their field names.
    Containers that are instances of `leaf_types` are passed to `function` as leaves.
    """
    if not is_container(value) or isinstance(value, leaf_types):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_leaves(function, item, leaf_types) for key, item in value.items()}
    items = [map_leaves(function, item, leaf_types) for item in value]
    return items if isinstance(value, list) else tuple(items)
