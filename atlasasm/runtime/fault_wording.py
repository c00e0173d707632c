"""What the faults of all languages share in their wording."""

import itertools
from dataclasses import replace
from typing import NamedTuple

from atlasasm.isa.limits import WARP_SIZE
from atlasasm.support.diagnostics import Diagnostic, Note, listed

_NO_LINES = Note("this is a line of the PTX; a build with -lineinfo -g shows the source")


class Wording(NamedTuple):
    message: str
    hint: str | None = None
    notes: tuple[Note, ...] = ()


def bit_ranges(mask: int, first: int) -> str:
    """Such as "32 to 35 and 40", where the mask's lowest bit stands for `first`."""
    parts: list[object] = []
    for is_named, positions in itertools.groupby(range(WARP_SIZE), lambda i: mask >> i & 1):
        run = [first + position for position in positions if is_named]
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return listed(parts)


def with_advice_on_lines(diagnostic: Diagnostic) -> Diagnostic:
    """For a report on an executable, whose user has never seen the PTX that is embedded in it."""
    if not (diagnostic.file or "").endswith(".ptx"):
        return diagnostic
    return replace(diagnostic, notes=(*diagnostic.notes, _NO_LINES))
