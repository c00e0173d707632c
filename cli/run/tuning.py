"""What the commands say about tuning."""

import sys
from typing import TYPE_CHECKING, Any

import click

from atlasasm.support.diagnostics import printable

if TYPE_CHECKING:
    from atlasasm.engines.cpu.tuned import Tuning

_LEAST_SECONDS = 1e-5
_HINTS = {
    "too-long": "give more time with --tune-seconds",
    "different-bits": "a race or a float atomic can cause that; --check finds races",
    "no-memory": "give a smaller input",
}


def announce_tuning(budget: float | None) -> None:
    """On a terminal, say why nothing happens for a while."""
    if budget and sys.stderr.isatty():
        click.echo(f"tuning for up to {budget:g} s", err=True)


def report_tuning(tuning: "Tuning | None", *, is_for_cache: bool) -> None:
    """`tuning` is None if no lane started."""
    click.echo(f"tuning: {printable(str(tuning or 'the launch has no lanes'))}", err=True)
    if tuning and tuning.outcome in _HINTS:
        click.echo(f"  hint: {_HINTS[tuning.outcome]}", err=True)
    if tuning and 0 < tuning.default_seconds < _LEAST_SECONDS:
        click.echo("  hint: so short a launch says little; tune at the size that you run", err=True)
    if tuning and is_for_cache and tuning.outcome == "faster" and not tuning.is_kept:
        click.echo("  note: the cache is off or read-only, so later runs cannot use this", err=True)


def tuning_json(tuning: "Tuning") -> dict[str, Any]:
    return {
        "outcome": tuning.outcome,
        **tuning.settings._asdict(),
        "default_seconds": tuning.default_seconds,
        "seconds": tuning.seconds,
        "tried": tuning.tried,
        "complete": tuning.is_complete,
        "kept": tuning.is_kept,
    }
