"""Side effects inferred from the presets' declarations, and the wrappers that make them safe."""

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from bridge.core.calls.unit_lock import UnitLock
from bridge.core.codecs.signature import reject_arrays
from bridge.core.operators import division
from bridge.core.operators.resize_rollback import restore_shapes_on_failure
from bridge.errors import BridgeIndexError
from bridge.interop import container_detection, facade_mapping
from bridge.interop.reflection import FUNCTIONS, JAVACPP, PRESETS, JavaType, Member
from bridge.interop.relocation import find_root_owner
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.threads import lock_exclusively

# Calls Java, with the Python arguments and their converted values.
Step = Callable[[Sequence[Any], list[Native]], Any]

TENSOR = PRESETS + "Tensor"
_TENSOR_FUNCTIONS = (FUNCTIONS, TENSOR, PRESETS + "TensorBase")
_IN_PLACE = re.compile(r"([^_]_|^__i\w+__|_out|set_data|set_requires_grad|backward|[a-z]Put)(_symint)?$")
_DIVISION = re.compile(r"(div|divide|lcm)(_|_out|_outf)?")
# Arguments that static functions retain, such as a handler or an allocator.
_retained_by_libtorch: dict[int, Native] = {}
_SCRIPT_OBJECTS = frozenset(PRESETS + name for name in ("JitModule", "JitObject", "Obj"))
# Whether user code may hold a script module, whose mode any later call into that code can change.
has_shared_script_object = False


def record_shared_types(member: Member) -> None:
    """Set `has_shared_script_object` if `member`, which is user code, takes or returns a script object."""
    global has_shared_script_object
    if any(map(_has_script_object, (member.result, *member.parameters))):
        has_shared_script_object = True


def _has_script_object(java_type: JavaType) -> bool:
    return java_type.name in _SCRIPT_OBJECTS or any(map(_has_script_object, java_type.type_arguments))


def may_change_mode(member: Member) -> bool:
    """Return whether a member of the presets can assign a script module's `training` or a submodule."""
    if member.has_receiver and member.declaring_class in _SCRIPT_OBJECTS:
        return member.result.name == "void" or member.name in ("forward", "run_method", "put")
    return any(
        parameter.name in _SCRIPT_OBJECTS and parameter.is_mutable_reference
        for parameter in member.parameters
    )


def add_mode_invalidation(member: Member, run: Step) -> Step:
    """Wrap `run` so that it invalidates the cached analyses that depend on `training`."""
    # A setter excludes other threads. A call that runs the model does not.
    lock = lock_exclusively if member.result.name == "void" else nullcontext

    def run_and_invalidate(args: Sequence[Any], natives: list[Native]) -> Any:
        with lock():
            try:
                return run(args, natives)
            finally:
                UnitLock.invalidate_modes()

    return run_and_invalidate


def find_memory_arguments(member: Member) -> list[int]:
    """Return the indices of the arguments of `member` that are raw memory."""
    indexed_parameters = enumerate(member.parameters, member.has_receiver)
    return [
        index
        for index, parameter in indexed_parameters
        if parameter.name.startswith(JAVACPP) and not parameter.annotations
    ]


def find_written_arguments(member: Member) -> list[int]:
    """Return the indices of the tensors that `member` writes to, including the receiver."""
    if member.declaring_class not in _TENSOR_FUNCTIONS or member.is_constructor:
        return []
    written_indices = [
        index
        for index, parameter in enumerate(member.parameters, member.has_receiver)
        if parameter.name == TENSOR and parameter.is_mutable_reference
    ]
    # Functions that only resize take a const reference, and functions on lists take a view.
    if not written_indices and member.name.removesuffix("_symint").endswith("_outf"):
        return [member.parameter_count - 1]
    is_in_place = _IN_PLACE.search(member.name) and (
        member.has_receiver or not member.name.endswith("backward")
    )
    return (
        sorted({0, *written_indices})
        if is_in_place and (member.has_receiver or member.parameter_count)
        else written_indices
    )


def add_write_protection(name: str, run: Step, written_indices: list[int], receiver_count: int) -> Step:
    def run_exclusively(args: Sequence[Any], natives: list[Native]) -> Any:
        targets = {index: args[index] for index in written_indices if index < len(args)}
        for index, value in targets.items():
            reject_arrays(value, f"{name}() argument {index + 1 - receiver_count}")
        with lock_exclusively(), restore_shapes_on_failure(targets.values()):
            return run(args, natives)

    return run_exclusively


def may_overflow_division(member: Member) -> bool:
    """Return whether `member` is `lcm`, or a tensor division that takes a rounding mode."""
    if member.declaring_class not in _TENSOR_FUNCTIONS or not _DIVISION.fullmatch(member.name):
        return False
    return member.name.startswith("lcm") or any(
        parameter.simple_name == "StringViewOptional" for parameter in member.parameters
    )


