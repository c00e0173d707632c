"""Memory that both the program and its kernels see: managed, pinned and registered."""

import contextlib
import ctypes
import functools
import mmap
import os
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from atlasasm.emulator.cudart.channel import Channel
from atlasasm.emulator.cudart.statuses import CallError, Status
from atlasasm.emulator.handles import END_OF_HOST
from atlasasm.emulator.memory import Allocation, GpuMemory, MemoryKind
from atlasasm.isa.pointers import buffer_base
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.budget import format_size

_MFD_CLOEXEC = 1

# Memory is best mapped at its own device pointer, so that pointers stored in it work on both sides.
# Few handles allow that: from this one on, Linux puts the program, its heap and its libraries.
_END_OF_LOW_HANDLES = 79
_KEPT_FOR_MANAGED = 48
_KEPT_FOR_ARENAS = 16
_FIRST_ARENA_BYTES = 16 << 20
_ARENA_ORIGIN = "several calls of cudaMallocManaged"
_ALIGNMENT = 256
_WIDEST_GAP = 64 << 10


@dataclass(eq=False)
class _Arena:
    """Managed allocations are cut from these once low handles run short."""

    whole: Allocation
    used: int = 0
    parts: int = 0


@dataclass(eq=False)
class Registered:
    """The program's private memory cannot be shared, so a launch copies it in and out."""

    start: int
    mirror: Allocation
    is_exposed: bool = False  # its device pointer was asked for, and may be stored anywhere

    def host_address(self, pointer: int) -> int | None:
        """Where a pointer of the host or of the GPU points, if that is in this memory."""
        for start in (self.start, self.mirror.pointer):
            if 0 <= pointer - start < len(self.mirror.data):
                return self.start + pointer - start
        return None


