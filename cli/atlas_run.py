"""atlas-run: assemble, link and run a kernel on data from the command line."""

import json
import os
import shlex
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import click

from atlasasm.runtime.errors import NO_CUDA_STREAMS, ArgumentError
from atlasasm.support.diagnostics import Diagnostic, printable
from atlasasm.support.errors import AtlasError, Fault

from . import reporting
from .completion.scripts import completion_option
from .entry import run_command
from .options import (
    bundle,
    cuda_options,
    library_options,
    opt_option,
    source_options,
    version_option,
)
from .run.help import LaunchCommand
from .run.info import forget_tuning, show_info
from .run.options import (
    Assignment,
    RunOptions,
    config_options,
    launch_options,
    observer_options,
    parse_seconds,
    split_words,
    stream_options,
    tune_seconds_option,
    tuning_budget,
    with_declared_names,
)
from .run.program import load_program
from .workload_files import FoundWorkload, refuse_options, workload_among

_VALUES = """\b
A buffer's VALUE is one of:
  1,2,3                      a list
  zeros:N ones:N range:N     a generator; N may be a shape, such as 3x4
  random:N[:SEED]
  FILE[:KEY]                 .npy .npz .csv .tsv .txt .json .bin, or -
  TABLE[:COLUMN[..[COLUMN]]][:lines=FIRST-[LAST]][:totals=keep]
  PICTURE[:CHANNEL]          .png .jpg
buf3:f32=VALUE makes buffer 3 for a listing without a signature.
A CUDA kernel's pointer also takes null, and its struct NAME.FIELD=VALUE.

\b
Example:
  atlas-run saxpy.atl x=range:8 y=y.csv a=2.5 -o z=z.npy

With a FILE, --help shows what its kernels take.
"""


