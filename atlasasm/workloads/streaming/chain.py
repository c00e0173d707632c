"""Runs a workload's streamed tasks on each chunk, here or on a worker."""

import functools
import io
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from atlasasm.api.kernel import CompiledKernel, KernelSource
from atlasasm.api.options import Options
from atlasasm.api.program import Program
from atlasasm.api.streams import worker_options
from atlasasm.runtime.arrays import Array, zeros
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.launchers import launcher_of
from atlasasm.runtime.machine import Machine
from atlasasm.runtime.variables import VariableMemory
from atlasasm.stream.launches import PartialResult
from atlasasm.stream.plan import CutBuffer, StreamPlan
from atlasasm.stream.reader import Chunk
from atlasasm.support.errors import Fault
from atlasasm.workloads.executor import run_in_order
from atlasasm.workloads.graph import Memory, Operand, Task, TaskGraph
from atlasasm.workloads.grouping import may_fault
from atlasasm.workloads.steps import overwritten_arrays
from atlasasm.workloads.streaming.chunks import ChunkCutter, Slabs
from atlasasm.workloads.streaming.merges import Merge, is_written, merge_of
from atlasasm.workloads.streaming.partition import Tasks
from atlasasm.workloads.tasks import scalar_bits
from atlasasm.workloads.windows import Window, WindowedTask, fill_cleared, whole_window


@dataclass(frozen=True, eq=False)
class Chain:
    """All that a stream does once it has begun. It holds no array."""

    graph: TaskGraph
    tasks: Tasks  # after fusion
    originals: Tasks
    after: Tasks
    names: Mapping[int, str]  # of the arrays, as the stream's plan and its `fixed` have them
    scalars: list[int]
    cuts: Mapping[int, CutBuffer]  # of the split arrays
    outputs: frozenset[int]  # those that have a sink
    private: frozenset[int]  # those that have no source either

    @property
    def memory_limit(self) -> int:
        return min((x.kernel._options.limit for x in self.graph.tasks), default=Options().limit)

    @cached_property
    def merges(self) -> dict[tuple[Task, str], Merge]:
        """By task and operand, in order. Every streamed use of their arrays is among them."""
        found: dict[int, list[tuple[Task, str, Merge | None]]] = {}
        for task in dict.fromkeys((*self.tasks, *self.originals)):
            for x in task.operands:
                if x.view.array not in self.cuts:
                    found.setdefault(x.view.array, []).append((task, x.name, merge_of(task, x)))
        merged = (uses for uses in found.values() if all(x for _, _, x in uses))
        return {(task, name): x for uses in merged for task, name, x in uses if x}

    def carried(self, task: Task) -> list[Operand]:
        """Its operands that are whole, and that all chunks change in one copy."""
        whole = (x for x in task.operands if x.view.nbytes and x.view.array not in self.cuts)
        return [x for x in whole if is_written(task, x) and (task, x.name) not in self.merges]

    def cutter(self, tasks: Tasks, total: int) -> ChunkCutter:
        return ChunkCutter(self.graph, tasks, self.cuts, self.outputs, total)

    def runner(self, plan: StreamPlan, fixed: Mapping[str, Any], machine: Machine) -> "ChainRunner":
        return ChainRunner(self, plan, fixed)

    def finish(self, memory: Memory, merged: Mapping[str, Array]) -> None:
        """Complete the whole arrays, given the merged results of all chunks."""
        for (task, _), merge in self.merges.items():
            if task in self.tasks:
                merge.apply(merged[merge.buffer.name], memory[merge.view.array])
        run_once(self.graph, self.after, memory, self.scalars)

    def recipe(self) -> Callable[[], "Chain"]:
        """A function that makes it again, from the kernels' linked programs alone."""
        return _Recipe(self)


def run_once(graph: TaskGraph, tasks: Tasks, memory: Memory, scalars: list[int]) -> None:
    """Run some tasks on whole arrays. Those that have no memory yet start as zeros."""
    used = {n for task in tasks for n in task.arrays}
    arrays = tuple(
        x._replace(is_given=memory[n] is not None or n not in used, is_kept=True)
        for n, x in enumerate(graph.arrays)
    )
    run_in_order(TaskGraph(arrays, tasks), memory, scalars)


class _Recipe:
    """It is pickled only if the stream goes to workers."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def __call__(self) -> Chain:
        return self._chain

    def __reduce__(self) -> tuple[object, ...]:
        _ProgramPickler(data := io.BytesIO()).dump(self._chain)
        return functools.partial, (pickle.loads, data.getvalue())


class _ProgramPickler(pickle.Pickler):
    """A kernel's own pickle may import the module that defines it."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, CompiledKernel):
            return NotImplemented
        assert isinstance(value._owner, KernelSource)
        launcher, options = value._launcher, worker_options(value._options)
        name = launcher.kernel.image.kernel.name
        return _compiled, (value._owner.program, name, launcher.variables, options, value._config)


def _compiled(
    program: Program,
    name: str,
    variables: VariableMemory,
    options: Options,
    config: LaunchConfig | None,
) -> CompiledKernel:
    launcher = launcher_of(program._launcher(name).kernel, variables)
    again = functools.partial(_compiled, program, name, variables, options, None)
    engines = options.engines(launcher.kernel)
    return CompiledKernel(launcher, engines, options, KernelSource(program, again), config)


