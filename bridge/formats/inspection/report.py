"""The inspection report and its rendering."""

from collections import Counter
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any

from bridge.formats.display_tree import DisplayTree, format_byte_size

REPORT_VERSION = 1
SECTIONS = ("modules", "classes", "tensors", "operators", "code", "extra_files")
_ROLES = ("parameter", "buffer", "attribute", "constant", "tensor")


@dataclass(frozen=True)
class ArgumentInfo:
    """A method argument, with its type and default value as TorchScript source."""

    name: str
    type: str
    default: str | None


@dataclass(frozen=True)
class MethodInfo:
    """A method. `signature` is its schema as libtorch prints it, without `self`."""

    name: str
    signature: str
    arguments: list[ArgumentInfo]
    returns: str


@dataclass(frozen=True)
class ClassInfo:
    """A class. `attributes` maps each attribute name to its type."""

    name: str
    attributes: dict[str, str] = field(default_factory=dict)
    methods: list[MethodInfo] = field(default_factory=list)


@dataclass(frozen=True)
class TensorInfo:
    """The metadata of a stored tensor."""

    name: str
    role: str
    """parameter, buffer, attribute or constant; in a weights file, always tensor."""
    dtype: str
    shape: list[int]
    elements: int
    bytes: int
    device: str
    same_as: str | None
    """The earlier name of a tied tensor, which is counted only there."""


@dataclass(frozen=True)
class ModuleInfo:
    """A node of the module tree."""

    name: str
    type: str
    parameters: int
    """The number of parameter elements, including submodules."""
    bytes: int
    """The size of all tensors in bytes, including submodules."""
    children: list[ModuleInfo]


@dataclass(frozen=True)
class Obstacle:
    """A condition that prevents the model from loading or running."""

    kind: str
    """operator, class, device, syntax, format, damage or translation."""
    message: str
    place: str | None = None
    """The location as `file:line`, where the file is a key of `InspectionReport.code`."""


