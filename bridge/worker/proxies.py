"""Proxies for modules, objects and methods in a worker.

Each proxy derives from the class that it represents, and overrides only the methods that call libtorch.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, Self

from bridge.core.base.facade import Facade
from bridge.core.calls.method import Method
from bridge.core.objects.module import Module
from bridge.core.objects.script_object import Object
from bridge.errors import BridgeTypeError, ClosedError
from bridge.runtime.classes import Native
from bridge.schema.signatures import Schema
from bridge.worker.references import Reference

if TYPE_CHECKING:
    from bridge.schema.optimization_report import OptimizationReport
    from bridge.worker.client import Worker


def _reject_local_operation(operation: str) -> NoReturn:
    raise BridgeTypeError(
        f"{operation} requires libtorch in this process, but this object is in a worker. Use "
        "model.worker.call(function, model), which passes the underlying object to `function`."
    )


class Remote(Facade):
    """A proxy for a native object in a worker. That worker's models and functions accept it."""

    _type_name = _description = ""

    @classmethod
    def _from_reference(cls, reference: Reference, type_name: str, description: str) -> Self:
        proxy = cls._adopt(reference)
        proxy._type_name, proxy._description = type_name, description
        return proxy

    @property
    def _reference(self) -> Reference:
        reference: Reference | None = self._pointer
        if reference is None:
            raise ClosedError(f"this {self._type_name} was closed; use it before close(), or copy it")
        return reference

    @property
    def worker(self) -> Worker:
        """The worker that owns the object."""
        return self._reference.worker

    @property
    def raw(self) -> NoReturn:
        _reject_local_operation("`raw`")

    def close(self) -> None:
        worker = None if self.closed else self.worker
        super().close()
        if worker is not None:
            worker._flush_released_keys()

    def _to_ivalue(self) -> NoReturn:
        _reject_local_operation("Conversion to an IValue")

    def __repr__(self) -> str:
        if self.closed:
            return f"<closed {self._type_name}>"
        return f"<{self._description.strip('<>')} in worker {self.worker.pid}>"

    def _call_remote_method(self, method: str, *args: object) -> Any:
        """Call `method` of the underlying object with `args`, and return the result."""
        return self.worker._call_with_model_arguments(
            _call_method, (self, method, args), {}, sync_directory=True
        )


def _call_method(target: object, name: str, args: tuple[object, ...]) -> object:
    return getattr(target, name)(*args)


class RemoteMethod(Method):
    __slots__ = ("_reference", "_schema")

    def __init__(self, reference: Reference, schema: Schema) -> None:
        self._reference, self._schema = reference, schema

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def name(self) -> str:
        return self._schema.name

    @property
    def raw(self) -> NoReturn:
        _reject_local_operation("`raw`")

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._reference.worker._call_with_model_arguments(self, args, kwargs)

    def invoke(self, /, *args: object, **kwargs: object) -> NoReturn:
        _reject_local_operation("invoke()")


class RemoteObject(Remote, Object):
    @property
    def type(self) -> NoReturn:
        _reject_local_operation("`type`")

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self), name) or (name.startswith("__") and name.endswith("__")):
            raise AttributeError(name)
        member = self._methods.get(name) or self._call_remote_method("__getattr__", name)
        if isinstance(member, Method) and name not in self._methods and name in self.methods:
            self._methods[name] = member
        return member

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            self._call_remote_method("__setattr__", name, value)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self.worker._call_with_model_arguments(self, args, kwargs)

    def __copy__(self) -> Any:
        return self.worker.call(copy.copy, self)

    def __deepcopy__(self, memo: object) -> Any:
        return self.worker.call(copy.deepcopy, self)

    def _get_address(self) -> int:
        # Objects in different workers can have the same address.
        return hash((self.worker.pid, self._call_remote_method("_get_address")))

    def _get_method_names(self) -> list[str]:
        return list(self._call_remote_method("_get_method_names"))

    def _get_method(self, name: str) -> Method:
        if name not in self._methods:
            self._methods[name] = self._call_remote_method("_get_method", name)
        return self._methods[name]

    def _get_attribute_names(self) -> list[str]:
        return list(self._call_remote_method("_get_attribute_names"))

    def _read_attribute(self, name: str) -> Any:
        return self._call_remote_method("_read_attribute", name)

    def _write_attribute(self, name: str, value: object) -> None:
        self._call_remote_method("_write_attribute", name, value)


class RemoteModule(RemoteObject, Module):
    """A proxy for a `Module` in a worker."""

    @property
    def extra_files(self) -> Mapping[str, bytes]:
        return MappingProxyType(self.worker.call(_get_extra_files, self))

    @property
    def optimization_report(self) -> OptimizationReport | None:
        report: OptimizationReport | None = self.worker.call(getattr, self, "optimization_report")
        return report

    def _list_modules(self, path: str) -> list[tuple[str, Module]]:
        return list(self._call_remote_method("_list_modules", path))

    def _get_tensor_locations(
        self, predicate: Callable[[Native, int], bool]
    ) -> dict[str, tuple[Module, str]]:
        return dict(self._call_remote_method("_get_tensor_locations", predicate))

    def train(self, mode: bool = True) -> Self:
        self._call_remote_method("train", mode)
        return self

    def load_weights(self, source: str | os.PathLike[str] | Mapping[str, object]) -> None:
        self._call_remote_method("load_weights", source)

    def save(
        self, path: str | os.PathLike[str], extra_files: Mapping[str, bytes | str] | None = None
    ) -> None:
        self._call_remote_method("save", path, extra_files)

    def optimize(self, precision: str = "float32") -> Module:
        optimized: Module = self._call_remote_method("optimize", precision)
        return optimized

    def _get_isolation(self) -> tuple[bool, float | None]:
        # The copy keeps isolation that was requested explicitly, but not isolation forced by an imported
        # torch.
        return (True, self.worker.timeout) if self.worker._is_explicit else (False, None)

    def _repr_html_(self) -> str | None:
        return None if self.closed else str(self._call_remote_method("_repr_html_"))


def _get_extra_files(module: Module) -> dict[str, bytes]:
    return dict(module.extra_files)


def get_proxy_constructor(value: Facade | Method) -> tuple[Callable[..., object], tuple[object, ...]]:
    """Return the constructor of the proxy for `value`, and its arguments after the reference."""
    if isinstance(value, Method):
        return RemoteMethod, (value.schema,)
    proxy_class = (
        RemoteModule if isinstance(value, Module) else RemoteObject if isinstance(value, Object) else Remote
    )
    return proxy_class._from_reference, (type(value).__name__, repr(value))
