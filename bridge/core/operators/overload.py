"""One operator overload: argument adaptation, validation, and execution on a stack."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from bridge.core.base import enums, sharing
from bridge.core.base.conversion_error import ConversionError
from bridge.core.base.facade import Facade
from bridge.core.base.native_calls import acquire_stack, release_stack
from bridge.core.base.traversal import iter_leaves
from bridge.core.codecs import factory, ivalue_traversal, scalars, tensors
from bridge.core.codecs.codec import Codec, TensorMode
from bridge.core.codecs.signature import Signature
from bridge.core.dispatch import conversion_costs, dispatch_cache
from bridge.core.dispatch.argument_types import NONE, NUMBERS, ArgumentType, classify_class
from bridge.core.operators import preconditions
from bridge.core.operators.resize_rollback import restore_shapes_on_failure
from bridge.core.operators.stack_fast_paths import Push, create_pusher, get_tensor_reader
from bridge.core.plain import get_named_tuple_class
from bridge.errors import BridgeTypeError
from bridge.facade_registry import facades, is_tensor_class
from bridge.runtime.classes import J, Native, get_torch_function
from bridge.runtime.handles import own, own_cached
from bridge.runtime.strings import read_text, read_vector
from bridge.runtime.threads import guarded, lock_exclusively
from bridge.schema.signatures import DEFAULT, Schema

# Interpreter operators declare these arguments as ints.
_ENUM_BY_NAME = {"dtype": "ScalarType", "layout": "Layout", "memory_format": "MemoryFormat"}


class _Parameter(NamedTuple):
    """The metadata of an operator's argument or result that its TorchScript type omits."""

    name: str
    enum: str
    """ScalarType, Layout or MemoryFormat, for an int that encodes a member."""
    length: int
    """The N of `int[N]`, the length to which a single number is broadcast."""
    generic: Native | None
    """The TypePtr, if it contains a type variable, such as `t[]`."""

    @classmethod
    def from_argument(cls, argument: Native, operator_name: str) -> _Parameter:
        real, length, declared = argument.real_type().get(), argument.N(), argument.type()
        name, enum = read_text(argument.name()), read_text(real.str()).removesuffix("?")
        if enum == "int":
            enum = _ENUM_BY_NAME.get(name or operator_name, "")
        return cls(
            name,
            enum if enum in enums.TABLES_BY_TYPE_NAME else "",
            int(length.get()) if length.has_value() else 0,
            own_cached(J.TypePtr(declared)) if declared.get().hasFreeVariables() else None,
        )


