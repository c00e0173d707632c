"""The one machine type of each PTX register, and the parameters that registers cannot hold."""

from collections import Counter

from atlasasm.frontends.ptx.syntax import (
    Binary,
    Expression,
    Memory,
    Name,
    PtxBlock,
    Subscript,
    VectorOperand,
    names_in,
    statements_of,
)
from atlasasm.frontends.ptx.types import PtxType, split_word
from atlasasm.isa.types import Type

_SHORT_MOVE = "mov.b32"


class RegisterTypes:
    """An untyped register is a float if most instructions use it as one. Other uses cast it."""

    def __init__(self, body: PtxBlock) -> None:
        uses = []
        for statement in statements_of(body):
            name, _, types = split_word(statement.word.text)
            for position, operand in enumerate(statement.operands if types else ()):
                type_ = types[0 if position == 0 and name != "setp" else -1]
                for part in operand.items if type(operand) is VectorOperand else [operand]:
                    if type(part) is Name and not type_.is_untyped:
                        uses.append((part.text, type_.machine))
        self._commonest: dict[tuple[str, int], Type] = {}
        for (register, machine), _ in Counter(uses).most_common():
            self._commonest.setdefault((register, machine.bits), machine)

    def of(self, name: str, declared: PtxType) -> Type | None:
        if declared.name == "pred":
            return None
        machine = declared.machine
        if not declared.is_untyped or declared.name == "b128":
            return machine
        commonest = self._commonest.get((name, machine.bits), machine)
        if commonest.is_float:
            return commonest
        # Most 32-bit values are C's ints, and most 64-bit ones are pointers.
        return Type.i32 if machine.bits == 32 else machine


def addressed_names(body: PtxBlock) -> set[str]:
    """Any `.param` among these has its address taken, or is indexed by a register."""
    names: set[str] = set()
    for statement in statements_of(body):
        name = split_word(statement.word.text)[0]
        if name in ("mov", "cvta") and statement.word.text != _SHORT_MOVE:
            names.update(x.text for x in names_in(statement.operands[1:]))
        elif name in ("ld", "st"):
            names.update(x.text for x in names_in(filter(_is_indexed, statement.operands)))
    return names


def short_addressed_names(body: PtxBlock) -> set[str]:
    """Any `.param` among these has a 32-bit address, and stays in registers."""
    moves = (x for x in statements_of(body) if x.word.text == _SHORT_MOVE)
    return {name.text for move in moves for name in names_in(move.operands[1:])}


def _is_indexed(operand: Expression) -> bool:
    match operand:
        case Subscript(_, index) | Memory([Binary(_, _, index)]):
            return not isinstance(index, int)
    return False
