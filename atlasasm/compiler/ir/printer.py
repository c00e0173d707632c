"""The IR as plain values and as text, which `parser.py` reads back.

    kernel double
    .stage ssa
    .block 64 1 1
    b0:
        region [after 0]
        %0 = mul.u64 @lane, 4:u64 !3
        %1 = load.f32 @base(x), %0 [global] !3
        ...

An attribute stands in brackets, and `!3` is the source instruction. A record prints its required
fields in order, and then as `name=value` those that differ from their defaults.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from atlasasm.compiler.ir import ops
from atlasasm.compiler.ir.attributes import NOWHERE, Variable
from atlasasm.compiler.ir.nodes import Block, Function, KernelIR, Linkage, Op, Region
from atlasasm.compiler.ir.types import VOID
from atlasasm.runtime.abi import SourceLocation

# The fields of a kernel that are printed as directives.
DIRECTIVES = tuple(field.name for field in dataclasses.fields(KernelIR))[3:-1]

_WITH_AXES = ("dimension", "grid", "extent")


class Operation(NamedTuple):
    """One line, as plug-in targets get it: see docs/writing-a-target.md."""

    name: str
    arguments: tuple[str, ...] = ()
    result: str = ""
    type: str = ""
    detail: str = ""
    line: int | None = None
    location: SourceLocation = NOWHERE

    def __str__(self) -> str:
        pc, calls = self.location
        words = [
            f"{self.result} =" * bool(self.result),
            ".".join(filter(None, (self.name, self.type))),
            ", ".join(self.arguments),
            f"[{self.detail}]" * bool(self.detail),
            f"!{'/'.join(map(str, (*calls, pc)))}" * (self.location != NOWHERE),
        ]
        text = " ".join(filter(None, words))
        return text if self.line is None else f"{text:<56} ; line {self.line}"


class BranchInfo(NamedTuple):
    """The attribute of `jump` and `branch`."""

    pc: int | None = None
    likely: bool = False
    short: bool = False
    unrolling: int = 1
    lane_offset: int = 0


class FunctionInfo(NamedTuple):
    """The attribute of `function`, which starts one."""

    name: str
    linkage: Linkage = Linkage.INTERNAL


Listing = Mapping[str, tuple[Operation, ...]]


def list_blocks(kernel: KernelIR, lines: Sequence[int] = ()) -> Listing:
    """The blocks by label, and then the pure functions. `lines` has each instruction's line."""
    return _Printer(kernel, lines).listing()


def format_ir(kernel: KernelIR, lines: Sequence[int] = ()) -> str:
    printer, plain = _Printer(kernel, lines), KernelIR(kernel.name)
    text = [f"kernel {kernel.name}"]
    for name in DIRECTIVES:
        if (value := getattr(kernel, name)) != getattr(plain, name):
            text.append(f".{name} {printer.words(value)}")
    for label, operations in printer.listing().items():
        text += [f"{label}:", *(f"    {operation}" for operation in operations)]
    return "\n".join(text) + "\n"


class _Printer:
    def __init__(self, kernel: KernelIR, lines: Sequence[int]) -> None:
        self._kernel, self._lines = kernel, lines
        self._labels = {block: f"b{number}" for number, block in enumerate(kernel.blocks())}
        self._values: dict[Op, str] = {}
        self._variables: dict[Variable, str] = {}
        self._pure: list[Function] = []

    def listing(self) -> Listing:
        listed = {}
        for function in self._kernel.code:
            self._number_values(function)
            for block in function.blocks:
                listed[self._labels[block]] = (*self._heading(function, block), *self._block(block))
        for number, function in enumerate(self._pure):  # which may add further ones to the list
            self._number_values(function)
            listed[f"f{number}"] = tuple(self._block(function.blocks[0]))
        return listed

    def _number_values(self, function: Function) -> None:
        for op in function.ops():
            if op.has_result:
                self._values[op] = f"%{len(self._values)}"

    def _heading(self, function: Function, block: Block) -> Iterator[Operation]:
        if block is not function.blocks[0] or self._kernel.stage is ops.Stage.LOWERED:
            return
        if isinstance(function, Region):
            yield Operation("region", detail=f"after {self.words(function.after)}")
        else:
            info = FunctionInfo(function.name, function.linkage)
            yield Operation("function", detail=self.words(info))

    def _block(self, block: Block) -> Iterator[Operation]:
        for op in block.ops:
            detail = "" if op.attribute is None else self.words(op.attribute)
            if op.kind is ops.PHI:
                detail = f"from {' '.join(self._labels[each] for each in block.predecessors)}"
            result, type_ = self._values.get(op, ""), "" if op.type is VOID else str(op.type)
            operation = Operation(
                op.kind.name, (*map(self._value, op.args),), result, type_, detail
            )
            yield self._located(operation, op.location)
        if block.barrier:
            detail = self.words(block.barrier._replace(location=NOWHERE))
            yield self._located(Operation("barrier", detail=detail), block.barrier.location)
        targets = tuple(self._labels.get(each, "b?") for each in block.successors)
        if targets:
            test = [self._value(block.condition)] if block.condition else []
            name = "branch" if test else "jump"
            hints = block.is_likely, block.ends_short_loop, block.unrolling
            detail = self.words(BranchInfo(block.branch_pc, *hints, block.lane_offset))
            yield Operation(name, (*test, *targets), detail=detail, location=block.location)
        elif not (block.barrier or (block.ops and block.ops[-1].kind is ops.RETURN)):
            yield Operation("end", location=block.location)

    def _located(self, operation: Operation, location: SourceLocation) -> Operation:
        line = self._lines[location.pc] if self._lines and location != NOWHERE else None
        return operation._replace(line=line, location=location)

    def _value(self, op: Op) -> str:
        if not op.kind.is_leaf:
            return self._values.get(op, "%?")  # only IR that fails to verify has such an operand
        if op.kind is ops.CONST:
            return f"{op.number:{'#x' if op.type.is_float else 'd'}}:{op.type}"
        if op.kind is ops.COORDINATE:
            return f"@{op.coordinate}"
        name, parts = op.kind.name, "" if op.attribute is None else self.words(op.attribute)
        if op.kind is ops.ARGUMENT:
            name, key, axis = op.argument
            parts = " ".join([str(key)] * (key != "") + [str(axis)] * (name in _WITH_AXES))
        is_typed = op.kind in (ops.CONSTANTS, ops.UNDEFINED)
        return f"@{name}" + f":{op.type}" * is_typed + f"({parts})" * bool(parts)

    def words(self, value: Any) -> str:
        """An attribute's text."""
        match value:
            case Enum():
                return value.name.lower()
            case Variable():
                return self._variables.setdefault(value, f"${len(self._variables)}.{value.name}")
            case Function():
                if value not in self._pure:
                    self._pure.append(value)
                return f"f{self._pure.index(value)}"
            case tuple() if hasattr(value, "_fields"):
                return " ".join(self._fields(value))
            case tuple():
                return " ".join(map(self._nested, value))
        return str(int(value) if isinstance(value, bool) else value)

    def _fields(self, record: Any) -> Iterator[str]:
        for name, value in record._asdict().items():
            if name not in record._field_defaults:
                yield self._nested(value)
            elif value != record._field_defaults[name]:
                yield f"{name}={self._nested(value)}"

    def _nested(self, value: Any) -> str:
        return f"({self.words(value)})" if isinstance(value, tuple) else self.words(value)
