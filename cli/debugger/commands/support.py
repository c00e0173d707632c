"""The commands that concern the session itself: `reload`, `source`, `quit` and `help`."""

from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.errors import AssemblyError
from atlasasm.tools.debug.errors import DebugError

from ... import reporting
from ..options import read_script
from ..registry import AREAS, COMMANDS, CommandArgs, command, file_name, find, whole_number
from ..screen import Piece
from ..scripts import run_script
from ..session import QuitError, Session
from ..views import stops

_EXPRESSIONS = {
    "r3  p0  sum  phase": "registers and predicates of the lane",
    "n  LIMIT": "parameters, sizes and constants",
    "%gid  %lane.x": "special operands",
    "out[3, 7]  R[5]": "elements; a shared or local array is the lane's",
    "out  out[3]  x[2:6]": "arrays and their parts",
    "[x + 8]:f32": "memory at an address, as a type",
    "*p  *(p + 4):u8  &x[3]": "memory through a pointer; a pointer to an element",
    "Φ(5, 12, 0):u32": "the boundary pool; phi(...) is the same",
    "[pool(r1) + 4]:u32": "a pool, by its handle",
    "+ - * / % << >> & | ^ ~": "as in C, but integers never wrap",
    "== != < <= > >= && || ! ?:": "comparisons, logic and choice",
    "u8(a)  f32(a)  bits(a)": "conversions, as by cvt, and a value's bits",
    "isnan isinf isfinite": "tests of floats",
    "abs min max sqrt exp ...": "as the instructions compute them",
    "$old  $new": "in a watchpoint's condition",
}

_PYTHON_EXPRESSIONS = {
    "total  n  v.x  t[1][0]": "variables, parameters, fields and items",
    "out[3, 7]  out[3]  x[2:6]": "elements, rows and slices",
    "x.shape  x.size  len(x)": "sizes",
    "global_id()  lane_id(0)": "the lane's place; also block_id, warp_id, ...",
    "+ - * / // % ** << >> & | ^": "as in Python; integers never wrap",
    "0 < v <= 9  v in (1, 2)": "comparisons",
    "and  or  not  a if c else b": "logic",
    "abs min max sum any all": "built-ins, which also take a comprehension",
    "int(a)  f32(a)  bits(a)": "conversions, and a value's bits",
    "math.isnan(a)  sqrt(a) ...": "maths functions",
    "blur.image": "an array of the kernel blur that a helper hides",
    "$old  $new": "in a watchpoint's condition",
}

_C_EXPRESSIONS = {
    "sum  n  ns::total  RED": "variables, parameters and enumerators",
    "threadIdx.x  blockIdx": "also blockDim, gridDim and warpSize",
    "x[i]  *p  p->f  s.a[2]  &x": "elements, members and pointers",
    "x[4]@8": "8 elements, from x[4] on",
    "+ - * / % << >> & | ^ ~": "as in C, with its types and promotions",
    "== != < <= > >= && || ! ?:": "comparisons, logic and choice",
    "(float)i  *(int *)p  sizeof s": "casts and sizes",
    "isnan fabsf min sqrtf ...": "maths functions, and __float_as_int",
    "%r5  %tid.x": "registers of PTX",
    "$old  $new": "in a watchpoint's condition",
}


@command("Change", "reload", "reload")
def reload(session: Session, args: CommandArgs) -> None:
    """Read the source and the data again, and go to the start.

    Breakpoints stay, and follow their lines. If the source has an error, nothing changes.
    """
    try:
        session.reload()
    except (AssemblyError, ArgumentError) as error:
        session.screen.diagnostics(reporting.diagnostics_of(error))
        raise DebugError("nothing is reloaded: the earlier program is still here") from None
    stops.show_launch(session.screen, session.debugger)
    session.show_position()


@command("Other", "source FILE", "source checks.txt", completes="path")
def source(session: Session, args: CommandArgs) -> None:
    """Run the commands in a file, up to the first that fails."""
    run_script(session, read_script(file_name(args.text, "source")))


@command("Other", "quit [STATUS]", "quit", "q", "exit")
def quit_(session: Session, args: CommandArgs) -> None:
    """Leave the debugger. Ctrl-D does too."""
    status = whole_number(args.text, "the status") if args.text else None
    if status is not None and status > 255:
        raise DebugError("the status must be 0 to 255")
    raise QuitError(status)


@command("Other", "help [COMMAND | expressions]", "help watch", "h", "?", completes="command")
def help_(session: Session, args: CommandArgs) -> None:
    """List the commands, or explain one."""
    screen = session.screen
    if not args.text:
        for area in AREAS:
            names = [entry.name for entry in COMMANDS.values() if entry.area == area]
            screen.prose(", ".join(names), first=(area.ljust(9), "bold"), later=" " * 9)
        screen.line()
        screen.prose(
            "`help COMMAND` explains one, with an example; see also `help expressions`. Any start "
            "of a name that fits only one will do, and Enter repeats a step.",
            later="",
        )
    elif len(args.text) > 2 and "expressions".startswith(args.text):
        forms = _PYTHON_EXPRESSIONS if session.debugger.image.is_python else _EXPRESSIONS
        forms = _C_EXPRESSIONS if session.debugger.image.is_cuda else forms
        rows: list[list[Piece]] = [[(form, "cyan"), what] for form, what in forms.items()]
        screen.table(rows)
    else:
        entry = find(args.text.split()[0])
        aliases = f"  (also {', '.join(entry.aliases)})" if entry.aliases else ""
        screen.prose((entry.usage, "bold"), (aliases, "dim"))
        for paragraph in entry.help.split("\n\n"):
            screen.prose(paragraph.replace("\n", " "), first="  ")
        screen.prose(("Example: ", "dim"), (entry.example, "cyan"), first="  ")
