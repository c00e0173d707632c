"""The commands that run the kernel, forwards and backwards."""

from atlasasm.tools.debug.errors import InterruptError
from atlasasm.tools.debug.launches.replays import Replay
from atlasasm.tools.debug.run_control import StopEvent, StopReason

from ..program import ProgramSession
from ..registry import CommandArgs, command, whole_number
from ..session import Session
from ..views.origins import show_origin
from ..views.stops import show_returned


def _count(args: CommandArgs) -> int:
    return whole_number(args.text, "the count", 1) if args.text else 1


def _report(
    session: Session, stop: StopEvent, *, backwards: bool = False, by_line: bool = True
) -> None:
    if stop.reason is StopReason.INTERRUPTED:
        raise InterruptError
    session.report(stop, backwards=backwards, by_line=by_line)


@command("Run", "run", "run", "r", moves=True)
def run(session: Session, args: CommandArgs) -> None:
    """Run from the start, until a breakpoint, a watchpoint, a fault or the end.

    It forgets all that `set` has changed. Ctrl-C stops any run.
    """
    _report(session, session.debugger.run())


@command("Run", "start", "start", moves=True)
def start(session: Session, args: CommandArgs) -> None:
    """Go to before the first instruction. It forgets all that `set` has changed."""
    session.debugger.restart()
    session.show_position()


@command("Run", "continue", "continue", "c", "cont", moves=True, repeats=True)
def resume(session: Session, args: CommandArgs) -> None:
    """Run on, until a breakpoint, a watchpoint, a fault or the end.

    From a fault it finishes the lower blocks, as any run does.

    Under atlas-cuda --debug, the program goes on from the launch's end or fault. To stay at the end
    of the launch, use `run`.
    """
    session.resume()


@command("Run", "step [N]", "step 3", "s", "st", moves=True, repeats=True)
def step(session: Session, args: CommandArgs) -> None:
    """Run until the lane in focus has done one instruction, or line of Python or CUDA, or N.

    Other lanes run too: those at the same instruction, and those that it must wait for. While it
    waits they pass breakpoints, but a watchpoint or a fault stops them.
    """
    _report(session, session.debugger.step(_count(args)))


@command("Run", "stepi [N]", "stepi", "si", moves=True, repeats=True)
def step_instruction(session: Session, args: CommandArgs) -> None:
    """Like step, but by instructions also in Python and CUDA."""
    stop = session.debugger.step(_count(args), by_line=False)
    _report(session, stop, by_line=False)


@command("Run", "nexti [N]", "nexti", "ni", moves=True, repeats=True)
def next_instruction(session: Session, args: CommandArgs) -> None:
    """Like next, but by instructions also in Python and CUDA."""
    stop = session.debugger.next(_count(args), by_line=False)
    _report(session, stop, by_line=False)


@command("Run", "next [N]", "next", "n", moves=True, repeats=True)
def next_(session: Session, args: CommandArgs) -> None:
    """Like step, but a call counts as one instruction."""
    _report(session, session.debugger.next(_count(args)))


@command("Run", "finish", "finish", "fin", moves=True, repeats=True)
def finish(session: Session, args: CommandArgs) -> None:
    """Run until the lane in focus returns from the call of the selected frame.

    In CUDA C++ it shows the value that the call returned, unless the call is inlined.
    """
    debugger = session.debugger
    callee, pcs = debugger.stacks.selected(debugger.focus), debugger.view().backtrace()
    stop = debugger.finish()
    if stop.reason is StopReason.ARRIVED and callee and callee.level + 1 < len(pcs):
        show_returned(session.screen, debugger, callee, pcs[callee.level + 1])
    _report(session, stop)


@command(
    "Run",
    "until [LOCATION]",
    "until @done",
    "u",
    "advance",
    completes="location",
    moves=True,
    repeats=True,
)
def until(session: Session, args: CommandArgs) -> None:
    """Run until the lane in focus comes to a location, or returns.

    Without a location it runs to a later instruction, which leaves a loop from its last line.
    """
    _report(session, session.debugger.until(session.located(args.text) or None))


@command("Run", "barrier", "barrier", moves=True, repeats=True)
def barrier(session: Session, args: CommandArgs) -> None:
    """Run until all of the block in focus waits at its next barrier, or has ended."""
    _report(session, session.debugger.barrier())


