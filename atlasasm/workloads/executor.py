"""Runs a graph."""

from collections.abc import Sequence
from functools import cached_property

from atlasasm.runtime.arrays import zeros
from atlasasm.support.errors import Fault
from atlasasm.workloads.graph import Memory, TaskGraph
from atlasasm.workloads.planner import Plan, make_plan
from atlasasm.workloads.schedule import Schedule
from atlasasm.workloads.steps import run_task


class Executor:
    """Threads may run it at once."""

    def __init__(self, graph: TaskGraph, schedule: Schedule) -> None:
        self.graph, self._schedule = graph, schedule

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.graph, self._schedule)

    def run(self, memory: Memory, scalars: Sequence[int]) -> None:
        """`memory` has the arrays that are given, and gains those that are kept."""
        graph = self.plan.scheduled
        for step in self.plan.steps:
            for number in graph.fresh_arrays(step.tasks) - step.private:
                memory[number] = zeros(graph.arrays[number].shape, graph.arrays[number].dtype)
            try:
                step.run(memory, scalars)
            except Fault:
                originals = [x for task in step.tasks for x in task.originals]
                if originals[1:]:
                    for number in self.graph.fresh_arrays(originals):
                        memory[number] = zeros(
                            graph.arrays[number].shape, graph.arrays[number].dtype
                        )
                    for task in originals:
                        run_task(task, memory, scalars)
                raise
        for number, array in enumerate(graph.arrays):
            if array.is_kept and memory[number] is None:
                memory[number] = zeros(array.shape, array.dtype)
