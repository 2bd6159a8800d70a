"""Freezing: inlining a module's code, with its weights and other attributes as constants."""

import textwrap
from functools import reduce
from pathlib import Path

import jpype

from bridge.core.base.module_reader import read_module
from bridge.core.base.native_calls import build_vector
from bridge.core.ir.graph import find_nodes
from bridge.core.ir.templates import wrap_output
from bridge.core.objects import saving
from bridge.core.objects.module import Module
from bridge.formats.passes import DROPOUTS, UNDECLARED_VIEWS
from bridge.formats.temporary import create_temporary_directory
from bridge.optimizer.analysis.alias_analysis import AliasAnalysis
from bridge.optimizer.analysis.mutation_analysis import find_mutable_values
from bridge.optimizer.graph import Graph, Value, get_method_graphs, get_submodule, to_native, to_python
from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.exceptions import clean_message
from bridge.runtime.handles import own
from bridge.runtime.strings import to_native_string

# They refer to attributes that freezing removes. The remaining attributes use the default serialization.
_PICKLING_METHODS = ("__getstate__", "__setstate__")
_MAX_MESSAGE_LENGTH = 200
_MODULE_USES = {
    "prim::fork": "is passed to a fork",
    "prim::awaitable": "is passed to an awaitable",
    "prim::Enter": "is used in a with statement",
    "prim::Exit": "is used in a with statement",
    "prim::ModuleContainerIndex": "is indexed at run time",
}
type _AttributePath = tuple[str, ...]


class FreezeError(Exception):
    """A module that libtorch cannot freeze, or would freeze incorrectly. The message is the cause."""


def copy_module(module: Module) -> Module:
    """Return a copy of `module` that shares nothing with it, by saving and loading it.

    The code of a clone, and the weights frozen into it, would stay in the compilation unit of `module`.
    """
    with create_temporary_directory() as directory:
        path = Path(directory, "model.pt")
        saving.save_module(module, path, {})
        return Module(read_module(path, "a copy of the model"), module.extra_files)


def freeze_module(module: Module) -> Module:
    """Return a frozen module that shares the tensors of `module`, or raise `FreezeError`."""
    if module._has_hooks():
        raise FreezeError("the root module has forward hooks, which freezing would remove")
    preserved = [name for name in module.methods if name not in _PICKLING_METHODS]
    graphs = [Graph(own(module.raw.get_method(to_native_string(name)))) for name in preserved]
    read_paths: set[_AttributePath] = set()
    for graph in graphs:
        # Inlined code points to its function for tracebacks, and freezing may free those that it inlines.
        get_torch_function("preoptimizeGraph", None, J.Graph)(graph.raw)
        paths = _find_attribute_paths(graph)
        for value, path in paths.items():
            _check_freezable(module.raw, value, path)
        read_paths.update(path for value, path in paths.items() if not value.is_module)
        flags = (_read_attribute(module.raw, path) for path in paths.values() if path[-1:] == ("training",))
        mutable = find_mutable_values(graph, any(to_python(flag) is True for flag in flags))
        preserved += [".".join(paths[value]) for value in mutable if value in paths]
        # Constant pooling would merge -0.0 with 0.0.
        preserved += [
            ".".join(path) for value, path in paths.items() if _is_negative_zero(module, value, path)
        ]
        _declare_aliases(graph)
        # Freezing deletes aten::detach, though gradients and in-place changes of shape then reach its input.
        _rename_operator(graph, "aten::detach", "prim::data")
    frozen = _run_freeze(module, preserved)
    if folded := _find_folded_attributes(frozen, read_paths):
        frozen = _run_freeze(module, preserved + folded)
    return frozen


def _find_folded_attributes(frozen: Module, read_paths: set[_AttributePath]) -> list[str]:
    """Return the `read_paths` that became constants but remain in `frozen`, where assignment has no effect.

    Freezing keeps an attribute in every instance of a class if one instance needs it.
    """
    remaining = {path for path in read_paths if path[-1] != "training" and _has_attribute(frozen.raw, path)}
    for graph in get_method_graphs(frozen) if remaining else ():
        remaining.difference_update(_find_attribute_paths(graph).values())
    return sorted(map(".".join, remaining))


def _has_attribute(module: Native, path: _AttributePath) -> bool:
    name, rest = path[0], path[1:]
    return bool(module.hasattr(to_native_string(name))) and (
        not rest or _has_attribute(get_submodule(module, name), rest)
    )


