"""Overload resolution of a Java method by argument types."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bridge.core.dispatch.argument_types import ArgumentType, format_argument_type
from bridge.core.dispatch.dispatch_cache import build_mismatch_error
from bridge.errors import BridgeTypeError
from bridge.interop import container_detection
from bridge.interop.adapter import Adapter
from bridge.interop.misdeclared import describe_misdeclaration, is_misdeclared
from bridge.interop.parameters import adapt_object, find_adapter
from bridge.interop.reflection import JavaType, Member

_OWNING_RESULT = re.compile(r"Tensor|T_\w+|\w+(?<!ArrayRef)Vector")
_OMITTED_ARGUMENT_COST = 3
_VARARGS_COST = 14


class Match(NamedTuple):
    member: Member
    adapters: list[Adapter]
    """One for the receiver, if there is one, and one for each parameter that has an argument."""
    is_varargs_call: bool
    """Whether the last adapter takes all the remaining arguments."""
    cost: int


def find_best_match(
    name: str, members: Sequence[Member], owner: JavaType, argument_types: Sequence[ArgumentType]
) -> Match | None:
    """Return the lowest-cost match, or None. For an instance method, the receiver's type is first."""
    matches = [
        match
        for member in members
        if _is_usable(member, argument_types)
        for match in _iterate_matches(member, owner, argument_types)
    ]
    matches.sort(key=lambda match: match.cost)
    if not matches:
        return None
    best = matches[0]
    if (
        best.is_varargs_call
        and len(argument_types) == 1
        and argument_types[0].name == "int"
        and any(map(_is_array_allocator, members))
    ):
        # In Java, this argument would be an element count.
        return None
    # The presets repeat a function for several Java mappings of one C++ type, so their ties are equivalent.
    tied_members = [
        match.member for match in matches if match.cost == best.cost and not match.member.is_binding
    ]
    if len(set(tied_members)) > 1:
        arguments = ", ".join(map(format_argument_type, argument_types[best.member.has_receiver :]))
        raise BridgeTypeError(
            f"{name}({arguments}) is ambiguous between "
            f"{' and '.join(tied_member.signature for tied_member in tied_members)}; "
            "pass a Java object of the intended type, such as jpype.JObject(value, its_class)"
        )
    return best


def build_no_match_error(
    name: str,
    members: Sequence[Member],
    owner: JavaType,
    argument_types: Sequence[ArgumentType],
    receiver_count: int,
) -> BridgeTypeError:
    """Build the error that lists `members`. `receiver_count` is 1 for a bound call, otherwise 0."""
    explicit_types = argument_types[receiver_count:]
    ranked = sorted(members, key=lambda member: -_score_similarity(member, explicit_types))
    hint = describe_misdeclaration(ranked[0]) if ranked[0].is_binding else ""
    if (
        len(explicit_types) == 1
        and explicit_types[0].name == "int"
        and any(map(_is_array_allocator, members))
    ):
        hint = "pass the items as a list, or jpype.JLong(n) to allocate n elements"
    elif all(member.has_receiver for member in members) and not (
        argument_types and adapt_object(owner, argument_types[0], False)
    ):
        hint = "the first argument of an instance method must be the receiver"
    return build_mismatch_error(
        name, map(format_argument_type, explicit_types), [member.signature for member in ranked], hint
    )


def _score_similarity(member: Member, argument_types: Sequence[ArgumentType]) -> int:
    pairs = zip(member.parameters, argument_types, strict=False)
    compatible_count = sum(
        find_adapter(parameter, argument_type, member.is_binding) is not None
        for parameter, argument_type in pairs
    )
    return 2 * compatible_count - abs(member.parameter_count - len(argument_types))


def _is_array_allocator(member: Member) -> bool:
    return member.is_constructor and container_detection.is_array_allocator(member)


def _is_usable(member: Member, argument_types: Sequence[ArgumentType]) -> bool:
    if not member.is_binding:
        return True
    if is_misdeclared(member.result):
        return False
    if _is_array_allocator(member):
        return len(argument_types) == 1 and argument_types[0].name == "object"
    # JNI pins an array only for one call, but the result could keep pointing into it. Each such overload has
    # an equivalent that takes an ArrayRef, whose memory is retained.
    takes_view = any(
        parameter.is_array
        and not parameter.type_arguments[0].is_native
        and "ArrayRef" in parameter.cast + member.declaring_class
        for parameter in member.parameters
    )
    return not (
        takes_view and member.result.is_native and not _OWNING_RESULT.fullmatch(member.result.simple_name)
    )


def _iterate_matches(
    member: Member, owner: JavaType, argument_types: Sequence[ArgumentType]
) -> Iterator[Match]:
    argument_count = len(argument_types) - member.has_receiver
    if argument_count < 0 or (argument_count > member.parameter_count and not member.is_varargs):
        return
    receiver = [adapt_object(owner, argument_types[0], False)] if member.has_receiver else []
    if None in receiver:
        return
    parameters, argument_types = member.parameters, argument_types[member.has_receiver :]
    call_variants = []
    if argument_count <= member.parameter_count and all(
        _has_default(parameter) for parameter in parameters[argument_count:]
    ):
        call_variants.append(
            (argument_types, False, _OMITTED_ARGUMENT_COST * (member.parameter_count - argument_count))
        )
    # With empty varargs, the presets' `sum(x)` would reduce over no dimensions.
    if member.is_varargs and argument_count >= member.parameter_count - (not member.is_binding):
        fixed_count = member.parameter_count - 1
        call_variants.append(
            (
                [
                    *argument_types[:fixed_count],
                    ArgumentType("list", frozenset(argument_types[fixed_count:])),
                ],
                True,
                _VARARGS_COST * (not member.is_binding),
            )
        )
    for variant_types, is_varargs_call, extra_cost in call_variants:
        adapters = [
            find_adapter(parameter, argument_type, member.is_binding)
            for parameter, argument_type in zip(parameters, variant_types, strict=False)
        ]
        if None not in adapters:
            cost = extra_cost + member.has_receiver + sum(adapter.cost for adapter in filter(None, adapters))
            yield Match(member, list(filter(None, [*receiver, *adapters])), is_varargs_call, cost)


def _has_default(parameter: JavaType) -> bool:
    return "Default" in parameter.annotations and parameter.is_native
