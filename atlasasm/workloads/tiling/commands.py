"""Turns runs of tiles into a table of commands for `engines/cpu/stages.py`.

The kernels are those of plain calls. Each call runs some of a launch's blocks, with the bases of
its windows shifted, so that its indices and checks are still those of the whole arrays.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from atlasasm.engines.cpu.engine import LoadedKernel
from atlasasm.engines.cpu.stages import (
    NOTHING,
    RECORDS,
    WINDOWS,
    WORD_BYTES,
    Command,
    Stage,
    StageTable,
)
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import BUFFER_FIELDS, CACHE_LINE, LaunchWord
from atlasasm.runtime.launch import Launch
from atlasasm.runtime.packing import accumulator_bytes, handle_table
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.graph import View
from atlasasm.workloads.tiling.accesses import Integers
from atlasasm.workloads.tiling.runs import Runs

_Operand = tuple[int, Integers | int]  # the number of a value, and what each tile adds to it


class Value(NamedTuple):
    """What each run supplies: an array's address, a scalar's bits, or zeroed accumulators."""

    kind: Literal["array", "scalar", "sums"]
    number: int  # of the array, or of the stage
    name: str = ""
    nbytes: int = 0


def clearing(runs: Runs) -> tuple[frozenset[int], dict[int, Integers]]:
    """The arrays that start as zeros but need no clearing, and the whole ones that tiles clear."""
    tiling, graph = runs.tiling, runs.tiling.graph
    overwritten, cleared = set[int](), dict[int, Integers]()
    scalars = {x.array for x in tiling.accesses if x.operand.is_scalar}  # read before any tile
    for array in graph.fresh_arrays(tiling.tasks) - {x.operand.view.array for x in tiling.fills}:
        first = graph.users[array][0]
        operand, *others = (x for x in first.operands if x.view.array == array)
        is_all = not others and operand.view.nbytes == graph.arrays[array].nbytes
        if is_all and operand.writes and footprints_of(first).operands[operand.name].is_overwritten:
            overwritten.add(array)
        elif (
            array not in tiling.windowed | scalars
            and (ends := runs.cleared_ends(array)) is not None
        ):
            cleared[array] = ends
    return frozenset(overwritten), cleared


class TableBuilder:
    """Each of its steps is one command of every tile, and does nothing in some."""

    def __init__(self, runs: Runs) -> None:
        self._runs, self._tiling = runs, runs.tiling
        self._overwritten, self._cleared = clearing(runs)
        self.values: dict[Value, int] = {}
        self._steps: list[Integers] = []
        self._bases: dict[int, Integers] = {}
        self._record_bytes, self.window_bytes = CACHE_LINE, 0
        self._stages: list[Stage] = []
        for array in runs.windows:
            self._slide(array)
        for array, ends in self._cleared.items():
            self._add(Command.ZERO, self._address(array), first=np.append(0, ends[:-1]), end=ends)

    def add_stage(self, launch: Launch, kernel: LoadedKernel) -> None:
        """For each task in turn."""
        self._stages.append(self._call(len(self._stages), launch, kernel))

    def finish(self) -> list[StageTable]:
        """One for the runs, and then one for any seams."""
        for array in sorted(self._tiling.exported):
            self._export(array)
        steps = np.stack(self._steps, axis=1)
        is_needed = steps[..., -2] < steps[..., -1]
        starts = np.append(0, is_needed.sum(axis=1).cumsum())
        runs = starts[np.append(self._runs.is_first, True)]
        commands, count = steps[is_needed], self._runs.count
        table = StageTable(self._stages, commands, runs, len(self.values))
        return [table._replace(runs=x) for x in (runs[: count + 1], runs[count:]) if len(x) > 1]

    def _add(
        self,
        command: Command,
        target: _Operand,
        source: _Operand = (NOTHING, 0),
        first: Integers | int = 0,
        end: Integers | int = 0,
    ) -> None:
        step = np.empty((len(self._runs.is_first), 7), np.int64)
        for place, column in enumerate((command, *target, *source, first, end)):
            step[:, place] = column
        self._steps.append(step)

    def _set(self, place: int, value: int, offset: Integers | int = 0) -> None:
        """In each run's first tile, and wherever it changes."""
        is_needed = self._runs.is_first | (offset != np.roll(offset, 1))
        self._add(Command.SET, (RECORDS, place), (value, offset), 0, is_needed.astype(np.int64))

    def _number(self, value: Value) -> int:
        return self.values.setdefault(value, NOTHING + 1 + len(self.values))

    def _address(self, array: int, offset: int = 0) -> _Operand:
        if array in self._bases:
            return WINDOWS, self._bases[array] + offset
        return self._number(Value("array", array)), offset

    def _slide(self, array: int) -> None:
        window = self._runs.windows[array]
        self._bases[array] = base = self.window_bytes - window.origins
        self.window_bytes += window.capacity + -window.capacity % CACHE_LINE
        before = np.roll(base, 1)
        moved = np.where(base != before, window.fresh, 0)
        self._add(Command.MOVE, (WINDOWS, base), (WINDOWS, before), window.starts, moved)
        if array not in self._overwritten:
            self._add(Command.ZERO, (WINDOWS, base), first=window.fresh, end=window.ends)

    def _export(self, array: int) -> None:
        whole, finished = (self._number(Value("array", array)), 0), self._tiling.finished(array)
        self._add(Command.MOVE, whole, self._address(array), finished[:-1], finished[1:])
        rest = np.zeros(self._tiling.count, np.int64)
        rest[-1] = self._tiling.graph.arrays[array].nbytes
        self._add(Command.ZERO, whole, first=finished[-1], end=rest)

    def _call(self, number: int, launch: Launch, kernel: LoadedKernel) -> Stage:
        task, record = self._tiling.tasks[number], self._record_bytes
        words, _ = kernel.packer.pack(launch)
        views: dict[str | int, View] = {x.name: x.view for x in task.operands if not x.is_scalar}
        by_handle = {launch.arrays[str(name)].handle: view for name, view in views.items()}
        views |= by_handle.items()
        start = record + WORD_BYTES * LaunchWord.ARGUMENTS
        for position, value in self._arguments(number, launch, kernel, views):
            self._set(start + WORD_BYTES * position, *value)
        if kernel.packer.table_words:  # each thread has its own copy, after the arguments
            table, width = handle_table(launch.memory.buffers), len(BUFFER_FIELDS)
            table_start = start + WORD_BYTES * len(words)
            self._set(start + WORD_BYTES * kernel.packer.table_words[0], RECORDS, table_start)
            for handle, view in by_handle.items():
                position = handle % (len(table) // width) * width + BUFFER_FIELDS.index("base")
                self._set(table_start + WORD_BYTES * position, *self._address(*view[:2]))
            words += table
        if self._writes_for_the_cache(number):
            for position, argument in enumerate(kernel.descriptor.arguments):
                if argument.kind == "streaming":
                    words[position] = Type.u64.mask
        blocks = launch.geometry.block_count // footprints_of(task).slabs
        first, end = self._runs.firsts[number] * blocks, self._runs.stops[number] * blocks
        self._add(Command.CALL, (RECORDS, record), (NOTHING, kernel.code.address), first, end)
        block_size = launch.geometry.block_size
        stage = Stage(kernel.descriptor, block_size, launch.shared_bytes, record, words)
        self._record_bytes = stage.end
        return stage

    def _arguments(
        self, number: int, launch: Launch, kernel: LoadedKernel, views: dict[str | int, View]
    ) -> Iterator[tuple[int, _Operand]]:
        """Those that differ between runs, tiles or threads, with their positions."""
        arguments, task = kernel.descriptor.arguments, self._tiling.tasks[number]
        sums = accumulator_bytes(arguments, launch)
        for position, (kind, key, _) in enumerate(arguments):
            if kind == "base" and key in views:
                yield position, self._address(*views[key][:2])
            elif kind == "scalar" and key not in task.fixed_bits:
                yield position, (self._number(Value("scalar", number, str(key))), 0)
            elif kind == "sums":
                yield position, (self._number(Value("sums", number, str(key), sums[position])), 0)

    def _writes_for_the_cache(self, number: int) -> bool:
        """Then its stores must not bypass the cache."""
        tasks = self._tiling.tasks
        others = [task.arrays for task in tasks if task is not tasks[number]]
        cached = self._tiling.windowed.union(self._cleared, *others)
        return not cached.isdisjoint(tasks[number].written_arrays)
