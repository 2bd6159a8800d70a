"""The cases of IValue."""

from itertools import product
from math import inf, nan

from bridge.core.base import dtypes
from tests.conformance.facades import strategies
from tests.conformance.facades.case_model import Case, create_call, create_fixture, list_query_signatures
from tests.conformance.facades.models import SAMPLES


def construct_ivalue(parameter, *operands):
    return create_call("IValue", f"IValue({parameter})", *operands)


def build_list_value(annotation, *items):
    return create_fixture("value", f"List[{annotation}]", create_fixture("list", annotation, *items))


def build_tuple_value(*items):
    return create_fixture("value", None, create_fixture("tuple", *items))


def call_sample(name):
    return create_fixture("sample", name)


RECEIVERS = {
    "None": construct_ivalue(""),
    "True": construct_ivalue("boolean", True),
    **{f"int {n}": construct_ivalue("long", n) for n in (0, 1, -1, 999, 2**63 - 1, -(2**63))},
    **{f"float {x}": construct_ivalue("double", x) for x in (1.0, -0.0, nan, -inf, 5e-324)},
    **{f"text {t!a}": construct_ivalue("String", t) for t in ("", "a", "é😀\0z", "\udcff", "dimname::N")},
    "complex": construct_ivalue("Scalar", create_call("Scalar", "Scalar(DoubleComplex)", 1 - 2j)),
    "uint": construct_ivalue("Scalar", create_fixture("uint", -1)),
    "ints": build_list_value("int", 1, -(2**63), 3),
    "no ints": build_list_value("int"),
    "floats": build_list_value("float", 0.5, nan),
    "bools": build_list_value("bool", True, False),
    "complexes": build_list_value("complex", 1j),
    "texts": build_list_value("str", "", "é"),
    "lists": build_list_value("List[int]", create_fixture("list", "int", 1), create_fixture("list", "int")),
    "optional tensors constructed in C++": create_fixture("typed_list"),
    "tuple": build_tuple_value(1, "a", None),
    "empty tuple": build_tuple_value(),
    "dict": create_fixture(
        "value",
        None,
        create_fixture(
            "dict", "str", "int", create_fixture("list", "str", "b", "a"), create_fixture("list", "int", 1, 2)
        ),
    ),
    "storage": construct_ivalue("Storage", create_fixture("storage", call_sample("tensor"))),
    "quantizer": construct_ivalue("Quantizer", create_fixture("quantizer", call_sample("quantized"))),
    "generator": construct_ivalue("Generator", create_fixture("generator", 7)),
    "stream": construct_ivalue("Stream", create_fixture("stream")),
    "uninitialized": create_call("IValue", "uninitialized()"),
    **{name: call_sample(name) for name in SAMPLES},
}
# Their results are addresses, or depend on other references to the payload. They have separate cases.
_SPECIAL = {
    "dump()",
    "use_count()",
    "internalToPointer()",
    "unsafeToTensorImpl()",
    "hash()",
    "toOptionalStringRef()",
}
_COMPARISONS = (
    "equals",
    "notEquals",
    "_fastEqualsForContainer",
    "is",
    "isSameIdentity",
    "isAliasOf",
    "overlaps",
)
_COMPARED = (
    *("None", "True", "int 1", "float 1.0", "float nan", "text 'a'", "complex", "ints", "no ints", "tuple"),
    *("dict", "tensor", "one", "tensors", "device", "enum", "module", "generator"),
)
# A receiver, the accessor of its payload, and the parameter type of the matching constructor.
_ROUND_TRIPS = [
    ("text 'a'", "toConstantString", "ConstantString"),
    ("int -1", "toSymInt", "SymInt"),
    ("int -9223372036854775808", "toSymInt", "SymInt"),
    ("float -0.0", "toSymFloat", "SymFloat"),
    ("True", "toSymBool", "SymBool"),
    *((name, "toScalar", "Scalar") for name in ("True", "int 1", "float nan", "complex")),
    ("tensor", "toTensor", "TensorBase"),
    ("device", "toDevice", "Device"),
    ("text 'dimname::N'", "toDimname", "Dimname"),
    ("named_tuple", "toTuple", "Tuple"),
    ("lists", "toList", "GenericList"),
    ("dict", "toGenericDict", "GenericDict"),
    ("object", "toObject", "Obj"),
    ("enum", "toEnumHolder", "EnumHolder"),
    ("future", "toFuture", "Future"),
    ("awaited", "toAwait", "Await"),
    ("tensors", "toIValue", "IValue"),
]
_OPTIONS = {
    "ScalarType": dtypes.NAMES,
    "Layout": [
        "strided",
        "sparse_coo",
        "sparse_csr",
        "_mkldnn",
        "sparse_csc",
        "sparse_bsr",
        "sparse_bsc",
        "jagged",
    ],
    "MemoryFormat": ["contiguous_format", "preserve_format", "channels_last", "channels_last_3d"],
    "QScheme": [
        *(f"per_{scope}_{kind}" for scope in ("tensor", "channel") for kind in ("affine", "symmetric")),
        "per_channel_affine_float_qparams",
    ],
}


