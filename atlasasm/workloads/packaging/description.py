"""What a package's manifest says of its workload."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from atlasasm.isa.types import format_value
from atlasasm.workloads.distributions import Distribution
from atlasasm.workloads.graph import Task
from atlasasm.workloads.graph_text import GraphText, element_text
from atlasasm.workloads.layouts import EdgeLayout, Layout
from atlasasm.workloads.packaging.fields import Fields
from atlasasm.workloads.packaging.interface import Interface, Member, value_text
from atlasasm.workloads.packaging.plans import PackagePlan
from atlasasm.workloads.packaging.tables import workspace_bytes
from atlasasm.workloads.schedule import Schedule
from atlasasm.workloads.steps import Step
from atlasasm.workloads.tiling.step import TiledStep


def describe_workload(
    interface: Interface,
    fields: Fields,
    plan: PackagePlan,
    schedule: Schedule,
    kernels: Mapping[Task, str],
    path: Callable[[str], str],
) -> dict[str, Any]:
    names = GraphText(plan.scheduled).names
    return {
        "name": interface.name,
        "arguments": [_argument(x, fields) for x in interface.members],
        "fixed": {name: value_text(value) for name, value in interface.fixed.items()},
        "workspace_bytes": workspace_bytes(plan),
        "kernels": list(dict.fromkeys(kernels.values())),
        "tasks": [_task(task, kernels[task], path) for task in plan.tasks],
        "layouts": list(map(_edge, plan.layouts)),
        "schedule": _schedule(schedule),
        "steps": [_step(step, names) for step in plan.steps],
        "decisions": [
            {"action": x.action, "tasks": list(x.tasks), "done": x.is_done, "reason": x.reason}
            for x in plan.decisions
        ],
    }


def _argument(member: Member, fields: Fields) -> dict[str, Any]:
    view, field = member.view, fields.of[member.name]
    described: dict[str, Any] = {"name": member.name, "field": field.name, "role": member.role}
    described |= {"type": element_text(view.dtype), "shape": list(view.shape)}
    if member.default is not None:
        described["default"] = format_value(member.default, field.type)
    return described


def _task(task: Task, kernel: str, path: Callable[[str], str]) -> dict[str, Any]:
    described = {"name": task.name, "kernel": kernel, "lanes": list(task.binding.geometry.extent)}
    if task.parts:
        return described | {"replaces": [x.name for x in task.parts]}
    return described | {"at": f"{path(task.at.source.name)}:{task.at.line}"}


def _edge(edge: EdgeLayout) -> dict[str, Any]:
    layouts = {"given": _layout(edge.given), "needed": _layout(edge.needed)}
    return edge._asdict() | layouts | {"relayouts": list(edge.relayouts)}


def _layout(layout: Layout) -> dict[str, Any]:
    return _distribution(layout.distribution) | {"order": layout.order, "place": layout.place}


def _distribution(distribution: Distribution) -> dict[str, Any]:
    return {"distribution": type(distribution).__name__.lower(), **dataclasses.asdict(distribution)}


def _schedule(schedule: Schedule) -> dict[str, Any]:
    fuse, tile = schedule.fuse, schedule.tile
    groups = tile.items() if isinstance(tile, Mapping) else ()
    return {
        "fuse": fuse if isinstance(fuse, bool) else list(map(list, fuse)),
        "tile": [{"tasks": list(tasks), "rows": rows} for tasks, rows in groups] or tile,
        "depth": schedule.depth,
        "place": schedule.place,
        "layout": {name: _distribution(x) for name, x in schedule.layout.items()},
    }


def _step(step: Step, names: list[str]) -> dict[str, Any]:
    described: dict[str, Any] = {"tasks": [x.name for x in step.tasks]}
    if isinstance(step, TiledStep):
        windows = [names[x] for x in sorted(step.tiling.windowed)]
        described |= {"tiles": step.tiling.count, "rows": step.tiling.rows, "windows": windows}
        described |= {"runs": step.runs.count, "seams": step.runs.seams}
    return described
