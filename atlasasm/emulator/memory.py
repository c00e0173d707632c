"""The emulated GPU's allocations. Each is a buffer of the machine, so accesses are checked.

An `origin` or a `call` may be any object. It is turned into text only for a message or a monitor,
since finding the line of a C program is slow.
"""

import bisect
import copy
import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from atlasasm.api import monitors
from atlasasm.api.monitors import MemoryEvent
from atlasasm.emulator.errors import CudaError, ErrorCode
from atlasasm.emulator.handles import DEVICE_HANDLES, END_OF_HOST, LOW_HANDLES, NOWHERE, handle_of
from atlasasm.isa.pointers import buffer_base
from atlasasm.runtime.arrays import BYTE, Array, zeros
from atlasasm.runtime.budget import format_size, over_limit
from atlasasm.runtime.errors import counted
from atlasasm.runtime.handle_table import HandleTable
from atlasasm.runtime.launch import BufferMemory
from atlasasm.runtime.machine import Machine

MemoryKind = Literal["device", "pinned", "managed", "variable"]

NEAR_NULL = 1 << 16  # Linux maps nothing below this

_FIRST_ROWS = 8 * DEVICE_HANDLES.start
_MOST_REMEMBERED = 1 << 16  # freed allocations


@dataclass(slots=True, eq=False)
class Allocation:
    pointer: int  # as kernels see it
    data: Array  # its bytes
    kind: MemoryKind
    origin: object  # for messages, such as `cudaMalloc at main.cu:12`, or a variable's name
    host_address: int | None = None  # where the program sees it, if it does
    is_arena: bool = False  # other allocations are parts of it

    def offset_of(self, pointer: int) -> int:
        """The pointer may be the GPU's or the host's."""
        if pointer < END_OF_HOST and self.host_address:
            return pointer - self.host_address
        return pointer - self.pointer

    def __str__(self) -> str:
        if self.kind == "variable":
            return f"the variable {self.origin}"
        return f"the allocation of {counted(len(self.data), 'byte')} from {self.origin}"


class FreedAllocation(NamedTuple):
    size: int
    origin: object
    call: object  # that freed it

    def __str__(self) -> str:
        return f"the allocation of {counted(self.size, 'byte')} from {self.origin}"


