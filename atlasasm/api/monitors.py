"""Monitors: what watches every launch of a process, whoever starts it."""

import contextlib
import fnmatch
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Literal, NamedTuple

from atlasasm.isa.cuda_lines import brief_name
from atlasasm.isa.cuda_names import kernel_name, matching_kernels, shortened
from atlasasm.isa.module import Body
from atlasasm.runtime.arrays import Array
from atlasasm.runtime.launcher import Bind, BoundLaunch, PreparedLaunch
from atlasasm.support.diagnostics import listed
from atlasasm.support.notebooks import cell_name

if TYPE_CHECKING:
    from atlasasm.api.engines import EngineSelector
    from atlasasm.api.observers import Observer

_LIBRARIES = frozenset({"atlasasm", "numba", "numba_cuda", "triton", "jax", "torch", "dask"})
_COMMANDS = "atlasasm.cli."


class Caller(NamedTuple):
    """The line of the program that starts a launch."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(slots=True)
class MonitoredLaunch:
    """A launch that is about to run. With any `observers`, it runs on the vector engine."""

    prepared: PreparedLaunch
    engines: "EngineSelector"
    optimise: bool
    observers: list["Observer"] = field(default_factory=list)
    caller: Caller | None = None
    # A "chunk" runs a rewritten kernel on a window of each buffer. The "start" is a trial run of
    # the kernel itself on a copy of the first rows, before the chunks.
    stream_part: Literal["chunk", "start"] | None = None
    # Both count from 1, and from when the outermost monitor began.
    number: int = 0
    kernel_number: int = 0  # among the launches of kernels with this name
    is_checked: bool = False  # a monitor sets it if its races are known, so that they do not fault
    # These are set as it runs.
    engine_name: str | None = None
    compile_seconds: float = 0.0  # choosing the engine, and compiling or loading its code
    run_seconds: float = 0.0

    @property
    def name(self) -> str:
        return kernel_name(self.prepared.image.kernel)

    def __str__(self) -> str:
        """Such as "launch 3 of scan, from main.py:12"."""
        text = f"launch {self.kernel_number} of {shortened(self.name)}"
        return f"{text}, from {self.caller}" if self.caller else text


class MemoryEvent(NamedTuple):
    """What the host is about to do to an emulated GPU's memory."""

    kind: Literal["allocate", "free", "fill", "copy"]
    call: str  # as the program spells it, such as `cudaMemcpy`
    target: Array | None  # the bytes that change, in place, or None if they are the host's
    source: Array | None = None  # of a copy, if they are the GPU's
    is_undefined: bool = False  # of an allocation: only kernels and these events can write it
    is_pinned: bool = False  # of an allocation: it is the host's memory, which kernels can reach


class Monitor:
    """Threads may call it at once."""

    sees_stream_starts = False

    def watch(self, launch: MonitoredLaunch) -> contextlib.AbstractContextManager[object]:
        """The launch runs inside this context, so a `Fault` passes through it."""
        return contextlib.nullcontext()

    def before_memory_event(self, event: MemoryEvent) -> None:
        """Most monitors watch only launches."""


class LaunchFilter:
    """Of the launches of `kernels`, or of all, it selects `count` after the first `skip`.

    A kernel is given as for `compile`, or by a shell pattern such as `scan*`.
    """

    def __init__(self, kernels: Iterable[str] = (), skip: int = 0, count: int | None = None):
        self.kernels, self.skip, self.count = tuple(kernels), skip, count
        self.matched = 0  # launches so far, skipped or not
        self.names: dict[str, None] = {}  # of all the kernels that were launched
        self._verdicts: dict[str, bool] = {}

    def selects(self, launch: MonitoredLaunch) -> bool:
        """It counts the launch, so ask once for each."""
        body = launch.prepared.image.kernel
        if body.name not in self._verdicts:
            self.names[shortened(launch.name)] = None
            self._verdicts[body.name] = any(is_named(body, x) for x in self.kernels)
        if self.kernels and not self._verdicts[body.name]:
            return False
        step = launch.stream_part != "start"  # a start goes with its first chunk
        with _lock:
            position, self.matched = self.matched - self.skip, self.matched + step
        return position >= 0 and (self.count is None or position < self.count)

    def why_none(self) -> str:
        """If there were launches, and none was selected."""
        if self.matched:
            return f"--launch-skip {self.skip} leaves none of {launches(self.matched)}"
        wanted, seen = listed(self.kernels, "or"), listed(self.names)
        return f"no kernel that ran is named {wanted}. The program launched {seen}"


