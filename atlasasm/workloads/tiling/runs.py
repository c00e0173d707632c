"""Shares tiles among threads, and places each window in a thread's memory. It is plain data.

A run is some consecutive tiles, which one thread takes. Only its first computes halos again.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from atlasasm.runtime.abi import CACHE_LINE
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.tiling.accesses import Integers
from atlasasm.workloads.tiling.tiles import Tiling

# A run is this many times as long as the halos that it computes again. The last ones are shorter,
# so that the threads end together.
_LONG_RUN, _SHORT_RUN = 64, 8
_RUNS_FOR_A_THREAD = 16  # if halos cost nothing
_ROOM = 1  # XXX


class SlidingWindow(NamedTuple):
    """During tile `t`, the start of a buffer of `capacity` stands for the byte `origins[t]`.

    The tile uses the bytes from `starts[t]` up to `ends[t]`. Those before `fresh[t]` are its halo,
    which the tile before it has left, and which moves when the origin does.
    """

    capacity: int
    origins: Integers
    starts: Integers
    fresh: Integers
    ends: Integers


@dataclass(frozen=True, eq=False)
class Runs:
    tiling: Tiling
    is_first: NDArray[np.bool_]  # for each tile, whether it starts a run

    @property
    def count(self) -> int:
        return int(self.is_first.sum())

    @cached_property
    def firsts(self) -> Integers:
        """In tile `t`, task `i` runs from the slab `firsts[i, t]` up to `bounds[i, t + 1]`."""
        return np.where(self.is_first, self.tiling.firsts, self.tiling.bounds[:, :-1])

    @cached_property
    def windows(self) -> dict[int, SlidingWindow]:
        return {array: self._slide(array) for array in sorted(self.tiling.windowed)}

    def _slide(self, array: int) -> SlidingWindow:
        starts, ends = self.tiling.window(array)
        starts = np.where(self.is_first, self.tiling.window(array, is_first=True).starts, starts)
        fresh = np.where(self.is_first, starts, np.maximum(starts, np.roll(ends, 1)))
        lowest = starts - starts % CACHE_LINE
        capacity = int((ends - lowest).max()) + int(_ROOM * np.median(fresh - starts))
        origins: list[int] = []
        for is_first, start, end in zip(self.is_first, lowest.tolist(), ends.tolist(), strict=True):
            origins.append(start if is_first or end - origins[-1] > capacity else origins[-1])
        return SlidingWindow(capacity, np.array(origins, np.int64), starts, fresh, ends)

    def cleared_ends(self, array: int) -> Integers | None:
        """If tiles can clear a whole array as they come to it: how far each does."""
        ends = self.tiling.window(array).ends
        starts = self.tiling.window(array, is_first=True).starts
        if (self.is_first[1:] & (starts[1:] < ends[:-1])).any():
            return None
        return np.append(ends[:-1], self.tiling.graph.arrays[array].nbytes)


def halo_share(tiling: Tiling) -> float:
    """The work that starting a run repeats, as a share of all, if the tasks take equally long."""
    slabs = np.array([footprints_of(task).slabs or 1 for task in tiling.tasks])
    return float(((tiling.bounds[:, :-1] - tiling.firsts).max(axis=1) / slabs).mean())


def share_tiles(tiling: Tiling, threads: int) -> Runs:
    is_first = np.arange(tiling.count) == 0
    if threads > 1 and not tiling.ordered_arrays:
        halo, share = halo_share(tiling) * tiling.count, -(-tiling.count // threads)
        longest = max(_LONG_RUN * halo, share / _RUNS_FOR_A_THREAD)
        shortest, tile = min(max(_SHORT_RUN * halo, 1), share), 0
        while tile < tiling.count:
            is_first[tile] = True
            tile += round(max(min((tiling.count - tile) / (2 * threads), longest), shortest))
    return Runs(tiling, is_first)
