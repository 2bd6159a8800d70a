"""Buffers for the values of one input signature, and the TorchScript that reads and writes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bridge.core.base import arrays, dtypes
from bridge.core.codecs import factory, scalars
from bridge.formats.source_writer import format_block
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own, own_cached
from bridge.runtime.strings import to_native_string
from bridge.schema.signatures import TypeDescriptor

_MAX_BUFFERS = 128
_MAX_STRING_BYTES = 1024
_NUMBER_DTYPES = {"int": np.dtype(np.int64), "float": np.dtype(np.float64), "bool": np.dtype(np.bool_)}


class NotReplayableError(Exception):
    """The value is too large to replay, or its type is not supported."""


class Frame:
    """A script object whose attributes are the buffers. User strings go in attributes, never in source."""

    def __init__(self, has_dynamic_shapes: bool) -> None:
        self.has_dynamic_shapes = has_dynamic_shapes
        self.module = own_cached(J.JitModule(own(J.QualifiedName(to_native_string("torchbridge.Replay")))))
        self._attribute_count = self._variable_count = 0

    def add_attribute(self, native: Native) -> str:
        """Register the IValue `native` as an attribute, and return the expression that reads it."""
        self._attribute_count += 1
        if self._attribute_count > _MAX_BUFFERS:
            raise NotReplayableError
        name = f"attribute{self._attribute_count}"
        self.module.register_attribute(
            to_native_string(name), factory.infer_native_codec(native).pointer, native
        )
        return f"self.{name}"

    def create_buffer(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[str, arrays.Array]:
        """Return the expression of a new tensor attribute, and a view that is valid while the frame lives."""
        tensor, view = arrays.allocate_tensor(dtype, shape)
        return self.add_attribute(own(J.IValue(own(tensor)))), view

    def create_variable(self) -> str:
        self._variable_count += 1
        return f"value{self._variable_count}"


class Slot:
    """The buffers of one value. `write` and `read` run in Python; the `emit_` methods generate source."""

    # The number of checks in `emit_store` that must pass for `read` to be valid.
    check_count = 1

    def write(self, value: Any) -> bool:
        """Copy `value` to the buffers. Return False if it has a different input signature."""
        raise NotImplementedError

    def read(self) -> Any:
        raise NotImplementedError

    def emit_load(self, lines: list[str]) -> str:
        """Return an expression that builds the value from the buffers. Setup statements go in `lines`."""
        raise NotImplementedError

    def emit_store(self, name: str) -> list[str]:
        """Return statements that store the variable `name`, and add 1 to `passed` per passed check."""
        raise NotImplementedError


def _emit_check(condition: str, body: Sequence[str]) -> list[str]:
    """Return a block that counts one passed check and runs `body` if `condition` is true."""
    return format_block(f"if {condition}", ["passed += 1", *body]).splitlines()


class _ArraySlot(Slot):
    def __init__(self, frame: Frame, sample: arrays.Array) -> None:
        self.shape, self.dtype = sample.shape, sample.dtype
        self.buffer, self.view = frame.create_buffer(self.dtype, self.shape)
        self.read = self.view.copy  # type: ignore[method-assign]

    def write(self, value: Any) -> bool:
        if type(value) is np.ndarray and value.shape == self.shape and value.dtype == self.dtype:
            self.view[...] = value
            return True
        return False

    def emit_load(self, lines: list[str]) -> str:
        # The method may retain or modify its argument.
        return f"{self.buffer}.clone()"

    def emit_store(self, name: str) -> list[str]:
        condition = f"{_emit_dense_condition(name, self.dtype)} and {name}.is_same_size({self.buffer})"
        return _emit_check(condition, [f"{self.buffer}.copy_({name})"])


class _DynamicArraySlot(Slot):
    """A slot for small arrays of one dtype and rank but any shape. It is slightly slower."""

    def __init__(self, frame: Frame, sample: arrays.Array) -> None:
        self.dtype, self.capacity = sample.dtype, arrays.SMALL_BYTES // sample.itemsize
        # Within its capacity, resizing a tensor does not reallocate it.
        self.buffer, self.view = frame.create_buffer(self.dtype, (self.capacity,))
        self.sizes = [_NumberSlot(frame, "int", 0) for _ in sample.shape]
        self.check_count = 1 + len(self.sizes)

    def write(self, value: Any) -> bool:
        if type(value) is not np.ndarray or value.dtype != self.dtype:
            return False
        if value.ndim != len(self.sizes) or value.size > self.capacity:
            return False
        for slot, size in zip(self.sizes, value.shape):  # noqa: B905
            slot.cell[0] = size
        np.ndarray(value.shape, self.view.dtype, self.view)[...] = value
        return True

    def read(self) -> Any:
        return np.ndarray([slot.cell[0] for slot in self.sizes], self.dtype, self.view).copy()

    def emit_load(self, lines: list[str]) -> str:
        return f"{self.buffer}.resize_([{', '.join(slot.emit_load(lines) for slot in self.sizes)}]).clone()"

    def emit_store(self, name: str) -> list[str]:
        condition = f"{name}.dim() == {len(self.sizes)} and {name}.numel() <= {self.capacity}"
        body = [
            line for axis, slot in enumerate(self.sizes) for line in slot.emit_store(f"{name}.size({axis})")
        ]
        # `as_strided` rejects a tensor that is larger than its storage.
        checked = f"{name}.as_strided({name}.size(), {name}.stride())"
        body.append(f"{self.buffer}.resize_({name}.size()).copy_({checked})")
        return _emit_check(f"{_emit_dense_condition(name, self.dtype)} and {condition}", body)


def _emit_dense_condition(name: str, dtype: np.dtype[Any]) -> str:
    """Return the condition that the variable `name` is a dense CPU tensor of `dtype`."""
    code = dtypes.get_array_dtype_code(dtype)
    return f"{name}.dtype == {code} and {name}.layout == 0 and {name}.is_cpu and not {name}.is_nested"


class _NumberSlot(Slot):
    def __init__(self, frame: Frame, kind: str, sample: object) -> None:
        if type(sample) not in (int, float, bool):
            raise NotReplayableError
        self.kind, self.python_type = kind, type(sample)
        self.buffer, view = frame.create_buffer(_NUMBER_DTYPES[kind], ())
        self.cell: Any = view.reshape(1).data
        self.read = view.item  # type: ignore[method-assign]

    def write(self, value: Any) -> bool:
        if type(value) is not self.python_type:
            return False
        try:
            self.cell[0] = value
        except ValueError:
            return False
        return True

    def emit_load(self, lines: list[str]) -> str:
        return f"{self.kind}({self.buffer})"

    def emit_store(self, name: str) -> list[str]:
        return ["passed += 1", f"{self.buffer}.fill_({f'int({name})' if self.kind == 'bool' else name})"]


class _StringSlot(Slot):
    """A slot for a string. No operator builds one from bytes, so the script slices a fixed buffer."""

    def __init__(self, frame: Frame, sample: str) -> None:
        if len(sample) > _MAX_STRING_BYTES:
            raise NotReplayableError
        self.frame, self.length = frame, _NumberSlot(frame, "int", 0)

    def write(self, value: Any) -> bool:
        try:
            data = value.encode() if type(value) is str else None
        except UnicodeEncodeError:
            return False
        if data is None or len(data) > _MAX_STRING_BYTES:
            return False
        self.memory[: len(data)] = data
        self.length.cell[0] = len(data)
        return True

    def emit_load(self, lines: list[str]) -> str:
        placeholder = scalars.STR.build(bytes(_MAX_STRING_BYTES))
        address = int(placeholder.toStringView().address())
        self.memory: Any = arrays.view_memory(address, np.dtype(np.uint8), (_MAX_STRING_BYTES,)).data
        return f"{self.frame.add_attribute(placeholder)}[:{self.length.emit_load(lines)}]"

    def read(self) -> str:
        return bytes(self.native_string.toStringView().getStringBytes()).decode(errors="surrogateescape")

    def emit_store(self, name: str) -> list[str]:
        texts = scalars.STR.encode_column([""])
        # The frame owns the list, so the address of its single item is stable.
        self.native_string = own(texts.toListRef()).at(0)
        return _emit_check(
            f"len({name}) <= {_MAX_STRING_BYTES}", [f"{self.frame.add_attribute(texts)}[0] = {name}"]
        )


class _NoneSlot(Slot):
    def write(self, value: Any) -> bool:
        return value is None

    def read(self) -> None:
        return None

    def emit_load(self, lines: list[str]) -> str:
        return "None"

    def emit_store(self, name: str) -> list[str]:
        return _emit_check(f"{name} is None", [])


class _OptionalSlot(Slot):
    """A slot for an optional that is not None."""

    def __init__(self, item: Slot) -> None:
        self.item, self.check_count = item, item.check_count + 1
        self.write, self.read, self.emit_load = item.write, item.read, item.emit_load  # type: ignore[method-assign]

    def emit_store(self, name: str) -> list[str]:
        return _emit_check(f"{name} is not None", self.item.emit_store(name))


class _ContainerSlot(Slot):
    def __init__(self, frame: Frame, descriptor: TypeDescriptor, sample: Any, items: list[Slot]) -> None:
        self.frame, self.descriptor, self.python_type, self.items = frame, descriptor, type(sample), items
        self.check_count = 1 + sum(item.check_count for item in items)

    def _write_items(self, values: Any) -> bool:
        for slot, value in zip(self.items, values):  # noqa: B905, SIM110 (both would cost a tenth of the call)
            if not slot.write(value):
                return False
        return True

    def _emit_declaration(self, lines: list[str], literal: str) -> str:
        if self.descriptor.fields:
            # Source cannot name a named tuple's type.
            raise NotReplayableError
        name = self.frame.create_variable()
        lines.append(f"{name}: {format_annotation(self.descriptor)} = {literal}")
        return name

    def _emit_item_stores(self, name: str) -> list[str]:
        lines = []
        for index, slot in enumerate(self.items):
            item = self.frame.create_variable()
            lines += [f"{item} = {name}[{index}]", *slot.emit_store(item)]
        return lines


class _SequenceSlot(_ContainerSlot):
    def write(self, value: Any) -> bool:
        return type(value) is self.python_type and len(value) == len(self.items) and self._write_items(value)

    def read(self) -> Any:
        values = [slot.read() for slot in self.items]
        return self.python_type._make(values) if self.descriptor.fields else self.python_type(values)

    def emit_load(self, lines: list[str]) -> str:
        items = "".join(f"{slot.emit_load(lines)}, " for slot in self.items)
        return self._emit_declaration(lines, f"[{items}]" if self.descriptor.kind == "List" else f"({items})")

    def emit_store(self, name: str) -> list[str]:
        return _emit_check(f"len({name}) == {len(self.items)}", self._emit_item_stores(name))


class _DictSlot(_ContainerSlot):
    def __init__(self, frame: Frame, descriptor: TypeDescriptor, sample: Any, items: list[Slot]) -> None:
        super().__init__(frame, descriptor, sample, items)
        self.keys = list(sample)
        if (
            descriptor.parts[0].kind != "str"
            or not self.keys
            or any(type(key) is not str for key in self.keys)
        ):
            raise NotReplayableError
        self.keys_expression = frame.add_attribute(factory.ANY.build(self.keys))

    def write(self, value: Any) -> bool:
        return type(value) is dict and list(value) == self.keys and self._write_items(value.values())

    def read(self) -> Any:
        return dict(zip(self.keys, [slot.read() for slot in self.items]))  # noqa: B905

    def emit_load(self, lines: list[str]) -> str:
        entries = (
            f"{self.keys_expression}[{index}]: {slot.emit_load(lines)}"
            for index, slot in enumerate(self.items)
        )
        return self._emit_declaration(lines, f"{{{', '.join(entries)}}}")

    def emit_store(self, name: str) -> list[str]:
        values = self.frame.create_variable()
        body = [f"{values} = {name}.values()", *self._emit_item_stores(values)]
        return _emit_check(f"{name}.keys() == {self.keys_expression}", body)


def create_slot(frame: Frame, descriptor: TypeDescriptor, sample: Any) -> Slot:
    """Return a slot for values like `sample`, which a codec accepted or returned for `descriptor`."""
    kind, parts = descriptor.kind, descriptor.parts
    if sample is None and kind in ("NoneType", "Optional"):
        return _NoneSlot()
    if kind == "Optional":
        return _OptionalSlot(create_slot(frame, parts[0], sample))
    if kind == "Tensor" and type(sample) is np.ndarray and sample.nbytes <= arrays.SMALL_BYTES:
        return (_DynamicArraySlot if frame.has_dynamic_shapes and sample.ndim else _ArraySlot)(frame, sample)
    if kind in _NUMBER_DTYPES:
        return _NumberSlot(frame, kind, sample)
    if kind == "str" and type(sample) is str:
        return _StringSlot(frame, sample)
    if kind in ("List", "Tuple") and isinstance(sample, list | tuple) and len(sample) <= _MAX_BUFFERS:
        types = parts if kind == "Tuple" else parts * len(sample)
        items = [create_slot(frame, part, item) for part, item in zip(types, sample, strict=True)]
        return _SequenceSlot(frame, descriptor, sample, items)
    if kind == "Dict" and type(sample) is dict and len(sample) <= _MAX_BUFFERS:
        return _DictSlot(
            frame, descriptor, sample, [create_slot(frame, parts[1], item) for item in sample.values()]
        )
    raise NotReplayableError


def format_annotation(descriptor: TypeDescriptor) -> str:
    """Return the annotation of `descriptor` for generated source, with named tuples as tuples."""
    if descriptor.kind in ("List", "Tuple", "Dict", "Optional"):
        return f"{descriptor.kind}[{', '.join(map(format_annotation, descriptor.parts)) or '()'}]"
    if descriptor.kind in ("Tensor", "NoneType", "str", *_NUMBER_DTYPES):
        return descriptor.kind
    raise NotReplayableError
