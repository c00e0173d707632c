"""Resolving a location (gdb's linespec), such as a line, label or function, to pcs."""

import re
from collections.abc import Iterable, Mapping

from atlasasm.isa.image import Image, Placement
from atlasasm.runtime.errors import counted, suggestion
from atlasasm.support.diagnostics import Expansion, Location, SourceFile, expansions_of, listed
from atlasasm.tools.debug.errors import DebugError
from atlasasm.tools.observe.source_lines import files_named, macro_stack, outermost, whole_line

_LABEL = re.compile(r"\s*@([\w.]+):")
_LINE = re.compile(r"(?:(.+):)?([0-9]{1,12})")
_QUOTED = re.compile(r"""(["'])(.+)\1""")


def named_line(text: str) -> tuple[str, int] | None:
    """From `LINE` or `FILE:LINE`. As in gdb, quotes may surround the file or the whole."""
    match = _LINE.fullmatch(_unquoted(text))
    return (_unquoted(match[1] or ""), int(match[2])) if match else None


def _unquoted(text: str) -> str:
    return match[2] if (match := _QUOTED.fullmatch(text)) else text


class LocationResolver:
    def __init__(self, image: Image) -> None:
        self._image = image
        self.sources: dict[str, SourceFile] = {}
        self._at_line: dict[str, dict[int, list[int]]] = {}
        self._line_starts: set[int] = set()
        previous: list[Location] = []
        for pc, location in enumerate(image.locations):
            frames = list(map(whole_line, expansions_of(location)))
            for frame in frames:
                self.sources.setdefault(frame.source.name, frame.source)
            # A macro use maps to its first instruction only. An implied end may share a line.
            for frame in macro_stack(location):
                if whole_line(frame) not in previous:
                    self._line_starts.add(pc)
                    lines = self._at_line.setdefault(frame.source.name, {})
                    lines.setdefault(frame.line, []).append(pc)
            previous = frames

    def is_python(self, pc: int) -> bool:
        return self._image.locations[pc].source.is_python

    def steps_by_line(self, pc: int) -> bool:
        return self.is_python(pc)

    def starts_line(self, pc: int) -> bool:
        return pc in self._line_starts and self.is_python(pc)

    def inline_depth(self, pc: int) -> int:
        """The number of inlined calls around `pc`."""
        return len(macro_stack(self._image.locations[pc])) - 1 if self.is_python(pc) else 0

    def line_depth(self, pc: int) -> int:
        """The number of inlined calls around the line that starts at `pc`."""
        return self.inline_depth(pc)

    def is_shown(self, pc: int) -> bool:
        """Whether the code is the user's, or is inlined in the user's."""
        return True

    def sites(self, text: str, scope_pc: int) -> Mapping[int, int | None]:
        """The pcs of a location. Each may have the depth of inlined calls at which it is."""
        return dict.fromkeys(self.resolve(text, scope_pc))

    def default_source(self, scope_pc: int) -> SourceFile:
        return outermost(self._image.locations[scope_pc]).source

    def labels(self, scope_pc: int) -> dict[str, int]:
        """The pc of each label, function and kernel. The body around `scope_pc` wins a tie."""
        image, table = self._image, {}
        for placement in (*reversed(image.placements), image.placement_at(scope_pc)):
            table[placement.body.name] = placement.start
            table |= {name: placement.start + at for name, at in placement.body.labels.items()}
        return table

    def line_of(self, text: str, scope_pc: int) -> tuple[SourceFile, int] | None:
        """The file and line, if `text` has the form `LINE` or `FILE:LINE`."""
        if not (named := named_line(text)):
            return None
        file, line = named
        return self._source(file) if file else self.default_source(scope_pc), line

    def resolve(self, text: str, scope_pc: int) -> list[int]:
        """The pcs of a location. A line with no instruction means the next line that has one."""
        if named := self.line_of(text, scope_pc):
            source, number = named
            lines = self._at_line.get(source.name, {})
            if number not in lines and (label := _LABEL.match(source.line(number))):
                pcs = self._copies(label[1], self._image.placements)
                if pcs := [pc for pc in pcs if self._is_near(pc, source, number)]:
                    return pcs
            found = min((line for line in lines if line >= number), default=None)
            if found is None or not number:
                raise DebugError(f"{source.name} has no instruction at or after line {number}")
            return lines[found]
        if match := re.fullmatch(r"\*\s*([0-9]{1,12})", text):
            if int(match[1]) >= len(self._image.code):
                count = counted(len(self._image.code), "instruction")
                raise DebugError(f"the program has only {count}")
            return [int(match[1])]
        labels, name = self.labels(scope_pc), text.removeprefix("@")
        if name in labels:
            return self._copies(name, [self._image.placement_at(labels[name])]) or [labels[name]]
        if entries := self._helper_entries(name):
            return entries
        forms = "a location is LINE, FILE:LINE, @label or *POSITION"
        if not re.fullmatch(r"[\w.]+", name):
            raise DebugError(f"`{text}` is no location", forms)
        hint = suggestion(f"@{name}", (f"@{label}" for label in labels))
        raise DebugError(f"there is no label or function @{name}", hint or forms)

    def _helper_entries(self, name: str) -> list[int]:
        """The first pc of each inlined call of a Python function."""

        def calls(location: Location) -> set[Expansion]:
            found = filter(None, (frame.expansion for frame in expansions_of(location)))
            return {call for call in found if call.role == "call" and call.name == name}

        inside = [set(), *map(calls, self._image.locations)]
        return [pc for pc in range(len(inside) - 1) if inside[pc + 1] - inside[pc]]

    @staticmethod
    def _copies(label: str, placements: Iterable[Placement]) -> list[int]:
        """A label in a macro or `.for` has a copy for each expansion: `skip`, `skip.2`, ..."""
        pattern = re.compile(rf"{re.escape(label)}(?:\.[0-9]+)?")
        return sorted(
            {
                placement.start + index
                for placement in placements
                for name, index in placement.body.labels.items()
                if pattern.fullmatch(name)
            }
        )

    def _is_near(self, pc: int, source: SourceFile, number: int) -> bool:
        """Whether the label at `pc` can be the one on this line, and not another body's."""
        before = [line for line in self._at_line.get(source.name, {}) if line < number]
        after = [line for line in self._at_line.get(source.name, {}) if line > number]
        neighbours = {max(before, default=None), min(after, default=None)}
        adjacent = self._image.locations[max(pc - 1, 0) : pc + 1]
        frames = (frame for location in adjacent for frame in expansions_of(location))
        return any(x.source.name == source.name and x.line in neighbours for x in frames)

    def _source(self, name: str) -> SourceFile:
        found = files_named(name, self.sources)
        if len(found) > 1:
            raise DebugError(f"{name} may be {listed(found, 'or')}")
        if not found:
            raise DebugError(f"no code comes from {name}", f"it comes from {listed(self.sources)}")
        return self.sources[found[0]]
