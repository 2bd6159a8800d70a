"""A TorchScript module."""

from __future__ import annotations

import json
import operator
import os
import pkgutil
from collections.abc import Callable, Collection, ItemsView, Iterator, Mapping
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from bridge.core.base.equality import require_instance
from bridge.core.base.member_access import NamedMapping
from bridge.core.calls.method import Method
from bridge.core.ir.schemas import is_written_parameter
from bridge.core.objects import frozen_mode, saving
from bridge.core.objects.script_object import Object
from bridge.core.values.numbers import require_int
from bridge.errors import BridgeIndexError, BridgeValueError, ModelFileError
from bridge.formats.temporary import create_temporary_directory
from bridge.formats.torchscript import CUSTOM_USES_FILE, WRITES_FILE
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own, own_cached
from bridge.runtime.strings import read_text
from bridge.runtime.threads import exclusive, guarded

if TYPE_CHECKING:
    from bridge.schema.optimization_report import OptimizationReport


class Module(Object):
    """A TorchScript model, in this process or in a worker. Calls accept NumPy and built-in values."""

    __slots__ = ("_extra_files", "_forward", "_optimization_report")
    _extra_files: dict[str, bytes]
    _forward: Method | None
    _optimization_report: OptimizationReport | None

    def __init__(self, pointer: Native, extra_files: Mapping[str, bytes] | None = None) -> None:
        """Wrap an owned JitModule. Users get modules from `bridge.load`."""
        require_instance(pointer, J.JitModule, "a JitModule (use bridge.load to load a model)")
        self._pointer = pointer
        self._methods, self._known_attributes = {}, ()
        self._forward = self._optimization_report = None
        self._extra_files = dict(extra_files or {})

    def close(self) -> None:
        """Release this reference to the module. Submodules and methods obtained from it stay valid."""
        super().close()
        self._forward = None

    def _wrap_copy(self, pointer: Native) -> Module:
        module = Module(pointer, self._extra_files)
        module._optimization_report = self._optimization_report
        return module

    @property
    def optimization_report(self) -> OptimizationReport | None:
        """What each optimizer pass rewrote and skipped, or None unless `optimize()` returned this module.

        A copy keeps the report. A saved file or a pickle does not.
        """
        return self._optimization_report

    @property
    def extra_files(self) -> Mapping[str, bytes]:
        """The contents of the extra files in the model's archive, by name."""
        return MappingProxyType(self._extra_files)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        """Call `forward` and the module's hooks. See `Method.__call__` for results and exceptions."""
        return (self._forward or self._prepare_forward())(*args, **kwargs)

    @guarded
    def _prepare_forward(self) -> Method:
        forward = self._require_method("forward")
        if self._has_hooks():
            with_hooks = partial(_run_with_hooks, own_cached(J.JitModule(self.raw)))
            forward = Method(
                forward.raw, self._get_unit(), written=self._get_written_arguments("forward"), run=with_hooks
            )
        self._forward = forward
        return forward

    def _has_hooks(self) -> bool:
        definition = self._get_native_class()
        return not (
            own(definition.getForwardHooks()).empty() and own(definition.getForwardPreHooks()).empty()
        )

    def _get_written_arguments(self, method: str) -> Collection[str]:
        file_name = WRITES_FILE
        try:
            written = list(json.loads(self._extra_files.get(file_name, b"{}")).get(method, ()))
            file_name = CUSTOM_USES_FILE
            custom_uses = json.loads(self._extra_files.get(file_name, b"{}")).get(method, {})
            return written + [
                name for name, uses in custom_uses.items() if any(is_written_parameter(*use) for use in uses)
            ]
        except (ValueError, AttributeError, TypeError) as error:
            raise ModelFileError(
                f"invalid extra file {file_name}: expected a JSON object; convert the model again"
            ) from error

    def __getitem__(self, key: str | int) -> Module:
        """Return the submodule with the name or index `key`, as in a ModuleDict or ModuleList.

        Raises:
            BridgeKeyError: No submodule has the name `key`.
            BridgeIndexError: The index `key` is out of range.
        """
        children = self._get_children()
        if isinstance(key, str):
            return NamedMapping("submodule", children.keys, children.__getitem__)[key]
        if not -len(children) <= require_int(key, "submodule index") < len(children):
            raise BridgeIndexError(f"index {key} is out of range for {len(children)} submodules")
        return list(children.values())[key]

    # A ModuleDict iterates over names and a ModuleList over modules, and files may not record which it is.
    __iter__ = None

    def named_modules(self) -> ItemsView[str, Module]:
        """Return (dotted name, module) pairs for this module, named "", and all its descendants."""
        return dict(self._list_modules("")).items()

    def named_parameters(self) -> ItemsView[str, Any]:
        """Return (dotted name, value) pairs for the parameters, read lazily during iteration.

        Values are array copies, or `Tensor`s under `enable_grad`. A tied parameter appears under each of its
        names, as in a `state_dict()`.
        """
        return self._get_named_tensors("parameter", lambda definition, slot: definition.is_parameter(slot))

    def named_buffers(self) -> ItemsView[str, Any]:
        """Return (dotted name, value) pairs for the buffers, like `named_parameters`."""
        return self._get_named_tensors("buffer", lambda definition, slot: definition.is_buffer(slot))

    def _get_named_tensors(self, noun: str, predicate: Callable[[Native, int], bool]) -> ItemsView[str, Any]:
        locations = self._get_tensor_locations(predicate)
        return NamedMapping(
            noun, locations.keys, lambda name: locations[name][0]._read_attribute(locations[name][1])
        ).items()

    @exclusive
    def _get_tensor_locations(
        self, predicate: Callable[[Native, int], bool]
    ) -> dict[str, tuple[Module, str]]:
        """Map the dotted name of each tensor selected by `predicate` to its module and attribute name."""
        locations = {}
        for path, module in self._list_modules(""):
            definition = module._get_native_class()
            for slot, name, value in module._iterate_slots():
                if predicate(definition, slot) and value.isTensor():
                    locations[f"{path}.{name}" if path else name] = (module, name)
        return locations

    @exclusive
    def _list_modules(self, path: str) -> list[tuple[str, Module]]:
        return list(self._iterate_modules(path, ()))

    def _iterate_modules(self, path: str, ancestors: tuple[Module, ...]) -> Iterator[tuple[str, Module]]:
        yield path, self
        ancestors += (self,)
        for name, child in self._get_children().items():
            # A script can put a module inside itself.
            if child not in ancestors:
                yield from child._iterate_modules(f"{path}.{name}" if path else name, ancestors)

    @exclusive
    def _get_children(self) -> dict[str, Module]:
        slots = ((name, value) for _, name, value in self._iterate_slots() if value.isModule())
        return {name: Module(own(J.JitModule(own(value.toObject())))) for name, value in slots}

    def _iterate_slots(self) -> Iterator[tuple[int, str, Native]]:
        definition, instance = self._get_native_class(), own(self.raw._ivalue())
        values = instance.slots()
        for slot in range(values.size()):
            yield slot, read_text(definition.getAttributeName(slot)), values.get(slot)

    @exclusive
    def train(self, mode: bool = True) -> Self:
        """Set `training` to `mode` in this module and its descendants, and return this module.

        This has no effect on the code of a traced model, whose mode is fixed.

        Raises:
            BridgeValueError: The model is optimized or frozen, and its mode would have to change.
        """
        modules = [module for _, module in self.named_modules() if "training" in module.attributes]
        frozen_mode.require_mode(self, mode)
        for module in modules:
            frozen_mode.require_mode(module, mode)
        for module in modules:
            module.attributes["training"] = mode
        return self

    @exclusive
    def _write_attribute(self, name: str, value: object) -> None:
        if (
            name == "training"
            and frozen_mode.get_frozen_mode(self)
            and value is not self._read_attribute(name)
        ):
            frozen_mode.require_mode(self, value)
        super()._write_attribute(name, value)

    def eval(self) -> Self:
        """Call `train(False)`, and return this module."""
        return self.train(False)

    def load_weights(self, source: str | os.PathLike[str] | Mapping[str, object]) -> None:
        """Replace all parameters and buffers. On an error, none is changed.

        Args:
            source: The path of a safetensors file or `state_dict()` checkpoint, or a mapping of dotted names
                to arrays.

        Raises:
            BridgeKeyError: An entry is missing or unexpected.
            BridgeTypeError: An entry is not an array, or has an incompatible dtype.
            BridgeValueError: A shape differs, tied entries differ, or the model is frozen.
            BridgeOverflowError: An integer entry is out of range for the model's dtype.
        """
        from bridge.core.objects.weights import load_weights  # Deferred to save start-up time.

        self._require_weights()
        load_weights(self, source)

    @exclusive
    def _require_weights(self) -> None:
        if frozen_mode.get_frozen_mode(self) and not (self.named_parameters() or self.named_buffers()):
            raise BridgeValueError(
                "cannot load weights into a frozen model, whose weights are constants. "
                "Call load_weights() on the original, then optimize() it again"
            )

    def save(
        self, path: str | os.PathLike[str], extra_files: Mapping[str, bytes | str] | None = None
    ) -> None:
        """Write the model, in its current state, to a TorchScript file. The write is atomic.

        Args:
            path: The output file.
            extra_files: Files to store in addition to `self.extra_files`, by name.

        Raises:
            BridgeOSError: `path` cannot be written.
            BridgeValueError: A name in `extra_files` is not valid in a zip archive.
            UnsupportedModelError: libtorch could not read an attribute name back.
        """
        self._require_acyclic()
        saving.save_module(self, path, {**self._extra_files, **(extra_files or {})})

    def optimize(self, precision: str = "float32") -> Module:
        """Return a frozen copy that is optimized for inference. This module is not changed.

        Args:
            precision: The name of the precision to compute in, such as "float32" or "bfloat16".

        Raises:
            BridgeValueError: `precision` is unknown.
        """
        from bridge.optimizer.pipeline import optimize_module

        self._require_acyclic()
        optimized: Module = optimize_module(self, precision)
        return optimized

    def _repr_html_(self) -> str | None:
        from bridge.core.objects.object_inspection import build_display_tree  # It imports every facade.

        return None if self.closed else build_display_tree(self)._repr_html_()

    def __reduce__(self) -> tuple[object, ...]:
        with create_temporary_directory() as directory:
            self.save(directory / "model.pt")
            content = (directory / "model.pt").read_bytes()
        return operator.call, (_ModuleLoader(), content, *self._get_isolation())

    def _get_isolation(self) -> tuple[bool, float | None]:
        """Return whether an unpickled copy gets its own worker, and that worker's timeout."""
        return False, None


class _ModuleLoader:
    """A placeholder that unpickles as `bridge.pickling.restore_module`, in a higher layer."""

    def __reduce__(self) -> tuple[object, ...]:
        return pkgutil.resolve_name, ("bridge.pickling:restore_module",)


def _run_with_hooks(module: Native, stack: Native) -> None:
    stack.put(own(module.apply(stack)))


def wrap_object(native: Native) -> Object:
    """Return the Object or Module in the IValue `native`."""
    instance = own(native.toObject())
    return (
        Module(own(J.JitModule(instance))) if native.isModule() else Object._adopt(own(J.JitObject(instance)))
    )
