"""A graph as SVG: its tasks in one column, in the order of their steps.

An edge to the next task goes straight down, and any other runs along a track on the left, so none
crosses a box. All colours are the text's own or translucent, and so suit any theme.
"""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from atlasasm.runtime.errors import counted
from atlasasm.tools.observe.profile.markup import Markup, tag
from atlasasm.workloads.explaining.graphs import ExplainedGraph
from atlasasm.workloads.graph import Edge, Task
from atlasasm.workloads.graph_text import decision_text
from atlasasm.workloads.layouts import flows, needed_layout

_MOST_TASKS = 64
_MOST_TRACKS = 12
_MOST_LABELS = 3  # of the arrays that come to one task
_NAME_COLUMNS, _COLUMNS = 24, 84
_CHARACTER, _LINE, _ROW, _PAD, _TRACK = 7.3, 16, 22, 7, 9  # in pixels
_BLUE, _GREEN, _ORANGE = "#2f7de1", "#0b9a6d", "#e0641a"


class _Box(NamedTuple):
    top: int
    bottom: int
    kernel: Task  # after fusion

    @property
    def middle(self) -> int:
        return (self.top + self.bottom) // 2


def picture(graph: ExplainedGraph) -> Markup:
    return _Picture(graph).svg()


class _Picture:
    """The boxes start at x = 0, and the tracks lie to the left of that."""

    def __init__(self, graph: ExplainedGraph) -> None:
        self._graph, self._plan = graph, graph.plan
        self._flows = [*flows(graph.plan.placed)]
        longest = min(max(map(len, graph.tasks)), _NAME_COLUMNS)
        self._width = round(max(longest, 8) * _CHARACTER) + 2 * _PAD
        self._parts: list[Markup] = []
        self._boxes: dict[Task, _Box] = {}
        self._y, self._right = 0, 0.0

    def svg(self) -> Markup:
        graph, arrays = self._graph, self._plan.placed.arrays
        self._note("given", [n for n, x in enumerate(arrays) if x.is_given])
        for place in range(len(self._plan.steps)):
            self._step(place)
        self._y += _PAD
        if more := len(graph.tasks) - len(self._boxes):
            self._line(0, f"and {counted(more, 'more task')}")
        self._note("results", [n for n, x in enumerate(arrays) if x.is_kept and not x.is_given])
        self._line(0, graph.memory)
        left = 2 * _PAD + _TRACK * self._edges()
        width, height = round(left + self._right) + 2 * _PAD, self._y + _PAD
        return tag(
            "svg",
            *self._parts,
            xmlns="http://www.w3.org/2000/svg",
            role="img",
            aria_label=f"a graph of {counted(len(graph.tasks), 'task')}",
            viewBox=f"{-left} 0 {width} {height}",
            width=width,
            height=height,
            fill="currentColor",
            style="font: 12px monospace; max-width: 100%; height: auto; white-space: pre",
        )

    def _step(self, place: int) -> None:
        manner, top = self._graph.manner(place), None
        for kernel in self._plan.steps[place].tasks:
            if len(self._boxes) >= _MOST_TASKS:
                break
            self._labels(kernel.originals)
            if top is None and manner:
                top, self._y = self._y, self._y + _PAD // 2
                self._line(self._width + 2 * _PAD, manner, _GREEN)
            self._kernel(kernel)
        if top is not None:
            self._y += _PAD
            self._rectangle(-_PAD, top, self._width + 2 * _PAD, self._y - top, _GREEN, "5 3")

    def _labels(self, tasks: Sequence[Task]) -> None:
        """Above a kernel: the arrays that come from other kernels, and why those are apart."""
        names, start = {x.name for x in tasks}, self._y
        self._y += _PAD // 2
        incoming = (x for x in self._flows if x.second in tasks and x.first not in tasks)
        labels = [*{x.array: self._label(x) for x in incoming}.values()]
        x = self._width + 2 * _PAD
        for label in labels[:_MOST_LABELS]:
            self._line(x, label, opacity=0.7)
        if (more := len(labels) - _MOST_LABELS) > 0:
            self._line(x, f"and {counted(more, 'more array')}", opacity=0.7)
        refused = (x for x in self._plan.decisions if not x.is_done and x.tasks[-1] in names)
        for decision in [*{x.reason: x for x in reversed([*refused])}.values()][:_MOST_LABELS]:
            text = decision_text(decision._replace(tasks=()) if decision.tasks[2:] else decision)
            for line in textwrap.wrap(text, _COLUMNS, subsequent_indent="  ", max_lines=3):
                self._line(x, line, _ORANGE)
        self._y = max(self._y + _PAD // 2, start + _LINE)

    def _label(self, edge: Edge) -> str:
        layout = needed_layout(self._plan.placed, edge.second, edge.second_operand)
        home = self._graph.homes.get(edge.array, "kept")
        return f"{self._graph.array_text(edge.array)}, {layout}, {home}"

    def _kernel(self, kernel: Task) -> None:
        top = self._y
        for task in kernel.originals:
            self._boxes[task] = box = _Box(self._y, self._y + _ROW, kernel)
            call, launch = self._graph.task_lines(task)
            tip = f"{call}, {launch.strip()}"
            self._text(_PAD, box.middle + 4, task.name, _NAME_COLUMNS, tip, font_weight="bold")
            arguments = call.removeprefix(task.name)
            self._text(self._width + 2 * _PAD, box.middle + 4, arguments, _COLUMNS, tip)
            self._y = box.bottom
        if kernel.parts:
            self._line(_PAD, "fused", _BLUE)
            self._y += _PAD // 2
            self._boxes[task] = box._replace(bottom=self._y)
        self._rectangle(0, top, self._width, self._y - top, _BLUE if kernel.parts else "#888888")

    def _edges(self) -> int:
        """Returns the number of tracks. The edges from one task share a track."""
        boxes, targets = self._boxes, dict[Task, set[Task]]()
        kernels = [*dict.fromkeys(x.kernel for x in boxes.values())]
        straight = set[tuple[Task, Task]]()
        for first, _, second, _ in self._flows:
            if first in boxes and second in boxes:
                pair = boxes[first].kernel, boxes[second].kernel
                if (distance := kernels.index(pair[1]) - kernels.index(pair[0])) == 1:
                    straight.add(pair)
                elif distance:
                    targets.setdefault(first, set()).add(second)
        for above, below in sorted(straight, key=lambda pair: kernels.index(pair[0])):
            top, bottom = boxes[above.originals[-1]].bottom, boxes[below.originals[0]].top
            self._arrow(
                f"M{self._width // 2} {top}V{bottom - 5}", "l-4 -7h8z", self._width // 2, bottom
            )
        ends: list[int] = []  # how far down each track is taken
        for first in (x for x in boxes if x in targets):
            start, stops = boxes[first].top + 16, sorted(boxes[x].top + 7 for x in targets[first])
            free = (n for n, end in enumerate(ends) if end < start)
            track = min(next(free, len(ends)), _MOST_TRACKS - 1)
            ends[track : track + 1] = [stops[-1]]
            x = -2 * _PAD - _TRACK * track - 4
            for y in stops:
                path = f"M0 {start}H{x + 4}q-4 0 -4 4V{y - 4}q0 4 4 4H-5"
                self._arrow(path, "l-7 -4v8z", 0, y)
        return len(ends)

    def _arrow(self, path: str, head: str, x: int, y: int) -> None:
        self._parts.append(tag("path", d=path, fill="none", stroke="#888", stroke_width=1.3))
        self._parts.append(tag("path", d=f"M{x} {y}{head}", fill="#888"))

    def _rectangle(
        self, x: int, y: int, width: int, height: int, hue: str, dashes: str = ""
    ) -> None:
        style = {"fill": f"{hue}22", "stroke": hue, "stroke_dasharray": dashes or "none"}
        self._parts.insert(0, tag("rect", x=x, y=y, width=width, height=height, rx=5, **style))

    def _note(self, title: str, arrays: Sequence[int]) -> None:
        for line in _packed(title, [*map(self._graph.array_text, arrays)]):
            self._line(0, line, opacity=0.7)

    def _line(self, x: int, text: str, hue: str = "", opacity: float = 1) -> None:
        self._y += _LINE
        # Mixed with the text's own colour, a hue is dark on light and light on dark.
        style = {"style": f"fill: color-mix(in srgb, {hue} 70%, currentColor)"} if hue else {}
        self._text(x, self._y - 4, text, _COLUMNS, text, opacity=opacity, **style)

    def _text(self, x: int, y: int, text: str, columns: int, tip: str, **style: object) -> None:
        shown = text if len(text) <= columns else f"{text[: columns - 1]}…"
        self._right = max(self._right, x + _CHARACTER * len(shown))
        tips = [tag("title", tip)] * (tip != shown)
        self._parts.append(tag("text", shown, *tips, x=x, y=y, **style))


def _packed(title: str, items: Sequence[str]) -> Iterator[str]:
    """Up to three lines, none of which splits an item."""
    line, full = title, 0
    for place, item in enumerate(items):
        if place and len(line) + len(item) > _COLUMNS - 12:
            if (full := full + 1) == 3:
                line += f" and {len(items) - place:,} more"
                break
            yield line
            line = " " * len(title)
        line += f" {item}" + "," * (place + 1 < len(items))
    if items:
        yield line
