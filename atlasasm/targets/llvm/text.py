"""The text of an LLVM module: types, constants, numbered values and declarations."""

import functools
import re
from collections.abc import Hashable, Sequence, Set
from typing import NamedTuple

from atlasasm.compiler.ir.types import PTR, VOID, ValueType, Vector

_VECTOR = re.compile(r"<(\d+) x (\w+)>")


class LlvmValue(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


@functools.cache
def spelled(type_: ValueType) -> str:
    if isinstance(type_, Vector):
        return f"<{type_.lanes} x {spelled(type_.element)}>"
    if type_.is_float:
        return "float" if type_.bits == 32 else "double"
    return str(type_) if type_ in (PTR, VOID) else f"i{type_.bits}"


@functools.cache
def mangled(type_: str) -> str:
    """How an intrinsic's name spells a type."""
    if vector := _VECTOR.fullmatch(type_):
        return f"v{vector[1]}{mangled(vector[2])}"
    return {"float": "f32", "double": "f64", "ptr": "p0"}.get(type_, type_)


def integer(value: int, bits: int = 64) -> LlvmValue:
    return LlvmValue(f"i{bits}", str(value & (1 << bits) - 1))


def constant(bits: int, type_: ValueType) -> LlvmValue:
    if isinstance(type_, Vector):
        return LlvmValue(spelled(type_), f"splat ({constant(bits, type_.element)})")
    word = integer(bits, type_.bits)
    return (
        LlvmValue(spelled(type_), f"bitcast ({word} to {spelled(type_)})")
        if type_.is_float
        else word
    )


class LlvmText:
    """Instructions go to the body of the current function. The module defines `own_functions`."""

    def __init__(
        self, own_functions: Set[str], permuted_lanes: int, sve_bits: int, targets: Sequence[str]
    ) -> None:
        self._own_functions, self.permuted_lanes = own_functions, permuted_lanes
        self.sve_bits, self.targets = sve_bits, targets
        self.lowerings: dict[str, tuple[str, str]] = {}  # of intrinsics: a head and a body
        self.declarations: dict[str, str] = {}
        self.value_count = self.vector_count = 0
        self._slots: dict[Hashable, tuple[LlvmValue, str]] = {}
        self._lines: list[str] = []

    def take_body(self) -> str:
        slots = (f"{slot.name} = alloca {type_}" for slot, type_ in self._slots.values())
        body, self._slots, self._lines = "\n".join([*slots, *self._lines]), {}, []
        return body

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def value(self, type_: str, instruction: str) -> LlvmValue:
        self.value_count += 1
        self.vector_count += type_.startswith("<")
        self._lines.append(f"%v{self.value_count} = {instruction}")
        return LlvmValue(type_, f"%v{self.value_count}")

    def slot(self, key: Hashable, type_: str) -> LlvmValue:
        """Stack memory, which all uses of one key share."""
        if key not in self._slots:
            self._slots[key] = LlvmValue("ptr", f"%s{len(self._slots)}"), type_
        return self._slots[key][0]

    def table(self, element: str, entries: Sequence[LlvmValue]) -> LlvmValue:
        table = f"private constant [{len(entries)} x {element}] [{', '.join(map(str, entries))}]"
        declared = self.declarations.setdefault(table, f"@table{len(self.declarations)} = {table}")
        return LlvmValue("ptr", declared.split()[0])

    def unrolling(self, count: int) -> str:
        """The metadata that asks for it, of which each loop needs its own."""
        name, hint = f"!{len(self.declarations)}", f'!{{!"llvm.loop.unroll.count", i32 {count}}}'
        self.declarations[name] = f"{name} = distinct !{{{name}, {hint}}}"
        return name

    def cast(self, opcode: str, a: LlvmValue, type_: str) -> LlvmValue:
        return a if a.type == type_ else self.value(type_, f"{opcode} {a} to {type_}")

    def call(self, type_: str, name: str, *args: LlvmValue) -> LlvmValue:
        if name not in self._own_functions:
            self.declarations[name] = f"declare {type_} @{name}({', '.join(a.type for a in args)})"
        text = f"call {type_} @{name}({', '.join(map(str, args))})"
        if type_ != "void":
            return self.value(type_, text)
        self.do(text)
        return LlvmValue(type_, "")

    def intrinsic(self, name: str, *args: LlvmValue) -> LlvmValue:
        """One that is overloaded on the type of its first argument, which it also returns."""
        return self.call(args[0].type, f"llvm.{name}.{mangled(args[0].type)}", *args)

    def address(self, base: LlvmValue, offset: LlvmValue | int) -> LlvmValue:
        bytes_ = integer(offset) if isinstance(offset, int) else offset
        return self.value("ptr", f"getelementptr i8, {base}, {bytes_}")

    def load(self, type_: str, address: LlvmValue) -> LlvmValue:
        return self.value(type_, f"load {type_}, {address}, align 1")
