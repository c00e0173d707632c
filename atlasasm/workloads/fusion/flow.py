"""The code that a task's lanes can reach, with each call inlined, and the bytes of each lane.

It records what fusion needs from the abstract interpreter of `workloads/analysis/`.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import PRESET_REGISTERS, BufferName, Register, array_of
from atlasasm.isa.types import Type
from atlasasm.runtime.binding import ShapeBinding
from atlasasm.runtime.launch import Triple
from atlasasm.stream.abstract_arithmetic import exact
from atlasasm.stream.abstract_execution import Point
from atlasasm.stream.abstract_states import AbstractState, Formula
from atlasasm.stream.abstract_values import LANE, AffineForm, Facts
from atlasasm.workloads.analysis.constraints import coefficient, form_of, is_exact
from atlasasm.workloads.analysis.execution import LaunchExecution

END: Point = (1 << 32,)
_MOST_SHORT_ROUNDS = 16

Steps = tuple[int, ...]  # of an integer, along each axis of `%global`


class LaneIndex(NamedTuple):
    """`base + steps · %global`, which is the same for any shape of block."""

    base: int
    steps: Steps


class LocalOffset(NamedTuple):
    """`displacement`, plus `scale` times the register that counts a loop, if there is one."""

    displacement: int
    counter: tuple[int, Type] | None = None
    scale: int = 0


@dataclass
class Access:
    """An instruction that accesses a buffer, or takes its address.

    Its byte offset is `steps · %global` plus a rest. That is exactly `rest`, if there is one.
    """

    instruction: Instruction
    buffer: str
    is_inside: bool = True  # in every lane
    steps: Steps = (0, 0, 0)
    window: range = range(0)  # the bytes that it touches in bounds, from `steps · %global`
    rest: LocalOffset | None = None

    def has(self, effect: Effect) -> bool:
        return bool(effect & self.instruction.opcode.effects)


@dataclass
class Flow:
    code: dict[Point, Instruction] = field(default_factory=dict)  # in order
    # Where a branch leads if some lane may take it, and where if some lane may not.
    taken: dict[Point, Point] = field(default_factory=dict)
    untaken: dict[Point, Point] = field(default_factory=dict)
    accesses: dict[Point, Access] = field(default_factory=dict)
    # The sums that are a function of `%global`, though their terms are not.
    lane_indices: dict[Point, LaneIndex | None] = field(default_factory=dict)
    busy: Triple = (1, 1, 1)  # the lanes beyond this extent touch no memory and cannot fault
    has_long_loop: bool = False


class _Visit(NamedTuple):
    facts: Facts
    offset: AffineForm
    state: AbstractState


@functools.lru_cache(maxsize=256)
def follow_lanes(
    kernel: CheckedKernel, binding: ShapeBinding, scalars: tuple[tuple[str, int], ...], end: Triple
) -> Flow:
    """For the lanes within the extent `end`. Each access must have one array, which is named.

    It raises `GiveUpError` if the kernel recurses, or takes too long.
    """
    within = replace(binding, geometry=binding.geometry._replace(extent=end))
    return _FlowFinder(kernel, within, dict(scalars)).find()


class _FlowFinder(LaunchExecution):
    def __init__(
        self, kernel: CheckedKernel, binding: ShapeBinding, scalars: Mapping[str, int]
    ) -> None:
        super().__init__(kernel, binding, scalars)
        self._flow, self._entry = Flow(), self._started_lanes()
        self._globals = [self._entry.values[f"global.{axis}"] for axis in "xyz"]
        self._visits: dict[Point, list[_Visit]] = defaultdict(list)

    def find(self) -> Flow:
        flow = self._flow
        self._run(self._entry)
        flow.code = dict(sorted(flow.code.items()))
        for name in self._image.buffers:
            self._describe([x for x in self._visits if flow.accesses[x].buffer == name])
        return flow

    def _note_effect(self, facts: Facts) -> None:
        ends = zip(self._flow.busy, self._globals, self._binding.geometry.extent, strict=True)
        x, y, z = (max(busy, min(facts.bounds(at)[1] + 1, end)) for busy, at, end in ends)
        self._flow.busy = x, y, z

    def _branch(self, calls: Point, pc: int, branch: Instruction, state: AbstractState) -> None:
        self._flow.code[*calls, pc] = branch
        if branch.opcode.name == "call":
            self._flow.taken[*calls, pc] = *calls, pc, self._image.targets[pc]
        super()._branch(calls, pc, branch, state)

    def _note_branch(
        self, point: Point, state: AbstractState, test: Formula, is_taken: bool, is_passed: bool
    ) -> None:
        super()._note_branch(point, state, test, is_taken, is_passed)
        flow, (*calls, pc) = self._flow, point
        name, target = self._image.code[pc].opcode.name, self._image.targets.get(pc)
        if is_passed:
            flow.untaken[point] = *calls, pc + 1
        if not is_taken:
            return
        if name == "ret" and calls:
            flow.taken[point] = *calls[:-1], calls[-1] + 1
        else:
            flow.taken[point] = END if target is None else (*calls, target)
        if name == "trap" or flow.taken[point] <= point:  # a loop may never end
            self._note_effect(state.facts)
        for counter in (x for x, head in self.counters.items() if head == flow.taken[point]):
            rounds = state.facts.bounds(form_of(counter))[1] if flow.taken[point] <= point else 0
            flow.has_long_loop |= rounds > _MOST_SHORT_ROUNDS

    def _note_step(self, pc: int, state: AbstractState, inputs: list[AffineForm]) -> None:
        flow, point = self._flow, (*self._calls, pc)
        flow.code[point] = instruction = self._image.code[pc]
        opcode, memory = instruction.opcode, instruction.memory
        if opcode.effects or (opcode.faults and opcode.name != "lea"):
            self._note_effect(state.facts)
        if opcode.name == "lea" and memory and isinstance(array := array_of(memory), BufferName):
            flow.accesses[point] = Access(instruction, array.name)
        elif instruction.is_memory_access:
            (place,) = self._locate(pc, state)
            if place and isinstance(place.array, BufferName):
                access = flow.accesses.setdefault(point, Access(instruction, place.array.name))
                access.is_inside &= place.is_in_bounds
                self._visits[point] += (_Visit(*x, state.copy()) for x in place.offsets)

    def _result(
        self, pc: int, type_: Type, state: AbstractState, inputs: list[AffineForm]
    ) -> AffineForm:
        result, indices = super()._result(pc, type_, state, inputs), self._flow.lane_indices
        if self._image.code[pc].opcode.name in ("add", "sub", "mad"):
            index = None if all(map(self._lane_index, inputs)) else self._lane_index(result)
            if indices.setdefault(point := (*self._calls, pc), index) != index:
                indices[point] = None
        return result

    def _steps_of(self, value: AffineForm) -> Steps:
        """Those that it has if it is a function of `%global`."""
        axes = enumerate(zip(self._binding.geometry.block, self._blocks, strict=True))
        return tuple(int(coefficient(value, LANE + n if size > 1 else x)) for n, (size, x) in axes)

    def _rest(self, value: AffineForm, steps: Steps) -> AffineForm:
        for coordinate, step in zip(self._globals, steps, strict=True):
            value = value.minus(coordinate.times(step))
        return value

    def _lane_index(self, value: AffineForm) -> LaneIndex | None:
        base = self._rest(value, steps := self._steps_of(value)).constant
        return LaneIndex(base, steps) if base is not None and is_exact(value) else None

    def _describe(self, points: Sequence[Point]) -> None:
        """The accesses to one buffer get the steps that leave each lane the fewest bytes."""
        visits = [visit for point in points for visit in self._visits[point]]

        def ends(some: Sequence[_Visit], steps: Steps) -> tuple[int, int]:
            bounds = [x.facts.bounds(self._rest(x.offset, steps)) for x in some]
            return min(low for low, _ in bounds), max(high for _, high in bounds)

        def spread(steps: Steps) -> int:
            low, high = ends(visits, steps)
            return high - low

        candidates = sorted({self._steps_of(x.offset) for x in visits}, reverse=True)
        steps = min(candidates, key=spread, default=())
        for point in (x for x in points if self._visits[x]):
            access, (low, high) = self._flow.accesses[point], ends(self._visits[point], steps)
            assert access.instruction.type
            access.steps, access.window = steps, range(low, high + access.instruction.type.size)
            access.rest = LocalOffset(low) if low == high else self._counted(point, steps)

    def _counted(self, point: Point, steps: Steps) -> LocalOffset | None:
        """An offset as a function of one register. The first two rounds suggest which."""
        visits = self._visits[point]
        rests = [self._rest(visit.offset, steps) for visit in visits]
        for index, type_ in self._counters_at(point[-1]).items() if visits[1:] else ():
            counts = [exact(x.facts, x.state.value(index), type_) for x in visits]
            (a, start), (b, end) = (
                (x.facts.bounds(count)[0], x.facts.bounds(rest)[0])
                for x, count, rest in zip(visits[:2], counts, rests, strict=False)
            )
            scale = (end - start) // (b - a) if a != b else 0
            errors = (
                x.facts.bounds(rest.minus(count.times(scale)).shifted(scale * a - start))
                for x, count, rest in zip(visits, counts, rests, strict=True)
            )
            if scale and all(error == (0, 0) for error in errors):
                return LocalOffset(start - scale * a, (index, type_), scale)
        return None

    def _counters_at(self, pc: int) -> dict[int, Type]:
        """The registers that surely hold an integer of one type. Calls blur which are live."""
        types, code = defaultdict(set), self._image.code
        for target, type_ in filter(None, (x.written() for x in code)):
            if isinstance(target, Register) and type_ and target.index in self._code.live[pc]:
                types[target.index].add(type_)
        if any(x.opcode.name == "call" for x in code):
            return {}
        only = {index: x.pop() for index, x in sorted(types.items()) if len(x) == 1}
        return {n: x for n, x in only.items() if not x.is_float and n not in PRESET_REGISTERS}
