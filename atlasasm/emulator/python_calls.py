"""The line of a Python program that made a call on the emulated GPU."""

import sys

from atlasasm.api.monitors import Caller, is_library
from atlasasm.support.notebooks import cell_name


class Call:
    """What the user's code called, and where, such as `to_device at main.py:12`."""

    __slots__ = ("_code", "_function", "_line")

    def __init__(self) -> None:
        frame, self._function = sys._getframe(1), ""
        while frame.f_back and is_library(frame.f_globals):
            if not frame.f_code.co_name.startswith("_"):
                self._function = frame.f_code.co_name
            frame = frame.f_back
        self._code, self._line = frame.f_code, frame.f_lineno

    def caller(self) -> Caller:
        from atlasasm.frontends.ptx.source_files import shown_path  # slow to import

        path = self._code.co_filename
        return Caller(cell_name(path) or shown_path(path), self._line)

    def __str__(self) -> str:
        # A launch copies the NumPy arrays that it is given.
        return f"{'the launch' if self._function == 'call' else self._function} at {self.caller()}"
