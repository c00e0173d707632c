"""A launch that can seek to any time. Time counts the interpreter's steps from 0."""

import bisect
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

from atlasasm.engines.vector.batch import Batch
from atlasasm.engines.vector.engine import VectorEngine
from atlasasm.engines.vector.events import StepObserver
from atlasasm.engines.vector.interpreter import Interpreter
from atlasasm.isa.checked import CheckedKernel
from atlasasm.runtime.launch import Launch
from atlasasm.support.collector import collector_paused
from atlasasm.tools.debug.errors import InterruptError
from atlasasm.tools.debug.replay.edits import Edit
from atlasasm.tools.debug.replay.journal import Journal, apply_delta
from atlasasm.tools.debug.replay.memory import PagedMemory
from atlasasm.tools.debug.replay.snapshots import Activity, Snapshot, SnapshotChain

DEFAULT_BUDGET = 512 << 20

_SNAPSHOT_SECONDS = 0.02  # run time between snapshots, which bounds the cost of a step back
_RUN_TO_SNAPSHOT_RATIO = 8  # run at least this many times as long as a snapshot takes
_MAX_REPLAY_STEPS = 1 << 13

# The chain gets 1/2 of the budget and the journal 1/6; a snapshot is due when the journal has
# 1/32. The rest is working space for making and merging deltas.
_CHAIN_DIVISOR, _JOURNAL_DIVISOR, _DUE_DIVISOR = 2, 6, 32


class StepRange(NamedTuple):
    """The steps from `start` up to `end`, with the snapshot that they follow if there is one."""

    start: int
    end: int
    activity: Activity | None = None
    earlier: Snapshot | None = None  # at or before `start`; `activity` counts from there