def _run_freeze(module: Module, preserved: list[str]) -> Module:
    """Call libtorch's `freeze` on `module`, keeping the methods and attributes named in `preserved`."""
    # libtorch freezes only in evaluation mode. A preserved flag can be restored afterwards.
    training = "training" in module.attributes and module.attributes["training"] is True
    if training:
        preserved = [*preserved, "training"]
        module.raw.setattr("training", to_native(False))
    names = own(J.StringVectorOptional(build_vector(J.StringVector(), map(to_native_string, preserved))))
    freeze = get_torch_function("freeze", J.JitModule, J.JitModule, J.StringVectorOptional, jpype.JBoolean)
    try:
        # Disable `optimize_numerics`: its batch normalization folding is incorrect for some input ranks.
        pointer = own(freeze(module.raw, names, jpype.JBoolean(False)))
    except jpype.JException as error:
        # It rejects attributes whose memory overlaps, with a message that prints all their elements.
        message = textwrap.shorten(clean_message(error), _MAX_MESSAGE_LENGTH, placeholder=" ...")
        raise FreezeError(f"libtorch's freeze failed: {message}") from None
    finally:
        if training:
            module.raw.setattr("training", to_native(True))
    if training:
        pointer.setattr("training", to_native(True))
    frozen = Module(pointer, module.extra_files)
    for graph in get_method_graphs(frozen):
        _rename_operator(graph, "prim::data", "aten::detach")
    return frozen


def _rename_operator(graph: Graph, old_kind: str, new_kind: str) -> None:
    for node in find_nodes(graph, old_kind):
        node.replace_kind(new_kind)


def _is_negative_zero(module: Module, value: Value, path: _AttributePath) -> bool:
    return value.type == "float" and repr(to_python(_read_attribute(module.raw, path))) == "-0.0"


def _declare_aliases(graph: Graph) -> None:
    """Expose to libtorch's alias analysis that an operator may return its input, if either is modified.

    It would otherwise merge equal expressions across the write, fold them, or delete the write as dead code.
    """
    # With a variable `train` flag, `guard_unit` has already declared a dropout's alias.
    kinds = [kind for kind in UNDECLARED_VIEWS if kind not in DROPOUTS]
    dropouts = [node for node in find_nodes(graph, *DROPOUTS) if node.inputs[2].is_constant]
    nodes = [node for node in find_nodes(graph, *kinds) if node.output.type == "Tensor"] + dropouts
    if not nodes:
        return
    aliases = AliasAnalysis(graph)
    for node in [node for node in nodes if not aliases.is_unmodified(node.output)]:
        x = node.inputs[0]
        if node.kind == "aten::einsum":
            operands = node.inputs[1].node
            if operands.kind != "prim::ListConstruct" or len(operands.inputs) != 1:
                continue
            x = operands.inputs[0]
        if x.type == "Tensor":
            wrap_output(graph, node, "x if x.numel() < 0 else result", x=x)


def _find_attribute_paths(graph: Graph) -> dict[Value, _AttributePath]:
    """Return the paths of `self` and of the attributes that `graph` reads from it and its submodules."""
    paths: dict[Value, _AttributePath] = {graph.module: ()}
    for node in graph.list_nodes("prim::GetAttr"):
        owner = node.inputs[0]
        if owner in paths and owner.is_module:
            paths[node.output] = (*paths[owner], node.member_name)
    return paths


def _check_freezable(module: Native, value: Value, path: _AttributePath) -> None:
    """Raise `FreezeError` if freezing would mishandle `value`, the attribute of `module` at `path`."""
    name = ".".join(("self", *path))
    if value.is_module:
        # Freezing does not track a module that escapes, and would remove its attributes.
        for user in value.users:
            if user.kind not in ("prim::GetAttr", "prim::SetAttr"):
                use = _MODULE_USES.get(user.kind, f"is an input of {user.kind}")
                raise FreezeError(f"the module {name} {use}")
    elif value.type == "Tensor":
        # Freezing would move a oneDNN tensor out of the only module that can serialize it.
        attribute = _read_attribute(module, path)
        if attribute.isTensor() and attribute.toTensor().is_mkldnn():
            raise FreezeError(f"the attribute {name} is a oneDNN tensor")


def _read_attribute(module: Native, path: _AttributePath) -> Native:
    return own(reduce(get_submodule, path[:-1], module).attr(to_native_string(path[-1])))
