"""Seeded random type shapes, values of any size for them, and every round trip that a value can make."""

import copy
import pickle
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from random import Random
from typing import Any

import numpy as np

import bridge

# The items of the long container repeat with this period, so linear work is exactly linear in its multiples.
ITEM_PERIOD = 10
_LEAF_GENERATORS: dict[str, Callable[[Random], object]] = {
    "int": lambda random: random.randrange(-(2**63), 2**63),
    "float": lambda random: random.uniform(-1, 1),
    "bool": lambda random: random.random() < 0.5,
    "str": lambda random: random.choice(["", "token", "größe"]),
    "Tensor": lambda random: np.arange(random.randrange(3), dtype=np.float32),
}
_COLLECTIONS = ("List", "Dict")
_CONTAINERS = (*_COLLECTIONS, "Tuple", "NamedTuple")
ALL_KINDS = (*_CONTAINERS, "Optional", "Union", "Any")
# The converter marshals these in a number of JNI calls that is independent of their length.
COLUMNAR_KINDS = ("List", "Dict", "Tuple", "Optional")


@dataclass(frozen=True)
class Shape:
    """A type. The parts of a Dict are its key and value; the part of an Any is the type of its values."""

    kind: str
    parts: tuple[Shape, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind}[{', '.join(map(str, self.parts))}]" if self.parts else self.kind

    @cached_property
    def declared_kinds(self) -> set[str]:
        return {self.kind}.union(*(part.declared_kinds for part in self.parts if self.kind != "Any"))

    @property
    def is_inferable(self) -> bool:
        if self.kind == "NamedTuple":
            return "Union" not in self.declared_kinds
        return all(part.is_inferable for part in self.parts)

    @cached_property
    def row_class(self) -> Any:
        return _get_row_class(len(self.parts))

    def to_type(self) -> bridge.Type:
        if self.kind == "Any" or not self.parts:
            return bridge.Type(self.kind)
        parts = [part.to_type() for part in self.parts]
        if self.kind == "NamedTuple":
            return bridge.NamedTupleType("Row", dict(zip(self.row_class._fields, parts, strict=True)))
        placeholders = ", ".join(["str", "int", "float"][: len(parts)])
        return bridge.Type(f"{self.kind}[{placeholders}]").with_parts(parts)

    def find_collections(self) -> Iterator[tuple[int, ...]]:
        """The path of each List and Dict, as indices into `parts`."""
        if self.kind in _COLLECTIONS:
            yield ()
        for index, part in enumerate(self.parts):
            yield from ((index, *path) for path in part.find_collections())


@dataclass(frozen=True)
class Case:
    """A shape, and the path of the one List or Dict in it whose length varies."""

    shape: Shape
    long_path: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.shape}, long at {list(self.long_path)}"

    def generate_value(self, length: int) -> object:
        return _generate_value(self.shape, Random(str(self)), self.long_path, length)


@cache
def _get_row_class(field_count: int) -> Any:
    return namedtuple("Row", [f"field{index}" for index in range(field_count)])


def generate_cases(count: int, kinds: Sequence[str] = ALL_KINDS, seed: int = 0) -> list[Case]:
    """`count` cases with at least two collections each. The outermost and the innermost are long in turn."""
    random = Random(seed)
    cases: list[Case] = []
    while len(cases) < count:
        shape = _generate_shape(random, random.choice(kinds), kinds, depth=random.randint(2, 4))
        if len(paths := sorted(shape.find_collections(), key=len)) > 1:
            cases += [Case(shape, paths[0]), Case(shape, paths[-1])]
    return cases[:count]


