"""A TorchScript method or function that Python can call."""

import re
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NoReturn

import jpype
import numpy as np

from bridge.core.base import sharing
from bridge.core.base.native_calls import acquire_stack, release_stack
from bridge.core.base.traversal import iter_leaves
from bridge.core.calls.argument_guard import COPIED_TYPES, ArgumentGuard
from bridge.core.calls.replay.cache import ReplayCache
from bridge.core.calls.resize_guard import ResizeGuard
from bridge.core.calls.unit_lock import UnitLock
from bridge.core.codecs import factory
from bridge.core.codecs.codec import TensorMode
from bridge.core.codecs.signature import Signature
from bridge.core.values.ivalue import IValue
from bridge.errors import BridgeError, BridgeTypeError
from bridge.runtime.classes import J, Native
from bridge.runtime.exceptions import translate_exception
from bridge.runtime.handles import borrow, own
from bridge.runtime.threads import get_thread_state, guarded, lock_exclusively, restore_grad_mode
from bridge.schema.signatures import Schema

# NumPy's default dtypes, keyed by the C++ type names in libtorch's error messages.
_NUMPY_DEFAULTS = {"double": "float64", "long": "int64"}


class Method:
    """A callable TorchScript method or function. It keeps its object and compilation unit alive."""

    __slots__ = (
        "__weakref__",
        "_argument_guard",
        "_latest_seconds",
        "_lock",
        "_replays",
        "_resize_guard",
        "_run",
        "_signature",
        "_unit",
        "raw",
    )

    def __init__(
        self,
        raw: Native,
        unit: Native,
        *,
        written: Collection[str] = (),
        run: Callable[[Native], None] | None = None,
    ) -> None:
        """Wrap a native callee. Users obtain methods from a module, a class or `bridge.compile`.

        Args:
            raw: A Java Method, or a Function borrowed from `unit`.
            unit: The Java CompilationUnit that owns the code.
            written: The names of arguments that are written although the schema does not declare it.
            run: A replacement for `raw.run`, whose result may have any type.
        """
        bound = isinstance(raw, J.Method)
        self.raw = raw
        self._unit = unit
        self._lock = UnitLock.from_unit(unit)
        self._run = run or raw.run
        self._latest_seconds = 0.0
        self._replays = None if run else ReplayCache()
        schema = (raw.function() if bound else raw).getSchema()
        self._signature = Signature(schema, bound=bound, written=written)
        if run:
            self._signature.results = [factory.ANY]
        self._resize_guard = ResizeGuard(raw, self.schema)
        self._argument_guard = ArgumentGuard(raw, self.schema, self._lock)
        self._lock.register_method(self)

    @property
    def name(self) -> str:
        """The unqualified name."""
        return self._signature.schema.name

    @property
    def schema(self) -> Schema:
        """The signature, without the `self` of a bound method."""
        return self._signature.schema

    def __repr__(self) -> str:
        return f"<Method {self.schema}>"

    def __reduce__(self) -> NoReturn:
        raise BridgeTypeError(f"{self!r} cannot be pickled or copied; pickle or copy its module instead")

    @guarded
    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        """Call the method. Arrays and built-in values are copied, and facades are passed by reference.

        Returns:
            The result as a Python value. Tensors are NumPy arrays, or `Tensor`s under `enable_grad`.

        Raises:
            BridgeTypeError: The arguments do not match `schema`.
            ScriptError: The TorchScript code raised an exception.
        """
        values = self._signature.bind(args, kwargs)
        if get_thread_state().grad_enabled:
            return self._convert_and_run(values, TensorMode.KEEP)
        replays = self._replays
        if replays is None:
            return self._convert_and_run(values, TensorMode.TAKE)
        replay = replays.acquire_replay(values)
        if replay is None:
            result = self._convert_and_run(values, TensorMode.TAKE)
            # A replay would bypass the snapshot.
            if not self._resize_guard.resizes_explicitly:
                replays.record_call(self.raw, self._signature, values, result, self._latest_seconds)
        else:
            result = self._run_locked(replay.run, values)
            replays.idle.append(replay)
        return result

    @guarded
    def invoke(self, /, *args: object, **kwargs: object) -> IValue:
        """Call the method like `__call__`, and return the result as an `IValue` without converting it."""
        result: IValue = self._convert_and_run(self._signature.bind(args, kwargs), None)
        return result

    def _convert_and_run(self, values: Sequence[object], tensor_mode: TensorMode | None) -> Any:
        """Run the callee on `values`, and return a Python value, or an IValue if `tensor_mode` is None."""
        signature, stack = self._signature, acquire_stack()

        def run_and_decode() -> Any:
            start_time = time.perf_counter()
            self._run(stack)
            self._latest_seconds = time.perf_counter() - start_time
            restore_grad_mode()
            if tensor_mode is None:
                # An empty list of some class does not itself keep that class's code alive.
                return IValue._adopt(borrow(own(J.IValue(stack.front())), self._unit), signature.results[0])
            return signature.results[0].decode(stack.front(), tensor_mode)

        try:
            for index, value in enumerate(values):
                stack.push_back(signature.encode(index, value))
            call: Callable[[], Any] = run_and_decode
            if self._resize_guard.needs_snapshot(values):
                call = partial(self._resize_guard.run_with_snapshot, run_and_decode, values)
            is_copied = COPIED_TYPES.issuperset(map(type, values))
            if is_copied or not self._argument_guard.needs_exclusive_lock(values):
                return self._run_locked(call, values)
            # Before the unit's lock: a thread that waits for that one counts as being in a native call.
            with lock_exclusively():
                return self._run_locked(call, values)
        finally:
            release_stack(stack)

    def _run_locked(self, run: Callable[[], Any], values: Sequence[object]) -> Any:
        """Call `run` under the unit's lock, and translate its Java exceptions."""
        locked = self._lock.acquire()
        try:
            return run()
        except jpype.JException as exception:
            restore_grad_mode()
            error = self._add_dtype_hint(translate_exception(exception), values)
            if count := self._resize_guard.repair_attributes(exception):
                error.add_note(
                    f"{count} attribute tensor(s) could not be resized and are now one-dimensional"
                )
            raise error from exception
        finally:
            if locked:
                self._lock.release()
            if sharing.pins:
                sharing.release_pins()

    def _add_dtype_hint(self, error: BridgeError, values: Sequence[object]) -> BridgeError:
        """Append a dtype hint to `error` if a float64 or int64 array was passed to a float32 model."""
        reason, _, tracebacks = str(error).partition("\n\n")
        type_names = set(re.findall(r"double|long|float", reason.lower()))
        for dtype in (
            _NUMPY_DEFAULTS[name] for name in sorted(type_names - {"float"}) if "float" in type_names
        ):
            for argument, value in zip(self.schema.arguments, values, strict=True):
                if any(isinstance(leaf, np.ndarray) and leaf.dtype == dtype for leaf in iter_leaves(value)):
                    hint = f"argument {argument.name!r} is {dtype}, but the model expects float32"
                    error.args = (f"{reason}\n{hint}; convert it with astype('float32')\n\n{tracebacks}",)
                    return error
        return error
