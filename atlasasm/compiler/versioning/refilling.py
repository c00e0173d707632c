"""Refills gangs in a loop of uneven length, by stream compaction.

A gang repeats a loop until its last lane is done. Here it leaves once few lanes have been left for
a while, and puts those in a queue. After a barrier, full gangs take them from there, and run a
copy of the loop. After another, each lane fetches its results and goes on.
"""

from collections.abc import Container, Iterator

from atlasasm.compiler.analysis.dataflow import work_of
from atlasasm.compiler.analysis.gang_layout import GangLayout, uniformity_in_gang
from atlasasm.compiler.analysis.linearisation import rejoining_blocks
from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Coordinate, Space
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.editing import clone_blocks
from atlasasm.compiler.ir.nodes import Block, KernelIR, Loop, Op, Region, leaf
from atlasasm.compiler.ir.types import BOOL, VOID, ValueType
from atlasasm.compiler.options import CompileOptions
from atlasasm.compiler.transforms.dead_code import eliminate_dead_code
from atlasasm.compiler.versioning.barrier_forms import extract_barriers
from atlasasm.isa.types import Type
from atlasasm.support.graphs import reached

_LANE = leaf(ops.COORDINATE, Type.u64, Coordinate.LANE)


def refill_gangs(kernel: KernelIR, options: CompileOptions) -> None:
    is_plain = len(kernel.regions) == 1 == kernel.coarsening and not kernel.has_warps
    has_room = GangLayout.of(kernel, options).gang_count >= options.sparse_share
    if not (is_plain and has_room and kernel.width >= options.sparse_share):
        return
    candidates = _candidates(kernel.regions[0], uniformity_in_gang(kernel, options))
    small = [x for x in candidates if work_of(x.blocks) <= options.most_refilled_work]
    if small:
        max(small, key=lambda x: work_of(x.blocks)).refill(kernel, options)
        extract_barriers(kernel, options)
        eliminate_dead_code(kernel, options)


def _candidates(region: Region, strides: Uniformity) -> Iterator["_UnevenLoop"]:
    """The outer loops that lanes leave one by one, and whose work any lane can do for another."""
    rejoining, spine = rejoining_blocks(region.blocks), region.blocks[:1]
    for block in region.blocks:  # every lane comes to those of the spine
        if block in rejoining and block.dominator is spine[-1]:
            spine.append(block)
    for header in region.blocks:
        if not (loop := header.loop) or not header.is_header or loop.parent:
            continue
        join = next((x for x in spine if x.position > loop.latch.position), None)
        is_uneven = any(x in loop and to not in loop for x, to in strides.routes[region].joining)
        if join and is_uneven:
            found = _UnevenLoop(region, loop, join)
            if all(_is_movable(op, strides) for block in found.blocks for op in block.ops):
                yield found


def _is_movable(op: Op, strides: Uniformity) -> bool:
    """A load with a stride would become a gather, which is much slower."""
    if op.kind is ops.LOAD:
        return (
            op.access.space in (Space.GLOBAL, Space.SHARED) and strides[op.args[1]].stride is None
        )
    return op.kind.is_pure or op.kind in (ops.PHI, ops.CHECK)


