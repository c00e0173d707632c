"""Running a loaded kernel for the client, and sending the events that say where it stopped."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from atlasasm.support.diagnostics import Diagnostic, printable
from atlasasm.tools.debug.breakpoints import Watchpoint
from atlasasm.tools.debug.cuda.view import CudaView
from atlasasm.tools.debug.debugger import Debugger
from atlasasm.tools.debug.errors import DebugError, InterruptError
from atlasasm.tools.debug.frames import StackFrame
from atlasasm.tools.debug.run_control import StopEvent, StopReason

from .. import reporting
from ..array_display import array_lines
from ..debugger.options import ScriptLine
from ..debugger.repl import SessionOptions, try_command
from ..debugger.session import QuitError
from ..debugger.views import stops
from ..framing import Json
from .breakpoints import ClientBreakpoints
from .console import EditorSession
from .dispatch import BackgroundJob, Dispatcher, failure_text
from .memory import DataAddresses
from .protocol import ClientSettings
from .sources import Sources
from .threads import FOCUS_THREAD, Threads
from .variables import VariableTree

OptionsParser = Callable[[list[str]], SessionOptions]
Move = Callable[[Debugger], StopEvent]
_Result = TypeVar("_Result")

_RESULT_ROLES = ("out", "inout", "variable", "numbered")


class RunController:
    """One launch. With `breakpoints` None it runs straight to the end, as for `noDebug`."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        client: ClientSettings,
        session: EditorSession,
        folder: str,
        breakpoints: ClientBreakpoints | None,
    ) -> None:
        self.session = session
        self.sources = Sources(client, folder, session.debugger)
        self.addresses = DataAddresses()
        self.threads = Threads(session, self.sources)
        self.variables = VariableTree(session, client, self.addresses)
        self.exception: Diagnostic | None = None  # the fault or finding of the current stop
        self.is_over = False
        self._dispatcher, self.client = dispatcher, client
        self._is_debugging = breakpoints is not None
        self._breakpoints = breakpoints or ClientBreakpoints()
        self._reason: Json = {"reason": "entry"}
        self._wants_pause = False
        self._is_resuming = False
        dispatcher.each_tick = self._renew_pause

    @property
    def debugger(self) -> Debugger:
        return self.session.debugger

    def start(self, script: Sequence[ScriptLine], stop_on_entry: bool) -> None:
        """Run the script, then continue, unless the script ran the kernel or failed."""

        def finish(future: Future[bool]) -> None:
            has_succeeded = self._result(future)
            if has_succeeded and not (self.session.last_stop or stop_on_entry or self._wants_pause):
                self.sync_breakpoints()
                self.resume()
            else:
                self._stopped(self.session.last_stop, otherwise="entry")

        self._dispatcher.event("thread", {"reason": "started", "threadId": FOCUS_THREAD})
        if self._is_debugging and script:
            self._begin(BackgroundJob(functools.partial(self._execute, script), finish))
        elif self._is_debugging and stop_on_entry:
            self._stopped(None, otherwise="entry")
        else:
            self.resume()

    def resume(self) -> None:
        self.move(Debugger.resume if self._is_debugging else _run_through)
        self._is_resuming = self._is_debugging

    def move(self, move: Move, *, backwards: bool = False) -> None:
        """The end of the launch is a stop like any other. A move forwards from there exits."""
        if self.debugger.has_ended and not backwards:
            self._exit()
            return
        focus = self.debugger.focus

        def finish(future: Future[StopEvent]) -> None:
            stop = self._result(future)
            is_interrupted = stop and stop.reason is StopReason.INTERRUPTED
            if is_interrupted and self._is_resuming and not self._wants_pause:
                self.debugger.focus = focus
                self.sync_breakpoints()
                self.resume()
                return
            if stop:
                _show_details(self.session, stop, backwards=backwards)
            if self.debugger.has_ended and not self._is_debugging:
                self._exit()
            else:
                self._stopped(stop, otherwise="step")

        self._begin(BackgroundJob(functools.partial(_run_move, move, self.debugger), finish))

    def run_command(self, line: str) -> None:
        """Run a console command that may run the kernel. Its output is sent as it comes."""

        def finish(future: Future[bool]) -> None:
            self._result(future)
            has_moved = self._state() != now
            self._stopped(self.session.last_stop, otherwise="goto" if has_moved else None)

        now = self._state()
        self._begin(BackgroundJob(functools.partial(self._execute, [ScriptLine(line)]), finish))

    def query_command(self, line: str, lane: int, frame: StackFrame | None) -> BackgroundJob:
        """Run any other console command, in a lane and a frame. Its output becomes the response."""
        debugger, focus, before = self.debugger, self.debugger.focus, self._state()

        def work() -> tuple[bool, str]:
            debugger.focus = lane
            try:
                with (
                    debugger.stacks.selecting(lane, frame),
                    self._dispatcher.output.captured() as printed,
                ):
                    has_succeeded = self._execute([ScriptLine(line)])
            finally:
                debugger.focus = focus
            return has_succeeded, printed.decode(errors="replace").rstrip()

        def finish(future: Future[tuple[bool, str]]) -> Json:
            has_succeeded, text = self._result(future) or (self.is_over, "")
            if self._state()[:3] != before[:3] or self._wants_pause:
                self._stopped(self.session.last_stop, otherwise="goto")
            elif not self.is_over:
                self.sync_breakpoints()
                if self._state() != before:
                    self.note_edit()
            if not has_succeeded:
                raise DebugError(text.removeprefix("error: ") or f"`{line}` failed")
            return {"result": text, "variablesReference": 0}

        self.session.last_stop, self._is_resuming = None, False
        return BackgroundJob(work, finish)

    def note_edit(self) -> None:
        """Make the client read its values again."""
        if self.client.takes_invalidated:
            self._dispatcher.event("invalidated", {"areas": ["variables"]})
        else:
            self._send_stopped({"preserveFocusHint": True})

    def pause(self) -> None:
        self._wants_pause = self._dispatcher.is_busy
        self._renew_pause()

    def sync_breakpoints(self, *, quietly: bool = False) -> None:
        """A running `continue` is interrupted to take new breakpoints. Other moves are not."""
        if self._dispatcher.is_busy:
            if self._is_resuming:
                self.debugger.interrupt()
            return
        if self.sources.debugger is not self.debugger:
            self.sources.scan(self.debugger)
        removals = list(self._breakpoints.sync(self.debugger, self.sources))
        for body in (*removals, *(() if quietly else self._breakpoints.changes())):
            self._dispatcher.event("breakpoint", body)

    def terminate(self) -> None:
        self.debugger.interrupt()
        self.is_over = True
        self._dispatcher.event("terminated")

    def _renew_pause(self) -> None:
        """Set the interrupt flag again, since a command of several moves clears it after each."""
        if self._wants_pause:
            self.debugger.interrupt()

    def _state(self) -> tuple[object, ...]:
        """What the client's views depend on. The last item is the edits."""
        debugger = self.debugger
        edits = debugger.timeline.copy_edits()
        return debugger, debugger.time, debugger.focus, edits

    def _begin(self, job: BackgroundJob) -> None:
        self.session.last_stop, self._is_resuming = None, False
        self._dispatcher.begin(job)

    def _execute(self, lines: Sequence[ScriptLine]) -> bool:
        try:
            return all(try_command(self.session, line) for line in lines)
        except KeyboardInterrupt:  # how `execute` reports a pause
            return False

    def _result(self, future: Future[_Result]) -> _Result | None:
        """The job's result, or None if it failed, which the client is told."""
        self.debugger.timeline.interrupted = False
        error = future.exception()
        if isinstance(error, QuitError):
            self._exit(error.status)
        elif error:
            self._dispatcher.output.say("important", failure_text(error))
        return None if error else future.result()

    def _stopped(self, stop: StopEvent | None, otherwise: str | None) -> None:
        """Send `stopped`. With no `stop` and no other reason, repeat the previous reason."""
        if self.is_over:
            return
        otherwise = "pause" if self._wants_pause else otherwise
        if stop:
            self.exception = _exception_of(self.debugger, stop)
            self._reason = _stop_reason(self.debugger, stop, self._breakpoints)
        elif otherwise:
            self.exception, self._reason = None, {"reason": otherwise}
        self._wants_pause = False
        self.threads.clear()
        self.variables.clear()
        self.sync_breakpoints()
        self._send_stopped({})

    def _send_stopped(self, more: Json) -> None:
        everyone = {"threadId": FOCUS_THREAD, "allThreadsStopped": True}
        self._dispatcher.event("stopped", self._reason | everyone | more)

    def _exit(self, status: int | None = None) -> None:
        if status is None:
            status = reporting.FAULTED if self.debugger.timeline.interpreter.fault else 0
        self._dispatcher.event("exited", {"exitCode": status})
        self.terminate()


