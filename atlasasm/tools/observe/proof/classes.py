"""Classes of blocks: boxes of the grid whose blocks all do what the first of them does."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from atlasasm.engines.vector.values import Array
from atlasasm.runtime.launch import Triple

UNLIMITED = np.uint64((1 << 64) - 1)

# Some lanes of the batch, by their ids.
LaneIds = Array | slice


class NoProofError(Exception):
    """Every block must be checked. The text says why."""


class BlockClass(NamedTuple):
    """Its block at `corner` is the lowest, and **represents** the others."""

    corner: Triple
    counts: Triple

    @property
    def size(self) -> int:
        return math.prod(self.counts)

    def first_block(self, grid: Triple) -> int:
        x, y, z = self.corner
        return x + grid[0] * (y + grid[1] * z)

    def split(self, counts: Triple) -> Iterator["BlockClass"]:
        """The smaller box at the same corner, and boxes for the rest."""
        yield BlockClass(self.corner, counts)
        for axis in range(3):
            if rest := self.counts[axis] - counts[axis]:
                x, y, z = (at + counts[i] * (i == axis) for i, at in enumerate(self.corner))
                sides: list[int] = [*counts[:axis], rest, *self.counts[axis + 1 :]]
                yield BlockClass((x, y, z), (sides[0], sides[1], sides[2]))


def first_guess(grid: Triple) -> list[BlockClass]:
    """The interior, and each face, edge and corner of the grid."""
    cuts = (itertools.pairwise(sorted({0, 1, side - 1, side})) for side in grid)
    return [
        BlockClass((x[0], y[0], z[0]), (x[1] - x[0], y[1] - y[0], z[1] - z[0]))
        for x, y, z in itertools.product(*cuts)
    ]


class Constraints:
    """Linear inequalities that a block must meet to be in its representative's class.

    Each bounds `strides · (block - representative)`, so the representative always meets it.
    """

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._room: dict[Triple, tuple[Array, Array]] = {}  # below and above 0, by lane id

    def add(self, strides: Triple, ids: LaneIds, below: Array, above: Array) -> None:
        if not any(strides):
            return
        if strides not in self._room:
            self._room[strides] = np.full(self._lanes, UNLIMITED), np.full(self._lanes, UNLIMITED)
        for table, room in zip(self._room[strides], (below, above), strict=True):
            table[ids] = np.minimum(table[ids], room)

    def refine(self, classes: Sequence[BlockClass]) -> list[BlockClass]:
        """The same classes if all their blocks meet the constraints, or else smaller ones."""
        counts = [x.counts for x in classes]
        # Those along one axis come first, since they can be met in only one way.
        for strides in sorted(self._room, key=lambda x: -x.count(0)):
            rooms = (x.reshape(len(classes), -1).min(axis=1).tolist() for x in self._room[strides])
            counts = [_shrunk(strides, *each) for each in zip(counts, *rooms, strict=True)]
        return [part for x, kept in zip(classes, counts, strict=True) for part in x.split(kept)]


def _shrunk(strides: Triple, counts: Triple, below: int, above: int) -> Triple:
    sides = list(counts)
    for sign, room in ((-1, below), (1, above)):
        steps = [max(sign * stride, 0) for stride in strides]
        for axis in (2, 1, 0):
            excess = sum(step * (side - 1) for step, side in zip(steps, sides, strict=True)) - room
            if excess > 0 and steps[axis]:
                sides[axis] = max(sides[axis] + -excess // steps[axis], 1)
    return sides[0], sides[1], sides[2]
