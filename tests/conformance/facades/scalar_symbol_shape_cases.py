"""The cases of Scalar, Symbol and SymbolicShapeMeta."""

from math import inf, nan

from hypothesis import strategies as st

from tests.conformance.facades import strategies
from tests.conformance.facades.case_model import (
    Case,
    create_call,
    create_fixture,
    get_mapped_members,
    list_query_signatures,
)

_NUMBERS = [
    *(True, False, 0, 1, -1, 127, 128, -128, -129, 255, 256, -255, -256, 32768, 65504, 65505, 65535, 65536),
    *(2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**53 + 1, 2**63 - 1, -(2**63), 2**63, 2**64 - 1),
    *(0.0, -0.0, 0.1, -0.5, -1.0, 2.9, 255.5, 448.0, 449.0, 1e-60, 1e39, 2.0**63, -(2.0**63), 2.0**64),
    *(inf, -inf, nan, 0j, 1j, 3 + 0j, -1 + 0j, 1 - 2j, complex(1e39, 1), complex(nan, 0)),
]
_FLOAT_TYPES = [
    *("float", "Half", "BFloat16", "SymFloat"),
    *(f"Float8_{kind}" for kind in ("e5m2", "e4m3fn", "e5m2fnuz", "e4m3fnuz", "e8m0fnu")),
]


def _construct_scalar(number):
    if isinstance(number, int) and number >= 2**63:
        return create_fixture("uint", number - 2**64)
    parameter = {bool: "SymBool", int: "long", float: "double", complex: "DoubleComplex"}[type(number)]
    return create_call("Scalar", f"Scalar({parameter})", number)


def generate_scalar_cases():
    for number in [*_NUMBERS, *strategies.generate_examples(strategies.NUMBERS, 150)]:
        case = Case("Scalar", repr(number))
        scalar = case.bind_expression(_construct_scalar(number))
        for signature in list_query_signatures("Scalar"):
            if signature not in ("destroy()", "data_ptr()"):
                case(signature, scalar)
        for flag in (True, False):
            case("equal(boolean)", scalar, flag)
            case("isIntegral(boolean)", scalar, flag)
        yield case

    case = Case("Scalar", "constructors")
    arguments = [
        ("byte", -128),
        ("short", -32768),
        ("int", 2**31 - 1),
        ("SymInt", -(2**63)),
        ("FloatComplex", 0.1 + 3j),
    ]
    for parameter, number in arguments + [(kind, x) for kind in _FLOAT_TYPES for x in (0.1, 3.0, 200.0, nan)]:
        case("type()", case(f"Scalar({parameter})", number))
    scalar, other = case("Scalar()"), case("Scalar(Scalar)", _construct_scalar(2.5))
    case("data_ptr()", scalar)
    case("put(Scalar)", scalar, other)
    case("data_ptr()", scalar)
    case("destroy()", other)
    case.bind_expression(scalar)
    yield case


def _add_symbol_queries(case, symbol):
    for signature in list_query_signatures("Symbol"):
        if signature != "asInt()":
            case(signature, symbol)
    # Ids differ between processes.
    case("Symbol(int)", create_call("Symbol", "asInt()", symbol))


def generate_symbol_cases():
    texts = [
        "aten::add",
        "prims::x",
        "nvprims::x",
        "caffe2::x",
        "a::b::c",
        "::",
        "scope::",
        "::x",
        "a:::b",
        "é:: 😀",
    ]
    parts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=5)
    for text in [
        *texts,
        "",
        ":",
        "add",
        *strategies.generate_examples(st.builds("{}::{}".format, parts, parts), 30),
    ]:
        case = Case("Symbol", repr(text))
        _add_symbol_queries(case, case("fromQualString(String)", text))
        yield case
    case = Case("Symbol", "factories")
    _add_symbol_queries(case, case("Symbol()"))
    for signature, member in get_mapped_members("Symbol").items():
        if member.parameters == [("String", "name")]:
            _add_symbol_queries(case, case(signature, "name"))
    for domain in ("org.pytorch.aten", "org.pytorch.", "com.example", ""):
        case("fromDomainAndUnqualString(String, String)", domain, "add")
    case("Symbol(int)", 2**31 - 1)
    yield case
    case = Case("Symbol", "a NUL in the name")
    case("fromQualString(String)", "a::b\0c")
    yield case


