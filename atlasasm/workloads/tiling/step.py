"""The step that runs a group of tasks tile by tile on a CPU."""

import contextlib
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
    def __init__(self, tiling: Tiling) -> None:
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
        scratch = None
        with contextlib.suppress(OSError):  # whole arrays may need less address space
            if bound := self._bound.get(key) or self._bind(memory, scalars):
                self._bound[key] = bound
                scratch = Scratch(self.threads, bound.window_bytes, self._reach)
        if not (scratch and bound):
            self._run_whole(memory, scalars)
            return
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
        for record in records:
            record.set_values(scratch.addresses, values)
            if stop := record.run():
                del scratch  # the report needs address space too
                raise self._prepare(self.tasks[record.stopped_stage], memory, scalars).failure(stop)
        scratch.release()
        bound.idle.append(records)

    def _prepare(self, task: Task, memory: Memory, scalars: Sequence[int]) -> PreparedLaunch:
        """A launch to describe, not to run. It holds address space for its windows' arrays."""
        memory = memory.copy()
        for number in self.private & task.arrays:
            array = self.tiling.graph.arrays[number]
            memory[number] = np.ndarray(array.shape, array.dtype, placeholder(array.nbytes))
        return prepare_task(task, memory, scalars, clears=False)[0]

    def _bind(self, memory: Memory, scalars: Sequence[int]) -> _Bound | None:
        """None while the race guard must see a kernel's launches on real arrays."""
        builder, kernels = TableBuilder(self.runs), []
        for task in self.tasks:
            launch = self._prepare(task, memory, scalars).launch
            if task.kernel._engines.is_guarding(launch):
                return None
            kernels.append(engine_of(task).code_for(launch))
            builder.add_stage(launch, kernels[-1])
            del launch
        return _Bound(builder.finish(), [*builder.values], builder.window_bytes, kernels, [])

    def _run_whole(self, memory: Memory, scalars: Sequence[int]) -> None:
        """As plain calls do. An array that would have had a window is freed after its last use."""
        memory, graph = memory.copy(), self.tiling.graph
        for number in self.initialised:
            if (whole := memory[number]) is not None:
                whole.reshape(-1).view(BYTE).fill(0)
        for task in self.tasks:
            for number in (x for x in self.private if graph.users[x][0] is task):
                memory[number] = zeros(graph.arrays[number].shape, graph.arrays[number].dtype)
            run_task(task, memory, scalars)
            for number in (x for x in self.private if graph.users[x][-1] is task):
                memory[number] = None
