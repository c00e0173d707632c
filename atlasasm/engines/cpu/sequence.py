"""Runs several launches with one call from Python, as a CUDA graph does.

`sequence.ll` has the code and the tables' layout. It runs a launch on the calling thread and at
most one helper, so one that is long enough for more is left to its `LaunchRecord`.
"""

import array
import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from atlasasm.engines.cpu.execution import ALONE_NANOSECONDS, CLOCK, LaunchRecord
from atlasasm.engines.cpu.helpers import helper_functions, helpers
from atlasasm.engines.cpu.jit import JitLibrary, built_in_function, bundled_library
from atlasasm.engines.cpu.threads import Watch
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import WorkerWord
from atlasasm.runtime.launch import Stop
from atlasasm.support.forks import delaying_forks

_FILL, _COPY, _LAUNCH, _IN_PYTHON, _CANONICALISE = range(5)
_ROW_WORDS, _WORD_BYTES = 4, 8
_ROW, _STARTED, _UNFINISHED, _MAILBOX = range(4)
_HELPER, _LEAST_TIME = 3, 4
# A launch that takes this long in each of the first runs gains from a second thread.
_TIMED_RUNS, _LEAST_SHARED_NANOSECONDS = 8, 8_000


class Bytes(NamedTuple):
    """A part of the array at `place` in a run's list."""

    place: int
    offset: int
    size: int


class SequencedLaunch(NamedTuple):
    """The sequence owns the record. The mappings are by the positions of its words."""

    record: LaunchRecord
    cleared: Sequence[Bytes]  # before it starts
    addresses: Mapping[int, Bytes]
    scalars: Mapping[int, int]  # a place in a run's scalars
    loaded: Mapping[
        int, tuple[Bytes, Type]
    ]  # a scalar that is read from memory when the launch starts


class _Launch(NamedTuple):
    number: int
    record: LaunchRecord
    words: "array.array[int]"  # a `%Launch`


@functools.cache
@delaying_forks()
def _library() -> JitLibrary:
    return bundled_library("sequence.ll", ["atlas_sequence"])


class LaunchSequence:
    """One thread may use it at a time, and none after a launch has stopped or raised."""

    def __init__(self, launches: Sequence[SequencedLaunch]) -> None:
        self._state = state = array.array("Q", [0] * 4)
        self._launches: dict[int, _Launch] = {}  # by row
        self._watch, self._watched = Watch(), _Watched(state, self._launches)
        self._watch.watched = self._watched
        self._runs_to_time, self._wants_helper = _TIMED_RUNS, False
        count = sum(len(x.cleared) + len(x.loaded) for x in launches)
        spare = array.array("Q", [0] * count)  # for the addresses that are in no record
        unused = (spare.buffer_info()[0] + _WORD_BYTES * x for x in range(count))
        inputs: list[tuple[int, int, int]] = []
        rows: list[tuple[int, int, int, int]] = []

        def word_for(part: Bytes) -> int:
            inputs.append((word := next(unused), part.place, part.offset))
            return word

        for number, (record, cleared, addresses, scalars, loaded) in enumerate(launches):
            start = record.address
            inputs += [(start + _WORD_BYTES * at, *x[:2]) for at, x in addresses.items()]
            inputs += [(start + _WORD_BYTES * at, -1, x) for at, x in scalars.items()]
            rows += [(_FILL, word_for(x), 0, x.size) for x in cleared]
            for at, (x, type_) in loaded.items():
                rows.append((_COPY, start + _WORD_BYTES * at, word_for(x), x.size))
                if type_.is_float:  # as when Python converts a number
                    limits = type_.infinity_bits, type_.nan_bits
                    rows.append((_CANONICALISE, start + _WORD_BYTES * at, *limits))
            words = array.array("Q", [*record.entry, 0, Type.u64.highest])
            self._launches[len(rows)] = _Launch(number, record, words)
            rows.append((_IN_PYTHON, words.buffer_info()[0], 0, 0))
        tables = [
            array.array("Q", [x & Type.u64.mask for row in table for x in row])
            for table in (inputs, rows)
        ]
        self._rows = tables[1]
        for row in self._launches:
            self._choose_threads(row)
        ends = [x.buffer_info()[0] + n * _WORD_BYTES for x in tables for n in (0, len(x))]
        timing = CLOCK, WorkerWord.CALLBACK_TIME, WorkerWord.SITE, ALONE_NANOSECONDS
        places = *ends, state.buffer_info()[0]
        plan = struct.pack(
            "12Q", object.__basicsize__, *places, *timing, *helper_functions().addresses
        )
        self._run_from: Callable[[list[Any], list[int], int], int] = built_in_function(
            _library(), "atlas_sequence", plan, (tables, spare)
        )

    def _choose_threads(self, row: int) -> None:
        _, record, words = self._launches[row]
        is_native = record.is_short
        self._rows[_ROW_WORDS * row] = _LAUNCH if is_native else _IN_PYTHON
        record.set_callback(self._watch.address if is_native else None)
        is_long = _LEAST_SHARED_NANOSECONDS <= words[_LEAST_TIME] < Type.u64.highest
        words[_HELPER] = record.halve(is_native and is_long and not self._runs_to_time)
        self._wants_helper |= bool(words[_HELPER])

    def run(self, arrays: list[Any], scalars: list[int]) -> tuple[int, Stop] | None:
        """If a launch stops, it returns that launch's number and the reason.

        It takes NumPy arrays and bit patterns, and checks neither.
        """
        state = self._state
        if self._runs_to_time:
            self._runs_to_time -= 1
            for row in () if self._runs_to_time else self._launches:
                self._choose_threads(row)
        try:
            if self._wants_helper:
                state[_MAILBOX] = helpers.borrow(state)
            row = self._run_from(arrays, scalars, 0)
            stopped = None if row < 0 else self._finish(row)
            if state[_MAILBOX]:  # not in a `finally`, which Ctrl-C could cut short
                state[_MAILBOX] = 0
                helpers.give_up(state)
        except BaseException as error:  # helpers may still be using the arrays
            if state[_UNFINISHED]:
                self._watched.abort(error)
                self._watched.take_over().finish()
            helpers.give_up(state)
            raise
        return stopped

    def _finish(self, row: int) -> tuple[int, Stop] | None:
        while row >= 0:
            number, record, _ = self._launches[row]
            if self._rows[_ROW_WORDS * row] == _IN_PYTHON:
                self._state[_MAILBOX] = 0
                helpers.give_up(self._state)
                stop = record.run()
            else:
                stop = self._watched.take_over().finish()
                self._state[_UNFINISHED] = 0
            if stop:
                return number, stop
            self._choose_threads(row)
            row = self._run_from([], [], row + 1)
        return None


class _Watched(NamedTuple):
    """Passes callbacks on to the launch that is running, and ends the native loop after that."""

    state: "array.array[int]"  # it also stands for the sequence, as the owner of a helper
    launches: Mapping[int, _Launch]

    def take_over(self) -> LaunchRecord:
        """Leave the running launch, and any helper, to its record."""
        state = self.state
        _, record, words = self.launches[state[_ROW]]
        state[_UNFINISHED], record.started = 1, state[_STARTED]
        if state[_MAILBOX] and words[_HELPER]:
            record.take_helper(state)
        state[_MAILBOX] = 0
        helpers.give_up(state)
        return record

    def tick(self) -> int:
        return self.take_over().tick()

    def abort(self, error: BaseException) -> None:
        self.take_over().abort(error)
