"""The runner for Python's torch. runner_process.py describes its files in the working directory.

This script runs in any interpreter from Python 3.9 that has torch, so it does not import `bridge`.
"""

from __future__ import annotations

import collections
import json
import platform
import traceback
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree


class ContainerProxy:
    """A replacement for an export's container class, which may not be importable in this interpreter."""

    def __init__(self, values: Any, context: Any) -> None:
        self.values, self.context = list(values), context

    def flatten(self) -> tuple[list[Any], Any]:
        return self.values, self.context

    def to_builtin(self) -> Any:
        is_dataclass = len(self.context) == 2 and all(isinstance(part, list) for part in self.context)
        return tuple(self.values) if is_dataclass else dict(zip(self.context, self.values, strict=True))


def register_containers(spec: Any, tuple_fields: Any) -> None:
    is_named_tuple = spec["type"] == "collections.namedtuple"
    name = spec["context"] if is_named_tuple else spec["type"]
    if name is not None and name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        if is_named_tuple:
            tuple_class = collections.namedtuple("record", tuple_fields[name]["field_names"])  # type: ignore[misc]
            pytree._register_namedtuple(tuple_class, serialized_type_name=name)
        else:
            proxy_class = type("ContainerProxy", (ContainerProxy,), {})
            pytree.register_pytree_node(
                proxy_class,
                ContainerProxy.flatten,
                proxy_class,
                serialized_type_name=name,
                flatten_with_keys_fn=flatten_with_keys,
            )
    for child in spec["children_spec"]:
        register_containers(child, tuple_fields)


def flatten_with_keys(container: ContainerProxy) -> tuple[list[Any], Any]:
    return [(pytree.SequenceKey(i), value) for i, value in enumerate(container.values)], container.context


def has_custom_classes(spec: Any) -> bool:
    is_builtin = spec["type"] is None or spec["type"].startswith("builtins.")
    return not is_builtin or any(map(has_custom_classes, spec["children_spec"]))


def copy_without_example(file: str) -> Path:
    """Copy the export `file` without its example input, whose classes torch may be unable to unpickle."""
    copy = Path("export.pt2")
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            target.writestr(name, b"" if "/sample_inputs/" in name else source.read(name))
    return copy


def load_export(file: str) -> Callable[..., Any]:
    with zipfile.ZipFile(file) as archive:
        name = next(name for name in archive.namelist() if "/models/" in name and name.endswith(".json"))
        module = json.loads(archive.read(name))["graph_module"]
    signature = module["module_call_graph"][0]["signature"]
    inputs, outputs = (json.loads(signature[key])[1] for key in ("in_spec", "out_spec"))
    for spec in (inputs, outputs):
        register_containers(spec, module.get("treespec_namedtuple_fields", {}))
    with (copy_without_example(file) if has_custom_classes(inputs) else Path(file)).open("rb") as stream:
        program = torch.export.load(stream)
    model = program.module()
    # The translation takes the export's positional arguments and then its keywords.
    specs = [spec for group in inputs["children_spec"] for spec in group["children_spec"]]

    def call_model(*values: Any) -> Any:
        flat_arguments = [
            leaf for spec, value in zip(specs, values, strict=True) for leaf in iterate_leaves(spec, value)
        ]
        args, kwargs = program.call_spec.in_spec.unflatten(flat_arguments)
        return model(*args, **kwargs)

    return call_model


def iterate_leaves(spec: Any, value: Any) -> Iterator[Any]:
    if spec["type"] is None:
        yield value
        return
    if isinstance(value, Mapping):
        context = spec["context"]
        value = [
            value[key]
            for key in (json.loads(context) if isinstance(context, str) else context["dict_context"])
        ]
    for child, item in zip(spec["children_spec"], value, strict=True):
        yield from iterate_leaves(child, item)


def to_builtin(value: Any) -> Any:
    if isinstance(value, ContainerProxy):
        value = value.to_builtin()
    if isinstance(value, Mapping):
        return {key: to_builtin(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(to_builtin, value))
    return value.detach() if isinstance(value, torch.Tensor) else value


def write_description() -> None:
    lines = [f"torch {torch.__version__}, Python {platform.python_version()}"]
    maps = Path("/proc/self/maps")
    if maps.exists():
        lines.append(maps.read_text(errors="replace"))
    else:
        lines += map(str, Path(torch.__file__).parent.glob("lib/*torch_cpu.*"))
    Path("about.txt").write_text("\n".join(lines), encoding="utf-8")


def run_cases(
    action: str, model_file: str, method: str, inputs_file: str, case_count: str, arity: str
) -> None:
    if action == "run export":
        call = load_export(model_file)
    else:
        model = torch.jit.load(model_file, map_location="cpu")
        call = model if method == "forward" else model._c._get_method(method)
    inputs = torch.jit.load(inputs_file)
    Path("loaded").touch()
    with torch.no_grad():
        for case_index in range(int(case_count)):
            values = [
                getattr(inputs, f"case{case_index}_{argument_index}") for argument_index in range(int(arity))
            ]
            torch.save(to_builtin(call(*values)), "output.tmp")
            Path("output.tmp").replace(f"output{case_index}")


if __name__ == "__main__":
    write_description()
    try:
        for library in Path("libraries.txt").read_text(encoding="utf-8").splitlines():
            torch.ops.load_library(library)
        run_cases(*Path("job.txt").read_text(encoding="utf-8").splitlines())
    except Exception as error:
        reason = "".join(traceback.format_exception_only(type(error), error))
        Path("error.txt").write_text(reason, encoding="utf-8", errors="replace")