@click.command("atlas-run", cls=LaunchCommand, epilog=_VALUES)
@click.argument("words", nargs=-1, required=True, metavar="FILE... [NAME=VALUE]...")
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    metavar="NAME=FILE",
    help="Write an output to FILE instead of showing it. A .png may add :clip or :stretch.",
)
@launch_options
@click.option(
    "--engine",
    type=click.Choice(["auto", "native", "vector", "c", "opencl", "cuda"]),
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
@opt_option
@click.option(
    "--tune/--no-tune",
    default=None,
    help="First find the fastest code for this input, and keep it; or ignore what was found.",
)
@tune_seconds_option
@click.option(
    "--forget-tuning",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=forget_tuning,
    help="Delete all results of tuning from the cache, and exit.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result or failure as JSON.")
@click.option("--explain", is_flag=True, help="Show how a workload would run, and exit.")
@observer_options
@stream_options
@click.option(
    "--info",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=show_info,
    help="Show the engines, processor, cache and boundary pool, and exit.",
)
@completion_option
@source_options
@cuda_options
@library_options
@version_option
@bundle("given", RunOptions)
def command(words: Sequence[str], given: RunOptions, **linking: Any) -> int:
    """Assemble, link and run a kernel, and show or save its outputs.

    Each FILE is a source, an object, an archive or a linked program. NAME=VALUE gives a
    parameter, a size or a buffer. With -k, a Python file's workload takes the place of the kernel.
    """
    # Observers add what they saw to this, even if the launch fails.
    json_fields: dict[str, Any] | None = {} if given.as_json else None
    found = None
    try:
        _check_options(given)
        files, assignments = split_words(words, is_tuning=bool(given.tune))
        with workload_among(files, given.kernel) as found:
            if found:
                return _run_workload(found, assignments, given, linking, json_fields)
            return _run_kernel(files, assignments, given, linking, json_fields)
    except BrokenPipeError:
        raise
    except (AtlasError, OSError, MemoryError) as error:
        _report(error, json_fields)
        # The debugger does not stream, and the whole launch may be too large, or not fault at all.
        if isinstance(error, Fault) and error.block is not None and not given.streaming.is_enabled:
            line = _debugger_command(error, words, given, linking, is_workload=bool(found))
            click.echo(f"  debug: {printable(line)}", err=True)
        return reporting.status_of(error)
    except KeyboardInterrupt as interrupt:
        if not interrupt.args:  # an engine passes a fault that says where the kernel was
            raise
        _report(interrupt.args[0], json_fields)
        return reporting.INTERRUPTED


def _check_options(given: RunOptions) -> None:
    if given.streaming.chunk is not None and given.streaming.pool is not None:
        raise click.UsageError("--chunk and --pool each set the other: give one of them")
    if given.observe.is_enabled and given.engine not in ("auto", "vector"):
        raise click.UsageError("--trace, --check and --profile need the vector engine")
    if tuning_budget(given.tune, given.tune_seconds):
        _check_tunable(given)
    has_results = given.outputs or given.as_json
    if given.explain and (has_results or given.observe.is_enabled or given.streaming.is_enabled):
        others = "-o, --json, --trace, --check, --profile or --stream"
        raise click.UsageError(f"--explain only shows a report, so it cannot go with {others}")


def _run_workload(
    found: FoundWorkload,
    assignments: Sequence[Assignment],
    given: RunOptions,
    linking: dict[str, Any],
    json_fields: dict[str, Any] | None,
) -> int:
    own = {x: getattr(given, x) is not None for x in ("memory_limit", "threads", "timeout", "tune")}
    own |= {"opt": not given.opt, "tune_seconds": bool(given.tune_seconds)}
    refuse_options(own | config_options(given.config) | linking)
    if any(x not in (None, False) for x in given.observe[:4]):
        raise click.UsageError("--trace is for one kernel; atlas-dbg can step through a workload")
    if given.observe.is_enabled and given.streaming.is_enabled:
        raise click.UsageError(
            "a workload's stream cannot be checked or profiled: give a small "
            "input, and leave out --stream"
        )
    from .workload_running import WorkloadSession

    return WorkloadSession(found, assignments, given, json_fields).run()


def _run_kernel(
    files: Sequence[str],
    assignments: Sequence[Assignment],
    given: RunOptions,
    linking: dict[str, Any],
    json_fields: dict[str, Any] | None,
) -> int:
    if given.explain:
        raise click.UsageError("--explain is for a workload of a Python file: name one with -k")
    loaded = load_program(files, given.kernel, given.warning_policy, linking)
    assignments = with_declared_names(assignments, loaded.kernel.image)

    # The sessions load NumPy, which a program that is rejected need not wait for.
    if given.streaming.is_enabled:
        if loaded.kernel.image.is_cuda:
            raise ArgumentError(NO_CUDA_STREAMS)
        from .run.stream import StreamSession

        return StreamSession(loaded, files, assignments, given, json_fields).run()
    from .run.session import RunSession

    return RunSession(loaded, files, assignments, given, json_fields).run()


def _check_tunable(given: RunOptions) -> None:
    if given.observe.is_enabled:
        raise click.UsageError("--tune cannot go with --trace, --check or --profile")
    if given.engine not in ("auto", "native"):
        raise click.UsageError(f"--tune is for the engine native, not {given.engine}")
    if not given.opt:
        raise click.UsageError("with -O0 there is nothing to tune")
    if given.streaming.cluster is not None:
        raise click.UsageError("--tune times this processor, so it cannot go with --cluster")


def _report(error: AtlasError | OSError | MemoryError, json_fields: dict[str, Any] | None) -> None:
    diagnostics = reporting.diagnostics_of(error)
    reporting.print_diagnostics(diagnostics)
    if json_fields is not None:
        click.echo(json.dumps(_failure_json(error, diagnostics) | json_fields))


def _debugger_command(
    fault: Fault,
    words: Sequence[str],
    given: RunOptions,
    linking: dict[str, Any],
    is_workload: bool,
) -> str:
    """The shell command that makes the same launch under atlas-dbg, and goes to the fault."""
    at = fault.diagnostic.location
    noun = "thread" if at and at.source.is_compiled else "lane"
    commands = [f"{noun} {fault.lane} block {fault.block}"]
    if is_workload:
        commands = ["continue"]
    elif fault.kind == "SharedMemoryRace":  # the debugger runs such a kernel, to show the race
        commands = ["check on", "continue"]
    elif fault.kind != "Timeout":
        commands.append("fault")
    config = given.config
    extents = {"--grid": config.grid, "--lanes": config.lanes, "--block": config.block}
    options: dict[str, Iterable[object]] = {
        "-k": [given.kernel],
        **{
            flag: [",".join(map(str, axes)).removesuffix(",1").removesuffix(",1")]
            for flag, axes in extents.items()
            if axes
        },
        "--shared": [config.shared or None],
        "--memory-limit": [given.memory_limit],
        "-D": [f"{name}={value}" for name, value in linking["defines"].items()],
        "-I": linking["include_dirs"],
        "--cuda-flags": linking["cuda_flags"],
        "-l": linking["libraries"],
        "-L": linking["library_dirs"],
        "-e": commands,
    }
    paths = (f"./{word}" if word.startswith("-") and word != "-" else word for word in words)
    line = ["atlas-dbg", *paths, *(["--round"] if given.rounding else [])]
    for flag, values in options.items():
        line += [word for value in values if value is not None for word in (flag, str(value))]
    return shlex.join(line)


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
    run_command(command)
