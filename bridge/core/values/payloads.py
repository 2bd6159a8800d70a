"""Facades for the IValue payloads that have no Python equivalent."""

from typing import Any, Self

import numpy as np
from jpype import JInt, JLong

from bridge.core.base import arrays, enums
from bridge.core.base.equality import Comparable, create_bool_property
from bridge.core.base.native_calls import build_ivalue_vector, compile_function, create_await
from bridge.core.codecs import factory, ivalue_traversal, scalars
from bridge.core.codecs.codec import TensorMode
from bridge.core.plain import Device
from bridge.core.types.type import Type, TypeLike, to_type_pointer
from bridge.core.values import ivalue_operations
from bridge.core.values.numbers import require_int
from bridge.core.values.typed_value import get_value_type, wrap_async_result
from bridge.errors import BridgeTypeError, BridgeValueError
from bridge.facade_registry import facades
from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.handles import own
from bridge.runtime.strings import read_text
from bridge.runtime.threads import exclusive, guarded


class Payload(Comparable):
    """An object that an IValue references. Two facades are equal if they reference the same object."""

    __slots__ = ()

    def _to_ivalue(self) -> Native:
        return own(J.IValue(self.raw))

    @guarded
    def _get_equality_key(self) -> object:
        return ivalue_operations.build_equality_key(self._to_ivalue())

    @property
    @guarded
    def type(self) -> Type:
        """The TorchScript type."""
        return get_value_type(self._to_ivalue(), factory.ANY)

    def __copy__(self) -> Self:
        return self._adopt(self.raw)


class Opaque(Payload):
    """A Blob, Capsule, RRef, PyObject or Uninitialized payload, which Java can only pass through.

    Models and operators return these. The constructor raises TypeError.
    """

    __slots__ = ()

    def __init__(self) -> None:
        raise BridgeTypeError("cannot construct an Opaque: only models and operators return one")

    def _to_ivalue(self) -> Native:
        return self.raw

    @property
    @guarded
    def tag(self) -> str:
        """The IValue tag, such as "Capsule"."""
        return ivalue_traversal.get_tag(self.raw)

    def _describe(self) -> str:
        return f"<Opaque {self.tag}>"


class Enum(Payload):
    """A member of a TorchScript enum.

    Args:
        member: A Python enum member, or a member name if `type` is given.
        type: The enum type. By default it is derived from `member`.

    Raises:
        TypeError: `member` is not a member of the enum.
    """

    __slots__ = ()
    __match_args__ = ("name", "value")

    @guarded
    def __init__(self, member: object, type: TypeLike | None = None) -> None:
        self._pointer = facades.create_ivalue(member, type).to_enum().raw

    @property
    @guarded
    def name(self) -> str:
        return read_text(self.raw.name())

    @property
    def value(self) -> Any:
        return self.to_python().value

    @guarded
    def to_python(self) -> Any:
        """Return the equal Python enum member."""
        return factory.ANY.decode(self._to_ivalue(), TensorMode.KEEP)

    def _describe(self) -> str:
        return f"<Enum {type(self.to_python()).__name__}.{self.name}>"

    def __reduce__(self) -> tuple[object, ...]:
        return Enum, (self.name, self.type)


class Future(Payload):
    """The result of a TorchScript `fork`. A call awaits the futures that it returns.

    Args:
        value: The result of the new, completed future.
        type: The result type. By default it is inferred from `value`.

    Raises:
        TypeError: `value` cannot be converted to `type`.
    """

    __slots__ = ()

    @guarded
    def __init__(self, value: object, type: TypeLike | None = None) -> None:
        result = facades.create_ivalue(value, type)
        # Java has no constructor, but an existing future can create one.
        function = compile_function("def return_none(): return None").__self__  # type: ignore[attr-defined]
        prototype = own(function.runAsync(build_ivalue_vector([])))
        future = own(prototype.createInstance(to_type_pointer(result.type if type is None else type)))
        future.markCompleted(result.raw)
        self._pointer = future

    done: bool = create_bool_property("completed", "Whether the task has completed or failed.")

    @guarded
    def result(self) -> Any:
        """Wait for completion and return the result as `IValue.value` does, or raise the task's error."""
        future = self.raw
        future.waitAndThrow()
        return wrap_async_result(future, own(future.value()))

    def _describe(self) -> str:
        return f"<Future {'done' if self.done else 'running'}>"


class Await(Payload):
    """The result of a delayed TorchScript call. `Await(value)` is already complete, with result `value`."""

    __slots__ = ()

    @guarded
    def __init__(self, value: object) -> None:
        self._pointer = create_await(facades.create_ivalue(value, None).raw)

    @guarded
    def result(self) -> Any:
        """Return the result as `IValue.value` does."""
        pending = self.raw
        return wrap_async_result(pending, own(pending._wait()))


