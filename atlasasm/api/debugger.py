"""The debugger from Python: a call or a fault, at the prompt or under a script's control."""

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from atlasasm.api.debug_builds import debuggees
from atlasasm.api.recorded_calls import RecordedCall
from atlasasm.runtime.arguments import view_of
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.errors import ArgumentError
from atlasasm.runtime.interop import is_array
from atlasasm.runtime.launcher import PreparedLaunch
from atlasasm.runtime.snapshots import reached_handles, starting_from, take_snapshot
from atlasasm.support.diagnostics import Diagnostic, Note
from atlasasm.support.errors import AtlasError, AtlasWarning, Fault
from atlasasm.tools.debug import debugger as engine
from atlasasm.tools.debug.breakpoints import Watchpoint
from atlasasm.tools.debug.debuggee import Debuggee
from atlasasm.tools.debug.errors import DebugError
from atlasasm.tools.debug.python_values import argument_arrays, evaluate
from atlasasm.tools.debug.run_control import StopEvent, StopReason
from atlasasm.tools.observe.profile.markup import Markup, tag


class Replay(NamedTuple):
    """A launch on memory of its own. A post-mortem has the fault, and notes on how exact it is."""

    prepared: PreparedLaunch
    arguments: Mapping[str, Any] = {}
    fault: Fault | None = None
    notes: tuple[str, ...] = ()
    is_exact: bool = True


class _Session(Protocol):
    """The part of the command line's session that is used here."""

    debugger: engine.Debugger
    notes: list[str]

    @property
    def present_stop(self) -> StopEvent | None: ...

    def go_to_fault(self, fault: Fault, *, for_prompt: bool, is_rebuilt: bool) -> bool: ...

    def run_commands(self, text: str) -> str: ...

    def position_text(self) -> str: ...

    def interact(self) -> None: ...


def _new_session(debuggee: Debuggee) -> _Session:
    # These two imports go up the layers. mypy knows that folder only as `cli`.
    from atlasasm.cli.debugger.embedded import EmbeddedSession  # type: ignore[import-not-found]

    session: _Session = EmbeddedSession(debuggee)
    return session


def _recorded_session(call: RecordedCall) -> _Session:
    from atlasasm.cli.debugger.recorded import RecordedSession  # type: ignore[import-not-found]

    session: _Session = RecordedSession(call)
    return session


class Debugger:
    """The debugger of `atlas-dbg`, for scripts. It takes a kernel and the arguments of a call.

    It starts before the first instruction, and works on copies of the arrays. `Debugger(fault)`
    replays the launch that raised a `Fault`, and starts at the fault. Given a workload, it makes
    the call, and starts in the first of its launches.
    """

    def __init__(self, kernel: Any, /, *values: Any, **named: Any) -> None:
        if hasattr(type(kernel), "_record"):
            self._session = _recorded_session(kernel._record(values, named))
            self._given, self._is_exact = dict[str, Array](), True
            return
        replay = _replay_of(kernel, values, named)
        for_prompt = isinstance(kernel, Replay)  # which shows the notes itself
        self._given = _given_arrays(replay)
        self._session, self._is_exact = _session_at_start(replay, self._given, for_prompt)
        if not self._is_exact and not for_prompt:
            first, *others = self.notes
            warning = Diagnostic("warning", "inexact-replay", first, notes=(*map(Note, others),))
            warnings.warn(AtlasWarning(warning), stacklevel=2)

    def execute(self, command: str) -> str:
        """Run a command, or one on each line, and return the text that the prompt would show.

        The first that fails raises an `AtlasError`. A fault of the kernel is only a stop.
        """
        return self._session.run_commands(_text("execute", command))

    def evaluate(self, expression: str) -> Any:
        """The value that `print` would show: a number, a bool, an array, a tuple or a dict."""
        try:
            return evaluate(self._session.debugger.view(), _text("evaluate", expression))
        except DebugError as error:
            raise ArgumentError(error.message, hint=error.hint) from None

    def interact(self) -> None:
        """Open the prompt at the present step, and return after `quit`."""
        self._session.interact()

    @property
    def arrays(self) -> dict[str, Array]:
        """Copies of the kernel's arrays, by name, as they are at the present step."""
        return argument_arrays(self._session.debugger, self._given)

    @property
    def stop_reason(self) -> str:
        """Why it is here: start, step, breakpoint, watchpoint, finding, fault, interrupt or end."""
        debugger, stop = self._session.debugger, self._session.present_stop
        if stop and stop.fault:
            return "fault"
        for hit in stop.hits if stop else ():
            if hit.findings:
                return "finding"
            return "watchpoint" if isinstance(hit.point, Watchpoint) else "breakpoint"
        if stop and stop.reason is StopReason.INTERRUPTED:
            return "interrupt"
        return "end" if debugger.has_ended else "step" if debugger.time else "start"

    @property
    def fault(self) -> Fault | None:
        """The fault that it has stopped at, or that the launch has ended with."""
        debugger, stop = self._session.debugger, self._session.present_stop
        found = stop and stop.fault
        if not found and debugger.has_ended:
            found = debugger.timeline.interpreter.fault
        return debugger.explain_fault(found) if found else None

    @property
    def lane(self) -> int:
        """The `%gid` of the lane in focus."""
        return self._session.debugger.focus

    @property
    def line(self) -> int | None:
        """The source line of that lane's selected frame, or None if the lane has ended."""
        frame = self._session.debugger.stacks.selected(self.lane)
        return frame.location.line if frame else None

    @property
    def step(self) -> int:
        """How many steps the launch has taken."""
        return self._session.debugger.time

    @property
    def is_exact(self) -> bool:
        """False if a post-mortem may take other steps than the launch did. `notes` say why."""
        return self._is_exact

    @property
    def notes(self) -> tuple[str, ...]:
        """How a post-mortem may differ from the launch that faulted."""
        return tuple(self._session.notes)

    def __repr__(self) -> str:
        place = "" if self.line is None else f", lane {self.lane} at line {self.line}"
        return f"<Debugger: {self.stop_reason}, step {self.step}{place}>"

    def _repr_html_(self) -> str:
        lines = self._session.position_text().splitlines()
        parts = [part for line in lines for part in (line, Markup("\n"))]
        return str(tag("pre", *parts, class_="tex2jax_ignore mathjax_ignore"))


