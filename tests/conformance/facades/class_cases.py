"""The cases of ClassType."""

from tests.conformance.facades.case_model import (
    Case,
    create_call,
    create_fixture,
    get_mapped_members,
    list_query_signatures,
)
from tests.conformance.facades.value_cases import build_list_value, construct_ivalue

NON_MODULE, LAYER = create_fixture("class", "__torch__.Plain"), create_fixture("class", "__torch__.Layer")
_ADD, _ADD_WITH_FLAGS = "addAttribute(String, TypePtr)", "addAttribute(String, TypePtr, boolean, boolean)"
_LOOKUPS = ("has", "get", "find", "is")


def _add_queries(case, cls, *names):
    """Add every read-only query of `cls`, for `names`, for each slot, and for invalid names and slots."""
    for signature in list_query_signatures("ClassType"):
        case(signature, cls)
    for signature, member in get_mapped_members("ClassType").items():
        if member.parameters == [("String", "name")] and member.name.startswith(_LOOKUPS):
            for name in (*names, "missing", ""):
                case(signature, cls, name)
        elif member.parameters == [("long", "slot")]:
            for slot in (0, 1, 2, 3, 99, -1):
                case(signature, cls, slot)


def generate_creation_cases():
    case = Case("ClassType", "create")
    case("Kind()")
    short_signature = "create(QualifiedNameOptional, CompilationUnit)"
    _add_queries(case, case(short_signature, "geo.Point", create_fixture("unit")))
    long_signature = "create(QualifiedNameOptional, CompilationUnit, boolean, String, StringVector)"
    _add_queries(
        case,
        case(long_signature, "nn.Net", create_fixture("unit"), True, "é\0 doc", ["left_out"]),
        "left_out",
    )
    for name in ("", "a..b"):
        case(short_signature, name, create_fixture("unit"))
    yield case

    case = Case("ClassType", "a loaded class")
    cls = case.bind_expression(create_fixture("loaded_class"))
    _add_queries(case, cls, "LIMIT", "tensor")
    case("addConstant(String, IValue)", cls, "MORE", construct_ivalue("long", 4))
    case("unsafeRemoveMethod(String)", cls, "tensor")
    _add_queries(case, cls, "MORE", "tensor")
    yield case

    case = Case("ClassType", "an attribute for a loaded class")
    case(_ADD, create_fixture("loaded_class"), "late", "int")
    yield case

    case = Case("ClassType", "invalid names")
    for name in ("", "a b", 'quote"'):
        case(_ADD, NON_MODULE, name, "int")
    yield case


def generate_attribute_cases():
    for label, empty_class in (("a non-module class", NON_MODULE), ("a module", LAYER)):
        case = Case("ClassType", f"attributes of {label}")
        cls = case.bind_expression(empty_class)
        for name, annotation in [
            ("x", "int"),
            ("y", "Optional[str]"),
            ("x", "float"),
            ("z", "Dict[str, List[int]]"),
        ]:
            case(_ADD, cls, name, annotation)
        case("addConstant(String, IValue)", cls, "K", construct_ivalue("double", 1.5))
        case("addConstant(String, IValue)", cls, "L", build_list_value("int", 1, 2))
        for name in ("K", "x"):
            case("addConstant(String, IValue)", cls, name, construct_ivalue(""))
            case(_ADD, cls, name, "int")
        for name in ("K", "x", "free"):
            case("checkNotExist(String, String)", cls, name, "thing")
        _add_queries(case, cls, "x", "z", "K", "L")
        for name in ("y", "missing"):
            case("unsafeChangeAttributeType(String, TypePtr)", cls, name, "Tuple[int, str]")
        for name in ("x", "x", "K"):
            case("unsafeRemoveAttribute(String)", cls, name)
        for name in ("K", "K", "y"):
            case("unsafeRemoveConstant(String)", cls, name)
        case(_ADD, cls, "x", "bool")
        _add_queries(case, cls, "x", "y", "z", "K", "L")
        yield case

        case = Case("ClassType", f"parameters of {label}")
        cls = case.bind_expression(empty_class)
        for index, annotation in enumerate(
            ("Tensor", "Optional[Tensor]", "None", "Union[Tensor, int]", "int", "Any")
        ):
            for parameter, buffer in ((True, False), (False, True), (True, True)):
                case(_ADD_WITH_FLAGS, cls, f"t{index}{parameter:d}{buffer:d}", annotation, parameter, buffer)
        case("unsafeChangeAttributeType(String, TypePtr)", cls, "t010", "Optional[Tensor]")
        _add_queries(case, cls, "t010", "t001")
        yield case

        case = Case("ClassType", f"duplicate attributes of {label}")
        cls = case.bind_expression(empty_class)
        for annotation in ("Optional[int]", "int", "str"):
            case("addOrCheckAttribute(String, TypePtr)", cls, "x", annotation)
        for parameter in (True, True, False):
            case(
                "addOrCheckAttribute(String, TypePtr, boolean, boolean)", cls, "w", "Tensor", parameter, False
            )
        yield case


