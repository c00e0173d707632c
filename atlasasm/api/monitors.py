"""Monitors: what watches every launch of a process, whoever starts it."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from atlasasm.runtime.arrays import Array
from atlasasm.runtime.launcher import PreparedLaunch

if TYPE_CHECKING:
    from atlasasm.api.engines import EngineSelector
    from atlasasm.api.observers import Observer


@dataclass(slots=True)
class MonitoredLaunch:
    """A launch that is about to run. With any `observers`, it runs on the vector engine."""

    prepared: PreparedLaunch
    engines: "EngineSelector"
    optimise: bool
    observers: list["Observer"] = field(default_factory=list)


class MemoryEvent(NamedTuple):
    """What the host is about to do to an emulated GPU's memory."""

    kind: Literal["allocate", "free", "fill", "copy"]
    call: str  # as the program spells it, such as `cudaMemcpy`
    target: Array | None  # the bytes that change, in place, or None if they are the host's
    source: Array | None = None  # of a copy, if they are the GPU's


class Monitor:
    shows_races = False  # so that a launch with overlapping outputs runs, and is not refused

    def watch(self, launch: MonitoredLaunch) -> contextlib.AbstractContextManager[object]:
        """The launch runs inside this context, so a `Fault` passes through it."""
        return contextlib.nullcontext()

    def before_memory_event(self, event: MemoryEvent) -> None:
        """Most monitors watch only launches."""


active: list[Monitor] = []  # in every thread; outermost first


@contextlib.contextmanager
def monitoring(monitor: Monitor) -> Iterator[None]:
    active.append(monitor)
    try:
        yield
    finally:
        active.remove(monitor)


def run_monitored(
    prepared: PreparedLaunch,
    engines: "EngineSelector",
    optimise: bool,
    observers: Sequence["Observer"] = (),
) -> None:
    launch = MonitoredLaunch(prepared, engines, optimise, list(observers))
    with contextlib.ExitStack() as contexts:
        for monitor in tuple(active):
            contexts.enter_context(monitor.watch(launch))
        if launch.observers:
            from atlasasm.api.observers import observe

            observe(launch.observers, prepared.launcher.kernel, prepared, {}, optimise=optimise)
        else:
            prepared.run(engines.bind)
