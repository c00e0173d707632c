"""The controlling terminal, for a prompt that leaves a program's streams to the program."""

import contextlib
import os
import select
import termios
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import TextIO

from .. import reporting
from .screen import Screen

_CONTROL_CHARACTERS = 6  # their place in a terminal's attributes


class TerminalScreen(Screen):
    def report(self, text: str) -> None:
        self._stream.write((reporting.coloured(text) if self.has_colour else text) + "\n")


class Terminal:
    """Ctrl-C would signal the program too, and end it. So it is read as a key instead."""

    def __init__(self, keys: TextIO, display: TextIO) -> None:
        self.keys, self.display = keys, display
        self.screen = TerminalScreen(display)
        self.typed_lines: deque[str] = deque()  # while a command ran
        self._interrupt_key = b"\x03"

    @classmethod
    def open(cls) -> "Terminal | None":
        """None if there is none, or if this process is in the background."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as files:
            keys = files.enter_context(open("/dev/tty", errors="replace"))
            display = files.enter_context(open("/dev/tty", "w", 1, errors="backslashreplace"))
            if os.tcgetpgrp(keys.fileno()) == os.getpgrp():
                files.pop_all()
                return cls(keys, display)
        return None

    def close(self) -> None:
        self.keys.close()
        self.display.close()

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """In the block, Ctrl-C ends a line and sends no signal."""
        descriptor = self.keys.fileno()
        previous, mode = termios.tcgetattr(descriptor), termios.tcgetattr(descriptor)
        characters = mode[_CONTROL_CHARACTERS]
        self._interrupt_key = characters[termios.VEOL] = characters[termios.VINTR]
        characters[termios.VINTR] = os.fpathconf(descriptor, "PC_VDISABLE")
        termios.tcsetattr(descriptor, termios.TCSANOW, mode)
        try:
            yield
        finally:
            with contextlib.suppress(termios.error):  # it may have hung up
                termios.tcsetattr(descriptor, termios.TCSANOW, previous)

    @contextlib.contextmanager
    def watched(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """While the terminal is `taken`, another thread calls `interrupt` at Ctrl-C."""
        ended, end = os.pipe()
        thread = threading.Thread(target=self._watch, args=(ended, interrupt), daemon=True)
        thread.start()
        try:
            yield
        finally:
            os.write(end, b"\0")
            thread.join()
            os.close(ended)
            os.close(end)

    def _watch(self, ended: int, interrupt: Callable[[], None]) -> None:
        descriptor = self.keys.fileno()
        with contextlib.suppress(OSError):
            while ended not in select.select([descriptor, ended], [], [])[0]:
                data = os.read(descriptor, 4096)
                if not data:  # Ctrl-D
                    self.typed_lines.append("quit")
                    return
                if self._interrupt_key in data:
                    self.typed_lines.clear()
                    interrupt()
                else:
                    self.typed_lines += data.decode(errors="replace").splitlines()
