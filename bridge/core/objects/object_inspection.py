"""Display trees of facades and classes, for `inspect`. No tensor data is read."""

import reprlib
from collections.abc import Iterator, Mapping
from itertools import islice

from bridge.core.base.facade import Facade
from bridge.core.calls.method import Method
from bridge.core.codecs import containers, factory, ivalue_traversal
from bridge.core.codecs.codec import Codec
from bridge.core.objects.class_type import ClassType
from bridge.core.values.ivalue import IValue
from bridge.core.values.typed_value import get_value_type, wrap_by_reference
from bridge.formats.display_tree import DisplayTree
from bridge.runtime.classes import Native
from bridge.runtime.threads import exclusive

_MAX_DISPLAYED_ITEMS = 50


@exclusive
def build_display_tree(facade: Facade) -> DisplayTree:
    if isinstance(facade, ClassType):
        attributes = [
            DisplayTree(name, _format_role(facade, name) + str(kind))
            for name, kind in facade.attributes.items()
        ]
        return DisplayTree("ClassType", facade.name, attributes + _build_member_trees(facade, facade.methods))
    if facade._to_ivalue() is None:
        return DisplayTree(repr(facade))
    value = IValue(facade)
    return _TreeBuilder().build_tree(type(facade).__name__, value.raw, value._declared, depth=0)


def _format_role(definition: ClassType, name: str) -> str:
    return (
        "parameter, " if name in definition.parameters else "buffer, " if name in definition.buffers else ""
    )


def _build_member_trees(definition: ClassType, methods: Mapping[str, Method]) -> list[DisplayTree]:
    functions = {
        "method": methods,
        "static method": definition.static_methods,
        "hook": definition.hooks,
    }
    return [
        *(
            DisplayTree(name, f"constant, {reprlib.repr(value)}")
            for name, value in definition.constants.items()
        ),
        *(DisplayTree(name, "property") for name in definition.properties),
        *(
            DisplayTree(f"{kind} {method.schema}")
            for kind, group in functions.items()
            for method in group.values()
        ),
    ]


class _TreeBuilder:
    def __init__(self) -> None:
        self._visited: set[int | None] = set()

    def build_tree(
        self, label: str, native: Native, declared: Codec, depth: int, role: str = ""
    ) -> DisplayTree:
        tag = ivalue_traversal.get_tag(native)
        if tag == "Tensor":
            tensor = wrap_by_reference(native)
            layout = "undefined" if tensor is None else f"{tensor.dtype}{list(tensor.shape)}"
            return DisplayTree(label, f"{role}Tensor, {layout}")
        if tag != "Object" and tag not in ivalue_traversal.CONTAINERS:
            # Reading an Await would run it.
            preview = (
                ""
                if tag in ("None", "Await", "Uninitialized")
                else f", {reprlib.repr(wrap_by_reference(native))}"
            )
            return DisplayTree(label, role + tag + preview)
        detail = f"{tag}, {get_value_type(native, declared)}"
        if ivalue_traversal.get_address(native) in self._visited:
            return DisplayTree(label, f"{detail}, shown above")
        if depth >= factory.MAX_DEPTH:
            return DisplayTree(label, f"{detail}, too deep to show")
        self._visited.add(ivalue_traversal.get_address(native))
        members = (
            self._iterate_attributes(native, depth + 1)
            if tag == "Object"
            else self._iterate_items(native, declared, depth + 1)
        )
        return DisplayTree(label, detail, list(members))

    def _iterate_attributes(self, native: Native, depth: int) -> Iterator[DisplayTree]:
        instance = wrap_by_reference(native)
        definition = instance.type
        for name, item in zip(definition.attributes, ivalue_traversal.iter_items(native), strict=False):
            yield self.build_tree(name, item, factory.ANY, depth, _format_role(definition, name))
        yield from _build_member_trees(definition, instance.methods)

    def _iterate_items(self, native: Native, declared: Codec, depth: int) -> Iterator[DisplayTree]:
        codec, size = (
            ivalue_traversal.resolve_codec(native, declared),
            len(wrap_by_reference(native, declared)),
        )
        if isinstance(codec, containers.DictCodec):
            labels = (
                f"[{reprlib.repr(wrap_by_reference(key))}]"
                for key, _ in ivalue_traversal.iter_entries(native)
            )
        else:
            labels = (name for name in codec.descriptor.fields or map("[{}]".format, range(size)))
        for label, typed in islice(
            zip(labels, ivalue_traversal.iter_typed_items(native, codec), strict=True), _MAX_DISPLAYED_ITEMS
        ):
            yield self.build_tree(label, *typed, depth)
        if size > _MAX_DISPLAYED_ITEMS:
            yield DisplayTree(f"and {size - _MAX_DISPLAYED_ITEMS:,} more")
