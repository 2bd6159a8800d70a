"""Java classes, methods and parameter types as Python data, read lazily."""

import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import jpype

from bridge.runtime import jvm, method_handles
from bridge.runtime.classes import J, Native, get_jdk_class
from bridge.runtime.library_loader import get_class_loader, prepare_class

PRESETS = "org.bytedeco.pytorch."
FUNCTIONS = PRESETS + "global.torch"
JAVACPP = "org.bytedeco.javacpp."
POINTER = JAVACPP + "Pointer"
PUBLIC, STATIC, FINAL, ABSTRACT = 0x1, 0x8, 0x10, 0x400
# Bounds the recursion in types such as `T extends Comparable<T>`.
_MAX_TYPE_DEPTH = 8
# These methods take an Object, which can only match the interface's type variable at the listed index.
_LOOKUPS = (
    ("util.Map", 0, ("get", "getOrDefault", "containsKey", "remove")),
    ("util.Map", 1, ("containsValue",)),
    ("util.Collection", 0, ("contains", "indexOf", "lastIndexOf")),
    # A List's `remove` of a number means its index.
    ("util.Set", 0, ("remove",)),
)

_ANNOTATION = re.compile(r'@org\.bytedeco\.[\w.]+\.(\w+)\(((?:"[^"]*"|[^")])*)\)')
_PACKAGE = re.compile(r"\b(?:[a-z_]\w*[.$])+(?=\w)")
# Pointer's other methods move, free or overwrite memory unchecked, and Object's are for Java's own use.
_INHERITED = {
    POINTER: {"address", "capacity", "isNull", "limit", "position", "sizeof"},
    "java.lang.Object": {"equals", "hashCode", "toString"},
}


def find_class(name: str) -> Native | None:
    """Return the `java.lang.Class` with binary name `name`, or None, without wrapping its methods."""
    jvm.ensure_started()
    try:
        java_class = get_jdk_class("lang.Class").forName(name, False, get_class_loader())
    except get_jdk_class("lang.ClassNotFoundException"):
        return None
    prepare_class(name)
    return java_class


@dataclass(frozen=True)
class JavaType:
    """The type of a parameter or result, with the C++ details from its JavaCPP annotations."""

    name: str
    cls: Native = field(compare=False)
    type_arguments: tuple[JavaType, ...] = ()
    """An array's component, or a generic type's arguments."""
    annotations: frozenset[str] = frozenset()
    """The annotation names, plus "Default" (null selects a default) and "Moved" (C++ moves from it)."""
    cast: str = ""

    @classmethod
    def from_reflection(
        cls, reflected: Native, annotations: Native = None, depth: int = 0, context_class: Native = None
    ) -> JavaType:
        """Create a JavaType from `reflected`, a `java.lang.reflect.Type`.

        A type variable resolves to its argument in `context_class`, or, like a wildcard, to its bound.
        """
        if annotations is not None and len(annotations):
            return cls.from_reflection(reflected)._apply_annotations(
                str(get_jdk_class("util.Arrays").toString(annotations))
            )
        if isinstance(reflected, get_jdk_class("lang.Class")):
            component = reflected.getComponentType()
            return cls(
                str(reflected.getTypeName()),
                reflected,
                () if component is None else (cls.from_reflection(component),),
            )
        if isinstance(reflected, get_jdk_class("lang.reflect.ParameterizedType")):
            arguments = reflected.getActualTypeArguments() if depth < _MAX_TYPE_DEPTH else ()
            parts = tuple(
                cls.from_reflection(argument, None, depth + 1, context_class) for argument in arguments
            )
            return replace(cls.from_reflection(reflected.getRawType()), type_arguments=parts)
        if isinstance(reflected, get_jdk_class("lang.reflect.GenericArrayType")):
            item = cls.from_reflection(reflected.getGenericComponentType(), None, depth + 1, context_class)
            return cls(
                f"{item.name}[]",
                get_jdk_class("lang.reflect.Array").newInstance(item.cls, 0).getClass(),
                (item,),
            )
        if (
            context_class is not None
            and depth < _MAX_TYPE_DEPTH
            and reflected in _resolve_type_variables(context_class)
        ):
            return cls.from_reflection(
                _resolve_type_variables(context_class)[reflected], None, depth + 1, context_class
            )
        is_wildcard = isinstance(reflected, get_jdk_class("lang.reflect.WildcardType"))
        bounds = reflected.getUpperBounds() if is_wildcard else reflected.getBounds()
        return cls.from_reflection(bounds[0], None, depth + 1, context_class)

    @property
    def is_functional(self) -> bool:
        """Whether it is an interface that one function can implement."""
        methods = self.cls.getMethods() if self.cls.isInterface() else ()
        names = {str(method.getName()) for method in methods if method.getModifiers() & ABSTRACT}
        return len(names - {"equals", "hashCode", "toString"}) == 1

    def _apply_annotations(self, text: str) -> JavaType:
        values = dict(_ANNOTATION.findall(text))
        annotations, cast = set(values), " ".join(re.findall(r'"([^"]*)"', values.get("Cast", "")))
        passing = values.get("ByRef", "") + values.get("ByVal", "")
        if "{true" not in values.get("Const", ""):
            annotations.discard("Const")
        if cast.startswith("const "):
            annotations.add("Const")
        if re.search(r'nullValue="[^"]', passing):
            annotations.add("Default")
        if "value=true" in passing or "StdMove" in annotations:
            annotations.add("Moved")
        return replace(self, annotations=frozenset(annotations), cast=cast)

    @cached_property
    def simple_name(self) -> str:
        return re.split(r"[.$]", self.name)[-1]

    @cached_property
    def is_native(self) -> bool:
        return bool(J.Pointer.class_.isAssignableFrom(self.cls))

    @cached_property
    def jpype_class(self) -> Native:
        """The JPype class."""
        return jpype.JClass(self.cls)

    @property
    def is_array(self) -> bool:
        return self.name.endswith("[]")

    @property
    def is_mutable_reference(self) -> bool:
        return "ByRef" in self.annotations and not self.annotations & {"Const", "Moved"}


