"""The C++ names and types of a file's parameters and variables, by their symbols in PTX."""

import re
from collections.abc import Iterator, Mapping

from atlasasm.frontends.ptx.demangling import demangle
from atlasasm.frontends.ptx.dwarf.entries import Entry, read_entries
from atlasasm.frontends.ptx.dwarf.sections import Sections
from atlasasm.frontends.ptx.dwarf.types import type_of
from atlasasm.frontends.ptx.syntax import Name
from atlasasm.isa.c_types import Declared

# A variable whose name starts so points at the type of its function's shared variable.
TYPE_MARKER = "__atlas_type_of_"
# What is private to a file is named after a hash, which can differ from one build to another.
_FILE_HASH = re.compile(r"(?<=_)[0-9a-f]{8}(?=_\d+_)|(?<=_cu_)[0-9a-f]{8}")
_REPEAT = re.compile(r"_(\d)$")  # ends the symbol of a function's second variable of one name
_BEFORE_LAMBDA = re.compile(r"\(.*?\)(?: const)?(?=::\{lambda)")
_SECTION = re.compile(r"^[ \t]*\.section\b[^{}]*\{[^{}]*\}", re.MULTILINE)


class SourceDeclarations:
    """If the DWARF is that of another build, its names and types hold, but not its places.

    The variables that are `given` need no DWARF.
    """

    def __init__(
        self,
        sections: Sections | None = None,
        given: Mapping[str, Declared] | None = None,
        *,
        is_own: bool = True,
    ) -> None:
        self.sections, self.given, self.is_own = sections or Sections(()), given or {}, is_own
        self._functions: dict[str, Entry] = {}
        self._variables: dict[str, Entry] = {}
        self._marked: dict[str, list[Entry]] = {}  # by names such as `f(int)::tile`
        for entry in read_entries(self.sections):
            if entry.tag == "subprogram":
                self._add_marked(entry)
                if entry.ranges:
                    self._functions[_stable(entry.symbol)] = entry
            elif entry.tag == "variable":
                match entry.spans:
                    case [(_, _, [("addr", [int(address)])])]:
                        if found := self.sections.symbol_at(address):
                            self._variables.setdefault(_stable(found[0]), entry)

    def parameters(self, symbol: str) -> tuple[Declared, ...] | None:
        """Those of a function, in order."""
        function = self.function_entry(symbol)
        if function is None:
            return None
        return tuple(Declared(x.text("name"), type_of(x)) for x in parameters_of(function))

    def variable(self, symbol: str) -> Declared | None:
        """A variable in global, constant or shared memory."""
        if symbol in self.given:
            return self.given[symbol]
        entry = self.variable_entry(symbol)
        return Declared(variable_name(entry.text("name")), type_of(entry)) if entry else None

    def function_entry(self, symbol: str) -> Entry | None:
        return self._functions.get(_stable(symbol))

    def variable_entry(self, symbol: str) -> Entry | None:
        if entry := self._variables.get(_stable(symbol)):
            return entry
        name = demangle(symbol)
        repeat = None if symbol.endswith(name.plain) else _REPEAT.search(symbol)
        number = int(repeat[1]) + 1 if repeat else 0
        return next(iter(self._marked.get(name.name, [])[number:]), None)

    def _add_marked(self, function: Entry) -> None:
        found, pending = [], [function]
        for entry in pending:
            pending += (x for x in entry.children if x.tag in ("lexical_block", "variable"))
            if "name" in entry.attributes and is_marker(entry) and entry.type:
                found.append(entry)
        for marker in sorted(found, key=lambda x: x.number("decl_line") or 0):
            name, pointer = marker.text("name").removeprefix(TYPE_MARKER), marker.type
            if pointer and pointer.tag == "const_type":
                pointer = pointer.type
            attributes = {"name": name.encode(), "type": pointer and pointer.type}
            same = self._marked.setdefault(f"{demangle(function.symbol)}::{name}", [])
            same.append(Entry("variable", attributes))


def is_marker(variable: Entry) -> bool:
    return variable.text("name").startswith(TYPE_MARKER)


def function_name(symbol: str) -> str:
    """With no parameters, not even those of the function that a lambda is written in."""
    return _BEFORE_LAMBDA.sub("", demangle(symbol).name, 1)


def variable_name(symbol: str) -> str:
    """With its namespace, but without the function that declares it."""
    name = demangle(symbol)
    return name.plain if symbol.startswith("_ZZ") else name.name


def parameters_of(function: Entry) -> list[Entry]:
    return [child for child in function.children if child.tag == "formal_parameter"]


def section_directives(text: str) -> Iterator[Name]:
    """Those of a compiler's output, without the cost of parsing its code."""
    for match in _SECTION.finditer(text):
        yield Name(match[0], text.count("\n", 0, match.start()) + 1, 1)


def _stable(symbol: str) -> str:
    return _FILE_HASH.sub("", symbol)
