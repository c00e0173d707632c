"""Exit statuses, and diagnostics as text or JSON."""

import os
import re
import sys
from collections.abc import Iterable
from typing import IO, Any

import click

from atlasasm.support.diagnostics import Diagnostic, Location
from atlasasm.support.errors import AssemblyError, AtlasError, Fault

REJECTED = 1
FAULTED = 3
FOUND = 4  # `--check` has findings
INTERRUPTED = 130
PIPE_CLOSED = 141  # what a shell reports for a program that SIGPIPE ended

_COLOURS = {"error": "red", "warning": "magenta", "note": "cyan", "hint": "green"}


def status_of(error: Exception) -> int:
    return FAULTED if isinstance(error, Fault) else REJECTED


def diagnostics_of(error: AtlasError | OSError | MemoryError) -> tuple[Diagnostic, ...]:
    """The diagnostics that report a failure."""
    if isinstance(error, AssemblyError):
        return error.diagnostics
    if isinstance(diagnostic := getattr(error, "diagnostic", None), Diagnostic):
        return (diagnostic,)
    if isinstance(error, AtlasError):
        return (Diagnostic("error", error.kind, error.message),)
    if isinstance(error, MemoryError):
        return (Diagnostic("error", "OutOfMemory", "out of memory"),)
    reason = error.strerror or str(error)
    message = reason if error.filename is None else f"{error.filename}: {reason}"
    return (Diagnostic("error", "FileError", message),)


def print_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    """Print them to standard error, in colour on a terminal."""
    for diagnostic in diagnostics:
        print_report(str(diagnostic))


def print_report(text: str) -> None:
    """Print text that is laid out as a diagnostic, and has no control characters."""
    is_forced = bool(os.environ.get("FORCE_COLOR")) and not os.environ.get("NO_COLOR")
    has_colour = is_forced or shows_colour(sys.stderr)
    click.echo(coloured(text) if has_colour else text, err=True, color=has_colour)


def shows_colour(stream: IO[str]) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR")


def coloured(report: str) -> str:
    lines = []
    colour = None
    for line in report.split("\n"):
        if excerpt := re.fullmatch(r"( *(\d*) \|)(.*)", line):
            gutter, number, text = excerpt.groups()
            line = click.style(gutter, dim=True)
            line += text if number else click.style(text, fg=colour, bold=True)
        elif heading := re.fullmatch(r"(|  |.*?:\d+: )(error|warning|note|hint):(.*)", line):
            place, severity, text = heading.groups()
            colour = _COLOURS[severity]
            line = click.style(place, bold=True) + click.style(f"{severity}:", colour, bold=True)
            line += click.style(text, bold=severity in ("error", "warning"))
        lines.append(line)
    return "\n".join(lines)


def diagnostic_json(diagnostic: Diagnostic) -> dict[str, Any]:
    """A diagnostic as data for `json.dumps`. `expansions` starts with the innermost."""
    expansions = []
    location = diagnostic.location
    while location and location.expansion:
        kind, name, location = location.expansion
        expansions.append({"kind": kind, "name": name, **_location_json(location)})
    return {
        "severity": diagnostic.severity,
        "kind": diagnostic.kind,
        "message": diagnostic.message,
        **_location_json(diagnostic.location),
        "expansions": expansions,
        "notes": [{"message": n.message, **_location_json(n.location)} for n in diagnostic.notes],
        "hint": diagnostic.hint,
    }


def _location_json(location: Location | None) -> dict[str, Any]:
    if location is None:
        return dict.fromkeys(("file", "line", "column", "width"))
    source, line, column, width, _ = location
    return {"file": source.name, "line": line, "column": column, "width": width}
