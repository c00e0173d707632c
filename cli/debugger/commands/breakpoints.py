"""The commands that set and manage breakpoints and watchpoints."""

import re

from atlasasm.runtime.errors import counted
from atlasasm.tools.debug.breakpoints import (
    Breakpoint,
    StopPoint,
    WatchedMemory,
    WatchKind,
    Watchpoint,
)
from atlasasm.tools.debug.errors import DebugError
from atlasasm.tools.observe.source_lines import file_and_line

from ..registry import CommandArgs, command, whole_number
from ..session import Session
from ..views import source
from ..views.stops import title
from ..views.threads import noun, short_name

_QUOTED_FILE = re.compile(r'"[^"]+"(?=:[0-9])|"[^"]+:[0-9]+"(?=\s*,\s*")')


def describe(session: Session, point: StopPoint) -> str:
    """Where a breakpoint is, or what a watchpoint watches."""
    debugger = session.debugger
    if isinstance(point, Breakpoint) and not point.sites:
        text = f"{point.spec} (not in this kernel)"
    elif isinstance(point, Breakpoint):
        first = min(point.sites)
        text = file_and_line(source.site_location(debugger, first, point.sites[first].depth))
        text += f" ({point.spec})" if point.spec.startswith("@") else ""
        text += f", in {len(point.sites)} places" if len(point.sites) > 1 else ""
    else:
        assert isinstance(point, Watchpoint)
        text, block = point.spec, point.lane // debugger.catalog.geometry.block_size
        if point.is_per_lane:
            catalog = debugger.catalog
            text += (
                f" of any {noun(catalog)}"
                if point.condition
                else f" of {short_name(catalog, point.lane)}"
            )
        elif isinstance(point.target, WatchedMemory) and point.target.area.kind == "shared":
            owner = "any block" if point.condition else debugger.catalog.block_name(block)
            text += f" of {owner}"
    return f"{text} if {point.condition}" if point.condition else text


def _break(
    session: Session, args: CommandArgs, *, temporary: bool = False, message: str | None = None
) -> None:
    view = session.debugger.view()
    location, condition = args.split_condition()
    if not location and view.pc is None:
        raise DebugError("a location is missing", "give LINE, FILE:LINE or @label")
    point = session.add_breakpoint(
        session.located(location) or f"*{view.pc}", condition, temporary=temporary, message=message
    )
    session.screen.prose(f"{title(point)} at {describe(session, point)}")


@command(
    "Stop",
    "break [LOCATION] [if CONDITION]",
    "break @done if %gid == 5",
    *("b", "br"),
    completes="location",
)
def break_(session: Session, args: CommandArgs) -> None:
    """Stop when lanes come to a LINE, FILE:LINE, @label or function.

    The condition is evaluated in all the lanes that arrive together, and the focus moves to the
    first that meets it. Where it has no value, as with an empty register, it is not met.

    Under atlas-cuda --debug it holds in every launch, and may be in a kernel that has yet to run.
    """
    _break(session, args)


@command("Stop", "tbreak [LOCATION] [if CONDITION]", "tbreak @done", "tb", completes="location")
def temporary_break(session: Session, args: CommandArgs) -> None:
    """Like break, but it is deleted once it has stopped a run."""
    _break(session, args, temporary=True)


@command(
    "Stop",
    'dprintf LOCATION, "FORMAT", VALUE... [if CONDITION]',
    'dprintf @done, "lane %d has %g", %gid, x if %gid < 4',
    completes="location",
)
def dprintf(session: Session, args: CommandArgs) -> None:
    """Print a line for each lane that comes to a location, and go on.

    The format is that of the print instruction. %x gives the bits of a float too, and %s shows any
    value as the print command does.
    """
    text, condition = args.split_condition()
    file = match[0] if (match := _QUOTED_FILE.match(text)) else ""
    location, quote, rest = text.removeprefix(file).partition('"')
    if not quote:
        raise DebugError('dprintf needs a location and a "format"', "`help dprintf` has an example")
    location = file + location.rstrip(", \t") + (f" if {condition}" if condition else "")
    _break(session, CommandArgs("", location), message=quote + rest)


def _watch(session: Session, args: CommandArgs, kind: WatchKind) -> None:
    view, (text, condition) = session.debugger.view(), args.split_condition()
    table = session.debugger.breakpoints
    point = table.add_watchpoint(kind, text, view, condition)
    session.screen.prose(f"{title(point)} on {describe(session, point)}")


