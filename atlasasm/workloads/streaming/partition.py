"""Decides which arrays of a graph are split into chunks, and which tasks run on each chunk."""

import math
from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from atlasasm.stream.plan import SLOTS
from atlasasm.support.diagnostics import Note
from atlasasm.support.graphs import closure
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.graph import Task, TaskGraph
from atlasasm.workloads.layout_checks import producer_note
from atlasasm.workloads.streaming.merges import is_written, merge_of
from atlasasm.workloads.tiling.accesses import Access, accesses_of

Tasks = tuple[Task, ...]

SMALL_SHARE = 16  # an array may stay whole if the leader is so many times larger
_LEADING_SHARE = 64  # an input leads unless another array is so many times larger


class Partition(NamedTuple):
    """The tasks `before` and `after` run once, on whole arrays."""

    before: Tasks
    streamed: Tasks
    after: Tasks
    leader: int  # the array whose rows are the units of the streamed size
    rates: dict[int, Fraction]  # for each split array: its bytes for each unit


def partition(graph: TaskGraph) -> Partition:
    """An array that is `replicated` counts as small, whatever its size."""
    return _Partitioner(graph).partition()


def follows(access: Access) -> bool:
    """Whether its bytes advance with the slabs. A column's do too, but each spans most rows."""
    half = access.operand.view.nbytes * access.scale / 2
    is_across = access.pitch * access.slabs < half < access.high - access.low
    return access.slabs > 1 and access.pitch > 0 and not is_across


def layout_mismatch(graph: TaskGraph, task: Task, array: int, problem: str) -> WorkloadError:
    name = graph.arrays[array].name
    hint = f"if {name} fits in memory, schedule it with layout={{{name!r}: atlasasm.Replicated()}}"
    message = f"{task.name} cannot be streamed: {problem}"
    notes = _producer_notes(graph, task, array)
    return WorkloadError("LayoutMismatch", message, at=task.at, hint=hint, notes=notes)


def _producer_notes(graph: TaskGraph, task: Task, array: int) -> list[Note]:
    edges = (x for x in graph.edges if x.second is task and x.array == array and x.is_flow)
    return [producer_note(graph, x.first, x.first_operand) for x in edges][:1]


def slab_rates(
    graph: TaskGraph, tasks: Sequence[Task], rates: dict[int, Fraction], split: Collection[int]
) -> dict[Task, Fraction]:
    """The slabs of these tasks for each unit, as far as `rates` tells. It adds to `rates`."""
    accesses = [x for x in accesses_of(tasks) if x.array in split]
    found: dict[Task, Fraction] = {}
    while known := [x for x in accesses if x.array in rates or tasks[x.stage] in found]:
        accesses = [x for x in accesses if x not in known]
        for x in known:
            task, pitch = tasks[x.stage], Fraction(x.pitch, x.scale)
            if not follows(x):
                raise _across_the_cut(graph, task, x)
            if task not in found:
                found[task] = rates[x.array] / pitch
            if rates.setdefault(x.array, found[task] * pitch) != found[task] * pitch:
                name = graph.arrays[x.array].name
                problem = f"it passes through {name} at another pace than the rest of the stream"
                raise layout_mismatch(graph, task, x.array, problem)
    return found


def _across_the_cut(graph: TaskGraph, task: Task, access: Access) -> WorkloadError:
    name, verb = graph.arrays[access.array].name, "writes" if access.writes else "reads"
    problem = f"the rows of {name} that it {verb} do not advance with its blocks"
    if access.slabs == 1:
        problem = f"it {verb} {name} in a single block"
    elif (axis := _other_axis(task, access)) is not None:
        problem = f"it {verb} {name} along axis {axis}, but chunks are cut along axis 0"
    return layout_mismatch(graph, task, access.array, problem)


def _other_axis(task: Task, access: Access) -> int | None:
    operand = access.operand
    return None if operand.is_scalar else footprints_of(task).operands[operand.name].other_axis


