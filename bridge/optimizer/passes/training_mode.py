"""Recording of the training mode that freezing compiles into a model."""

from bridge.core.ir.graph import get_graphs, has_member_reference
from bridge.core.objects import frozen_mode
from bridge.core.objects.module import Module
from bridge.formats.source_writer import format_block
from bridge.optimizer.graph import to_native
from bridge.optimizer.templates import instantiate_module
from bridge.runtime.handles import own


class TrainingFlags:
    """The `training` attributes of `module` and its submodules, read before freezing removes them."""

    def __init__(self, module: Module) -> None:
        self._flags = {
            path: submodule.attributes["training"] is True
            for path, submodule in module.named_modules()
            if "training" in submodule.attributes
        }
        values = set(self._flags.values())
        if not _reads_training_flag(module):
            self._mode = frozen_mode.ANY
        elif len(values) > 1:
            self._mode = frozen_mode.MIXED
        else:
            self._mode = frozen_mode.TRAINING if any(values) else frozen_mode.EVALUATION

    def restore(self, module: Module) -> None:
        """Set the flags of the frozen `module` and its remaining submodules, and record the mode."""
        modules = dict(module.named_modules())
        # The presets cannot construct a TypePtr for bool, so take it from a declared attribute.
        declaration = own(instantiate_module("Flag", format_block("class Flag(Module)", ["training : bool"])))
        bool_type = own(own(declaration.type()).getAttribute("training"))
        # Modules may share a class, so list those that lack the attribute before any class gets it.
        for path in [path for path, submodule in modules.items() if not submodule.raw.hasattr("training")]:
            flag = to_native(self._flags.get(path, False))
            modules[path].raw.register_attribute("training", bool_type, flag)
        frozen_mode.record_mode(module, self._mode)


def _reads_training_flag(module: Module) -> bool:
    graphs = get_graphs(module._get_unit())
    return any(has_member_reference(graph, "training", "prim::GetAttr") for graph in graphs)
