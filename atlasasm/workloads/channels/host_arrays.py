"""Keeps host code in a stage from seeing, or spoiling, a NumPy array whose calls have yet to run.

NumPy does not tell when an array is read. So while the stages are recorded, their variables hold
lazy arrays in place of the real ones.
"""

import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from atlasasm.runtime.arrays import BYTE, Array, address_of
from atlasasm.support.diagnostics import Location
from atlasasm.workloads.channels.sites import user_frames
from atlasasm.workloads.channels.variables import Change, Search, replace_in, replace_locals
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.tracing.layout import is_plain
from atlasasm.workloads.tracing.lazy import LazyArray, lazy_of, real
from atlasasm.workloads.tracing.storage import is_immutable

_LONGEST_SEARCHED = 1000  # of the lists and dicts, since each new array needs a search


class Guard:
    """The recorder of a lazy array that stands for a NumPy array. It reports host code's uses."""

    is_finished = runs = True

    def __init__(self, host: "HostArrays", array: Array, is_written: bool) -> None:
        self.host, self.array = host, array
        self.is_read, self.is_written = False, is_written  # by a recorded call
        # What those calls read. None once host code may have the real array.
        self.reads: list[tuple[Array, Location]] | None = []

    def settle(self) -> None:
        if self.host.on_use:
            self.host.on_use(self)

    def copy(self, source: Any, target: Any) -> None:
        return None

    def fill(self, target: Any, value: Array) -> None:
        return None


def guard_of(value: Any) -> Guard | None:
    recorder = value._storage.recorder if type(value) is LazyArray else None
    return recorder if type(recorder) is Guard else None


def bare(value: Any) -> Any:
    """The real array, for a lazy one that an earlier workload or pipeline has left behind."""
    if type(value) is not LazyArray or ((guard := guard_of(value)) and guard.host.on_use):
        return value
    recorder = value._storage.recorder
    return real(value) if recorder.is_finished and recorder.runs else value


class HostArrays:
    def __init__(self, stages: Sequence[Any], on_use: Callable[[Guard], None]) -> None:
        self._stages = stages
        self.on_use: Callable[[Guard], None] | None = on_use
        self._holders: dict[int, Any] = {}
        self._lazies = weakref.WeakValueDictionary[int, LazyArray]()  # by the ids of the real ones
        self._guards: list[Guard] = []  # of the arrays that exist before the stages start
        self._checksums: dict[object, tuple[Array, int, Location]] = {}

    def guard_all(self) -> None:
        found = Search(self._stages)
        arrays = {id(x) for _, x in found.arrays if x.ndim and not is_immutable(x)}
        self._replace(found, lambda x: self._guarded(x, False) if id(x) in arrays else x)
        left = Search(self._stages) if arrays else found
        for guard in self._guards:
            if left.may_miss or any(np.shares_memory(guard.array, x) for _, x in left.arrays):
                guard.reads = None

    def _guarded(self, array: Any, is_written: bool) -> Any:
        if type(array) not in (np.ndarray, np.memmap) or not is_plain(array):
            return array
        if (lazy := self._lazies.get(id(array))) is None:
            guard = Guard(self, array, is_written)
            lazy = self._lazies[id(array)] = lazy_of(guard, array)
            if not is_written:
                self._guards.append(guard)
        return lazy

    def _replace(self, found: Search, change: Change) -> None:
        self._holders |= found.holders
        for holder in found.holders.values():
            if not isinstance(holder, list | dict) or len(holder) <= _LONGEST_SEARCHED:
                replace_in(holder, change)

    def read(self, array: Array, guard: Guard | None, at: Location) -> None:
        """A call will read it. Without a guard, a checksum shows whether host code changes it."""
        if guard and guard.host is self:
            guard.is_read = True
            if guard.is_written:
                return
            if guard.reads is not None:
                guard.reads.append((array, at))
                return
        if not is_immutable(array):
            key = address_of(array), array.nbytes, array.flags.c_contiguous or array.strides
            checksum = _checksum(array)
            _, first, first_at = self._checksums.setdefault(key, (array, checksum, at))
            _compare(first, checksum, first_at)

    def expose(self, guard: Guard) -> None:
        """Host code gets the real array."""
        for other in self._guards:
            if other.reads is not None and np.shares_memory(other.array, guard.array):
                reads, other.reads = other.reads, None
                for array, at in reads:
                    self.read(array, None, at)

    def write(self, array: Array, at: Location, is_bare: bool) -> Any:
        """A call will write it. If it `is_bare`, this returns the lazy array to use for it."""
        lazy = self._guarded(array, True) if is_bare else None
        for guard in self._guards:
            if not guard.is_written and np.shares_memory(guard.array, array):
                guard.is_written = True
                if guard.reads is None:
                    self._guard_views(guard.array, at)
        if is_bare:
            self._guard_views(array, at)
        return lazy

    def _guard_views(self, array: Array, at: Location) -> None:
        """Those that the running stage has made, or has got from a guard."""

        def change(value: Any) -> Any:
            other = bare(value)
            is_view = issubclass(type(other), np.ndarray) and np.shares_memory(other, array)
            return self._guarded(other, True) if is_view else value

        frames = [*user_frames()]
        self._replace(Search(self._stages, frames), change)
        for frame in frames:
            replace_locals(frame, change)
        for name, other in Search(self._stages, frames).arrays:
            if np.shares_memory(other, array):
                message = f"in a stage, this writes an array that host code could read as {name}"
                hint = "keep it as a plain NumPy array, in a variable, an attribute or a list"
                raise WorkloadError("HostCode", message, at=at, hint=hint)

    def release(self) -> None:
        """The variables get their real arrays back."""

        def change(value: Any) -> Any:
            return real(value) if (guard := guard_of(value)) and guard.host is self else value

        self.on_use = None
        for holder in (self._holders | Search(self._stages).holders).values():
            replace_in(holder, change)
        self._stages, self._holders, self._guards = (), {}, []

    def check(self) -> None:
        while self._checksums:
            array, checksum, at = self._checksums.popitem()[1]
            _compare(checksum, _checksum(array), at)


def _compare(checksum: int, later: int, at: Location) -> None:
    if checksum != later:
        message = "in a stage, host code changes an array after it is used here"
        hint = "a stage's calls run only when all stages have ended, so give each a new array"
        raise WorkloadError("HostCode", message, at=at, hint=hint)


def _checksum(array: Array) -> int:
    checksum = 0
    for part in _contiguous_parts(array):
        checksum = zlib.crc32(part.reshape(-1).view(BYTE), checksum)
    return checksum


def _contiguous_parts(array: Array) -> Iterator[Any]:
    if array.flags.c_contiguous:
        return iter([array])
    parts = np.nditer(array, ["external_loop", "buffered", "zerosize_ok"])
    return map(np.ascontiguousarray, parts)
