"""Gives a plan's arrays their memory. Temporaries whose lives do not overlap share a buffer."""

import itertools
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from atlasasm.runtime.arrays import ALIGNMENT
from atlasasm.workloads.graph import TaskGraph
from atlasasm.workloads.steps import Step


class MemoryPlan(NamedTuple):
    """An array that is given, kept or private to a step is in no buffer."""

    buffers: tuple[int, ...]  # their sizes, in whole cache lines
    buffer_of: Mapping[int, int]  # by the number of a temporary
    cleared: tuple[tuple[int, ...], ...]  # for each step: the arrays to fill with zeros before it

    @property
    def nbytes(self) -> int:
        return sum(self.buffers)

    @property
    def offsets(self) -> dict[int, int]:
        """Of each temporary, if the buffers lie one after another."""
        starts = [0, *itertools.accumulate(self.buffers)]
        return {array: starts[buffer] for array, buffer in self.buffer_of.items()}


def plan_memory(
    graph: TaskGraph, steps: Sequence[Step], ancestors: Sequence[Set[int]] | None = None
) -> MemoryPlan:
    """With `ancestors`, a step is only sure to follow those. Otherwise all run in order."""
    users: dict[int, set[int]] = {}
    for place, step in enumerate(steps):
        for number in sorted({x for task in step.tasks for x in task.arrays} - step.private):
            users.setdefault(number, set()).add(place)
    sizes: list[int] = []
    tenants: list[int] = []  # the latest array in each buffer
    buffer_of: dict[int, int] = {}
    cleared: list[list[int]] = [[] for _ in steps]

    def is_free(buffer: int, place: int) -> bool:
        used = users[tenants[buffer]]
        return max(used) < place if ancestors is None else used <= ancestors[place]

    for number, places in users.items():
        array, first = graph.arrays[number], min(places)
        if not array.is_given and number not in steps[first].initialised:
            cleared[first].append(number)
        if array.is_given or array.is_kept:
            continue
        size = array.nbytes + -array.nbytes % ALIGNMENT
        free = [x for x in range(len(sizes)) if is_free(x, first)]
        # The smallest that fits, or else the one that grows least.
        best = min(free, key=lambda x: (sizes[x] < size, abs(sizes[x] - size)), default=len(sizes))
        if best == len(sizes):
            sizes.append(size)
            tenants.append(number)
        sizes[best], tenants[best], buffer_of[number] = max(sizes[best], size), number, best
    return MemoryPlan(tuple(sizes), buffer_of, tuple(map(tuple, cleared)))
