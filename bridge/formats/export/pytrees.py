"""Nested inputs and outputs. The graph uses only their leaves, and a pytree defines their structure."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from bridge.formats import operators
from bridge.formats.export.expressions import (
    Expression,
    MethodWriter,
    NameGenerator,
    build_call,
    build_literal,
    build_typed_list,
    is_identifier,
    join_code,
)
from bridge.formats.export.program import Json, UntranslatableError

_TUPLES = ("builtins.tuple", "torch.Size")
_LISTS = ("builtins.list", "collections.deque", "torch.fx.immutable_collections.immutable_list")
# How libtorch orders the members of a union, so that `inspect` shows the same signature.
_UNION_ORDER = ("Tensor", "tuple", "list", "dict", "float", "complex", "int", "NoneType", "str", "bool")


class Pytree(NamedTuple):
    kind: str  # "leaf", "tuple", "record", "list" or "dict"
    type: str
    children: dict[Any, Pytree]
    element_type: str = ""

    def iterate_leaf_paths(self) -> Iterator[tuple[Any, ...]]:
        if self.kind == "leaf":
            yield ()
        for key, child in self.children.items():
            yield from ((key, *path) for path in child.iterate_leaf_paths())


class PytreeReader:
    """A pytree parser that accumulates the source of the required named tuples."""

    def __init__(self, tuple_fields: Json, class_names: NameGenerator) -> None:
        self._tuple_fields = tuple_fields
        self._class_names = class_names
        self._records: dict[tuple[str, str], str] = {}

    def render_source(self) -> str:
        return "".join(f"class {name}(NamedTuple):\n{body}" for (_, body), name in self._records.items())

    def read(self, spec: Json, leaf_types: Iterator[str]) -> Pytree:
        name = spec["type"]
        if name is None:
            return Pytree("leaf", next(leaf_types), {})
        children = [self.read(child, leaf_types) for child in spec["children_spec"]]
        kind, keys = self._parse_container(name, spec["context"], len(children))
        by_key = dict(zip(keys, children, strict=True))
        if kind == "record" and children:
            return self._build_record(spec["context"] if name == "collections.namedtuple" else name, by_key)
        if kind in ("tuple", "record"):
            return Pytree("tuple", f"Tuple[{', '.join(child.type for child in children) or '()'}]", by_key)
        element = _unify_types(children)
        if kind == "list":
            return Pytree(kind, f"List[{element}]", by_key, element)
        key_types = {build_literal(key).type for key in keys} or {"str"}
        if len(key_types) > 1 or not key_types <= {"str", "int", "float", "bool"}:
            raise UntranslatableError(
                f"a dict has the keys {keys}; expected keys of one type: str, int, float or bool"
            )
        return Pytree(kind, f"Dict[{key_types.pop()}, {element}]", by_key, element)

    def _parse_container(self, name: str, context: Any, count: int) -> tuple[str, list[Any]]:
        if name in _TUPLES or name in _LISTS:
            return "tuple" if name in _TUPLES else "list", list(range(count))
        if name == "collections.namedtuple":
            return "record", self._tuple_fields[context]["field_names"]
        if name == "collections.defaultdict":
            return "dict", context["dict_context"]
        if name.startswith("torch.return_types."):
            for schema in operators.get_overloads(f"aten::{name.rpartition('.')[2]}").values():
                if len(fields := re.findall(r" (\w+)[,)]", schema.returns)) == count:
                    return "record", fields
            return "tuple", list(range(count))
        match json.loads(context) if isinstance(context, str) and context.startswith("[") else context:
            case [list(fields), list()] if (
                len(fields) == count
            ):  # A dataclass, and its fields that were None.
                return "record", fields
            case list(keys) if len(keys) == count:  # Any dict, and so the outputs of Hugging Face models.
                return "dict", keys
        raise UntranslatableError(
            f"unsupported input or output type {name!r}: only its Python class defines its structure. "
            "Export a wrapper that uses tuples, lists or dicts"
        )

    def _build_record(self, qualified_name: str, fields: dict[Any, Pytree]) -> Pytree:
        for field in fields:
            if not is_identifier(field):
                raise UntranslatableError(f"invalid field name {field!r} of {qualified_name!r}")
        key = qualified_name, "".join(f"  {field} : {child.type}\n" for field, child in fields.items())
        if key not in self._records:
            self._records[key] = self._class_names.generate(qualified_name.rpartition(".")[2])
        return Pytree("record", f"__torch__.{self._records[key]}", fields)


def _unify_types(children: list[Pytree]) -> str:
    ranked = {
        (
            _UNION_ORDER.index(child.type if child.kind == "leaf" else child.kind.replace("record", "tuple")),
            child.type,
        )
        for child in children
    }
    match [annotation for _, annotation in sorted(ranked)]:
        case []:
            return "Tensor"
        case [only]:
            return only
        case [other, "NoneType"] | ["NoneType", other]:
            return f"Optional[{other}]"
        case types:
            return f"Union[{', '.join(types)}]"


def describe_path(path: tuple[Any, ...]) -> str:
    return f"argument {path[0]!r}" + "".join(f"[{key!r}]" for key in path[1:])


def pack_leaves(tree: Pytree, leaves: Iterator[Expression], function: MethodWriter) -> Expression:
    if tree.kind == "leaf":
        return next(leaves)
    parts = [pack_leaves(child, leaves, function) for child in tree.children.values()]
    if tree.kind == "dict":
        # A dict literal would have to unify its values' types, which storing them one by one avoids.
        result = function.assign_variable("result", Expression(f"annotate({tree.type}, {{}})", tree.type))
        for key, part in zip(tree.children, parts, strict=True):
            function.write_line(build_call("_set_item", "NoneType", result, build_literal(key), part).code)
        return result
    if tree.kind == "list":
        return function.assign_variable("result", build_typed_list(tree.element_type, parts))
    constructor = tree.type if tree.kind == "record" else ""
    return Expression(f"{constructor}({join_code(parts)}{',' if len(parts) == 1 else ''})", tree.type)


def unpack_leaves(
    tree: Pytree, value: Expression, path: tuple[Any, ...], function: MethodWriter
) -> Iterator[Expression]:
    """Yield the leaves of the argument `value`, after writing checks of its keys, lengths and item types."""
    if tree.kind == "leaf":
        yield value
        return
    description = describe_path(path)
    if tree.kind == "dict":
        key_checks = [
            build_call("__contains__", "bool", value, build_literal(key)).code for key in tree.children
        ]
        same_keys = " and ".join(
            [build_call("eq", "bool", build_call("len", "int", value), len(key_checks)).code, *key_checks]
        )
        keys = build_call("keys", "list", value)
        expected = f", but the model was exported for {list(tree.children)}"
        function.write_check(Expression(same_keys, "bool"), f"{description} has the keys ", keys, expected)
    elif tree.kind == "list":
        length = build_call("len", "int", value)
        expected = f" items, but the model was exported for {len(tree.children)}"
        function.write_check(
            build_call("eq", "bool", length, len(tree.children)), f"{description} has ", length, expected
        )
    for position, (key, child) in enumerate(tree.children.items()):
        index = build_literal(key if tree.kind == "dict" else position)
        item = function.assign_variable("item", Expression(f"{value.code}[{index.code}]", child.type))
        if tree.element_type not in ("", child.type):
            test = (
                f"{item.code} is None"
                if child.type == "NoneType"
                else f"isinstance({item.code}, {child.type})"
            )
            message = (
                f"{describe_path((*path, key))} must be of type {child.type}, as when the model was exported"
            )
            function.write_check(Expression(test, "bool"), message, error="TypeError")
            narrowed = Expression(f"unchecked_cast({child.type}, {item.code})", child.type)
            item = (
                build_literal(None)
                if child.type == "NoneType"
                else function.assign_variable("item", narrowed)
            )
        yield from unpack_leaves(child, item, (*path, key), function)
