"""A debugging session: the debugger, the screen, and what is remembered between commands."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from atlasasm.support.diagnostics import OFF_BY_DEFAULT
from atlasasm.tools.debug.breakpoints import Breakpoint
from atlasasm.tools.debug.cuda.view import CudaView
from atlasasm.tools.debug.debuggee import Debuggee
from atlasasm.tools.debug.debugger import Debugger
from atlasasm.tools.debug.errors import DebugError, InterruptError
from atlasasm.tools.debug.listeners import OutputListener
from atlasasm.tools.debug.replay.timeline import DEFAULT_BUDGET
from atlasasm.tools.debug.run_control import StopEvent, StopReason
from atlasasm.tools.observe.records import Datum, LaneRecord

from .. import reporting
from ..options import WarningPolicy
from .options import LaunchName, ScriptLine
from .screen import Screen
from .views import stops

_SHOWN_ITEMS = 4  # of an array or a struct that has changed


class LoadedProgram(NamedTuple):
    debuggee: Debuggee
    paths: list[str]  # every file that it was read from
    warning_policy: WarningPolicy = WarningPolicy(OFF_BY_DEFAULT)


class _LastShown(NamedTuple):
    """The lane in focus and its registers at the last stop, for showing what changed."""

    lane: int
    time: int
    registers: dict[int, Datum | None]
    variables: dict[str, str] | None = None  # in C++, with their values
    parameters: Sequence[str] = ()
    call: object = None  # tells the frame of those variables from others

    @classmethod
    def of(cls, debugger: Debugger) -> "_LastShown":
        view = debugger.view()
        shown = cls(view.gid, debugger.time, view.registers() if view.is_in_batch else {})
        if not (isinstance(view, CudaView) and view.frame and view.compiler.variables.has_lines):
            return shown
        names, unset = (*view.parameters(), *view.variables()), view.declared_here()
        variables = {x: view.brief(x, _SHOWN_ITEMS) for x in names if x not in unset}
        call = view.frame.function, view.frame.location.expansion
        return shown._replace(variables=variables, parameters=view.parameters(), call=call)


class QuitError(Exception):
    def __init__(self, status: int | None) -> None:
        self.status = status


class ResumeError(Exception):
    """The program that is being debugged is to go on. `rest` is what is left of any scripts."""

    def __init__(self, until: LaunchName | None = None) -> None:
        self.until, self.rest = until, list[ScriptLine]()


class Session(OutputListener):
    """The state that commands act on. `registry.execute` runs a command on it."""

    def __init__(
        self, program: LoadedProgram, load: Callable[[], LoadedProgram], budget: int | None
    ) -> None:
        self.screen = Screen()
        self.paths, self.warning_policy = program.paths, program.warning_policy
        self.debugger = Debugger(program.debuggee, DEFAULT_BUDGET if budget is None else budget)
        self.debugger.listener = self
        self.displays: dict[int, tuple[str, str]] = {}  # an expression and its format letter
        self.changed: set[int] = set()  # the keys of the registers that the last move changed
        self.list_position: tuple[str, int] | None = None  # where `list` continues
        self.repeat_command: str | None = None  # the command that an empty line repeats
        self.recording: list[str] | None = None  # the list that takes each line, until `end`
        self.due_commands: list[str] = []  # those of the points that made the last stop
        self.runs_commands = False
        self.last_stop: StopEvent | None = None  # that a command reported
        self.has_faulted = False
        self.has_found = False  # whether a check has reported anything
        self._load = load
        self.script_depth = 0
        self._last_shown = _LastShown.of(self.debugger)

    @property
    def prompt(self) -> str:
        return "(atlas) " if self.recording is None else "> "

    @property
    def status_line(self) -> str:
        return stops.status_line(self.debugger)

    def use(self, debugger: Debugger) -> None:
        """From now on, commands act on this debugger."""
        debugger.listener, debugger.tracing = self, self.debugger.tracing
        self.debugger, self._last_shown, self.changed = debugger, _LastShown.of(debugger), set()
        self.last_stop = None

    def resume(self) -> None:
        stop = self.debugger.resume()
        if stop.reason is StopReason.INTERRUPTED:
            raise InterruptError
        self.report(stop)

    def add_breakpoint(
        self, location: str, condition: str | None, *, temporary: bool, message: str | None
    ) -> Breakpoint:
        table, scope_pc = self.debugger.breakpoints, self.debugger.view().scope_pc
        return table.add_breakpoint(
            location, scope_pc, condition, temporary=temporary, message=message
        )

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Make Ctrl-C stop the debugger between two steps, instead of raising at once."""
        self.debugger.timeline.interrupted = False
        is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
        if not is_main or signal.getsignal(signal.SIGINT) in (signal.SIG_IGN, None):
            yield
            return
        previous = signal.signal(signal.SIGINT, lambda *_: self.debugger.interrupt())
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)

    def show_opening(self) -> None:
        """What is shown before the first prompt."""
        stops.show_launch(self.screen, self.debugger)
        self.show_position()

    def exit_status(self, *, succeeded: bool = True) -> int:
        """`succeeded` is whether every command did."""
        if self.has_faulted:
            return reporting.FAULTED
        return reporting.REJECTED if not succeeded else reporting.FOUND if self.has_found else 0

    def report(self, stop: StopEvent, *, backwards: bool = False, by_line: bool = True) -> None:
        """Show why and where a run has stopped."""
        debugger, self.last_stop = self.debugger, stop
        self.has_faulted |= stop.reason is StopReason.FAULT
        self.has_found |= any(hit.findings for hit in stop.hits)
        lists = [hit.point.commands for hit in stop.hits if not hit.error]
        self.due_commands = [line for lines in lists for line in lines if line != "silent"]
        if lists and all(lines[:1] == ["silent"] for lines in lists):
            self.note_position()
            return
        stops.show_reason(self.screen, debugger, stop, backwards)
        self.show_position(with_source=stop.reason is not StopReason.FAULT, by_line=by_line)

    def located(self, location: str) -> str:
        """In CUDA, a line's number alone is one of the selected frame's file."""
        frame = self.debugger.stacks.selected(self.debugger.focus)
        if frame and frame.source and location.isdigit() and frame.location.source.text:
            return f"{frame.location.source.name}:{location}"
        return location

    def note_position(self) -> bool:
        """Find the registers changed since the last stop. Returns whether the lane is the same."""
        self.list_position = None
        last, now = self._last_shown, _LastShown.of(self.debugger)
        held, is_same_lane = now.registers, last.lane == now.lane
        if not is_same_lane or last.time != now.time:
            before = last.registers if is_same_lane else {}
            self.changed = {key for key in before.keys() & held.keys() if held[key] != before[key]}
        self._last_shown = now
        return is_same_lane

    def show_position(
        self, *, with_source: bool = True, by_line: bool = True, is_new: bool = False
    ) -> None:
        """It shows the values that have changed, or all if the position `is_new` to the reader."""
        debugger, last = self.debugger, self._last_shown
        is_same_lane = self.note_position() and not is_new
        if with_source:
            stops.show_location(self.screen, debugger, by_line)
        if (variables := self._last_shown.variables) is not None:
            is_same_call = is_same_lane and last.call == self._last_shown.call
            before = last.variables if is_same_call else None
            stops.show_variables(self.screen, variables, before, self._last_shown.parameters)
        elif debugger.view().group:
            shown = self.changed if is_same_lane else None
            stops.show_registers(self.screen, debugger, self._last_shown.registers, shown)
        stops.show_watched(self.screen, debugger)
        self.show_displays()

    def show_displays(self) -> None:
        for number, (text, form) in self.displays.items():
            stops.show_display(self.screen, self.debugger, number, text, form)

    def forget_shown(self) -> None:
        """The next stop shows all values, and not just those that have changed."""
        self._last_shown = self._last_shown._replace(lane=-1)

    def note_registers(self) -> None:
        """Call this after a `set`, so that the next stop does not show it as a change."""
        self._last_shown = _LastShown.of(self.debugger)

    def reload(self) -> None:
        """Load the program again. If that fails, the old one stays."""
        if "-" in self.paths:
            raise DebugError("standard input cannot be read again")
        old, program = self.debugger, self._load()
        new = Debugger(program.debuggee, old.timeline.budget)
        if old.catchpoint:
            new.check(old.catchpoint.checker.off)
        lost = new.breakpoints.recreate_from(old.breakpoints, new.view)
        self.use(new)
        self.paths = program.paths
        for point, reason in lost:
            self.screen.prose((f"{stops.title(point)} is deleted: ", "yellow"), reason)

    def printed(self, line: str) -> None:
        self.screen.line(line.expandtabs())

    def traced(self, time: int, record: LaneRecord) -> None:
        stops.show_traced(self.screen, self.debugger, time, record)
