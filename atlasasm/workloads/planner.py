"""Applies a schedule to a graph."""

import dataclasses
from dataclasses import dataclass

from atlasasm.runtime.budget import format_size
from atlasasm.workloads.concurrency import is_narrow, overlapping_steps, step_ancestors
from atlasasm.workloads.fusion import fuse_tasks
from atlasasm.workloads.graph import Task, TaskGraph
from atlasasm.workloads.layout_checks import with_declared_layouts
from atlasasm.workloads.layouts import EdgeLayout, edge_layouts, relayout_decisions
from atlasasm.workloads.memory import MemoryPlan, plan_memory
from atlasasm.workloads.pipelining.choosing import is_pipelined, pipeline_tasks
from atlasasm.workloads.placement import join_device_steps, place_tasks
from atlasasm.workloads.schedule import Decision, Schedule
from atlasasm.workloads.steps import Step
from atlasasm.workloads.tiling.choosing import tile_tasks

# Smaller temporaries stay in the cache anyway, so a new kernel would not pay for its compiling.
_LEAST_GROUPED_BYTES = 256 << 10
_SPARE_BYTES = 64 << 20  # for running steps at once, unless the buffers take more anyway


@dataclass(frozen=True, eq=False)
class Plan:
    traced: TaskGraph
    placed: TaskGraph  # the same tasks, on the schedule's engines
    scheduled: TaskGraph  # after fusion. Arrays keep their numbers, but some may have no user
    steps: tuple[Step, ...]  # in an order in which they can run
    decisions: tuple[Decision, ...]
    memory: MemoryPlan
    overlapping: frozenset[int]  # the steps that others may run beside
    ancestors: tuple[frozenset[int], ...]  # if there are any: the steps that each must follow
    layouts: tuple[EdgeLayout, ...]  # of the edges between traced tasks, and to and from host code

    def originals(self, step: Step) -> list[Task]:
        """The step's tasks before fusion, in the order of their calls."""
        members = {x for task in step.tasks for x in task.originals}
        return [x for x in self.placed.tasks if x in members]


def make_plan(traced: TaskGraph, schedule: Schedule) -> Plan:
    placed, decisions = place_tasks(traced, schedule)
    placed = with_declared_layouts(placed, schedule)
    if not schedule.is_explicit and (size := temporary_bytes(placed)) < _LEAST_GROUPED_BYTES:
        schedule = dataclasses.replace(schedule, fuse=False, tile=False)
        if len(names := tuple(x.name for x in placed.tasks)) > 1:
            reason = f"the arrays between them take only {format_size(size)}"
            decisions.append(Decision("fuse", names, False, reason))
    has_depth = is_pipelined(placed, schedule)
    if has_depth and schedule.fuse is True:  # each task is a stage, unless `fuse` names a group
        schedule = dataclasses.replace(schedule, fuse=False)
    graph, fused = fuse_tasks(placed, schedule)
    decisions += fused
    if has_depth:
        tiled, more = pipeline_tasks(graph, schedule, traced.networks)
    else:
        tiled, more = tile_tasks(graph, schedule)
    layouts = edge_layouts(placed, graph.tasks)
    decisions += *more, *relayout_decisions(layouts)
    steps = join_device_steps(graph, tiled)
    ancestors = step_ancestors(graph, steps) if any(map(is_narrow, graph.tasks)) else ()
    overlapping = overlapping_steps(steps, ancestors) if ancestors else frozenset[int]()
    memory = plan_memory(graph, steps)
    if overlapping:  # steps that may run at once cannot share buffers
        apart = plan_memory(graph, steps, ancestors)
        if apart.nbytes <= memory.nbytes + max(memory.nbytes, _SPARE_BYTES):
            memory = apart
        else:
            overlapping = frozenset()
    return Plan(
        traced, placed, graph, steps, tuple(decisions), memory, overlapping, ancestors, layouts
    )


def temporary_bytes(graph: TaskGraph) -> int:
    """Of the arrays that one task writes and another uses."""
    shared = {x.array for x in graph.edges if x.first_operand.writes}
    return sum(graph.arrays[x].nbytes for x in shared)
