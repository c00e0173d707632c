"""`checking()`: a monitor that checks launches, and gathers their findings."""

import contextlib
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from atlasasm.api import monitors
from atlasasm.api.monitors import LaunchFilter, MemoryEvent, Monitor, MonitoredLaunch
from atlasasm.api.observers import Check
from atlasasm.api.options import check_count
from atlasasm.api.post_mortem import SavingMonitor
from atlasasm.api.repeated_launches import Comparison, Footprint, LaunchHistory
from atlasasm.runtime.errors import ArgumentError, counted
from atlasasm.runtime.fault_wording import with_advice_on_lines
from atlasasm.runtime.snapshots import written_handles
from atlasasm.support.diagnostics import Diagnostic, Note, printable
from atlasasm.support.errors import AtlasError, AtlasWarning
from atlasasm.tools.observe.check.findings import Finding
from atlasasm.tools.observe.check.written_memory import WrittenMemory


class CheckError(AtlasError):
    """The end of a `checking()` block that has `findings`."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        first, count = self.findings[0], len(self.findings)
        message = f"{counted(count, 'finding')}: {place_of(first)}" + ", and more" * (count > 1)
        super().__init__("CheckError", printable(message))

    def __str__(self) -> str:
        return "\n".join([self.message, *map(str, self.findings)])


class _LaunchCheck(Check):
    """One launch's check, which follows the emulated GPU's memory, and notes what is accessed."""

    def __init__(
        self, on: Iterable[str], off: Iterable[str], written: WrittenMemory, *, every_block: bool
    ) -> None:
        super().__init__(on=on, off=off, every_block=every_block)
        self._written, self.footprint = written, Footprint()
        self._companions = (self.footprint,)


class CheckMonitor(Monitor):
    """Checks the `selected` launches as `options` would. `on_finding` gets each new finding.

    A `companion` watches just the launches that are checked.

    Only one of these takes a launch: the innermost that the launching thread made, or else the
    innermost of all. They share what the outermost knows of memory and of earlier launches.
    """

    sees_stream_starts = True

    def __init__(
        self,
        options: Check,
        selected: LaunchFilter | None = None,
        on_finding: Callable[[Finding], None] = lambda finding: None,
        companion: Monitor | None = None,
    ) -> None:
        self.options: Check | None = options  # None turns it off
        self._on_finding, self._companion = on_finding, companion or Monitor()
        self._selected = selected or LaunchFilter()
        self._thread, self._lock = threading.current_thread(), threading.Lock()
        outer = _check_monitors()
        self._history: LaunchHistory = outer[0]._history if outer else LaunchHistory()
        self._found: dict[Hashable, Finding] = {}
        self.checked = self.repeated = self.skipped = self.interrupted = 0  # launches
        self.proved = 0  # those of the checked launches in which a proof covered most blocks
        self.assumed_written = 0  # allocations, because of the launches that were skipped

    @property
    def findings(self) -> tuple[Finding, ...]:
        """In the order in which they first occurred. Each is there once, with its counts."""
        with self._lock:
            return tuple(map(_with_totals, self._found.values()))

    def take_findings(self) -> tuple[Finding, ...]:
        with self._lock:
            found, self._found = self._found, {}
        return tuple(map(_with_totals, found.values()))

    def before_memory_event(self, event: MemoryEvent) -> None:
        written, (kind, call, target, source, *_) = self._history.written, event
        sharing = (x for x in _check_monitors() if x._history is self._history)
        if target is None or next(sharing, self) is not self:
            return
        if kind == "free":
            written.forget(target)
        elif kind != "allocate":
            written.write(target, source)
        elif event.is_undefined:
            written.allocate(target, str(call))

    def watch(self, launch: MonitoredLaunch) -> contextlib.AbstractContextManager[object]:
        every = _check_monitors() or [self]
        own = [x for x in every if x._thread is threading.current_thread()]
        taker = (own or every)[-1]
        if taker is not self:
            if taker._history is not self._history:  # both began at once, in two threads
                self._pass_over(launch)
        elif self.options and self._selected.selects(launch):
            return self._check(launch, self.options)
        else:
            self.skipped += launch.stream_part != "start"
            self.assumed_written += self._pass_over(launch)
        return contextlib.nullcontext()

    def _pass_over(self, launch: MonitoredLaunch) -> int:
        """Whatever it may write counts as written, so that it causes no false report later.

        Gives the number of allocations that did not count so before.
        """
        if not (written := self._history.written):
            return 0
        buffers = launch.prepared.launch.memory.buffers
        return sum(written.forget(buffers[x].data) for x in written_handles(launch.prepared))

    @contextlib.contextmanager
    def _check(self, launch: MonitoredLaunch, options: Check) -> Iterator[None]:
        on, off = frozenset(options._on), frozenset(options._off)
        if launch.stream_part == "chunk":  # an access outside a window is the stream's to report
            off |= {"stray-access"}
        comparison = Comparison(
            self._history, launch.prepared, (on, off, launch.optimise, options._every_block)
        )
        if (known := comparison.repeated()) is not None:
            self.repeated += launch.stream_part != "start"
            launch.is_checked = bool(known) or "race" in off
            self._add(known, launch)
            is_cuda = launch.prepared.image.is_cuda
            if launch.is_checked or not (is_cuda and comparison.writes_nothing_new):
                self._pass_over(launch)
            yield
            return
        self.checked += launch.stream_part != "start"
        check = _LaunchCheck(on, off, self._history.written, every_block=options._every_block)
        launch.observers.append(check)
        if not launch.prepared.image.is_cuda:
            self._pass_over(launch)
        start = time.perf_counter()
        try:
            with self._companion.watch(launch):
                yield
        except BaseException as error:
            self.interrupted += not isinstance(error, AtlasError)
            self._pass_over(launch)
            raise
        else:
            self.proved += check.proof is not None
            comparison.remember(check.footprint, check.findings, time.perf_counter() - start)
        finally:
            self._add(check.findings if check._findings else (), launch)

    def _add(self, findings: Sequence[Finding], launch: MonitoredLaunch) -> None:
        alike: Counter[Hashable] = Counter()  # one line may have findings on several arrays
        for finding in findings:
            accesses = frozenset((x.action, x.file, x.line) for x in finding.accesses)
            place = finding.kind, finding.file, finding.line, accesses
            alike[place] += 1
            key = place, alike[place]
            with self._lock:
                if first := self._found.get(key):
                    count, launches = first.count + finding.count, first.launches + 1
                    self._found[key] = replace(first, count=count, launches=launches)
                    continue
                finding = _with_note(finding, _where(launch))
                if launch.prepared.launch.program:
                    finding = replace(finding, diagnostic=with_advice_on_lines(finding.diagnostic))
                self._found[key] = finding
            self._on_finding(finding)


def _check_monitors() -> list[CheckMonitor]:
    return [x for x in tuple(monitors.active) if isinstance(x, CheckMonitor)]


def _where(launch: MonitoredLaunch) -> str:
    if launch.stream_part == "chunk":
        return f"in {launch}. It is a chunk of a stream, so lanes and rows count from its start"
    return f"in {launch.prepared.launch.program or launch}"


def _with_totals(finding: Finding) -> Finding:
    if finding.launches == 1:
        return finding
    return _with_note(finding, totals_of(finding))


def place_of(finding: Finding) -> str:
    return finding.kind + f" at {finding.file}:{finding.line}" * bool(finding.file)


def totals_of(finding: Finding) -> str:
    return f"it occurs in {finding.launches:,} launches, with {finding.count:,} cases in all"


def _with_note(finding: Finding, text: str) -> Finding:
    notes = (x for x in finding.diagnostic.notes if x != Note(text))
    diagnostic = replace(finding.diagnostic, notes=(*notes, Note(text)))
    return replace(finding, diagnostic=diagnostic)


@contextlib.contextmanager
def checking(
    *,
    on: Iterable[str] = (),
    off: Iterable[str] = (),
    gpu: bool = False,
    every_block: bool = False,
    kernels: Iterable[str] = (),
    skip: int = 0,
    count: int | None = None,
    raises: bool = True,
) -> Iterator[CheckMonitor]:
    """Check every launch inside the block, in any thread. The first options are as for `Check`.

    The block's end raises a `CheckError` if there are findings, unless `raises` is false. To check
    less, name some `kernels`, and take only `count` of their launches after the first `skip`.
    """
    names = [kernels] if isinstance(kernels, str) else list(kernels)
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"kernels takes names, not {kernels!r}")
    most = None if count is None else check_count("count", count, least=0)
    selected = LaunchFilter(names, check_count("skip", skip, least=0), most)
    options = Check(on=on, off=off, gpu=gpu, every_block=every_block)
    monitor = CheckMonitor(options, selected, companion=SavingMonitor())
    try:
        with monitors.monitoring(monitor):
            yield monitor
    except BaseException as error:
        if raises and monitor.findings:
            error.add_note(f"checking() has {CheckError(monitor.findings)}")
        raise
    if selected.names and not selected.matched and names:
        warning = Diagnostic("warning", "nothing-checked", selected.why_none())
        warnings.warn(AtlasWarning(warning), stacklevel=3)
    if raises and monitor.findings:
        raise CheckError(monitor.findings)
