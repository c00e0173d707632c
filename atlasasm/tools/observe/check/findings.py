"""What the checkers report, grouped by kind and source line."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

from atlasasm.isa.cuda_terms import in_cuda_terms
from atlasasm.support.diagnostics import Diagnostic, Note
from atlasasm.tools.observe.observation import Observation
from atlasasm.tools.observe.source_lines import macro_stack


class LaneAccess(NamedTuple):
    """One lane's access in a finding. `lane` counts within the block."""

    action: str  # read, write, atomic, free, allocate, compute, shuffle or skip
    file: str
    line: int
    block: int
    lane: int
    element: str | None


@dataclass(frozen=True, repr=False)
class Finding:
    """The first of `count` cases of one kind at one place. `str()` gives its report.

    A race has two `accesses`, the later one first.
    """

    diagnostic: Diagnostic
    accesses: tuple[LaneAccess, ...] = ()
    count: int = 0
    launches: int = 1  # that have it, under `checking()`

    @property
    def kind(self) -> str:
        return self.diagnostic.kind

    @property
    def message(self) -> str:
        return self.diagnostic.message

    @property
    def file(self) -> str | None:
        return self.diagnostic.file

    @property
    def line(self) -> int | None:
        return self.diagnostic.line

    def __str__(self) -> str:
        return str(self.diagnostic)

    def __repr__(self) -> str:
        return f"<Finding {self.kind} at {self.file}:{self.line}, count {self.count}>"


class Findings:
    """Collects a launch's findings. `on_first` is called with each new one and its step."""

    def __init__(self, observation: Observation, off: Collection[str]) -> None:
        self.observation = observation
        self.on_first: Callable[[int, Finding], None] = lambda time, finding: None
        self.off = off
        self._first: dict[Hashable, Finding] = {}
        self._counts: dict[Hashable, int] = {}

    def is_enabled(self, kind: str, *pcs: int) -> bool:
        """False if the kind is off, or `.nowarn` names it in the body of any of the `pcs`."""
        bodies = (self.observation.image.placement_at(pc).body for pc in pcs)
        return kind not in self.off and not any(kind in body.nowarn for body in bodies)

    def line_key(self, pc: int) -> tuple[tuple[str, int], ...]:
        """The instruction's file and line, then those of the macro uses around it."""
        frames = macro_stack(self.observation.lines.location(pc))
        return tuple((frame.source.name, frame.line) for frame in frames)

    def add(self, key: Hashable, count: int, describe: Callable[[], Finding]) -> None:
        """Count cases under `key`. `describe` is called only for the first."""
        if key not in self._first:
            self._first[key] = describe()
            self.on_first(self.observation.time, self._first[key])
        self._counts[key] = self._counts.get(key, 0) + count

    def revise(self, key: Hashable, finding: Finding) -> None:
        """Replace the description of the cases under `key`."""
        self._first[key] = finding

    def access(self, action: str, pc: int, gid: int, element: str | None = None) -> LaneAccess:
        block, lane = divmod(gid, self.observation.catalog.geometry.block_size)
        return LaneAccess(action, *self.line_key(pc)[0], block, lane, element)

    def warning(
        self, kind: str, pc: int, message: str, hint: str, *notes: Note | str
    ) -> Diagnostic:
        """The hint, and the notes that are plain text, are put in CUDA's terms if need be."""
        (location, inside, _), image = self.observation.lines.line(pc), self.observation.image
        as_notes = [Note(f"inside {inside}")] if inside else []
        as_notes += [Note(in_cuda_terms(x, image)) if isinstance(x, str) else x for x in notes]
        hint = in_cuda_terms(hint, image)
        return Diagnostic("warning", kind, message, location, tuple(as_notes), hint)

    def all(self) -> list[Finding]:
        """All findings, in the order in which they first occurred."""
        found = []
        for key, finding in self._first.items():
            count, diagnostic = self._counts[key], finding.diagnostic
            if count > 1 and finding.accesses:
                note = Note(f"this is the first of {count:,} cases")
                diagnostic = replace(diagnostic, notes=(*diagnostic.notes, note))
            found.append(Finding(diagnostic, finding.accesses, count))
        return found
