"""An uncaught error of atlasasm in a Python program: the program's frames, then the report."""

import sys
import traceback
from types import FrameType

from atlasasm.support.errors import AtlasError

from .. import reporting

# The packages that lie between a program's launch and the kernel.
_LAUNCHERS = ("atlasasm", "numba", "numba_cuda", "triton", "contextlib", "runpy", "importlib")


def print_error(error: AtlasError) -> None:
    frames = [x for x in traceback.walk_tb(error.__traceback__) if _is_programs(x[0])]
    if sys.stdout and not sys.stdout.closed:
        sys.stdout.flush()
    lines = traceback.StackSummary.extract(iter(frames)).format()
    print("Traceback (most recent call last):\n", *lines, sep="", end="", file=sys.stderr)
    reporting.print_diagnostics(reporting.diagnostics_of(error))
    for note in getattr(error, "__notes__", ()):
        print(note, file=sys.stderr)


def _is_programs(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _LAUNCHERS