def generate_relation_cases():
    case = Case("ClassType", "relations")
    cls, same_name_class = case.bind_expression(LAYER), case.bind_expression(LAYER)
    case(_ADD, cls, "x", "Optional[int]")
    case(_ADD_WITH_FLAGS, cls, "w", "Tensor", True, False)
    case("addConstant(String, IValue)", cls, "K", construct_ivalue("long", 1))
    case.bind_expression(create_fixture("define", cls, "def f(self): return self.x"))
    refined = case("refine(TypeVector)", cls, ["int", "Tensor"])
    _add_queries(case, refined, "x", "w", "K", "f")
    for other in (cls, same_name_class, refined):
        case("equals(Type)", cls, other)
        case("isSubtypeOf(Type)", cls, other)
    for annotation in ("Any", "int", "Optional[int]"):
        case("isSubtypeOfExt(Type, Pointer)", cls, annotation, None)
    for signature in ("refine(TypeArrayRef)", "withContained(TypeVector)", "createWithContained(TypeVector)"):
        for types in (["int", "Tensor"], ["Any", "Optional[Tensor]"], ["str", "Tensor"], ["int"]):
            case(signature, cls, types)
    yield case


def generate_method_cases():
    case = Case("ClassType", "methods")
    cls = case.bind_expression(NON_MODULE)
    case(_ADD, cls, "x", "int")
    case.bind_expression(
        create_fixture(
            "define", cls, "def get_p(self): return self.x\ndef set_p(self, x: int):\n  self.x = x"
        )
    )
    twice = case.bind_expression(create_fixture("detached", cls, "def twice(self): return 2 * self.x"))
    static = case.bind_expression(create_fixture("function", "def zero(): return 0"))
    getter, setter = (case("getMethod(String)", cls, name) for name in ("get_p", "set_p"))
    for _ in range(2):
        case("addMethod(Function)", cls, twice)
        case("addStaticMethod(Function)", cls, static)
        case("addProperty(String, Function, Function)", cls, "p", getter, setter)
    case("addProperty(String, Function, Function)", cls, "read_only", getter, None)
    _add_queries(case, cls, "twice", "zero", "p", "read_only")
    for _ in range(2):
        case("unsafeRemoveMethod(String)", cls, "twice")
    _add_queries(case, cls, "twice")
    yield case

    case = Case("ClassType", "removing referenced members")
    cls = case.bind_expression(NON_MODULE)
    case(_ADD, cls, "x", "int")
    case.bind_expression(
        create_fixture("define", cls, "def inner(self): return self.x\ndef outer(self): return self.inner()")
    )
    case("unsafeRemoveMethod(String)", cls, "inner")
    case("unsafeChangeAttributeType(String, TypePtr)", cls, "x", "str")
    case("unsafeRemoveAttribute(String)", cls, "x")
    yield case

    case = Case("ClassType", "a failed definition")
    cls = case.bind_expression(NON_MODULE)
    case.bind_expression(create_fixture("define", cls, "def broken(self): return self.missing"))
    case("hasMethod(String)", cls, "broken")
    yield case


def generate_hook_cases():
    case = Case("ClassType", "hooks")
    cls = case.bind_expression(LAYER)
    case.bind_expression(create_fixture("define", cls, "def forward(self, n: int) -> int: return n"))
    before, after, wrong = (
        case.bind_expression(create_fixture("detached", cls, source))
        for source in (
            "def before(self, input: Tuple[int]) -> int: return input[0] + 1",
            "def after(self, input: Tuple[int], output: int) -> int: return -output",
            "def wrong(self, input: Tuple[str], output: int) -> int: return output",
        )
    )
    case("addForwardPreHook(Function)", cls, before)
    case("addForwardHook(Function)", cls, after)
    _add_queries(case, cls, "before", "after", "forward")
    for hook in (before, after, wrong):
        case("checkForwardPreHookSchema(long, FunctionSchema)", cls, 0, hook)
        case("checkForwardHookSchema(long, FunctionSchema)", cls, 0, hook)
    yield case

    case = Case("ClassType", "a hook with an incompatible signature")
    cls = case.bind_expression(LAYER)
    case.bind_expression(create_fixture("define", cls, "def forward(self, n: int) -> int: return n"))
    case.bind_expression(
        create_call(
            "ClassType",
            "addForwardHook(Function)",
            cls,
            create_fixture("detached", cls, "def bad(self): return 0"),
        )
    )
    yield case


CASES = (
    generate_creation_cases,
    generate_attribute_cases,
    generate_relation_cases,
    generate_method_cases,
    generate_hook_cases,
)
