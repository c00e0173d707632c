"""Follows a task's lanes through its kernel, by abstract interpretation.

It finds the code that they can reach, with each call inlined, and the place of each access as an
exact function of the lane. Branches narrow the lanes, so `if i < n` proves an access in bounds.
`runtime/indexing.py` is cheaper, but follows neither branches, nor loops, nor pointers.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Condition, Effect, Role
from atlasasm.isa.operands import (
    PRESET_REGISTERS,
    Address,
    BufferName,
    ConstantName,
    Element,
    Indirect,
    Literal,
    LocalName,
    Memory,
    Named,
    Predicate,
    Register,
    ScalarName,
    SharedName,
    Special,
    array_of,
)
from atlasasm.isa.pointers import Rule, derivation
from atlasasm.isa.types import Type
from atlasasm.runtime.indexing import AffineIndex, special_operand
from atlasasm.workloads.fusion.errors import CannotFuseError
from atlasasm.workloads.fusion.lanes import Box, LaneIndex, Lanes, hull, wrapped
from atlasasm.workloads.fusion.values import (
    SEVERAL,
    UNKNOWN,
    Outcomes,
    State,
    Value,
    compared,
    computed,
)
from atlasasm.workloads.graph import Task

Point = tuple[int, ...]  # the pc of each open call, then the pc itself
END: Point = (1 << 32,)

_UNROLLED_ROUNDS = 16  # of a loop, which are followed one by one
_MOST_STEPS = 40_000
_ARRAYS = (BufferName, ConstantName, LocalName, SharedName)
_POINTER_ARITHMETIC = ("mov", "cvt", "bitcast", "add", "sub", "mad")


class Visit(NamedTuple):
    """One run of an access. Within a loop there are several."""

    offset: LaneIndex | None  # in bytes
    is_inside: bool
    registers: Mapping[int, Value]


class Access(NamedTuple):
    """An instruction that accesses a buffer, or takes its address."""

    instruction: Instruction
    buffer: str
    visits: list[Visit]

    @property
    def loads(self) -> bool:
        return Effect.LOADS in self.instruction.opcode.effects

    @property
    def stores(self) -> bool:
        return Effect.STORES in self.instruction.opcode.effects

    @property
    def size(self) -> int:
        return self.instruction.type.size if self.instruction.type else 0


@dataclass
class Flow:
    """What some lanes of a task do."""

    points: set[Point] = field(default_factory=set)
    # Where a branch leads if some lane may take it, and where if some lane may not.
    taken: dict[Point, Point] = field(default_factory=dict)
    untaken: dict[Point, Point] = field(default_factory=dict)
    accesses: dict[Point, Access] = field(default_factory=dict)
    # The results that are a function of `%global`, though their sources depend on the block.
    lane_indices: dict[Point, LaneIndex | None] = field(default_factory=dict)
    busy: Box | None = None  # the other lanes touch no memory and cannot fault
    has_long_loop: bool = False


def follow_lanes(task: Task, box: Box) -> Flow:
    return _Analysis(task).run(Lanes(task.binding.geometry, box))


class _Analysis:
    """A worklist algorithm. It takes the earliest point first, so that paths join early."""

    def __init__(self, task: Task) -> None:
        self._task, self._image, self._flow = task, task.checked.image, Flow()
        self._joins = set(self._image.targets.values())
        self._pending: dict[Point, State] = {}
        self._latches: dict[Point, State] = {}  # all that a long loop has passed to its header
        self._rounds: Counter[Point] = Counter()
        self._steps = 0

    def _refusal(self, clause: str) -> CannotFuseError:
        return CannotFuseError(f"{self._task.name} {clause}")

    def run(self, lanes: Lanes) -> Flow:
        self._pending[0,] = entry = State(lanes, {}, {})
        for index, (special, type_) in PRESET_REGISTERS.items():
            entry.registers[index] = self._read(entry, special, type_)
        while self._pending:
            point = min(self._pending)
            self._run_block(point[:-1], point[-1], self._pending.pop(point))
        return self._flow

    def _pass_on(self, point: Point, state: State) -> None:
        if point != END:
            waiting = self._pending.get(point)
            self._pending[point] = waiting.joined(state) if waiting else state

    def _run_block(self, calls: Point, pc: int, state: State) -> None:
        while True:
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise self._refusal("is too long")
            point, instruction = (*calls, pc), self._image.code[pc]
            self._flow.points.add(point)
            if instruction.is_control_flow:
                return self._branch(point, instruction, state)
            self._execute(point, instruction, state)
            pc += 1
            if pc in self._joins:
                return self._pass_on((*calls, pc), state)

    def _is_busy(self, box: Box) -> None:
        self._flow.busy = hull(self._flow.busy, box)

    def _branch(self, point: Point, branch: Instruction, state: State) -> None:
        taken, untaken = self._outcomes(branch, state)
        if untaken:
            self._flow.untaken[point] = following = (*point[:-1], point[-1] + 1)
            self._pass_on(following, state.within(untaken))
        if not taken:
            return
        name, state = branch.opcode.name, state.within(taken)
        self._flow.taken[point] = target = self._target(point, name)
        if name == "trap":
            self._is_busy(taken)
        elif name == "loop":
            counter = branch.operands[0]
            assert isinstance(counter, Register)
            value = self._read(state, counter, Type.u32)
            form = value.form and wrapped(value.form.plus(AffineIndex(-1)), Type.u32)
            state.registers[counter.index] = value._replace(form=form)
        elif name == "ret":
            self._end_frame(point, state)
        if target <= point:
            self._repeat(point, target, state)
        else:
            self._pass_on(target, state)

    def _outcomes(self, branch: Instruction, state: State) -> Outcomes:
        if branch.condition:
            return self._comparison(branch, state)
        if branch.opcode.name == "loop":
            counter = self._read(state, branch.operands[0], Type.u32)
            if counter.array:
                raise self._refusal("uses an address as a number")
            return compared(state.lanes, Condition.gt, Type.u32, counter, Value(AffineIndex(0)))
        if not branch.guard:
            return Outcomes(state.lanes.box, None)
        outcomes = state.outcomes(branch.guard.predicate)
        return outcomes.negated() if branch.guard.negated else outcomes

    def _target(self, point: Point, name: str) -> Point:
        *calls, pc = point
        if name in ("exit", "trap"):
            return END
        if name == "ret":
            if not calls:
                raise self._refusal("may return where there is no call")
            return *calls[:-1], calls[-1] + 1
        if name == "call" and pc in calls:
            raise self._refusal("is recursive")
        return *(point if name == "call" else calls), self._image.targets[pc]

    def _end_frame(self, point: Point, state: State) -> None:
        """Inlining would lose the fault of an access through a pointer that outlives its array."""
        inner, outer = (self._image.placement_at(pc) for pc in (point[-1], point[-2]))
        ended = [LocalName(name) for name in inner.frame if inner is not outer]
        for index, value in state.registers.items():
            if value.array in ended:
                state.registers[index] = Value(array=SEVERAL)

    def _repeat(self, latch: Point, header: Point, state: State) -> None:
        self._is_busy(state.lanes.box)  # the loop may never end
        self._rounds[latch] += 1
        if self._rounds[latch] > _UNROLLED_ROUNDS or self._steps > _MOST_STEPS // 8:
            self._flow.has_long_loop = True
            before = self._latches.get(latch)
            self._latches[latch] = state = before.joined(state) if before else state
            if state == before:
                return
        self._pass_on(header, state.within(state.lanes.box))

    def _read(self, state: State, operand: object, type_: Type | None) -> Value:
        match operand:
            case Register(index):
                return state.registers.get(index, UNKNOWN)
            case Named() if not isinstance(operand, ScalarName):
                raise self._refusal("uses the handle of an array")
            case _ if type_ is None or type_.is_float:
                return UNKNOWN
            case Literal(bits):
                form = AffineIndex(bits)
            case ScalarName(name) if name in self._task.fixed_bits:
                form = AffineIndex(self._task.fixed_bits[name])
            case Special(name) if name != "origin":
                geometry = state.lanes.geometry
                base, steps = special_operand(name, geometry)
                counts = zip(steps, geometry.block + geometry.grid, strict=True)
                form = AffineIndex(base, tuple(step * (count > 1) for step, count in counts))
            case _:
                return UNKNOWN
        return Value(wrapped(form, type_), type_)

    def _sources(self, instruction: Instruction, state: State) -> list[Value]:
        """The values that it reads, apart from predicates and the parts of an address."""
        if instruction.opcode.name == "mov_imm":
            return [self._read(state, instruction.operands[1], instruction.type)]
        reads = (x for x in instruction.reads() if x.role not in (Role.MEMORY, Role.PREDICATE))
        return [self._read(state, operand, type_) for operand, type_, _ in reads]

    def _comparison(self, test: Instruction, state: State) -> Outcomes:
        assert test.condition and test.type
        a, b = self._sources(test, state)
        if a.array != b.array or a.array == SEVERAL:
            raise self._refusal("uses an address as a number")
        return compared(state.lanes, test.condition, test.type, a, b)

    def _execute(self, point: Point, instruction: Instruction, state: State) -> None:
        opcode, (target, type_) = instruction.opcode, instruction.written() or (None, None)
        if opcode.effects or (opcode.faults and opcode.name != "lea"):
            self._is_busy(state.lanes.box)
        if isinstance(target, Predicate) and instruction.condition:
            state.predicates[target.index] = self._comparison(instruction, state)
            return
        sources, value = self._sources(instruction, state), UNKNOWN
        if memory := instruction.memory:
            pointer = self._access(point, instruction, memory, state)
            value = pointer if opcode.name == "lea" else UNKNOWN
        if opcode.name == "sel":
            choices = zip(sources, state.outcomes(instruction.operands[1]), strict=True)
            first, *others = [source for source, box in choices if box] or [UNKNOWN]
            value = first.joined(others[0]) if others else first
        elif any(source.array for source in sources):
            value = self._derived_pointer(instruction, state, sources)
        elif opcode.category in ("move", "arithmetic", "logic"):
            value = Value(computed(state.lanes, instruction, sources), type_)
        self._note_lane_index(point, state.lanes, UNKNOWN if value.array else value, sources)
        if isinstance(target, Predicate):
            state.predicates[target.index] = state.logic(instruction)
        elif target and (value.form or value.array):
            state.registers[target.index] = value
        elif target:
            state.registers.pop(target.index, None)

    def _note_lane_index(
        self, point: Point, lanes: Lanes, result: Value, sources: list[Value]
    ) -> None:
        index = lanes.lane_index(result.form)
        if index and all(lanes.lane_index(source.form) for source in sources):
            index = None
        if self._flow.lane_indices.setdefault(point, index) != index:
            self._flow.lane_indices[point] = None

    def _derived_pointer(
        self, instruction: Instruction, state: State, sources: list[Value]
    ) -> Value:
        """A fused kernel's arrays have other addresses, so a pointer's bits must not show."""
        rule, registers = derivation(instruction) if instruction.written() else (Rule.NONE, ())
        arrays = [self._read(state, x, None).array for x in registers]
        count = sum(bool(source.array) for source in sources)
        if rule is Rule.DIFFERENCE and arrays[0] == arrays[1] != SEVERAL:
            array = None
        elif count == 1 and any(arrays[:1] if rule is Rule.DIFFERENCE else arrays):
            array = next(filter(None, arrays))
        else:
            raise self._refusal("uses an address as a number")
        is_wide = all(x.bits == 64 for x in (instruction.type, instruction.source_type) if x)
        is_exact = is_wide and instruction.opcode.name in _POINTER_ARITHMETIC
        form = computed(state.lanes, instruction, sources) if is_exact else None
        return Value(form, instruction.type, array)

    def _access(
        self, point: Point, instruction: Instruction, memory: Memory, state: State
    ) -> Value:
        """Record it, and return a pointer to its place."""
        array, form, is_inside = array_of(memory), None, True
        start: AffineIndex | None = AffineIndex(0)
        if isinstance(memory, Indirect):
            start, _, target = self._read(state, memory.base, Type.u64)
        else:
            target = array if isinstance(array, _ARRAYS) else None
        if target is None or target == SEVERAL:
            raise self._refusal("chooses the array of an access as it runs")
        if isinstance(memory, Address):
            index = self._index(state, memory.index, Type.u64)
            form = start and index and start.plus(index.times(memory.scale))
            form = form and wrapped(form.plus(AffineIndex(memory.displacement)), Type.u64)
        elif isinstance(memory, Element) and isinstance(target, BufferName):
            form, is_inside = self._element(point[-1], memory, state)
        if isinstance(target, BufferName):
            access = Access(instruction, target.name, [])
            access = self._flow.accesses.setdefault(point, access)
            if access.buffer != target.name:
                raise self._refusal("chooses the array of an access as it runs")
            access.visits.append(self._visit(access, state, form, is_inside))
        return Value(form and wrapped(form, Type.u64), Type.u64, target)

    def _visit(
        self, access: Access, state: State, form: AffineIndex | None, is_inside: bool
    ) -> Visit:
        lanes, name = state.lanes, access.buffer
        if (offset := lanes.exact(form, Type.i64)) is None:
            return Visit(None, False, {})
        size = math.prod(self._task.binding.shapes[name]) * self._image.buffers[name].type.size
        low, high = lanes.bounds(offset)
        is_inside = is_inside and low >= 0 and high + access.size <= size
        return Visit(lanes.lane_index(offset), is_inside, {**state.registers})

    def _index(self, state: State, source: object, type_: Type) -> AffineIndex | None:
        value = self._read(state, source, type_) if source else Value(AffineIndex(0))
        if value.array:
            raise self._refusal("uses an address as a number")
        return value.form

    def _element(self, pc: int, element: Element, state: State) -> tuple[AffineIndex | None, bool]:
        """Its byte offset, and whether each index is within its own dimension."""
        name, lanes, is_inside = element.array.name, state.lanes, True
        flat: AffineIndex | None = AffineIndex(0)
        for index, length in zip(element.indices, self._task.binding.shapes[name], strict=True):
            type_ = self._task.checked.index_type(pc, index.source)
            form = lanes.exact(self._index(state, index.source, type_), type_)
            form = form and form.plus(AffineIndex(index.offset))
            low, high = lanes.bounds(form) if form else (-1, -1)
            is_inside = is_inside and low >= 0 and high < length
            flat = flat and form and flat.times(length).plus(form)
        return flat and flat.times(self._image.buffers[name].type.size), is_inside