_FLAGS = [
    signature for signature in list_query_signatures("SymbolicShapeMeta") if signature.startswith("is_")
]
_KNOWN = [
    signature for signature in list_query_signatures("SymbolicShapeMeta") if signature.startswith("has_")
]
_NHWC = [2, 3, 4, 5], [60, 1, 15, 3]
_GEOMETRIES = [
    *(
        ([], []),
        ([3], [-1]),
        ([2, 3], [1, 2]),
        ([2, 3], [0, 1]),
        ([2, 1, 3], [3, 99, 1]),
        ([0, 3], [7, 5]),
        _NHWC,
    ),
    *(([2, 3, 4, 5], strides) for strides in ([60, 20, 5, 1], [120, 2, 30, 6])),
    *(([2, 3, 1, 1], [3, 1, 1, 1]), ([0, 3, 4, 5], [60, 1, 15, 3]), ([2**31, 2**31], [2**31, 1])),
    *(([2, 3, 4, 5, 6], strides) for strides in ([360, 1, 90, 18, 3], [720, 2, 180, 36, 6])),
]


def _add_meta_queries(case, meta):
    for signature in (
        "sizes_()",
        "strides_()",
        "storage_offset_()",
        "strides_valid_()",
        "dim()",
        "numel()",
        *_FLAGS,
    ):
        case(signature, meta)
    for memory_format in ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d"):
        case("is_contiguous(MemoryFormat)", meta, memory_format)


def generate_meta_cases():
    for geometry in [*_GEOMETRIES, *strategies.generate_examples(strategies.draw_geometry(), 80)]:
        case = Case("SymbolicShapeMeta", f"geometry {geometry}")
        _add_meta_queries(case, case.bind_expression(create_fixture("meta", *geometry)))
        yield case

    case = Case("SymbolicShapeMeta", "setters and the cache")
    _add_meta_queries(case, case("SymbolicShapeMeta()"))
    meta = case.bind_expression(create_fixture("meta", *_NHWC))
    for change in [
        ("sizes_(SymDimVector)", [4, 3, 2, 1]),
        ("strides_(SymDimVector)", [6, 2, 1, 1]),
        ("storage_offset_(SymInt)", 2**40),
        ("strides_valid_(boolean)", False),
    ]:
        case(change[0], meta, change[1])
        case("refresh_numel()", meta)
        case("refresh_contiguous()", meta)
        for add_queries in (lambda: None, lambda: _add_meta_queries(case, meta)):
            add_queries()
            for signature in _KNOWN:
                case(signature, meta)
    _add_meta_queries(case, case("SymbolicShapeMeta(SymbolicShapeMeta)", meta))
    yield case

    case = Case("SymbolicShapeMeta", "a change without a refresh")
    meta = case.bind_expression(create_fixture("meta", [2, 3], [3, 1]))
    case.bind_uncompared(
        [create_call("SymbolicShapeMeta", signature, meta) for signature in ("numel()", "is_contiguous()")]
    )
    case("sizes_(SymDimVector)", meta, [2, 2])
    case("numel()", meta)
    case("is_contiguous()", meta)
    yield case

    case = Case("SymbolicShapeMeta", "invalid geometry")
    for geometry in (([-2, 3], [3, 1]), ([2**40, 2**40], [2**40, 1]), ([2], [1, 1])):
        case.bind_uncompared(create_fixture("meta", *geometry))
    yield case


def generate_assumption_cases():
    for flag in _FLAGS:
        name = flag.replace("is_", "assume_", 1)
        for assumption, *flag in ([name], [name.replace("()", "(SymBool)"), False]):
            for geometry in (_NHWC, ([2, 3, 4, 5], [999, 99, 9, 2])):
                case = Case("SymbolicShapeMeta", f"{assumption} of {geometry}")
                meta = case.bind_expression(create_fixture("meta", *geometry))
                case(assumption, meta, *flag)
                for signature in _FLAGS:
                    case(signature, meta)
                yield case


CASES = (generate_scalar_cases, generate_symbol_cases, generate_meta_cases, generate_assumption_cases)
