"""The loops in which a lane may spin: it polls memory until another lane changes it.

A loop with a barrier in every round is not one, and neither are these, which end without help:

- a loop whose exits do not depend on what it polls;
- a compare-and-swap that retries only if it fails, and with the value that it saw, since another
  lane has made progress;
- an update that moves to another address in each round, such as a hash table's insertion;
- a load that waits for a lower block.
"""

import dataclasses
from collections.abc import Collection, Iterable
from typing import NamedTuple

from atlasasm.compiler.analysis.atomics import failed_equalities
from atlasasm.compiler.analysis.dataflow import use_counts
from atlasasm.compiler.analysis.look_back import looks_back
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp, Space
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.editing import clone_blocks
from atlasasm.compiler.ir.nodes import Block, KernelIR, Loop, Op, Region
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.ssa import rebuild_ssa
from atlasasm.runtime.abi import SourceLocation
from atlasasm.support.graphs import reached

_NEVER_POLLING = (AtomicOp.STORE, AtomicOp.OTHER)
_COUNTING = (AtomicOp.ADD, AtomicOp.XOR)


class SpinLoop(NamedTuple):
    blocks: list[Block]
    location: SourceLocation  # of a poll


def spin_loops(
    kernel: KernelIR, options: CompileOptions, spaces: Collection[Space]
) -> list[SpinLoop]:
    """Those that poll one of the `spaces`, at the stage LOWERED. It works on a copy in SSA form."""
    blocks = kernel.regions[0].blocks
    polling = [x for x in blocks if any(_reads_atomically(op, spaces) for op in x.ops)]
    used = use_counts(polling)
    polling = [x for x in polling if any(op.kind is ops.ATOMIC and op in used for op in x.ops)]
    if not any(_repeats_without_barrier(block, set(blocks)) for block in polling):
        return []
    originals = {copy: block for block, copy in clone_blocks(blocks).items()}
    for copy in originals:
        _remove_waiting(copy)
    region = Region(list(originals))
    trial = dataclasses.replace(kernel, regions=[region])
    rebuild_ssa(trial, options)
    found = []
    for loop in (x.loop for x in region.blocks if x.loop and x.is_header):
        members = [originals[x] for x in region.body_of(loop) if x in originals]
        for poll, block in _LoopAnalysis(region, loop, spaces).polls().items():
            if _repeats_without_barrier(originals[block], set(members)):
                found.append(SpinLoop(members, poll.location))
                break
    return found


def _reads_atomically(op: Op, spaces: Collection[Space]) -> bool:
    is_atomic = op.kind is ops.ATOMIC and op.access.space in spaces
    return is_atomic and op.access.update not in _NEVER_POLLING


def _repeats_without_barrier(start: Block, within: set[Block]) -> bool:
    def following(block: Block) -> list[Block]:
        return block.successors if block in within and not block.barrier else []

    return start in reached(following(start), following)


def _remove_waiting(block: Block) -> None:
    for op in block.ops:
        if op.kind is ops.WARP:
            op.kind = ops.EXCHANGE
    if block.barrier and (collective := block.barrier.collective):
        b, result = IRBuilder(block), collective.result
        b.set(result, b.op(ops.RESTORE, result.type, (), result))  # any value
    block.barrier = None