def _run_move(move: Move, debugger: Debugger) -> StopEvent:
    try:
        return move(debugger)
    except InterruptError:
        return StopEvent(StopReason.INTERRUPTED)


def _run_through(debugger: Debugger) -> StopEvent:
    """Run to the end. After a fault the lower blocks finish, and a fault there replaces it."""
    stop = debugger.resume()
    while stop.fault:
        stop = debugger.resume()
    return stop._replace(fault=debugger.timeline.interpreter.fault if debugger.has_ended else None)


def _exception_of(debugger: Debugger, stop: StopEvent) -> Diagnostic | None:
    """The fault, or the first finding of `check`, that caused a stop."""
    if stop.fault:
        return debugger.explain_fault(stop.fault).diagnostic
    return next((found.diagnostic for hit in stop.hits for found in hit.findings), None)


def _stop_reason(debugger: Debugger, stop: StopEvent, breakpoints: ClientBreakpoints) -> Json:
    if exception := _exception_of(debugger, stop):
        return {"reason": "exception", "description": exception.message, "text": exception.kind}
    if stop.hits:
        known = [found for hit in stop.hits if (found := breakpoints.lookup(hit.point))]
        if known:
            return {"reason": known[0][0], "hitBreakpointIds": [id_ for _, id_ in known]}
        is_watched = isinstance(stop.hits[0].point, Watchpoint)
        return {"reason": "data breakpoint" if is_watched else "breakpoint"}
    if debugger.has_ended:
        return {"reason": "end", "description": "The launch has ended"}
    reasons = {StopReason.INTERRUPTED: "pause", StopReason.START: "entry"}
    return {"reason": reasons.get(stop.reason, "step")}


def _show_details(session: EditorSession, stop: StopEvent, *, backwards: bool) -> None:
    """Print the parts of a stop that the editor's own views do not show."""
    debugger = session.debugger
    hits = [hit for hit in stop.hits if hit.access or hit.error or hit.findings]
    details = stop._replace(reason=StopReason.ARRIVED, hits=hits)
    stops.show_reason(session.screen, debugger, details, backwards)
    if debugger.has_ended:
        stops.show_ending(session.screen, debugger)
        if not debugger.timeline.interpreter.fault:
            _show_results(session)
    session.note_position()
    session.show_displays()


def _show_results(session: EditorSession) -> None:
    view, screen = session.debugger.view(), session.screen
    if isinstance(view, CudaView):
        for name, node in view.results():
            screen.ansi(array_lines(printable(name), view.contents(node), screen.width))
        return
    for array in session.debugger.catalog.arrays.values():
        if array.role in _RESULT_ROLES:
            data = view.array(f"buf{array.area.key}")
            screen.ansi(array_lines(printable(array.name), data, screen.width))