@dataclass(repr=False)
class InspectionReport:
    """The result of `bridge.inspect` for a file. Its `repr` is the text summary."""

    path: str
    kind: str
    description: str
    file_bytes: int | None = None
    next_step: str | None = None
    """A hint for a file that is not a loadable model."""
    format_version: str | None = None
    torch_version: str | None = None
    unverified_bytes: int = 0
    """The size of the records whose checksums were not verified, because they are too large."""
    training: bool | None = None
    methods: list[MethodInfo] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)
    """For an export, the dtype and shape of each input, then the range of each dynamic size."""
    obstacles: list[Obstacle] = field(default_factory=list)
    modules: ModuleInfo | None = None
    classes: list[ClassInfo] = field(default_factory=list)
    tensors: list[TensorInfo] = field(default_factory=list)
    operators: dict[str, int] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)
    extra_files: dict[str, int] = field(default_factory=dict)
    """The size of each extra file, in bytes."""

    @property
    def parameters(self) -> int:
        """The number of elements in all parameters."""
        return self.modules.parameters if self.modules else 0

    @property
    def totals(self) -> dict[str, dict[str, dict[str, int]]]:
        """By role and then by dtype, the numbers of tensors, elements and bytes."""
        totals: dict[str, dict[str, Counter[str]]] = {}
        for tensor in self.tensors:
            if tensor.same_as is None:
                total = totals.setdefault(tensor.role, {}).setdefault(tensor.dtype, Counter())
                total.update(tensors=1, elements=tensor.elements, bytes=tensor.bytes)
        return {
            role: {dtype: dict(total) for dtype, total in totals[role].items()}
            for role in _ROLES
            if role in totals
        }

    def to_dict(self, sections: Collection[str] = SECTIONS) -> dict[str, Any]:
        """Return the report as JSON-compatible data, omitting the `SECTIONS` that are not in `sections`."""
        fields = {
            name: value for name, value in asdict(self).items() if name in sections or name not in SECTIONS
        }
        return {"version": REPORT_VERSION, **fields, "parameters": self.parameters, "totals": self.totals}

    def outline(self, sections: Collection[str] = ()) -> DisplayTree:
        """Return a display tree of the summary, followed by the `SECTIONS` that are named in `sections`."""
        size = "" if self.file_bytes is None else f", {format_byte_size(self.file_bytes)}"
        details = [self._render_section(name) for name in SECTIONS if name in sections]
        return DisplayTree(self.path, self.description + size, self._render_summary() + details)

    def __repr__(self) -> str:
        return repr(self.outline())

    def _repr_html_(self) -> str:
        # The longer sections are initially collapsed.
        summary = self.outline()
        details = DisplayTree(
            "More", "", [self._render_section(name) for name in SECTIONS if getattr(self, name)]
        )
        return summary._replace(
            children=[*summary.children, *[details] * bool(details.children)]
        )._repr_html_()

    def _render_summary(self) -> list[DisplayTree]:
        modes = {
            True: "training, so any dropout or batch norm is active",
            False: "eval",
            None: None,
        }
        devices = ", ".join(sorted({tensor.device for tensor in self.tensors} - {"cpu"}))
        device_note = "a tensor on meta has no data" if "meta" in devices else "the tensors load on the CPU"
        properties = {
            "Format version": self.format_version,
            "Saved by": self.torch_version and f"torch {self.torch_version}",
            "Mode": modes[self.training],
            "Saved on": devices and f"{devices}; {device_note}",
            "Checksums": self.unverified_bytes
            and f"not verified for {format_byte_size(self.unverified_bytes)}; loading the file verifies them",
        }
        groups = {
            "Methods": [DisplayTree(method.signature) for method in self.methods],
            "Inputs": [DisplayTree(*item) for item in self.inputs.items()],
            **{f"{role.capitalize()}s": _render_totals(totals) for role, totals in self.totals.items()},
            "Obstacles": [
                DisplayTree(o.message, "", [DisplayTree(f"at {o.place}")] * bool(o.place))
                for o in self.obstacles
            ],
        }
        rows = [DisplayTree(label, str(text)) for label, text in properties.items() if text]
        rows += [DisplayTree(label, "", children) for label, children in groups.items() if children]
        if self.next_step:
            rows.append(DisplayTree("Unsupported format", self.next_step))
        elif not self.obstacles:
            rows.append(DisplayTree("Obstacles", "none found"))
        return rows

    def _render_section(self, name: str) -> DisplayTree:
        match name:
            case "modules":
                rows = [_render_module(self.modules)] if self.modules else []
            case "classes":
                rows = [_render_class(class_info) for class_info in self.classes]
            case "tensors":
                rows = [DisplayTree(tensor.name, _format_tensor(tensor)) for tensor in self.tensors]
            case "operators":
                rows = [DisplayTree(operator, f"{count:,}") for operator, count in self.operators.items()]
            case "code":
                rows = [DisplayTree(file, "", _render_source(source)) for file, source in self.code.items()]
            case _:
                rows = [DisplayTree(file, format_byte_size(size)) for file, size in self.extra_files.items()]
        label = "All tensors" if name == "tensors" else name.replace("_", " ").capitalize()
        return DisplayTree(label, "" if rows else "none", rows)


def _render_totals(totals: dict[str, dict[str, int]]) -> list[DisplayTree]:
    return [
        DisplayTree(
            dtype,
            f"{total['elements']:,} in {_format_count(total['tensors'], 'tensor')}, "
            f"{format_byte_size(total['bytes'])}",
        )
        for dtype, total in totals.items()
    ]


def _format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _render_module(module: ModuleInfo) -> DisplayTree:
    sizes = (
        f", {_format_count(module.parameters, 'parameter')}, {format_byte_size(module.bytes)}"
        if module.bytes
        else ""
    )
    class_name = module.type.rpartition(".")[2]
    return DisplayTree(
        module.name or "(root)", class_name + sizes, [_render_module(child) for child in module.children]
    )


def _render_class(class_info: ClassInfo) -> DisplayTree:
    members = [DisplayTree(*item) for item in class_info.attributes.items()]
    return DisplayTree(
        class_info.name, "", members + [DisplayTree(method.signature) for method in class_info.methods]
    )


def _format_tensor(tensor: TensorInfo) -> str:
    size = format_byte_size(tensor.bytes) if tensor.same_as is None else f"the same as {tensor.same_as}"
    return f"{tensor.role}, {tensor.dtype}{tensor.shape}, {size}"


def _render_source(source: str) -> list[DisplayTree]:
    return [
        DisplayTree(f"{number:4} {line}") for number, line in enumerate(source.rstrip("\n").split("\n"), 1)
    ]


# Storage format: the name of the class in pickles of version 1.
Report = InspectionReport
