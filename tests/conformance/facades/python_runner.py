"""Execution of steps through the facades. A call evaluates the code that the reference page shows."""

import contextlib
import copy
import enum
import io
import math
import struct
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

import bridge
from bridge.core.calls.compilation import CompilationUnit
from bridge.core.values.numbers import Number
from bridge.schema import api_mapping
from tests.conformance.facades.case_model import Call, Fixture, Variable

_NAMES = {
    "copy": copy,
    **{name: getattr(bridge, name) for name in api_mapping.RECEIVERS},
}


class AliasedValues(list):
    """The counterpart of Java's HashAliasedIValues."""


class MissingResultError(Exception):
    """A step depends on the result of a failed step."""


def run_in_python(steps, directory):
    """Return the outcome of each of `steps`, and the captured standard output."""
    runner = _Runner(directory)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return [runner.run_step(step) for step in steps], printed.getvalue()


class _Runner:
    def __init__(self, directory):
        self.path = directory / "samples.pt"
        self.samples = bridge.load(self.path)
        self.variables = {}

    def run_step(self, step):
        try:
            result = self.evaluate_expression(step.expression)
        except MissingResultError:
            outcome = "absent"
        except bridge.BridgeError as error:
            outcome = "overflows" if isinstance(error, OverflowError) else "fails"
        else:
            self.variables[step.variable] = result
            return "done" if step.variable.startswith("_") else render_result(result)
        self.variables.pop(step.variable, None)
        return outcome

    def evaluate_expression(self, expression):
        match expression:
            case Variable(name):
                if name not in self.variables:
                    raise MissingResultError
                return self.variables[name]
            case Call():
                return self.evaluate_call(expression)
            case Fixture("value", (annotation, literal)):
                return bridge.IValue(_to_python_value(literal), annotation)
            case Fixture(kind, operands):
                return self.create_fixture(kind, *map(self.evaluate_expression, operands))
            case list():
                return list(map(self.evaluate_expression, expression))
        return expression

    def evaluate_call(self, call):
        names = [name for _, name in call.member.parameters]
        receiver = api_mapping.RECEIVERS[call.owner]
        if len(call.operands) > len(names):
            names.insert(0, receiver)
        scope = {**_NAMES, **dict(zip(names, map(self.evaluate_expression, call.operands), strict=True))}
        if call.member.python.startswith(f"{receiver} = "):
            exec(call.member.python, scope)
            self.variables[call.operands[0].name] = scope[receiver]
            return None
        return eval(_compile_code(call.member.python), scope)

    def create_fixture(self, kind, first=None, second=None):
        factories = {
            "same": lambda: render_result(first) == render_result(second),
            "typed_list": lambda: bridge.IValue([], "List[Optional[Tensor]]"),
            "uint": lambda: bridge.Scalar(first % 2**64),
            "sample": lambda: self.samples.methods[first].invoke(),
            "loaded_class": lambda: bridge.load(self.path).type,
            "storage": lambda: bridge.Storage(first),
            "quantizer": lambda: bridge.Quantizer(first),
            "generator": lambda: bridge.Generator(first),
            "stream": bridge.Stream,
            "dimname": lambda: bridge.Dimname(first),
            "aliased": AliasedValues,
            "memo": dict,
            "unit": lambda: None,
            "class": lambda: bridge.ClassType(first, module=first.endswith("Layer")),
            "define": lambda: first.define(second),
            "detached": lambda: _define_detached_method(first, second),
            "function": lambda: next(iter(bridge.compile(first).methods.values())),
            "meta": lambda: bridge.SymbolicShapeMeta(first, second),
        }
        return factories[kind]()


@cache
def _compile_code(code):
    return compile(code, code, "exec" if " = " in code else "eval")


def _to_python_value(expression):
    """Return `expression` as one Python value. The Java runner builds containers item by item."""
    match expression:
        case Fixture("list", (_, *items)):
            return list(map(_to_python_value, items))
        case Fixture("tuple", items):
            return tuple(map(_to_python_value, items))
        case Fixture("dict", (_, _, keys, values)):
            return dict(zip(_to_python_value(keys), _to_python_value(values), strict=True))
    return expression


def _define_detached_method(cls, source):
    cls.define(source)
    method = list(cls.methods.values())[-1]
    cls.remove_method(method.name)
    return method


def render_result(result):
    match result:
        case None | bool():
            return str(result)
        case bridge.IValue(_, payload) | Number(payload):
            return render_result(payload)
        case bridge.Enum() | enum.Enum():
            return "enum" + render_result([result.name, result.value])
        case int():
            return str(result)
        case float():
            return (
                f"float:{0x7FF8 << 48 if math.isnan(result) else int.from_bytes(struct.pack('>d', result)):x}"
            )
        case complex():
            return "complex" + _join_items("(", [result.real, result.imag], ")")
        case bridge.Device():
            return "device:" + render_result(str(result))
        case str():
            return "text:" + result.encode(errors="surrogateescape").hex()
        case np.dtype():
            return render_result(result.name)
        case AliasedValues():
            return f"aliased[{', '.join(sorted(map(render_result, result)))}]"
        case bridge.TupleView():
            return _join_items("(", result, ")")
        case bridge.DictView():
            return _join_items("{", result.items(), "}")
        case Mapping():
            return render_result(list(result.items()))
        case Sequence():
            return _join_items("[", result, "]")
    return _render_facade(result)


def _render_facade(result):
    match result:
        case bridge.Tensor():
            return "tensor" + render_result([result.dtype, result.shape, _read_elements(result)])
        case bridge.Type():
            return "type:" + str(result).replace(" ", "")
        case bridge.Method():
            return "function:" + result.name
        case bridge.Symbol():
            return "symbol:" + render_result(str(result))
        case bridge.Dimname():
            return "dimname:" + render_result(result.symbol)
        case bridge.Stream():
            return "stream" + render_result([result.id, result.device])
        case bridge.Storage():
            return f"storage:{result.nbytes}"
        case bridge.Generator():
            return f"generator:{result.seed}"
        case bridge.Quantizer():
            return "quantizer" + render_result([result.qscheme, result.dtype])
        case bridge.Future() | bridge.Await():
            return f"{type(result).__name__.lower()}:{render_result(result.result())}"
        case bridge.Object():
            return "object:" + render_result(result.type)
        case bridge.Opaque():
            return result.tag
        case bridge.SymbolicShapeMeta(sizes, strides, offset):
            return "meta" + render_result([sizes, strides, offset])
        case CompilationUnit():
            return "unit"
    raise TypeError(result)


def _read_elements(tensor):
    if tensor.raw.is_meta():
        return []
    is_quantized = isinstance(tensor.dtype, str)
    return (bridge.ops.aten.dequantize(tensor) if is_quantized else tensor).numpy().ravel().tolist()


def _join_items(start, items, end):
    return start + ", ".join(map(render_result, items)) + end
