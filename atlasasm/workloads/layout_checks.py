"""Refuses a schedule that declares a wrong layout, or that leaves no room for a relayout."""

import dataclasses
from collections.abc import Sequence

from atlasasm.runtime.errors import counted
from atlasasm.support.diagnostics import Note
from atlasasm.workloads.distributions import Distribution, Partial, Replicated, Split
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.graph import Edge, Operand, Task, TaskGraph
from atlasasm.workloads.layouts import (
    flows,
    given_layout,
    is_divided,
    needed_layout,
    redistribution,
    shape_of,
)
from atlasasm.workloads.schedule import Schedule

_APART = "let them run one after the other: the default schedule {} {} between them"


def check_interleaving(
    graph: TaskGraph, tasks: Sequence[Task], demand: str, *, by_lanes: bool = False
) -> None:
    """For tasks that must run tile by tile, or `by_lanes`. `demand` follows "the schedule cannot".

    It raises `UnmergedPartial` or `LayoutMismatch` if one needs all of another to have ended.
    """
    whole = {part: task for task in tasks for part in task.originals}
    parts = dataclasses.replace(graph, tasks=tuple(whole))
    edges = [x for x in flows(parts) if whole[x.first] is not whole[x.second]]
    for edge in edges:
        footprints = footprints_of(edge.first)
        writes = footprints.operands[edge.first_operand.name].writes
        ends_by_tiles = footprints.slabs == 1 or (writes and writes.pitch > 0)
        if redistribution(parts, edge) == "merge" and (by_lanes or not ends_by_tiles):
            raise _unmerged(parts, edge, demand)
    for edge in edges:
        given = given_layout(parts, edge.first, edge.first_operand)
        needed = needed_layout(parts, edge.second, edge.second_operand)
        name = graph.arrays[edge.array].name
        if edge.array in graph.replicated:
            hint = f"take {name} out of layout=, or let the two run one after the other"
            raise _mismatch(parts, edge, demand, f"it declares {name} replicated", hint)
        is_gathered = redistribution(parts, edge) == "gather"
        if given.place != needed.place or (is_gathered and (by_lanes or is_divided(edge.second))):
            problem = (
                f"{edge.first.name} gives {name} {given}, but {edge.second.name} needs it {needed}"
            )
            hint = _APART.format("gathers" if given.place == needed.place else "transfers", name)
            raise _mismatch(parts, edge, demand, problem, hint)
    _check_order(graph, tasks, demand)


def _check_order(graph: TaskGraph, tasks: Sequence[Task], demand: str) -> None:
    """A copy into C order cannot run between two of the tasks."""
    edges = [x for x in graph.edges if x.is_flow and (x.first in tasks) != (x.second in tasks)]
    for edge in (x for x in edges if x.second.role == "relayout" and x.first in tasks):
        for consumer in (x.second for x in edges if x.first is edge.second):
            name = graph.arrays[edge.array].name
            problem = f"{consumer.name} is given a strided view of {name}, but needs it in C order"
            hint = _APART.format("copies", name)
            raise _mismatch(graph, edge._replace(second=consumer), demand, problem, hint)


def _unmerged(graph: TaskGraph, edge: Edge, demand: str) -> WorkloadError:
    name = graph.arrays[edge.array].name
    return WorkloadError(
        "UnmergedPartial",
        f"the schedule cannot {demand}: {edge.second.name} would read {name} before it is merged",
        at=edge.second.at,
        hint=_APART.format("merges", name),
        notes=[producer_note(graph, edge.first, edge.first_operand)],
    )


def _mismatch(graph: TaskGraph, edge: Edge, demand: str, problem: str, hint: str) -> WorkloadError:
    message = f"the schedule cannot {demand}: {problem}"
    note = producer_note(graph, edge.first, edge.first_operand)
    return WorkloadError("LayoutMismatch", message, at=edge.second.at, hint=hint, notes=[note])


def producer_note(graph: TaskGraph, task: Task, operand: Operand) -> Note:
    name, layout = graph.arrays[operand.view.array].name, given_layout(graph, task, operand)
    return Note(f"{task.name} gives {name} here, {layout}", task.at)


def kept_whole(graph: TaskGraph, tasks: Sequence[Task]) -> str | None:
    """Why these tasks cannot run interleaved, if a replicated array passes between them."""
    for array in sorted(graph.replicated):
        users = [x for x in tasks if array in x.arrays]
        if users[1:] and any(array in x.written_arrays for x in users):
            return f"the schedule keeps {graph.arrays[array].name} whole"
    return None


def with_declared_layouts(graph: TaskGraph, schedule: Schedule) -> TaskGraph:
    """Checks the schedule's layouts against the code, and marks the arrays that stay whole."""
    declared = {
        n: schedule.layout[x.name] for n, x in enumerate(graph.arrays) if x.name in schedule.layout
    }
    for array, distribution in declared.items():
        uses = [
            (t, x) for t in graph.users.get(array, ()) for x in t.operands if x.view.array == array
        ]
        if isinstance(distribution, Partial):
            _check_partial(graph, distribution, [(task, x) for task, x in uses if x.writes])
        elif isinstance(distribution, Split):
            for task, operand in uses:
                _check_split(graph, distribution, task, operand)
    whole = frozenset(n for n, x in declared.items() if isinstance(x, Replicated))
    return dataclasses.replace(graph, replicated=whole) if whole else graph


def _check_partial(
    graph: TaskGraph, declared: Partial, writers: list[tuple[Task, Operand]]
) -> None:
    """Other tasks may fill the array first, or change it once it is merged."""
    merges = [(footprints_of(task).operands[x.name].merge, task, x) for task, x in writers]
    for merge, task, operand in [x for x in merges if x[0]] or merges[-1:]:
        if merge != declared.operation:
            found = Partial(merge) if merge else given_layout(graph, task, operand).distribution
            problem = (
                f"merges it by {merge}" if merge else "does not merge into it by atomics alone"
            )
            raise _wrongly_declared(graph, declared, task, operand, problem, found)


def _check_split(graph: TaskGraph, declared: Split, task: Task, operand: Operand) -> None:
    shape, footprint = shape_of(graph, operand), footprints_of(task).operands[operand.name]
    rank = len(shape)
    if not -rank <= declared.axis < rank:
        problem = f"sees it with {counted(rank, 'dimension')}"
        raise _wrongly_declared(
            graph, declared, task, operand, problem, Split() if rank else Replicated()
        )
    uses = [("gives", given_layout)] * bool(footprint.writes) + [("needs", needed_layout)] * bool(
        footprint.reads
    )
    for verb, layout_of in uses if is_divided(task) and shape[declared.axis] > 1 else ():
        found = layout_of(graph, task, operand).distribution
        is_split = isinstance(found, Split) and found.axis == declared.axis % rank
        if not is_split or (isinstance(found, Split) and found.halo > declared.halo):
            raise _wrongly_declared(graph, declared, task, operand, f"{verb} it {found}", found)


def _wrongly_declared(
    graph: TaskGraph,
    declared: Distribution,
    task: Task,
    operand: Operand,
    problem: str,
    found: Distribution,
) -> WorkloadError:
    name = graph.arrays[operand.view.array].name
    earlier = (x for x in flows(graph) if x.second is task and x.second_operand == operand)
    return WorkloadError(
        "LayoutMismatch",
        f"the schedule declares {name} {declared}, but {task.name} {problem}",
        at=task.at,
        hint=f"declare it {found!r}, or leave it out of layout=",
        notes=[producer_note(graph, x.first, x.first_operand) for x in earlier][:1],
    )
