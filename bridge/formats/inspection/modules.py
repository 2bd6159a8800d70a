"""The report fields that derive from the object tree and the source of its classes."""

from collections.abc import Iterable, Mapping
from typing import Any

from bridge.errors import LimitError
from bridge.formats.inspection.obstacles import format_device_message
from bridge.formats.inspection.report import ArgumentInfo, ClassInfo, InspectionReport, MethodInfo, Obstacle
from bridge.formats.inspection.source_parser import ClassSource, format_schema, read_classes
from bridge.formats.inspection.tensor_collector import TensorCollector
from bridge.formats.limits import MAX_VALUES
from bridge.formats.operators import LIBTORCH
from bridge.formats.pickles import Instance
from bridge.formats.tensor_metadata import DTYPES


def describe_module(
    report: InspectionReport, root: Instance, constants: list[Any], sources: Mapping[str, str]
) -> None:
    classes = read_classes(sources)
    collector = TensorCollector(report.path, classes)
    report.modules = next(iter(collector.collect(root, "", "attribute")), None)
    collector.collect({f"c{index}": value for index, value in enumerate(constants)}, "CONSTANTS", "constant")
    report.tensors = collector.tensors
    if report.training is None and collector.modes:
        report.training = True in collector.modes
    report.classes = [
        ClassInfo(name, class_info.attributes, _describe_methods(class_info, classes))
        for name, class_info in classes.items()
    ]
    if root.class_name in classes:
        report.methods = _describe_methods(classes[root.class_name], classes)
    report.obstacles += [
        Obstacle("class", f"The source of the class {name} is missing. Save the model with torch.jit.save.")
        for name in collector.class_names
        if name.startswith("__torch__.") and ".torch.classes." not in name and name not in classes
    ]
    report.obstacles += [
        Obstacle("format", f"{LIBTORCH} does not support the dtype {name}. Cast the tensors that have it.")
        for name in sorted({tensor.dtype for tensor in collector.tensors} - DTYPES.keys())
    ]
    report.obstacles += [
        Obstacle("device", format_device_message(f"The attribute {name}", device))
        for name, device in collector.devices.items()
        if not device.startswith(("cpu", "meta"))
    ]


def describe_values(report: InspectionReport, root: Any) -> None:
    """Fill `report` from `root`, a pickle of Python objects whose classes are known only by name."""
    collector = TensorCollector(report.path, {})
    report.modules = next(iter(collector.collect(root, "", "tensor")), None)
    report.tensors = collector.tensors
    report.training = True in collector.modes if collector.modes else None
    report.classes = [ClassInfo(name) for name in collector.class_names]


def describe_sequence(report: InspectionReport, roots: Iterable[Any]) -> None:
    """Fill `report` from the independent pickles `roots`. Tensors are named by index and are not tied."""
    class_names: dict[str, None] = {}
    for index, root in enumerate(roots):
        collector = TensorCollector(report.path, {})
        collector.collect(root, str(index), "tensor")
        report.tensors += collector.tensors
        class_names |= collector.class_names
        if len(report.tensors) > MAX_VALUES:
            raise LimitError(f"{report.path} exceeds the limit of {MAX_VALUES:,} tensors")
    report.classes = [ClassInfo(name) for name in class_names]


def _describe_methods(owner: ClassSource, classes: Mapping[str, ClassSource]) -> list[MethodInfo]:
    return [
        MethodInfo(
            method.name,
            format_schema(method, classes),
            [ArgumentInfo(*argument) for argument in method.arguments],
            method.returns,
        )
        for method in owner.methods
    ]
