"""One version of a kernel's code for a block: it runs each region for each gang."""

from atlasasm.compiler.analysis.atomics import watches_other_blocks
from atlasasm.compiler.analysis.barriers import are_barriers_uniform
from atlasasm.compiler.analysis.compaction import compact_accesses
from atlasasm.compiler.analysis.dataflow import address_slice, work_of
from atlasasm.compiler.analysis.fast_path import speculate
from atlasasm.compiler.analysis.gang_layout import uniformity_in_gang
from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Space
from atlasasm.compiler.ir.nodes import Block, Op, Region
from atlasasm.compiler.ir.types import PTR
from atlasasm.compiler.vectoriser.atomics import Atomics
from atlasasm.compiler.vectoriser.barriers import BlockBarriers, SavedVariables
from atlasasm.compiler.vectoriser.effects import FastPath
from atlasasm.compiler.vectoriser.frame import GangPosition, ThreadFrame
from atlasasm.compiler.vectoriser.gang import GangEmitter, ThreadParts
from atlasasm.compiler.vectoriser.outlining import OutlinedAccesses
from atlasasm.compiler.vectoriser.queue import LaneQueue
from atlasasm.compiler.vectoriser.unrolled import UnrolledRegions
from atlasasm.compiler.vectoriser.values import GangValues
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import CACHE_LINE, SourceLocation

_WIDEST_VECTOR_BYTES = 64 * Type.u64.size


