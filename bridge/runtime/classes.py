"""Lazy lookup of the presets' classes and functions."""

from functools import cache
from typing import Any

import jpype

from bridge.runtime import jvm

# The JPype wrapper of a Java object or class.
Native = Any
MAX_JAVA_ARRAY_LENGTH = 2**31 - 16

_PRESETS_PACKAGE = "org.bytedeco.pytorch."
_FUNCTIONS_CLASS = _PRESETS_PACKAGE + "global.torch"
_QUALIFIED_NAMES = {
    "TypePtr": _PRESETS_PACKAGE + "Type$TypePtr",
    **{name: f"org.bytedeco.javacpp.{name}" for name in ("Pointer", "BytePointer", "LongPointer")},
    **{
        name: f"{_FUNCTIONS_CLASS}${name}"
        for name in ("AttributeKind", "Layout", "MemoryFormat", "QScheme", "ScalarType", "TypeKind")
    },
}


class _ClassNamespace:
    """The presets' classes by simple name: `J.IValue` is a class, and `J.IValueArray` its array class."""

    def __getattr__(self, name: str) -> Native:
        if name.startswith("_"):
            raise AttributeError(name)
        jvm.ensure_started()
        if name.endswith("Array"):
            java_class = jpype.JArray(getattr(self, name.removesuffix("Array")))
        else:
            java_class = jpype.JClass(_QUALIFIED_NAMES.get(name, _PRESETS_PACKAGE + name))
        setattr(self, name, java_class)
        return java_class

    def __init__(self) -> None:
        self.long, self.byte = jpype.JLong, jpype.JByte


J = _ClassNamespace()


@cache
def get_jdk_class(name: str) -> Native:
    """Return the JDK class `java.<name>`, as in `get_jdk_class("util.List")`."""
    return jpype.JClass(f"java.{name}")


@cache
def get_torch_function(name: str, result: Native, *parameters: Native) -> Native:
    """Return a callable for the overload of `global.torch.<name>` with the given signature.

    `result` is the return type, or None for void. JPype would take most of a second to wrap that class's
    10,000 methods, so each is looked up as a method handle.
    """
    jvm.ensure_started()
    return_type = get_jdk_class("lang.Void").TYPE if result is None else result.class_
    types = jpype.JArray(get_jdk_class("lang.Class"))([parameter.class_ for parameter in parameters])
    signature = get_jdk_class("lang.invoke.MethodType").methodType(return_type, types)
    declaring_class = get_jdk_class("lang.Class").forName(
        _FUNCTIONS_CLASS, True, J.Pointer.class_.getClassLoader()
    )
    return (
        get_jdk_class("lang.invoke.MethodHandles")
        .publicLookup()
        .findStatic(declaring_class, name, signature)
        .invokeWithArguments
    )
