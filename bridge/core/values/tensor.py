"""The facade of a libtorch tensor."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from bridge.core.base import arrays, dtypes, enums, sharing
from bridge.core.base.arrays import Array
from bridge.core.base.conversion_error import ConversionError, describe_value
from bridge.core.base.facade import Facade
from bridge.core.operators.indexing import resolve_subscript
from bridge.core.operators.overload import to_native_scalar
from bridge.core.operators.registry import ops
from bridge.core.operators.tensor_methods import TensorMethods
from bridge.core.plain import Device
from bridge.errors import BridgeTypeError, BridgeValueError
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.strings import read_text
from bridge.runtime.threads import exclusive, guarded


class Tensor(TensorMethods, Facade):
    """A tensor in libtorch. Calls take it by reference, so they can modify it in place.

    Every `aten` operator on tensors is also a method: `x.softmax(1)`.

    Args:
        data: An array or a `Tensor`.
        copy: If False, share the memory of `data` and retain the array until libtorch releases it.
        requires_grad: Whether to record gradients for this tensor inside `enable_grad()`.

    Raises:
        TypeError: `data` is not an array or a `Tensor`.
    """

    __slots__ = ()

    @guarded
    def __init__(self, data: object, *, copy: bool = True, requires_grad: bool = False) -> None:
        if isinstance(data, Tensor):
            self._pointer = own(data.raw.clone() if copy else J.Tensor(data.raw))
        elif (array := arrays.coerce_array(data)) is None:
            raise BridgeTypeError(
                f"expected an array, got {describe_value(data)}; pass numpy.asarray(data, dtype=...)"
            )
        else:
            self._pointer = arrays.to_tensor(array) if copy else sharing.share_array(array)
        if requires_grad:
            self.requires_grad = True

    @classmethod
    def from_dlpack(cls, source: Any) -> Tensor:
        """Return a tensor that shares the CPU memory of `source`. Read-only memory is copied.

        Raises:
            TypeError: `source` has no `__dlpack__` method.
        """
        if not hasattr(source, "__dlpack__"):
            raise BridgeTypeError(f"expected an object that has __dlpack__, got {describe_value(source)}")
        array = np.from_dlpack(source)
        return cls(array, copy=not array.flags.writeable)

    def __copy__(self) -> Tensor:
        """Return a new reference to the same tensor."""
        return Tensor(self, copy=False)

    def __deepcopy__(self, memo: object) -> Tensor:
        """Return a copy of the elements, without autograd history."""
        return Tensor(self.detach(), requires_grad=self.requires_grad)

    def _to_ivalue(self) -> Native:
        return own(J.IValue(self.raw))

    @property
    @guarded
    def shape(self) -> tuple[int, ...]:
        return arrays.get_shape(self.raw)

    @property
    @guarded
    def ndim(self) -> int:
        return int(self.raw.dim())

    @property
    @guarded
    def strides(self) -> tuple[int, ...]:
        """The stride of each dimension, in elements as in torch, not in bytes as in NumPy."""
        return arrays.get_strides(self.raw)

    @property
    @guarded
    def dtype(self) -> np.dtype[Any] | str:
        """The NumPy dtype, or torch's name if NumPy has no such dtype."""
        code = self.raw.scalar_type().value
        dtype = dtypes.to_numpy_dtype(code)
        return dtypes.NAMES[code] if dtype is None else dtype

    @property
    @guarded
    def device(self) -> Device:
        return Device(read_text(own(self.raw.device()).str()))

    @property
    @guarded
    def layout(self) -> str:
        """The layout name, such as "strided" or "sparse_coo"."""
        return enums.LAYOUTS.names[self.raw.layout().value]  # type: ignore[no-any-return]

    @property
    def T(self) -> Tensor:
        """A view with the dimensions in reverse order."""
        transposed: Tensor = ops.aten.permute(self, range(self.ndim)[::-1])
        return transposed

    def to(self, *args: object, **kwargs: object) -> Tensor:
        """Convert the dtype, device or memory format, with the arguments of `aten::to`: `x.to("float64")`."""
        converted: Tensor = ops.aten.to(self, *args, **kwargs)
        return converted

    def item(self) -> Any:
        """Return the only element as a Python number, or raise ValueError if `numel()` is not 1."""
        if (count := self.numel()) != 1:
            raise BridgeValueError(
                f"{self!r} has {count} elements, expected 1; apply a reduction such as all() or sum()"
            )
        return ops.aten.item(self)

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers."""
        return self.numpy().tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __index__(self) -> int:
        if self.ndim or getattr(self.dtype, "kind", "") not in ("i", "u"):
            raise BridgeTypeError(f"invalid index: expected a 0-d integer tensor, got {self!r}")
        return operator.index(self.item())

    @guarded
    def __len__(self) -> int:
        if not self.ndim:
            raise BridgeTypeError("a 0-d tensor does not support len() or iteration; use item()")
        return int(self.raw.size(0))

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        matches = self == value
        return isinstance(matches, Tensor) and bool(matches.any())

    @guarded
    def __getitem__(self, key: object) -> Tensor:
        view, indices = resolve_subscript(self.raw, key)
        return Tensor._adopt(own(view.index(indices)))

    @exclusive
    def __setitem__(self, key: object, value: object) -> None:
        view, indices = resolve_subscript(self.raw, key)
        view.index_put_(indices, self._to_native_operand(value))

    def _to_native_operand(self, value: object) -> Native:
        if isinstance(value, Tensor):
            return value.raw
        if not isinstance(value, np.generic) and (array := arrays.coerce_array(value)) is not None:
            # Assignment through a mask would otherwise reject NumPy's default float64.
            return own(arrays.to_tensor(array).type_as(self.raw))
        try:
            return to_native_scalar(value)
        except ConversionError as error:
            raise error.to_bridge_error(
                "the value to assign, which may also be a Tensor or an array"
            ) from None

    @property
    @guarded
    def requires_grad(self) -> bool:
        return bool(self.raw.requires_grad())

    @requires_grad.setter
    def requires_grad(self, enabled: bool) -> None:
        ops.aten.requires_grad_(self, enabled)

    @property
    @guarded
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has accumulated, or None. Assign None to reset it."""
        gradient = self.raw.grad()
        return Tensor._adopt(own(J.Tensor(gradient))) if gradient.defined() else None

    @grad.setter
    @exclusive
    def grad(self, gradient: None) -> None:
        if gradient is not None:
            raise BridgeTypeError("invalid grad: expected None; use grad.copy_() to set its elements")
        self.raw.mutable_grad().reset()

    @exclusive
    def backward(
        self, gradient: object = None, retain_graph: bool | None = None, create_graph: bool = False
    ) -> None:
        """Accumulate the gradient of this tensor into the `grad` of each leaf tensor.

        Args:
            gradient: The gradient with respect to this tensor. Optional if it has one element.
            retain_graph: Whether to keep the autograd graph for another call. Defaults to `create_graph`.
            create_graph: Whether to record the backward pass, for higher-order derivatives.

        Raises:
            ValueError: This tensor does not require gradients.
        """
        if not self.requires_grad:
            raise BridgeValueError(
                f"no gradients were recorded for {self!r}; compute it inside `with bridge.enable_grad():` "
                "from a tensor that has requires_grad=True"
            )
        ops.aten.backward(self, gradient, retain_graph, create_graph)

    @guarded
    def numpy(self, *, copy: bool = True) -> Array:
        """Return the elements as an array: a copy, or with `copy=False` a view of the tensor's memory.

        Raises:
            TypeError: NumPy cannot represent the tensor, as for a sparse or quantized one.
        """
        tensor = self.raw
        dtype = arrays.get_array_dtype(tensor)
        if dtype is None:
            raise BridgeTypeError(f"cannot convert {self!r} to a NumPy array; use to_dense() or dequantize()")
        return arrays.to_array(tensor, dtype) if copy else sharing.share_tensor(tensor, dtype)

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(copy=copy is not False), dtype, copy=False if copy is False else None)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        return self.numpy(copy=bool(copy)).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    @guarded
    def _describe(self) -> str:
        return f"<Tensor {self.dtype} {'nested' if self.raw.is_nested() else self.shape}>"
