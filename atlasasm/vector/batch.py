"""The state of the blocks that run together, and how their instructions read and write it."""

import copy

import numpy as np

from atlasasm.isa.operands import PRESET_REGISTERS, Literal, Named, ScalarName, Special
from atlasasm.isa.types import Type
from atlasasm.runtime.launch import Launch, Triple
from atlasasm.vector.affine import Affine, Value, as_array, as_value
from atlasasm.vector.code import FIRST_CALL_KEY, PHASE_KEY, Code, Input, Operation
from atlasasm.vector.faults import LaneFault, refuse
from atlasasm.vector.lanes import Lanes, Layout, Narrowing, PerAxis
from atlasasm.vector.plan import batch_at, shared_sizes
from atlasasm.vector.registers import EMPTY_TAG, Cell, Registers, tag_of
from atlasasm.vector.schedule import Group, Schedule
from atlasasm.vector.values import DTYPES, Array, constant, recast

_SHARED_ALIGNMENT = 8


class Batch:
    """From `first_block` on, as many blocks as make a box of the grid, up to `most_blocks`."""

    def __init__(self, code: Code, launch: Launch, first_block: int, most_blocks: int) -> None:
        self.code = code
        self.launch = launch
        self.first_block = first_block
        self._corner, counts = batch_at(launch.geometry, first_block, most_blocks)
        self.layout = Layout(counts[::-1] + launch.geometry.block[::-1], use_boxes=code.optimise)
        self.shared_sizes = shared_sizes(code, launch)
        # Each has a row for each block, padded so that the rows are aligned.
        self.shared: dict[str, Array] = {
            name: np.zeros((self.layout.height, size + -size % _SHARED_ALIGNMENT), np.uint8)
            for name, size in self.shared_sizes.items()
        }
        self._fixed: dict[Input, Value] = {}
        presets = {
            index: Cell(self.special(special.name, type_), type_.value)
            for index, (special, type_) in PRESET_REGISTERS.items()
        }
        presets[PHASE_KEY] = Cell(constant(0, Type.u32), Type.u32.value)
        self.registers = Registers(self.layout, presets)
        self.schedule = Schedule(code.ranking, self.layout, self._started())
        self.narrowing: Narrowing | None = None  # of the latest branch

    def copy(self, launch: Launch) -> "Batch":
        twin = copy.copy(self)
        twin.launch = launch
        twin.shared = {name: table.copy() for name, table in self.shared.items()}
        twin.registers, twin.schedule = self.registers.copy(), self.schedule.copy()
        return twin

    def special(self, name: str, type_: Type) -> Value:
        return as_value(self._formula(name), type_)

    def row_steps(self, stride: int) -> PerAxis:
        """The steps of a value that grows by `stride` from each block to the next."""
        _, height, width = self.layout.axes[:3]
        return (stride * height * width, stride * width, stride, 0, 0, 0)

    def _formula(self, name: str) -> Affine:
        geometry = self.launch.geometry
        kind, _, axis = name.partition(".")
        if kind == "origin":
            return Affine(Type.u64, self.launch.origin)
        if kind in ("gid", "global"):
            block, size, lane = (
                self._formula(f"{part}.{axis}") for part in ("block", "blockdim", "lane")
            )
            return block.times(size.base).plus(lane)
        x, y, z = geometry.block if kind in ("lane", "blockdim") else geometry.grid
        if kind in ("blockdim", "griddim"):
            return Affine(Type.u64, {"x": x, "y": y, "z": z, "": x * y * z}[axis])
        weights: Triple = {"x": (0, 0, 1), "y": (0, 1, 0), "z": (1, 0, 0), "": (x * y, x, 1)}[axis]
        base, steps = 0, (0, 0, 0, *weights)
        if kind == "block":
            base = sum(a * b for a, b in zip(weights, self._corner[::-1], strict=True))
            steps = (*weights, 0, 0, 0)
        pairs = zip(steps, self.layout.axes, strict=True)
        return Affine(Type.u64, base, tuple(step if count > 1 else 0 for step, count in pairs))

    def _started(self) -> Lanes | None:
        """The lanes that lie within the launch's extent."""
        whole, geometry = self.layout.whole, self.launch.geometry
        inside = constant(True, None)
        for axis, corner, count, size, extent in zip(
            "xyz", self._corner, self.layout.axes[2::-1], geometry.block, geometry.extent,
            strict=True,
        ):  # fmt: skip
            if (corner + count) * size > extent:
                inside = inside & (self._formula(f"global.{axis}").array(whole) < extent)
        lanes = whole.split(inside).chosen
        return lanes if self.code.optimise or not lanes else self.layout.lanes(lanes.ids)

    def read(self, operation: Operation, lanes: Lanes) -> list[Value]:
        """The values of the inputs, in the lanes in focus, which are `lanes`."""
        values: list[Value] = []
        for input_ in operation.inputs:
            if input_.key is None:
                value = self._fixed.get(input_)
                if value is None:
                    value = self._fixed[input_] = self._fixed_value(input_)
            else:
                cell = self.registers.read(input_.key)
                if input_.checked:
                    self._check(operation, len(values), lanes, cell, values)
                value = (cell.exact() if operation.sees_nan_bits else cell).data
                if input_.checked or not isinstance(cell.tags, int):
                    value = recast(as_array(value, lanes), DTYPES[input_.type])
            values.append(value)
        if self.code.optimise:
            return values
        return [lanes.spread(as_array(value, lanes)) for value in values]

    def _fixed_value(self, input_: Input) -> Value:
        """Of an input that is no register."""
        operand, type_ = input_.operand, input_.type
        if isinstance(operand, Literal):
            return constant(operand.bits, type_)
        if isinstance(operand, Special):
            assert type_
            return self.special(operand.name, type_)
        if isinstance(operand, ScalarName):
            return constant(self.launch.scalars[operand.name], type_)
        assert isinstance(operand, Named)
        return constant(self.launch.arrays[operand.name].handle, type_)

    @staticmethod
    def _check(
        operation: Operation, place: int, lanes: Lanes, cell: Cell, earlier: list[Value]
    ) -> None:
        wanted = tag_of(operation.inputs[place].type)
        if isinstance(cell.tags, int) and cell.tags == wanted:
            return
        tags = np.atleast_2d(cell.tags)
        wrong = tags != wanted
        if place and operation.instruction.opcode.name == "sel":
            wrong = wrong & (as_array(earlier[0], lanes) == (place == 1))
        try:
            refuse(lanes, wrong, "TypeMismatch", place, tags)
        except LaneFault as fault:
            if fault.values[1] == EMPTY_TAG:
                raise LaneFault("UninitializedRegister", fault.lane, place) from None
            raise

    def write(self, operation: Operation, value: Value) -> None:
        """Give the lanes in focus the instruction's result, unless it is dropped."""
        if operation.result_key is not None:
            cell = Cell(value, operation.result_tag, operation.yields_raw_nans)
            self.registers.write(operation.result_key, cell)

    def call_site(self, level: int, lanes: Lanes) -> Array:
        """Where the lanes in focus made their open call at this level; 0 is the outermost."""
        return as_array(self.registers.read(FIRST_CALL_KEY + level).data, lanes)

    def calls(self, group: Group, lane: int) -> tuple[int, ...]:
        """The positions of the open calls of one of the group's lanes."""
        alone = self.layout.lanes(np.array([lane]))
        self.registers.focus(alone)
        return tuple(self.call_site(level, alone).item() for level in range(group.depth))
