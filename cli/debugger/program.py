"""A session on a whole program, which moves among its launches."""

import contextlib
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from atlasasm.api.monitors import is_named
from atlasasm.isa.cuda_lines import brief_name
from atlasasm.isa.cuda_names import kernel_name
from atlasasm.isa.image import Image
from atlasasm.runtime.errors import suggestion
from atlasasm.support.diagnostics import printable
from atlasasm.tools.debug.breakpoints import Breakpoint
from atlasasm.tools.debug.cuda.compiler import CExpressionCompiler
from atlasasm.tools.debug.errors import DebugError, InterruptError
from atlasasm.tools.debug.launches.breakpoints import KernelLocations, is_portable
from atlasasm.tools.debug.launches.log import SavedLaunch
from atlasasm.tools.debug.launches.replays import Replay, Replays
from atlasasm.tools.debug.locations import named_line
from atlasasm.tools.debug.run_control import StopEvent, StopReason
from atlasasm.tools.observe.source_lines import files_named

from .options import LaunchName
from .session import LoadedProgram, ResumeError, Session
from .views import stops

if TYPE_CHECKING:
    from atlasasm.emulator.context import DeviceCode

_NO_LINES = "This kernel has only PTX. Build it with -G for variables, or -lineinfo for just lines."
_DEFINITION = re.compile(r"(?:\bdef|\.kernel)\s+(\w+)")


def _stem(name: str) -> str:
    return brief_name(name).partition("(")[0].rpartition("::")[2]


def _refuse_reload() -> NoReturn:
    raise DebugError("a running program cannot be reloaded", "`quit`, and run it again")