class Timeline:
    """Seeks by restoring a snapshot and replaying, or without one, from the start."""

    def __init__(
        self, kernel: CheckedKernel, launch: Launch, budget: int, only_block: int | None = None
    ) -> None:
        self.budget, self.only_block = budget, only_block
        self.memory = PagedMemory(launch)
        self.edits: dict[int, list[Edit]] = {}
        self.interrupted = False  # a signal handler or another thread may set this
        self._engine = VectorEngine(kernel)
        self._chain = SnapshotChain(budget // _CHAIN_DIVISOR)
        self._journal = Journal(self.memory, budget // _JOURNAL_DIVISOR)
        self._due_journal_bytes = budget // _DUE_DIVISOR
        self._first_blocks: list[int] = []  # of each batch that has been reached
        self._batch_times: list[int] = []  # when each of those batches starts
        self._pcs: set[int] = set()  # executed since the base snapshot
        self._next_snapshot_time = -1
        self._due = 0.0  # next snapshot: a clock time while running, else the seconds left
        self._interval = _SNAPSHOT_SECONDS
        self._reset()

    @property
    def batch(self) -> Batch:
        return self.interpreter.batch

    @property
    def history_bytes(self) -> int:
        return self._chain.nbytes + self._journal.nbytes

    @property
    def snapshot_count(self) -> int:
        return len(self._chain.snapshots)

    def copy_edits(self) -> dict[int, list[Edit]]:
        return {time: list(edits) for time, edits in self.edits.items()}

    def batch_start_time(self, block: int) -> int:
        """When a block's batch starts. For a block not yet reached, the last known start."""
        return self._batch_times[bisect.bisect_right(self._first_blocks, block) - 1]

    def run(self, keep_going: Callable[[], bool], observers: Sequence[StepObserver] = ()) -> None:
        """Take steps to the end, or until `keep_going` returns False after a step."""

        def after_step() -> bool:
            self.time += 1
            self._arrive()
            return keep_going() and not self.interrupted

        self._due += perf_counter()
        try:
            with collector_paused():  # a full collection takes longer than a step back
                self.interpreter.run(after_step, [self._journal, *observers])
        except BaseException:
            self._recover()
            raise
        self._due -= perf_counter()
        self.interpreter.resolve_next_group()

    def raise_if_interrupted(self) -> None:
        if self.interrupted:
            self.interrupted = False
            raise InterruptError

    def seek(self, time: int) -> None:
        """Go to a time that the launch is known to reach."""
        chain, index = self._chain, self._chain.latest(time)
        if not self._journal.intact or index is None:
            if time < self.time:
                self._reset()
        elif time < self.time or index > chain.base:
            self._restore(index)
        if self.time < time:
            self.run(lambda: self.time < time)
        if self.time < time:
            self.raise_if_interrupted()

    def range_before(self, end: int) -> StepRange:
        """The steps from the last snapshot before `end` up to `end`, which must be above 0."""
        chain, index = self._chain, self._chain.latest(end - 1)
        if index is None or not self._journal.intact:
            return StepRange(0, end)
        earlier, activity = chain.snapshots[index], None
        if index + 1 < len(chain.snapshots):
            activity = chain.snapshots[index + 1].activity
        elif index == chain.base and end <= self.time:
            activity = Activity(frozenset(self._pcs), self._journal.written_pages())
        return StepRange(earlier.time, end, activity, earlier)

    def replay(
        self, span: StepRange, visit: Callable[[], None], observers: Sequence[StepObserver]
    ) -> int:
        """Replay a range, or only the end of a long one, and return the time it began at.

        `visit` is called before each step.
        """
        start = max(span.start, span.end - _MAX_REPLAY_STEPS)

        def keep_going() -> bool:
            if self.time < span.end:
                visit()
            return self.time < span.end

        self.seek(start)
        visit()
        self.run(keep_going, observers)
        self.raise_if_interrupted()
        return start

    def edit(self, edit: Edit) -> None:
        """Change the current state, and discard the history after it."""
        self.edits = {time: made for time, made in self.edits.items() if time <= self.time}
        self.edits.setdefault(self.time, []).append(edit)
        self._chain.drop_from(self._chain.base + 1)
        known = bisect.bisect_right(self._batch_times, self.time)
        del self._first_blocks[known:], self._batch_times[known:]
        self._next_snapshot_time = -1
        self._apply(edit)
        self._note_position()

    def restart(self, edits: dict[int, list[Edit]]) -> None:
        """Go to time 0, and replace all edits with these."""
        if edits != self.edits:
            self.edits, self._first_blocks, self._batch_times = edits, [], []
            self._reset()
        self.seek(0)

    def _reset(self) -> None:
        self._journal.give_up()
        self.memory.reset()
        self.interpreter: Interpreter = self._engine.start(
            self.memory.launch, self.memory.allocate, only_block=self.only_block
        )
        self.time = 0
        self._take_snapshot()
        self._resume()

    def _restore(self, index: int) -> None:
        chain = self._chain
        self._journal.undo()
        low, high = sorted((chain.base, index))
        for crossed in chain.snapshots[low + 1 : high + 1]:
            apply_delta(crossed.delta, self.memory)
        snapshot = chain.snapshots[index]
        self.interpreter, self.time = snapshot.interpreter.copy(), snapshot.time
        if self.memory.pools and snapshot.pools:
            self.memory.pools.return_to(snapshot.pools)
        self._rebase(index)
        self._resume()

    def _resume(self) -> None:
        self._due = self._next_interval()
        self._apply_edits()
        self._note_position()
        self.interpreter.resolve_next_group()

    def _recover(self) -> None:
        """An exception may have left a step half done, so replay to the same time."""
        time = self.time
        if self._journal.intact:
            self._restore(self._chain.base)
        else:
            self._reset()
        self.seek(time)

    def _arrive(self) -> None:
        """After each step: take or pass a snapshot if one is due, and apply this time's edits."""
        journal = self._journal
        if self.time == self._next_snapshot_time and journal.intact:
            journal.clear()
            self._rebase(self._chain.base + 1)
            self._due = perf_counter() + self._next_interval()
        elif perf_counter() >= self._due or journal.nbytes > self._due_journal_bytes:
            started = perf_counter()
            self._take_snapshot()
            now = perf_counter()
            # One slow snapshot may be an outlier, so the interval at most doubles.
            wanted = max(_SNAPSHOT_SECONDS, (now - started) * _RUN_TO_SNAPSHOT_RATIO)
            self._interval = min(wanted, 2 * self._interval)
            self._due = now + self._interval
        if self.time in self.edits:
            self._apply_edits()
        self._note_position()

    def _next_interval(self) -> float:
        """Doubled during a replay, which observers slow down, so that it adds few snapshots."""
        return self._interval * (1 if self._next_snapshot_time < 0 else 2)

    def _note_position(self) -> None:
        batch = self.interpreter.batch
        if group := batch.scheduler.current:
            self._pcs.add(group.pc)
        if not self._first_blocks or batch.first_block > self._first_blocks[-1]:
            self._first_blocks.append(batch.first_block)
            self._batch_times.append(self.time)

    def _apply_edits(self) -> None:
        for edit in self.edits.get(self.time, ()):
            self._apply(edit)

    def _apply(self, edit: Edit) -> None:
        self.interpreter.resolve_next_group()
        edit.apply(self.batch, self.memory, self._journal)
        self.interpreter.resolve_next_group()

    def _take_snapshot(self) -> None:
        chain, journal = self._chain, self._journal
        if not journal.intact:
            chain.drop_from(0)
        self.interpreter.resolve_next_group()
        pools = self.memory.pools
        if pools:
            earlier = chain.snapshots[chain.base].pools if chain.snapshots else None
            pools = earlier if earlier and earlier.version == pools.version else pools.bookmark()
        activity = Activity(self._pcs, journal.written_pages())
        chain.add(Snapshot(self.time, self.interpreter.copy(), pools, journal.close(), activity))
        if not chain.snapshots:
            journal.give_up()
        self._rebase(chain.base)

    def _rebase(self, index: int) -> None:
        self._chain.base, self._pcs = index, set()
        later = self._chain.snapshots[index + 1 : index + 2]
        self._next_snapshot_time = later[0].time if later else -1
