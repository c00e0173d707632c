"""Runs a launch again and again on copies of the memory that it writes."""

import contextlib
import dataclasses
import hashlib
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from atlasasm.engines.cpu import pools
from atlasasm.engines.cpu.engine import LoadedKernel
from atlasasm.engines.cpu.execution import LaunchRecord
from atlasasm.runtime.abi import LaunchWord
from atlasasm.runtime.arrays import Array, address_of
from atlasasm.runtime.launch import BufferMemory, MachineMemory
from atlasasm.runtime.launcher import PreparedLaunch
from atlasasm.runtime.printing import empty_log, ordered_records
from atlasasm.runtime.snapshots import reached_handles, read_handles, written_handles

_PAGE_BYTES = 4096


class TrialStoppedError(Exception):
    """A trial faulted, or ran out of time."""

    def __init__(self, *, is_timeout: bool) -> None:
        super().__init__()
        self.is_timeout = is_timeout


class _Span(NamedTuple):
    """Addresses that hold one buffer, or several that overlap."""

    start: int
    end: int
    handles: frozenset[int]


def _spans(buffers: Mapping[int, BufferMemory]) -> Iterator[_Span]:
    span = None
    for start, handle in sorted((address_of(x.data), h) for h, x in buffers.items() if len(x.data)):
        end = start + len(buffers[handle].data)
        if span and start < span.end:
            span = _Span(span.start, max(span.end, end), span.handles | {handle})
        else:
            if span:
                yield span
            span = _Span(start, end, frozenset([handle]))
    if span:
        yield span


class Trials:
    """The launch's own memory is only read. Raises `MemoryError` if the copies do not fit."""

    def __init__(self, prepared: PreparedLaunch, threads: int) -> None:
        self._launch, self._threads = prepared.launch, threads
        self._print_words = prepared.launcher.print_words
        self._originals = originals = self._launch.memory.buffers
        written, read = written_handles(prepared), read_handles(prepared)
        reached = {handle: originals[handle] for handle in reached_handles(prepared)}
        spans = [span for span in _spans(reached) if span.handles & written]
        size = sum(span.end - span.start for span in spans)
        size += self._launch.memory.pools.used if self._launch.memory.pools else 0
        if prepared.allocated_bytes + prepared.machine.used + size > prepared.memory_limit:
            raise MemoryError
        self._copies: dict[int, Array] = {}
        for span in spans:
            # The same place in a page, since alignment decides how fast an access is.
            room = np.empty(span.end - span.start + _PAGE_BYTES, np.uint8)
            shift = (span.start - address_of(room)) % _PAGE_BYTES - span.start
            for handle in span.handles:
                data = originals[handle].data
                self._copies[handle] = room[address_of(data) + shift :][: len(data)]
        # What is never read cannot change a run's time, so timing need not restore it.
        self._read = [handle for x in spans if x.handles & read for handle in x.handles]
        self._buffers = originals | {
            handle: originals[handle]._replace(data=copy) for handle, copy in self._copies.items()
        }

    def seconds(self, code: LoadedKernel, timeout: float) -> float:
        """The time of one run."""
        return self._run(code, self._restored(self._read), timeout)

    def digest(self, code: LoadedKernel, timeout: float) -> tuple[bytes, float]:
        """A digest of all that one run leaves behind, and its time."""
        memory = self._restored([*self._copies])
        seconds, digest = self._run(code, memory, timeout), hashlib.sha256()
        for part in (*self._copies.values(), *_other_results(memory)):
            digest.update(part.data)
        return digest.digest(), seconds

    def _restored(self, handles: list[int]) -> MachineMemory:
        for handle in handles:
            self._copies[handle][...] = self._originals[handle].data
        memory = self._launch.memory
        return MachineMemory(
            self._buffers,
            None if memory.resonance is None else memory.resonance.copy(),
            memory.pools and memory.pools.copy(),
            memory.is_persistent,
            prints=None if memory.prints is None else empty_log(self._print_words),
        )

    def _run(self, code: LoadedKernel, memory: MachineMemory, timeout: float) -> float:
        launch = dataclasses.replace(self._launch, memory=memory, timeout=timeout)
        words, _alive = code.packer.pack(launch)
        record = LaunchRecord(code.code, launch, self._threads, words)
        with contextlib.ExitStack() as stack:
            if code.descriptor.uses_pools:
                assert memory.pools is not None
                lent = pools.lent(
                    memory.pools, code.symbols, self._threads, kept=memory.is_persistent
                )
                record.words[LaunchWord.POOLS] = stack.enter_context(lent)
            start = time.perf_counter()
            stop = record.run()
            seconds = time.perf_counter() - start
        if stop and stop.kind == "Interrupted":
            raise KeyboardInterrupt
        if stop:
            raise TrialStoppedError(is_timeout=stop.kind == "Timeout")
        return seconds


def _other_results(memory: MachineMemory) -> Iterator[Array]:
    if memory.resonance is not None:
        yield memory.resonance
    if memory.prints is not None:
        yield ordered_records(memory.prints).ravel()
    if memory.pools and memory.is_persistent:
        handles, _, sizes = memory.pools.live()
        yield from (handles, sizes)
        for offset, size in zip(*memory.pools.lookup(handles), strict=True):
            yield memory.pools.arena[offset : offset + size]
