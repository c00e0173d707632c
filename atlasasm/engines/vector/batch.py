"""A batch: the blocks that run together, their state, and how a launch is divided into batches.

A batch is a run of consecutive blocks that is also a rectangular box of the grid, so that special
operands are affine within it.
"""

import copy
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from atlasasm.engines.vector.affine import AffineValue, Value, as_array, as_value
from atlasasm.engines.vector.decode import (
    FIRST_CALL_KEY,
    PHASE_KEY,
    POLLED_KEY,
    PROVENANCE_KEY,
    DecodedKernel,
    DecodedOp,
    DecodedOperand,
)
from atlasasm.engines.vector.frames import LocalTable, row_bytes
from atlasasm.engines.vector.lanes import Compaction, LaneFault, Lanes, PerAxis, fault_if, layout_of
from atlasasm.engines.vector.meetings import Meeting
from atlasasm.engines.vector.registers import (
    EMPTY,
    EMPTY_TAG,
    AllocatedRegisters,
    Registers,
    TaggedValue,
    tag_of,
)
from atlasasm.engines.vector.scheduler import Scheduler
from atlasasm.engines.vector.values import DTYPES, Array, constant, recast
from atlasasm.isa.operands import (
    LAUNCH_SHARED,
    PRESET_REGISTERS,
    Literal,
    Named,
    ScalarName,
    ScratchName,
    Special,
)
from atlasasm.isa.types import Type
from atlasasm.runtime.indexing import special_operand
from atlasasm.runtime.launch import Geometry, Launch, Triple, coordinates
from atlasasm.runtime.printing import NO_PRINTS

# Enough lanes to hide the cost of a NumPy call, and few enough to stay in the cache.
_BATCH_LANES = 1 << 17
# A lane that leaves a loop waits for the rest of its batch, and so does a debugger that steps it.
_LOOPING_BATCH_LANES = 1 << 16
# Between barriers most steps run only part of each block, so it takes more blocks to fill one.
_BARRIER_BATCH_LANES = 1 << 19
# In a loop around `atom.cas` one lane may win each round, while all the others try again.
_CONTENDED_BATCH_LANES = 1 << 12
# Blocks that wait for each other leave their loop one by one, while all the others poll again.
_SPINNING_BATCH_LANES = 1 << 13

_BATCH_BYTES = 64 << 20
_BYTES_PER_VALUE = 16  # for one register of one lane, allowing for its older layers


def shared_sizes(code: DecodedKernel, launch: Launch) -> dict[str, int]:
    """The bytes of each of a block's shared arrays."""
    declared = {name: array.nbytes for name, array in code.image.shared.items()}
    return declared | {LAUNCH_SHARED.name: launch.shared_bytes}


