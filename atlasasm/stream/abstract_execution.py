"""Runs a kernel's code on abstract states. A subclass handles loops, and records what it needs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.expressions import Exact
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.operands import (
    PRESET_REGISTERS,
    Address,
    BufferName,
    ConstantName,
    Element,
    Indirect,
    Literal,
    Memory,
    Predicate,
    Register,
    ScalarName,
    ScratchName,
    Special,
    array_of,
)
from atlasasm.isa.pointers import ARRAY_SHIFT, own_handles, variable_handles
from atlasasm.isa.signature import Buffer
from atlasasm.isa.types import INTEGER_TYPES, Type, value_of
from atlasasm.stream.abstract_arithmetic import TRANSFER_FUNCTIONS, exact, product
from atlasasm.stream.abstract_states import (
    FALSE,
    TRUE,
    AbstractState,
    Connective,
    Formula,
    Inequality,
    Name,
    Opaque,
    Term,
    join,
    negated,
)
from atlasasm.stream.abstract_values import (
    BASIS,
    LANE,
    AffineForm,
    Case,
    Facts,
    join_cases,
)

_BASE_STEPS, _STEPS_PER_INSTRUCTION = 10_000, 30  # the limit on work
_UNSIGNED = {type_.bits: type_ for type_ in INTEGER_TYPES if not type_.is_signed}
ZERO = AffineForm.of(0)

Point = tuple[int, ...]  # a program point: the pc of each open call, then the pc itself


class GiveUpError(Exception):
    """The kernel recurses, or the analysis has passed its limit on work."""


def starting_values(
    facts: Facts, block: Sequence[int], indices: Sequence[AffineForm], counts: Sequence[AffineForm]
) -> dict[Name, AffineForm]:
    """The special operands and preset registers, given `%block` and `%griddim` along each axis."""
    values: dict[Name, AffineForm] = {"origin": ZERO}
    for axis, (name, index, count) in enumerate(zip("xyz", indices, counts, strict=True)):
        lane = AffineForm(BASIS[LANE + axis], 0, 0) if block[axis] > 1 else ZERO
        values |= {f"lane.{name}": lane, f"block.{name}": index, f"griddim.{name}": count}
        values[f"global.{name}"] = index.times(block[axis]).plus(lane)
        values[f"blockdim.{name}"] = AffineForm.of(block[axis])
    for kind, size in (("lane", "blockdim"), ("block", "griddim")):
        x, y, z = (values[f"{kind}.{name}"] for name in "xyz")
        width, height, depth = (values[f"{size}.{name}"] for name in "xyz")
        values[kind] = product(facts, product(facts, z, height).plus(y), width).plus(x)
        values[size] = product(facts, product(facts, width, height), depth)
    values["gid"] = product(facts, values["block"], values["blockdim"]).plus(values["lane"])
    for number, (special, type_) in PRESET_REGISTERS.items():
        values[number] = facts.wrapped(values[special.name], type_)
    return values


class AbstractExecution(ABC):
    """A worklist algorithm. It takes the earliest point first, so that paths join early."""

    def __init__(self, kernel: CheckedKernel, scalars: Mapping[str, int]) -> None:
        self._kernel, self._image = kernel, kernel.image
        self._handles = own_handles(kernel) | variable_handles(kernel.image)
        self._scalars: dict[str, Term] = {
            name: AffineForm.of(int(value_of(bits, type_)))
            for name, bits in scalars.items()
            if not (type_ := self._image.signature.scalar_type(name)).is_float
        }
        self._worklist: dict[Point, AbstractState] = {}
        self._join_points = set(self._image.targets.values())
        self.steps = 0

    @abstractmethod
    def _note_branch(
        self, point: Point, state: AbstractState, test: Formula, is_taken: bool, is_passed: bool
    ) -> None:
        """For each branch but a call: whether some lanes may take it, and some may not."""

    @abstractmethod
    def _note_step(self, pc: int, state: AbstractState, inputs: list[AffineForm]) -> None:
        """Before any other instruction writes its result."""

    @abstractmethod
    def _row_shape(self, buffer: Buffer) -> Sequence[Exact]:
        """Its dimensions but the first."""

    def _run(self, entry: AbstractState) -> None:
        self._worklist[0,] = entry.copy()
        while self._worklist:
            point = min(self._worklist)
            self._visit(point, self._worklist.pop(point))

    def _visit(self, point: Point, state: AbstractState) -> None:
        self._run_basic_block(point[:-1], point[-1], state)

    def _destination(self, calls: Point, pc: int, target: int) -> Point:
        return *calls, target

    def _propagate(self, point: Point, state: AbstractState | None) -> None:
        if state := join(self._worklist.get(point), state):
            self._worklist[point] = state

    def _run_basic_block(self, calls: Point, pc: int, state: AbstractState) -> None:
        while True:
            self.steps += 1
            if self.steps > _BASE_STEPS + _STEPS_PER_INSTRUCTION * len(self._image.code):
                raise GiveUpError
            instruction = self._image.code[pc]
            if instruction.is_control_flow:
                return self._branch(calls, pc, instruction, state)
            self._execute(pc, instruction, state)
            pc += 1
            if pc in self._join_points:
                return self._propagate((*calls, pc), state)

    def _branch(self, calls: Point, pc: int, branch: Instruction, state: AbstractState) -> None:
        name, target = branch.opcode.name, self._image.targets.get(pc)
        if name == "call":
            assert target is not None
            if calls.count(pc) > 1:
                raise GiveUpError
            self._propagate((*calls, pc, target), state)
            return
        test = self._branch_test(branch, state)
        taken, not_taken = state.assuming(test), state.assuming(negated(test))
        self._note_branch((*calls, pc), state, test, bool(taken), bool(not_taken))
        if taken and name == "loop":
            counter = self._term(branch.operands[0], Type.u32)
            assert isinstance(counter, int)
            taken.write(counter, taken.value(counter).shifted(-1))
        self._propagate((*calls, pc + 1), not_taken)
        if target is not None:
            self._propagate(self._destination(calls, pc, target), taken)
        elif name == "ret" and calls:
            self._propagate((*calls[:-1], calls[-1] + 1), taken)

    def _branch_test(self, branch: Instruction, state: AbstractState) -> Formula:
        if branch.condition:
            return self._comparison(branch, state, *branch.operands[:2])
        if branch.opcode.name == "loop":
            return Inequality(Type.u32, ZERO, self._term(branch.operands[0], Type.u32), 1)
        if branch.guard:
            formula = read_predicate(state, branch.guard.predicate)
            return negated(formula) if branch.guard.negated else formula
        return TRUE

    def _comparison(self, test: Instruction, state: AbstractState, *sides: object) -> Formula:
        type_, condition = test.type, test.condition
        assert type_ and condition
        a, b = (self._term(operand, type_) for operand in sides)
        if type_.is_float:
            return Opaque(state.value(a).reads_size or state.value(b).reads_size)
        type_ = _UNSIGNED[type_.bits] if condition.is_unsigned else type_
        equal = Connective(True, (Inequality(type_, a, b, 0), Inequality(type_, b, a, 0)))
        match condition.name[:2]:
            case "eq" | "ne" as name:
                return equal if name == "eq" else negated(equal)
            case "lt" | "le" as name:
                return Inequality(type_, a, b, int(name == "lt"))
            case name:
                return Inequality(type_, b, a, int(name == "gt"))

    def _term(self, operand: object, type_: Type | None) -> Term:
        match operand:
            case Register(index):
                return index
            case Special(name):
                return name
            case ScalarName(name) if name in self._scalars:
                return self._scalars[name]
            case BufferName(name) | ConstantName(name):
                return AffineForm.of(self._handles[name])
            case Literal(bits) if type_ in INTEGER_TYPES:
                return AffineForm.of(int(value_of(bits, type_)))
        return AffineForm.unknown(Type.u64)

    def _value(self, state: AbstractState, operand: object, type_: Type | None) -> AffineForm:
        return state.value(self._term(operand, type_))

    def _inputs(self, state: AbstractState, instruction: Instruction) -> list[AffineForm]:
        reads = (x for x in instruction.reads() if not isinstance(x.operand, Predicate))
        return [self._value(state, operand, type_) for operand, type_, _ in reads]

    def _execute(self, pc: int, instruction: Instruction, state: AbstractState) -> None:
        opcode, inputs = instruction.opcode, self._inputs(state, instruction)
        self._note_step(pc, state, inputs)
        target, type_ = instruction.written() or (None, None)
        if isinstance(target, Predicate):
            state.set_predicate(target.index, self._predicate_result(instruction, state))
        elif target and type_:
            value, step = self._result(pc, type_, state, inputs), None
            is_update = opcode.name in ("add", "sub") and instruction.operands[1] == target
            if is_update and not type_.is_float:
                step = inputs[1].times(1 if opcode.name == "add" else -1).constant
            state.write(target.index, state.facts.wrapped(value, type_), step)

    def _predicate_result(self, instruction: Instruction, state: AbstractState) -> Formula:
        if instruction.condition:
            return self._comparison(instruction, state, *instruction.operands[1:])
        name, _, suffix = instruction.opcode.name.partition(".")
        if suffix != "pred":
            return Opaque(any(x.reads_size for x in self._inputs(state, instruction)))
        parts = tuple(read_predicate(state, operand) for operand in instruction.operands[1:])
        if name == "xor":
            return Connective(True, (Connective(False, parts), negated(Connective(True, parts))))
        if name in ("and", "or"):
            return Connective(name == "and", parts)
        return negated(parts[0]) if name == "not" else parts[0]

    def _result(
        self, pc: int, type_: Type, state: AbstractState, inputs: list[AffineForm]
    ) -> AffineForm:
        instruction = self._image.code[pc]
        name, source = instruction.opcode.name, instruction.source_type
        if name == "lea":
            assert instruction.memory
            pointer = self._pointer(pc, instruction.memory, state)
            return pointer or AffineForm.unknown(type_, *inputs)
        if name == "sel":
            test = read_predicate(state, instruction.operands[1])
            states = state.assuming(test), state.assuming(negated(test))
            arms = zip(states, instruction.operands[2:], strict=True)
            cases = [Case(x.facts, self._value(x, arm, type_)) for x, arm in arms if x]
            value = join_cases(*cases) if cases else AffineForm.unknown(type_)
            is_tainted = len(cases) > 1 and state.reads_size(test)
            return value._replace(tainted=True) if is_tainted else value
        if type_.is_float or (source and source.is_float):
            return AffineForm.unknown(type_, *inputs)
        if name == "mov_imm":
            return self._value(state, instruction.operands[1], type_)
        if source:
            return exact(state.facts, inputs[0], source) if source.bits < type_.bits else inputs[0]
        if name in TRANSFER_FUNCTIONS:
            return TRANSFER_FUNCTIONS[name](state.facts, type_, *inputs)
        return AffineForm.unknown(type_, *inputs)

    def _pointer(self, pc: int, memory: Memory, state: AbstractState) -> AffineForm | None:
        """The bits of a pointer to this place in the whole launch, if the analysis follows them."""
        start = self._value(state, array_of(memory), Type.u64)
        if isinstance(memory, Indirect):
            return start.plus(self._byte_offset(memory, state))
        start = start.shifted(1).times(1 << ARRAY_SHIFT)
        if isinstance(memory, Address) and not isinstance(memory.base, ScratchName):
            return start.plus(self._byte_offset(memory, state))
        if not (isinstance(memory, Element) and isinstance(memory.array, BufferName)):
            return None
        buffer, element = self._image.buffers[memory.array.name], ZERO
        for length, index in zip((0, *self._row_shape(buffer)), memory.indices, strict=True):
            value = self._value(state, index.source, None) if index.source else ZERO
            if (type_ := self._kernel.index_type(pc, index.source)).bits < Type.u64.bits:
                value = exact(state.facts, value, type_)
            element = element.times(length).plus(value.shifted(index.offset))
        return start.plus(element.times(buffer.type.size))

    def _byte_offset(self, address: Address, state: AbstractState) -> AffineForm:
        value = self._value(state, address.index, None) if address.index else ZERO
        scaled = product(state.facts, value, AffineForm.of(address.scale))
        return scaled.shifted(address.displacement)


def read_predicate(state: AbstractState, operand: object) -> Formula:
    if isinstance(operand, Predicate):
        return state.predicates.get(operand.index, Opaque(False))
    return TRUE if operand == Literal(1) else FALSE
