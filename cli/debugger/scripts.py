"""Reading and running files of commands."""

from collections.abc import Sequence
from typing import get_args

import click

from atlasasm.support.errors import AtlasError
from atlasasm.tools.debug.errors import DebugError

from .options import ScriptLine
from .registry import execute
from .session import ResumeError, Session

_MAX_SCRIPT_DEPTH = 20

# What a command may raise without ending the session.
CommandFailure = AtlasError | OSError | MemoryError | click.UsageError
COMMAND_FAILURES: tuple[type[CommandFailure], ...] = get_args(CommandFailure)


class ScriptError(Exception):
    """A line of a script that `source` ran has failed."""

    def __init__(self, line: ScriptLine, cause: CommandFailure) -> None:
        self.line, self.cause = line, cause


def run_script(session: Session, lines: Sequence[ScriptLine]) -> None:
    if session.script_depth == _MAX_SCRIPT_DEPTH:
        raise DebugError(f"scripts are nested more than {_MAX_SCRIPT_DEPTH} deep")
    session.script_depth += 1
    remaining = iter(lines)
    try:
        for line in remaining:
            execute(session, line.text)
    except ResumeError as resume:
        resume.rest += remaining
        raise
    except BrokenPipeError:
        raise
    except COMMAND_FAILURES as error:
        raise ScriptError(line, error) from None
    finally:
        session.script_depth -= 1
        session.repeat_command = session.recording = None
