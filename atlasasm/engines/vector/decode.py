"""A kernel in the interpreter's form. Each instruction is decoded when a lane first reaches it."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

from atlasasm.engines.vector import semantics
from atlasasm.engines.vector.affine import AffineRule, affine_rule_of
from atlasasm.engines.vector.frames import Frame, frames_of, row_bytes
from atlasasm.engines.vector.register_allocation import allocate_slots
from atlasasm.engines.vector.registers import tag_of
from atlasasm.engines.vector.scheduler import Priorities
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.instruction import Instruction, Read
from atlasasm.isa.limits import MAX_CALL_DEPTH
from atlasasm.isa.opcode import Effect, Role
from atlasasm.isa.operands import (
    Address,
    Literal,
    Memory,
    Predicate,
    Register,
    Source,
    key_of,
)
from atlasasm.isa.pointers import (
    Derivation,
    derivation,
    local_bases,
    shared_bases,
    tracked_registers,
)
from atlasasm.isa.types import Type
from atlasasm.runtime.abi import BOOKKEEPING_BYTES, print_record_words

# Keys into `Registers`. Those of registers count up from 0, and those of predicates down from -1.
PHASE_KEY = 1 << 32
FIRST_CALL_KEY = PHASE_KEY + 1  # the pc of the outermost open call; deeper ones follow
PROVENANCE_KEY = 2 << 32  # plus a register's number: its provenance, or 0
OPEN_CALLS_KEY = 3 << 32  # plus a function's first pc: how many frames of it are open
POLLED_KEY = 4 << 32  # plus the pc of a poll: what it last read
POLLED_ADDRESS_KEY = 5 << 32  # plus the pc of a poll: a hash of the address that it last spun on

# With no more registers than this, batches are large enough without register allocation.
_FEW_REGISTERS = 256

# These pass a NaN's bits through. Other float instructions yield the canonical NaN.
_KEEP_NAN_BITS = frozenset({"mov", "mov_imm", "bitcast", "sel", "abs", "neg"})
_SEE_NAN_BITS = ("shfl.", "match.")  # so do shuffles, and a match compares them


@dataclass(frozen=True, slots=True, eq=False)
class DecodedOperand:
    """One operand that an instruction reads."""

    operand: Source | Predicate
    type: Type | None
    key: int | None  # None unless the operand is a register or predicate
    checked: bool  # whether its type must be checked at run time


@dataclass(frozen=True, slots=True, eq=False)
class DecodedOp:
    """An instruction, with everything about it that can be computed once."""

    instruction: Instruction
    inputs: tuple[DecodedOperand, ...]
    sees_nan_bits: bool  # whether NaNs in its inputs must first be made canonical
    result_key: int | None
    result_tag: int
    yields_raw_nans: bool  # see `TaggedValue.raw_nans`
    function: semantics.ArrayFunction | None
    affine_rule: AffineRule | None
    target: int  # the pc that a branch or call goes to
    memory: Memory | None
    address_inputs: int  # how many inputs, from the first, make up the address
    array_in_register: bool  # whether lanes may access different arrays, by handle or by pointer
    derivation: Derivation | None  # if the result's provenance is tracked
    frame: Frame | None  # that a `call` opens, or that a `ret` may close
    is_warp: bool
    polls: bool  # whether lanes may spin on it
    wakes: bool  # whether it may write what other lanes spin on

    @property
    def literal(self) -> int:
        """The bits of the last operand, which must be a literal."""
        return semantics.last_literal(self.instruction)


class KernelTraits(NamedTuple):
    """What decides the size of a batch, and which kinds of waiting to look for."""

    registers: int  # an upper estimate for one lane, counting the pc of each open call
    pool_bytes: int  # an estimate of what one lane allocates
    local_bytes: int  # of one lane, with all the frames that it can have
    has_loops: bool
    has_warps: bool
    may_spin: bool  # on a lower block
    has_barriers: bool
    has_compare_and_swap: bool


class DecodedKernel:
    """The decoded instructions, by pc. All launches of the kernel share it."""

    def __init__(self, kernel: CheckedKernel, *, optimise: bool) -> None:
        _ = kernel.intrinsics  # one that is not defined is an error before any lane runs
        self.image = kernel.image
        self.optimise = optimise
        self.priorities = Priorities(kernel.image)
        self.frames = frames_of(kernel.image, OPEN_CALLS_KEY)
        self.bases = shared_bases(kernel.image) | local_bases(kernel.image)
        self.tracked = tracked_registers(kernel)
        self.print_words = print_record_words(kernel.image)
        self.traits = _traits(kernel, self.frames, len(self.tracked))
        self.slots: dict[int, int] = {}  # see `allocate_slots`
        self._kernel = kernel
        self._operations: dict[int, DecodedOp] = {}
        self._inputs: dict[tuple[Source | Predicate, Type | None, bool], DecodedOperand] = {}

    def __getitem__(self, pc: int) -> DecodedOp:
        operation = self._operations.get(pc)
        if operation is None:
            operation = self._operations[pc] = self._decode(pc)
        return operation

    def with_register_allocation(self) -> "DecodedKernel":
        """A version that takes less memory for each lane, since it does not keep dead registers."""
        if self.traits.registers <= _FEW_REGISTERS:
            return self
        twin, slots = copy.copy(self), allocate_slots(self._kernel, self.tracked)
        pointers = slots.keys() & self.tracked
        twin.slots = slots | {PROVENANCE_KEY + x: PROVENANCE_KEY + slots[x] for x in pointers}
        twin.traits = self.traits._replace(registers=self.traits.registers - len(twin.slots))
        return twin

    def _decode(self, pc: int) -> DecodedOp:
        instruction = self.image.code[pc]
        name, memory = instruction.opcode.name, instruction.memory
        reads = list(instruction.reads())
        inputs = tuple(self._input(pc, read) for read in reads)
        target, type_ = instruction.written() or (None, None)
        keeps_bits = name in _KEEP_NAN_BITS or instruction.is_memory_access
        keeps_bits |= name.startswith(_SEE_NAN_BITS)
        effects = instruction.opcode.effects
        is_tracked = isinstance(target, Register) and target.index in self.tracked
        return DecodedOp(
            instruction,
            inputs,
            sees_nan_bits=keeps_bits or name == "intrinsic" or not self.optimise,
            result_key=key_of(target) if target else None,
            result_tag=tag_of(type_),
            yields_raw_nans=bool(type_ and type_.is_float) and not keeps_bits,
            function=semantics.function_of(instruction),
            affine_rule=affine_rule_of(instruction),
            target=self.image.targets.get(pc, pc),
            memory=memory,
            address_inputs=sum(read.role is Role.MEMORY for read in reads),
            array_in_register=instruction.is_memory_access
            and isinstance(memory, Address)
            and isinstance(memory.base, Register),
            derivation=derivation(instruction) if is_tracked else None,
            frame=self._frame_at(pc),
            is_warp=Effect.WARP in effects,
            polls=self.traits.has_loops and _may_poll(instruction),
            wakes=self.traits.has_loops and instruction.is_atomic and Effect.STORES in effects,
        )

    def _frame_at(self, pc: int) -> Frame | None:
        name = self.image.code[pc].opcode.name
        if name == "call":
            frame = self.frames.get(self.image.targets[pc])
            return frame if frame and pc in frame.callers else None
        frame = self.frames.get(self.image.placement_at(pc).start) if name == "ret" else None
        return frame if frame and frame.callers else None

    def _input(self, pc: int, read: Read) -> DecodedOperand:
        operand, type_, role = read
        if (
            type_ is None
            and role in (Role.MEMORY, Role.MESSAGE)
            and not isinstance(operand, Predicate)
        ):
            type_ = self._kernel.index_type(pc, operand)
        checked = operand in self._kernel.unproven.get(pc, ())
        key = key_of(operand) if isinstance(operand, Register | Predicate) else None
        input_ = DecodedOperand(operand, type_, key, checked)
        return self._inputs.setdefault((operand, type_, checked), input_)


def _only_reads(instruction: Instruction) -> bool:
    """Whether it is an atomic load, or an atomic that stands in for one."""
    name = instruction.opcode.name
    if name in ("atom.add", "atom.or", "atom.max"):
        return instruction.operands[-1] == Literal(0)
    return name == "ld" and instruction.is_atomic


def _may_poll(instruction: Instruction) -> bool:
    """Any atomic that may leave memory as it was. One that counts never sees a value twice."""
    if not instruction.is_atomic or instruction.written() is None:
        return False
    name, last = instruction.opcode.name, instruction.operands[-1]
    counts = name in ("atom.add", "atom.xor") and isinstance(last, Literal) and last.bits != 0
    return not (counts or name in ("atom.inc", "atom.dec", "atom.addftz"))


def _traits(kernel: CheckedKernel, frames: dict[int, Frame], hidden_registers: int) -> KernelTraits:
    image = kernel.image
    code = [image.code[pc] for pc in kernel.reachable]
    opcodes = {instruction.opcode for instruction in code}
    registers = {written[0] for instruction in code if (written := instruction.written())}
    calls = [pc for pc in image.targets if image.code[pc].opcode.name == "call"]
    may_recurse = any(image.targets[pc] <= pc for pc in calls)
    call_depth = MAX_CALL_DEPTH if may_recurse else min(len(calls), MAX_CALL_DEPTH)
    allocations = (x for x in code if x.opcode.name == "pool.alloc")
    return KernelTraits(
        registers=len(registers) + call_depth + hidden_registers,
        pool_bytes=sum(semantics.last_literal(x) + BOOKKEEPING_BYTES for x in allocations),
        local_bytes=sum(
            row_bytes(image.local[name].nbytes) * frame.capacity
            for frame in frames.values()
            for name in frame.arrays
        ),
        has_loops=kernel.has_loops,
        has_warps=any(Effect.WARP in opcode.effects for opcode in opcodes),
        may_spin=kernel.has_loops and any(map(_only_reads, code)),
        has_barriers=any(Effect.BARRIER in opcode.effects for opcode in opcodes),
        has_compare_and_swap=any(opcode.name == "atom.cas" for opcode in opcodes),
    )
