"""A fused kernel's code while it is written, with as many registers and labels as it likes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from atlasasm.isa.instruction import Instruction, Leaf
from atlasasm.isa.limits import NUMBERED_PREDICATES, NUMBERED_REGISTERS
from atlasasm.isa.module import Body, RegisterVariable
from atlasasm.isa.operands import Label, Literal, Predicate, Register, key_of
from atlasasm.support.diagnostics import Location
from atlasasm.support.graphs import reached


class Line(NamedTuple):
    instruction: Instruction
    at: Location
    message: str | None = None  # of an assertion


class Listing:
    def __init__(self) -> None:
        self.lines: list[Line | Label] = []
        self._registers = 0

    def new_registers(self, count: int = 1) -> int:
        """The first number of as many registers, and of as many predicates."""
        self._registers += count
        return self._registers - count

    def body(self, name: str, at: Location) -> Body:
        """Without its declarations. It leaves out what computed the addresses that are gone."""
        written = [line.instruction for line in self.lines if isinstance(line, Line)]
        live, jumps = _live_registers(written), {x.operands[-1:] for x in written}
        lines: list[Line] = []
        labels = {}
        for line in self.lines:
            if isinstance(line, Line):
                lines += [line] * (_result(line.instruction) in live)
            elif (line,) in jumps:
                labels[line.name] = len(lines)
        used = {key for line in lines for key in _keys(line.instruction)}
        # They stay in order, so those of a reduction stay consecutive.
        registers, predicates = (sorted(x for x in used if (x < 0) == y) for y in (False, True))
        named: dict[int, Leaf] = {
            key: Register(NUMBERED_REGISTERS + n, f"_r{n}") for n, key in enumerate(registers)
        }
        for n, key in enumerate(reversed(predicates)):
            named[key] = Predicate(NUMBERED_PREDICATES + n, f"_p{n}")

        def renamed(leaf: Leaf) -> Leaf:
            return named[key_of(leaf)] if isinstance(leaf, Register | Predicate) else leaf

        variables = (
            RegisterVariable("_r", NUMBERED_REGISTERS, False, len(registers)),
            RegisterVariable("_p", NUMBERED_PREDICATES, True, len(predicates)),
        )
        return Body(
            name,
            tuple(line.instruction.map_leaves(renamed) for line in lines),
            labels,
            variables=tuple(x for x in variables if x.count),
            messages={index: x.message for index, x in enumerate(lines) if x.message},
            locations=(*(line.at for line in lines), at),
            location=at,
        )


def _keys(instruction: Instruction) -> Iterator[int]:
    operands = *instruction.leaves(), *(read.operand for read in instruction.reads())
    return (key_of(x) for x in operands if isinstance(x, Register | Predicate))


def _result(instruction: Instruction) -> int | None:
    """The register or predicate that it writes, if that is all that it can do."""
    opcode, written = instruction.opcode, instruction.written()
    divisor = instruction.operands[-1] if opcode.name in ("div", "rem") else None
    is_safe = opcode.name == "lea" or (isinstance(divisor, Literal) and divisor.bits)
    is_pure = not opcode.effects and (is_safe or not opcode.faults)
    return key_of(written[0]) if written and is_pure else None


def _live_registers(code: list[Instruction]) -> set[int | None]:
    """With None, which stands for the instructions that must stay."""
    sources: dict[int | None, list[int]] = defaultdict(list)
    for instruction in code:
        reads = (read.operand for read in instruction.reads())
        keys = (key_of(x) for x in reads if isinstance(x, Register | Predicate))
        sources[_result(instruction)] += keys
    return reached([None], sources.__getitem__)
