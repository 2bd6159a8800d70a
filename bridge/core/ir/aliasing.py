"""A flow-insensitive may-alias graph, for finding the memory that a write can reach."""

import re
from enum import Flag, auto
from functools import lru_cache

_SCALAR_TYPES = frozenset({"int", "float", "bool", "str", "complex", "number", "NoneType", "Device"})
_IMMUTABLE_WRAPPERS = frozenset({"Tuple", "Optional", "Union"})


class Contents(Flag):
    """The kinds of mutable memory that a value of some type can be or contain."""

    TENSOR = auto()
    CONTAINER = auto()
    OBJECT = auto()


@lru_cache(maxsize=1024)
def classify_type(annotation: str) -> Contents:
    """Return the contents of the type `annotation`. A class, interface or `Any` can contain anything."""
    contents = Contents(0)
    for name in set(re.findall(r"[\w.]+", annotation)) - _SCALAR_TYPES - _IMMUTABLE_WRAPPERS:
        if name == "Tensor":
            contents |= Contents.TENSOR
        elif name in ("List", "Dict"):
            contents |= Contents.CONTAINER
        else:
            contents = ~Contents(0)
    return contents


class Variable:
    """Two vertices: `identity` is shared if the container itself is, and `reachable` if any part of it is."""

    __slots__ = ("contents", "identity", "reachable")

    def __init__(self, contents: Contents, vertex: int) -> None:
        self.contents, self.identity, self.reachable = contents, vertex, vertex + 1


class AliasGraph:
    def __init__(self) -> None:
        self._predecessors: list[list[int]] = []
        self.shared_vertices: list[int] = []
        self._written: set[int] = set()

    def create_variable(self, contents: Contents) -> Variable:
        self._predecessors += [], []
        return Variable(contents, len(self._predecessors) - 2)

    def mark_shared(self, variable: Variable) -> None:
        if variable.contents:
            self.shared_vertices += variable.identity, variable.reachable

    def mark_written(self, variable: Variable, *, deep: bool) -> None:
        """Record a write to `variable`: to any part of it if `deep`, otherwise to the container only."""
        self._written.add(variable.reachable if deep else variable.identity)

    def add_store(self, source: Variable, target: Variable) -> None:
        """Record that `target` may contain `source` or parts of it."""
        common = source.contents & target.contents
        if common:
            self._predecessors[target.reachable].append(source.reachable)
        if Contents.CONTAINER in common:
            # What is later stored in a container is visible through every reference to that container.
            self._predecessors[source.reachable].append(target.reachable)

    def add_assignment(self, source: Variable, target: Variable) -> None:
        """Record that `target` may be `source`."""
        self.add_store(source, target)
        if Contents.CONTAINER in source.contents & target.contents:
            self._predecessors[target.identity].append(source.identity)

    def add_load(self, source: Variable, target: Variable) -> None:
        """Record that `target` may be `source` or any part of it."""
        self.add_store(source, target)
        if Contents.CONTAINER in source.contents & target.contents:
            self._predecessors[target.identity].append(source.reachable)

    def find_written_vertices(self) -> set[int]:
        """Return the vertices whose memory a write may change: those with a path to a written vertex."""
        pending, visited = list(self._written), set(self._written)
        while pending:
            for predecessor in self._predecessors[pending.pop()]:
                if predecessor not in visited:
                    visited.add(predecessor)
                    pending.append(predecessor)
        return visited
