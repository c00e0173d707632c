"""Finds every access of a launch, and whether the launch may fault."""

from collections.abc import Mapping
from typing import NamedTuple

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.limits import MAX_CALL_DEPTH
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import Element, Indirect, LocalName, array_of
from atlasasm.isa.types import Type
from atlasasm.runtime.binding import ShapeBinding
from atlasasm.stream.abstract_arithmetic import exact
from atlasasm.stream.abstract_execution import Point
from atlasasm.stream.abstract_states import AbstractState, Formula
from atlasasm.stream.abstract_values import AffineForm, Facts
from atlasasm.workloads.analysis.constraints import is_exact
from atlasasm.workloads.analysis.execution import ArrayName, LaunchExecution, Location


class Access(NamedTuple):
    """Some lanes' access. Those of one instruction are together all that are in bounds."""

    pc: int
    facts: Facts
    offset: AffineForm  # in bytes
    size: int


class AccessFinder(LaunchExecution):
    """`run` raises `GiveUpError` if the kernel recurses, or takes too long."""

    def __init__(
        self, kernel: CheckedKernel, binding: ShapeBinding, scalars: Mapping[str, int]
    ) -> None:
        super().__init__(kernel, binding, scalars)
        self.accesses: dict[ArrayName, list[Access]] = {}
        self.strays: set[int] = set()  # the accesses that may go to any array
        self.faults: set[int] = set()  # the instructions that may fault
        self.forks: set[int] = set()  # the branches that may go either way
        self._waits: set[Point] = set()
        self._calls: Point = ()

    def run(self) -> None:
        state = self._whole_grid()
        for margin in self._margins(state):
            facts = state.facts.assuming_non_negative(margin)
            if facts is None:
                return
            state.facts = facts
        self._run(state)
        if len(self._waits) > 1 and any(map(self._may_part_lanes, self.forks)):
            self.faults.update(x[-1] for x in self._waits)

    def _may_part_lanes(self, fork: int) -> bool:
        """Whether lanes that part at this branch may go on to wait at different barriers."""
        code, targets, first, last = self._image.code, self._image.targets, fork, fork + 1
        while True:
            jumps = [targets[pc] for pc in range(first, last) if pc in targets]
            jumps = [x for x in jumps if code[x].opcode.name != "exit" or code[x].guard]
            if (span := (min([first, *jumps]), max([last, *jumps]))) == (first, last):
                break
            first, last = span
        return any(
            Effect.BARRIER in x.opcode.effects or x.opcode.name in ("call", "ret")
            for x in code[first:last]
        )

    def _run_basic_block(self, calls: Point, pc: int, state: AbstractState) -> None:
        self._calls = calls
        if len(calls) >= MAX_CALL_DEPTH:
            self.faults.add(pc)
        super()._run_basic_block(calls, pc, state)

    def _note_branch(
        self, point: Point, state: AbstractState, test: Formula, is_taken: bool, is_passed: bool
    ) -> None:
        super()._note_branch(point, state, test, is_taken, is_passed)
        name = self._image.code[pc := point[-1]].opcode.name
        is_fatal = name == "trap" or (name == "ret" and not self._calls)
        if (is_taken and is_fatal) or pc in self._kernel.unproven:
            self.faults.add(pc)
        if is_taken and is_passed:
            self.forks.add(pc)

    def _note_step(self, pc: int, state: AbstractState, inputs: list[AffineForm]) -> None:
        instruction = self._image.code[pc]
        if instruction.memory and instruction.is_memory_access:
            is_safe = all([self._record(pc, x) for x in self._locate(pc, state)])  # noqa: C419
        elif Effect.BARRIER in instruction.opcode.effects:
            self._waits.add((*self._calls, pc))
            is_safe = True
        else:
            is_safe = not instruction.opcode.faults or _is_safe(instruction, state.facts, inputs)
        if not is_safe or pc in self._kernel.unproven:
            self.faults.add(pc)

    def _record(self, pc: int, location: Location | None) -> bool:
        """Returns whether the access is sure not to fault."""
        if location is None:
            self.strays.add(pc)
            return False
        instruction, array = self._image.code[pc], location.array
        assert instruction.type
        size = instruction.type.size
        self.accesses.setdefault(array, []).extend(Access(pc, *x, size) for x in location.offsets)
        return location.is_in_bounds and self._is_allowed(instruction, location)

    def _is_allowed(self, access: Instruction, location: Location) -> bool:
        array, memory, size = location.array, access.memory, (access.type or Type.u8).size
        is_aligned = isinstance(memory, Element) or not access.is_atomic
        if not is_aligned and not all(_is_multiple(x.value, size) for x in location.offsets):
            return False
        if isinstance(array, LocalName):  # a pointer may outlive a function's frame
            return not isinstance(memory, Indirect) or array.name in self._image.placements[0].frame
        # The dry run may find a race on shared memory.
        return Effect.STORES not in access.opcode.effects or self._image.is_writable(array.name)


def _is_multiple(value: AffineForm, size: int) -> bool:
    return is_exact(value) and not any(x % size for x in (value.low, *value.coeffs))


def _is_safe(instruction: Instruction, facts: Facts, inputs: list[AffineForm]) -> bool:
    """For an instruction that has faults, and accesses nothing."""
    if instruction.opcode.name in ("div", "rem"):
        type_ = instruction.type or Type.u64
        low, high = (1, 1) if type_.is_float else facts.bounds(exact(facts, inputs[1], type_))
        return low > 0 or high < 0
    if instruction.opcode.name == "lea" and (memory := instruction.memory):
        return isinstance(memory, Indirect) or isinstance(array_of(memory), ArrayName)
    return False
