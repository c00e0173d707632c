"""Saves every launch of a call, so that the debugger can replay any of them."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from atlasasm.api import monitors
from atlasasm.api.monitors import MemoryEvent, Monitor, MonitoredLaunch
from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.errors import Fault
from atlasasm.tools.debug.launches.log import LaunchLog, SavedLaunch
from atlasasm.tools.debug.replay.timeline import DEFAULT_BUDGET


class RecordedCall(NamedTuple):
    log: LaunchLog
    faults: dict[SavedLaunch, Fault]  # the function may have caught some
    error: BaseException | None  # that ended the call


class _Recorder(Monitor):
    def __init__(self, budget: int) -> None:
        self.log, self.faults = LaunchLog(budget), dict[SavedLaunch, Fault]()
        self._counts, self._lock = Counter[str](), threading.RLock()

    def before_memory_event(self, event: MemoryEvent) -> None:
        kind, call, target, source, is_undefined, _ = event
        if target is not None:
            with self._lock:
                self.log.add_call(kind, call, target, source, is_private=is_undefined)

    @contextlib.contextmanager
    def watch(self, launch: MonitoredLaunch) -> Iterator[None]:
        prepared, caller = launch.prepared, launch.caller
        with self._lock:
            self._counts[launch.name] += 1
            if prepared.binding.empty:
                yield
                return
            saved = self.log.begin(prepared, self._counts[launch.name], caller and str(caller))
            if program := saved.launch.program:  # it may free the allocations that reports name
                saved.launch.program = program.frozen()
            try:
                yield
            except BaseException as error:
                if isinstance(error, Fault) and error.kind != "Timeout":
                    self.faults[saved] = error
                self.log.end(saved, prepared, "faulted" if saved in self.faults else "stopped")
                raise
            self.log.end(saved, prepared, "finished")


def record_call(call: Callable[[], object], budget: int | None = None) -> RecordedCall:
    """An error or Ctrl-C is raised only if no launch came before it."""
    recorder, ending = _Recorder(DEFAULT_BUDGET if budget is None else budget), None
    try:
        with monitors.monitoring(recorder):
            call()
    except (Exception, KeyboardInterrupt) as error:
        if not recorder.log.launches():
            raise
        ending = error
    if not recorder.log.launches():
        if recorder.log.launch_count:
            raise ArgumentError("the history has no room for a launch", hint="raise --history")
        raise ArgumentError("the call launches no lane, so there is nothing to debug")
    return RecordedCall(recorder.log, recorder.faults, ending)
