"""What is shown at each stop: the reason, the position, and the values that matter."""

import math
from collections.abc import Collection, Container, Iterable, Mapping

from rich.text import Text

from atlasasm.isa.cuda_names import short_name
from atlasasm.isa.pointers import FRAME_BITS
from atlasasm.isa.types import Type
from atlasasm.runtime.errors import counted
from atlasasm.runtime.geometry import axis_count
from atlasasm.runtime.launch import Triple
from atlasasm.tools.debug.breakpoints import Hit, StopPoint, WatchedMemory, Watchpoint
from atlasasm.tools.debug.cuda.compiler import CExpressionCompiler
from atlasasm.tools.debug.cuda.formatting import absence
from atlasasm.tools.debug.cuda.results import returned_value
from atlasasm.tools.debug.cuda.unrecorded import why_no_variables
from atlasasm.tools.debug.cuda.view import CudaView
from atlasasm.tools.debug.debugger import Debugger
from atlasasm.tools.debug.errors import DebugError
from atlasasm.tools.debug.frames import StackFrame
from atlasasm.tools.debug.inspection import LaneView
from atlasasm.tools.debug.lane_groups import LaneState
from atlasasm.tools.debug.run_control import StopEvent, StopReason
from atlasasm.tools.observe.check.findings import Finding
from atlasasm.tools.observe.records import Datum, LaneRecord
from atlasasm.tools.observe.source_lines import file_and_line, is_implied_end

from ..screen import Screen, styled
from . import source
from .lanes import show_warp
from .threads import noun
from .values import expression_text, form_of

_REGISTER_LINES = 2
_HEIGHT_PER_CONTEXT_LINE = 12  # terminal lines for each line of source context
_MAX_CONTEXT = 4
_SHOWN_OUTPUTS = 4


def title(point: StopPoint) -> str:
    return f"{'Watchpoint' if isinstance(point, Watchpoint) else 'Breakpoint'} {point.number}"


def datum_text(datum: Datum | None) -> str:
    return "empty" if datum is None else str(datum)


def past_text(debugger: Debugger, datum: Datum | None) -> str:
    """A value from an earlier step. Only its bits tell whether it is a pointer."""
    if datum and datum.type is Type.u64 and debugger.compiler.has_pointers:
        return debugger.compiler.target_text(datum.bits) or str(datum)
    return datum_text(datum)


def axes_text(axes: Triple) -> str:
    return "x".join(map(str, axes[: axis_count(axes)]))


def geometry_text(debugger: Debugger) -> str:
    geometry = debugger.catalog.geometry
    grid, block = map(axes_text, geometry[:2])
    lanes = noun(debugger.catalog) + "s" * (block != "1")
    blocks = f"{grid} block{'s' * (grid != '1')} of {block} {lanes}"
    started = math.prod(geometry.extent)
    if started < geometry.block_count * geometry.block_size:
        blocks += f", {started:,} of them in use"
    return blocks


def show_launch(screen: Screen, debugger: Debugger) -> None:
    name = short_name(debugger.image.kernel)
    screen.prose((name, "bold"), f": {geometry_text(debugger)}. `help` lists the commands.")
    show_lack_of_variables(screen, debugger)


def show_lack_of_variables(screen: Screen, debugger: Debugger) -> None:
    compiler = debugger.compiler
    if isinstance(compiler, CExpressionCompiler) and compiler.variables.lacks_locals:
        reason = why_no_variables(debugger.image)
        screen.prose((f"{reason[0].upper()}{reason[1:]}.", "yellow"))


def show_reason(screen: Screen, debugger: Debugger, stop: StopEvent, backwards: bool) -> None:
    for note in stop.notes:
        screen.prose((note, "yellow"))
    for point in stop.passed:
        screen.prose((f"Other lanes passed {title(point).lower()} while this one waited.", "dim"))
    for hit in stop.hits:
        _show_hit(screen, debugger, hit, backwards)
    if stop.fault:
        screen.diagnostics([debugger.explain_fault(stop.fault).diagnostic])
        lane = debugger.catalog.lane_name(debugger.focus)
        screen.prose(("Fault", "bold red"), f" in {lane}, step {debugger.time}")
        if stop.fault.kind in ("InvalidWarpMask", "WarpDivergence"):
            show_warp(screen, debugger)
    elif stop.reason is StopReason.INTERRUPTED:
        screen.line(("Interrupted.", "bold yellow"))
    elif stop.reason is StopReason.START:
        start = "the launch" if not debugger.time else "this lane"
        screen.line((f"At the start of {start}.", "bold yellow"))


