"""Recognises a launch that is sure to go as an earlier one did, so that it needs no second check.

The vector engine is deterministic. So it is enough that the kernel, the arguments, the layout of
the memory and the contents of every buffer that the earlier launch read are the same.
"""

import hashlib
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from atlasasm.engines.vector.events import StepEvent
from atlasasm.runtime.arrays import Array, address_of
from atlasasm.runtime.launcher import PreparedLaunch
from atlasasm.runtime.overlaps import overlap
from atlasasm.tools.observe.check.findings import Finding
from atlasasm.tools.observe.check.written_memory import WrittenMemory
from atlasasm.tools.observe.observation import LaunchObserver

_MOST_REMEMBERED = 1024
_HASHED_BYTES_PER_SECOND = 500e6

# A buffer's handle, or its name if it gets a new handle in each launch, as a struct argument does.
_BufferId = int | str


class Footprint(LaunchObserver):
    """The handles of the buffers that a launch reads, and of those that it writes."""

    def __init__(self) -> None:
        self.loaded: set[int] = set()
        self.stored: set[int] = set()
        self.has_atomics = False

    def after_step(self, step: StepEvent) -> None:
        if not (transfer := step.transfer):
            return
        self.has_atomics |= step.operation.instruction.is_atomic
        if transfer.area.kind == "buffer":
            if transfer.loads:
                self.loaded.add(int(transfer.area.key))
            if transfer.stores:
                self.stored.add(int(transfer.area.key))


class CheckedLaunch(NamedTuple):
    findings: Sequence[Finding]
    digests: dict[_BufferId, bytes | None]  # of what it read, from before; None if that is lost
    accessed: tuple[_BufferId, ...]
    layout: Hashable
    has_atomics: bool
    copies: int  # those of `WrittenMemory`, when it ended


class LaunchHistory:
    def __init__(self) -> None:
        self.written = WrittenMemory()
        self.checked: dict[Hashable, CheckedLaunch] = {}


class Comparison:
    """Compares a launch that is about to run with the latest one that had the same arguments.

    `settings` are whatever else decides the findings.
    """

    def __init__(self, history: LaunchHistory, prepared: PreparedLaunch, settings: Hashable):
        self._history, self._prepared, launch = history, prepared, prepared.launch
        self._ids: dict[int, _BufferId] = {}
        for name, (handle, _) in launch.arrays.items():
            if handle not in prepared.machine.buffers:
                self._ids.setdefault(handle, name)
        self._handles = {name: handle for handle, name in self._ids.items()}
        arrays = tuple((self._id(handle), shape) for handle, shape in launch.arrays.values())
        geometry = launch.geometry, launch.shared_bytes, launch.timeout
        self._key = prepared.launcher.kernel, geometry, *launch.scalars.items(), arrays, settings
        self._earlier = history.checked.get(self._key)
        self._digests = {x: self._digest(x) for x in self._earlier.digests} if self._earlier else {}

    def repeated(self) -> Sequence[Finding] | None:
        """The findings that this launch would have, or None if only a check can tell."""
        earlier = self._earlier
        if not earlier or earlier.digests != self._digests or None in self._digests.values():
            return None
        return earlier.findings if earlier.layout == self._layout(earlier.accessed) else None

    @property
    def writes_nothing_new(self) -> bool:
        """Whether a repeat with no races stores only to bytes that count as written already.

        Another engine may run atomics in another order, and so store elsewhere.
        """
        earlier = self._earlier
        assert earlier
        return not earlier.has_atomics and earlier.copies == self._history.written.copies

    def remember(self, footprint: Footprint, findings: Sequence[Finding], seconds: float) -> None:
        """Call it after a launch that has run to its end, and whose check took `seconds`."""
        checked, memory = self._history.checked, self._prepared.launch.memory
        buffers = memory.buffers
        checked.pop(self._key, None)
        size = sum(buffers[handle].data.size for handle in footprint.loaded)
        if memory.pools is not None or memory.resonance is not None:  # these are not compared
            return
        if size > seconds * _HASHED_BYTES_PER_SECOND:  # comparing would cost more than checking
            return
        digests = {}
        for handle in footprint.loaded:
            name, data = self._id(handle), buffers[handle].data
            is_changed = any(overlap(data, buffers[x].data) for x in footprint.stored)
            digests[name] = self._digests.get(name) or (None if is_changed else self._digest(name))
        if len(checked) >= _MOST_REMEMBERED:
            checked.clear()
        accessed = tuple(map(self._id, footprint.loaded | footprint.stored))
        layout, copies = self._layout(accessed), self._history.written.copies
        checked[self._key] = CheckedLaunch(
            findings, digests, accessed, layout, footprint.has_atomics, copies
        )

    def _id(self, handle: int) -> _BufferId:
        return self._ids.get(handle, handle)

    def _data(self, name: _BufferId) -> Array | None:
        handle = self._handles[name] if isinstance(name, str) else name
        found = self._prepared.launch.memory.buffers.get(handle)
        return found.data if found else None

    def _digest(self, name: _BufferId) -> bytes | None:
        if (data := self._data(name)) is None:
            return None
        digest = hashlib.sha256(data.data)
        if (states := self._history.written.states(data)) is not None:
            digest.update(states.data)
        return digest.digest()

    def _layout(self, names: Sequence[_BufferId]) -> Hashable:
        """The size of each buffer, its place among those that it overlaps, and an arena's parts."""
        arrays = [self._data(name) for name in names]
        spans = [(address_of(x), x.size, index) for index, x in enumerate(arrays) if x is not None]
        layout, first, base, end = set(), 0, 0, 0
        for start, size, index in sorted(spans):
            if start >= end:
                first, base = index, start
            end = max(end, start + size)
            layout.add((index, size, first, start - base))
        program = self._prepared.launch.program
        arenas = (program.arena_parts(x) for x in names if program and isinstance(x, int))
        parts = tuple(hashlib.sha256(x.data).digest() for x in arenas if x is not None)
        return frozenset(layout), parts
