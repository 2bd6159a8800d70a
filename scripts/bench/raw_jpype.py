"""The benchmark's calls in raw JPype, closing every native object that they create."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from jpype import JArray, JClass, JDouble, JLong

import bridge

# The same JVM and settings as torchbridge, so that only the calls differ.
bridge.start()
IValue, IValueVector, GenericList, Tuple, Parser, QualifiedName, GradMode, torch = (
    JClass(f"org.bytedeco.pytorch.{name}")
    for name in (
        *("IValue", "IValueVector", "GenericList", "Tuple", "ScriptTypeParser"),
        *("QualifiedName", "GradMode", "global.torch"),
    )
)
LongArray = JArray(JLong)
# The functions that encode and decode a value.
Codec = tuple[Callable[[Any], Any], Callable[[Any], Any]]


def _use_and_close(use: Callable[[Any], Any], native: Any) -> Any:
    result = use(native)
    native.close()
    return result


def _from_array(array: Any) -> Any:
    tensor = torch.empty(LongArray(array.shape))
    ctypes.memmove(tensor.data_ptr().address(), array.ctypes.data, array.nbytes)
    return _use_and_close(IValue, tensor)


def _to_array(value: Any) -> Any:
    tensor = value.toTensor()
    array = np.empty(tuple(tensor.shape()), np.float32)
    ctypes.memmove(array.ctypes.data, tensor.data_ptr().address(), array.nbytes)
    return array


INT: Codec = (lambda number: IValue(JLong(number)), lambda value: int(value.toInt()))
FLOAT: Codec = (lambda number: IValue(JDouble(number)), lambda value: float(value.toDouble()))
STR: Codec = (IValue, lambda value: _use_and_close(lambda text: str(text.getString()), value.toStringRef()))
ARRAY: Codec = (_from_array, _to_array)


def _build_list_codec(annotation: str, item: Codec) -> Codec:
    item_type = Parser().parseType(annotation)

    def write(values: list[Any]) -> Any:
        items = GenericList(item_type)
        for value in values:
            _use_and_close(items.push_back, item[0](value))
        return _use_and_close(IValue, items)

    def read(items: Any) -> list[Any]:
        return [_use_and_close(item[1], items.get(index)) for index in range(items.size())]

    return write, lambda value: _use_and_close(read, value.toList())


def _build_tuple_codec(*fields: Codec) -> Codec:
    def write(values: tuple[Any, ...]) -> Any:
        items = IValueVector()
        for field, value in zip(fields, values, strict=True):
            _use_and_close(items.push_back, field[0](value))
        return _use_and_close(IValue, _use_and_close(Tuple.create, items))

    def read(value: Any) -> tuple[Any, ...]:
        items = value.toTupleRef().elements()
        return tuple(field[1](items.at(index)) for index, field in enumerate(fields))

    return write, read


def _build_dict_codec(annotation: str, item: Codec) -> Codec:
    """Return a dict codec. The presets cannot construct a dict, so a script builds it from two lists."""
    unit = torch.compile(
        f"def pair(keys: List[str], values: List[{annotation}]):\n"
        "    return {keys[index]: values[index] for index in range(len(keys))}\n"
    )
    keys, values, name = (
        _build_list_codec("str", STR),
        _build_list_codec(annotation, item),
        QualifiedName("pair"),
    )

    def write(entries: dict[str, Any]) -> Any:
        stack = IValueVector()
        _use_and_close(stack.push_back, keys[0](list(entries)))
        _use_and_close(stack.push_back, values[0](list(entries.values())))
        return _use_and_close(unit.get_function(name).apply, stack)

    def read(entries: Any) -> dict[str, Any]:
        result, index = {}, entries.begin()
        for _ in range(entries.size()):
            entry = index.access()
            result[_use_and_close(STR[1], entry.key())] = _use_and_close(item[1], entry.value())
            index.increment()
        index.close()
        return result

    return write, lambda value: _use_and_close(read, value.toGenericDict())


RECORD = "Tuple[int, str, float, float, float, float]"
CODECS = {
    "int": INT,
    "str": STR,
    "MLP": ARRAY,
    "Tensor": ARRAY,
    "List[int]": _build_list_codec("int", INT),
    "List[float]": _build_list_codec("float", FLOAT),
    "List[str]": _build_list_codec("str", STR),
    f"List[{RECORD}]": _build_list_codec(RECORD, _build_tuple_codec(INT, STR, FLOAT, FLOAT, FLOAT, FLOAT)),
    "Dict[str, int]": _build_dict_codec("int", INT),
    "Dict[str, Tensor]": _build_dict_codec("Tensor", ARRAY),
}


class RawJPypeCall:
    def __init__(self, model: str, source: str, annotation: str) -> None:
        GradMode.set_enabled(False)
        self.owner = torch.load(model) if model else torch.compile(source)
        self.call = self.owner.forward if model else self.owner.get_function(QualifiedName("call")).apply
        self.write, self.read = CODECS[annotation]

    def __call__(self, value: Any) -> Any:
        argument = self.write(value)
        stack = IValueVector(argument)
        result = self.call(stack)
        value = self.read(result)
        result.close()
        stack.close()
        argument.close()
        return value
