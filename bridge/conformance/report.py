"""The result of a comparison, as data and as text."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bridge.conformance.differences import Difference
from bridge.conformance.divergence import Divergence
from bridge.conformance.runtimes import Run
from bridge.core.base.traversal import map_leaves

_MAX_DISPLAYED_OUTPUTS = 12
_SUMMARIES = {
    "agree": "the runtimes agree",
    "differ": "the results differ",
    "random": "the model is nondeterministic, so the runtimes cannot be compared",
    "failed": "the model failed",
    "inconclusive": "the comparison is inconclusive",
    "recorded": "the outputs were saved, and nothing was compared",
}


@dataclass
class Comparison:
    """One runtime's `run`, and its `differences` from the reference for each case and output."""

    run: Run
    differences: list[Difference]
    divergence: Divergence | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def differs(self) -> bool:
        return any(difference.differs for difference in self.differences)


@dataclass(repr=False)
class Report:
    """The result of `compare`. `str()` formats it as text.

    Attributes:
        model: The display name of the model file.
        method: The name of the called method.
        cases: The number of cases.
        reference: The run of the first runtime, or the recorded run.
        comparisons: One comparison for each other runtime.
        random: Whether two runs in the same runtime returned different results.
        notes: Diagnostics that apply to all runtimes.
        inconclusive_reason: Why the absence of a mismatch is no evidence of agreement, or None.
    """

    model: str
    method: str
    cases: int
    reference: Run
    comparisons: list[Comparison]
    random: bool = False
    notes: list[str] = field(default_factory=list)
    inconclusive_reason: str | None = None

    @property
    def verdict(self) -> str:
        """One of "agree", "differ", "random", "failed", "inconclusive" and "recorded"."""
        if self.reference.error or any(comparison.run.error for comparison in self.comparisons):
            return "failed"
        if self.random:
            return "random"
        if any(comparison.differs for comparison in self.comparisons):
            return "differ"
        if self.inconclusive_reason:
            return "inconclusive"
        return "agree" if self.comparisons else "recorded"

    @property
    def ok(self) -> bool:
        """Whether `verdict` is "agree"."""
        return self.verdict == "agree"

    def __bool__(self) -> bool:
        """Return `ok`, so that `assert bridge.compare(...)` can fail."""
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """Return the report as the JSON data of `torchbridge compare --json`."""
        comparisons = [
            {
                **_get_run_fields(comparison.run),
                "differences": [
                    asdict(difference) | {"ok": difference.ok} for difference in comparison.differences
                ],
                "divergence": comparison.divergence and asdict(comparison.divergence),
                "notes": comparison.notes,
            }
            for comparison in self.comparisons
        ]
        fields = {
            name: getattr(self, name)
            for name in ("model", "method", "cases", "ok", "verdict", "inconclusive_reason", "notes")
        }
        fields |= {"reference": _get_run_fields(self.reference), "comparisons": comparisons}
        return dict(map_leaves(_encode_non_finite, fields))

    def __repr__(self) -> str:
        summary = _SUMMARIES[self.verdict]
        lines = [
            f"{self.model}, {self.method}, {self.cases} case{'s' * (self.cases != 1)}: {summary}",
            *filter(None, [self.inconclusive_reason]),
            *self.notes,
        ]
        lines += ["", f"{self.reference.runtime}: the reference", *_indent_lines(_format_run(self.reference))]
        for comparison in self.comparisons:
            status = "FAILED" if comparison.run.error else "DIFFERS" if comparison.differs else "agrees"
            if status == "agrees" and (self.inconclusive_reason or not comparison.differences):
                status = "ran"
            lines += [
                "",
                f"{comparison.run.runtime}: {status}",
                *_indent_lines(_format_comparison(comparison)),
            ]
        return "\n".join(lines)


def _get_run_fields(run: Run) -> dict[str, Any]:
    fields = {name: getattr(run, name) for name in ("runtime", "version", "libraries", "loaded", "error")}
    return fields | {"cases_run": len(run.outputs)}


def _encode_non_finite(value: object) -> object:
    """Return `value`, or its string form if it is NaN or infinite, which JSON cannot represent."""
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def _indent_lines(lines: Iterator[str]) -> list[str]:
    return [textwrap.indent(line, "  ") for line in lines]


def _format_run(run: Run) -> Iterator[str]:
    names = ", ".join(dict.fromkeys(Path(file).name for file in run.libraries))
    yield run.version + (f"; {names}" if names else "")
    if run.error:
        yield f"in case {len(run.outputs) + 1}: {run.error}" if run.loaded else f"while loading: {run.error}"


def _format_comparison(comparison: Comparison) -> Iterator[str]:
    yield from _format_run(comparison.run)
    by_path: dict[str, list[Difference]] = {}
    for difference in comparison.differences:
        by_path.setdefault(difference.path, []).append(difference)
    # For each output, the first mismatching case, or else the case with the largest error.
    displayed = [
        next((difference for difference in cases if difference.differs), None)
        or max(cases, key=lambda difference: (difference.is_all_nan, difference.max_abs))
        for cases in by_path.values()
    ]
    displayed.sort(key=lambda difference: (not difference.differs, difference.ok))
    yield from map(_format_difference, displayed[:_MAX_DISPLAYED_OUTPUTS])
    if omitted := displayed[_MAX_DISPLAYED_OUTPUTS:]:
        yield f"and {len(omitted)} more outputs, of which {sum(item.differs for item in omitted)} differ"
    if divergence := comparison.divergence:
        module = divergence.module or "the root module"
        yield f"first divergence: {divergence.operator} in {module}: {divergence.detail}"
        if divergence.weights:
            yield f"  weights: {', '.join(divergence.weights)}"
        if divergence.source:
            yield f"  {divergence.source}"
    yield from comparison.notes


def _format_difference(difference: Difference) -> str:
    if difference.fault:
        return f"{difference.path} {difference.fault}, in case {difference.case}"
    parts = [f"{difference.mismatched:,} of {difference.elements:,} differ"] if difference.mismatched else []
    if difference.max_abs:
        relative = f"relative {difference.max_rel:.2g}{_format_index(difference.max_rel_at)}"
        parts.append(
            f"largest error {difference.max_abs:.2g}{_format_index(difference.max_abs_at)}, {relative}"
        )
    if 1 < difference.max_ratio < math.inf:
        parts.append(
            f"{difference.max_ratio:.3g} times the tolerance{_format_index(difference.max_ratio_at)}"
        )
    if difference.expected_nans or difference.actual_nans:
        parts.append(f"{difference.actual_nans:,} NaNs, expected {difference.expected_nans:,}")
    if not parts:
        return (
            f"{difference.path} {difference.type}: {'equal' if difference.compared else 'no finite element'}"
        )
    limits = f"rtol {difference.rtol:.2g}, atol {difference.atol:.2g}"
    return f"{difference.path} {difference.type}, case {difference.case}: {'; '.join(parts)} ({limits})"


def _format_index(index: tuple[int, ...]) -> str:
    return f" at {list(index)}" if index else ""
