"""Lets the other lanes of a block run while one spins.

A lane that has spun for some rounds **yields**: it goes to one added barrier, and then back into
its loop. No barrier of the kernel may complete meanwhile. So a lane that comes to one goes to the
added barrier first, again and again, until no lane has yielded. A lane whose warp operation cannot
meet does the same, since the lane that it lacks may be spinning.

With gangs, all that holds only within a gang. The thread runs the gangs at the added barrier again,
and leaves the others at theirs. So a gang in which no lane yields pays only for a test.
"""

import dataclasses

from atlasasm.compiler.analysis.dataflow import live_variables
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import ExchangeMode, Variable
from atlasasm.compiler.ir.builder import IRBuilder, pure_function
from atlasasm.compiler.ir.cfg import predecessors, reachable
from atlasasm.compiler.ir.nodes import Barrier, Block, Collective, KernelIR, Op
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.warps.lanes import active_lanes, among_active
from atlasasm.compiler.warps.spinning import SpinLoop
from atlasasm.isa.types import Type


class Yielding:
    """It changes the kernel. With gangs, call `start_regions` once the warp scheduler is added.

    For that scheduler, `retry` leads to `barrier`, and from there to `retried`.
    """

    def __init__(self, kernel: KernelIR, loops: list[SpinLoop], options: CompileOptions) -> None:
        self._region, location = kernel.regions[0], loops[0].location
        self._yields, self._any_yields, self._next, self._running = (
            Variable(name, Type.u32) for name in ("yields", "any_yields", "after_yield", "running")
        )
        self._has_gangs, blocks = options.has_gangs, self._region.blocks
        kernel.yield_barrier = max((barrier.number for barrier in kernel.barriers()), default=0) + 1
        any_ = Collective(self._yields, self._any_yields, 0, pure_function(Type.u32, 2, _either))
        barrier = Barrier(kernel.yield_barrier, location, None if self._has_gangs else any_)
        self.barrier, after = Block(location, barrier=barrier), Block(location)
        self.barrier.successors = [after]
        self._b = b = IRBuilder(self.barrier)
        self._continuations: list[Block] = []
        # Copies of barriers, to which only whole gangs come. They skip all the code for waiting.
        self.shortcuts: list[Block] = []

        beside = blocks_beside(blocks, loops)
        live = live_variables(blocks)
        starts = (blocks[0], *(x.successors[0] for x in blocks if x.barrier))
        self._live = {start: live[start] for start in starts}
        self._add_counters(loops, options.spinning_rounds)
        ungated = reachable(blocks[0])
        gates = {block: self._gate(block) for block in beside if block.barrier}
        for block in ungated:
            block.successors = [gates.get(x, x) for x in block.successors]
        self.operations_beside = {op for x in beside for op in x.ops if op.kind is ops.WARP}
        self.retried = Block(location)
        self.retry = self._leading_to(self.retried) if self.operations_beside else None

        b.block = after
        if self._has_gangs:
            b.set(self._running, active_lanes(b))
            has_yielded = b.compare("ne", b.get(self._yields), 0)
            b.set(self._any_yields, among_active(b, ExchangeMode.BALLOT, has_yielded))
        b.dispatch(lambda: b.get(self._next), list(enumerate(self._continuations)))
        self._region.blocks = reachable(blocks[0])

    def start_regions(self) -> None:
        """At the start of each of the kernel's own regions, note its lanes and clear what is dead.

        After the added barrier a lane may go anywhere, so it seems to need every variable. They
        would all be saved at each earlier barrier too.
        """
        live = live_variables(self._region.blocks)
        for start, needed in self._live.items():
            b = IRBuilder(Block(start.location))
            for variable in live[start]:
                if variable not in needed:
                    b.set(variable, active_lanes(b) if variable is self._running else 0)
            start.ops[:0] = b.block.ops

    def none_yielded(self, b: IRBuilder) -> Op:
        """After `barrier`."""
        return b.compare("eq", b.get(self._any_yields), 0)

    def _leading_to(self, continuation: Block, *, yields: bool = False) -> Block:
        b = self._b
        b.block = Block(continuation.location)
        b.set(self._yields, int(yields))
        b.set(self._next, len(self._continuations))
        b.jump(self.barrier)
        self._continuations.append(continuation)
        return b.block

    def _gate(self, barrier: Block) -> Block:
        """`running` may have lanes that have ended since. Then the gang goes round once."""
        b, test = self._b, Block(barrier.location)
        gate = waiting = self._leading_to(test)
        b.block = test
        b.branch(self.none_yielded(b), barrier, waiting)
        if self._has_gangs:
            b.block = gate = Block(barrier.location, is_likely=True)
            shortcut = dataclasses.replace(barrier, ops=[])
            b.branch(b.compare("eq", active_lanes(b), b.get(self._running)), shortcut, waiting)
            self.shortcuts.append(shortcut)
        return gate

    def _add_counters(self, loops: list[SpinLoop], patience: int) -> None:
        """Each edge to an entry of a loop gets a block, which starts or counts its rounds."""
        sources, b = predecessors(self._region.blocks), self._b
        replaced: dict[tuple[Block, Block], Block] = {}  # what an edge now leads to
        counters = [Variable("rounds", Type.u32) for _ in loops]  # by depth
        for loop in reversed(loops):  # inner ones first, so that an outer one's block comes before
            inside = set(loop.blocks)
            rounds = counters[sum(inside < set(other.blocks) for other in loops)]
            for entry in (x for x in loop.blocks if not inside.issuperset(sources[x])):
                for source in dict.fromkeys(sources[entry]):
                    onward, edge = replaced.get((source, entry), entry), Block(entry.location)
                    if source in inside:
                        yielding, b.block = self._leading_to(onward, yields=True), edge
                        b.set(rounds, count := b.min(b.add(b.get(rounds), 1), patience))
                        b.branch(b.compare("lt", count, patience), onward, yielding)
                    else:
                        b.block = edge
                        b.set(rounds, 0)
                        b.jump(onward)
                    source.successors = [edge if x is onward else x for x in source.successors]
                    replaced[source, entry] = edge


def _either(b: IRBuilder, first: Op, second: Op) -> Op:
    return b.or_(first, second)


def blocks_beside(blocks: list[Block], loops: list[SpinLoop]) -> dict[Block, None]:
    """Where a lane may be while another of its block is in one of the loops."""
    spinning = {block for loop in loops for block in loop.blocks}
    found: dict[Block, None] = {}
    for start in (blocks[0], *(block.successors[0] for block in blocks if block.barrier)):
        region = reachable(start, through_barriers=False)
        if not spinning.isdisjoint(region):
            found |= dict.fromkeys(region)
    return found
