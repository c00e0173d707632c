"""The scopes and variables of a function that was compiled to PTX.

Positions are indices of its body's instructions, and names are those that the body uses.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from atlasasm.isa.c_types import TypeRecord
from atlasasm.isa.operands import BufferName, ConstantName, LocalName, SharedName

SAVED_PREFIX = "saved_"  # of the local arrays that keep registers during a recursive call

PlaceKind = Literal[
    "register", "parameter", "value", "pointer", "local", "shared", "constant", "buffer"
]
ARRAY_KINDS: dict[type, PlaceKind] = {
    LocalName: "local",
    SharedName: "shared",
    ConstantName: "constant",
    BufferName: "buffer",
}


@dataclass(frozen=True, slots=True)
class Place:
    """Where a variable's bytes from `first_byte` are, between two positions.

    | Kind | They are |
    |---|---|
    | register, parameter | the low bytes of the register, predicate or scalar parameter `name` |
    | value | the low bytes of the constant `offset` |
    | pointer | `offset` bytes past the address that the register `name` holds |
    | local, shared, constant, buffer | `offset` bytes into the array `name` |
    """

    kind: PlaceKind
    name: str = ""
    offset: int = 0
    start: int = 0
    stop: int | None = None  # None for the rest of the body
    first_byte: int = 0
    size: int | None = None  # None for the rest of the variable


@dataclass(frozen=True, slots=True)
class SourceVariable:
    """Where none of its `places` applies, it has been optimised out."""

    name: str
    type: int  # a row of the `types`
    places: tuple[Place, ...] = ()
    line: int = 0
    is_parameter: bool = False


@dataclass(frozen=True, slots=True)
class SourceScope:
    """A pair of braces, or the body of a `function`, which is inlined if it has a `parent`."""

    ranges: tuple[tuple[int, int], ...]  # each from a start to before a stop
    variables: tuple[SourceVariable, ...] = ()
    parent: int | None = None  # an earlier scope
    function: str | None = None


@dataclass(frozen=True, slots=True)
class DebugInfo:
    """Optimised code has one scope, with a kernel's parameters and its shared arrays."""

    scopes: tuple[SourceScope, ...] = ()  # the function's own is first
    statics: tuple[SourceVariable, ...] = ()  # those that it uses from outside its scopes
    types: tuple[TypeRecord, ...] = ()
    result: int | None = None  # the row of the type that the function returns
    is_debug_build: bool = False  # as with -G, so a function with no variables here has none

    def renamed(self, names: Mapping[str, str]) -> "DebugInfo":
        """With new names for some of the module's constants and shared arrays."""

        def moved(variable: SourceVariable) -> SourceVariable:
            places = tuple(
                replace(x, name=names.get(x.name, x.name))
                if x.kind in ("constant", "shared")
                else x
                for x in variable.places
            )
            return replace(variable, places=places)

        scopes = tuple(replace(x, variables=tuple(map(moved, x.variables))) for x in self.scopes)
        return replace(self, scopes=scopes, statics=tuple(map(moved, self.statics)))
