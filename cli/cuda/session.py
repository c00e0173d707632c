"""Setting up the emulated GPU of one process as the options ask."""

import contextlib
from collections.abc import Iterator

from atlasasm.api.options import Options

from .options import GpuOptions
from .outcomes import Outcomes
from .watching import watching


def engine_options(given: GpuOptions) -> Options:
    return Options(
        given.engine, given.threads, timeout=given.timeout, memory_limit=given.memory_limit
    )


@contextlib.contextmanager
def gpu_session(given: GpuOptions, outcomes: Outcomes) -> Iterator[None]:
    with watching(given, outcomes):
        yield
