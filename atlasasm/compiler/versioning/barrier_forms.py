"""Barriers as operations, which suits passes on a whole kernel, and back as the ends of blocks."""

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import reachable
from atlasasm.compiler.ir.nodes import Barrier, Collective, Combination, KernelIR, Op, Region
from atlasasm.compiler.ir.types import VOID
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.loops import canonicalise_loops
from atlasasm.compiler.transforms.split import split_at_barriers
from atlasasm.compiler.transforms.ssa import construct_ssa
from atlasasm.compiler.transforms.value_numbering import number_values


def embed_barriers(kernel: KernelIR, _options: CompileOptions) -> None:
    """It takes the place of `split`, and leaves one region."""
    for block in kernel.blocks():
        if barrier := block.barrier:
            b, block.barrier = IRBuilder(block), None
            b.location = barrier.location
            if old := barrier.collective:
                how = Combination(old.identity, old.combine, old.is_scan)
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
    _demote_phis(region)
    _cut_at_barriers(region)
    _demote_values(region)
    kernel.stage = ops.Stage.LOWERED
    for each in (split_at_barriers, canonicalise_loops, construct_ssa, number_values):
        each(kernel, options)


def _demote_phis(region: Region) -> None:
    for block in region.blocks:
        for phi in list(block.phis()):
            variable = Variable("phi", phi.type)
            for source, value in zip(block.predecessors, phi.args, strict=True):
                IRBuilder(source).set(variable, value)
            phi.kind, phi.args, phi.attribute = ops.GET, (), variable


def _cut_at_barriers(region: Region) -> None:
    count = 0
    for whole in region.blocks:
        code, successors, condition = whole.ops, whole.successors, whole.condition
        whole.ops, whole.condition, b = [], None, IRBuilder(whole)
        for op in code:
            if not op.kind.is_barrier:
                b.append(op)
                continue
            count, b.location, collective = count + 1, op.location, None
            if op.kind is ops.COLLECTIVE:
                identity, combine, is_scan = op.combination
                operand = Variable("contribution", op.type)
                result = operand if is_scan else Variable("block_total", op.type)
                collective = Collective(operand, result, identity, combine)
                b.set(operand, op.args[0])
            waiting, after = b.new_block(), b.new_block()
            b.jump(waiting)
            waiting.barrier, waiting.successors = Barrier(count, op.location, collective), [after]
            b.block = after
            if collective:
                op.kind, op.args, op.attribute = ops.GET, (), collective.result
                b.append(op)
        b.block.successors, b.block.condition = successors, condition
    region.blocks = reachable(region.blocks[0])


def _demote_values(region: Region) -> None:
    """A value that another block uses goes through a variable."""
    homes = {op: block for block in region.blocks for op in block.ops}
    variables = {
        value: Variable("value", value.type)
        for block in region.blocks
        for value in (block.condition, *(arg for op in block.ops for arg in op.args))
        if value and homes.get(value, block) is not block
    }

    def local(b: IRBuilder, value: Op) -> Op:
        return value if homes.get(value, b.block) is b.block else b.get(variables[value])

    for block in region.blocks:
        code, block.ops, b = block.ops, [], IRBuilder(block)
        for op in code:
            op.args = tuple(local(b, arg) for arg in op.args)
            b.append(op)
            if op in variables:
                b.set(variables[op], op)
        block.condition = block.condition and local(b, block.condition)