def _show_hit(screen: Screen, debugger: Debugger, hit: Hit, backwards: bool) -> None:
    point, _, lanes, access, error, findings = hit
    if findings:
        show_findings(screen, findings)
        return
    name = (title(point), "bold yellow")
    if error:
        screen.prose(name, f": its condition failed: {error}")
    elif access is None:
        how = "met" if point.condition else "reached"
        screen.line(name, f", {how} by {counted(lanes, noun(debugger.catalog))}")
    else:
        old, new = (
            (past_text(debugger, access.old), "red"),
            (past_text(debugger, access.new), "green"),
        )
        if access.new is None and access.wrote:
            what = styled(" is about to be freed" if backwards else " was freed")
        elif not access.wrote:
            what = styled(" is about to be read as " if backwards else " was read as ", new)
        elif access.old is None and debugger.image.is_cuda:
            what = styled(" is about to be" if backwards else " was", " set to ", new)
        elif access.old == access.new:
            what = styled(" is about to be" if backwards else " was", " written again as ", new)
        else:
            verb = " is about to change" if backwards else " changed"
            what = styled(verb, " from ", old, " to ", new)
        screen.prose(name, ": ", access.name, what)
        calls = debugger.view().backtrace()[1:]
        instruction = source.statement_text(debugger, access.pc, calls)
        others = (
            f", in this and {counted(lanes - 1, f'other {noun(debugger.catalog)}')}"
            if lanes > 1
            else ""
        )
        location = source.short_location(debugger, access.pc, calls)
        screen.prose("by ", instruction, f" at {location}{others}", first="  ")


def show_findings(screen: Screen, findings: Iterable[Finding]) -> None:
    screen.diagnostics(finding.diagnostic for finding in findings)


def show_location(screen: Screen, debugger: Debugger, by_line: bool = True) -> None:
    view = debugger.view()
    lane = (debugger.catalog.lane_name(view.gid), "bold")
    if debugger.has_ended:
        _show_end(screen, debugger)
    elif (frame := debugger.stacks.selected(view.gid)) is None:
        screen.prose(lane, f" has ended, step {debugger.time}")
    else:
        location = f"at {file_and_line(frame.location)}"
        if debugger.image.placement_at(frame.pc).start or (frame.source and frame.depth):
            location += f" in {frame.name}"
        waiting = "" if view.runs_next else ", waiting"
        waiting = ", waiting for its warp" if view.state is LaneState.WAITS_FOR_WARP else waiting
        rest = styled(f"{location}, step {debugger.time}", (waiting, "dim"))
        if len(lane[0]) + rest.cell_len < screen.width:
            screen.line(lane, " ", rest)
        else:
            screen.line(lane)
            screen.prose(rest, first="  ")
        _show_source(screen, debugger, frame, by_line)


