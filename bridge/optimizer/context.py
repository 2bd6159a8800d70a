"""The state that the passes share while they optimize one model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

from bridge.core.objects.module import Module
from bridge.optimizer.analysis.alias_analysis import AliasAnalysis
from bridge.optimizer.analysis.matching import NotRewritableError
from bridge.optimizer.graph import Graph, Node, get_method_graphs
from bridge.schema.optimization_report import PassReport, SkippedItem, Target
from bridge.schema.precisions import Precision


@dataclass
class PassStatistics:
    """The results of one pass so far. `skipped` counts pairs of an item and a reason."""

    rewrite_count: int = 0
    skipped: Counter[tuple[str, str]] = field(default_factory=Counter)

    def to_report(self, name: str) -> PassReport:
        items = tuple(SkippedItem(item, reason, count) for (item, reason), count in self.skipped.items())
        return PassReport(name, self.rewrite_count, items)


class PassContext:
    """A frozen `module`, the `target` and `precision` to optimize it for, cached analyses and statistics."""

    def __init__(self, module: Module, target: Target, precision: Precision) -> None:
        self.module = module
        self.target = target
        self.precision = precision
        self.graphs = dict(zip(module.methods, get_method_graphs(module), strict=True))
        self.statistics: dict[str, PassStatistics] = defaultdict(PassStatistics)
        self._pass_name = self._method_name = ""
        self._aliases: dict[Graph, AliasAnalysis] = {}
        self._cache: dict[tuple[object, ...], Any] = {}

    @contextmanager
    def enter_pass(self, pass_name: str, method_name: str | None = None) -> Iterator[PassStatistics]:
        """Attribute skipped nodes to `pass_name` and `method_name`, which defaults to the current method."""
        previous = self._pass_name, self._method_name
        self._pass_name, self._method_name = pass_name, method_name or self._method_name
        try:
            yield self.statistics[pass_name]
        finally:
            self._pass_name, self._method_name = previous

    def record_skip(self, node: Node, reason: str, *, prefix: str = "") -> None:
        """Record that the current pass skips `node`. `prefix` qualifies a partial skip."""
        self.statistics[self._pass_name].skipped[f"{prefix}{node.kind} in {self._method_name}", reason] += 1

    def match_nodes[T](self, nodes: Iterable[Node], matcher: Callable[[Node], T]) -> list[T]:
        """Return the result of `matcher` for each of `nodes`, and record those that it rejects as skipped."""
        matches = []
        for node in nodes:
            try:
                matches.append(matcher(node))
            except NotRewritableError as error:
                self.record_skip(node, str(error))
        return matches

    def get_aliases(self, graph: Graph) -> AliasAnalysis:
        """Return the alias analysis of `graph`, which is cached until `invalidate_aliases`."""
        if graph not in self._aliases:
            self._aliases[graph] = AliasAnalysis(graph)
        return self._aliases[graph]

    def invalidate_aliases(self, graph: Graph) -> None:
        """Discard the alias analysis of `graph`. The pipeline does so after a pass that reports a rewrite."""
        self._aliases.pop(graph, None)

    def get_cached[*Arguments, T](
        self, factory: Callable[[*Arguments, PassContext], T], *arguments: *Arguments
    ) -> T:
        """Return `factory(*arguments, self)`, which is evaluated once. Passes share state through this."""
        key = (factory, *arguments)
        if key not in self._cache:
            self._cache[key] = factory(*arguments, self)
        return cast("T", self._cache[key])

    def clear_caches(self) -> None:
        """Release the cached results. They can refer to this context, which would delay freeing the model."""
        self._aliases.clear()
        self._cache.clear()
