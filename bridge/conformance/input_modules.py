"""Input modules: TorchScript files whose attributes are a method's arguments, which any runtime can load.

The functions with a `module` parameter run in the worker that owns the module.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from bridge.conformance.normalization import normalize_argument
from bridge.conformance.object_arguments import instantiate_objects
from bridge.core.base.native_calls import to_qualified_name
from bridge.core.codecs import factory
from bridge.core.codecs.codec import TensorMode
from bridge.core.objects.module import Module
from bridge.errors import BridgeError, UnsupportedModelError
from bridge.formats.source_writer import SourceWriter
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.strings import to_native_string
from bridge.runtime.threads import guarded

# One call: its positional arguments, or its keyword arguments.
Case = tuple[Any, ...] | Mapping[str, Any]


def split_case(case: Case) -> tuple[Sequence[Any], Mapping[str, Any]]:
    return ((), case) if isinstance(case, Mapping) else (case, {})


@guarded
def write_inputs(module: Module, method: str, cases: list[Case], path: Path | None) -> list[tuple[Any, ...]]:
    """Validate `cases` against `method`, write them to `path` if set, and return them with defaults bound."""
    input_module, complete_cases = _create_input_module(), []
    for case_index, case in enumerate(cases):
        natives = _add_case(input_module, module, method, case_index, case)
        complete_cases.append(
            tuple(normalize_argument(factory.ANY.decode(native, TensorMode.COPY)) for native in natives)
        )
    if path:
        input_module.save(path)
    return complete_cases


@guarded
def write_caller(
    module: Module,
    method: str,
    cases: list[tuple[Any, ...]],
    path: Path,
    indices_path: Path,
    with_hooks: bool,
) -> None:
    """Write a wrapper of `module` to `path`, whose `call(N)` runs case N and saves the result as `resultN`.

    Each load of a file creates distinct classes, so enums and objects must be in the same file as the model.
    The input module for `call` is written to `indices_path`.
    """
    if with_hooks and method == "forward" and module._has_hooks():
        raise UnsupportedModelError(
            "the runtime 'torch' cannot run the hooks of a `forward` that takes or returns enums or objects. "
            "Use the runtime 'bridge' instead."
        )
    caller, index_module = _create_input_module(), _create_input_module()
    caller.raw.register_module("model", module.raw)
    names = [argument.name for argument in module.methods[method].schema.arguments]
    writer = SourceWriter()
    with writer.open_block("def call(self, case: int) -> None"):
        # All cases share one call site, because libtorch inlines the model's code at each.
        for case_index, case in enumerate(cases):
            _add_case(caller, module, method, case_index, dict(zip(names, case, strict=True)))
            _register_attribute(index_module, f"case{case_index}_0", factory.ANY.build(case_index))
            with writer.open_block(f"if case == {case_index}") if case_index else nullcontext():
                writer.write_lines(f"value{i} = self.case{case_index}_{i}" for i in range(len(names)))
        arguments = ", ".join(f"{name}=value{index}" for index, name in enumerate(names))
        writer.write_line(f'torch.save(self.model.{method}({arguments}), "result" + str(case))')
    caller.raw.define(to_native_string(writer.to_source()))
    caller.save(path)
    index_module.save(indices_path)


def _create_input_module() -> Module:
    input_module = Module(own(J.JitModule(to_qualified_name("__torch__.torchbridge.Inputs"))))
    _register_attribute(input_module, "training", factory.ANY.build(False))
    return input_module


def _add_case(input_module: Module, module: Module, method: str, case_index: int, case: Case) -> list[Native]:
    """Register argument P of case N as the attribute `caseN_P` of `input_module`."""
    signature = module.methods[method]._signature
    try:
        bound = zip(signature.schema.arguments, signature.schema.bind(*split_case(case)), strict=True)
        values = [instantiate_objects(value, argument.descriptor, module) for argument, value in bound]
        natives = [signature.encode(argument_index, value) for argument_index, value in enumerate(values)]
    except BridgeError as error:
        raise type(error)(f"case {case_index + 1}: {error}") from None
    for argument_index, (codec, native) in enumerate(zip(signature.codecs, natives, strict=True)):
        # An attribute cannot be of type Any.
        _register_attribute(
            input_module,
            f"case{case_index}_{argument_index}",
            native,
            None if "Any" in codec.descriptor.kinds else codec.pointer,
        )
    return natives


def _register_attribute(input_module: Module, name: str, value: Native, type_pointer: Native = None) -> None:
    pointer = factory.infer_native_codec(value).pointer if type_pointer is None else type_pointer
    input_module.raw.register_attribute(to_native_string(name), pointer, value)