def _show_source(screen: Screen, debugger: Debugger, frame: StackFrame, by_line: bool) -> None:
    pc, location = frame.pc, frame.location
    text = source.highlighted(debugger.scopes.instruction_text(pc))
    if not location.source.line(location.line).strip():
        screen.cropped((" -> ", "bold green"), text)
        return
    context = min(screen.height // _HEIGHT_PER_CONTEXT_LINE, _MAX_CONTEXT) * screen.is_terminal
    last = min(location.line + context, source.line_count(location.source))
    numbers = range(max(location.line - context, 1), last + 1)
    source.show_lines(screen, debugger, location.source, numbers)
    if frame.source:
        _show_progress(screen, debugger, frame, by_line)
    elif is_implied_end(debugger.image, pc):
        screen.cropped(("  next is the implied ", "dim"), text)
    elif location.source.is_python:
        for phrase in source.expansion_phrases(location)[:1]:
            screen.prose((phrase, "dim"), first="  ")
    elif location.expansion and location.expansion.kind != "include":
        phrase = source.expansion_phrases(location)[0]
        screen.prose(text, (f", {phrase}", "dim"), first="  ")


def _show_progress(screen: Screen, debugger: Debugger, frame: StackFrame, by_line: bool) -> None:
    """How far into a line of CUDA the thread is. Only a step by instruction shows the next one."""
    frames = debugger.stacks.frames(debugger.focus)
    if number := frames.index(frame):
        screen.prose((f"inside {frames[number - 1].name}", "dim"), first="  ")
    elif not by_line:
        text = source.highlighted(debugger.scopes.instruction_text(frame.pc))
        screen.cropped(("  next is ", "dim"), text)
    elif frame.pc and not debugger.locations.starts_line(frame.pc):
        screen.line(("  partway through the line", "dim"))


def show_returned(screen: Screen, debugger: Debugger, callee: StackFrame, call: int) -> None:
    view = debugger.view()
    if isinstance(view, CudaView) and (node := returned_value(view, callee, call)):
        value = view.described(node, screen.width // 2)
        screen.cropped(f"{callee.name} returned ", (value, "bold cyan"))


def show_ending(screen: Screen, debugger: Debugger) -> None:
    fault = debugger.timeline.interpreter.fault
    ending = f"with a fault in {debugger.catalog.block_name(fault.block)}, " if fault else ""
    steps = counted(debugger.time, "step")
    screen.prose(("The launch has ended", "bold"), f", {ending}after {steps}.")


def _show_end(screen: Screen, debugger: Debugger) -> None:
    show_ending(screen, debugger)
    if isinstance(view := debugger.view(), CudaView):
        for name, node in view.results()[:_SHOWN_OUTPUTS]:
            screen.cropped(f"  {name} = ", view.shown(node, "", screen.width // 2))
        return
    outputs = [x for x in debugger.catalog.arrays.values() if x.role in ("out", "inout")]
    outputs += (x for x in debugger.catalog.arrays.values() if x.role == "variable")
    for array in outputs[:_SHOWN_OUTPUTS]:
        _show_value(screen, debugger.view(), ("  ", ""), f"buf{array.area.key}", name=array.name)


def show_registers(
    screen: Screen,
    debugger: Debugger,
    held: Mapping[int, Datum | None],
    changed: Collection[int] | None,
) -> None:
    """Show the `changed` registers, or if that is None, all that hold a value."""
    name_of, view = debugger.scopes.name_of, debugger.view()
    keys = [key for key in held if (held[key] if changed is None else key in changed)]
    style = "" if changed is None else "bold yellow"
    texts = {key: view.register_points_to(key) or datum_text(held[key]) for key in keys}
    items = [styled(f"{name_of(key, view.scope_pc)} = ", (texts[key], style)) for key in keys]
    if items:
        lead = "  holds:" if changed is None else "  changed:"
        screen.flow((lead, "dim"), items, _REGISTER_LINES)


def show_variables(
    screen: Screen, held: Mapping[str, str], before: Mapping[str, str] | None, given: Container[str]
) -> None:
    """Show those that differ from `before`, or if that is None, all that have a value.

    If they cannot all fit, the `given` parameters come last, since the caller knows those.
    """
    style = "" if before is None else "bold yellow"
    known = [(name, text) for name, text in held.items() if not text.startswith("<")]
    known = [(name, text) for name, text in known if (before or {}).get(name) != text]
    items = {name: styled(f"{name} = ", (text, style)) for name, text in known}
    lead = ("  holds:" if before is None else "  changed:", "dim")
    for item in items.values():
        item.truncate(screen.width - len(lead[0]) - 2, overflow="ellipsis")
    names = list(items)
    if len(screen.flowed(lead, items.values())) > _REGISTER_LINES:
        names.sort(key=given.__contains__)
    if names:
        screen.flow(lead, map(items.__getitem__, names), _REGISTER_LINES)


def show_watched(screen: Screen, debugger: Debugger) -> None:
    for point in debugger.breakpoints.enabled():
        if isinstance(point, Watchpoint) and isinstance(point.target, WatchedMemory):
            lane = debugger.focus if point.condition else point.lane
            view, (area, owner, *_) = debugger.view(lane), point.target
            if area.kind == "local" and not point.condition:
                view.context.frames[area] = owner % (1 << FRAME_BITS)
            lead = (f"  watch {point.number}: ", "dim")
            if point.stored and isinstance(view, CudaView):
                screen.cropped(
                    lead, f"{point.spec} = ", view.described(point.stored, screen.width // 2)
                )
            else:
                _show_value(screen, view, lead, point.spec)


def show_display(screen: Screen, debugger: Debugger, number: int, text: str, form: str) -> None:
    _show_value(screen, debugger.view(), (f"  display {number}: ", "dim"), text, form)


def show_values(screen: Screen, view: LaneView, names: Iterable[str], indent: str) -> None:
    for name in names:
        _show_value(screen, view, (indent, ""), name)


def _show_value(
    screen: Screen, view: LaneView, lead: tuple[str, str], text: str, form: str = "", name: str = ""
) -> None:
    value: str | Text
    try:
        value = expression_text(view, text, form_of(form), screen.width // 2)
    except DebugError as error:
        value = styled(
            (absence(error) if isinstance(view, CudaView) else f"<{error.message}>", "dim")
        )
    screen.cropped(lead, f"{name or text} = ", value)


def show_traced(screen: Screen, debugger: Debugger, time: int, record: LaneRecord) -> None:
    scopes, effects = debugger.scopes, []
    operation = debugger.timeline.batch.code[record.pc]
    if operation.result_key is not None:
        effects.append(f"{scopes.name_of(operation.result_key, record.pc)} = {record.result}")
    if record.address and (operation.result_key is None or record.content != record.result):
        effects.append(
            f"{debugger.compiler.item_name(record.address, record.pc)} = {record.content}"
        )
    location = f"step {time}, {source.short_location(debugger, record.pc)}: ".ljust(20)
    text = source.highlighted(scopes.instruction_text(record.pc).ljust(32))
    screen.line((location, "dim"), text, " ", (", ".join(effects), "yellow"))


def status_line(debugger: Debugger) -> str:
    view = debugger.view()
    if debugger.has_ended:
        state = "the launch has ended"
    elif view.pc is None:
        state = "ended"
    else:
        state = source.short_location(debugger, view.pc, view.backtrace()[1:])
        state += "" if view.state is LaneState.RUNNING else f", {view.state.value}"
    parts = (debugger.catalog.lane_name(view.gid), state, f"step {debugger.time}")
    return styled(" ", " | ".join(parts)).plain
