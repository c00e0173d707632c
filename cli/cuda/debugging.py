"""`--debug`: saves each launch, and opens the prompt where the program is to stop."""

import contextlib
import os
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn

from atlasasm.api import monitors
from atlasasm.api.debug_builds import debuggees
from atlasasm.api.monitors import LaunchFilter, MemoryEvent, Monitor, MonitoredLaunch, is_named
from atlasasm.api.observers import Check
from atlasasm.emulator.wording import ProgramTerms
from atlasasm.isa.cuda_names import shortened
from atlasasm.runtime.errors import counted
from atlasasm.support.diagnostics import listed, printable
from atlasasm.support.errors import Fault
from atlasasm.tools.debug.breakpoints import Breakpoint
from atlasasm.tools.debug.errors import InterruptError
from atlasasm.tools.debug.finding_faults import is_same_fault, run_to_fault, run_to_finding
from atlasasm.tools.debug.launches.log import LaunchLog, SavedLaunch
from atlasasm.tools.debug.launches.replays import Replays
from atlasasm.tools.debug.replay.timeline import DEFAULT_BUDGET
from atlasasm.tools.debug.run_control import StopEvent, StopReason
from atlasasm.tools.observe.check.findings import Finding

from .. import reporting
from ..debugger.options import ANY_LAUNCH, LaunchName, ScriptLine
from ..debugger.program import ProgramSession
from ..debugger.repl import try_command
from ..debugger.session import QuitError, ResumeError
from ..debugger.terminal import Terminal
from ..debugger.views import stops
from .options import GpuOptions
from .outcomes import DebuggerExit, Outcomes

_LISTED_KERNELS = 8


class _Arrival(NamedTuple):
    """Where a launch has stopped: the first words about it, and the event if there is one."""

    lead: str
    stop: StopEvent | None = None


_Arrive = Callable[[ProgramSession], _Arrival | None]  # moves in a launch; None is not to stop


@contextlib.contextmanager
def debugged(given: GpuOptions, outcomes: Outcomes, *, in_program: bool) -> Iterator[None]:
    """If this is not the program's own process, `quit` unwinds, which ends the child."""
    monitor = DebugMonitor(given, outcomes, _exit_at_once if in_program else _unwind)
    try:
        with monitors.monitoring(monitor):
            yield
    finally:
        monitor.close()


def _unwind(status: int) -> NoReturn:
    raise DebuggerExit(status)


