"""The types of C++, as debug information describes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

TypeKind = Literal[
    "void", "bool", "signed", "unsigned", "float", "bfloat", "pointer", "reference", "array",
    "struct", "union", "function",
]  # fmt: skip

_MAX_NESTING = 100  # only a damaged table, in which a type holds itself, nests so deeply


@dataclass(frozen=True, slots=True)
class MemberRecord:
    """A base class and an anonymous union have no name. A bit-field has `bits`."""

    name: str
    type: int
    offset: int
    bits: int = 0
    first_bit: int = 0  # the lowest, counted from the byte at `offset`


@dataclass(frozen=True, slots=True)
class TypeRecord:
    """A row of a table of types, which refer to each other by row, since they may form cycles.

    A typedef or a const type is a copy under another name. An enum is an integer that has
    `enumerators`, and CUDA's `__half` and `__nv_bfloat16` are floats.
    """

    kind: TypeKind
    name: str  # as C++ spells it, such as `const float *`
    size: int = 0  # 0 if it is incomplete
    target: int | None = None  # of a pointer or a reference, or an array's element
    count: int | None = None  # an array's length, if it has one
    is_const: bool = False
    members: tuple[MemberRecord, ...] = ()
    enumerators: tuple[tuple[str, int], ...] = ()


class Member(NamedTuple):
    name: str
    type: "CType"
    offset: int
    bits: int = 0
    first_bit: int = 0


class Part(NamedTuple):
    """An element or a field. `path` follows a variable's name, as `[3].x` does."""

    path: str
    type: "CType"
    offset: int  # of its first byte in the whole


@dataclass(frozen=True, slots=True)
class CType:
    """One row of a table, with the rows that it refers to as types."""

    table: tuple[TypeRecord, ...]
    row: int = 0

    def __repr__(self) -> str:
        return f"<CType {self.name}>"

    def __str__(self) -> str:
        return self.name

    @property
    def record(self) -> TypeRecord:
        """Void if the table, which may come from a file, has no such row."""
        return self.table[self.row] if 0 <= self.row < len(self.table) else _VOID

    @property
    def kind(self) -> TypeKind:
        return self.record.kind

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def size(self) -> int:
        return self.record.size

    @property
    def count(self) -> int | None:
        return self.record.count

    @property
    def is_const(self) -> bool:
        return self.record.is_const

    @property
    def enumerators(self) -> dict[str, int]:
        return dict(self.record.enumerators)

    @property
    def target(self) -> "CType":
        """What a pointer or a reference points at, or an array's element. Otherwise void."""
        row = self.record.target
        return CType(self.table, -1 if row is None else row)

    @property
    def dtype_name(self) -> str | None:
        """NumPy's name for a number or a bool, such as `float32`."""
        stems = {"signed": "int", "unsigned": "uint", "float": "float", "bfloat": "bfloat"}
        if self.kind in stems and self.size in (1, 2, 4, 8):
            return f"{stems[self.kind]}{8 * self.size}"
        return "bool" if self.kind == "bool" else None

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The lengths of an array, outermost first. Any other type has none."""
        return tuple(array.count for array in self._nested()[:-1])

    @property
    def element(self) -> "CType":
        """The type without its `shape`."""
        return self._nested()[-1]

    def _nested(self) -> list["CType"]:
        types = [self]
        while types[-1].kind == "array" and len(types) < _MAX_NESTING:
            types.append(types[-1].target)
        return types

    @property
    def members(self) -> list[Member]:
        """The fields of a struct or a union, with those of its bases and anonymous members."""
        found: list[Member] = []
        pending = [(member, 0) for member in reversed(self.record.members)]
        budget = _MAX_NESTING
        while pending:
            member, base = pending.pop()
            type_, offset = CType(self.table, member.type), base + member.offset
            if member.name:
                found.append(Member(member.name, type_, offset, member.bits, member.first_bit))
            elif type_.record.members and (budget := budget - 1) > 0:
                pending += [(inner, offset) for inner in reversed(type_.record.members)]
        return found

    def part_at(self, offset: int, size: int = 1) -> Part:
        """The smallest element or field that holds the `size` bytes from `offset`.

        An array's first index may be out of its range, so a stray access reads `tile[32][0]`.
        """
        part = Part("", self, 0)
        for _ in range(_MAX_NESTING):
            inner = part.type._part_below(offset - part.offset, size)
            if inner is None:
                break
            part = Part(part.path + inner.path, inner.type, part.offset + inner.offset)
        return part

    def _part_below(self, offset: int, size: int) -> Part | None:
        if self.kind == "array" and (step := self.target.size):
            # Several numbers are named by the first, as a vector access of `x[4]` is.
            is_inside = offset % step + size <= step or size != self.size or not self.count
            index = offset // step
            return Part(f"[{index}]", self.target, index * step) if is_inside else None
        holders = [
            member
            for member in self.members
            if not member.bits and 0 <= offset - member.offset <= member.type.size - size
        ]
        return Part(f".{holders[0].name}", holders[0].type, holders[0].offset) if holders else None


class Declared(NamedTuple):
    """A parameter or a variable of the source. A parameter's name may be empty."""

    name: str
    type: CType


class Declarations(NamedTuple):
    """What a compiler knows of its source and leaves out of its PTX, by symbol."""

    parameters: Mapping[str, tuple[Declared, ...]]  # of kernels
    variables: Mapping[str, Declared]


_VOID = TypeRecord("void", "void")
