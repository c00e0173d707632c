"""Runs the steps of a plan, in the memory that the plan gives them."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from atlasasm.api.fast_paths import explain_failure
from atlasasm.api.fusion_arrays import new_result
from atlasasm.engines.cpu.sequence import Bytes, LaunchSequence, SequencedLaunch
from atlasasm.runtime.arrays import BYTE, Array, Shape, zeros
from atlasasm.runtime.launch import Stop
from atlasasm.support.errors import Fault
from atlasasm.workloads.concurrency import run_at_once
from atlasasm.workloads.graph import Memory, Task, View
from atlasasm.workloads.placement import DeviceStep
from atlasasm.workloads.planner import Plan
from atlasasm.workloads.steps import LaunchStep, Step, note_call, run_task
from atlasasm.workloads.tasks import prepare_task

_LEAST_OVERLAP_SECONDS = 0.0005  # shorter steps would not pay for their threads
_MOST_UNALIGNED_BYTES = 1 << 16  # aligning a smaller array takes longer than it saves


class PlanRunner:
    """Threads may run it at once."""

    def __init__(self, plan: Plan, is_likely_long: bool) -> None:
        self._plan, arrays = plan, plan.scheduled.arrays
        self._kept = [(n, x) for n, x in enumerate(arrays) if x.is_kept and not x.is_given]
        self._initialised = {n for step in plan.steps for n in step.initialised}
        self._initialised -= {n for numbers in plan.memory.cleared for n in numbers}
        self._seconds = dict.fromkeys(plan.overlapping, _LEAST_OVERLAP_SECONDS * is_likely_long)
        self._sequences: list[LaunchSequence] = []  # each thread that runs at once needs its own
        self._new_kept = [(n, _allocator(x.shape, x.dtype)) for n, x in self._kept]
        self._new_buffers = [
            (_allocator((size,), BYTE), [n for n, x in plan.memory.buffer_of.items() if x == place])
            for place, size in enumerate(plan.memory.buffers)
        ]

    def run(self, memory: Memory, scalars: list[int]) -> None:
        try:
            sequence = self._sequences.pop()
        except IndexError:
            return self._run_steps(memory, scalars)
        for number, allocate in self._new_kept:
            if memory[number] is None:
                memory[number] = allocate()
        for allocate, numbers in self._new_buffers:
            buffer = allocate()
            for number in numbers:
                memory[number] = buffer
        if stopped := sequence.run(memory, scalars):
            self._report(self._plan.steps[stopped[0]], stopped[1], memory, scalars)
        self._sequences.append(sequence)
        return None

    def _run_steps(self, memory: Memory, scalars: list[int]) -> None:
        plan, arrays = self._plan, self._plan.scheduled.arrays
        are_zeros = set()  # the system clears new pages when they are first touched
        for number, array in self._kept:
            if memory[number] is None and number in self._initialised:
                memory[number] = new_result(array.shape, array.dtype)
            elif memory[number] is None:
                memory[number] = zeros(array.shape, array.dtype)
                are_zeros.add(number)
            elif number not in plan.scheduled.users:
                _clear(memory[number])
        for allocate, numbers in self._new_buffers:
            buffer = allocate()
            for number in numbers:
                memory[number] = View(number, 0, *arrays[number][1:3]).of(buffer)

        def run_step(place: int) -> None:
            start, step = time.perf_counter(), plan.steps[place]
            for number in plan.memory.cleared[place]:
                if number not in are_zeros:
                    _clear(memory[number])
            try:
                step.run(memory, scalars)
            except Fault as fault:
                if type(step) is DeviceStep:
                    raise
                self._repeat(step, fault, memory, scalars)
            if place in self._seconds:
                self._seconds[place] = time.perf_counter() - start

        if self._gains_from_threads():
            run_at_once(run_step, plan.ancestors)
        else:
            for place in range(len(plan.steps)):
                run_step(place)
        if not self._gains_from_threads() and (sequence := _sequence_of(plan)):
            self._sequences.append(sequence)

    def _gains_from_threads(self) -> bool:
        return max(self._seconds.values(), default=0) >= _LEAST_OVERLAP_SECONDS

    def _report(self, step: Step, stop: Stop, memory: Memory, scalars: Sequence[int]) -> NoReturn:
        """Only now is the launch prepared, to word what stopped it."""
        prepared, arguments = prepare_task(step.tasks[0], memory, scalars, clears=False)
        explain_failure(error := prepared.failure(stop), prepared, arguments)
        if isinstance(error, Fault):
            self._repeat(step, error, memory, scalars)
        raise error

    def _repeat(self, step: Step, fault: Fault, memory: Memory, scalars: Sequence[int]) -> NoReturn:
        """Raise the fault of plain calls. `grouping.py` has made sure that they can run again."""
        tasks = self._plan.originals(step)
        if tasks[1:]:
            for number in self._plan.placed.fresh_arrays(tasks):
                array = self._plan.placed.arrays[number]
                memory[number] = zeros(array.shape, array.dtype)
            try:
                for task in tasks:
                    run_task(task, memory, scalars)
            except Fault as original:
                raise original from None
        else:
            note_call(fault, tasks[0])
        raise fault


def _allocator(shape: Shape, dtype: np.dtype[np.generic]) -> Callable[[], Array]:
    is_small = np.prod(shape, dtype=float) * dtype.itemsize <= _MOST_UNALIGNED_BYTES
    return functools.partial(np.empty if is_small else new_result, shape, dtype)


def _clear(array: Array | None) -> None:
    assert array is not None
    array.reshape(-1).view(BYTE).fill(0)


def _sequence_of(plan: Plan) -> LaunchSequence | None:
    """If every step is a launch of native code that needs only its addresses and scalars."""
    graph, steps = plan.scheduled, [x for x in plan.steps if type(x) is LaunchStep and x.records]
    if not steps or len(steps) < len(plan.steps):
        return None
    if any(
        x.is_kept and not x.is_given and n not in graph.users for n, x in enumerate(graph.arrays)
    ):
        return None
    launches = []
    for step, cleared in zip(steps, plan.memory.cleared, strict=True):
        fills = [Bytes(x, 0, graph.arrays[x].nbytes) for x in cleared]
        launches.append(_sequenced(step.tasks[0], step, fills))
    return LaunchSequence(launches)


def _sequenced(task: Task, step: LaunchStep, fills: list[Bytes]) -> SequencedLaunch:
    assert step.records
    record, (_, addresses, scalars, handles, _) = step.records.new(), step.records
    parts = {x.name: Bytes(x.view.array, x.view.offset, x.view.nbytes) for x in task.operands}
    type_of = task.checked.image.signature.scalar_type
    slots = {x.name: x.slot for x in task.varying}
    for position, name in scalars:
        record.words[position] = task.fixed_bits.get(name, 0)
    for position, name in handles:
        record.words[position] = task.binding.handles[name]
    return SequencedLaunch(
        record,
        fills + [parts[name] for name in task.kernel._launcher.usage.cleared_outputs],
        {position: parts[name] for position, name in addresses},
        {position: slots[name] for position, name in scalars if name in slots},
        {at: (parts[name], type_of(name)) for at, name in scalars if name in parts},
    )
