"""Finds where a kernel's lanes load and store, relative to their block, by abstract interpretation.

The result holds for every block of every launch whose streamed size is at most `max_size`.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, cast

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.classes import BOUNDARY_HANDLE
from atlasasm.isa.expressions import Exact, evaluate
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Effect
from atlasasm.isa.operands import (
    Address,
    BufferName,
    ConstantName,
    Element,
    Indirect,
    Literal,
    Predicate,
    Register,
    ScratchName,
    array_of,
)
from atlasasm.isa.pointers import buffer_base
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import Type
from atlasasm.runtime.pointer_targets import Target, Unknown, pointer_targets
from atlasasm.stream.abstract_arithmetic import exact
from atlasasm.stream.abstract_execution import (
    ZERO,
    AbstractExecution,
    GiveUpError,
    Point,
    read_predicate,
    starting_values,
)
from atlasasm.stream.abstract_states import (
    AbstractState,
    Formula,
    Inequality,
)
from atlasasm.stream.abstract_values import (
    BASIS,
    BLOCK,
    UNBOUNDED,
    AffineForm,
    Case,
    Facts,
    Range,
    StreamFacts,
    quotient,
)
from atlasasm.stream.growth import Growth

_UNROLLED_STEPS = 3000  # with `unroll`, widening starts after this many steps


class AbstractAccess(NamedTuple):
    pc: int
    handles: tuple[int, int]  # the least and the greatest buffer handle that it can use
    indices: list[Case]  # an element's first index, or a byte offset; two cases if it may wrap
    is_ambiguous: bool = False  # whether its pointer may be to another array instead


class AccessSummary(NamedTuple):
    accesses: list[AbstractAccess]
    size_use: int | None  # the first pc at which the streamed size can change what a lane does


def target_handles(targets: Collection[Target], handles: Mapping[str, int]) -> list[int]:
    """The handles of the buffers among a pointer's targets. `handles` is from `own_handles`."""
    if Unknown.ARRAY in targets:
        return [BOUNDARY_HANDLE, *handles.values()]
    named = {handles[x.name] for x in targets if isinstance(x, BufferName | ConstantName)}
    return sorted(named | {x.bits for x in targets if isinstance(x, Literal)})


def is_ambiguous(targets: Collection[Target]) -> bool:
    return len(targets) > 1 or Unknown.ARRAY in targets


def analyse_accesses(
    kernel: CheckedKernel,
    growth: Growth,
    scalars: Mapping[str, int],
    max_size: int,
    *,
    margin: Exact = 0,
    unroll: bool = False,
) -> AccessSummary:
    """Analyse the blocks that start at least `margin` from the end of the stream.

    `scalars` are bit patterns. `unroll` follows loops iteration by iteration for a while before
    it widens, which is slower but more precise.
    """
    entry = _entry_state(growth, max_size, margin)
    return _Analysis(kernel, scalars, entry, unroll).run() if entry else AccessSummary([], None)


def _entry_state(growth: Growth, max_size: int, margin: Exact) -> AbstractState | None:
    """The special operands and preset registers of a lane that has just started."""
    (grid, block, lanes), pitch, unit = growth.one_block, growth.pitch, growth.unit
    # The last block has at least one lane, and the extent is at most `rate * size + high`.
    min_rest = quotient(1 - growth.high, growth.rate)
    ranges: list[Range] = [(0, UNBOUNDED), (max(min_rest, margin or min_rest), UNBOUNDED)]
    ranges += [(0, count - 1) for count in block]
    facts = StreamFacts(dict(zip(BASIS, ranges, strict=True)), pitch, max_size)
    size = AffineForm((pitch, 1, 0, 0, 0), 0, 0)
    facts = facts.assuming_non_negative(size) or facts
    extent = size.times(growth.rate).plus(AffineForm.between(growth.low, growth.high, size))
    indices = [AffineForm.between(0, count - 1) for count in grid]
    counts = [*map(AffineForm.of, grid)]
    indices[growth.axis] = AffineForm(BASIS[BLOCK], 0, 0)
    counts[growth.axis] = extent.shifted(unit - 1).floor_divided(unit)
    values = starting_values(facts, block, indices, counts) | {"size": size}
    state: AbstractState | None = AbstractState(facts, values, {})
    for axis, name in enumerate("xyz" if growth.signature.lanes else ""):
        end = extent if axis == growth.axis else AffineForm.of(lanes[axis])
        state = state and state.assuming(Inequality(Type.i64, f"global.{name}", end, 1))
    return state


