"""A region as straight code for one gang after another: see `analysis/unrolled_gangs.py`.

Static masks are constants there, so a gang's code has only what its lanes do. Any other branch
becomes masks, and both of its arms run.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from atlasasm.compiler.analysis.access_groups import interleaved_groups
from atlasasm.compiler.analysis.dataflow import work_of
from atlasasm.compiler.analysis.lane_values import LaneValues, array_ends, plain_shared_kind
from atlasasm.compiler.analysis.uniformity import Uniformity
from atlasasm.compiler.analysis.unrolled_gangs import exact_masks, unrolled_regions, unrolled_work
from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import Space
from atlasasm.compiler.ir.nodes import Block, Op, Region
from atlasasm.compiler.ir.types import BOOL, Vector
from atlasasm.compiler.vectoriser.effects import MaskedEffects
from atlasasm.compiler.vectoriser.forwarding import ForwardedArray, ForwardedValues, Offsets
from atlasasm.compiler.vectoriser.frame import GangPosition, ThreadFrame
from atlasasm.compiler.vectoriser.gang import GangEmitter, ThreadParts
from atlasasm.compiler.vectoriser.values import GangValues
from atlasasm.isa.types import Type
from atlasasm.support.graphs import closure


class UnrolledRegions:
    """Shared memory stays in registers from one to the next, if no other region leads there."""

    def __init__(self, frame: ThreadFrame, strides: Uniformity) -> None:
        self._frame, self._strides, kernel = frame, strides, frame.kernel
        self._lanes = LaneValues(kernel)
        self._regions = unrolled_regions(kernel, self._lanes, frame.options)
        after = {number: region for region in kernel.regions for number in region.after}
        self._following = {x: [after[y.number] for y in x.barriers] for x in kernel.regions}
        self._carried: dict[Region, ForwardedValues] = {}

    def __contains__(self, region: object) -> bool:
        return region in self._regions

    def block_work(self) -> int:
        """Of running each of the kernel's regions once, unrolled or not."""
        frame = self._frame
        return sum(
            1 + unrolled_work(region, self._lanes, frame.width)
            if region in self
            else work_of(region.blocks) * frame.layout.gang_count
            for region in frame.kernel.regions
        )

    def emit(self, region: Region, parts: ThreadParts) -> None:
        """The regions must be emitted in order."""
        frame, plan = self._frame, _Plan(region, self._lanes, self._strides, self._frame)
        memory = self._carried.pop(region) if region in self._carried else ForwardedValues(frame)
        parts.saved.start_region(region)
        for number in range(frame.layout.gang_count):
            values = _StaticValues(frame, self._strides, self._lanes, memory, number)
            _UnrolledGang(plan, parts, values, memory).emit()
        results = [x.collective.result for x in region.barriers if x.collective]
        results += (x.partition.words for x in region.barriers if x.partition)
        memory.saved = {key: x for key, x in memory.saved.items() if key[0] not in results}
        for target in self._following[region]:
            sources = sum(target in targets for targets in self._following.values())
            if sources == 1 and target in self._regions[self._regions.index(region) + 1 :]:
                self._carried[target] = memory
            else:
                _write_back(memory, closure([target], self._following), self._lanes)


class _Plan:
    """What the gangs of a region have in common."""

    def __init__(
        self, region: Region, lanes: LaneValues, strides: Uniformity, frame: ThreadFrame
    ) -> None:
        self.region, self.lanes = region, lanes
        self.ends = array_ends(frame.kernel, frame.kernel.shared.assumed_bytes)
        self.reaching, self.exact = lanes.reaching(region), exact_masks(region, lanes)
        self.groups: dict[Block, dict[Op, list[Op]]] = {}
        for block, reaching in self.reaching.items():
            # A shared load that cannot fault does not part the global accesses beside it.
            code = [
                x
                for x in block.ops
                if not (plain_shared_kind(x) is ops.LOAD and lanes.offsets(x, reaching))
            ]
            most = frame.options.most_interleaved_stride
            self.groups[block] = interleaved_groups(Block(ops=code), strides, most)


