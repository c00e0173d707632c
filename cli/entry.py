"""How every command starts and ends: its standard streams, its errors and its exit status."""

import contextlib
import errno
import io
import itertools
import os
import sys
from typing import Any, NoReturn, TextIO

import click

from atlasasm.support.diagnostics import printable
from atlasasm.support.errors import AtlasError

from . import reporting
from .options import HELP_OPTIONS

_ESCAPED = "backslashreplace"


def run_command(command: click.Command) -> NoReturn:
    """Run a command, and exit with the status that it returns or that its failure calls for."""
    if shell := os.environ.get("_ATLAS_COMPLETE"):  # the scripts of `--completion` set it
        from .completion.protocol import complete

        complete(command, shell)
    _prepare_streams()
    try:
        status = _invoke(command)
    except (KeyboardInterrupt, click.Abort) as interrupt:
        # An engine says where the kernel was in a note on the exception.
        with contextlib.suppress(BrokenPipeError):  # Ctrl-C also ends the rest of a pipeline
            click.echo("\n".join(["interrupted", *getattr(interrupt, "__notes__", ())]), err=True)
        status = reporting.INTERRUPTED
    except BrokenPipeError:
        status = reporting.PIPE_CLOSED
    _close_broken_streams()
    sys.exit(status)


def _invoke(command: click.Command) -> int:
    try:
        status = _parse_and_invoke(command, sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except (AtlasError, OSError, MemoryError) as error:
        reporting.print_diagnostics(reporting.diagnostics_of(error))
        return reporting.status_of(error)
    return status


def _parse_and_invoke(command: click.Command, words: list[str]) -> int:
    try:
        # The words of atlas-cuda may be those of another program.
        own = words if command.allow_interspersed_args else []
        for word in itertools.takewhile("--".__ne__, own):
            if word[:1] == "-" and word[1:2].isalpha() and word[2:3] == "=":  # click keeps the =
                raise click.UsageError(f"{word[:2]} takes no =: write {word[:2]} {word[3:]}")
        with command.make_context(command.name, words, help_option_names=HELP_OPTIONS) as context:
            return command.invoke(context) or 0
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.ClickException as error:
        report = io.StringIO()
        error.show(report)
        click.echo("\n".join(map(printable, report.getvalue().split("\n"))), err=True, nl=False)
        return error.exit_code


def require_standard_streams(user: str) -> None:
    """Refuse to start a protocol server, named `user`, if its input or output is closed."""
    if sys.__stdin__ is None or sys.__stdout__ is None:
        raise OSError(f"{user} needs standard input and standard output")


class _StdoutBuffer(io.BufferedWriter):
    """Names the stream in any error that a write raises."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self._failed(error)
        return memoryview(data).nbytes

    def flush(self) -> None:
        try:
            super().flush()
        except OSError as error:
            self._failed(error)

    def _failed(self, error: OSError) -> None:
        error.filename = "<stdout>"
        raise error


class _StderrBuffer(_StdoutBuffer):
    """Ignores any error but a broken pipe: a lost message must not change the exit status."""

    def _failed(self, error: OSError) -> None:
        if isinstance(error, BrokenPipeError):
            raise error


class _ClosedFile(io.FileIO):
    def write(self, data: Any, /) -> int:
        raise OSError(errno.EBADF, "it is closed")


def _prepare_streams() -> None:
    """Make sure that `sys.stdout` and `sys.stderr` exist, and that they notice a short write."""
    # Occupy a closed descriptor. Otherwise the next file to be opened would take its number, and
    # receive whatever a C library prints. The modes make reading stdin or writing stdout fail.
    for number, flags in enumerate([os.O_WRONLY, os.O_RDONLY, os.O_WRONLY]):
        try:
            os.fstat(number)
        except OSError:
            os.set_inheritable(os.open(os.devnull, flags), True)
    if sys.stdout is sys.__stdout__:
        sys.stdout = _rewrapped(sys.stdout, 1, _StdoutBuffer)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _rewrapped(sys.stderr, 2, _StderrBuffer)


def _rewrapped(stream: Any, number: int, buffer: type[_StdoutBuffer]) -> TextIO:
    """The stream, always buffered: under PYTHONUNBUFFERED, Python would ignore a short write."""
    if stream is None:
        return io.TextIOWrapper(buffer(_ClosedFile(number, "w", closefd=False)), "utf-8", _ESCAPED)
    raw = open(number, "wb", buffering=0, closefd=False)  # noqa: SIM115
    by_line = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(buffer(raw), stream.encoding, _ESCAPED, line_buffering=by_line)


def _close_broken_streams() -> None:
    """Python flushes at exit, and would complain again about a closed pipe or a full disk."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with contextlib.suppress(OSError):
                stream.close()
