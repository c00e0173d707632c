"""Reading a chunk from all the sources at once, and checking that they end together."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from atlasasm.runtime.arrays import DTYPES, Array, bits_of, zeros
from atlasasm.runtime.errors import ArgumentError, counted
from atlasasm.stream.plan import CutBuffer, StreamPlan
from atlasasm.stream.sources import PushbackSource, RowSource


class Chunk(NamedTuple):
    origin: int
    length: int
    total: int  # the streamed size, or as much of it as has been read so far
    may_go_on: bool  # whether the input may be longer than `total`
    arrays: dict[str, Array]  # the window on each cut buffer

    def final_rows(self, cut: CutBuffer) -> Array:
        """The rows of the window that no later chunk changes, or supplies."""
        rows, start = self.arrays[cut.buffer.name], cut.start(self.origin)
        if cut.is_recomputed:
            return rows[cut.rows(self.origin) - start : cut.rows(self.origin + self.length) - start]
        return rows[: self._passed(cut)] if cut.halo else rows

    def overlap(self, cut: CutBuffer) -> Array:
        """A copy of the rows that the next window also holds."""
        return self.arrays[cut.buffer.name][self._passed(cut) :].copy()

    def _passed(self, cut: CutBuffer) -> int:
        """How many rows of the window no later window holds."""
        end = self.origin + self.length
        if end == self.total:
            return len(self.arrays[cut.buffer.name])
        return cut.start(end) - cut.start(self.origin)


def allocate_windows(
    cuts: tuple[CutBuffer, ...], length: int, memory: Array | None = None
) -> dict[str, Array]:
    """An array for each window of a chunk, aligned in `memory` or in new memory."""
    if memory is None:
        memory = zeros((sum(cut.window_bytes(length) for cut in cuts),))
    arrays, start = {}, 0
    for cut in cuts:
        shape, dtype = (cut.rows(length) + cut.halo, *cut.row), DTYPES[cut.buffer.type]
        arrays[cut.buffer.name] = np.ndarray(shape, dtype, memory, start)
        start += cut.window_bytes(length)
    return arrays


class ChunkReader:
    """Reads the whole stream, or one `part` of it, whose sources begin at its first window.

    If the streamed size is unknown, one input is the leader: it is read first, and its end sets the
    size. An output without a source is initialised as in a whole run.
    """

    def __init__(
        self,
        plan: StreamPlan,
        sources: Mapping[str, RowSource],
        part: range | None = None,
        *,
        may_go_on: bool = False,
    ) -> None:
        self._plan, self._sources, self._part = plan, dict(sources), part
        self._origin, self._total = 0 if part is None else part.start, plan.total
        self._has_begun, self._may_go_on = False, may_go_on
        self._overlaps: dict[str, Array] = {}  # the rows that the next windows begin with
        self._leader = None
        if plan.total is None:
            self._leader = next(x for x in plan.inputs if x.buffer.dimensions[0] == plan.size)
            name = self._leader.buffer.name
            self._sources[name] = self._leader_source = PushbackSource(sources[name])

    def next_chunk(self, slot: dict[str, Array], max_length: int) -> Chunk | None:
        """Fill `slot`, or return None at the end. An empty input gives one empty chunk."""
        origin, total, leader = self._origin, self._total, None
        for name, rows in self._overlaps.items():
            slot[name][: len(rows)] = rows
        if total is None:
            leader = self._leader
            total = self._read_leader(slot, origin + max_length)
        end = min(origin + max_length, total if self._part is None else self._part.stop)
        if end == origin and self._has_begun:
            if self._part is None:
                self._check_ends()
            return None
        may_go_on = self._total is None or self._may_go_on
        chunk = Chunk(origin, end - origin, total, may_go_on, {})
        for cut in self._plan.cuts:
            name = cut.buffer.name
            if name in slot:
                start = cut.start(origin)
                rows, count = slot[name], cut.stop(end, total) - start
                chunk.arrays[name] = rows = rows if count == len(rows) else rows[:count]
                if cut is not leader:
                    kept = len(self._overlaps.get(name, ()))
                    self._read_follower(cut, rows[kept:] if kept else rows, start + kept)
                if cut.halo:
                    self._overlaps[name] = chunk.overlap(cut)
        self._origin, self._has_begun = end, True
        return chunk

    def _read_leader(self, slot: dict[str, Array], end: int) -> int:
        """Fill the leader's window and look ahead. Returns how many rows it is known to have."""
        cut, plan = self._leader, self._plan
        assert cut
        start, kept = cut.start(self._origin), len(self._overlaps.get(cut.buffer.name, ()))
        fresh = slot[cut.buffer.name][kept : end + cut.after - start]
        seen = self._fill_from_leader(cut, fresh, start + kept)
        if seen == end + cut.after and plan.lookahead > cut.after:
            ahead = zeros((plan.lookahead - cut.after, *cut.row), fresh.dtype)
            seen = self._fill_from_leader(cut, ahead, seen)
            self._leader_source.push_back(ahead[: seen - end - cut.after])
        if seen < end + plan.lookahead:
            self._total = seen
            plan.check_total(seen)
        plan.check_max_size(seen)
        return seen

    def _fill_from_leader(self, cut: CutBuffer, rows: Array, first: int) -> int:
        """Fill `rows`, which start at row `first`. Returns the number of the first unread row."""
        width = math.prod(cut.row) or 1
        count, rest = divmod(self._leader_source.fill(rows), width)
        if rest:
            where = f"inside row {first + count:,}, which needs {counted(width, 'element')}"
            raise ArgumentError(f"{cut.buffer.name} is cut short: it ends {where}")
        return first + count

    def _read_follower(self, cut: CutBuffer, rows: Array, first: int) -> None:
        source = self._sources.get(cut.buffer.name)
        if source is None:
            bits_of(rows)[...] = cut.initial_bits
        elif (count := source.fill(rows)) < rows.size:
            had = counted(first + count // math.prod(cut.row), "row")
            raise self._length_error(cut, f"ends after {had}")

    def _check_ends(self) -> None:
        for cut in self._plan.cuts:
            source = self._sources.get(cut.buffer.name)
            if source and source.fill(zeros((1, *cut.row), DTYPES[cut.buffer.type])):
                raise self._length_error(cut, "goes on")

    def _length_error(self, cut: CutBuffer, problem: str) -> ArgumentError:
        name, size, total = cut.buffer.name, self._plan.size, self._total
        if self._part is not None:
            return ArgumentError(f"the file for {name} has been cut short: it {problem}")
        if total is None:
            assert self._leader
            reason = f"{self._leader.buffer.name} goes on"
        else:
            reason = f"it must have {counted(cut.rows(total), 'row')}, since {size} = {total}"
        return ArgumentError(f"{name} {problem}, but {reason}", declared=cut.buffer.location)
