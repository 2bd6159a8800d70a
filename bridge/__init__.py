"""Run PyTorch models and the bytedeco Java API from Python. Importing the package has no side effects."""

from importlib import import_module

from bridge.errors import BridgeError as BridgeError

# The build reads the package metadata's version from this line.
__version__ = "0.1.0"

# Importing `typing` would take longer than importing this package.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from bridge.conformance.comparator import assert_conforms as assert_conforms
    from bridge.conformance.comparator import compare as compare
    from bridge.converter.conversion import convert as convert
    from bridge.core.calls.compilation import compile as compile
    from bridge.core.calls.method import Method as Method
    from bridge.core.objects.class_type import ClassType as ClassType
    from bridge.core.objects.module import Module as Module
    from bridge.core.objects.script_object import Object as Object
    from bridge.core.operators.registry import load_library as load_library
    from bridge.core.operators.registry import ops as ops
    from bridge.core.plain import Device as Device
    from bridge.core.types.named import EnumType as EnumType
    from bridge.core.types.named import InterfaceType as InterfaceType
    from bridge.core.types.named import NamedTupleType as NamedTupleType
    from bridge.core.types.type import Type as Type
    from bridge.core.values.ivalue import IValue as IValue
    from bridge.core.values.numbers import SymBool as SymBool
    from bridge.core.values.numbers import SymFloat as SymFloat
    from bridge.core.values.numbers import SymInt as SymInt
    from bridge.core.values.payloads import Await as Await
    from bridge.core.values.payloads import Enum as Enum
    from bridge.core.values.payloads import Future as Future
    from bridge.core.values.payloads import Generator as Generator
    from bridge.core.values.payloads import Opaque as Opaque
    from bridge.core.values.payloads import Quantizer as Quantizer
    from bridge.core.values.payloads import Storage as Storage
    from bridge.core.values.payloads import Stream as Stream
    from bridge.core.values.scalar import Scalar as Scalar
    from bridge.core.values.shape_meta import SymbolicShapeMeta as SymbolicShapeMeta
    from bridge.core.values.symbol import Dimname as Dimname
    from bridge.core.values.symbol import Symbol as Symbol
    from bridge.core.values.tensor import Tensor as Tensor
    from bridge.core.values.views import DictView as DictView
    from bridge.core.values.views import ListView as ListView
    from bridge.core.values.views import TupleView as TupleView
    from bridge.interop.namespace import java as java
    from bridge.interop.namespace import wrap as wrap
    from bridge.loader.inspect import inspect as inspect
    from bridge.loader.load import load as load
    from bridge.runtime.handles import live_handles as live_handles
    from bridge.runtime.jvm import start as start
    from bridge.runtime.threads import enable_grad as enable_grad
    from bridge.worker.client import Worker as Worker

# Public names and their modules, which are imported on first use.
_LAZY_EXPORTS: dict[str, str] = {
    "Await": "bridge.core.values.payloads",
    "ClassType": "bridge.core.objects.class_type",
    "Device": "bridge.core.plain",
    "DictView": "bridge.core.values.views",
    "Dimname": "bridge.core.values.symbol",
    "Enum": "bridge.core.values.payloads",
    "EnumType": "bridge.core.types.named",
    "Future": "bridge.core.values.payloads",
    "Generator": "bridge.core.values.payloads",
    "IValue": "bridge.core.values.ivalue",
    "InterfaceType": "bridge.core.types.named",
    "ListView": "bridge.core.values.views",
    "Method": "bridge.core.calls.method",
    "Module": "bridge.core.objects.module",
    "NamedTupleType": "bridge.core.types.named",
    "Object": "bridge.core.objects.script_object",
    "Opaque": "bridge.core.values.payloads",
    "Quantizer": "bridge.core.values.payloads",
    "Scalar": "bridge.core.values.scalar",
    "Storage": "bridge.core.values.payloads",
    "Stream": "bridge.core.values.payloads",
    "SymBool": "bridge.core.values.numbers",
    "SymFloat": "bridge.core.values.numbers",
    "SymInt": "bridge.core.values.numbers",
    "Symbol": "bridge.core.values.symbol",
    "SymbolicShapeMeta": "bridge.core.values.shape_meta",
    "Tensor": "bridge.core.values.tensor",
    "TupleView": "bridge.core.values.views",
    "Type": "bridge.core.types.type",
    "Worker": "bridge.worker.client",
    "assert_conforms": "bridge.conformance.comparator",
    "compare": "bridge.conformance.comparator",
    "compile": "bridge.core.calls.compilation",
    "convert": "bridge.converter.conversion",
    "enable_grad": "bridge.runtime.threads",
    "inspect": "bridge.loader.inspect",
    "java": "bridge.interop.namespace",
    "live_handles": "bridge.runtime.handles",
    "load": "bridge.loader.load",
    "load_library": "bridge.core.operators.registry",
    "ops": "bridge.core.operators.registry",
    "start": "bridge.runtime.jvm",
    "wrap": "bridge.interop.namespace",
}

__all__ = ["BridgeError", *_LAZY_EXPORTS]


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_EXPORTS:
            raise AttributeError(f"module 'bridge' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_LAZY_EXPORTS[name]), name)
        return value
