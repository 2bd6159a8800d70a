"""Run with torch: generate a call of every ATen overload, and record the overload that libtorch resolves.

Prints JSON: the number of calls, and each mismatch with its resolved overloads (null if untranslatable).
"""

import json
import re
import sys
from pathlib import Path

import torch

from bridge.formats import operators
from bridge.formats.export.calls import NodeArgument, build_operator_call
from bridge.formats.export.expressions import (
    Expression,
    MethodWriter,
    NameGenerator,
    build_list,
    build_literal,
)
from bridge.formats.export.modules import ModuleClass
from bridge.formats.export.program import UntranslatableError
from bridge.formats.export.writer import write_torchscript
from bridge.formats.tensor_metadata import DTYPES

ENUMS = ("SymInt", "ScalarType", "Layout", "MemoryFormat")
BASIC_TYPES = ("Tensor", "int", "float", "bool", "str", "Device")


def add_variable(declared, function, scalar):
    """Add to `function` a parameter of the type `declared`, which no pass can fold."""
    declared = declared.removesuffix("?")
    if actual := re.fullmatch(r"(.+)\[(\d*)\]", declared):
        return build_list([add_variable(actual[1], function, scalar) for _ in range(int(actual[2] or 2))])
    return function.add_parameter(
        "x", "int" if declared in ENUMS else scalar if declared == "Scalar" else declared
    )


def is_exportable(schema):
    """Named tensors, generators, storages and the interpreter's own operators never reach an export."""
    types = {
        re.sub(r"[\[\]?\d]", "", p.type) for p in schema.parameters if not p.type.startswith("Generator?")
    }
    qualified = schema.name + f".{schema.overload}" * bool(schema.overload)
    return (
        types <= {*ENUMS, *BASIC_TYPES, "Scalar"}
        and "Tensor" in schema.returns
        and torch._C._dispatch_has_kernel(qualified)
        and "Dimname"
        not in str(torch._C._dispatch_find_schema_or_throw(schema.name, schema.overload).schema())
        and not re.search("name", schema.overload, re.IGNORECASE)
    )


def build_source(schema, style):
    function = MethodWriter()
    arguments = []
    for parameter in schema.parameters:
        is_optional = parameter.type.endswith("?")
        if parameter.default is not None and style == "minimal":
            continue
        if parameter.type == "Generator?" or (is_optional and style == "minimal"):
            arguments.append(NodeArgument(parameter.name, build_literal(None)))
        else:
            scalar = "int" if style == "minimal" else "float"
            arguments.append(NodeArgument(parameter.name, add_variable(parameter.type, function, scalar)))
    code = build_operator_call(schema.name, schema.overload, arguments, DTYPES["float32"]).code
    root = ModuleClass("Probe", NameGenerator())
    return root, root.render_source(function.render_source("forward", root.type, Expression(code, "Any")))


def resolve_overload(schema, style, path):
    try:
        root, text = build_source(schema, style)
    except UntranslatableError:
        return None
    write_torchscript(path, text, root.to_instance(), {}, {})
    try:
        graph = torch._C.import_ir_module(
            torch._C.CompilationUnit(), str(path), None, {}, False
        ).forward.graph
    except RuntimeError as error:
        return ["error: " + str(error).strip().partition("\n")[0]]
    return [node.schema().partition("(")[0] for node in graph.nodes() if node.kind().startswith("aten::")]


def main():
    path = Path(sys.argv[1], "probe.pt")
    schemas = map(operators.parse_schema, operators.TABLE.read_text().splitlines())
    calls, mismatches = 0, []
    for schema in filter(is_exportable, (schema for schema in schemas if schema.name.startswith("aten::"))):
        expected = schema.name + f".{schema.overload}" * bool(schema.overload)
        for style in ("minimal", "all"):
            calls += 1
            actual = resolve_overload(schema, style, path)
            if actual is None or expected not in actual:
                mismatches.append((expected, style, actual))
    print(json.dumps({"calls": calls, "mismatches": mismatches}))


main()
