"""`@workload`: a function that calls kernels, as one program."""

import functools
from collections.abc import Callable
from typing import Any

from atlasasm.api import monitors
from atlasasm.api.tracers import current_tracer
from atlasasm.workloads.executor import Executor
from atlasasm.workloads.schedule import DEFAULT_SCHEDULE, Schedule
from atlasasm.workloads.tracing.tracer import Trace, Tracer


class Workload:
    """What `@workload` makes. Call it like its function."""

    def __init__(self, function: Callable[..., Any], schedule: Schedule) -> None:
        functools.update_wrapper(self, function)
        self._function, self._schedule = function, schedule
        self._executors: dict[Any, Executor] = {}

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        if monitors.active or current_tracer():
            return self._function(*values, **named)
        return Tracer(self._schedule, self._executors).call(self._function, values, named)

    def _trace(self, /, *values: Any, **named: Any) -> Trace:
        """It reads only the dtypes and shapes of the arrays, and refuses host code."""
        return Tracer(self._schedule, {}, runs=False).trace(self._function, values, named)

    def schedule(self, **choices: Any) -> "Workload":
        """The same workload, under this schedule."""
        return Workload(self._function, self._schedule.changed(choices))


def workload(function: Callable[..., Any], /) -> Workload:
    """Run the kernels that a function calls as one program, with the bits of plain calls."""
    return Workload(function, DEFAULT_SCHEDULE)
