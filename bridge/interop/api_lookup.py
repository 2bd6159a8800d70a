"""Lookup of a class, function or operator by its Java or Python name, for `torchbridge api`."""

from typing import Any

import jpype

from bridge.core.dispatch.dispatch_cache import format_suggestion
from bridge.core.operators.registry import find_operator, list_operator_names
from bridge.errors import BridgeKeyError
from bridge.interop import facade_mapping
from bridge.interop.exceptions import translate_java_exception
from bridge.interop.namespace import find_named_class, list_presets_classes
from bridge.interop.reflection import (
    FUNCTIONS,
    JAVACPP,
    PRESETS,
    JavaClassInfo,
    Member,
    get_class_info,
    to_python_name,
)
from bridge.runtime.threads import guarded
from bridge.schema import api_mapping

Entry = dict[str, Any]


@guarded
def look_up_name(name: str) -> list[Entry]:
    """Return every entry that `name` matches. "matmul" is both a function and an operator."""
    short_name = name.removeprefix("bridge.").removeprefix("torch.ops.").removeprefix("ops.")
    try:
        entries = _find_java_entries(short_name) or _find_java_entries(short_name.removeprefix("java."))
        entries += _find_operator_entries(short_name)
        if not entries:
            raise BridgeKeyError(f"unknown class, function or operator {name!r}{_format_hint(short_name)}")
    except jpype.JException as exception:
        raise translate_java_exception(exception) from exception
    return entries


def _find_java_entries(name: str) -> list[Entry]:
    if (cls := find_named_class(name)) is not None:
        return [_build_class_entry(get_class_info(cls))]
    info, member = _resolve_member(name)
    if info is None:
        return []
    names = [candidate for candidate in info.method_names if member in (candidate, to_python_name(candidate))]
    return [
        {"kind": "function", "class": info.name, **_build_method_entry(info, candidate)}
        for candidate in names
    ]


def _resolve_member(name: str) -> tuple[JavaClassInfo | None, str]:
    class_name, _, member = name.rpartition(".")
    cls = find_named_class(class_name or "torch")
    return None if cls is None else get_class_info(cls), member


def _find_operator_entries(name: str) -> list[Entry]:
    parts = name.replace("::", ".").split(".")
    namespace, short_name, *overload = ["aten", *parts] if len(parts) == 1 else parts
    operator = find_operator(f"{namespace}::{short_name}")
    if operator is None or (overload and ".".join(overload) not in operator.overloads):
        return []
    python_path = f"bridge.ops.{namespace}.{short_name}"
    overloads = [
        {"python": f"{python_path}.{candidate.name}", "schema": str(candidate.schema)}
        for candidate in operator.overloads.values()
        if overload in ([], [candidate.name])
    ]
    return [{"kind": "operator", "name": operator.name, "python": python_path, "overloads": overloads}]


def _format_hint(name: str) -> str:
    if "::" in name or name.startswith("aten."):
        return format_suggestion(name.replace(".", "::", 1), list_operator_names())
    info, member = _resolve_member(name)
    if info is None:
        suggestion = (
            format_suggestion(name.rpartition(".")[2], list_presets_classes())
            if name.startswith(PRESETS)
            else ""
        )
        return suggestion or "; pass a class's jar with --classpath, or an operator's library with --library"
    if "." in name:
        return format_suggestion(member, info.method_names)
    operators = (candidate.removeprefix("aten::") for candidate in list_operator_names())
    return format_suggestion(name, {*list_presets_classes(), *info.method_names, *operators})


def _build_class_entry(info: JavaClassInfo) -> Entry:
    parent, facade = info.cls.getSuperclass(), facade_mapping.find_core_facade(info.name)
    # Reading the signatures of all 8,700 functions would take seconds.
    is_brief = info.name == FUNCTIONS
    return {
        "kind": "class",
        "name": info.name,
        "extends": None if parent is None else str(parent.getName()),
        "python": _format_class_name(info),
        "facade": None if facade is None else f"bridge.{facade.__name__}",
        "constructors": {
            **_get_python_usage(info, info.type.simple_name, f"{_format_class_name(info)}(...)"),
            "overloads": [member.signature for member in info.constructors],
        },
        "methods": [] if is_brief else [_build_method_entry(info, name) for name in info.method_names],
        "functions": info.method_names if is_brief else [],
        "fields": sorted(info.fields),
        "nested": sorted(info.nested),
    }


def _format_class_name(info: JavaClassInfo) -> str:
    if info.name == FUNCTIONS:
        return "bridge.java.torch"
    for package in (f"{FUNCTIONS}$", PRESETS, JAVACPP):
        relative_name = info.name.removeprefix(package)
        if relative_name != info.name and "." not in relative_name:
            return f"bridge.java.{relative_name.replace('$', '.')}"
    return f"bridge.java.import_class({info.name!r})"


def _build_method_entry(info: JavaClassInfo, name: str) -> Entry:
    members = info.get_methods(name)
    is_inherited = all(member.declaring_class != info.name for member in members)
    return {
        "name": name,
        **_get_python_usage(info, name, _format_call(info, members)),
        "inherited_from": members[0].declaring_class if is_inherited else None,
        "overloads": [member.signature for member in members],
    }


def _get_python_usage(info: JavaClassInfo, name: str, default_usage: str) -> Entry:
    """Return the Python usage of member `name`, or the reason that a core facade omits it."""
    short_name = info.name.removeprefix(PRESETS)
    mapping = (
        api_mapping.load_python_names(short_name).get(name) if short_name in api_mapping.RECEIVERS else None
    )
    return (
        {"python": default_usage, "reason": None}
        if mapping is None
        else {"python": mapping.python or None, "reason": mapping.reason or None}
    )


def _format_call(info: JavaClassInfo, members: list[Member]) -> str:
    name, arguments = (
        to_python_name(members[0].name),
        "..." if any(member.parameter_count for member in members) else "",
    )
    if not any(member.has_receiver for member in members):
        return f"{_format_class_name(info)}.{name}({arguments})"
    if facade_mapping.find_core_facade(info.name):
        return f"{_format_class_name(info)}.{name}({', '.join(filter(None, ['obj', arguments]))})"
    return f"obj.{name}({arguments})"
