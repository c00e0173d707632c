"""A function's scopes and variables, in the terms of its translated body."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from atlasasm.frontends.ptx.builder import Value
from atlasasm.frontends.ptx.dwarf.declarations import (
    function_name,
    is_marker,
    parameters_of,
    variable_name,
)
from atlasasm.frontends.ptx.dwarf.entries import Entry, Step
from atlasasm.frontends.ptx.dwarf.flow import PlaceFlow
from atlasasm.frontends.ptx.dwarf.types import TypeTable
from atlasasm.frontends.ptx.symbols import (
    ArraySymbol,
    FileContext,
    ParameterSymbol,
    PtxScope,
    RegisterSymbol,
)
from atlasasm.frontends.ptx.syntax import (
    Binary,
    Memory,
    Name,
    PtxBlock,
    PtxFunction,
    PtxStatement,
    Subscript,
)
from atlasasm.isa.debug_info import (
    ARRAY_KINDS,
    DebugInfo,
    Place,
    SourceScope,
    SourceVariable,
)
from atlasasm.isa.module import Body
from atlasasm.isa.operands import Label, Literal, Predicate, Register, ScalarName
from atlasasm.support.diagnostics import Expansion

_CONSTANT_MASK = (1 << 128) - 1
_TARGET = re.compile(r"^[ \t]*\.target\b[\w, \t]*", re.MULTILINE)


def with_debug_info(
    body: Body,
    file: FileContext,
    function: PtxFunction,
    scope: PtxScope,
    labels: Mapping[str, Label],
) -> Body:
    """`scope` is that of the function's braces, and `labels` are all of its own, by PTX name."""
    assert body.cuda
    positions = {text: body.labels[x.name] for text, x in labels.items() if x.name in body.labels}
    return _ScopeReader(body, file, scope, positions).body(function)


