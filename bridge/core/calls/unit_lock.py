"""Serialization of calls on a stateful model. libtorch lets two threads replace one attribute at once."""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING, ClassVar

from bridge.core.base.native_calls import list_functions
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own
from bridge.runtime.strings import read_text
from bridge.runtime.threads import exclusive, guarded

if TYPE_CHECKING:
    from bridge.core.calls.method import Method
    from bridge.core.ir.mutation import Mutation


class UnitLock:
    """The lock of a compilation unit. Calls ignore contention if no method writes state.

    Only the methods that Python references are analyzed, and only once two threads contend for the lock.
    """

    __slots__ = (
        "__weakref__",
        "_analysis_lock",
        "_has_unlocked_calls",
        "_lock",
        "_methods",
        "_mutations",
        "_stateful",
        "_verdict_version",
        "release",
    )
    _by_address: ClassVar[weakref.WeakValueDictionary[int, UnitLock]] = weakref.WeakValueDictionary()
    _registry_lock = threading.Lock()
    _attribute_version: ClassVar[int] = 0

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.release = self._lock.release
        self._analysis_lock = threading.RLock()
        self._methods: weakref.WeakSet[Method] = weakref.WeakSet()
        self._mutations: dict[tuple[int, bool, bool], Mutation] = {}
        self._stateful = self._has_unlocked_calls = False
        # The `_attribute_version` for which `_stateful` was computed.
        self._verdict_version: int | None = None

    @classmethod
    def from_unit(cls, unit: Native) -> UnitLock:
        """Return the lock of the CompilationUnit `unit`. The caller must not keep it longer than `unit`."""
        with cls._registry_lock:
            address = int(unit.address())
            return cls._by_address.get(address) or cls._by_address.setdefault(address, cls())

    @classmethod
    def invalidate_modes(cls) -> None:
        """Invalidate all verdicts after a write to `training` or a submodule. Needs the global lock."""
        cls._attribute_version += 1

    @guarded
    def register_method(self, method: Method) -> None:
        """Include `method` in the verdict. This must precede its first call."""
        with self._analysis_lock:
            self._methods.add(method)
            if not self._has_unlocked_calls:
                self._verdict_version = None
                return
            if not self._may_write_state(method.raw):
                return
            self._stateful = True
        self._wait_for_unlocked_calls()

    @exclusive
    def _wait_for_unlocked_calls(self) -> None:
        self._has_unlocked_calls, self._verdict_version = False, None

    def acquire(self) -> bool:
        """Acquire the lock if it is free or the unit is stateful. Return whether to call `release()`."""
        return self._lock.acquire(False) or (self.is_stateful() and self._lock.acquire())

    def is_stateful(self) -> bool:
        """Return whether a registered method may write state, in the current mode of its module."""
        if self._verdict_version != self._attribute_version:
            with self._analysis_lock:
                if self._verdict_version != self._attribute_version:
                    self._stateful = any(self._may_write_state(method.raw) for method in list(self._methods))
                    self._has_unlocked_calls |= not self._stateful
                    self._verdict_version = self._attribute_version
        return self._stateful

    def clear_analysis(self) -> None:
        """Discard the analysis results. This must follow the definition of a function in the unit."""
        self._mutations.clear()
        self._verdict_version = None

    def get_version(self) -> tuple[int, bool]:
        """Return a value that changes whenever the result of `find_written_arguments` may change."""
        return self._attribute_version, self.is_stateful()

    def find_written_arguments(self, callee: Native) -> tuple[frozenset[int], frozenset[int]]:
        """Return the indices of the arguments that `callee` may write, and of those whose items it may write.

        The indices exclude the `self` of a Java Method.
        """
        with self._analysis_lock:
            # A method that writes state may assign `training` at any time.
            mutation, *hooks = self._analyze_callee(callee, may_assume_eval=not self.is_stateful())
        written, with_written_items = mutation.written_parameters, mutation.parameters_with_written_items
        if hooks and any(function.writes_state for function in (mutation, *hooks)):
            # A hook can pass any argument on in the position of any other.
            written = with_written_items = frozenset(range(callee.num_inputs()))
        offset = isinstance(callee, J.Method)
        return (
            frozenset(index - offset for index in written),
            frozenset(index - offset for index in with_written_items),
        )

    def _may_write_state(self, callee: Native) -> bool:
        return any(mutation.writes_state for mutation in self._analyze_callee(callee, may_assume_eval=True))

    def _analyze_callee(self, callee: Native, *, may_assume_eval: bool) -> list[Mutation]:
        """Analyze the Java Method or Function `callee`, followed by its hooks if it is a `forward`."""
        if not isinstance(callee, J.Method):
            return [self._analyze_function(callee, assume_eval=False, shared_arguments=False)]
        owner, functions = own(callee.owner()), [callee.function()]
        if read_text(callee.name()) == "forward":
            definition = own(owner.type())
            for hooks in (definition.getForwardPreHooks(), definition.getForwardHooks()):
                functions += list_functions(own(hooks))
        # Hooks and `forward` pass their results to each other, and those may alias state.
        has_hooks = len(functions) > 1
        mutations = [self._analyze_function(function, may_assume_eval, has_hooks) for function in functions]
        if any(mutation.depends_on_mode for mutation in mutations) and _has_training_module(owner):
            mutations = [self._analyze_function(function, False, has_hooks) for function in functions]
        return mutations

    def _analyze_function(self, function: Native, assume_eval: bool, shared_arguments: bool) -> Mutation:
        from bridge.core.ir.mutation import analyze_mutation  # A single-threaded program never needs it.

        key = int(function.address()), assume_eval, shared_arguments
        if key not in self._mutations:
            self._mutations[key] = analyze_mutation(
                function, assume_eval=assume_eval, shared_arguments=shared_arguments
            )
        return self._mutations[key]


def _has_training_module(module: Native) -> bool:
    """Return whether `training` is true in the JitModule `module` or in any submodule."""
    pending, visited = [own(module._ivalue())], set()
    while pending:
        instance = pending.pop()
        if (address := int(instance.address())) in visited:
            continue
        visited.add(address)
        definition, slots = own(instance.type()), instance.slots()
        for index in range(slots.size()):
            value = slots.get(index)
            if value.isModule():
                pending.append(own(value.toObject()))
            elif (
                value.isBool()
                and value.toBool()
                and read_text(definition.getAttributeName(index)) == "training"
            ):
                return True
    return False
