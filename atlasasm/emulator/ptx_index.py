"""Cuts from a module's PTX just what one kernel or variable needs.

A program that uses templates may hold hundreds of kernels and launch a few. Finding the top-level
declarations with regular expressions is many times quicker than parsing them.
"""

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from atlasasm.support.diagnostics import SourceFile

_SKIPPED = r'//[^\n]*+|/\*.*?\*/|"(?:\\.|[^"\\\n])*+"'
_KEYWORDS = "visible|extern|weak|common|entry|func|global|const|shared|tex|alias|section"
_START = re.compile(rf"{_SKIPPED}|(\.(?:{_KEYWORDS})\b)", re.DOTALL)
_END_OF_HEAD = re.compile(rf"{_SKIPPED}|\.pragma\b[^;]*;|([{{;=])", re.DOTALL)
_BRACE = re.compile(rf"{_SKIPPED}|([{{}}])", re.DOTALL)
_NAME = re.compile(r"(?<![\w.%$])[A-Za-z_$][\w$]*+")
_NOT_NAMES = re.compile(rf"{_SKIPPED}|\([^()]*\)", re.DOTALL)
_KIND = re.compile(r"\.(entry|func|alias|section|global|const)\b")
_CALL = re.compile(rf"{_SKIPPED}|\bcall(?:\.uni)?\s[^;]*;", re.DOTALL)
_FUNCTION_NAME = re.compile(r"^\$L__info_string\d+:[^$}]*", re.MULTILINE)  # in `.debug_str`
_TARGET = re.compile(rf"{_SKIPPED}|\.target\b[\w\s,]*?\bsm_(\d+)", re.DOTALL)
_STRING = r'"((?:\\.|[^"\\\n])*)"'
_FILE = re.compile(rf"\.file\s+([0-9]{{1,9}})\s+{_STRING}(?:\s+{_STRING})?")


@dataclass(frozen=True, eq=False)
class _Item:
    """A function, a variable, or the name of an inlined function."""

    source: SourceFile
    start: int
    end: int
    kind: str
    name: str
    head_size: int = 0  # up to its code or its initialiser

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @cached_property
    def mentions(self) -> set[str]:
        return set(_NAME.findall(self.text))


class PtxIndex:
    """The files of one module. Malformed text is kept, for the parser to report."""

    def __init__(self, files: Sequence[SourceFile]) -> None:
        self.files = files
        self._items = [list(_items_of(source)) for source in files]
        self._named: dict[str, list[_Item]] = {}
        for item in (item for items in self._items for item in items):
            self._named.setdefault(item.name, []).append(item)
        self.kernels = self._names("entry")
        self.variables = self._names("global", "const")

    def _names(self, *kinds: str) -> dict[str, None]:
        return {name: None for name, items in self._named.items() if items[0].kind in kinds}

    def architecture(self, symbol: str) -> int:
        """What the symbol's file was compiled for, such as 75. It is 0 if that names no target."""
        target = _next(_TARGET, self._named[symbol][0].source.text, 0)
        return int(target[1][:4]) if target else 0

    def cut(self, symbol: str) -> list[SourceFile]:
        """Each file with only the symbol and what it needs. Every line keeps its number."""
        kept = self._needed({symbol})
        if any(".callprototype" in item.text for item in kept):
            # An indirect call may reach any function whose address the file takes.
            kept = self._needed({symbol, *self._address_takers})
        return [_only(kept, *each) for each in zip(self.files, self._items, strict=True)]

    def _needed(self, names: set[str]) -> set[_Item]:
        pending, kept = [*names], set[_Item]()
        while pending:
            for item in self._named.get(pending.pop(), ()):
                kept.add(item)
                pending += (fresh := item.mentions - names)
                names |= fresh
        return kept

    @cached_property
    def _address_takers(self) -> set[str]:
        functions = self._names("func").keys()
        return {
            item.name
            for items in self._items
            for item in items
            if functions & set(_NAME.findall(_CALL.sub("", item.text[item.head_size :])))
        }


def named_paths(ptx: SourceFile) -> list[str]:
    return list(numbered_paths(ptx.text).values())


def numbered_paths(ptx: str) -> dict[int, str]:
    """Those of its `.file` directives. A compiler may give a folder and then a name."""
    return {
        int(number): os.path.join(*(_unescaped(piece) for piece in pieces if piece))
        for number, *pieces in _FILE.findall(ptx)
        if any(pieces)
    }


def _unescaped(text: str) -> str:
    try:
        return os.fsdecode(codecs.escape_decode(text.encode(errors="replace"))[0])
    except ValueError:
        return text


def _only(kept: set[_Item], source: SourceFile, items: list[_Item]) -> SourceFile:
    text, pieces, position = source.text, list[str](), 0
    for item in items:
        if item not in kept:
            pieces += text[position : item.start], "\n" * text.count("\n", item.start, item.end)
            position = item.end
    return SourceFile(source.name, "".join([*pieces, text[position:]]))


def _items_of(source: SourceFile) -> Iterator[_Item]:
    text, position = source.text, 0
    has_dwarf = ".debug_info" in text  # which may refer to any string
    while opening := _next(_START, text, position):
        start = opening.start()
        if not (mark := _next(_END_OF_HEAD, text, opening.end())):
            return
        position = mark.end()
        if mark[1] == "{":
            position = _end_of_block(text, position)
        elif mark[1] == "=":
            position = text.find(";", position) + 1
        if not position:
            return
        head = _NOT_NAMES.sub(" ", text[start : mark.start()])
        kind, names = _KIND.search(head), _NAME.findall(head)
        if kind and kind[1] == "section":
            for label in () if has_dwarf else _FUNCTION_NAME.finditer(text, start, position):
                yield _Item(source, *label.span(), "string", label[0].partition(":")[0])
        elif "<" not in head and (len(names) == 1 or (names and kind and kind[1] == "alias")):
            yield _Item(
                source, start, position, kind[1] if kind else "", names[0], mark.start() - start
            )


def _next(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str] | None:
    """The next match that is no comment or string."""
    return next((match for match in pattern.finditer(text, position) if match[1]), None)


def _end_of_block(text: str, position: int) -> int:
    """0 if it never ends."""
    depth = 1
    for match in _BRACE.finditer(text, position):
        if brace := match[1]:
            depth += 1 if brace == "{" else -1
            if not depth:
                return match.end()
    return 0
