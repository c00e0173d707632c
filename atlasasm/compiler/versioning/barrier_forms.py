"""Barriers as operations, which suits passes on a whole kernel, and back as the ends of blocks."""

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import reachable
from atlasasm.compiler.ir.nodes import (
    Barrier,
    Collective,
    Combination,
    KernelIR,
    Op,
    Partition,
    Region,
)
from atlasasm.compiler.ir.types import VOID
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.split import split_at_barriers
from atlasasm.compiler.transforms.ssa import demote_phis, demote_values, rebuild_ssa


def embed_barriers(kernel: KernelIR, _options: CompileOptions) -> None:
    """It takes the place of `split`, and leaves one region."""
    for block in kernel.blocks():
        if barrier := block.barrier:
            b, block.barrier = IRBuilder(block), None
            b.location = barrier.location
            if old := barrier.collective:
                how = Combination(old.identity, old.combine, old.is_scan, old.extreme)
                total = b.op(ops.COLLECTIVE, old.operand.type, (b.get(old.operand),), how)
                b.set(old.result, total)
            else:
                b.op(ops.SYNC, VOID)
    kernel.stage = ops.Stage.SPLIT


def extract_barriers(kernel: KernelIR, options: CompileOptions) -> None:
    """Splits the kernel at the barriers that are left, by way of variables."""
    if not any(op.kind.is_barrier for op in kernel.ops()):
        return
    (region,) = kernel.regions
    demote_phis(region)
    _cut_at_barriers(region)
    demote_values(region)
    kernel.stage, kernel.merges_regions = ops.Stage.LOWERED, None
    split_at_barriers(kernel, options)
    rebuild_ssa(kernel, options)
    for block in kernel.blocks():  # what was only restored is still saved
        block.ops = [
            x for x in block.ops if not (x.kind is ops.SAVE and x.args[0].restores(x.variable))
        ]


def _cut_at_barriers(region: Region) -> None:
    count = 0
    for whole in region.blocks:
        code, successors, condition = whole.ops, whole.successors, whole.condition
        whole.ops, whole.condition, b = [], None, IRBuilder(whole)
        for op in code:
            if not op.kind.is_barrier:
                b.append(op)
                continue
            count, b.location = count + 1, op.location
            barrier, result = _as_barrier(b, op, count)
            waiting, after = b.new_block(), b.new_block()
            b.jump(waiting)
            waiting.barrier, waiting.successors = barrier, [after]
            b.block = after
            if result:
                op.kind, op.args, op.attribute = ops.GET, (), result
                b.append(op)
        b.block.successors, b.block.condition = successors, condition
    region.blocks = reachable(region.blocks[0])


def _as_barrier(b: IRBuilder, op: Op, number: int) -> tuple[Barrier, Variable | None]:
    """It puts the operands into variables, and gives the one that will hold the result."""
    barrier, given = (
        Barrier(number, op.location),
        [Variable("contribution", x.type) for x in op.args],
    )
    for variable, value in zip(given, op.args, strict=True):
        b.set(variable, value)
    if op.kind is ops.PARTITION:
        return barrier._replace(partition=Partition(*given)), given[0]
    if op.kind is ops.SYNC:
        return barrier, None
    identity, combine, is_scan, extreme = op.combination
    result = given[0] if is_scan else Variable("block_total", op.type)
    collective = Collective(given[0], result, identity, combine, extreme)
    return barrier._replace(collective=collective), result
