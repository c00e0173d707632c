"""What the names of a PTX file stand for, and the scopes that hold them."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from atlasasm.frontends.ptx.analysis.call_graph import CallGraph
from atlasasm.frontends.ptx.analysis.register_types import short_addressed_names
from atlasasm.frontends.ptx.analysis.register_usage import RegisterUsage
from atlasasm.frontends.ptx.analysis.strings import StringFlow
from atlasasm.frontends.ptx.builder import MAX_INSTRUCTIONS, NameAllocator, Value
from atlasasm.frontends.ptx.dwarf.declarations import SourceDeclarations
from atlasasm.frontends.ptx.errors import PtxError
from atlasasm.frontends.ptx.locations import LineTable
from atlasasm.frontends.ptx.short_pointers import SHORT_SHIFT, ShortFrame
from atlasasm.frontends.ptx.syntax import Item, Name, Prototype, PtxFunction, Targets
from atlasasm.frontends.ptx.types import Layout
from atlasasm.isa.c_types import Declared
from atlasasm.isa.module import External, ModuleVariable, SharedArray
from atlasasm.isa.operands import BufferName, ConstantName, Label, LocalName, ScratchName
from atlasasm.support.diagnostics import SourceFile

_NUMBERED = re.compile(r"(.*?)(0|[1-9][0-9]{0,9})")


@dataclass(slots=True)
class RegisterSymbol:
    """A `.reg`, which has several parts if it is a vector or a .b128."""

    parts: list[Value]


@dataclass(slots=True)
class ArraySymbol:
    """A variable in memory."""

    space: str
    array: BufferName | ConstantName | ScratchName
    layout: Layout


@dataclass(slots=True)
class ParameterSymbol:
    """A `.param` that is held as words of equal width, and not in memory."""

    words: list[Value]
    layout: Layout
    is_writable: bool = True


@dataclass(slots=True)
class FunctionSymbol:
    name: str  # in the module
    function: PtxFunction


@dataclass(slots=True)
class UnsupportedSymbol:
    """Such as a texture. Declaring one does no harm, but using it does."""

    reason: str


Symbol = (
    RegisterSymbol
    | ArraySymbol
    | ParameterSymbol
    | FunctionSymbol
    | UnsupportedSymbol
    | Label
    | Prototype
    | Targets
)


class PtxScope:
    """The names of a file, or of one pair of braces."""

    def __init__(self, outer: "PtxScope | None" = None) -> None:
        self._outer = outer
        self._symbols: dict[str, Symbol] = {}
        self._ranges: dict[str, tuple[int, Callable[[str], Symbol]]] = {}

    def declare(self, name: Name, symbol: Symbol) -> None:
        if name.text in self._symbols:
            raise PtxError("DuplicateName", f"{name.text} is declared twice", name)
        self._symbols[name.text] = symbol

    def declare_range(self, name: Name, count: int, make: Callable[[str], Symbol]) -> None:
        """`%r<100>`. Most of those are never used, so each is made at its first use."""
        self._ranges[name.text] = count, make

    def symbols(self) -> list[Symbol]:
        return list(self._symbols.values())

    def find(self, text: str) -> Symbol | None:
        symbol = self._symbols.get(text)
        if symbol is not None:
            return symbol
        if self._ranges and (match := _NUMBERED.fullmatch(text)) and match[1] in self._ranges:
            count, make = self._ranges[match[1]]
            if int(match[2]) < count:
                self._symbols[text] = made = make(text)
                return made
        return self._outer.find(text) if self._outer else None


@dataclass
class FileContext:
    """What the functions of one file share."""

    source: SourceFile
    lines: LineTable
    debug: SourceDeclarations
    scope: PtxScope = field(default_factory=PtxScope)
    names: NameAllocator = field(default_factory=NameAllocator)
    variables: list[ModuleVariable] = field(default_factory=list)
    external_variables: dict[str, External] = field(default_factory=dict)  # by their names in PTX
    initial_bytes: int = 0  # of all the variables
    shared: list[SharedArray] = field(default_factory=list)
    functions: dict[str, FunctionSymbol] = field(default_factory=dict)  # by their names in PTX
    # The parameters in the source of each kernel for which they are known, by its name in PTX.
    declared: Mapping[str, Sequence[Declared]] = field(default_factory=dict)
    items: Sequence[Item] = ()
    instructions_left: int = MAX_INSTRUCTIONS

    @functools.cached_property
    def calls(self) -> CallGraph:
        return CallGraph(self.items)

    @functools.cached_property
    def strings(self) -> StringFlow:
        return StringFlow(self.items, self.calls)


@dataclass
class FunctionContext:
    """What the statements of one function share."""

    file: FileContext
    function: PtxFunction
    scope: PtxScope  # the innermost
    end: Label  # where `ret` goes, to pass back the results
    carry: Value | None = None  # the condition code, once an instruction has used it
    stack: tuple[LocalName, Value] | None = None  # for `alloca`: its array, and the bytes in use
    short_frame: ShortFrame | None = None  # once its address has been taken
    unaligned_barriers: set[int] = field(default_factory=set)  # by the index of the instruction

    @functools.cached_property
    def short_parameters(self) -> dict[str, int]:
        """The 32-bit address of each of a kernel's parameters that has one."""
        function = self.function
        taken = short_addressed_names(function.body) if function.is_kernel and function.body else ()
        names = [x.name.text for x in function.parameters if x.name.text in taken]
        return {name: number << SHORT_SHIFT for number, name in enumerate(names, 1)}

    @functools.cached_property
    def usage(self) -> RegisterUsage:
        return RegisterUsage(self.function)
