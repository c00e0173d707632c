"""Removes the barriers that order nothing, which merges the regions on both sides."""

import itertools

from atlasasm.compiler.analysis.barriers import has_uniform_barriers
from atlasasm.compiler.analysis.dataflow import use_counts
from atlasasm.compiler.analysis.lane_values import LaneValues
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Space
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op
from atlasasm.compiler.ir.types import VOID
from atlasasm.compiler.options import CompileOptions


def remove_idle_barriers(kernel: KernelIR, _options: CompileOptions) -> None:
    uses = use_counts(kernel.blocks())
    for op in kernel.ops():
        if op.kind is ops.COLLECTIVE and not uses[op]:
            op.kind, op.type, op.args, op.attribute = ops.SYNC, VOID, (), None
    syncs = [(op, block) for block in kernel.blocks() for op in block.ops if op.kind is ops.SYNC]
    if not syncs or not has_uniform_barriers(kernel):
        return
    # A gang's lanes run in step. Only coarsening has fixed its width by now.
    is_one_gang = kernel.coarsening > 1 and kernel.block_size == kernel.width
    lanes = LaneValues(kernel)
    for sync, block in syncs:
        if is_one_gang or _is_idle(sync, block, lanes):
            block.ops.remove(sync)


def _is_idle(sync: Op, home: Block, lanes: LaneValues) -> bool:
    before, after = (_effects_beside(sync, home, step) for step in (-1, 1))
    # A fault before the barrier must still be found ahead of any after it.
    may_overtake = after and any(op.conditions or op.is_generic for op in before)
    return not (may_overtake or any(_conflict(x, y, lanes) for x in before for y in after))


def _effects_beside(barrier: Op, home: Block, step: int) -> list[Op]:
    """What a lane may do between this barrier and the next ones: forwards, or with -1 backwards."""
    code, found, seen = home.ops[::step], [], set[Block]()
    pending = [(home, code[code.index(barrier) + 1 :])]
    for block, code in pending:
        for op in code:
            if op.kind.is_barrier:
                break
            found += [op] * op.kind.must_run
        else:
            for other in {*(block.successors if step > 0 else block.predecessors)} - seen:
                seen.add(other)
                pending.append((other, other.ops[::step]))
    return found


def _conflict(a: Op, b: Op, lanes: LaneValues) -> bool:
    """Whether it may matter which of two lanes comes first, if each does one of these."""
    if ops.CHECK in (a.kind, b.kind) or a.kind is b.kind is ops.LOAD:
        return False
    if not (a.kind.is_access and b.kind.is_access) or a.is_generic or b.is_generic:
        return True
    if a.access.space is not b.access.space or a.access.space is Space.LOCAL:
        return False
    if a.access.space is not Space.SHARED:  # a caller may pass one array for two buffers
        return True
    if a.args[0] is not b.args[0]:
        return False
    offsets, size = lanes.get(a.args[1]), max(a.type.size, b.type.size)
    if not offsets or offsets != lanes.get(b.args[1]):
        return True
    ordered = sorted(offsets)
    return any(high - low < size for low, high in itertools.pairwise(ordered))
