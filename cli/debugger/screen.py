"""Formatted output: as wide as the terminal, and in colour if the terminal allows."""

import io
import os
import shutil
import sys
from collections.abc import Iterable
from typing import IO

from rich.console import Console
from rich.text import Text

from atlasasm.support.diagnostics import Diagnostic, printable

from .. import reporting
from ..run.outputs import display_columns

_PIPE_LINES = 24
_NARROWEST = 24
_NOTEBOOK_COLUMNS = 100

Piece = str | tuple[str, str] | Text  # a pair is text and its style


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def styled(*pieces: Piece) -> Text:
    """Join pieces. Any that is not yet `Text` may come from the user, so it is made printable."""
    text = Text()
    for piece in pieces:
        if isinstance(piece, Text):
            text.append_text(piece)
        elif isinstance(piece, str):
            text.append(printable(piece))
        else:
            text.append(printable(piece[0]), piece[1])
    return text


class Screen:
    """Standard output, with errors on standard error. A notebook has `colours` but no terminal."""

    def __init__(self, stream: IO[str] | None = None, *, colours: bool = False) -> None:
        self._own_stream = stream
        self.is_terminal = not colours and self._stream.isatty()
        can_colour = colours or (self.is_terminal and os.environ.get("TERM") != "dumb")
        self.has_colour = can_colour and not os.environ.get("NO_COLOR")
        self._console = _Console(
            file=stream,
            force_terminal=self.has_colour,
            force_jupyter=False,
            color_system=None if not self.has_colour else "256" if colours else "auto",
        )
        self.has_unicode = not self._console.options.ascii_only
        self.has_many_colours = self._console.color_system in ("256", "truecolor")

    @property
    def _stream(self) -> IO[str]:
        return self._own_stream or sys.stdout

    @property
    def width(self) -> int:
        return max(display_columns(self._stream), _NARROWEST)

    @property
    def height(self) -> int:
        return shutil.get_terminal_size().lines if self.is_terminal else _PIPE_LINES

    def line(self, *pieces: Piece) -> None:
        """Print one line, without wrapping or cropping it."""
        text = styled(*pieces)
        text.rstrip()
        if self.has_colour and text.spans:
            self._console.print(text, soft_wrap=True)
        else:
            self._stream.write(text.plain + "\n")

    def cropped(self, *pieces: Piece) -> None:
        text = styled(*pieces)
        if text.cell_len > self.width:
            text.truncate(self.width - 3)
            text.append("...", "dim")
        self.line(text)

    def prose(self, *pieces: Piece, first: Piece = "", later: Piece = "  ") -> None:
        """Print text wrapped at spaces. `first` and `later` are the margins of its lines."""
        room = max(self.width - max(styled(first).cell_len, styled(later).cell_len), _NARROWEST)
        for number, text in enumerate(styled(*pieces).wrap(self._console, room)):
            self.line(later if number else first, text)

    def flow(self, lead: Piece, items: Iterable[Piece], max_lines: int | None = None) -> None:
        """Print a comma-separated list, wrapping only between items."""
        for line in self.flowed(lead, items, max_lines):
            self.line(line)

    def flowed(
        self, lead: Piece, items: Iterable[Piece], max_lines: int | None = None
    ) -> list[Text]:
        texts, lines = [styled(item) for item in items], []
        line, count = styled(lead), 1
        for index, text in enumerate(texts):
            rest = f"and {len(texts) - index} more"
            spare = len(rest) + 2 if count == max_lines and index < len(texts) - 1 else 1
            if index and line.cell_len + 1 + text.cell_len + spare > self.width:
                if count == max_lines:
                    line.append(f" {rest}", "dim")
                    break
                lines.append(line)
                line, count = Text(" "), count + 1
            line = styled(line, " " if line else "", text, "," if index < len(texts) - 1 else "")
        return [*lines, line]

    def table(self, rows: list[list[Piece]], right: Iterable[int] = ()) -> None:
        """Print columns two spaces apart. Those whose index is in `right` are right-aligned."""
        cells, right = [[styled(cell) for cell in row] for row in rows], set(right)
        widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
        for row in cells:
            for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
                cell.align("right" if index in right else "left", width)
            self.line(Text("  ").join(row))

    def ansi(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.line(Text.from_ansi(line))

    def clear_line(self) -> None:
        if self.is_terminal:
            self._stream.write("\r")

    def transient(self, text: str) -> None:
        """Show a line on the terminal until the next one is printed over it."""
        self._stream.write(f"\r{printable(text)[: self.width - 1]}\x1b[K\r")
        self.flush()
        self._stream.write("\x1b[K")

    def flush(self) -> None:
        self._stream.flush()

    def diagnostics(self, diagnostics: Iterable[Diagnostic]) -> None:
        for diagnostic in diagnostics:
            self.report(str(diagnostic))

    def report(self, text: str) -> None:
        """Print text that is laid out as a diagnostic, and has no control characters."""
        self.flush()
        reporting.print_report(text)


class TextScreen(Screen):
    """Collects plain text, as wide as that for a pipe."""

    def __init__(self) -> None:
        self._collected = io.StringIO()
        super().__init__(self._collected)

    @property
    def text(self) -> str:
        return self._collected.getvalue()

    def report(self, text: str) -> None:
        self._collected.write(text + "\n")


class NotebookScreen(Screen):
    """A cell's output. Errors go there too, since a notebook would show two streams apart."""

    def __init__(self) -> None:
        super().__init__(colours=True)

    @property
    def width(self) -> int:
        return _NOTEBOOK_COLUMNS

    def report(self, text: str) -> None:
        self._stream.write((reporting.coloured(text) if self.has_colour else text) + "\n")
