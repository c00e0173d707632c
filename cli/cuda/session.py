"""Setting up the emulated GPU of one process as the options ask."""

import contextlib
from collections.abc import Iterator

from atlasasm.api.monitors import monitoring
from atlasasm.api.options import Options
from atlasasm.emulator.gpu import configure_process_gpu

from .options import GpuOptions
from .outcome_monitor import OutcomeMonitor
from .outcomes import Outcomes
from .watching import watching


def engine_options(given: GpuOptions) -> Options:
    return Options(
        given.engine, given.threads, timeout=given.timeout, memory_limit=given.memory_limit
    )


@contextlib.contextmanager
def gpu_session(given: GpuOptions, outcomes: Outcomes) -> Iterator[None]:
    """For a Python process, whose GPU is its own."""
    configure_process_gpu(engine_options(given), given.nowarn)
    with contextlib.ExitStack() as stack:
        if given.is_watching:
            # A program that launches only Atlas kernels has still been watched.
            stack.enter_context(monitoring(OutcomeMonitor(outcomes, "used")))
            stack.enter_context(watching(given, outcomes, in_program=True))
        yield
