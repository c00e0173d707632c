"""Convergence analysis: which warp operations all the lanes of a warp are sure to reach together.

Lanes that are only on their way to the exit do not count, since no warp operation waits for them.
Lanes that have come apart are together again after the next barrier.
"""

import itertools
from collections.abc import Iterator, Set

from atlasasm.compiler.analysis.gang_layout import uniformity_in_gang
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.editing import clone_kernel
from atlasasm.compiler.ir.nodes import Block, KernelIR, Op, Region
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.split import split_at_barriers
from atlasasm.compiler.transforms.ssa import rebuild_ssa
from atlasasm.compiler.warps.precedence import Precedence
from atlasasm.isa.limits import WARP_SIZE
from atlasasm.runtime.abi import SourceLocation
from atlasasm.support.graphs import reached


class Convergence:
    """It works on a copy in SSA form, and its answers hold for just one way of splitting.

    A merged region may enter a loop at several blocks, and lanes then reconverge elsewhere.
    """

    def __init__(
        self, kernel: KernelIR, options: CompileOptions, *, merges_regions: bool = False
    ) -> None:
        self._trial = trial = kernel
        if kernel.stage is ops.Stage.LOWERED:
            self._trial = trial = clone_kernel(kernel)
            trial.merges_regions = merges_regions
            for op in trial.ops():
                if op.kind is ops.WARP:
                    op.kind = ops.EXCHANGE
            split_at_barriers(trial, options)
            rebuild_ssa(trial, options)
            trial.width, trial.has_warps = WARP_SIZE, True
        self._strides = uniformity_in_gang(trial, options)
        self._observing = {x: [op for op in x.ops if observes(op)] for x in trial.blocks()}

    def apart(self, known: Set[SourceLocation]) -> set[SourceLocation]:
        """The operations that lanes may do at different times, given that they may do the `known`.

        These are only operations that `observes` accepts. What they give is taken to vary, since
        it may decide a branch after a later barrier.
        """
        found = set(known)
        while True:
            count = len(found)
            self._strides.vary(op for op in self._operations() if op.location in found)
            for region in self._trial.regions:
                for block in reached(self._partings(region, found), lambda x: x.successors):
                    found.update(op.location for op in self._observing[block])
            if len(found) == count:
                return found

    def _operations(self) -> Iterator[Op]:
        return itertools.chain.from_iterable(self._observing.values())

    def _partings(self, region: Region, known: Set[SourceLocation]) -> set[Block]:
        """The blocks from which lanes may be out of step until the next barrier."""
        strides = self._strides
        exchanges = {
            x: [op for op in self._observing[x] if op.kind is ops.EXCHANGE] for x in region.blocks
        }
        waits = [block for block in region.blocks if block.barrier or exchanges[block]]
        may_wait, found = _ancestors(waits), set[Block]()
        precedence = Precedence(region, self._observing, may_wait)
        for block in waits:
            elsewhere = _members(strides.routes[region].waiting[block] & may_wait, region)
            if (elsewhere and not precedence.goes_first(block, elsewhere)) or any(
                op.location in known or not strides[op.args[0]].is_uniform
                for op in exchanges[block]
            ):
                # The lanes that are elsewhere would miss these at whatever they come to.
                found.update([block, *elsewhere])
        return found


def stays_in_step(kernel: KernelIR, options: CompileOptions) -> bool:
    """Whether a finished kernel's warps provably do all their exchanges together."""
    return not Convergence(kernel, options).apart(set())


def observes(op: Op) -> bool:
    """Whether its result may depend on when a lane does it, and with which others."""
    is_exchange = op.kind in (ops.WARP, ops.EXCHANGE)
    return is_exchange or op.kind.is_access or op.kind.uses_pools


def _members(bits: int, region: Region) -> list[Block]:
    found = []
    while bits:
        found.append(region.blocks[(bits & -bits).bit_length() - 1])
        bits &= bits - 1
    return found


def _ancestors(blocks: list[Block]) -> int:
    """These blocks and all that lead to them, as a bit for each position."""
    found, pending = 0, list(blocks)
    while pending:
        block = pending.pop()
        if not found >> block.position & 1:
            found |= 1 << block.position
            pending += block.predecessors
    return found
