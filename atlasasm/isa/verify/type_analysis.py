"""Which types each register and predicate can hold where it is read, and whether it is written."""

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import filterfalse, repeat
from typing import NamedTuple, cast

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.image import Image
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Opcode, Role
from atlasasm.isa.operands import (
    PRESET_REGISTERS,
    Address,
    Element,
    Indirect,
    IntrinsicCall,
    Literal,
    Message,
    Predicate,
    Register,
    key_of,
)
from atlasasm.isa.types import ALL_TYPES, INTEGER_TYPES, Type
from atlasasm.isa.verify.cfg import build_cfg
from atlasasm.isa.verify.dataflow import solve_forward

# The pc of the implicit definition that every register and predicate has when a lane starts.
START = -1


class Untyped(Enum):
    """What a cell (a register or predicate) holds, when that is not a value of a `Type`."""

    EMPTY = "empty"
    BOOLEAN = "boolean"


Content = Type | Untyped
Contents = tuple[Content, ...]

# An instruction's uses and definition: the cells that it reads, the contents that make each read
# right, the cell that it writes, and what it writes there. A plain tuple, for speed.
_Access = tuple[Sequence[int], Iterable[Contents], int | None, Contents]

# By the type of a register's read. An index has none, and no contents prove it outright.
_EXACTLY: dict[Type | None, Contents] = {None: (), **{type_: (type_,) for type_ in Type}}
_BOOLEAN = (Untyped.BOOLEAN,)
_COMPOUND_ROLES = (Role.MEMORY, Role.MESSAGE, Role.INTRINSIC)


class UnprovenRead(NamedTuple):
    """A read that is wrong on some path. `needs` is None for an index or a printed register."""

    pc: int
    operand: Register | Predicate
    role: Role
    needs: Content | None
    contents: Contents

    def accepts(self, content: Content) -> bool:
        return content in _open_types(self.role) if self.needs is None else content is self.needs

    @property
    def is_certain(self) -> bool:
        """Whether the read is wrong on every path."""
        return not any(map(self.accepts, self.contents))

    @property
    def is_ambiguous(self) -> bool:
        """Whether it is an index or a printed register that can have two types."""
        return sum(map(self.accepts, self.contents)) > 1


def _open_types(role: Role) -> tuple[Type, ...]:
    """The types that suit a read for which the instruction names none."""
    return ALL_TYPES if role is Role.MESSAGE else INTEGER_TYPES