def _write_back(memory: ForwardedValues, later: Iterable[Region], lanes: LaneValues) -> None:
    """Put into memory what these regions may read."""
    live: dict[int, set[int] | None] = {base: set() for base in memory.arrays}
    for region in later:
        for block, reaching in lanes.reaching(region).items():
            for op in (x for x in block.ops if x.kind.is_access and x.kind is not ops.STORE):
                if op.is_generic:
                    live = dict.fromkeys(live)
                elif op.access.space is Space.SHARED:
                    known, offsets = live.get(op.args[0].number), lanes.offsets(op, reaching)
                    if offsets is None:
                        live[op.args[0].number] = None
                    elif known is not None:
                        known.update(x + n for x in offsets.values() for n in range(op.type.size))
    for base, array in memory.arrays.items():
        array.flush(live[base])


class _StaticValues(GangValues):
    def __init__(
        self,
        frame: ThreadFrame,
        strides: Uniformity,
        lanes: LaneValues,
        known: ForwardedValues,
        gang: int,
    ) -> None:
        b = frame.b
        super().__init__(frame, strides, GangPosition(frame, b.bits(gang)), b.bits(0, Type.u32))
        self._lanes, self._known, self.first_lane = lanes, known, gang * frame.width

    def own(self, lanes: int) -> int:
        """This gang's part of a set of the block's lanes."""
        return lanes >> self.first_lane & self.frame.all_lanes.number

    def compute(self, op: Op, mask: Op) -> None:
        is_arithmetic = op.kind.ignores_nan_bits and all(x.type.is_float for x in op.args)
        if is_arithmetic and self.strides[op].stride is None:
            args = tuple(self._known.raw(self.vector(x)) for x in op.args)
            type_ = self.frame.vector_type(op.type)
            self.assign(op, self._b.op(op.kind, type_, args, op.attribute))
        elif not self._lanes.get(op) or not self.strides[op].exact:
            super().compute(op, mask)

    def first(self, op: Op) -> Op:
        if self.strides[op].is_linear and op.kind is not ops.CONST and (x := self._lanes.get(op)):
            return self._b.bits(x[self.first_lane], op.type)
        return super().first(op)

    def vector(self, op: Op) -> Op:
        if self.strides[op].is_uniform or not (numbers := self._lanes.get(op)):
            return super().vector(op)
        if op.type is BOOL:
            return self.spread(self.mask(op))
        return self._b.constants(numbers[self.first_lane :][: self._width], op.type)

    def mask(self, op: Op) -> Op:
        truth = self._lanes.truth(op)
        return super().mask(op) if truth is None else self.as_mask(self.own(truth))

    def as_mask(self, lanes: int) -> Op:
        return self._b.bits(lanes, self.frame.mask_type)

    def has_mask(self, op: Op) -> bool:
        return (op.type is BOOL and bool(self._lanes.get(op))) or super().has_mask(op)