class _Analysis(AbstractExecution):
    def __init__(
        self, kernel: CheckedKernel, scalars: Mapping[str, int], entry: AbstractState, unroll: bool
    ) -> None:
        super().__init__(kernel, scalars)
        assert self._image.signature.stream
        self._entry, self._targets = entry, pointer_targets(kernel)
        self._known = {n: int(x.low) for n, x in self._scalars.items() if isinstance(x, AffineForm)}
        self._scalars[self._image.signature.stream.size] = "size"
        self._unrolled_steps = _UNROLLED_STEPS if unroll else 0
        self._latches: dict[Point, AbstractState] = {}  # the last state at each backward branch
        self._accesses: list[AbstractAccess] = []
        self._size_uses: set[int] = set()

    def run(self) -> AccessSummary:
        try:
            self._run(self._entry)
        except GiveUpError:
            return self._worst_case()
        return AccessSummary(self._accesses, min(self._size_uses, default=None))

    def _worst_case(self) -> AccessSummary:
        """Every access may go anywhere in its buffer, and every read of the size matters."""
        entry, accesses, uses = self._entry, list[AbstractAccess](), []
        anywhere = Case(entry.facts, AffineForm.unknown(Type.i64))
        for pc in sorted(self._kernel.reachable):
            instruction = self._image.code[pc]
            uses += [pc for x in self._inputs(entry, instruction) if x.reads_size]
            array = instruction.memory and array_of(instruction.memory)
            if pc in self._targets:
                accesses += self._through_pointer(pc, entry.facts, anywhere.value)
            elif array and instruction.is_memory_access and not isinstance(array, ScratchName):
                handle = AffineForm.unknown(Type.u64)
                if not isinstance(array, Register):
                    handle = self._value(entry, array, Type.u64)
                accesses.append(AbstractAccess(pc, entry.facts.bounds(handle), [anywhere]))
        return AccessSummary(accesses, min(uses, default=None))

    def _branch(self, calls: Point, pc: int, branch: Instruction, state: AbstractState) -> None:
        if branch.opcode.name == "call" or self._image.targets.get(pc, pc + 1) > pc:
            super()._branch(calls, pc, branch, state)
        elif widened := self._widen((*calls, pc), branch, state):
            super()._branch(calls, pc, branch, widened)

    def _note_branch(
        self, point: Point, state: AbstractState, test: Formula, is_taken: bool, is_passed: bool
    ) -> None:
        if is_taken and is_passed and state.reads_size(test):
            self._size_uses.add(point[-1])

    def _widen(
        self, latch: Point, branch: Instruction, state: AbstractState
    ) -> AbstractState | None:
        """The state at a backward branch, or None at a fixed point. The branch then narrows it."""
        # Inner loops start afresh in each iteration of this one.
        self._latches = {point: x for point, x in self._latches.items() if point >= latch}
        before = self._latches.get(latch)
        if before and self.steps > self._unrolled_steps:
            old, new, entry = (cast(StreamFacts, x.facts) for x in (before, state, self._entry))
            state = before.widened(state, old.widened(new, entry), self._branch_test(branch, state))
        self._latches[latch] = state
        return None if state == before else state

    def _row_shape(self, buffer: Buffer) -> list[Exact]:
        return [evaluate(x, self._known) for x in buffer.dimensions[1:]]

    def _note_step(self, pc: int, state: AbstractState, inputs: list[AffineForm]) -> None:
        instruction = self._image.code[pc]
        opcode = instruction.opcode
        # The inputs that decide an effect or a fault, and not just a register's value.
        observable = inputs if opcode.effects != Effect.NONE or opcode.faults else []
        if opcode.name in ("div", "rem") and (own := instruction.type):
            is_safe = own.is_float or state.facts.bounds(exact(state.facts, inputs[1], own))[0] > 0
            observable = [] if is_safe else inputs[1:]
        elif opcode.name == "lea" and instruction.memory:  # only a handle can make it fault
            base = self._value(state, array_of(instruction.memory), Type.u64)
            observable = [] if isinstance(instruction.memory, Indirect) else [base]
        if any(value.reads_size for value in observable) or _shares_size_test(instruction, state):
            self._size_uses.add(pc)
        if instruction.memory and instruction.is_memory_access:
            self._record_access(pc, instruction, state)

    def _through_pointer(
        self, pc: int, facts: Facts, pointer: AffineForm
    ) -> Iterator[AbstractAccess]:
        targets = self._targets[pc]
        for handle in target_handles(targets, self._handles):
            offsets = facts.cases(pointer.shifted(-buffer_base(handle)), Type.i64)
            yield AbstractAccess(pc, (handle, handle), offsets, is_ambiguous(targets))

    def _record_access(self, pc: int, instruction: Instruction, state: AbstractState) -> None:
        memory, facts = instruction.memory, state.facts
        assert memory
        array = array_of(memory)
        if isinstance(array, ScratchName):
            return
        if isinstance(memory, Indirect):
            pointer = self._pointer(pc, memory, state)
            assert pointer
            self._accesses += self._through_pointer(pc, facts, pointer)
            return
        handle = exact(facts, self._value(state, array, Type.u64), Type.u64)
        indices = []
        if isinstance(memory, Element):
            source, offset = memory.indices[0].source, memory.indices[0].offset
            value = self._value(state, source, None) if source else ZERO
            cases = facts.cases(value, self._kernel.index_type(pc, source))
            indices = [Case(where, index.shifted(offset)) for where, index in cases]
        elif isinstance(memory, Address):
            indices = facts.cases(self._byte_offset(memory, state), Type.i64)
        self._accesses.append(AbstractAccess(pc, facts.bounds(handle), indices))


def _shares_size_test(instruction: Instruction, state: AbstractState) -> bool:
    """Whether it votes on, or prints, a predicate that depends on the streamed size."""
    predicates = (x.operand for x in instruction.reads() if isinstance(x.operand, Predicate))
    has_effect = instruction.opcode.effects != Effect.NONE
    return has_effect and any(state.reads_size(read_predicate(state, x)) for x in predicates)
