"""`info`, and its topics."""

import numpy as np

from atlasasm.engines.vector.decode import PHASE_KEY
from atlasasm.engines.vector.events import RESONANCE
from atlasasm.isa import classes
from atlasasm.runtime.arrays import format_shape
from atlasasm.runtime.budget import format_size
from atlasasm.runtime.errors import counted
from atlasasm.tools.debug.breakpoints import Breakpoint, Watchpoint
from atlasasm.tools.debug.cuda.view import CudaView
from atlasasm.tools.debug.errors import DebugError
from atlasasm.tools.observe.catalog import BOUNDARY, NamedArray
from atlasasm.tools.observe.profile.text_report import class_lines
from atlasasm.tools.observe.ranges import ranges, ranges_text

from ..registry import Action, CommandArgs, choose, command
from ..screen import Piece
from ..session import Session
from ..views import stops
from .breakpoints import describe
from .data import display, registers
from .lanes import lanes
from .launches import list_launches

_SHOWN_POOLS = 12
_SHOWN_BYTES = 16
_SHOWN_CLASSES = 8


def _header_row(*names: str) -> list[list[Piece]]:
    return [[(name, "bold") for name in names]]


def _breakpoints(session: Session, args: CommandArgs) -> None:
    rows = _header_row("Number", "Kind", "Hits", "What")
    for point in session.debugger.breakpoints:
        kind = "tbreak" if point.temporary else "break"
        kind = point.kind if isinstance(point, Watchpoint) else kind
        what = describe(session, point)
        if isinstance(point, Breakpoint) and point.message:
            kind, what = "dprintf", f"{what}: {point.message}"
        what += f"; ignoring the next {point.ignore_count}" if point.ignore_count else ""
        what += f"; then {'; '.join(point.commands)}" if point.commands else ""
        what += "" if point.enabled else "; disabled"
        style = "" if point.enabled else "dim"
        rows.append([str(point.number), kind, str(point.hit_count), (what, style)])
    if len(rows) > 1:
        session.screen.table(rows, right=[0, 2])
    else:
        session.screen.line("There are no breakpoints or watchpoints.")


def _buffers(session: Session, args: CommandArgs) -> None:
    rows = _header_row("Name", "Handle", "Kind", "Type", "Size")
    catalog = session.debugger.catalog
    for array in catalog.arrays.values():
        if array.area != RESONANCE:
            handle = str(array.area.key) if array.area.kind == "buffer" else ""
            described = str(array).removeprefix(f"{array.name}: ")
            name, described = _as_declared(session, array) or (array.name, described)
            rows.append([name, handle, array.role, described, format_size(array.nbytes)])
    for name, view in catalog.shared_views.items():
        described = f"{view.element}{format_shape(view.shape)}"
        rows.append([name, "", "shared", described, format_size(view.nbytes)])
    session.screen.table(rows, right=[1, 4])


def _as_declared(session: Session, array: NamedArray) -> tuple[str, str] | None:
    """Its name and type in C++."""
    view = session.debugger.view()
    name = isinstance(view, CudaView) and view.compiler.variables.array_name(array.name, 0)
    if not (isinstance(view, CudaView) and name):
        return None
    try:
        return name, view.compiler.in_frame(None).compile(name, 0).type.name
    except DebugError:
        return None


def _arguments(session: Session, args: CommandArgs) -> None:
    if isinstance(view := session.debugger.view(), CudaView):
        _show_variables(session, view, view.parameters(), "The function has no parameters.")
        return
    scalars = session.debugger.compiler.scalars
    rows: list[list[Piece]] = [
        [name, (str(x.type or "bool"), "dim"), str(x)] for name, x in scalars.items()
    ]
    session.screen.table(rows or [["The kernel has no parameters or sizes."]])


def _locals(session: Session, args: CommandArgs) -> None:
    view = session.debugger.view()
    if isinstance(view, CudaView) and view.compiler.variables.has_lines:
        _show_variables(session, view, view.variables(), "There are no variables here.")
    elif session.debugger.locations.is_python(view.scope_pc):
        stops.show_values(session.screen, view, view.variables(), "  ")
    else:
        registers(session, args)
        stops.show_values(session.screen, view, view.local_arrays(), "  ")


def _show_variables(session: Session, view: CudaView, names: list[str], otherwise: str) -> None:
    stops.show_values(session.screen, view, names, "  ")
    if not names and view.frame and view.compiler.variables.lacks_locals:
        stops.show_lack_of_variables(session.screen, session.debugger)
    elif not names:
        session.screen.line(otherwise if view.frame else "The thread has ended.")


def _output(session: Session, args: CommandArgs) -> None:
    (texts, left_out), unfinished = session.debugger.printed(), None
    for text in texts:
        *lines, unfinished = ((unfinished or "") + text).split("\n")
        for line in lines:
            session.printed(line)
    if unfinished is None:
        session.screen.line("The kernel has printed nothing so far.")
    elif unfinished:
        session.printed(unfinished)
    if left_out:
        session.screen.line((f"and {counted(left_out, 'more print')}, left out", "dim"))


