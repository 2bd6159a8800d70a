"""Each intended difference, once, with its reason. Any other disagreement fails the suite."""

from collections.abc import Callable
from typing import NamedTuple

from tests.conformance.facades.case_model import Call, Step


class Disagreement(NamedTuple):
    step: Step
    java: str
    """The outcome in the Java process, on the presets that the facades use."""
    other: str
    """The outcome through the facades, or on the old presets."""

    @property
    def member(self):
        return self.step.expression.member.name if isinstance(self.step.expression, Call) else ""

    @property
    def case_label(self):
        return self.step.case.partition(": ")[2]

    @property
    def is_rejected(self):
        """Whether the step succeeded in Java and failed in the other runner."""
        return self.other in ("fails", "overflows") and self.java not in ("fails", "overflows", "absent")

    def __str__(self):
        operation = self.step.expression.member.signature if self.member else self.step.expression
        return f"{self.step.case}: {operation} returns {self.java[:200]} in Java, but {self.other[:200]}"


class Difference(NamedTuple):
    reason: str
    matches: Callable[[Disagreement], bool]


def _is_wraparound(diff):
    number = complex(diff.case_label).real
    wrapped = (int(diff.java) < 0) != (number < 0) or (number, diff.java) == (2.0**64, "0")
    return wrapped and diff.other == "overflows"


def _match_rejection(*case_labels):
    return lambda diff: diff.case_label in case_labels and diff.is_rejected


_TO_INTEGER = ("toByte", "toUInt16", "toUInt32", "toUInt64", "toLong", "toSymInt")
_TO_OPTION = ("toScalarType", "toLayout", "toMemoryFormat", "toQScheme")
_EQUALITY = {"equals": "False", "_fastEqualsForContainer": "False", "notEquals": "True"}
_NAN = "float:7ff8000000000000"

FACADE_DIFFERENCES = [
    Difference(
        "A conversion that libtorch lets wrap around, such as -1 to uint8, raises OverflowError.",
        lambda diff: (
            diff.step.case.startswith("Scalar")
            and diff.member in _TO_INTEGER
            and diff.is_rejected
            and _is_wraparound(diff)
        ),
    ),
    Difference(
        "Negation returns the exact result or OverflowError, where libtorch wraps at the ends of the range.",
        lambda diff: (
            diff.member == "subtract"
            and (diff.case_label, diff.other) in {(str(-(2**63)), str(2**63)), (str(2**64 - 1), "overflows")}
        ),
    ),
    Difference(
        "An int above 2**63 - 1 has a logarithm. libtorch reads it as negative and returns NaN.",
        lambda diff: (
            diff.member == "log"
            and diff.case_label.isdigit()
            and diff.java == _NAN
            and diff.other.startswith("float:404")
        ),
    ),
    Difference(
        "An invalid dtype, layout, memory format or qscheme code is rejected, not truncated to a byte.",
        lambda diff: (
            diff.member in _TO_OPTION and diff.is_rejected and not 0 <= int(diff.case_label.split()[-1]) <= 1
        ),
    ),
    Difference(
        "Values of different tags are unequal. libtorch asserts on some such pairs, in one operand order.",
        lambda diff: (
            diff.java == "fails"
            and diff.other == _EQUALITY.get(diff.member)
            and len(set(diff.case_label.split(" against "))) == 2
        ),
    ),
    Difference(
        "Complex and unsigned numbers, streams and quantizers can be deep-copied. libtorch fails on them.",
        lambda diff: (
            diff.member == "deepcopy"
            and diff.java == "fails"
            and diff.case_label.split()[-1] in ("complex", "complexes", "uint", "stream", "quantizer")
        ),
    ),
    Difference(
        "Any List[Optional[Tensor]] is recognized. libtorch recognizes only those constructed in C++.",
        lambda diff: (
            diff.case_label == "queries of optional_tensors"
            and "OptionalTensor" in diff.member
            and diff.java in ("False", "fails")
        ),
    ),
    Difference(
        "A string is copied to a Python str, so a round trip does not preserve its identity.",
        lambda diff: diff.case_label.endswith("through ConstantString") and diff.member == "is",
    ),
    Difference(
        "`assign` does not modify its source. Java's `put` moves from it and leaves None.",
        lambda diff: diff.case_label == "the source of put" and diff.member == "isNone",
    ),
    Difference(
        "A symbol may not contain NUL, at which libtorch would truncate it.",
        _match_rejection("a NUL in the name"),
    ),
    Difference(
        "Each change invalidates the derived properties. libtorch caches them until a refresh.",
        lambda diff: (
            diff.case_label == "a change without a refresh"
            and (diff.member, diff.other) in {("numel", "4"), ("is_contiguous", "False")}
        ),
    ),
    Difference(
        "Negative sizes, a product that overflows int64 and mismatched sizes and strides are rejected.",
        _match_rejection("invalid geometry"),
    ),
    Difference(
        "Assuming channels-last contiguity sets that flag. libtorch 2.10 sets `is_contiguous` instead.",
        lambda diff: (
            diff.case_label.startswith("assume_channels_last_contiguous()")
            and (diff.member, diff.other)
            in {("is_channels_last_contiguous", "True"), ("is_non_overlapping_and_dense", "True")}
        ),
    ),
    Difference(
        "A class is formatted without the address of its compilation unit.",
        lambda diff: diff.member == "repr_str" and diff.java.startswith(diff.other + b" (of".hex()),
    ),
    Difference(
        "A non-module class has no parameters or buffers, and `exist_ok` works on it. libtorch asserts.",
        lambda diff: (
            diff.java == "fails"
            and diff.case_label.endswith(("non-module class", "methods"))
            and (diff.member, diff.other)
            in {("is_parameter", "False"), ("is_buffer", "False"), ("addOrCheckAttribute", "0")}
        ),
    ),
    Difference(
        "A class that may have instances rejects new attributes, whose slots would be out of bounds.",
        _match_rejection("an attribute for a loaded class"),
    ),
    Difference("A member's name must be valid in serialized source.", _match_rejection("invalid names")),
    Difference(
        "A member that compiled code references cannot be removed or retyped.",
        _match_rejection("removing referenced members"),
    ),
    Difference(
        "A failed definition is rolled back. libtorch keeps a method that cannot run.",
        lambda diff: (
            diff.case_label == "a failed definition" and diff.member == "hasMethod" and diff.other == "False"
        ),
    ),
    Difference(
        "A hook is validated when it is added.", _match_rejection("a hook with an incompatible signature")
    ),
]

