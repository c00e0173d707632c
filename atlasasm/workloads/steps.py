"""The steps of a plan, and the simplest: one launch."""

from collections.abc import Sequence
from typing import Protocol

from atlasasm.api.fast_paths import explain_failure
from atlasasm.runtime.launcher import LaunchRecords
from atlasasm.runtime.machine import Machine
from atlasasm.support.diagnostics import printable
from atlasasm.support.errors import Fault
from atlasasm.support.notebooks import cell_name
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.graph import Memory, Task, TaskGraph
from atlasasm.workloads.tasks import prepare_task


class Step(Protocol):
    """Some tasks, and a way to run them. Threads may run it at once.

    After a `Fault`, the executor runs the traced tasks one by one, and reports their fault.
    """

    tasks: tuple[Task, ...]
    private: frozenset[int]  # the arrays that never exist whole, and get no memory from the plan
    initialised: frozenset[int]  # those that need not be zeros when it starts
    scratch_bytes: int  # its own memory, over all its threads

    def run(self, memory: Memory, scalars: Sequence[int]) -> None: ...


def run_task(
    task: Task, memory: Memory, scalars: Sequence[int], machine: Machine | None = None
) -> LaunchRecords | None:
    """As a plain call does. Returns its records, if later runs need only set their words."""
    prepared, arguments = prepare_task(task, memory, scalars, machine)
    try:
        prepared.run(task.kernel._engines.bind)
    except (Fault, KeyboardInterrupt) as error:
        explain_failure(error, prepared, arguments)
        note_call(error, task)
        raise
    bound, cleared = task.kernel._engines.cached(prepared), prepared.launcher.usage.cleared_outputs
    return bound.records if bound and task.is_direct and not any(cleared.values()) else None


def note_call(error: BaseException, task: Task) -> None:
    """A fault comes when its graph runs, so its traceback lacks the line that made the launch."""
    if isinstance(error, Fault):
        file = cell_name(task.at.source.name) or task.at.source.name
        note = printable(f"the workload launches {task.name} at {file}:{task.at.line}")
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)


def overwritten_arrays(graph: TaskGraph, task: Task) -> frozenset[int]:
    """Those of which the task sets every byte, whatever they held."""
    footprints, cleared = footprints_of(task).operands, task.kernel._launcher.usage.cleared_outputs
    return frozenset(
        x.view.array
        for x in task.operands
        if x.view.nbytes == graph.arrays[x.view.array].nbytes
        and (x.name in cleared or footprints[x.name].is_overwritten)
        and sum(other.view.array == x.view.array for other in task.operands) == 1
    )


class LaunchStep:
    private = frozenset[int]()
    scratch_bytes = 0

    def __init__(self, task: Task, initialised: frozenset[int] = frozenset()) -> None:
        self.tasks: tuple[Task, ...] = (task,)
        self.initialised = initialised
        self.records: LaunchRecords | None = None

    def run(self, memory: Memory, scalars: Sequence[int]) -> None:
        self.records = run_task(self.tasks[0], memory, scalars)
