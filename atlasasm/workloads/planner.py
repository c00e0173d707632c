"""Applies a schedule to a graph."""

from dataclasses import dataclass

from atlasasm.workloads.graph import TaskGraph
from atlasasm.workloads.schedule import Decision, Schedule
from atlasasm.workloads.steps import LaunchStep, Step, overwritten_arrays


@dataclass(frozen=True, eq=False)
class Plan:
    traced: TaskGraph
    scheduled: TaskGraph  # after fusion. Arrays keep their numbers, but some may have no user
    steps: tuple[Step, ...]  # in an order in which they can run
    decisions: tuple[Decision, ...]


def make_plan(traced: TaskGraph, schedule: Schedule) -> Plan:
    graph, decisions = traced, list[Decision]()
    # FUSION: graph, decisions = fuse_tasks(graph, schedule)
    # TILING: steps, more = tile_tasks(graph, schedule); with a `depth`, CHANNELS makes the steps
    steps = tuple(LaunchStep(task, overwritten_arrays(graph, task)) for task in graph.tasks)
    return Plan(traced, graph, steps, tuple(decisions))
