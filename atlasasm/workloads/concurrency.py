"""Runs independent steps at the same time, where one alone would leave cores idle."""

import functools
import queue
from collections.abc import Callable, Sequence, Set

from atlasasm.engines.cpu.threads import available_threads
from atlasasm.workloads.graph import Task, TaskGraph
from atlasasm.workloads.grouping import task_order
from atlasasm.workloads.steps import Step
from atlasasm.workloads.threads import Job, stop_all


def step_ancestors(graph: TaskGraph, steps: Sequence[Step]) -> tuple[frozenset[int], ...]:
    """For each step, all those that must have ended before it starts."""
    before = task_order(graph, orders_faults=False)
    places = {task: place for place, step in enumerate(steps) for task in step.tasks}
    ancestors: list[frozenset[int]] = []
    for place, step in enumerate(steps):
        direct = {places[x] for task in step.tasks for x in before[task]}
        direct.discard(place)
        ancestors.append(frozenset(direct.union(*(ancestors[x] for x in direct))))
    return tuple(ancestors)


def overlapping_steps(steps: Sequence[Step], ancestors: Sequence[Set[int]]) -> frozenset[int]:
    """The steps that leave cores idle, and beside which another step could run."""
    return frozenset(
        place
        for place, step in enumerate(steps)
        if all(map(is_narrow, step.tasks))
        and (len(ancestors[place]) < place or not all(place in x for x in ancestors[place + 1 :]))
    )


def is_narrow(task: Task) -> bool:
    options, cores = task.kernel._options, available_threads()
    if options.engine in ("opencl", "cuda"):
        return True
    return min(task.binding.geometry.block_count, options.threads or cores) < cores


def run_at_once(run: Callable[[int], object], ancestors: Sequence[Set[int]]) -> None:
    """Call `run` for each step. If several fail, it raises the error of the first."""
    ended: queue.SimpleQueue[Job] = queue.SimpleQueue()
    waiting, done = list(range(len(ancestors))), set[int]()
    running: dict[Job, int] = {}
    errors: dict[int, BaseException] = {}
    most = max(available_threads(), 2)
    try:
        while waiting or running:
            for place in [x for x in waiting if ancestors[x] <= done][: most - len(running)]:
                try:
                    running[Job(functools.partial(run, place), ended.put)] = place
                except RuntimeError:  # no more threads are allowed
                    break
                waiting.remove(place)
            if not running:
                run(place := waiting.pop(0))
                done.add(place)
                continue
            place = running.pop(job := ended.get())
            if job.error is None:
                done.add(place)
                continue
            # Plain calls would not have come to the later steps, which might never end.
            errors[place], waiting = job.error, [x for x in waiting if x < place]
            for other in (x for x in running if running[x] > place):
                other.interrupt()
    finally:
        stop_all(running)
    if errors:
        raise errors[min(errors)]
