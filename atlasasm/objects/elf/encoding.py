"""The binary encoding of instructions, in 32-bit words.

An instruction is a head word (opcode, types, condition or memory order, and guard sense), the
guard's predicate if it has one, and then each operand. An operand's first word has its kind in the
low byte, and a payload above that.
"""

import bisect
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from atlasasm.isa.instruction import Guard, Instruction, Leaf
from atlasasm.isa.limits import NUMBERED_PREDICATES, NUMBERED_REGISTERS
from atlasasm.isa.module import Body
from atlasasm.isa.opcode import Condition, Opcode, Order, Scope
from atlasasm.isa.operands import (
    LAUNCH_SHARED,
    SPECIALS,
    Address,
    BufferName,
    ConstantName,
    Discard,
    Element,
    FunctionName,
    Index,
    Indirect,
    IntrinsicCall,
    Label,
    Literal,
    LocalName,
    Message,
    Named,
    PhiAddress,
    Predicate,
    Register,
    ScalarName,
    SharedName,
    Special,
)
from atlasasm.isa.table import BY_CODE
from atlasasm.isa.types import Type
from atlasasm.isa.verify.intrinsics import read_callee
from atlasasm.objects.errors import Malformed, TooNew, require

# Operand kinds. Files store these: never change one, and add new ones at the end.
(
    _REGISTER,
    _PREDICATE,
    _SHORT_LITERAL,
    _LITERAL,
    _SPECIAL,
    _SCALAR,
    _BUFFER,
    _LABEL,
    _DISCARD,
    _LAUNCH_SHARED,
    _FUNCTION,
    _CONSTANT,
    _SHARED,
    _ADDRESS,
    _PHI,
    _ELEMENT,
    _LOCAL,
    _INDIRECT,
    _MESSAGE,
    _INTRINSIC,
) = range(1, 21)

_SYMBOL_CLASSES = {_FUNCTION: FunctionName, _CONSTANT: ConstantName, _SHARED: SharedName}
_SYMBOL_KINDS = {class_: kind for kind, class_ in _SYMBOL_CLASSES.items()}
_PAYLOAD_LIMIT = 1 << 24
_WORD_MASK = (1 << 32) - 1
_IF, _UNLESS = 1, 2
_HAS_SOURCE, _NEGATIVE = 1, 2
# No instruction has both a condition and a memory order or scope, so they share a field. A reader
# that knows only conditions then refuses the others, which it would not do for bits of their own.
_ORDERINGS = {
    32 + 4 * (order.value if order else 0) + (scope.value if scope else 0): (order, scope)
    for order in (None, *Order)
    for scope in (None, *Scope)
    if order or scope
}
_ORDERING_FIELDS = {ordering: field for field, ordering in _ORDERINGS.items()}

_Head = tuple[Opcode, Type | None, Type | None, Condition | None, Order | None, Scope | None, int]
_Code = TypeVar("_Code", Type, Condition)


def _indexed_operands(body: Body) -> dict[int, Leaf]:
    """The operands that are encoded as an index into a list, such as labels, by their word."""
    lists: dict[int, Sequence[Leaf]] = {
        _SPECIAL: [Special(name) for name in SPECIALS],
        # Sorted, so that the order in which labels are stored leaves the code unchanged.
        _LABEL: [Label(name) for name in sorted(body.labels)],
        _LOCAL: [LocalName(array.name) for array in body.local],
        _DISCARD: [Discard()],
        _LAUNCH_SHARED: [LAUNCH_SHARED],
    }
    if signature := body.signature:
        scalars = (*(parameter.name for parameter in signature.parameters), *signature.sizes)
        lists[_SCALAR] = [ScalarName(name) for name in scalars]
        lists[_BUFFER] = [BufferName(buffer.name) for buffer in signature.buffers]
    return {
        kind | index << 8: operand
        for kind, operands in lists.items()
        for index, operand in enumerate(operands)
    }


def encode(body: Body) -> tuple[bytes, list[tuple[int, Named]]]:
    """The body's code, and the offset of each operand in it that names a symbol."""
    return _Encoder(body).encode()


