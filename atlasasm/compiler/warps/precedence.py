"""Proves that an `activemask` in only some of a warp's lanes need not wait for the others.

That is so if all that they do meanwhile is to come to a place where they wait for these lanes, as
after `if (lane < 16) sums[lane] += sums[lane + 16]` on volatile memory.
"""

from collections.abc import Mapping

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import ExchangeMode
from atlasasm.compiler.ir.nodes import Block, Op, Region
from atlasasm.isa.limits import FULL_WARP
from atlasasm.support.graphs import reached


class Precedence:
    """A set of blocks is an integer with a bit for each position.

    `observing` has each block's exchanges and accesses, and `may_wait` the blocks that lead to an
    exchange or a barrier.
    """

    def __init__(self, region: Region, observing: Mapping[Block, list[Op]], may_wait: int) -> None:
        self._blocks, self._observing, self._may_wait = region.blocks, observing, may_wait
        self._observers = sum(1 << x.position for x in region.blocks if observing[x])
        self._before = _always_before(region.blocks)
        self._next: dict[Block, list[Op]] = {}

    def goes_first(self, block: Block, others: list[Block]) -> bool:
        """Whether the block's exchanges can go on while lanes are at the start of the `others`.

        Later passes may put the arms of a branch in another order, so it must hold in any.
        """
        own = [op for op in self._observing[block] if op.kind is ops.EXCHANGE]
        if block.barrier or any(op.exchange.mode is not ExchangeMode.ACTIVE for op in own):
            return False
        bit, latest = 1 << block.position, max(map(_call_chain, own))
        beside = (bit - 1) & ~self._before[block] & self._observers
        return all(
            self._before[other] & bit
            and not self._before[other] & beside
            and all(_waits_for(op, latest) for op in self._next_operations(other))
            for other in others
        )

    def _next_operations(self, start: Block) -> list[Op]:
        """The first exchange or access on each path."""

        def onward(block: Block) -> list[Block]:
            following = () if self._observing[block] else block.successors
            return [x for x in following if self._may_wait >> x.position & 1]

        if start not in self._next:
            self._next[start] = [
                op for x in reached([start], onward) for op in self._observing[x][:1]
            ]
        return self._next[start]


def _call_chain(op: Op) -> tuple[int, ...]:
    return (*op.location.calls, op.location.pc)


def _waits_for(op: Op, chain: tuple[int, ...]) -> bool:
    """Whether a lane stays at it while others are at the `activemask` with this call chain."""
    if op.kind is not ops.EXCHANGE:
        return False
    if op.exchange.mode is ExchangeMode.ACTIVE:
        return _call_chain(op) > chain
    return op.args[0].constant == FULL_WARP


def _always_before(blocks: list[Block]) -> dict[Block, int]:
    """What precedes each block in any order: those that lead to it, and the loops they leave."""
    before = dict.fromkeys(blocks, 0)
    for block in blocks:
        for source in (x for x in block.predecessors if x.position < block.position):
            before[block] |= before[source] | 1 << source.position
            loop = source.loop
            while loop and block not in loop:
                before[block] |= (2 << loop.latch.position) - (1 << loop.header.position)
                loop = loop.parent
    return before