class _LoopAnalysis:
    def __init__(self, region: Region, loop: Loop, spaces: Collection[Space]) -> None:
        self._loop, self._body, self._spaces = loop, region.body_of(loop), spaces
        self._ops = {op: block for block in self._body for op in block.ops}
        self._atomics = [op for op in region.ops() if op.kind is ops.ATOMIC]
        self._in_every_round = [loop.latch]
        while (above := self._in_every_round[-1].dominator) and above in loop:
            self._in_every_round.append(above)

    def polls(self) -> dict[Op, Block]:
        """The atomics on which the loop may spin."""
        deciding = self._slice(block.condition for block in self._body if block.condition)
        for swap in filter(self._is_retry, self._ops):
            if self._ends_on_success(swap):
                return {}
            reads = {swap, *self._origins(swap.data[0])}
            if (inner := self._ops[swap].loop) and inner is not self._loop:
                # That whole loop is one update, whose result this one may poll.
                tests = (x.condition for x in self._body if x.condition and x not in inner)
                deciding -= reads - (self._slice(tests) & {swap})
            elif not self._may_wait(swap, reads):
                deciding -= reads
        polls = {op: x for op, x in self._ops.items() if op in deciding and self._may_poll(op)}
        return {} if self._ends_without(polls) else polls

    def _may_poll(self, op: Op) -> bool:
        if not _reads_atomically(op, self._spaces):
            return False
        if op.access.update in _COUNTING:
            return op.data[0].constant == 0 or self._may_be_undone(op)
        if op.access.update is AtomicOp.LOAD:
            return not looks_back(op, self._atomics)
        return not self._moves_on(op)

    def _may_be_undone(self, count: Op) -> bool:
        """Whether the loop updates that element again, as a semaphore does to give a turn back."""
        return any(
            x is not count
            and x.kind is ops.ATOMIC
            and x.args[1] is count.args[1]
            and x.access.space is count.access.space
            for x in self._ops
        )

    def _is_retry(self, op: Op) -> bool:
        """Whether it is a compare-and-swap that expects what the loop has just read there."""
        if op.kind is not ops.ATOMIC or op.access.update is not AtomicOp.CAS:
            return False
        return all(
            x in self._ops and x.kind.is_access and x.access.space is op.access.space
            for x in self._origins(op.data[0])
        )

    def _ends_on_success(self, swap: Op) -> bool:
        for block in self._in_every_round:
            stays = [successor in self._loop for successor in block.successors]
            if block.condition and not all(stays):
                tests = failed_equalities(block.condition, holds=stays[0])
                if any(self._tests_success(swap, test) for test in tests):
                    return True
        return False

    def _tests_success(self, swap: Op, test: Op) -> bool:
        is_equality = test.kind in (ops.EQ, ops.NE) and all(x in self._ops for x in test.args)
        return is_equality and swap in self._slice([test])

    def _may_wait(self, swap: Op, reads: set[Op]) -> bool:
        """Whether it may put back what it read and then branch on that, as a semaphore does."""
        return not reads.isdisjoint(self._slice(swap.data[1:])) and any(
            not (reads.isdisjoint(self._slice([test])) or self._tests_success(swap, test))
            for block in self._body
            if (test := block.condition)
        )

    def _moves_on(self, access: Op) -> bool:
        """Whether its address depends on something that every round computes anew."""
        address = self._slice(access.args[:2])
        return any(
            phi not in (copied := reached(phi.args[-1:], self._copied))
            and copied <= self._ops.keys()
            for phi in self._loop.header.phis()
            if phi in address
        )

    def _origins(self, value: Op) -> list[Op]:
        return [x for x in reached([value], self._copied) if not self._copied(x)]

    def _copied(self, op: Op) -> tuple[Op, ...]:
        """The values of which it may be a copy, after the first round."""
        if op not in self._ops:
            return ()
        if op.kind is ops.SELECT:
            return op.args[1:]
        if op.kind is ops.PHI and self._ops[op].is_header:
            return op.args[-1:]
        return op.args if op.kind in (ops.PHI, ops.BITCAST, ops.CONVERT) else ()

    def _ends_without(self, polls: Collection[Op]) -> bool:
        """A phi within a round, or a local array, may hold a flag that a poll has decided."""
        exits = [x for x in self._body if any(y not in self._loop for y in x.successors)]
        if not exits or not set(exits).issubset(self._in_every_round):
            return False
        return not any(
            op in polls
            or (op.kind is ops.PHI and self._ops[op] is not self._loop.header)
            or (op.kind is ops.LOAD and op.access.space is not Space.GLOBAL)
            for op in self._slice(x.condition for x in exits if x.condition)
        )

    def _slice(self, roots: Iterable[Op]) -> set[Op]:
        """The loop's operations that these depend on."""
        return reached(roots, lambda op: op.args if op in self._ops else ()) & self._ops.keys()
