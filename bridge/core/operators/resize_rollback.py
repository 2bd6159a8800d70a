"""Rollback of a tensor's shape after a failed call that writes to it.

libtorch sets a tensor's sizes before it grows the storage. If that fails, any later use reads out of bounds.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bridge.core.base import arrays
from bridge.core.base.facade import Facade
from bridge.core.base.traversal import iter_leaves
from bridge.core.codecs import ivalue_traversal
from bridge.facade_registry import is_tensor_class
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own


@contextmanager
def restore_shapes_on_failure(written: Iterable[object]) -> Iterator[None]:
    """Restore the shapes of the tensors in `written` if the enclosed operator call fails."""
    with restore_shapes(find_tensors(written), only_overruns=False):
        yield


@contextmanager
def restore_shapes(tensors: Iterable[Native], *, only_overruns: bool) -> Iterator[None]:
    """Undo each resize of `tensors` on failure; with `only_overruns`, each that exceeds the storage."""
    before = [(tensor, own(tensor.variable_data())) for tensor in tensors if _is_strided(tensor)]
    try:
        yield
    except Exception:
        for tensor, alias in before:
            if arrays.exceeds_storage(tensor) or not (only_overruns or tensor.is_same_size(alias)):
                tensor.set_data(alias)
        raise


def flatten_overruns(tensors: Iterable[Native]) -> int:
    """Reshape each of `tensors` that exceeds its storage to a vector of the stored elements.

    Returns the number of reshaped tensors.
    """
    overruns = [tensor for tensor in tensors if arrays.exceeds_storage(tensor)]
    for tensor in overruns:
        capacity = int(tensor.storage().nbytes()) // int(tensor.itemsize())
        offset = min(int(tensor.storage_offset()), capacity)
        implementation = tensor.unsafeGetTensorImpl()
        implementation.set_storage_offset(J.long(offset))
        implementation.set_sizes_contiguous(J.longArray([capacity - offset]))
    return len(overruns)


def find_tensors(values: Iterable[object]) -> Iterator[Native]:
    """Yield the native tensors that the facades in `values` reference, at any depth."""
    for value in iter_leaves(list(values)):
        if isinstance(value, Facade):
            if is_tensor_class(type(value)):
                yield value.raw
            elif (ivalue := value._to_ivalue()) is not None:
                yield from find_held_tensors(ivalue)


def find_held_tensors(root: Native) -> Iterator[Native]:
    """Yield the native tensors in the IValue `root`, at any depth."""
    pending, visited = [root], set()
    while pending:
        value = pending.pop()
        if value.isTensor():
            if value.toTensor().defined():
                yield own(J.Tensor(value.toTensor()))
        elif value.isPtrType() and (address := ivalue_traversal.get_address(value)) not in visited:
            visited.add(address)
            if not (value.isIntList() or value.isDoubleList() or value.isBoolList()):
                pending += ivalue_traversal.iter_items(value)


def _is_strided(tensor: Native) -> bool:
    return bool(tensor.has_storage() and not tensor.is_nested())
