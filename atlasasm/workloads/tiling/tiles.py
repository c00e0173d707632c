"""Cuts a group of tasks into tiles. The result is plain data: slabs of tasks, and bytes of arrays.

A tile is some slabs of each task, which run in the group's order. It holds all that its later
tasks wait for, so the earlier tasks run ahead by their halos. Tiles that run one after another
compute nothing twice. A tile that starts with empty windows first computes its halos again.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from atlasasm.runtime.errors import counted
from atlasasm.runtime.sums import summed_buffers
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.graph import Operand, Task, TaskGraph
from atlasasm.workloads.layouts import shape_of
from atlasasm.workloads.tiling.accesses import Access, Integers, accesses_of

_BEYOND = 1 << 62


class Window(NamedTuple):
    """Tile `t` uses the bytes of an array from `starts[t]` up to `ends[t]`. Neither decreases."""

    starts: Integers
    ends: Integers

    @property
    def nbytes(self) -> int:
        return int((self.ends - self.starts).max())


class Fill(NamedTuple):
    """An output that a plain call fills with these bits, and so must be before the first tile."""

    operand: Operand
    bits: int


class Size(NamedTuple):
    """Of a slab or a tile. The blocks of a flat launch need not end where a row does."""

    amount: Fraction
    unit: str  # "lane", "row" or "plane"


@dataclass(frozen=True, eq=False)
class Tiling:
    graph: TaskGraph
    tasks: tuple[Task, ...]
    size: Size  # of a tile
    # Tile `t` is the slabs of task `i` from `bounds[i, t]` up to `bounds[i, t + 1]`, maybe none.
    bounds: Integers
    accesses: tuple[Access, ...]
    fills: tuple[Fill, ...]
    # The arrays that exist only as windows, which start as zeros. The others are whole.
    windowed: frozenset[int]
    # Those of them that are needed afterwards, and so are copied out: see `finished`.
    exported: frozenset[int] = frozenset()

    @property
    def count(self) -> int:
        return int(self.bounds.shape[1]) - 1

    @property
    def rows(self) -> int:
        return max(round(self.size.amount), 1)

    def __str__(self) -> str:
        """Such as "17 tiles of 64 rows"."""
        about = "about " * (self.rows != self.size.amount)
        return f"{counted(self.count, 'tile')} of {about}{counted(self.rows, self.size.unit)}"

    @cached_property
    def firsts(self) -> Integers:
        """If tile `t` starts with empty windows, task `i` starts at the slab `firsts[i, t]`."""
        firsts = self.bounds[:, :-1].copy()
        needed = {x: np.full(self.count, _BEYOND) for x in self.windowed}
        needed |= {x: self.finished(x)[:-1] for x in self.exported}
        for stage in reversed(range(len(self.tasks))):
            own = [x for x in self.accesses if x.stage == stage and x.array in needed]
            for x in own:
                if x.writes:
                    firsts[stage] = np.minimum(firsts[stage], x.first_from(needed[x.array]))
            for x in own:
                if not x.writes:
                    needed[x.array] = np.minimum(needed[x.array], starts_from([x], firsts))
        return firsts

    def slabs(self, stage: int, tile: int, is_first: bool = False) -> range:
        """Of `tasks[stage]`. With `is_first`, the tile starts with empty windows."""
        first = (self.firsts if is_first else self.bounds)[stage, tile]
        return range(first, self.bounds[stage, tile + 1])

    def window(self, array: int, is_first: bool = False) -> Window:
        """Of any array. It includes what earlier tiles have left for later ones."""
        accesses = [x for x in self.accesses if x.array == array]
        ends = ends_before(accesses, self.bounds[:, 1:])
        starts = starts_from(accesses, self.firsts if is_first else self.bounds[:, :-1])
        if array in self.exported:
            starts = np.minimum(starts, self.finished(array)[:-1])
        return Window(np.minimum(starts, ends), ends)

    def finished(self, array: int) -> Integers:
        """Tile `t` leaves the bytes from item `t` up to item `t + 1` as they will stay."""
        writes = [x for x in self.accesses if x.array == array and x.writes]
        return np.minimum(starts_from(writes, self.bounds), ends_before(writes, self.bounds))

    @cached_property
    def ordered_arrays(self) -> frozenset[int]:
        """The whole arrays that pass from one tile to another. With none, any tile may be first."""
        done, firsts = self.bounds[:, 1:-1], self.firsts[:, 1:]
        whole = [x for x in self.accesses if x.array not in self.windowed]
        ordered = {x.array for x in whole if x.writes and (firsts < done)[x.stage].any()}
        for pair in conflicts(whole):
            for before, after in () if pair[0].array in ordered else (pair, pair[::-1]):
                if (ends_before([before], done) > starts_from([after], firsts)).any():
                    ordered.add(before.array)
        return frozenset(ordered)

    def made_independent(self) -> "Tiling":
        """With windows also for the results that would order the tiles, where they can have one."""
        tiling, possible = self, _may_be_windows(self.graph, self.tasks, self.accesses, self.fills)
        while more := tiling.ordered_arrays & possible:
            windowed, exported = tiling.windowed | more, tiling.exported | more
            tiling = dataclasses.replace(tiling, windowed=windowed, exported=exported)
        return self if tiling.ordered_arrays else tiling


def slab_size(graph: TaskGraph, tasks: Sequence[Task]) -> Size:
    """Of the last task's slabs, in rows of the group's grids or arrays if any has rows."""
    slabs = footprints_of(tasks[-1]).slabs or 1
    sizes = [(x, size) for x in reversed(tasks) if (size := _grid_rows(x))]
    if not (sizes and sizes[0][0] is tasks[-1]) and (rows := _array_rows(graph, tasks[-1])):
        is_volume = sizes and sizes[0][1].unit == "plane"
        return Size(rows, "plane" if is_volume else "row")
    for task, size in sizes:
        return size._replace(amount=size.amount * (footprints_of(task).slabs or 1) / slabs)
    return Size(Fraction(tasks[-1].binding.geometry.block[0]), "lane")


def _grid_rows(task: Task) -> Size | None:
    """Of a slab, unless the launch is flat."""
    axis = footprints_of(task).axis
    rows = Fraction(task.binding.geometry.block[axis])
    return Size(rows, "row" if axis == 1 else "plane") if axis else None


def _array_rows(graph: TaskGraph, task: Task) -> Fraction | None:
    """How far a slab advances in the task's largest array that has rows."""
    for operand in sorted(task.operands, key=lambda x: -x.view.nbytes):
        footprint = footprints_of(task).operands[operand.name]
        span, lengths = footprint.writes or footprint.reads, shape_of(graph, operand)
        height, *others = [x for x in lengths if x > 1] or [1]
        if others and span and span.pitch > 0 and not footprint.other_axis and operand.view.nbytes:
            return Fraction(span.pitch * height, operand.view.nbytes)
    return None


