"""Shadow memory: for each byte, enough past accesses to find any race with a later one.

Two stamps are enough for each kind of access. One is the latest. The other is from another block if
there has been such an access, since any later access is then unordered with one of the two.
Otherwise it is from another lane in the latest epoch.

With `bar.warp` or a release, no fixed number is enough. `ClockedShadowTable` keeps four.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.events import POOLS, Area
from atlasasm.engines.vector.values import Array
from atlasasm.runtime.launch import Launch
from atlasasm.tools.observe.check.happens_before import HappensBefore
from atlasasm.tools.observe.check.ordering import WRITES
from atlasasm.tools.observe.check.stamps import Stamps

_WIDEST_GRANULE = 8
_CHUNK = 1 << 18


class TouchedGranules(NamedTuple):
    """The granules that some accesses touch, each with the index of its access."""

    granules: Array
    indices: Array | None  # None if each access touches one granule

    def spread(self, values: Array) -> Array:
        """Turn one value for each access into one for each granule."""
        return values if self.indices is None else values[self.indices]


def touched_granules(offsets: Array, size: int, shift: int) -> TouchedGranules:
    if size <= 1 << shift and not np.bitwise_or.reduce(offsets) & size - 1:
        return TouchedGranules(offsets >> shift, None)
    first, last = offsets >> shift, (offsets + (size - 1)) >> shift
    count = int((last - first).max()) + 1
    if count == 1:
        return TouchedGranules(first, None)
    granules = np.minimum(first[:, None] + np.arange(count), last[:, None])
    return TouchedGranules(granules.reshape(-1), np.arange(len(offsets)).repeat(count))


class ShadowTable:
    """The stamps of one kind of access, for each granule of `2 ** shift` bytes.

    A granule has always been accessed whole. A narrower access splits all the granules.
    """

    def __init__(self, stamps: Stamps, size: int) -> None:
        self._stamps = stamps
        self._size = size
        self.shift = _WIDEST_GRANULE.bit_length() - 1
        self.latest = np.zeros(-(-size >> self.shift), stamps.dtype)
        self._others: list[Array] = []  # made when they are first needed

    @property
    def arrays(self) -> list[Array]:
        return [self.latest, *self._others]

    def grow(self, size: int) -> None:
        self._size = size
        self._remake(lambda old: np.pad(old, (0, -(-size >> self.shift) - len(old))))

    def record(
        self, offsets: Array, size: int, stamps: Array
    ) -> tuple[TouchedGranules, Array] | None:
        """Record a step's accesses. If some overlap, return the stamp left in each granule."""
        lowest_bit = (alignment := int(np.bitwise_or.reduce(offsets)) | size) & -alignment
        if (finer := self.shift - lowest_bit.bit_length() + 1) > 0:
            self.shift -= finer
            count = -(-self._size >> self.shift)
            self._remake(lambda old: _refined(old, 1 << finer, count))
        touched = touched_granules(offsets, size, self.shift)
        granules, stamps = touched.granules, touched.spread(stamps)
        previous = self.latest[granules]
        self.latest[granules] = stamps
        winners = self.latest[granules]
        overlaps = not np.array_equal(winners, stamps)
        self._keep_others(granules, winners, [previous, stamps] if overlaps else [previous])
        return (touched, winners) if overlaps else None

    def _keep_others(self, granules: Array, winners: Array, candidates: list[Array]) -> None:
        """Update the other stamps from the stamps that the `winners` have replaced in `latest`."""
        unordered = []
        for stamps in candidates:
            indices = self._stamps.are_unordered(stamps, winners).nonzero()[0]
            if len(indices):
                unordered.append((granules[indices], stamps[indices], winners[indices]))
        if unordered and not self._others:
            self._others = [np.zeros(len(self.latest), self.latest.dtype)]
        for granules, stamps, winners in unordered:
            (other,) = self._others
            is_needed = ~self._stamps.are_foreign(other[granules], winners)
            for chosen in (is_needed, is_needed & self._stamps.are_foreign(stamps, winners)):
                other[granules[chosen]] = stamps[chosen]

    def ranges(self, starts: Array, sizes: Array) -> Iterator[TouchedGranules]:
        """The granules of byte ranges of any length, in chunks of bounded size."""
        first = starts >> self.shift
        stops = np.minimum(-(-(starts + sizes) >> self.shift), len(self.latest))
        ends = np.maximum(stops - first, 0).cumsum()
        for low in range(0, int(ends[-1]), _CHUNK):
            positions = np.arange(low, min(low + _CHUNK, int(ends[-1])))
            indices = ends.searchsorted(positions, "right")
            yield TouchedGranules(stops[indices] - (ends[indices] - positions), indices)

    def _remake(self, change: Callable[[Array], Array]) -> None:
        self.latest = change(self.latest)
        self._others = [*map(change, self._others)]


class SharedShadowTable(ShadowTable):
    """Of shared memory, where no stamp can be from another block."""

    def _keep_others(self, granules: Array, winners: Array, candidates: list[Array]) -> None:
        for stamps in candidates:
            indices = self._stamps.are_unordered(stamps, winners).nonzero()[0]
            if len(indices):
                self._others = self._others or [np.zeros(len(self.latest), self.latest.dtype)]
                self._others[0][granules[indices]] = stamps[indices]


