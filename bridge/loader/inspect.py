"""`bridge.inspect`: describing a model file or a facade."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, cast, overload

from bridge.formats.display_tree import DisplayTree
from bridge.formats.inspection.inspector import inspect_file
from bridge.formats.inspection.report import InspectionReport
from bridge.formats.model_input import Source, resolve_source

if TYPE_CHECKING:
    from bridge.core.base.facade import Facade


@overload
def inspect(subject: Source) -> InspectionReport: ...
@overload
def inspect(subject: Facade) -> DisplayTree: ...
def inspect(subject: Source | Facade) -> InspectionReport | DisplayTree:
    """Describe a model file or a facade. Inspecting a file executes none of its code and starts no JVM.

    Args:
        subject: A path, bytes or a binary file; or a facade such as an IValue, ClassType or Module.

    Returns:
        An `InspectionReport` for a file, even a corrupt one. For a facade, a `DisplayTree` of its tags,
        types and members.

    Raises:
        MissingFileError: The path does not exist.
        BridgeTypeError: `subject` has an unsupported type.
    """
    # No facade exists before that module is imported, and inspecting a file must not import JPype.
    if "bridge.core.base.facade" in sys.modules:
        from bridge.core.base.facade import Facade

        if isinstance(subject, Facade):
            return _inspect_facade(subject)
    with resolve_source(cast(Source, subject)) as (path, display_name):
        report = inspect_file(path)
    report.path = display_name
    return report


def _inspect_facade(subject: Facade) -> DisplayTree:
    from bridge.core.objects.object_inspection import build_display_tree
    from bridge.worker.proxies import Remote

    return (
        subject.worker.call(build_display_tree, subject)
        if isinstance(subject, Remote)
        else build_display_tree(subject)
    )
