"""atlas-dbg: step any lane of a kernel, forwards and backwards."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from atlasasm.runtime.config import LaunchConfig

from . import reporting
from .debugger.options import InOrder, ScriptLine, script_lines, script_options
from .entry import run_command
from .options import (
    WarningPolicy,
    combine,
    cuda_options,
    library_options,
    source_options,
    version_option,
)
from .run.help import LaunchCommand
from .run.options import (
    Assignment,
    config_options,
    launch_options,
    split_words,
    with_declared_names,
)
from .run.program import load_program
from .workload_files import FoundWorkload, refuse_options, workload_among

if TYPE_CHECKING:
    from .debugger.repl import SessionOptions
    from .debugger.session import LoadedProgram, Session

_EXAMPLES = """\b
Files and values are those of atlas-run. At the prompt, `help` lists the commands.

\b
Examples:
  atlas-dbg saxpy.atl x=range:8 y=ones:8 a=2.5
  atlas-dbg saxpy.atl x=range:8 y=ones:8 a=2.5 --batch -e run -e 'why z[3]'
"""


class _InOrder(InOrder, LaunchCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args = ["-e" if word == "-ex" else word for word in args]  # as gdb spells it
        ctx.meta["word_count"] = len(args)
        return super().parse_args(ctx, args)


# The options that an editor's launch request may give too.
_session_options = combine(
    click.argument("words", nargs=-1, required=True, metavar="FILE... [NAME=VALUE]..."),
    script_options,
    launch_options,
    source_options,
    cuda_options,
    library_options,
)


def _serve_editor(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if not wanted or context.resilient_parsing:
        return
    if context.meta["word_count"] > 1:
        raise click.UsageError("--dap takes nothing else: the editor's launch request has the rest")

    from .dap.adapter import serve

    serve(_parse_launch_request)
    context.exit()


@click.command("atlas-dbg", cls=_InOrder, epilog=_EXAMPLES)
@_session_options
@click.option("--batch", is_flag=True, help="Exit after the commands, with no prompt.")
@click.option(
    "--dap",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_serve_editor,
    help="Serve an editor: the Debug Adapter Protocol on standard input and output.",
)
@version_option
def command(
    batch: bool,
    history: int | None,
    scripts: Sequence[str],
    commands: Sequence[str],
    **settings: Any,
) -> int:
    """Debug a kernel or a workload. It starts stopped before the first instruction, in lane 0."""
    files, assignments = split_words(settings["words"])
    with workload_among(files, settings["kernel"]) as found:
        if found:
            script: Sequence[ScriptLine] = script_lines(scripts, commands)
            session = _workload_session(found, assignments, history, **settings)
        else:
            program = _load(**settings)

            from .debugger.session import Session

            load, budget, script = _options(history, scripts, commands, **settings)
            session = Session(program, load, budget)

    from .debugger.repl import run_session

    return run_session(session, script, batch=batch)


def _workload_session(
    found: FoundWorkload,
    assignments: Sequence[Assignment],
    history: int | None,
    *,
    words: Sequence[str],
    kernel: str | None,
    config: LaunchConfig,
    rounding: bool,
    warning_policy: WarningPolicy,
    **others: Any,
) -> "Session":
    refuse_options(config_options(config) | others)

    from atlasasm.api.recorded_calls import record_call

    from .debugger.recorded import RecordedSession
    from .workload_inputs import ValueWords

    values = ValueWords(found, assignments, rounding=rounding)
    call = values.call()
    with found.reporting(warning_policy):
        recorded = record_call(lambda: found.workload(*call.args, **call.kwargs), history)
    session = RecordedSession(recorded)
    session.paths, session.warning_policy = values.paths, warning_policy
    return session


def _options(
    history: int | None, scripts: Sequence[str], commands: Sequence[str], **settings: Any
) -> "SessionOptions":
    from .debugger.repl import SessionOptions

    return SessionOptions(lambda: _load(**settings), history, script_lines(scripts, commands))


@click.command(cls=_InOrder, add_help_option=False)
@_session_options
def _launch_request_parser(**settings: Any) -> "SessionOptions":
    return _options(**settings)


def _parse_launch_request(words: list[str]) -> "SessionOptions":
    """Parse the command line that an editor's launch request holds."""
    with _launch_request_parser.make_context("atlas-dbg", words) as context:
        options: SessionOptions = _launch_request_parser.invoke(context)
    return options


def _load(
    *,
    words: Sequence[str],
    kernel: str | None,
    config: LaunchConfig,
    memory_limit: int | None,
    rounding: bool,
    warning_policy: WarningPolicy,
    **linking: Any,
) -> "LoadedProgram":
    files, assignments = split_words(words)
    with workload_among(files, kernel) as found:
        if found:
            raise click.UsageError(f"{found.name} is a workload, which only the prompt can debug")
        linked, checked = load_program(files, kernel, warning_policy, linking | {"debug": True})
    assignments = with_declared_names(assignments, checked.image)

    # These imports load NumPy, which a rejected program need not wait for.
    from atlasasm.api.options import Options
    from atlasasm.runtime.launchers import launcher_of
    from atlasasm.runtime.machine import Machine
    from atlasasm.tools.debug.debuggee import Debuggee

    from .debugger.session import LoadedProgram
    from .run.inputs import prepare_launch, read_paths
    from .run.variables import RunVariables

    launcher, machine = launcher_of(checked), Machine(Options(memory_limit=memory_limit).limit)
    variables = RunVariables(launcher, assignments)
    assignments = variables.arguments
    read = read_paths([*files, *variables.paths], launcher, assignments)
    variables.set(machine, rounding)
    prepared, numbered, _, given = prepare_launch(launcher, machine, assignments, config, rounding)
    reporting.print_diagnostics(warning_policy.apply(prepared.binding.warnings))
    debuggee = Debuggee(checked, prepared, numbered, linked.equates, given)
    return LoadedProgram(debuggee, [*read, *linked.files_read], warning_policy)


def main() -> NoReturn:
    # No kernel uses BLAS, whose threads only slow down NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    run_command(command)
