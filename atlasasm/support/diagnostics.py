"""Source locations, the diagnostics that point at them, and how those are printed."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

WARNINGS = {
    "commented-instruction": "a second instruction follows `;` on the same line",
    "commented-division": "a value is followed by `//` and a constant expression",
    "commented-directive": "a line looks like a C directive, such as `#define`",
    "underflow": "a constant that is not zero rounds to zero",
    "dropped-bits": "`mov_imm` drops high bits that are not just a sign extension",
    "subnormal-bits": "`mov_imm` makes a subnormal float from an integer",
    "narrow-wrap": "is obsolete, since a Python kernel does not wrap at 8 or 16 bits",
    "size-typo": "a size's name differs from a constant's by one letter",
    "unused-define": "`-D` gives a name that the source never mentions",
    "unknown-warning": "`.nowarn` names a warning that this release does not have",
    "uninitialized": "a register or predicate may be read before it is written",
    "type-mismatch": "a register may be read as a different type than it holds",
    "certain-fault": "an instruction faults whenever it runs",
    "shared-as-global": "`lds` or `sts` is given no shared array, so it accesses a buffer",
    "partial-block": "`.lanes` cuts a block short, in a kernel with shared arrays and barriers",
    "block-override": "a launch overrides the `.block` of a kernel with shared arrays",
    "linear-gid": "`%gid` is read in a kernel that declares a 2-D or 3-D launch",
    "cuda": "the CUDA C++ compiler warns of something in a `.cu` file or its headers",
    "single-lane": "a lane index is read, but the launch has only its default of one lane",
}
# What `--check` finds as a kernel runs. They are turned off as other warnings are.
FINDINGS = {
    "race": "two lanes access one byte, at least one writes, and nothing orders them",
    "unwritten-read": "an element of an `.out` buffer is read before it is written",
    "unwritten-output": "an element of an `.out` buffer is never written",
    "unwritten-shared": "shared memory is read before it is written",
    "unwritten-local": "a local array, or a variable of CUDA C++, is read before it is written",
    "unwritten-global": "a program's device memory is read before anything has written it",
    "absent-lane": "a shuffle reads from a lane that does not take part in it",
    "lockstep": "a warp's lanes pass a value through volatile shared memory with no `__syncwarp`",
    "skipped-barrier": "some lanes of a block skip a barrier and run on past it",
    "gpu-limit": "a block or a launch is beyond the limits of a GPU",
    "misaligned-access": "an address in CUDA code is not a multiple of the access's width",
    "stray-access": "an access is out of bounds or through a bad pointer, and the launch goes on",
    "pool-leak": "a pool is never freed",
    "misaligned-element": "a `[NAME + ...]` access does not line up with the declared elements",
    "division-by-zero": "an integer is divided by zero, in an instruction that does not fault",
    "nan": "an instruction makes a NaN or an infinity from finite values",
    "chunk-dependent": "is obsolete, since a stream gives an unstreamed run's bits or fails",
}
WARNINGS |= FINDINGS
# What Atlas defines and CUDA does not. `--check-gpu` turns these on.
GPU_FINDINGS = frozenset({"unwritten-shared", "unwritten-local", "skipped-barrier", "gpu-limit"})
# Except in a CUDA kernel.
OFF_BY_DEFAULT = GPU_FINDINGS | {"stray-access"}

_SHOWN_COLUMNS = 120
_SHOWN_EXPANSIONS = 8


@dataclass(frozen=True)
class SourceFile:
    """A file as the user named it. `text` has `\\n` line ends, and need not be assembly."""

    name: str
    text: str = field(repr=False)
    is_compiled: bool = False  # another compiler made PTX from it, and its text may be missing
    is_toolkit: bool = False  # it is CUDA's or the system's, and not the user's

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    @property
    def is_python(self) -> bool:
        """Whether the Python front end read it. A notebook's cell may be `In[3]`."""
        if self.is_compiled:
            return False
        prompts = ("In[", "<ipython-input", "<python-input", "<doctest")
        return self.name.lower().endswith((".py", ".pyw")) or self.name.startswith(prompts)

    def line(self, number: int) -> str:
        """The line of that number, counted from 1, or "" if the file has none."""
        if number == 1:  # a file refused for its size is reported here, and too large to split
            return self.text.partition("\n")[0]
        return self._lines[number - 1] if 0 < number <= len(self._lines) else ""