OLD_PRESETS_DIFFERENCES = [
    Difference(
        "Later members, dtypes and unsigned 64-bit ints are missing, and so is `ClassType.create`.",
        lambda diff: diff.other == "absent",
    ),
    Difference(
        "SymbolicShapeMeta computes nothing: its getters return defaults or assigned values.",
        lambda diff: (
            diff.step.case.startswith("SymbolicShapeMeta")
            and (diff.member.startswith("is_") or (diff.member, diff.other) == ("numel", "1"))
        ),
    ),
    Difference(
        "`toObject` returns an untyped pointer.",
        lambda diff: diff.member == "toObject" and diff.other.isdigit(),
    ),
    Difference(
        "A generator cannot be deep-copied.",
        lambda diff: (
            diff.case_label == "queries of generator" and diff.member == "deepcopy" and diff.is_rejected
        ),
    ),
    Difference(
        "The truth value of a complex number ignores its imaginary part.",
        lambda diff: (
            diff.member in ("toBool", "toSymBool")
            and diff.step.case.startswith("Scalar")
            and complex(diff.case_label).real == 0
            and diff.other == "False"
        ),
    ),
    Difference(
        "NaN does not convert to float8_e5m2.",
        lambda diff: diff.member == "toFloat8_e5m2" and (diff.java, diff.other) == (_NAN, "overflows"),
    ),
    Difference(
        "`repr_str` contains an address, which differs between processes.",
        lambda diff: (
            diff.member == "repr_str"
            and diff.java.split(b" (of".hex())[0] == diff.other.split(b" (of".hex())[0]
        ),
    ),
]


def find_disagreements(steps, java, other):
    return [Disagreement(*row) for row in zip(steps, java, other, strict=True) if row[1] != row[2]]


def list_unexplained(disagreements, differences):
    return [
        str(item) for item in disagreements if not any(difference.matches(item) for difference in differences)
    ]