def launches(count: int) -> str:
    return "1 launch" if count == 1 else f"{count:,} launches"


def is_named(kernel: Body, pattern: str) -> bool:
    name = kernel_name(kernel)
    brief = brief_name(name)
    names = kernel.name, name, shortened(name), brief, name.partition("<")[0].rpartition("::")[2]
    if any(x == pattern or fnmatch.fnmatchcase(x, pattern) for x in names):
        return True
    return bool(kernel.cuda and matching_kernels([kernel], pattern))


active: list[Monitor] = []  # in every thread; outermost first
_launches: Counter[str | None] = Counter()  # by kernel, and under None of all
_lock = threading.Lock()


@contextlib.contextmanager
def monitoring(monitor: Monitor) -> Iterator[None]:
    with _lock:
        if not active:
            _launches.clear()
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
    caller: Caller | None = None,
) -> None:
    """Like `prepared.run`. Without a `caller`, it looks for one in Python's stack."""
    launch = MonitoredLaunch(prepared, engines, optimise, list(observers), caller)
    _watch(launch, tuple(active), prepared.run, lambda x: engines.bind(x, launch.is_checked))


def run_chunk(
    engines: "EngineSelector",
    optimise: bool,
    prepared: PreparedLaunch,
    run: Callable[[Bind], object],
    bind: Bind,
) -> None:
    """A stream has its own `run`, which words faults and holds prints, and its own `bind`."""
    if active:
        launch = MonitoredLaunch(prepared, engines, optimise, stream_part="chunk")
        _watch(launch, tuple(active), run, bind)
    else:
        run(bind)


def run_stream_start(
    engines: "EngineSelector",
    optimise: bool,
    observers: Sequence["Observer"],
    prepared: PreparedLaunch,
) -> None:
    launch = MonitoredLaunch(prepared, engines, optimise, list(observers), stream_part="start")
    _watch(launch, [x for x in active if x.sees_stream_starts], prepared.run, engines.bind)


def _watch(
    launch: MonitoredLaunch, monitors: Sequence[Monitor], run: Callable[[Bind], object], bind: Bind
) -> None:
    if monitors:
        launch.caller = launch.caller or _python_caller()
        with _lock:
            if launch.stream_part != "start":
                _launches.update((None, launch.name))
            is_next = launch.stream_part == "start"  # it has the number of the first chunk
            launch.number = _launches[None] + is_next
            launch.kernel_number = _launches[launch.name] + is_next

    def timed_bind(prepared: PreparedLaunch) -> BoundLaunch:
        bound = bind(prepared)
        launch.engine_name, launch.compile_seconds = bound.engine_name, time.perf_counter() - start
        return bound

    with contextlib.ExitStack() as contexts:
        for monitor in monitors:
            contexts.enter_context(monitor.watch(launch))
        start = time.perf_counter()
        try:
            if launch.observers:
                from atlasasm.api.observers import observe

                prepared, launch.engine_name = launch.prepared, "vector"
                kernel, optimise = prepared.launcher.kernel, launch.optimise
                options = {"optimise": optimise, "is_checked": launch.is_checked}
                engines = None if launch.stream_part else launch.engines
                observe(launch.observers, kernel, prepared, {}, engines, run=run, **options)
            else:
                run(timed_bind)
        finally:
            launch.run_seconds = time.perf_counter() - start - launch.compile_seconds


def is_library(module: Mapping[str, object]) -> bool:
    """Whether these globals are of a module that lies between a program and its kernels."""
    package = str(module.get("__name__")).partition(".")[0]
    return package in _LIBRARIES or package in sys.stdlib_module_names


def drop_library_frames(traceback: TracebackType) -> None:
    """End it at the user's last call. An error's report says where in the kernel it is."""
    last, entry = traceback, traceback.tb_next
    while entry:
        last, entry = last if is_library(entry.tb_frame.f_globals) else entry, entry.tb_next
    last.tb_next = None


def _python_caller() -> Caller | None:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if str(frame.f_globals.get("__name__")).startswith(_COMMANDS):
            return None  # beyond it lies only the command's own script
        if not is_library(frame.f_globals):
            path = frame.f_code.co_filename
            return Caller(cell_name(path) or path, frame.f_lineno)
        frame = frame.f_back
    return None
