"""The commands that move among the launches of a workload or a whole program."""

from atlasasm.runtime.budget import format_size
from atlasasm.runtime.errors import counted
from atlasasm.tools.debug.errors import DebugError

from ..options import ANY_LAUNCH, LaunchName
from ..program import ProgramSession
from ..registry import CommandArgs, command
from ..screen import Piece
from ..session import Session
from ..views.stops import axes_text

_LISTED_LAUNCHES = 20


def _in_program(session: Session) -> ProgramSession:
    if not isinstance(session, ProgramSession):
        raise DebugError("there is only this launch", "`atlas-cuda --debug` debugs a whole program")
    return session


@command("Run", "next-launch [KERNEL[:N]]", "next-launch scan:3", "nl", repeats=True)
def next_launch(session: Session, args: CommandArgs) -> None:
    """Let the program go on to the start of its next launch, or of a kernel's next or Nth launch.

    It leaves the rest of this launch at full speed. A fault or a breakpoint in a later launch
    stops it sooner. It needs a workload, or atlas-cuda --debug.
    """
    program = _in_program(session)
    wanted = LaunchName.parse(args.text) if args.text else ANY_LAUNCH
    program.check_kernel_exists(wanted.kernel)
    program.go_on(wanted)


@command("Back", "launch [KERNEL[:N]]", "launch scan:1")
def launch(session: Session, args: CommandArgs) -> None:
    """Go back to the start of a kernel's latest or Nth launch, to step through it again.

    Without a kernel, return to the launch in which the program waits, just as you left it. It
    needs a workload, or atlas-cuda --debug.
    """
    program = _in_program(session)
    saved = program.find_launch(LaunchName.parse(args.text)) if args.text else program.present.saved
    is_present = saved is program.present.saved
    program.enter(program.present if is_present else program.replays.visit(saved))
    program.show_launch()
    program.show_position(is_new=True)


def list_launches(session: Session, args: CommandArgs) -> None:
    program = _in_program(session)
    log, screen = program.replays.log, program.screen
    launches = program.launches_of(args.text or "*")
    shown = launches if args.text else launches[-_LISTED_LAUNCHES:]
    rows: list[list[Piece]] = [[(x, "bold") for x in ("", "Launch", "Grid", "Block", "From")]]
    for saved in shown:
        grid, block = (axes_text(axes) for axes in saved.launch.geometry[:2])
        mark = "->" if saved is program.replay.saved else ""
        ending = "" if saved.ending in ("finished", "running") else f" ({saved.ending})"
        name = f"{saved.short_name}:{saved.number}{ending}"
        rows.append([(mark, "bold green"), name, grid, block, saved.caller or ""])
    screen.table(rows)
    if hidden := len(launches) - len(shown):
        screen.prose(f"`info launches *` lists {counted(hidden, 'earlier one')} too.")
    dropped = log.launch_count - len(log.launches())
    used = f"The history takes {format_size(max(log.nbytes, 0))} of {format_size(log.budget)}"
    screen.prose(f"{used}, and has dropped the oldest {dropped:,}." if dropped else f"{used}.")