def _pools(session: Session, args: CommandArgs) -> None:
    screen, pools = session.screen, session.debugger.timeline.memory.pools
    handles = pools.live()[0] if pools else np.empty(0, np.uint64)
    if not pools or not len(handles):
        screen.line("There are no pools.")
        return
    where = ranges_text(handles, screen.width // 2)
    screen.prose(f"{counted(len(handles), 'pool')}, {format_size(pools.nbytes)} in all: {where}")
    rows = _header_row("Handle", "Size", "First bytes")
    for handle in handles[:_SHOWN_POOLS].tolist():
        data = pools.view(handle)
        assert data is not None
        first = data[:_SHOWN_BYTES].tobytes().hex(" ") + " ..." * (len(data) > _SHOWN_BYTES)
        rows.append([str(handle), format_size(len(data)), first])
    screen.table(rows, right=[0, 1])
    if (more := len(handles) - _SHOWN_POOLS) > 0:
        screen.line((f"and {more:,} more: `view pool(HANDLE)` shows any", "dim"))


def _classes(session: Session, args: CommandArgs) -> None:
    screen, view, memory = session.screen, session.debugger.view(), session.debugger.timeline.memory
    data = memory.bytes_of(BOUNDARY).reshape(classes.CLASS_COUNT, classes.PAGE_COUNT, -1)
    counts = np.count_nonzero(data, axis=2)
    used = counts.any(axis=1).nonzero()[0]
    summary = f"bytes that are not zero in the classes {ranges_text(used, 30)}" if len(used) else ""
    screen.prose(("Boundary pool", "bold"), f": {summary or 'all zero'}")
    for class_ in used[:_SHOWN_CLASSES].tolist():
        pages = ranges(counts[class_].nonzero()[0], _SHOWN_CLASSES)
        size = counted(int(counts[class_].sum()), "byte")
        screen.flow(f"  class {class_}: {size}, in page", pages)
    if accessed := session.debugger.classes():
        screen.line(("Accesses so far", "bold"), ", by class:")
        for line in class_lines(accessed, screen.width):
            screen.line(line)
    resonance = memory.launch.memory.resonance
    assert resonance is not None
    sums = [f"R[{class_}] = {value!r}" for class_, value in enumerate(resonance.tolist()) if value]
    screen.flow(("R:", "bold"), sums or ["all zero"])
    if view.is_in_batch:
        screen.line(("Phase", "bold"), f" of lane {view.gid}: {view.context.peek(PHASE_KEY)}")


def _history(session: Session, args: CommandArgs) -> None:
    timeline = session.debugger.timeline
    used = f"{format_size(timeline.history_bytes)} of {format_size(timeline.budget)}"
    edits = counted(sum(map(len, timeline.edits.values())), "change")
    snapshots = counted(timeline.snapshot_count, "snapshot")
    session.screen.prose(f"At step {timeline.time}. {snapshots} in {used}; {edits} to replay.")


_TOPICS: dict[str, Action] = {
    "breakpoints": _breakpoints,
    "buffers": _buffers,
    "pools": _pools,
    "classes": _classes,
    "args": _arguments,
    "locals": _locals,
    "output": _output,
    "history": _history,
    "launches": list_launches,
    "registers": registers,
    "lanes": lanes,
    "display": lambda session, _: display(session, CommandArgs("", "")),
}
_GDB_TOPICS = {
    "b": "breakpoints",
    "watchpoints": "breakpoints",
    "l": "lanes",
    "la": "lanes",
    "threads": "lanes",
    "cuda threads": "lanes",
}


@command("Look", "info TOPIC", "info buffers", "i", completes=tuple(_TOPICS))
def info(session: Session, args: CommandArgs) -> None:
    """List the breakpoints, buffers, pools, classes, args, locals, output, history or launches.

    `locals` shows the registers and local arrays in scope, or the variables of Python or C++.
    `output` shows all that the kernel has printed up to this step, sorted by lane.

    `classes` shows the boundary pool with a heat map of its accesses, R and the phase. `args` shows
    the parameters and sizes. `history` shows the memory that is kept for going back.

    Under atlas-cuda --debug, `launches` lists the latest launches, and `launches KERNEL` all of a
    kernel's.
    """
    if not args.text:
        raise DebugError("info needs a topic", f"use {', '.join(_TOPICS)}")
    first, _, rest = args.text.partition(" ")
    if rest and first.startswith("lau") and "launches".startswith(first):
        list_launches(session, CommandArgs("", rest.strip()))
        return
    topic = _GDB_TOPICS.get(args.text) or choose(args.text, _TOPICS, "topic")
    _TOPICS[topic](session, CommandArgs("", ""))
