"""Shares tiles among threads, and places each window in a thread's memory. It is plain data.

A run is some consecutive tiles, which one thread takes. Its first computes its halos again, as in
overlapped tiling. If tasks work in place, that is impossible. Then, as in split tiling, each run
leaves out what depends on the run before it, and these seams follow when all runs have ended.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from atlasasm.runtime.abi import CACHE_LINE
from atlasasm.workloads.grouping import may_fault
from atlasasm.workloads.tiling.accesses import Integers
from atlasasm.workloads.tiling.tiles import Tiling, conflicts, ends_before

# A run is this many times as long as its halos or its seam. The last ones are shorter, so that the
# threads end together.
_LONG_RUN, _SHORT_RUN = 128, 16
_RUNS_FOR_A_THREAD = 16  # if halos cost nothing
_ROOM = 3  # in halos: a window slides so far before its halo is moved back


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
    """In tile `t`, task `i` runs from the slab `firsts[i, t]` up to `stops[i, t]`.

    Any `seams` follow the tiles in these tables, each as a run of one tile.
    """

    tiling: Tiling
    is_first: NDArray[np.bool_]  # for each tile, whether it starts a run
    firsts: Integers
    stops: Integers
    seams: int = 0

    @property
    def count(self) -> int:
        return int(self.is_first.sum()) - self.seams

    @cached_property
    def windows(self) -> dict[int, SlidingWindow]:
        return {array: self._slide(array) for array in sorted(self.tiling.windowed)}

    def _slide(self, array: int) -> SlidingWindow:
        starts, ends = self.tiling.window(array)
        starts = np.where(self.is_first, self.tiling.window(array, is_first=True).starts, starts)
        fresh = np.where(self.is_first, starts, np.maximum(starts, np.roll(ends, 1)))
        lowest = starts - starts % CACHE_LINE
        # A run's first tile may need more than this, but the others keep to the same memory.
        room = np.median(ends - lowest) + _ROOM * np.median(fresh - starts)
        origins: list[int] = []
        for is_first, start, end in zip(self.is_first, lowest.tolist(), ends.tolist(), strict=True):
            origins.append(start if is_first or end - origins[-1] > room else origins[-1])
        return SlidingWindow(int((ends - origins).max()), np.array(origins), starts, fresh, ends)

    def cleared_ends(self, array: int) -> Integers | None:
        """If tiles can clear a whole array as they come to it: how far each does."""
        ends = self.tiling.window(array).ends
        starts = self.tiling.window(array, is_first=True).starts
        if self.seams or (self.is_first[1:] & (starts[1:] < ends[:-1])).any():
            return None
        return np.append(ends[:-1], self.tiling.graph.arrays[array].nbytes)


def share_tiles(tiling: Tiling, threads: int) -> Runs:
    """With no seams. So tiles that depend on each other make a single run."""
    is_first = np.arange(tiling.count) == 0
    if threads > 1 and not tiling.ordered_arrays:
        is_first[[*_run_starts(tiling, threads, halo_share(tiling))]] = True
    firsts = np.where(is_first, tiling.firsts, tiling.bounds[:, :-1])
    return Runs(tiling, is_first, firsts, tiling.bounds[:, 1:])


def best_runs(tiling: Tiling, threads: int) -> Runs:
    """For several threads if possible, even if that takes copies, or seams and whole arrays."""
    tiling = tiling.made_independent() if threads > 1 else tiling
    # A block that may fault may also wait for an earlier one, which a seam would put after it.
    if threads > 1 and tiling.ordered_arrays and not any(map(may_fault, tiling.tasks)):
        split = _split_tiles(dataclasses.replace(tiling, windowed=frozenset()), threads)
        if split.seams:
            return split
    return share_tiles(tiling, threads)


def halo_share(tiling: Tiling) -> float:
    """The work that starting a run repeats, as a share of all, if the tasks take equally long."""
    return _share(tiling, (tiling.bounds[:, :-1] - tiling.firsts).max(axis=1))


def seam_share(runs: Runs) -> float:
    """The same for the work of all seams."""
    return _share(runs.tiling, (runs.stops - runs.firsts)[:, runs.tiling.count :].sum(axis=1))


def _share(tiling: Tiling, slabs: Integers) -> float:
    return float((slabs / np.maximum(tiling.bounds[:, -1], 1)).mean())


def _run_starts(tiling: Tiling, threads: int, cost: float) -> Iterator[int]:
    """`cost` is that of starting a run, as a share of all the work."""
    halo, share = cost * tiling.count, -(-tiling.count // threads)
    longest = max(_LONG_RUN * halo, share / _RUNS_FOR_A_THREAD)
    shortest, tile = min(max(_SHORT_RUN * halo, 1), share), 0
    while tile < tiling.count:
        yield tile
        tile += round(max(min((tiling.count - tile) / (2 * threads), longest), shortest))


def _split_tiles(tiling: Tiling, threads: int) -> Runs:
    bounds = tiling.bounds
    free = bounds.copy()  # if a run starts at tile `t`, the first slabs that wait for no other run
    for earlier, later in sorted(conflicts(tiling.accesses), key=lambda pair: pair[1].stage):
        unaffected = later.slabs_below(ends_before([earlier], free))
        free[later.stage, 1:] = np.maximum(free[later.stage], unaffected)[1:]
    starts = [0]
    for tile in _run_starts(tiling, threads, _share(tiling, (free - bounds).max(axis=1)) / 4):
        is_after_seam = (free[:, starts[-1]] <= bounds[:, tile]).all()
        if tile and is_after_seam and (free[:, tile] < bounds[:, -1]).any():
            starts.append(tile)
    is_first = np.isin(np.arange(tiling.count), starts)
    lowest, cuts = free[:, starts][:, is_first.cumsum() - 1], starts[1:]
    firsts = np.hstack([np.maximum(bounds[:, :-1], lowest), bounds[:, cuts]])
    stops = np.hstack([np.maximum(bounds[:, 1:], lowest), free[:, cuts]])
    return Runs(tiling, np.append(is_first, np.ones(len(cuts), bool)), firsts, stops, len(cuts))
