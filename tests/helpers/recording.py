"""`atlas-cuda --debug` in the test's own process."""

import contextlib
import sys
from pathlib import Path

from atlasasm.api import monitors
from atlasasm.cli.cuda.debugging import DebugMonitor
from atlasasm.cli.cuda.options import GpuOptions
from atlasasm.cli.cuda.outcomes import Outcomes
from atlasasm.cli.debugger.options import LaunchName, ScriptLine


@contextlib.contextmanager
def recorded(*commands, breaks=(), **options):
    """Watch the block's launches as with `--batch`. `quit` raises `SystemExit`."""
    given = GpuOptions(**dict.fromkeys(GpuOptions._fields))._replace(
        script=[*map(ScriptLine, commands)],
        breaks=[*map(LaunchName.parse, breaks)],
        **{"batch": True, "kernels": (), "launch_skip": 0} | options,
    )
    monitor = DebugMonitor(given, Outcomes(Path()), sys.exit)
    with contextlib.closing(monitor), monitors.monitoring(monitor):
        yield monitor


def last_launch(monitor):
    """A debugger at its start."""
    return monitor.replays.visit(monitor.replays.log.launches()[-1]).debugger
