"""An uncaught error of atlasasm in a Python program: the program's frames, then the report."""

import sys
import traceback

from atlasasm.api.monitors import is_library
from atlasasm.support.errors import AtlasError

from .. import reporting


def print_error(error: AtlasError) -> None:
    frames = [x for x in traceback.walk_tb(error.__traceback__) if not is_library(x[0].f_globals)]
    if sys.stdout and not sys.stdout.closed:
        sys.stdout.flush()
    lines = traceback.StackSummary.extract(iter(frames)).format()
    print("Traceback (most recent call last):\n", *lines, sep="", end="", file=sys.stderr)
    reporting.print_diagnostics(reporting.diagnostics_of(error))
    for note in getattr(error, "__notes__", ()):
        print(note, file=sys.stderr)
