"""A pickle parser that executes nothing.

`pickle.Unpickler` is not used: even with harmless classes, a few bytes can make it allocate gigabytes
or overflow the C stack. Here a class is only a name, and a call is only a record of its arguments.
"""

import io
import itertools
import pickletools
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple

from bridge.errors import LimitError
from bridge.formats.limits import MAX_NAME_LENGTH, MAX_PICKLE_STEPS
from bridge.formats.tensor_metadata import (
    DTYPES,
    DType,
    StoredTensor,
    compute_contiguous_strides,
    get_dtype,
    validate_sizes,
)


class Global(NamedTuple):
    name: str


class StorageReference(NamedTuple):
    key: str
    dtype: DType
    device: str
    byte_count: int = 0
    offset: int = 0  # In elements. The legacy formats can store a view of a storage.


class Instance:
    """A record of an object that unpickling would construct."""

    def __init__(self, class_name: str, arguments: Any = ()) -> None:
        self.class_name = class_name
        self.arguments = arguments
        self.state: Any = None
        self.items: dict[Any, Any] = {}
        self.elements: list[Any] = []

    def is_python_module(self) -> bool:
        """Return whether this is a pickled `torch.nn.Module`."""
        return isinstance(self.state, dict) and "_modules" in self.state and "_parameters" in self.state


def read_pickle(
    stream: IO[bytes],
    storages: dict[str, StorageReference] | None = None,
    *,
    full_strings: bool = False,
    get_storage_size: Callable[[str], int] = lambda _: 0,
    persistent_objects: Mapping[str, Any] | None = None,
) -> Any:
    """Parse and return the next pickle in `stream`, and add its referenced storages to `storages`.

    Without `full_strings`, only the start of a long string or `bytes`, such as a NumPy array, is kept.
    `get_storage_size` gives the bytes under a storage key, for dtypes of unknown size.
    `persistent_objects` resolves the persistent IDs of the tar format.
    """
    machine = _PickleMachine({} if storages is None else storages, get_storage_size, persistent_objects or {})
    for _ in range(MAX_PICKLE_STEPS):
        code = stream.read(1)
        if code not in _OPCODES:
            raise ValueError(f"unsupported pickle opcode {code!r}" if code else "truncated pickle")
        opcode = _OPCODES[code]
        if opcode.name == "STOP":
            return machine.stack.pop()
        machine.execute_opcode(opcode.name, opcode.arg and _read_argument(stream, opcode.arg, full_strings))
    raise LimitError(f"a pickle in the file exceeds the limit of {MAX_PICKLE_STEPS:,} opcodes")


def _read_argument(stream: IO[bytes], kind: pickletools.ArgumentDescriptor, full_strings: bool) -> Any:
    """Read an opcode argument. pickletools allocates the declared length, so it reads only short ones."""
    if kind.n >= 0:
        return kind.reader(stream)
    if kind.name == "stringnl_noescape_pair":
        return b".".join(_read_line(stream)[:-1] for _ in range(2)).decode(errors="surrogateescape")
    if kind.n == pickletools.UP_TO_NEWLINE:
        return kind.reader(io.BytesIO(_read_line(stream)))
    size = int.from_bytes(stream.read(int(kind.name[-1])), "little")
    data = stream.read(min(size, _MAX_PREFIX_BYTES))
    rest = _read_chunks(stream, size - len(data))
    if full_strings:
        data = b"".join([data, *rest])
    for _ in rest:
        pass
    if kind.name.startswith("long"):
        return int.from_bytes(data, "little", signed=True)
    # A TorchScript string may hold any bytes.
    return data.decode(errors="surrogateescape") if "string" in kind.name else data


def _read_chunks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size and (chunk := stream.read(min(size, 2**20))):
        size -= len(chunk)
        yield chunk


def _read_line(stream: IO[bytes]) -> bytes:
    line = stream.readline(_MAX_PREFIX_BYTES)
    if not line.endswith(b"\n"):
        _validate_name(line.decode(errors="replace"))
        raise ValueError("truncated pickle")
    return line