class _Encoder:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._indexed = {operand: word for word, operand in _indexed_operands(body).items()}
        self._words: list[int] = []
        self._references: list[tuple[int, Named]] = []

    def encode(self) -> tuple[bytes, list[tuple[int, Named]]]:
        heads: dict[_Head, int] = {}
        put = self._words.append
        for instruction in self._body.instructions:
            guard = instruction.guard
            sense = 0 if guard is None else _UNLESS if guard.negated else _IF
            types = instruction.type, instruction.source_type
            ordering = instruction.order, instruction.scope
            head = instruction.opcode, *types, instruction.condition, *ordering, sense
            put(heads.get(head) or heads.setdefault(head, _pack_head(head)))
            if guard:
                self._operand(guard.predicate)
            for operand in instruction.operands:
                if type(operand) is Register:  # by far the most common
                    put(_REGISTER | operand.index << 8)
                else:
                    self._operand(operand)
        return struct.pack(f"<{len(self._words)}I", *self._words), self._references

    def _operand(self, operand: Leaf) -> None:
        if isinstance(operand, Register):
            self._words.append(_REGISTER | operand.index << 8)
        elif isinstance(operand, Predicate):
            self._words.append(_PREDICATE | operand.index << 8)
        elif isinstance(operand, Literal):
            if operand.bits < _PAYLOAD_LIMIT:
                self._words.append(_SHORT_LITERAL | operand.bits << 8)
            else:
                self._with_u64(_LITERAL, operand.bits)
        elif isinstance(operand, Address):
            kind = _INDIRECT if isinstance(operand, Indirect) else _ADDRESS
            self._with_u64(kind | (operand.index is not None) << 8, operand.displacement)
            self._operand(operand.base)
            if operand.index is not None:
                self._operand(operand.index)
                self._operand(Literal(operand.scale))
        elif isinstance(operand, Element):
            self._words.append(_ELEMENT | len(operand.indices) << 8)
            self._operand(operand.array)
            for index in operand.indices:
                flags = (_HAS_SOURCE if index.source else 0) | (index.offset < 0) * _NEGATIVE
                self._with_u64(flags, abs(index.offset))
                if index.source:
                    self._operand(index.source)
        elif isinstance(operand, PhiAddress):
            self._words.append(_PHI | operand.class_ << 8 | operand.page << 16 | operand.byte << 24)
        elif isinstance(operand, Message):
            self._with_text(_MESSAGE, operand.text, operand.values)
        elif isinstance(operand, IntrinsicCall):
            self._with_text(_INTRINSIC, operand.callee, operand.arguments)
        elif word := self._indexed.get(operand):
            self._words.append(word)
        else:
            assert isinstance(operand, FunctionName | ConstantName | SharedName), operand
            self._references.append((4 * len(self._words), operand))
            self._words.append(_SYMBOL_KINDS[type(operand)])

    def _with_text(self, kind: int, string: str, values: Sequence[Leaf]) -> None:
        text = string.encode()
        self._words += kind | len(values) << 8, len(text)
        self._words += (
            int.from_bytes(text[at : at + 4], "little") for at in range(0, len(text), 4)
        )
        for value in values:
            self._operand(value)

    def _with_u64(self, word: int, value: int) -> None:
        self._words += word, value & _WORD_MASK, value >> 32


def _pack_head(head: _Head) -> int:
    opcode, type_, source_type, condition, order, scope, sense = head
    first, second, third = (
        0 if code is None else code.value + 1 for code in (type_, source_type, condition)
    )
    third = _ORDERING_FIELDS.get((order, scope), third)
    return opcode.code | first << 12 | second << 18 | third << 24 | sense << 30


def _unpack_head(word: int) -> _Head:
    code, sense = word & 0xFFF, word >> 30
    if code not in BY_CODE:
        raise TooNew(f"an instruction of code {code}")
    require(sense <= _UNLESS, "an instruction's guard is of no known kind")
    types = _suffix(Type, word >> 12 & 63), _suffix(Type, word >> 18 & 63)
    field = word >> 24 & 63
    if field in _ORDERINGS:
        return BY_CODE[code], *types, None, *_ORDERINGS[field], sense
    return BY_CODE[code], *types, _suffix(Condition, field), None, None, sense


def _suffix(codes: type[_Code], field: int) -> _Code | None:
    if field > len(codes):
        raise TooNew(f"a {codes.__name__.lower()} of code {field - 1}")
    return codes(field - 1) if field else None


def decode(code: bytes, body: Body, symbol_at: Callable[[int], str]) -> tuple[Instruction, ...]:
    """The instructions of `body`, which supplies the declarations.

    `symbol_at` gives the name that the relocation at an offset in `code` stands for.
    """
    require(len(code) % 4 == 0, f"the code of {body.name} ends inside a word")
    try:
        return _Decoder(code, body, symbol_at).decode()
    except StopIteration:
        raise Malformed(f"the code of {body.name} ends inside an instruction") from None


