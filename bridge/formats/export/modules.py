"""A module tree that stores the weights under their Python names."""

from bridge.formats.export.expressions import Expression, NameGenerator, is_identifier
from bridge.formats.export.program import UntranslatableError
from bridge.formats.files import build_depth_error
from bridge.formats.limits import MAX_DEPTH
from bridge.formats.padding import PADDING_CONSTANT, get_source_padding
from bridge.formats.pickles import Instance
from bridge.formats.source_writer import quote
from bridge.formats.tensor_metadata import StoredTensor

METHODS = ("forward", "forward_flat")


class ModuleClass:
    """A module with a class of its own."""

    def __init__(self, name_hint: str, class_names: NameGenerator) -> None:
        self._class_names = class_names
        self._name = class_names.generate(name_hint)
        self._members: dict[str, ModuleClass | StoredTensor] = {}
        self._roles: dict[str, list[str]] = {"parameter": [], "buffer": [], "attribute": []}
        self.type = f"__torch__.{self._name}"

    def add_tensor(self, dotted_name: str, tensor: StoredTensor, role: str) -> Expression:
        """Store `tensor`, and return the expression that reads it in a method of this module."""
        *path, last = names = dotted_name.split(".")
        if len(names) > MAX_DEPTH:
            raise build_depth_error("the name of a weight")
        # libtorch writes these names into source unescaped when it saves a module.
        if not all(names) or "training" in names or names[0] in METHODS or not dotted_name.isprintable():
            raise UntranslatableError(f"invalid tensor name {dotted_name!r}")
        if '"' in dotted_name or "\\" in dotted_name:
            raise UntranslatableError(f"invalid tensor name {dotted_name!r}")
        owner = self
        for name in path:
            owner = owner._get_child(name)
        if last not in owner._members:
            owner._members[last] = tensor
            owner._roles[role].append(last)
        code = "self"
        for name in names:
            code = f"{code}.{name}" if is_identifier(name) else f"getattr({code}, {quote(name)})"
        return Expression(code, "Tensor", dtype=tensor.dtype, bases=frozenset([tensor.storage]))

    def _get_child(self, name: str) -> ModuleClass:
        if name not in self._members:
            self._members[name] = ModuleClass("Submodule", self._class_names)
        child = self._members[name]
        if not isinstance(child, ModuleClass):
            raise ValueError(f"{name!r} names both a tensor and a module")
        return child

    def to_instance(self) -> Instance:
        instance = Instance(self.type)
        instance.state = {"training": False} | {
            name: member.to_instance() if isinstance(member, ModuleClass) else member
            for name, member in self._members.items()
        }
        return instance

    def render_source(self, methods: str = "") -> str:
        lines = [f"class {self._name}(Module):"]
        for role in ("parameter", "buffer"):
            lines.append(f"  __{role}s__ = [{''.join(f'{quote(name)}, ' for name in self._roles[role])}]")
        if not all(map(is_identifier, self._members)):
            lines.append("  __annotations__ = []")
        lines.append("  training : bool")
        children = []
        for name, member in self._members.items():
            annotation = "Tensor"
            if isinstance(member, ModuleClass):
                annotation = member.type
                children.append(member.render_source())
            declaration = f"{name} :" if is_identifier(name) else f"__annotations__[{quote(name)}] ="
            lines.append(f"  {declaration} {annotation}")
        # A method's body is indented by four spaces, and a branch by more.
        padding = get_source_padding(len(methods), methods.count("\n      "))
        if padding and PADDING_CONSTANT not in self._members:
            lines.append(f'  {PADDING_CONSTANT} : Final[str] = "{padding}"')
        return "\n".join([*lines, methods]) + "".join(children)
