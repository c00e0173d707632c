"""What a block does at a barrier: it saves its lanes' values, compares where they wait, and
combines their values for a collective.
"""

from collections.abc import Container

from atlasasm.compiler.analysis.uniformity import VARYING, Uniformity
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Variable
from atlasasm.compiler.ir.nodes import Barrier, Block, Collective, Op, Partition, Region
from atlasasm.compiler.ir.types import BOOL, ValueType, Vector, vector_of
from atlasasm.compiler.vectoriser.collectives import Scan, reduction
from atlasasm.compiler.vectoriser.frame import GangPosition, ThreadFrame
from atlasasm.compiler.vectoriser.partitioning import partitioned
from atlasasm.compiler.vectoriser.values import GangValues, natural_type
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import FaultSite


def has_few_gangs(frame: ThreadFrame) -> bool:
    """Whether it is a fast version in which each gang may have code of its own."""
    return bool(frame.kernel.guard) and frame.layout.gang_count <= frame.options.most_unrolled_gangs


class SavedVariables:
    """A variable is kept once for the block, as a scalar for each gang, or as a vector for each.

    Those of gangs are in memory, unless only `unrolled` regions use them.
    """

    def __init__(
        self, frame: ThreadFrame, in_gang: Uniformity, unrolled: Container[Region]
    ) -> None:
        self._frame, self._b, self._strides = frame, frame.b, in_gang.variables
        kernel = frame.kernel
        in_block = Uniformity.of(kernel, kernel.block_size, {}).variables if self._strides else {}
        self._once = {x for x in in_block if in_block[x].is_uniform and self._strides[x].is_uniform}
        if kernel.yield_barrier:  # then gangs do not pass barriers in step
            self._once &= {collective.result for collective in kernel.collectives()}
        self._arrays: dict[Variable, Op] = {}
        self._at_region_start: dict[Variable, Op] = {}
        looped = (op for region in kernel.regions if region not in unrolled for op in region.ops())
        indexed = {op.variable for op in looped if op.kind in (ops.SAVE, ops.RESTORE)}
        if kernel.guard and frame.layout.gang_count == 1:
            indexed = set()
        gangs = range(frame.layout.gang_count if has_few_gangs(frame) else 0)
        self._registers = {
            x: [Variable(x.name, self.type_of(x)) for _ in gangs]
            for x in self._strides
            if gangs and x not in indexed
        }

    def start_region(self, region: Region) -> None:
        """Read the block's own values before the first gang saves the next ones over them."""
        restored = (op.variable for op in region.ops() if op.kind is ops.RESTORE)
        self._at_region_start = {x: self._b.get(x) for x in restored if x in self._once}

    def type_of(self, variable: Variable) -> ValueType:
        return natural_type(self._frame, variable.type, self._strides.get(variable, VARYING))

    def address(self, variable: Variable, gang: Op) -> Op:
        type_ = self.type_of(variable)
        if variable not in self._arrays:
            self._arrays[variable] = self._frame.reserve(type_.size * self._frame.layout.gang_count)
        return self._b.index(self._arrays[variable], gang, type_.size)

    def save(self, variable: Variable, gang: Op, value: Op) -> None:
        if variable in self._once:
            self._b.set(variable, value)
        elif variable in self._registers:
            self._b.set(self._registers[variable][gang.number], value)
        else:
            self._b.write(self.address(variable, gang), value)

    def restore(self, variable: Variable, gang: Op) -> Op:
        if held := self._at_region_start.get(variable):
            return held
        if variable in self._registers:
            return self._b.get(self._registers[variable][gang.number])
        return self._b.read(self.type_of(variable), self.address(variable, gang))

    def find_saved_in_place(
        self, region: Region, values: GangValues, uses: dict[Op, int]
    ) -> dict[Op, Variable]:
        """The phis that only choose between a saved vector and its new values, just to save it.

        The lanes that change it store theirs on the way, so a gang with none touches nothing.
        """
        found = {}
        for block in region.blocks:
            join = block.predecessors[0] if block.barrier else None
            if not join or len(join.successors) > 1 or any(x.loop for x in join.predecessors):
                continue
            phis = {phi for phi in join.phis() if isinstance(values.natural_type(phi), Vector)}
            for save in (op for op in block.ops if op.kind is ops.SAVE):
                (phi,) = save.args
                if (
                    phi in phis
                    and uses[phi] == 1
                    and save.variable not in self._registers
                    and any(x.restores(save.variable) for x in phi.args)
                ):
                    found[phi] = save.variable
        return found


