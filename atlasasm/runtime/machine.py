"""The state that launches run against: buffers, pools, the boundary pool and R."""

import functools
from collections.abc import Iterable

import numpy as np

from atlasasm.isa.classes import BOUNDARY_HANDLE, CLASS_COUNT
from atlasasm.isa.pointers import VARIABLE_HANDLES
from atlasasm.runtime.arrays import Array, zeros
from atlasasm.runtime.boundary import new_boundary_pool
from atlasasm.runtime.budget import over_limit
from atlasasm.runtime.device_buffers import DeviceBuffers
from atlasasm.runtime.launch import BufferMemory
from atlasasm.runtime.pools import Pools
from atlasasm.support.errors import AtlasError


class Machine:
    """Each part is made when it is first used. A backend's machine `is_persistent`."""

    def __init__(self, limit: int, is_persistent: bool = False) -> None:
        self.limit = limit
        self.is_persistent = is_persistent
        self.device_buffers = DeviceBuffers() if is_persistent else None
        self.buffers: dict[int, BufferMemory] = {}
        self._next_handle = 1
        self._used = 0
        self._resonance: Array | None = None
        self._pools: Pools | None = None

    @property
    def used(self) -> int:
        """The bytes that count against the limit."""
        return self._used + (self._pools.used if self._pools else 0)

    def check_room(self, what: str, size: int) -> None:
        """Refuse `size` more bytes if they pass the limit."""
        if size + self.used > self.limit:
            raise over_limit(what, size, self.used, self.limit)

    def claim(self, what: str, size: int) -> None:
        """Count `size` bytes against the limit from now on."""
        self.check_room(what, size)
        self._used += size

    def take_handles(self, names: Iterable[str]) -> dict[str, int]:
        """For each name, the lowest handle that no buffer has and that was never taken."""
        handles, handle = {}, self._next_handle
        for name in names:
            while handle in self.buffers or handle in VARIABLE_HANDLES:
                handle += 1
            handles[name] = handle
            handle += 1
        self._next_handle = handle
        return handles

    def allocate_buffer(self, size: int) -> int:
        self.check_room("a buffer", size)
        data = zeros((size,))
        (handle,) = self.take_handles(["buffer"]).values()
        self.adopt_buffer(handle, data)
        return handle

    def adopt_buffer(self, handle: int, data: Array, writable: bool = True) -> None:
        """Make these bytes the buffer of an unused handle."""
        self.claim(f"buf{handle}", len(data))
        self.buffers[handle] = BufferMemory(data, writable)
        if self.device_buffers and len(data):
            self.device_buffers.register(data.ctypes.data, len(data))

    def free_buffer(self, handle: int) -> None:
        if handle == BOUNDARY_HANDLE:
            raise AtlasError("InvalidBufferHandle", "the boundary pool, buffer 0, cannot be freed")
        data = self.buffer(handle, sync=False)
        if self.device_buffers and len(data):
            self.device_buffers.unregister(data.ctypes.data)
        self._used -= len(data)
        del self.buffers[handle]

    def buffer(self, handle: int, *, sync: bool = True) -> Array:
        """A buffer's bytes, in place. With `sync`, a device's changes to them are fetched first."""
        if handle not in self.buffers:
            if handle != BOUNDARY_HANDLE:
                freed = ": it has been freed" if 0 < handle < self._next_handle else ""
                raise AtlasError("InvalidBufferHandle", f"no buffer has the handle {handle}{freed}")
            self.buffers[handle] = BufferMemory(new_boundary_pool())
        data = self.buffers[handle].data
        if sync and self.device_buffers:
            self.device_buffers.sync_to_host(data.ctypes.data)
        return data

    def on_host(self, array: Array) -> Array:
        """The array, synced from any device that holds its bytes, so that the host may use it."""
        if self.device_buffers and array.size:
            self.device_buffers.sync_to_host(array.ctypes.data, array.nbytes)
        return array

    def resonance(self) -> Array:
        if self._resonance is None:
            self._resonance = zeros((CLASS_COUNT,), np.dtype(np.float64))
        return self._resonance

    def pools(self, besides: int = 0) -> Pools:
        """The pools, limited to what the buffers and `besides` more bytes leave."""
        if self._pools is None:
            self._pools = Pools(self.limit)
        self._pools.limit = self.limit - self._used - besides
        return self._pools


@functools.lru_cache(maxsize=16)
def empty_machine(limit: int) -> Machine:
    """One machine for all the launches that only check their sizes against its limit."""
    return Machine(limit)
