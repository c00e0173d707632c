"""Splits a kernel at its barriers into regions, which a block's lanes run one after another.

A variable that is live across a barrier is saved before it and restored after it, unless its value
can be rematerialised.
"""

from collections import Counter
from collections.abc import Iterable

from atlasasm.compiler.analysis.dataflow import live_variables
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.cfg import reachable
from atlasasm.compiler.ir.editing import clone_blocks
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op, Region
from atlasasm.compiler.ir.types import VOID
from atlasasm.compiler.options import CompileOptions
from atlasasm.isa.types import Type


def split_at_barriers(kernel: KernelIR, options: CompileOptions) -> dict[str, int]:
    (whole,) = kernel.regions
    starts = {x.barrier.number: x.successors[0] for x in whole.blocks if x.barrier}
    if starts:
        splitter, numbers = _Splitter(kernel, options), sorted(starts)
        merges = merges_regions(kernel, options)
        groups = [[0], numbers] if merges else [[number] for number in (0, *numbers)]
        starts[0] = whole.blocks[0]
        kernel.regions = [splitter.region({n: starts[n] for n in group}) for group in groups]
    kernel.stage = ops.Stage.SPLIT
    return {"regions": len(kernel.regions)}


def merges_regions(kernel: KernelIR, options: CompileOptions, added_blocks: int = 0) -> bool:
    """Whether all barriers lead to one region, since one for each would take too many blocks."""
    if kernel.merges_regions is not None:
        return kernel.merges_regions
    blocks = kernel.regions[0].blocks
    room = options.region_growth * len(blocks) - added_blocks
    for start in (block.successors[0] for block in blocks if block.barrier):
        room -= len(reachable(start, through_barriers=False))
        if room < 0:
            return True
    return False


class _Splitter:
    def __init__(self, kernel: KernelIR, options: CompileOptions) -> None:
        blocks = kernel.regions[0].blocks
        self._live = live_variables(blocks)
        # A variable that may be read before it is set has two values, of which one is 0.
        excluded = [*self._live[blocks[0]], *(each.operand for each in kernel.collectives())]
        excluded += (variable for each in kernel.partitions() for variable in each)
        self._rematerialised = (
            _rematerialisable(kernel, excluded, options.rematerialised_ops)
            if options.optimise
            else {}
        )

    def region(self, starts: dict[int, Block]) -> Region:
        """The code that follows these barriers, which are given by number."""
        reached = (reachable(start, through_barriers=False) for start in starts.values())
        copies = clone_blocks(block for blocks in reached for block in blocks)
        for block, copy in copies.items():
            if block.barrier:
                copy.successors = []
                self._save(IRBuilder(copy), self._live[block])
        cases = [(n, self._resume(start, copies[start], n)) for n, start in starts.items()]
        entry = Block(cases[0][1].location)
        b = IRBuilder(entry)
        b.dispatch(lambda: b.op(ops.RESUMED, Type.u32), cases)
        return Region(reachable(entry), after=tuple(starts))

    def _save(self, b: IRBuilder, variables: Iterable[Variable]) -> None:
        for variable in variables:
            if variable not in self._rematerialised:
                b.op(ops.SAVE, VOID, (b.get(variable),), variable)

    def _resume(self, start: Block, copy: Block, barrier_number: int) -> Block:
        b = IRBuilder(Block(start.location))
        for variable in self._live[start] if barrier_number else ():
            if value := self._rematerialised.get(variable):
                b.set(variable, self._recompute(b, value))
            else:
                b.set(variable, b.op(ops.RESTORE, variable.type, (), variable))
        b.jump(copy)
        return b.block

    def _recompute(self, b: IRBuilder, op: Op) -> Op:
        if op.kind is ops.GET:
            return self._recompute(b, self._rematerialised[op.variable])
        return b.op(op.kind, op.type, tuple(self._recompute(b, x) for x in op.args), op.attribute)


def _rematerialisable(
    kernel: KernelIR, excluded: list[Variable], most_ops: int
) -> dict[Variable, Op]:
    """The variables that are set once, to a small expression over what a lane cannot change."""
    assignments = [op for op in kernel.ops() if op.kind is ops.SET]
    counts = Counter([*excluded, *(op.variable for op in assignments)])
    found: dict[Variable, Op] = {}
    for assignment in (op for op in assignments if counts[op.variable] == 1):
        pending, size = [assignment.args[0]], 0
        while pending and size <= most_ops:
            op = pending.pop()
            size += not op.kind.is_leaf
            if op.kind is ops.GET and op.variable in found:
                pending.append(found[op.variable])
            elif op.kind.is_pure:
                pending += op.args
            else:
                size += most_ops
        if size <= most_ops:
            found[assignment.variable] = assignment.args[0]
    return found