# More than the longest name takes in UTF-8.
_MAX_PREFIX_BYTES = 4 * MAX_NAME_LENGTH + 4
_OPCODES = {
    opcode.code.encode("latin-1"): opcode
    for opcode in pickletools.opcodes
    if opcode.name not in ("STRING", "INST", "PERSID")  # torch never writes these, and reading them can warn.
}
_LITERALS = frozenset(
    opcode.name
    for opcode in pickletools.opcodes
    if opcode.arg and any(word in opcode.name for word in ("INT", "FLOAT", "STRING", "UNICODE", "BYTE"))
) | {"LONG", "LONG1", "LONG4", "NONE"}
_STORAGE_COUNTER = itertools.count()
_BY_STORAGE_CLASS = {dtype.storage: dtype for dtype in DTYPES.values()} | {"UntypedStorage": DTYPES["uint8"]}


class _PickleMachine:
    def __init__(
        self,
        storages: dict[str, StorageReference],
        get_storage_size: Callable[[str], int],
        persistent_objects: Mapping[str, Any],
    ) -> None:
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}
        self.storages = storages
        self.get_storage_size = get_storage_size
        self.persistent_objects = persistent_objects

    def execute_opcode(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self.memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(self.memo[argument])
            case _ if name in _LITERALS:
                stack.append(argument)
            case "MARK":
                self.marks.append(len(stack))
            case "TUPLE":
                stack.append(tuple(self._pop_to_mark()))
            case "EMPTY_TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop_values(0 if name == "EMPTY_TUPLE" else int(name[-1]))))
            case "NEWTRUE" | "NEWFALSE":
                stack.append(name == "NEWTRUE")
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, arguments = self._pop_values(3 if name == "NEWOBJ_EX" else 2)[:2]
                stack.append(_interpret_call(function, arguments))
            case "BINPERSID":
                stack.append(self._resolve_persistent_id(stack.pop()))
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "LIST" | "FROZENSET":
                stack.append(self._pop_to_mark())
            case "SETITEM" | "SETITEMS" | "DICT":
                flat = self._pop_values(2) if name == "SETITEM" else self._pop_to_mark()
                if name == "DICT":
                    stack.append({})
                items = stack[-1].items if isinstance(stack[-1], Instance) else stack[-1]
                items.update(zip(map(_to_dict_key, flat[::2]), flat[1::2], strict=True))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                elements = self._pop_values(1) if name == "APPEND" else self._pop_to_mark()
                (stack[-1].elements if isinstance(stack[-1], Instance) else stack[-1]).extend(elements)
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Instance):
                    stack[-1].state = state
            case "GLOBAL":
                stack.append(Global(_validate_name(argument)))
            case "STACK_GLOBAL":
                stack.append(Global(".".join(map(_validate_name, self._pop_values(2)))))
            case "MEMOIZE":
                self.memo[len(self.memo)] = stack[-1]
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._pop_to_mark()
            case "PROTO" | "FRAME":
                pass
            case _:
                raise ValueError(f"unsupported pickle opcode {name}")

    def _pop_values(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        return self._pop_values(len(self.stack) - self.marks.pop())

    def _resolve_persistent_id(self, persistent_id: Any) -> Any:
        match persistent_id:
            case ("module", Global() as module_class, *_):
                return module_class
            case (Global() as module_class, _, _):  # A module class in the tar format.
                return module_class
            case ("storage", Global(name), str(key), str(device), int(numel), *view):
                dtype = get_storage_dtype(name)
                byte_count = numel * dtype.itemsize if dtype.itemsize else self.get_storage_size(key)
                self.storages[key] = StorageReference(key, dtype, _validate_name(device), byte_count)
                return self.storages[key]._replace(offset=view[0][1] if any(view) else 0)
            case str() if persistent_id in self.persistent_objects:
                return self.persistent_objects[persistent_id]
        return Instance("torch.Storage")


def get_storage_dtype(class_name: str) -> DType:
    name = class_name.rpartition(".")[2]
    return _BY_STORAGE_CLASS.get(name) or get_dtype(name)


def _validate_name(text: str) -> str:
    """Return `text` if it is within MAX_NAME_LENGTH. The limit bounds a report that repeats the name."""
    if len(text) > MAX_NAME_LENGTH:
        raise LimitError(
            f"a class or device name in the file exceeds the limit of {MAX_NAME_LENGTH:,} characters"
        )
    return text


def _to_dict_key(key: Any) -> Any:
    """Return a dict key for `key`. Non-scalar keys are wrapped, as hashing a nested tuple is exponential."""
    return key if key is None or isinstance(key, str | int | float | bytes) else Instance("key", (key,))


def _interpret_call(function: Any, arguments: Any) -> Any:
    name = function.name if isinstance(function, Global) else "object"
    match name.removeprefix("torch._utils."), arguments:
        case "collections.OrderedDict", ():
            return {}
        case "collections.OrderedDict", (list(pairs),):
            # The list is consumed, so repeated references to one long list cost no extra time.
            return {_to_dict_key(key): value for key, value in [pairs.pop() for _ in range(len(pairs))][::-1]}
        case "_rebuild_tensor" | "_rebuild_tensor_v2", (StorageReference() as storage, *rest):
            return _build_tensor(storage, storage.dtype, *rest)
        case "_rebuild_tensor_v3", (
            StorageReference() as storage,
            offset,
            shape,
            strides,
            grad,
            _,
            Global(kind),
            *rest,
        ):
            dtype = get_dtype(kind.removeprefix("torch."))
            return _build_tensor(storage, dtype, offset, shape, strides, grad, None, *rest)
        case "_rebuild_qtensor", (StorageReference() as storage, offset, shape, strides, *_):
            return _build_tensor(storage, storage.dtype, offset, shape, strides)
        case "_rebuild_parameter" | "_rebuild_parameter_with_state", (StoredTensor() as tensor, grad, *_):
            return tensor._replace(requires_grad=grad is True)
        case "torch.nn.parameter.Parameter", (StoredTensor() as tensor, *_):
            return tensor
        case "torch._tensor._rebuild_from_type" | "torch._tensor._rebuild_from_type_v2", (
            Global() as inner,
            Global(),
            rest,
            state,
        ):
            value = _interpret_call(inner, rest)
            if isinstance(value, Instance):
                value.state = state  # A wrapper subclass keeps its data in attributes.
            return value
        case "_rebuild_device_tensor_from_numpy" | "_rebuild_xla_tensor", (
            Instance(state=(_, shape, *_)),
            Global(kind),
            str(device),
            grad,
        ):
            return _describe_without_storage(
                kind, _validate_name(device), shape, compute_contiguous_strides(validate_sizes(shape)), grad
            )
        case "_rebuild_device_tensor_from_cpu_tensor", (StoredTensor() as tensor, _, str(device), grad):
            return tensor._replace(device=_validate_name(device), requires_grad=grad is True)
        case "_rebuild_meta_tensor_no_storage", (Global(kind), shape, strides, grad):
            return _describe_without_storage(kind, "meta", shape, strides, grad)
        case "torch.Size", (value,):
            return value
        case _, (value, *_) if name.startswith("torch.jit._pickle."):
            return value
    return Instance(name, arguments)


def _describe_without_storage(
    dtype_name: str, device: str, shape: Any, strides: Any, requires_grad: Any
) -> StoredTensor:
    dtype = get_dtype(dtype_name.removeprefix("torch."))
    # The key is unique, so that no two of these count as tied.
    storage = StorageReference(f"{device} {next(_STORAGE_COUNTER)}", dtype, device)
    return _build_tensor(storage, dtype, 0, shape, strides, requires_grad)


def _build_tensor(
    storage: StorageReference,
    dtype: DType,
    offset: Any,
    shape: Any,
    strides: Any,
    requires_grad: Any = False,
    _hooks: Any = None,
    metadata: Any = None,
) -> StoredTensor:
    flags = tuple(flag for flag in ("conj", "neg") if metadata and metadata.get(flag))
    start = sum(validate_sizes([offset, storage.offset]))
    return StoredTensor(
        storage.key,
        dtype,
        validate_sizes(shape),
        validate_sizes(strides),
        start,
        storage.device,
        requires_grad is True,
        flags,
        0 if dtype.itemsize else storage.byte_count,
    )