def _generate_shape(random: Random, kind: str, kinds: Sequence[str], depth: int) -> Shape:
    if kind in _LEAF_GENERATORS:
        return Shape(kind)
    # libtorch rejects Any in a named tuple, and a Union inside an Any may be inferred as Any.
    kinds = [item for item in kinds if (kind, item) not in (("NamedTuple", "Any"), ("Any", "Union"))]
    # libtorch flattens a choice of choices, so those would not be the generated type.
    nested = [item for item in kinds if kind in _CONTAINERS or item in _CONTAINERS] if depth > 1 else []
    candidates = [*_LEAF_GENERATORS, *nested, *nested]
    if kind == "Union":
        part_kinds = random.sample(list(dict.fromkeys(candidates)), random.randint(2, 3))
    else:
        part_kinds = random.choices(candidates, k=random.randint(1, 3) if "Tuple" in kind else 1)
    if kind == "Dict":
        part_kinds.insert(0, random.choice(["str", "int", "float"]))
    return Shape(kind, tuple(_generate_shape(random, item, kinds, depth - 1) for item in part_kinds))


def _generate_value(shape: Shape, random: Random, path: tuple[int, ...] | None, length: int) -> Any:
    """`path` leads to the collection that gets `length` items. The others are ragged, and some are empty."""

    def generate_part(index: int) -> Any:
        remaining_path = path[1:] if path and path[0] == index else None
        return _generate_value(shape.parts[index], random, remaining_path, length)

    match shape.kind:
        case "List" | "Dict":
            item = shape.parts[-1]
            if path == ():
                items = [_generate_value(item, Random(i % ITEM_PERIOD), None, 0) for i in range(length)]
            else:
                short_length = random.choice([0, 2, 8] if path else [0, 1, 2, 3])
                items = [_generate_value(item, random, None, 0) for _ in range(short_length)]
                items += [generate_part(path[0])] if path else []
            if shape.kind == "List":
                return items
            key_type: Any = {"str": str, "int": int, "float": float}[shape.parts[0].kind]
            return {key_type(index): value for index, value in enumerate(items)}
        case "Tuple":
            return tuple(map(generate_part, range(len(shape.parts))))
        case "NamedTuple":
            return shape.row_class._make(map(generate_part, range(len(shape.parts))))
        case "Optional" if not path and random.random() < 0.3:
            return None
        case "Optional" | "Union" | "Any":
            return generate_part(path[0] if path else random.randrange(len(shape.parts)))
    return _LEAF_GENERATORS[shape.kind](random)


def build_round_trips(shape: Shape) -> dict[str, Callable[[object], object]]:
    """Functions that pass a value of `shape` to libtorch and return what comes back, by name."""
    declared = shape.to_type()
    round_trips: dict[str, Callable[[object], object]] = {
        "typed IValue": lambda value: bridge.IValue(value, declared).to_python(),
        "views": lambda value: _read_views(bridge.IValue(value, declared).value),
        "deepcopy": lambda value: copy.deepcopy(bridge.IValue(value, declared)).to_python(),
        "pickle": lambda value: pickle.loads(pickle.dumps(bridge.IValue(value, declared))).to_python(),
    }
    if shape.is_inferable:
        round_trips["inferred IValue"] = lambda value: bridge.IValue(value).to_python()
        round_trips["Any argument"] = bridge.compile("def echo(value: Any): return value").echo
    # Compiled source cannot name a named tuple, and libtorch rejects Any in an attribute.
    if "NamedTuple" not in shape.declared_kinds:
        round_trips["argument"] = bridge.compile(f"def echo(value: {declared}): return value").echo
    if "Any" not in shape.declared_kinds:
        holder = bridge.ClassType("Holder")
        holder.add_attribute("value", declared)
        holder.define("def get_value(self):\n    return self.value")
        round_trips["attribute"] = lambda value: _reassign_attribute(holder(value))
    return round_trips


def _reassign_attribute(instance: bridge.Object) -> object:
    instance.attributes["value"] = instance.attributes["value"]
    return instance.get_value()


def _read_views(value: Any) -> object:
    if isinstance(value, bridge.Tensor):
        return value.numpy()
    if isinstance(value, Mapping):
        return {key: _read_views(item) for key, item in value.items()}
    if isinstance(value, bridge.TupleView):
        items = tuple(map(_read_views, value))
        return _get_row_class(len(items))._make(items) if value.fields else items
    return list(map(_read_views, value)) if isinstance(value, bridge.ListView) else value
