"""One PTX instruction under translation, and the table of the functions that rewrite them."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import replace

from atlasasm.frontends.ptx.analysis.call_graph import function_address
from atlasasm.frontends.ptx.builder import RewriteBuilder, Value
from atlasasm.frontends.ptx.constants import bare, float_value
from atlasasm.frontends.ptx.errors import PtxError, UnsupportedError
from atlasasm.frontends.ptx.short_pointers import short_frame
from atlasasm.frontends.ptx.special_registers import VECTORS, special_register
from atlasasm.frontends.ptx.symbols import (
    ArraySymbol,
    FunctionContext,
    FunctionSymbol,
    ParameterSymbol,
    RegisterSymbol,
    Symbol,
    UnsupportedSymbol,
)
from atlasasm.frontends.ptx.syntax import (
    Binary,
    Expression,
    Float,
    Memory,
    Name,
    PtxStatement,
    Subscript,
    Unary,
    VectorOperand,
    names_in,
    parts_of,
)
from atlasasm.frontends.ptx.types import UNSIGNED, PtxType, split_word
from atlasasm.frontends.ptx.unsupported import refusal_of
from atlasasm.isa.operands import Address, Indirect, Literal, Register
from atlasasm.isa.pointers import SHARED_SHIFT
from atlasasm.isa.types import Type, value_of
from atlasasm.support.diagnostics import listed

Rewrite = Callable[["PtxOperation"], None]

ANY_TYPE = "*"
# By the instruction's name, and then by its last type, which is "" if it has none.
REWRITES: dict[str, dict[str, Rewrite]] = {}

_COMPONENTS = {letter: index % 4 for index, letter in enumerate("xyzwrgba")}


def instruction(names: str, types: str = "") -> Callable[[Rewrite], Rewrite]:
    """Adds a row for each name and type. Both are separated by spaces."""

    def add(rewrite: Rewrite) -> Rewrite:
        for name in names.split():
            REWRITES.setdefault(name, {}).update(dict.fromkeys(types.split() or [""], rewrite))
        return rewrite

    return add


class PtxOperation:
    """A rewrite takes the modifiers that it knows, reads its sources, and then writes.

    A modifier that it leaves is an error, so none is ever silently ignored.
    """

    def __init__(
        self, statement: PtxStatement, code: RewriteBuilder, context: FunctionContext
    ) -> None:
        self.word, self.code, self.context = statement.word.text, code, context
        self.name, modifiers, self.types = split_word(self.word)
        self.modifiers = list(modifiers)
        self.operands = statement.operands
        self.guard: Value | None = None  # only for a rewrite that applies its guard itself
        self.is_negated = statement.is_negated

    def translate(self) -> None:
        if refusal := refusal_of(self.word):
            raise UnsupportedError(refusal)
        rows = REWRITES.get(self.name)
        if rows is None:
            near = difflib.get_close_matches(self.name[:40], REWRITES, n=1)
            hint = f"did you mean {near[0]}?" if near else None
            raise PtxError("SyntaxError", f"PTX has no instruction {self.name}", hint=hint)
        type_name = self.types[-1].name if self.types else ""
        rewrite = rows.get(type_name) or rows.get(ANY_TYPE)
        if rewrite is None:
            known = listed((f".{x}" for x in rows if x), "or") if any(rows) else "no type"
            raise self.error(f"{self.name} takes {known}")
        rewrite(self)
        if self.modifiers:
            raise self.error(f"{self.word} cannot have the modifier .{self.modifiers[0]}")

    def error(self, message: str, at: Expression | None = None) -> PtxError:
        return PtxError("InvalidOperand", message, at if isinstance(at, Name) else None)

    # Modifiers

    @property
    def type(self) -> PtxType:
        """The type of an instruction that has just one."""
        if len(self.types) != 1:
            raise self.error(f"{self.name} takes one type")
        return self.types[0]

    def option(self, *names: str) -> str | None:
        """Take the first of the instruction's modifiers that is one of these."""
        for modifier in self.modifiers:
            if modifier in names:
                self.modifiers.remove(modifier)
                return modifier
        return None

    def flag(self, name: str) -> bool:
        return self.option(name) is not None

    def require(self, *names: str) -> str:
        if found := self.option(*names):
            return found
        raise self.error(f"{self.word} needs {listed((f'.{x}' for x in names), 'or')}")

    # Operands

    def unpack(self, count: int, most: int = 0) -> list[Expression]:
        """The operands, which must number `count`, or up to `most`."""
        if not count <= len(self.operands) <= max(count, most):
            wanted = f"{count} to {most}" if most else count
            raise self.error(f"{self.word} takes {wanted} operands, not {len(self.operands)}")
        return self.operands

    def sources(self, count: int, type_: Type | None = None) -> list[Value]:
        """The `count` operands after the destination, in the instruction's type by default."""
        return [self.read(x, type_ or self.type.machine) for x in self.unpack(count + 1)[1:]]

    def result(self, value: Value) -> None:
        self.write(self.operands[0], value)

    def symbol(self, name: Name) -> Symbol:
        symbol = self.context.scope.find(name.text)
        if symbol is None:
            raise PtxError("UndefinedName", f"{name.text} is not declared", name)
        if isinstance(symbol, UnsupportedSymbol):
            raise UnsupportedError(symbol.reason)
        return symbol

    def register(self, operand: Expression) -> Value | None:
        """The scalar register, or part of a vector register, that the operand names."""
        if type(operand) is not Name:
            is_wrapped = (
                type(operand) is VectorOperand and len(operand.items) == 1
            )  # as Triton writes
            return self.register(parts_of(operand)[0]) if is_wrapped else None
        base, _, component = operand.text.partition(".")
        symbol = self.context.scope.find(base)
        if type(symbol) is not RegisterSymbol:
            return None
        if not component and len(symbol.parts) == 1:
            return symbol.parts[0]
        if len(symbol.parts) > _COMPONENTS.get(component, len(symbol.parts)):
            return symbol.parts[_COMPONENTS[component]]
        raise self.error(f"{operand.text} is not one value", operand)

    def preferred_type(self, operand: Expression, type_: PtxType, *, is_move: bool = False) -> Type:
        """For an instruction whose sign does not matter: the type that needs no cast.

        A move only copies bits, so it may take a float's type too.
        """
        register, machine = self.register(operand), type_.machine
        own = register and register.type
        return (
            own if own and own.bits == machine.bits and (is_move or not own.is_float) else machine
        )

    def read(self, operand: Expression, type_: Type, *, may_be_wider: bool = False) -> Value:
        """A source. In `st` and `cvt`, a register `may_be_wider`, and its low bits count."""
        value = self.register(operand)
        if value is None:
            return self._computed(bare(operand), type_)
        own = self._checked_type(operand, value, type_, may_be_wider)
        if own.bits > type_.bits:
            value = value.cast(UNSIGNED[own.bits]) if own.is_float else value
            value = value.to(UNSIGNED[type_.bits] if type_.is_float else type_)
        return value.cast(type_)

    def read_as(self, operand: Expression, type_: PtxType, wanted: Type) -> Value:
        """A source of the PTX type, with its bits in a `preferred_type`."""
        return self.read(operand, wanted if self.register(operand) else type_.machine).cast(wanted)

    def predicate(self, operand: Expression) -> Value:
        """A source `p`, `!p` or constant."""
        if isinstance(operand, int):
            return self.code.literal(bool(operand), None)
        if isinstance(operand, Unary) and operand.operator == "!":
            return ~self.predicate(operand.operand)
        value = self.register(operand)
        if value is None and isinstance(operand, Name):
            value = special_register(self.code, operand.text)
            if value is None:
                self.symbol(operand)
        if value is None or value.type is not None:
            raise self.error(f"{self.word} needs a predicate here", operand)
        return value

    def write(self, operand: Expression, value: Value, *, may_be_wider: bool = False) -> None:
        """In `ld` and `cvt`, a register `may_be_wider`, and a signed value extends its sign."""
        target = self.register(operand)
        if target is None:
            if isinstance(operand, Name) and operand.text == "_":
                return
            if isinstance(operand, Name):
                self.symbol(operand)
            raise self.error(f"{self.word} needs a register to write to", operand)
        if value.type is None:
            if target.type is not None:
                raise self.error(f"{self.word} needs a predicate to write to", operand)
        else:
            own = self._checked_type(operand, target, value.type, may_be_wider)
            if own.bits > value.type.bits:
                value = value.cast(UNSIGNED[value.type.bits]) if value.type.is_float else value
                value = value.to(UNSIGNED[own.bits] if own.is_float else own)
            value = value.cast(own)
        self.code.move(target, value)

    def write_all(self, operands: Sequence[Expression], values: Sequence[Value]) -> None:
        """Write several destinations at once, even if one of them is also a later value."""
        targets = {x.operand for x in map(self.register, operands) if x}
        values = [self.code.copy(x) if x.operand in targets else x for x in values]
        for operand, value in zip(operands, values, strict=True):
            self.write(operand, value)

    def pair(self, operand: Expression) -> tuple[Expression, Expression | None]:
        """The destinations `d|p`, of which the second is optional."""
        if isinstance(operand, Binary) and operand.operator == "|":
            return operand.left, operand.right
        return operand, None

    def elements(self, operand: Expression, length: int) -> list[Expression]:
        """The parts of a vector: either `{a, b}`, or a vector register."""
        parts: list[Expression] = operand.items if isinstance(operand, VectorOperand) else [operand]
        if isinstance(operand, Name) and length > 1:
            symbol = None if operand.text in VECTORS else self.symbol(operand)
            if symbol is None or isinstance(symbol, RegisterSymbol):
                count = len(symbol.parts) if symbol else 4
                names = (f"{operand.text}.{x}" for x in "xyzw"[:count])
                parts = [Name(text, operand.line, operand.column) for text in names]
        if len(parts) != length:
            raise self.error(f"{self.word} needs a vector of {length} here", operand)
        return parts

    def place(self, operand: Expression) -> tuple[Expression, int]:
        """The base and the constant offset of `[base + offset]`."""
        if isinstance(operand, Subscript) and isinstance(operand.index, int):
            symbol = self.symbol(operand.array)
            if layout := getattr(symbol, "layout", None):
                return operand.array, operand.index * layout.element_size
        if isinstance(operand, Subscript):
            return operand, 0
        if not isinstance(operand, Memory) or len(operand.items) != 1:
            raise self.error(f"{self.word} needs an address in brackets", operand)
        base, offset = bare(operand.items[0]), 0
        while isinstance(base, Binary) and base.operator in "+-" and isinstance(base.right, int):
            offset += base.right if base.operator == "+" else -base.right
            base = base.left
        return base, offset

    def address(self, operand: Expression) -> Address:
        """A memory operand. All arrays share one address space, so the PTX space does not count."""
        base, offset = self.place(operand)
        register = self.register(base)
        if register is None and isinstance(base, Name):
            symbol = self.symbol(base)
            if isinstance(symbol, ArraySymbol):
                return Address(symbol.array, displacement=offset & Type.u64.mask)
        frame = self.context.short_frame if "local" in split_word(self.word)[1] else None
        is_narrow = register and register.type and register.type.bits == 32
        if frame and (frame.start or is_narrow):
            return replace(frame.address(self.pointer(base)), displacement=offset & Type.u64.mask)
        if is_narrow:
            offset = int(value_of(offset & Type.u32.mask, Type.i32))
            # The sum wraps at 32 bits, but a small offset cannot wrap into any shared array.
            if abs(offset) >= 1 << SHARED_SHIFT - 1:
                base, offset = Binary("+", base, offset), 0
        pointer, offset = self.pointer(base), offset & Type.u64.mask
        if not isinstance(pointer.operand, Register):
            pointer = self.code.copy(pointer)
        assert isinstance(pointer.operand, Register)
        return Indirect(pointer.operand, displacement=offset)

    def pointer(self, operand: Expression) -> Value:
        """An address as a u64. A register may hold a shared address in 32 bits."""
        first = operand.left if isinstance(operand, Binary) else operand
        register = self.register(first)
        is_narrow = register and register.type and register.type.bits == 32
        return self.read(operand, Type.u32 if is_narrow else Type.u64).to(Type.u64)

    def _checked_type(
        self, operand: Expression, register: Value, wanted: Type, may_be_wider: bool
    ) -> Type:
        own = register.type
        if own and (own.bits == wanted.bits or (may_be_wider and own.bits > wanted.bits)):
            return own
        name = next(names_in([operand]))
        has = f"has {own.bits} bits" if own else "is a predicate"
        message = f"{name.text} {has}, but {self.word} needs {wanted.bits} bits here"
        raise PtxError("TypeMismatch", message, name)

    def _computed(self, operand: Expression, type_: Type) -> Value:
        """A source that is no register."""
        code = self.code
        match operand:
            case int() if not (type_.is_float and operand):
                return code.literal(operand, type_)
            case Float(pattern, bits) if bits == type_.bits:
                return Value(code, Literal(pattern), type_)
            case Float() if type_.is_float:
                return code.literal(float_value(operand), type_)
            case Float() if type_.bits == 32:
                return code.literal(float_value(operand), Type.f32).cast(type_)
            case Binary("+" | "-" as sign, left, int(right)) if not type_.is_float:
                return self.read(left, type_) + (right if sign == "+" else -right)
            case Subscript(array, index) if not type_.is_float:
                symbol = self.symbol(array)
                if isinstance(symbol, ArraySymbol):
                    register = self.register(next(names_in([index]), index))
                    count = self.read(index, (register and register.type) or Type.u64)
                    offset = count.to(Type.u64) * symbol.layout.element_size
                    return self.read(array, type_) + offset.to(type_)
            case Name() if self.register(operand):
                return self.read(operand, type_)
            case VectorOperand([only]):
                return self.read(only, type_)
            case Name("%envreg1" | "%envreg2") if not self._may_wait_for_grid():
                return code.literal(0, type_)
            case Name(text) if not type_.is_float:
                if value := special_register(code, text):
                    return self._special(operand, value, type_)
                symbol = self.symbol(operand)
                if isinstance(symbol, ArraySymbol):
                    if frame := short_frame(text, symbol.array, type_.bits):
                        self.context.short_frame = frame
                        if frame.start:
                            return code.literal(frame.start, type_)
                    if type_.bits < (32 if symbol.space == "shared" else 64):
                        what = f"a {type_.bits}-bit address of .{symbol.space} memory"
                        raise UnsupportedError(f"{what} is not supported")
                    return code.compute("lea", Type.u64, Address(symbol.array)).to(type_)
                if isinstance(symbol, ParameterSymbol) and type_.bits == 32:
                    if text not in self.context.short_parameters:
                        raise UnsupportedError("a 32-bit address of .param memory is not supported")
                    return code.literal(self.context.short_parameters[text], type_)
                if isinstance(symbol, FunctionSymbol) and type_.bits == 64:
                    return code.literal(function_address(symbol.function.name.text), type_)
        raise self.error(f"{self.word} cannot read this operand as {type_}", operand)

    def _may_wait_for_grid(self) -> bool:
        """Under -G, `this_grid()` reads the address of the grid's barrier even if it is unused."""
        return self.context.function.name.text in self.context.file.calls.with_atomics

    def _special(self, name: Name, value: Value, type_: Type) -> Value:
        if value.type is None:
            raise self.error(f"{name.text} is a predicate", name)
        return value.to(type_)
