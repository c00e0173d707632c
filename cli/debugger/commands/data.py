"""The commands that show or change the values of the lane in focus, and show its code."""

import re

from atlasasm.runtime.arrays import format_shape
from atlasasm.runtime.elements import type_name
from atlasasm.runtime.errors import counted
from atlasasm.support.diagnostics import SourceFile
from atlasasm.tools.debug.cuda.formatting import absence
from atlasasm.tools.debug.cuda.values import OptimisedOutError
from atlasasm.tools.debug.cuda.view import CudaView
from atlasasm.tools.debug.errors import DebugError
from atlasasm.tools.debug.expressions.arithmetic import LaneValues
from atlasasm.tools.debug.inspection import TupleValue
from atlasasm.tools.observe.source_lines import outermost

from ..registry import CommandArgs, command, whole_number
from ..screen import Piece
from ..session import Session
from ..views import source, stops
from ..views.values import expression_text, form_of, with_target

_LISTED_LINES = 10
_WHOLE_BODY_UP_TO = 40
_ASSIGNMENT = re.compile(
    r"(?:var(?:iable)?\s+(?=[^\s=\[]))?(.+?)(?:(//|\*\*|<<|>>|[-+*/%&|^])|(?<![=!<>]))=(?!=)(.*)",
    re.DOTALL,
)


@command("Look", "print[/FORMAT] EXPRESSION", "print/x %gid * 4", "p", "pr", completes="expression")
def print_(session: Session, args: CommandArgs) -> None:
    """Show a value in the lane in focus. /x, /o and /t (binary) show its bits.

    `help expressions` says what an expression can hold.
    """
    try:
        text = expression_text(session.debugger.view(), args.text, form_of(args.form))
    except OptimisedOutError as error:
        text = absence(error)
    session.screen.line(f"{args.text} = ", (text, "cyan"))


@command("Look", "ptype EXPRESSION", "ptype out", "whatis", completes="expression")
def ptype(session: Session, args: CommandArgs) -> None:
    """Show the type of an expression. In CUDA C++ it lists the members of a struct too."""
    view = session.debugger.view()
    if not isinstance(view, CudaView):
        value = view.evaluate(args.text)
        if isinstance(value, LaneValues):
            name = str(value.type)
        elif isinstance(value, TupleValue):
            name = value.type_name
        else:
            name = f"{type_name(value.dtype)}{format_shape(value.shape)}"
        session.screen.line(f"{args.text}: ", (name, "cyan"))
        return
    type_ = view.compiler.compile(args.text, view.scope_pc).type
    session.screen.line(f"{args.text}: ", (type_.name, "cyan"))
    inner = type_.target if type_.kind == "pointer" else type_.element
    for member in inner.members:
        session.screen.line(f"  {member.name}: ", (member.type.name, "cyan"))
    for name, number in inner.enumerators.items():
        session.screen.line(f"  {name} = ", (str(number), "cyan"))


@command("Change", "set TARGET = EXPRESSION", "set out[0] = 7", completes="expression", moves=True)
def set_(session: Session, args: CommandArgs) -> None:
    """Change a register or variable of the lane in focus, or an item of memory.

    A register keeps its type, and takes the provenance of the value: `set p = &x[3]` makes it a
    pointer into x. The change belongs to this moment: going back undoes it, and coming here again
    redoes it. It discards any changes made at later moments.

    Under atlas-cuda --debug it changes only the debugger's copy, and never the program's memory.
    """
    match = _ASSIGNMENT.fullmatch(args.text)
    if match is None:
        raise DebugError("set needs TARGET = EXPRESSION")
    target, value, debugger = match[1].strip(), match[3].strip(), session.debugger
    name = debugger.assign(target, f"{target} {match[2]} ({value})" if match[2] else value)
    session.note_registers()
    session.screen.line(f"{name} = ", (expression_text(debugger.view(), name), "cyan"))
    view = debugger.view()
    if debugger.past:
        session.screen.prose(("This changes the replay only. The program will not see it.", "dim"))
    if view.pc is not None and debugger.image.code[view.pc].opcode.name == "trap":
        session.screen.prose(
            "This lane has failed its test already, and will still fault. Go back above the test "
            "with `reverse-next`, and set the value there."
        )


