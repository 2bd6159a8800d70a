"""Collection of the modules and tensors among a file's values."""

from collections.abc import Iterator, Mapping
from typing import Any

from bridge.errors import LimitError
from bridge.formats.files import FilePath, build_depth_error
from bridge.formats.inspection.report import ModuleInfo, TensorInfo
from bridge.formats.inspection.source_parser import ClassSource
from bridge.formats.limits import MAX_DEPTH, MAX_UNPACKED_BYTES, MAX_VALUES
from bridge.formats.pickles import Global, Instance
from bridge.formats.tensor_metadata import StoredTensor

_Member = tuple[Any, Any, str]  # A key, its value, and the role of any tensor in that.


class TensorCollector:
    def __init__(self, path: FilePath, classes: Mapping[str, ClassSource]) -> None:
        self.tensors: list[TensorInfo] = []
        self.class_names: dict[str, None] = {}
        self.devices: dict[str, str] = {}  # By attribute, the device that it names.
        self.modes: set[bool] = set()
        self._path = path
        self._classes = classes
        self._first_names: dict[tuple[Any, ...], str] = {}
        self._visited: set[int] = set()
        self._value_count = self._name_length = 0
        self._parameter_count = self._bytes = 0

    def collect(self, value: Any, name: str, role: str, depth: int = 0) -> list[ModuleInfo]:
        """Record the tensors, classes and devices in `value`, and return its outermost modules."""
        self._check_limits(name, depth)
        if isinstance(value, StoredTensor):
            self._add_tensor(value, name, role)
            return []
        if isinstance(value, Global):
            self.class_names[value.name] = None
        # A pickle can refer to one value many times, or from inside itself.
        if not isinstance(value, Instance | dict | list | tuple) or id(value) in self._visited:
            return []
        self._visited.add(id(value))
        if isinstance(value, Instance):
            self._record_instance(value, name)
        parameters, size = self._parameter_count, self._bytes
        descendants = []
        for key, member, member_role in self._iterate_members(value, role):
            if isinstance(member, Instance | dict | list | tuple):
                label = key if isinstance(key, str | int) else type(key).__name__
                descendants += self.collect(
                    member, f"{name}.{label}" if name else str(label), member_role, depth + 1
                )
        if not (isinstance(value, Instance) and self._is_module(value)):
            return descendants
        return [
            ModuleInfo(
                name, value.class_name, self._parameter_count - parameters, self._bytes - size, descendants
            )
        ]

    def _is_module(self, instance: Instance) -> bool:
        if instance.class_name in self._classes:
            return self._classes[instance.class_name].base == "Module"
        return instance.is_python_module()

    def _record_instance(self, instance: Instance, name: str) -> None:
        self.class_names[instance.class_name] = None
        match instance:
            case Instance(class_name="torch.device", arguments=(str(device), *_)):
                self.devices[name] = device
            case Instance(state={"training": bool(training)}) if self._is_module(instance):
                self.modes.add(training)

    def _iterate_members(self, value: Any, role: str) -> Iterator[_Member]:
        if not isinstance(value, Instance):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((key, member, role) for key, member in items)
            return
        if value.is_python_module():
            for key, member in value.state.items():
                if key in ("_parameters", "_buffers", "_modules"):
                    yield from self._iterate_members(
                        member, "parameter" if key == "_parameters" else "buffer"
                    )
                else:
                    yield key, member, "attribute"
            return
        lists = self._classes[value.class_name].lists if value.class_name in self._classes else {}
        roles = {name: kind for kind in ("parameter", "buffer") for name in lists.get(f"{kind}s", ())}
        for part in (value.state, value.items, value.elements, value.arguments):
            is_collection = type(part) in (dict, list, tuple)
            for key, member, _ in (
                self._iterate_members(part, role) if is_collection else [("state", part, role)]
            ):
                self._check_limits("", 0)
                yield key, member, roles.get(key, role)

    def _add_tensor(self, tensor: StoredTensor, name: str, role: str) -> None:
        # Constants are numbered separately from the other storages.
        identity = (
            role == "constant",
            tensor.storage,
            tensor.dtype,
            tensor.offset,
            tensor.shape,
            tensor.strides,
        )
        same_as = self._first_names.get(identity)
        self._first_names.setdefault(identity, name)
        size = tensor.nbytes
        if same_as is None:
            self._parameter_count += tensor.numel if role == "parameter" else 0
            self._bytes += size
        self.tensors.append(
            TensorInfo(
                name, role, tensor.dtype.name, list(tensor.shape), tensor.numel, size, tensor.device, same_as
            )
        )

    def _check_limits(self, name: str, depth: int) -> None:
        self._value_count += 1
        self._name_length += len(name)
        if depth > MAX_DEPTH:
            raise build_depth_error(self._path)
        if self._value_count > MAX_VALUES or self._name_length > MAX_UNPACKED_BYTES:
            raise LimitError(
                f"{self._path} exceeds the limit of {MAX_VALUES:,} tensors and containers, "
                f"or {MAX_UNPACKED_BYTES >> 20} MiB of their names"
            )
