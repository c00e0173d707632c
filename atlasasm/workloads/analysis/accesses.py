"""Finds every access of a launch, and whether the launch may fault."""

import functools
import operator
from collections.abc import Mapping

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.limits import FULL_WARP, MAX_CALL_DEPTH
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import Element, Indirect, LocalName, SharedName, array_of
from atlasasm.isa.types import Type
from atlasasm.runtime.binding import ShapeBinding
from atlasasm.stream.abstract_arithmetic import exact
from atlasasm.stream.abstract_execution import ZERO, GiveUpError, Point
from atlasasm.stream.abstract_states import AbstractState, Connective, Formula, Name, Opaque
from atlasasm.stream.abstract_values import AffineForm, Facts
from atlasasm.workloads.analysis.constraints import is_exact, variables_of
from atlasasm.workloads.analysis.execution import ArrayName, LaunchExecution, Location
from atlasasm.workloads.analysis.synchronisation import (
    Access,
    divergent_regions,
    is_barrier,
    may_deadlock,
    may_race,
    waits_while_apart,
)

# A state has a value whose name starts with this for each barrier that may have been its last.
_PASSED = "passed "


class AccessFinder(LaunchExecution):
    """`run` raises `GiveUpError` if the kernel recurses, or takes too long."""

    def __init__(
        self, kernel: CheckedKernel, binding: ShapeBinding, scalars: Mapping[str, int]
    ) -> None:
        super().__init__(kernel, binding, scalars)
        self.accesses: dict[ArrayName, list[Access]] = {}
        self.strays: set[int] = set()  # the accesses that may go to any array
        self.faults: set[int] = set()  # the instructions that may fault
        self._forks: dict[int, int] = {}  # for `divergent_regions`
        self._waits: set[Point] = set()

    def run(self) -> None:
        state = self._started_lanes()
        state.values[_PASSED] = ZERO
        self._run(state)

    def may_fault(self) -> bool:
        """Ask this last, as it may use up the limit on work."""
        if self.faults:
            return True
        image, (_, block, _) = self._image, self._binding.geometry
        regions = divergent_regions(image, self._forks, self.counters, self.variables)
        apart = waits_while_apart(self._kernel, regions, self._waits)
        if any(may_deadlock(image, waits) for waits in apart):
            return True
        shared = [x for array, x in self.accesses.items() if isinstance(array, SharedName)]
        if shared and any(is_barrier(image, x[-1]) for waits in apart for x in waits):
            return True
        blocks = sum(1 << variable for variable in self._blocks)
        try:
            return any(may_race(image, accesses, block, blocks) for accesses in shared)
        except GiveUpError:
            return True

    def _run_basic_block(self, calls: Point, pc: int, state: AbstractState) -> None:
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
            self._forks[pc] = self._forks.get(pc, 0) | _deciding(state, test)

    def _note_step(self, pc: int, state: AbstractState, inputs: list[AffineForm]) -> None:
        instruction = self._image.code[pc]
        if instruction.memory and instruction.is_memory_access:
            is_safe = all([self._record(pc, x, state) for x in self._locate(pc, state)])  # noqa: C419
        elif Effect.BARRIER in instruction.opcode.effects:
            self._waits.add((*self._calls, pc))
            state.values = {n: x for n, x in state.values.items() if not _is_passed(n)}
            stages = [loop.stage for loop in self._loops.values()]
            state.values[f"{_PASSED}{self._calls} {pc} {stages}"] = ZERO
            is_safe = True
        elif Effect.WARP in instruction.opcode.effects and instruction.opcode.faults:
            self._waits.add((*self._calls, pc))
            is_safe = exact(state.facts, inputs[-1], Type.u32).constant == FULL_WARP
        else:
            is_safe = not instruction.opcode.faults or _is_safe(instruction, state.facts, inputs)
        if not is_safe or pc in self._kernel.unproven:
            self.faults.add(pc)

    def _record(self, pc: int, location: Location | None, state: AbstractState) -> bool:
        """Returns whether the access is sure not to fault."""
        if location is None:
            self.strays.add(pc)
            return False
        instruction, array = self._image.code[pc], location.array
        assert instruction.type
        size = instruction.type.size
        barriers = frozenset(str(name) for name in state.values if _is_passed(name))
        found = (Access(pc, *case, size, barriers) for case in location.offsets)
        self.accesses.setdefault(array, []).extend(found)
        return location.is_in_bounds and self._is_allowed(instruction, location)

    def _is_allowed(self, access: Instruction, location: Location) -> bool:
        array, memory, size = location.array, access.memory, (access.type or Type.u8).size
        is_aligned = isinstance(memory, Element) or not access.is_atomic
        if not is_aligned and not all(_is_multiple(x.value, size) for x in location.offsets):
            return False
        if isinstance(array, LocalName):  # a pointer may outlive a function's frame
            return not isinstance(memory, Indirect) or array.name in self._image.placements[0].frame
        is_writable = isinstance(array, SharedName) or self._image.is_writable(array.name)
        return is_writable or Effect.STORES not in access.opcode.effects


def _is_passed(name: Name) -> bool:
    return isinstance(name, str) and name.startswith(_PASSED)


def _deciding(state: AbstractState, test: Formula) -> int:
    """The variables on which the test depends, or -1 if it is no known function of them."""
    if isinstance(test, Connective):
        return functools.reduce(operator.or_, (_deciding(state, x) for x in test.parts), 0)
    if isinstance(test, Opaque):
        return -1
    a, b = state.value(test.left), state.value(test.right)
    return variables_of(a) | variables_of(b) if is_exact(a) and is_exact(b) else -1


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
