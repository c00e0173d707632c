"""atlas-cuda: run a whole CUDA, Numba or Triton program with no GPU."""

import itertools
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from atlasasm.support.run_folders import run_folder
from atlasasm.support.signals import unwind_on_signal

from . import reporting
from .cuda import programs, running
from .cuda.options import BuildOptions, GpuOptions, build_options, gpu_options
from .cuda.outcomes import DebuggerExit, Outcomes
from .debugger.options import InOrder
from .entry import run_command
from .options import version_option

_EXAMPLES = """\b
Examples:
  atlas-cuda ./a.out 1000          built with nvcc -cudart shared
  atlas-cuda --check main.cu kernels.cu -- 1000
  atlas-cuda script.py             with numba.cuda or Triton
  atlas-cuda -m pytest tests
  atlas-cuda ctest
"""
_MAIN_OPTIONS = ("--check", "--check-nan", "--check-gpu", "--debug", "--profile")
_NVCC_FLAG = re.compile(
    r"-(O\d|g|w|x|X\w+|--?use_fast_math|--?expt-\S+|--?extended-lambda"
    r"|-?(arch|gencode|code|std|rdc|ccbin|cudart|fmad|ftz|prec-\w+|gpu-\w+|default-stream))(=.*)?"
)


class _ProgramCommand(InOrder):
    allow_interspersed_args = False  # the options after PROGRAM are its own

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            for word in words:
                if word.startswith(error.option_name) and _NVCC_FLAG.fullmatch(word):
                    raise _meant_for_nvcc(word) from None
            raise


def _meant_for_nvcc(flag: str) -> click.UsageError:
    return click.UsageError(f"{flag} is a flag of nvcc: write --cuda-flags {shlex.quote(flag)}")


@click.command("atlas-cuda", cls=_ProgramCommand, epilog=_EXAMPLES)
@click.argument("program", nargs=-1, required=True, metavar="PROGRAM [ARG]...")
@gpu_options
@click.option(
    "--error-exitcode",
    type=click.IntRange(0, 255),
    metavar="N",
    help="Exit with N after a fault or a finding; with 0, as the program does.",
)
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a Python module.")
@click.option(
    "--cudart", is_flag=True, help="Give a Python program the stand-in for libcudart.so too."
)
@build_options
@version_option
def command(
    program: Sequence[str],
    given: GpuOptions,
    error_exitcode: int | None,
    is_module: bool,
    cudart: bool,
    building: BuildOptions,
) -> int:
    """Run a program with an emulated GPU, on the CPU.

    PROGRAM is an executable, .cu files to build, a Python script, or any command that starts such
    programs. The words after it are its arguments.
    """
    if (given.check or given.profiles_lines) and given.engine not in ("auto", "vector"):
        raise click.UsageError("--check and a profile of source lines need the vector engine")
    if "ineinfo" in building.host_libraries:
        raise click.UsageError("-lineinfo is a flag of nvcc, which atlas-cuda gives it already")
    found = programs.identify(program, is_module)
    if isinstance(found, programs.Command) and any(building):
        raise click.UsageError("-I, -D, -l, -L, -G and --cuda-flags are for building .cu files")
    _note_late_options(program, given)
    with unwind_on_signal(), run_folder("atlas-cuda-") as name:
        folder, outcomes = Path(name), Outcomes(Path(name))
        if isinstance(found, programs.Sources):
            building = building._replace(unoptimised=building.unoptimised or given.debug)
            found = _build(found, building, folder)
        links_runtime = not found.is_python and _check(found, program[0])
        with_runtime = cudart or not found.is_python
        try:
            status = running.run(found, given, folder, with_runtime=with_runtime)
        except DebuggerExit as exit_:
            status = exit_.args[0]
        if not links_runtime:
            running.note_if_unused(status, outcomes, with_runtime=with_runtime)
        status = running.exit_status(status, outcomes, error_exitcode)
        if given.check and given.selects_launches and not status and "checked" not in outcomes:
            reporting.print_report("error: nothing was checked, since no launch was chosen")
            return click.UsageError.exit_code
        return status


def _note_late_options(program: Sequence[str], given: GpuOptions) -> None:
    """Otherwise `atlas-cuda a.cu --check` would look like a check with no findings."""
    own = {*itertools.takewhile("--".__ne__, program)}
    for option in _MAIN_OPTIONS:
        if option in own and not getattr(given, option[2:].replace("-", "_")):
            advice = "an option of atlas-cuda goes before the program"
            reporting.print_report(f"note: {option} is passed to the program; {advice}")


def _build(sources: programs.Sources, options: BuildOptions, folder: Path) -> programs.Command:
    from .cuda.building import build

    # The run's folder goes on `PYTHONPATH`, and no module can have this name.
    (folder := folder / "nvcc-output").mkdir()
    built = build(sources.files, options, folder)
    return programs.Command([built.path, *sources.arguments], built.path, False, built.debug_ptx)


def _check(found: programs.Command, name: str) -> bool:
    from .cuda.executables import check_executable

    return check_executable(found.path, name)


def main() -> NoReturn:
    run_command(command)