class ClockedShadowTable(ShadowTable):
    """Of the accesses that are unordered with the latest, it keeps three.

    They come from the farthest lane, from the nearest, and from the nearest in another block. So
    whichever aligned group of lanes or blocks synchronises, one that it leaves out is remembered.
    """

    def __init__(self, stamps: Stamps, size: int, order: HappensBefore) -> None:
        super().__init__(stamps, size)
        self._order = order

    def _keep_others(self, granules: Array, winners: Array, candidates: list[Array]) -> None:
        is_new_run = np.append(True, granules[1:] != granules[:-1])
        once = granules[is_new_run], winners[is_new_run]
        older = [candidates[0][is_new_run], *(other[once[0]] for other in self._others)]
        parts = [(*once, x) for x in older] + [(granules, winners, x) for x in candidates[1:]]
        for index, part in enumerate(parts):
            is_unordered = self._order.are_unordered(part[2], part[1])
            parts[index] = part[0][is_unordered], part[1][is_unordered], part[2][is_unordered]
        granules, winners, stamps = map(np.concatenate, zip(*parts, strict=True))
        if len(stamps) and not self._others:
            self._others = [np.zeros(len(self.latest), self.latest.dtype) for _ in range(3)]
        far = self._stamps.distances(stamps, winners)
        merits = far, ~far, ~far * self._stamps.are_foreign(stamps, winners)
        for other, merit in zip(self._others, merits, strict=False):
            other[once[0]] = 0
            np.maximum.at(other, granules, merit)
            is_best = (other[granules] == merit) & (merit != 0)
            other[granules[is_best]] = stamps[is_best]


def _refined(old: Array, factor: int, count: int) -> Array:
    """Split each granule. An untouched table stays as lazily mapped zero pages."""
    return old.repeat(factor)[:count] if old.any() else np.zeros(count, old.dtype)


class ShadowRegion:
    """The shadow of one range of memory, with a table for each kind of access seen so far."""

    def __init__(self, new_table: Callable[[int], ShadowTable], size: int) -> None:
        self._new_table = new_table
        self.size = size
        self.tables: dict[str, ShadowTable] = {}

    def table(self, kind: str) -> ShadowTable:
        if kind not in self.tables:
            self.tables[kind] = self._new_table(self.size)
        return self.tables[kind]

    def grow_to(self, size: int) -> None:
        if size > self.size:
            self.size = max(size, self.size + self.size // 2)
            for table in self.tables.values():
                table.grow(self.size)

    def unwritten(self, offsets: Array, size: int) -> Array:
        """For each item, whether it has a byte that no store or atomic has written."""
        tables = [self.tables[kind] for kind in WRITES if kind in self.tables]
        if not tables:
            return np.ones(len(offsets), np.bool_)
        shift = min(table.shift for table in tables)
        granules = touched_granules(offsets, size, shift).granules
        untouched = [table.latest[granules >> table.shift - shift] == 0 for table in tables]
        if len(tables) == 1 and len(granules) == len(offsets):
            return np.asarray(untouched[0])
        return np.asarray(np.logical_and.reduce(untouched).reshape(len(offsets), -1).any(axis=1))


class RegionOffset(NamedTuple):
    """Where an area starts within its region."""

    region: ShadowRegion
    start: int


class ShadowMemory:
    """The regions of a launch. Overlapping buffers share one, and read-only ones have none."""

    def __init__(self, stamps: Stamps, launch: Launch, order: HappensBefore | None = None) -> None:
        self._stamps, self.order = stamps, order
        self._regions = {POOLS: RegionOffset(ShadowRegion(self._new_table, 0), 0)}
        for group in _overlapping(launch):
            if any(launch.memory.buffers[handle].writable for _, _, handle in group):
                base = group[0][0]
                region = ShadowRegion(self._new_table, max(end for _, end, _ in group) - base)
                for start, _, handle in group:
                    self._regions[Area("buffer", handle)] = RegionOffset(region, start - base)

    def of(self, area: Area, batch: Batch | None = None) -> RegionOffset | None:
        if batch and area.kind == "shared" and area not in self._regions:
            size = batch.shared[str(area.key)].size
            new_table = partial(self._new_table, plain=SharedShadowTable)
            self._regions[area] = RegionOffset(ShadowRegion(new_table, size), 0)
        return self._regions.get(area)

    def identity(self, area: Area) -> Area:
        """One representative for all the areas that share a region."""
        region = self._regions[area].region
        return next(other for other, mapped in self._regions.items() if mapped.region is region)

    def forget_shared(self) -> None:
        self._regions = {area: x for area, x in self._regions.items() if area.kind != "shared"}

    def arrays(self) -> list[Array]:
        regions = dict.fromkeys(mapped.region for mapped in self._regions.values())
        return [array for x in regions for table in x.tables.values() for array in table.arrays]

    def _new_table(self, size: int, plain: type[ShadowTable] = ShadowTable) -> ShadowTable:
        if self.order:
            return ClockedShadowTable(self._stamps, size, self.order)
        return plain(self._stamps, size)


def _overlapping(launch: Launch) -> Iterator[list[tuple[int, int, int]]]:
    """Groups of buffers that overlap. Each buffer is a start address, an end and a handle."""
    spans = sorted(
        (region.data.ctypes.data, region.data.ctypes.data + len(region.data), handle)
        for handle, region in launch.memory.buffers.items()
    )
    group: list[tuple[int, int, int]] = []
    group_end = 0
    for span in spans:
        if group and span[0] >= group_end:
            yield group
            group = []
        group.append(span)
        group_end = max(group_end, span[1])
    if group:
        yield group
