"""The monitors that `--check`, `--debug` and `--profile` ask for."""

import contextlib
from collections.abc import Iterator

from .options import GpuOptions
from .outcomes import Outcomes


@contextlib.contextmanager
def watching(given: GpuOptions, outcomes: Outcomes, *, in_program: bool = False) -> Iterator[None]:
    """Watch the launches of this process.

    That is `atlas-cuda` itself for an executable, and each Python process of the program. So a
    process that made no launch must print nothing at the end.
    """
    with contextlib.ExitStack() as monitors:
        if given.debug:  # outermost, so that a launch's findings are shown before it stops there
            from .debugging import debugged

            monitors.enter_context(debugged(given, outcomes, in_program=in_program))
        if given.check:
            from .check_report import checked

            monitors.enter_context(checked(given, outcomes))
        if given.profile:
            from .profile_report import profiled

            monitors.enter_context(profiled(given))
        yield
