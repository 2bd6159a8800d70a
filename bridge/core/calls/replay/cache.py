"""Replays, and the policy that decides when a method gets one."""

from collections.abc import Sequence
from typing import Any

import jpype

from bridge.core.calls.replay.buffers import Frame, NotReplayableError, create_slot, format_annotation
from bridge.core.codecs.codec import TensorMode
from bridge.core.codecs.signature import Signature
from bridge.core.ir.graph import inline_native_graph
from bridge.core.types.type import get_annotation_codec
from bridge.errors import BridgeError
from bridge.formats.source_writer import format_block
from bridge.runtime.classes import J, Native
from bridge.runtime.handles import own, own_cached
from bridge.runtime.strings import to_native_string
from bridge.schema.signatures import DEFAULT

# Preparing costs what a few hundred replays save, and the saving is negligible for a slower method.
CALLS_BEFORE_REPLAY = 200
_QUICK_SECONDS = 0.002
_MAX_REPLAYS = 4


class Replay:
    """A prepared call for one input signature, used by one thread at a time.

    It must be discarded after an exception, which leaves its stack in an unknown state.
    """

    def __init__(
        self,
        callee: Native,
        signature: Signature,
        values: Sequence[object],
        result: object,
        has_dynamic_shapes: bool,
    ) -> None:
        function = callee.function() if isinstance(callee, J.Method) else callee
        if not function.isGraphFunction():
            raise NotReplayableError
        self._frame = frame = Frame(has_dynamic_shapes)
        self._codec = signature.results[0]
        self._defaults = list(map(signature.copy_default, range(len(values))))
        self._inputs = [
            create_slot(frame, codec.descriptor, default if value is DEFAULT else value)
            for codec, value, default in zip(signature.codecs, values, self._defaults, strict=True)
        ]
        self._output = create_slot(frame, self._codec.descriptor, result)
        result_type = format_annotation(self._codec.descriptor)
        # A result that does not match the buffers goes here for its codec. The flag needs no JNI call.
        self._unbuffered_results = own_cached(J.IValue(get_annotation_codec(result_type).encode_column(())))
        unbuffered_results = frame.add_attribute(self._unbuffered_results)
        flag = create_slot(frame, get_annotation_codec("bool").descriptor, False)
        flag.write(False)
        self._flag = flag
        self.miss_count = 0

        before: list[str] = []
        arguments = "".join(f"{slot.emit_load(before)}, " for slot in self._inputs)
        after = ["torch.set_grad_enabled(False)", "passed = 0", *self._output.emit_store("result")]
        fallback = [f"{unbuffered_results}.append(result)", *flag.emit_store("True")[1:]]
        after += format_block(f"if passed != {self._output.check_count}", fallback).splitlines()
        source = format_block("def before(self)", [*before, f"return ({arguments})"])
        source += format_block(f"def after(self, result: {result_type})", after)
        frame.module.define(to_native_string(source))

        owners = [frame.module, own(callee.owner())] if isinstance(callee, J.Method) else [frame.module]
        self._stack = own_cached(J.IValueVector())
        for owner in owners:
            self._stack.push_back(own(J.IValue(own(owner._ivalue()))))
        graph = _build_replay_graph(owners, function, get_annotation_codec(result_type).pointer)
        executor = own_cached(J.GraphExecutor(graph, to_native_string(signature.schema.name)))
        # A graph that libtorch cannot plan must fail here, and not in a call.
        executor.getPlanFor(self._stack)
        self._run = executor.run

    def write(self, values: Sequence[object]) -> bool:
        """Copy the arguments `values` to the buffers. Return False if their input signature differs."""
        for slot, value, default in zip(self._inputs, values, self._defaults):  # noqa: B905
            if not slot.write(default if value is DEFAULT else value):
                return False
        return True

    def run(self) -> Any:
        self._run(self._stack)
        if not self._flag.read():
            return self._output.read()
        self.miss_count += 1
        self._flag.write(False)
        unbuffered_results = own(self._unbuffered_results.toList())
        result = own(unbuffered_results.extract(0))
        unbuffered_results.clear()
        return self._codec.decode(result, TensorMode.TAKE)


def _build_replay_graph(owners: Sequence[Native], function: Native, result_type: Native) -> Native:
    """Inline `before`, `function` and `after` into one graph. It returns its inputs, to reuse the stack."""
    graph = own(J.Graph())

    def inline_call(callee: Native, *inputs: Native) -> Native:
        return inline_native_graph(graph, own(J.GraphFunction(callee).optimized_graph()), inputs)

    frame, *receiver = inputs = [
        graph.addInput().setType(own(J.TypePtr(own(owner.type())))) for owner in owners
    ]
    before, after = (own(owners[0].get_method(to_native_string(name))) for name in ("before", "after"))
    unpack = graph.insertNode(graph.createTupleUnpack(inline_call(before.function(), frame)))
    arguments = [unpack.output(index) for index in range(own(unpack.outputs()).size())]
    # To `after`, a named tuple is an ordinary tuple.
    result = graph.insertUncheckedCast(inline_call(function, *receiver, *arguments), result_type)
    inline_call(after.function(), frame, result)
    for value in inputs:
        graph.registerOutput(value)
    return graph


class ReplayCache:
    """The replays of one method. A caller removes one from `idle`, and returns it after a successful run."""

    __slots__ = ("_remaining_calls", "_retry_interval", "idle")

    def __init__(self) -> None:
        self.idle: list[Replay] = []
        self._remaining_calls = self._retry_interval = CALLS_BEFORE_REPLAY

    def acquire_replay(self, values: Sequence[object]) -> Replay | None:
        """Return a replay with `values` in its buffers, or None if they must go through the codecs."""
        idle = self.idle
        for _ in range(len(idle)):
            try:
                replay = idle.pop()
            except IndexError:  # Other threads took the rest.
                break
            if replay.miss_count > CALLS_BEFORE_REPLAY:
                continue
            if replay.write(values):
                return replay
            idle.insert(0, replay)
        self._remaining_calls -= 1
        return None

    def record_call(
        self, callee: Native, signature: Signature, values: Sequence[object], result: object, seconds: float
    ) -> None:
        """Record a call that went through the codecs, and periodically prepare a replay of it.

        `seconds` is the run time without conversion, since conversion is what a replay saves.
        """
        if self._remaining_calls > 0:
            return
        # If the first replay did not match, the likely cause is that the array shapes vary.
        has_dynamic_shapes = self._retry_interval > CALLS_BEFORE_REPLAY
        # Exponential backoff bounds the cost of input signatures that never repeat.
        self._remaining_calls = self._retry_interval = 2 * self._retry_interval
        if seconds < _QUICK_SECONDS:
            try:
                self.idle.append(Replay(callee, signature, values, result, has_dynamic_shapes))
            except NotReplayableError, BridgeError, jpype.JException:  # The call itself has succeeded.
                return
            del self.idle[:-_MAX_REPLAYS]
