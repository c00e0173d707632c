"""Plans a graph's stream: its fused tasks, its windows and the length of its chunks."""

import math
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from atlasasm.isa.signature import Buffer, Signature
from atlasasm.runtime.budget import format_size
from atlasasm.stream.chunking import DEFAULT_POOL_BYTES, chunk_length
from atlasasm.stream.plan import CutBuffer, StreamPlan
from atlasasm.support.diagnostics import Location
from atlasasm.workloads.errors import WorkloadError
from atlasasm.workloads.footprints import footprints_of
from atlasasm.workloads.fusion.fuser import fuse_tasks
from atlasasm.workloads.graph import Task, TaskGraph
from atlasasm.workloads.planner import temporary_bytes
from atlasasm.workloads.schedule import Schedule
from atlasasm.workloads.streaming.arguments import shape_of
from atlasasm.workloads.streaming.chain import Chain
from atlasasm.workloads.streaming.merges import is_summed, is_written
from atlasasm.workloads.streaming.partition import (
    SMALL_SHARE,
    Partition,
    Tasks,
    layout_mismatch,
    partition,
)
from atlasasm.workloads.tiling.accesses import accesses_of

_LEAST_FUSED_BYTES = 1 << 20  # of the arrays between tasks, unless the schedule is explicit
_MOST_GRANULE_BYTES = 256 << 10


class StreamRequest(NamedTuple):
    """`graph` keeps just the arrays that go somewhere, and is given those that have a source."""

    graph: TaskGraph
    buffers: Mapping[int, Buffer]  # how sources and sinks see each array
    scalars: list[int]
    schedule: Schedule
    chunk: int | None
    pool: int | None


class WorkloadStream(NamedTuple):
    """The tasks `before` run first, on whole arrays, and then the chain."""

    before: Tasks
    chain: Chain
    plan: StreamPlan


def plan_stream(request: StreamRequest) -> WorkloadStream:
    """A graph that cannot be split is refused, unless it is small enough to run whole."""
    try:
        parts = partition(request.graph)
        unfused = _planned(request, parts, parts.streamed)
    except WorkloadError:
        if not _may_run_whole(request):
            raise
        return _whole(request)
    fused = _fused(request, parts, unfused.chain)
    if len(fused) < len(parts.streamed):
        try:
            planned = _planned(request, parts, fused)
        except WorkloadError:
            if request.schedule.fuse is not True:  # it names the groups
                raise
            return unfused
        if _merged_arrays(planned.chain) == _merged_arrays(unfused.chain):
            return planned
    return unfused


def _merged_arrays(chain: Chain) -> set[int]:
    return {x.view.array for x in chain.merges.values()}


def _largest_rows(graph: TaskGraph) -> int:
    """Of the largest array that is given."""
    given = ((x.nbytes, x.shape[0]) for x in graph.arrays if x.is_given and x.shape)
    return max(given, default=(0, 0))[1]


def _may_run_whole(request: StreamRequest) -> bool:
    graph, sizes = request.graph, [x.nbytes for x in request.graph.arrays]
    large = {n for n, x in enumerate(graph.arrays) if x.nbytes * SMALL_SHARE > max(sizes)}
    given = {n for n in large if graph.arrays[n].is_given}
    if given and given <= graph.replicated:
        return True
    if request.chunk and 0 < _largest_rows(graph) <= request.chunk:
        return True
    single = (task for task in graph.tasks if footprints_of(task).slabs <= 1)
    is_one_block = any(task.arrays & large for task in single)
    if is_one_block or not graph.tasks:  # a longer input might have had more blocks
        return sum(sizes) <= max(request.pool or 0, DEFAULT_POOL_BYTES)
    return not request.chunk and sum(sizes) <= (request.pool or DEFAULT_POOL_BYTES)


