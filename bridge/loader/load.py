"""`bridge.load`: loading a module from a path, bytes or a binary file."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from bridge.core.base.module_reader import read_module
from bridge.core.ir import peephole_guards
from bridge.core.objects.module import Module
from bridge.formats import torchscript
from bridge.formats.identify import FileKind, require_model
from bridge.formats.integrity import verify_file
from bridge.formats.model_input import Source, resolve_source
from bridge.formats.temporary import create_temporary_directory
from bridge.runtime import allocator
from bridge.runtime.process_safety import is_torch_imported

if TYPE_CHECKING:
    from bridge.worker.client import Worker


def load(source: Source, *, isolated: bool | Worker | None = None) -> Module:
    """Load a model, mapping its tensors to the CPU regardless of the device that they were saved from.

    A model file is a program, so load only trusted files. `inspect` is safe on untrusted ones.

    Args:
        source: A path, bytes or a binary file.
        isolated: True for a new worker process, a `Worker` for that worker, or False for the current process.
            The default is the current process, or a new worker if torch is imported.

    Returns:
        The module, or a proxy for it if it runs in a worker.

    Raises:
        MissingFileError: The path does not exist.
        ModelFileError: The file is corrupt or is not a model.
        UnsupportedModelError: This runtime cannot load or translate the model.
        TorchConflictError: `isolated` is False and torch is imported.
        SetupError: The JVM or libtorch cannot be started.
    """
    with resolve_source(source) as (path, display_name):
        if (value_class := require_model(path)) is not FileKind.EXPORT:
            return _load_locally_or_in_worker(
                path, display_name, isolated, verify=value_class is FileKind.TORCHSCRIPT
            )
        from bridge.formats.export.file_translation import translate_export

        with create_temporary_directory() as directory:
            translated = Path(directory, "model.pt")
            translate_export(path, translated)
            return _load_locally_or_in_worker(translated, display_name, isolated, verify=False)


def _load_locally_or_in_worker(
    path: Path, display_name: str, isolated: bool | Worker | None, *, verify: bool
) -> Module:
    if not (is_torch_imported() if isolated is None else isolated):
        return _load_torchscript(path, display_name, verify)
    from bridge.worker.client import Worker

    worker = (
        isolated if isinstance(isolated, Worker) else Worker._create_for_module(is_explicit=bool(isolated))
    )
    return worker.call(_load_torchscript, path, display_name, verify)


def _load_torchscript(path: Path, display_name: str, verify: bool) -> Module:
    if verify:
        verify_file(path, FileKind.TORCHSCRIPT)
    module = Module(read_module(path, display_name), torchscript.read_extra_files(path))
    peephole_guards.guard_module(module)
    if module.raw.hasattr(torchscript.PACKED_WEIGHTS):
        # Packing has freed the unpacked weights, whose pages glibc would otherwise retain.
        allocator.return_freed_pages()
    return module
