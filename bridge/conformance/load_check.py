"""A test of whether a version of the presets loads a model, in a separate Java process."""

import re
from dataclasses import dataclass

from bridge.conformance import runner_process
from bridge.conformance.model_under_test import Libraries, ModelFile, open_model, resolve_library_paths
from bridge.formats import torchscript
from bridge.formats.identify import identify_file
from bridge.formats.inspection.report import Obstacle
from bridge.formats.integrity import verify_file
from bridge.formats.model_input import Source
from bridge.runtime import jar_manifest

_FORMAT_LIMIT = re.compile(r"with version (\d+), but the maximum supported version for reading is (\d+)")


@dataclass(frozen=True)
class LoadCheck:
    model: str
    presets: str
    """The presets and Java versions that the Java process reported."""
    loads: bool
    """Whether the file loads. No version reads an export, so for an export this refers to its translation."""
    needs_conversion: bool
    missing_operators: list[str]
    format_too_new: str | None
    error: str | None
    warnings: list[str]
    """Possible run-time failures of a file that loads."""

    @property
    def ok(self) -> bool:
        return self.loads and not self.needs_conversion


def check_model(model: Source, presets: str = jar_manifest.PRESETS, libraries: Libraries = ()) -> LoadCheck:
    """Load `model` after `libraries` on `presets`, which is a pinned version or a classpath."""
    with open_model(model) as file:
        verify_file(file.path, identify_file(file.path))
        command, directory = runner_process.build_java_command(presets), file.create_directory()
        job = ["check", file.script, *torchscript.read_operator_names(file.script)]
        result = runner_process.run_job(command, job, resolve_library_paths(libraries), directory, None)
        error = result.error and result.error.replace(str(file.script), file.display_name)
        missing_path = directory / "missing.txt"
        missing = missing_path.read_text(encoding="utf-8").split() if error and missing_path.exists() else []
        version_match = _FORMAT_LIMIT.search(error or "")
        too_new = (
            version_match
            and f"format version {version_match[1]} exceeds the supported maximum of {version_match[2]}"
        )
        return LoadCheck(
            file.display_name,
            result.version,
            not error,
            file.is_export,
            missing,
            too_new,
            error,
            _collect_warnings(file),
        )


def _collect_warnings(file: ModelFile) -> list[str]:
    inspection = file.inspection
    warnings = [_format_obstacle(obstacle) for obstacle in inspection.obstacles if obstacle.kind == "device"]
    if devices := sorted({tensor.device for tensor in inspection.tensors} - {"cpu"}):
        warnings.append(f"Tensors were saved on {', '.join(devices)}; pass the CPU device to torch.load.")
    return warnings


def _format_obstacle(obstacle: Obstacle) -> str:
    return f"{obstacle.message} ({obstacle.place})" if obstacle.place else obstacle.message