class _Decoder:
    """It leaves the verifier to check which operand may stand where, hence the `Any` types."""

    def __init__(self, code: bytes, body: Body, symbol_at: Callable[[int], str]) -> None:
        self._body = body
        self._symbol_at = symbol_at
        self._count = len(code) // 4
        self._words: Any = iter(struct.unpack(f"<{self._count}I", code))
        self._next: Callable[[], int] = self._words.__next__
        self._known: dict[int, Any] = _indexed_operands(body)  # and a cache of one-word operands
        variables = sorted(body.variables, key=lambda variable: variable.index)
        self._variables = {
            _REGISTER: [variable for variable in variables if not variable.is_predicate],
            _PREDICATE: [variable for variable in variables if variable.is_predicate],
        }

    def decode(self) -> tuple[Instruction, ...]:
        heads: dict[int, _Head] = {}
        instructions = []
        take, known = self._next, self._known.get
        for word in self._words:
            head = heads.get(word) or heads.setdefault(word, _unpack_head(word))
            opcode, type_, source_type, condition, order, scope, sense = head
            guard = Guard(self._leaf(take()), sense == _UNLESS) if sense else None
            operands = []
            for _ in opcode.slots:
                word = take()
                operands.append(known(word) or self._operand(word))
            instructions.append(
                Instruction(
                    opcode, tuple(operands), type_, source_type, condition, guard, order, scope
                )
            )
        return tuple(instructions)

    def _operand(self, word: int) -> Any:
        kind, payload = word & 255, word >> 8
        if kind in (_ADDRESS, _INDIRECT):
            class_ = Address if kind == _ADDRESS else Indirect
            displacement, base = self._u64(), self._leaf(self._next())
            if not payload:
                return class_(base, None, 1, displacement)
            index, scale = self._leaf(self._next()), self._leaf(self._next())
            require(isinstance(scale, Literal), "an address has a scale that is no number")
            return class_(base, index, scale.bits, displacement)
        if kind == _ELEMENT:
            array = self._leaf(self._next())
            return Element(array, tuple([self._index() for _ in range(payload)]))
        if kind == _PHI:
            return PhiAddress(*payload.to_bytes(3, "little"))
        if kind == _MESSAGE:
            text = self._text()
            return Message(text, tuple([self._leaf(self._next()) for _ in range(payload)]))
        if kind == _INTRINSIC:
            try:
                name, types = read_callee(self._text())
            except ValueError as error:
                raise Malformed(f"in {self._body.name}, {error}") from None
            return IntrinsicCall(
                name, types, tuple([self._leaf(self._next()) for _ in range(payload)])
            )
        return self._leaf(word)

    def _text(self) -> str:
        size = self._next()
        padded = b"".join([self._next().to_bytes(4, "little") for _ in range(0, size, 4)])
        try:
            return padded[:size].decode()
        except UnicodeDecodeError:
            raise Malformed(f"a format in {self._body.name} is not UTF-8") from None

    def _index(self) -> Index:
        flags, magnitude = self._next(), self._u64()
        source = self._leaf(self._next()) if flags & _HAS_SOURCE else None
        return Index(source, -magnitude if flags & _NEGATIVE else magnitude)

    def _leaf(self, word: int) -> Any:
        """An operand that has no operands inside it."""
        if known := self._known.get(word):
            return known
        kind, payload = word & 255, word >> 8
        if kind == _LITERAL:
            return Literal(self._u64())
        if kind in _SYMBOL_CLASSES:
            offset = 4 * (self._count - self._words.__length_hint__() - 1)
            return _SYMBOL_CLASSES[kind](self._symbol_at(offset))
        if kind == _SHORT_LITERAL:
            self._known[word] = Literal(payload)
        elif kind == _REGISTER:
            name = self._private_name(kind, payload) if payload >= NUMBERED_REGISTERS else None
            self._known[word] = Register(payload, name)
        elif kind == _PREDICATE:
            name = self._private_name(kind, payload) if payload >= NUMBERED_PREDICATES else None
            self._known[word] = Predicate(payload, name)
        elif kind > _INTRINSIC or kind == _SPECIAL:
            raise TooNew(f"an operand of code {word:#x}")
        else:
            raise Malformed(f"an operand in {self._body.name} stands for nothing")
        return self._known[word]

    def _private_name(self, kind: int, index: int) -> str:
        variables = self._variables[kind]
        if after := bisect.bisect_right(variables, index, key=lambda variable: variable.index):
            variable = variables[after - 1]
            position = index - variable.index
            if position < (variable.count or 1):
                return variable.name + ("" if variable.count is None else str(position))
        raise Malformed(f"{self._body.name} uses a register or predicate that it does not declare")

    def _u64(self) -> int:
        return self._next() | self._next() << 32
