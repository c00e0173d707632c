"""The log of a program's launches, and of the host's calls that change the GPU's memory."""

import dataclasses
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from atlasasm.isa.cuda_lines import brief_name
from atlasasm.isa.cuda_names import kernel_name, shortened
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.launch import BufferMemory, Launch, MachineMemory
from atlasasm.runtime.launcher import PreparedLaunch
from atlasasm.runtime.machine import empty_machine
from atlasasm.runtime.snapshots import reached_handles, take_snapshot, written_handles
from atlasasm.tools.debug.launches.pages import MemorySaver, SavedBytes, Span

# What an entry's own objects take, and those of each of a launch's buffers.
_CALL_BYTES, _LAUNCH_BYTES, _BUFFER_BYTES = 500, 2000, 400

CallKind = Literal["allocate", "free", "fill", "copy"]
Ending = Literal["running", "finished", "faulted", "stopped"]  # "stopped" is by a timeout or Ctrl-C


@dataclass(slots=True, eq=False)
class HostCall:
    kind: CallKind
    call: str  # such as `cudaMemcpy at main.cu:12`
    target: Span
    source: Span | None = None  # of a copy within the GPU's memory
    is_private: bool = False  # whether the host can change the target only through a call
    content: SavedBytes | None = None  # of the source, if the target is not private
    position: int = 0
    nbytes: int = _CALL_BYTES


@dataclass(slots=True, eq=False)
class SavedLaunch:
    """All that a replay needs. The buffers go by their handles."""

    number: int  # among the launches of kernels with its name
    caller: str | None
    prepared: PreparedLaunch  # without arrays
    launch: Launch  # without buffers
    read_only: list[int]
    before: dict[int, SavedBytes]
    after: dict[int, SavedBytes] = field(default_factory=dict)  # those that it may have written
    ending: Ending = "running"
    position: int = 0
    nbytes: int = _LAUNCH_BYTES

    @property
    def name(self) -> str:
        return kernel_name(self.prepared.image.kernel)

    @property
    def is_in_library(self) -> bool:
        """Whether the kernel is one of Thrust's, CUB's or another part of CUDA's."""
        return self.prepared.image.locations[0].source.is_toolkit

    @property
    def short_name(self) -> str:
        return brief_name(self.name) if self.is_in_library else shortened(self.name)

    def __str__(self) -> str:
        return f"launch {self.number} of {self.short_name}"

    def clears(self, handle: int) -> bool:
        """Whether it is an output that is filled before the launch starts."""
        cleared = self.prepared.launcher.usage.cleared_outputs
        return any(self.launch.arrays[name].handle == handle for name in cleared)

    def restored(self) -> PreparedLaunch:
        """The launch as it started, on memory of its own."""
        buffers = {
            handle: BufferMemory(saved.array(), handle not in self.read_only)
            for handle, saved in self.before.items()
        }
        memory = dataclasses.replace(self.launch.memory, buffers=buffers)
        launch = dataclasses.replace(self.launch, memory=memory)
        return dataclasses.replace(self.prepared, _launch=launch)


Entry = HostCall | SavedLaunch


class LaunchLog:
    """Besides one copy of the live memory, it keeps `budget` bytes, and always the last launch.

    An entry is charged for the pages that it replaces, which are freed when it is dropped.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.nbytes = 0
        self.launch_count = 0  # with those that are dropped
        self._entries: deque[Entry] = deque()
        self._count = 0
        self._saver = MemorySaver()

    @property
    def is_empty(self) -> bool:
        return not self._count

    @property
    def is_whole(self) -> bool:
        return self._count == len(self._entries)

    def launches(self) -> list[SavedLaunch]:
        return [entry for entry in self._entries if isinstance(entry, SavedLaunch)]

    def before(self, position: int) -> Iterator[Entry]:
        """The entries that came before this position, latest first."""
        return (entry for entry in reversed(self._entries) if entry.position < position)

    def begin(self, prepared: PreparedLaunch, number: int, caller: str | None) -> SavedLaunch:
        """Call it just before the launch runs, and `end` afterwards."""
        self._note_freed()
        _fetch(prepared)
        launch = prepared.launch
        memory, handles = launch.memory, reached_handles(prepared)
        before = {handle: self._saver.save(memory.buffers[handle].data) for handle in handles}
        read_only = [handle for handle in handles if not memory.buffers[handle].writable]
        _, resonance, pools = take_snapshot(prepared, ())
        rest = MachineMemory({}, resonance, pools, memory.is_persistent)
        launch = dataclasses.replace(launch, memory=rest, timeout=None)
        machine = empty_machine(prepared.memory_limit)
        bare = PreparedLaunch(prepared.launcher, prepared.binding, machine, {}, {}, {}, {}, {})
        saved = SavedLaunch(number, caller, bare, launch, read_only, before)
        saved.nbytes += _BUFFER_BYTES * len(before) + (pools.used if pools else 0)
        self.launch_count += 1
        self._add(saved)
        return saved

    def end(self, saved: SavedLaunch, prepared: PreparedLaunch, ending: Ending) -> None:
        saved.ending = ending
        _fetch(prepared)
        for handle in written_handles(prepared):
            data = prepared.launch.memory.buffers[handle].data
            self._saver.mark_changed(data)
            saved.after[handle] = self._saver.save(data)
        self._charge(saved, 0)

    def add_call(
        self,
        kind: CallKind,
        call: str,
        target: Array,
        source: Array | None = None,
        *,
        is_private: bool = False,
    ) -> None:
        """Call it just before the change. `is_private` is for an allocation."""
        self._note_freed()
        if not target.size:
            return
        saver = self._saver
        if is_private:
            saver.mark_private(target)
        entry = HostCall(kind, call, Span.of(target), is_private=saver.is_private(target))
        entry.source = None if source is None else Span.of(source)
        if source is not None and not entry.is_private:
            entry.content = saver.save(source)
        saver.mark_changed(target)
        self._add(entry)

    def _note_freed(self) -> None:
        for span in self._saver.take_freed():
            self._add(HostCall("free", "", span))

    def _add(self, entry: Entry) -> None:
        entry.position, self._count = self._count, self._count + 1
        self._entries.append(entry)
        self._charge(entry, entry.nbytes)

    def _charge(self, entry: Entry, own: int) -> None:
        cost = self._saver.take_cost()
        entry.nbytes += cost
        self.nbytes += cost + own
        while self.nbytes > self.budget and len(self._entries) > 1:
            self.nbytes -= self._entries.popleft().nbytes


def _fetch(prepared: PreparedLaunch) -> None:
    """A backend may hold its buffers on a device."""
    if copies := prepared.machine.device_buffers:
        copies.sync_to_host(size=None)
