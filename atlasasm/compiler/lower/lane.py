"""A lane's registers and coordinates, as IR variables and values."""

from typing import NamedTuple

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import AXES, Coordinate, Variable
from atlasasm.compiler.ir.builder import IRBuilder
from atlasasm.compiler.ir.nodes import Op
from atlasasm.compiler.ir.types import BOOL, ValueType
from atlasasm.compiler.lower.arithmetic import storage
from atlasasm.compiler.options import Specialisation
from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.instruction import Instruction, Read
from atlasasm.isa.opcode import Role
from atlasasm.isa.operands import (
    PRESET_REGISTERS,
    Literal,
    Predicate,
    Register,
    ScalarName,
    Source,
    Special,
)
from atlasasm.isa.pointers import tracked_registers
from atlasasm.isa.types import Type


class Provenance(NamedTuple):
    """It is the sum of two parts, so that an array can be known where its frame is not."""

    array: Op
    frame: Op


class Lane:
    """A register has one variable for each type that it holds.

    If the verifier could not prove its reads, it also has a tag. That is 0 while the register is
    empty, and then its type's code plus 1. If it may hold a pointer, it has a `Provenance` too.
    """

    def __init__(self, builder: IRBuilder, kernel: CheckedKernel, launch: Specialisation) -> None:
        self._b = builder
        self._kernel = kernel
        self._launch = launch
        self._variables: dict[tuple[str, ValueType], Variable] = {}
        self._tracked = tracked_registers(kernel)
        self._tags = {
            _name_of(operand): Variable(f"{_name_of(operand)}_tag", Type.u8)
            for operands in kernel.unproven.values()
            for operand in operands
        }

    def variable(self, key: str, type_: ValueType) -> Variable:
        if (key, type_) not in self._variables:
            held = storage(type_) if isinstance(type_, Type) else type_
            self._variables[key, type_] = Variable(key, held)
        return self._variables[key, type_]

    def preset_registers(self) -> None:
        for index, (special, type_) in PRESET_REGISTERS.items():
            self.write(Register(index), type_, self.read(special, type_))

    def is_inside_extent(self) -> Op:
        b = self._b
        inside = b.bits(1, BOOL)
        for axis, size in enumerate(self._launch.block):
            if size > 1:
                position = self.special(f"global.{AXES[axis]}")
                inside = b.and_(inside, b.compare("lt", position, b.argument("extent", axis=axis)))
        return inside

    def write(
        self,
        target: Register | Predicate,
        type_: Type | None,
        value: Op,
        provenance: Provenance | None = None,
    ) -> None:
        self._b.set(self.variable(_name_of(target), type_ or BOOL), value)
        if tag := self._tags.get(_name_of(target)):
            self._b.set(tag, self._b.bits(type_.value + 1 if type_ else 1, Type.u8))
        if self.is_tracked(target):
            parts = provenance or self.provenance(None)
            for variable, part in zip(self._provenance_of(target), parts, strict=True):
                self._b.set(variable, part)

    def is_tracked(self, operand: object) -> bool:
        return isinstance(operand, Register) and operand.index in self._tracked

    def provenance(self, operand: object) -> Provenance:
        if isinstance(operand, Register) and self.is_tracked(operand):
            return Provenance(*map(self._b.get, self._provenance_of(operand)))
        return Provenance(self._b.bits(0), self._b.bits(0))

    def _provenance_of(self, register: Register | Predicate) -> list[Variable]:
        return [self.variable(f"{_name_of(register)}_{x}", Type.u64) for x in Provenance._fields]

    def read(self, operand: Source | Predicate, type_: Type | None) -> Op:
        """The operand as `type_`, which is None for a predicate. See `check_reads`."""
        b = self._b
        if isinstance(operand, Register | Predicate):
            return b.get(self.variable(_name_of(operand), type_ or BOOL))
        held = storage(type_) if type_ else BOOL
        if isinstance(operand, Literal):
            return b.bits(operand.bits, held)
        if isinstance(operand, Special):
            return b.convert(self.special(operand.name), held)
        if not isinstance(operand, ScalarName):
            word = b.argument("handle", operand.name)
        elif (bits := dict(self._launch.scalars).get(operand.name)) is not None:
            word = b.bits(bits)
        else:
            word = b.argument("scalar", operand.name)
        if held is Type.f32:
            word = b.convert(word, Type.u32)
        return b.bitcast(word, held) if held.is_float else b.convert(word, held)

    def index_type(self, source: Source | Predicate) -> Type:
        """The type of an element's index in the instruction being lowered."""
        return self._kernel.index_type(self._b.location.pc, source)

    def check_reads(self, instruction: Instruction) -> None:
        """Check, from the left, the reads that the verifier could not prove."""
        unproven = self._kernel.unproven.get(self._b.location.pc)
        if not unproven:
            return
        reads = list(instruction.reads())
        for position, read in enumerate(reads):
            if isinstance(read.operand, Register | Predicate) and read.operand in unproven:
                unread = self._b.bits(0, BOOL)
                if read.role is Role.CHOICE:
                    chooses_first = self.read(reads[0].operand, None)
                    unread = self._b.not_(chooses_first) if position == 1 else chooses_first
                self._check_read(self._tags[_name_of(read.operand)], read, position, unread)

    def _check_read(self, variable: Variable, read: Read, position: int, unread: Op) -> None:
        b = self._b
        tag, which = b.get(variable), b.bits(position, Type.u64)
        b.check(b.or_(b.compare("ne", tag, 0), unread), "UninitializedRegister", which)
        if isinstance(read.operand, Register):
            wanted = read.type or self.index_type(read.operand)
            matches = b.compare("eq", tag, wanted.value + 1)
            b.check(b.or_(matches, unread), "TypeMismatch", which, b.sub(tag, 1))

    def special(self, name: str) -> Op:
        b = self._b
        kind, dot, axis = name.partition(".")
        size = self._launch.block[AXES.index(axis)] if axis else self._launch.block_size
        match kind:
            case "lane" if size == 1:
                return b.bits(0, Type.u64)
            case "lane" if size == self._launch.block_size:
                return b.op(ops.COORDINATE, Type.u64, (), Coordinate.LANE)
            case "lane" | "block":
                return b.op(ops.COORDINATE, Type.u64, (), Coordinate(name))
            case "blockdim":
                return b.bits(size, Type.u64)
            case "griddim" if axis:
                return b.argument("grid", axis=AXES.index(axis))
            case "griddim":
                x, y, z = (self.special(f"griddim.{each}") for each in AXES)
                return b.mul(b.mul(x, y), z)
            case "global" | "gid":
                block, lane = (self.special(f"{part}{dot}{axis}") for part in ("block", "lane"))
                return b.add(b.mul(block, size), lane)
        return b.argument("origin")


def _name_of(operand: Register | Predicate) -> str:
    return f"{'r' if isinstance(operand, Register) else 'p'}{operand.index}"
