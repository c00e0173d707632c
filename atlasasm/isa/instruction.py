"""One instruction: what it reads and writes, and its assembly text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from atlasasm.isa.opcode import Condition, Effect, Opcode, Order, Role, Scope, Slot
from atlasasm.isa.operands import (
    Address,
    Element,
    FunctionName,
    Index,
    Indirect,
    IntrinsicCall,
    Label,
    Literal,
    Memory,
    Message,
    Operand,
    PhiAddress,
    Predicate,
    Register,
    ScratchName,
    Source,
)
from atlasasm.isa.printing import quoted
from atlasasm.isa.types import Type, format_value, value_of

# An operand that contains no other operand.
Leaf = Operand | ScratchName

_WRITING_ROLES = (Role.DESTINATION, Role.OLD_VALUE, Role.COUNTER, Role.PREDICATE_DESTINATION)
_READING_ROLES = (Role.SOURCE, Role.CHOICE, Role.COUNTER, Role.CLASS_REGISTER, Role.PREDICATE)


class Guard(NamedTuple):
    """The `.p` or `.!p` of a control instruction."""

    predicate: Predicate
    negated: bool = False


class Read(NamedTuple):
    """An operand that is read. `type` is None for a predicate, an index or a printed value."""

    operand: Source | Predicate
    type: Type | None
    role: Role


@dataclass(frozen=True, slots=True)
class Instruction:
    """`operands` has one entry for each of the opcode's slots."""

    opcode: Opcode
    operands: tuple[Operand, ...] = ()
    type: Type | None = None
    source_type: Type | None = None
    condition: Condition | None = None
    guard: Guard | None = None
    order: Order | None = None
    scope: Scope | None = None

    @property
    def category(self) -> str:
        return self.opcode.category

    @property
    def is_control_flow(self) -> bool:
        return Effect.BRANCHES in self.opcode.effects

    @property
    def falls_through(self) -> bool:
        """Whether control may go on to the next instruction."""
        return bool(self.guard) or self.opcode.name not in ("bra", "ret", "exit", "trap")

    @property
    def is_memory_access(self) -> bool:
        return bool(self.opcode.effects & (Effect.LOADS | Effect.STORES))

    @property
    def is_pool_operation(self) -> bool:
        return Effect.POOL in self.opcode.effects

    @property
    def is_atomic(self) -> bool:
        """Whether it is an atomic, or a load or store with a memory order."""
        return self.category == "atomic" or (self.order is not None and self.is_memory_access)

    @property
    def memory(self) -> Memory | None:
        """The address operand, if there is one. `lea` has one, but accesses nothing."""
        for operand in self.operands:
            if isinstance(operand, Memory):
                return operand
        return None

    def slot_type(self, slot: Slot) -> Type | None:
        if isinstance(slot.type, str):
            return self.type if slot.type == "T" else self.source_type
        return slot.type

    def written(self) -> tuple[Register | Predicate, Type | None] | None:
        """The destination and the type that it gets, which is None for a predicate."""
        slots = self.opcode.slots
        if slots and slots[0].role in _WRITING_ROLES:
            target = self.operands[0]
            if isinstance(target, Register | Predicate):
                return target, self.slot_type(slots[0])
        return None

    def reads(self) -> Iterator[Read]:
        """The operands that it reads, in order. Registers of a range have no `name`."""
        if self.guard:
            yield Read(self.guard.predicate, None, Role.PREDICATE)
        for slot, operand in zip(self.opcode.slots, self.operands, strict=True):
            if slot.role in _READING_ROLES:
                yield Read(cast("Source | Predicate", operand), self.slot_type(slot), slot.role)
            elif slot.role is Role.RANGE:
                first, count = cast(tuple[Register, Literal], self.operands[1:])
                for index in range(first.index, first.index + count.bits):
                    yield Read(Register(index), self.type, slot.role)
            elif isinstance(operand, Address):
                for part in (operand.base, operand.index):
                    if part is not None and not isinstance(part, ScratchName):
                        yield Read(part, Type.u64, slot.role)
            elif isinstance(operand, Element):
                yield from (Read(i.source, None, slot.role) for i in operand.indices if i.source)
            elif isinstance(operand, Message):
                yield from (Read(value, None, slot.role) for value in operand.values)
            elif isinstance(operand, IntrinsicCall):
                for argument, type_ in zip(operand.arguments, operand.types, strict=True):
                    yield Read(argument, type_, Role.SOURCE)

    def leaves(self) -> Iterator[Leaf]:
        """Every operand, with addresses taken apart."""
        if self.guard:
            yield self.guard.predicate
        for operand in self.operands:
            if isinstance(operand, Address):
                yield operand.base
                if operand.index:
                    yield operand.index
            elif isinstance(operand, Element):
                yield operand.array
                yield from (index.source for index in operand.indices if index.source)
            elif isinstance(operand, Message):
                yield from operand.values
            elif isinstance(operand, IntrinsicCall):
                yield from operand.arguments
            else:
                yield operand

    def map_leaves(self, change: Callable[[Leaf], Leaf]) -> "Instruction":
        """A copy with each leaf replaced by one of the same class."""

        def leaf(part: Leaf | None) -> Leaf | None:
            return part and change(part)

        def whole(operand: Operand) -> Operand:
            if isinstance(operand, Address):
                return replace(operand, base=leaf(operand.base), index=leaf(operand.index))  # type: ignore[arg-type]
            if isinstance(operand, Element):
                indices = tuple(Index(leaf(i.source), i.offset) for i in operand.indices)  # type: ignore[arg-type]
                return Element(leaf(operand.array), indices)  # type: ignore[arg-type]
            if isinstance(operand, Message):
                return Message(operand.text, tuple(map(change, operand.values)))  # type: ignore[arg-type]
            if isinstance(operand, IntrinsicCall):
                return replace(operand, arguments=tuple(map(change, operand.arguments)))  # type: ignore[arg-type]
            return cast(Operand, change(operand))

        guard = self.guard and Guard(cast(Predicate, change(self.guard[0])), self.guard.negated)
        return replace(self, operands=tuple(map(whole, self.operands)), guard=guard)

    @property
    def mnemonic(self) -> str:
        """The first word of the text, such as `setlt.u32` or `bra.!p0`."""
        text = self.opcode.mnemonic
        if self.condition:
            text += self.condition.name if text == "set" else f".{self.condition.name}"
        text += "".join(f".{each.name}" for each in (self.order, self.scope) if each)
        text += "".join(f".{type_}" for type_ in (self.type, self.source_type) if type_)
        if self.guard:
            text += f".{'!' if self.guard.negated else ''}{self.guard.predicate}"
        return text

    def __str__(self) -> str:
        written = list(zip(self.opcode.slots, self.operands, strict=True))
        while written and _is_default(*written[-1]):
            written.pop()
        texts = (self._operand_text(slot, operand) for slot, operand in written)
        return f"{self.mnemonic} {', '.join(texts)}".rstrip()

    def _operand_text(self, slot: Slot, operand: Operand) -> str:
        match operand:
            case Literal(bits):
                type_ = self.slot_type(slot)
                if type_ is None or slot.role is Role.BITS:
                    return str(bits)
                return f"{bits:#x}" if slot.name == "mask" else literal_text(bits, type_)
            case Label(name) | FunctionName(name):
                return f"@{name}"
            case PhiAddress(class_, page, byte):
                return f"[Φ({class_}, {page}, {byte})]"
            case Message(text, values):
                return ", ".join([quoted(text), *map(str, values)])
            case IntrinsicCall(_, types, arguments):
                texts = map(_argument_text, arguments, types)
                return ", ".join([quoted(operand.callee), *texts])
            case Indirect(base, None, _, 0):
                return f"*{base}"
            case Indirect():
                return f"*({_address_text(operand)[1:-1]})"
            case Address():
                return _address_text(operand)
            case Element(array, indices):
                return f"{array}[{', '.join(map(_index_text, indices))}]"
        return str(operand)


def _is_default(slot: Slot, operand: Operand) -> bool:
    return isinstance(operand, Literal) and operand.bits == slot.default


def literal_text(bits: int, type_: Type) -> str:
    """Source text for a value, which keeps the sign of a NaN."""
    text = format_value(bits, type_)
    return "-nan" if text == "nan" and bits & type_.sign_bit else text


def _argument_text(argument: Register | Literal, type_: Type) -> str:
    return literal_text(argument.bits, type_) if isinstance(argument, Literal) else str(argument)


def _signed_term(value: int) -> str:
    return f" - {-value}" if value < 0 else f" + {value}"


def _address_text(address: Address) -> str:
    base = address.base
    text = f"buf{base.bits}" if isinstance(base, Literal) else str(base)
    if address.index:
        text += f" + {address.index}" + (f"*{address.scale}" if address.scale != 1 else "")
    if address.displacement or not address.index:
        text += _signed_term(int(value_of(address.displacement, Type.i64)))
    return f"[{text}]"


def _index_text(index: Index) -> str:
    if index.source is None:
        return str(index.offset)
    return f"{index.source}{_signed_term(index.offset) if index.offset else ''}"
