"""Java method handles as Python callables. One handle can combine several Java calls into one JNI call."""

from collections.abc import Callable
from functools import cache, reduce

from bridge.runtime import scopes
from bridge.runtime.classes import J, Native, get_jdk_class

# For each return type, the functional interfaces with zero, one and two object parameters. JPype calls a
# fixed-arity method faster than one that takes `Object...`, and reads a primitive several times as fast as a
# boxed value.
_OBJECT = ("Supplier.get", "Function.apply", "BiFunction.apply")
_INTEGER = ("LongSupplier.getAsLong", "ToLongFunction.applyAsLong", "ToLongBiFunction.applyAsLong")
_FLOATING = (
    "DoubleSupplier.getAsDouble",
    "ToDoubleFunction.applyAsDouble",
    "ToDoubleBiFunction.applyAsDouble",
)
_INTERFACES_BY_RETURN_TYPE = {
    "void": ("Supplier.get", "Consumer.accept", "BiConsumer.accept"),
    "boolean": ("BooleanSupplier.getAsBoolean", "Predicate.test", "BiPredicate.test"),
    **dict.fromkeys(("byte", "short", "char", "int", "long"), _INTEGER),
    **dict.fromkeys(("float", "double"), _FLOATING),
}
# The method types that have a functional interface with unboxed parameters.
_UNBOXED_INTERFACES = {
    "(Object,long)void": "ObjLongConsumer.accept",
    "(Object,double)void": "ObjDoubleConsumer.accept",
    "(long)long": "LongUnaryOperator.applyAsLong",
    "(double)double": "DoubleUnaryOperator.applyAsDouble",
    "(long,long)long": "LongBinaryOperator.applyAsLong",
    "(double,double)double": "DoubleBinaryOperator.applyAsDouble",
}


def get_method_handles() -> Native:
    return get_jdk_class("lang.invoke.MethodHandles")


def unreflect_member(reflected: Native) -> Native:
    """Return the handle for the `Method` or `Constructor` `reflected`, which must not be caller-sensitive."""
    lookup = get_method_handles().publicLookup()
    is_constructor = isinstance(reflected, get_jdk_class("lang.reflect.Constructor"))
    return (lookup.unreflectConstructor if is_constructor else lookup.unreflect)(reflected).asFixedArity()


def find_method_handle(cls: Native, name: str, *parameters: Native) -> Native:
    """Return the handle for the method `name` of the JPype class `cls`, or a constructor if `name` is ""."""
    types = [parameter.class_ for parameter in parameters]
    return unreflect_member(cls.class_.getMethod(name, *types) if name else cls.class_.getConstructor(*types))


def chain_handles(first: Native, *others: Native) -> Native:
    """Return the composition of the handles, in which each takes the result of the previous one."""
    return reduce(get_method_handles().filterReturnValue, others, first)


@cache
def get_undefined_tensor_filter(*, copied: bool, fresh: bool) -> Native:
    """Return a handle for `tensor -> tensor != null && tensor.defined() ? tensor : null`.

    Args:
        copied: Whether to return a new Java `Tensor` that refers to the same tensor.
        fresh: Whether the argument has no other owner, and so is closed if it is undefined.
    """
    identity = get_method_handles().identity(J.Tensor.class_)
    null = get_method_handles().empty(identity.type())

    def adapt_to_tensor(handle: Native) -> Native:
        return handle.asType(handle.type().changeParameterType(0, J.Tensor.class_))

    defined_branch = _isolate_from_scopes(find_method_handle(J.Tensor, "", J.Tensor)) if copied else identity
    undefined_branch = (
        get_method_handles().foldArguments(null, adapt_to_tensor(find_method_handle(J.Tensor, "close")))
        if fresh
        else null
    )
    checked = get_method_handles().guardWithTest(
        adapt_to_tensor(find_method_handle(J.Tensor, "defined")), defined_branch, undefined_branch
    )
    is_present = adapt_to_tensor(
        find_method_handle(get_jdk_class("util.Objects"), "nonNull", get_jdk_class("lang.Object"))
    )
    return get_method_handles().guardWithTest(is_present, checked, null)


def _isolate_from_scopes(handle: Native) -> Native:
    """Wrap the object-returning `handle` like `scopes.call_isolated`, without an additional JNI call."""
    variable, any_object = scopes.get_stack_variable(), get_jdk_class("lang.Object")
    get_stack, remove_stack, set_stack = (
        find_method_handle(get_jdk_class("lang.ThreadLocal"), *signature).bindTo(variable)
        for signature in (["get"], ["remove"], ["set", any_object])
    )
    # Both take the saved stack: (stack, arguments...) and (exception, result, stack).
    body = get_method_handles().dropArguments(
        get_method_handles().foldArguments(handle, remove_stack), 0, any_object.class_
    )
    cleanup = get_method_handles().collectArguments(
        get_method_handles().identity(handle.type().returnType()), 1, set_stack
    )
    cleanup = get_method_handles().dropArguments(cleanup, 0, get_jdk_class("lang.Throwable").class_)
    return get_method_handles().foldArguments(get_method_handles().tryFinally(body, cleanup), get_stack)


def to_function(handle: Native) -> Callable[..., Native]:
    """Return a Python callable that invokes `handle`. A `char` result may be returned as an integer."""
    declared = handle.type()
    count, interfaces = (
        int(declared.parameterCount()),
        _INTERFACES_BY_RETURN_TYPE.get(str(declared.returnType()), _OBJECT),
    )
    if count >= len(interfaces):
        return handle.invokeWithArguments  # type: ignore[no-any-return]
    return _get_lambda_factory(_UNBOXED_INTERFACES.get(str(declared.erase()), interfaces[count]))(handle)


@cache
def _get_lambda_factory(name: str) -> Callable[[Native], Callable[..., Native]]:
    """Return a function that wraps a handle in a Java lambda for `name`, such as "Function.apply".

    `MethodHandleProxies` would double the time of each call.
    """
    interface_name, _, method_name = name.partition(".")
    interface, method_type = (
        get_jdk_class(f"util.function.{interface_name}"),
        get_jdk_class("lang.invoke.MethodType").methodType,
    )
    declared = next(
        method for method in interface.class_.getDeclaredMethods() if method.getName() == method_name
    )
    erased_type = method_type(declared.getReturnType(), declared.getParameterTypes())
    factory = get_jdk_class("lang.invoke.LambdaMetafactory").metafactory(
        get_method_handles().lookup(),
        method_name,
        method_type(interface.class_, get_jdk_class("lang.invoke.MethodHandle").class_),
        erased_type,
        get_method_handles().exactInvoker(erased_type),
        erased_type,
    )
    create_lambda = factory.getTarget().invokeWithArguments
    return lambda handle: getattr(interface @ create_lambda(handle.asType(erased_type)), method_name)
