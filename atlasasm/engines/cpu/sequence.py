"""Runs several launches with one call from Python, as a CUDA graph does.

`sequence.ll` has the code and the tables' layout. It runs a launch on the calling thread alone, so
one that is long enough for worker threads is left to its `LaunchRecord`.
"""

import array
import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from atlasasm.engines.cpu.execution import ALONE_NANOSECONDS, CLOCK, LaunchRecord
from atlasasm.engines.cpu.jit import JitLibrary, built_in_function, bundled_library
from atlasasm.engines.cpu.threads import Watch
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import WorkerWord
from atlasasm.runtime.launch import Stop
from atlasasm.support.forks import delaying_forks

_FILL, _COPY, _LAUNCH, _IN_PYTHON, _CANONICALISE = range(5)
_ROW_WORDS, _WORD_BYTES = 4, 8
_ROW, _STARTED, _CALLED_BACK = range(3)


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


@functools.cache
@delaying_forks()
def _library() -> JitLibrary:
    return bundled_library("sequence.ll", ["atlas_sequence"])


class LaunchSequence:
    """One thread may use it at a time, and none after a launch has stopped or raised."""

    def __init__(self, launches: Sequence[SequencedLaunch]) -> None:
        self._state = array.array("Q", [0, 0, 0])
        self._launches: dict[int, tuple[int, LaunchRecord]] = {}  # by row
        self._watch = Watch()
        self._watch.watched = _Watched(self._state, self._launches)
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
            self._launches[len(rows)] = number, record
            rows.append((_IN_PYTHON, *record.entry))
        tables = [
            array.array("Q", [x & Type.u64.mask for row in table for x in row])
            for table in (inputs, rows)
        ]
        self._rows = tables[1]
        for row in self._launches:
            self._choose_thread(row)
        ends = [x.buffer_info()[0] + n * _WORD_BYTES for x in tables for n in (0, len(x))]
        words = WorkerWord.CALLBACK_TIME, WorkerWord.SITE, ALONE_NANOSECONDS
        state = self._state.buffer_info()[0]
        plan = struct.pack("10Q", object.__basicsize__, *ends, state, CLOCK, *words)
        self._run_from: Callable[[list[Any], list[int], int], int] = built_in_function(
            _library(), "atlas_sequence", plan, (tables, spare)
        )

    def _choose_thread(self, row: int) -> None:
        _, record = self._launches[row]
        is_native = record.is_short
        self._rows[_ROW_WORDS * row] = _LAUNCH if is_native else _IN_PYTHON
        record.set_callback(self._watch.address if is_native else None)

    def run(self, arrays: list[Any], scalars: list[int]) -> tuple[int, Stop] | None:
        """If a launch stops, it returns that launch's number and the reason.

        It takes NumPy arrays and bit patterns, and checks neither.
        """
        try:
            row = self._run_from(arrays, scalars, 0)
            return None if row < 0 else self._finish(row)
        except BaseException as error:  # worker threads may still be using the arrays
            if self._state[_CALLED_BACK]:
                _, record = self._launches[self._state[_ROW]]
                record.abort(error)
                record.finish()
            raise

    def _finish(self, row: int) -> tuple[int, Stop] | None:
        while row >= 0:
            number, record = self._launches[row]
            if self._rows[_ROW_WORDS * row] == _IN_PYTHON:
                stop = record.run()
            else:
                record.started = self._state[_STARTED]
                stop = record.finish()
                self._state[_CALLED_BACK] = 0
            if stop:
                return number, stop
            self._choose_thread(row)
            row = self._run_from([], [], row + 1)
        return None


class _Watched(NamedTuple):
    """Passes callbacks on to the launch that is running, and ends the native loop after that."""

    state: "array.array[int]"
    launches: Mapping[int, tuple[int, LaunchRecord]]

    def _record(self) -> LaunchRecord:
        _, record = self.launches[self.state[_ROW]]
        self.state[_CALLED_BACK], record.started = 1, self.state[_STARTED]
        return record

    def tick(self) -> int:
        return self._record().tick()

    def abort(self, error: BaseException) -> None:
        self._record().abort(error)
