"""Conversion of graph node arguments to TorchScript expressions."""

from collections.abc import Mapping

from bridge.formats.export.expressions import Expression, build_call, build_list, build_literal
from bridge.formats.export.program import Json, UntranslatableError, get_export_dtype, unpack_union

# From the numbers of the export schema to those of c10.
_MEMORY_FORMATS = {1: 0, 2: 2, 3: 3, 4: 1}
_LAYOUTS = {7: 0, 1: 1, 2: 2, 6: 3, 3: 4, 4: 5, 5: 6}
_LEAF_TYPES = {
    "as_tensor": "Tensor",
    "as_none": "NoneType",
    "as_string": "str",
    "as_complex": "complex",
    **{f"as_{prefix}{name}": name for name in ("int", "float", "bool") for prefix in ("", "sym_")},
}
_ELEMENT_TAGS = {"as_int_lists": "as_ints", "as_float_lists": "as_floats", "as_nested_tensors": "as_tensors"}


def get_leaf_type(argument: Json) -> str:
    tag, _ = unpack_union(argument)
    if tag not in _LEAF_TYPES:
        raise UntranslatableError(f"unsupported value kind {tag!r}")
    return _LEAF_TYPES[tag]


def get_variable_name(argument: Json) -> str | None:
    """Return the name of the variable that `argument` refers to, or None for a constant."""
    tag, content = unpack_union(argument)
    if tag == "as_tensor":
        return str(content["name"])
    return content.get("as_name") if tag in ("as_sym_int", "as_sym_float", "as_sym_bool") else None


def read_argument(argument: Json, scope: Mapping[str, Expression]) -> Expression:
    if (name := get_variable_name(argument)) is not None:
        return scope[name]
    match unpack_union(argument):
        case "as_none", _:
            return build_literal(None)
        case ("as_int", int(constant)) | ("as_bool", bool(constant)) | ("as_string", str(constant)):
            return build_literal(constant)
        case "as_float", number:  # Infinities and NaN are strings.
            return build_literal(float(number))
        case "as_complex", parts:
            return build_literal(complex(float(parts["real"]), float(parts["imag"])))
        case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor", inner:
            return read_argument(inner, scope)
        case "as_scalar_type", code:
            return build_literal(get_export_dtype(code).code)
        case "as_memory_format", code:
            return build_literal(_MEMORY_FORMATS[code])
        case "as_layout", code:
            return build_literal(_LAYOUTS[code])
        case "as_device", device:
            # The weights move to the CPU, so the tensors that the program creates must too.
            return build_call(
                "device", "Device", build_literal("meta" if device["type"] == "meta" else "cpu")
            )
        case tag, list(elements):
            element_tag = _ELEMENT_TAGS.get(tag, tag.removesuffix("s"))
            return build_list([read_argument({element_tag: element}, scope) for element in elements])
    raise UntranslatableError(f"unsupported argument kind {unpack_union(argument)[0]!r}")
