"""Checks, memory accesses and pool operations for the active lanes of a gang.

An access takes vector instructions where scalar tests show the whole gang to be in bounds. Every
other case goes lane by lane, and that is also where faults are found.
"""

from collections.abc import Callable, Container, Mapping, Set
from functools import partial
from typing import NamedTuple

from atlasasm.compiler.analysis.fast_path import Speculation
from atlasasm.compiler.analysis.lane_values import members
from atlasasm.compiler.builtins import pools, printing
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.function_builder import VOLATILE
from atlasasm.compiler.ir.nodes import Block, Op
from atlasasm.compiler.ir.types import BOOL, PTR, VOID, element_of
from atlasasm.compiler.remarks import Remark
from atlasasm.compiler.vectoriser.atomics import Atomics
from atlasasm.compiler.vectoriser.clamps import copy_run, is_clamped
from atlasasm.compiler.vectoriser.gang_atomics import GangAtomic
from atlasasm.compiler.vectoriser.memory import VectorAccess, as_scaled
from atlasasm.compiler.vectoriser.outlining import OutlinedAccesses
from atlasasm.compiler.vectoriser.pointers import access_lane, look_up
from atlasasm.compiler.vectoriser.scatters import store_runs
from atlasasm.compiler.vectoriser.values import GangValues, SingleLane, Spills
from atlasasm.isa.types import Type

_FEW_LANES = 4  # a constant mask with no more needs no loop


class FastPath(NamedTuple):
    """What the fast path of a region assumes, and where it goes if that proves wrong."""

    speculation: Speculation
    general: Block


