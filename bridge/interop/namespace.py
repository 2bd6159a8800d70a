"""`bridge.java` and `bridge.wrap`: the entry points to Java classes and objects."""

import zipfile
from functools import cache
from typing import Any

import jpype

from bridge.core.base.conversion_error import describe_value
from bridge.core.base.facade import Facade
from bridge.core.dispatch.dispatch_cache import format_suggestion
from bridge.errors import BridgeAttributeError, BridgeTypeError, MissingClassError
from bridge.interop import facade_mapping, primitives, results
from bridge.interop.exceptions import translate_java_exception
from bridge.interop.objects import get_facade_class
from bridge.interop.reflection import FUNCTIONS, JAVACPP, PRESETS, find_class
from bridge.runtime.classes import J, Native, get_jdk_class
from bridge.runtime.handles import borrow
from bridge.runtime.threads import guarded

# The prefixes that are searched for an unqualified name.
_PACKAGES = (PRESETS, f"{FUNCTIONS}$", JAVACPP)


def find_named_class(name: str) -> Native | None:
    """Find a class by its qualified name (nested classes follow `.` or `$`) or its name in the presets."""
    if name == "torch":
        return find_class(FUNCTIONS)
    parts = name.split(".")
    if not all(part.replace("$", "_").isidentifier() for part in parts):
        return None
    binary_names = ["$".join([".".join(parts[:end]), *parts[end:]]) for end in range(len(parts), 0, -1)]
    binary_names += [package + "$".join(parts) for package in _PACKAGES]
    for binary_name in binary_names:
        try:
            java_class = find_class(binary_name)
        except get_jdk_class("lang.NoClassDefFoundError") as error:
            # On a case-insensitive file system, Java finds a class file whose name differs in case.
            if "wrong name" not in str(error):
                raise
        else:
            if java_class is not None:
                return java_class
    return None


@cache
@guarded
def list_presets_classes() -> list[str]:
    location = J.Tensor.class_.getProtectionDomain().getCodeSource().getLocation()
    path, prefix = str(get_jdk_class("io.File")(location.toURI()).getPath()), PRESETS.replace(".", "/")
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as jar:
        entries = [name.removeprefix(prefix) for name in jar.namelist() if name.endswith(".class")]
    names = (entry.removesuffix(".class").removeprefix("global/torch$") for entry in entries)
    return sorted(name for name in names if name.isidentifier())


class JavaNamespace:
    """Namespace of the presets' classes, with their functions under `torch` and `import_class` for others."""

    @guarded
    def import_class(self, name: str) -> Any:
        """Return the facade class of a Java class on the classpath.

        Args:
            name: The qualified name, such as "com.acme.Ranker".

        Raises:
            TypeError: `name` is not a str.
            MissingClassError: The class is not on the classpath.
        """
        if not isinstance(name, str):
            raise BridgeTypeError(
                f"name: expected a class name such as 'com.acme.Ranker', got {describe_value(name)}"
            )
        try:
            java_class = find_named_class(name)
            if java_class is not None:
                return get_facade_class(java_class)
        except jpype.JException as exception:
            raise translate_java_exception(exception) from exception
        relative_name = name.removeprefix(PRESETS)
        hint = "" if "." in relative_name else format_suggestion(relative_name, list_presets_classes())
        raise MissingClassError(
            f"Java class {name!r} not found"
            + (hint or "; pass its jar or directory to bridge.start(classpath=[...]) before any other use")
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        try:
            java_class = vars(self)[name] = self.import_class(name)
        except MissingClassError as error:
            raise BridgeAttributeError(str(error)) from None
        return java_class

    def __dir__(self) -> list[str]:
        return ["import_class", "torch", *list_presets_classes()]

    def __repr__(self) -> str:
        return "<bridge.java>"


java = JavaNamespace()


@guarded
def wrap(java_object: object) -> Any:
    """Wrap a JPype object or class in a facade. The caller keeps ownership, and the facade never closes it.

    Args:
        java_object: A JPype object or class. None and facades are returned unchanged.

    Returns:
        A Python value for a Java string, boxed number or array, and otherwise a facade.
        A core facade, such as a Tensor or an IValue, holds its own reference.

    Raises:
        TypeError: `java_object` is not a JPype object.
    """
    if java_object is None or isinstance(java_object, Facade):
        return java_object
    if isinstance(java_object, jpype.JClass):
        return get_facade_class(java_object.class_)
    if not isinstance(type(java_object), jpype.JClass):
        raise BridgeTypeError(f"java_object: expected a JPype object, got {describe_value(java_object)}")
    # A JPype cast hides the object's runtime class.
    native = get_jdk_class("util.Optional").ofNullable(java_object).orElse(None)
    if native is None:
        return None
    name = str(native.getClass().getTypeName())
    if name == "java.lang.String" or name in primitives.UNBOXED or name.endswith("[]"):
        return results.read_value(native)
    is_same = type(java_object) is type(native)
    return facade_mapping.get_wrapper(name)(java_object if is_same else borrow(native, java_object))
