"""Sets of lanes, and the integers that are affine in their coordinates."""

from collections.abc import Sequence
from typing import NamedTuple

from atlasasm.isa.types import Type
from atlasasm.runtime.indexing import AffineIndex
from atlasasm.runtime.launch import Geometry

# The least and the greatest `%global` coordinate of some lanes, on each axis. None has no lanes.
Box = tuple[tuple[int, int], ...]


class LaneIndex(NamedTuple):
    """`base + steps · %global`, which is the same for any shape of block."""

    base: int
    steps: tuple[int, ...]


def box_of(extent: Sequence[int]) -> Box:
    return tuple((0, count - 1) for count in extent)


def hull(a: Box | None, b: Box | None) -> Box | None:
    if a is None or b is None:
        return a or b
    return tuple((min(x[0], y[0]), max(x[1], y[1])) for x, y in zip(a, b, strict=True))


def common(a: Box | None, b: Box | None) -> Box | None:
    if a is None or b is None:
        return None
    box = tuple((max(x[0], y[0]), min(x[1], y[1])) for x, y in zip(a, b, strict=True))
    return box if all(low <= high for low, high in box) else None


def is_constant(form: AffineIndex) -> bool:
    return not any(form.steps)


def wrapped(form: AffineIndex, type_: Type) -> AffineIndex:
    """The form with the smallest terms that has the same low bits."""
    half, mask = type_.sign_bit, type_.mask
    base, *steps = ((term + half & mask) - half for term in (form.base, *form.steps))
    return AffineIndex(base, tuple(steps))


class Lanes(NamedTuple):
    """The lanes of a launch that lie in a box."""

    geometry: Geometry
    box: Box

    def _step(self, form: AffineIndex, axis: int) -> int | None:
        """Along `%global`, unless the form tells a lane's place in its block from the block's."""
        in_block, in_grid, size = form.steps[axis], form.steps[3 + axis], self.geometry.block[axis]
        if size == 1:
            return in_grid
        return in_block if self.geometry.grid[axis] == 1 or in_grid == in_block * size else None

    def lane_index(self, form: AffineIndex | None) -> LaneIndex | None:
        if form is None:
            return None
        steps = [step for axis in range(3) if (step := self._step(form, axis)) is not None]
        return LaneIndex(form.base, tuple(steps)) if len(steps) == 3 else None

    def bounds(self, form: AffineIndex) -> tuple[int, int]:
        ends = []
        for axis, (first, last) in enumerate(self.box):
            if (step := self._step(form, axis)) is None:
                size, step = self.geometry.block[axis], form.steps[3 + axis]
                ends.append((0, form.steps[axis] * (size - 1)))
                first, last = first // size, last // size
            ends.append((step * first, step * last))
        return form.base + sum(map(min, ends)), form.base + sum(map(max, ends))

    def exact(self, form: AffineIndex | None, type_: Type) -> AffineIndex | None:
        """The value that the form's low bits have in this type, unless it wraps between lanes."""
        if form is None:
            return None
        low, high = self.bounds(form)
        excess = low - type_.lowest >> type_.bits << type_.bits
        return form.plus(AffineIndex(-excess)) if high - excess <= type_.highest else None

    def at_most(self, a: AffineIndex, b: AffineIndex, margin: int = 0) -> Box | None:
        """A box around the lanes in which `a + margin <= b`."""
        difference = a.plus(b.times(-1))
        slack = -self.bounds(difference)[0] - margin
        if slack < 0:
            return None
        box = []
        for axis, (first, last) in enumerate(self.box):
            step = self._step(difference, axis) or 0
            reach = min(last - first, slack // abs(step)) if step else last - first
            box.append((first, first + reach) if step > 0 else (last - reach, last))
        return tuple(box)
