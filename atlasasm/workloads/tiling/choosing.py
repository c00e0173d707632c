"""Chooses which tasks run tile by tile, and how large their tiles are."""

import functools
from collections.abc import Mapping, Sequence

from atlasasm.runtime.budget import format_size
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.graph import Task, TaskGraph
from atlasasm.workloads.grouping import Tasks, group_tasks
from atlasasm.workloads.schedule import Decision, Schedule, is_named
from atlasasm.workloads.steps import LaunchStep, Step, overwritten_arrays
from atlasasm.workloads.tiling.runs import best_runs, halo_share, seam_share
from atlasasm.workloads.tiling.step import TiledStep, threads_of
from atlasasm.workloads.tiling.tiles import Tiling, cut_into_tiles, cutting_obstacle, slab_rows

# What a tile adds to all its arrays. The smallest second-level caches in use hold twice as much.
_TILE_BYTES = 256 << 10
_LEAST_PASSED_BYTES = 2 << 20  # a smaller array is still in the cache when the next task reads it
_MOST_WINDOW_BYTES = 4 << 20  # a thread's share of the last-level cache
_MOST_REPEATED = 0.1  # of the work, if each thread takes one run
_MOST_SEAMS = 0.25  # of the work, which then runs outside the cache
_LEAST_TILES_FOR_A_THREAD = 4
_LEAST_TILE_TO_MERGED = 64  # each call of a kernel fills and merges a copy of a small output


def tile_tasks(graph: TaskGraph, schedule: Schedule) -> tuple[list[Step], list[Decision]]:
    groups: list[Tasks] = [(task,) for task in graph.tasks]
    decisions: list[Decision] = []
    if (choice := schedule.tile) is not False:
        named = choice if isinstance(choice, Mapping) else ()
        doubt = functools.partial(_no_gain, graph) if choice is True else _undivided
        obstacle = functools.partial(_obstacle, graph)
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


def default_rows(graph: TaskGraph, tasks: Sequence[Task]) -> int:
    """For tiles that stay in the cache, and that end where every task's slabs do, if they can."""
    streamed, merged = _traffic(tasks)
    slabs = footprints_of(tasks[-1]).slabs
    wanted = max(_TILE_BYTES, _LEAST_TILE_TO_MERGED * merged)
    fewest = min((n for x in tasks if (n := footprints_of(x).slabs) > 1), default=1)
    count = max(slabs * wanted // (streamed or 1), round(slabs / fewest), 1)
    return slab_rows(tasks[-1]) << (count - 1).bit_length()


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


def _obstacle(graph: TaskGraph, tasks: Tasks) -> str | None:
    for task in tasks:
        options, launcher = task.kernel._options, task.kernel._launcher
        if task.kernel._engines.cpu_engine is None:
            engine = "vector" if options.engine == "auto" else options.engine
            return f"{task.name} runs on the engine {engine}, which takes only whole launches"
        if options.tune:
            return f"{task.name} is tuned by timing whole launches"
        if task.binding.empty:
            return f"{task.name} starts no lane"
        if launcher.usage.changes_machine or launcher.print_words:
            return f"{task.name} has effects beyond its arrays"
    return cutting_obstacle(graph, tasks)


def _undivided(tasks: Tasks) -> str | None:
    if footprints_of(tasks[-1]).slabs == 1 and any(footprints_of(x).slabs > 1 for x in tasks):
        return f"{tasks[-1].name} has a single block, so all would be one tile"
    return None


def _no_gain(graph: TaskGraph, tasks: Tasks) -> str | None:
    views = [x.view for task in tasks for x in task.operands]
    passed = max((x.nbytes for x in views if views.count(x) > 1), default=0)
    if passed < _LEAST_PASSED_BYTES:
        return f"they share only {format_size(passed)}, which stays in the cache anyway"
    if reason := _undivided(tasks):
        return reason
    tiling, threads = cut_into_tiles(graph, tasks, default_rows(graph, tasks)), threads_of(tasks)
    runs = best_runs(tiling, threads)
    if threads > 1 and (ordered := runs.tiling.ordered_arrays):
        name = graph.arrays[min(ordered)].name
        if tiling.windowed or runs.count < threads or seam_share(runs) > _MOST_SEAMS:
            return f"tiles depend on each other through {name}, so threads could hardly share them"
    elif halo_share(runs.tiling) * (threads - 1) > _MOST_REPEATED:
        return "the threads would spend too long on computing halos twice"
    if tiling.count < _LEAST_TILES_FOR_A_THREAD * threads:
        return "there would be too few tiles to keep the threads busy"
    if (size := _window_bytes(tiling)) > _MOST_WINDOW_BYTES:
        return f"a tile would need {format_size(size)}, which does not stay in the cache"
    return None


def _window_bytes(tiling: Tiling) -> int:
    users = tiling.graph.users
    arrays = {x for task in tiling.tasks for x in task.arrays}
    shared = (x for x in arrays if sum(task in tiling.tasks for task in users[x]) > 1)
    return sum(tiling.window(array).nbytes for array in shared)


def _summary(step: TiledStep) -> str:
    tiling, last = step.tiling, step.tasks[-1]
    unit = ("lane", "row", "plane")[footprints_of(last).axis]
    size = f"{tiling.rows:,} {unit}{'s' * (tiling.rows != 1)}"
    summary = f"in {tiling.count:,} tile{'s' * (tiling.count != 1)} of {size}"
    if step.threads == 1 < threads_of(step.tasks) and tiling.ordered_arrays:
        name = tiling.graph.arrays[min(tiling.ordered_arrays)].name
        return f"{summary}, on one thread, since they depend on each other through {name}"
    return summary
