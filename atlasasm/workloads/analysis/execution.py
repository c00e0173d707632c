"""The abstract interpreter for a launch whose geometry, shapes and scalars are known."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.operands import (
    LAUNCH_SHARED,
    Address,
    BufferName,
    ConstantName,
    Element,
    Indirect,
    LocalName,
    Memory,
    ScratchName,
    SharedName,
    array_of,
)
from atlasasm.isa.pointers import buffer_base, local_bases, shared_bases
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import Shape
from atlasasm.runtime.binding import ShapeBinding
from atlasasm.runtime.launch import Geometry
from atlasasm.stream.abstract_arithmetic import exact
from atlasasm.stream.abstract_execution import (
    ZERO,
    AbstractExecution,
    GiveUpError,
    Point,
    starting_values,
)
from atlasasm.stream.abstract_states import AbstractState, Formula, inequalities
from atlasasm.stream.abstract_values import BLOCK, LANE, AffineForm, Case, Facts
from atlasasm.workloads.analysis.code import code_shape
from atlasasm.workloads.analysis.constraints import Constraint, LinearFacts, Variables, form_of
from atlasasm.workloads.analysis.loops import Loop, facts_of
from atlasasm.workloads.analysis.naming import exact_result

ArrayName = BufferName | ConstantName | ScratchName
_BACK = -1  # ends the point at which the jumps back to a loop's head are joined


class Location(NamedTuple):
    """Where an access goes, in those of its lanes for which it is in bounds."""

    array: ArrayName
    offsets: list[Case]  # in bytes
    is_in_bounds: bool  # in every lane


def slab_axis(geometry: Geometry) -> int:
    return max((axis for axis in range(3) if geometry.grid[axis] > 1), default=0)


class LaunchExecution(AbstractExecution):
    """`BLOCK` is the block's coordinate along the slab axis."""

    def __init__(
        self, kernel: CheckedKernel, binding: ShapeBinding, scalars: Mapping[str, int]
    ) -> None:
        super().__init__(kernel, scalars)
        self._binding, self._code, self.variables = binding, code_shape(kernel), Variables()
        axis = slab_axis(binding.geometry)
        self._blocks = [BLOCK if x == axis else self.variables.named(x) for x in range(3)]
        grid, block, _ = binding.geometry
        # The number of values of each variable that is a coordinate.
        self.counts = dict((*enumerate(block, LANE), *zip(self._blocks, grid, strict=True)))
        self._bases: dict[ArrayName, int] = {
            (BufferName if name in self._image.buffers else ConstantName)(name): buffer_base(handle)
            for name, handle in self._handles.items()
        }
        self._bases |= {SharedName(name): x for name, x in shared_bases(self._image).items()}
        self._bases |= {LocalName(name): x for name, x in local_bases(self._image).items()}
        self._loops: dict[Point, Loop] = {}
        self._guesses: dict[Point, list[Constraint]] = {}  # that may hold at the heads of loops
        self.counters: dict[int, Point] = {}  # the variables that count rounds, and their loops
        self.may_loop_forever = False
        self._calls: Point = ()  # those that are open in the current basic block

    def _whole_grid(self) -> AbstractState:
        """The state at the start, with the lanes that are past the launch's extent."""
        grid, block, _ = self._binding.geometry
        facts = LinearFacts(self.variables)
        for variable, count in self.counts.items():
            facts = facts.adding((((variable, 1),), count - 1), (((variable, -1),), 0))
        indices = [form_of(x) if n > 1 else ZERO for x, n in zip(self._blocks, grid, strict=True)]
        values = starting_values(facts, block, indices, [*map(AffineForm.of, grid)])
        return AbstractState(facts, values, {})

    def _margins(self, state: AbstractState) -> list[AffineForm]:
        """A lane starts if none of these is negative."""
        ends = zip("xyz", self._binding.geometry.extent, strict=True)
        return [AffineForm.of(end - 1).minus(state.values[f"global.{x}"]) for x, end in ends]

    def _started_lanes(self) -> AbstractState:
        """The state at the start of a launch that is not empty."""
        state = self._whole_grid()
        for margin in self._margins(state):
            state.facts = state.facts.assuming_non_negative(margin) or state.facts
        return state

    def _run_basic_block(self, calls: Point, pc: int, state: AbstractState) -> None:
        self._calls = calls
        super()._run_basic_block(calls, pc, state)

    def _row_shape(self, buffer: Buffer) -> Shape:
        return self._binding.shapes[buffer.name][1:]

    def _destination(self, calls: Point, pc: int, target: int) -> Point:
        # This sorts after the whole loop, so that all the lanes go round together.
        return (*calls, self._code.loop_ends[target], _BACK) if target <= pc else (*calls, target)

    def _propagate(self, point: Point, state: AbstractState | None) -> None:
        if state:
            pc = self._image.targets[point[-2]] if point[-1] == _BACK else point[-1]
            super()._propagate(point, _pruned(state, self._code.live[pc]))

    def _visit(self, point: Point, state: AbstractState) -> None:
        if point[-1] == _BACK:
            point = *point[:-2], self._image.targets[point[-2]]
            loop = self._loops.get(point) or self._new_loop(point)
            repeated = loop.repeat(state)
            self.may_loop_forever |= not loop.is_bounded
            if repeated is None:
                return
            state = repeated
        elif point[-1] in self._code.loop_ends:
            state = self._new_loop(point).enter(state)
        super()._visit(point, state)

    def _new_loop(self, head: Point) -> Loop:
        rounds = self.variables.named(("rounds", head))
        self.counters[rounds] = head
        self._loops[head] = loop = Loop(rounds, [*self._guesses.get(head, ())])
        return loop

    def _branch(self, calls: Point, pc: int, branch: Instruction, state: AbstractState) -> None:
        if branch.opcode.name == "call" and self._image.targets[pc] in map(
            self._image.targets.get, calls
        ):
            raise GiveUpError
        super()._branch(calls, pc, branch, state)

    def _note_branch(
        self, point: Point, state: AbstractState, test: Formula, is_taken: bool, is_passed: bool
    ) -> None:
        pc, target = point[-1], self._image.targets.get(point[-1], -1)
        for (*calls, head), loop in self._loops.items():
            end = self._code.loop_ends[head]
            if head <= pc <= end and not head < target <= end and (*calls, pc) == point:
                loop.note_exit(pc, state, test)

    def _inputs(self, state: AbstractState, instruction: Instruction) -> list[AffineForm]:
        """A sum with an inexact form keeps the bounds of its parts, so each is given its own."""
        inputs = super()._inputs(state, instruction)
        is_mixed = any(x.low != x.high for x in inputs)
        for number, value in enumerate(inputs):
            if any(value.coeffs):
                low, high = state.facts.bounds(value)
                if low == high:
                    inputs[number] = AffineForm.of(low)
                elif is_mixed:
                    inputs[number] = value._replace(minimum=low, maximum=high)
        return inputs

    def _result(
        self, pc: int, type_: Type, state: AbstractState, inputs: list[AffineForm]
    ) -> AffineForm:
        if type_.is_float:
            return _ANY_BITS
        if named := exact_result(self._image.code[pc].opcode.name, facts_of(state), type_, inputs):
            state.facts = named.facts
            return named.value
        return super()._result(pc, type_, state, inputs)

    def _pointer(self, pc: int, memory: Memory, state: AbstractState) -> AffineForm | None:
        array = array_of(memory)
        if isinstance(memory, Indirect) or not isinstance(array, ScratchName):
            return super()._pointer(pc, memory, state)
        if isinstance(memory, Address):
            return self._byte_offset(memory, state).shifted(self._bases[array])
        return None

    def _byte_offset(self, address: Address, state: AbstractState) -> AffineForm:
        offset = super()._byte_offset(address, state)
        low, high = state.facts.bounds(offset)
        return offset._replace(minimum=low, maximum=high) if any(offset.coeffs) else offset

    def _locate(self, pc: int, state: AbstractState) -> Iterator[Location | None]:
        """For each array that an access may reach. None stands for one that the run decides."""
        instruction, facts = self._image.code[pc], state.facts
        memory = instruction.memory
        assert memory and instruction.type
        if isinstance(memory, Element):
            yield self._locate_element(pc, memory, state)
            return
        if not isinstance(memory, Address):
            yield None
            return
        pointer = self._pointer(pc, memory, state) if isinstance(memory, Indirect) else None
        for target in self._code.pointer_targets.get(pc, [memory.base]):
            array = self._array_named(target, state)
            if array is None:
                yield None
                continue
            offset = pointer.shifted(-self._bases[array]) if pointer else None
            cases = facts.cases(offset or self._byte_offset(memory, state), Type.i64)
            size, shape = self._layout(array)
            last = size * math.prod(shape) - instruction.type.size
            yield Location(array, *_within(cases, last))

    def _array_named(self, base: object, state: AbstractState) -> ArrayName | None:
        if isinstance(base, ArrayName):
            return base
        handle = exact(state.facts, self._value(state, base, Type.u64), Type.u64).constant
        arrays = (x for x, at in self._bases.items() if handle and at == buffer_base(handle))
        return next(arrays, None)

    def _locate_element(self, pc: int, element: Element, state: AbstractState) -> Location:
        (size, shape), is_in_bounds = self._layout(element.array), True
        places = [Case(state.facts, ZERO)]
        for length, index in zip(shape, element.indices, strict=True):
            value = self._value(state, index.source, None) if index.source else ZERO
            type_, outer, places = self._kernel.index_type(pc, index.source), places, []
            for facts, row in outer:
                cases = [Case(x, at.shifted(index.offset)) for x, at in facts.cases(value, type_)]
                cases, fits = _within(cases, length - 1)
                places += (Case(x, row.times(length).plus(at)) for x, at in cases)
                is_in_bounds &= fits
        return Location(element.array, [Case(x, at.times(size)) for x, at in places], is_in_bounds)

    def _layout(self, array: ArrayName) -> tuple[int, Sequence[int]]:
        """The size of its elements, and its shape."""
        image, name = self._image, array.name
        if array == LAUNCH_SHARED:
            return 1, (self._binding.shared_bytes,)
        if isinstance(array, BufferName):
            return image.buffers[name].type.size, self._binding.shapes[name]
        scratch = image.shared if isinstance(array, SharedName) else image.local
        declared = image.static(name) if isinstance(array, ConstantName) else scratch[name]
        assert declared
        return declared.type.size, declared.shape