def _exit_at_once(status: int) -> NoReturn:
    """The program might catch an exception, as pytest does."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    os._exit(status)


class DebugMonitor(Monitor):
    """It lets one thread launch at a time. `end_program` takes the exit status, after `quit`."""

    def __init__(
        self, given: GpuOptions, outcomes: Outcomes, end_program: Callable[[int], NoReturn]
    ) -> None:
        self._outcomes = outcomes
        self._log = LaunchLog(DEFAULT_BUDGET if given.history is None else given.history)
        self.replays = Replays(self._log, lambda x: debuggees(x, {})[0], self._show_progress)
        self._script = deque(ScriptLine(*line) for line in given.script)
        self._is_batch, self._end_program = given.batch, end_program
        self._breaks = [LaunchName(*name) for name in given.breaks]
        self._unmet = dict.fromkeys(self._breaks)
        # With --check or --profile, these options choose launches for them instead.
        self._selected = None
        if given.selects_launches and not (given.check or given.profile):
            self._selected = LaunchFilter(given.kernels, given.launch_skip, given.launch_count)
        self._next: LaunchName | None = None  # where `next-launch` is going
        self._lock = threading.RLock()
        self._session: ProgramSession | None = None
        self._terminal: Terminal | None = None
        self._counts: Counter[str] = Counter()
        self._seen: set[tuple[str, str | None, int | None]] = set()  # findings
        self._is_detached = False  # there are no more commands, so the program just runs
        self._has_quit = False

    def before_memory_event(self, event: MemoryEvent) -> None:
        if event.target is not None and not self._is_detached:
            with self._lock:
                change = event.kind, event.call, event.target, event.source
                self._log.add_call(*change, is_private=event.is_undefined)

    @contextlib.contextmanager
    def watch(self, launch: MonitoredLaunch) -> Iterator[None]:
        prepared = launch.prepared
        if self._is_detached or prepared.binding.empty:
            self._is_awaited(launch)
            yield
            return
        with self._lock:
            saved = self._save(launch)
            if self._is_awaited(launch):
                self._stop(saved, lambda _: _Arrival("At the start of"))
            elif self._session and self._session.has_breakpoint_in(prepared.image):
                self._stop(saved, _run_to_breakpoint)
            try:
                yield
            except Fault as fault:
                self._log.end(saved, prepared, "stopped" if fault.kind == "Timeout" else "faulted")
                self._stop_at_fault(saved, fault)
                raise
            except KeyboardInterrupt:
                self._log.end(saved, prepared, "stopped")
                if not self._is_batch:
                    self._stop(saved, lambda _: _Arrival("Interrupted. This is the start of"))
                raise
            except BaseException:
                self._log.end(saved, prepared, "stopped")
                raise
            self._log.end(saved, prepared, "finished")
            if findings := self._new_findings(launch):
                self._stop(saved, lambda session: _go_to_finding(session, findings[0]))

    def _save(self, launch: MonitoredLaunch) -> SavedLaunch:
        prepared, caller = launch.prepared, launch.caller
        saved = self._log.begin(prepared, launch.kernel_number, str(caller) if caller else None)
        if isinstance(terms := saved.launch.program, ProgramTerms):
            # It would keep lent arrays alive, and look for the caller when that has returned.
            lent = tuple(prepared.other_buffers or ())
            saved.launch.program = terms._replace(lent=lent, caller=lambda: caller)
        return saved

    def _is_awaited(self, launch: MonitoredLaunch) -> bool:
        self._counts[launch.name] += 1
        kernel, numbers = launch.prepared.image.kernel, (None, launch.kernel_number)
        names = [*self._breaks, *filter(None, [self._next])]
        met = [x for x in names if x.number in numbers and is_named(kernel, x.kernel)]
        for name in met:
            self._unmet.pop(name, None)
        return bool(self._selected and self._selected.selects(launch)) or bool(met)

    def _new_findings(self, launch: MonitoredLaunch) -> list[Finding]:
        checks = (x for x in launch.observers if isinstance(x, Check))
        found = {(x.kind, x.file, x.line): x for check in checks for x in check.findings}
        new = [finding for key, finding in found.items() if key not in self._seen]
        self._seen |= found.keys()
        return new

    def _stop_at_fault(self, saved: SavedLaunch, fault: Fault) -> None:
        """Unless the user has just come to it in the replay, and has chosen to go on."""
        if self._is_detached:
            return
        fault._was_debugged = True
        if self._session and self._session.present.saved is saved:
            debugger = self._session.present.debugger
            if debugger.is_at_fault and not debugger.timeline.edits:
                return
        self._stop(saved, lambda session: _go_to_fault(session, fault))

    def _stop(self, saved: SavedLaunch, arrive: _Arrive) -> None:
        if self._is_detached:
            return
        if session := self._session:
            session.stop_in(saved)
        else:
            session = self._session = ProgramSession(self.replays, saved)
            if terminal := None if self._is_batch else Terminal.open():
                self._terminal, session.screen = terminal, terminal.screen
                session.notes.append("`help` lists the commands, and `continue` goes on.")
        try:
            with self._terminal.taken() if self._terminal else contextlib.nullcontext():
                if arrival := self._arrive(session, arrive):
                    self._next = None
                    session.show_stop(*arrival)
                    self._take_commands(session)
        except ResumeError as resume:
            self._next = resume.until
            self._script.extendleft(reversed(resume.rest))
        except QuitError as quit_:
            self._is_detached = self._has_quit = True
            session.screen.flush()
            if quit_.status is None and session.has_faulted:
                self._outcomes.add("fault")
            self._end_program(session.exit_status() if quit_.status is None else quit_.status)
        session.screen.flush()
        self.replays.forget()

    def _arrive(self, session: ProgramSession, arrive: _Arrive) -> _Arrival | None:
        self._show_progress(session.present.saved)
        try:
            with self._watching_keys(session):
                return arrive(session)
        except (InterruptError, KeyboardInterrupt):
            if not self._terminal:
                raise KeyboardInterrupt from None
            session.screen.clear_line()
            return _Arrival("Interrupted in the replay of")

    def _watching_keys(self, session: ProgramSession) -> contextlib.AbstractContextManager[None]:
        if not self._terminal:
            return contextlib.nullcontext()
        return self._terminal.watched(lambda: session.debugger.interrupt())

    def _take_commands(self, session: ProgramSession) -> None:
        """It ends with a `ResumeError` or a `QuitError`, unless there are no more commands."""
        if session.due_commands:
            self._run_command(session, None)
        while self._script or self._terminal:
            self._run_command(
                session, self._script.popleft() if self._script else self._read(session)
            )
        self._is_detached = True
        if not self._is_batch:
            session.screen.report(
                "atlas-cuda: there is no terminal for the prompt, so the program goes on\n"
                "  hint: give commands with -e or -x; standard input is the program's"
            )

    def _run_command(self, session: ProgramSession, line: ScriptLine | None) -> None:
        """A failure ends the script, and with no prompt the program too."""
        ignored = [KeyboardInterrupt] * bool(self._terminal)
        with contextlib.suppress(*ignored), self._watching_keys(session):
            if try_command(session, line):
                return
        self._script.clear()
        if not self._terminal:
            raise QuitError(session.exit_status(succeeded=False))

    def _read(self, session: ProgramSession) -> ScriptLine:
        from ..debugger.prompt import Prompt

        terminal = self._terminal
        assert terminal
        text: str | None = None
        if terminal.typed_lines:
            session.screen.line((session.prompt, "bold"), text := terminal.typed_lines.popleft())
        while text is None:
            with contextlib.suppress(KeyboardInterrupt):
                if (text := Prompt(session, terminal.keys, terminal.display).read()) is None:
                    raise QuitError(None)
        return ScriptLine(text.strip() or session.repeat_command or "")

    def _show_progress(self, saved: SavedLaunch) -> None:
        if self._terminal:
            self._terminal.screen.transient(f"Replaying {saved}. Ctrl-C stops.")

    def close(self) -> None:
        """A process that has not used the GPU says nothing."""
        if self._terminal:
            self._terminal.close()
        if not (self._log.is_empty or self._has_quit) and (lines := list(self._last_words())):
            reporting.print_report("\n".join(map(printable, lines)))

    def _last_words(self) -> Iterator[str]:
        """What was waited for in vain."""
        points = self._session.debugger.breakpoints.enabled() if self._session else []
        for point in points if not self._is_detached else ():
            if isinstance(point, Breakpoint) and not point.hit_count:
                yield f"atlas-cuda: {stops.title(point).lower()}, at {point.spec}, was never hit"
        if lines := sum(bool(x.text.strip()) for x in self._script):
            yield f"atlas-cuda: the program ended with {counted(lines, 'command')} left to run"
        if self._selected and self._selected.matched <= self._selected.skip:
            yield f"atlas-cuda: note: {self._selected.why_none()}"
        if self._next == ANY_LAUNCH:
            yield "atlas-cuda: the program ended with no further launch"
        elif awaited := [*self._unmet, *filter(None, [self._next])]:
            yield from (f"atlas-cuda: {name.text} never came" for name in awaited)
            counts = [f"{shortened(name)} ({count:,})" for name, count in self._counts.items()]
            if (more := len(counts) - _LISTED_KERNELS) > 1:
                counts[_LISTED_KERNELS:] = [f"{more} more kernels"]
            yield f"  note: the program launched {listed(counts) if counts else 'no kernel'}"


def _run_to_breakpoint(session: ProgramSession) -> _Arrival | None:
    with session.interruptible():
        stop = session.debugger.resume()
    if stop.reason is StopReason.INTERRUPTED:
        raise InterruptError
    return None if stop.reason is StopReason.END else _Arrival("Stopped in", stop)


def _go_to_fault(session: ProgramSession, fault: Fault) -> _Arrival:
    session.has_faulted, debugger = True, session.debugger
    if fault.kind == "Timeout":
        session.screen.diagnostics([fault.diagnostic])
        session.notes.append("`run` replays it with no time limit, and Ctrl-C stops that.")
        return _Arrival("This is the start of")
    try:
        with session.interruptible(), session.ignoring_breakpoints():
            stop = run_to_fault(debugger, fault)
    except InterruptError:
        session.screen.diagnostics([fault.diagnostic])
        raise
    is_same = is_same_fault(debugger, stop, fault)
    if not (is_same and stop.fault):  # a refused race comes again only as a finding
        session.screen.diagnostics([fault.diagnostic])
    if not is_same:
        outcome = "another fault" if stop.fault else "no fault"
        reason = "the order of atomics or a race decides it. `check on` finds races"
        session.notes.append(f"The replay has {outcome}, so {reason}.")
    return _Arrival("Stopped in", stop)


def _go_to_finding(session: ProgramSession, finding: Finding) -> _Arrival:
    """The checker has shown it already."""
    with session.interruptible(), session.ignoring_breakpoints():
        is_exact = run_to_finding(session.debugger, finding)
    session.has_found = True
    return _Arrival(f"Stopped {'just before' if is_exact else 'at the line of'} the finding, in")
