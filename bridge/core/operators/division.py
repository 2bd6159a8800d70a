"""Tensor operators whose kernels divide the minimum int32 or int64 by -1, which raises SIGFPE.

floor_divide, remainder, fmod and gcd handle that case themselves.
"""

from collections.abc import Callable
from functools import partial

from bridge.core.base.native_calls import compile_function, run_function
from bridge.errors import BridgeOverflowError
from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.handles import own
from bridge.runtime.strings import read_text
from bridge.schema.signatures import Schema

_DIVISION_OPERATORS = ("aten::div", "aten::div_", "aten::divide", "aten::divide_")
_LCM_OPERATORS = ("aten::lcm", "aten::lcm_")
# The kernel casts both operands to the result dtype first. Smaller integers are divided as int32.
_SOURCE = """
def has_overflow(dividend: Tensor, divisor: Tensor, is_lcm: bool) -> bool:
    dtype = torch.result_type(dividend, divisor)
    if (dtype != 3 and dtype != 4) or dividend.is_meta or divisor.is_meta or divisor.layout != 0:
        return False
    if dividend.is_sparse:
        dividend = dividend.coalesce().values()
    elif dividend.layout != 0:
        return False
    dividend, divisor = dividend.to(dtype), divisor.to(dtype)
    if not is_lcm and not bool((divisor == -1).any()):
        return False
    is_minimum = dividend == (-2147483648 if dtype == 3 else -9223372036854775807 - 1)
    if not bool(is_minimum.any()):
        return False
    if is_lcm:
        divisor = torch.gcd(dividend, divisor)
    return bool((is_minimum & (divisor == -1)).any())
"""


def find_check(schema: Schema) -> Callable[[Native], None] | None:
    """Return a check for `schema`, or None if it needs none.

    The check takes the argument stack, and raises OverflowError if the operator would trap.
    """
    if schema.name in _LCM_OPERATORS:
        return partial(_check_stack, schema.name)
    if schema.name in _DIVISION_OPERATORS and any(
        argument.name == "rounding_mode" for argument in schema.arguments
    ):
        return partial(_check_division, schema.name)
    return None


def _check_division(name: str, stack: Native) -> None:
    mode = stack.get(2)
    if mode.isString() and read_text(mode.toStringRef()) == "trunc":
        _check_stack(name, stack)


def _check_stack(name: str, stack: Native) -> None:
    check_operands(name, stack.get(0), stack.get(1))


def check_operands(name: str, dividend: Native, divisor: Native) -> None:
    """Raise OverflowError if the operator `name` would trap on the IValues `dividend` and `divisor`."""
    if dividend.toTensor().is_floating_point():
        return
    if not divisor.isTensor():
        wrap_scalar = get_torch_function("wrapped_scalar_tensor", J.Tensor, J.Scalar)
        divisor = own(J.IValue(own(wrap_scalar(own(divisor.toScalar())))))
    if run_function(
        compile_function(_SOURCE), dividend, divisor, own(J.IValue(name in _LCM_OPERATORS))
    ).toBool():
        raise BridgeOverflowError(
            f"{name}(): 'self' has the minimum value of the result dtype, and dividing it by -1 overflows"
        )
