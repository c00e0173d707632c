"""Induction variable elimination: a lane's own counters give way to one count of the rounds.

Otherwise each copy of a coarsened lane carries its own, round the loop and across its barriers.
"""

from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.nodes import Block, KernelIR, Loop, Op
from atlasasm.compiler.ir.types import BOOL
from atlasasm.isa.types import Type


def eliminate_inductions(kernel: KernelIR) -> None:
    (region,), in_block = kernel.regions, Uniformity.of(kernel, kernel.block_size, {})
    for loop in [block.loop for block in region.blocks if block.loop and block.is_header]:
        body = region.body_of(loop)
        inside = {op for block in body for op in block.ops}
        lines = {
            phi: (phi.args[0], step)
            for phi in loop.header.phis()
            if not in_block[phi].is_uniform and (step := _step_of(phi))
            if step not in inside and in_block[step].is_uniform
        }
        if not lines:
            continue
        rounds = _add_counter(loop)
        _compute(loop.header, rounds, lines)
        # What follows the loop computes its own, so that no round does it in vain.
        for after in (x for block in body for x in block.successors if x not in loop):
            if len(after.predecessors) == 1:
                last = Op(ops.PHI, Type.u64, (rounds,), None, after.location)
                _compute(
                    after, last, {x: lines[x.args[0]] for x in after.phis() if x.args[0] in lines}
                )


def _step_of(phi: Op) -> Op | None:
    update = phi.args[1]
    if (
        update.kind is not ops.ADD
        or phi.type.is_float
        or phi.type is BOOL
        or phi not in update.args
    ):
        return None
    return update.args[update.args[0] is phi]


def _add_counter(loop: Loop) -> Op:
    b, counter = IRBuilder(loop.latch), Op(ops.PHI, Type.u64, location=loop.header.location)
    counter.args = b.bits(0), b.add(counter, 1)
    return counter


def _compute(block: Block, rounds: Op, lines: dict[Op, tuple[Op, Op]]) -> None:
    """Adds the phi `rounds`, and turns each of these phis into its start plus so many steps."""
    phis = list(block.phis())
    rest, block.ops = block.ops[len(phis) :], [rounds, *(x for x in phis if x not in lines)]
    b = IRBuilder(block)
    for phi, (start, step) in lines.items():
        phi.kind, phi.args = ops.ADD, (start, b.mul(b.convert(rounds, phi.type), step))
        b.append(phi)
    block.ops += rest
