"""The allocator of one backend's pools. Its arena never moves, and it takes arrays of handles."""

import copy
import mmap
import sys

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from atlasasm.runtime.abi import BOOKKEEPING_BYTES
from atlasasm.runtime.budget import physical_memory

DEAD = -1  # the size that `lookup` gives for a handle of no pool

_ALIGNMENT = 8
_MIN_ARENA_BYTES = 1 << 20
_MAX_ARENA_BYTES = 1 << 40
_LARGE_BYTES = 1 << 20
_IS_ADDRESS_SPACE_FREE = hasattr(mmap, "MAP_PRIVATE")  # Windows sets swap aside for all of it
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)

# The rows of the table of pools.
_HANDLE, _OFFSET, _SIZE = range(3)

_Numbers = NDArray[np.int64]


class Pools:
    """Handles count from 1 and are never reused. `used` never exceeds `limit`."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.next_handle = 1
        self.nbytes = 0  # the sum of the sizes
        self.arena: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._mapping: mmap.mmap | None = None
        # A column for each pool, by handle. A freed one stays, as DEAD, until the next sweep.
        self._table: _Numbers = np.empty((3, 0), np.int64)
        self._columns = 0
        self._live = 0
        self._holes: _Numbers = np.empty((2, 0), np.int64)  # starts and ends, in order
        self._unswept = 0  # bytes freed since the holes were found
        self._untouched = 0  # from here up, the arena is still zero

    @property
    def used(self) -> int:
        return self.nbytes + self._live * BOOKKEEPING_BYTES

    @property
    def room(self) -> int:
        return max(min(self.limit, _MAX_ARENA_BYTES) - self.used, 0)

    def allocate(self, size: int, count: int = 1) -> NDArray[np.uint64]:
        """The handles of `count` new zeroed pools, or of as many as there is room for."""
        count = min(count, self.room // (size + BOOKKEEPING_BYTES))
        if count <= 0:
            return np.empty(0, np.uint64)
        try:
            offsets = self._take(size, count)
            handles = np.arange(self.next_handle, self.next_handle + len(offsets))
            self._record(handles, offsets, np.full(len(offsets), size))
        except MemoryError:  # the table of many tiny pools has no room to grow
            return np.empty(0, np.uint64)
        return handles.view(np.uint64)

    def adopt(self, handles: ArrayLike, sizes: ArrayLike) -> NDArray[np.uint64]:
        """Make zeroed room for pools that were numbered, from `next_handle` up, elsewhere.

        The result is their memory addresses. The caller enforces `limit`. A `MemoryError`
        says that the system has no room, and then no pool is added.
        """
        handles, sizes = _numbers(handles), _numbers(sizes)
        self._reserve(int(_padded(sizes).sum()))
        if self._unswept:
            self._sweep()
        holes = self._holes.copy()
        offsets = np.empty_like(handles)
        for size in np.unique(sizes).tolist():
            alike = np.flatnonzero(sizes == size)
            found = self._carve(size, len(alike))
            if len(found) < len(alike):
                self._holes = holes
                raise MemoryError("no room for the pools that the launch created")
            offsets[alike] = found
        order = np.argsort(handles)
        self._record(handles[order], offsets[order], sizes[order])
        return self._addresses(offsets)

    def free(self, handles: ArrayLike) -> None:
        """Free these pools. A handle of no pool is ignored."""
        columns, found = self._find(_numbers(handles))
        columns = np.unique(columns[found])
        _, offsets, sizes = self._table[:, columns]
        self._table[_SIZE, columns] = DEAD
        self._live -= len(columns)
        self.nbytes -= int(sizes.sum())
        self._unswept += int(_padded(sizes).sum())
        for large in np.flatnonzero(sizes >= _LARGE_BYTES):
            self._release_pages(int(offsets[large]), int(sizes[large]))
        if self._columns > 2 * self._live:
            self._sweep()

    def lookup(self, handles: ArrayLike) -> tuple[_Numbers, _Numbers]:
        """Where each pool starts in `arena`, and its size or `DEAD`."""
        columns, found = self._find(_numbers(handles))
        if not self._columns:
            return columns, np.full_like(columns, DEAD)
        return self._table[_OFFSET][columns], np.where(found, self._table[_SIZE][columns], DEAD)

    def view(self, handle: int) -> NDArray[np.uint8] | None:
        """A pool's bytes, in place until it is freed; None if there is no such pool."""
        if not 0 < handle < self.next_handle:
            return None
        (offset,), (size,) = self.lookup(handle)
        return None if size == DEAD else self.arena[offset : offset + size]

    def holder_of(self, position: int) -> tuple[int, int]:
        """The handle of the pool that has this byte of `arena`, and the byte's offset in it."""
        handles, offsets, sizes = self._live_table()
        (column,) = np.flatnonzero((offsets <= position) & (position < offsets + sizes))
        return int(handles[column]), position - int(offsets[column])

    def size(self, handle: int) -> int | None:
        """None if there is no such pool."""
        view = self.view(handle)
        return None if view is None else len(view)

    def live(self) -> tuple[NDArray[np.uint64], NDArray[np.uint64], NDArray[np.uint64]]:
        """The handles, in ascending order, memory addresses and sizes of all pools."""
        handles, offsets, sizes = self._live_table()
        return handles.astype(np.uint64), self._addresses(offsets), sizes.astype(np.uint64)

    def bookmark(self) -> "Pools":
        """A snapshot of the allocator's tables. It shares the arena, and so copies no bytes."""
        twin = copy.copy(self)
        twin._table, twin._holes = self._table[:, : self._columns].copy(), self._holes.copy()
        return twin

    def copy(self) -> "Pools":
        """The same pools, in memory of their own."""
        twin, used = self.bookmark(), self._untouched
        if self._mapping is not None:
            twin._mapping = _map_most(len(self.arena), used)
            if twin._mapping is None:
                raise MemoryError("no room for a copy of the pools")
            twin.arena = np.frombuffer(twin._mapping, np.uint8)
            twin.arena[:used] = self.arena[:used]
            if len(twin.arena) < len(self.arena):
                twin._sweep()
        return twin

    def return_to(self, bookmark: "Pools") -> None:
        """Restore the tables of a snapshot. The caller restores the pools' bytes."""
        shared = {"arena": self.arena, "_mapping": self._mapping}
        self.__dict__.update(bookmark.bookmark().__dict__ | shared)

    @property
    def version(self) -> tuple[int, int]:
        """A value that changes whenever a pool is allocated or freed."""
        return self.next_handle, self._live

    def holdings(self) -> tuple[object, ...]:
        """The arrays that it holds besides the arena, for measuring its memory."""
        return self._table, self._holes

    def _addresses(self, offsets: _Numbers) -> NDArray[np.uint64]:
        return offsets.astype(np.uint64) + np.uint64(self.arena.ctypes.data)

    def _live_table(self) -> _Numbers:
        table = self._table[:, : self._columns]
        return table.compress(table[_SIZE] != DEAD, axis=1)

    def _find(self, handles: _Numbers) -> tuple[_Numbers, NDArray[np.bool_]]:
        """A column for each handle, and whether it holds that pool."""
        if not self._columns:
            return np.zeros_like(handles), np.zeros(handles.shape, np.bool_)
        known = self._table[_HANDLE, : self._columns]
        if known[-1] - known[0] == len(known) - 1:
            columns = handles - known[0]
        else:
            columns = known.searchsorted(handles)
        columns = columns.clip(0, len(known) - 1)
        return columns, (known[columns] == handles) & (self._table[_SIZE][columns] != DEAD)

    def _record(self, handles: _Numbers, offsets: _Numbers, sizes: _Numbers) -> None:
        end = self._columns + len(handles)
        if end > self._table.shape[1]:
            grown = np.empty((3, max(end, 2 * self._columns)), np.int64)
            grown[:, : self._columns] = self._table[:, : self._columns]
            self._table = grown
        self._table[:, self._columns : end] = handles, offsets, sizes
        self._columns = end
        self._live += len(handles)
        self.nbytes += int(sizes.sum())
        self.next_handle = max(self.next_handle, int(handles.max(initial=0)) + 1)

    def _take(self, size: int, count: int) -> _Numbers:
        """The offsets of zeroed room for up to `count` pools."""
        self._reserve(int(_padded(np.int64(size))) * count)
        if self._unswept > self.nbytes or self._capacities(size).sum() < count:
            self._sweep()
        return self._carve(size, count)

    def _capacities(self, size: int) -> _Numbers:
        starts, ends = self._holes
        capacities: _Numbers = (ends - starts) // max(_padded(np.int64(size)), 1)
        return capacities

    def _carve(self, size: int, count: int) -> _Numbers:
        """Cut room for up to `count` pools from the lowest holes, and zero it."""
        if not size:
            return np.zeros(count, np.int64)
        stride = int(_padded(np.int64(size)))
        totals = np.minimum(self._capacities(size).cumsum(), count)
        taken = np.diff(totals, prepend=0)
        offsets: _Numbers = np.repeat(self._holes[0] - (totals - taken) * stride, taken)
        offsets += np.arange(len(offsets)) * stride
        self._holes[0] += taken * stride
        if len(offsets):
            words = self.arena.view(np.uint64)
            windows = sliding_window_view(words, stride // words.itemsize, writeable=True)
            windows[offsets[offsets < self._untouched] // words.itemsize] = 0
            self._untouched = max(self._untouched, int(offsets[-1]) + stride)
        return offsets

    def _sweep(self) -> None:
        """Forget the freed pools, and find the holes between the others."""
        self._table = self._live_table()
        self._columns = self._live
        _, offsets, sizes = self._table.compress(self._table[_SIZE] > 0, axis=1)
        order = offsets.argsort()
        starts = np.append(0, (offsets + _padded(sizes))[order])
        ends = np.append(offsets[order], len(self.arena))
        self._holes = np.stack([starts, ends]).compress(starts < ends, axis=1)
        self._unswept = 0

    def _reserve(self, needed: int) -> None:
        """Map the arena when it is first needed. It is replaced only while it holds no byte."""
        if self.nbytes or needed <= len(self.arena):
            return
        wanted = max(self.limit, needed)
        if _IS_ADDRESS_SPACE_FREE:  # leave room for holes, and for a limit that is raised later
            wanted = 2 * max(wanted, physical_memory())
        mapping = _map_most(min(wanted, _MAX_ARENA_BYTES), needed)
        if mapping is not None:
            self._mapping, self.arena = mapping, np.frombuffer(mapping, np.uint8)
            self._untouched = 0
            self._sweep()

    def _release_pages(self, offset: int, size: int) -> None:
        assert self._mapping is not None
        skipped = -offset % mmap.PAGESIZE
        length = (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
        if hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED, offset + skipped, length)


def _numbers(values: ArrayLike) -> _Numbers:
    return np.atleast_1d(np.asarray(values, np.uint64)).view(np.int64)


def _padded(sizes: _Numbers | np.int64) -> _Numbers:
    return np.asarray(sizes + -sizes % _ALIGNMENT)


def reserved_pages(size: int) -> mmap.mmap:
    """Zeros that take no memory until they are written."""
    size += -size % mmap.PAGESIZE
    if not _IS_ADDRESS_SPACE_FREE:
        return mmap.mmap(-1, size)
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)


def _map_most(wanted: int, needed: int) -> mmap.mmap | None:
    """`wanted` bytes. Where address space is short, at most half of it, but at least `needed`."""
    needed = max(needed, _MIN_ARENA_BYTES)
    size = max(2 * wanted, needed)
    while size >= 2 * needed:
        try:
            reserved_pages(size).close()
            break
        except (OSError, OverflowError):
            size //= 2
    try:
        return reserved_pages(max(size // 2, needed))
    except OSError:
        return None
