"""Reading a TorchScript file with libtorch."""

import os
from pathlib import Path

import jpype

from bridge.core.base.native_calls import find_overloads
from bridge.errors import (
    BridgeError,
    BridgeMemoryError,
    ModelFileError,
    UnsupportedModelError,
)
from bridge.formats import torchscript
from bridge.formats.operators import LIBTORCH, LIBTORCH_VERSION
from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.exceptions import clean_message, translate_exception
from bridge.runtime.handles import own
from bridge.runtime.strings import to_native_string
from bridge.runtime.threads import guarded


@guarded
def read_module(path: Path, display_name: str) -> Native:
    """Load the file at `path` as an owned JitModule on the CPU. Errors call it `display_name`."""
    load = get_torch_function("load", J.JitModule, J.BytePointer, J.DeviceOptional, jpype.JBoolean)
    cpu = own(J.DeviceOptional(own(J.Device(to_native_string("cpu")))))
    try:
        return own(load(to_native_string(os.fsencode(path)), cpu, jpype.JBoolean(True)))
    except jpype.JException as exception:
        raise _translate_load_error(exception, path, display_name) from exception


def _translate_load_error(exception: jpype.JException, path: Path, display_name: str) -> BridgeError:
    """Return the public error for the `exception` that libtorch raised while loading `path`."""
    error, reason = translate_exception(exception), clean_message(exception)
    if isinstance(error, BridgeMemoryError):
        return error
    if "PytorchStreamReader" in reason or "Malformed Flatbuffer" in reason:
        return ModelFileError(
            f"{display_name} is damaged; copy or save it again ({reason.partition('. ')[0]})"
        )
    if "Unknown builtin op" in reason or "torch.classes" in reason:
        missing = [name for name in sorted(torchscript.read_operator_names(path)) if not find_overloads(name)]
        requirements = (
            ", ".join(missing) if "Unknown builtin op" in reason and missing else reason.partition("\n")[0]
        )
        return UnsupportedModelError(
            f"{display_name} requires operators or classes that {LIBTORCH} lacks: "
            f"{requirements.rstrip(':')}. If a library provides them, load it first with "
            "bridge.load_library(), `libraries=` or --library. "
            f"Otherwise export the model with torch {LIBTORCH_VERSION}"
        )
    return UnsupportedModelError(f"{LIBTORCH} cannot load {display_name}: {reason}")
