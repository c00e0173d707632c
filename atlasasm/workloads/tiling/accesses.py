"""Footprints as bytes of whole arrays, for many slabs at once."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from atlasasm.workloads.footprints import Span, footprints_of
from atlasasm.workloads.graph import Operand, Task

Integers = NDArray[np.int64]
_MOST_SCALED = 1 << 61  # a sum of three such still fits


class Access(NamedTuple):
    """The reads or the writes of one operand. Later slabs never touch earlier bytes.

    `pitch`, `low` and `high` are those of its `Span`, times `scale`, which makes them whole.
    """

    stage: int  # its task's place in the group
    operand: Operand
    writes: bool
    slabs: int
    pitch: int
    low: int
    high: int
    scale: int
    hull: range  # the bytes of all slabs

    @property
    def array(self) -> int:
        return self.operand.view.array

    def start(self, first: Integers | int) -> Integers:
        """The lowest byte of the slabs from `first` on."""
        return self._in_array((self.pitch * first + self.low) // self.scale)

    def end(self, stop: Integers | int) -> Integers:
        """One past the highest byte of the slabs before `stop`."""
        return self._in_array(-((self.pitch * (1 - stop) - self.high) // self.scale))

    def slabs_below(self, end: Integers) -> Integers:
        """How many slabs may touch a byte below `end`."""
        count: Integers | int = self.slabs
        if self.pitch:
            count = -((self.low - self._scaled_offset(end)) // self.pitch)
        return np.where(end > self.hull.start, self._clipped(count), 0)

    def first_from(self, start: Integers) -> Integers:
        """The first slab that may touch the byte `start`, or a higher one."""
        first: Integers | int = 0
        if self.pitch:
            first = (self._scaled_offset(start) - self.high) // self.pitch + 1
        return np.where(start < self.hull.stop, self._clipped(first), self.slabs)

    def conflicts_with(self, other: "Access") -> bool:
        if self.array != other.array or not (self.writes or other.writes):
            return False
        return max(self.hull.start, other.hull.start) < min(self.hull.stop, other.hull.stop)

    def keeps_apart(self, other: "Access") -> bool:
        """Whether each byte that both accesses of one task may touch belongs to a single slab."""
        if self.operand.view.offset != other.operand.view.offset:
            return False
        same_pace = (self.pitch, self.scale) == (other.pitch, other.scale)
        return same_pace and max(self.high - other.low, other.high - self.low) <= self.pitch

    def _scaled_offset(self, place: Integers) -> Integers:
        view = self.operand.view
        return np.minimum(np.maximum(place - view.offset, 0), view.nbytes) * self.scale

    def _clipped(self, slab: Integers | int) -> Integers:
        return np.minimum(np.maximum(slab, np.int64(0)), self.slabs)

    def _in_array(self, place: Integers | int) -> Integers:
        view = self.operand.view
        return np.minimum(np.maximum(place, 0), view.nbytes) + np.int64(view.offset)


def accesses_of(tasks: Sequence[Task]) -> Iterator[Access]:
    for stage, task in enumerate(tasks):
        footprints = footprints_of(task)
        for operand in task.operands:
            size = operand.view.nbytes
            spans = (
                (Span(0, 0, size), None)
                if operand.is_scalar
                else footprints.operands[operand.name][:2]
            )
            for writes, span in zip((False, True), spans, strict=True):
                if span is None or not size or not footprints.slabs:
                    continue
                hull = span.bytes_of(0, footprints.slabs, size)
                scaled = _scaled(span, footprints.slabs, size) or (0, hull.start, hull.stop, 1)
                hull = range(operand.view.offset + hull.start, operand.view.offset + hull.stop)
                yield Access(stage, operand, writes, footprints.slabs, *scaled, hull)


def _scaled(span: Span, slabs: int, size: int) -> tuple[int, int, int, int] | None:
    """An `Access`'s pitch, low, high and scale. It is a little wider if they would overflow."""
    pitch, low, high = map(Fraction, span)
    largest = max(size, *map(math.ceil, (pitch * slabs, abs(low), abs(high))))
    if pitch < 0 or largest > _MOST_SCALED:
        return None
    scale = math.lcm(pitch.denominator, low.denominator, high.denominator)
    scale = min(scale, _MOST_SCALED // largest)
    whole, lost = divmod(pitch * scale, 1)
    return whole, math.floor(low * scale), math.ceil(high * scale + lost * slabs), scale