def add_division_check(member: Member, invoke: Callable[..., Native]) -> Callable[..., Native]:
    """Wrap `invoke` with the check of `bridge.ops` for a division that would raise SIGFPE."""
    name = member.name.partition("_")[0]
    # An `_out` function takes its output first.
    start = int(member.name.endswith("_out"))

    def call_checked(*natives: Native) -> Native:
        dividend, divisor, *rest = natives[start:]
        if name == "lcm" or (rest[0].has_value() and rest[0].get().getString() == "trunc"):
            division.check_operands(f"aten::{name}", own(J.IValue(dividend)), own(J.IValue(divisor)))
        return invoke(*natives)

    return call_checked


def is_indexing(member: Member, owner: JavaType) -> bool:
    if not member.has_receiver or container_detection.find_item_getter(owner) is None:
        return False
    takes_index = (
        member.parameter_count > (member.name in ("put", "set")) and member.parameters[0].name == "long"
    )
    is_indexed = takes_index and member.name in ("get", "at", "put", "set", "extract")
    return is_indexed or member.name in ("front", "back", "pop_back")


def add_bounds_check(member: Member, invoke: Callable[..., Native]) -> Callable[..., Native]:
    """Wrap `invoke` with an index check, which most C++ sequence methods lack."""

    def call_checked(sequence: Native, *natives: Native) -> Native:
        index, size = int(natives[0]) if natives else 0, int(sequence.size())
        if not 0 <= index < size:
            raise BridgeIndexError(f"{member.name}(): index {index} is out of range for size {size}")
        return invoke(sequence, *natives)

    return call_checked


def is_memory_access(member: Member) -> bool:
    """Return whether `member` is `get` or `put` of a numeric pointer, with an index or an array."""
    is_pointer = re.fullmatch(rf"{JAVACPP}(?!Pointer)\w+Pointer", member.declaring_class)
    if (
        not is_pointer
        or member.name not in ("get", "put")
        or not member.has_receiver
        or not member.parameter_count
    ):
        return False
    first = member.parameters[0]
    return first.is_array or (first.name == "long" and member.parameter_count == 1 + (member.name == "put"))


def add_capacity_check(member: Member, invoke: Callable[..., Native]) -> Callable[..., Native]:
    """Wrap `invoke` with a check of the capacity, which JavaCPP records but does not check."""
    takes_array = member.parameters[0].is_array

    def call_member(pointer: Native, first: Native, *rest: Native) -> Native:
        start, count = (0, int(rest[-1]) if rest else len(first)) if takes_array else (int(first), 1)
        capacity = _get_allocated_capacity(pointer)
        if capacity and not 0 <= start + pointer.position() <= capacity - count:
            raise BridgeIndexError(
                f"{member.name}(): indices {start} to {start + count - 1} are out of range "
                f"for a pointer with capacity {capacity}"
            )
        return invoke(pointer, first, *rest)

    return call_member


def _get_allocated_capacity(pointer: Native) -> int:
    """Return the capacity of an owning `pointer`, else 0. A cast's capacity is in its source's elements."""
    attributes = vars(pointer)
    is_derived = any(isinstance(owner, J.Pointer) for owner in attributes.get("_owners", ()))
    return int(pointer.capacity()) if "_handle" in attributes and not is_derived else 0


def find_retained_arguments(member: Member) -> list[int]:
    """Return the indices of the arguments that C++ receives by pointer or view, and may retain."""
    if not member.has_receiver and member.result.name != "void":
        return []

    def is_retainable(parameter: JavaType) -> bool:
        if (
            member.declaring_class.startswith(PRESETS + "TensorIterator")
            and parameter.simple_name == "TensorBase"
        ):
            # An iterator borrows its operands.
            return "ByRef" in parameter.annotations
        if member.declaring_class.endswith(("ArrayRefVector", "StringViewVector")):
            # Its items are views of the arguments.
            is_native = (parameter.type_arguments[0] if parameter.is_array else parameter).is_native
            return is_native and member.name in ("put", "push_back", "insert")
        if not parameter.is_native or facade_mapping.find_core_facade(parameter.name):
            return False
        if (
            "ArrayRef" in parameter.name
            or "StringView" in parameter.annotations
            or "Optional" in member.declaring_class
        ):
            # A setter returns its receiver.
            return member.result.name == member.declaring_class
        is_copied = parameter.annotations & {"ByRef", "ByVal", "StdString", "StdVector"}
        return "SharedPtr" in parameter.annotations or not (
            is_copied or parameter.simple_name == "BytePointer"
        )

    indexed_parameters = enumerate(member.parameters, member.has_receiver)
    return [index for index, parameter in indexed_parameters if is_retainable(parameter)]


def add_argument_retention(
    member: Member, invoke: Callable[..., Native], retained_indices: list[int]
) -> Callable[..., Native]:
    def call_member(*natives: Native) -> Native:
        result = invoke(*natives)
        retained_objects = _get_retained_objects(natives[0]) if member.has_receiver else _retained_by_libtorch
        retained_objects.update((id(natives[index]), natives[index]) for index in retained_indices)
        return result

    return call_member


def _get_retained_objects(receiver: Native) -> dict[int, Native]:
    receiver = find_root_owner(receiver)
    retained_objects: dict[int, Native] = getattr(receiver, "_retained", {})
    receiver._retained = retained_objects
    return retained_objects