class _UnevenLoop:
    """`blocks` are the loop, and the way from it to `join`, which all lanes come to.

    The first array of the queue has each entry's lane, and the others have its state. The arrays
    after those have the results, by lane.
    """

    def __init__(self, region: Region, loop: Loop, join: Block) -> None:
        self._region, self._loop, self._join = region, loop, join
        found = reached([loop.header], lambda x: [to for to in x.successors if to is not join])
        self.blocks = sorted(found, key=lambda block: block.position)

    def refill(self, kernel: KernelIR, options: CompileOptions) -> None:
        header, join = self._loop.header, self._join
        inputs, results = self._inputs(kernel), list(join.phis())
        state = [_LANE, *inputs, *(phi.args[1] for phi in header.phis())]
        second, after = Block(header.location), Block(join.location, join.ops[len(results) :])
        after.successors, after.condition = join.successors, join.condition
        for block in join.successors:
            block.predecessors = [after if x is join else x for x in block.predecessors]
        added = [second, *self._copy(second, inputs, len(state), after), after]
        added += self._add_exit(state, kernel.width // options.sparse_share, options)

        # The phis become the results that are fetched, since the code that follows uses them.
        join.ops = [Op(ops.PHI, phi.type, phi.args, None, phi.location) for phi in results]
        join.successors, join.condition, b = [second], None, IRBuilder(join)
        b.op(ops.WRITE_LANE, VOID, (_LANE, *_storable(b, join.ops[:])), len(state))
        rest, after.ops, b.block = after.ops, [], after
        b.op(ops.SYNC, VOID)
        for number, phi in enumerate(results, len(state)):
            phi.kind, phi.args = ops.BITCAST, (_read(b, phi.type, number),)
            b.append(phi)
        after.ops += rest
        self._region.blocks += added

    def _inputs(self, kernel: KernelIR) -> list[Op]:
        """The values from before the loop that another lane does not have too."""
        inside, strides = set(self.blocks), Uniformity.of(kernel, kernel.block_size, {})
        own = {op for block in self.blocks for op in block.ops}
        shared, above = set[Op](), self._join.dominator
        while above:
            shared.update(above.ops)
            above = above.dominator
        used = [x for block in self.blocks for x in _operands(block, inside)]
        used += (x for phi in self._join.phis() for x in _from(self._join, phi, inside))
        return [
            op
            for op in dict.fromkeys(used)
            if op not in own and not (strides[op].is_uniform and (op.kind.is_leaf or op in shared))
        ]

    def _copy(self, start: Block, inputs: list[Op], results: int, after: Block) -> list[Block]:
        """The blocks in which lanes take over the entries of the queue."""
        header, b = self._loop.header, IRBuilder(start)
        taking, done = b.new_block(), b.new_block()
        b.op(ops.SYNC, VOID)
        b.branch(b.compare("lt", _LANE, b.op(ops.QUEUE_LENGTH, Type.u64)), taking, after)
        b.block = taking
        state = [_LANE, *inputs, *header.phis()]
        owner, *taken = (_read(b, op.type, number) for number, op in enumerate(state))
        copies = dict(zip(inputs, taken, strict=False))
        clones = clone_blocks(self.blocks, copies)
        b.jump(clones[header])
        clones[header].predecessors[0] = taking
        for phi, value in zip(clones[header].phis(), taken[len(inputs) :], strict=True):
            phi.args = value, phi.args[1]
        kept = {taking, *clones.values()}
        for block in clones.values():  # only the lanes that left the loop come by here
            for phi in block.phis():
                phi.args = tuple(_from(block, phi, kept))
            block.predecessors = [x for x in block.predecessors if x in kept]
            block.successors = [done if x is self._join else x for x in block.successors]
        done.predecessors = [clones[x] for x in self._join.predecessors if x in clones]
        b.block = done
        for phi in self._join.phis():
            args = (copies.get(x, x) for x in _from(self._join, phi, clones.keys()))
            b.op(ops.PHI, phi.type, tuple(args))
        b.op(ops.WRITE_LANE, VOID, (owner, *_storable(b, done.ops[:])), results)
        b.jump(after)
        return [taking, *clones.values(), done]

    def _add_exit(self, state: list[Op], few: int, options: CompileOptions) -> list[Block]:
        """A gang leaves if it is sparse at two looks in a row, so seldom in vain."""
        header, b = self._loop.header, IRBuilder(self._loop.latch)
        body = self._region.body_of(self._loop)
        gathers = sum(op.kind is ops.LOAD for block in body for op in block.ops)
        work = work_of(body) + options.gather_cost * gathers
        period = b.bits(max(options.refill_patience // work, 1), Type.u32)
        rounds, was_sparse = (Op(ops.PHI, Type.u32, (), None, header.location) for _ in range(2))
        header.ops[:0] = rounds, was_sparse
        looking, latch, leaving = (b.new_block() for _ in range(3))
        rest = b.sub(rounds, 1)
        b.branch(b.compare("ne", rest, 0), latch, looking)
        b.block = looking
        is_sparse = b.convert(b.compare("le", b.op(ops.ACTIVE_COUNT, Type.u32), few), Type.u32)
        b.branch(b.compare("eq", b.and_(is_sparse, was_sparse), 0), latch, leaving)
        b.block, latch.predecessors = latch, [self._loop.latch, looking]
        rounds.args = period, b.op(ops.PHI, Type.u32, (rest, period))
        was_sparse.args = b.bits(0, Type.u32), b.op(ops.PHI, Type.u32, (was_sparse, is_sparse))
        latch.successors, header.predecessors[1] = [header], latch
        b.block = leaving
        b.op(ops.ENQUEUE, VOID, _storable(b, state))
        b.jump(self._join)
        self._join.predecessors.append(leaving)
        for phi in self._join.phis():
            phi.args = (*phi.args, b.bits(0, phi.type))
        return [looking, latch, leaving]


def _from(block: Block, phi: Op, sources: Container[Block]) -> Iterator[Op]:
    """The operands of a phi that come from these blocks."""
    return (x for source, x in zip(block.predecessors, phi.args, strict=True) if source in sources)


def _operands(block: Block, sources: Container[Block]) -> Iterator[Op]:
    for op in block.ops:
        yield from _from(block, op, sources) if op.kind is ops.PHI else op.args
    if block.condition:
        yield block.condition


def _storable(b: IRBuilder, values: list[Op]) -> tuple[Op, ...]:
    return tuple(b.convert(x, Type.u32) if x.type is BOOL else x for x in values)


def _read(b: IRBuilder, type_: ValueType, array: int) -> Op:
    value = b.op(ops.READ_LANE, Type.u32 if type_ is BOOL else type_, (), array)
    return b.compare("ne", value, 0) if type_ is BOOL else value
