"""The plan that a package runs. It depends on the target, and not on the machine that builds it."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from atlasasm.api.kernel import CompiledKernel
from atlasasm.api.options import Options
from atlasasm.workloads.graph import Task, TaskGraph
from atlasasm.workloads.layouts import EdgeLayout
from atlasasm.workloads.memory import MemoryPlan, plan_memory
from atlasasm.workloads.planner import Plan, make_plan
from atlasasm.workloads.schedule import Decision, Schedule
from atlasasm.workloads.steps import LaunchStep, Step, overwritten_arrays
from atlasasm.workloads.tiling.step import TiledStep

# Tiles are chosen as for this many threads. Any number can share them.
_PLANNED_THREADS = 8


@dataclass(frozen=True, eq=False)
class PackagePlan:
    """Its steps run in order. Each is one launch, or a `TiledStep`."""

    traced: TaskGraph
    scheduled: TaskGraph
    steps: tuple[Step, ...]
    memory: MemoryPlan
    decisions: tuple[Decision, ...]
    layouts: tuple[EdgeLayout, ...]

    @property
    def tasks(self) -> list[Task]:
        """The traced ones, and then those that the schedule has made."""
        scheduled = (task for step in self.steps for task in step.tasks)
        return list(dict.fromkeys([*self.traced.tasks, *scheduled]))

    def originals(self, step: Step) -> list[Task]:
        """The traced tasks that the step replaces, or none if it is just one of them."""
        members = {x for task in step.tasks for x in task.originals}
        originals = [x for x in self.traced.tasks if x in members]
        return [] if type(step) is LaunchStep and originals == [*step.tasks] else originals


def plan_package(graph: TaskGraph, schedule: Schedule, has_tiles: bool) -> PackagePlan:
    """The target replaces the schedule's places, and a pipeline runs as tiles, or in order."""
    kernels = {x.kernel: _with_plain_options(x.kernel) for x in graph.tasks}
    tasks = tuple(dataclasses.replace(x, kernel=kernels[x.kernel]) for x in graph.tasks)
    tile = has_tiles and (schedule.tile or schedule.depth is not None)
    changed = dataclasses.replace(schedule, tile=tile, depth=None, place=None)
    plan = make_plan(TaskGraph(graph.arrays, tasks), changed)
    decisions = plan.decisions
    if not has_tiles and schedule.tile is not False and len(plan.scheduled.tasks) > 1:
        names = tuple(x.name for x in plan.scheduled.tasks)
        decisions += (Decision("tile", names, False, "the target takes only whole launches"),)
    steps = tuple(_steps(plan))
    memory = plan_memory(plan.scheduled, steps)
    return PackagePlan(plan.placed, plan.scheduled, steps, memory, decisions, plan.layouts)


def _with_plain_options(kernel: CompiledKernel) -> CompiledKernel:
    launcher, options = kernel._launcher, Options(threads=_PLANNED_THREADS, tune=False)
    engines = options.engines(launcher.kernel)
    return CompiledKernel(launcher, engines, options, kernel._owner, kernel._config)


def _steps(plan: Plan) -> Iterator[Step]:
    for step in plan.steps:
        if isinstance(step, TiledStep):
            yield step
        else:
            yield from (LaunchStep(x, overwritten_arrays(plan.scheduled, x)) for x in step.tasks)
