"""The answer to `why`, as a tree."""

import contextlib
import os
from pathlib import Path

from atlasasm.support.diagnostics import Location, SourceFile
from atlasasm.tools.debug.debugger import Debugger
from atlasasm.tools.debug.launches.log import SavedLaunch
from atlasasm.tools.debug.launches.replays import Replay
from atlasasm.tools.debug.provenance import ValueOrigin

from ..screen import Piece, Screen, styled
from . import source
from .stops import past_text

# With and without Unicode: a middle branch, the last branch, and the indent under each.
_GUIDES = {True: ("├ ", "└ ", "│ ", "  "), False: ("| ", "` ", "| ", "  ")}
_UNKNOWN_CALL = "a library's kernel"


def show_origin(screen: Screen, debugger: Debugger, root: ValueOrigin) -> None:
    """A write names its launch and its lane only if they differ from those of its parent."""
    middle, last, through, blank = _GUIDES[screen.has_unicode]
    pending: list[tuple[ValueOrigin, str, str, ValueOrigin | None]] = [(root, "", "", None)]
    while pending:
        origin, first, later, parent = pending.pop()
        if origin.gap:
            screen.line((f"{later[: -len(blank)]}{through}... {origin.gap}", "dim"))
        below = later + (through if origin.sources else blank)
        _show_one(screen, debugger, origin, first, below, parent)
        for index, child in enumerate(reversed(origin.sources)):
            guide, filler = (middle, through) if index else (last, blank)
            pending.append((child, later + guide, later + filler, origin))


def _call_text(launch: SavedLaunch) -> Piece:
    """The line of the host's code that led to the launch."""
    path, _, line = (launch.caller or "").rpartition(":")
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            file = SourceFile(path, Path(path).read_text(errors="replace"), is_compiled=True)
            return source.line_text(Location(file, int(line))) or _UNKNOWN_CALL
    return _UNKNOWN_CALL


def _show_one(
    screen: Screen,
    debugger: Debugger,
    origin: ValueOrigin,
    first: str,
    below: str,
    parent: ValueOrigin | None,
) -> None:
    launch, above = "", parent.write.record.lane if parent and parent.write else None
    if isinstance(replay := origin.launch, Replay):
        debugger = replay.debugger
        if not parent or parent.launch is not replay:
            launch, above = f"{replay.saved}, ", None
    is_non_finite = origin.value and not origin.value.is_finite
    text = origin.text or past_text(debugger, origin.value)
    value = (text, "bold red" if is_non_finite else "bold cyan")
    head, margin = styled(f"{origin.name} = ", value), (below, "dim")
    if origin.write is None:
        notes = "".join(f", {note}" for note in origin.notes)
        screen.prose(head, (notes, "yellow"), first=(first, "dim"), later=margin)
        return
    if origin.is_folded and isinstance(replay, Replay):
        screen.prose(
            head, ("  by ", "dim"), _call_text(replay.saved), first=(first, "dim"), later=margin
        )
        caller = f", from {replay.saved.caller}" if replay.saved.caller else ""
        screen.prose((str(replay.saved), "bold green"), (caller, "dim"), first=margin, later=margin)
        for note in (*origin.notes, "`rewind` goes into the library, and `why` goes on from there"):
            screen.prose((note, "yellow"), first=margin, later=margin)
        return
    time, record, *_, calls = origin.write
    head = styled(head, ("  by ", "dim"), source.statement_text(debugger, record.pc, calls))
    lane = "" if record.lane == above else f"{debugger.catalog.lane_name(record.lane)}, "
    more = " ..." if origin.has_more else ""
    step = f", step {time}" if debugger.timeline.only_block is None else ""
    where = f"{source.short_location(debugger, record.pc, calls)}{step}{more}"
    location = styled((launch, "bold green"), (lane, "magenta"), (where, "dim"))
    if len(first) + head.cell_len + 2 + location.cell_len <= screen.width:
        screen.line((first, "dim"), head, "  ", location)
    else:
        screen.prose(head, first=(first, "dim"), later=margin)
        screen.prose(location, first=margin, later=margin)
    for note in origin.notes:
        screen.prose((note, "yellow"), first=margin, later=margin)
