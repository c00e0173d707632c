"""The command loop: first `-x` and `-e`, then commands from a pipe or the prompt."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import click

from atlasasm.support.diagnostics import printable
from atlasasm.support.errors import AtlasError
from atlasasm.tools.debug.errors import DebugError

from .. import reporting
from . import commands  # noqa: F401 (they register themselves)
from .options import ScriptLine
from .registry import execute, run_due_commands
from .screen import Screen
from .scripts import COMMAND_FAILURES, CommandFailure, ScriptError
from .session import LoadedProgram, QuitError, Session

if TYPE_CHECKING:
    from .prompt import Prompt

_MAX_LINE_BYTES = 1 << 16


class SessionOptions(NamedTuple):
    """What a command line, or an editor's launch request, asks for."""

    load: Callable[[], LoadedProgram]
    budget: int | None  # bytes of history
    script: Sequence[ScriptLine]


class CommandSource(NamedTuple):
    """Where commands come from after the script. At their end, `read` returns None."""

    read: Callable[[], str | None]
    is_interactive: bool  # then Ctrl-C ends only a command, and a failure sets no exit status


def terminal_prompt(session: Session) -> CommandSource:
    @functools.cache
    def prompt() -> "Prompt":
        from .prompt import Prompt

        return Prompt(session)

    return CommandSource(lambda: prompt().read(), is_interactive=True)


def run_session(
    session: Session,
    script: Sequence[ScriptLine],
    *,
    batch: bool,
    source: CommandSource | None = None,
) -> int:
    """Returns the exit status. The script stops at its first failure."""
    read, is_interactive = source or _standard_input(session)
    is_interactive &= not batch
    succeeded = True
    with_interrupts = contextlib.suppress(*[KeyboardInterrupt] * is_interactive)
    try:
        if not batch:
            session.show_opening()
        with with_interrupts:
            succeeded = all(try_command(session, line) for line in script)
        while not batch:
            with with_interrupts:
                if (text := read()) is None:
                    break
                line = ScriptLine(text.strip() or session.repeat_command or "")
                succeeded &= try_command(session, line)
    except QuitError as quit_:
        if quit_.status is not None:
            return quit_.status
    return 0 if is_interactive else session.exit_status(succeeded=succeeded)


def _standard_input(session: Session) -> CommandSource:
    """If the program or data came through standard input, the prompt uses stdout's terminal."""
    is_used = "-" in session.paths and session.screen.is_terminal
    if is_used or (sys.stdin is not None and sys.stdin.isatty()):
        return terminal_prompt(session)
    return CommandSource(functools.partial(next, _piped_lines(session), None), is_interactive=False)


def _piped_lines(session: Session) -> Iterator[str]:
    """Each line is echoed after a prompt, so that the output reads like a terminal session."""
    while sys.stdin is not None:
        session.screen.flush()
        data = sys.stdin.buffer.readline(_MAX_LINE_BYTES)
        if not data:
            return
        if len(data) == _MAX_LINE_BYTES:
            raise AtlasError("LimitExceeded", f"a command is longer than {_MAX_LINE_BYTES:,} bytes")
        text = data.decode("utf-8-sig", errors="replace").strip()
        session.screen.line(session.prompt, text)
        yield text


def try_command(session: Session, line: ScriptLine | None) -> bool:
    """Run a line, or with none a breakpoint's commands. Reports a failure, and returns False."""
    try:
        if line is None:
            run_due_commands(session)
        else:
            execute(session, line.text)
    except BrokenPipeError:
        raise
    except ScriptError as error:
        _report_failure(session.screen, error.line, error.cause)
    except COMMAND_FAILURES as error:
        _report_failure(session.screen, line or ScriptLine(""), error)
    else:
        return True
    return False


def _report_failure(screen: Screen, line: ScriptLine, error: CommandFailure) -> None:
    if isinstance(error, DebugError):
        _print_error(screen, line, error.message, error.hint)
    elif isinstance(error, click.UsageError):
        _print_error(screen, line, error.message)
    else:
        screen.diagnostics(reporting.diagnostics_of(error))
        if line.location:
            _print_error(screen, line, f"`{line.text.strip()}` failed")


def _print_error(screen: Screen, line: ScriptLine, message: str, hint: str | None = None) -> None:
    location = f"{line.location}: " if line.location else ""
    lines = [f"{location}error: {message}", *([f"  hint: {hint}"] if hint else [])]
    screen.report("\n".join(map(printable, lines)))