class Generator(Payload):
    """A CPU random number generator, for the `generator` argument of operators.

    Args:
        seed: An int from 0 to 2**64 - 1.

    Raises:
        TypeError: `seed` is not an int.
        OverflowError: `seed` is out of range.
    """

    __slots__ = ()

    @guarded
    def __init__(self, seed: int) -> None:
        self._pointer = own(
            get_torch_function("make_generator_cpu", J.Generator, JLong)(_to_native_seed(seed))
        )

    @property
    @guarded
    def seed(self) -> int:
        """The initial seed. Assignment reseeds the generator."""
        return int(self.raw.current_seed()) % 2**64

    @seed.setter
    @exclusive
    def seed(self, seed: int) -> None:
        self.raw.set_current_seed(_to_native_seed(seed))

    @exclusive
    def __deepcopy__(self, memo: object) -> Generator:
        """Return an independent generator with the same state."""
        return Generator._adopt(own(self.raw.clone()))

    def _describe(self) -> str:
        return f"<Generator seed={self.seed}>"


class Storage(Payload):
    """The memory that a tensor and its views share. `bytes(storage)` returns a copy.

    Args:
        tensor: A `Tensor`, which is referenced, or an array, which is copied.

    Raises:
        ValueError: `tensor` has no single storage, as for a sparse tensor.
    """

    __slots__ = ()

    @guarded
    def __init__(self, tensor: object) -> None:
        source = facades.create_ivalue(tensor, "Tensor").to_tensor().raw
        if not source.has_storage():
            raise BridgeValueError(f"{tensor!r} has no single storage; convert it to a dense tensor")
        self._pointer = own(own(J.IValue(source.storage())).toStorage())

    @property
    @guarded
    def nbytes(self) -> int:
        return int(self.raw.nbytes())

    @property
    @guarded
    def device(self) -> Device:
        return Device(read_text(own(self.raw.device()).str()))

    @exclusive
    def __bytes__(self) -> bytes:
        storage, size = self.raw, self.nbytes
        if size == 0:
            return b""
        start = storage.data() if self.device == "cpu" else None
        if start is None:
            raise BridgeValueError(f"{self!r} has no readable CPU memory")
        return arrays.view_memory(start.address(), np.dtype(np.uint8), (size,)).tobytes()

    def _describe(self) -> str:
        return f"<Storage of {self.nbytes} bytes on {self.device}>"


class Stream(Payload):
    """A device's execution queue. `Stream(device)` is the default stream of `device`."""

    __slots__ = ()

    @guarded
    def __init__(self, device: str = "cpu") -> None:
        self._pointer = own(J.Stream(JInt(0), own(scalars.DEVICE.convert(device, "device").toDevice())))

    @property
    @guarded
    def id(self) -> int:
        return int(self.raw.id())

    @property
    @guarded
    def device(self) -> Device:
        return Device(read_text(own(self.raw.device()).str()))

    def _describe(self) -> str:
        return f"<Stream {self.id} on {self.device}>"


class Quantizer(Payload):
    """The mapping from a quantized tensor's integers to floats.

    Args:
        tensor: A quantized `Tensor`.

    Raises:
        ValueError: `tensor` is not quantized.
    """

    __slots__ = ()

    @guarded
    def __init__(self, tensor: object) -> None:
        source = facades.create_ivalue(tensor, "Tensor").to_tensor().raw
        if not source.is_quantized():
            raise BridgeValueError("invalid tensor: expected a quantized tensor, got an unquantized one")
        self._pointer = own(source.quantizer())

    @property
    @guarded
    def qscheme(self) -> str:
        """The quantization scheme, such as "per_tensor_affine"."""
        return enums.QSCHEMES.get_name(self.raw.qscheme().value)

    @property
    @guarded
    def dtype(self) -> np.dtype[Any] | str:
        """The quantized dtype, such as "quint8"."""
        return enums.to_dtype(self.raw.scalar_type().value)

    def _describe(self) -> str:
        return f"<Quantizer {self.qscheme} {self.dtype}>"


_FACADES: dict[str, type[Payload]] = {
    cls.__name__: cls for cls in (Future, Await, Generator, Storage, Stream, Quantizer)
}


def wrap_payload(native: Native) -> Any:
    """Return a facade that references the payload of `native`, which may be borrowed."""
    tag = ivalue_traversal.get_tag(native)
    if tag in _FACADES:
        ivalue_traversal.await_futures(native)
        return _FACADES[tag]._adopt(own(getattr(native, f"to{tag}")()))
    if tag in (*ivalue_traversal.CONTAINERS, "Object", "Enum"):
        # The schema's type is generic (any list, any class), so infer the type from the value.
        return factory.ANY.decode(native, TensorMode.COPY)
    return Opaque._adopt(own(J.IValue(native)))


def _to_native_seed(seed: int) -> Native:
    number = require_int(seed, "seed", 0, 2**64 - 1)
    return JLong(number - 2**64 if number >= 2**63 else number)
