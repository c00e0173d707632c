"""What a report on a launch says of the whole program: its allocations, and which launch it was."""

from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

import numpy as np

from atlasasm.api.monitors import Caller
from atlasasm.emulator.handles import END_OF_HOST, LAUNCH_HANDLES, handle_of
from atlasasm.emulator.memory import NEAR_NULL, Allocation, FreedAllocation, GpuMemory
from atlasasm.isa.cuda_names import short_name
from atlasasm.isa.image import Image
from atlasasm.isa.pointers import buffer_base
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.errors import counted
from atlasasm.runtime.fault_wording import Wording
from atlasasm.support.diagnostics import Note

FindCaller = Callable[[], Caller | None]  # it may be slow, so it is called only for a report

# This far from an allocation, an address below `END_OF_HOST` is the host's, and no overrun.
_FAR = 1 << 35
_LOWEST_HEAP = 1 << 22  # where an executable starts, if it is not position-independent


def _use_after_free(freed: FreedAllocation, access: str, name: str) -> Wording:
    notes = Note(f"{name} points into {freed}"), Note(f"that was freed by {freed.call}")
    return Wording(f"use after free: {access}", "free it after its last use", notes)


class ProgramTerms(NamedTuple):
    """A `HostProgram`."""

    memory: GpuMemory
    image: Image
    lent: Container[int]  # the handles that last only for this launch
    number: int
    caller: FindCaller | None
    lent_parts: Mapping[int, Allocation]  # of arenas, by their handles in this launch

    def __str__(self) -> str:
        text = f"launch {self.number} of {short_name(self.image.kernel)}"
        line = self.caller and self.caller()
        return f"{text}, from {line}" if line else text

    def frozen(self) -> "ProgramTerms":
        line = self.caller and self.caller()
        return self._replace(memory=self.memory.frozen(), caller=lambda: line)

    def buffer_name(self, handle: int) -> str | None:
        if not (found := self.lent_parts.get(handle) or self.memory.buffer_at(handle)):
            return None
        return str(found) if found.kind == "variable" else f"the allocation from {found.origin}"

    def target_note(self, name: str, handle: int, start: int) -> Note | None:
        if not (found := self.lent_parts.get(handle) or self.memory.buffer_at(handle)):
            return None
        if found.is_arena and (part := self.memory.find(found.pointer + start)):
            found, start = part, found.pointer + start - part.pointer
        place = f"byte {start:,}" if start else "the start"
        return Note(f"{name} points to {place} of {found}")

    def bad_pointer(self, pointer: int, access: str, name: str) -> Wording | None:
        """`access` is such as "read of x[3]", and `name` that of the pointer."""
        memory, handle = self.memory, handle_of(pointer)
        found = memory.buffer_at(handle)
        if handle in self.lent:
            return None
        if found and found.is_arena and not memory.find(pointer) and memory.freed(pointer):
            found = None
        if found and (pointer >= END_OF_HOST or abs(pointer - found.pointer) < _FAR):
            return None
        if found := memory.find(pointer):
            return Wording(
                f"{access}, but {name} is the host's address of {found}",
                "such an address works only as an argument, or inside one: "
                "store the pointer that cudaHostGetDevicePointer gives",
            )
        if freed := memory.freed(pointer):
            return _use_after_free(freed, access, name)
        if memory.was_allocated(pointer):
            return Wording(f"use after free: {access}", "its allocation was freed long before")
        if handle in LAUNCH_HANDLES:
            hint = "an array of the host, or a struct, lasts only for its own launch"
            return Wording(f"{access}, but {name} points to an argument of an earlier launch", hint)
        if pointer < NEAR_NULL:
            past = f" plus {counted(pointer, 'byte')}" if pointer else ""
            hint = "allocate its memory before the launch, and see that the allocation succeeds"
            return Wording(f"{access}, but {name} is null{past}", hint)
        if _LOWEST_HEAP <= pointer < END_OF_HOST:
            return Wording(f"{access}, but {name} is an address of the host", self._host_hint)
        hint = "it was never set, or was overwritten"
        return Wording(f"{access}, but {name} is {pointer:#x}, which is in no allocation", hint)

    def arena_parts(self, handle: int) -> Array | None:
        if not self.memory.is_arena(handle):
            return None
        parts, base = self.memory.parts(handle), buffer_base(handle)
        starts = np.array([0, *(part.pointer - base for part in parts)])
        return np.stack([starts, starts + np.array([0, *(len(part.data) for part in parts)])])

    def outside_parts(self, pointer: int, action: str) -> Wording:
        if not self.memory.find(pointer) and (freed := self.memory.freed(pointer)):
            return _use_after_free(freed, f"{action} through a pointer", "the pointer")
        nearest = min(
            self.memory.parts(handle_of(pointer)),
            key=lambda x: max(x.pointer - pointer, pointer - x.pointer - len(x.data)),
        )
        place = f"byte {pointer - nearest.pointer:,} of {nearest}"
        return Wording(f"out-of-bounds {action} at {place}", self.overrun_hint)

    @property
    def _language(self) -> str:
        return self.image.kernel.cuda.language if self.image.kernel.cuda else ""

    @property
    def _host_hint(self) -> str:
        if self._language:
            return "a kernel can reach the host's memory only through an array that it is given"
        return (
            "a kernel cannot use memory from malloc or new, or the host's variables: "
            "copy it to memory from cudaMalloc, or use cudaMallocManaged"
        )

    @property
    def shared_hint(self) -> str:
        if self._language == "numba":
            return "give more, as in kernel[grid, block, stream, BYTES]"
        return "give more, as in kernel<<<grid, block, BYTES>>>"

    @property
    def overrun_hint(self) -> str:
        if self._language:
            return "guard the access, as in `if i < n:`"
        return "guard the access, as in `if (i < n)`, or allocate more: sizes count bytes"
