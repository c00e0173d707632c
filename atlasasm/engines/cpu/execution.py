"""Runs compiled code: starts worker threads, watches the deadline, and reads any fault."""

import array
import contextlib
import ctypes
import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from atlasasm.engines.cpu.helpers import helpers
from atlasasm.engines.cpu.threads import DeepJob, Watch
from atlasasm.runtime.abi import (
    ABANDONED,
    CACHE_LINE,
    CLAIMS_PER_THREAD,
    OVERHANG_BYTES,
    KernelDescriptor,
    LaunchWord,
    WorkerWord,
)
from atlasasm.runtime.arrays import address_of
from atlasasm.runtime.launch import Launch, Stop
from atlasasm.runtime.packing import accumulator_bytes, fault_values
from atlasasm.runtime.sums import ACCUMULATOR_BYTES

# Helper threads start if a launch has run this long, or the kernel's previous one suggests so.
ALONE_NANOSECONDS = 30_000
_TICK_NANOSECONDS = 20_000_000
_USUAL_STACK_BYTES = 4 << 20  # what any thread can be trusted to have left
_MOST_SAVED_BYTES = 2 << 30  # of all threads: a block's local arrays can take 512 MiB
_GIVE_UP = 2**64 - 1  # -1 as `LAST_BLOCK`
_LONGEST_NAP = 1 / 100  # of the launch's time so far, while it waits for a helper

_EntryPoint = ctypes.CFUNCTYPE(None)  # `byref` arguments need no declared types, and no conversion
# Looked up once, to keep small launches quick. A system without them is refused before it launches.
_now: Callable[[int], int] = getattr(time, "clock_gettime_ns", int)
CLOCK: int = getattr(time, "CLOCK_MONOTONIC", 0)
_NEXT_BLOCK, _LAST_BLOCK = int(LaunchWord.NEXT_BLOCK), int(LaunchWord.LAST_BLOCK)
_ARGUMENTS, _WORKER_WORDS = int(LaunchWord.ARGUMENTS), int(WorkerWord.COUNT)
_CALLBACK_TIME = int(WorkerWord.CALLBACK_TIME)


def _pointer_to(address: int) -> object:
    return ctypes.byref(ctypes.c_char.from_address(address))


class _Worker:
    """One thread's record and memory."""

    def __init__(self, descriptor: KernelDescriptor, shared_bytes: int, number: int) -> None:
        self.words = array.array("Q", bytes(8 * _WORKER_WORDS))
        self.words[WorkerWord.NUMBER] = number
        self.address = self.words.buffer_info()[0]
        self.pointer = _pointer_to(self.address)
        if size := descriptor.saved_bytes + descriptor.shared_bytes + shared_bytes:
            self._memory = np.empty(size + CACHE_LINE + OVERHANG_BYTES, np.uint8)
            self._skipped = -address_of(self._memory) % CACHE_LINE
            self.words[WorkerWord.SAVED] = start = address_of(self._memory) + self._skipped
            self.words[WorkerWord.SHARED] = start + descriptor.saved_bytes

    def call_stack(self, descriptor: KernelDescriptor, block_size: int) -> tuple[int, ...]:
        stacks = self._memory[self._skipped + descriptor.saved_bytes :][
            : descriptor.call_stack_bytes
        ]
        depth, *calls = stacks.view(np.uint32)[self.words[WorkerWord.LANE] :: block_size].tolist()
        return tuple(calls[:depth])


class EntryFunction:
    """A kernel's compiled function, and how long its blocks have taken."""

    def __init__(self, address: int, descriptor: KernelDescriptor) -> None:
        self.address = address
        self.function = _EntryPoint(address)
        self.descriptor = descriptor
        self.has_sums = any(argument.kind == "sums" for argument in descriptor.arguments)
        self.nanoseconds_a_block = 0.0


