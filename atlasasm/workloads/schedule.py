"""A schedule says how a workload runs. It never changes what the workload computes."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from atlasasm.api.options import Options, check_count
from atlasasm.runtime.errors import ArgumentError, suggestion
from atlasasm.support.diagnostics import listed
from atlasasm.workloads.distributions import Distribution
from atlasasm.workloads.errors import WorkloadError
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
    layout: Mapping[str, Distribution] = field(default_factory=dict)  # by the name of an array
    is_explicit: bool = True  # the default schedule leaves small graphs as they are

    def changed(self, choices: Mapping[str, Any]) -> "Schedule":
        """With what a user has given to `Workload.schedule`."""
        for name in choices.keys() - _CONVERTERS.keys():
            message = f"a schedule takes {listed(_CONVERTERS)}, but not {name}"
            raise ArgumentError(message, hint=suggestion(name, _CONVERTERS))
        converted = {name: _CONVERTERS[name](value) for name, value in choices.items()}
        return dataclasses.replace(self, is_explicit=True, **converted)

    @property
    def task_names(self) -> set[str]:
        named = (x for x in (self.fuse, self.tile) if not isinstance(x, int))
        names = {name for groups in named for group in groups for name in group}
        return names.union(self.place if isinstance(self.place, Mapping) else ())

    def check_names(self, tasks: Collection[str]) -> None:
        """Refuse a name that matches none of a whole call's tasks."""
        known = dict.fromkeys([*(x.partition(".")[0] for x in tasks), *tasks])
        for name in sorted(self.task_names.difference(known)):
            hint = suggestion(name, known) or f"it has {listed(known) or 'no task'}"
            message = f"the schedule names {name}, but the workload has no such task"
            raise WorkloadError("IllegalSchedule", message, hint=hint)

    def check_layouts(self, arrays: Collection[str]) -> None:
        """Refuse a name that matches none of a whole call's arrays."""
        for name in (x for x in self.layout if x not in arrays):
            hint = suggestion(name, arrays) or f"it has {listed(sorted(arrays) or ['none'])}"
            message = f"the schedule gives {name} a layout, but the workload has no such array"
            raise WorkloadError("IllegalSchedule", message, hint=hint)

    def check_depths(self, known: Collection[str]) -> None:
        """Refuse a name that matches none of a whole call's channels and arrays."""
        named = self.depth if isinstance(self.depth, Mapping) else ()
        for name in (x for x in named if x not in known):
            hint = suggestion(name, known) or f"it has {listed(sorted(known) or ['none'])}"
            message = f"the schedule names {name}, but the workload has no such channel or array"
            raise WorkloadError("IllegalSchedule", message, hint=hint)


DEFAULT_SCHEDULE = Schedule(is_explicit=False)
# Of a workload that is called plainly, as under `checking()`. Its channels still get its depths.
plain_schedule: ContextVar[Schedule] = ContextVar("plain_schedule")


def _name(value: Any) -> str:
    """A kernel stands for its name."""
    name = getattr(getattr(value, "signature", None), "name", getattr(value, "__name__", value))
    if not isinstance(name, str):
        raise ArgumentError(f"a schedule names a task by a string or its kernel, not {value!r}")
    return name


def _groups(option: str, value: Any) -> tuple[Group, ...]:
    if not isinstance(value, list | tuple):
        hint = f'such as {option}=["blur", "gradient"], or a list of such lists'
        raise ArgumentError(f"{option} takes True, False or tasks, not {value!r}", hint=hint)
    groups = value if all(isinstance(x, list | tuple) for x in value) else [value]
    return tuple(tuple(map(_name, group)) for group in groups)


def _fuse(value: Any) -> bool | tuple[Group, ...]:
    return value if isinstance(value, bool) else _groups("fuse", value) or False


def _tile(value: Any) -> bool | int | dict[Group, int | None]:
    if isinstance(value, bool):
        return value
    if isinstance(value, Mapping):
        sizes = {
            tuple(map(_name, key if isinstance(key, tuple) else [key])): size
            for key, size in value.items()
        }
        return {k: x if x is None else check_count("tile", x, 1) for k, x in sizes.items()} or False
    if isinstance(value, list | tuple) and not any(isinstance(x, int) for x in value):
        return dict.fromkeys(_groups("tile", value)) or False
    if isinstance(value, list | tuple):
        hint = "a tile has whole rows, so give just their number, as in tile=64"
        raise ArgumentError(f"tile takes one size, not {value!r}", hint=hint)
    return check_count("tile", value, least=1)


def _depth(value: Any) -> int | dict[str, int] | None:
    if isinstance(value, Mapping):
        return {str(name): check_count("depth", x, least=1) for name, x in value.items()} or None
    return value if value is None else check_count("depth", value, least=1)


def _place(value: Any) -> str | dict[str, str] | None:
    if isinstance(value, Mapping):
        return {_name(name): Options(engine=x).engine for name, x in value.items()}
    return value if value is None else Options(engine=value).engine


def _layout(value: Any) -> dict[str, Distribution]:
    if not isinstance(value, Mapping):
        raise ArgumentError(f"layout takes a dict by the names of arrays, not {value!r}")
    for name, layout in value.items():
        if not isinstance(name, str):
            raise ArgumentError(f"layout names an array by a string, not a {type(name).__name__}")
        if not isinstance(layout, Distribution):
            hint = 'such as atlasasm.Split(0, halo=1), Replicated() or Partial("add")'
            raise ArgumentError(f"the layout of {name} cannot be {layout!r}", hint=hint)
    return dict(value)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "fuse": _fuse,
    "tile": _tile,
    "depth": _depth,
    "place": _place,
    "layout": _layout,
}


class Decision(NamedTuple):
    """What the planner did with some tasks, or why it did not, for `explain`."""

    action: Literal["fuse", "tile", "pipeline", "relayout", "place"]
    tasks: tuple[str, ...]
    is_done: bool
    reason: str = ""  # a clause in the user's terms, such as "gradient reads other lanes' elements"


def is_named(task: Task, name: str) -> bool:
    """`blur` names every launch of that kernel, and `blur.2` only the second."""
    return any(name in (x.name, x.name.partition(".")[0]) for x in task.originals)
