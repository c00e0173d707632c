"""DWARF's types, as a table of `TypeRecord`s."""

import math
import re
from dataclasses import replace

from atlasasm.frontends.ptx.demangling import demangle
from atlasasm.frontends.ptx.dwarf.entries import Entry
from atlasasm.isa.c_types import CType, MemberRecord, TypeKind, TypeRecord

_MAX_CHAIN = 50  # of pointers, arrays and typedefs; a longer one is a loop, and ends in void
_MAX_NAME = 1000
_MAX_SIZE = 1 << 62
_QUALIFIERS = {"const_type": "const", "volatile_type": "volatile"}
_ALIASES = ("typedef", "restrict_type", "atomic_type", *_QUALIFIERS)
_POINTERS = {"pointer_type": "*", "reference_type": "&", "rvalue_reference_type": "&&"}
_STRUCTS: dict[str, TypeKind] = {
    "structure_type": "struct",
    "class_type": "struct",
    "union_type": "union",
}
# By `DW_ATE_` code. Anything else, such as a character of Unicode, is unsigned.
_ENCODINGS: dict[int | None, TypeKind] = {2: "bool", 4: "float", 5: "signed", 6: "signed"}
_WIDE = {
    "**128-BIT SIGNED INTEGER**": "__int128",
    "**128-BIT UNSIGNED INTEGER**": "unsigned __int128",
}
_HALVES: dict[str, TypeKind] = {"__half": "float", "__nv_bfloat16": "bfloat"}
# NVIDIA's compiler lowers C++ to C, and names what has no name in the source.
_BASE_CLASS = re.compile(r"__[bv]_[\dNSZ]")
_UNNAMED = re.compile(r"(__[CE]\d+|_Z.*Ut\d*_E?)?")
_LAMBDA = re.compile(r"_Z.*Ul.*E\d*_E?")


class TypeTable:
    """It holds the types that it is asked for, and those that they refer to."""

    def __init__(self) -> None:
        self._rows: dict[Entry | None, int] = {}
        self._entries: list[tuple[Entry | None, int] | TypeRecord] = []

    def row(self, entry: Entry | None) -> int:
        """None is void."""
        if entry not in self._rows:
            self._rows[entry] = self._add(entry, 0)
        return self._rows[entry]

    def copied_row(self, type_: CType) -> int:
        """The row of a type that has a table of its own."""
        shift = len(self._entries)
        for record in type_.table:
            target = None if record.target is None else record.target + shift
            members = tuple(replace(x, type=x.type + shift) for x in record.members)
            self._entries.append(replace(record, target=target, members=members))
        return type_.row + shift

    def records(self) -> tuple[TypeRecord, ...]:
        # The list grows as this goes, so a type that refers to itself needs no recursion.
        return tuple(x if isinstance(x, TypeRecord) else self._record(*x) for x in self._entries)

    def _add(self, entry: Entry | None, axis: int) -> int:
        self._entries.append((entry, axis))
        return len(self._entries) - 1

    def _record(self, declared: Entry | None, axis: int) -> TypeRecord:
        """With an `axis`, it is a row of an array of several dimensions."""
        entry, is_const = _resolved(declared)
        name, size = _spelling(declared, axis=axis), _size(entry, axis=axis)
        record = TypeRecord("void", name, size, is_const=is_const)
        if entry is None:
            return record
        if entry.tag == "base_type":
            return replace(record, kind=_ENCODINGS.get(entry.number("encoding"), "unsigned"))
        if entry.tag in _POINTERS:
            kind: TypeKind = "pointer" if entry.tag == "pointer_type" else "reference"
            return replace(record, kind=kind, target=self.row(entry.type))
        if entry.tag == "array_type":
            count, *rest = _dimensions(entry)[axis:]
            target = self._add(entry, axis + 1) if rest else self.row(entry.type)
            is_const = is_const or _resolved(entry.type)[1]
            return replace(record, kind="array", target=target, count=count, is_const=is_const)
        if entry.tag == "enumeration_type":
            return _enum(record, entry)
        if entry.tag in _STRUCTS:
            if size == 2 and entry.text("name") in _HALVES:
                return replace(record, kind=_HALVES[entry.text("name")])
            members = [x for x in entry.children if x.tag in ("member", "inheritance")]
            members += _variants(entry)
            stored = [x for x in members if not x.get("declaration")]  # not static
            return replace(
                record, kind=_STRUCTS[entry.tag], members=tuple(map(self._member, stored))
            )
        return replace(record, kind="function") if entry.tag == "subroutine_type" else record

    def _member(self, entry: Entry) -> MemberRecord:
        name, offset, bits = entry.text("name"), 0, _count(entry, "bit_size")
        match entry.spans:
            case [(_, _, [("plus_uconst", [int(number)])])]:
                offset = number % _MAX_SIZE
        first_bit = _count(entry, "data_bit_offset")
        if (above := entry.number("bit_offset")) is not None:  # DWARF 2 counts from the top
            above = (above + (1 << 63)) % (1 << 64) - (1 << 63)  # negative in a packed struct
            first_bit = 8 * (_count(entry, "byte_size") or _size(entry.type)) - above - bits
        name = "" if _BASE_CLASS.match(name) else name
        return MemberRecord(
            name, self.row(entry.type), offset + first_bit // 8, bits, first_bit % 8
        )


