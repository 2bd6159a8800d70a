"""Inspection of a torch.export archive. The reported methods are those of its translation."""

from collections import Counter

from bridge.formats import operators
from bridge.formats.archive import Archive
from bridge.formats.export.guards import describe_inputs
from bridge.formats.export.program import (
    Json,
    Program,
    UntranslatableError,
    iterate_nodes,
    parse_operator_name,
)
from bridge.formats.export.translation import Translator
from bridge.formats.inspection.modules import describe_module
from bridge.formats.inspection.obstacles import find_missing_operators
from bridge.formats.inspection.report import InspectionReport, Obstacle


def describe_export(report: InspectionReport, archive: Archive) -> None:
    translator, sources = None, {}
    try:
        program = Program(archive)
        report.format_version, report.torch_version = program.version, program.torch_version
        nodes = [node for node in iterate_nodes(program.graph) if node["target"].startswith("torch.ops.")]
        report.operators = dict(
            Counter(parse_operator_name(node["target"])[0] for node in nodes).most_common()
        )
        report.training = any(map(_is_training, nodes))
        translator = Translator(program)
        report.inputs = describe_inputs(program, translator.leaves)
        sources = {"code/__torch__.py": translator.translate().source}
    except UntranslatableError as reason:
        report.obstacles.append(Obstacle("translation", f"It cannot be translated to TorchScript: {reason}."))
    if translator:
        # The weights are reported even if the program is untranslatable.
        declared = sources or {"code/__torch__.py": translator.root.render_source()}
        describe_module(report, translator.root.to_instance(), [], declared)
    report.code = sources
    custom = (name for name in report.operators if not operators.is_builtin_namespace(name))
    report.obstacles += find_missing_operators(
        (n for n in custom if not n.startswith("higher_order::")), sources
    )


def _is_training(node: Json) -> bool:
    """Return whether `node` has a true `train` or `training` argument. An export has no mode flag."""
    arguments = {entry["name"]: entry["arg"] for entry in node["inputs"]}
    return any(arguments.get(name) == {"as_bool": True} for name in ("train", "training"))
