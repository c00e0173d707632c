"""Fully unrolls the loops of trees, scans and sorting networks, whose rounds meet at barriers.

Each round's addresses and conditions are then static: see `analysis/lane_values.py`.
"""

from collections import defaultdict

from atlasasm.compiler.analysis.barriers import has_uniform_barriers
from atlasasm.compiler.analysis.dataflow import backward_slice
from atlasasm.compiler.analysis.lane_values import LaneValues, keeps_static, plain_shared_kind
from atlasasm.compiler.analysis.unrolled_gangs import unrolled_work
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.editing import clone_kernel
from atlasasm.compiler.ir.nodes import KernelIR, Op, Region
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.dead_code import eliminate_dead_code
from atlasasm.compiler.transforms.ssa import demote_phis, demote_values, rebuild_ssa
from atlasasm.compiler.transforms.unrolling import unrolled
from atlasasm.runtime.abi import SourceLocation
from atlasasm.support.graphs import reached


def unroll_barrier_loops(kernel: KernelIR, options: CompileOptions) -> None:
    wanted = _stepping_accesses(kernel.regions[0])
    # Otherwise lanes in different rounds may meet at one barrier.
    if not (wanted and has_uniform_barriers(kernel)):
        return
    trial = clone_kernel(kernel)
    (region,) = trial.regions
    demote_phis(region)
    demote_values(region)

    def offset(op: Op) -> Op | None:
        is_goal = op.kind.is_access or op.kind is ops.PARTITION
        return op.args[1] if is_goal and op.location in wanted else None

    trial.regions = [unrolled(region, offset, options.unrolled_rounds, options, at_barriers=True)]
    rebuild_ssa(trial, options)
    eliminate_dead_code(trial, options)
    (region,) = trial.regions
    if _stepping_accesses(region) < wanted:
        work = unrolled_work(region, LaneValues(trial), options.usual_width)
        if work <= options.unrolled_gang_work:
            kernel.regions = trial.regions


def _stepping_accesses(region: Region) -> set[SourceLocation]:
    """The shared accesses that would be static but for the counters of loops with barriers.

    Also the partitions in loops, whose words can then stay in registers.
    """
    waiting = (x.loop for x in region.blocks if any(op.kind.is_barrier for op in x.ops))
    loops = reached(filter(None, waiting), lambda loop: filter(None, [loop.parent]))
    counters = {phi for loop in loops for phi in loop.header.phis()}
    if not counters:
        return set()
    found: dict[SourceLocation, list[Op]] = defaultdict(list)
    for op in filter(plain_shared_kind, region.ops()):
        found[op.location].append(op.args[1])

    def is_stepping(offsets: list[Op]) -> bool:
        parts = backward_slice((), offsets)
        is_known = all(x.kind is ops.PHI or keeps_static(x) for x in parts)
        return is_known and not counters.isdisjoint(parts)

    partitions = (op for x in region.blocks if x.loop for op in x.ops if op.kind is ops.PARTITION)
    stepping = {location for location, offsets in found.items() if is_stepping(offsets)}
    return stepping | {op.location for op in partitions}