@command("Run", "fault", "fault", moves=True)
def fault(session: Session, args: CommandArgs) -> None:
    """Run until the lane in focus, or an earlier one, faults.

    The command that atlas-run prints for a fault uses it. If later lanes of the block fault first,
    it ends them, since the native engine would not yet have started them. If the lane does not
    fault, it goes to the first fault of any lane.
    """
    _report(session, session.debugger.to_fault())


@command("Back", "reverse-step [N]", "reverse-step 3", "rs", moves=True, repeats=True)
def reverse_step(session: Session, args: CommandArgs) -> None:
    """Go back to before the last instruction of the lane in focus, or the last N.

    All lanes and all memory are then exactly as they were.
    """
    _report(session, session.debugger.reverse_step(_count(args)), backwards=True)


@command("Back", "reverse-next [N]", "reverse-next", "rn", moves=True, repeats=True)
def reverse_next(session: Session, args: CommandArgs) -> None:
    """Like reverse-step, but a call counts as one instruction."""
    _report(session, session.debugger.reverse_next(_count(args)), backwards=True)


@command("Back", "reverse-stepi [N]", "reverse-stepi", "rsi", moves=True, repeats=True)
def reverse_step_instruction(session: Session, args: CommandArgs) -> None:
    """Like reverse-step, but by instructions also in Python and CUDA."""
    stop = session.debugger.reverse_step(_count(args), by_line=False)
    _report(session, stop, backwards=True, by_line=False)


@command("Back", "reverse-nexti [N]", "reverse-nexti", "rni", moves=True, repeats=True)
def reverse_next_instruction(session: Session, args: CommandArgs) -> None:
    """Like reverse-next, but by instructions also in Python and CUDA."""
    stop = session.debugger.reverse_next(_count(args), by_line=False)
    _report(session, stop, backwards=True, by_line=False)


@command("Back", "reverse-finish", "reverse-finish", "rf", moves=True, repeats=True)
def reverse_finish(session: Session, args: CommandArgs) -> None:
    """Go back to the call that the lane in focus is inside."""
    _report(session, session.debugger.reverse_finish(), backwards=True)


@command("Back", "reverse-continue", "reverse-continue", "rc", moves=True, repeats=True)
def reverse_resume(session: Session, args: CommandArgs) -> None:
    """Go back to the last hit of a breakpoint or watchpoint, or to the start.

    For a watchpoint it stops just before the instruction that hits it.
    """
    _report(session, session.debugger.reverse_resume(), backwards=True)


@command("Why", "why[/DEPTH] EXPRESSION", "why out[3]", completes="expression", moves=True)
def why(session: Session, args: CommandArgs) -> None:
    """Show which instruction and lane wrote a register or element, and from what.

    It follows the operands back through memory and other lanes, for about a screenful or DEPTH
    levels; `...` marks where there is more. Without a DEPTH it follows a NaN or an infinity all the
    way to the instruction that made it. Time does not move.

    Under atlas-cuda --debug it goes on through copies and earlier launches, back to the host.
    """
    depth = whole_number(args.form, "the depth", 1) if args.form else None
    origin = session.debugger.view().origin(args.text)
    try:
        session.debugger.explain(origin, depth)
    except InterruptError:
        if origin.write:  # what it has found so far may be enough
            session.screen.clear_line()
            show_origin(session.screen, session.debugger, origin)
        raise
    show_origin(session.screen, session.debugger, origin)


@command(
    "Why", "rewind EXPRESSION", "rewind out[3]", completes="expression", moves=True, repeats=True
)
def rewind(session: Session, args: CommandArgs) -> None:
    """Go back to just before a register or element was last written, in the lane that wrote it.

    Under atlas-cuda --debug that may be in an earlier launch. `launch` then brings you back.
    """
    origin = session.debugger.rewind(args.text)
    if isinstance(replay := origin.launch, Replay):
        assert isinstance(session, ProgramSession) and origin.write
        replay.debugger.go_before(origin.write)
        session.replays.hand_over(replay)
        session.enter(replay)
        session.show_launch()
    session.screen.prose(
        (f"Just before {origin.name} becomes {origin.text or origin.value}.", "bold yellow")
    )
    if origin.launch:
        for note in origin.notes:
            session.screen.prose((note, "yellow"), first="  ")
    session.show_position(is_new=bool(origin.launch))
