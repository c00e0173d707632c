"""The debug console, which takes both the prompt's commands and bare expressions."""

import contextlib
import re
from collections.abc import Iterator

from atlasasm.tools.debug.debugger import Debugger
from atlasasm.tools.debug.errors import DebugError
from atlasasm.tools.debug.inspection import LaneView

from ..debugger import registry
from ..debugger.completion import complete, complete_as
from ..debugger.session import Session
from ..framing import Json
from .protocol import ClientSettings, Fields, utf16_length

_WORD_AND_ARGUMENT = re.compile(r'[A-Za-z-]+(?:/\w*)?\s+[\w@"]')
_KEEP_TIME = ("set", "why", "check")  # these may replay, but return to where they began
_FOR_THE_PROMPT = {
    **dict.fromkeys(("frame", "up", "down"), "select a frame in the editor's call stack"),
    "commands": "a log point prints at each hit",
}
_MAX_COMPLETED = 2000


class EditorSession(Session):
    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Installs no signal handler: a `pause` request interrupts instead."""
        yield


def command_in(line: str, view: LaneView) -> registry.Command | None:
    """The line's command, or None for an expression. If it could be both, the expression wins."""
    with contextlib.suppress(DebugError):
        view.compiler.compile(line, view.scope_pc)
        return None
    try:
        command = registry.parse_command(line)[0] if line else None
    except DebugError:
        if _WORD_AND_ARGUMENT.match(line):
            raise
        return None
    if command and command.name in _FOR_THE_PROMPT:
        raise DebugError(f"{command.name} is for the prompt", _FOR_THE_PROMPT[command.name])
    return command


def may_run_on(command: registry.Command) -> bool:
    """Whether the command may run the kernel for ever, so that the client must offer a pause."""
    return command.name == "source" or (command.moves and command.name not in _KEEP_TIME)


def completions(debugger: Debugger, client: ClientSettings, arguments: Fields) -> Json:
    lines = arguments.required("text", str).split("\n")
    number = client.to_line(arguments.get("line", client.first_line))
    if not 0 < number <= len(lines):
        raise DebugError("the text has no such line")
    before = client.text_before(lines[number - 1], arguments.required("column", int))
    if len(before) > _MAX_COMPLETED:
        return {"targets": []}
    found = [complete(debugger, before)]
    if not found[0].words or len(before.split(" ")) == 1:
        is_argument = found[0].words is None or _WORD_AND_ARGUMENT.match(before.lstrip())
        found += [] if is_argument else [complete_as("expression", debugger, before)]
    targets = {
        word: {
            "label": word,
            "start": client.column_after(before.removesuffix(start)),
            "length": utf16_length(start),
        }
        for start, words in found
        for word in words or ()
    }
    return {"targets": list(targets.values())}
