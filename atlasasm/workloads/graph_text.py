"""A graph and its steps as text, for `explain` and for a package's `ir/`."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from atlasasm.isa.types import format_value
from atlasasm.runtime.arrays import Shape, format_shape, type_of
from atlasasm.runtime.budget import format_size
from atlasasm.runtime.geometry import format_axes
from atlasasm.support.diagnostics import listed, printable
from atlasasm.workloads.graph import Operand, Task, TaskGraph, View
from atlasasm.workloads.memory import MemoryPlan
from atlasasm.workloads.schedule import Decision
from atlasasm.workloads.steps import Step

_DONE = {
    "fuse": "fused",
    "tile": "tiled",
    "pipeline": "pipelined",
    "relayout": "relaid out",
    "place": "placed",
}


def element_text(dtype: np.dtype[Any]) -> str:
    return "record" if dtype.names else str(type_of(dtype) or dtype)


def type_text(dtype: np.dtype[Any], shape: Shape) -> str:
    """Such as `f32[4, 5]`, or `f32` for one number."""
    return element_text(dtype) + (format_shape(shape) if shape else "")


def decision_text(decision: Decision) -> str:
    """Such as "not fused: blur and gradient: gradient reads other lanes' elements"."""
    verb = "not " * (not decision.is_done) + _DONE[decision.action]
    return ": ".join(filter(None, [verb, listed(decision.tasks or [""]), decision.reason]))


def array_names(graph: TaskGraph) -> list[str]:
    """A name that several arrays have gets each one's number."""
    counts = Counter(x.name for x in graph.arrays)
    return [x.name + f"#{n}" * (counts[x.name] > 1) for n, x in enumerate(graph.arrays)]


class GraphText:
    """`scalars` are those of one run, if they are known. `path` gives a file's name to show."""

    def __init__(
        self, graph: TaskGraph, scalars: Sequence[int] = (), path: Callable[[str], str] = str
    ) -> None:
        self._graph, self._scalars, self._path = graph, scalars, path
        self.names = array_names(graph)

    def graph(self) -> str:
        """Its arrays, and its tasks in order."""
        tasks = (line for task in self._graph.tasks for line in self.task_lines(task))
        return sections(arrays=self.array_lines({}), tasks=tasks)

    def plan(self, steps: Sequence[Step], memory: MemoryPlan, decisions: Iterable[Decision]) -> str:
        """The graph is the scheduled one."""
        homes = {number: f"in buffer {x}" for number, x in memory.buffer_of.items()}
        homes |= {number: "only in tiles" for step in steps for number in step.private}
        buffers = (f"{n}: {format_size(size)}" for n, size in enumerate(memory.buffers))
        return sections(
            arrays=self.array_lines(homes),
            buffers=buffers,
            steps=(x for n, step in enumerate(steps, 1) for x in self._step_lines(n, step)),
            decisions=map(decision_text, decisions),
        )

    def task_lines(self, task: Task) -> Iterator[str]:
        """Its call, with an arrow to what it writes; then its launch and its place."""
        signature, geometry = task.checked.image.signature, task.binding.geometry
        bits = {x.name: task.fixed_bits.get(x.name) for x in signature.parameters}
        bits |= {x.name: self._scalars[x.slot] for x in task.varying if self._scalars}
        values = {
            name: "?" if x is None else format_value(x, signature.scalar_type(name))
            for name, x in bits.items()
        }
        values |= {x.name: self.view_text(x.view) for x in task.operands if _is_input(x)}
        spellings = {name: name for name in (*bits, *task.checked.image.buffers)}
        if cuda := task.checked.image.kernel.cuda:
            spellings = {x.name: x.spelling for x in cuda.arguments}
        inputs = (f"{shown}={values[name]}" for name, shown in spellings.items() if name in values)
        outputs = ", ".join(self.view_text(x.view) for x in task.operands if x.writes)
        yield f"{task.name}({', '.join(inputs)}){f' -> {outputs}' if outputs else ''}"
        launch = f"{format_axes(geometry.extent)} lanes in blocks of {format_axes(geometry.block)}"
        if task.parts:
            yield f"  {launch}, in place of {listed(x.name for x in task.parts)}"
        else:
            yield f"  {launch}, at {self._path(task.at.source.name)}:{task.at.line}"

    def view_text(self, view: View) -> str:
        """Such as `x`, `x[2:6]`, or `x as u8[16] from byte 4`."""
        array, name = self._graph.arrays[view.array], self.names[view.array]
        if (view.dtype, view.shape) == (array.dtype, array.shape):
            return name
        row = math.prod(array.shape[1:]) * array.dtype.itemsize
        if view.dtype == array.dtype and array.shape and row and not view.offset % row:
            first = view.offset // row
            if view.shape == array.shape[1:]:
                return f"{name}[{first}]"
            if view.shape and view.shape[1:] == array.shape[1:]:
                return f"{name}[{first}:{first + view.shape[0]}]"
        start = f" from byte {view.offset}" if view.offset else ""
        return f"{name} as {type_text(view.dtype, view.shape)}{start}"

    def array_lines(self, homes: dict[int, str]) -> Iterator[str]:
        rows = []
        for number, x in enumerate(self._graph.arrays):
            home = homes.get(number, "temporary" if number in self._graph.users else "never stored")
            home = homes.get(number, "given") if x.is_given else "result" if x.is_kept else home
            rows.append((self.names[number], type_text(x.dtype, x.shape), home))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _step_lines(self, number: int, step: Step) -> Iterator[str]:
        lines = [line for task in step.tasks for line in self.task_lines(task)]
        if tiling := getattr(step, "tiling", None):
            lines = [f"{tiling}:", *lines]
        label = f"{number}. "
        yield label + lines[0]
        yield from (" " * len(label) + line for line in lines[1:])


def _is_input(operand: Operand) -> bool:
    return operand.reads or not operand.writes


def sections(**parts: Iterable[str]) -> str:
    texts = {title: "".join(f"  {printable(x)}\n" for x in lines) for title, lines in parts.items()}
    return "\n".join(f"{title}\n{text}" for title, text in texts.items() if text)