class _ScopeReader:
    def __init__(
        self, body: Body, file: FileContext, scope: PtxScope, positions: dict[str, int]
    ) -> None:
        self._body, self._file, self._scope, self._positions = body, file, scope, positions
        self._registers = {variable.name for variable in body.variables}
        self._types = TypeTable()
        self._scopes: list[SourceScope] = []
        self._placed: set[Entry] = set()
        self._calls: list[Expansion | None] = [None] * len(body.locations)
        # Optimised code has its inlined calls in its `.loc`s.
        self._has_calls = any(location.expansion for location in body.locations)

    def body(self, function: PtxFunction) -> Body:
        body, debug = self._body, self._file.debug
        assert body.cuda
        entry, name = debug.function_entry(function.name.text), function_name(function.name.text)
        whole = SourceScope(((0, len(body.locations)),), function=name)
        if entry and debug.is_own:
            self._add_scope(entry, whole, None)
        elif entry and function.is_kernel:
            self._scopes.append(replace(whole, variables=self._parameters(entry, function)))
        else:
            self._scopes.append(whole)
        statics = tuple(self._statics(function))
        result = self._types.row(entry.type) if entry and function.results else None
        target = _TARGET.search(self._file.source.text)
        is_debug = bool(entry and debug.is_own and target and "debug" in target[0])
        info = DebugInfo(tuple(self._scopes), statics, self._types.records(), result, is_debug)
        locations = tuple(
            at._replace(expansion=call) if call else at
            for at, call in zip(body.locations, self._calls, strict=True)
        )
        return replace(body, locations=locations, cuda=replace(body.cuda, debug=info))

    def _parameters(self, entry: Entry, function: PtxFunction) -> tuple[SourceVariable, ...]:
        """An optimised kernel's, with the values that the launch gave them."""
        entries = parameters_of(entry)
        if len(entries) != len(function.parameters):
            return ()
        return tuple(
            self._variable(each, self._of_symbol(declaration.name.text, 0))
            for each, declaration in zip(entries, function.parameters, strict=True)
        )

    def _statics(self, function: PtxFunction) -> Iterator[SourceVariable]:
        assert function.body
        for name in dict.fromkeys(_names_in(function.body)):
            symbol = self._scope.find(name)
            if not isinstance(symbol, ArraySymbol) or symbol.space in ("local", "param"):
                continue
            entry = self._file.debug.variable_entry(name)
            places = tuple(self._of_symbol(name, 0))
            if given := self._file.debug.given.get(name):
                yield SourceVariable(given.name, self._types.copied_row(given.type), places)
            elif entry is None:
                yield SourceVariable(variable_name(name), self._types.row(None), places)
            elif entry not in self._placed:
                yield self._variable(entry, places)

    def _add_scope(self, entry: Entry, scope: SourceScope, call: Expansion | None) -> None:
        number = len(self._scopes)
        variables = [x for x in entry.children if x.tag in ("formal_parameter", "variable")]
        self._placed.update(variables)
        located = tuple(self._variable(x, self._places(x)) for x in variables if not is_marker(x))
        self._scopes.append(replace(scope, variables=located))
        for child in entry.children:
            ranges = tuple(filter(None, (self._range(*pair) for pair in child.ranges)))
            if child.tag == "lexical_block" and (ranges or not child.ranges):
                self._add_scope(child, SourceScope(ranges or scope.ranges, (), number), call)
            elif child.tag == "inlined_subroutine" and ranges:
                name = function_name(child.symbol)
                inner = self._add_call(child, name, ranges, call)
                self._add_scope(child, SourceScope(ranges, (), number, name), inner)

    def _add_call(
        self, entry: Entry, name: str, ranges: Sequence[tuple[int, int]], outer: Expansion | None
    ) -> Expansion | None:
        if self._has_calls:
            return None
        file, line, column = (entry.number(f"call_{x}") or 0 for x in ("file", "line", "column"))
        at = self._file.lines.call_site(file, line, column, entry.text("name"))
        call = Expansion("call", name, (at or self._body.location)._replace(expansion=outer))
        for start, stop in ranges:
            self._calls[start:stop] = [call] * (stop - start)
        return call

    def _variable(self, entry: Entry, places: Sequence[Place]) -> SourceVariable:
        name, row = variable_name(entry.text("name")), self._types.row(entry.type)
        line, is_parameter = entry.number("decl_line") or 0, entry.tag == "formal_parameter"
        return SourceVariable(name, row, tuple(places), line & 0xFFFF_FFFF, is_parameter)

    def _range(self, low: int, high: int) -> tuple[int, int] | None:
        """None if it is empty."""
        symbols = map(self._file.debug.sections.symbol_at, (low, high))
        start, stop = (self._positions.get(symbol[0]) if symbol else None for symbol in symbols)
        if start is None or stop is None:
            return None
        stop += stop == len(self._body.instructions)  # with the implied end
        return (start, stop) if start < stop else None

    def _places(self, entry: Entry) -> list[Place]:
        constant = entry.get("const_value")
        if isinstance(constant, list) and all(type(x) is int and 0 <= x < 256 for x in constant):
            constant = int.from_bytes(constant, "little")
        if isinstance(constant, int):
            return [_value(constant)]
        places: list[Place] = []
        for low, high, steps in entry.spans:
            if low is None or high is None:
                places += self._pieces(steps)
            elif span := self._range(low, high):
                places += [replace(x, start=span[0], stop=span[1]) for x in self._pieces(steps)]
        return self._flow.corrected(places) if any(x.stop for x in places) else places

    @cached_property
    def _flow(self) -> PlaceFlow:
        return PlaceFlow(self._body)

    def _pieces(self, steps: list[Step]) -> Iterator[Place]:
        first_byte = begin = 0
        for index, (name, arguments) in enumerate(steps):
            if name in ("piece", "bit_piece"):
                size = arguments[0] if name == "piece" else arguments[0] // 8
                for place in self._evaluate(steps[begin:index])[:1]:
                    yield replace(place, first_byte=first_byte, size=size)
                first_byte, begin = first_byte + size, index + 1
        if not begin:
            yield from self._evaluate(steps)

    def _evaluate(self, steps: list[Step]) -> list[Place]:
        """The forms that compilers write for PTX. Any other has no place."""
        if [name for name, _ in steps[-2:]] == ["swap", "xderef"]:  # Clang's, for an address space
            steps = steps[:-3]
        offset = 0
        while steps and steps[-1][0] == "plus_uconst":
            steps, offset = steps[:-1], offset + steps[-1][1][0]
        match steps:
            case [("addr", [address])]:
                symbol = self._file.debug.sections.symbol_at(address)
                return self._of_symbol(symbol[0], symbol[1] + offset) if symbol else []
            case [("regx", [number])] | [("bregx", [number, 0]), ("stack_value", _)] if not offset:
                return self._of_symbol(_register_name(number), 0)
            case [("regx", [number]), ("deref", _)]:
                return self._pointed_at(number, offset)
            case [("bregx", [number, displacement])]:
                return self._pointed_at(number, offset + displacement)
            case [(name, [int(number)]), ("stack_value", _)] if name.startswith("const"):
                return [_value(number)]
            case [(name, []), ("stack_value", _)] if name.startswith("lit"):
                return [_value(int(name[3:]))]
        return []

    def _pointed_at(self, number: int, offset: int) -> list[Place]:
        registers = self._of_symbol(_register_name(number), 0)[:1]
        return [Place("pointer", x.name, offset) for x in registers if x.kind == "register"]

    def _of_symbol(self, name: str, offset: int) -> list[Place]:
        match self._scope.find(name):
            case ArraySymbol(array=array):
                return [Place(ARRAY_KINDS[type(array)], array.name, offset)]
            case RegisterSymbol(parts) | ParameterSymbol(parts) if not offset:
                return list(self._of_values(parts))
        return []

    def _of_values(self, values: Sequence[Value]) -> Iterator[Place]:
        first_byte = 0
        for value in values:
            operand, size = value.operand, value.type.size if value.type else 1
            # A register that no instruction uses is not in the body.
            if isinstance(operand, Register | Predicate) and operand.name in self._registers:
                yield Place("register", operand.name or "", first_byte=first_byte, size=size)
            elif isinstance(operand, ScalarName):
                yield Place("parameter", operand.name, first_byte=first_byte, size=size)
            elif isinstance(operand, Literal):
                yield Place("value", offset=operand.bits, first_byte=first_byte, size=size)
            first_byte += size


def _names_in(block: PtxBlock) -> Iterator[str]:
    """Those in its operands, in order."""
    pending: list[object] = [block]
    while pending:
        match pending.pop():
            case Name(text):
                yield text
            case PtxStatement(operands=items) | Memory(items) | PtxBlock(items=items):
                pending += reversed(items)
            case Binary(left=inner) | Subscript(array=inner):
                pending.append(inner)


def _value(number: int) -> Place:
    return Place("value", offset=number if -(1 << 127) <= number < 0 else number & _CONSTANT_MASK)


def _register_name(number: int) -> str:
    """PTX has no register numbers, so DWARF has the characters of a name as one."""
    return number.to_bytes((number.bit_length() + 7) // 8, "big").decode(errors="replace")