class HostMemory:
    def __init__(self, host: Channel, memory: GpuMemory) -> None:
        self._host, self._memory = host, memory
        self._mapped: dict[int, int] = {}  # sizes by address
        self._arenas: list[_Arena] = []
        self._parts: dict[int, _Arena] = {}
        self.flags: dict[int, int] = {}  # of pinned allocations, by their host address
        self.registered: dict[int, Registered] = {}

    @property
    def has_arenas(self) -> bool:
        return bool(self._arenas)

    def find(self, pointer: int) -> Allocation | None:
        """As `GpuMemory.find`, but the end of registered memory is the start of other memory."""
        found = self._memory.find(pointer)
        region = self.registered.get(found.host_address or 0) if found else None
        is_past = region and pointer < END_OF_HOST and not region.host_address(pointer)
        return None if is_past else found

    def plain_address(self, pointer: int) -> int | None:
        """The address, if only the program itself can reach these bytes."""
        for region in self.registered.values():
            if address := region.host_address(pointer):
                return address
        return None if pointer >= END_OF_HOST or self.find(pointer) else pointer

    def allocate_pinned(self, size: int, origin: object) -> Allocation:
        return self._share(size, "pinned", origin, self._low_handles(_KEPT_FOR_MANAGED))

    def allocate_variable(self, size: int, name: str) -> Allocation:
        """For a `__managed__` variable, which outlasts a reset."""
        allocation = self._share(size, "managed", name, self._low_handles(_KEPT_FOR_MANAGED))
        del self._mapped[address_for_host(allocation)]
        return allocation

    def allocate_managed(self, size: int, origin: object) -> Allocation:
        if handles := self._low_handles(_KEPT_FOR_ARENAS):
            return self._share(size, "managed", origin, handles)
        if not self._arenas or self._arenas[-1].used + size > len(self._arenas[-1].whole.data):
            usual = min(_FIRST_ARENA_BYTES << len(self._arenas), self._memory.available // 2)
            whole = self._share(max(size, usual), "managed", _ARENA_ORIGIN, self._low_handles(0))
            if whole.host_address != whole.pointer:
                self.free(whole.pointer, origin)
                raise CallError(Status.MemoryAllocation, "no addresses are left for managed memory")
            self._arenas.append(_Arena(whole))
        arena = self._arenas[-1]
        part = self._memory.adopt_part(arena.whole, arena.used, size, origin)
        # An unused gap as long as the allocation follows it, so that --check sees an overrun.
        extent = size + min(max(size, _ALIGNMENT), _WIDEST_GAP)
        arena.used += extent + -extent % _ALIGNMENT
        arena.parts += 1
        self._parts[address_for_host(part)] = arena
        return part

    def free(self, pointer: int, call: object) -> None:
        """Free an allocation of any kind."""
        address = address_for_host(self._memory.free(pointer, call))
        self.flags.pop(address, None)
        if arena := self._parts.pop(address, None):
            arena.parts -= 1
            if not arena.parts:
                self._arenas.remove(arena)
                arena.whole.is_arena = False
                self.free(arena.whole.pointer, call)
        elif size := self._mapped.pop(address, 0):
            self._host.unmap(address, size)

    def reset(self) -> None:
        for address, size in self._mapped.items():
            self._host.unmap(address, size)
        for table in (self._mapped, self._arenas, self._parts, self.flags, self.registered):
            table.clear()

    def register(self, address: int, size: int, origin: object) -> None:
        if self.find(address) or any(address <= x < address + size for x in self.registered):
            message = f"some of the memory at {address:#x} is already pinned or registered"
            raise CallError(Status.HostMemoryAlreadyRegistered, message)
        for byte in (address, address + size - 1):
            self._host.read(byte % 2**64, 1)
        mirror = self._memory.adopt(self._memory.new_bytes(size, origin), "pinned", origin, address)
        self.registered[address] = Registered(address, mirror)

    def unregister(self, address: int, call: object) -> None:
        if not (region := self.registered.pop(address, None)):
            message = f"no memory that cudaHostRegister was given starts at {address:#x}"
            raise CallError(Status.HostMemoryNotRegistered, message)
        self.free(region.mirror.pointer, call)

    @contextlib.contextmanager
    def mirroring(self, arguments: Iterable[bytes]) -> Iterator[None]:
        """Around a launch with these arguments, for the registered memory that it may reach."""
        words = [word for x in arguments for word in memoryview(x)[: len(x) & ~7].cast("Q")]
        copies = []
        for region in self.registered.values():
            if region.is_exposed or any(map(region.host_address, words)):
                self._host.read_into(region.mirror.data, region.start)
                copies.append((region, region.mirror.data.copy()))
        yield
        for region, before in copies:  # only what changed, since other threads may write the rest
            after = region.mirror.data
            if (changed := after != before).any():
                first, end = int(changed.argmax()), len(after) - int(changed[::-1].argmax())
                self._host.read_into(now := before[first:end], region.start + first)
                np.copyto(now, after[first:end], where=changed[first:end])
                self._host.write(region.start + first, now)

    def _low_handles(self, kept: int) -> list[int]:
        """None, if no more are free than are to be kept."""
        free = [handle for handle in self._memory.low_handles() if handle < _END_OF_LOW_HANDLES]
        return free if len(free) > kept else []

    def _share(
        self, size: int, kind: MemoryKind, origin: object, handles: Iterable[int]
    ) -> Allocation:
        """At the pointer of one of the handles, or failing that wherever the program has room."""
        if size > (room := self._memory.available):
            message = f"it needs {format_size(size)}, and only {format_size(room)} is free"
            raise CallError(Status.MemoryAllocation, message)
        extent = size + 1  # so that a pointer to the end is not the start of other memory
        try:
            with open(_memory_file(), "rb", buffering=0) as file:
                os.ftruncate(file.fileno(), extent)
                data = _map_here(file.fileno(), size)
                for handle in (*handles, None):
                    wanted = buffer_base(handle) if handle else 0
                    if address := self._host.map(file.fileno(), extent, wanted):
                        self._mapped[address] = extent
                        return self._memory.adopt(data, kind, origin, address, handle)
            reason = "the program has no room for it"
        except OSError as error:
            reason = str(error.strerror)
        raise CallError(Status.MemoryAllocation, f"cannot map {format_size(size)}: {reason}")


def address_for_host(allocation: Allocation) -> int:
    """The pointer that the program is given."""
    return allocation.host_address or allocation.pointer


def is_managed(allocation: Allocation) -> bool:
    return allocation.kind in ("managed", "variable") and allocation.host_address is not None


def _memory_file() -> int:
    """Conda's builds of Python have no `os.memfd_create`."""
    file: int = _libc().memfd_create(b"atlas-cuda", _MFD_CLOEXEC)
    if file < 0:
        raise _last_error()
    return file


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _map_here(file: int, size: int) -> Array:
    """`mmap.mmap` would keep a file descriptor for each, of which there may be only 1,024."""
    libc = _libc()
    address = libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, file, 0)
    if address == ctypes.c_void_p(-1).value:
        raise _last_error()
    owner = (ctypes.c_uint8 * size).from_address(address)
    weakref.finalize(owner, libc.munmap, address, size).atexit = False
    return np.frombuffer(memoryview(owner), np.uint8)


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
    libc.mmap.argtypes = *libc.munmap.argtypes, *[ctypes.c_int] * 3, ctypes.c_long
    libc.mmap.restype = ctypes.c_void_p
    return libc
