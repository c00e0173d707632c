"""Chooses the pipelines that a schedule's `depth` asks for, and checks them."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence, Set

from atlasasm.runtime.errors import counted
from atlasasm.runtime.sums import summed_buffers
from atlasasm.support.diagnostics import listed
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.graph import TaskGraph, TracedNetwork
from atlasasm.workloads.grouping import Tasks, group_tasks
from atlasasm.workloads.layout_checks import check_interleaving
from atlasasm.workloads.network_checks import check_network, curing_depths
from atlasasm.workloads.pipelining.pipelines import Pipeline, links_of, make_pipeline
from atlasasm.workloads.pipelining.step import PipelineStep
from atlasasm.workloads.schedule import Decision, Schedule
from atlasasm.workloads.steps import LaunchStep, Step, overwritten_arrays
from atlasasm.workloads.tiling.choosing import default_rows, requested_rows
from atlasasm.workloads.tiling.tiles import cut_into_tiles, cutting_obstacle

# Python starts each launch, and hands each tile to another thread, so tiles are larger than usual.
_TILE_FACTOR = 16


def is_pipelined(graph: TaskGraph, schedule: Schedule) -> bool:
    """Depths by name may all be for other graphs, or for channels that the user has made."""
    depth = schedule.depth
    return isinstance(depth, int) or any(x.name in (depth or ()) for x in graph.arrays)


def pipeline_tasks(
    graph: TaskGraph, schedule: Schedule, networks: Sequence[TracedNetwork]
) -> tuple[list[Step], list[Decision]]:
    staged = {name for x in networks for stage in x.tasks for names in stage for name in names}
    obstacle = functools.partial(_obstacle, graph, staged)
    required = schedule.tile if isinstance(schedule.tile, Mapping) else ()
    groups, decisions = group_tasks(graph, "pipeline", obstacle, required)
    steps: list[Step] = []
    summaries, carried = {}, set[int]()
    for tasks in groups:
        if not tasks[1:]:
            steps.append(LaunchStep(tasks[0], overwritten_arrays(graph, tasks[0])))
            continue
        rows = requested_rows(schedule, tasks) or _TILE_FACTOR * default_rows(graph, tasks)
        pipeline = _with_depths(make_pipeline(cut_into_tiles(graph, tasks, rows)), schedule)
        check_network(pipeline.network)
        steps.append(PipelineStep(pipeline))
        summaries[tuple(x.name for x in tasks)] = _summary(pipeline)
        carried.update(x.array for x in pipeline.links)
    named = schedule.depth if isinstance(schedule.depth, Mapping) else ()
    for number, array in enumerate(graph.arrays):
        if array.name in named and number not in carried:
            check_interleaving(
                graph, graph.users.get(number, ()), f"make a channel of {array.name}"
            )
            raise _refusal(graph, number, decisions)
    return steps, [x._replace(reason=summaries[x.tasks]) if x.is_done else x for x in decisions]


def _obstacle(graph: TaskGraph, staged: Set[str], tasks: Tasks) -> str | None:
    for task in tasks:
        if any(x.name in staged for x in task.originals):
            return f"{task.name} is already in a stage of a pipeline"
        for buffer in summed_buffers(task.checked.image):
            return f"{task.name} rounds the sums in {buffer.name} only once, after its last block"
    if reason := cutting_obstacle(graph, tasks):
        return reason
    if footprints_of(tasks[-1]).slabs == 1 and any(footprints_of(x).slabs > 1 for x in tasks):
        return f"{tasks[-1].name} has a single block, so all would be one tile"
    joined = {stage for x in links_of(tasks) for stage in (x.producer, x.consumer)}
    for task in (x for stage, x in enumerate(tasks) if stage not in joined):
        return f"no array passes between {task.name} and the others"
    return None


def _with_depths(pipeline: Pipeline, schedule: Schedule) -> Pipeline:
    """A channel for which the schedule gives none is as deep as it must be."""
    network, depth, arrays = pipeline.network, schedule.depth, pipeline.tiling.graph.arrays
    names = [arrays[x.array].name for x in pipeline.links]
    given = [depth.get(name) if isinstance(depth, Mapping) else depth for name in names]
    network = network.with_depths([x or own for x, own in zip(given, network.depths, strict=True)])
    fixed = [channel for channel, x in enumerate(given) if x]
    return dataclasses.replace(pipeline, network=network.with_depths(curing_depths(network, fixed)))


def _refusal(graph: TaskGraph, array: int, decisions: list[Decision]) -> WorkloadError:
    users = graph.users.get(array, ())
    names = {x.name for x in users}
    reasons = (x.reason for x in decisions if not x.is_done and names.issuperset(x.tasks))
    reason = next(reasons, "it does not pass from one stage to another")
    message = f"the schedule cannot make a channel of {graph.arrays[array].name}: {reason}"
    return WorkloadError("IllegalSchedule", message, at=users[-1].at if users else None)


def _summary(pipeline: Pipeline) -> str:
    depths = (f"{x.name} (depth {x.depth})" for x in pipeline.network.channels)
    return f"{counted(pipeline.tiling.count, 'tile')} through {listed(depths)}"
