"""What each register and predicate can hold where it is read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from atlasasm.isa.checked import CheckedKernel
from atlasasm.isa.image import Image
from atlasasm.isa.instruction import Instruction
from atlasasm.isa.opcode import Role
from atlasasm.isa.operands import PRESET_REGISTERS, Predicate, Register
from atlasasm.isa.types import Type
from atlasasm.verify.dataflow import marks_at_starts
from atlasasm.verify.graph import build_graph

# Stands for the position of a write, where a cell is as it was when the lane started.
START = -1


class Untyped(Enum):
    EMPTY = "empty"
    BOOLEAN = "boolean"


Content = Type | Untyped


class _Use(NamedTuple):
    """A read of a register or predicate. `needs` is empty for an index, which has a choice."""

    cell: int
    needs: tuple[Content, ...]
    operand: Register | Predicate
    role: Role


class _Access(NamedTuple):
    uses: tuple[_Use, ...]
    cell: int | None  # the one written
    leaves: tuple[Content]


class Doubt(NamedTuple):
    """A read that is wrong on some path. `needs` is None for an element's index."""

    pc: int
    operand: Register | Predicate
    role: Role
    needs: Content | None
    contents: tuple[Content, ...]

    def accepts(self, content: Content) -> bool:
        return _is_integer(content) if self.needs is None else content is self.needs

    @property
    def is_certain(self) -> bool:
        """Whether it is wrong on every path."""
        return not any(map(self.accepts, self.contents))

    @property
    def is_ambiguous(self) -> bool:
        """Whether it is an index that can have two integer types."""
        return sum(map(self.accepts, self.contents)) > 1


class Flow:
    """The analysis of one kernel. `doubts` are in the order of the code."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.graph = build_graph(image)
        self.reachable = frozenset(pc for block in self.graph.blocks for pc in block.positions)
        # Unrolled code repeats a few instruction objects many times.
        distinct = {id(instruction): instruction for instruction in image.code}
        accesses = {key: _access(instruction) for key, instruction in distinct.items()}
        self._accesses = [accesses[id(instruction)] for instruction in image.code]
        self._index_types: dict[tuple[int, int], Type] = {}
        self._last_writes: list[dict[int, int]] = []
        self.doubts = sorted(self._check_reads(self._contents_at_starts()), key=lambda d: d.pc)

    def checked_kernel(self) -> CheckedKernel:
        unproven = defaultdict(set)
        for doubt in self.doubts:
            unproven[doubt.pc].add(doubt.operand)
        frozen = {pc: frozenset(operands) for pc, operands in unproven.items()}
        return CheckedKernel(self.image, self.reachable, frozen, self._index_types)

    def origins(self, doubts: Sequence[Doubt]) -> list[dict[int, Content]]:
        """For each doubt, the writes that its read can see, by position, with what they leave."""
        blocks = self.graph.blocks
        block_of = {pc: number for number, block in enumerate(blocks) for pc in block.positions}
        wanted: list[set[int]] = [set() for _ in blocks]
        for doubt in doubts:
            wanted[block_of[doubt.pc]].add(_cell(doubt.operand))
        at_starts = marks_at_starts(self.graph, self._last_writes, wanted, lambda _: START)
        found = []
        for doubt in doubts:
            block, cell = block_of[doubt.pc], _cell(doubt.operand)
            earlier = reversed(range(blocks[block].positions.start, doubt.pc))
            local = next((pc for pc in earlier if self._accesses[pc].cell == cell), None)
            writes = sorted(at_starts[block][cell]) if local is None else [local]
            found.append({pc: self._content(pc, cell) for pc in writes})
        return found

    def _content(self, pc: int, cell: int) -> Content:
        if pc != START:
            return self._accesses[pc].leaves[0]
        return PRESET_REGISTERS[cell][1] if cell in PRESET_REGISTERS else Untyped.EMPTY

    def _contents_at_starts(self) -> list[dict[int, tuple[Content, ...]]]:
        """For each block, the contents of the cells that it reads before it writes them."""
        wanted = []
        for block in self.graph.blocks:
            written: dict[int, int] = {}
            read = set()
            for pc in block.positions:
                uses, cell, _ = self._accesses[pc]
                for use in uses:
                    if use.cell not in written:
                        read.add(use.cell)
                if cell is not None:
                    written[cell] = pc
            self._last_writes.append(written)
            wanted.append(read)
        writes = [
            {cell: self._content(pc, cell) for cell, pc in written.items()}
            for written in self._last_writes
        ]
        return marks_at_starts(self.graph, writes, wanted, lambda cell: self._content(START, cell))

    def _check_reads(self, at_starts: list[dict[int, tuple[Content, ...]]]) -> Iterator[Doubt]:
        for block, held in zip(self.graph.blocks, at_starts, strict=True):
            for pc in block.positions:
                uses, written, leaves = self._accesses[pc]
                for cell, needs, operand, role in uses:
                    contents = held[cell]
                    if contents == needs:
                        continue
                    if not needs:
                        integer = next(filter(_is_integer, contents), Type.u64)
                        assert isinstance(integer, Type)
                        self._index_types[pc, cell] = integer
                        if contents == (integer,):
                            continue
                    yield Doubt(pc, operand, role, needs[0] if needs else None, contents)
                if written is not None:
                    held[written] = leaves


def _is_integer(content: Content) -> bool:
    return isinstance(content, Type) and not content.is_float


def _cell(operand: Register | Predicate) -> int:
    """Registers count up from 0, and predicates down from -1."""
    return operand.index if isinstance(operand, Register) else ~operand.index


def _access(instruction: Instruction) -> _Access:
    uses = []
    for operand, type_, role in instruction.reads():
        if isinstance(operand, Register):
            uses.append(_Use(operand.index, (type_,) if type_ else (), operand, role))
        elif isinstance(operand, Predicate):
            uses.append(_Use(_cell(operand), (Untyped.BOOLEAN,), operand, role))
    target, type_ = instruction.written() or (None, None)
    return _Access(tuple(uses), _cell(target) if target else None, (type_ or Untyped.BOOLEAN,))
