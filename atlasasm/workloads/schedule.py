"""A schedule says how a workload runs. It never changes what the workload computes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from atlasasm.workloads.graph import Task

Group = tuple[str, ...]  # names of tasks


@dataclass(frozen=True, eq=False)
class Schedule:
    """What it names is required, and is refused if it cannot be done. The rest is best effort."""

    fuse: bool | tuple[Group, ...] = True
    # A number counts lanes of a group's last task along its slowest axis: rows of a picture.
    tile: bool | int | Mapping[Group, int | None] = True
    depth: int | Mapping[str, int] | None = None  # in tiles; by the name of a channel or an array
    place: str | Mapping[str, str] | None = None  # an engine; by the name of a task
    layout: Mapping[str, Any] = field(default_factory=dict)  # by the name of an array


class Decision(NamedTuple):
    """What the planner did with some tasks, or why it did not, for `explain`."""

    action: Literal["fuse", "tile", "pipeline", "relayout", "place"]
    tasks: tuple[str, ...]
    is_done: bool
    reason: str = ""  # a clause in the user's terms, such as "gradient reads other lanes' elements"


def is_named(task: Task, name: str) -> bool:
    """`blur` names every launch of that kernel, and `blur.2` only the second."""
    return any(name in (x.name, x.name.partition(".")[0]) for x in task.originals)
