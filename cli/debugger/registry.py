"""The table of commands, and parsing and executing a command line."""

import contextlib
import inspect
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from atlasasm.runtime.errors import suggestion
from atlasasm.support.diagnostics import listed
from atlasasm.tools.debug.errors import DebugError, InterruptError
from atlasasm.tools.debug.run_control import StopEvent, StopReason

from .session import Session

AREAS = ("Run", "Back", "Stop", "Lanes", "Look", "Change", "Why", "Observe", "Other")

_HEAD = re.compile(r"\s*([A-Za-z][A-Za-z-]*|\S+)(?:\s*/(\w*))?(.*)", re.DOTALL)
_CONDITION = re.compile(r'"(?:[^"\\]|\\.)*"|[][()]|(?<![\w@.%/])(?:if|else)\b')
# Commands of gdb that do not exist here, and the hint for each.
_GDB_ONLY = {
    **dict.fromkeys(("return", "jump", "call"), "`set` can change a value, but not a position"),
    **dict.fromkeys(("echo", "printf"), "`display` and `dprintf` print at each hit"),
    "end": "it ends the list that `commands` begins",
    "silent": "it may be the first line after `commands`",
    "record": "every run is recorded",
    "clear": "`delete` removes a breakpoint by its number",
    "shell": "use another terminal, and `reload` after an edit",
}

Completes = (
    Literal["expression", "location", "array", "file", "path", "command", "number"]
    | tuple[str, ...]
)


class CommandArgs(NamedTuple):
    """What follows a command's name: the format letters after a slash, and the rest."""

    form: str
    text: str

    def split_condition(self) -> tuple[str, str | None]:
        """The text before and after `if`. One in brackets or with an `else` is Python's own."""
        depth, open_ifs = 0, list[re.Match[str]]()
        for match in _CONDITION.finditer(self.text):
            depth += (match[0] in "([") - (match[0] in ")]")
            if match[0] == "if" and depth <= 0:
                open_ifs.append(match)
            elif match[0] == "else" and depth <= 0:
                del open_ifs[-1:]
        if not open_ifs:
            return self.text, None
        found = open_ifs[0]
        if not (condition := self.text[found.end() :].strip()):
            raise DebugError("a condition is missing after if")
        return self.text[: found.start()].strip(), condition


Action = Callable[[Session, CommandArgs], None]
_Name = TypeVar("_Name", bound=str)
_Action = TypeVar("_Action", bound=Action)


@dataclass(frozen=True)
class Command:
    """A command of the prompt. Its help is the docstring of its `action`.

    If it `moves`, Ctrl-C takes effect between two steps. If it `repeats`, Enter runs it again.
    """

    usage: str
    area: str
    example: str
    action: Action
    aliases: tuple[str, ...]
    completes: Completes
    moves: bool
    repeats: bool

    @property
    def name(self) -> str:
        return re.split(r"[ \[/]", self.usage)[0]

    @property
    def help(self) -> str:
        return inspect.getdoc(self.action) or ""


COMMANDS: dict[str, Command] = {}


def command(
    area: str,
    usage: str,
    example: str,
    *aliases: str,
    completes: Completes = (),
    moves: bool = False,
    repeats: bool = False,
) -> Callable[[_Action], _Action]:
    """A decorator that registers a function as a command. The name is the start of `usage`."""

    def register(action: _Action) -> _Action:
        entry = Command(usage, area, example, action, aliases, completes, moves, repeats)
        COMMANDS[entry.name] = entry
        return action

    return register


def choose(word: str, names: Iterable[_Name], what: str, hint: str | None = None) -> _Name:
    """The name that equals `word`, or else the only one that starts with it."""
    names = list(names)
    found = [x for x in names if x == word] or [x for x in names if x.startswith(word)]
    if len(found) > 1:
        raise DebugError(f"{word} may be {listed(sorted(found), 'or')}")
    if not found:
        hint = suggestion(word, names) or hint or f"use {listed(names, 'or')}"
        raise DebugError(f"there is no {what} {word}", hint)
    return found[0]


def find(word: str) -> Command:
    if word in _GDB_ONLY:
        raise DebugError(f"there is no command {word}", _GDB_ONLY[word])
    by_alias = (entry for entry in COMMANDS.values() if word in entry.aliases)
    return next(by_alias, None) or COMMANDS[choose(word, COMMANDS, "command", "`help` lists them")]


def parse_command(line: str) -> tuple[Command, CommandArgs]:
    """Split a line, which must not be blank, into its command and its arguments."""
    match = _HEAD.fullmatch(line)
    assert match
    entry = find(match[1])
    if match[2] is not None and "/" not in entry.usage.split()[0]:
        return entry, CommandArgs("", line[match.end(1) :].strip())  # a path, such as /tmp/a.atl:3
    args = CommandArgs(match[2] or "", match[3].strip())
    if args.text and " " not in entry.usage:
        raise DebugError(f"{entry.name} takes no argument")
    return entry, args


def execute(session: Session, line: str) -> None:
    """Run one line. After Ctrl-C it shows where it stopped, and raises `KeyboardInterrupt`."""
    session.repeat_command = None
    if not line.strip() or line.lstrip().startswith("#"):
        return
    if session.recording is not None:
        _record(session, session.recording, line.strip())
        return
    _run(session, line)
    run_due_commands(session)


def _record(session: Session, commands: list[str], line: str) -> None:
    """Add a line to the list that `commands` has begun."""
    if line == "end":
        session.recording = None
    elif (line == "silent" and not commands) or parse_command(line)[0].name != "commands":
        commands.append(line)
    else:
        raise DebugError("a list of commands cannot hold another", "`end` ends this one")


def run_due_commands(session: Session) -> None:
    """As in gdb, a command that runs the kernel ends the list, and the next stop has its own."""
    if not session.due_commands or session.runs_commands:
        return
    repeated, session.runs_commands = session.repeat_command, True
    try:
        while commands := session.due_commands:
            for line in commands:
                _run(session, line)
                if session.due_commands is not commands:
                    break
            else:
                break
    finally:
        session.due_commands, session.runs_commands = [], False
        session.repeat_command = repeated


def _run(session: Session, line: str) -> None:
    entry, args = parse_command(line)
    session.repeat_command = line if entry.repeats else None
    try:
        with session.interruptible() if entry.moves else contextlib.nullcontext():
            entry.action(session, args)
    except InterruptError:
        session.screen.clear_line()  # the terminal has echoed ^C
        session.report(StopEvent(StopReason.INTERRUPTED))
        raise KeyboardInterrupt from None
    finally:
        session.screen.flush()


def file_name(text: str, command_name: str) -> str:
    """The path with `~` expanded. Refuses text that cannot be a file's name."""
    with contextlib.suppress(UnicodeEncodeError):
        if text and b"\0" not in os.fsencode(text):
            return os.path.expanduser(text)
    raise DebugError(f"{command_name} needs the name of a file")


def whole_number(text: str, what: str, minimum: int = 0) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", digits := text.replace("_", "")) or int(digits) < minimum:
        raise DebugError(f"{what} must be a whole number from {minimum} up, not `{text}`")
    return int(digits)