class Member:
    """One public method or constructor."""

    def __init__(self, reflected: Native, context_class: Native = None) -> None:
        """Describe `reflected` as a member of `context_class`, which may inherit it."""
        self.reflected, self._context_class = reflected, context_class
        self.is_constructor = isinstance(reflected, get_jdk_class("lang.reflect.Constructor"))
        self.declaring_class = str(reflected.getDeclaringClass().getName())
        self.name = self.declaring_class if self.is_constructor else str(reflected.getName())
        self.parameter_count = int(reflected.getParameterCount())
        self.is_varargs = bool(reflected.isVarArgs())
        self.has_receiver = not self.is_constructor and not reflected.getModifiers() & STATIC
        # JavaCPP's classes only forward their arguments to C++. Any other code may retain them.
        self.is_binding = self.declaring_class.startswith("org.bytedeco.")

    @property
    def is_cast(self) -> bool:
        return self.is_binding and self.is_constructor and self.signature.endswith("(Pointer)")

    @cached_property
    def parameters(self) -> tuple[JavaType, ...]:
        reflected = self.reflected
        if self.is_binding:
            types, annotations = reflected.getParameterTypes(), reflected.getParameterAnnotations()
            return tuple(map(JavaType.from_reflection, types, annotations, strict=False))
        generic = reflected.getGenericParameterTypes()
        # The generic types of an inner class's constructor omit the outer instance.
        types = list(generic if len(generic) == self.parameter_count else reflected.getParameterTypes())
        if self.has_receiver and types[:1] == [get_jdk_class("lang.Object").class_]:
            types[0] = self._find_lookup_type() or types[0]
        return tuple(
            JavaType.from_reflection(candidate, context_class=self._context_class) for candidate in types
        )

    def _find_lookup_type(self) -> Native:
        """Return the type variable of the key or element, if this is a collection lookup."""
        for name, index, methods in _LOOKUPS:
            if self.name in methods and get_jdk_class(name).class_.isAssignableFrom(self._context_class):
                return get_jdk_class(name).class_.getTypeParameters()[index]
        return None

    @cached_property
    def result(self) -> JavaType:
        if self.is_constructor:
            return JavaType.from_reflection(self.reflected.getDeclaringClass())
        return JavaType.from_reflection(self.reflected.getReturnType(), self.reflected.getAnnotations())

    @cached_property
    def signature(self) -> str:
        """The Java declaration without packages and modifiers: `Tensor add(Tensor, Scalar)`."""
        head, _, rest = _PACKAGE.sub("", str(self.reflected.toGenericString())).partition("(")
        words = re.sub(r"\b(public|native|final|abstract|default|synchronized) ", "", head).split(" ")
        name = re.split(r"[.$]", self.name)[-1]
        parameters = rest.partition(")")[0].replace(", ", ",").replace(",", ", ")
        return f"{' '.join([*words[:-1], name])}({parameters})".replace("$", ".")


