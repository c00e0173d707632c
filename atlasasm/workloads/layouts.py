"""The layout that each task gives or needs, and the relayouts between them. All is plain data."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from atlasasm.runtime.arrays import Shape
from atlasasm.workloads.distributions import Distribution, Partial, Replicated, Split
from atlasasm.workloads.footprints import Span, footprints_of, other_axis
from atlasasm.workloads.graph import Edge, Operand, Task, TaskGraph
from atlasasm.workloads.placement import DEVICES
from atlasasm.workloads.schedule import Decision

HOST = "host"
Kind = Literal["merge", "gather", "copy", "transfer"]


class Layout(NamedTuple):
    distribution: Distribution = Replicated()
    order: Literal["C", "strided"] = "C"
    place: str = HOST  # or a device's engine

    def __str__(self) -> str:
        """Such as "split along axis 0, on opencl". It leaves out C order, and the host."""
        unusual = ["strided"] * (self.order != "C") + [f"on {self.place}"] * (self.place != HOST)
        return ", ".join([str(self.distribution), *unusual])


class EdgeLayout(NamedTuple):
    """An array on its way from one traced task to another. None stands for host code."""

    array: str
    producer: str | None
    consumer: str | None
    given: Layout
    needed: Layout
    relayouts: tuple[Kind, ...]  # what turns the one into the other

    def __str__(self) -> str:
        ends = f"from {self.producer or 'the caller'} to {self.consumer or 'the caller'}"
        layouts = dict.fromkeys(map(str, (self.given, self.needed)))
        return f"{self.array}, {ends}: {', then '.join(layouts)}"


def shape_of(graph: TaskGraph, operand: Operand) -> Shape:
    """The axes that a layout counts. Ops and fused functions see their arrays as flat."""
    array, view = graph.arrays[operand.view.array], operand.view
    is_flattened = len(view.shape) == 1 and (view.dtype, view.nbytes) == (array.dtype, array.nbytes)
    return array.shape if is_flattened else view.shape


def is_divided(task: Task) -> bool:
    """Whether it has several blocks along its slowest axis. If not, it suits any distribution."""
    footprints = footprints_of(task)
    return (
        footprints.slabs > 1 and math.prod(task.binding.geometry.extent[footprints.axis + 1 :]) == 1
    )


def given_layout(graph: TaskGraph, task: Task, operand: Operand) -> Layout:
    """Of an operand that the task writes."""
    footprint = footprints_of(task).operands[operand.name]
    distribution = _distribution(graph, task, operand, footprint.writes)
    is_shared = not isinstance(distribution, Split) or distribution.halo
    if footprint.merge and is_shared:
        distribution = Partial(footprint.merge)
    elif isinstance(distribution, Split):
        distribution = Split(distribution.axis)
    return Layout(distribution, place=_place_of(task))


def needed_layout(graph: TaskGraph, task: Task, operand: Operand) -> Layout:
    """Of an operand that the task reads. One that it only merges into may still be partial."""
    footprint = footprints_of(task).operands[operand.name]
    if footprint.merge:
        return given_layout(graph, task, operand)
    return Layout(_distribution(graph, task, operand, footprint.reads), place=_place_of(task))


def _place_of(task: Task) -> str:
    engine = task.kernel._options.engine
    return engine if engine in DEVICES else HOST


def _distribution(
    graph: TaskGraph, task: Task, operand: Operand, span: Span | None
) -> Distribution:
    shape, size = shape_of(graph, operand), operand.view.dtype.itemsize
    if span is None or span.pitch <= 0 or not is_divided(task) or math.prod(shape) <= 1:
        return Replicated()
    first = next(axis for axis, length in enumerate(shape) if length > 1)
    axis = other_axis(span, shape, size, footprints_of(task).slabs) or first
    stride = size * math.prod(shape[axis + 1 :])
    last_row = operand.view.nbytes - stride * shape[axis]  # along the axes before it
    rows = max(-span.low, span.high - last_row - span.pitch, 0) / stride
    # Slabs that end within a row see its neighbours' neighbours as a little more than a row away.
    halo = math.ceil(rows) if span.pitch % stride == 0 or rows < 1 else round(rows)
    return Split(axis, halo)


def redistribution(graph: TaskGraph, edge: Edge) -> Kind | None:
    """What an array needs, if its consumer cannot take it part by part as its producer ends it."""
    given = given_layout(graph, edge.first, edge.first_operand).distribution
    needed = needed_layout(graph, edge.second, edge.second_operand).distribution
    if isinstance(given, Partial):
        return None if given == needed else "merge"
    if not isinstance(given, Split):
        return None
    shapes = (shape_of(graph, x) for x in (edge.first_operand, edge.second_operand))
    if not isinstance(needed, Split):
        return "gather"
    # A reshaped view may number its axes differently.
    outer = {math.prod(shape[: x.axis]) for shape, x in zip(shapes, (given, needed), strict=True)}
    return "gather" if len(outer) > 1 else None


def flows(graph: TaskGraph) -> Iterator[Edge]:
    """The edges along which lanes read what others have written."""
    for edge in (x for x in graph.edges if x.is_flow):
        writes = footprints_of(edge.first).operands[edge.first_operand.name].writes
        if writes and _is_read(edge.second, edge.second_operand):
            yield edge


def _is_read(task: Task, operand: Operand) -> bool:
    return operand.reads and footprints_of(task).operands[operand.name].reads is not None


def edge_layouts(graph: TaskGraph, fused: Sequence[Task] = ()) -> tuple[EdgeLayout, ...]:
    """For a graph before fusion. The parts of a `fused` task pass values without a relayout."""
    whole = {part: task for task in fused for part in task.parts}
    found: dict[EdgeLayout, None] = {}

    def add(
        operand: Operand,
        ends: tuple[Task | None, Task | None],
        *layouts: Layout,
        kind: Kind | None = None,
    ) -> None:
        given, needed = layouts
        kinds: list[Kind] = [kind] if kind else []
        if given.order != needed.order:
            kinds.append("copy")
        if given.place != needed.place:
            kinds.append("transfer")
        first, second = (task.name if task else None for task in ends)
        name = graph.arrays[operand.view.array].name
        found[EdgeLayout(name, first, second, given, needed, tuple(kinds))] = None

    incoming: dict[tuple[Task, Operand], list[Edge]] = {}
    for edge in flows(graph):
        incoming.setdefault((edge.second, edge.second_operand), []).append(edge)
    for task in graph.tasks:
        order: Literal["C", "strided"] = "strided" if task.role == "relayout" else "C"
        for operand in (x for x in task.operands if _is_read(task, x)):
            needed, edges = needed_layout(graph, task, operand), incoming.get((task, operand), [])
            if not edges and graph.arrays[operand.view.array].is_given:
                add(operand, (None, task), Layout(order=order), needed)
            for edge in edges:
                given = given_layout(graph, edge.first, edge.first_operand)._replace(order=order)
                is_fused = whole.get(edge.first, edge.first) is whole.get(task, task)
                kind = None if is_fused else redistribution(graph, edge)
                add(operand, (edge.first, task), given, needed, kind=kind)
    for number in (n for n in graph.users if graph.arrays[n].is_kept):
        uses = ((task, x) for task in graph.users[number] for x in task.operands)
        for task, operand in [(t, x) for t, x in uses if x.writes and x.view.array == number][-1:]:
            given = given_layout(graph, task, operand)
            is_partial = isinstance(given.distribution, Partial)
            add(operand, (task, None), given, Layout(), kind="merge" if is_partial else None)
    return tuple(found)


def relayout_decisions(edges: Sequence[EdgeLayout]) -> list[Decision]:
    return [
        Decision("relayout", tuple(filter(None, x[1:3])), True, _relayout_text(x, kind))
        for x in edges
        for kind in x.relayouts
    ]


def _relayout_text(edge: EdgeLayout, kind: Kind) -> str:
    name, producer, consumer, given, needed, _ = edge
    if kind == "copy":
        return f"{name} is copied into C order"
    if kind == "transfer":
        source, target = ("the host" if x.place == HOST else x.place for x in (given, needed))
        return f"{name} is transferred from {source} to {target}"
    reason = f"{name} is {kind.removesuffix('e')}ed, since {producer} gives it {given.distribution}"
    return f"{reason} and {consumer} needs it {needed.distribution}" if consumer else reason