@command(
    "Stop",
    "watch EXPRESSION [if CONDITION]",
    "watch out if $new > 100",
    "wa",
    completes="expression",
)
def watch(session: Session, args: CommandArgs) -> None:
    """Stop after a write that changes a register, an element, a row, a buffer or an address.

    A register or a local array is that of the lane in focus, and a shared array that of its block.
    With a condition, every lane and block is watched. The condition is evaluated after the write,
    in the lanes that made it, and may use $old and $new.
    """
    _watch(session, args, "watch")


@command("Stop", "rwatch EXPRESSION [if CONDITION]", "rwatch out[3]", "rw", completes="expression")
def read_watch(session: Session, args: CommandArgs) -> None:
    """Like watch, but stop after a read."""
    _watch(session, args, "rwatch")


@command("Stop", "awatch EXPRESSION [if CONDITION]", "awatch out[3]", completes="expression")
def access_watch(session: Session, args: CommandArgs) -> None:
    """Like watch, but stop after any read or write, even one that changes nothing."""
    _watch(session, args, "awatch")


def _numbered(session: Session, text: str) -> StopPoint:
    return session.debugger.breakpoints[whole_number(text, "a breakpoint's number", 1)]


def _chosen(session: Session, args: CommandArgs) -> list[StopPoint]:
    """The points whose numbers or ranges are given, or else all of them."""
    numbered = []
    for word in args.text.replace(",", " ").split():
        if span := re.fullmatch(r"([0-9]+)-([0-9]+)", word):
            low, high = (_numbered(session, end).number for end in span.groups())
            numbered += [x for x in session.debugger.breakpoints if low <= x.number <= high]
        else:
            numbered.append(_numbered(session, word))
    return list(dict.fromkeys(numbered if args.text else session.debugger.breakpoints))


@command("Stop", "condition NUMBER [CONDITION]", "condition 1 %lane == 0", completes="expression")
def condition(session: Session, args: CommandArgs) -> None:
    """Give a breakpoint or watchpoint another condition, or none."""
    number, _, text = args.text.partition(" ")
    point = _numbered(session, number)
    new = re.sub(r"^if\b", "", text.strip()).strip()
    session.debugger.breakpoints.set_condition(point, new or None)
    session.screen.prose(f"{title(point)} is now {describe(session, point)}")


@command("Stop", "commands [NUMBER]", "commands 1", completes="number")
def commands(session: Session, args: CommandArgs) -> None:
    """Give a breakpoint or watchpoint, by default the newest, commands to run when it stops a run.

    They are the lines that follow, up to `end`. A command that runs the kernel, such as `continue`,
    is the last to run. If the first line is `silent`, the stop itself is not shown.
    """
    points = [_numbered(session, args.text)] if args.text else list(session.debugger.breakpoints)
    if not points:
        raise DebugError("there is no breakpoint or watchpoint")
    session.recording = points[-1].commands = []


@command("Stop", "ignore NUMBER COUNT", "ignore 1 10", completes="number")
def ignore(session: Session, args: CommandArgs) -> None:
    """Pass over the next COUNT hits. Lanes that arrive together make one hit."""
    number, _, count = args.text.partition(" ")
    point = _numbered(session, number)
    point.ignore_count = whole_number(count.strip(), "the count")
    hits = counted(point.ignore_count, "hit")
    session.screen.line(f"{title(point)} will pass over its next {hits}")


@command("Stop", "enable [NUMBER]...", "enable 1", completes="number")
def enable(session: Session, args: CommandArgs) -> None:
    """Turn these breakpoints and watchpoints on again, or all of them."""
    for point in _chosen(session, args):
        point.enabled = True


@command("Stop", "disable [NUMBER]...", "disable 1", "dis", completes="number")
def disable(session: Session, args: CommandArgs) -> None:
    """Turn these breakpoints and watchpoints off, or all of them."""
    for point in _chosen(session, args):
        point.enabled = False


@command("Stop", "delete [NUMBER]...", "delete 1", "d", completes="number")
def delete(session: Session, args: CommandArgs) -> None:
    """Remove these breakpoints and watchpoints, or all of them."""
    for point in _chosen(session, args):
        session.debugger.breakpoints.remove(point)
