"""`place=`: which engine runs each task, and what stays on a device between tasks."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

from atlasasm.api.kernel import CompiledKernel
from atlasasm.runtime.arrays import address_of
from atlasasm.runtime.device_buffers import DeviceBuffers
from atlasasm.runtime.machine import Machine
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
        engine = step.tasks[0].kernel._options.engine
        return engine if type(step) is LaunchStep and engine in DEVICES else None

    joined: list[Step] = []
    for name, group in itertools.groupby(steps, device):
        run = list(group)
        tasks = tuple(x.tasks[0] for x in run)
        joined += [DeviceStep(graph, tasks)] if name and run[1:] else run
    return tuple(joined)


class DeviceStep:
    """Launches in a row on one device. Their arrays stay there until the last has ended."""

    private = initialised = frozenset[int]()
    scratch_bytes = 0

    def __init__(self, graph: TaskGraph, tasks: tuple[Task, ...]) -> None:
        self.tasks, self.resident = tasks, graph.private_arrays(tasks)  # these never come back
        self._arrays = sorted({x for task in tasks for x in task.arrays})

    def run(self, memory: Memory, scalars: Sequence[int]) -> None:
        machine = Machine(min(x.kernel._options.limit for x in self.tasks))
        machine.device_buffers = on_device = DeviceBuffers()
        arrays = {n: x for n in self._arrays if (x := memory[n]) is not None and x.size}
        for array in arrays.values():
            on_device.register(address_of(array), array.nbytes)
        try:
            for task in self.tasks:
                for operand in (x for x in task.operands if x.is_scalar):
                    machine.on_host(arrays[operand.view.array])
                run_task(task, memory, scalars, machine)
        finally:
            for number in arrays.keys() - self.resident:
                machine.on_host(arrays[number])
