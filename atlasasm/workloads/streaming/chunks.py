"""Which slabs of each task a chunk runs, and how wide its windows must be for that.

A chunk owns a share of each split array's rows and of each task's slabs. It also computes again the
slabs beside those that its later tasks need, so that no chunk depends on another.
"""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from atlasasm.stream.plan import CutBuffer
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.graph import Task, TaskGraph
from atlasasm.workloads.streaming.partition import slab_rates
from atlasasm.workloads.tiling.accesses import Access, Integers, accesses_of
from atlasasm.workloads.windows import row_bytes

_CHUNKS_AT_ONCE = 1 << 14


class Ranges(NamedTuple):
    """One for each of some chunks. It is empty unless it starts before it stops."""

    starts: Integers
    stops: Integers

    def hull(self, other: "Ranges") -> "Ranges":
        is_empty, adds_none = self.starts >= self.stops, other.starts >= other.stops
        wide = np.minimum(self.starts, other.starts), np.maximum(self.stops, other.stops)
        both = zip(self, other, wide, strict=True)
        return Ranges(*(np.where(adds_none, a, np.where(is_empty, b, c)) for a, b, c in both))

    def at(self, chunk: int) -> range:
        return range(int(self.starts[chunk]), int(self.stops[chunk]))


class Slabs(NamedTuple):
    """Of one task. `run` includes `own`."""

    own: Ranges
    run: Ranges


def _share(edges: Integers, rate: Fraction, count: int, total: int) -> Ranges:
    """Of `count` things, for the chunks between these edges. The last takes all that are left."""
    exact = np.minimum(-(-edges.astype(object) * rate.numerator // rate.denominator), count)
    firsts = np.where(edges >= total, count, exact.astype(np.int64))
    return Ranges(firsts[:-1], firsts[1:])


def _touched(access: Access, slabs: Ranges) -> Ranges:
    ends = np.where(slabs.starts < slabs.stops, access.end(slabs.stops), 0)
    return Ranges(access.start(slabs.starts), ends)


class ChunkCutter:
    """`cuts` has each split array, and `outputs` are those whose rows a chunk must finish."""

    def __init__(
        self,
        graph: TaskGraph,
        tasks: Sequence[Task],
        cuts: Mapping[int, CutBuffer],
        outputs: frozenset[int],
        total: int,
    ) -> None:
        self.tasks, self._cuts, self._outputs, self._total = tuple(tasks), cuts, outputs, total
        rates = {n: Fraction(x.factor * x.row_bytes, x.divisor) for n, x in cuts.items()}
        found = slab_rates(graph, tasks, rates, cuts.keys())
        self._counts = [footprints_of(x).slabs for x in tasks]
        counted = zip(tasks, self._counts, strict=True)
        self.rates = [found.get(task, Fraction(count, total)) for task, count in counted]
        self._accesses: list[list[Access]] = [[] for _ in tasks]
        for x in accesses_of(tasks):
            if x.array in cuts:
                self._accesses[x.stage].append(x)

    def edges(self, origin: int, length: int) -> Integers:
        """Of many chunks from `origin` on, but not so many that memory grows with the input."""
        stop = min(origin + length * _CHUNKS_AT_ONCE, self._total)
        return np.append(np.arange(origin, stop, length, dtype=np.int64), stop)

    def slabs(self, edges: Integers) -> list[Slabs]:
        """For each task, in the chunks between these edges."""
        nothing = Ranges(edges[1:], edges[1:])
        needed = {
            x: self._own_bytes(x, edges) if x in self._outputs else nothing for x in self._cuts
        }
        found = []
        for stage in reversed(range(len(self.tasks))):
            run = own = _share(edges, self.rates[stage], self._counts[stage], self._total)
            for x in self._accesses[stage]:
                if x.writes:
                    starts, stops = needed[x.array]
                    last = np.where(starts < stops, x.slabs_below(stops), 0)
                    run = run.hull(Ranges(x.first_from(starts), last))
            for x in self._accesses[stage]:
                if not x.writes:
                    needed[x.array] = needed[x.array].hull(_touched(x, run))
            found.append(Slabs(own, run))
        return found[::-1]

    def measure(self, length: int) -> tuple[dict[int, tuple[int, int]], set[Task]]:
        """For chunks of this length: each array's halos in rows, and the tasks that recompute."""
        halos, recomputing = dict.fromkeys(self._cuts, (0, 0)), set()
        for origin in range(0, self._total, length * _CHUNKS_AT_ONCE):
            edges = self.edges(origin, length)
            for stage, (own, run) in enumerate(self.slabs(edges)):
                if (run.stops - run.starts > own.stops - own.starts).any():
                    recomputing.add(self.tasks[stage])
                for array, (starts, stops) in self._windows(stage, run):
                    rows, row = self._own_bytes(array, edges), self._cuts[array].row_bytes
                    beyond = np.array([rows.starts - starts, stops - rows.stops]) * (starts < stops)
                    before, after = np.maximum(-(-beyond.max(axis=1) // row), halos[array]).tolist()
                    halos[array] = before, after
        return halos, recomputing

    def _windows(self, stage: int, slabs: Ranges) -> Iterator[tuple[int, Ranges]]:
        """As `WindowedTask.bytes_of`."""
        for x in self._accesses[stage]:
            (starts, stops), view = _touched(x, slabs), x.operand.view
            unit, is_empty = row_bytes(self.tasks[stage], x.operand.name), starts >= stops
            stops = np.minimum(stops + (view.offset - stops) % unit, view.offset + view.nbytes)
            starts = starts - (starts - view.offset) % unit
            yield x.array, Ranges(starts, np.where(is_empty, 0, stops))

    def _own_bytes(self, array: int, edges: Integers) -> Ranges:
        cut, total = self._cuts[array], self._total
        starts, stops = _share(edges, Fraction(cut.factor, cut.divisor), cut.rows(total), total)
        return Ranges(starts * cut.row_bytes, stops * cut.row_bytes)
