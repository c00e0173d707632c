"""The step that runs a group of tasks tile by tile on a CPU."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from atlasasm.engines.cpu.stages import StagedRecord, StageTable
from atlasasm.runtime.arrays import BYTE, Array, address_of, bits_of, zeros
from atlasasm.runtime.launcher import PreparedLaunch
from atlasasm.workloads.graph import Memory, Task
from atlasasm.workloads.steps import run_task
from atlasasm.workloads.tasks import placeholder, prepare_task, scalar_bits
from atlasasm.workloads.tiling.commands import TableBuilder, Value, clearing
from atlasasm.workloads.tiling.runs import best_runs
from atlasasm.workloads.tiling.scratch import Scratch
from atlasasm.workloads.tiling.tiles import Tiling

if TYPE_CHECKING:
    from atlasasm.engines.cpu.engine import CpuEngine, LoadedKernel


class _Bound(NamedTuple):
    tables: list[StageTable]
    values: list[Value]
    window_bytes: int  # of one thread
    kernels: list["LoadedKernel"]  # their code stays loaded as long as they live
    idle: list[list[StagedRecord]]  # each thread that calls at once needs its own


def engine_of(task: Task) -> "CpuEngine":
    engine = task.kernel._engines.cpu_engine
    assert engine
    return engine


def threads_of(tasks: Sequence[Task]) -> int:
    return min(engine_of(task).threads for task in tasks)


def _address(array: Array | None) -> int:
    assert array is not None
    return address_of(array)


class TiledStep:
    def __init__(self, tiling: Tiling, scratch: Scratch) -> None:
        self._scratch = scratch
        self.tasks, threads = tiling.tasks, threads_of(tiling.tasks)
        self.runs = best_runs(tiling, threads)
        self.tiling = tiling = self.runs.tiling
        self.threads = min(threads, self.runs.count)
        self.private = tiling.windowed - tiling.exported
        overwritten, cleared = clearing(self.runs)
        self.initialised = overwritten.union(cleared, tiling.exported) - self.private
        self.scratch_bytes = self.threads * sum(x.capacity for x in self.runs.windows.values())
        self._reach = max((tiling.graph.arrays[x].nbytes for x in tiling.windowed), default=0)
        self._bound: dict[object, _Bound] = {}

    def run(self, memory: Memory, scalars: Sequence[int]) -> None:
        bits = [scalar_bits(task, memory, scalars) for task in self.tasks]
        key = tuple(
            task.kernel._engines.scalars_key({**task.fixed_bits, **own})
            for task, own in zip(self.tasks, bits, strict=True)
            if task.kernel._engines.keys_scalars
        )
        bound = self._bound.get(key) or self._bind(memory, scalars)
        if bound is None:
            self._run_whole(memory, scalars)
            return
        self._bound[key] = bound
        try:
            records = bound.idle.pop()
        except IndexError:
            records = [StagedRecord(table, self.threads) for table in bound.tables]
        values, accumulators = [], []
        for kind, number, name, size in bound.values:
            if kind == "sums":
                accumulators.append(np.zeros(size, BYTE))
                values.append(address_of(accumulators[-1]))
            else:
                values.append(bits[number][name] if kind == "scalar" else _address(memory[number]))
        for operand, pattern in self.tiling.fills:
            bits_of(operand.view.of(memory[operand.view.array]))[...] = pattern
        with self._scratch.lent(self.threads, bound.window_bytes, self._reach) as windows:
            for record in records:
                record.set_values(windows, values)
                if stop := record.run():
                    raise self._prepare(memory, scalars)[record.stopped_stage].failure(stop)
        bound.idle.append(records)

    def _prepare(self, memory: Memory, scalars: Sequence[int]) -> list[PreparedLaunch]:
        """Launches to describe, not to run."""
        memory = memory.copy()
        for number in self.private:
            array = self.tiling.graph.arrays[number]
            memory[number] = np.ndarray(array.shape, array.dtype, placeholder(array.nbytes))
        return [prepare_task(task, memory, scalars, clears=False)[0] for task in self.tasks]

    def _bind(self, memory: Memory, scalars: Sequence[int]) -> _Bound | None:
        launches = [prepared.launch for prepared in self._prepare(memory, scalars)]
        pairs = list(zip(self.tasks, launches, strict=True))
        if any(task.kernel._engines.is_guarding(launch) for task, launch in pairs):
            return None
        kernels = [engine_of(task).code_for(launch) for task, launch in pairs]
        builder = TableBuilder(self.runs)
        tables = builder.build(launches, kernels)
        return _Bound(tables, [*builder.values], builder.window_bytes, kernels, [])

    def _run_whole(self, memory: Memory, scalars: Sequence[int]) -> None:
        """The race guard must see a kernel's first launches on real arrays, as in plain calls."""
        memory, arrays = memory.copy(), self.tiling.graph.arrays
        for number in self.private | self.initialised:
            if number in self.private:
                memory[number] = zeros(arrays[number].shape, arrays[number].dtype)
            elif (whole := memory[number]) is not None:
                whole.reshape(-1).view(BYTE).fill(0)
        for task in self.tasks:
            run_task(task, memory, scalars)