_ANY_BITS = AffineForm.unknown(Type.u64)


def _within(cases: list[Case], last: int) -> tuple[list[Case], bool]:
    """The cases for the lanes whose value is from 0 to `last`, and whether that is all of them."""
    found, is_all, end = [], True, AffineForm.of(last)
    for facts, value in cases:
        low, high = facts.bounds(value)
        if low >= 0 and high <= last:
            found.append(Case(facts, value._replace(minimum=low, maximum=high)))
            continue
        is_all = False
        where: Facts | None = facts.assuming_non_negative(value)
        if where := where and where.assuming_non_negative(end.minus(value)):
            value = where.at_most(where.at_least(value, ZERO), end)
            found.append(Case(where, value._replace(minimum=max(low, 0), maximum=min(high, last))))
    return found, is_all


def _pruned(state: AbstractState, live: frozenset[int]) -> AbstractState:
    """Without what no instruction reads again, which would only slow joins and loops down."""
    predicates = {n: x for n, x in state.predicates.items() if ~n in live}
    tests = (test for formula in predicates.values() for test in inequalities(formula))
    kept = live.union(x for test in tests for x in (test.left, test.right) if isinstance(x, int))
    values = {n: x for n, x in state.values.items() if isinstance(n, str) or n in kept}
    return AbstractState(state.facts, values, predicates)
