"""Writing TorchScript files with libtorch."""

from __future__ import annotations

import os
import re
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.core.ir.shadowing import GLOBAL_NAMES, rename_shadowing_variables
from bridge.core.objects.save_buffer import open_save_buffer
from bridge.core.objects.size_estimate import ENTRY_BYTES, estimate_saved_bytes
from bridge.errors import (
    BridgeTypeError,
    BridgeValueError,
    UnsupportedModelError,
)
from bridge.formats.atomic_write import write_atomically
from bridge.formats.repair import repair_archive
from bridge.runtime.classes import J
from bridge.runtime.handles import own
from bridge.runtime.strings import to_bytes, to_native_string
from bridge.runtime.threads import exclusive

if TYPE_CHECKING:
    from bridge.core.objects.module import Module

# libtorch writes attributes' names into source without escapes.
_UNREADABLE_NAME = re.compile(r'["\\\n]')
# libtorch would truncate a name at a NUL, treat a trailing slash as a directory, and mark any bytes as UTF-8.
_ZIP_NAME = re.compile("[^\0\ud800-\udfff]{1,16000}(?<!/)")


def save_module(module: Module, path: str | os.PathLike[str], extra_files: Mapping[str, bytes | str]) -> None:
    files = {name: _encode_extra_file(name, content) for name, content in extra_files.items()}
    extra_bytes = sum(ENTRY_BYTES + len(content) for content in files.values())
    with write_atomically(path) as temporary_path:
        with open_save_buffer(temporary_path, lambda: estimate_saved_bytes(module) + extra_bytes) as target:
            _write_archive(module, target, files)
        repair_archive(temporary_path)


def _encode_extra_file(name: str, content: bytes | str) -> bytes:
    if not isinstance(name, str) or not isinstance(content, str | bytes):
        raise BridgeTypeError(
            f"invalid extra_files entry {name!r}: expected a str name and bytes or str content"
        )
    if not _ZIP_NAME.fullmatch(name):
        raise BridgeValueError(
            f"invalid extra_files name {reprlib.repr(name)}: expected a zip entry name, such as 'labels.txt'"
        )
    return to_bytes(content) if isinstance(content, str) else content


@exclusive
def _write_archive(module: Module, path: Path, extra_files: Mapping[str, bytes]) -> None:
    modules = dict(module.named_modules())
    _require_readable_names(modules)
    if any(GLOBAL_NAMES.intersection(owner.attributes) for owner in modules.values()):
        rename_shadowing_variables(module._get_unit())
    files = own(J.ExtraFilesMap())
    for name, content in extra_files.items():
        files.put(to_native_string(name), to_native_string(content))
    module.raw.save(to_native_string(os.fsencode(path)), files)


def _require_readable_names(modules: Mapping[str, Module]) -> None:
    for path, owner in modules.items():
        for name in filter(_UNREADABLE_NAME.search, owner.attributes):
            raise UnsupportedModelError(
                f"cannot save attribute {name!r}{path and ' in '}{path}: libtorch cannot load a name that "
                "contains a quote, backslash or newline; rename it in the model's source"
            )