class TypeAnalysis:
    """The analysis of one kernel. `unproven_reads` are in the order of the code."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.graph = build_cfg(image)
        self.reachable = frozenset(pc for block in self.graph.blocks for pc in block.positions)
        # Unrolled code repeats a few instruction objects many times.
        distinct = {id(instruction): instruction for instruction in image.code}
        accesses = {key: _access(instruction) for key, instruction in distinct.items()}
        self._accesses = [accesses[id(instruction)] for instruction in image.code]
        self._unproven: dict[int, frozenset[Register | Predicate]] = {}
        self._index_types: dict[tuple[int, int], Type] = {}
        self.printed_types: dict[int, dict[Register, Type]] = {}  # by pc, where there is just one
        self._last_writes: list[dict[int, int]] = []
        unproven = self._check_reads(self._contents_on_entry())
        self.unproven_reads = sorted(unproven, key=lambda read: read.pc)

    def checked_kernel(self) -> CheckedKernel:
        return CheckedKernel(self.image, self.reachable, self._unproven, self._index_types)

    def reaching_definitions(
        self, reads: Sequence[tuple[int, Register | Predicate]]
    ) -> list[dict[int, Content]]:
        """For each read, the pcs of the writes that reach it, with what they write."""
        blocks = self.graph.blocks
        block_of = {pc: number for number, block in enumerate(blocks) for pc in block.positions}
        wanted: list[set[int]] = [set() for _ in blocks]
        for read_pc, operand in reads:
            wanted[block_of[read_pc]].add(key_of(operand))
        on_entry = solve_forward(self.graph, self._last_writes, wanted, lambda _: START)
        found = []
        for read_pc, operand in reads:
            block, cell = block_of[read_pc], key_of(operand)
            earlier = reversed(range(blocks[block].positions.start, read_pc))
            local = next((pc for pc in earlier if self._written(pc) == cell), None)
            writes = sorted(on_entry[block][cell]) if local is None else [local]
            found.append({pc: self._content(pc, cell) for pc in writes})
        return found

    def _written(self, pc: int) -> int | None:
        _, _, cell, _ = self._accesses[pc]
        return cell

    def _content(self, pc: int, cell: int) -> Content:
        if pc != START:
            _, _, _, (content,) = self._accesses[pc]
            return content
        return PRESET_REGISTERS[cell][1] if cell in PRESET_REGISTERS else Untyped.EMPTY

    def _contents_on_entry(self) -> list[dict[int, Contents]]:
        """For each block, the contents of the cells that it reads before it writes them."""
        wanted = []
        for block in self.graph.blocks:
            written: dict[int, int] = {}
            read: set[int] = set()
            for pc in block.positions:
                cells, _, cell, _ = self._accesses[pc]
                read.update(filterfalse(written.__contains__, cells))
                if cell is not None:
                    written[cell] = pc
            self._last_writes.append(written)
            wanted.append(read)
        writes = [
            {cell: self._content(pc, cell) for cell, pc in written.items()}
            for written in self._last_writes
        ]
        return solve_forward(self.graph, writes, wanted, lambda cell: self._content(START, cell))

    def _check_reads(self, on_entry: list[dict[int, Contents]]) -> Iterator[UnprovenRead]:
        for block, held in zip(self.graph.blocks, on_entry, strict=True):
            for pc in block.positions:
                cells, required, written, result = self._accesses[pc]
                if not all(map(operator.eq, map(held.__getitem__, cells), required)):
                    if isinstance(cells, range):
                        yield self._check_range(pc, cells, held)
                    else:
                        yield from self._check_operands(pc, held)
                if written is not None:
                    held[written] = result

    def _check_range(self, pc: int, cells: range, held: dict[int, Contents]) -> UnprovenRead:
        """Report one register of a range: the first that is always wrong, or else the first."""
        needs = self.image.code[pc].type
        wrong = tuple(cell for cell in cells if held[cell] != (needs,))
        self._unproven[pc] = _registers(wrong)
        worst = next((cell for cell in wrong if needs not in held[cell]), wrong[0])
        return UnprovenRead(pc, Register(worst), Role.RANGE, needs, held[worst])

    def _check_operands(self, pc: int, held: dict[int, Contents]) -> Iterable[UnprovenRead]:
        """One for each register and type that it is read as. Also records the types of indices."""
        found = {}
        for operand, type_, role in self.image.code[pc].reads():
            if not isinstance(operand, Register | Predicate):
                continue
            contents = held[key_of(operand)]
            needs = type_ if isinstance(operand, Register) else Untyped.BOOLEAN
            if needs is None:
                type_ = next((t for t in _open_types(role) if t in contents), Type.u64)
                self._index_types[pc, operand.index] = type_
                if role is Role.MESSAGE and {*contents} - {Untyped.EMPTY} == {type_}:
                    self.printed_types.setdefault(pc, {})[cast(Register, operand)] = type_
            if contents != (needs or type_,):
                found[operand, needs] = UnprovenRead(pc, operand, role, needs, contents)
        if found:
            self._unproven[pc] = frozenset(operand for operand, _ in found)
        return found.values()


@functools.lru_cache(maxsize=16)
def _registers(indices: tuple[int, ...]) -> frozenset[Register]:
    """Cached, so that the iterations of an unrolled loop share one large set."""
    return frozenset(map(Register, indices))


@functools.cache
def _operand_types(
    opcode: Opcode, type_: Type | None, source_type: Type | None
) -> tuple[list[tuple[int, Contents]], bool, Contents]:
    """What each read slot must hold, whether the first slot is written, and what it gets."""
    placeholders = tuple(Register(slot) for slot in range(len(opcode.slots)))
    model = Instruction(opcode, placeholders, type_, source_type)
    target, result = model.written() or (None, None)
    reads: list[tuple[int, Contents]] = [
        (cast(Register, operand).index, _EXACTLY[as_type])
        for operand, as_type, _ in (() if opcode.category == "reduction" else model.reads())
    ]
    reads += [
        (index, ()) for index, slot in enumerate(opcode.slots) if slot.role in _COMPOUND_ROLES
    ]
    return reads, target is not None, _EXACTLY[result] or _BOOLEAN


def _access(instruction: Instruction) -> _Access:
    """A quick equivalent of `reads()` and `written()`, as this runs for every instruction."""
    opcode, operands = instruction.opcode, instruction.operands
    reads, writes, result = _operand_types(opcode, instruction.type, instruction.source_type)
    target = operands[0] if writes else None
    written = key_of(target) if isinstance(target, (Register, Predicate)) else None
    if opcode.category == "reduction":
        # A range may be thousands of registers long, so it is never expanded.
        _, first, count = cast(tuple[Register, Register, Literal], operands)
        return range(first.index, first.index + count.bits), repeat(result), written, result
    cells: list[int] = []
    required: list[Contents] = []
    if instruction.guard:
        cells.append(key_of(instruction.guard.predicate))
        required.append(_BOOLEAN)
    for slot, needs in reads:
        operand = operands[slot]
        if type(operand) is Register:
            cells.append(operand.index)
            required.append(needs)
        elif type(operand) is Predicate:
            cells.append(~operand.index)
            required.append(_BOOLEAN)
        elif type(operand) is Element:
            for index in operand.indices:
                if type(index.source) is Register:
                    cells.append(index.source.index)
                    required.append(_EXACTLY[None])
        elif type(operand) is Address or type(operand) is Indirect:
            for part in (operand.base, operand.index):
                if type(part) is Register:
                    cells.append(part.index)
                    required.append(_EXACTLY[Type.u64])
        elif type(operand) is Message:
            for value in operand.values:
                if isinstance(value, Register | Predicate):
                    cells.append(key_of(value))
                    required.append(_EXACTLY[None] if type(value) is Register else _BOOLEAN)
        elif type(operand) is IntrinsicCall:
            for argument, type_ in zip(operand.arguments, operand.types, strict=True):
                if type(argument) is Register:
                    cells.append(argument.index)
                    required.append(_EXACTLY[type_])
    return cells, required, written, result
