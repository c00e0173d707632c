"""What `Workload.explain` returns."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from atlasasm.runtime.errors import counted
from atlasasm.support.diagnostics import printable
from atlasasm.tools.observe.profile.markup import Markup, tag
from atlasasm.workloads.explaining.graphs import ExplainedGraph
from atlasasm.workloads.explaining.picture import picture

_MOST_GRAPHS = 12
_TEXT = "margin: .5em 0; padding: 0; background: none; color: inherit; white-space: pre-wrap"


class Explanation:
    """How a call would run. Print it, or leave it as the value of a notebook's cell.

    `fused`, `tiled` and `pipelined` have the names of each group's tasks. The two sizes are those
    of the temporaries, in the graph that has most. `others` counts what runs outside any graph.
    """

    def __init__(
        self,
        name: str,
        graphs: Sequence[ExplainedGraph],
        others: Mapping[tuple[str, ...], int],
        is_one_graph: bool,
    ) -> None:
        self._is_one_graph = is_one_graph
        self._name, self.graphs, self._others = name, list(graphs), others
        self.fused, self.tiled, self.pipelined = (
            [group for graph in graphs for group in graph.groups(action)]
            for action in ("fuse", "tile", "pipeline")
        )
        self.plain_bytes = max((x.plain_bytes for x in graphs), default=0)
        self.planned_bytes = max((x.planned_bytes for x in graphs), default=0)

    def __repr__(self) -> str:
        parts = [printable(self._summary()), "\n".join(map(printable, self._other_lines()))]
        for heading, graph in self._shown():
            report = textwrap.indent(graph.report().replace("\n\n", "\n").rstrip(), "  ")
            parts.append(f"{printable(heading)}\n{report}")
        return "\n\n".join(filter(None, [*parts, *self._last_lines()]))

    def _repr_html_(self) -> str:
        parts = [tag("pre", tag("b", self._summary()), style=_TEXT)]
        if lines := [*self._other_lines()]:
            parts.append(_preformatted(lines))
        for heading, graph in self._shown():
            parts.append(tag("pre", heading, style=f"{_TEXT}; margin-top: 1em"))
            parts.append(tag("div", picture(graph), style="max-height: 46em; overflow: auto"))
        if lines := [*self._last_lines()]:
            parts.append(_preformatted(lines))
        title = tag("summary", "The report as text", style="cursor: pointer")
        parts.append(tag("details", title, _preformatted(repr(self).split("\n"))))
        return str(tag("div", *parts, class_="tex2jax_ignore mathjax_ignore"))

    def _summary(self) -> str:
        runs = sum(x.count for x in self.graphs)
        if not runs:
            return f"{self._name} records no task"
        tasks = sum(x.count * len(x.tasks) for x in self.graphs)
        steps = sum(x.count * len(x.plan.steps) for x in self.graphs)
        kind = "one graph" if self._is_one_graph else "a routine of host code and one graph"
        kind = kind if runs == 1 else f"a routine of {runs:,} graphs"
        distinct = f" ({len(self.graphs):,} distinct)" * (runs > len(self.graphs))
        work = f"{counted(tasks, 'task')} in {counted(steps, 'step')}"
        return f"{self._name} is {kind}{distinct}, with {work}"

    def _shown(self) -> Iterator[tuple[str, ExplainedGraph]]:
        for number, graph in enumerate(self.graphs[:_MOST_GRAPHS], 1):
            yield f"graph {number} {graph.ending}", graph

    def _last_lines(self) -> Iterator[str]:
        if (more := len(self.graphs) - _MOST_GRAPHS) > 0:
            yield f"and {counted(more, 'more graph')}, in `graphs`"

    def _other_lines(self) -> Iterator[str]:
        if self._others:
            yield "outside the graphs"
        for (first, *rest), count in self._others.items():
            yield f"  {first}" + f" ({count:,} times)" * (count > 1)
            yield from (f"  {x}" for x in rest)


def _preformatted(lines: Sequence[str]) -> Markup:
    return tag("pre", *(part for line in lines for part in (line, Markup("\n"))), style=_TEXT)