def type_of(entry: Entry) -> CType:
    """The type of a variable or a parameter, with a table of its own."""
    table = TypeTable()
    row = table.row(entry.type)
    return CType(table.records(), row)


def _variants(struct: Entry) -> list[Entry]:
    """The members of a tagged union, in the order of their tags. Numba makes such types."""
    parts = (x for x in struct.children if x.tag == "variant_part")
    variants = (x for part in parts for x in part.children if x.tag == "variant")
    ordered = sorted(variants, key=lambda x: x.number("discr_value") or 0)
    return [x for variant in ordered for x in variant.children if x.tag == "member"]


def _count(entry: Entry, name: str) -> int:
    return (entry.number(name) or 0) % _MAX_SIZE


def _resolved(entry: Entry | None) -> tuple[Entry | None, bool]:
    """What a type is without its typedefs and qualifiers, and whether it is const."""
    is_const = False
    for _ in range(_MAX_CHAIN):
        if entry is None or entry.tag not in _ALIASES:
            return entry, is_const
        is_const |= entry.tag == "const_type"
        entry = entry.type
    return None, is_const


def _dimensions(array: Entry) -> list[int | None]:
    counts = [
        _count(axis, "count") or ((axis.number("upper_bound") or 0) + 1) % _MAX_SIZE
        if axis.get("count") or axis.get("upper_bound") is not None
        else None
        for axis in array.children[:_MAX_CHAIN]
    ]
    return counts or [None]


def _size(entry: Entry | None, axis: int = 0) -> int:
    count = 1
    for _ in range(_MAX_CHAIN):
        entry, _ = _resolved(entry)
        if entry is None:
            break
        if entry.tag != "array_type":
            size = 8 if entry.tag in _POINTERS else _count(entry, "byte_size")
            return min(count * size, _MAX_SIZE)
        count *= math.prod(length or 0 for length in _dimensions(entry)[axis:])
        entry, axis = entry.type, 0
    return 0


def _enum(record: TypeRecord, entry: Entry) -> TypeRecord:
    values = [(demangle(x.text("name")).name, x.number("const_value") or 0) for x in entry.children]
    base, _ = _resolved(entry.type)
    if base:
        is_signed = _ENCODINGS.get(base.number("encoding")) == "signed"
    else:  # NVIDIA's compiler does not say. It is an int by default, and else usually unsigned.
        lowest = min((value for _, value in values), default=0)
        is_signed = lowest < 0 or (record.size == 4 and all(x < 1 << 31 for _, x in values))
    return replace(record, kind="signed" if is_signed else "unsigned", enumerators=tuple(values))


def _spelling(entry: Entry | None, axis: int = 0, in_parameters: bool = False) -> str:
    """As C++ writes a type with no variable's name: `const float *`, `int (*)[4]`."""
    declarator, qualifiers = "", list[str]()
    if axis:
        entry, _ = _resolved(entry)
    for _ in range(_MAX_CHAIN):
        if entry is None:
            break
        if entry.tag in _QUALIFIERS:
            qualifiers.append(_QUALIFIERS[entry.tag])
        elif entry.tag in _POINTERS:
            words = " ".join([*qualifiers, declarator]).rstrip()
            declarator, qualifiers = _POINTERS[entry.tag] + words, []
        elif entry.tag in ("array_type", "subroutine_type"):
            declarator = f"({declarator})" if declarator.startswith(("*", "&")) else declarator
            if entry.tag == "array_type":
                declarator += "".join(f"[{x or ''}]" for x in _dimensions(entry)[axis:])
            elif in_parameters:
                declarator += "(...)"
            else:
                types = [_spelling(x.type, in_parameters=True) for x in entry.children[:_MAX_CHAIN]]
                declarator += f"({', '.join(types)})"
        elif entry.tag not in ("restrict_type", "atomic_type"):
            break
        entry, axis = entry.type, 0
    gap = "" if declarator[:1] in ("", "[") else " "
    return f"{' '.join([*qualifiers, _own_name(entry)])}{gap}{declarator}"[:_MAX_NAME]


def _own_name(entry: Entry | None) -> str:
    if entry is None:
        return "void"
    name = entry.text("name")
    if _UNNAMED.fullmatch(name):
        return f"{_STRUCTS.get(entry.tag, 'enum')} {{...}}"
    return "lambda" if _LAMBDA.fullmatch(name) else _WIDE.get(name) or demangle(name).name
