"""One launch of compiled code: its threads, its deadline, and what stopped it."""

import array
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from atlasasm.compiler.ir import CACHE_LINE, Site
from atlasasm.isa.types import Type, value_of
from atlasasm.runtime.engine import Stop
from atlasasm.runtime.launch import Launch
from atlasasm.targets.native.abi import ABANDONED, LaunchWord, Manifest, WorkerWord
from atlasasm.targets.native.arguments import address_of
from atlasasm.targets.native.threads import DeepJob, Job, Watch, helpers

# Waking a helper takes about this long, so a launch starts alone and asks for help if it lasts.
_ALONE_NANOSECONDS = 30_000
_TICK_NANOSECONDS = 20_000_000
_CLAIMS_PER_THREAD = 64
# A gang reads and rewrites whole vectors of the call stacks, also past the last lane's entry.
_OVERHANG_BYTES = 256
_USUAL_STACK_BYTES = 4 << 20  # what any thread can be trusted to have left
_GIVE_UP = 2**64 - 1  # -1 as `LAST_BLOCK`

_idle_watches: list[Watch] = []


class _Worker:
    """One thread's record and memory."""

    def __init__(self, manifest: Manifest, shared_bytes: int, number: int) -> None:
        self.words = array.array("Q", bytes(8 * WorkerWord.COUNT))
        self.words[WorkerWord.NUMBER] = number
        if size := manifest.saved_bytes + manifest.local_bytes + shared_bytes:
            self._memory = np.empty(size + CACHE_LINE + _OVERHANG_BYTES, np.uint8)
            self._skipped = -address_of(self._memory) % CACHE_LINE
            self.words[WorkerWord.SAVED] = start = address_of(self._memory) + self._skipped
            self.words[WorkerWord.LOCAL] = start + manifest.saved_bytes

    def call_stack(self, manifest: Manifest, block_size: int) -> tuple[int, ...]:
        local = self._memory[self._skipped + manifest.saved_bytes :][: manifest.call_stack_bytes]
        depth, *calls = local.view(np.uint32)[self.words[WorkerWord.LANE] :: block_size].tolist()
        return tuple(calls[:depth])


class Execution:
    def __init__(
        self,
        function: Callable[[int, int], None],
        manifest: Manifest,
        launch: Launch,
        threads: int,
        arguments: list[int],
        pool_table: int,
    ) -> None:
        self._function = function
        self._manifest = manifest
        self._launch = launch
        blocks = launch.geometry.block_count
        self._threads = min(threads, blocks)
        words = self._words = array.array("Q", bytes(8 * LaunchWord.ARGUMENTS))
        words[LaunchWord.LAST_BLOCK] = words[LaunchWord.BLOCK_COUNT] = blocks
        words[LaunchWord.BLOCKS_PER_CLAIM] = blocks // (threads * _CLAIMS_PER_THREAD) or 1
        words[LaunchWord.CLOCK] = time.CLOCK_MONOTONIC
        words[LaunchWord.POOLS] = pool_table
        words.extend(arguments)
        self._workers: list[_Worker] = []
        self._jobs: list[Job | DeepJob] = []
        self._error: BaseException | None = None
        self._started = time.clock_gettime_ns(time.CLOCK_MONOTONIC)

    def run(self) -> Stop | None:
        try:
            if self._manifest.frame_bytes <= _USUAL_STACK_BYTES:
                self._work_watched()
            else:
                self._start_on_deep_stacks()
        except BaseException as error:
            self.abort(error)
        # The helpers use the launch's memory, so nothing may cut this wait short.
        while self._jobs:
            try:
                if self._jobs[-1].withdraw(_TICK_NANOSECONDS / 1e9):
                    self._jobs.pop()
                self._check_deadline()
            except BaseException as error:
                self.abort(error)
        return self._outcome()

    def _work_watched(self) -> None:
        try:
            watch = _idle_watches.pop()
        except IndexError:
            watch = Watch()
        own = self._new_worker()
        own.words[WorkerWord.CALLBACK] = watch.address
        own.words[WorkerWord.CALLBACK_TIME] = self._started + _ALONE_NANOSECONDS
        watch.watched = self
        self._work(own)
        watch.watched = None
        _idle_watches.append(watch)

    def _start_on_deep_stacks(self) -> None:
        stack_bytes = self._manifest.frame_bytes + _USUAL_STACK_BYTES
        for _ in range(self._threads):
            self._jobs.append(DeepJob(partial(self._work, self._new_worker()), stack_bytes))

    def _new_worker(self) -> _Worker:
        number = len(self._workers) + 1
        self._workers.append(_Worker(self._manifest, self._launch.shared_bytes, number))
        return self._workers[-1]

    def _work(self, worker: _Worker) -> None:
        self._function(self._words.buffer_info()[0], worker.words.buffer_info()[0])

    def tick(self) -> int:
        elapsed = self._check_deadline()
        if len(self._workers) < self._threads:
            claimed = self._words[LaunchWord.NEXT_BLOCK]
            unclaimed = self._words[LaunchWord.BLOCK_COUNT] - claimed
            if elapsed * unclaimed < 2 * _ALONE_NANOSECONDS * claimed:
                return min(elapsed, _TICK_NANOSECONDS)
            self._call_helpers()
        return _TICK_NANOSECONDS

    def abort(self, error: BaseException) -> None:
        self._words[LaunchWord.LAST_BLOCK] = _GIVE_UP
        self._error = self._error or error

    def _check_deadline(self) -> int:
        elapsed = time.clock_gettime_ns(time.CLOCK_MONOTONIC) - self._started
        if self._launch.timeout is not None and elapsed >= self._launch.timeout * 1e9:
            self._words[LaunchWord.LAST_BLOCK] = _GIVE_UP
        return elapsed

    def _call_helpers(self) -> None:
        jobs = [Job(partial(self._work, self._new_worker())) for _ in range(self._threads - 1)]
        self._jobs += jobs
        helpers.offer(jobs)

    def _outcome(self) -> Stop | None:
        stopped = [worker for worker in self._workers if worker.words[WorkerWord.SITE]]
        if self._error and not (stopped and isinstance(self._error, KeyboardInterrupt)):
            raise self._error
        if not stopped:
            return None
        worker = min(stopped, key=lambda worker: worker.words[WorkerWord.BLOCK])
        words = worker.words
        site = self._manifest.sites[words[WorkerWord.SITE] - 1]
        kind = "Interrupted" if self._error else "Timeout" if site.kind == ABANDONED else site.kind
        calls = site.place.calls
        if self._manifest.call_stack_bytes:
            calls = worker.call_stack(self._manifest, self._launch.geometry.block_size)
        values = _decoded(site, words[WorkerWord.VALUES :]) if kind == site.kind else ()
        return Stop(
            kind, site.place.pc, words[WorkerWord.BLOCK], words[WorkerWord.LANE], calls, values
        )


def _decoded(site: Site, words: "array.array[int]") -> tuple[int, ...]:
    return tuple(
        int(value_of(word, Type.i64 if signed else Type.u64)) + offset
        for word, (signed, offset) in zip(words, site.values, strict=False)
    )