def _whole(request: StreamRequest) -> WorkloadStream:
    graph, total = request.graph, _largest_rows(request.graph)
    names = {n: x.name for n, x in request.buffers.items()}
    chain = Chain(graph, (), (), graph.tasks, names, request.scalars, {}, frozenset(), frozenset())
    plan = StreamPlan(Signature(), "n", {}, {}, (), 1, max(total, 1), total)
    return WorkloadStream((), chain, plan)


def _fused(request: StreamRequest, parts: Partition, chain: Chain) -> Tasks:
    fresh = {n for n, cut in chain.cuts.items() if cut.buffer.direction == "out"}
    arrays = tuple(
        x._replace(is_given=n not in fresh, is_kept=n not in chain.private)
        for n, x in enumerate(request.graph.arrays)
    )
    graph = replace(request.graph, arrays=arrays, tasks=parts.streamed)
    if not request.schedule.is_explicit and temporary_bytes(graph) < _LEAST_FUSED_BYTES:
        return parts.streamed
    return fuse_tasks(graph, request.schedule)[0].tasks


def _planned(request: StreamRequest, parts: Partition, tasks: Tasks) -> WorkloadStream:
    chain = _chain(request, parts, tasks)
    graph, total = request.graph, request.graph.arrays[parts.leader].shape[0]
    for task in dict.fromkeys((*parts.streamed, *tasks)):
        _check_task(chain, task)
    cutters = [chain.cutter(x, total) for x in dict.fromkeys((parts.streamed, tasks))]
    merges = [x for (task, _), x in chain.merges.items() if task in tasks]
    plan = StreamPlan(
        signature=Signature(buffers=tuple(x.buffer for x in merges)),
        size=f"len({graph.arrays[parts.leader].name})",
        values={},
        uncut_shapes={x.buffer.name: x.shape for x in merges},
        cuts=(),
        granule=_granule(cutters[-1].rates, parts.rates[parts.leader]),
        chunk=0,
        total=total,
        summed=frozenset(x.buffer.name for x in merges if x.is_summed),
        dependence=_dependence(chain),
    )
    used = {array for task in tasks for array in task.arrays}
    while True:  # the halos depend on where chunks end, and a pool's chunks on the halos
        cuts = chain.cuts.items()
        plan = replace(
            plan,
            cuts=tuple(x for n, x in cuts if n not in chain.private),
            scratch=tuple(x for n, x in cuts if n in chain.private and n in used),
        )
        if (length := chunk_length(plan, request.chunk, request.pool)) == plan.chunk:
            return WorkloadStream(parts.before, chain, plan)
        plan = replace(plan, chunk=length)
        for cutter in cutters:
            halos, recomputing = cutter.measure(length)
            chain = _with_halos(chain, halos, plan.granule)
            for task in (x for x in cutter.tasks if x in recomputing):
                _check_recomputed(chain, task)


def _chain(request: StreamRequest, parts: Partition, tasks: Tasks) -> Chain:
    """Without halos."""
    graph, total = request.graph, request.graph.arrays[parts.leader].shape[0]
    written = {x.view.array for t in parts.streamed for x in t.operands if is_written(t, x)}
    earlier, later = ({n for task in x for n in task.arrays} for x in (parts.before, parts.after))
    cuts, outputs, private = {}, set(), set()
    for number, rate in parts.rates.items():
        array, buffer = graph.arrays[number], request.buffers[number]
        has_source = array.is_given or number in earlier
        if number in written:
            has_sink = array.is_kept or number in later
        else:  # if other tasks use it, it is in memory already
            has_sink = array.is_kept and number not in earlier | later
        outputs |= {number} if has_sink else set()
        private |= set() if has_source or has_sink else {number}
        direction: Any = "out" if not has_source else "inout" if has_sink else "in"
        rows, *row = shape_of(buffer)
        per_unit = rate / Fraction(array.nbytes, rows)
        cuts[number] = CutBuffer(
            replace(buffer, direction=direction),
            *per_unit.as_integer_ratio(),
            tuple(row),
            after=max(rows - math.ceil(per_unit * total), 0),
            whole=(total, rows),
            is_recomputed=True,
        )
    names = {n: x.name for n, x in request.buffers.items()}
    steps = tasks, parts.streamed, parts.after
    return Chain(
        graph, *steps, names, request.scalars, cuts, frozenset(outputs), frozenset(private)
    )


