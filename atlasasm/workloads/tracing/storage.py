"""The memory behind lazy arrays, and who else can reach it."""

import weakref
from collections.abc import Callable
from sys import getrefcount
from typing import Any, Protocol

import numpy as np

from atlasasm.runtime.arrays import BYTE, Array, address_of
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.tracing.sites import user_location

SMALL_BYTES = 64 << 10  # NumPy copies so much in about the time that a task takes to record


class Recorder(Protocol):
    is_finished: bool
    runs: bool

    def settle(self) -> None:
        """Run what is recorded, since host code needs values."""

    def copy(self, source: Any, target: Any) -> Any:
        """Record a copy into the target, or into a new array for None. Returns None if it can't."""

    def fill(self, target: Any, value: Array) -> Any:
        """As `copy`, from an array of no axes that nothing else holds."""


class _FailedGraph:
    """The recorder of the arrays that it has not computed."""

    is_finished, runs = True, False

    def settle(self) -> None:
        message = "this array has no values, since the graph that was to compute it has failed"
        hint = "a fault or Ctrl-C stopped a workload after its function had stored the array"
        raise WorkloadError("HostCode", message, at=user_location(), hint=hint)

    def copy(self, source: Any, target: Any) -> None:
        return None

    def fill(self, target: Any, value: Array) -> None:
        return None


class Storage:
    """Contiguous memory, or None for zeros or for values that a recorded launch will compute.

    While only lazy arrays reach it, its `owner` is its recorder. Otherwise that is None, and the
    memory is shared with host code for as long as `loan` gives something.
    """

    __slots__ = "loan", "memory", "owner", "recorder"

    loan: Callable[[], Array | None]
    memory: Array | None
    owner: Recorder | None
    recorder: Recorder

    def share(self) -> None:
        """For good."""
        memory = self.memory
        self.owner, self.loan = None, lambda: memory

    def abandon(self) -> None:
        """Or else it would pass for zeros."""
        self.owner = self.recorder = _FailedGraph()

    def lend(self) -> Array:
        """Its bytes. It is shared until they, and all views of them, are dropped."""
        assert self.memory is not None
        if self.owner is None and (lent := self.loan()) is not None:
            return lent
        # NumPy makes this the base of every view, since its own base is not an array.
        lent = np.asarray(memoryview(self.memory.reshape(-1).view(BYTE)))  # type: ignore[arg-type]
        self.owner, self.loan = None, weakref.ref(lent)
        return lent

    def is_shared(self) -> bool:
        if self.owner is None and self.loan() is None:
            self.owner = self.recorder
        return self.owner is None

    def overlaps(self, other: "Storage") -> bool:
        if self.memory is None or other.memory is None:
            return False
        distance = address_of(other.memory) - address_of(self.memory)
        return -other.memory.nbytes < distance < self.memory.nbytes


def new_storage(recorder: Recorder, memory: Array | None) -> Storage:
    storage = Storage()
    storage.memory, storage.recorder, storage.owner = memory, recorder, recorder
    return storage


# What `map(getrefcount, items)` gives for an item that only the list holds.
UNUSED = next(map(getrefcount, [Storage()]))


def is_immutable(array: Any) -> bool:
    """Whether nothing in this process can write its memory."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and array.mode == "r":
            return True
        array = array.base
    return isinstance(array, bytes)