def cutting_obstacle(graph: TaskGraph, tasks: Sequence[Task]) -> str | None:
    """Why these tasks, in this order, cannot be cut into tiles of any size."""
    for stage, task in enumerate(tasks):
        if not task.is_direct:
            return f"{task.name} needs a copy of an argument"
        if task.kernel._timeout is not None:
            return f"{task.name} has a timeout, which is for a whole launch"
        cleared = task.kernel._launcher.usage.cleared_outputs
        for operand in task.operands:
            name = graph.arrays[operand.view.array].name
            for other in tasks[:stage]:
                used = [x for x in other.operands if x.view.overlaps(operand.view)]
                if used and operand.name in cleared:
                    return f"{task.name} starts by clearing {name}, which {other.name} uses"
                if operand.is_scalar and any(x.writes for x in used):
                    return f"{task.name} takes {name} as a scalar, after {other.name} has ended"
    for pair in conflicts([*accesses_of(tasks)]):
        for x in pair:
            if x.slabs > 1 and not x.pitch:
                task, name = tasks[x.stage], graph.arrays[x.array].name
                verb = "write" if x.writes else "read"
                return f"what {task.name} may {verb} of {name} does not advance with its blocks"
    return None


def cut_into_tiles(graph: TaskGraph, tasks: Sequence[Task], rows: int | Fraction) -> Tiling:
    """Of tasks that have no `cutting_obstacle`. `rows` is rounded up to whole slabs."""
    tasks, accesses = tuple(tasks), tuple(accesses_of(tasks))
    slabs = [footprints_of(task).slabs for task in tasks]
    slab = slab_size(graph, tasks)
    step = max(min(-(-rows // slab.amount), slabs[-1]), 1)
    last = np.append(np.arange(0, slabs[-1] or 1, step), slabs[-1])
    bounds = np.zeros((len(tasks), len(last)), np.int64)
    pairs, ends = [*conflicts(accesses)], dict[Access, Integers]()
    for stage in reversed(range(len(tasks))):
        waiting = [(own, later) for own, later in pairs if own.stage == stage]
        for own, later in waiting:
            if later not in ends:
                ends[later] = ends_before([later], bounds)
            bounds[stage] = np.maximum(bounds[stage], own.slabs_below(ends[later]))
        if not waiting:  # it keeps pace with the last task
            bounds[stage] = last * slabs[stage] // (slabs[-1] or 1)
        bounds[stage, -1] = slabs[stage]
    fills = tuple(_fills(graph, tasks))
    windowed = _may_be_windows(graph, tasks, accesses, fills) & graph.private_arrays(tasks)
    size = slab._replace(amount=step * slab.amount)
    return Tiling(graph, tasks, size, bounds, accesses, fills, windowed)


def conflicts(accesses: Sequence[Access]) -> Iterator[tuple[Access, Access]]:
    """The pairs, of an earlier task and a later one, whose order matters."""
    by_array: dict[int, list[Access]] = {}
    for x in accesses:
        earlier = by_array.setdefault(x.array, [])
        yield from ((y, x) for y in earlier if y.stage < x.stage and y.conflicts_with(x))
        earlier.append(x)


def starts_from(accesses: Iterable[Access], firsts: Integers) -> Integers:
    """For each column, the lowest byte that the slabs from those on may touch."""
    starts = np.full(firsts.shape[1], _BEYOND)
    for x in accesses:
        first = firsts[x.stage]
        np.minimum(starts, x.start(first), out=starts, where=first < x.slabs)
    return starts


def ends_before(accesses: Iterable[Access], stops: Integers) -> Integers:
    """For each column, the end of the bytes that the slabs before those may touch."""
    ends = np.zeros(stops.shape[1], np.int64)
    for x in accesses:
        np.maximum(ends, x.end(stops[x.stage]), out=ends, where=stops[x.stage] > 0)
    return ends


def _fills(graph: TaskGraph, tasks: Sequence[Task]) -> Iterator[Fill]:
    fresh = graph.fresh_arrays(tasks)
    for task in tasks:
        cleared = task.kernel._launcher.usage.cleared_outputs
        for x in task.operands:
            if x.name in cleared and (cleared[x.name] or x.view.array not in fresh):
                yield Fill(x, cleared[x.name])


def _may_be_windows(
    graph: TaskGraph, tasks: Sequence[Task], accesses: Sequence[Access], fills: Sequence[Fill]
) -> frozenset[int]:
    """The arrays that start as zeros, and through which no task's slabs communicate."""
    refused = {x.operand.view.array for x in fills}
    summed = [{x.name for x in summed_buffers(task.checked.image)} for task in tasks]
    for x in accesses:
        is_summed = x.operand.name in summed[x.stage]  # all threads share its accumulators
        if is_summed or x.operand.is_scalar or (x.slabs > 1 and not x.pitch):
            refused.add(x.array)
        elif x.writes and x.slabs > 1:
            is_merged = footprints_of(tasks[x.stage]).operands[x.operand.name].merge is not None
            reads = (y for y in accesses if y.stage == x.stage and not y.writes)
            for y in reads:
                is_own_merge = is_merged and y.operand == x.operand
                if y.conflicts_with(x) and not is_own_merge and not x.keeps_apart(y):
                    refused.add(x.array)
    return graph.fresh_arrays(tasks).intersection(x.array for x in accesses) - refused
