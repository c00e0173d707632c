"""Which bytes of an emulated GPU's memory have been written since they were allocated."""

import bisect
import threading
import weakref
from dataclasses import dataclass

import numpy as np

from atlasasm.runtime.arrays import BYTE, Array, address_of

# The state of a byte. New memory is all zeros, which cost nothing until they are touched.
UNWRITTEN, WRITTEN, COPY_OF_UNWRITTEN = range(3)


@dataclass(slots=True)
class _Allocation:
    start: int
    data: "weakref.ref[Array]"  # a GPU may be dropped with its memory, and announce nothing
    origin: str
    states: Array
    written: int = 0  # bytes since `states` was last searched, with repeats


class WrittenMemory:
    """It keeps a state for each byte of an allocation until all are written.

    Memory is given as views of the bytes themselves, flat or in rows. Any that it does not know
    counts as written.
    """

    def __init__(self) -> None:
        self._allocations: dict[int, _Allocation] = {}
        # Sorted. Only `allocate` changes it, since the garbage collector may free at any point.
        self._starts: list[int] = []
        self._lock = threading.RLock()
        self.copies = 0  # of memory that may be unwritten: only these undo a write

    def __bool__(self) -> bool:
        """Whether any memory may be unwritten."""
        return bool(self._allocations)

    def allocate(self, data: Array, origin: str) -> None:
        if not data.size:
            return
        start, allocations = address_of(data), self._allocations
        watched = weakref.ref(data, lambda _: allocations.pop(start, None))
        with self._lock:
            allocations[start] = _Allocation(start, watched, origin, np.zeros(data.size, BYTE))
            if len(self._starts) > 2 * len(allocations):
                self._starts = sorted(allocations.copy())
            low, high = (bisect.bisect_left(self._starts, start + x) for x in (0, data.size))
            self._starts[low:high] = [start]

    def forget(self, view: Array) -> bool:
        """The whole allocation around the view counts as written. Gives whether that is new."""
        if found := self._find(view):
            self._allocations.pop(found.start, None)
        return found is not None

    def states(self, view: Array) -> Array | None:
        """The state of each byte of the view, in place, or None if all are sure to be written."""
        if found := self._find(view):
            offset = address_of(view) - found.start
            return np.ndarray(view.shape, BYTE, found.states.data, offset, view.strides)
        return None

    def origin(self, view: Array) -> str:
        found = self._find(view)
        return found.origin if found else ""

    def write(self, target: Array, source: Array | None = None) -> None:
        """A copy from a `source` passes on which bytes are unwritten."""
        if (states := self.states(target)) is None:
            return
        copied = None if source is None else self.states(source)
        if copied is not None:
            self.copies += 1
            states[...] = np.where(copied == WRITTEN, copied, COPY_OF_UNWRITTEN)
        elif (found := self._find(target)) and target.size == found.states.size:
            self.forget(target)
        else:
            states[...] = WRITTEN
        self.note_writes(target, target.size)

    def note_writes(self, view: Array, count: int) -> None:
        """Drop the states of an allocation once all of it is written."""
        if found := self._find(view):
            found.written += count
            if found.written >= found.states.size:
                found.written = 0
                if found.states.min() == WRITTEN == found.states.max():
                    self.forget(view)

    def _find(self, view: Array) -> _Allocation | None:
        address = address_of(view)
        with self._lock:
            index = bisect.bisect_right(self._starts, address)
            start = self._starts[index - 1] if index and view.size else 0
            found = self._allocations.get(start)
        return found if found and address < start + found.states.size else None
