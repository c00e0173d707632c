"""The debugger inside another program: a Python script, IPython, a notebook or pytest."""

import builtins
import contextlib
import functools
import inspect
import os
import select
import sys
from collections.abc import Iterator
from typing import NoReturn

import click

from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.errors import AtlasError, Fault
from atlasasm.support.notebooks import ipython_shell
from atlasasm.tools.debug.debuggee import Debuggee
from atlasasm.tools.debug.errors import DebugError, InterruptError
from atlasasm.tools.debug.finding_faults import is_same_fault, run_to_fault
from atlasasm.tools.debug.run_control import StopEvent

from .. import reporting
from .options import ScriptLine
from .registry import execute
from .repl import CommandSource, run_session, terminal_prompt
from .screen import NotebookScreen, Screen, TextScreen
from .scripts import COMMAND_FAILURES, CommandFailure, ScriptError
from .session import LoadedProgram, QuitError, Session
from .views import stops

_SECONDS_FOR_FIRST_COMMAND = 10  # from a pipe, which a CI job may leave open and never write to
# Input has ended or is closed, or pytest or the runner of a notebook refuses to give any.
_NO_INPUT = (EOFError, OSError, RuntimeError, ValueError)


def _refuse_reload() -> NoReturn:
    raise DebugError(
        "this launch came from a running program, so it cannot be loaded again",
        "`start` goes back to its first instruction",
    )


class EmbeddedSession(Session):
    """It prints only inside `interact`. `notes` are shown whenever the prompt opens."""

    _stop_time = 0

    def __init__(self, debuggee: Debuggee, budget: int | None = None) -> None:
        super().__init__(LoadedProgram(debuggee, []), _refuse_reload, budget)
        self.notes: list[str] = []

    @property
    def present_stop(self) -> StopEvent | None:
        """The last stop, unless `start`, `rewind` or `lane` has moved time since."""
        return self.last_stop if self._stop_time == self.debugger.time else None

    def report(self, stop: StopEvent, *, backwards: bool = False, by_line: bool = True) -> None:
        self._stop_time = self.debugger.time
        super().report(stop, backwards=backwards, by_line=by_line)

    def go_to_fault(self, fault: Fault, *, for_prompt: bool, is_rebuilt: bool) -> bool:
        """Replay the launch up to the fault. Returns False if it does not come again.

        `for_prompt`, it says what it is doing, and Ctrl-C only ends the replay early.
        """
        debugger = self.debugger
        if fault.kind == "Timeout":
            self.notes.append(
                "The launch ran out of time, so this is its start. `continue` runs it with no "
                "time limit, and Ctrl-C stops it."
            )
            return True
        if for_prompt:
            screen = _user_screen()
            screen.line(("Replaying the launch up to its fault.", "dim"))
            screen.flush()
        with self._showing_on(TextScreen()):
            try:
                with self.interruptible():
                    stop = run_to_fault(debugger, fault)
            except InterruptError:
                if not for_prompt:
                    raise KeyboardInterrupt from None
                self.notes.append("The replay was interrupted. `continue` goes on to the fault.")
                return True
            self.report(stop)
        if is_same_fault(debugger, stop, fault, is_rebuilt=is_rebuilt):
            return True
        outcome = "another fault" if stop.fault else "no fault"
        self.notes.insert(
            0,
            f"This is not the history of the launch: the replay has {outcome}, where the launch "
            f"had {fault.kind} at line {fault.line}, in lane {fault.lane} of block {fault.block}. "
            "Its data has changed, or it has a race, which `check on` would find.",
        )
        return False

    def show_title(self) -> None:
        stops.show_launch(self.screen, self.debugger)

    def show_opening(self) -> None:
        self.show_title()
        if (stop := self.present_stop) and (stop.fault or stop.hits):
            stops.show_reason(self.screen, self.debugger, stop, backwards=False)
        self.show_position(with_source=not (stop and stop.fault), is_new=True)
        for note in self.notes:
            self.screen.prose((note, "yellow"))

    def position_text(self) -> str:
        with self._showing_on(screen := TextScreen()):
            self.show_opening()
        return screen.text

    def run_commands(self, text: str) -> str:
        """What the commands show. An error has the text of the earlier ones as a note."""
        with self._showing_on(screen := TextScreen()), contextlib.suppress(QuitError):
            for line in text.splitlines():
                try:
                    execute(self, line)
                except ScriptError as error:
                    raise _failure(error.line, error.cause, screen.text) from None
                except COMMAND_FAILURES as error:
                    raise _failure(ScriptLine(line), error, screen.text) from None
        return screen.text

    def interact(self) -> None:
        with self._showing_on(_user_screen()):
            try:
                run_session(self, [], batch=False, source=_command_source(self))
            finally:
                self.recording = None
                self.screen.flush()

    @contextlib.contextmanager
    def _showing_on(self, screen: Screen) -> Iterator[None]:
        previous, self.screen = self.screen, screen
        try:
            yield
        finally:
            self.screen = previous


def _failure(line: ScriptLine, cause: CommandFailure, shown: str) -> AtlasError:
    error: AtlasError
    if isinstance(cause, DebugError | click.UsageError):
        error = ArgumentError(cause.message, hint=getattr(cause, "hint", None))
    elif isinstance(cause, AtlasError):
        error = cause
    else:
        diagnostic = reporting.diagnostics_of(cause)[0]
        error = AtlasError(diagnostic.kind, diagnostic.message)
    place = f", at {line.location}" if line.location else ""
    error.add_note(f"in the command `{line.text.strip()}`{place}")
    if shown:
        error.add_note(f"after this output:\n{shown.rstrip()}")
    return error


def _is_notebook() -> bool:
    """Jupyter, Colab and the Qt console all run IPython as a kernel."""
    return hasattr(ipython_shell(), "kernel")


def _user_screen() -> Screen:
    return NotebookScreen() if _is_notebook() else Screen()


def _stdin_descriptor() -> int | None:
    """That of the file which `input()` reads, unless the program has replaced either."""
    try:
        return sys.stdin.fileno() if inspect.isbuiltin(builtins.input) else None
    except (AttributeError, OSError, ValueError):
        return None


def _command_source(session: Session) -> CommandSource:
    descriptor = _stdin_descriptor()
    if _is_notebook():
        return CommandSource(functools.partial(_read_in_notebook, session), is_interactive=True)
    if descriptor is not None and os.isatty(descriptor):
        return terminal_prompt(session)
    lines = _echoed_lines(session, descriptor)
    return CommandSource(functools.partial(next, lines, None), is_interactive=False)


def _read_in_notebook(session: Session) -> str | None:
    session.screen.flush()
    try:
        return input(session.prompt)
    except (*_NO_INPUT, KeyboardInterrupt):  # there is no Ctrl-D, so the stop button ends it
        return None


def _echoed_lines(session: Session, descriptor: int | None) -> Iterator[str]:
    screen = session.screen
    screen.flush()
    if descriptor is not None and not _has_input(descriptor):
        screen.prose(f"No command came in {_SECONDS_FOR_FIRST_COMMAND} s, so the debugger closes.")
        return
    while True:
        try:
            text = input()
        except _NO_INPUT:
            return
        screen.line(session.prompt, text.strip())
        yield text
        screen.flush()


def _has_input(descriptor: int) -> bool:
    try:
        return bool(select.select([descriptor], [], [], _SECONDS_FOR_FIRST_COMMAND)[0])
    except (OSError, ValueError):  # Windows cannot wait for a pipe
        return True
