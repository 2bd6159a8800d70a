"""Checks that reject the arguments on which interpreter operators would crash or never return."""

from collections.abc import Callable
from typing import Any

from bridge.core.codecs import factory
from bridge.core.codecs.codec import TensorMode
from bridge.core.operators import division
from bridge.errors import BridgeError, BridgeOverflowError, BridgeValueError, LimitError, script_error
from bridge.runtime.classes import Native
from bridge.runtime.strings import MAX_TEXT_BYTES
from bridge.schema.signatures import Schema

# Takes the arguments of a call, and returns an error if they are invalid.
Check = Callable[..., BridgeError | None]


def _check_division(a: object, b: object) -> BridgeError | None:
    """Reject an int division by zero or with overflow. The CPU traps on both."""
    if type(a) is int and type(b) is int and b == 0:
        return script_error("ZeroDivisionError", f"cannot divide {a} by 0")
    return _check_quotient(a, b)


def _check_quotient(a: object, b: object) -> BridgeError | None:
    if type(a) is int and type(b) is int and (a, b) == (-(2**63), -1):
        return BridgeOverflowError(f"{a} divided by {b} is out of range for a signed 64-bit int")
    return None


def _check_count(_sequence: object, count: int, *_rest: object) -> BridgeError | None:
    if abs(count) > MAX_TEXT_BYTES:
        return LimitError(f"width or count {count:,} exceeds the limit of {MAX_TEXT_BYTES:,}")
    return None


def _check_center(text: str, width: int, _fill: str) -> BridgeError | None:
    return (
        BridgeValueError(f"width must be non-negative, got {width}")
        if width < 0
        else _check_count(text, width)
    )


def _check_substring(_text: str, substring: str, *_rest: object) -> BridgeError | None:
    return None if substring else BridgeValueError("the substring to search for must not be empty")


def _check_replace(text: str, old: str, _new: str, max_count: int) -> BridgeError | None:
    return None if 0 <= max_count <= len(text) + 1 else _check_substring(text, old)


def _check_scale_factors(image: Any, _size: object, factors: object, *_rest: object) -> BridgeError | None:
    if isinstance(factors, list) and len(factors) < image.ndim - 2:
        return BridgeValueError(f"expected {image.ndim - 2} scale factors, got {len(factors)}")
    return None


def _check_reduction_axes(sizes: list[int], axes: list[int], _keepdim: bool) -> BridgeError | None:
    if len(set(axes) & set(range(len(sizes)))) < len(axes):
        return BridgeValueError(f"expected distinct axes from 0 to {len(sizes) - 1}, got {axes}")
    return None


def _check_grad_mode(enabled: bool) -> BridgeError | None:
    """Reject `enabled=True`: the mode would persist after the call, and models would record gradients."""
    return BridgeValueError("True is unsupported; use `with bridge.enable_grad():`") if enabled else None


def _check_gcd(a: int, b: int) -> BridgeError | None:
    return _check_quotient(a, b) or _check_quotient(b, a)


# The operators for each check, named as in their schemas without the "aten::" prefix.
_OPERATORS: dict[Check, str] = {
    _check_division: "remainder remainder.int floordiv floordiv.int divmod.int __round_to_zero_floordiv.int",
    _check_gcd: "gcd.int",
    _check_count: "ljust rjust zfill expandtabs mul_.t",
    _check_center: "center",
    _check_substring: "count rsplit",
    _check_replace: "replace",
    _check_scale_factors: "__interpolate.scale_list __interpolate.size_list_scale_list "
    "__upsample_bilinear.scale_list __upsample_bilinear.size_list_scale_list",
    _check_reduction_axes: "prim::ReductionSizes",
    _check_grad_mode: "set_grad_enabled",
}
_CHECKS = {name: check for check, names in _OPERATORS.items() for name in names.split()}


def add_precondition_check(schema: Schema, run: Callable[[Native], None]) -> Callable[[Native], None]:
    """Return `run`, wrapped in the precondition check for `schema` if there is one."""
    if check_elements := division.find_check(schema):

        def check_elements_and_run(stack: Native) -> None:
            check_elements(stack)
            run(stack)

        return check_elements_and_run
    check = _CHECKS.get(schema.text.partition("(")[0].removeprefix("aten::"))
    if check is None:
        return run

    def check_and_run(stack: Native) -> None:
        # The stack holds the converted arguments, so the check is independent of their Python types.
        values = (
            factory.ANY.decode(stack.get(index), TensorMode.KEEP) for index in range(len(schema.arguments))
        )
        if error := check(*values):
            raise type(error)(f"{schema.name}(): {error}")
        run(stack)

    return check_and_run