class GpuMemory:
    def __init__(self, limit: int) -> None:
        self.lock = threading.RLock()
        self.machine = Machine(limit, is_persistent=True)
        self.machine.device_buffers = None  # the host may use the bytes at any time
        self.table = HandleTable(_FIRST_ROWS)
        self.host_starts: list[int] = []  # the keys of `_by_host`, in order
        self._by_host: dict[int, Allocation] = {}  # those that their handles do not find
        self._allocations: dict[int, Allocation] = {}  # by handle
        self._freed: OrderedDict[int, FreedAllocation] = OrderedDict()  # by pointer, oldest first
        self._low_handles = dict.fromkeys(LOW_HANDLES)
        self._next_handle, self._has_wrapped = DEVICE_HANDLES.start, False
        nothing = self.machine.buffers[NOWHERE] = BufferMemory(zeros((0,)))
        self.table.add(NOWHERE, *nothing)

    @property
    def available(self) -> int:
        return self.machine.limit - self.machine.used

    def allocate(self, size: int, origin: object) -> Allocation:
        data = self.new_bytes(size, origin)
        return self._add(Allocation(0, data, "device", origin), None, is_undefined=True)

    def new_bytes(self, size: int, origin: object) -> Array:
        """Zeros, whose pages the system supplies only when they are first used."""
        self._check_room(size, origin)
        try:
            return zeros((size,))
        except MemoryError:
            message = f"{origin} needs {format_size(size)}, which the system refuses"
            raise CudaError(ErrorCode.MemoryAllocation, message) from None

    def adopt(
        self,
        data: Array,
        kind: MemoryKind,
        origin: object,
        host_address: int | None = None,
        handle: int | None = None,
        writable: bool = True,
    ) -> Allocation:
        """Let kernels use these bytes in place. Calls take `host_address` for their pointer.

        `handle` is one of the `low_handles`.
        """
        return self._add(Allocation(0, data, kind, origin, host_address), handle, writable)

    def low_handles(self) -> list[int]:
        """The unused handles whose pointers a process can map. Those freed last come last."""
        return [*self._low_handles]

    def adopt_part(self, arena: Allocation, offset: int, size: int, origin: object) -> Allocation:
        """Engines check against the whole arena, unless a launch lends them the part."""
        assert arena.host_address == arena.pointer
        pointer, data = arena.pointer + offset, arena.data[offset : offset + size]
        part = Allocation(pointer, data, arena.kind, origin, pointer)
        with self.lock:
            _announce("allocate", origin, data)
            arena.is_arena = True
            self._freed.pop(pointer, None)
            self._add_host_range(pointer, part)
        return part

    def free(self, pointer: int, call: object) -> Allocation:
        with self.lock:
            found = self.find(pointer)
            if not found or (pointer in self._freed and found.offset_of(pointer)):
                problem = self._not_allocated(pointer)
            elif found.kind == "variable":
                problem = f"{found} cannot be freed"
            elif offset := found.offset_of(pointer):
                problem = f"the pointer is at byte {offset:,} of {found}, and not at its start"
            else:
                self._remove(found, call)
                return found
        raise CudaError(ErrorCode.InvalidValue, f"{call}: {problem}")

    def free_all(self, call: object) -> None:
        """Variables stay, since they belong to their modules."""
        with self.lock:
            for each in dict.fromkeys([*self._by_host.values(), *self._allocations.values()]):
                if each.kind != "variable":
                    self._remove(each, call)

    def find(self, pointer: int) -> Allocation | None:
        """The live allocation that a pointer of the GPU or of the host belongs to.

        A pointer of the GPU may lie outside it, and one of the host just past its end.
        """
        found = self._allocations.get(handle_of(pointer))
        if pointer >= END_OF_HOST:
            return found
        if found and not found.is_arena and 0 <= pointer - found.pointer <= len(found.data):
            return found
        with self.lock:
            if position := bisect.bisect_right(self.host_starts, pointer):
                found = self._by_host[start := self.host_starts[position - 1]]
                if pointer - start <= len(found.data):
                    return found
        return None

    def translate(self, bits: int) -> int:
        """The pointer that kernels need for an address of the host. Other bits stay as they are."""
        if bits >= END_OF_HOST or not (found := self.find(bits)):
            return bits
        return found.pointer + found.offset_of(bits)

    def buffer_at(self, handle: int) -> Allocation | None:
        return self._allocations.get(handle)

    def is_arena(self, handle: int) -> bool:
        found = self._allocations.get(handle)
        return found is not None and found.is_arena

    def parts(self, handle: int) -> list[Allocation]:
        """The live ones of an arena, in order."""
        arena, starts = self._allocations[handle], self.host_starts
        first, end = (bisect.bisect_left(starts, arena.pointer + x) for x in (0, len(arena.data)))
        return [self._by_host[start] for start in starts[first:end]]

    def freed(self, pointer: int) -> FreedAllocation | None:
        """The allocation that the pointer was for, if it is among the last to be freed."""
        if found := self._freed.get(pointer):
            return found
        if self.is_arena(handle_of(pointer)):
            latest = reversed(self._freed.items())
            return next((x for start, x in latest if 0 <= pointer - start < x.size), None)
        found = self._freed.get(base := buffer_base(handle_of(pointer)))
        return (
            found if found and (base > END_OF_HOST or 0 <= pointer - base <= found.size) else None
        )

    def was_allocated(self, pointer: int) -> bool:
        """Whether the pointer's handle has been given out, however long ago."""
        end = DEVICE_HANDLES.stop if self._has_wrapped else self._next_handle
        return DEVICE_HANDLES.start <= handle_of(pointer) < end

    def frozen(self) -> "GpuMemory":
        """A copy of what it knows of its allocations, only for looking them up."""
        with self.lock:
            frozen = copy.copy(self)
            frozen._allocations, frozen._freed = self._allocations.copy(), self._freed.copy()
            frozen._by_host, frozen.host_starts = self._by_host.copy(), self.host_starts.copy()
        return frozen

    def span(self, pointer: int, size: int, call: object) -> Array:
        """The bytes in place, which must all lie in one allocation."""
        if not (found := self.find(pointer)):
            raise CudaError(ErrorCode.InvalidValue, f"{call}: {self._not_allocated(pointer)}")
        offset = found.offset_of(pointer)
        if 0 <= offset <= len(found.data) - size:
            return found.data[offset : offset + size]
        has = f", which has {counted(len(found.data), 'byte')}" * (found.kind == "variable")
        problem = f"bytes {offset:,} to {offset + max(size, 1) - 1:,} are not all in {found}{has}"
        raise CudaError(ErrorCode.InvalidValue, f"{call}: {problem}")

    def writing(self, pointer: int, size: int, call: object) -> Array:
        """A `span` that the host is about to copy its own bytes into."""
        target = self.span(pointer, size, call)
        _announce("copy", call, target)
        return target

    def reading(self, pointer: int, size: int, call: object) -> Array:
        """A `span` that the host is about to copy into its own memory."""
        source = self.span(pointer, size, call)
        _announce("copy", call, None, source)
        return source

    def copy(self, to: int, from_: int, size: int, call: object) -> None:
        self._copy(self.span(to, size, call), self.span(from_, size, call), call)

    def fill(self, pointer: int, byte: int, size: int, call: object) -> None:
        self._fill(self.span(pointer, size, call), byte, call)

    def rows(self, pointer: int, pitch: int, width: int, height: int, call: object) -> Array:
        """`height` rows of `width` bytes in place, whose starts are `pitch` bytes apart."""
        if width > pitch and height > 1:
            message = f"{call}: rows of {counted(width, 'byte')} do not fit a pitch of {pitch:,}"
            raise CudaError(ErrorCode.InvalidPitchValue, message)
        if not (width and height):
            return zeros((0, 0))
        data = self.span(pointer, pitch * (height - 1) + width, call)
        return np.ndarray((height, width), BYTE, data, 0, (pitch if height > 1 else width, 1))

    def writing_rows(
        self, pointer: int, pitch: int, width: int, height: int, call: object
    ) -> Array:
        target = self.rows(pointer, pitch, width, height, call)
        _announce("copy", call, target)
        return target

    def reading_rows(
        self, pointer: int, pitch: int, width: int, height: int, call: object
    ) -> Array:
        source = self.rows(pointer, pitch, width, height, call)
        _announce("copy", call, None, source)
        return source

    def copy_rows(
        self,
        to: int,
        to_pitch: int,
        from_: int,
        from_pitch: int,
        width: int,
        height: int,
        call: object,
    ) -> None:
        target = self.rows(to, to_pitch, width, height, call)
        self._copy(target, self.rows(from_, from_pitch, width, height, call), call)

    def fill_rows(
        self, pointer: int, pitch: int, byte: int, width: int, height: int, call: object
    ) -> None:
        self._fill(self.rows(pointer, pitch, width, height, call), byte, call)

    def _copy(self, target: Array, source: Array, call: object) -> None:
        with self.lock:
            _announce("copy", call, target, source)
            target[...] = source

    def _fill(self, target: Array, byte: int, call: object) -> None:
        with self.lock:
            _announce("fill", call, target)
            target[...] = byte & 0xFF

    def _check_room(self, size: int, origin: object) -> None:
        if size > self.available:
            error = over_limit(str(origin), size, self.machine.used, self.machine.limit)
            raise CudaError(ErrorCode.MemoryAllocation, error.message)

    def _add(
        self,
        made: Allocation,
        handle: int | None,
        writable: bool = True,
        is_undefined: bool = False,
    ) -> Allocation:
        data = made.data
        with self.lock:
            self._check_room(len(data), made.origin)
            if handle is None:
                handle = self._take_handle(made.origin)
            else:
                del self._low_handles[handle]
            if monitors.active:
                origin, is_pinned = str(made.origin), made.kind == "pinned"
                _tell(MemoryEvent("allocate", origin, data, None, is_undefined, is_pinned))
            made.pointer, self._allocations[handle] = buffer_base(handle), made
            self._freed.pop(made.pointer, None)
            self.machine.adopt_buffer(handle, data, writable)
            self.table.add(handle, data, writable)
            if made.host_address and made.host_address != made.pointer:
                self._freed.pop(made.host_address, None)
                self._add_host_range(made.host_address, made)
        return made

    def _take_handle(self, origin: object) -> int:
        """The next one whose row is free. So a freed one comes back only after millions."""
        table = self.table
        if len(self._allocations) > len(DEVICE_HANDLES) // 4:
            message = f"{origin}: there are already {len(self._allocations):,} allocations"
            raise CudaError(ErrorCode.MemoryAllocation, message)
        if len(self._allocations) > table.rows // 2:
            table.grow()
        handle = self._next_handle
        while True:
            if handle >= DEVICE_HANDLES.stop:
                handle, self._has_wrapped = DEVICE_HANDLES.start, True
            elif (row := handle % table.rows) < DEVICE_HANDLES.start:
                handle += DEVICE_HANDLES.start - row  # those rows are kept for the lower handles
            elif table.is_free(handle):
                self._next_handle = handle + 1
                return handle
            else:
                handle += 1

    def _add_host_range(self, start: int, allocation: Allocation) -> None:
        if start not in self._by_host:
            bisect.insort(self.host_starts, start)
        self._by_host[start] = allocation

    def _remove(self, found: Allocation, call: object) -> None:
        _announce("free", call, found.data)
        record = self._freed[found.pointer] = FreedAllocation(len(found.data), found.origin, call)
        if (start := found.host_address) and self._by_host.get(start) is found:
            del self._by_host[start], self.host_starts[bisect.bisect_left(self.host_starts, start)]
            self._freed[start] = record
        while len(self._freed) > _MOST_REMEMBERED:
            self._freed.popitem(last=False)
        if self._allocations.get(handle := handle_of(found.pointer)) is found:
            del self._allocations[handle]
            self.table.remove(handle)
            self.machine.free_buffer(handle)
            if handle in LOW_HANDLES:
                self._low_handles[handle] = None

    def _not_allocated(self, pointer: int) -> str:
        if freed := self.freed(pointer):
            return f"{freed} was already freed, by {freed.call}"
        if self.was_allocated(pointer):
            return f"the allocation at {pointer:#x} was already freed"
        if not pointer:
            return "the pointer is null"
        if NEAR_NULL <= pointer < END_OF_HOST:
            return f"{pointer:#x} is an address of the host, and in no allocation of the GPU"
        return f"{pointer:#x} is in no allocation"


def _announce(
    kind: Literal["allocate", "free", "fill", "copy"],
    call: object,
    target: Array | None,
    source: Array | None = None,
) -> None:
    if monitors.active:
        _tell(MemoryEvent(kind, str(call), target, source))


def _tell(event: MemoryEvent) -> None:
    for monitor in tuple(monitors.active):
        monitor.before_memory_event(event)
