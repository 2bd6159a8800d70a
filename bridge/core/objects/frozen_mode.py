"""The mode of a frozen module. Freezing compiles the `training` flags into its methods as constants."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bridge.core.codecs import factory
from bridge.errors import BridgeValueError
from bridge.formats.torchscript import PACKED_WEIGHTS
from bridge.runtime.handles import own
from bridge.runtime.strings import read_text

if TYPE_CHECKING:
    from bridge.core.objects.module import Module

# A class constant, because every libtorch saves and copies those and none can assign to them.
_MODE_CONSTANT = "_frozen_mode"
EVALUATION, TRAINING, MIXED, ANY = "evaluation", "training", "mixed", "any"


def record_mode(module: Module, mode: str) -> None:
    """Mark `module` and its submodules as frozen in `mode`, unless they are already marked."""
    for _, submodule in module.named_modules():
        if not (definition := submodule._get_native_class()).hasConstant(_MODE_CONSTANT):
            definition.addConstant(_MODE_CONSTANT, factory.ANY.convert(mode, "mode"))


def get_frozen_mode(module: Module) -> str | None:
    """Return the mode that `module` was frozen in, `ANY` if it read no flag, or None if unfrozen."""
    definition = module._get_native_class()
    if definition.hasConstant(_MODE_CONSTANT):
        return read_text(own(definition.getConstant(_MODE_CONSTANT)).toStringRef())
    # A file without the record has packed weights, or no flag if it was frozen in evaluation mode.
    attributes = module.attributes
    if PACKED_WEIGHTS in attributes and PACKED_WEIGHTS in module._get_children():
        return TRAINING if attributes.get("training") else EVALUATION
    if "training" in attributes or any(
        "training" in submodule.attributes for _, submodule in module.named_modules()
    ):
        return None
    return EVALUATION


def require_mode(module: Module, training: object) -> None:
    """Raise BridgeValueError if `module` is frozen in a mode other than the one `training` selects."""
    requested = TRAINING if training else EVALUATION
    if (mode := get_frozen_mode(module)) not in (None, ANY, requested):
        raise BridgeValueError(
            f"cannot switch to {requested} mode: this model was frozen in {mode} mode. "
            f"Call {'train' if training else 'eval'}() on the original, then optimize() it again"
        )
