"""Running the program as a child, and choosing the exit status."""

import contextlib
import functools
import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from atlasasm.support.diagnostics import Diagnostic, printable
from atlasasm.support.errors import Fault

from .. import reporting
from . import python_process
from .options import GpuOptions
from .outcomes import Outcomes
from .programs import HOW_TO_SHARE_RUNTIME, Command

_Started = Callable[["subprocess.Popen[bytes]"], None]

_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT)


def run(command: Command, given: GpuOptions, folder: Path, *, with_runtime: bool) -> int:
    """Returns the program's status, as a shell would give it."""
    os.environ["PYTHONPATH"] = python_process.prepare(folder, given)
    if with_runtime:
        status = _run_with_runtime(command, given, Outcomes(folder))
    else:
        with _passing_on_signals() as started:
            started(child := subprocess.Popen(command.words, close_fds=False))
            status = child.wait()
    if status < 0 and -status not in (signal.SIGINT, signal.SIGPIPE):
        name = printable(os.path.basename(command.words[0]))
        reporting.print_report(f"atlas-cuda: {name}: {signal.strsignal(-status)}")
    return status if status >= 0 else 128 - status


def _run_with_runtime(command: Command, given: GpuOptions, outcomes: Outcomes) -> int:
    """This process is the GPU. Only now does it need NumPy."""
    from atlasasm.emulator.cudart.process import Report, run_program
    from atlasasm.emulator.gpu import EmulatedGpu

    from .session import engine_options
    from .watching import watching

    def report(each: Report) -> None:
        if each.kind == "unchecked" and (given.check or each.error.kind in given.refused):
            return
        if each.kind == "fault":
            outcomes.add("fault")
        elif each.kind == "refused" and given.check:
            outcomes.add("finding")
            outcomes.add("refused")
        with contextlib.suppress(BrokenPipeError):
            if not (isinstance(each.error, Fault) and each.error._was_debugged):
                reporting.print_diagnostics(map(_advised, reporting.diagnostics_of(each.error)))

    new_gpu = functools.partial(EmulatedGpu, engine_options(given), given.nowarn, command.debug_ptx)
    with watching(given, outcomes), _passing_on_signals() as started:
        return run_program(
            command.words,
            new_gpu,
            report,
            is_debugged=given.debug,
            started=started,
            connected=lambda: outcomes.add("used"),
        )


def _advised(diagnostic: Diagnostic) -> Diagnostic:
    """A build that makes only PTX runs no ptxas, which would have missed the name."""
    if diagnostic.kind != "UndefinedName":
        return diagnostic
    return replace(diagnostic, hint="if another file defines it, build both with -rdc=true")


@contextlib.contextmanager
def _passing_on_signals() -> Iterator[_Started]:
    """Send our signals to the child."""
    children: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, _: object) -> None:
        if not children:
            raise SystemExit(128 + number)
        if number not in _FROM_TERMINAL or not _is_in_foreground():
            children[0].send_signal(number)

    # One that is ignored, as under nohup, must stay so for the child.
    numbers = [x for x in _PASSED_ON if signal.getsignal(x) != signal.SIG_IGN]
    previous = {x: signal.signal(x, pass_on) for x in numbers}
    try:
        yield children.append
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    """If so, the terminal has sent its signal to the child too."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def note_if_unused(status: int, outcomes: Outcomes, *, with_runtime: bool) -> None:
    """Otherwise a run that tested nothing, or failed for want of a GPU, would leave no clue."""
    if "used" in outcomes or "fault" in outcomes or status > 128:
        return
    hints = []
    if with_runtime:
        hints.append(f"if it starts a CUDA executable, {HOW_TO_SHARE_RUNTIME}")
    if "foreign" in outcomes:
        hints.append("a Python that it ran cannot import atlasasm: install it there")
    if not (hints or status):  # if a Python program fails, it has said why
        hints.append("if it loads libcudart.so or starts a CUDA executable, add --cudart")
    if hints:
        lines = ["note: the program did not use the emulated GPU", *hints]
        reporting.print_report("\n  hint: ".join(lines))


def exit_status(status: int, outcomes: Outcomes, error_exitcode: int | None) -> int:
    ours = reporting.FAULTED if "fault" in outcomes else reporting.FOUND * ("finding" in outcomes)
    if ours and error_exitcode is not None:
        return error_exitcode or status
    return status or ours
