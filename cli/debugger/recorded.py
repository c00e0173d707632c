"""A session on a workload. Its call has ended, and each launch is a replay."""

from atlasasm.api.debug_builds import debuggees
from atlasasm.api.monitors import is_named
from atlasasm.api.recorded_calls import RecordedCall
from atlasasm.support.diagnostics import listed
from atlasasm.support.errors import AtlasError
from atlasasm.tools.debug.errors import DebugError, InterruptError
from atlasasm.tools.debug.finding_faults import run_to_fault
from atlasasm.tools.debug.launches.log import SavedLaunch
from atlasasm.tools.debug.launches.replays import Replays
from atlasasm.tools.debug.locations import named_line
from atlasasm.tools.debug.run_control import StopEvent, StopReason
from atlasasm.tools.observe.source_lines import files_named

from .embedded import EmbeddedSession
from .options import ANY_LAUNCH, LaunchName
from .program import ProgramSession


class RecordedSession(EmbeddedSession, ProgramSession):
    """It starts before the first instruction of the first launch that is kept."""

    def __init__(self, call: RecordedCall) -> None:
        self._call, self._launches = call, call.log.launches()
        replays = Replays(call.log, lambda x: debuggees(x, {})[0], self._show_progress)
        ProgramSession.__init__(self, replays, self._launches[0])
        if dropped := call.log.launch_count - len(self._launches):
            self.notes.append(f"The history had no room for the first {dropped:,} launches.")
        self.notes += self._ending()

    def _ending(self) -> list[str]:
        error, last = self._call.error, self._launches[-1]
        if error is None:
            return []
        if error is self._call.faults.get(last):
            return [f"The call faults in {last}. `continue` goes there."]
        if isinstance(error, KeyboardInterrupt):
            return [f"The call was interrupted, so its last is {last}."]
        kind = error.kind if isinstance(error, AtlasError) else type(error).__name__
        text = error.message if isinstance(error, AtlasError) else str(error)
        return [f"The call ends after {last}, with {kind}{': ' * bool(text)}{text}"]

    def show_title(self) -> None:
        self.show_launch()

    def _check_is_device_line(self, location: str) -> None:
        """All the kernels are known, so a line that none has could never stop."""
        named, images = named_line(location), (x.prepared.image for x in self._launches)
        if not named or any(self._locations_of(x).has(location) for x in images):
            return
        file, line = named
        sites = {x: x.caller.rpartition(":") for x in self._launches if x.caller}
        paths = files_named(file, {path for path, _, _ in sites.values()})
        here = (x for x, (path, _, at) in sites.items() if path in paths and at == str(line))
        hint = "the debugger stops only in kernels, not in the host's code"
        if names := [*dict.fromkeys(x.short_name for x in here)]:
            command = f"`next-launch {names[0]}` stops at the start of the next one"
            hint = f"that line is host code, which launches {listed(names)}: {command}"
        raise DebugError(f"no kernel of the call has code at {file}:{line}", hint)

    def resume(self) -> None:
        debugger = self.debugger
        if not self._later():
            return self.report(self._run())
        if not (debugger.has_ended or debugger.is_at_fault) and self._may_stop():
            stop = self._run()
            if stop.reason is not StopReason.END:
                return self.report(stop)
        return self.go_on(None)

    def go_on(self, until: LaunchName | None) -> None:
        """Only the launches in which something may stop are replayed, and the last."""
        later = self._later()
        wanted = [x for x in later if until is None or _fits(x, until)]
        if until and not wanted:
            which = "no launch comes" if until == ANY_LAUNCH else f"{until.text} does not come"
            hint = "`info launches` lists them, and `launch KERNEL:N` goes to any"
            raise DebugError(f"{which} after {self.replay.saved}", hint)
        goal = wanted[0] if until else wanted[-1]
        for saved in later[: later.index(goal) + 1]:
            if until and saved is goal:
                self.stop_in(saved)
                return self.show_stop("At the start of", None)
            is_watched = self.has_breakpoint_in(saved.prepared.image)
            if is_watched or saved is goal or saved in self._call.faults:
                self.stop_in(saved)
                self._show_progress(saved)
                stop = self._run()
                if saved is goal or stop.reason is not StopReason.END:
                    self.screen.clear_line()
                    has_ended = stop.reason is StopReason.END
                    return self.show_stop("The call ends with" if has_ended else "Stopped in", stop)
        return None

    def _run(self) -> StopEvent:
        """A launch goes to the fault that the call had, if several of its lanes have one."""
        debugger, fault = self.debugger, self._call.faults.get(self.replay.saved)
        is_free = not (debugger.time or debugger.timeline.edits or self._is_watching())
        with self.interruptible():
            stop = run_to_fault(debugger, fault) if fault and is_free else debugger.resume()
        if stop.reason is StopReason.INTERRUPTED:
            raise InterruptError
        return stop

    def _later(self) -> list[SavedLaunch]:
        return self._launches[self._launches.index(self.replay.saved) + 1 :]

    def _show_progress(self, saved: SavedLaunch) -> None:
        if self.screen.is_terminal:
            self.screen.transient(f"Replaying {saved}. Ctrl-C stops.")


def _fits(saved: SavedLaunch, name: LaunchName) -> bool:
    return name.number in (None, saved.number) and is_named(
        saved.prepared.image.kernel, name.kernel
    )
