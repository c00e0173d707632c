"""The emulated GPU's allocations. Each is a buffer of the machine, so accesses are checked."""

from dataclasses import dataclass
from typing import Literal

from atlasasm.api import monitors
from atlasasm.api.monitors import MemoryEvent
from atlasasm.emulator.errors import CudaError, ErrorCode
from atlasasm.isa.pointers import ARRAY_SHIFT, base_of, buffer_base
from atlasasm.runtime.arrays import Array, zeros
from atlasasm.runtime.machine import Machine

MemoryKind = Literal["device", "pinned", "managed", "variable"]

# Pointers from this handle on lie above the host's addresses, so the two are never confused.
FIRST_DEVICE_HANDLE = 1 << 9


@dataclass(slots=True)
class Allocation:
    pointer: int  # as kernels see it
    data: Array  # its bytes
    kind: MemoryKind
    origin: str  # for messages, such as `cudaMalloc at main.cu:12`
    host_address: int | None = None  # where the program sees it, if it does


class GpuMemory:
    def __init__(self, limit: int) -> None:
        self.machine = Machine(limit, is_persistent=True)
        self._allocations: dict[int, Allocation] = {}
        self._next_handle = FIRST_DEVICE_HANDLE

    def allocate(self, size: int, origin: str) -> Allocation:
        return self.adopt(zeros((size,)), "device", origin)

    def adopt(
        self, data: Array, kind: MemoryKind, origin: str, host_address: int | None = None
    ) -> Allocation:
        """Let kernels use these bytes in place. Calls take `host_address` for their pointer."""
        handle, self._next_handle = self._next_handle, self._next_handle + 1
        _announce(MemoryEvent("allocate", origin, data))
        self.machine.adopt_buffer(handle, data)
        made = Allocation(buffer_base(handle), data, kind, origin, host_address)
        return self._allocations.setdefault(handle, made)

    def free(self, pointer: int, call: str) -> Allocation:
        found = self.find(pointer)
        if not found or pointer not in (found.pointer, found.host_address):
            raise CudaError(ErrorCode.InvalidValue, f"{call}: no allocation starts at {pointer:#x}")
        _announce(MemoryEvent("free", call, found.data))
        self.machine.free_buffer(_handle(found.pointer))
        return self._allocations.pop(_handle(found.pointer))

    def find(self, pointer: int) -> Allocation | None:
        """The live allocation that a pointer of the GPU or of the host belongs to."""
        if found := self._allocations.get(_handle(pointer)):
            return found
        for each in self._allocations.values():
            if each.host_address and 0 <= pointer - each.host_address <= len(each.data):
                return each
        return None

    def span(self, pointer: int, size: int, call: str) -> Array:
        """The bytes in place, which must all lie in one allocation."""
        if found := self.find(pointer):
            is_host = found.host_address and _handle(pointer) != _handle(found.pointer)
            offset = pointer - (found.host_address or 0 if is_host else found.pointer)
            if 0 <= offset <= len(found.data) - size:
                return found.data[offset : offset + size]
        raise CudaError(ErrorCode.InvalidValue, f"{call}: {size} bytes at {pointer:#x} are invalid")

    def writing(self, pointer: int, size: int, call: str) -> Array:
        """A `span` that the host is about to copy its own bytes into."""
        target = self.span(pointer, size, call)
        _announce(MemoryEvent("copy", call, target))
        return target

    def reading(self, pointer: int, size: int, call: str) -> Array:
        """A `span` that the host is about to copy into its own memory."""
        source = self.span(pointer, size, call)
        _announce(MemoryEvent("copy", call, None, source))
        return source

    def copy(self, to: int, from_: int, size: int, call: str) -> None:
        target, source = self.span(to, size, call), self.span(from_, size, call)
        _announce(MemoryEvent("copy", call, target, source))
        target[:] = source

    def fill(self, pointer: int, byte: int, size: int, call: str) -> None:
        target = self.span(pointer, size, call)
        _announce(MemoryEvent("fill", call, target))
        target[:] = byte


def _handle(pointer: int) -> int:
    return (base_of(pointer) >> ARRAY_SHIFT) - 1


def _announce(event: MemoryEvent) -> None:
    for monitor in monitors.active:
        monitor.before_memory_event(event)
