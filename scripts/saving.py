"""Saving a TorchScript file that can be committed."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch


def save_without_paths(
    module: torch.jit.ScriptModule, path: Path, extra_files: Mapping[str, str | bytes]
) -> None:
    """Save `module` without its debug records, which hold the paths and source of the local machine."""
    saved = io.BytesIO()
    torch.jit.save(module, saved, dict(extra_files))
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as target:
        for entry in source.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                target.writestr(entry, source.read(entry))