class BlockBarriers:
    """`awaited` holds the number of the barrier at which lanes wait, or 0 if none do.

    If barriers `are_uniform`, every lane comes to each, so there is nothing to note or compare.
    """

    def __init__(self, frame: ThreadFrame, saved: SavedVariables, *, are_uniform: bool) -> None:
        self.are_uniform = are_uniform
        self._frame, self._b, self._saved = frame, frame.b, saved
        self._block_size = frame.kernel.block_size
        self.awaited = frame.b.variable("awaited", frame.b.bits(0, Type.u32))
        # A bit for each gang that waits at the barrier where lanes yield.
        self.yielded = Variable("yielded", Type.u64)
        self._waiting = [Variable(f"waiting_{name}", Type.u64) for name in ("lane", "pc")]
        self._running = frame.b.slot(frame.layout.gang_count * frame.mask_type.size)
        self._tree_size = 1 << (self._block_size - 1).bit_length()
        has_tree = bool(frame.kernel.collectives()) and not has_few_gangs(frame)
        self._tree = frame.reserve(8 * (self._tree_size + frame.width) * has_tree)

    def running_lanes(self, gang: Op) -> Op:
        """The mask of the gang's lanes that have not ended."""
        if self.are_uniform:
            return self._frame.all_lanes
        type_ = self._frame.mask_type
        return self._b.read(type_, self._b.index(self._running, gang, type_.size))

    def set_running_lanes(self, gang: Op, mask: Op) -> None:
        if not self.are_uniform:
            self._b.write(self._b.index(self._running, gang, mask.type.size), mask)

    def yield_(self, gang: Op) -> None:
        b = self._b
        b.set(self.yielded, b.or_(b.get(self.yielded), b.shl(b.bits(1), gang)))

    def arrive(self, barrier: Barrier, first_lane: Op, mask: Op, *, may_diverge: bool) -> None:
        b = self._b
        if may_diverge and not self.are_uniform:
            awaited, lane = b.get(self.awaited), b.add(first_lane, self._frame.lowest_lane(mask))
            is_first = b.compare("eq", awaited, 0)
            with b.unless(b.or_(is_first, b.compare("eq", awaited, barrier.number))):
                self._diverge(barrier, lane, *map(b.get, self._waiting))
            b.set(self._waiting[0], lane)
            b.set(self._waiting[1], barrier.location.pc)
        b.set(self.awaited, barrier.number)

    def _diverge(self, barrier: Barrier, lane: Op, other_lane: Op, other_pc: Op) -> None:
        site = FaultSite.reporting("BarrierDivergence", barrier.location, 2)
        self._frame.fault(site, lane, [other_lane, other_pc])

    def release(self, barrier: Barrier) -> None:
        """All running lanes wait at the barrier."""
        if barrier.location.pc in self._frame.kernel.shared.called_barriers:
            self._compare_call_stacks(barrier)
        if barrier.partition:
            self._partition(barrier.partition)
        if barrier.collective:
            (self._scan if barrier.collective.is_scan else self._reduce)(barrier.collective)

    def _compare_call_stacks(self, barrier: Barrier) -> None:
        b, frame = self._b, self._frame

        def entry(row: Op, lane: Op) -> Op:
            word = b.add(b.mul(row, self._block_size), lane)
            return b.convert(b.read(Type.u32, b.index(frame.shared, word, 4)), Type.u64)

        model = b.variable("first_running_lane", b.bits(-1))
        with b.counting(frame.layout.gang_count) as gang, b.counting(frame.width) as index:
            mask, next_lane = b.convert(self.running_lanes(gang), Type.u64), Block()
            b.leave_unless(b.compare("ne", b.and_(b.shr(mask, index), 1), 0), next_lane)
            lane = b.add(GangPosition(frame, gang).first_lane, index)
            first = b.min(b.get(model), lane)
            b.set(model, first)
            with (
                b.counting(b.add(entry(b.bits(0), lane), 1)) as row,
                b.unless(b.compare("eq", entry(row, lane), entry(row, first))),
            ):
                self._diverge(barrier, lane, first, b.bits(barrier.location.pc))
            b.enter(next_lane)

    def _contribution(self, collective: Collective, gang: Op) -> Op:
        b, booleans = self._b, self._frame.vector_type(BOOL)
        given = self._saved.restore(collective.operand, gang)
        if self.are_uniform:
            return given
        running = b.op(ops.FROM_MASK, booleans, (self.running_lanes(gang),))
        return b.select(running, given, b.bits(collective.identity, given.type))

    def _partition(self, how: Partition) -> None:
        """Every lane is running."""
        gangs = [*map(self._b.bits, range(self._frame.layout.gang_count))]
        words, flags = ([self._saved.restore(x, gang) for gang in gangs] for x in how)
        for gang, vector in zip(gangs, partitioned(self._frame, words, flags), strict=True):
            self._saved.save(how.words, gang, vector)

    def _reduce(self, collective: Collective) -> None:
        b, frame, type_ = self._b, self._frame, collective.operand.type
        if has_few_gangs(frame):
            gangs = map(b.bits, range(frame.layout.gang_count))
            vectors = [self._contribution(collective, gang) for gang in gangs]
            self._saved.save(collective.result, b.bits(0), reduction(frame, collective, vectors))
            return

        def node(index: Op | int) -> Op:
            return b.index(self._tree, index, type_.size)

        # In ascending order, so that a gang overwrites the padding of the one before it.
        with b.counting(frame.layout.gang_count) as gang:
            first_lane = GangPosition(frame, gang).first_lane
            b.write(node(first_lane), self._contribution(collective, gang))
        for lane in range(self._block_size, self._tree_size, frame.width):
            b.write(node(lane), b.bits(collective.identity, frame.vector_type(type_)))
        half = self._tree_size // 2
        while half:
            width = min(half, frame.width)
            with b.counting(half // width) as step:
                low = b.mul(step, width)
                ends = node(low), node(b.add(low, half))
                pair = [b.read(vector_of(type_, width), end) for end in ends]
                b.write(ends[0], b.inline(collective.combine, *pair))
            half //= 2
        self._saved.save(collective.result, b.bits(0), b.read(type_, node(0)))

    def _scan(self, collective: Collective) -> None:
        b, scan, count = self._b, Scan(self._frame, collective), self._frame.layout.gang_count

        def advance(gang: Op) -> None:
            self._saved.save(
                collective.result, gang, scan.next(self._contribution(collective, gang))
            )

        if has_few_gangs(self._frame):
            for number in range(count):
                advance(b.bits(number))
        else:
            with b.counting(count) as gang:
                advance(gang)