def blocks_per_batch(code: DecodedKernel, launch: Launch) -> int:
    """As many blocks as suit the kernel, within the limits on memory."""
    traits, width = code.traits, launch.geometry.block_size
    lanes = _LOOPING_BATCH_LANES if traits.has_loops else _BATCH_LANES
    if traits.has_barriers:
        lanes = _BARRIER_BATCH_LANES
    if traits.may_spin:
        lanes = _SPINNING_BATCH_LANES
    if traits.has_compare_and_swap:
        lanes = _CONTENDED_BATCH_LANES
    lane_bytes = traits.registers * _BYTES_PER_VALUE + traits.pool_bytes + traits.local_bytes
    block_bytes = width * lane_bytes + sum(shared_sizes(code, launch).values())
    blocks = min(lanes // width, _BATCH_BYTES // max(block_bytes, 1))
    if traits.pool_bytes and (pools := launch.memory.pools):
        blocks = min(blocks, (pools.limit - pools.used) // (width * traits.pool_bytes))
    return max(blocks, 1)


def shared_shapes(
    code: DecodedKernel, launch: Launch, max_blocks: int
) -> dict[str, tuple[int, int]]:
    """The shape of each shared array's table of bytes, which has an aligned row for each block."""
    rows = min(max_blocks, launch.geometry.block_count)
    sizes = shared_sizes(code, launch)
    return {name: (rows, row_bytes(size)) for name, size in sizes.items()}


def _batch_at(geometry: Geometry, first_block: int, max_blocks: int) -> tuple[Triple, Triple]:
    """The coordinates of the first block, and how many blocks the batch has along each axis."""
    width, height, depth = geometry.grid
    x, y, z = coordinates(first_block, geometry.grid)
    if max_blocks < width:
        counts = (min(max_blocks, width - x), 1, 1)
    elif max_blocks < width * height:
        counts = (width, min(max_blocks // width, height - y), 1)
    else:
        counts = (width, height, min(max_blocks // (width * height), depth - z))
    return (x, y, z), counts


def batch_start(geometry: Geometry, block: int, max_blocks: int) -> int:
    """The first block of the batch that has this one."""
    _, counts = _batch_at(geometry, 0, max_blocks)
    position = zip(coordinates(block, geometry.grid), counts, strict=True)
    x, y, z = (at - at % count for at, count in position)
    return x + geometry.grid[0] * (y + geometry.grid[1] * z)


class SpecialOperands(NamedTuple):
    """`%gid`, `%lane.x` and the others, as affine values over the lanes of one batch."""

    geometry: Geometry
    origin: int
    corner: Triple  # the coordinates of the batch's first block
    axes: PerAxis
    chosen: Sequence[int] = ()  # see `Batch`

    def value(self, name: str, type_: Type) -> Value:
        if name == "origin":
            return constant(self.origin, type_)
        affine = _in_grid(name, self.geometry)
        if self.chosen and any(affine.steps[:3]):
            return self._in_chosen_blocks(affine).astype(DTYPES[type_])
        base = affine.base + sum(map(operator.mul, affine.steps, self.corner[::-1]))
        return as_value(
            AffineValue(type_, base, _without_unit_axes(affine.steps, self.axes)), type_
        )

    def _in_chosen_blocks(self, affine: AffineValue) -> Array:
        blocks = np.array(
            [coordinates(x, self.geometry.grid)[::-1] for x in self.chosen], np.uint64
        )
        starts: Array = blocks @ np.array(affine.steps[:3], np.uint64)[:, None]
        within = affine._replace(steps=(0, 0, 0, *affine.steps[3:]))
        return starts + within.array(layout_of(self.axes, True).whole)

    def preset(self, key: int) -> TaggedValue:
        """What a register holds when its lane starts."""
        if key in PRESET_REGISTERS:
            special, type_ = PRESET_REGISTERS[key]
            return TaggedValue(self.value(special.name, type_), type_.value)
        if PROVENANCE_KEY <= key < POLLED_KEY:
            return TaggedValue(constant(0, Type.u64), Type.u64.value)
        return TaggedValue(constant(0, Type.u32), Type.u32.value) if key == PHASE_KEY else EMPTY


@functools.lru_cache(maxsize=256)
def _in_grid(name: str, geometry: Geometry) -> AffineValue:
    base, steps = special_operand(name, geometry)
    return AffineValue(Type.u64, base, steps[::-1])


@functools.lru_cache(maxsize=256)
def _without_unit_axes(steps: PerAxis, axes: PerAxis) -> PerAxis:
    """Zero the step along each axis of length 1, so that more values count as uniform."""
    return tuple(step if count > 1 else 0 for step, count in zip(steps, axes, strict=True))


def _within(value: Value, lanes: Lanes) -> Value:
    """A value for the whole batch, in some of its lanes."""
    return value if isinstance(value, AffineValue) else lanes.take(value)


class Batch:
    """The registers and control state of up to `max_blocks` blocks, from `first_block` on.

    It uses the first rows of the `shared` tables, which must be zero, as must the kernel's own
    `local` tables. `sums` has the launch's accumulators, by buffer handle and element type.

    With `chosen`, it runs those blocks instead, from anywhere in the grid. Observers then see them
    as the blocks from 0 up.
    """

    def __init__(
        self,
        code: DecodedKernel,
        launch: Launch,
        first_block: int,
        max_blocks: int,
        shared: Mapping[str, Array],
        local: Mapping[str, LocalTable],
        sums: Mapping[tuple[int | str, Type], Array],
        chosen: Sequence[int] = (),
    ) -> None:
        self.code = code
        self.launch = launch
        self.first_block = first_block
        corner, counts = _batch_at(launch.geometry, first_block, max_blocks)
        counts = (len(chosen), 1, 1) if chosen else counts
        self.layout = layout_of(counts[::-1] + launch.geometry.block[::-1], code.optimise)
        self.specials = SpecialOperands(
            launch.geometry, launch.origin, corner, self.layout.axes, chosen
        )
        self.shared_sizes = shared_sizes(code, launch)
        self.shared = {name: table[: self.layout.height] for name, table in shared.items()}
        self.local = local
        self.sums = sums
        self._constants: dict[DecodedOperand, Value] = {}
        self.registers = (
            AllocatedRegisters(self.layout, self.specials.preset, code.slots)
            if code.slots
            else Registers(self.layout, self.specials.preset)
        )
        self.scheduler = Scheduler(code.priorities, self.launched_lanes(), is_fair=not chosen)
        self.compaction: Compaction | None = None  # from the latest branch
        self.prints = NO_PRINTS  # of the launch so far
        self.meeting: Meeting | None = None  # if the next step is at a warp instruction

    @property
    def blocks(self) -> range:
        return range(self.first_block, self.first_block + self.layout.height)

    @property
    def first_gid(self) -> int:
        """The `%gid` of the lane whose id is 0."""
        return self.first_block * self.layout.width

    def copy(self) -> "Batch":
        """A copy with its own registers and scheduler, which shares the memory."""
        clone = copy.copy(self)
        clone.registers, clone.scheduler = self.registers.copy(), self.scheduler.copy()
        return clone

    def launched_lanes(self) -> Lanes:
        """The lanes that lie within the launch's extent."""
        grid, block, extent = self.launch.geometry
        lanes: Lanes = self.layout.whole
        for axis, name in enumerate(("global.x", "global.y", "global.z")):
            end = (self.specials.corner[axis] + self.layout.axes[2 - axis]) * block[axis]
            if (grid[axis] * block[axis] if self.specials.chosen else end) > extent[axis]:
                coordinates = as_array(_within(self.specials.value(name, Type.u64), lanes), lanes)
                inside = lanes.split(coordinates < extent[axis]).chosen
                assert inside, "the grid is the extent rounded up"
                lanes = inside
        return lanes if self.code.optimise else self.layout.lanes(lanes.ids)

    def read(self, operation: DecodedOp, lanes: Lanes) -> list[Value]:
        """The values of an instruction's inputs in `lanes`, which must be the active lanes."""
        values: list[Value] = []
        for input_ in operation.inputs:
            if input_.key is None:
                value = self._constants.get(input_)
                if value is None:
                    value = self._constants[input_] = self._constant(input_)
                if self.specials.chosen:
                    value = _within(value, lanes)
            else:
                tagged = self.registers.read(input_.key)
                if input_.checked:
                    self._check_type(operation, len(values), lanes, tagged, values)
                value = (tagged.canonical() if operation.sees_nan_bits else tagged).data
                if input_.checked or not isinstance(tagged.tags, int):
                    value = recast(as_array(value, lanes), DTYPES[input_.type])
            values.append(value)
        if self.code.optimise:
            return values
        return [lanes.broadcast(as_array(value, lanes)) for value in values]

    def _constant(self, input_: DecodedOperand) -> Value:
        """The value of an input that is not a register, and so never changes within the batch."""
        operand, type_ = input_.operand, input_.type
        if isinstance(operand, Literal):
            return constant(operand.bits, type_)
        if isinstance(operand, Special):
            assert type_
            return self.specials.value(operand.name, type_)
        if isinstance(operand, ScalarName):
            return constant(self.launch.scalars[operand.name], type_)
        assert isinstance(operand, Named)
        return constant(self.launch.arrays[operand.name].handle, type_)

    @staticmethod
    def _check_type(
        operation: DecodedOp, number: int, lanes: Lanes, tagged: TaggedValue, earlier: list[Value]
    ) -> None:
        """Fault if a register that the verifier could not prove is empty or has another type."""
        wanted = tag_of(operation.inputs[number].type)
        if isinstance(tagged.tags, int) and tagged.tags == wanted:
            return
        tags = np.atleast_2d(tagged.tags)
        wrong = tags != wanted
        if number and operation.instruction.opcode.name == "sel":
            # Each lane reads only the arm that it selects.
            wrong = wrong & (as_array(earlier[0], lanes) == (number == 1))
        try:
            fault_if(lanes, wrong, "TypeMismatch", number, tags)
        except LaneFault as fault:
            if fault.values[1] == EMPTY_TAG:
                raise LaneFault("UninitializedRegister", fault.lane, number) from None
            raise

    def write(self, operation: DecodedOp, value: Value) -> None:
        """Write the result in the active lanes, unless the destination is `_`."""
        if operation.result_key is not None:
            tagged = TaggedValue(value, operation.result_tag, operation.yields_raw_nans)
            self.registers.write(operation.result_key, tagged)

    def call_site(self, level: int, lanes: Lanes) -> Array:
        """The pc of the active lanes' open call at this level; 0 is the outermost."""
        return as_array(self.registers.read(FIRST_CALL_KEY + level).data, lanes)

    def calls(self, depth: int, lane: int) -> tuple[int, ...]:
        """The pcs of a lane's open calls, outermost first."""
        return tuple(self.registers.peek(FIRST_CALL_KEY + level, lane)[1] for level in range(depth))

    def hidden(self, key: int, lanes: Lanes) -> Array:
        """A hidden u64 register of the active lanes, with one entry if they all agree."""
        array = as_array(self.registers.read(key).data, lanes)
        return array if array.size == 1 or array.min() != array.max() else array[:1, :1]

    def open_calls(self, key: int | None, lanes: Lanes) -> Array:
        """How many frames the active lanes have open of the body with this `Frame.key`."""
        return constant(1, Type.u64) if key is None else self.hidden(key, lanes)

    def open_frames(self, name: str, lane: int) -> int:
        """How many copies of a local array the lane with this id has now."""
        key = self.local[name].key
        return 1 if key is None else self.registers.peek(key, lane)[1]

    def declaration(self, array: Named) -> tuple[Type, tuple[int, ...]]:
        """The element type and the shape of any declared array."""
        image, name = self.code.image, array.name
        if isinstance(array, ScratchName):
            declared = image.shared.get(name) or image.local[name]
            return declared.type, declared.shape
        buffer = image.static(name) or image.buffers[name]
        return buffer.type, self.launch.arrays[name].shape
