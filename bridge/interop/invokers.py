"""Invocation of one specific overload. JPype would select its own, after wrapping all methods."""

from collections.abc import Callable
from functools import partial

import jpype

from bridge.interop.java_ownership import share_with_java
from bridge.interop.reflection import Member, ensure_accessible
from bridge.runtime import method_handles, scopes
from bridge.runtime.classes import J, Native, get_jdk_class


def create_invoker(member: Member, packed_count: int = 0) -> Callable[..., Native]:
    """Return a function that calls `member` with the receiver, if any, and the arguments.

    The last `packed_count` arguments are passed in one Java array. An undefined Tensor is returned as null,
    and a Tensor from user code as a new reference.
    """
    scopes.observe_class(member.declaring_class)
    invoke = _create_direct_invoker(member, packed_count)
    if member.declaring_class == scopes.SCOPE_CLASS:
        # `attach` and `detach` would otherwise free a pointer that a facade owns.
        return lambda *natives: scopes.call_in_user_scopes(invoke, *map(share_with_java, natives))
    return invoke if member.is_binding else partial(scopes.call_in_user_scopes, invoke)


def _create_direct_invoker(member: Member, packed_count: int) -> Callable[..., Native]:
    try:
        handle = method_handles.unreflect_member(ensure_accessible(member.reflected))
    except get_jdk_class("lang.IllegalAccessException"):
        if member.is_constructor:
            raise
        return _create_reflective_invoker(member)
    if member.result.cls == J.Tensor.class_:
        is_fresh = member.is_binding and (member.is_constructor or "ByVal" in member.result.annotations)
        handle = method_handles.chain_handles(
            handle, method_handles.get_undefined_tensor_filter(copied=not member.is_binding, fresh=is_fresh)
        )
    if packed_count:
        handle = handle.asSpreader(jpype.JArray(jpype.JObject).class_, packed_count)
    return method_handles.to_function(handle)


def _create_reflective_invoker(member: Member) -> Callable[..., Native]:
    """Return an invoker for a caller-sensitive JDK method, such as `Class.forName`."""

    def invoke_method(*natives: Native) -> Native:
        receiver, *arguments = natives if member.has_receiver else (None, *natives)
        try:
            return member.reflected.invoke(receiver, jpype.JArray(jpype.JObject)(arguments))
        except get_jdk_class("lang.reflect.InvocationTargetException") as exception:
            raise exception.getCause() from None

    return invoke_method
