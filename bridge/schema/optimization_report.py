"""What `Module.optimize` rewrote and skipped, as immutable data that needs no JVM."""

import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Target:
    """The hardware that a model is optimized for.

    Attributes:
        device: The device type, such as "cpu".
        capability: libtorch's name for the instruction set, such as "AVX2" or "AVX512".
        threads: The number of threads that one operator may use.
    """

    device: str
    capability: str
    threads: int

    def __str__(self) -> str:
        return f"{self.device} ({self.capability}, {self.threads} thread{'s' * (self.threads != 1)})"


@dataclass(frozen=True)
class SkippedItem:
    """A candidate that a pass did not rewrite.

    Attributes:
        item: "model", or an operator and its method, such as "aten::linear in forward".
        reason: Why the pass skipped it.
        count: How many candidates have this `item` and `reason`.
    """

    item: str
    reason: str
    count: int = 1

    def __str__(self) -> str:
        return f"skipped {f'{self.count} x ' * (self.count != 1)}{self.item}: {self.reason}"


@dataclass(frozen=True)
class PassReport:
    """The result of one pass over all methods.

    Attributes:
        name: The name of the pass, as docs/optimize.md lists it.
        rewrite_count: How many rewrites it made.
        skipped: The candidates that it did not rewrite.
    """

    name: str
    rewrite_count: int = 0
    skipped: tuple[SkippedItem, ...] = ()

    def __str__(self) -> str:
        summary = f"{self.name}: {self.rewrite_count} rewrite{'s' * (self.rewrite_count != 1)}"
        return "\n".join([summary, *(textwrap.indent(str(item), "  ") for item in self.skipped)])


@dataclass(frozen=True)
class OptimizationReport:
    """The result of one call of `Module.optimize`. `str()` omits the passes that had no candidates.

    Attributes:
        precision: The requested precision.
        target: The hardware that the model was optimized for.
        passes: The passes, in execution order. If the model was not frozen, "freeze" is the only one.
    """

    precision: str
    target: Target
    passes: tuple[PassReport, ...]

    @property
    def rewrite_counts(self) -> dict[str, int]:
        """The rewrite count of each pass, by name."""
        return {result.name: result.rewrite_count for result in self.passes}

    def __str__(self) -> str:
        results = [result for result in self.passes if result.rewrite_count or result.skipped]
        heading = f"Optimization passes for {self.precision} on {self.target}"
        return "\n".join([heading, *(textwrap.indent(str(result), "  ") for result in results)])

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON data, with the attribute names as keys."""
        passes = [
            asdict(result) | {"skipped": [asdict(item) for item in result.skipped]} for result in self.passes
        ]
        return asdict(self) | {"passes": passes}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Return the report whose `to_dict()` is `data`."""
        passes = tuple(
            PassReport(
                result["name"],
                result["rewrite_count"],
                tuple(SkippedItem(**item) for item in result["skipped"]),
            )
            for result in data["passes"]
        )
        return cls(data["precision"], Target(**data["target"]), passes)
