"""The prompt at a terminal: history, completion, highlighting and a status bar."""

import asyncio
import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History
from prompt_toolkit.input import create_input
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.output import ColorDepth, create_output
from prompt_toolkit.shortcuts import CompleteStyle

from . import registry
from .completion import complete
from .session import Session

_MENU_LINES = 4
_TOKENS = re.compile(r'"(?:[^"\\]|\\.)*"?|[%@$]?[\w.]+|.', re.DOTALL)
_STYLES = (
    (r'".*', "ansigreen"),
    (r"if|block|global|thread", "bold"),
    (r"[%$].+", "ansimagenta"),
    (r"@.+", "ansiyellow"),
    (r"\.?[0-9].*", "ansicyan"),
)


class Prompt:
    """By default it uses whichever of the standard streams is a terminal."""

    def __init__(
        self, session: Session, keys: TextIO | None = None, display: TextIO | None = None
    ) -> None:
        self._prompt: PromptSession[str] = PromptSession(
            lambda: [("bold", session.prompt)],
            history=_history(),
            completer=_Completer(session),
            complete_while_typing=False,
            complete_style=CompleteStyle.MULTI_COLUMN,
            reserve_space_for_menu=_MENU_LINES,
            lexer=_Lexer(),
            color_depth=None if session.screen.has_colour else ColorDepth.MONOCHROME,
            input=create_input(keys, always_prefer_tty=True),
            output=create_output(display, always_prefer_tty=True),
        )
        self._session = session

    def read(self) -> str | None:
        """None after Ctrl-D."""
        sys.stdout.flush()
        status = self._session.status_line
        try:
            return self._prompt.prompt(bottom_toolbar=status, in_thread=_has_running_loop())
        except EOFError:
            return None


def _has_running_loop() -> bool:
    """The prompt runs an event loop of its own, and a thread can run only one."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class _SavedHistory(FileHistory):
    """If the file cannot be read or written, only the history is lost."""

    def load_history_strings(self) -> Iterable[str]:
        with contextlib.suppress(OSError):
            yield from super().load_history_strings()

    def store_string(self, string: str) -> None:
        with contextlib.suppress(OSError, UnicodeError):
            super().store_string(string)


def _history() -> History:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    folder = os.path.join(state, "atlasasm")
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    return _SavedHistory(os.path.join(folder, "dbg-history"))


class _Completer(Completer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        start, words = complete(self._session.debugger, document.text_before_cursor)
        if words is None:
            paths = PathCompleter(expanduser=True)
            yield from paths.get_completions(Document(start), complete_event)
        else:
            yield from (Completion(word, -len(start)) for word in words)


class _Lexer(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        return lambda number: _highlighted(document.lines[number])


def _highlighted(line: str) -> StyleAndTextTuples:
    head = re.match(r"\s*[A-Za-z-]*", line)
    assert head
    name = head[0].strip()
    is_known = any(x.name.startswith(name) or name in x.aliases for x in registry.COMMANDS.values())
    is_known |= name in ("end", "silent")
    fragments: StyleAndTextTuples = [("bold ansiblue" if is_known else "ansired", head[0])]
    for token in _TOKENS.findall(line, head.end()):
        styles = (style for pattern, style in _STYLES if re.fullmatch(pattern, token))
        fragments.append((next(styles, ""), token))
    return fragments
