"""One gang's way through a region: its masks, branches and phis."""

from collections import defaultdict
from collections.abc import Set
from typing import NamedTuple

from atlasasm.compiler.analysis.access_groups import interleaved_groups
from atlasasm.compiler.analysis.atomics import watches_other_blocks
from atlasasm.compiler.analysis.compaction import Batch, in_batches
from atlasasm.compiler.analysis.dataflow import use_counts, usual_operands, work_of
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import FenceScope, Variable
from atlasasm.compiler.ir.function_builder import VOLATILE
from atlasasm.compiler.ir.nodes import Block, Loop, Op, Region
from atlasasm.compiler.ir.types import BOOL, VOID, Vector
from atlasasm.compiler.remarks import Remark
from atlasasm.compiler.vectoriser.atomics import Atomics
from atlasasm.compiler.vectoriser.barriers import BlockBarriers, SavedVariables
from atlasasm.compiler.vectoriser.batches import BatchEmitter
from atlasasm.compiler.vectoriser.effects import FastPath, MaskedEffects
from atlasasm.compiler.vectoriser.masks import BlockMasks
from atlasasm.compiler.vectoriser.outlining import OutlinedAccesses
from atlasasm.compiler.vectoriser.pointers import record_of
from atlasasm.compiler.vectoriser.queue import LaneQueue
from atlasasm.compiler.vectoriser.values import GangValues
from atlasasm.compiler.vectoriser.warps import emit_exchange


class ThreadParts(NamedTuple):
    """What the gangs of all regions share."""

    saved: SavedVariables
    barriers: BlockBarriers
    atomics: Atomics
    address_slice: Set[Op]
    outlined: OutlinedAccesses
    compact: Set[Op]
    queue: LaneQueue


