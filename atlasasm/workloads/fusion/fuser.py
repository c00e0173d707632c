"""Chooses the groups of tasks to fuse, and replaces each with one task."""

import dataclasses
import functools
import math
from collections.abc import Mapping

from atlasasm.api.backend import compile
from atlasasm.api.kernel import CompiledKernel
from atlasasm.api.options import Options
from atlasasm.api.program import Program, program_of
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.limits import MAX_LOCAL_BYTES
from atlasasm.support.diagnostics import Location, listed
from atlasasm.workloads.fusion.coarsening import coarsened
from atlasasm.workloads.fusion.errors import CannotFuseError
from atlasasm.workloads.fusion.launches import FusedLaunch, fused_launch
from atlasasm.workloads.fusion.stages import Stage, stage_of
from atlasasm.workloads.fusion.storage import Storage, plan_storage
from atlasasm.workloads.fusion.writer import write_module
from atlasasm.workloads.graph import Task, TaskGraph
from atlasasm.workloads.grouping import Tasks, group_tasks
from atlasasm.workloads.schedule import Decision, Schedule
from atlasasm.workloads.tasks import make_task

# A longer kernel is slow to compile. Nor is it coarsened, so each operation waits for the last.
_MOST_STAGES, _MOST_OPERATIONS, _MOST_BUFFERS = 32, 750, 24
# Roughly how many operations an instruction becomes, by its name or its category.
_OPERATIONS = {"sin": 200, "cos": 200, "tan": 200, "sqrt": 5, "rsqrt": 10}
_OPERATIONS |= {"transcendental": 100, "memory": 3, "atomic": 20}
_MOST_INSTRUCTIONS = 20_000  # even if a schedule asks for more


def fuse_tasks(graph: TaskGraph, schedule: Schedule) -> tuple[TaskGraph, list[Decision]]:
    if not schedule.fuse or len(graph.tasks) < 2:
        return graph, []
    fuser, required = _Fuser(graph, schedule), () if schedule.fuse is True else schedule.fuse
    groups, decisions = group_tasks(graph, "fuse", fuser.obstacle, required, fuser.drawback)
    if len(groups) == len(graph.tasks):
        return graph, decisions
    tasks = tuple(fuser.fused(group) if group[1:] else group[0] for group in groups)
    return dataclasses.replace(graph, tasks=tasks), decisions


class _Fuser:
    def __init__(self, graph: TaskGraph, schedule: Schedule) -> None:
        self._graph = graph
        self._channels = schedule.depth if isinstance(schedule.depth, Mapping) else ()
        self._stages: dict[Task, Stage | str] = {}
        self._layouts: dict[Tasks, tuple[list[Stage], FusedLaunch, list[Storage]]] = {}

    def _stage(self, task: Task) -> Stage:
        if task not in self._stages:
            try:
                self._stages[task] = stage_of(task)
            except CannotFuseError as error:
                self._stages[task] = str(error)
        if isinstance(stage := self._stages[task], str):
            raise CannotFuseError(stage)
        return stage

    def obstacle(self, group: Tasks) -> str | None:
        try:
            stages = [*map(self._stage, group)]
            _check_options(group)
            try:
                self._lay_out(group, stages)
            except CannotFuseError:
                if (copies := coarsened(stages)) == stages:
                    raise
                self._lay_out(group, copies)
        except CannotFuseError as error:
            return str(error)
        return None

    def _lay_out(self, group: Tasks, stages: list[Stage]) -> None:
        _check_limits(stages)
        launch = fused_launch(stages)
        self._layouts[group] = stages, launch, plan_storage(self._graph, stages, launch)

    def drawback(self, group: Tasks) -> str | None:
        """Why a group that has no obstacle is better left apart."""
        stages, launch, storages = self._layouts[group]
        for storage in storages:
            name = self._graph.arrays[storage.array].name
            if name in self._channels and storage.uses[1:]:
                return f"the schedule gives {name} a depth"
            for stage in (x.stage for x in storage.uses if x.stores and storage.placing):
                if stage.factor > 1:  # interleaved stores cost more than fusion saves
                    stores = f"each lane would store {stage.factor} results of {stage.name}"
                    return f"{stores}, which is slower than a launch with a lane for each"
        operations = sum(_operations(x) for stage in stages for x in stage.flow.code.values())
        if len(group) > _MOST_STAGES or operations > _MOST_OPERATIONS:
            return "one kernel would be too long to compile and run quickly"
        if sum(bool(storage.placing) for storage in storages) > _MOST_BUFFERS:
            return "one kernel would sweep too many arrays at once"
        looping = [stage.name for stage in stages if stage.flow.has_long_loop and not stage.phase]
        if len(looping) > 1:
            return f"{listed(looping)} have long loops, so they would gain little"
        for stage in stages:
            if 2 * math.prod(stage.extent) < math.prod(launch.extent):
                return f"{stage.name} would leave most of the lanes idle"
            if stage.cooperation and stage.flow.has_long_loop:
                return f"{stage.name} {stage.cooperation} and a long loop, so it would gain little"
        return None

    def fused(self, group: Tasks) -> Task:
        module, arguments = write_module(*self._layouts[group])
        (body,), options = module.bodies, group[0].kernel._options
        kernel = _compiled(program_of(module), body.locations, options)
        name = "+".join(task.name for task in group)
        task, _ = make_task(name, kernel, arguments, self._graph.arrays, group[0].at)
        return dataclasses.replace(task, parts=tuple(x for task in group for x in task.originals))


def _operations(instruction: Instruction) -> int:
    return _OPERATIONS.get(instruction.opcode.name) or _OPERATIONS.get(instruction.category, 1)


def _check_options(group: Tasks) -> None:
    first = group[0]
    for task in group[1:]:
        for name in Options.__slots__:
            if getattr(first.kernel._options, name) != getattr(task.kernel._options, name):
                raise CannotFuseError(f"{first.name} and {task.name} differ in the option {name}")


def _check_limits(stages: list[Stage]) -> None:
    local = (x for stage in stages for x in stage.task.checked.image.local.values())
    if sum(array.nbytes for array in local) > MAX_LOCAL_BYTES // 2:
        raise CannotFuseError("one kernel would need too much local memory")
    if sum(len(stage.flow.code) for stage in stages) > _MOST_INSTRUCTIONS:
        raise CannotFuseError("one kernel would be too long")


@functools.lru_cache(maxsize=128)
def _compiled(program: Program, _lines: tuple[Location, ...], options: Options) -> CompiledKernel:
    """Graphs of other sizes share its code. Equal programs may come from different lines."""
    return compile(program, **{name: getattr(options, name) for name in Options.__slots__})
