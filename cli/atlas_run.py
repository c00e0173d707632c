"""atlas-run: assemble, link and run a kernel on data from the command line."""

import os
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from atlasasm.diagnostics import Diagnostic, printable
from atlasasm.errors import AtlasError, Fault
from atlasasm.runtime.config import LaunchConfig

from . import reporting
from .options import WarningPolicy, library_options, protect_inputs, source_options, version_option
from .run_observers import Observing, Wishes, observer_options
from .run_options import debugger_command, launch_options, parse_seconds, split_words
from .run_program import load_program

_VALUES = """\b
A buffer's VALUE is one of:
  1,2,3                      a list
  zeros:N ones:N range:N     a generator; N may be a shape, such as 3x4
  random:N[:SEED]
  FILE[:KEY]                 .npy .npz .csv .tsv .txt .json .bin, or -
buf3:f32=VALUE makes buffer 3 for a listing without a signature.

\b
Example:
  atlas-run saxpy.atl x=range:8 y=y.csv a=2.5 -o z=z.npy
"""


@click.command("atlas-run", epilog=_VALUES)
@click.argument("words", nargs=-1, required=True, metavar="FILE... [NAME=VALUE]...")
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    metavar="NAME=FILE",
    help="Write an output to FILE instead of showing it.",
)
@launch_options
@click.option(
    "--engine",
    type=click.Choice(["auto", "native", "vector"]),
    default="auto",
    help="What runs the kernel; auto is the default.",
)
@click.option(
    "--threads",
    type=click.IntRange(min=1),
    metavar="N",
    help="Run native code on N threads, not on every core.",
)
@click.option(
    "--timeout", callback=parse_seconds, metavar="S", help="Stop the kernel after S seconds."
)
@click.option(
    "-O",
    "opt",
    type=click.IntRange(min=0),
    default=1,
    metavar="LEVEL",
    help="-O0 turns the optional passes off.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result or failure as JSON.")
@observer_options
@source_options
@library_options
@version_option
def command(as_json: bool, **settings: Any) -> int:
    """Assemble, link and run a kernel, and show or save its outputs.

    Each FILE is a source, an object, an archive or a linked program. NAME=VALUE gives a
    parameter, a size or a buffer.
    """
    observed: dict[str, Any] = {}
    try:
        return _run(as_json=as_json, observed=observed, **settings)
    except BrokenPipeError:
        raise
    except (AtlasError, OSError, MemoryError) as error:
        _report(error, as_json, observed)
        if isinstance(error, Fault) and error.block is not None:
            _offer_debugger(error, settings)
        return reporting.FAULTED if isinstance(error, Fault) else reporting.REJECTED
    except KeyboardInterrupt as interrupt:
        if not interrupt.args:
            raise
        _report(interrupt.args[0], as_json, observed)
        return reporting.INTERRUPTED


def _run(
    *,
    words: Sequence[str],
    outputs: Sequence[str],
    kernel: str | None,
    config: LaunchConfig,
    memory_limit: int | None,
    rounding: bool,
    engine: str,
    threads: int | None,
    timeout: float | None,
    opt: int,
    as_json: bool,
    warning_policy: WarningPolicy,
    wishes: Wishes,
    observed: dict[str, Any],
    **linking: Any,
) -> int:
    """What observers saw goes into `observed`, as fields for JSON, also if the launch fails."""
    if wishes.are_any and engine == "native":
        raise click.UsageError("--trace, --check and --profile need the vector engine")
    files, assignments = split_words(words)
    checked = load_program(files, kernel, warning_policy, linking).kernel

    # These load NumPy, which a program that is rejected need not wait for.
    from atlasasm.api.options import Options
    from atlasasm.runtime.launcher import Launcher
    from atlasasm.runtime.machine import Machine

    from .run_inputs import prepare_launch, read_paths
    from .run_outputs import Destinations, show_json, show_tables

    options = Options(engine, threads, opt, timeout, memory_limit)
    launcher, machine = Launcher(checked), Machine(options.limit)
    read = read_paths(files, launcher, assignments)
    destinations = Destinations(outputs, launcher.outputs, assignments)
    sources = {location.source.name for location in checked.image.locations}
    aside = "-" in destinations.paths
    observing = (
        Observing(wishes, warning_policy, aside=aside or as_json) if wishes.are_any else None
    )
    protect_inputs(
        [*read, *sources], [*destinations.paths, *(observing.paths if observing else ())]
    )
    if as_json and aside:
        raise click.UsageError("--json and an output named - would both go to standard output")
    prepared, numbered = prepare_launch(launcher, machine, assignments, config, rounding)
    prepared.launch.timeout = options.seconds
    reporting.print_diagnostics(warning_policy.apply(prepared.binding.warnings))
    if observing:
        ran = None
        observing.run(
            checked, prepared, numbered, observed if as_json else None, optimise=bool(opt)
        )
    else:
        ran = prepared.run(options.engines(checked).choose)

    results = {buffer.name: prepared.arrays[buffer.name] for buffer in launcher.outputs}
    shown = destinations.write(results | numbered, machine)
    resonance = prepared.launch.memory.resonance
    if as_json:
        name = ran.name if ran else engine.replace("auto", "vector")
        show_json(shown, resonance, {"engine": name, **observed})
    elif not show_tables(shown, resonance, aside=aside) and not outputs and not observing:
        click.echo(f"{checked.image.kernel.name} ran, and has no outputs to show", err=True)
    return observing.report(as_json=as_json, is_complete=True) if observing else 0


def _report(
    error: AtlasError | OSError | MemoryError, as_json: bool, observed: dict[str, Any]
) -> None:
    diagnostics = reporting.diagnostics_of(error)
    reporting.print_diagnostics(diagnostics)
    if as_json:
        import json

        click.echo(json.dumps(_failure_json(error, diagnostics) | observed))


def _offer_debugger(fault: Fault, settings: dict[str, Any]) -> None:
    commands = [f"lane {fault.lane} block {fault.block}"]
    if fault.kind != "Timeout":
        commands.append("fault")
    click.echo(f"  debug: {printable(debugger_command(commands, **settings))}", err=True)


def _failure_json(error: Exception, diagnostics: Sequence[Diagnostic]) -> dict[str, Any]:
    entries = [reporting.diagnostic_json(diagnostic) for diagnostic in diagnostics]
    first = next(entry for entry in entries if entry["severity"] == "error")
    if not isinstance(error, Fault):
        return {"error": first, "diagnostics": entries}
    calls = [{"file": call.source.name, "line": call.line} for call in error.call_stack]
    where = {"instruction": error.instruction, "block": error.block, "lane": error.lane}
    return {"fault": {**first, **where, "call_stack": calls}}


def main() -> NoReturn:
    # No kernel uses BLAS, whose threads only slow down NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    reporting.run(command)
