"""Taking the next chunk from all sources together, and seeing that they end together."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from atlasasm.runtime.arrays import DTYPES, Array, bits_of, zeros
from atlasasm.runtime.refusals import ArgumentError, counted
from atlasasm.stream.plan import Cut, Plan, padded
from atlasasm.stream.sources import Source


class Chunk(NamedTuple):
    origin: int
    length: int
    arrays: dict[str, Array]  # the rows of each cut buffer


def lay_out(cuts: tuple[Cut, ...], length: int, memory: Array | None = None) -> dict[str, Array]:
    """Arrays for a chunk of this length, each on a cache line of `memory`, or of new memory."""
    if memory is None:
        memory = zeros((sum(padded(cut.nbytes(length)) for cut in cuts),))
    arrays, start = {}, 0
    for cut in cuts:
        dtype = DTYPES[cut.buffer.type]
        arrays[cut.buffer.name] = np.ndarray(cut.shape(length), dtype, memory, start)
        start += padded(cut.nbytes(length))
    return arrays


class Reader:
    """It reads from `origin` up to `end`, or if that is None, until the sources end.

    An output that has no source starts as zeros. The sources of a part go on after its end.
    """

    def __init__(
        self,
        plan: Plan,
        sources: Mapping[str, Source],
        origin: int,
        end: int | None,
        *,
        is_part: bool = False,
    ) -> None:
        self._plan, self._sources, self._is_part = plan, sources, is_part
        self._origin, self._end, self._has_begun = origin, end, False
        leaders = (cut for cut in plan.inputs if cut.buffer.dimensions[0] == plan.size)
        self._leader = next(leaders) if end is None else None

    def next_chunk(self, room: dict[str, Array], most: int) -> Chunk | None:
        """`room` has arrays for a length of `most`. An empty input gives one empty chunk."""
        origin, leader = self._origin, self._leader
        if self._end is not None:
            length, leader = min(most, self._end - origin), None
        else:
            assert leader
            length = self._lead(leader, room[leader.buffer.name], most)
        if not length and self._has_begun:
            if not self._is_part:
                self._check_ends()
            return None
        arrays = {}
        for cut in self._plan.cuts:
            name = cut.buffer.name
            if name in room:
                arrays[name] = rows = room[name][: cut.rows(length)]
                if cut is not leader:
                    self._follow(cut, rows)
        self._origin, self._has_begun = origin + length, True
        return Chunk(origin, length, arrays)

    def _lead(self, cut: Cut, rows: Array, most: int) -> int:
        width = math.prod(cut.row) or 1
        length, rest = divmod(self._sources[cut.buffer.name].fill(rows), width)
        if rest:
            where = f"inside row {self._origin + length:,}, which needs {counted(width, 'element')}"
            raise ArgumentError(f"{cut.buffer.name} is cut short: it ends {where}")
        if length < most:
            self._end = self._origin + length
            self._plan.shapes(self._end)
        return length

    def _follow(self, cut: Cut, rows: Array) -> None:
        source = self._sources.get(cut.buffer.name)
        if source is None:
            bits_of(rows)[...] = 0
        elif (count := source.fill(rows)) < rows.size:
            had = counted(cut.rows(self._origin) + count // math.prod(cut.row), "row")
            raise self._misfit(cut, f"ends after {had}")

    def _check_ends(self) -> None:
        for cut in self._plan.cuts:
            source = self._sources.get(cut.buffer.name)
            if source and source.fill(zeros((1, *cut.row), DTYPES[cut.buffer.type])):
                raise self._misfit(cut, "goes on")

    def _misfit(self, cut: Cut, problem: str) -> ArgumentError:
        name, size, end = cut.buffer.name, self._plan.size, self._end
        if self._is_part:
            return ArgumentError(f"the file for {name} has been cut short: it {problem}")
        if end is None:
            assert self._leader
            reason = f"{self._leader.buffer.name} goes on"
        else:
            reason = f"it must have {counted(cut.rows(end), 'row')}, since {size} = {end}"
        return ArgumentError(f"{name} {problem}, but {reason}", declared=cut.buffer.location)
