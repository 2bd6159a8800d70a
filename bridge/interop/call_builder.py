"""Construction of the function that converts arguments, calls one Java overload and reads its result."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any

import jpype

from bridge.core.base import sharing
from bridge.core.base.conversion_error import ConversionError
from bridge.core.base.facade import Facade
from bridge.core.calls.unit_lock import UnitLock
from bridge.core.dispatch.dispatch_cache import Plan
from bridge.core.values.tensor import Tensor
from bridge.interop import (
    container_detection,
    facade_mapping,
    java_ownership,
    primitives,
    relocation,
    results,
    side_effects,
)
from bridge.interop.exceptions import translate_java_exception
from bridge.interop.invokers import create_invoker
from bridge.interop.overloads import Match
from bridge.interop.reflection import PRESETS, JavaType, Member
from bridge.interop.side_effects import TENSOR, Step
from bridge.runtime import scopes
from bridge.runtime.classes import J, Native, get_jdk_class
from bridge.runtime.handles import borrow, own
from bridge.runtime.threads import get_thread_state, guarded

Convert = Callable[[Any], Native]
ConvertAll = Callable[[Sequence[Any]], list[Native]]


def build_plan(name: str, match: Match, owner: JavaType, receiver_count: int) -> Plan:
    """Build the function that calls the overload in `match`.

    `receiver_count` is 1 if the first argument is a receiver, which error messages do not count.
    """
    member = match.member
    steps = [adapter.convert for adapter in match.adapters]
    if not member.is_binding:
        side_effects.record_shared_types(member)
        return _build_user_code_plan(member, _build_argument_converter(name, match, steps, receiver_count))
    for index, parameter in enumerate(member.parameters[: len(steps) - member.has_receiver]):
        if _is_cacheable(parameter):
            steps[index + member.has_receiver] = _add_boxing_cache(steps[index + member.has_receiver])
    convert, written_indices = (
        _build_argument_converter(name, match, steps, receiver_count),
        side_effects.find_written_arguments(member),
    )
    is_one_to_one = not match.is_varargs_call and len(steps) == member.has_receiver + member.parameter_count
    changes_mode = side_effects.may_change_mode(member)
    if is_one_to_one and not written_indices and not changes_mode and _is_pure_computation(member, owner):
        return _build_computation_plan(member, steps, convert)
    run = _build_binding_step(member, owner)
    if _may_resize(member):
        run = _add_resize_tracking(run)
    elif member.has_receiver and "ByVal" not in member.result.annotations:
        run = _track_result(member, owner, run)
    if changes_mode:
        run = side_effects.add_mode_invalidation(member, run)
    if written_indices:
        run = side_effects.add_write_protection(name, run, written_indices, receiver_count)

    @guarded
    def call_overload(args: Sequence[Any]) -> Any:
        try:
            return run(args, convert(args))
        except jpype.JException as exception:
            raise translate_java_exception(exception) from exception

    return call_overload


def _is_pure_computation(member: Member, owner: JavaType) -> bool:
    """Return whether `member` returns a number or a new tensor, with no retention or argument check."""
    result = member.result
    is_new = result.name in primitives.PRIMITIVES or (result.name == TENSOR and "ByVal" in result.annotations)
    keeps = side_effects.find_retained_arguments(member) or side_effects.find_memory_arguments(member)
    is_checked = (
        side_effects.is_indexing(member, owner)
        or side_effects.is_memory_access(member)
        or side_effects.may_overflow_division(member)
    )
    return is_new and not keeps and not is_checked and not _may_resize(member)


def _build_computation_plan(member: Member, steps: list[Convert], convert: ConvertAll) -> Plan:
    """Build the fast path for a pure computation: one function, with no wrappers."""
    apply, new, count = operator.call, object.__new__, len(steps)
    # A closed facade's pointer is None, and JavaCPP rejects null for a reference with no default.
    null_checked = [True] * member.has_receiver + [
        bool(parameter.annotations & {"ByRef", "ByVal"}) and "Default" not in parameter.annotations
        for parameter in member.parameters
    ]
    steps = [
        operator.attrgetter("_pointer") if step is facade_mapping.get_raw and is_checked else step
        for step, is_checked in zip(steps, null_checked, strict=True)
    ]
    # A JNI call with two arguments is faster than with more, so trailing numbers are packed in one array.
    packed_count = len(list(takewhile(_is_cacheable, reversed(member.parameters))))
    packed_count = packed_count if count - packed_count == 1 and packed_count > 1 else 0
    invoke, objects = create_invoker(member, packed_count), jpype.JArray(jpype.JObject)
    pack_arguments = lru_cache(maxsize=16, typed=True)(
        lambda *values: objects(list(map(apply, steps[1:], values, strict=True)))
    )

    read_number = (
        None
        if member.result.is_native
        else primitives.get_primitive_reader(member.result.name, member.result.cast)
    )

    @guarded
    def call_overload(args: Sequence[Any]) -> Any:
        try:
            if count == 1:
                result = invoke(steps[0](args[0]))
            elif count == 2:
                result = invoke(steps[0](args[0]), steps[1](args[1]))
            elif packed_count:
                result = invoke(steps[0](args[0]), pack_arguments(*args[1:]))
            else:
                result = invoke(*map(apply, steps, args, strict=True))
        except (ConversionError, jpype.JException) as exception:
            # If an argument is invalid, `convert` raises the error that names it.
            convert(args)
            raise translate_java_exception(exception) from exception
        if read_number:
            return read_number(result)
        if result is None:
            return None
        tensor = new(Tensor)
        tensor._pointer = own(result)
        return tensor

    return call_overload


def _is_cacheable(parameter: JavaType) -> bool:
    """Return whether `parameter` typically takes few distinct values, as dimensions and flags do."""
    return parameter.name in ("long", "int", "boolean")


def _add_boxing_cache(convert: Convert) -> Convert:
    """Cache the boxed results of `convert`, because boxing a number costs a JNI call."""
    box = get_jdk_class("util.Objects").requireNonNull
    return lru_cache(maxsize=16, typed=True)(lambda value: box(convert(value)))


def _build_argument_converter(
    name: str, match: Match, steps: list[Convert], receiver_count: int
) -> ConvertAll:
    defaults = [None] * (match.member.has_receiver + match.member.parameter_count - len(steps))
    last, is_varargs_call = len(steps) - 1, match.is_varargs_call

    def convert_arguments(args: Sequence[Any]) -> list[Native]:
        if is_varargs_call:
            args = (*args[:last], args[last:])
        natives: list[Native] = []
        try:
            for step in steps:
                natives.append(step(args[len(natives)]))
        except ConversionError as error:
            raise error.to_bridge_error(f"{name}() argument {len(natives) + 1 - receiver_count}") from None
        return natives + defaults if defaults else natives

    return convert_arguments


def _build_user_code_plan(member: Member, convert: ConvertAll) -> Plan:
    """Build a call of user code. It may block indefinitely, so it runs outside the reader-writer lock."""
    invoke, buffer = create_invoker(member), get_jdk_class("nio.Buffer")
    read = guarded(facade_mapping.wrap_general if member.is_constructor else results.read_value)

    def call_and_read(natives: list[Native]) -> Any:
        result = invoke(*natives)
        if isinstance(result, J.Pointer):
            borrow(result, *natives)
        elif isinstance(result, buffer) and natives:
            # A view of a buffer depends on the same native memory as the buffer.
            borrow(result, *getattr(natives[0], "_owners", ()))
        return read(result)

    def adopt_tensor(tensor: Native) -> Tensor | None:
        return None if tensor is None else Tensor._adopt(own(tensor))

    # The invoker returns a new tensor reference, so neither a tensor nor a number depends on the arguments.
    read_independent: Convert | None = adopt_tensor if member.result.name == TENSOR else None
    if member.result.name in primitives.PRIMITIVES:
        read_independent = primitives.get_primitive_reader(member.result.name)

    def call_overload(args: Sequence[Any]) -> Any:
        get_thread_state()
        try:
            if read_independent:
                return read_independent(invoke(*convert(args)))
            return call_and_read(convert(args))
        except jpype.JException as exception:
            raise translate_java_exception(exception) from exception
        finally:
            if side_effects.has_shared_script_object:
                UnitLock.invalidate_modes()
            java_ownership.collect_if_needed()

    # The call is not `guarded`, but must also convert its arguments outside any PointerScope.
    return partial(scopes.call_isolated, call_overload)  # type: ignore[call-arg]


def _build_binding_step(member: Member, owner: JavaType) -> Step:
    invoke, result = create_invoker(member), member.result
    if member.is_constructor and result.name == TENSOR:
        return _build_tensor_step(member, invoke)
    if member.is_constructor:
        wrap = facade_mapping.get_wrapper(result.name)
        if not result.is_native:
            return lambda _, natives: wrap(invoke(*natives))
        return lambda _, natives: wrap(borrow(own(invoke(*natives)), *natives))
    if side_effects.is_indexing(member, owner):
        invoke = side_effects.add_bounds_check(member, invoke)
    if side_effects.is_memory_access(member):
        invoke = side_effects.add_capacity_check(member, invoke)
    if side_effects.may_overflow_division(member):
        invoke = side_effects.add_division_check(member, invoke)
    if retained_indices := side_effects.find_retained_arguments(member):
        invoke = side_effects.add_argument_retention(member, invoke, retained_indices)
    if result.name == "void":
        return lambda _, natives: invoke(*natives)
    if result.name == TENSOR and "ByVal" in result.annotations:
        return _build_tensor_step(member, invoke)
    read_result = results.create_binding_reader(result)
    if not result.is_native or "ByVal" in result.annotations:
        return lambda _, natives: read_result(invoke(*natives), *natives)

    def run_step(args: Sequence[Any], natives: list[Native]) -> Any:
        returned = invoke(*natives)
        # For `return *this` and similar, JavaCPP returns an object that already has an owner.
        for argument, native in zip(args, natives, strict=False):
            if (
                returned is not None
                and type(native) is type(returned)
                and native.address() == returned.address()
            ):
                return (
                    argument
                    if isinstance(argument, Facade)
                    else facade_mapping.get_wrapper(result.name)(native)
                )
        return read_result(returned, *natives)

    return run_step


def _may_resize(member: Member) -> bool:
    is_container = member.declaring_class.startswith(PRESETS) and not facade_mapping.find_core_facade(
        member.declaring_class
    )
    return member.has_receiver and is_container and bool(relocation.RESIZING_METHOD.fullmatch(member.name))


def _add_resize_tracking(run: Step) -> Step:
    def run_step(args: Sequence[Any], natives: list[Native]) -> Any:
        try:
            return run(args, natives)
        finally:
            relocation.update_facades(natives[0])

    return run_step


def _track_result(member: Member, owner: JavaType, run: Step) -> Step:
    """Wrap `run` so that a result that points into a sequence is relocated after a resize."""
    result, item_getter = member.result, container_detection.find_item_getter(owner)
    if item_getter and not relocation.is_item_stored_inline(item_getter):
        item_getter = None
    if item_getter and result.is_array and result.type_arguments[0].is_native:
        return lambda args, natives: [
            relocation.track_item(item, natives[0], item_getter.name, index)
            for index, item in enumerate(run(args, natives))
        ]
    is_item = side_effects.is_indexing(member, owner)
    is_general = result.name.startswith(PRESETS) and not facade_mapping.find_core_facade(result.name)
    if not is_general or not ("ByRef" in result.annotations or (item_getter and is_item)):
        return run
    getter = create_invoker(member) if member.parameter_count == 0 else None

    def run_step(args: Sequence[Any], natives: list[Native]) -> Any:
        value, receiver = run(args, natives), natives[0]
        if any(value is argument for argument in args):
            return value
        if item_getter and is_item:
            index = (
                natives[1] if member.parameter_count else receiver.size() - 1 if member.name == "back" else 0
            )
            return relocation.track_item(value, receiver, item_getter.name, int(index))
        return relocation.track_member(value, receiver, getter)

    return run_step


def _build_tensor_step(member: Member, invoke: Callable[..., Native]) -> Step:
    memory = side_effects.find_memory_arguments(member)

    def run_step(_: Sequence[Any], natives: list[Native]) -> Tensor | None:
        tensor = invoke(*natives)
        if tensor is None:
            return None
        own(tensor)
        if memory and tensor.has_storage():
            # As with `from_blob`, the memory must outlive every view of the tensor.
            sharing.pin_memory(tensor, [natives[index] for index in memory])
        return Tensor._adopt(tensor)

    return run_step
