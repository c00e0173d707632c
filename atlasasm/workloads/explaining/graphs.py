"""One graph of a call and its plan, in the words that the report and the picture share."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

from atlasasm.runtime.budget import format_size
from atlasasm.support.diagnostics import Location, listed
from atlasasm.support.notebooks import cell_name
from atlasasm.workloads.distributions import Split
from atlasasm.workloads.graph import Task, View
from atlasasm.workloads.graph_text import GraphText, decision_text, sections, type_text
from atlasasm.workloads.network import Network
from atlasasm.workloads.pipelining.step import PipelineStep
from atlasasm.workloads.placement import DEVICES, DeviceStep
from atlasasm.workloads.planner import Plan
from atlasasm.workloads.steps import Step
from atlasasm.workloads.tiling.step import TiledStep

_MOST_LINES = 160  # of a section. A graph that is traced from shapes may have any length
_MOST_ALIKE = 2  # more lines that differ only in their launches' numbers are shown as one
_NUMBERED = re.compile(r"\b([^\W\d]\w*)\.\d+\b")  # such as `blur.2`
_Item = TypeVar("_Item")


class ExplainedGraph:
    """It runs `count` times in the call, and ends for the `reason`, at the `line` if it has one.

    `from_host` has the numbers of the arrays that host code supplies, and that are no arguments.
    """

    def __init__(
        self,
        plan: Plan,
        scalars: Sequence[int],
        reason: str = "the function returns",
        at: Location | None = None,
        from_host: Collection[int] = (),
    ) -> None:
        self._from_host = from_host
        self.plan, self.reason, self._at, self.count = plan, reason, at, 1
        self.line = at.line if at else None
        self.tasks = [x.name for x in plan.placed.tasks]
        self.decisions = [*map(decision_text, plan.decisions)]
        self.text = GraphText(plan.placed, scalars, path_text)
        arrays = (plan.placed.arrays[x] for x in plan.placed.users)
        self.plain_bytes = sum(x.nbytes for x in arrays if not (x.is_given or x.is_kept))
        self.planned_bytes = plan.memory.nbytes + sum(x.scratch_bytes for x in plan.steps)

    def groups(self, action: str) -> list[tuple[str, ...]]:
        """The traced tasks of each group that is fused, tiled or pipelined."""
        if action == "fuse":
            return [tuple(x.name for x in y.parts) for y in self.plan.scheduled.tasks if y.parts]
        kind = TiledStep if action == "tile" else PipelineStep
        steps = (x for x in self.plan.steps if isinstance(x, kind))
        return [tuple(x.name for x in self.plan.originals(step)) for step in steps]

    @property
    def ending(self) -> str:
        """Such as "runs 20 times, and ends at solve.py:9, where host code needs ..."."""
        runs = f"runs {self.count:,} times, and " * (self.count > 1)
        if self._at is None:
            return f"{runs}ends when {self.reason}"
        return f"{runs}ends at {place_text(self._at)}, because {self.reason}"

    @property
    def memory(self) -> str:
        if not (self.plain_bytes or self.planned_bytes):
            return "no temporaries"
        plain, planned = map(format_size, (self.plain_bytes, self.planned_bytes))
        return f"temporaries take {plain} as plain calls, and {planned} as planned"

    def report(self) -> str:
        plan, text = self.plan, self.text
        networks = [x.network for x in plan.traced.networks]
        networks += [x.pipeline.network for x in plan.steps if isinstance(x, PipelineStep)]
        tasks = _gathered(plan.placed.tasks, _launch_key)
        edges = (str(x) for x in plan.layouts if (x.producer and x.consumer) or x.relayouts)
        arrays = text.array_lines(self.homes | dict.fromkeys(self._from_host, "from host code"))
        parts = {
            "steps": [*self._step_lines()],
            "decisions": _condensed(self.decisions, self._decision_key),
            "tasks": [line for task, count in tasks for line in self.task_lines(task, count)],
            "edges": _condensed(edges, _unnumbered),
            "channels": [line for network in networks for line in channel_lines(network)],
            "memory": [*_condensed(arrays, _array_key), self.memory],
        }
        return sections(**{title: _shortened(lines) for title, lines in parts.items()})

    def task_lines(self, task: Task, count: int = 1) -> tuple[str, str]:
        """Its call and its launch. A fused function or an op shows only its arrays."""
        call, launch = self.text.task_lines(task)
        if task.is_generated:
            inputs = (self._part_text(x.view) for x in task.operands if not x.writes)
            outputs = (self._part_text(x.view) for x in task.operands if x.writes)
            call = f"{task.name}({', '.join(dict.fromkeys(inputs))}) -> {', '.join(outputs)}"
        return _with_count(call, count), launch

    def _part_text(self, view: View) -> str:
        is_whole = view.nbytes == self.plan.placed.arrays[view.array].nbytes
        return "part of " * (not is_whole) + self.text.names[view.array]

    def _decision_key(self, line: str) -> Hashable:
        """Time steps give one reason about each of their arrays in turn."""
        return (*(x for x in re.split(r",? ", _unnumbered(line)) if x not in self._array_words),)

    @cached_property
    def _array_words(self) -> set[str]:
        return {_unnumbered(x) for x in self.text.names}

    @cached_property
    def homes(self) -> dict[int, str]:
        """Where each temporary is."""
        plan = self.plan
        homes = dict.fromkeys(
            plan.placed.users.keys() - plan.scheduled.users.keys(), "never stored"
        )
        homes |= {number: f"in buffer {x}" for number, x in plan.memory.buffer_of.items()}
        for step in plan.steps:
            home = "only on the device" if type(step) is DeviceStep else "only in tiles"
            homes |= dict.fromkeys(step.private, home)
        return homes

    def array_text(self, number: int) -> str:
        array = self.plan.placed.arrays[number]
        return f"{self.text.names[number]}: {type_text(array.dtype, array.shape)}"

    def manner(self, place: int) -> str:
        """How a step runs, unless that is as a plain launch."""
        plan, step, parts = self.plan, self.plan.steps[place], list[str]()
        if isinstance(step, TiledStep | PipelineStep):
            is_tiled = isinstance(step, TiledStep)
            tiling = step.tiling if isinstance(step, TiledStep) else step.pipeline.tiling
            parts.append(f"{'tiled' if is_tiled else 'pipelined'} in {tiling}")
            parts += self._halos(step)
        if isinstance(step, PipelineStep) and (depths := step.pipeline.network.depths):
            parts.append(f"depth {listed(map(str, sorted(set(depths))), 'or')}")
        if (engine := step.tasks[0].kernel._options.engine) in DEVICES:
            parts.append(f"on {engine}")
        if place in plan.overlapping:
            parts.append(f"may run beside {self._beside(place)}")
        return ", ".join(parts)

    def _halos(self, step: Step) -> list[str]:
        names = {x.name for x in self.plan.originals(step)}
        inside = (x for x in self.plan.layouts if {x.producer, x.consumer} <= names)
        splits = (x.needed.distribution for x in inside)
        halos = sorted({x.halo for x in splits if isinstance(x, Split) and x.halo})
        return [f"halo {listed(map(str, halos), 'or')}"] if halos else []

    def _beside(self, place: int) -> str:
        ancestors = self.plan.ancestors
        others = (n for n, x in enumerate(ancestors) if n != place and place not in x)
        steps = (self.plan.steps[n] for n in others if n not in ancestors[place])
        names = [x.name for step in steps for x in self.plan.originals(step)]
        return f"{len(names):,} other tasks" if names[3:] else listed(names)

    def _step_lines(self) -> Iterator[str]:
        texts = enumerate(map(self._step_text, range(len(self.plan.steps))), 1)
        for _, run in itertools.groupby(texts, lambda x: _unnumbered(x[1])):
            yield from _condensed((f"{number}. {text}" for number, text in run), lambda _: None)

    def _step_text(self, place: int) -> str:
        names = ", ".join(map(_kernel_text, self.plan.steps[place].tasks))
        return ": ".join(filter(None, [names, self.manner(place)]))


def _unnumbered(text: str) -> str:
    return _NUMBERED.sub(r"\1", text)


def _launch_key(task: Task) -> Hashable:
    return _unnumbered(task.name), task.at, task.checked, task.binding.geometry


def _array_key(line: str) -> Hashable:
    return (*re.sub(r"buffer \d+$", "buffer", _unnumbered(line)).split(),)


def _gathered(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[tuple[_Item, int]]:
    """In order, each with how many it stands for."""
    keyed = [(key(x), x) for x in items]
    counts, gathered = Counter(own for own, _ in keyed), []
    for own, item in keyed:
        if counts[own] > _MOST_ALIKE:
            gathered.append((item, counts.pop(own)))
        elif own in counts:
            gathered.append((item, 1))
    return gathered


def _condensed(lines: Iterable[str], key: Callable[[str], Hashable]) -> list[str]:
    return [_with_count(*x) for x in _gathered(lines, key)]


def _with_count(line: str, count: int) -> str:
    return line + f" (and {count - 1:,} more like it)" * (count > 1)


def _kernel_text(task: Task) -> str:
    return f"fused({', '.join(x.name for x in task.parts)})" if task.parts else task.name


def _shortened(lines: Sequence[str]) -> Sequence[str]:
    if (more := len(lines) - _MOST_LINES) <= 1:
        return lines
    return [*lines[: _MOST_LINES - 1], f"... {more:,} more lines ...", lines[-1]]


def channel_lines(network: Network) -> Iterator[str]:
    ends = network.users("put"), network.users("get")
    for fifo, *users in zip(network.channels, *ends, strict=True):
        first, second = (listed([network.stages[n].name for n in x] or ["none"]) for x in users)
        yield f"{fifo.name}, from {first} to {second}: depth {fifo.depth}"


def path_text(path: str) -> str:
    """A notebook's cell by its name, and a file below the present folder by its short path."""
    return cell_name(path) or path.removeprefix(os.path.join(os.getcwd(), ""))


def place_text(at: Location) -> str:
    return f"{path_text(at.source.name)}:{at.line}"
