"""Compilation of source into a class, and queries on the compiled code."""

import ast
import itertools
from collections.abc import Callable, Iterable

from bridge.core.base.native_calls import build_vector, list_functions, to_qualified_name
from bridge.core.base.source_validation import validate_source
from bridge.core.codecs import factory
from bridge.core.ir.graph import Graph, has_member_reference
from bridge.core.ir.peephole_guards import guard_functions
from bridge.core.objects import class_metadata
from bridge.errors import BridgeError, CompileError
from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.handles import borrow, own, own_cached
from bridge.runtime.strings import read_text, to_native_string
from bridge.runtime.threads import guarded

# A callback that modifies a ClassType, and defines any new functions in a CompilationUnit.
Change = Callable[[Native, Native], object]

_prefix_counter = itertools.count()


def dry_run_change(class_type: Native, pointer: Native, change: Change) -> Native:
    """Apply `change` to a copy of `class_type`, and return the copy.

    A failed definition leaves invalid methods in its class, so each change is tried on a copy first.
    """
    trial_class = own(class_type.refine(build_vector(J.TypeVector(), factory.get_contained_types(pointer))))
    for hook in list_functions(class_type.getForwardPreHooks()):
        trial_class.addForwardPreHook(hook)
    for hook in list_functions(class_type.getForwardHooks()):
        trial_class.addForwardHook(hook)
    for name in map(to_native_string, class_metadata.registry.get_metadata(pointer).list_properties()):
        existing = own(class_type.getProperty(name))
        trial_class.addProperty(name, existing.get().getter(), existing.get().setter())
    scratch = own(J.CompilationUnit())
    change(trial_class, scratch)
    return borrow(trial_class, scratch)


def compile_functions(
    class_type: Native, unit: Native, source: str, *, static: bool = False, unique_prefix: bool = False
) -> list[Native]:
    """Compile `source` into `unit`, and return the new functions.

    Args:
        static: Compile functions without `self`, instead of methods of `class_type`.
        unique_prefix: Qualify the names with a unique prefix instead of the class name, which saving
            requires.
    """
    prefix = read_text(class_type.str()) + (
        f".aside{next(_prefix_counter)}" if unique_prefix or static else ""
    )
    text = validate_source(source) + "\n"
    try:
        functions = _define_functions(None if static else own(J.SimpleSelf(class_type)), unit, prefix, text)
    except BridgeError as error:
        raise CompileError(str(error)) from error.__cause__
    if not functions:
        raise CompileError("invalid source: expected at least one function definition (`def`)")
    guard_functions(functions, unit)
    return functions


@guarded
def _define_functions(receiver: Native | None, unit: Native, prefix: str, source: str) -> list[Native]:
    resolver = own(get_torch_function("nativeResolver", J.NativeResolver)())
    name = own(J.QualifiedNameOptional(to_qualified_name(prefix)))
    return list_functions(own(unit.define(name, to_native_string(source), resolver, receiver)))


def has_redefinition(class_type: Native, unit: Native, source: str) -> bool:
    """Return whether `source` defines a method whose name a removed method still occupies in `unit`."""
    names = [
        node.name for node in ast.parse(validate_source(source)).body if isinstance(node, ast.FunctionDef)
    ]
    owner = read_text(class_type.str())
    return any(unit.find_function(to_qualified_name(f"{owner}.{name}")) is not None for name in names)


def copy_unit_reference(unit: Native) -> Native:
    """Return a reference to `unit` that `live_handles()` omits. Java can copy one only via a class."""
    owner_class = own(J.ClassType.create(own(J.QualifiedNameOptional(to_qualified_name("UnitOwner"))), unit))
    return own_cached(owner_class.compilation_unit())


def find_member_user(functions: Iterable[Native], operators: Iterable[str], name: str) -> str | None:
    """Return the name of the first of `functions` in which one of `operators` refers to member `name`."""
    kinds = [f"prim::{operator}" for operator in operators]
    for function in functions:
        if function.isGraphFunction() and has_member_reference(
            Graph(J.GraphFunction(function)), name, *kinds
        ):
            return read_text(function.name())
    return None


def format_signature(function: Native) -> str:
    return read_text(get_torch_function("toString", J.BytePointer, J.FunctionSchema)(function.getSchema()))
