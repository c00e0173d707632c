"""The debugger's own copy of a launch's memory, in pages."""

import dataclasses
import math

import numpy as np

from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.events import POOLS, RESONANCE, Area
from atlasasm.engines.vector.values import Array
from atlasasm.isa.classes import BOUNDARY_BYTES, BOUNDARY_HANDLE, CLASS_COUNT
from atlasasm.isa.pointers import FRAME_BITS
from atlasasm.runtime.arrays import BYTE, zeros
from atlasasm.runtime.launch import BufferMemory, Launch
from atlasasm.runtime.pools import DEAD, Pools
from atlasasm.tools.observe.records import TypedAddress

PAGE_BYTES = 256

_WORD = np.dtype(np.uint64)


class PagedMemory:
    """`launch` is the given launch, rebound to the copy. The given one is never written."""

    def __init__(self, given: Launch) -> None:
        regions = {BOUNDARY_HANDLE: BufferMemory(zeros((BOUNDARY_BYTES,)))} | given.memory.buffers
        resonance = given.memory.resonance
        self._originals = {Area("buffer", key): region.data for key, region in regions.items()}
        resonance = np.zeros(CLASS_COUNT) if resonance is None else resonance
        self._originals[RESONANCE] = resonance.view(BYTE)
        self._areas = {area: _whole_pages(len(data)) for area, data in self._originals.items()}
        own = {area: self._areas[area][: len(data)] for area, data in self._originals.items()}
        buffers = {
            key: BufferMemory(own[Area("buffer", key)], region.writable)
            for key, region in regions.items()
        }
        self._original_pools = given.memory.pools
        memory = dataclasses.replace(
            given.memory,
            buffers=buffers,
            resonance=own[RESONANCE].view(np.float64),
            pools=None,
            device_buffers=None,
            prints=None,
        )
        self.launch = dataclasses.replace(given, memory=memory)

    @property
    def pools(self) -> Pools | None:
        return self.launch.memory.pools

    def reset(self) -> None:
        """Restore the initial content of everything but the areas made by `allocate`."""
        for area, data in self._originals.items():
            self._areas[area][: len(data)] = data
        if self._original_pools:
            self.launch.memory.pools = self._original_pools.copy()

    def allocate(self, area: Area, shape: tuple[int, int]) -> Array:
        """The interpreter's allocator, for shared and local arrays and accumulators."""
        size = math.prod(shape)
        data = self._areas[area] = _whole_pages(size)
        return data[:size].reshape(shape)

    def bytes_of(self, area: Area) -> Array:
        return self.pools.arena if area == POOLS and self.pools else self._areas[area]

    def pages_of(self, area: Area) -> Array:
        """The area as a matrix of words, with one row for each page."""
        return self.bytes_of(area).view(_WORD).reshape(-1, PAGE_BYTES // _WORD.itemsize)

    def locate(self, batch: Batch, area: Area, owners: Array) -> tuple[Array, Array]:
        """The start and size of each owner's part of an area. The size is `DEAD` if it has none."""
        if area == POOLS and self.pools:
            return self.pools.lookup(owners)
        if area.kind == "shared":
            name, rows = str(area.key), owners.astype(np.int64) - batch.first_block
            present = (rows >= 0) & (rows < batch.layout.height)
            sizes = np.where(present, batch.shared_sizes[name], DEAD)
            return rows * batch.shared[name].shape[1], sizes
        if area.kind == "local":
            local, (gids, frames) = batch.local[str(area.key)], np.divmod(owners, 1 << FRAME_BITS)
            lanes, frames = gids.astype(np.int64) - batch.first_gid, frames.astype(np.int64)
            present = (lanes >= 0) & (lanes < batch.layout.size) & (frames < local.frames)
            return local.start(frames, lanes), np.where(present, local.size, DEAD)
        size = len(self._originals[area]) if area in self._originals else DEAD
        return np.zeros(1, np.int64), np.array([size])

    def start_of(self, batch: Batch, area: Area, owner: int) -> int | None:
        starts, sizes = self.locate(batch, area, np.array([owner], np.uint64))
        return None if sizes.item() == DEAD else int(starts.item())

    def position(self, batch: Batch, address: TypedAddress) -> int | None:
        """The current offset of an item within its area, or None if it does not exist now."""
        start = self.start_of(batch, address.area, address.owner)
        return None if start is None else start + address.offset


def _whole_pages(size: int) -> Array:
    return zeros((size + -size % PAGE_BYTES,))