class Location(NamedTuple):
    """`width` characters from a line and column, both counted from 1."""

    source: SourceFile
    line: int
    column: int = 1
    width: int = 1
    expansion: "Expansion | None" = None

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"


class Expansion(NamedTuple):
    """What produced a line: a macro use, a `.for` iteration (`name` is "i = 3") or an include.

    A "call" is one that the compiler of some PTX inlined.
    """

    kind: Literal["macro", "for", "include", "call"]
    name: str
    at: Location

    @property
    def role(self) -> str:
        """`kind`, or "call" for a Python function, which is inlined as a macro is."""
        return "call" if self.at.source.is_python else self.kind


class Note(NamedTuple):
    """A second location, or a further fact, that explains a diagnostic."""

    message: str
    location: Location | None = None


@dataclass(frozen=True)
class Diagnostic:
    """An error, whose `kind` is an error kind, or a warning, whose `kind` is in `WARNINGS`."""

    severity: Literal["error", "warning"]
    kind: str
    message: str
    location: Location | None = None
    notes: tuple[Note, ...] = ()
    hint: str | None = None

    @property
    def file(self) -> str | None:
        return self.location.source.name if self.location else None

    @property
    def line(self) -> int | None:
        return self.location.line if self.location else None

    @property
    def column(self) -> int | None:
        return self.location.column if self.location else None

    def __str__(self) -> str:
        tag = f"-W{self.kind}" if self.severity == "warning" else self.kind
        lines = _entry(self.severity, f"{self.message} [{tag}]", self.location)
        for note in (*expansion_notes(self.location), *self.notes):
            lines += _entry("note", note.message, note.location)
        if self.hint:
            lines.append(f"  hint: {printable(self.hint)}")
        return "\n".join(lines)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c in "\t\xa0" else ascii(c)[1:-1] for c in text)


def listed(items: Iterable[object], last: str = "and") -> str:
    """The items in prose, such as "a, b and c"."""
    *most, final = map(str, items)
    return f"{', '.join(most)} {last} {final}" if most else final


def _entry(severity: str, message: str, location: Location | None) -> list[str]:
    if location is None:
        return [printable(f"{severity}: {message}")]
    return [printable(f"{location}: {severity}: {message}"), *_excerpt(location)]


def _excerpt(location: Location) -> list[str]:
    """The source line, cut to a window if it is long, and a caret under the location."""
    text = location.source.line(location.line)
    if not text.strip():
        return []
    start = min(max(location.column - 1, 0), len(text))
    left = 0 if start < _SHOWN_COLUMNS - 20 else start - _SHOWN_COLUMNS // 2
    right = left + _SHOWN_COLUMNS
    before = ("..." if left else "") + printable(text[left:start])
    marked = printable(text[start : min(start + location.width, right)])
    rest = printable(text[start:right]) + ("..." if right < len(text) else "")
    caret = " " * display_width(before) + "^" + "~" * (display_width(marked) - 1)
    return [f"{location.line:5} | {before}{rest}".rstrip(), f"{'':5} | {caret}"]


def display_width(text: str) -> int:
    """How many terminal cells `text` takes."""
    if text.isascii():
        return len(text)
    visible = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)


def expansion_notes(location: Location | None) -> list[Note]:
    """A note for each expansion around a location. A long chain keeps only its ends."""
    wording = {
        "macro": "in the macro {}, used here",
        "call": "in {}, called here",
        "for": "in the round {} of this .for",
        "include": "in {}, included here",
    }
    notes = []
    while location and location.expansion:
        _, name, at = expansion = location.expansion
        notes.append(Note(wording[expansion.role].format(name), at))
        location = at
    if len(notes) > _SHOWN_EXPANSIONS:
        kept = _SHOWN_EXPANSIONS // 2
        notes[kept:-kept] = [Note(f"through {len(notes) - 2 * kept} more expansions")]
    return notes


def expansions_of(location: Location | None) -> Iterator[Location]:
    """The location, then the macro use, `.for` or `.include` that produced it, and so on."""
    while location:
        yield location
        location = location.expansion and location.expansion.at