class JavaClassInfo:
    """The public members of a class. Get it from `get_class_info`."""

    def __init__(self, cls: Native) -> None:
        self.cls = cls
        self.name = str(cls.getName())
        self.type = JavaType.from_reflection(cls)
        self._methods: dict[str, list[Member]] = {}

    @cached_property
    def _by_name(self) -> Native:
        # Grouping in Java saves 17,000 JNI calls for `global.torch`.
        methods = get_jdk_class("util.ArrayList")()
        for visible in _iterate_visible_types(self.cls):
            methods.addAll(get_jdk_class("util.Arrays").asList(visible.getMethods()))
        return methods.stream().collect(
            get_jdk_class("util.stream.Collectors").groupingBy(_get_method_name_function())
        )

    @cached_property
    def method_names(self) -> list[str]:
        names = set(str(get_jdk_class("lang.String").join(" ", self._by_name.keySet())).split())
        filtered_names = names & _get_filtered_names()
        return sorted(names - filtered_names | {name for name in filtered_names if self.get_methods(name)})

    def get_methods(self, name: str) -> list[Member]:
        if name not in self._methods:
            by_types: dict[str, Member] = {}
            # Where an override narrows the result, the compiler adds a bridge with the same parameters.
            for method in sorted(
                self._by_name.get(name) or (), key=lambda candidate: bool(candidate.isBridge())
            ):
                by_types.setdefault(
                    str(method.toString()).partition("(")[2].partition(")")[0], Member(method, self.cls)
                )
            self._methods[name] = [
                by_types[key] for key in sorted(by_types) if self._is_exposed(by_types[key])
            ]
        return self._methods[name]

    def find_method(self, name: str, *parameters: str) -> Member | None:
        """Return the instance method `name` whose parameter types are named `parameters`, or None."""
        for member in self.get_methods(name):
            has_same_arity = member.has_receiver and member.parameter_count == len(parameters)
            if has_same_arity and tuple(parameter.name for parameter in member.parameters) == parameters:
                return member
        return None

    def _is_exposed(self, member: Member) -> bool:
        if member.declaring_class in _INHERITED:
            is_accessor = member.has_receiver and (
                member.parameter_count == 0 or member.declaring_class != POINTER
            )
            return is_accessor and member.name in _INHERITED[member.declaring_class]
        if member.is_binding and member.name == "pop_back":
            # A vector's `pop_back` returns a reference to the destroyed item.
            return not member.result.is_native
        return not (member.is_binding and member.name in ("position", "getPointer", "limit", "capacity"))

    @cached_property
    def constructors(self) -> list[Member]:
        constructors = () if self.cls.getModifiers() & ABSTRACT else self.cls.getConstructors()
        members = sorted(map(Member, constructors), key=lambda member: member.signature)
        # `X(Pointer)` is an unchecked cast. Only raw memory may be reinterpreted.
        return [candidate for candidate in members if self.name.startswith(JAVACPP) or not candidate.is_cast]

    @cached_property
    def fields(self) -> dict[str, Native]:
        return {
            str(candidate.getName()): candidate
            for cls in _iterate_visible_types(self.cls)
            for candidate in cls.getFields()
        }

    @cached_property
    def nested(self) -> dict[str, Native]:
        inner = (
            candidate
            for candidate in self.cls.getClasses()
            if not str(candidate.getName()).startswith(POINTER)
        )
        return {str(candidate.getSimpleName()): candidate for candidate in inner}


@cache
def get_class_info(cls: Native) -> JavaClassInfo:
    return JavaClassInfo(cls)


@cache
def _resolve_type_variables(cls: Native) -> dict[Native, Native]:
    """Map the type variables of the supertypes of `cls`: for `extends Box<Float>`, T is Float."""
    bindings: dict[Native, Native] = {}
    for parent in (cls.getGenericSuperclass(), *cls.getGenericInterfaces()):
        if isinstance(parent, get_jdk_class("lang.reflect.ParameterizedType")):
            arguments, parent = parent.getActualTypeArguments(), parent.getRawType()
            bindings.update(zip(parent.getTypeParameters(), arguments, strict=True))
        if parent is not None:
            bindings |= _resolve_type_variables(parent)
    return bindings


def ensure_accessible(reflected: Native) -> Native:
    """Make `reflected` accessible if it is a public member inherited from a non-public class."""
    if not reflected.getDeclaringClass().getModifiers() & PUBLIC:
        reflected.trySetAccessible()
    return reflected


def _iterate_visible_types(cls: Native) -> Iterator[Native]:
    """Yield `cls`, or its nearest public supertypes if it is inaccessible, as a lambda's class is."""
    if cls.getModifiers() & PUBLIC and cls.getModule().isExported(cls.getPackageName()):
        yield cls
        return
    for parent in (cls.getSuperclass(), *cls.getInterfaces()):
        if parent is not None:
            yield from _iterate_visible_types(parent)


@cache
def _get_filtered_names() -> frozenset[str]:
    return frozenset(["pop_back", *(str(method.getName()) for method in J.Pointer.class_.getMethods())])


@cache
def _get_method_name_function() -> Native:
    """Return `Method::getName` as a Java function."""
    return method_handles.to_function(
        method_handles.find_method_handle(get_jdk_class("lang.reflect.Method"), "getName")
    ).__self__  # type: ignore[attr-defined]


def to_python_name(name: str) -> str:
    """Convert `name` to snake_case: `toIValue` to `to_ivalue`, `is` to `is_`.

    An acronym is one word: `getHTTPCode` becomes `get_http_code`.
    """
    if name[:1].islower() and not name.islower():
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", "_", name).lower()
    return f"{name}_" if keyword.iskeyword(name) or name in ("raw", "closed") else name
