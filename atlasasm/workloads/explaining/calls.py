"""Finds the graphs of a call, and plans them."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from atlasasm.runtime.arrays import Array
from atlasasm.support.diagnostics import listed
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.explaining.explanation import Explanation
from atlasasm.workloads.explaining.graphs import ExplainedGraph, channel_lines, place_text
from atlasasm.workloads.planner import make_plan
from atlasasm.workloads.schedule import Schedule
from atlasasm.workloads.tracing.pending import Ending
from atlasasm.workloads.tracing.tracer import Trace
from atlasasm.workloads.undoing import parts_of


def lacks_values(arguments: Sequence[Any]) -> bool:
    """Whether one of the arrays has only a dtype and a shape."""
    return any(
        hasattr(x, "dtype")
        and hasattr(x, "shape")
        and not isinstance(x, np.ndarray | np.generic | type)
        and not (hasattr(x, "__dlpack__") or hasattr(x, "nnz"))
        for x in parts_of(arguments, has_attributes=False)
    )


def explain_trace(name: str, schedule: Schedule, trace: Callable[[], Trace]) -> Explanation:
    try:
        graph, scalars, *_ = trace()
    except WorkloadError as error:
        if error.kind == "HostCode":
            hint = "to explain a routine, pass real arrays, and not just their dtypes and shapes"
            error.diagnostic = dataclasses.replace(error.diagnostic, hint=hint)
        raise
    graphs = [ExplainedGraph(make_plan(graph, schedule), scalars)] if graph.tasks else []
    return Explanation(name, graphs, {}, is_one_graph=True)


def explain_run(
    name: str,
    schedule: Schedule,
    arguments: Sequence[Any],
    run: Callable[[Callable[[Ending], None]], None],
) -> Explanation:
    """`run` makes the call, and shows each of its graphs to the function that it is given."""
    graphs: dict[Hashable, ExplainedGraph] = {}
    others = Counter[tuple[str, ...]]()
    parts = parts_of(arguments, has_attributes=False)
    passed = [x for x in map(_as_array, parts) if x is not None]
    is_one_graph = True

    def watch(ending: Ending) -> None:
        nonlocal is_one_graph
        is_one_graph &= bool(ending.network or not ending.at)
        if ending.network or (ending.at and not ending.graph.tasks):
            others[tuple(_other_lines(ending))] += 1
        elif known := graphs.get(key := _key(ending)):
            known.count += 1
        elif ending.graph.tasks:
            plan = make_plan(ending.graph, schedule)
            from_host = [*_not_passed(ending, passed)]
            graphs[key] = ExplainedGraph(
                plan, [*ending.scalars], ending.reason, ending.at, from_host
            )

    run(watch)
    return Explanation(name, [*graphs.values()], others, is_one_graph)


def _as_array(value: Any) -> Array | None:
    if isinstance(value, np.ndarray):
        return value
    with contextlib.suppress(BufferError, RuntimeError, TypeError):
        return np.from_dlpack(value) if hasattr(value, "__dlpack__") else None
    return None


def _not_passed(ending: Ending, passed: Sequence[Array]) -> Iterator[int]:
    """The given arrays that lie in none of the call's arguments."""
    for number, (array, memory) in enumerate(zip(ending.graph.arrays, ending.memory, strict=True)):
        has_bytes = array.is_given and array.nbytes and memory is not None
        if has_bytes and not any(np.may_share_memory(memory, x) for x in passed):
            yield number


def _other_lines(ending: Ending) -> Iterator[str]:
    place = f"{place_text(ending.at)}: " if ending.at else ""
    if network := ending.network:
        stages = listed(x.name for x in network.stages)
        yield f"{place}a pipeline runs {stages}"
        yield from (f"  {x}" for x in channel_lines(network))
    else:
        yield place + ending.reason


def _key(ending: Ending) -> Hashable:
    """The rounds of a loop count as one graph, even if they pass other numbers."""
    graph = ending.graph
    tasks = tuple((x.name, x.at, x.checked, x.operands, x.binding.geometry) for x in graph.tasks)
    return graph.arrays, tasks, ending.reason, ending.at
