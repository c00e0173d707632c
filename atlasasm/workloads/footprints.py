"""Which bytes of its operands each part of a task's launch may touch."""

import functools
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from atlasasm.isa.checked import CheckedKernel
from atlasasm.workloads.graph import Task


class Span(NamedTuple):
    """Slab `s` stays within the bytes from `pitch * s + low` up to `pitch * s + high` of a view.

    A pitch of 0 means that every slab may touch the same bytes.
    """

    pitch: int | Fraction
    low: int | Fraction
    high: int | Fraction

    def bytes_of(self, first: int, stop: int, size: int) -> range:
        """For the slabs from `first` up to `stop`, in a view of `size` bytes."""
        ends = self.pitch * first, self.pitch * (stop - 1)
        start, end = (min(ends) + self.low) // 1, -(-(max(ends) + self.high) // 1)
        return range(min(max(start, 0), size), min(max(end, 0), size))


class Footprint(NamedTuple):
    """Of one operand. An atomic both reads and writes."""

    reads: Span | None
    writes: Span | None
    # The lanes store to every byte, and read none that they have not stored.
    is_overwritten: bool = False
    # It is only updated by atomics of this operation, whose results are unused.
    merge: str | None = None
    # If its rows do not follow the slabs: the axis of the view that does, as in a transpose.
    other_axis: int | None = None


class TaskFootprints(NamedTuple):
    """A slab is the blocks with one coordinate along `axis`, the grid's slowest.

    So its blocks are consecutive. The spans hold for each access that is in bounds.
    """

    axis: int
    slabs: int
    operands: Mapping[str, Footprint]  # by their names in the signature
    may_fault: bool  # or loop forever, or wait for another block


@functools.lru_cache(maxsize=1024)
def footprints_of(task: Task) -> TaskFootprints:
    grid = task.binding.geometry.grid
    axis = max((axis for axis in range(3) if grid[axis] > 1), default=0)
    operands = {}
    for x in task.operands:
        whole = Span(0, 0, x.view.nbytes)
        operands[x.name] = Footprint(whole, whole if x.writes else None)
    return TaskFootprints(axis, grid[axis], operands, True)


def fixed_scalars(kernel: CheckedKernel) -> frozenset[str]:
    """The scalars that footprints may depend on. They are the same in each run of a graph."""
    signature = kernel.image.signature
    return frozenset(
        [*signature.sizes, *(x.name for x in signature.parameters if not x.type.is_float)]
    )
