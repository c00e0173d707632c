"""Traces a workload for some shapes, and works out what a C caller passes and gets."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from atlasasm.runtime.arrays import Array, Shape
from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.diagnostics import Location, listed
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.graph import Task, TaskGraph, View
from atlasasm.workloads.tracing.tracer import Trace
from atlasasm.workloads.workload import Workload


@dataclass(frozen=True)
class ArraySpec:
    """An argument that the C caller supplies. It is a pointer, unless it `is_scalar`."""

    dtype: np.dtype[Any]
    shape: Shape = ()
    is_scalar: bool = False
    default: int | None = None  # as bits


class Member(NamedTuple):
    """A field of the struct of arguments."""

    name: str
    role: Literal["scalar", "in", "inout", "result"]
    view: View
    default: int | None = None


@dataclass(frozen=True, eq=False)
class Interface:
    name: str
    graph: TaskGraph  # only the members' arrays are kept
    scalars: list[int]
    members: tuple[Member, ...]
    constants: dict[int, Array]  # the other arrays that are given, which no task writes
    fixed: dict[str, Any]  # the arguments whose values are built in


def trace_interface(name: str, workload: Workload, arguments: Mapping[str, Any]) -> Interface:
    """Each argument is an `ArraySpec` or a fixed value."""
    specs = {key: x for key, x in arguments.items() if isinstance(x, ArraySpec)}
    trace, again = (_trace(workload, arguments, specs) for _ in range(2))
    _check_repeatable(name, trace, again)
    members = [_argument(key, x, trace.arguments[key], trace.graph) for key, x in specs.items()]
    passed = {x.view for x in members if x.role != "scalar"}
    for key, view in _results(name, "result", trace.result):
        if view not in passed:
            while key in arguments or any(x.name == key for x in members):
                key += "_out"
            members.append(Member(key, "result", view))
    kept = {x.view.array for x in members}
    arrays = (x._replace(is_kept=n in kept) for n, x in enumerate(trace.graph.arrays))
    graph = dataclasses.replace(trace.graph, arrays=tuple(arrays))
    parameters = inspect.signature(workload._function).parameters.values()
    values = {x.name: x.default for x in parameters if x.default is not x.empty} | dict(arguments)
    fixed = {key: x for key, x in values.items() if key not in specs}
    return Interface(name, graph, trace.scalars, tuple(members), trace.constants, fixed)


def _trace(
    workload: Workload, arguments: Mapping[str, Any], specs: Mapping[str, ArraySpec]
) -> Trace:
    bound = inspect.signature(workload._function).bind_partial()
    bound.arguments.update(arguments)
    try:
        return workload._trace(*bound.args, **bound.kwargs)
    except WorkloadError as error:
        if error.kind != "HostCode":
            raise
        hint = "a package holds only launches: move this into a kernel, or out to the C program"
        if scalars := [f"{key}=VALUE" for key, x in specs.items() if x.is_scalar]:
            hint += f"; if it needs or converts a scalar, fix that with {listed(scalars, 'or')}"
        at, notes = error.diagnostic.location, error.diagnostic.notes
        raise WorkloadError("HostCode", error.message, at=at, hint=hint, notes=notes) from None


def _check_repeatable(name: str, first: Trace, second: Trace) -> None:
    """Refuse a function whose next call would differ, as with a counter or a random number."""

    def differs(what: str, at: Location | None) -> WorkloadError:
        message = f"{name} {what} at each call, but a package would repeat the first"
        hint = "make the value that changes an argument"
        return WorkloadError("HostCode", message, at=at, hint=hint)

    def launch(task: Task, trace: Trace) -> object:
        varying = {x.name: trace.scalars[x.slot] for x in task.varying}
        views = [x.view for x in task.operands]
        return task.name, views, {**task.fixed_bits, **varying}, task.binding.geometry

    for one, other in zip(first.graph.tasks, second.graph.tasks, strict=False):
        if launch(one, first) != launch(other, second):
            raise differs(f"gives {one.name} other arguments", one.at)
    if len(first.graph.tasks) != len(second.graph.tasks):
        raise differs("makes other launches", None)
    for number, contents in first.constants.items():
        again, users = second.constants.get(number), first.graph.users.get(number)
        if again is None or contents.tobytes() != again.tobytes():
            raise differs("makes an array with other values", users[0].at if users else None)


def _argument(name: str, spec: ArraySpec, view: View, graph: TaskGraph) -> Member:
    writer = next((task for task in graph.tasks if view.array in task.written_arrays), None)
    if spec.is_scalar and writer:
        message = f"{writer.name} changes {name}, so that cannot be a scalar"
        raise ArgumentError(message, at=writer.at, hint="give it a shape, such as [] or [1]")
    return Member(
        name, "scalar" if spec.is_scalar else "inout" if writer else "in", view, spec.default
    )


def _results(workload: str, name: str, value: Any) -> Iterator[tuple[str, View]]:
    """A dict, a named tuple or a dataclass names its items. Those of sequences are numbered."""
    if dataclasses.is_dataclass(value):
        value = {x.name: getattr(value, x.name, None) for x in dataclasses.fields(value)}
    if isinstance(value, View):
        yield name, value
    elif isinstance(value, dict) or hasattr(value, "_asdict"):
        for key, item in (value if isinstance(value, dict) else value._asdict()).items():
            yield from _results(workload, f"{name}_{key}".removeprefix("result_"), item)
    elif isinstance(value, list | tuple):
        for place, item in enumerate(value):
            yield from _results(workload, f"{name}{'_' * (name != 'result')}{place}", item)
    elif value is not None:
        message = f"{workload} returns a value of type {type(value).__name__}, which no kernel made"
        hint = "return only arguments and what kernels make, alone or in a tuple, a list or a dict"
        raise WorkloadError("UnsupportedOperation", message, hint=hint)


def value_text(value: Any) -> str:
    """A fixed value, in the same words in every build. Some objects would show their address."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(value_text, value))}]"
    if value is None or isinstance(value, int | float | np.generic):
        return str(value)
    return repr(value) if isinstance(value, str) else f"<{type(value).__name__}>"
