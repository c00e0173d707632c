"""`atlas-cuda --profile`: the time of each kernel, the copies, and profiles of source lines."""

import contextlib
import os
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import click

from atlasasm.api import monitors
from atlasasm.api.monitors import LaunchFilter, MemoryEvent, Monitor, MonitoredLaunch, launches
from atlasasm.api.observers import Profile
from atlasasm.isa.cuda_names import shortened
from atlasasm.runtime.arrays import Array, address_of
from atlasasm.runtime.budget import format_size
from atlasasm.support.diagnostics import printable
from atlasasm.support.files import atomic_write

from .. import reporting
from ..run.outputs import display_columns
from .options import GpuOptions

_KERNEL_HEADINGS = ("share", "time", "launches", "mean", "compiling", "engine", "kernel")
_COPY_HEADINGS = ("calls", "size", "copy or fill")


@dataclass
class _KernelTimes:
    launches: int = 0
    observed: int = 0  # those of them that are not timed
    seconds: float = 0.0
    compile_seconds: float = 0.0
    engines: set[str] = field(default_factory=set)


class _ProfileMonitor(Monitor):
    """It times every launch, and profiles the lines of those that the options select."""

    def __init__(self, given: GpuOptions) -> None:
        self._given, self._lock = given, threading.RLock()
        self.selected = LaunchFilter(given.kernels, given.launch_skip, given.launch_count)
        self.profiled: Counter[str] = Counter()
        self.kernels: dict[str, _KernelTimes] = defaultdict(_KernelTimes)
        self.calls: Counter[str] = Counter()
        self.bytes: Counter[str] = Counter()
        self._pinned: dict[int, int] = {}  # sizes, by address

    @contextlib.contextmanager
    def watch(self, launch: MonitoredLaunch) -> Iterator[None]:
        profile = None
        is_selected = self._given.profiles_lines and self.selected.selects(launch)
        if is_selected and (self._given.launch_count or not self.profiled[launch.name]):
            self.profiled[launch.name] += 1
            launch.observers.append(profile := Profile())
        try:
            yield
        finally:
            self._record(launch)
            if profile and profile._counters:
                self._show(profile, launch)

    def _record(self, launch: MonitoredLaunch) -> None:
        with self._lock:
            times = self.kernels[launch.name]
            times.launches += 1
            times.compile_seconds += launch.compile_seconds
            if launch.observers:
                times.observed += 1
            elif launch.engine_name:
                times.seconds += launch.run_seconds
                times.engines.add(launch.engine_name)

    def _show(self, profile: Profile, launch: MonitoredLaunch) -> None:
        heading = printable(f"--profile: {launch}")
        if not (path := self._given.profile_html):
            click.echo(f"{heading}\n{profile.text(display_columns(sys.stderr))}", err=True)
            return
        if (number := self.profiled.total()) > 1:
            path = f"-{number}".join(os.path.splitext(path))
        try:
            with atomic_write(path) as stream:
                stream.write(profile.html().encode())
        except OSError as error:  # the program's launch must not fail for it
            reporting.print_diagnostics(reporting.diagnostics_of(error))
        else:
            click.echo(f"{heading}: wrote {printable(path)}", err=True)

    def before_memory_event(self, event: MemoryEvent) -> None:
        kind, _, target, source, *_ = event
        moved = source if target is None else target
        assert moved is not None
        with self._lock:
            if event.is_pinned:
                self._pinned[address_of(moved)] = moved.size
            elif kind == "free":
                self._pinned.pop(address_of(moved), None)
            elif kind != "allocate":
                what = "fill" if kind == "fill" else f"{self._side(source)} to {self._side(target)}"
                self.calls[what] += 1
                self.bytes[what] += moved.size

    def _side(self, view: Array | None) -> str:
        if view is None:
            return "host"
        address, pinned = address_of(view), tuple(self._pinned.items())
        return "host" if any(0 <= address - start < size for start, size in pinned) else "device"


@contextlib.contextmanager
def profiled(given: GpuOptions) -> Iterator[None]:
    monitor = _ProfileMonitor(given)
    try:
        with monitors.monitoring(monitor):
            yield
    finally:
        if monitor.kernels or monitor.calls:
            lines = [*_kernel_table(monitor.kernels), *_copy_table(monitor)]
            if given.profiles_lines and monitor.kernels and not monitor.profiled:
                lines.append(f"note: {monitor.selected.why_none()}")
            reporting.print_report("\n".join(map(printable, lines)))


def _kernel_table(kernels: dict[str, _KernelTimes]) -> Iterator[str]:
    count, total = (
        sum(x.launches for x in kernels.values()),
        sum(x.seconds for x in kernels.values()),
    )
    yield f"--profile: {launches(count)} in {_duration(total)}, on this CPU and not on a GPU"
    rows = []
    for name, times in sorted(kernels.items(), key=lambda item: -item[1].seconds):
        timed, share = times.launches - times.observed, f"{times.seconds / (total or 1):.1%}"
        time, mean = (_duration(times.seconds / x) if timed else "-" for x in (1, timed))
        compiling, engines = _duration(times.compile_seconds), "+".join(sorted(times.engines))
        figures = share, time, f"{times.launches:,}", mean, compiling
        rows.append((*figures, engines or "-", shortened(name)))
    yield from _aligned(_KERNEL_HEADINGS, rows)
    if observed := sum(x.observed for x in kernels.values()):
        yield f"note: the times leave out {launches(observed)} that ran under a check or a profile"


def _copy_table(monitor: _ProfileMonitor) -> Iterator[str]:
    sizes = monitor.bytes.most_common()
    return _aligned(
        _COPY_HEADINGS, [(f"{monitor.calls[x]:,}", format_size(n), x) for x, n in sizes]
    )


def _aligned(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The last column is text of any length."""
    table = [headings, *rows] if rows else []
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for *figures, text in table:
        yield "  " + "  ".join([*map(str.rjust, figures, widths), text])


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.2f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} us"
