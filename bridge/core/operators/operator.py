"""An operator, which resolves each call to one of its overloads."""

from collections.abc import Mapping, Sequence
from typing import Any

from bridge.core.base.native_calls import find_overloads
from bridge.core.dispatch import conversion_costs, dispatch_cache
from bridge.core.dispatch.argument_types import ArgumentType, format_argument_type
from bridge.core.operators.overload import Overload
from bridge.errors import BridgeAttributeError, BridgeTypeError
from bridge.runtime.threads import guarded


class Operator:
    """A callable for the operator `name`, such as "aten::add". Its attributes are its overloads."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._load_overloads()

    def _load_overloads(self) -> None:
        overloads = map(Overload, find_overloads(self.name))
        # Ties in conversion cost go to the earlier overload.
        ordered = sorted(overloads, key=lambda overload: overload._rank)
        enum_positions = set().union(*(overload._get_enum_positions() for overload in ordered))
        for overload in ordered:
            # Where another overload takes an enum, a number is more likely an enum code than a tensor.
            overload._number_positions -= enum_positions
        self.overloads: Mapping[str, Overload] = {overload.name: overload for overload in ordered}
        self._dispatch = dispatch_cache.create_dispatcher(
            self._create_plan, conversion_costs.classify_operand, conversion_costs.classify_operand_class
        )
        self.__doc__ = "\n".join(str(overload.schema) for overload in ordered)

    def __getattr__(self, name: str) -> Overload:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in self.overloads:
            raise BridgeAttributeError(
                f"{self.name} has no overload {name!r}; valid overloads: {', '.join(self.overloads)}"
            )
        return self.overloads[name]

    def __dir__(self) -> list[str]:
        return ["name", "overloads", *self.overloads]

    def __repr__(self) -> str:
        return f"<Operator {self.name}: {', '.join(self.overloads)}>"

    @guarded
    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        """Call the overload with the lowest conversion cost for `args` and `kwargs`, and return its result.

        Raises:
            BridgeTypeError: No overload accepts the arguments.
            LibtorchError: The operator failed.
        """
        return self._dispatch(*args, **kwargs)

    def _create_plan(self, sample: Sequence[object], keywords: Sequence[str]) -> dispatch_cache.Plan:
        argument_types = list(map(conversion_costs.classify_operand, sample))
        overload = self._resolve_overload(*dispatch_cache.split_arguments(argument_types, keywords))
        return overload._create_plan(sample, keywords)

    def _resolve_overload(
        self, argument_types: Sequence[ArgumentType], keyword_types: Mapping[str, ArgumentType]
    ) -> Overload:
        costs: dict[Overload, int | None] = {}
        for overload in self.overloads.values():
            try:
                costs[overload] = overload._compute_cost(overload.schema.bind(argument_types, keyword_types))
            except BridgeTypeError:
                if len(self.overloads) == 1:
                    raise
        compatible = {overload: cost for overload, cost in costs.items() if cost is not None}
        if compatible:
            return min(compatible, key=compatible.__getitem__)
        if len(costs) == 1:
            # Only this overload binds the arguments. Calling it reports which one is invalid.
            return next(iter(costs))
        descriptions = [
            *map(format_argument_type, argument_types),
            *(
                f"{name}={format_argument_type(argument_type)}"
                for name, argument_type in keyword_types.items()
            ),
        ]
        raise dispatch_cache.build_mismatch_error(
            self.name, descriptions, [str(overload.schema) for overload in self.overloads.values()]
        )
