"""Calls into libtorch with a stack of IValues. No function here validates its arguments."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache

from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.handles import borrow, own, own_cached
from bridge.runtime.strings import read_text, to_native_string

# Allocating and freeing a stack takes five times as long as clearing a pooled one.
_stack_pool: list[Native] = []


def acquire_stack() -> Native:
    """Return an empty stack from the pool. The caller must pass it to `release_stack`."""
    try:
        return _stack_pool.pop()
    except IndexError:
        return own_cached(J.IValueVector())


def release_stack(stack: Native) -> None:
    stack.clear()
    _stack_pool.append(stack)


def build_ivalue_vector(values: Sequence[Native]) -> Native:
    """Return an owned `std::vector` with copies of `values`."""
    # Building a Java array of the values is slower than a few JNI calls.
    return build_vector(J.IValueVector(), values)


def build_vector(vector: Native, items: Iterable[Native]) -> Native:
    """Own the new `vector`, of any element type, append `items` to it, and return it."""
    own(vector)
    for item in items:
        vector.push_back(item)
    return vector


def run_function(function: Callable[[Native], None], *arguments: Native) -> Native:
    """Call `function` on a stack of `arguments`. Return its one result, which keeps the stack alive."""
    stack = build_ivalue_vector(arguments)
    function(stack)
    return borrow(stack.front(), stack)


def compile_source(source: str) -> Native:
    """Compile `source` into a CompilationUnit, which the caller must own."""
    # libtorch rejects source that does not end in a newline.
    return get_torch_function("compile", J.CompilationUnit, J.BytePointer)(to_native_string(source + "\n"))


def list_functions(vector: Native) -> list[Native]:
    """Return the borrowed Functions of the FunctionVector `vector`."""
    return [vector.get(index) for index in range(vector.size())]


def list_function_names(vector: Native) -> list[str]:
    return [read_text(function.name()) for function in list_functions(vector)]


def to_qualified_name(name: str) -> Native:
    return own(J.QualifiedName(to_native_string(name)))


# Bounded, because bulk transfer generates a source for each tuple length.
@lru_cache(maxsize=128)
def compile_function(source: str) -> Callable[[Native], None]:
    """Compile the single function in `source`, and return it for use with `run_function`."""
    unit = own_cached(compile_source(source))
    functions = own(unit.get_functions())
    function: Callable[[Native], None] = borrow(functions.front(), unit).run
    return function


def create_await(value: Native) -> Native:
    """Return an owned, completed Await whose result is `value`."""
    return own(run_function(_get_await_operation(), value).toAwait())


@cache
def _get_await_operation() -> Native:
    return own_cached(find_overloads("prim::awaitable_nowait")[0].getOperation()).apply


def find_overloads(name: str) -> list[Native]:
    """Return the overloads of the operator `name`, such as "aten::add". They are never freed."""
    symbol = own(J.Symbol.fromQualString(to_native_string(name)))
    overloads = get_torch_function("getAllOperatorsFor", J.OperatorVector, J.Symbol)(symbol)
    return [own_cached(overloads.get(index)) for index in range(overloads.size())]
