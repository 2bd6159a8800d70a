"""TorchScript functions that build and decompose long lists with a constant number of JNI calls.

The interpreter does not inspect the items that these functions move, so `str` is a placeholder for any type.
A list that they create has the element type `str`, which the caller must replace.

Lists are concatenated with `torch.add_`. libtorch's `extend` reserves the exact size, so it reallocates on
each call. `+=` rebinds the name to a result that has no alias annotation, so a later write may be
removed as dead code.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bridge.core.base import arrays
from bridge.core.base.arrays import Array
from bridge.core.base.native_calls import compile_function, run_function
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own

_TO_LIST = """
def to_list(numbers: Tensor) -> List[{0}]:
    items: List[{0}] = numbers.tolist()
    return items
"""
_NUMBER_TYPES = {"i": "int", "f": "float", "b": "bool"}

BOOLS_AS_TENSOR = """
def to_tensor(flags: List[bool]):
    return torch.tensor(flags)
"""
SPLIT_TEXT = """
def split_text(text: str, separator: str):
    return text.split(separator)
"""
JOIN_TEXT = """
def join_text(texts: List[str], separator: str):
    return separator.join(texts)
"""
GROUP_LISTS = """
def group_lists(items: List[str], sizes: List[int]):
    lists: List[List[str]] = []
    start = 0
    for size in sizes:
        lists.append(items[start:start + size])
        start += size
    return lists
"""
FLATTEN_LISTS = """
def flatten_lists(lists: List[List[str]], items: List[str]):
    sizes: List[int] = []
    for row in lists:
        torch.add_(items, row)
        sizes.append(len(row))
    return sizes
"""
FILL_DICT = """
def fill_dict(entries: Dict[str, str], keys: List[str], values: List[str]):
    for index in range(len(keys)):
        entries[keys[index]] = values[index]
    return entries
"""
GROUP_DICTS = """
def group_dicts(
    empty: Dict[str, str], keys: List[str], values: List[str], sizes: List[int]
) -> Optional[List[Dict[str, str]]]:
    dicts: List[Dict[str, str]] = []
    start = 0
    for size in sizes:
        entries = empty.copy()
        for index in range(start, start + size):
            entries[keys[index]] = values[index]
        if len(entries) != size:
            return None
        dicts.append(entries)
        start += size
    return dicts
"""
FLATTEN_DICTS = """
def flatten_dicts(dicts: List[Dict[str, str]], keys: List[str], values: List[str]):
    sizes: List[int] = []
    for entries in dicts:
        torch.add_(keys, entries.keys())
        torch.add_(values, entries.values())
        sizes.append(len(entries))
    return sizes
"""
NEW_DICT = """
def create_dict():
    entries: Dict[str, str] = {}
    return entries
"""
DICT_KEYS = """
def get_keys(entries: Dict[str, str]):
    return entries.keys()
"""
DICT_VALUES = """
def get_values(entries: Dict[str, str]):
    return entries.values()
"""
SCATTER_OPTIONALS = """
def scatter_optionals(items: List[str], present: List[bool]):
    optionals: List[Optional[str]] = []
    index = 0
    for is_present in present:
        if is_present:
            optionals.append(items[index])
            index += 1
        else:
            optionals.append(None)
    return optionals
"""
GATHER_OPTIONALS = """
def gather_optionals(optionals: List[Optional[str]], items: List[str]):
    present: List[bool] = []
    for item in optionals:
        present.append(item is not None)
        if item is not None:
            items.append(item)
    return present
"""
SPLIT_TENSORS = """
def split_tensors(elements: Tensor, sizes: List[int], shapes: List[List[int]]):
    parts = torch.split_with_sizes_copy(elements, sizes)
    for index in range(len(parts)):
        parts[index].resize_(shapes[index])
    return parts
"""
JOIN_TENSORS = """
def join_tensors(tensors: List[Tensor], shapes: List[List[int]], max_bytes: int) -> Optional[Tensor]:
    parts: List[Tensor] = []
    for tensor in tensors:
        if tensor.dtype != tensors[0].dtype or not tensor.is_cpu or tensor.is_nested or tensor.is_quantized:
            return None
        if tensor.layout != 0 or tensor.numel() * tensor.element_size() > max_bytes or tensor.dim() > 32:
            return None
        shapes.append(tensor.size())
        # as_strided rejects a tensor that extends past its storage.
        parts.append(tensor.as_strided(tensor.size(), tensor.stride()).reshape([-1]))
    return torch.cat(parts)
"""


def call_script(source: str, *arguments: Native) -> Native:
    return run_function(compile_function(source), *arguments)


def zip_tuples(fields: Sequence[Native]) -> Native:
    names = [f"field{index}" for index in range(len(fields))]
    source = (
        f"def zip_tuples({', '.join(f'{name}: List[str]' for name in names)}):\n"
        f"    return [({''.join(f'{name}[row], ' for name in names)}) for row in range(len(field0))]"
    )
    return call_script(source, *fields)


def unzip_tuples(tuples: Native, fields: Sequence[Native]) -> None:
    """Append the items of each tuple in `tuples` to the corresponding lists in `fields`."""
    names = [f"field{index}" for index in range(len(fields))]
    source = (
        f"def unzip_tuples(rows: List[Tuple[{', '.join(['str'] * len(names))}]], "
        f"{', '.join(f'{name}: List[str]' for name in names)}):\n    for row in rows:\n"
    ) + "".join(f"        {name}.append(row[{index}])\n" for index, name in enumerate(names))
    call_script(source, tuples, *fields)


def build_number_list(numbers: Array) -> Native:
    """Return a list IValue with the elements of `numbers`, a 1-d int64, float64 or bool array."""
    return call_script(
        _TO_LIST.format(_NUMBER_TYPES[numbers.dtype.kind]), own(J.IValue(arrays.to_tensor(numbers)))
    )


def build_int_list(numbers: Sequence[int]) -> Native:
    return build_number_list(np.array(numbers, np.int64))


def read_ints(native: Native) -> list[Any]:
    return _read_vector(own(native.toIntVector()), J.LongArrayRef, np.dtype(np.int64))


def read_floats(native: Native) -> list[Any]:
    return _read_vector(own(native.toDoubleVector()), J.DoubleArrayRef, np.dtype(np.float64))


def read_bools(native: Native) -> list[Any]:
    flags = call_script(BOOLS_AS_TENSOR, native)
    values: list[Any] = arrays.view_tensor(flags.toTensor(), np.dtype(np.bool_)).tolist()
    return values


def _read_vector(vector: Native, reference_class: Native, dtype: np.dtype[Any]) -> list[Any]:
    size = int(vector.size())
    if size == 0:
        return []
    address = own(reference_class(vector)).data().address()
    values: list[Any] = arrays.view_memory(address, dtype, (size,)).tolist()
    return values