class Overload:
    """One schema of an operator, such as `aten.add.Tensor`. Tensor results are `Tensor`s."""

    def __init__(self, operator: Native) -> None:
        schema = operator.schema()
        self.name = read_text(schema.overload_name()) or "default"
        self._signature = Signature(schema)
        short_name = self.schema.name.partition("::")[2]
        self._parameters = [
            _Parameter.from_argument(argument, short_name) for argument in read_vector(schema.arguments())
        ]
        self._results = [
            _Parameter.from_argument(result, short_name) for result in read_vector(schema.returns())
        ]
        # Other operators read their operands or their operand count from a graph node.
        is_standalone = operator.hasOperation() and not schema.is_vararg() and not schema.is_varret()
        self._run = own_cached(operator.getOperation()).apply if is_standalone else None

        arguments = self.schema.arguments
        self._written_positions = [
            position for position, argument in enumerate(arguments) if argument.written
        ]
        self._number_positions = {
            position
            for position, argument in enumerate(arguments)
            if argument.type in ("Tensor", "Optional[Tensor]") and not argument.written
        }
        self._is_generic = any(parameter.generic is not None for parameter in self._parameters)
        self._is_kernel = bool(operator.isC10Op())
        self._rank = (not self._is_kernel, self.name != "default", not self._is_generic, self.name)
        fields = tuple(result.name for result in self._results)
        self._build_result_tuple = get_named_tuple_class(short_name, fields)._make if all(fields) else tuple
        self._dispatch = dispatch_cache.create_dispatcher(
            self._create_plan, conversion_costs.classify_operand, conversion_costs.classify_operand_class
        )

    @property
    def schema(self) -> Schema:
        return self._signature.schema

    def __repr__(self) -> str:
        return f"<Overload {self.schema}>"

    @guarded
    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        """Call this overload with `args` and `kwargs`, and return its result.

        Raises:
            BridgeTypeError: The arguments do not match the schema, or the operator requires a graph.
            LibtorchError: The operator failed.
        """
        return self._dispatch(*args, **kwargs)

    def _get_enum_positions(self) -> set[int]:
        pairs = enumerate(zip(self._parameters, self.schema.arguments, strict=True))
        return {
            position
            for position, (parameter, argument) in pairs
            if parameter.enum and not argument.keyword_only
        }

    def _compute_cost(self, argument_types: Sequence[Any]) -> int | None:
        """Return the total conversion cost of the bound `argument_types`, or None if one is incompatible."""
        costs = [
            self._compute_argument_cost(position, argument_type)
            for position, argument_type in enumerate(argument_types)
            if argument_type is not DEFAULT
        ]
        return None if None in costs or self._run is None else sum(filter(None, costs))

    def _compute_argument_cost(self, position: int, argument_type: ArgumentType) -> int | None:
        parameter, descriptor = self._parameters[position], self.schema.arguments[position].descriptor
        if parameter.enum and argument_type != NONE:
            is_member = argument_type == ("str", parameter.enum) or (
                argument_type.name == "dtype" and parameter.enum == "ScalarType"
            )
            return 0 if is_member else None
        if argument_type.name in NUMBERS and position in self._number_positions:
            return conversion_costs.NUMBER_AS_TENSOR
        if argument_type.name in ("int", "float") and parameter.length:
            base_cost = conversion_costs.compute_cost(
                descriptor, ArgumentType("list", frozenset([argument_type]))
            )
            return None if base_cost is None else base_cost + conversion_costs.BROADCAST
        return conversion_costs.compute_cost(descriptor, argument_type)

    def _create_plan(self, sample: Sequence[object], keywords: Sequence[str]) -> dispatch_cache.Plan:
        """Return the plan for calls with `keywords` and with the classes and argument types of `sample`."""
        values = self._signature.bind(*dispatch_cache.split_arguments(sample, keywords))
        if self._run is None:
            raise BridgeTypeError(f"{self.schema} works only inside a graph; use it through bridge.compile")
        indices: Sequence[Any] = self.schema.bind(
            *dispatch_cache.split_arguments(range(len(sample)), keywords)
        )
        # The index of each schema argument in the call's arguments. -1 selects the appended DEFAULT.
        argument_indices = [-1 if index is DEFAULT else index for index in indices]
        steps: list[tuple[Push, int | slice]]
        if self._is_generic:

            def push_arguments(stack: Native, args: Sequence[object]) -> None:
                self._push_generic_arguments(stack, [args[index] for index in argument_indices])

            steps = [(push_arguments, slice(None))]
        else:
            steps = [
                (self._create_pusher(position, values[position]), index)
                for position, index in enumerate(argument_indices)
            ]
        run, read = preconditions.add_precondition_check(self.schema, self._run), self._create_reader()
        written = [
            argument_indices[position]
            for position in self._written_positions
            if argument_indices[position] >= 0
        ]

        def call_operator(args: Sequence[Any]) -> Any:
            args, stack = (*args, DEFAULT), acquire_stack()
            try:
                for push, index in steps:
                    push(stack, args[index])
                run(stack)
                return read(stack)
            finally:
                release_stack(stack)

        def call_exclusively(args: Sequence[Any]) -> Any:
            with lock_exclusively(), restore_shapes_on_failure(args[index] for index in written):
                result = call_operator(args)
            # `set_` may have released a shared array.
            sharing.release_pins()
            return result

        # A model in another thread may be mutating a list or dict that is passed by reference.
        is_exclusive = written or any(map(_is_shared_container, iter_leaves(sample)))
        return call_exclusively if is_exclusive else call_operator

    def _create_pusher(self, position: int, sample: object) -> Push:
        descriptor = self.schema.arguments[position].descriptor
        expected = (descriptor.parts[0] if descriptor.kind == "Optional" else descriptor).annotation
        # An interpreter operator may return its list argument, so only a kernel gets a cached list.
        if expected == "List[int]" and self._is_kernel and position not in self._written_positions:
            expected = "sizes"
        return create_pusher(
            sample,
            "enum" if self._parameters[position].enum else expected,
            partial(self._encode_argument, position),
        )

    def _encode_argument(self, position: int, value: object, codec: Codec | None = None) -> Native:
        try:
            if codec is not None:
                return codec.encode(value)
            return self._signature.encode(position, self._adapt_argument(position, value))
        except ConversionError as mismatch:
            raise mismatch.to_bridge_error(
                f"{self.schema.name}() argument {self._parameters[position].name!r}"
            ) from None

    def _push_generic_arguments(self, stack: Native, values: Sequence[object]) -> None:
        codecs = self._bind_type_variables(values)
        encoded = [
            self._encode_argument(index, value, codecs.get(index)) for index, value in enumerate(values)
        ]
        if self._written_positions:
            self._reject_cycles(encoded, codecs)
        for native in encoded:
            stack.push_back(native)

    def _reject_cycles(self, encoded: Sequence[Native], codecs: Mapping[int, Codec]) -> None:
        """Raise an error if the call would make a container cyclic: libtorch recurses without a limit."""
        for position, codec in codecs.items():
            if position not in self._written_positions and not ivalue_traversal.is_builtin(codec):
                ivalue_traversal.require_acyclic(encoded[position], encoded[self._written_positions[0]])

    def _adapt_argument(self, position: int, value: Any) -> object:
        """Expand `value` to the schema type at `position`, if it is a shorthand of torch's API."""
        parameter = self._parameters[position]
        if value is DEFAULT or value is None:
            return value
        if parameter.enum:
            return enums.encode_member(parameter.enum, value)
        if parameter.length or position in self._number_positions:
            argument_type = classify_class(type(value))  # type: ignore[arg-type]
            if argument_type is not None and argument_type.name == "object":
                argument_type = conversion_costs.classify_operand(value)
            if argument_type is not None and argument_type.name in NUMBERS:
                return [value] * parameter.length if parameter.length else _wrap_number(value)
        return value

    def _bind_type_variables(self, values: Sequence[object]) -> dict[int, Codec]:
        """Return codecs for the generic arguments by position, binding each type variable to one type."""
        match = get_torch_function("matchTypeVariables", J.MatchTypeReturn, J.TypePtr, J.TypePtr, J.TypeEnv)
        evaluate = get_torch_function("tryEvalTypeVariables", J.TypePtr, J.TypePtr, J.TypeEnv)
        variables, codecs = own(J.TypeEnv()), {}
        generic = [
            (position, parameter.generic)
            for position, parameter in enumerate(self._parameters)
            if parameter.generic is not None
        ]
        # Facades bind first, because their type is fixed. Empty containers bind last, because they have none.
        generic.sort(key=lambda pair: _get_binding_order(values[pair[0]]))
        for position, declared in generic:
            if values[position] is DEFAULT:
                continue
            concrete = own(evaluate(declared, variables))
            if not concrete.asBoolean():
                with suppress(ConversionError):  # `encode` reports the error later.
                    own(match(declared, factory.infer_codec(values[position]).pointer, variables))
                concrete = own(evaluate(declared, variables))
            if concrete.asBoolean():
                codecs[position] = factory.get_codec(concrete)
        return codecs

    def _create_reader(self) -> Callable[[Native], Any]:
        readers = list(map(self._create_result_reader, range(len(self._results))))
        if len(readers) == 1:
            return readers[0]
        return lambda stack: self._build_result_tuple([read(stack) for read in readers]) if readers else None

    def _create_result_reader(self, position: int) -> Callable[[Native], Any]:
        if enum := self._results[position].enum:
            return lambda stack: enums.decode_member(enum, stack.get(position).toInt())
        if self._signature.results[position] is tensors.TENSOR:
            read_tensor = get_tensor_reader(position)
            return lambda stack: (
                None if (tensor := read_tensor(stack)) is None else facades.wrap_tensor(own(tensor))
            )
        # Some interpreter operators return other types than they declare.
        return lambda stack: factory.ANY.decode(stack.get(position), TensorMode.KEEP)


def _get_binding_order(value: object) -> int:
    if isinstance(value, Facade):
        return 1 if is_tensor_class(type(value)) else 0
    return 2 if isinstance(value, list | tuple | dict) and not value else 1


def _is_shared_container(value: object) -> bool:
    return isinstance(value, Facade) and not is_tensor_class(type(value))


def _wrap_number(number: object) -> object:
    """Wrap `number` in a 0-d tensor that, like a number in torch, does not upcast other operands."""
    wrap = get_torch_function("wrapped_scalar_tensor", J.Tensor, J.Scalar)
    return facades.wrap_tensor(own(wrap(to_native_scalar(number))))


def to_native_scalar(number: object) -> Native:
    """Return an owned Scalar with the tag of `number` (bool included), or raise ConversionError."""
    ivalue = scalars.NUMBER.encode(number)
    return own(ivalue.toScalar())