class ProgramSession(Session):
    """The program waits in the `present` launch. Commands act on `replay`: that, or an earlier one.

    Breakpoints belong to the program, and watchpoints to their launch.
    """

    def __init__(self, replays: Replays, first: SavedLaunch) -> None:
        super().__init__(LoadedProgram(replays.debuggee(first), []), _refuse_reload, replays.budget)
        self.notes: list[str] = []  # to show at the stop
        self.replays = replays
        self.replay = self.present = Replay(replays, first, self.debugger)
        self._locations: dict[int, tuple[Image, KernelLocations]] = {}

    def stop_in(self, saved: SavedLaunch) -> None:
        """The program has come to another launch."""
        self.present, self.notes = self.replays.visit(saved), []
        self.enter(self.present)

    @contextlib.contextmanager
    def ignoring_breakpoints(self) -> Iterator[None]:
        points, tracing = self.debugger.breakpoints.enabled(), self.debugger.tracing
        try:
            self.debugger.tracing = "off"
            for point in points:
                point.enabled = False
            yield
        finally:
            self.debugger.tracing = tracing
            for point in points:
                point.enabled = True

    def enter(self, replay: Replay) -> None:
        old, new = self.debugger, replay.debugger
        if new is not old:
            self.use(new)
            self.replay = replay
            locations = self._locations_of(new.image)
            for point, reason in new.breakpoints.take_from(old.breakpoints, locations.has):
                self.screen.prose((f"{stops.title(point)} is passed over here: ", "yellow"), reason)

    def add_breakpoint(
        self, location: str, condition: str | None, *, temporary: bool, message: str | None
    ) -> Breakpoint:
        """One that is not in this kernel waits for another."""
        debugger, scope_pc = self.debugger, self.debugger.view().scope_pc
        if named := named_line(location):
            file, line = named
            location = f"{file or debugger.locations.default_source(scope_pc).name}:{line}"
        if self._locations_of(debugger.image).has(location) or not is_portable(location):
            return super().add_breakpoint(location, condition, temporary=temporary, message=message)
        self._check_is_device_line(location)
        return debugger.breakpoints.add_pending(
            Breakpoint(spec=location, condition=condition, temporary=temporary, message=message)
        )

    @property
    def _device_code(self) -> "DeviceCode | None":
        """Only the emulated GPU's launchers have it. atlas-dbg starts quicker without those."""
        return getattr(self.present.saved.prepared.launcher, "device_code", None)

    def _check_is_device_line(self, location: str) -> None:
        if not ((named := named_line(location)) and (code := self._device_code)):
            return
        (file, line), ranges = named, list(code.line_ranges())
        paths = files_named(file, {path for path, _ in ranges})
        if not any(line in lines for path, lines in ranges if path in paths):
            hint = "the debugger stops only in kernels and device functions, not in the host's code"
            message = f"no kernel of the program has code at {file}:{line}"
            raise DebugError(message, hint if ranges else "build it with -G or -lineinfo")

    def check_kernel_exists(self, wanted: str) -> None:
        """Waiting for a misspelt kernel would run the program to its end."""
        if re.search(r"[*?[]", wanted) or self.launches_of(wanted):
            return
        if code := self._device_code:
            names = code.kernel_names()
        else:  # a Python program may have others, in other files
            images = {id(x.prepared.image): x.prepared.image for x in self.replays.log.launches()}
            texts = {at.source.text for image in images.values() for at in image.locations}
            names = [name for text in texts for name in _DEFINITION.findall(text)]
            names += map(kernel_name, (image.kernel for image in images.values()))
        stem, stems = _stem(wanted), set(map(_stem, names))
        if stem in stems or stem.startswith("_Z"):
            return
        if (near := suggestion(stem, stems)) or code:
            hint = f"to wait for it anyway, give a pattern: `next-launch {wanted}*`"
            raise DebugError(
                f"no kernel is named {wanted}", f"{near} Otherwise, {hint}" if near else hint
            )

    def has_breakpoint_in(self, image: Image) -> bool:
        points = [x for x in self.debugger.breakpoints.enabled() if isinstance(x, Breakpoint)]
        return any(is_portable(x.spec) and self._locations_of(image).has(x.spec) for x in points)

    def _locations_of(self, image: Image) -> KernelLocations:
        if id(image) not in self._locations:
            self._locations[id(image)] = image, KernelLocations(image)
        return self._locations[id(image)][1]

    def resume(self) -> None:
        """The replay runs only if something may stop it. The program's own run is much faster."""
        debugger = self.debugger
        if self.replay is not self.present:
            if debugger.has_ended:
                hint = f"`launch` returns to {self.present.saved}, and `next-launch` goes on"
                raise DebugError(f"{self.replay.saved} has ended", hint)
            return super().resume()
        if not (debugger.has_ended or debugger.is_at_fault) and self._may_stop():
            stop = debugger.resume()
            if stop.reason is StopReason.INTERRUPTED:
                raise InterruptError
            if stop.reason is not StopReason.END or debugger.timeline.edits:
                return self.report(stop)
        raise ResumeError

    def go_on(self, until: LaunchName) -> None:
        """Let the program run up to the start of such a launch."""
        latest = {x.name: x.number for x in self.launches_of(until.kernel)}
        if until.number and latest and min(latest.values()) >= until.number:
            raise DebugError(f"{until.text} has begun already", f"`launch {until}` goes back to it")
        raise ResumeError(until)

    def _may_stop(self) -> bool:
        return self._is_watching() or self.replay.saved.ending == "faulted"

    def _is_watching(self) -> bool:
        debugger = self.debugger
        is_watched = debugger.catchpoint or debugger.tracing != "off" or debugger.timeline.edits
        points = debugger.breakpoints.enabled()
        has_point = any(not isinstance(x, Breakpoint) or x.sites for x in points)
        return bool(is_watched) or has_point

    def launches_of(self, kernel: str) -> list[SavedLaunch]:
        launches = self.replays.log.launches()
        bodies = {id(x.prepared.image.kernel): x.prepared.image.kernel for x in launches}
        named = {key for key, body in bodies.items() if is_named(body, kernel)}
        return [x for x in launches if id(x.prepared.image.kernel) in named]

    def find_launch(self, wanted: LaunchName) -> SavedLaunch:
        """The latest one that the name fits."""
        log = self.replays.log
        launches = log.launches()
        named = self.launches_of(wanted.kernel)
        if fitting := [x for x in named if wanted.number in (None, x.number)]:
            return fitting[-1]
        hint = "`info launches` lists those that are kept"
        if named and (wanted.number or 0) > named[-1].number:
            hint = f"`next-launch {wanted}` goes on to it"
            raise DebugError(f"{wanted.text} has not come yet", hint)
        if len(launches) < log.launch_count:
            raise DebugError(f"the history, which --history limits, lacks {wanted.text}", hint)
        hint = suggestion(wanted.kernel, {x.name for x in launches}) or hint
        raise DebugError(f"no kernel {wanted.kernel} has been launched", hint)

    def show_stop(self, lead: str, stop: StopEvent | None) -> None:
        """What is shown when the program has stopped."""
        hits = stop.hits if stop else ()
        if not (hits and all(hit.point.commands[:1] == ["silent"] for hit in hits)):
            self.show_launch(lead)
        if stop:
            self.forget_shown()
            self.report(stop)
        else:
            self.show_position(is_new=True)
        for note in self.notes:
            self.screen.prose((note, "yellow"))

    def show_launch(self, lead: str = "In") -> None:
        """Which launch the session is in, and what its code lacks."""
        saved, compiler = self.replay.saved, self.debugger.compiler
        caller = f", from {saved.caller}" if saved.caller else ""
        geometry = stops.geometry_text(self.debugger)
        self.screen.prose(f"{lead} ", (str(saved), "bold"), f"{caller}: {geometry}.")
        cuda = self.debugger.image.kernel.cuda
        # Numba and Triton build their own kernels, so there is no option to recommend.
        if not (cuda and isinstance(compiler, CExpressionCompiler)) or cuda.language:
            return
        if not compiler.variables.has_lines:
            self.screen.prose((_NO_LINES, "yellow"))
        stops.show_lack_of_variables(self.screen, self.debugger)

    @property
    def status_line(self) -> str:
        return f" {printable(str(self.replay.saved))} |{super().status_line}"