class GangEmitter:
    """A block has a mask of the lanes that wait at it, and a variable for each phi."""

    def __init__(
        self, parts: ThreadParts, region: Region, values: GangValues, fast_path: FastPath | None
    ) -> None:
        self._saved, self._barriers, self._atomics, self._address_slice, *_ = parts
        self._outlined, self._compact, self._queue = parts.outlined, parts.compact, parts.queue
        self._region, self._values, self._fast_path = region, values, fast_path
        self._frame, self._b, self._gang = values.frame, values.frame.b, values.position.number
        self._route, self._barrier_count = values.strides.routes[region], len(region.barriers)
        self._starts = {block: Block() for block in (*region.blocks, None)}
        self._masks = BlockMasks(region, values)
        phis = (phi for block in region.blocks for phi in block.phis())
        self._phis = {phi: Variable("phi", values.natural_type(phi)) for phi in phis}
        self._uses = use_counts(region.blocks)
        self._saved_in_place: dict[Op, Variable] = {}
        if self._frame.options.optimise:
            self._saved_in_place = self._saved.find_saved_in_place(region, values, self._uses)
        # A phi starts as its usual operand, so only the edges that bring another need to blend.
        self._usual = usual_operands(region.blocks, filter(self._route.mixes, region.blocks))
        self._dominated = defaultdict(list)
        for block in region.blocks:
            self._dominated[block.dominator].append(block)

    def emit(self) -> None:
        b, entry = self._b, self._region.blocks[0]
        if self._region.starts_kernel:
            mask = self._values.position.existing_lanes()
            if self._barrier_count:
                self._barriers.set_running_lanes(self._gang, mask)
        else:
            mask = self._barriers.running_lanes(self._gang)
        if self._fast_path:
            b.leave_unless(self._frame.is_full(mask), self._fast_path.general, rarely=True)
            mask = self._frame.all_lanes
        self._masks.send(entry, mask)
        b.branch(b.compare("ne", mask, 0), self._starts[entry], self._starts[None])
        for block in self._region.blocks:
            self._emit_block(block)
        b.start(self._starts[None])

    def _emit_block(self, block: Block) -> None:
        b, values, outside = self._b, self._values, self._b.location
        b.start(self._starts[block])
        lanes = self._masks.receive(block)
        mask = self._masks.bits(lanes)
        if self._masks.may_be_empty(block) and not self._is_empty_arm(block):
            b.leave_unless(b.compare("ne", mask, 0), self._starts[self._route.skipping[block]])
        effects = self._effects(block, mask)
        most = self._frame.options.most_interleaved_stride * self._frame.options.optimise
        groups = interleaved_groups(block, values.strides, most)
        compact = {op: None for op in block.ops if op in self._compact and op not in groups}
        batches = BatchEmitter(values, effects, mask, compact, self._uses)
        for op in in_batches(block, compact.keys(), values.strides, self._frame.options):
            if isinstance(op, Batch):
                b.location = op.accesses[0].location
                batches.emit(op)
                continue
            b.location = op.location
            if op not in groups:
                self._emit_op(op, mask, effects)
            elif op is groups[op][-1]:
                effects.access_group(groups[op])
        b.location, first_lane = outside, values.position.first_lane
        for later in self._dominated[block]:
            self._clear(later)
        if block.barrier and block.barrier.number == self._frame.kernel.yield_barrier:
            self._barriers.yield_(self._gang)
        elif block.barrier:
            # Other gangs may have come to a barrier from another region.
            may_diverge = self._barrier_count > 1 or bool(self._frame.kernel.yield_barrier)
            self._barriers.arrive(block.barrier, first_lane, mask, may_diverge=may_diverge)
            if self._frame.kernel.yield_barrier:  # skip the code for lanes that wait
                is_whole = b.compare("eq", mask, self._barriers.running_lanes(self._gang))
                b.leave_unless(b.not_(is_whole), self._starts[None])
        elif not block.successors and self._barrier_count:
            running = self._barriers.running_lanes(self._gang)
            self._barriers.set_running_lanes(self._gang, b.xor(running, mask))
        self._leave(block, lanes)

    def _is_empty_arm(self, block: Block) -> bool:
        """Whether it only hands its lanes on to a join, and so does no harm without any."""
        if block.ops or len(block.successors) != 1 or self._dominated[block]:
            return False
        is_on_way = self._route.following[block] == [self._route.skipping[block]]
        return is_on_way and self._route.mixes(block.successors[0])

    def _poll(self, loop: Loop, block: Block, mask: Op) -> None:
        """A loop polls in its latch. A short one only counts there, and polls before it starts."""
        b, latch = self._b, loop.latch
        if block.successors[0] is not loop.header or not (block is latch or latch.ends_short_loop):
            return
        body = self._region.body_of(loop)
        work = b.bits(work_of(body))
        if block is latch and latch.ends_short_loop:
            self._frame.count(work)
            return
        waits = any(watches_other_blocks(op) for part in body for op in part.ops)
        first_lane = b.add(self._values.position.first_lane, max(x.lane_offset for x in body))
        carried: list[Variable | None] = []
        if block is latch and isinstance(mask.type, Vector):
            edges = ((part, to) for part in body for to in part.successors if to not in loop)
            exits = (edge[1] for edge in edges if edge in self._route.joining)
            for part in dict.fromkeys((loop.header, *exits)):
                carried += (*map(self._phis.get, part.phis()), self._masks.variables.get(part))
        spilled = [x for x in carried if x and isinstance(x.type, Vector)]
        bits = self._masks.bits(mask)
        self._frame.poll(work, latch.location, first_lane, bits, waits=waits, spilled=spilled)

    def _effects(self, block: Block, mask: Op) -> MaskedEffects:
        return MaskedEffects(
            self._values,
            self._atomics,
            self._address_slice,
            self._outlined,
            mask,
            self._fast_path,
            in_loop=bool(block.loop),
        )

    def _emit_op(self, op: Op, mask: Op, effects: MaskedEffects) -> None:
        values = self._values
        if op.kind.is_pure:
            values.compute(op, mask)
        elif op.kind.is_access:
            effects.access(op, is_used=op in self._uses)
        elif op.kind.uses_pools:
            effects.pool_operation(op)
        elif op.kind.uses_queue:
            self._queue.emit(values, op, mask)
        elif op.kind is ops.EXCHANGE:
            emit_exchange(values, op, mask)
        elif op.kind is ops.LOWEST_ARRAY:
            effects.lowest_array(op)
        elif op.kind is ops.ARRAY_WORD:
            values.assign(op, self._b.word(record_of(self._frame, op.args[0]), op.number))
        elif op.kind is ops.CHECK:
            effects.check(op)
        elif op.kind is ops.PIN:
            vector = values.vector(op.args[0])
            self._b.write(self._frame.slot(vector.type, vector.type.size), vector, VOLATILE)
        elif op.kind is ops.FENCE:
            if op.fence.scope is not FenceScope.BLOCK:  # one thread runs the whole block
                self._b.op(ops.FENCE, VOID, (), op.fence)
        elif op.kind is ops.PRINT:
            effects.print_(op)
        elif op.kind is ops.PHI:
            self._receive(op, self._b.get(self._phis[op]), mask)
        elif op.kind is ops.RESTORE:
            self._receive(op, self._saved.restore(op.variable, self._gang), mask)
        elif op.args[0] not in self._saved_in_place:
            value = values.in_form(op.args[0], self._saved.type_of(op.variable))
            self._saved.save(op.variable, self._gang, value)

    def _receive(self, op: Op, value: Op, mask: Op) -> None:
        self._values.assign(op, value)
        is_worth_testing = op in self._address_slice and op not in self._saved_in_place
        self._values.test_prediction(op, mask if is_worth_testing else None)

    def _clear(self, block: Block) -> None:
        """Nothing waits at the block yet. Saying so ends the life of an earlier round's values."""
        b = self._b
        self._masks.clear(block)
        for phi in block.phis():
            type_ = self._phis[phi].type
            blank = b.bits(0, type_) if self._route.mixes(block) else b.op(ops.UNDEFINED, type_)
            usual = self._usual.get(phi)
            b.set(self._phis[phi], self._values.in_form(usual, type_) if usual else blank)

    def _leave(self, block: Block, mask: Op) -> None:
        b, following = self._b, [self._starts[x] for x in self._route.following[block]]
        if not self._fast_path:
            is_real = block.condition and len(following) == 2
            self._frame.remark(block.branch_pc, Remark.BRANCH if is_real else Remark.MASK)
        if block.condition is None:
            for successor in block.successors:
                self._send(block, successor, mask)
                if successor.loop:
                    self._poll(successor.loop, block, mask)
        elif len(following) == 2:
            with b.if_(self._agreement(block.condition, self._masks.bits(mask))):
                self._send(block, block.successors[0], mask)
                b.jump(following[0])
            self._send(block, block.successors[1], mask)
        else:
            parts = self._masks.split(mask, block.condition)
            for successor, lanes in zip(block.successors, parts, strict=True):
                self._send(block, successor, lanes, mask)
        b.block.unrolling = block.unrolling
        b.jump(following[-1])

    def _agreement(self, condition: Op, mask: Op) -> Op:
        """The value that it has in all active lanes. The fast path gives up if they differ."""
        if self._values.strides[condition].is_uniform:
            return self._values.first(condition)
        assert self._fast_path
        b, taken = self._b, self._b.and_(mask, self._values.mask(condition))
        by_all, by_none = b.compare("eq", taken, mask), b.compare("eq", taken, 0)
        b.leave_unless(b.or_(by_all, by_none), self._fast_path.general, rarely=True)
        return by_all

    def _send(self, source: Block, target: Block, mask: Op, active: Op | None = None) -> None:
        """Let the lanes of `mask` wait at `target`, with the values that they bring.

        No `active` lane waits there yet, so they may all write a phi, before the branch is decided.
        """
        b, values = self._b, self._values
        joins, edge = (source, target) in self._route.joining, target.predecessors.index(source)
        for phi in target.phis():
            incoming, saved = phi.args[edge], self._saved_in_place.get(phi)
            if saved:
                if not incoming.restores(saved):
                    address = self._saved.address(saved, self._gang)
                    values.write_own(address, values.vector(incoming), self._masks.bits(mask))
            elif incoming is not (usual := self._usual.get(phi)):
                value = values.in_form(incoming, values.natural_type(phi))
                if usual or joins:
                    value = self._joined(phi, mask if usual else active or mask, value)
                b.set(self._phis[phi], value)
        self._masks.send(target, mask, joins=joins)

    def _joined(self, phi: Op, mask: Op, new: Op) -> Op:
        b, old, mask = self._b, self._b.get(self._phis[phi]), self._masks.bits(mask)
        if phi.type is BOOL:
            return b.xor(old, b.and_(mask, b.xor(old, new)))
        return b.select(self._values.spread(mask), new, old)