def generate_query_cases():
    for name, receiver in RECEIVERS.items():
        case = Case("IValue", f"queries of {name}")
        value = case.bind_expression(receiver)
        for signature in list_query_signatures("IValue"):
            if signature not in _SPECIAL:
                case(signature, value)
        # Java cannot read the returned optional.
        case.bind_uncompared(create_call("IValue", "toOptionalStringRef()", value))
        by_identity = name in ("tensor", "one", "quantized", "storage")
        case.bind_expression(create_call("IValue", "hash()", value), compared=not by_identity)
        case.bind_expression(create_call("IValue", "hash(IValue)", value), compared=not by_identity)
        aliased = case.bind_uncompared(create_fixture("aliased"))
        if name != "views":
            case("getSubValues(HashAliasedIValues)", value, aliased)
            case.bind_expression(aliased)
        yield case


def generate_comparison_cases():
    for left, right in product(_COMPARED, repeat=2):
        case = Case("IValue", f"{left} against {right}")
        first, second = case.bind_uncompared(RECEIVERS[left]), case.bind_uncompared(RECEIVERS[right])
        for name in _COMPARISONS:
            case(f"{name}(IValue)", first, second)
            if left == right:
                case(f"{name}(IValue)", first, first)
        yield case


def generate_round_trip_cases():
    for name, accessor, parameter in _ROUND_TRIPS:
        case = Case("IValue", f"{name} through {parameter}")
        value = case.bind_uncompared(RECEIVERS[name])
        round_tripped = case(f"IValue({parameter})", case(f"{accessor}()", value))
        case("tagKind()", round_tripped)
        case("is(IValue)", round_tripped, value)
        yield case
    for parameter, names in _OPTIONS.items():
        case = Case("IValue", f"every {parameter}")
        for name in names:
            case(f"to{parameter}()", case(f"IValue({parameter})", name))
        yield case
    case = Case("IValue", "narrow ints and dimension names")
    for parameter, operand in [
        ("byte", -128),
        ("int", 2**31 - 1),
        ("Dimname", create_fixture("dimname", "C")),
    ]:
        case("tagKind()", case(f"IValue({parameter})", operand))
    yield case


def generate_identity_cases():
    case = Case("IValue", "sharing")
    for name, address in [("text 'a'", "internalToPointer()"), ("one", "unsafeToTensorImpl()")]:
        value, other = case.bind_uncompared(RECEIVERS[name]), case.bind_uncompared(RECEIVERS[name])
        for duplicate in (other, case.bind_uncompared(construct_ivalue("IValue", value))):
            case.bind_expression(
                create_fixture(
                    "same", create_call("IValue", address, value), create_call("IValue", address, duplicate)
                )
            )
    for receiver in (construct_ivalue("long", 5), construct_ivalue("String", "counted")):
        value = case.bind_uncompared(receiver)
        case("use_count()", value)
        case("IValue(IValue)", value)
        case("use_count()", value)
    yield case

    case = Case("IValue", "swap and put")
    for left, right in product(("None", "tensor", "text 'a'", "ints"), repeat=2):
        first, second = case.bind_uncompared(RECEIVERS[left]), case.bind_uncompared(RECEIVERS[right])
        case("swap(IValue)", first, second)
        case.bind_expression([first, second])
        case("put(IValue)", first, second)
        case.bind_expression(first)
    yield case

    case = Case("IValue", "the source of put")
    target, source = (
        case.bind_uncompared(construct_ivalue("")),
        case.bind_uncompared(construct_ivalue("String", "moved")),
    )
    case("put(IValue)", target, source)
    case("isNone()", source)
    yield case

    case = Case("IValue", "dump")
    for receiver in (
        construct_ivalue("long", -42),
        construct_ivalue("String", "text"),
        build_list_value("int", 1, 2),
        construct_ivalue(""),
    ):
        case("dump()", receiver)
    yield case


def generate_copy_cases():
    for name in ("tensor", "tensors", "lists", "dict", "named_tuple", "object"):
        case = Case("IValue", f"copies of {name}")
        value, memo = case.bind_uncompared(RECEIVERS[name]), case.bind_uncompared(create_fixture("memo"))
        case("overlaps(IValue)", value, case("deepcopy()", value))
        case("deepcopy(DeviceOptional)", value, "meta")
        first = case("deepcopy(HashIdentityIValueMap)", value, memo)
        case("is(IValue)", first, case("deepcopy(HashIdentityIValueMap, DeviceOptional)", value, memo, "cpu"))
        yield case


def generate_random_cases():
    for index, expression in enumerate(strategies.generate_examples(strategies.VALUES, 150)):
        case = Case("IValue", f"random value {index}")
        value = case.bind_expression(expression)
        case("tagKind()", value)
        case("equals(IValue)", value, expression)
        yield case


CASES = (
    generate_query_cases,
    generate_comparison_cases,
    generate_round_trip_cases,
    generate_identity_cases,
    generate_copy_cases,
    generate_random_cases,
)
