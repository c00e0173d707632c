"""An atomic for a whole gang, whose active lanes are known to be in bounds.

Lanes that share an address take their turns in registers, in the order of their numbers, and memory
is updated once. Another thread's atomics then come before or after all of theirs.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Protocol

from atlasasm.compiler.analysis.atomics import COMMUTATIVE
from atlasasm.compiler.builtins import sums
from atlasasm.compiler.builtins.folding import folded
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AtomicOp, Space, Variable
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.nodes import Block, Op
from atlasasm.compiler.ir.ops import OpKind
from atlasasm.compiler.ir.types import VOID, ValueType
from atlasasm.compiler.remarks import Remark
from atlasasm.compiler.vectoriser.atomics import Atomics, identity_of
from atlasasm.compiler.vectoriser.memory import VectorAccess
from atlasasm.compiler.vectoriser.values import GangValues, SingleLane, Spills
from atlasasm.isa.types import Type


class LaneLoop(Protocol):
    def __call__(
        self, body: Callable[[SingleLane], Op | None], *, keeps: bool = ..., unrolled: bool = ...
    ) -> Op | None:
        """Run `body` for each active lane, and make a vector of what it returns if it `keeps`."""


class Scatter(Protocol):
    def __call__(self, *, unrolled: bool) -> Op | None:
        """Make the atomic for one lane at a time."""


class GangAtomic:
    """Its methods give the old values if `is_used`."""

    def __init__(
        self,
        values: GangValues,
        atomics: Atomics,
        op: Op,
        mask: Op,
        by_lane: LaneLoop,
        *,
        is_used: bool,
    ) -> None:
        self._values, self._atomics, self._op, self._mask = values, atomics, op, mask
        self._by_lane, self._is_used = by_lane, is_used
        self._frame = frame = values.frame
        self._b = frame.b
        self._whole = VectorAccess(values, mask, op)
        base, offset = (values.strides[x] for x in op.args[:2])
        self._is_plain = not (frame.options.optimise and frame.width > 1 and base.is_uniform)
        self._may_combine = not self._is_plain and atomics.may_combine(
            op, frame.width, is_used=is_used
        )
        self._has_one_address = self._may_combine and (self._whole.stride == 0 or offset.is_uniform)
        self._is_contiguous = not self._is_plain and self._whole.stride == op.type.size

    @property
    def remark(self) -> Remark:
        if self._has_one_address:
            return Remark.COMBINED
        if self._op.access.space is Space.SHARED:
            return Remark.VECTOR if self._is_contiguous else Remark.BY_LANE
        return Remark.PRIVATISED if self._atomics.may_be_private(self._op) else Remark.LOCKED

    def emit(self, scatter: Scatter, *, is_hot: bool) -> Op | None:
        b, op = self._b, self._op
        if op.access.space is Space.SHARED:  # one thread runs the whole block
            return self._unlocked(self._values.first(op.args[0]), scatter, is_hot)
        if not (copy := self._atomics.copies.get(op.base_argument)):
            return self._locked(scatter)
        start, done = b.get(copy.address), Block()

        def update_copy(lane: SingleLane) -> None:
            self._atomics.unlocked(op, b.index(start, lane[op.args[1]]), [lane[op.args[2]]])

        with b.if_(b.compare("ne", start, 0), likely=True):
            self._unlocked(start, partial(self._by_lane, update_copy), is_hot)
            b.jump(done)
        if self._has_one_address:
            self._locked(scatter)
        else:  # few gangs come this way, unless the buffer is too large to copy
            self._prefetch()
            scatter(unrolled=False)
        if self._atomics.are_tuned:
            updates = b.bits(1) if self._has_one_address else self._lane_count()
            self._atomics.count_locked(copy, updates)
        b.enter(done)
        return None

    def _lane_count(self) -> Op:
        return self._b.unary(ops.POPC, self._b.convert(self._mask, Type.u64))

    def _combine(self, old: Op, *data: Op) -> Op:
        assert self._op.access.combine
        return self._b.inline(self._op.access.combine, old, *data)

    def _either(
        self, condition: Op, then: Callable[[], Op | None], otherwise: Callable[[], Op | None]
    ) -> Op | None:
        b, done = self._b, Block()
        olds = Variable("olds", self._frame.vector_type(self._op.type))
        with b.if_(condition):
            if result := then():
                b.set(olds, result)
            b.jump(done)
        if result := otherwise():
            b.set(olds, result)
        b.enter(done)
        return result and b.get(olds)

    def _unlocked(self, start: Op, scatter: Scatter, is_hot: bool) -> Op | None:
        """On memory that only this thread uses."""
        b, values, op = self._b, self._values, self._op
        if self._has_one_address:
            return self._combined(b.index(start, values.first(op.args[1])), is_locked=False)
        if self._is_contiguous:
            address = b.index(start, values.first(op.args[1]))
            olds = b.read(self._frame.vector_type(op.type), address)
            news = self._combine(olds, *map(values.vector, op.data))
            values.write_own(address, news, self._mask)
            return olds if self._is_used else None
        load = self._atomics.index_loads.get(op)
        if load and is_hot and not self._is_plain:
            source = VectorAccess(values, self._mask, load)
            if source.stride:
                is_whole = b.and_(self._frame.is_full(self._mask), source.is_safe())
                direct = partial(self._read_indices_in_turn, start, load, source.stride)
                return self._either(is_whole, direct, partial(scatter, unrolled=False))
        return scatter(unrolled=is_hot)

    def _read_indices_in_turn(self, start: Op, load: Op, stride: int) -> None:
        """Each lane reads its index from the buffer, which is quicker than from a vector.

        A race could have changed it since the gang's test, so it is checked again.
        """
        b, values, op = self._b, self._values, self._op
        spills, failed, done = Spills(values), Block(), Block()
        culprit, index = Variable("culprit", Type.u64), Variable("index", load.type)
        first = b.index(values.first(load.args[0]), values.first(load.args[1]))
        for number in range(self._frame.width):
            read = b.read(load.type, b.index(first, number * stride))
            read = b.op(ops.FREEZE, load.type, (read,), 1)
            lane = SingleLane(values, spills, b.bits(number), {load: read})
            if op.conditions:
                with b.unless(b.all_of([lane[x] for x in op.conditions])):
                    b.set(culprit, number)
                    b.set(index, read)
                    b.jump(failed)
            self._atomics.unlocked(op, b.index(start, lane[op.args[1]]), [lane[x] for x in op.data])
        b.jump(done)
        if op.conditions:
            b.start(failed)
            lane = SingleLane(values, spills, b.get(culprit), {load: b.get(index)})
            in_block = b.add(b.add(values.position.first_lane, lane.index), op.lane_offset)
            self._frame.fault(op.fault_site, in_block, [lane[x] for x in op.reported])
        b.start(done)

    def _locked(self, scatter: Scatter) -> Op | None:
        b, values, (base, offset) = self._b, self._values, self._op.args[:2]

        def one_by_one() -> Op | None:
            self._prefetch()
            return scatter(unrolled=False)

        def at(common: Op) -> Op | None:
            if adder := self._atomics.adder_of(self._op):
                return self._add_to_sum(adder, common, scatter)
            return self._combined(b.index(values.first(base), common), is_locked=True)

        if self._has_one_address:
            return at(values.first(offset))
        if not (self._may_combine and self._atomics.are_tuned and self._whole.stride is None):
            return one_by_one()
        # Sorted or skewed keys often give a gang one address.
        lowest = SingleLane(values, Spills(values), self._frame.lowest_lane(self._mask))[offset]
        differing = b.compare("ne", values.vector(offset), b.splat(lowest, self._frame.width))
        is_common = b.compare("eq", b.and_(values.packed(differing), self._mask), 0)
        return self._either(is_common, partial(at, lowest), one_by_one)

    def _prefetch(self) -> None:
        """A locked instruction waits for its line before the next can ask for one."""
        b, op = self._b, self._op
        if self._is_plain or self._whole.stride is not None or not self._atomics.are_tuned:
            return
        if adder := self._atomics.adder_of(op):
            with b.if_(sums.has_many_accumulators(b, adder)):
                self._by_lane(lambda x: sums.prefetch(b, adder, b.div(x[op.args[1]], op.type.size)))
            return

        def prefetch(lane: SingleLane) -> None:
            b.op(ops.PREFETCH, VOID, (b.index(lane[op.args[0]], lane[op.args[1]]),))

        base, least = op.base_argument, self._frame.options.prefetched_atomic_bytes
        is_named = base is not None and base.kind == "base"
        size = self._frame.size_of(base) if base and is_named else b.bits(least)
        with b.if_(b.compare("ge", size, least)):
            self._by_lane(prefetch)

    def _add_to_sum(self, adder: Op, offset: Op, scatter: Scatter) -> Op | None:
        b, values, op = self._b, self._values, self._op
        apart, done = Block(), Block()
        b.leave_unless(b.compare("ge", self._lane_count(), sums.LEAST_TERMS), apart)
        terms = b.select(values.spread(self._mask), values.vector(op.args[2]), 0)
        b.branch(self._atomics.add_terms(adder, b.div(offset, op.type.size), terms), done, apart)
        b.start(apart)
        scatter(unrolled=False)
        b.enter(done)
        return None

    def _combined(self, address: Op, *, is_locked: bool) -> Op | None:
        b, op, atomics = self._b, self._op, self._atomics
        perform = partial(atomics.locked if is_locked else atomics.unlocked, op, address)
        update = op.access.update
        if update is AtomicOp.LOAD:
            old = perform([b.bits(0, op.type)])
            return b.splat(old, self._frame.width) if self._is_used else None
        # Float additions round, and the first lane's old value keeps a NaN's bits.
        is_exact = not (op.type.is_float and (update is AtomicOp.ADD or self._is_used))
        if update in COMMUTATIVE and is_exact:
            if not self._is_used:
                perform([self._total()])
                return None
            total, before = self._in_turn(identity_of(b, op))
            assert before
            return self._combine(b.splat(perform([total]), self._frame.width), before)
        if is_locked:
            return atomics.swap_in(op, address, self._in_turn)
        new, olds = self._in_turn(b.read(op.type, address))
        b.write(address, new)
        return olds

    def _total(self) -> Op:
        """The active lanes' operands, combined in any order."""
        b, values, op = self._b, self._values, self._op
        (operand,) = op.data
        if op.access.update is AtomicOp.ADD and values.strides[operand].is_uniform:
            return b.mul(b.convert(self._lane_count(), op.type), values.first(operand))
        identities = b.splat(identity_of(b, op), self._frame.width)
        operands = b.select(values.spread(self._mask), values.vector(operand), identities)
        return folded(b, operands, self._combine)

    def _in_turn(self, first: Op) -> tuple[Op, Op | None]:
        """What the active lanes make of a value one after another, and what each finds."""
        b, op = self._b, self._op
        held = b.variable("held", first)

        def take_turn(lane: SingleLane) -> Op:
            assert op.access.combine
            old, data = b.get(held), [lane[x] for x in op.data]
            usual = _OrdinaryFloats(b.block)
            b.set(held, usual.inline(op.access.combine, old, *data))
            if usual.assumptions:  # a branch keeps those steps off the chain from lane to lane
                with b.unless(b.all_of(usual.assumptions)):
                    b.set(held, self._combine(old, *data))
            return old

        olds = self._by_lane(take_turn, keeps=self._is_used)
        return b.get(held), olds


class _OrdinaryFloats(IRBuilder):
    """It leaves out the steps that only change NaNs and subnormals, and lists what that assumes."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.assumptions: list[Op] = []

    def op(
        self, kind: OpKind, type_: ValueType, args: tuple[Op, ...] = (), attribute: Hashable = None
    ) -> Op:
        if kind not in (ops.CANONICAL, ops.FLUSH):
            return super().op(kind, type_, args, attribute)
        (value,) = args
        kept = super().op(kind, type_, args) if kind is ops.FLUSH else value
        self.assumptions.append(self.compare("eq", kept, value))
        return value
