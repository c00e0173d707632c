"""Gathers tasks into groups that may run interleaved, for fusion and for tiling.

A group that faults is run again, task by task, so that it reports the fault of plain calls.
"""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from atlasasm.support.diagnostics import Note, listed
from atlasasm.support.graphs import reached, reverse
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.footprints import footprints_of, may_hide_fault
from atlasasm.workloads.graph import Task, TaskGraph
from atlasasm.workloads.layout_checks import check_interleaving, kept_whole
from atlasasm.workloads.schedule import Decision, Group, is_named

Tasks = tuple[Task, ...]
# Why these tasks, in this order, cannot be one group; or None if they can.
Obstacle = Callable[[Tasks], str | None]
# A task looks this far back for a group to join, and tries so many that give it no input.
_MOST_DISTANCE, _MOST_OTHERS = 64, 4
_BETWEEN = "must run between them"


def task_order(graph: TaskGraph, orders_faults: bool = True) -> dict[Task, set[Task]]:
    """The tasks that each must follow.

    A task that changes the caller's memory also keeps its place among those that may fault. With
    `orders_faults`, those keep their own order too, so that the first fault is the same.
    """
    before: dict[Task, set[Task]] = {task: set() for task in graph.tasks}
    for edge in graph.edges:
        before[edge.second].add(edge.first)
    for array, (first, *others) in graph.users.items():
        for task in () if graph.arrays[array].is_given else others:
            before[task].add(first)  # which clears all of it, even if they use different parts
    faulting: list[Task] = []
    changing: list[Task] = []
    for task in graph.tasks:
        arrays = (graph.arrays[x] for x in task.written_arrays)
        changes = any(x.is_given and x.is_kept for x in arrays)
        if changes:
            before[task].update(faulting)
        if may_fault(task):
            before[task].update(changing, faulting[-1:] if orders_faults else ())
            faulting = [task] if orders_faults else [*faulting, task]
            changing = [] if orders_faults else changing
        changing += [task] * changes
    return before


def may_fault(task: Task) -> bool:
    return any(footprints_of(x).may_fault for x in task.originals)


def group_tasks(
    graph: TaskGraph,
    action: Literal["fuse", "tile", "pipeline"],
    obstacle: Obstacle,
    required: Iterable[Group] = (),
    unprofitable: Obstacle | None = None,
) -> tuple[list[Tasks], list[Decision]]:
    """Every task in one group, with the groups in an order in which they can run.

    Without `required` groups, each task joins the groups with which it shares an array.
    """
    groups = _Groups(graph, obstacle)
    decisions = []
    if required := tuple(required):
        for names in required:
            try:
                groups.require(names, action)
            except WorkloadError as error:
                _note_other_launches(error, graph, names)
                raise
    else:
        for task in graph.tasks:
            producers, others = groups.neighbours(task)
            tried, is_refused = set(), False
            for other in (*producers, *others):
                if (group := groups.of[other]) is groups.of[task] or group in tried:
                    continue
                tried.add(group)
                reason = groups.join((other, task), unprofitable)
                # A nearer producer's reason says all that there is to say of a distant one.
                if reason and other in producers and not (is_refused and _BETWEEN in reason):
                    is_refused = True
                    decisions.append(Decision(action, (other.name, task.name), False, reason))
    ordered = groups.ordered()
    done = (Decision(action, tuple(x.name for x in group), True) for group in ordered if group[1:])
    together = {x.name: group for group in ordered for x in group}
    apart: dict[tuple[Tasks, Tasks, str], Decision] = {}  # each reason once for two groups
    for x in decisions:
        if (first := together[x.tasks[0]]) is not (second := together[x.tasks[1]]):
            apart.setdefault((first, second, x.reason), x)
    return ordered, [*done, *apart.values()]


def _note_other_launches(error: WorkloadError, graph: TaskGraph, names: Group) -> None:
    """The reason may be about `max.2`, which the user has named only as `max`."""
    words = set(re.findall(r"\w+\.\d+", error.message)).difference(names)
    for task in (x for whole in graph.tasks for x in whole.originals if x.name in words):
        if (name := task.name.partition(".")[0]) in names:
            note = Note(f"{name} names all its launches, and this one is {task.name}", task.at)
            notes = *error.diagnostic.notes, note
            error.diagnostic = dataclasses.replace(error.diagnostic, notes=notes)


