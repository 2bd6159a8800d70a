"""Caching of overload resolution by argument types, and the errors for a failed resolution."""

import difflib
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from bridge.errors import BridgeTypeError

# Performs a call. It takes the positional arguments followed by the values of the keyword arguments.
Plan = Callable[[Sequence[Any]], Any]

# A cache is cleared when it reaches this size, which bounds its memory.
_MAX_CACHED_PLANS = 256
_MAX_LISTED_CANDIDATES = 24


def create_dispatcher(
    create_plan: Callable[[Sequence[object], Sequence[str]], Plan],
    classify_value: Callable[[Any], Hashable],
    classify_class: Callable[[Any], Hashable | None],
) -> Callable[..., Any]:
    """Return a function that dispatches each call to a cached plan.

    `create_plan` runs once per combination of argument types and keywords. `classify_class` returns the
    argument type for a class, or None if `classify_value` must examine each value.
    """
    plans: dict[Hashable, Plan] = {}
    get_plan = plans.get

    def dispatch(*args: object, **kwargs: object) -> Any:
        key: tuple[Any, ...]
        if kwargs:
            args += tuple(kwargs.values())
            key = (*map(type, args), *kwargs)
        # Unrolled for the common counts, where `map` would take a tenth of the call time.
        elif len(args) == 1:
            key = (type(args[0]),)
        elif len(args) == 2:
            key = (type(args[0]), type(args[1]))
        else:
            key = tuple(map(type, args))
        return (get_plan(key) or _cache_plan(plans, key, create_class_plan(args, tuple(kwargs))))(args)

    def create_class_plan(sample: Sequence[object], keywords: Sequence[str]) -> Plan:
        varying = [position for position, value in enumerate(sample) if classify_class(type(value)) is None]
        if not varying:
            return create_plan(sample, keywords)
        # The class does not determine the type of a list or an array, so those are classified on each call.
        plans_by_type: dict[Hashable, Plan] = {}
        first, *others = varying

        def dispatch_by_value(args: Sequence[object]) -> Any:
            argument_types = classify_value(args[first])
            for position in others:
                argument_types = argument_types, classify_value(args[position])
            return (
                plans_by_type.get(argument_types)
                or _cache_plan(plans_by_type, argument_types, create_plan(args, keywords))
            )(args)

        return dispatch_by_value

    return dispatch


def _cache_plan(plans: dict[Hashable, Plan], key: Hashable, plan: Plan) -> Plan:
    if len(plans) >= _MAX_CACHED_PLANS:
        plans.clear()
    plans[key] = plan
    return plan


def split_arguments(args: Sequence[Any], keywords: Sequence[str]) -> tuple[Sequence[Any], dict[str, Any]]:
    """Split the `args` of a plan into positional arguments and a dict with the keys `keywords`."""
    count = len(args) - len(keywords)
    return args[:count], dict(zip(keywords, args[count:], strict=True))


def build_mismatch_error(
    name: str, argument_types: Iterable[str], candidates: Sequence[str], hint: str = ""
) -> BridgeTypeError:
    listed = [f"\n  {candidate}" for candidate in candidates[:_MAX_LISTED_CANDIDATES]]
    if len(candidates) > _MAX_LISTED_CANDIDATES:
        listed.append(
            f"\n  and {len(candidates) - _MAX_LISTED_CANDIDATES} more: see `torchbridge api {name}`"
        )
    return BridgeTypeError(
        f"no overload of {name} takes ({', '.join(argument_types)}){hint and '; '}{hint}. "
        f"The candidates are:{''.join(listed)}"
    )


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return a "did you mean" suffix with the `candidates` closest to `name`, if there are any."""
    by_lower: dict[str, list[str]] = {}
    for candidate in candidates:
        by_lower.setdefault(candidate.lower(), []).append(candidate)
    matches = [
        match for lower in difflib.get_close_matches(name.lower(), by_lower, 5) for match in by_lower[lower]
    ]
    return f"; did you mean {', '.join(matches)}?" if matches else ""