class _UnrolledGang(GangEmitter):
    _values: _StaticValues

    def __init__(
        self,
        plan: _Plan,
        parts: ThreadParts,
        values: _StaticValues,
        memory: ForwardedValues,
    ) -> None:
        super().__init__(parts, plan.region, values, None)
        self._plan, self._memory, self._saved_in_place = plan, memory, {}
        # The edges by which lanes may come to each block, and their masks.
        self._edges: dict[Block, dict[Block, Op]] = defaultdict(dict)

    def emit(self) -> None:
        b, outside = self._b, self._b.location
        for block in self._plan.region.blocks:
            if self._values.own(self._plan.reaching[block]):
                mask = self._mask_of(block)
                self._emit_straight(block, mask)
                b.location = outside
                self._note_edges(block, mask)

    def _mask_of(self, block: Block) -> Op:
        exact, values = self._plan.exact.get(block), self._values
        mask = values.as_mask(values.own(exact or 0))
        for edge in self._edges[block].values() if exact is None else ():
            mask = self._b.or_(mask, edge)
        return mask

    def _note_edges(self, block: Block, mask: Op) -> None:
        b, values, masks = self._b, self._values, [mask]
        if block.condition:
            taken = b.and_(mask, values.mask(block.condition))
            masks = [taken, b.xor(mask, taken)]
        for successor, edge in zip(block.successors, masks, strict=False):
            if values.own(self._plan.reaching[block] & self._plan.lanes.taking(block, successor)):
                self._edges[successor][block] = edge

    def _emit_straight(self, block: Block, mask: Op) -> None:
        values = self._values
        effects, gang = self._effects(block, mask), self._gang.number
        groups = self._plan.groups[block] if mask.constant else {}
        for op in block.ops:
            self._b.location = op.location
            if op.kind is ops.PHI:
                values.assign(op, self._chosen(op, block))
                is_tested = mask.constant and op in self._address_slice
                values.test_prediction(op, mask if is_tested else None)
            elif op.kind is ops.RESTORE and (held := self._memory.saved.get((op.variable, gang))):
                self._receive(op, held, mask)
            elif op.kind is ops.SAVE:
                value = values.in_form(op.args[0], self._saved.type_of(op.variable))
                self._saved.save(op.variable, self._gang, value)
                self._memory.saved[op.variable, gang] = value
            elif op.kind.is_access and op.access.space is Space.SHARED:
                if not self._forward(op, block, mask):
                    array = self._memory.array(op.args[0].number)
                    (array.flush if plain_shared_kind(op) is ops.LOAD else array.evict)()
                    self._emit_masked(op, mask, effects)
            elif op not in groups:
                self._emit_masked(op, mask, effects)
            elif op is groups[op][-1]:
                effects.access_group(groups[op])

    def _emit_masked(self, op: Op, mask: Op, effects: MaskedEffects) -> None:
        b, values = self._b, self._values
        if mask.constant or op.kind.is_pure:
            self._emit_op(op, mask, effects)
            return
        yields = op.has_result and op in self._uses
        result = b.variable("result", b.bits(0, values.natural_type(op))) if yields else None
        with b.if_(b.compare("ne", mask, 0)):
            self._emit_op(op, mask, effects)
            if result:
                b.set(result, values.in_form(op, result.type))
        if result:
            values.assign(op, b.get(result))

    def _chosen(self, phi: Op, block: Block) -> Op:
        type_, result = self._values.natural_type(phi), None
        for source, mask in self._edges[block].items():
            value = self._values.in_form(phi.args[block.predecessors.index(source)], type_)
            result = self._chooser(phi)(mask, value, result) if result else value
        assert result
        return result

    def _chooser(self, phi: Op) -> Callable[[Op, Op, Op], Op]:
        b = self._b
        if self._values.strides[phi].is_linear:  # only one edge has lanes
            return lambda mask, new, old: b.select(b.compare("ne", mask, 0), new, old)
        if phi.type is BOOL:
            return lambda mask, new, old: b.xor(old, b.and_(mask, b.xor(old, new)))
        return self._blend

    def _blend(self, mask: Op, new: Op, old: Op) -> Op:
        assert isinstance(new.type, Vector)
        bits, width = mask.constant, self._frame.width
        if bits is None:
            return self._b.select(self._values.spread(mask), new, old)
        return self._b.shuffle(old, new, (x + width * (bits >> x & 1) for x in range(width)))

    def _forward(self, op: Op, block: Block, mask: Op) -> bool:
        """Make a shared access in registers, if it is static and regular enough."""
        values, first = self._values, self._values.first_lane
        lanes = values.own(self._plan.reaching[block]) if mask.constant is None else mask.constant
        found = self._plan.lanes.offsets(op, lanes << first)
        if not found or not (kind := plain_shared_kind(op)):
            return False
        # Both arms of a branch run, but the guard bounds an arm's accesses only if it is taken.
        base = op.args[0].number
        is_inside = base + max(found.values()) + op.type.size <= self._plan.ends[base]
        if mask.constant is None and not is_inside:
            return False
        offsets = {lane - first: offset for lane, offset in found.items()}
        array = self._memory.array(base)
        is_spread = kind is ops.LOAD and len(offsets) > 1
        if is_spread and (column := array.load_column(offsets, op.type)):
            values.assign(op, column)
            return True
        # Which of several lanes stores an item must be static too.
        is_contested = mask.constant is None and len({*offsets.values()}) < len(offsets)
        if (kind is ops.STORE and is_contested) or not array.admits(offsets, op.type.size):
            return False
        if kind is ops.LOAD:
            values.assign(op, self._loaded(op, array, offsets))
            return True
        vector = values.vector(op.args[2])
        if mask.constant is None:
            vector = self._blend(mask, vector, array.load(offsets, op.type))
        array.store(offsets, vector)
        return True

    def _loaded(self, op: Op, array: ForwardedArray, offsets: Offsets) -> Op:
        if self._values.strides[op].is_uniform:
            return array.load_one(next(iter(offsets.values())), op.type)
        return array.load(offsets, op.type)
