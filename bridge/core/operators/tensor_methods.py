"""The Python operators and torch methods of a tensor, each implemented by an `aten` operator."""

from collections.abc import Callable
from functools import cache
from typing import Any

from bridge.core.dispatch import conversion_costs
from bridge.core.dispatch.argument_types import NUMBERS
from bridge.core.dispatch.dispatch_cache import format_suggestion
from bridge.core.operators.operator import Operator
from bridge.core.operators.registry import find_operator, list_operator_names, ops
from bridge.errors import BridgeAttributeError

_OPERAND_TYPES = ("Tensor", "array", *NUMBERS)


def _create_unary_method(name: str) -> Callable[[Any], Any]:
    return lambda tensor: getattr(ops.aten, name)(tensor)


def _create_binary_method(name: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def apply_operator(tensor: Any, other: Any) -> Any:
        if conversion_costs.classify_operand(other).name not in _OPERAND_TYPES:
            return NotImplemented
        operands = (other, tensor) if reflected else (tensor, other)
        result = getattr(ops.aten, name)(*operands)
        return tensor if name.endswith("_") else result

    return apply_operator


def _create_binary_methods(name: str) -> tuple[Callable[[Any, Any], Any], ...]:
    """Return the forward, reflected and in-place methods for the operator `name`."""
    return (
        _create_binary_method(name),
        _create_binary_method(name, reflected=True),
        _create_binary_method(f"{name}_"),
    )


class TensorMethods:
    __slots__ = ()
    # Makes NumPy defer `array + tensor` to `__radd__`.
    __array_priority__ = 1000

    __add__, __radd__, __iadd__ = _create_binary_methods("add")
    __sub__, __rsub__, __isub__ = _create_binary_methods("sub")
    __mul__, __rmul__, __imul__ = _create_binary_methods("mul")
    __truediv__, __rtruediv__, __itruediv__ = _create_binary_methods("div")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _create_binary_methods("floor_divide")
    __mod__, __rmod__, __imod__ = _create_binary_methods("remainder")
    __pow__, __rpow__, __ipow__ = _create_binary_methods("pow")
    __and__, __rand__, __iand__ = _create_binary_methods("bitwise_and")
    __or__, __ror__, __ior__ = _create_binary_methods("bitwise_or")
    __xor__, __rxor__, __ixor__ = _create_binary_methods("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _create_binary_methods("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _create_binary_methods("bitwise_right_shift")
    __matmul__, __rmatmul__ = _create_binary_method("matmul"), _create_binary_method("matmul", reflected=True)
    __eq__, __ne__ = _create_binary_method("eq"), _create_binary_method("ne")
    __lt__, __le__, __gt__, __ge__ = map(_create_binary_method, ("lt", "le", "gt", "ge"))
    __neg__, __pos__, __abs__, __invert__ = map(
        _create_unary_method, ("neg", "positive", "abs", "bitwise_not")
    )
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Any:
        """Return the operator `name` as a bound method: `tensor.relu()` is `ops.aten.relu(tensor)`."""
        if name.startswith("_") or hasattr(type(self), name):
            raise AttributeError(name)
        method = _find_method(name)
        if method is None:
            raise BridgeAttributeError(
                f"Tensor has no attribute {name!r}{format_suggestion(name, set(dir(self)) - {name})}"
            )
        return method.__get__(self)

    def __dir__(self) -> list[str]:
        names = [name.removeprefix("aten::") for name in list_operator_names() if name.startswith("aten::")]
        return [*super().__dir__(), *(name for name in names if not name.startswith("_"))]


@cache
def _find_method(name: str) -> Any:
    operator = find_operator(f"aten::{name}")
    # If a tensor had `keys`, NumPy and `dict` would treat it as a mapping.
    if operator is None or not _has_tensor_parameter(operator):
        return None
    self_index, is_variadic = _find_self_index(operator), _has_only_size_parameter(operator)

    def call_operator(tensor: object, /, *args: object, **kwargs: object) -> Any:
        if is_variadic and args and all(conversion_costs.classify_operand(arg).name == "int" for arg in args):
            args = (args,)
        return operator(*args[:self_index], tensor, *args[self_index:], **kwargs)

    call_operator.__name__, call_operator.__qualname__ = name, f"Tensor.{name}"
    call_operator.__doc__ = operator.__doc__
    return call_operator


def _has_tensor_parameter(operator: Operator) -> bool:
    types = (
        argument.type for overload in operator.overloads.values() for argument in overload.schema.arguments
    )
    return not {"Tensor", "Optional[Tensor]", "Any"}.isdisjoint(types)


def _find_self_index(operator: Operator) -> int:
    """Return the index of `self`. It is usually 0, but `x.where(c, y)` is `where(c, x, y)`."""
    schemas = [
        [argument.name for argument in overload.schema.arguments] for overload in operator.overloads.values()
    ]
    return min((names.index("self") for names in schemas if "self" in names), default=0)


def _has_only_size_parameter(operator: Operator) -> bool:
    """Return whether `operator` takes only an int list, so `x.view(2, 3)` means `x.view([2, 3])`."""
    parameter_types = {
        tuple(argument.type for argument in overload.schema.arguments[1:] if not argument.keyword_only)
        for overload in operator.overloads.values()
        if not any(parameter.enum for parameter in overload._parameters[:2])
    }
    return parameter_types == {("List[int]",)}
