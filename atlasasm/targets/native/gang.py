"""One gang's way through a region: its coordinates, masks, branches and phis."""

from collections import defaultdict
from collections.abc import Callable

from atlasasm.compiler.ir import ACCESSES, BOOL, POOL_OPERATIONS, Barrier, Block, Op, Region
from atlasasm.compiler.shapes import Shapes
from atlasasm.targets.native.assembly import Value, constant_vector, integer, vector_of, zero
from atlasasm.targets.native.effects import Effects
from atlasasm.targets.native.frame import Frame
from atlasasm.targets.native.layout import Layout
from atlasasm.targets.native.saves import Saves
from atlasasm.targets.native.values import GangValues

_ACCESS_WORK = 4  # against 1 for arithmetic


def work_of(blocks: list[Block]) -> int:
    """A rough cost of running each block once."""
    return sum(_ACCESS_WORK if op.name in ACCESSES else 1 for b in blocks for op in b.ops) + len(
        blocks
    )


class Position:
    """Where the gang of a given number lies in its block."""

    def __init__(self, frame: Frame, layout: Layout, number: Value) -> None:
        code = self._code = frame.code
        self._layout = layout
        self.number = number
        self._row = code.binary("udiv", number, layout.gangs_per_row)
        self._column = code.binary(
            "mul", code.binary("urem", number, layout.gangs_per_row), layout.width
        )
        self.first_lane = code.binary(
            "add", code.binary("mul", self._row, layout.row_length), self._column
        )

    def existing_lanes(self) -> Value:
        """The mask of the lanes that lie within the row."""
        layout = self._layout
        full = integer(-1, layout.width)
        tail = layout.row_length % layout.width
        if not tail:
            return full
        is_last = self._code.compare("eq", self._column, layout.row_length - tail)
        return self._code.select(is_last, integer((1 << tail) - 1, layout.width), full)

    def coordinate(self, name: str, *, as_vector: bool) -> Value:
        code, layout = self._code, self._layout
        x, y, _ = layout.block
        divisor, modulus = {"lane.x": (1, x), "lane.y": (x, y), "lane.z": (x * y, 0)}.get(
            name, (1, 0)
        )
        if not as_vector:
            if name == "lane.x":
                return self._column
            quotient = code.binary("udiv", self.first_lane, divisor)
            return code.binary("urem", quotient, modulus) if modulus else quotient

        def everywhere(value: int) -> Value:
            return code.splat(integer(value, 16), layout.width)

        firsts = code.splat(code.resize(self.first_lane, 16), layout.width)
        lanes = code.binary("add", firsts, constant_vector(range(layout.width), 16))
        lanes = code.binary("udiv", lanes, everywhere(divisor))
        if modulus:
            lanes = code.binary("urem", lanes, everywhere(modulus))
        return code.cast("zext", lanes, vector_of("i64", layout.width))


class GangRun:
    """Each block has a slot for the mask of the lanes that wait at it, and one for each phi."""

    def __init__(
        self,
        frame: Frame,
        shapes: Shapes,
        region: Region,
        position: Position,
        values: GangValues,
        saves: Saves,
        arrive: Callable[[Barrier, Value], None],
        *,
        optimise: bool,
    ) -> None:
        code = self._code = frame.code
        self._frame = frame
        self._region = region
        self._schedule = shapes.schedules[region]
        self._position = position
        self._values = values
        self._saves = saves
        self._arrive = arrive
        self._optimise = optimise
        self._labels: dict[Block | None, str] = {b: code.label() for b in (*region.blocks, None)}
        self._masks = {block: code.slot(values.mask_type) for block in region.blocks}
        self._phis = {
            phi: code.slot(values.natural_type(phi)) for b in region.blocks for phi in b.phis()
        }
        self._dominated = defaultdict(list)
        for block in region.blocks:
            self._dominated[block.dominator].append(block)

    def emit(self, mask: Value) -> None:
        code, entry = self._code, self._region.blocks[0]
        code.store(mask, self._masks[entry])
        code.branch(code.compare("ne", mask, 0), self._labels[entry], self._labels[None])
        for block in self._region.blocks:
            self._emit_block(block)
        code.start(self._labels[None])

    def _emit_block(self, block: Block) -> None:
        code, values = self._code, self._values
        code.start(self._labels[block])
        mask = code.load(values.mask_type, self._masks[block])
        if block in self._schedule.skipping:
            code.leave_unless(
                code.compare("ne", mask, 0), self._labels[self._schedule.skipping[block]]
            )
        for later in self._dominated[block]:
            self._clear(later)
        is_hot = self._optimise and block.loop is not None
        effects = Effects(self._frame, values, self._position.first_lane, mask, is_hot=is_hot)
        for op in block.ops:
            if op.name == "phi":
                values.assign(op, code.load(values.natural_type(op), self._phis[op]))
            elif op.name == "check":
                effects.check(op)
            elif op.name in ACCESSES:
                effects.access(op)
            elif op.name in POOL_OPERATIONS:
                effects.pool_operation(op)
            elif op.name == "save":
                self._saves.save(op, values, self._position.number)
            elif op.name == "restore":
                self._saves.restore(op, values, self._position.number)
            else:
                values.compute(op)
        if block.barrier:
            self._arrive(block.barrier, mask)
        if block.loop and block.is_latch:
            body = self._region.blocks[block.loop.header.position : block.position + 1]
            self._frame.poll(integer(work_of(body)), block.place, self._position.first_lane, mask)
        self._leave(block, mask)

    def _clear(self, block: Block) -> None:
        """Nothing waits at the block yet. Saying so ends the life of an earlier round's values."""
        code = self._code
        code.store(zero(self._values.mask_type), self._masks[block])
        for phi in block.phis():
            type_ = self._values.natural_type(phi)
            blank = zero(type_) if self._schedule.mixes(block) else Value(type_, "undef")
            code.store(blank, self._phis[phi])

    def _leave(self, block: Block, mask: Value) -> None:
        code, following = self._code, self._schedule.following[block]
        if block.condition is None:
            for successor in block.successors:
                self._send(block, successor, mask)
            code.jump(self._labels[following[0]])
        elif len(following) == 2:
            sides = code.label(), code.label()
            code.branch(self._values.first(block.condition), *sides)
            for side, successor, onward in zip(sides, block.successors, following, strict=True):
                code.start(side)
                self._send(block, successor, mask)
                code.jump(self._labels[onward])
        else:
            taken = code.binary("and", mask, self._values.bits(block.condition))
            self._send(block, block.successors[0], taken)
            self._send(block, block.successors[1], code.binary("xor", mask, taken))
            code.jump(self._labels[following[0]])

    def _send(self, source: Block, target: Block, mask: Value) -> None:
        """Let the lanes of `mask` wait at `target`, with the values that they bring."""
        code, values = self._code, self._values
        joins = (source, target) in self._schedule.joining
        way = target.predecessors.index(source)
        for phi in target.phis():
            value = values.in_form(phi.args[way], values.natural_type(phi))
            if joins:
                value = self._blend(phi, mask, value, code.load(value.type, self._phis[phi]))
            code.store(value, self._phis[phi])
        if joins:
            mask = code.binary("or", mask, code.load(mask.type, self._masks[target]))
        code.store(mask, self._masks[target])

    def _blend(self, phi: Op, mask: Value, new: Value, old: Value) -> Value:
        code = self._code
        if phi.type is not BOOL:
            return code.select(self._values.spread(mask), new, old)
        return code.binary("xor", old, code.binary("and", mask, code.binary("xor", old, new)))