class ChainRunner:
    """If a fused task faults, the chunk runs again as the traced tasks, to report their fault."""

    def __init__(self, chain: Chain, plan: StreamPlan, fixed: Mapping[str, Any]) -> None:
        self._chain, self._plan = chain, plan
        self._memory: Memory = [fixed.get(chain.names[n]) for n in range(len(chain.names))]
        self._cuts = {n: x for n, x in chain.cuts.items() if n not in chain.private}
        self._tasks = _Tasks(chain, chain.tasks, plan, self._memory)
        may_repeat = any(x.parts and may_fault(x) for x in chain.tasks)
        written = {x.view.array for t in chain.tasks for x in t.operands if is_written(t, x)}
        self._saved = [n for n in self._cuts if may_repeat and n in written]
        self._may_repeat = may_repeat

    @property
    def engine_name(self) -> str | None:
        return self._tasks.engine_name

    def run(self, chunk: Chunk) -> PartialResult:
        windows = {
            n: _window(cut, chunk.origin, chunk.arrays[cut.buffer.name])
            for n, cut in self._cuts.items()
        }
        inputs = (n for n in self._saved if self._cuts[n].buffer.direction != "out")
        saved = {n: windows[n].data.copy() for n in inputs}
        try:
            return PartialResult(self._tasks.run(chunk, windows), None)
        except Fault as fault:
            if not self._may_repeat:
                raise
            fused = fault
        for number in self._saved:
            windows[number].data[...] = saved.get(number, 0)
        _Tasks(self._chain, self._chain.originals, self._plan, self._memory).run(chunk, windows)
        raise fused

    def close(self) -> None:
        """It holds nothing but memory."""


def _window(cut: CutBuffer, origin: int, rows: Array) -> Window:
    return whole_window(rows)._replace(start=cut.start(origin) * cut.row_bytes)


class _Tasks:
    """The streamed tasks, fused or not, with memory for the arrays between them."""

    def __init__(self, chain: Chain, tasks: Tasks, plan: StreamPlan, memory: Memory) -> None:
        self._chain, self._length, self._total = chain, plan.chunk, plan.total or 0
        self._cutter, cuts = chain.cutter(tasks, self._total), chain.cuts
        self._launches = [
            WindowedTask(task, frozenset(x.name for x in task.operands if x.view.array in cuts))
            for task in tasks
        ]
        self._scalars = [scalar_bits(task, memory, chain.scalars) for task in tasks]
        self._whole = {n: whole_window(x) for n, x in enumerate(memory) if x is not None}
        users = TaskGraph(chain.graph.arrays, tasks).users
        self._scratch = {
            n: (cut, zeros((cut.window_bytes(plan.chunk),)))
            for n, cut in cuts.items()
            if n in users and n in chain.private
        }
        self._cleared = [
            n for n in self._scratch if n not in overwritten_arrays(chain.graph, users[n][0])
        ]
        self._origins, self._slabs = range(0), list[Slabs]()  # of the next chunks

    @property
    def engine_name(self) -> str | None:
        return next((x.engine_name for x in self._launches if x.engine_name), None)

    def run(self, chunk: Chunk, given: Mapping[int, Window]) -> dict[str, Array]:
        """Returns the chunk's partial results."""
        if not self._launches:
            return {}
        if chunk.origin not in self._origins:
            edges = self._cutter.edges(chunk.origin, self._length)
            self._origins = range(chunk.origin, edges[-1], self._length)
            self._slabs = self._cutter.slabs(edges)
        windows, place = {**self._whole, **given}, self._origins.index(chunk.origin)
        for number, (cut, data) in self._scratch.items():
            windows[number] = _window(cut, chunk.origin, data)
        for number in self._cleared:
            windows[number].data.fill(0)
        partials: dict[str, Array] = {}
        for launch, scalars, slabs in zip(self._launches, self._scalars, self._slabs, strict=True):
            own, run = slabs.own.at(place), slabs.run.at(place)
            partials |= self._run_task(launch, own, run, windows, scalars, not chunk.origin)
        return partials

    def _run_task(
        self,
        launch: WindowedTask,
        own: range,
        run: range,
        windows: Mapping[int, Window],
        scalars: Mapping[str, int],
        is_first: bool,
    ) -> dict[str, Array]:
        task, chain = launch.task, self._chain
        operands = {x.name: windows[x.view.array] for x in task.operands}
        carried = chain.carried(task)
        for x in task.operands:
            if x.view.array in chain.cuts or (is_first and x in carried):
                fill_cleared(task, x, operands[x.name])
        merges = {name: x for (user, name), x in chain.merges.items() if user is task}
        if not merges and not carried:
            launch.run(run, operands, scalars)
            return {}
        # The slabs of other chunks must not count twice, so they update copies that are dropped.
        below = range(run.start, own.start) if own else run
        above = range(own.stop, run.stop) if own else own
        views = {x.name: x.view for x in task.operands if x in carried or x.name in merges}
        dropped = {k: Window(x.offset, zeros((x.nbytes,))) for k, x in views.items() if run != own}
        partials = {name: x.identity() for name, x in merges.items()}
        kept = {k: whole_window(x)._replace(start=views[k].offset) for k, x in partials.items()}
        sums: dict[str, Array] = {}
        launch.run(below, operands | dropped, scalars)
        launch.run(own, operands | kept, scalars, sums)
        launch.run(above, operands | dropped, scalars)
        for name, merge in merges.items():
            if merge.is_summed:
                assert name in sums or not partials[name].any()
                partials[name] = sums[name] if name in sums else np.zeros(merge.shape, np.uint64)
        return {merges[name].buffer.name: x for name, x in partials.items()}
