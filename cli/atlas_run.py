"""atlas-run: assemble, link and run a kernel on data from the command line."""

import os
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from atlasasm.diagnostics import Diagnostic
from atlasasm.errors import AssemblyError, AtlasError, Fault
from atlasasm.link import build, read_input
from atlasasm.runtime.config import LaunchConfig
from atlasasm.runtime.refusals import ArgumentError, choose_kernel

from . import reporting
from .options import WarningPolicy, library_options, protect_inputs, source_options, version_option
from .run_options import launch_options, parse_seconds, split_words

_DATA_ENDINGS = (".csv", ".tsv", ".json")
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
@source_options
@library_options
@version_option
def command(as_json: bool, **settings: Any) -> int:
    """Assemble, link and run a kernel, and show or save its outputs.

    Each FILE is a source, an object, an archive or a linked program. NAME=VALUE gives a
    parameter, a size or a buffer.
    """
    try:
        _run(as_json=as_json, **settings)
    except BrokenPipeError:
        raise
    except (AtlasError, OSError, MemoryError) as error:
        _report(error, as_json)
        return reporting.FAULTED if isinstance(error, Fault) else reporting.REJECTED
    except KeyboardInterrupt as interrupt:
        if not interrupt.args:
            raise
        _report(interrupt.args[0], as_json)
        return reporting.INTERRUPTED
    return 0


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
    **linking: Any,
) -> None:
    files, assignments = split_words(words)
    try:
        linked = build(map(read_input, files), nowarn=warning_policy.nowarn, **linking)
    except AssemblyError as error:
        for file in files:
            if file.lower().endswith(_DATA_ENDINGS) and any(
                d.file == file for d in error.diagnostics
            ):
                raise click.UsageError(
                    f"{file} holds data, so it needs a name: NAME={file}"
                ) from None
        raise
    reporting.print_diagnostics(warning_policy.apply(linked.warnings))
    checked = linked.kernels[choose_kernel(linked.kernels, kernel, "-k NAME")]

    # These load NumPy, which a program that is rejected need not wait for.
    from atlasasm.api.options import Options
    from atlasasm.runtime.launcher import Launcher
    from atlasasm.runtime.machine import Machine

    from .run_inputs import Inputs, data_paths, with_example
    from .run_outputs import Destinations, show_json, show_tables

    options = Options(engine, threads, opt, timeout, memory_limit)
    launcher, machine = Launcher(checked), Machine(options.limit)
    read = [*files, *data_paths(launcher, assignments)]
    if read.count("-") > 1:
        raise click.UsageError("standard input can be read only once")
    destinations = Destinations(outputs, launcher.outputs, assignments)
    sources = {location.source.name for location in checked.image.locations}
    protect_inputs([*read, *sources], destinations.paths)
    if as_json and "-" in destinations.paths:
        raise click.UsageError("--json and an output named - would both go to standard output")
    try:
        inputs = Inputs(launcher, machine, assignments, rounding)
        prepared = launcher.prepare(inputs.arguments, machine, config, options.seconds)
    except ArgumentError as error:
        raise with_example(error, checked.image, assignments) if error.missing else error from None
    reporting.print_diagnostics(warning_policy.apply(prepared.binding.warnings))
    ran = prepared.run(options.engines(checked).choose)

    results = {buffer.name: prepared.arrays[buffer.name] for buffer in launcher.outputs}
    shown = destinations.write(results | inputs.numbered, machine)
    resonance = prepared.launch.memory.resonance
    if as_json:
        show_json(shown, resonance, ran.name if ran else engine.replace("auto", "vector"))
    elif not show_tables(shown, resonance, aside="-" in destinations.paths) and not outputs:
        click.echo(f"{checked.image.kernel.name} ran, and has no outputs to show", err=True)


def _report(error: AtlasError | OSError | MemoryError, as_json: bool) -> None:
    diagnostics = reporting.diagnostics_of(error)
    reporting.print_diagnostics(diagnostics)
    if as_json:
        import json

        click.echo(json.dumps(_failure_json(error, diagnostics)))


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
