"""Lowers the instructions that neither branch nor wait."""

from collections.abc import Callable, Sequence
from typing import cast

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.nodes import Op
from atlasasm.compiler.ir.types import BOOL
from atlasasm.compiler.lower import arithmetic
from atlasasm.compiler.lower.atomics import Ordering
from atlasasm.compiler.lower.lane import Lane
from atlasasm.compiler.lower.memory import Memories, MemoryReference, access
from atlasasm.compiler.lower.pointers import Pointers
from atlasasm.compiler.lower.printing import lower_print
from atlasasm.isa import classes
from atlasasm.isa.image import Image
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.intrinsics import PORTABLE, Definition, call_of, defined
from atlasasm.isa.limits import PHASE_PERIOD
from atlasasm.isa.opcode import Effect, Role
from atlasasm.isa.operands import Indirect, Literal, Memory, ScalarName
from atlasasm.isa.types import Type, identity_bits
from atlasasm.runtime.abi import print_record_words

_READ_LATER = (Role.MEMORY, Role.MESSAGE)


class Instructions:
    """Each method named for a category returns the value, if any, for the destination."""

    def __init__(
        self,
        builder: IRBuilder,
        lane: Lane,
        memories: Memories,
        pointers: Pointers,
        image: Image,
        targets: Sequence[str],
    ) -> None:
        self._b = builder
        self._lane = lane
        self._memories = memories
        self._pointers = pointers
        self._targets = targets
        self._ordering = Ordering(builder, image)
        self._static_shared_bytes = sum(array.nbytes for array in image.shared.values())
        self._record_words = print_record_words(image)
        self._by_category: dict[str, Callable[[Instruction, list[Op]], Op | None]] = {
            "move": self._move,
            "arithmetic": self._calculation,
            "logic": self._calculation,
            "transcendental": self._calculation,
            "predicate": self._predicate,
            "reduction": self._reduction,
            "memory": self._memory,
            "atomic": self._memory,
            "pointer": self._address_space,
            "pool": self._pool,
            "class": self._class,
            "synchronisation": self._fence,
            "output": self._print,
            "intrinsic": self._intrinsic,
        }

    def sources(self, instruction: Instruction) -> list[Op]:
        """The values that it reads, a guard first, but not those in an address or a message."""
        reads = (read for read in instruction.reads() if read.role not in _READ_LATER)
        return [self._lane.read(read.operand, read.type) for read in reads]

    def lower(self, instruction: Instruction) -> None:
        sources, destination = self.sources(instruction), instruction.written()
        provenance = None
        if instruction.opcode.name == "lea":
            result, provenance = self._pointers.lea(cast(Memory, instruction.memory))
        elif value := self._by_category[instruction.category](instruction, sources):
            result = value
        if destination:
            if not provenance and self._lane.is_tracked(destination[0]):
                provenance = self._pointers.derived(instruction, sources)
            self._lane.write(*destination, result, provenance)

    def _move(self, instruction: Instruction, sources: list[Op]) -> Op:
        b, type_ = self._b, type_of(instruction)
        match instruction.opcode.name:
            case "mov_imm":
                return b.bits(constant_of(instruction), arithmetic.storage(type_))
            case "cvt":
                return arithmetic.convert(b, sources[0], cast(Type, instruction.source_type), type_)
            case "sel":
                return b.select(*sources)
        return b.bitcast(sources[0], arithmetic.storage(type_))

    def _calculation(self, instruction: Instruction, sources: list[Op]) -> Op:
        return arithmetic.calculate(self._b, instruction.opcode.name, type_of(instruction), sources)

    def _predicate(self, instruction: Instruction, sources: list[Op]) -> Op:
        if instruction.condition:
            return arithmetic.compare(
                self._b, instruction.condition, type_of(instruction), *sources
            )
        name = instruction.opcode.name.removesuffix(".pred")
        if name == "mov":
            return sources[0]
        return (
            self._b.not_(*sources) if name == "not" else self._b.binary(ops.KINDS[name], *sources)
        )

    def _reduction(self, instruction: Instruction, sources: list[Op]) -> Op:
        name, type_ = operation_of(instruction), type_of(instruction)
        total = self._b.bits(identity_bits(name, type_), arithmetic.storage(type_))
        for source in sources:
            total = arithmetic.calculate(self._b, name, type_, [total, source])
        return total

    def _memory(self, instruction: Instruction, sources: list[Op]) -> Op:
        memory, type_ = instruction.memory, type_of(instruction)
        assert memory is not None
        writes = Effect.STORES in instruction.opcode.effects
        atomic = instruction.is_atomic
        if isinstance(memory, Indirect):
            reference = self._pointers.reference(memory)
        else:
            reference = self._memories.reference(memory, type_, writes=writes, atomic=atomic)
        name = "store" if writes else "load"
        if atomic:
            name = operation_of(instruction) or f"atomic_{name}"
            sources = sources or [self._b.bits(0, arithmetic.storage(type_))]
        with self._ordering.around(instruction):
            return access(self._b, name, type_, reference, *sources)

    def _address_space(self, instruction: Instruction, sources: list[Op]) -> Op:
        match instruction.opcode.name:
            case "shared.dynamic":
                return self._b.convert(self._b.argument("shared_bytes"), Type.u32)
            case "shared.static":
                return self._b.bits(self._static_shared_bytes, Type.u32)
        return self._pointers.is_in_space(sources[0], operation_of(instruction))

    def _fence(self, instruction: Instruction, _sources: list[Op]) -> None:
        self._ordering.fence(instruction)

    def _print(self, instruction: Instruction, _sources: list[Op]) -> None:
        lower_print(self._b, self._lane, instruction, self._record_words)

    def _intrinsic(self, instruction: Instruction, sources: list[Op]) -> Op:
        definition, type_ = defined(call_of(instruction).name), type_of(instruction)
        if definition.choice(self._targets) == PORTABLE:
            result = self._portable(definition, sources)
        else:
            result = self._b.op(ops.INTRINSIC, type_, tuple(sources), definition.name)
        return self._b.unary(ops.CANONICAL, result) if type_.is_float else result

    def _portable(self, definition: Definition, arguments: list[Op]) -> Op:
        """It has no branch, so its registers need no variables."""
        values: dict[object, Op] = dict(
            zip(map(ScalarName, definition.parameters), arguments, strict=True)
        )
        for each in definition.portable:
            sources = [
                values.get(x.operand) or self._lane.read(x.operand, x.type) for x in each.reads()
            ]
            result = cast(Op, self._by_category[each.category](each, sources))
            values[each.operands[0]] = result
        return result

    def _pool(self, instruction: Instruction, sources: list[Op]) -> Op | None:
        b, name = self._b, operation_of(instruction)
        if name == "alloc":
            handle = b.op(ops.POOL_ALLOC, Type.u64, (), constant_of(instruction))
            b.check(b.compare("ne", handle, 0), "PoolAllocationFailed")
            return handle
        if name == "free":
            b.check(b.op(ops.POOL_FREE, BOOL, (sources[0],)), "InvalidPoolHandle", sources[0])
            return None
        return self._memories.pool_access(name, type_of(instruction), *sources)

    def _class(self, instruction: Instruction, sources: list[Op]) -> Op | None:
        b, phase = self._b, self._lane.variable("phase", Type.u32)
        match instruction.opcode.name:
            case "cls.get":
                class_ = b.rem(self._lane.special("block.x"), classes.CLASS_COUNT)
                return b.convert(class_, Type.u8)
            case "unity.test":
                total = b.bitcast(b.argument("resonance_sum"), Type.f64)
                magnitude = arithmetic.calculate(b, "abs", Type.f64, [total])
                return b.compare("lt", magnitude, b.bits(constant_of(instruction), Type.f64))
            case "phase.get":
                return b.get(phase)
            case "phase.adv":
                advanced = b.add(b.get(phase), constant_of(instruction))
                b.set(phase, b.rem(advanced, PHASE_PERIOD))
                return None
        b.check(b.compare("lt", sources[0], classes.CLASS_COUNT), "InvalidClassIndex", sources[0])
        return self._of_class(instruction, *sources)

    def _of_class(self, instruction: Instruction, class_: Op, *rest: Op) -> Op:
        b, every = self._b, range(classes.CLASS_COUNT)
        # An inactive lane may hold any class.
        index = b.convert(b.min(class_, classes.CLASS_COUNT - 1), Type.u32)
        match instruction.opcode.name:
            case "mirror":
                return b.lookup(tuple(map(classes.mirror, every)), Type.u8, index)
            case "nbr.count":
                return b.lookup(tuple(len(classes.neighbours(c)) for c in every), Type.u32, index)
            case "nbr.get":
                n = constant_of(instruction)
                table = tuple((*classes.neighbours(c)[n:], 0)[0] for c in every)
                return b.lookup(table, Type.u8, index)
            case "unity.class":
                return b.or_(*(b.compare("eq", class_, c) for c in classes.UNITY_CLASSES))
            case "res.accum":
                slot = MemoryReference(
                    b.argument("resonance"), b.mul(b.convert(index, Type.u64), 8)
                )
                return access(b, "add", Type.f64, slot, *rest)
        page, byte = rest
        b.check(b.compare("lt", page, classes.PAGE_COUNT), "InvalidBoundaryCoordinates", page)
        start = b.mul(b.convert(class_, Type.u64), classes.CLASS_BYTES)
        within = b.mul(b.convert(page, Type.u64), classes.PAGE_BYTES)
        return b.add(b.add(start, within), b.convert(byte, Type.u64))


def type_of(instruction: Instruction) -> Type:
    return cast(Type, instruction.type)


def constant_of(instruction: Instruction) -> int:
    """The bits of its last operand, a literal."""
    return cast(Literal, instruction.operands[-1]).bits


def operation_of(instruction: Instruction) -> str:
    """The second word of its name: "add" for `atom.add`."""
    return instruction.opcode.name.partition(".")[2]
