"""`place=`: which engine runs each task, and what stays on a device between tasks."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

from atlasasm.api.kernel import CompiledKernel
from atlasasm.runtime.arrays import Array, address_of, zeros
from atlasasm.runtime.device_buffers import DeviceBuffers
from atlasasm.runtime.machine import Machine
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.graph import Memory, Task, TaskGraph
from atlasasm.workloads.schedule import Decision, Schedule, is_named
from atlasasm.workloads.steps import LaunchStep, Step, run_task

DEVICES = ("opencl", "cuda")


def place_tasks(graph: TaskGraph, schedule: Schedule) -> tuple[TaskGraph, list[Decision]]:
    tasks, moved = [], dict[str, list[str]]()
    for task in graph.tasks:
        engine = _engine_for(task, schedule)
        if engine and engine != task.kernel._options.engine:
            task = dataclasses.replace(task, kernel=_on_engine(task.kernel, engine))
            moved.setdefault(engine, []).append(task.name)
        tasks.append(task)
    decisions = [Decision("place", (*names,), True, f"on {x}") for x, names in moved.items()]
    return (dataclasses.replace(graph, tasks=tuple(tasks)) if moved else graph), decisions


def _engine_for(task: Task, schedule: Schedule) -> str | None:
    place = schedule.place
    if place is None or isinstance(place, str):
        return place
    names = sorted((name for name in place if is_named(task, name)), key=len)
    return place[names[-1]] if names else None  # `blur.2` overrides `blur`


@functools.lru_cache(maxsize=256)
def _on_engine(kernel: CompiledKernel, engine: str) -> CompiledKernel:
    tune = kernel._options.tune if engine in ("auto", "native") else None
    options = dataclasses.replace(kernel._options, engine=engine, tune=tune)
    launcher = kernel._launcher
    engines = options.engines(launcher.kernel)
    return CompiledKernel(launcher, engines, options, kernel._owner, kernel._config)


def join_device_steps(graph: TaskGraph, steps: Sequence[Step]) -> tuple[Step, ...]:
    def device(step: Step) -> str | None:
        task, engine = step.tasks[0], step.tasks[0].kernel._options.engine
        if type(step) is not LaunchStep or engine not in DEVICES:
            return None
        may_run_again = any(footprints_of(x).may_fault for x in task.parts)
        return None if may_run_again else engine

    joined: list[Step] = []
    for name, group in itertools.groupby(steps, device):
        run = list(group)
        tasks = tuple(x.tasks[0] for x in run)
        joined += [DeviceStep(graph, tasks)] if name and run[1:] else run
    return tuple(joined)


class DeviceStep:
    """Launches in a row on one device. Their arrays stay there until the last has ended.

    A fault is already that of a traced task, and the tasks before it must not run again.
    """

    initialised = frozenset[int]()
    scratch_bytes = 0

    def __init__(self, graph: TaskGraph, tasks: tuple[Task, ...]) -> None:
        self._graph, self.tasks, self.private = graph, tasks, graph.private_arrays(tasks)

    def run(self, memory: Memory, scalars: Sequence[int]) -> None:
        graph, memory = self._graph, memory.copy()
        machine = Machine(min(x.kernel._options.limit for x in self.tasks))
        machine.device_buffers = on_device = DeviceBuffers()
        held: dict[int, Array] = {}
        try:
            for task in self.tasks:
                for number in task.arrays - held.keys():
                    if (array := memory[number]) is None:
                        _, dtype, shape, *_ = graph.arrays[number]
                        memory[number] = array = zeros(shape, dtype)
                    if array.size:
                        held[number] = array
                        on_device.register(address_of(array), array.nbytes)
                for operand in (x for x in task.operands if x.is_scalar):
                    machine.on_host(held[operand.view.array])
                run_task(task, memory, scalars, machine)
                for number in task.arrays & self.private & held.keys():
                    if graph.users[number][-1] is task:
                        on_device.unregister(address_of(held.pop(number)))
                        memory[number] = None
        finally:
            for number in held.keys() - self.private:
                machine.on_host(held[number])
