"""Which bytes of an emulated GPU's memory have been written since they were allocated."""

import bisect
import threading
from dataclasses import dataclass

import numpy as np

from atlasasm.runtime.arrays import BYTE, Array, address_of

# The state of a byte. New memory is all zeros, which cost nothing until they are touched.
UNWRITTEN, WRITTEN, COPY_OF_UNWRITTEN = range(3)


@dataclass(slots=True)
class _Allocation:
    data: Array  # held so that nothing else can take its address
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
        self._starts: list[int] = []  # sorted
        self._lock = threading.RLock()  # the garbage collector may free memory at any point

    def __bool__(self) -> bool:
        """Whether any memory may be unwritten."""
        return bool(self._starts)

    def allocate(self, data: Array, origin: str) -> None:
        if data.size:
            made = _Allocation(data, origin, np.zeros(data.size, BYTE))
            with self._lock:
                self.forget(data)
                self._allocations[address_of(data)] = made
                bisect.insort(self._starts, address_of(data))

    def forget(self, view: Array) -> None:
        """The whole allocation around the view counts as written from now on."""
        with self._lock:
            if found := self._find(view):
                start = address_of(found.data)
                del self._starts[bisect.bisect_left(self._starts, start)]
                del self._allocations[start]

    def states(self, view: Array) -> Array | None:
        """The state of each byte of the view, in place, or None if all are sure to be written."""
        if found := self._find(view):
            offset = address_of(view) - address_of(found.data)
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
            states[...] = np.where(copied == WRITTEN, copied, COPY_OF_UNWRITTEN)
        elif (found := self._find(target)) and target.size == found.data.size:
            self.forget(target)
        else:
            states[...] = WRITTEN
        self.note_writes(target, target.size)

    def note_writes(self, view: Array, count: int) -> None:
        """Drop the states of an allocation once all of it is written."""
        if found := self._find(view):
            found.written += count
            if found.written >= found.data.size:
                found.written = 0
                if found.states.min() == WRITTEN == found.states.max():
                    self.forget(view)

    def _find(self, view: Array) -> _Allocation | None:
        address = address_of(view)
        with self._lock:
            index = bisect.bisect_right(self._starts, address)
            start = self._starts[index - 1] if index and view.size else 0
            found = self._allocations.get(start)
        return found if found and address < start + found.data.size else None
