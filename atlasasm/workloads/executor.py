"""Runs a graph: at first launch by launch, and by a plan once planning pays."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property

from atlasasm.runtime.arrays import zeros
from atlasasm.workloads.graph import Memory, TaskGraph
from atlasasm.workloads.plan_runner import PlanRunner
from atlasasm.workloads.planner import Plan, make_plan, temporary_bytes
from atlasasm.workloads.schedule import Schedule
from atlasasm.workloads.steps import run_task

# With so many bytes of temporaries, one run gains more than planning costs.
_PLANNED_BYTES = 16 << 20
_PLANNING_SECONDS_A_TASK = 0.002


class Executor:
    """`run(memory, scalars)` takes the arrays that are given, and adds those that are kept.

    A kept array that already has memory is computed there. Threads may run it at once.
    """

    def __init__(self, graph: TaskGraph, schedule: Schedule) -> None:
        self.graph, self._schedule = graph, schedule
        self.run: Callable[[Memory, list[int]], None] = self._run_unplanned
        self._plans_at_once = schedule.is_explicit or temporary_bytes(graph) >= _PLANNED_BYTES
        self._seconds_left = (
            0 if self._plans_at_once else _PLANNING_SECONDS_A_TASK * len(graph.tasks)
        )

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.graph, self._schedule)

    def _run_unplanned(self, memory: Memory, scalars: list[int]) -> None:
        if self._seconds_left <= 0:
            self.run = PlanRunner(self.plan, self._plans_at_once).run
            return self.run(memory, scalars)
        start = time.perf_counter()
        run_in_order(self.graph, memory, scalars)
        self._seconds_left -= time.perf_counter() - start
        return None


def run_in_order(graph: TaskGraph, memory: Memory, scalars: Sequence[int]) -> None:
    """As plain calls do. A temporary is freed after its last use."""
    for number, array in enumerate(graph.arrays):
        if not array.is_given:
            if (supplied := memory[number]) is not None:
                supplied.reshape(-1).view("u1").fill(0)
            elif array.is_kept:
                memory[number] = zeros(array.shape, array.dtype)
    for task in graph.tasks:
        for number in task.arrays:
            if memory[number] is None:
                memory[number] = zeros(graph.arrays[number].shape, graph.arrays[number].dtype)
        run_task(task, memory, scalars)
        for number in task.arrays:
            if graph.users[number][-1] is task and not graph.arrays[number].is_kept:
                memory[number] = None
