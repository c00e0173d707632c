"""Runs parts of several launches in turn, on the threads of one, with no Python in between.

Each thread has a launch record for each stage, and memory for windows. A table of commands, which
`stages.ll` obeys, sets the words of those records, moves and clears bytes, and calls the kernels.
"""

import array
import dataclasses
import functools
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from atlasasm.engines.cpu.execution import CLOCK, EntryFunction, LaunchRecord
from atlasasm.engines.cpu.jit import JitLibrary, bundled_library
from atlasasm.runtime.abi import ABANDONED, CACHE_LINE, KernelDescriptor, LaunchWord, WorkerWord
from atlasasm.runtime.arrays import address_of, zeros
from atlasasm.runtime.launch import Geometry, Launch, MachineMemory, Stop
from atlasasm.support.forks import delaying_forks

WORD_BYTES = 8
# The values that every table has: the addresses of the thread's records and windows, and 0.
RECORDS, WINDOWS, NOTHING = range(3)
_FIRST_VALUE = LaunchWord.ARGUMENTS + 3
_ALL_BLOCKS = 1 << 62


class Command(IntEnum):
    """The first of a row's 7 words. A target, a source, and a range's start and end follow.

    The target and the source take two words each: the number of a value, and what to add to it.
    """

    SET = 0  # the word at the target becomes the source
    MOVE = 1  # the range of bytes, from the source to the target
    ZERO = 2  # the range of the target's bytes
    CALL = 3  # the function at the source, for the range of blocks, with the record at the target


class Stage(NamedTuple):
    descriptor: KernelDescriptor
    block_size: int
    shared_bytes: int  # the size of the array `shared`
    record: int  # where it is among a thread's `RECORDS`, whose first cache line is taken
    words: Sequence[int]  # those that start at `LaunchWord.ARGUMENTS`

    @property
    def end(self) -> int:
        end = self.record + WORD_BYTES * (LaunchWord.ARGUMENTS + len(self.words))
        return end + -end % CACHE_LINE


class StageTable(NamedTuple):
    stages: Sequence[Stage]
    commands: NDArray[np.int64]
    runs: NDArray[np.int64]  # a thread claims the commands from one of these up to the next
    value_count: int  # of those that follow `NOTHING`


@functools.cache
@delaying_forks()
def _library() -> JitLibrary:
    return bundled_library("stages.ll", ["atlas_stages"])


class StagedRecord(LaunchRecord):
    """A launch whose blocks are the table's runs. If it stops, `stopped_stage` says where."""

    def __init__(self, table: StageTable, threads: int) -> None:
        self._table, stages, runs = table, table.stages, len(table.runs) - 1
        threads = min(threads, runs)
        self._own_words = zeros((threads, stages[-1].end)).view(np.uint64)
        self._own_values = np.zeros((threads, NOTHING), np.uint64)
        self._own_values[:, RECORDS] = [*map(address_of, self._own_words)]
        for stage in stages:
            record = self._own_words[:, stage.record // WORD_BYTES :]
            record[:, [LaunchWord.LAST_BLOCK, LaunchWord.BLOCKS_PER_CLAIM]] = _ALL_BLOCKS
            record[:, LaunchWord.CLOCK] = CLOCK
            record[:, LaunchWord.ARGUMENTS :][:, : len(stage.words)] = np.array(stage.words, "u8")
        # The stages take turns with each worker's record and memory.
        descriptor = KernelDescriptor(
            arguments=(),
            sites=(),
            frame_bytes=max(x.descriptor.frame_bytes for x in stages),
            call_stack_bytes=0,
            shared_bytes=max(x.descriptor.shared_bytes + x.shared_bytes for x in stages),
            saved_bytes=max(x.descriptor.saved_bytes for x in stages),
            uses_pools=False,
        )
        code = EntryFunction(_library().symbols["atlas_stages"], descriptor)
        geometry = Geometry((runs, 1, 1), (1, 1, 1), (runs, 1, 1))
        launch = Launch(geometry, MachineMemory({}), {}, {}, 0)
        arguments = address_of(table.commands), address_of(table.runs), address_of(self._own_values)
        values = [0] * (NOTHING + 1 + table.value_count)
        super().__init__(code, launch, threads, [*arguments, *values])
        self.stopped_stage = 0

    def set_values(self, windows: Sequence[int], values: Sequence[int]) -> None:
        """Each thread's `WINDOWS`, and the values that follow `NOTHING`."""
        self._own_values[:, WINDOWS] = windows[: len(self._own_values)]
        self.words[_FIRST_VALUE + NOTHING + 1 :] = array.array("Q", values)

    def abort(self, error: BaseException) -> None:
        super().abort(error)
        self._pass_on_stop()

    def _check_deadline(self) -> int:
        self._pass_on_stop()
        return super()._check_deadline()

    def _pass_on_stop(self) -> None:
        """A kernel in a long loop watches only its own record."""
        if (last := self.words[LaunchWord.LAST_BLOCK]) != self._blocks:
            for stage in self._table.stages:
                self._own_words[:, stage.record // WORD_BYTES + LaunchWord.LAST_BLOCK] = last

    def _outcome(self) -> Stop | None:
        stages = self._table.stages
        records, stopped = [stage.record for stage in stages], []
        for thread, worker in enumerate(self._workers):
            if site := worker.words[WorkerWord.SITE]:
                number = records.index(self._own_words[thread, 0])
                has_given_up = stages[number].descriptor.sites[site - 1].kind == ABANDONED
                stopped.append((has_given_up, number, worker.words[WorkerWord.BLOCK], thread))
        if self._error and not (stopped and isinstance(self._error, KeyboardInterrupt)):
            raise self._error
        _, self.stopped_stage, _, thread = min(stopped)
        stage, saved_bytes = stages[self.stopped_stage], self._descriptor.saved_bytes
        descriptor = dataclasses.replace(stage.descriptor, saved_bytes=saved_bytes)
        return self._stop_of(self._workers[thread], descriptor, stage.block_size)