class BlockEmitter:
    def __init__(self, frame: ThreadFrame, atomics: Atomics) -> None:
        self._frame, self._b = frame, frame.b
        self._kernel = kernel = frame.kernel
        self._strides = uniformity_in_gang(kernel, frame.options)
        are_uniform = bool(kernel.guard and kernel.regions[1:]) and are_barriers_uniform(kernel)
        self._unrolled = UnrolledRegions(frame, self._strides) if are_uniform else None
        saved = SavedVariables(frame, self._strides, self._unrolled or ())
        barriers = BlockBarriers(frame, saved, are_uniform=are_uniform)
        # A mask decides which lanes' addresses are checked, so divergent branches count too.
        conditions = (block.condition for block in kernel.blocks() if block.condition)
        checked = address_slice(kernel, [x for x in conditions if not self._strides[x].is_uniform])
        compact = compact_accesses(kernel, self._strides, frame.options)
        # Only the thread's own function can reach its private copies.
        compact -= {op for op in compact if op.base_argument in atomics.copies}
        outlined, queue = OutlinedAccesses(frame, self._strides), LaneQueue(frame)
        self._parts = ThreadParts(saved, barriers, atomics, checked, outlined, compact, queue)
        starts = {region: Block() for region in kernel.regions}
        self._starts = {number: starts[region] for region in starts for number in region.after}
        self._releases = {x: Block() for x in kernel.barriers() if x.number != kernel.yield_barrier}
        self._block_done = Block()
        is_small = work_of(list(kernel.blocks())) <= frame.options.fast_path_work and not compact
        # A fast version needs a fast path only for the checks that are left.
        gains = not kernel.guard or any(op.conditions for op in kernel.ops())
        self._may_speculate = frame.options.optimise and is_small and kernel.width > 1 and gains
        if kernel.yield_barrier:
            self._b.set(barriers.yielded, 0)
        if kernel.guard and (kernel.shared.static_bytes or kernel.shared.is_dynamic):
            # Vectors may overhang shared memory at both ends. It follows what is reserved.
            frame.reserve(_WIDEST_VECTOR_BYTES)
            frame.totals.spare_shared_bytes = _WIDEST_VECTOR_BYTES

    @property
    def separate_rows(self) -> int:
        """How many rows of a block to take one at a time, each through a whole run of blocks.

        Memory is then swept in order. Only a kernel that cannot fault may change the blocks' order.
        """
        kernel, strides = self._kernel, self._strides
        if kernel.regions[1:] or kernel.shared.static_bytes or kernel.shared.is_dynamic:
            return 1
        effects = [op for op in kernel.ops() if op.kind.must_run]
        is_sweep = not any(block.loop for block in kernel.blocks()) and all(
            op.kind in (ops.LOAD, ops.STORE)
            and op.access.space is Space.GLOBAL
            and not op.conditions
            and 0 <= (strides[op.args[1]].stride or 0) <= CACHE_LINE // 4
            and strides[op.args[1]].is_linear
            for op in effects
        )
        return self._frame.layout.row_count if is_sweep else 1

    def emit(self, row: Op | None = None) -> None:
        """The whole block, or one of its `separate_rows`."""
        b = self._b
        if row:
            (region,), count = self._kernel.regions, self._frame.layout.gangs_per_row
            self._poll(region, SourceLocation(0), b.bits(0))
            with b.counting(count) as gang:
                self._emit_gang(region, b.add(b.mul(row, count), gang), b.bits(0, Type.u32))
            return
        self._clear_shared()
        self._parts.queue.clear()
        b.jump(self._starts[0])
        for region in self._kernel.regions:
            self._emit_region(region)
        for barrier, block in self._releases.items():
            b.start(block)
            self._parts.barriers.release(barrier)
            b.jump(self._starts[barrier.number])
        b.start(self._block_done)

    def _clear_shared(self) -> None:
        b, shared = self._b, self._kernel.shared
        size = b.bits(shared.static_bytes - shared.call_stack_bytes)
        if shared.is_dynamic:
            size = b.add(size, b.argument("shared_bytes"))
        for start, end in shared.cleared:  # a kernel with call stacks has none
            last = b.min(size, end)
            self._zero(start, b.saturating_sub(last, start))
        if not shared.cleared:
            self._zero(shared.call_stack_bytes, size)
        if shared.call_stack_bytes:
            self._zero(0, b.bits(4 * self._kernel.block_size))  # the depths
        self._poll(self._kernel.regions[0], SourceLocation(0), b.div(size, CACHE_LINE))

    def _zero(self, start: int, size: Op) -> None:
        b = self._b
        if size.constant != 0:
            b.call("memset", PTR, b.index(self._frame.shared, start), b.bits(0, Type.i32), size)

    def _needs_poll(self, region: Region) -> bool:
        """Every cycle of regions has one that a later one, or itself, leads back to."""
        if not self._parts.barriers.are_uniform:
            return not region.starts_kernel
        later = self._kernel.regions[self._kernel.regions.index(region) :]
        return any(barrier.number in region.after for x in later for barrier in x.barriers)

    def _poll(self, region: Region, location: SourceLocation, more_work: Op) -> None:
        b, work = self._b, work_of(region.blocks) * self._frame.layout.gang_count
        if self._unrolled:  # then most regions do not poll
            work = self._unrolled.block_work()
        waits = self._resumes_yield(region) and any(map(watches_other_blocks, region.ops()))
        lanes = b.bits(0), self._frame.all_lanes
        self._frame.poll(b.add(more_work, work), location, *lanes, waits=waits)

    def _emit_region(self, region: Region) -> None:
        b, awaited = self._b, self._parts.barriers.awaited
        b.start(self._starts[region.after[0]])
        if self._needs_poll(region):
            self._poll(region, region.blocks[0].location, b.bits(0))
        if self._unrolled and region in self._unrolled:
            self._unrolled.emit(region, self._parts)
            b.jump(self._releases[region.barriers[0]] if region.barriers else self._block_done)
            return
        resumed = b.get(awaited)
        if self._resumes_yield(region):
            self._emit_gangs_after_yield(region, resumed)
        else:
            b.set(awaited, 0)
            self._parts.saved.start_region(region)
            count = self._frame.layout.gang_count
            with self._parts.queue.naming_owners(region), b.counting(count) as gang:
                self._emit_gang(region, gang, resumed)
        barriers, yield_barrier = region.barriers, self._kernel.yield_barrier
        if yield_barrier:
            none_yield = b.compare("eq", b.get(self._parts.barriers.yielded), 0)
            b.leave_unless(none_yield, self._starts[yield_barrier], rarely=True)
            barriers = self._kernel.barriers() if self._resumes_yield(region) else barriers
        number = b.get(awaited)
        for barrier in barriers:
            if barrier.number != yield_barrier:
                b.leave_unless(b.compare("ne", number, barrier.number), self._releases[barrier])
        b.jump(self._block_done)

    def _resumes_yield(self, region: Region) -> bool:
        return not region.starts_kernel and self._kernel.yield_barrier in region.after

    def _emit_gangs_after_yield(self, region: Region, resumed: Op) -> None:
        """If any gangs have yielded, only those run. The others stay at the `awaited` barrier."""
        b, barriers = self._b, self._parts.barriers
        yielded = b.get(barriers.yielded)
        any_yield = b.compare("ne", yielded, 0)
        b.set(barriers.awaited, b.select(any_yield, resumed, 0))
        b.set(barriers.yielded, 0)
        resumed = b.select(any_yield, b.bits(self._kernel.yield_barrier, resumed.type), resumed)
        running = b.select(any_yield, yielded, -1)
        self._parts.saved.start_region(region)
        with (
            b.counting(self._frame.layout.gang_count) as gang,
            b.if_(b.compare("ne", b.and_(b.shr(running, gang), 1), 0)),
        ):
            self._emit_gang(region, gang, resumed)

    def _emit_gang(self, region: Region, gang: Op, resumed: Op) -> None:
        """A gang whose lanes are all active first tries the region's fast path, if it has one."""
        b, frame, done = self._b, self._frame, Block()

        def emit(strides: Uniformity, fast_path: FastPath | None) -> None:
            values = GangValues(frame, strides, GangPosition(frame, gang), resumed)
            GangEmitter(self._parts, region, values, fast_path).emit()

        if self._may_speculate and (found := speculate(region, self._strides, frame.options)):
            known = frame.layout.coordinate_strides(), self._strides.variables
            fast_path = FastPath(found, Block())
            predicts = self._strides.predicts
            strides = Uniformity([region], frame.width, *known, found.agreed, predicts=predicts)
            emit(strides, fast_path)
            b.jump(done)
            b.start(fast_path.general)
        emit(self._strides, None)
        b.enter(done)