class MaskedEffects:
    """Emits the operations of one block, whose `mask` is never empty."""

    def __init__(
        self,
        values: GangValues,
        atomics: Atomics,
        address_slice: Set[Op],
        outlined: OutlinedAccesses,
        mask: Op,
        fast_path: FastPath | None,
        *,
        in_loop: bool,
    ) -> None:
        self._values, self._atomics, self._address_slice = values, atomics, address_slice
        self._frame, self._b = values.frame, values.frame.b
        self._outlined, self._mask, self._fast_path = outlined, mask, fast_path
        self._in_loop = in_loop and values.frame.options.optimise
        # Yielding puts most of a kernel into loops, in several copies. Unrolling would bloat them.
        is_looping = self._in_loop and not values.frame.kernel.yield_barrier
        self._is_hot = is_looping or bool(fast_path)

    def check(self, op: Op) -> None:
        b, values, holds = self._b, self._values, op.args[0]
        if values.strides[holds].is_uniform:
            failing, passes = self._mask, values.first(holds)
        else:
            failing = b.and_(self._mask, b.not_(values.mask(holds)))
            passes = values.covers(values.mask(holds), self._mask)
        self._require(op, passes, lambda: self._lowest(failing))

    def _require(self, op: Op, holds: Op, culprit: Callable[[], SingleLane]) -> None:
        b = self._b
        if restart := self._restart(op):
            b.leave_unless(holds, restart, rarely=True)
            return
        with b.unless(holds):
            lane = culprit()
            number = b.add(b.add(self._values.position.first_lane, lane.index), op.lane_offset)
            self._frame.fault(op.fault_site, number, [lane[value] for value in op.reported])

    def _restart(self, op: Op) -> Block | None:
        """The general version, if the gang can still start again there when `op` fails."""
        fast = self._fast_path
        return fast.general if fast and op in fast.speculation.restartable else None

    def access_group(self, group: list[Op]) -> None:
        """Accesses that cover a run of memory: one test, then whole vectors and shuffles."""
        b, values, done = self._b, self._values, Block()
        parts = [VectorAccess(values, self._mask, op) for op in group]
        if any(part.stride is None or part.may_overhang for part in parts):
            for op in group:
                b.location = op.location
                self.access(op, is_used=True)
            return
        loads = [op for op in group if op.kind is ops.LOAD]
        loaded = {op: Variable("loaded", self._frame.vector_type(op.type)) for op in loads}
        restart, slow = self._restart(group[0]), Block()
        # A gang must start again before any of its lanes has stored.
        b.leave_unless(b.all_of([part.is_safe() for part in parts]), restart or slow, rarely=True)
        if loads:
            vectors = parts[0].load_interleaved(len(loads), in_loop=self._in_loop)
            for op, vector in zip(loads, vectors, strict=True):
                b.set(loaded[op], b.bitcast(vector, op.type))
        else:
            b.leave_unless(self._frame.is_full(self._mask), slow, rarely=True)
            parts[0].store_interleaved([values.vector(op.args[2]) for op in group])
        if not (restart and loads):
            b.jump(done)
            b.start(slow)
            for op, result in self._slow_paths(group, loads).items():
                b.set(loaded[op], result)
        b.enter(done)
        for op in loads:
            values.assign(op, self.frozen(op, b.get(loaded[op])))
        for op in () if self._fast_path else group:
            self._frame.remark(op.location.pc, Remark.SHUFFLED)

    def access(self, op: Op, *, is_used: bool) -> None:
        b, values, whole = self._b, self._values, VectorAccess(self._values, self._mask, op)
        restart = self._restart(op)
        if not self._fast_path:
            self._frame.remark(op.location.pc, self._remark(op, whole, is_used))
        if values.strides[op].is_uniform:  # all lanes do the same, so one does it
            if result := self._access_lane(op, self._lowest(self._mask)):
                values.assign(op, self.frozen(op, result))
            return
        yields = whole.kind is ops.LOAD or (whole.kind is ops.ATOMIC and is_used)
        loaded, done = Variable("loaded", self._frame.vector_type(op.type)), Block()
        slow = restart or Block()
        if whole.may_overhang and not restart:
            with b.unless(whole.is_safe()) as onward:
                b.branch(whole.is_safe_overhanging(), onward, slow)
        else:
            b.leave_unless(whole.is_safe(), slow, rarely=True)
        if whole.may_be_consecutive:
            self._try_consecutive(op, whole, loaded, done)
        if whole.kind is ops.LOAD:
            b.set(loaded, whole.load(in_loop=self._in_loop))
        elif result := self._write(op, whole, yields):
            b.set(loaded, result)
        if not restart:
            b.jump(done)
            b.start(slow)
            if result := self._slow_paths([op], [op] * yields).get(op):
                b.set(loaded, result)
        b.enter(done)
        if yields:
            values.assign(op, self.frozen(op, b.get(loaded)))

    def call_accesses(self, wholes: Mapping[Op, VectorAccess], used: Container[Op]) -> dict[Op, Op]:
        """Do what `access` does for each, out of line. It gives the results that are `used`."""
        for op, whole in wholes.items():
            self._frame.remark(op.location.pc, self._remark(op, whole, op in used))

        def body(values: GangValues, mask: Op, op: Op, keeps: bool) -> Op | None:
            self._within(values, mask, op).access(op, is_used=keeps)
            return values.in_form(op, values.natural_type(op)) if keeps else None

        return self._outlined.call(self._values, self._mask, wholes, used, body, is_cold=False)

    def _slow_paths(self, accesses: list[Op], used: Container[Op]) -> dict[Op, Op]:
        """The same, but lane by lane. That stands in line unless enough accesses can share it."""
        if not self._outlined.has_common_shape(accesses[0]):
            results = {}
            for op in accesses:
                self._b.location = op.location
                if result := self._by_lane(op, partial(self._access_lane, op), keeps=op in used):
                    results[op] = result
            return results

        def body(values: GangValues, mask: Op, op: Op, keeps: bool) -> Op | None:
            inner = self._within(values, mask, op)
            return inner._by_lane(op, partial(inner._access_lane, op), keeps=keeps)

        return self._outlined.call(self._values, self._mask, accesses, used, body, is_cold=True)

    def _within(self, values: GangValues, mask: Op, op: Op) -> "MaskedEffects":
        """For a function that makes one access. Many share it, so it may as well be unrolled."""
        parts = self._atomics, {op}, self._outlined
        inner = MaskedEffects(values, *parts, mask, None, in_loop=False)
        inner._is_hot = self._frame.options.optimise
        return inner

    def _try_consecutive(self, op: Op, whole: VectorAccess, loaded: Variable, done: Block) -> None:
        """One vector access, if the gang is full. Each lane is known to be in bounds."""
        b = self._b
        with b.if_(self._frame.is_full(self._mask)):
            address, is_consecutive = whole.consecutive_start()
            with b.if_(is_consecutive):
                if whole.kind is ops.LOAD:
                    b.set(loaded, b.read(loaded.type, address))
                else:
                    b.write(address, self._values.vector(op.args[2]))
                b.jump(done)

    def _remark(self, op: Op, whole: VectorAccess, is_used: bool) -> Remark:
        if self._values.strides[op].is_uniform:
            return Remark.ONCE if self._frame.width > 1 else Remark.SCALAR
        if whole.kind is ops.ATOMIC:
            return self._atomic(op, is_used).remark
        if whole.is_contiguous:
            return Remark.SHUFFLED if whole.butterfly else Remark.VECTOR
        if whole.stride is not None:
            return Remark.SHUFFLED if whole.is_interleaved else Remark.STRIDED
        return Remark.GATHER if whole.kind is ops.LOAD else Remark.BY_LANE

    def _atomic(self, op: Op, is_used: bool) -> GangAtomic:
        by_lane = partial(self._by_lane, op)
        return GangAtomic(self._values, self._atomics, op, self._mask, by_lane, is_used=is_used)

    def _write(self, op: Op, whole: VectorAccess, yields: bool) -> Op | None:
        """A store or an atomic that is known to be in bounds."""
        is_hot = self._is_hot or bool(self._frame.kernel.guard)
        if whole.kind is ops.ATOMIC:
            scatter = partial(self._scatter, op, whole, yields)
            return self._atomic(op, yields).emit(scatter, is_hot=is_hot)
        if whole.stride is None and not whole.butterfly:
            left = store_runs(self._values, whole, op, self._mask)
            if left is self._mask:
                return self._scatter(op, whole, yields, unrolled=is_hot)
            with self._b.if_(self._b.compare("ne", left, 0)):
                self._within(self._values, left, op)._scatter(op, whole, yields, unrolled=is_hot)
            return None
        b, vector, done = self._b, self._values.vector(op.args[2]), Block()
        with b.if_(self._frame.is_full(self._mask), likely=not whole.butterfly):
            whole.store_whole(vector)
            b.jump(done)
        if whole.can_store_part:
            whole.store_part(vector)
        else:
            self._scatter(op, whole, yields=False, unrolled=False)
        b.enter(done)
        return None

    def _scatter(self, op: Op, whole: VectorAccess, yields: bool, *, unrolled: bool) -> Op | None:
        b, offset = self._b, op.args[1]
        has_stride = self._values.strides[offset].stride is not None
        if has_stride or not as_scaled(offset).source.kind.is_pure:
            return self._by_lane(
                op, lambda x: self._perform(op, x), keeps=yields, unrolled=unrolled
            )
        # The offsets take arithmetic, which is quicker on vectors. Were their copy on the stack not
        # volatile, LLVM would take each out of the vector, which is slower.
        start, offsets = whole.lane_offsets(of_all=False)
        slot, type_ = self._frame.slot(offsets.type, offsets.type.size), element_of(offsets.type)
        b.write(slot, offsets, VOLATILE)

        def each(lane: SingleLane) -> Op | None:
            own = b.read(type_, b.index(slot, lane.index, type_.size), VOLATILE)
            return self._perform(op, lane, b.index(start, b.convert(own, Type.u64)))

        return self._by_lane(op, each, keeps=yields, unrolled=unrolled)

    def lowest_array(self, op: Op) -> None:
        lane = self._lowest(self._mask)
        self._values.assign(op, look_up(self._frame, op, *(lane[arg] for arg in op.args)))

    def pool_operation(self, op: Op) -> None:
        b, frame = self._b, self._frame

        def call(lane: SingleLane) -> Op:
            argument = lane[op.args[0]] if op.args else b.bits(op.number)
            return b.call(op.kind.name, Type.u64, frame.pools, argument)

        if op.type is VOID:
            b.call(op.kind.name, VOID, frame.pools, frame.worker_number)
        elif self._values.strides[op].is_uniform:
            self._values.assign(op, call(self._lowest(self._mask)))
        else:
            if op.kind is not ops.POOL_FIND:
                b.call(pools.HOLD_ALL, VOID, frame.pools, frame.worker_number)
            result = self._by_lane(op, call)
            assert result
            if op.kind is not ops.POOL_FIND:
                b.call(pools.RELEASE_ALL, VOID, frame.pools)
            self._values.assign(op, b.compare("ne", result, 0) if op.type is BOOL else result)

    def print_(self, op: Op) -> None:
        b, (log, *words) = self._b, op.args
        record = self._frame.slot(ops.PRINT, 8 * op.number)

        def add(lane: SingleLane) -> None:
            for place, word in enumerate(words):
                b.set_word(record, place, lane[word])
            b.call(printing.ADD_PRINT, VOID, b.bitcast(log, PTR), record)

        self._by_lane(op, add)

    def _lowest(self, mask: Op) -> SingleLane:
        return SingleLane(self._values, Spills(self._values), self._frame.lowest_lane(mask))

    def frozen(self, op: Op, loaded: Op) -> Op:
        """A compiler may repeat a load that races, and so check one value and use another."""
        is_checked = op in self._address_slice
        return self._b.op(ops.FREEZE, loaded.type, (loaded,), 1) if is_checked else loaded

    def _by_lane(
        self,
        op: Op,
        body: Callable[[SingleLane], Op | None],
        *,
        keeps: bool = True,
        unrolled: bool = False,
    ) -> Op | None:
        """Run `body` for each active lane, and make a vector of what it returns if it `keeps`."""
        b, frame, spills = self._b, self._frame, Spills(self._values)
        results = spills.slot()

        def run(index: Op) -> Op | None:
            if (result := body(SingleLane(self._values, spills, index))) and keeps:
                b.write(b.index(results, index, result.type.size), result)
                return result
            return None

        copies = keeps and is_clamped(self._values, op)
        lanes = copy_run(self._values, op, self._mask, spills) if copies else self._mask
        remaining, loop, done = b.variable("remaining", lanes), Block(), Block()
        if copies:
            b.leave_unless(b.compare("ne", lanes, 0), done)
        if (known := self._mask.constant) and known.bit_count() <= _FEW_LANES and not keeps:
            for index in members(known):
                run(b.bits(index))
            return None
        if unrolled:
            b.leave_unless(frame.is_full(self._mask), loop)
            for index in range(frame.width):
                run(b.bits(index))
        b.jump(done if unrolled else loop)
        b.start(loop)
        mask = b.get(remaining)
        result = run(frame.lowest_lane(mask))
        mask = b.and_(mask, b.sub(mask, 1))
        b.set(remaining, mask)
        b.branch(b.compare("ne", mask, 0), loop, done)
        b.start(done)
        if not result:
            return None
        # The inactive lanes' results were never written.
        vector = b.read(frame.vector_type(result.type), results)
        return b.op(ops.FREEZE, vector.type, (vector,), int(op in self._address_slice))

    def _access_lane(self, op: Op, lane: SingleLane) -> Op | None:
        if op.is_generic:
            first_lane = self._b.add(self._values.position.first_lane, op.lane_offset)
            return access_lane(self._frame, op, lane, first_lane, partial(self._perform, op, lane))
        for operand in (*op.args[:2], *op.data):
            lane[operand]  # computed here, and not first on the way to a fault
        if op.conditions:
            self._require(op, self._b.all_of([lane[x] for x in op.conditions]), lambda: lane)
        return self._perform(op, lane)

    def _perform(self, op: Op, lane: SingleLane, address: Op | None = None) -> Op | None:
        address = address or self._b.index(lane[op.args[0]], lane[op.args[1]])
        data = [lane[operand] for operand in op.data]
        if op.kind is ops.LOAD:
            return self._b.read(op.type, address)
        if op.kind is ops.ATOMIC:
            return self._atomics.perform(op, address, data)
        self._b.write(address, data[0])
        return None