def _granule(slab_rates: list[Fraction], unit_bytes: Fraction) -> int:
    """At least the longest slab. Where it costs little, chunks end where all slabs do."""
    lengths = sorted((1 / x for x in slab_rates if x), reverse=True)
    granule = math.ceil(max(lengths, default=1))
    for length in (int(x) for x in lengths if x.denominator == 1):
        if math.lcm(granule, length) * unit_bytes <= _MOST_GRANULE_BYTES:
            granule = math.lcm(granule, length)
    return granule


def _with_halos(chain: Chain, halos: Mapping[int, tuple[int, int]], granule: int) -> Chain:
    cuts = dict(chain.cuts)
    for number, (before, after) in halos.items():
        cut = cuts[number]
        cuts[number] = cut = cut._replace(
            before=max(cut.before, before), after=max(cut.after, after)
        )
        array, rows = chain.graph.arrays[number], cut.rows(granule) + cut.halo
        size = min(rows * cut.row_bytes, array.nbytes)
        if size > DEFAULT_POOL_BYTES and 4 * size >= array.nbytes:
            task = next(x for x in reversed(chain.originals) if number in x.arrays)
            problem = f"each chunk would need {format_size(size)} of {array.name} at once"
            raise layout_mismatch(chain.graph, task, number, problem)
    return replace(chain, cuts=cuts)


def _dependence(chain: Chain) -> tuple[str, Location] | None:
    for task in chain.tasks:
        for operand in chain.carried(task):
            name = chain.graph.arrays[operand.view.array].name
            return f"each one changes the same {name}", task.at
    return None


def _check_task(chain: Chain, task: Task) -> None:
    graph, footprints = chain.graph, footprints_of(task).operands
    split = [x for x in task.operands if x.view.array in chain.cuts]
    if not task.is_direct:
        array = next(x.view.array for x in (*split, *task.operands))
        problem = "it needs a copy of an argument, which overlaps another or has another type"
        raise layout_mismatch(graph, task, array, problem)
    for x in split:
        if chain.cuts[x.view.array].row_bytes % x.view.dtype.alignment:
            problem = f"it views {graph.arrays[x.view.array].name} as elements wider than a row"
            raise layout_mismatch(graph, task, x.view.array, problem)
    accesses = [x for x in accesses_of([task]) if x.array in chain.cuts]
    for write in (x for x in accesses if x.writes):
        for read in (x for x in accesses if not x.writes and x.conflicts_with(write)):
            is_merged = read.operand == write.operand and footprints[read.operand.name].merge
            if not is_merged and not write.keeps_apart(read):
                name = graph.arrays[read.array].name
                problem = f"its blocks may read what others write to {name}"
                raise layout_mismatch(graph, task, read.array, problem)
    for x in chain.carried(task):
        if is_summed(task, x):
            name = graph.arrays[x.view.array].name
            message = f"{task.name} cannot be streamed: it uses its float sum {name} as it grows"
            raise WorkloadError("UnmergedPartial", message, at=task.at)


def _check_recomputed(chain: Chain, task: Task) -> None:
    """The slabs that a chunk runs for its halo are a launch of their own, on spare whole arrays."""
    footprints, carried = footprints_of(task).operands, chain.carried(task)
    has_whole = carried or any(user is task for user, _ in chain.merges)
    for x in task.operands:
        is_read = x in carried and footprints[x.name].reads and not footprints[x.name].merge
        if is_read or (has_whole and x.view.array in chain.cuts and is_summed(task, x)):
            name = chain.graph.arrays[x.view.array].name
            problem = f"two chunks need some of its blocks, which cannot update {name} twice"
            raise layout_mismatch(chain.graph, task, x.view.array, problem)
