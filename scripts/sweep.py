"""Call the facades at random, with wrong, closed and stale arguments: `python -m scripts.sweep`.

It fails if the process dies, a named member raises an error that is not ours, an instance holds a value of
the wrong type, or native objects are left over. Freed memory is poisoned, so that a use of it shows.
"""

import argparse
import collections
import copy
import gc
import inspect
import json
import operator
import os
import pickle
import random
import subprocess
import sys
import traceback
from collections.abc import Callable
from typing import Any

import bridge
from bridge.core.base.facade import Facade
from bridge.core.base.member_access import NamedMapping
from scripts import sweep_inputs

POISON = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0", "MallocScribble": "1"}
POOL_SIZE, CALLS_PER_ROUND = 60, 400
# `raw` is unchecked by design. The others are slow, write files, or are no part of these facades.
SKIPPED = {"raw", "save", "optimize", "load_weights"}
UNARY: list[Callable[..., Any]] = [
    *(repr, str, hash, bool, len, list, int, float, complex, abs, operator.neg, operator.index),
    *(copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value)), bridge.IValue),
]
BINARY: list[Callable[..., Any]] = [
    *(operator.eq, operator.le, operator.add, operator.contains, operator.getitem, operator.delitem),
]


class Sweep:
    def __init__(self, seed: int, trace: bool) -> None:
        self.random, self.trace = random.Random(seed), trace
        self.pool: list[Any] = []
        self.counts: collections.Counter[str] = collections.Counter()
        self.failures: dict[str, str] = {}
        self.successful_members: set[str] = set()

    def run(self, calls: int) -> None:
        while self.counts["calls"] < calls:
            # Without new objects, everything would soon be closed or immutable.
            self.pool = sweep_inputs.create_initial_objects(self.random)
            for _ in range(min(CALLS_PER_ROUND, calls - self.counts["calls"])):
                self.make_random_call()
            self.check_instances()
        self.pool = []

    def make_random_call(self) -> None:
        pick, receiver = self.random.choice, self.random.choice(self.pool)
        chance = self.random.random()
        if chance < 0.12:
            self.call_with_arguments(pick(sweep_inputs.CONSTRUCTORS), "")
        elif chance < 0.22:
            self.try_call(pick(UNARY), [receiver])
        elif chance < 0.32:
            self.try_call(pick(BINARY), [receiver, self.choose_argument(pick(["index", "name", "other"]))])
        elif chance < 0.35:
            key = self.choose_argument(pick(["index", "name"]))
            self.try_call(operator.setitem, [receiver, key, self.choose_argument("value")])
        elif callable(receiver) and (chance < 0.45 or isinstance(receiver, bridge.Method)):
            self.call_script(receiver)
        else:
            self.use_member(receiver)

    def use_member(self, receiver: Any) -> None:
        names = [name for name in dir(type(receiver)) if name[0] != "_" and name not in SKIPPED]
        if isinstance(receiver, bridge.Object) and self.random.random() < 0.7:
            names = sweep_inputs.NAMES[:-1]
        name = self.random.choice(names)
        label = f"{type(receiver).__name__}.{name}"
        member = getattr(type(receiver), name, None)
        if callable(member):
            self.call_with_arguments(getattr(receiver, name), label)
        elif getattr(member, "fset", member is None) and self.random.random() < 0.5:
            self.try_call(setattr, [receiver, name, self.choose_argument(name)], label=label)
        else:
            self.try_call(getattr, [receiver, name], label=label)

    def call_with_arguments(self, function: Any, label: str) -> None:
        arguments: list[Any] = []
        keywords = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                keywords[self.random.choice(sweep_inputs.FLAGS)] = self.choose_argument("truth")
            elif parameter.default is parameter.empty:
                arguments.append(self.choose_argument(name))
            elif self.random.random() < 0.5:
                keywords[name] = self.choose_argument(name)
        self.try_call(function, arguments, keywords, label or function.__qualname__)

    def call_script(self, function: Any) -> None:
        names = ["instance"] * isinstance(function, bridge.Method) + ["number"] * self.random.randrange(3)
        self.try_call(function, list(map(self.choose_argument, names)), label=f"{type(function).__name__}()")

    def choose_argument(self, name: str) -> Any:
        """Return a value that is usually valid for the parameter `name`, so that calls pass validation."""
        chance = self.random.random()
        if chance < 0.08:
            return copy.copy(self.random.choice(sweep_inputs.INVALID_VALUES))
        kind = sweep_inputs.ARGUMENT_CLASSES.get(name, ())
        candidates = [item for item in self.pool if isinstance(item, kind)]
        if chance < 0.16 or (name not in sweep_inputs.VALID_ARGUMENTS and not candidates):
            return self.random.choice(self.pool)
        if candidates and (chance < 0.5 or name not in sweep_inputs.VALID_ARGUMENTS):
            chosen = self.random.choice(candidates)
            return [chosen] if name in ("parts", "values") or (name == "value" and chance < 0.25) else chosen
        return self.random.choice(sweep_inputs.VALID_ARGUMENTS[name])

    def try_call(
        self, function: Any, arguments: list[Any], keywords: dict[str, Any] | None = None, label: str = ""
    ) -> None:
        self.counts["calls"] += 1
        if self.trace:
            print(label or function, arguments, keywords, file=sys.stderr, flush=True)
        try:
            result = function(*arguments, **(keywords or {}))
        except bridge.BridgeError:
            self.counts["rejected"] += 1
        except Exception as error:
            self.counts["rejected"] += 1
            # Python's own protocols, and what `collections.abc` builds on them, raise built-in exceptions.
            is_protocol_call = not label or label.rpartition(".")[2] in sweep_inputs.INHERITED
            # That is how Python says that a class with `__setitem__` has no `__delitem__`.
            is_builtin_error = isinstance(error, sweep_inputs.PROTOCOL_ERRORS) or str(error) == "__delitem__"
            if not (is_protocol_call and is_builtin_error):
                self.failures.setdefault(
                    f"{label or function}: {type(error).__name__}", traceback.format_exc()
                )
        else:
            self.counts["succeeded"] += 1
            self.successful_members.add(label)
            for item in result[:3] if isinstance(result, list | tuple) else [result]:
                self.add_to_pool(item)

    def add_to_pool(self, result: Any) -> None:
        if isinstance(result, Facade | NamedMapping | bridge.Method) and not isinstance(
            result, bridge.Tensor
        ):
            self.pool.append(result)
            # Dropping an owner is what makes the things that were taken from it stale.
            if len(self.pool) > POOL_SIZE:
                self.pool.pop(self.random.randrange(len(self.pool)))

    def check_instances(self) -> None:
        for instance in self.pool:
            if isinstance(instance, bridge.Object) and not instance.closed:
                for name, declared in instance.type.attributes.items():
                    bridge.IValue(instance.attributes[name], declared)
                    self.counts["attributes checked"] += 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--trace", action="store_true", help="print each call first, to find one that crashes"
    )
    options = parser.parse_args()
    if not POISON.items() <= os.environ.items():
        # The allocator reads these only as a process starts.
        return subprocess.call(
            [sys.executable, "-m", "scripts.sweep", *sys.argv[1:]], env=os.environ | POISON
        )
    before, sweep = bridge.live_handles(), Sweep(options.seed, options.trace)
    sweep.run(options.calls)
    gc.collect()
    leaked_count = bridge.live_handles() - before
    print(*sweep.failures.values(), sep="\n", file=sys.stderr)
    print(
        json.dumps(
            {
                **sweep.counts,
                "members that succeeded": len(sweep.successful_members),
                "failures": list(sweep.failures),
                "leaked handles": leaked_count,
            }
        )
    )
    return int(bool(sweep.failures or leaked_count))


if __name__ == "__main__":
    sys.exit(main())
