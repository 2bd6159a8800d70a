"""Translation of a program to a TorchScript module: its source, weight tree and mutated arguments."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from bridge.formats.export.arguments import get_leaf_type, get_variable_name
from bridge.formats.export.expressions import Expression, MethodWriter, NameGenerator, build_call, join_code
from bridge.formats.export.graph import GraphWriter, OperatorParameterName
from bridge.formats.export.guards import GuardWriter, InputLeaf
from bridge.formats.export.modules import ModuleClass
from bridge.formats.export.program import Json, Program, UntranslatableError, get_export_dtype
from bridge.formats.export.pytrees import Pytree, PytreeReader, pack_leaves, unpack_leaves
from bridge.formats.pickles import Instance
from bridge.formats.tensor_metadata import compute_contiguous_strides

_USER_INPUTS = ("user_input", "constant_input")
_STORED_INPUTS = ("parameter", "buffer", "tensor_constant")


class Translation(NamedTuple):
    source: str
    root: Instance
    writes: dict[str, list[str]]  # By method, the arguments that it changes.
    custom_uses: dict[str, dict[str, list[OperatorParameterName]]]  # By method and argument.


class Translator:
    def __init__(self, program: Program) -> None:
        self._program = program
        class_names = NameGenerator()
        self.root = ModuleClass("ExportedProgram", class_names)
        self._trees = PytreeReader(program.tuple_fields, class_names)
        self._graph_inputs = list(zip(program.input_specs, program.graph["inputs"], strict=True))
        leaves = [argument for (kind, _), argument in self._graph_inputs if kind in _USER_INPUTS]
        self._arguments = self._read_arguments(map(get_leaf_type, leaves))
        paths = Pytree("dict", "", self._arguments).iterate_leaf_paths()
        self.leaves: list[tuple[tuple[Any, ...], Json]] = list(zip(paths, leaves, strict=True))

    def store_weights(self) -> dict[str, Expression]:
        stored = {}
        for kind, spec in self._program.input_specs:
            if kind in _STORED_INPUTS:
                name = spec[f"{kind}_name"]
                # A buffer that is not persistent is in no state dict, so load_weights must not require it.
                role = kind if kind == "parameter" or spec.get("persistent") else "attribute"
                stored[name] = self.root.add_tensor(name, self._program.get_tensor(name), role)
            elif kind not in _USER_INPUTS:
                description = (
                    "an object of a custom C++ class"
                    if kind == "custom_obj"
                    else f"an input of kind {kind!r}"
                )
                raise UntranslatableError(f"it requires {description}, which is not supported")
        return stored

    def translate(self) -> Translation:
        is_nested = any(tree.kind != "leaf" for tree in self._arguments.values())
        function = MethodWriter()
        inputs = []
        for path, argument in self.leaves:
            value = function.add_parameter("_".join(map(str, path)), get_leaf_type(argument))
            if "as_tensor" in argument:
                value = value._replace(dtype=get_export_dtype(self._get_metadata(argument)["dtype"]))
            inputs.append(InputLeaf(path, argument, value))
        result, writer = self._write_body(function, inputs)
        mutated = [leaf for leaf in inputs if leaf.value.code in writer.written]
        custom_leaves = [leaf for leaf in inputs if leaf.value.code in writer.custom_uses]
        # Java can build few nested values, so the graph is in a method of its own that takes their leaves.
        method = "forward_flat" if is_nested else "forward"
        methods = function.render_source(method, self.root.type, result)
        writes = {method: [leaf.value.code for leaf in mutated]}
        uses = {leaf.value.code: sorted(writer.custom_uses[leaf.value.code]) for leaf in custom_leaves}
        custom_uses = {method: uses}
        if is_nested:
            outer = MethodWriter()
            parameters = {
                name: outer.add_parameter(name, tree.type) for name, tree in self._arguments.items()
            }
            leaves = [
                leaf
                for name, tree in self._arguments.items()
                for leaf in unpack_leaves(tree, parameters[name], (name,), outer)
            ]
            forwarded = Expression(f"self.forward_flat({join_code(leaves)})", result.type)
            methods = outer.render_source("forward", self.root.type, forwarded) + methods
            writes["forward"] = list(dict.fromkeys(parameters[leaf.path[0]].code for leaf in mutated))
            outer_uses = custom_uses["forward"] = {}
            for leaf in custom_leaves:
                outer_uses.setdefault(parameters[leaf.path[0]].code, []).extend(uses[leaf.value.code])
        source = self.root.render_source(methods) + self._trees.render_source()
        return Translation(
            source, self.root.to_instance(), writes if mutated else {}, custom_uses if uses else {}
        )

    def _read_arguments(self, leaf_types: Iterator[str]) -> dict[str, Pytree]:
        signature = self._program.call_signature
        positional, keywords = json.loads(signature["in_spec"])[1]["children_spec"]
        count = len(positional["children_spec"])
        names = (signature.get("forward_arg_names") or [f"arg{index}" for index in range(count)])[:count]
        specs = positional["children_spec"] + keywords["children_spec"]
        named = zip(names + json.loads(keywords["context"]), specs, strict=True)
        return {name: self._trees.read(spec, leaf_types) for name, spec in named}

    def _write_body(self, function: MethodWriter, inputs: list[InputLeaf]) -> tuple[Expression, GraphWriter]:
        GuardWriter(self._program, self._arguments, function).write_checks(inputs)
        start = function.line_count
        result, writer = self._write_graph(function, self.store_weights(), [leaf.value for leaf in inputs])
        for leaf in inputs:
            # Export drops a `contiguous()` that was a no-op for the example, though a later view may need it.
            name = leaf.value.code
            if name not in writer.written and self._was_contiguous(leaf.argument):
                if name in writer.custom_uses:
                    _write_contiguous_with_copy_back(function, start, name)
                else:
                    function.insert_line(start, f"{name} = torch.contiguous({name})")
        return result, writer

    def _was_contiguous(self, argument: Json) -> bool:
        if "as_tensor" not in argument:
            return False
        shape, strides = (
            tuple(map(_get_example_size, self._get_metadata(argument)[key])) for key in ("sizes", "strides")
        )
        return bool(shape) and strides == compute_contiguous_strides(shape)

    def _write_graph(
        self, function: MethodWriter, stored: dict[str, Expression], user_inputs: list[Expression]
    ) -> tuple[Expression, GraphWriter]:
        remaining = iter(user_inputs)
        inputs = [
            function.assign_variable(get_variable_name(argument) or "weight", stored[spec[f"{kind}_name"]])
            if kind in _STORED_INPUTS
            else next(remaining)
            for (kind, spec), argument in self._graph_inputs
        ]
        by_name = dict(zip(map(get_variable_name, self._program.graph["inputs"]), inputs, strict=True))
        writer = GraphWriter(function)
        results, returned = [], []
        for (kind, spec), value in zip(
            self._program.output_specs, writer.write(self._program.graph, inputs), strict=True
        ):
            if kind == "user_output":
                results.append(value)
                returned.append(spec["arg"])
            elif kind.endswith("_mutation"):
                name = spec[f"{kind.removesuffix('_mutation')}_name"]
                target = by_name[name] if kind == "user_input_mutation" else stored[name]
                function.write_line(build_call("copy_", "Tensor", target, value).code)
                if kind == "user_input_mutation":
                    writer.written |= target.bases
            else:
                raise UntranslatableError(f"it has an output of kind {kind!r}. Export the forward pass alone")
        writer.resolve_aliases()
        out_spec = json.loads(self._program.call_signature["out_spec"])[1]
        tree = self._trees.read(out_spec, map(get_leaf_type, returned))
        return pack_leaves(tree, iter(results), function), writer

    def _get_metadata(self, argument: Json) -> Json:
        meta: Json = self._program.graph["tensor_values"][get_variable_name(argument)]
        return meta


def _write_contiguous_with_copy_back(function: MethodWriter, line_index: int, name: str) -> None:
    """Make the input `name` contiguous at `line_index`, and finally copy it back if the copy has changed.

    A custom operator may require contiguous memory, and may write to it. Its schema is unknown here.
    """
    original, snapshot = (function.names.generate(f"{name}_{suffix}") for suffix in ("original", "snapshot"))
    # The copy is compared with a snapshot, because `original` may be written through another input.
    lines = (
        f"{original} = {name}",
        f"{name} = torch.contiguous({name})",
        f"{snapshot} = {name} if torch.is_contiguous({original}) else torch.clone({name})",
    )
    for offset, line in enumerate(lines):
        function.insert_line(line_index + offset, line)
    with (
        function.open_block(f"if torch.__not__(torch.is_contiguous({original}))"),
        function.open_block(f"if torch.__not__(torch.allclose({name}, {snapshot}, 0.0, 0.0, True))"),
    ):
        function.write_line(f"torch.copy_({original}, {name})")


def _get_example_size(size: Json) -> int:
    """Return the value of `size` in the example input, or -1 if it is not recorded."""
    known = size if "as_int" in size else size["as_expr"].get("hint") or {}
    return int(known.get("as_int", -1))