def _unmerged(graph: TaskGraph, task: Task, array: int) -> WorkloadError:
    name = graph.arrays[array].name
    return WorkloadError(
        "UnmergedPartial",
        f"{task.name} cannot be streamed: it needs {name}, which is complete only after the last "
        "chunk",
        at=task.at,
        hint="compute that in a stream of its own, and pass it to a second one",
        notes=_producer_notes(graph, task, array),
    )


class _Partitioner:
    def __init__(self, graph: TaskGraph) -> None:
        self._graph, self._tasks, self._arrays = graph, graph.tasks, graph.arrays
        self._replicated = graph.replicated
        self._accesses: dict[int, list[Access]] = {}
        for x in accesses_of(graph.tasks):
            self._accesses.setdefault(x.array, []).append(x)
        self._earlier: dict[Task, set[Task]] = {x: set() for x in graph.tasks}
        self._later: dict[Task, set[Task]] = {x: set() for x in graph.tasks}
        for edge in graph.edges:
            self._earlier[edge.second].add(edge.first)
            self._later[edge.first].add(edge.second)
        self._streamed: set[Task] = set()
        self._leader = self._choose_leader()
        self._length = graph.arrays[self._leader].shape[0]

    def _by_size(self) -> list[int]:
        arrays = (x for x in self._accesses if self._arrays[x].shape and x not in self._replicated)
        return sorted(arrays, key=lambda x: (-self._arrays[x].nbytes, x))

    def _choose_leader(self) -> int:
        """The largest input that can be split, or else the largest array that can."""
        arrays = self._by_size()
        if not arrays:
            raise WorkloadError("LayoutMismatch", "the workload has no array that can be split")
        least = self._arrays[arrays[0]].nbytes / _LEADING_SHARE
        arrays = [x for x in arrays if self._arrays[x].nbytes >= least]
        arrays = [x for x in arrays if self._arrays[x].is_given] or arrays
        for array in arrays:
            if all(map(follows, self._accesses[array])):
                return array
        raise self._unsplittable(self._accesses[arrays[0]])

    def _unsplittable(self, accesses: Iterable[Access]) -> WorkloadError:
        access = next(x for x in accesses if not follows(x))
        return _across_the_cut(self._graph, self._tasks[access.stage], access)

    def _is_small(self, array: int) -> bool:
        nbytes, leading = self._arrays[array].nbytes, self._arrays[self._leader].nbytes
        return array in self._replicated or nbytes * SMALL_SHARE <= leading

    def _has_leaders_rows(self, array: int) -> bool:
        return self._arrays[array].shape[:1] == (self._length,)

    def _streamed_accesses(self, array: int) -> list[Access]:
        return [x for x in self._accesses.get(array, ()) if self._tasks[x.stage] in self._streamed]

    def _reached(self, steps: dict[Task, set[Task]]) -> set[Task]:
        return set(closure(self._streamed, steps)) - self._streamed

    def partition(self) -> Partition:
        self._grow(self._leader)
        users = self._graph.users
        for array in self._by_size():  # chains that share nothing with the leader's
            accesses = self._accesses[array]
            is_apart = (self._streamed | self._reached(self._earlier)).isdisjoint(users[array])
            if is_apart and self._arrays[array].is_given and not self._is_small(array):
                if all(map(follows, accesses)):
                    self._grow(array)
                elif self._arrays[array].nbytes >= self._arrays[self._leader].nbytes:
                    raise self._unsplittable(accesses)
        streamed = tuple(x for x in self._tasks if x in self._streamed)
        used = sorted({array for task in streamed for array in task.arrays})
        passing = [n for n, x in enumerate(self._arrays) if x.is_kept and n not in users]
        split = [x for x in (*used, *passing) if self._is_split(x)]
        self._check_between(streamed)
        for array in used:
            if array not in split:
                self._check_whole(array)
        needed = self._reached(self._earlier)
        before = tuple(x for x in self._tasks if x in needed)
        after = tuple(x for x in self._tasks if x not in needed and x not in self._streamed)
        return Partition(before, streamed, after, self._leader, self._rates(streamed, split))

    def _grow(self, array: int) -> None:
        """Stream the users of this array, and every task that must then be streamed too."""
        more = set(self._graph.users[array])
        while more:
            self._streamed |= more
            more = set()
            for number, accesses in self._accesses.items():
                is_followed = any(map(follows, self._streamed_accesses(number)))
                if is_followed and not self._is_small(number):
                    more.update(self._tasks[x.stage] for x in accesses)
            needed, late = self._reached(self._earlier), self._reached(self._later)
            for task in late:
                shared = self._shared_with_stream(task)
                may_follow = all(self._is_split(x.array) and follows(x) for x in shared)
                is_ready = shared and may_follow and self._earlier[task].isdisjoint(late)
                if is_ready and (task in needed or self._saves_memory(task, shared)):
                    more.add(task)
            more -= self._streamed

    def _saves_memory(self, task: Task, shared: list[Access]) -> bool:
        """Of a task that could also run at the end. Each chunk would hold one of its slabs."""
        slab_bytes = self._arrays[self._leader].nbytes / shared[0].slabs
        collected = sum(self._arrays[x].nbytes for x in {x.array for x in shared})
        writes = (x for x in accesses_of([task]) if x.writes)
        is_plain = task.arrays.isdisjoint(self._replicated) and all(map(follows, writes))
        return is_plain and task.is_direct and SLOTS * slab_bytes < collected

    def _shared_with_stream(self, task: Task) -> list[Access]:
        """Its accesses to the arrays that the streamed tasks write."""
        return [
            x
            for array in task.arrays
            if any(y.writes for y in self._streamed_accesses(array))
            for x in self._accesses[array]
            if self._tasks[x.stage] is task
        ]

    def _is_split(self, array: int) -> bool:
        has_rows = bool(self._arrays[array].shape and self._arrays[array].nbytes)
        return has_rows and all(map(follows, self._streamed_accesses(array)))

    def _check_between(self, streamed: Tasks) -> None:
        between = self._reached(self._earlier) & self._reached(self._later)
        for edge in self._graph.edges:
            if edge.first in between and edge.second in streamed:
                raise _unmerged(self._graph, edge.second, edge.array)

    def _check_whole(self, array: int) -> None:
        """It is a table, or is merged, or passes from chunk to chunk of one task."""
        users = (x for x in self._graph.users[array] if x in self._streamed)
        uses = [(task, x) for task in users for x in task.operands if x.view.array == array]
        accesses = self._streamed_accesses(array)
        if not self._arrays[array].nbytes or all(merge_of(task, x) for task, x in uses):
            return
        writers = [task for task, x in uses if is_written(task, x)]
        if writers and uses[0][0] is not uses[-1][0]:
            is_partial = self._is_small(array) or any(merge_of(task, x) for task, x in uses)
            if not accesses or (is_partial and writers[0] is not uses[-1][0]):
                waiting = (task for task, _ in uses if task in self._later[writers[0]])
                raise _unmerged(self._graph, next(waiting, uses[-1][0]), array)
            raise self._unsplittable(accesses)
        is_table = not self._has_leaders_rows(array) and all(map(self._is_anywhere, accesses))
        if accesses and not is_table and not self._is_small(array):
            raise self._unsplittable(accesses)

    def _is_anywhere(self, access: Access) -> bool:
        """As a table is used, and not backwards or by columns."""
        task, operand = self._tasks[access.stage], access.operand
        spans = () if operand.is_scalar else footprints_of(task).operands[operand.name][:2]
        return _other_axis(task, access) is None and not any(x and x.pitch for x in spans)

    def _rates(self, streamed: Tasks, split: list[int]) -> dict[int, Fraction]:
        rates: dict[int, Fraction] = {}
        for array in sorted(split, key=lambda x: (x != self._leader, -self._arrays[x].nbytes)):
            if array not in rates:
                _, dtype, (rows, *row), *_ = self._arrays[array]
                rates[array] = Fraction(rows, self._length) * math.prod(row) * dtype.itemsize
                slab_rates(self._graph, streamed, rates, split)
        return rates