def debug(replay: Replay) -> Debugger:
    """Open the prompt, and then return the debugger where the user left it."""
    debugger = Debugger(replay)
    debugger.interact()
    return debugger


def replay_of_launch(prepared: PreparedLaunch, known: Mapping[int, Array] = {}) -> Replay:
    """The launch on copies of its memory. Some buffers' bytes may be `known` already."""
    with prepared.launcher.variables.lock:
        now = take_snapshot(prepared, reached_handles(prepared) - known.keys())
    return Replay(starting_from(prepared, now._replace(buffers={**now.buffers, **known})))


def _replay_of(source: Any, values: tuple[Any, ...], named: dict[str, Any]) -> Replay:
    replay: Replay
    if isinstance(source, Replay):
        replay = source
    elif isinstance(source, Fault):
        if values or named:
            raise ArgumentError("a fault is debugged with the arguments of its launch, and no more")
        replay = source._kept_launch().replay(source)
    elif hasattr(type(source), "_replay"):
        replay = source._replay(values, named)
    else:
        hint = "get a kernel from atlasasm.compile(program) or @kernel"
        raise ArgumentError(f"Debugger takes a kernel or a Fault, not {source!r}", hint=hint)
    return replay


def _given_arrays(replay: Replay) -> dict[str, Array]:
    """The arrays of a CUDA kernel's call, whose types and shapes the kernel may not know."""
    given = {}
    for name, value in replay.arguments.items() if replay.prepared.image.is_cuda else ():
        if is_array(value) and not isinstance(value, np.generic):
            with contextlib.suppress(AtlasError):
                given[name] = view_of(name, value, takes_records=True)
    return given


def _session_at_start(
    replay: Replay, given: Mapping[str, Array], for_prompt: bool
) -> tuple[_Session, bool]:
    """The session, and whether it is exact. A fault that -G hides is shown in optimised code."""
    for debuggee in debuggees(replay.prepared, given):
        session = _new_session(debuggee)
        session.notes += replay.notes
        is_rebuilt = debuggee.kernel is not replay.prepared.launcher.kernel
        if replay.fault is None or session.go_to_fault(
            replay.fault, for_prompt=for_prompt, is_rebuilt=is_rebuilt
        ):
            return session, replay.is_exact
    return session, False


def _text(method: str, value: object) -> str:
    if not isinstance(value, str):
        raise ArgumentError(f"{method} takes a str, not {value!r}")
    return value
