"""Concolic execution: while the representatives run, it follows every other block symbolically.

If it raises nothing, each block that meets the constraints takes its representative's steps with
the same lanes. It accesses the same shared and local memory, and buffers at a known distance.
`SharedTables` and `Footprints` judge the accesses whose addresses depend on data.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from atlasasm.engines.vector.decode import PROVENANCE_KEY, DecodedOperand
from atlasasm.engines.vector.events import StepEvent, Transfer
from atlasasm.engines.vector.values import Array
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import PRESET_REGISTERS, Indirect, Special
from atlasasm.isa.types import Type
from atlasasm.runtime.indexing import special_operand
from atlasasm.runtime.launch import Geometry
from atlasasm.tools.observe.check.ordering import WRITE, access_kind
from atlasasm.tools.observe.observation import LaunchObserver
from atlasasm.tools.observe.proof import strides
from atlasasm.tools.observe.proof.classes import Constraints, LaneIds, NoProofError
from atlasasm.tools.observe.proof.code import CodeFacts
from atlasasm.tools.observe.proof.footprints import Footprints
from atlasasm.tools.observe.proof.strides import ANY, SAME, UNKNOWN, Choice, Difference, Inputs
from atlasasm.tools.observe.proof.tables import SharedTables

_NO_ROOM = np.zeros(1, np.uint64)


class SymbolicBlocks(LaunchObserver):
    def __init__(
        self,
        facts: CodeFacts,
        geometry: Geometry,
        lanes: int,
        footprints: Footprints,
        tables: SharedTables,
    ) -> None:
        self._facts, self._geometry, self._lanes = facts, geometry, lanes
        self._footprints, self._tables = footprints, tables
        self.constraints = Constraints(lanes)
        self.detours: dict[int, frozenset[int]] = {}  # by each pc in one: what it may write
        # If lanes disagree, a register has a table that holds the number of each one's difference.
        self.registers: dict[int, Difference | Array] = {
            key: self._special(special, type_) for key, (special, type_) in PRESET_REGISTERS.items()
        }
        self._numbers: dict[Difference, int] = {}
        self._numbered: list[Difference] = []

    def after_step(self, step: StepEvent) -> None:
        operation, pc, facts = step.operation, step.group.pc, self._facts
        is_followed = operation.result_key in facts.followed
        if pc in self.detours:
            if is_followed or pc in facts.deciding:
                self._take_detour(step)
        elif transfer := step.transfer:
            for inputs in self._inputs(step, operation.address_inputs):
                self._access(inputs, transfer)
        elif is_followed or pc in facts.deciding:
            parts = [*self._inputs(step, len(operation.inputs))]
            if operation.instruction.is_control_flow:
                self._branch(step, parts)
            else:
                self._compute(step, parts)

    def _branch(self, step: StepEvent, parts: Sequence[Inputs]) -> None:
        if all(_are_same(x.differences) or strides.result_of(x) == SAME for x in parts):
            return
        if (detour := self._facts.detour(step.group.pc)) is None:
            raise NoProofError("a branch depends on data, or is not affine in the block's position")
        for pc in detour.pcs:
            self.detours[pc] = self.detours.get(pc, frozenset()) | detour.written
        self._take_detour(step)

    def _take_detour(self, step: StepEvent) -> None:
        is_branch, key = step.operation.instruction.is_control_flow, step.operation.result_key
        for each in self.detours[step.group.pc] if is_branch else (key,):
            if each is not None and each in self._facts.followed:
                self._write(each, step.group.lanes.ids, ANY, is_all=False)

    def _compute(self, step: StepEvent, parts: Sequence[Inputs]) -> None:
        operation, meeting = step.operation, step.meeting
        deciding = self._facts.deciding.get(step.group.pc, ())
        if any(x.differences[number] != SAME for x in parts for number in deciding):
            raise NoProofError("blocks differ in a divisor, or in the lanes of a warp operation")
        if operation.result_key not in self._facts.followed:
            return
        if operation.instruction.opcode.effects & (Effect.WARP | Effect.BARRIER):
            # Other lanes give the result, and may be at another instruction.
            is_known = not meeting or meeting.lanes.count == step.group.lanes.count
            is_known &= operation.instruction.opcode.name != "activemask"
            is_known &= all(_are_same(x.differences) for x in parts)
            for inputs in parts:
                self._set_result(inputs, SAME if is_known else UNKNOWN)
            return
        for x in parts:
            self._set_result(x, SAME if _are_same(x.differences) else strides.result_of(x))

    def _access(self, inputs: Inputs, transfer: Transfer) -> None:
        step, is_global = inputs.step, transfer.area.kind == "buffer"
        difference = SAME if _are_same(inputs.differences) else strides.address(inputs)
        pc, instruction = step.group.pc, step.operation.instruction
        if difference != SAME:
            if strides.alignment(difference) < self._facts.widths.get(pc, transfer.type.size):
                raise NoProofError("an access may be misaligned in some blocks")
            if isinstance(difference, int) and (difference == ANY or not _names_its_array(step)):
                raise NoProofError("data may decide which array is accessed")
        is_followed = step.operation.result_key in self._facts.followed
        is_constant = is_followed and is_global and difference == SAME and not transfer.stores
        is_volatile = instruction.is_atomic and instruction.category == "memory"
        if is_global:
            self._footprints.add(inputs, transfer, difference, is_constant=is_constant)
        elif not isinstance(difference, int):
            inputs.keep(difference, _NO_ROOM, _NO_ROOM)
        elif transfer.area.kind == "local" or is_volatile or access_kind(instruction) == WRITE:
            raise NoProofError("an address depends on data, or is not affine")
        else:
            self._tables.pcs.add(pc)
        if is_followed:
            self._set_result(inputs, SAME if is_constant else UNKNOWN)

    def _inputs(self, step: StepEvent, count: int) -> Iterator[Inputs]:
        """The first inputs, for each set of the step's lanes that agree in their differences."""
        held = [self._read(x, step) for x in step.operation.inputs[:count]]
        tables = [x for x in held if isinstance(x, np.ndarray)]
        pending = np.arange(step.group.lanes.count) if tables else None
        while pending is None or len(pending):
            first, indices = 0 if pending is None else pending[0], None
            if pending is not None:
                agrees = np.logical_and.reduce([x[pending] == x[first] for x in tables])
                indices, pending = pending[agrees], pending[~agrees]
            differences = [
                self._numbered[x[first]] if isinstance(x, np.ndarray) else x for x in held
            ]
            yield Inputs(step, differences, self.constraints, indices)
            if pending is None:
                return

    def _read(self, input_: DecodedOperand, step: StepEvent) -> Difference | Array:
        if input_.key is None:
            operand = input_.operand
            return self._special(operand, input_.type) if isinstance(operand, Special) else SAME
        if input_.key not in self._facts.followed:
            return UNKNOWN
        held = self.registers.get(input_.key, SAME)
        if not isinstance(held, np.ndarray):
            return held
        numbers = held[step.group.lanes.ids]
        return self._numbered[numbers[0]] if numbers.min() == numbers.max() else numbers

    def _special(self, special: Special, type_: Type | None) -> Difference:
        return _special_strides(special.name, type_ or Type.u64, self._geometry)

    def _set_result(self, inputs: Inputs, result: Difference | Choice) -> None:
        key, step = inputs.step.operation.result_key, inputs.step
        assert key is not None
        if isinstance(result, Choice):
            ids = inputs.part(step.group.lanes.ids)
            self._write(key, ids[result.mask], result.chosen, is_all=False)
            self._write(key, ids[~result.mask], result.other, is_all=False)
        else:
            is_all = inputs.is_whole_step and step.batch.scheduler.is_alone
            self._write(key, inputs.ids, result, is_all=is_all)

    def _write(self, key: int, ids: LaneIds, difference: Difference, *, is_all: bool) -> None:
        # To read a register that is still empty is a fault, so any difference will do for that.
        held = self.registers.setdefault(key, difference)
        if is_all:
            self.registers[key] = difference
        elif isinstance(held, np.ndarray):
            held[ids] = self._number(difference)
        elif held != difference:
            self.registers[key] = table = np.full(self._lanes, self._number(held), np.int32)
            table[ids] = self._number(difference)

    def _number(self, difference: Difference) -> int:
        if difference not in self._numbers:
            self._numbers[difference] = len(self._numbered)
            self._numbered.append(difference)
        return self._numbers[difference]


@functools.lru_cache(maxsize=256)
def _special_strides(name: str, type_: Type, geometry: Geometry) -> Difference:
    if name == "origin":
        return SAME
    steps = zip(special_operand(name, geometry).steps[3:], geometry.grid, strict=True)
    return strides.wrapped([step * (side > 1) for step, side in steps], type_)


def _are_same(differences: Sequence[Difference]) -> bool:
    return differences.count(SAME) == len(differences)


def _names_its_array(step: StepEvent) -> bool:
    """A pointer with no provenance belongs to the nearest array, which data may change."""
    if not isinstance(step.operation.memory, Indirect):
        return True
    key, batch = step.operation.inputs[0].key, step.batch
    if key is None or key not in batch.code.tracked or key == step.operation.result_key:
        return False
    return bool(batch.hidden(PROVENANCE_KEY + key, step.group.lanes).all())