class LaunchRecord:
    """The words that compiled code gets as `launch`, and the workers that run them.

    After a run without a fault it can run again, with other arguments in `words`.
    """

    def __init__(
        self, code: EntryFunction, launch: Launch, threads: int, arguments: list[int]
    ) -> None:
        self._code, self._descriptor = code, code.descriptor
        self._block_size, self._blocks = launch.geometry.block_size, launch.geometry.block_count
        self._shared_bytes, self._timeout = launch.shared_bytes, launch.timeout
        affordable = _MOST_SAVED_BYTES // (code.descriptor.saved_bytes + 1) or 1
        self._threads = min(threads, self._blocks, affordable)
        words = self.words = array.array("Q", bytes(8 * _ARGUMENTS))
        words[LaunchWord.BLOCK_COUNT] = words[_LAST_BLOCK] = self._blocks
        self._claim = self._blocks // (threads * CLAIMS_PER_THREAD) or 1
        words[LaunchWord.BLOCKS_PER_CLAIM] = self._claim
        words[LaunchWord.CLOCK] = CLOCK
        words.extend(arguments)
        self.address = words.buffer_info()[0]
        self._pointer = _pointer_to(self.address)
        self._sums = accumulator_bytes(code.descriptor.arguments, launch) if code.has_sums else {}
        self.kept_sums: dict[str, NDArray[np.uint64]] | None = None  # `Launch.sums`, for one run
        self._own = _Worker(code.descriptor, launch.shared_bytes, 1)  # the calling thread's
        self._workers = [self._own]
        self._is_deep = code.descriptor.frame_bytes > _USUAL_STACK_BYTES
        self._watch = Watch()
        if not self._is_deep:
            self._own.words[WorkerWord.CALLBACK] = self._watch.address
        # If blocks took longer than this last time, helpers start at once.
        self._slow_block = ALONE_NANOSECONDS / self._blocks if self._threads > 1 else math.inf
        self._deep_jobs: list[DeepJob] = []
        self._has_others = False  # whether other threads have been given work
        self._error: BaseException | None = None
        self.started = 0

    @property
    def entry(self) -> tuple[int, int, int]:
        """The addresses of the function, and of its two arguments on the calling thread."""
        return self._code.address, self.address, self._own.address

    @property
    def is_short(self) -> bool:
        """Whether a run is likely to be just one call of `entry`."""
        # A run with worker threads counts their idle time too, which would keep them in use.
        is_slow = self._code.nanoseconds_a_block > 3 * self._slow_block
        return not (is_slow or self._is_deep or self._sums)

    def set_callback(self, address: int | None) -> None:
        """For a caller of `entry`, whose callback must call `tick`. None restores that of `run`."""
        if not self._is_deep:
            self._own.words[WorkerWord.CALLBACK] = address or self._watch.address

    def halve(self, is_halved: bool) -> int:
        """Let two threads take half the blocks each. Returns the second's worker record, or 0."""
        workers = self._all_workers() if is_halved else []
        claim = -(-self._blocks // 2) if workers[1:] else self._claim
        self.words[LaunchWord.BLOCKS_PER_CLAIM] = claim
        return workers[1].address if workers[1:] else 0

    def take_helper(self, owner: object) -> None:
        """`finish` will wait for the helper that `owner` has borrowed, and then free it."""
        self._has_others = True
        helpers.give_up(owner, self)

    def run(self) -> Stop | None:
        words, own, code = self.words, self._own, self._code
        words[_NEXT_BLOCK] = 0
        _alive = self._sums and self._new_accumulators()
        self.started = started = _now(CLOCK)
        try:
            if self._is_deep:
                self._start_on_deep_stacks()
            else:
                watch = self._watch
                if code.nanoseconds_a_block > self._slow_block:
                    own.words[_CALLBACK_TIME] = started + _TICK_NANOSECONDS
                    self._call_helpers()
                else:
                    own.words[_CALLBACK_TIME] = started + ALONE_NANOSECONDS
                watch.watched = self
                code.function(self._pointer, own.pointer)
                watch.watched = None
        except BaseException as error:
            self.abort(error)
        return self.finish()

    def finish(self) -> Stop | None:
        """The rest of a run, after the calling thread's own share."""
        words, threads = self.words, 1
        # The other threads use the launch's memory, so nothing may cut this wait short.
        while self._has_others:
            try:
                threads = self._threads
                self._has_others = not self._others_are_done()
            except BaseException as error:
                self.abort(error)
        if self._error or words[_LAST_BLOCK] != self._blocks:
            return self._outcome()
        self._code.nanoseconds_a_block = (_now(CLOCK) - self.started) * threads / self._blocks
        return None

    def _new_accumulators(self) -> list[NDArray[np.uint8]]:
        memories = [np.zeros(size, np.uint8) for size in self._sums.values()]
        kept, self.kept_sums = self.kept_sums, None
        for position, memory in zip(self._sums, memories, strict=True):
            self.words[_ARGUMENTS + position] = address_of(memory)
            if kept is not None:
                name = str(self._descriptor.arguments[position].key)
                kept[name] = memory.view(np.uint64).reshape(-1, ACCUMULATOR_BYTES // 8)
        return memories

    def _start_on_deep_stacks(self) -> None:
        self._has_others = True
        stack_bytes = self._descriptor.frame_bytes + _USUAL_STACK_BYTES
        for worker in self._all_workers():
            work = partial(self._code.function, self._pointer, worker.pointer)
            self._deep_jobs.append(DeepJob(work, stack_bytes))

    def _all_workers(self) -> list[_Worker]:
        """As many as there is memory for."""
        with contextlib.suppress(MemoryError):
            for number in range(len(self._workers) + 1, self._threads + 1):
                self._workers.append(_Worker(self._descriptor, self._shared_bytes, number))
        return self._workers

    def _call_helpers(self) -> None:
        self._has_others = True
        others = [worker.address for worker in self._all_workers()[1:]]
        helpers.offer(self, self._code.address, self.address, others)

    def _others_are_done(self) -> bool:
        """Wait for the other threads, but not for much longer than a tick."""
        while self._deep_jobs and self._deep_jobs[-1].withdraw(_TICK_NANOSECONDS / 1e9):
            self._deep_jobs.pop()
        if not self._deep_jobs and helpers.recall(self):
            return True
        time.sleep(min(self._check_deadline() * _LONGEST_NAP, _TICK_NANOSECONDS) / 1e9)
        return False

    def tick(self) -> int:
        elapsed = self._check_deadline()
        if self._threads > 1 and not self._has_others:
            claimed = self.words[_NEXT_BLOCK]
            if elapsed * (self._blocks - claimed) < ALONE_NANOSECONDS * claimed:
                return min(elapsed, _TICK_NANOSECONDS)
            self._call_helpers()
        return _TICK_NANOSECONDS

    def abort(self, error: BaseException) -> None:
        self.words[_LAST_BLOCK] = _GIVE_UP
        self._error = self._error or error

    def _check_deadline(self) -> int:
        elapsed = _now(CLOCK) - self.started
        if self._timeout is not None and elapsed >= self._timeout * 1e9:
            self.words[_LAST_BLOCK] = _GIVE_UP
        return elapsed

    def _outcome(self) -> Stop | None:
        stopped = [worker for worker in self._workers if worker.words[WorkerWord.SITE]]
        if self._error and not (stopped and isinstance(self._error, KeyboardInterrupt)):
            raise self._error
        if not stopped:  # the deadline passed just as the last block ended
            self.words[_LAST_BLOCK] = self._blocks
            return None
        worker = min(stopped, key=lambda worker: worker.words[WorkerWord.BLOCK])
        return self._stop_of(worker, self._descriptor, self._block_size)

    def _stop_of(self, worker: _Worker, descriptor: KernelDescriptor, block_size: int) -> Stop:
        words = worker.words
        site = descriptor.sites[words[WorkerWord.SITE] - 1]
        kind = "Interrupted" if self._error else "Timeout" if site.kind == ABANDONED else site.kind
        calls = site.location.calls
        if descriptor.call_stack_bytes:
            calls = worker.call_stack(descriptor, block_size) + calls
        values = fault_values(site, words[WorkerWord.VALUES :]) if kind == site.kind else ()
        return Stop(
            kind, site.location.pc, words[WorkerWord.BLOCK], words[WorkerWord.LANE], calls, values
        )