@command("Look", "display[/FORMAT] [EXPRESSION]", "display %gid", "disp", completes="expression")
def display(session: Session, args: CommandArgs) -> None:
    """Show a value at every stop. Without one, show them all now."""
    debugger, shown = session.debugger, session.displays
    if args.text:
        form_of(args.form)
        debugger.compiler.compile(args.text, debugger.view().scope_pc)
        shown = {max(session.displays, default=0) + 1: (args.text, args.form)}
        session.displays |= shown
    for number, (text, form) in shown.items():
        stops.show_display(session.screen, debugger, number, text, form)


@command("Look", "undisplay [NUMBER]...", "undisplay")
def undisplay(session: Session, args: CommandArgs) -> None:
    """Stop showing these values at every stop, or all of them."""
    numbers = {whole_number(word, "a display's number", 1) for word in args.text.split()}
    if unknown := numbers - session.displays.keys():
        raise DebugError(f"there is no display {min(unknown)}")
    for number in numbers or list(session.displays):
        del session.displays[number]


@command("Look", "registers", "registers", "regs")
def registers(session: Session, args: CommandArgs) -> None:
    """Show the registers of the lane in focus. A * marks what the last move changed."""
    screen, view = session.screen, session.debugger.view()
    name_of, held = session.debugger.scopes.name_of, view.registers()
    rows: list[list[Piece]] = []
    for key, datum in held.items():
        if datum is not None:
            mark, style = ("*", "bold yellow") if key in session.changed else (" ", "")
            bits = LaneValues.of(datum).text(0, "x") if datum.type else ""
            bits = with_target(bits, view.register_points_to(key))
            name, type_ = f"{mark} {name_of(key, view.scope_pc)}", str(datum.type or "pred")
            rows.append([(name, style), (type_, "dim"), (str(datum), style), (bits, "dim")])
    screen.table(rows, right=[2])
    if empty := [name_of(key, view.scope_pc) for key, datum in held.items() if datum is None]:
        screen.flow(("  empty:", "dim"), empty, max_lines=3)
    elif not rows:
        screen.line("The program uses no register.")


def _line_at(session: Session, text: str) -> tuple[SourceFile, int]:
    debugger, scope_pc = session.debugger, session.debugger.view().scope_pc
    if not text:
        frame = debugger.stacks.selected(debugger.focus)
        return (frame.location if frame else debugger.image.locations[scope_pc])[:2]
    if named := debugger.locations.line_of(session.located(text), scope_pc):
        return named
    pc, depth = next(iter(debugger.locations.sites(text, scope_pc).items()))
    location = source.site_location(debugger, pc, depth)
    return (outermost(location) if depth is None else location)[:2]


@command("Look", "list [LOCATION | FIRST,LAST]", "list 1,12", "l", completes="location")
def list_(session: Session, args: CommandArgs) -> None:
    """Show the source around a location or the lane in focus. Again, it shows the next lines."""
    span = re.fullmatch(r"(.+?)\s*,\s*([0-9]{1,12})", args.text)
    file, line = _line_at(session, span[1] if span else args.text)
    first = max(line if span else line - _LISTED_LINES // 2, 1)
    if session.list_position and not args.text:
        name, first = session.list_position
        file = session.debugger.locations.sources[name]
    count = source.line_count(file)
    if not file.text.strip():
        hint = "`disassemble` shows the code"
        raise DebugError(f"the source of {file.name} is not at hand", hint)
    if first > count:
        raise DebugError(f"{file.name} has only {counted(count, 'line')}")
    last = min(int(span[2]) if span else first + _LISTED_LINES - 1, count)
    if last < first:
        raise DebugError(f"line {last} comes before line {first}")
    source.show_lines(session.screen, session.debugger, file, range(first, last + 1))
    session.list_position, session.repeat_command = (file.name, last + 1), "list"


@command("Look", "disassemble [LOCATION]", "disassemble", "disas", completes="location")
def disassemble(session: Session, args: CommandArgs) -> None:
    """Show the instructions, after macros, around a location or the lane in focus.

    The numbers are positions: `break *12` stops at just that instruction.
    """
    debugger, scope_pc = session.debugger, session.debugger.view().scope_pc
    pc = (
        debugger.locations.resolve(session.located(args.text), scope_pc)[0]
        if args.text
        else scope_pc
    )
    placement = debugger.image.placement_at(pc)
    start, stop = placement.start, placement.start + len(placement.body.instructions) + 1
    if stop - start > _WHOLE_BODY_UP_TO:
        start, stop = max(pc - _LISTED_LINES, start), min(pc + _LISTED_LINES, stop)
    source.show_instructions(session.screen, debugger, range(start, stop))