class _Groups:
    def __init__(self, graph: TaskGraph, obstacle: Obstacle) -> None:
        self._graph, self._obstacle, self._before = graph, obstacle, task_order(graph)
        self._places = {task: place for place, task in enumerate(graph.tasks)}
        self._after = reverse(self._before)
        self._last_place = 0  # no later task has been offered to a group
        self.of: dict[Task, Tasks] = {task: (task,) for task in graph.tasks}

    def neighbours(self, task: Task) -> tuple[list[Task], list[Task]]:
        """Earlier tasks that share an array with it, nearest first: its producers, and others."""
        place, before = self._places[task], self._before[task]
        recent = self._graph.tasks[max(place - _MOST_DISTANCE, 0) : place]
        near = [x for x in reversed(recent) if not x.arrays.isdisjoint(task.arrays)]
        producers = [x for x in near if x in before and x.written_arrays & task.read_arrays]
        others = {self.of[x]: x for x in near if x not in producers}
        return producers, [*others.values()][:_MOST_OTHERS]

    def require(self, names: Group, action: str) -> None:
        tasks = [x for x in self._graph.tasks if any(is_named(x, name) for name in names)]
        if not tasks:
            return
        missing = [name for name in names if not any(is_named(x, name) for x in tasks)]
        reason = f"{listed(missing)} is not in the same graph" if missing else self.join(tasks)
        demand = f"{action} {listed(names)}"
        # Fusion follows lanes, so it may succeed where the slabs of two tasks do not match.
        if not missing and (reason or action != "fuse"):
            check_interleaving(self._graph, tasks, demand, by_lanes=action == "fuse")
        if reason:
            message = f"the schedule cannot {demand}: {reason}"
            raise WorkloadError("IllegalSchedule", message, at=tasks[-1].at)

    def join(self, tasks: Sequence[Task], unprofitable: Obstacle | None = None) -> str | None:
        """Make their groups one, or say why not."""
        members = {x for task in tasks for x in self.of[task]}
        group = tuple(sorted(members, key=self._places.__getitem__))
        if len(group) == 1:
            return None
        self._last_place = max(self._last_place, self._places[group[-1]])
        reason = kept_whole(self._graph, group) or self._between(group) or self._obstacle(group)
        reason = reason or _unrepeatable(self._graph, group) or _hidden_fault(group)
        if reason := reason or (unprofitable and unprofitable(group)):
            return reason
        self.of |= dict.fromkeys(group, group)
        return None

    def _between(self, group: Tasks) -> str | None:
        def later(task: Task) -> Iterator[Task]:
            yield from self.of[task]
            for other in self._after.get(task, ()):  # in the program's order
                if self._places[other] > self._last_place:
                    return
                yield other

        outside = reached(group, later).difference(group)
        between = outside.intersection(x for task in group for x in self._before[task])
        first = min(between, key=self._places.__getitem__, default=None)
        return f"{first.name} {_BETWEEN}" if first else None

    def ordered(self) -> list[Tasks]:
        """As near to the program's order as the dependences allow."""
        pending, done = list(dict.fromkeys(self.of.values())), set[Task]()
        ordered = []
        while pending:
            ready = next(
                group
                for group in pending
                if all(x in done or x in group for task in group for x in self._before[task])
            )
            pending.remove(ready)
            ordered.append(ready)
            done.update(ready)
        return ordered


def _hidden_fault(group: Tasks) -> str | None:
    """An earlier task may be there to refuse the input on which a later one would never end."""
    faulting = [x for task in group for x in task.originals if may_fault(x)]
    for earlier, later in itertools.combinations(faulting, 2):
        if may_hide_fault(earlier, later):
            return f"{earlier.name} might fault, and {later.name} might loop forever"
    return None


def _unrepeatable(graph: TaskGraph, group: Tasks) -> str | None:
    """After a fault, an array with earlier contents must be as plain calls would leave it."""
    fresh, faulting = graph.fresh_arrays(group), [x for x in group if may_fault(x)]
    read = {array for task in group for array in task.read_arrays}
    for task in group:
        for array in sorted(task.written_arrays - fresh):
            for other in faulting:
                if other is not task or array in read:
                    name = graph.arrays[array].name
                    return f"{task.name} changes {name} in place, and {other.name} might fault"
    return None
