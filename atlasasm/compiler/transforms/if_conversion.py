"""If-conversion: a short branch at which lanes may diverge becomes selects.

A gang mostly takes both arms of such a branch, and then its masks cost more than its arithmetic.
"""

from functools import cache, partial

from atlasasm.compiler.analysis.gang_layout import uniformity_in_gang
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import prune
from atlasasm.compiler.ir.editing import rewrite
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op
from atlasasm.compiler.ir.types import BOOL
from atlasasm.compiler.options import CompileOptions


def convert_ifs(kernel: KernelIR, options: CompileOptions) -> dict[str, int]:
    # It is first asked for before any change, and not at all if no branch is short.
    strides, count = cache(partial(uniformity_in_gang, kernel, options)), 0
    for region in kernel.regions:
        before = count
        for fork in reversed(region.blocks):  # so that inner branches go first
            if fork.condition is None:
                continue
            taken, other = (_arm(fork, x, options.if_converted_ops) for x in fork.successors)
            between = [*taken[1:-1], *other[1:-1]]
            if between and _can_join(taken, other) and not strides()[fork.condition].is_uniform:
                fork.ops += [op for block in between for op in block.ops]
                _select(fork, fork.condition, taken[-1], taken[-2], other[-2])
                count += 1
        if count > before:
            prune(region)
            rewrite(region, _propagate_copy)
    return {"choices": count}


def _propagate_copy(_b: IRBuilder, op: Op) -> Op | None:
    return op.args[0] if op.kind is ops.BITCAST and op.args[0].type is op.type else None


def _arm(fork: Block, block: Block, most_ops: int) -> list[Block]:
    """The fork, the blocks of cheap work that only this arm leads to, and the block after them."""
    arm, count = [fork], 0
    while (
        len(block.predecessors) == len(block.successors) == 1
        and block.loop is fork.loop
        and not block.is_latch
        and (count := count + len(block.ops)) <= most_ops
        and all(op.kind.is_cheap for op in block.ops)
    ):
        arm.append(block)
        block = block.successors[0]
    return [*arm, block]


def _can_join(taken: list[Block], other: list[Block]) -> bool:
    fork, join = taken[0], taken[-1]
    is_shared = join is other[-1] and join.loop is fork.loop
    return is_shared and all(phi.type is not BOOL for phi in join.phis())


def _select(fork: Block, condition: Op, join: Block, taken: Block, other: Block) -> None:
    """Make the edges from `taken` and `other` to `join` one edge, from the fork."""
    first, second = join.predecessors.index(taken), join.predecessors.index(other)
    b = IRBuilder(fork)
    for phi in list(join.phis()):
        args, b.location = list(phi.args), phi.location
        args[first] = b.select(condition, args[first], args[second])
        del args[second]
        # A phi with one operand left becomes a copy, so that an outer branch's arm can hold it.
        phi.kind, phi.args = ops.PHI if args[1:] else ops.BITCAST, tuple(args)
    join.predecessors[first] = fork
    del join.predecessors[second]
    fork.successors, fork.condition = [join], None
