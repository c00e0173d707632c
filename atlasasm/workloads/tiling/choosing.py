"""Chooses which tasks run tile by tile, and how large their tiles are."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

import numpy as np

from atlasasm.runtime.budget import format_size
from atlasasm.stream.abstract_execution import GiveUpError
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.fusion.flow import follow_lanes
from atlasasm.workloads.graph import Task, TaskGraph
from atlasasm.workloads.grouping import Obstacle, Tasks, group_tasks
from atlasasm.workloads.schedule import Decision, Schedule, is_named
from atlasasm.workloads.steps import LaunchStep, Step, overwritten_arrays
from atlasasm.workloads.tiling.runs import best_runs, halo_share, seam_share
from atlasasm.workloads.tiling.step import TiledStep, engine_of, threads_of
from atlasasm.workloads.tiling.tiles import cut_into_tiles, cutting_obstacle, slab_size

# What a tile adds to all its arrays. The smallest second-level caches in use hold twice as much.
_TILE_BYTES = 256 << 10
_LEAST_PASSED_BYTES = 2 << 20  # a smaller array is still in the cache when the next task reads it
_LARGE_BYTES = 16 << 20  # a larger one is not even in the last-level cache
_MOST_WINDOW_BYTES = 4 << 20  # a thread's share of the last-level cache
_LEAST_ARRAY_TO_WINDOWS = 8  # or they would be in the same level of the cache as whole arrays
# Of the work, if each thread takes one run: for arrays that are not large, and for those that are.
_MOST_REPEATED = 0.03, 0.2
# A long loop may take far more than its share of the time, in a halo or in one thread's run.
_MOST_REPEATED_WITH_LOOPS = 0.002
_MOST_SEAMS = 0.25  # of the work, which then runs outside the cache
_LEAST_TILES_FOR_A_THREAD = 4
_MOST_TASKS = 16  # more would gain little, and take long to plan
_LEAST_TILE_TO_MERGED = 256  # each call of a kernel fills and merges a copy of a small output


def tile_tasks(graph: TaskGraph, schedule: Schedule) -> tuple[list[Step], list[Decision]]:
    groups: list[Tasks] = [(task,) for task in graph.tasks]
    decisions: list[Decision] = []
    choice = schedule.tile
    if choice is True and (reason := _too_small(shared := _shared_bytes(graph.tasks))):
        names = tuple(x.name for x in graph.tasks if not x.arrays.isdisjoint(shared))
        decisions += [Decision("tile", names, False, reason)] if names else []
    elif choice is not False:
        named = choice if isinstance(choice, Mapping) else ()
        obstacle = _remembering(_default_obstacle if choice is True else _obstacle, graph)
        doubt = _remembering(_no_gain, graph) if choice is True else _undivided
        groups, decisions = group_tasks(graph, "tile", obstacle, named, doubt)
    steps: list[Step] = []
    summaries = {}
    for first, *others in groups:
        if others:
            tasks = first, *others
            rows = requested_rows(schedule, tasks) or default_rows(graph, tasks)
            steps.append(step := TiledStep(cut_into_tiles(graph, tasks, rows)))
            summaries[tuple(x.name for x in tasks)] = _summary(step)
        else:
            steps.append(LaunchStep(first, overwritten_arrays(graph, first)))
    return steps, [x._replace(reason=summaries[x.tasks]) if x.is_done else x for x in decisions]


def requested_rows(schedule: Schedule, tasks: Sequence[Task]) -> int | None:
    choice = schedule.tile
    if not isinstance(choice, Mapping):
        return None if isinstance(choice, bool) else choice
    own = (rows for names, rows in choice.items() if any(is_named(x, names[0]) for x in tasks))
    return next(filter(None, own), None)


def default_rows(graph: TaskGraph, tasks: Sequence[Task]) -> Fraction:
    """For tiles that stay in the cache, and that end where every task's slabs do, if they can."""
    streamed, merged = _traffic(tasks)
    slabs = footprints_of(tasks[-1]).slabs
    wanted = max(_TILE_BYTES, _LEAST_TILE_TO_MERGED * merged)
    fewest = min((n for x in tasks if (n := footprints_of(x).slabs) > 1), default=1)
    count = max(-(-slabs * wanted // (streamed or 1)), round(slabs / fewest), 1)
    return slab_size(graph, tasks).amount * (1 << (count - 1).bit_length())


def _traffic(tasks: Sequence[Task]) -> tuple[int, int]:
    """The bytes of the views that the slabs pass through, and of those that all of them update."""
    streamed, merged = set(), set()
    for task in tasks:
        for operand in (x for x in task.operands if not x.is_scalar):
            reads, writes, *_ = footprints_of(task).operands[operand.name]
            if any(span and span.pitch for span in (reads, writes)):
                streamed.add(operand.view)
            elif reads and writes:
                merged.add(operand.view)
    return sum(x.nbytes for x in streamed), sum(x.nbytes for x in merged)


def _remembering(objection: Callable[[TaskGraph, Tasks], str | None], graph: TaskGraph) -> Obstacle:
    """A loop repeats its groups on other arrays, with the same answers unless these name tasks."""
    answers: dict[object, str | None] = {}

    def remembering(tasks: Tasks) -> str | None:
        fresh, private = graph.fresh_arrays(tasks), graph.private_arrays(tasks)
        numbers: dict[int, int] = {}
        views = tuple(
            (numbers.setdefault(x.view.array, len(numbers)), *x.view[1:], x.name)
            for task in tasks
            for x in task.operands
        )
        launches = tuple((x.kernel, x.binding, x.is_direct, *x.fixed_bits.items()) for x in tasks)
        key = launches, views, *((x in fresh, x in private) for x in numbers)
        reason = answers[key] if key in answers else objection(graph, tasks)
        if not (reason and any(x.name in reason for x in tasks)):
            answers[key] = reason
        return reason

    return remembering


def _default_obstacle(graph: TaskGraph, tasks: Tasks) -> str | None:
    if len(tasks) > _MOST_TASKS:
        return f"a group would have more than {_MOST_TASKS} launches"
    return _obstacle(graph, tasks)


def _obstacle(graph: TaskGraph, tasks: Tasks) -> str | None:
    for task in tasks:
        options = task.kernel._options
        if task.kernel._engines.cpu_engine is None:
            engine = "vector" if options.engine == "auto" else options.engine
            return f"{task.name} runs on the engine {engine}, which takes only whole launches"
        if options.tune:
            return f"{task.name} is tuned by timing whole launches"
        if task.binding.empty:
            return f"{task.name} starts no lane"
    return cutting_obstacle(graph, tasks)


def _undivided(tasks: Tasks) -> str | None:
    if footprints_of(tasks[-1]).slabs == 1 and any(footprints_of(x).slabs > 1 for x in tasks):
        return f"{tasks[-1].name} has a single block, so all would be one tile"
    return None


def _no_gain(graph: TaskGraph, tasks: Tasks) -> str | None:
    shared = _shared_bytes(tasks)
    if reason := _too_small(shared) or _undivided(tasks):
        return reason
    threads = threads_of(tasks)
    if any(engine_of(x).threads > threads for x in tasks):
        return f"{min(tasks, key=lambda x: engine_of(x).threads).name} has fewer threads"
    tiling = cut_into_tiles(graph, tasks, default_rows(graph, tasks))
    if tiling.count < _LEAST_TILES_FOR_A_THREAD * threads:
        return "there would be too few tiles to keep the threads busy"
    for task, bounds in zip(tasks, tiling.bounds, strict=True):
        if np.diff(bounds).max() > max(bounds[-1] / (2 * threads), 1):
            return f"much of {task.name} would be in a single tile"
    largest = max(shared.values())
    usual = sum(int(np.median(ends - starts)) for starts, ends in map(tiling.window, shared))
    first = sum(tiling.window(array, is_first=True).nbytes for array in tiling.windowed)
    size = max(usual, first // 2)
    holds = f"a tile with its halos would take {format_size(size)}"
    if size > _MOST_WINDOW_BYTES:
        return f"{holds}, which is more than a thread's share of the cache"
    if size * _LEAST_ARRAY_TO_WINDOWS > largest:
        return f"{holds}, and would save little, since a whole array is only {format_size(largest)}"
    runs = best_runs(tiling, threads)
    if threads > 1 and runs.tiling.ordered_arrays:
        if tiling.windowed or runs.count < threads or seam_share(runs) > _MOST_SEAMS:
            return "each tile would depend on the one before it, so threads could hardly share them"
        return None
    if runs.tiling.exported and not tiling.windowed:
        return "the arrays between them are needed whole, and copying them out would gain nothing"
    repeated = halo_share(runs.tiling) * (threads - 1)
    if repeated > _MOST_REPEATED[largest >= _LARGE_BYTES] or (
        repeated > _MOST_REPEATED_WITH_LOOPS and any(map(_has_long_loop, tasks))
    ):
        return "the threads would spend too long on computing halos twice"
    return None


def _has_long_loop(task: Task) -> bool:
    launches = (
        (x.checked, x.binding, tuple(sorted(x.fixed_bits.items())), x.binding.geometry.extent)
        for x in task.originals
        if x.checked.has_loops
    )
    try:
        return any(follow_lanes(*launch).has_long_loop for launch in launches)
    except GiveUpError:
        return True


def _shared_bytes(tasks: Sequence[Task]) -> dict[int, int]:
    """For each array that several of the tasks use, the size of its largest view."""
    users = Counter(array for task in tasks for array in task.arrays)
    views = sorted((x.view for task in tasks for x in task.operands), key=lambda x: x.nbytes)
    return {x.array: x.nbytes for x in views if users[x.array] > 1}


def _too_small(shared: Mapping[int, int]) -> str | None:
    if (size := max(shared.values(), default=0)) < _LEAST_PASSED_BYTES:
        return f"they share only {format_size(size)}, which stays in the cache anyway"
    return None


def _summary(step: TiledStep) -> str:
    tiling, summary = step.tiling, f"in {step.tiling}"
    if step.threads == 1 < threads_of(step.tasks) and tiling.ordered_arrays:
        name = tiling.graph.arrays[min(tiling.ordered_arrays)].name
        return f"{summary}, on one thread, since they depend on each other through {name}"
    return summary
